//! Makes a fixture.
//!
//! The recording is decoded while the machine notes every file that it opens. Of those the fixture gets the
//! parts that were needed. Then it is opened itself, and keeps more if it does not give the same.

mod cut;
mod elf;
mod footprint;
mod naming;
mod store;
mod symbol_list;

use std::fs::{self, File};
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rperf::flow::Totals;
use rperf::inject::{BuildIds, Injection, Mode};
use rperf::machine::Journal;
use rperf::perf_data::PerfData;
use rperf::{Recording, Source};
use rperf_files::Draft;

pub use self::cut::Cut;
use self::footprint::Footprint;
pub(crate) use self::store::map;
use self::store::{Keeping, Store};
use crate::expected::Results;
use crate::fixture::{self, EXPECTED, MANIFEST, Manifest, PERF_DATA, RAW_TRACE, write_file};
use crate::stacks::{self, StackDigests};
use crate::{Branch, Error, branches};

/// What really ran, as a simulator or a debugger saw it.
#[derive(Clone, Debug, Default)]
pub struct Execution {
    /// All branches, each thread's in order.
    pub branches: Vec<Branch>,
    /// How many instructions the trace shows, if that is to be checked.
    pub instructions: Option<u64>,
    /// How many errors decoding must give, if that is to be checked.
    pub errors: Option<u64>,
}

/// What to make a fixture of.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Bundle {
    /// The recording, and where its code is.
    pub source: Source,
    /// Whether every binary that is found is kept whole, even if nothing in it ran.
    pub whole_files: bool,
    /// The part of the recording to keep.
    pub cut: Cut,
    /// The expected result. By default it is what the decoder gives now. It is stored even if the two differ.
    pub execution: Option<Execution>,
    /// More lines for the manifest's provenance, as keys and values.
    pub notes: Vec<(String, String)>,
    /// Whether a fixture that is in the way is replaced. Nothing else ever is, nor one that holds an input.
    pub replaces: bool,
    /// How many threads do the work.
    pub jobs: NonZeroUsize,
}

/// What a new fixture holds.
#[derive(Debug)]
#[non_exhaustive]
pub struct Bundled {
    /// Its recording, with the binaries where they were found.
    pub recording: Recording,
    /// The totals of its trace.
    pub totals: Totals,
    /// The size of all its files.
    pub bytes: u64,
    /// How many windows it expects; its recorded branch stacks are one. Without any, it checks nothing but the totals.
    pub windows: usize,
    /// What is wrong with the recording as it was given, and no longer shows in a copy that was cut or joined.
    pub hidden_damage: Vec<String>,
}

impl Bundle {
    /// The defaults: all of the recording, and only the code and symbols that it touches.
    pub fn new(source: Source) -> Self {
        let jobs = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
        Self {
            source,
            whole_files: false,
            cut: Cut::default(),
            execution: None,
            notes: Vec::new(),
            replaces: false,
            jobs,
        }
    }

    /// Writes the fixture. `folder` appears whole or not at all.
    ///
    /// # Errors
    /// If the recording cannot be read or cut, or the folder is in use or cannot be written.
    pub fn write(&self, folder: &Path) -> Result<Bundled, Error> {
        self.check_destination(folder)?;
        let mut source = fixture::resolve(&self.source)?.with_own_folder();
        let inputs = Arc::clone(source.inputs.get_or_insert_default());
        source.files().for_each(|path| inputs.note_path(&path));
        let draft = Draft::new(folder).map_err(Error::at(folder))?;
        let new = draft.path();
        fs::create_dir(&new).map_err(Error::at(folder))?;
        let bundled = self.fill(source, &new).map_err(|error| self.as_given(error, &new, folder))?;
        // Something may have come there meanwhile.
        self.check_destination(folder)?;
        draft.publish(&inputs).map_err(Error::at(folder))?;
        Ok(bundled)
    }

    /// Makes an error about the temporary folder `new` name the input or the output.
    fn as_given(&self, mut error: Error, new: &Path, folder: &Path) -> Error {
        let is_of_writing = matches!(error, Error::File { .. });
        if let Some(path) = error.path_mut()
            && let Ok(inner) = path.strip_prefix(new)
        {
            *path = match inner.to_str() {
                _ if is_of_writing => folder.into(),
                Some(PERF_DATA | RAW_TRACE) => self.source.name().into(),
                _ => folder.join(inner),
            };
        }
        error
    }

    fn check_destination(&self, folder: &Path) -> Result<(), Error> {
        let is_free = match folder.read_dir() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => true,
            entries => entries.map_err(Error::at(folder))?.next().is_none(),
        };
        match fixture::manifest(folder) {
            _ if is_free => Ok(()),
            Ok(_) if self.replaces => Ok(()),
            Ok(_) => Err(Error::unfit(folder, "a fixture is there already; --overwrite replaces it")),
            Err(_) => Err(Error::unfit(folder, "this folder is neither empty nor a fixture")),
        }
    }

    fn fill(&self, mut source: Source, folder: &Path) -> Result<Bundled, Error> {
        let (is_snapshot, journal) = (source.is_snapshot(), Arc::<Journal>::default());
        // A snapshot's files are stored like binaries.
        let copy = (!is_snapshot).then_some(if source.raw.is_some() { RAW_TRACE } else { PERF_DATA });
        let mut hidden_damage = match copy {
            None if self.cut == Cut::default() => Vec::new(),
            _ => self.copy_recording(&source, &folder.join(copy.unwrap_or(PERF_DATA)))?,
        };
        source.search.journal = Some(Arc::clone(&journal));
        source.path = copy.map_or(source.path, |name| folder.join(name));
        let mut recording = Recording::open(&source)?;
        recording.set_name(self.source.name().into());
        if naming::kernel_text(&recording).is_some_and(|text| text.location() == Ok(Path::new("/proc/kcore")))
        {
            let problem = "the running kernel's memory cannot be bundled; record with `perf record --kcore`, \
                copy it with `perf buildid-cache --kcore /proc/kcore`, or give --vmlinux";
            return Err(Error::unfit(&self.source.path, problem));
        }
        let (mut footprint, totals) = Footprint::of_blocks(&recording)?;
        let decoded = Results::decode(&recording, &totals, self.jobs, |sample| {
            footprint.add_sample(&recording, sample)
        })?;
        footprint.finish(&recording, self.whole_files, self.jobs)?;
        let keeps_whole = self.whole_files || footprint.unwinds;
        // Files that are opened only for their DWARF are needed only if that is kept.
        let (without_dwarf, tables) = (journal.files(), footprint.line_tables(recording.machine()));
        let (opened, tables) =
            if keeps_whole { (journal.files(), Vec::new()) } else { (without_dwarf, tables) };
        let (mut stored, names) = naming::name(&source, is_snapshot, &recording, opened);
        let named = |(image, table)| (names.of_line_table(recording.machine().image(image)), (image, table));
        let line_tables = tables.into_iter().map(named).collect();
        stored.path = copy.map_or(stored.path, PathBuf::from);
        let mut manifest =
            Manifest { provenance: Vec::new(), source: stored, is_snapshot, files: Vec::new() };

        let store = Store {
            search: recording.machine().search(),
            recording: &recording,
            footprint: &footprint,
            files: names.files,
            line_tables,
        };
        let mut keeping = if keeps_whole { Keeping::Everything } else { Keeping::Least };
        let write = |name, text: String| write_file(&folder.join(name), |out| out.write_all(text.as_bytes()));
        loop {
            manifest.provenance = self.provenance(&recording, &keeping);
            manifest.files = store.write(folder, &keeping)?;
            write(MANIFEST, manifest.to_string()).map_err(Error::at(folder))?;
            let fixture = fixture::open(folder)?;
            let unlike = footprint.unlike(&recording, &fixture);
            // What could not be read would be left out of the fixture, or be taken for a reason to keep more.
            recording.inputs().check().and(fixture.inputs().check()).map_err(rperf::Error::from)?;
            // With the same code, other flow would show in the totals and among the stacks.
            let is_same = |(stacks, its_totals)| Some(stacks) == decoded.stacks && its_totals == totals;
            if unlike.is_empty()
                && is_same(StackDigests::decode(&fixture, stacks::period_for(&totals), self.jobs)?)
            {
                break;
            }
            keeping = match keeping {
                Keeping::Least if !unlike.is_empty() => Keeping::SymbolsOf(unlike),
                Keeping::Least | Keeping::SymbolsOf(_) => Keeping::Everything,
                Keeping::Everything => {
                    let names: Vec<_> =
                        unlike.iter().map(|&image| recording.machine().image(image).name()).collect();
                    let problem =
                        format!("a fixture would not decode the same; these images differ: {names:?}");
                    return Err(Error::unfit(&self.source.path, problem));
                }
            };
            fs::remove_file(folder.join(MANIFEST)).map_err(Error::at(folder))?;
        }
        let expected = self.execution.as_ref().map_or(decoded, Results::of_execution);
        write(EXPECTED, expected.to_string()).map_err(Error::at(folder))?;
        let stored = manifest.files.iter().map(|file| file.stored.as_path());
        let all = stored.chain([MANIFEST, EXPECTED].into_iter().chain(copy).map(Path::new));
        let bytes = all.filter_map(|name| Some(folder.join(name).metadata().ok()?.len())).sum();
        hidden_damage.retain(|warning| !recording.warnings().contains(warning));
        let windows = expected.windows.len() + usize::from(expected.recorded.is_some());
        Ok(Bundled { recording, totals, bytes, windows, hidden_damage })
    }

    /// Tells the recording's warnings if its records are written anew, which leaves the damaged ones out.
    fn copy_recording(&self, source: &Source, copy: &Path) -> Result<Vec<String>, Error> {
        if self.cut == Cut::default() && !has_thread_files(&source.path) {
            let path = if source.path.is_dir() { source.path.join("data") } else { source.path.clone() };
            let mut input: Box<dyn io::Read> = match path == Path::new("-") {
                true => Box::new(io::stdin().lock()),
                false => Box::new(File::open(&path).map_err(Error::at(&path))?),
            };
            if source.raw.is_none() {
                input = Box::new(PerfData::check_stream(source.name(), input).map_err(rperf::Error::from)?);
            }
            write_file(copy, |out| io::copy(&mut input, out).map(drop)).map_err(Error::at(copy))?;
            return Ok(Vec::new());
        }
        let recording = Recording::open(source)?;
        if self.cut == Cut::default() {
            // A fixture has one file for the records of a `perf record --threads` folder.
            let options = branches::options(self.jobs);
            let injection = Injection { options, mode: Mode::Copy, build_ids: BuildIds::Recorded };
            write_file(copy, |out| injection.write_file(&recording, out).map(drop).map_err(io::Error::other))
                .map_err(Error::at(copy))?;
        } else {
            self.cut.write(&recording, copy, self.jobs)?;
        }
        Ok(recording.warnings().to_vec())
    }

    /// It has no date and no path of this machine, so the same input always gives the same fixture.
    fn provenance(&self, recording: &Recording, keeping: &Keeping) -> Vec<(String, String)> {
        let features = recording.perf_data().map(|data| data.features().clone()).unwrap_or_default();
        let known = [
            ("bundled by", Some(concat!("rperf-decode ", env!("CARGO_PKG_VERSION")).to_owned())),
            ("trace", recording.trace().map(|trace| format!("{}, {} bytes", trace.format(), trace.bytes()))),
            ("binaries", Some(keeping.words().to_owned())),
            ("cut to", Some(self.cut.to_string())),
            ("command", Some(features.cmdline.join(" "))),
            ("perf version", features.perf_version),
            ("kernel", features.os_release),
            ("architecture", features.arch),
            ("cpu", features.cpu_description),
            ("cpu model", features.cpuid),
        ];
        let known = known.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
        known.filter(|(_, value)| !value.is_empty()).chain(self.notes.iter().cloned()).collect()
    }
}

fn has_thread_files(folder: &Path) -> bool {
    let mut entries = folder.read_dir().into_iter().flatten().flatten();
    entries.any(|entry| entry.file_name().as_encoded_bytes().starts_with(b"data."))
}
