//! Reads many recordings, one after another.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rperf::machine::{BuildId, Image};
use rperf::perf_data::PerfData;
use rperf::{Itrace, Recording, Source};
use rperf_text::printable_path;

use crate::failure::{Failure, warn};
use crate::input::Input;

/// The recordings that the `-i` options name. There is at least one.
pub struct Recordings<'a> {
    input: &'a Input,
    paths: Vec<PathBuf>,
}

impl<'a> Recordings<'a> {
    pub fn new(input: &'a Input) -> Result<Self, Failure> {
        let mut paths = Vec::new();
        for given in input.paths() {
            let before = paths.len();
            if is_collection(given) {
                collect(given, &mut paths)
                    .map_err(|cause| Failure::Failed(format!("{}: {cause}", printable_path(given))))?;
            }
            // Opening a folder without any says what it lacks.
            if paths.len() == before {
                paths.push(given.to_owned());
            }
        }
        Ok(Self { input, paths })
    }

    pub fn is_single(&self) -> bool {
        self.paths.len() == 1
    }

    fn open(&self, path: &Path, itrace: &Itrace) -> Result<Recording, Failure> {
        let recording = self.input.open_at(path, itrace)?;
        let warnings = recording.perf_data().map(PerfData::warnings).unwrap_or_default();
        let has_ids = recording.machine().images().iter().any(|image| image.build_id().is_some());
        match warnings.iter().find(|warning| warning.loses_build_ids()) {
            // Another host may have run another build from the same path.
            Some(loss) if !self.is_single() && !has_ids => Err(Failure::Failed(format!(
                "{}: {loss}; so its builds cannot be told",
                printable_path(path)
            ))),
            _ => Ok(recording),
        }
    }

    /// The build ids that each of several recordings has for the binaries with one of `names`.
    ///
    /// It opens each in turn, so a build is known by a name before the recordings that have it under another.
    pub fn builds_named(&self, names: &[String]) -> impl Iterator<Item = Vec<BuildId>> {
        let can_be_read_twice =
            |path: &&PathBuf| *path != Path::new("-") && (path.is_file() || path.is_dir());
        let paths = self.paths.iter().filter(|_| !self.is_single() && !names.is_empty());
        paths.filter(can_be_read_twice).filter_map(|path| self.open(path, &Itrace::default()).ok()).map(
            |recording| {
                let images = recording.machine().images().iter();
                let named = images.filter(|image| names.iter().any(|name| image.is_named(name)));
                named.filter_map(Image::build_id).collect()
            },
        )
    }

    /// Gives each to `work`, with one open at a time. One of several that fails is named and left out.
    ///
    /// The inner result is what `--strict` says, for when the output has been written.
    pub fn for_each(
        &self,
        itrace: &Itrace,
        mut work: impl FnMut(&Recording) -> Result<(), Failure>,
    ) -> Result<Result<(), Failure>, Failure> {
        let (mut left_out, mut is_whole) = (0, true);
        for path in &self.paths {
            match self.open(path, itrace).and_then(|recording| work(&recording)) {
                Ok(()) => {}
                Err(Failure::LostTrace) => is_whole = false,
                Err(Failure::Failed(problem)) if !self.is_single() => {
                    warn(format_args!("{problem}\n  {} is left out.", printable_path(path)));
                    (left_out, is_whole) = (left_out + 1, false);
                }
                Err(failure) => return Err(failure),
            }
        }
        if left_out == self.paths.len() {
            return Err(Failure::Failed(format!("none of the {left_out} recordings can be used")));
        }
        Ok(if self.input.strict && !is_whole { Err(Failure::LostTrace) } else { Ok(()) })
    }
}

/// Whether it is a folder, but no recording itself.
fn is_collection(path: &Path) -> bool {
    path.is_dir()
        && !path.join("data").is_file()
        && !Source::new(path).is_snapshot()
        && !rperf_regress::is_fixture(path)
}

/// Adds the recordings at any depth of `folder`, in order of their names. A file is one by its first bytes or, as those
/// may be damaged, by its name.
fn collect(folder: &Path, paths: &mut Vec<PathBuf>) -> io::Result<()> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let (path, mut magic) = (entry.path(), [0; 8]);
        if is_collection(&path) {
            // A link may lead back up.
            if !entry.file_type()?.is_symlink() {
                collect(&path, paths)?;
            }
        } else if path.is_dir()
            || path.extension().is_some_and(|extension| extension == "data")
            || (path.is_file()
                && File::open(&path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
                && [b"PERFILE2", b"2ELIFREP"].contains(&&magic))
        {
            paths.push(path);
        }
    }
    Ok(())
}
