//! Where a recording comes from, and its bytes.

use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rperf_files::{Inputs, MappedFile};
use rperf_machine::{ImageSearch, Overlay};
use rperf_perf_data::{Body, PerfData, RecordOffset};

use crate::error::Error;

/// The format of a trace that has no container.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RawFormat {
    /// Intel PT packets.
    IntelPt,
    /// Intel BTS records.
    IntelBts(rperf_intel_bts::RecordFormat),
    /// The packets of an Arm trace unit.
    CoreSight {
        /// The unit.
        unit: rperf_cs_etm::TraceUnit,
        /// Its id, if the packets are in formatter frames.
        trace_id: Option<u8>,
    },
}

/// What to open, and where its code is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Source {
    /// A file, a folder that holds one called `data`, an Arm snapshot, or `-` for standard input.
    pub path: PathBuf,
    /// If set, the input is a bare trace of this format.
    pub raw: Option<RawFormat>,
    /// Where to look for the recorded binaries.
    pub search: ImageSearch,
    /// Code that is in every address space, and hides what was recorded there.
    pub images: Vec<Overlay>,
    /// Whether code that a CoreSight trace cannot have run is a mismatch, as by default, and is not followed.
    pub checks_images: bool,
    /// Whether to decode an Intel PT trace as if it had no time, as when a guest's timestamps are off.
    pub ignores_time: bool,
    /// Whether a trace of an unknown format is only warned of, for a caller that reads the other records.
    pub skips_unknown_trace: bool,
    /// The family and model of the Intel CPU, which decide its errata, if not those that were recorded.
    pub cpu_model: Option<(u32, u32)>,
    /// Whether lost Intel PT flow resumes at the next address that has code, as by default. perf waits for a whole address.
    pub resumes_early: bool,
    /// What decodes a CoreSight trace. The results do not depend on it.
    pub cs_backend: rperf_cs_etm::Backend,
    /// How many threads open it; by default, one. Only a CoreSight trace takes long enough to use more.
    pub jobs: NonZeroUsize,
    /// Where its files are noted, if they are to be listed with others of the same job.
    pub inputs: Option<Arc<Inputs>>,
}

impl Source {
    /// A perf.data whose binaries are where perf would look for them.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            raw: None,
            search: ImageSearch::default(),
            images: Vec::new(),
            checks_images: true,
            ignores_time: false,
            skips_unknown_trace: false,
            cpu_model: None,
            resumes_early: true,
            cs_backend: rperf_cs_etm::Backend::Auto,
            jobs: NonZeroUsize::MIN,
            inputs: None,
        }
    }

    /// Adds what its folder brings, also if only the file `data` in that is named: the kernel of
    /// `perf record --kcore`, and the other files of `--threads`.
    #[must_use]
    pub fn with_own_folder(mut self) -> Self {
        let has_sibling = |name| self.path.with_file_name(name).exists();
        let is_part = self.raw.is_none()
            && self.search.only.is_none()
            && self.path.ends_with("data")
            && self.path.is_file();
        if is_part && (has_sibling("kcore_dir") || has_sibling("data.0")) {
            self.path = self.path.parent().filter(|folder| *folder != "").unwrap_or(Path::new(".")).into();
        }
        if let list @ None = &mut self.search.kernel.kallsyms {
            *list = Some(self.path.join("kcore_dir/kallsyms")).filter(|path| path.exists());
        }
        self
    }

    /// Whether it is a folder in Arm's snapshot format.
    pub fn is_snapshot(&self) -> bool {
        self.raw.is_none() && crate::trace::is_snapshot(self)
    }

    /// The recording's file, and those of the kernel in its folder.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        let recording = match &self.path {
            path if is_stdin(path) => "/dev/stdin".into(),
            path if path.is_dir() => path.join("data"),
            path => path.clone(),
        };
        let kernel = self.path.join("kcore_dir").read_dir().into_iter().flatten().flatten();
        kernel.map(|entry| entry.path()).chain([recording])
    }

    /// What messages call the input.
    pub fn name(&self) -> &Path {
        if is_stdin(&self.path) { Path::new("standard input") } else { &self.path }
    }

    pub(crate) fn open_perf_data(&self) -> Result<PerfData, Error> {
        if is_stdin(&self.path) {
            return Ok(PerfData::from_reader(self.name(), io::stdin().lock())?);
        }
        let data = PerfData::open(&self.path)?;
        data.thread_files().iter().for_each(|path| self.search.inputs.note_path(path));
        Ok(data)
    }

    /// Maps it as a file of trace bytes.
    pub(crate) fn map(&self) -> Result<MappedFile, Error> {
        let mapped = || match is_stdin(&self.path) {
            true => MappedFile::spool(io::stdin().lock()),
            false => MappedFile::read(&File::open(&self.path)?),
        };
        mapped().map_err(|cause| Error::Read { path: self.name().into(), cause })
    }
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// Names some trace bytes of an [`Input`].
#[derive(Clone, Copy, Debug)]
pub(crate) enum Origin {
    /// What follows this AUXTRACE record.
    Record(RecordOffset),
    /// The AUX data of this sample.
    Sample(RecordOffset),
    /// The whole file with this index.
    File(usize),
}

pub(crate) fn sampled_trace(data: &PerfData, sample: RecordOffset) -> &[u8] {
    match data.record_at(sample).and_then(|record| record.parse()) {
        Ok(Body::Sample(sample)) => sample.aux,
        _ => &[],
    }
}

/// The open files of a recording.
#[derive(Debug)]
pub(crate) enum Input {
    Perf(Box<PerfData>),
    Files(Vec<MappedFile>),
}

impl Input {
    pub(crate) fn perf_data(&self) -> Option<&PerfData> {
        match self {
            Self::Perf(data) => Some(data),
            Self::Files(_) => None,
        }
    }

    pub(crate) fn bytes(&self, origin: Origin) -> &[u8] {
        match (self, origin) {
            (Self::Perf(data), Origin::Record(offset)) => {
                data.record_at(offset).map_or(&[], |found| found.payload())
            }
            (Self::Perf(data), Origin::Sample(offset)) => sampled_trace(data, offset),
            (Self::Files(files), Origin::File(index)) => &files[index],
            _ => &[],
        }
    }

    /// Drops the pages of `lent` from resident memory. They are read again if they are used again.
    pub(crate) fn release(&self, lent: &[u8]) {
        match self {
            Self::Perf(data) => data.release(lent),
            Self::Files(files) => files.iter().for_each(|file| file.release_slice(lent)),
        }
    }
}
