//! The one way to a file, so that the files of a run can be listed, and a later run be confined to them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rperf_files::Inputs;
use rustc_hash::FxHashMap;

use super::Contents;
use crate::{ImageSearch, Problem};

/// Files that stand in for the whole file system.
pub trait SealedFiles: Debug + Send + Sync {
    /// Opens the file with this name. A search takes any error for a missing file, so one that is there and
    /// cannot be opened must also [fail](Inputs::fail) in `inputs`.
    ///
    /// # Errors
    /// If there is none, or it cannot be opened.
    fn open(&self, name: &Path, inputs: &Inputs) -> Result<File, Problem>;
}

/// Notes the files that a search opens.
#[derive(Debug, Default)]
pub struct Journal(Mutex<Notes>);

#[derive(Debug, Default)]
struct Notes {
    /// What a sealed search asks for where this one tries a path.
    names: FxHashMap<PathBuf, Vec<PathBuf>>,
    opened: BTreeSet<PathBuf>,
}

impl Journal {
    /// The path of each file, by the name under which a [sealed](ImageSearch::seal) search asks for it.
    pub fn files(&self) -> BTreeMap<PathBuf, PathBuf> {
        let (notes, mut files) = (self.notes(), BTreeMap::new());
        for path in &notes.opened {
            let names = notes.names.get(path).cloned().unwrap_or_else(|| [path.clone()].into());
            files.extend(names.into_iter().map(|name| (name, path.clone())));
        }
        files
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ImageSearch {
    /// Makes it see only `files`: each under its recorded path, and the build-id cache as `/.debug`.
    pub fn seal(&mut self, files: Arc<dyn SealedFiles>) {
        (self.symfs, self.flat_symfs, self.build_id_dir) = (Some("/".into()), false, None);
        self.only = Some(files);
    }

    /// Opens a regular file, on the disk or among the sealed ones.
    ///
    /// # Errors
    /// If there is none, or it cannot be read.
    pub fn open_file(&self, path: &Path) -> Result<File, Problem> {
        let file = match &self.only {
            Some(files) => files.open(path, &self.inputs)?,
            // Opening a FIFO would block, and opening a device can have effects.
            None if !fs::metadata(path)?.is_file() => return Err(Problem::NotRegular),
            None => File::open(path).inspect(|file| self.inputs.note(path, file))?,
        };
        if let Some(journal) = &self.journal {
            journal.notes().opened.insert(path.to_owned());
        }
        Ok(file)
    }

    pub(crate) fn open(&self, path: &Path) -> Result<Contents, Problem> {
        Contents::read(&self.open_file(path)?)
    }

    /// Notes that `path` stands for what a sealed search asks for as `name`.
    pub(super) fn known_as(&self, name: impl FnOnce() -> PathBuf, path: PathBuf) -> PathBuf {
        if let Some(journal) = &self.journal {
            journal.notes().names.entry(path.clone()).or_default().push(name());
        }
        path
    }
}
