//! The files that a job reads.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::hash::{DefaultHasher, Hasher};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

/// The files that a job reads, as they were when it first opened them.
#[derive(Debug, Default)]
pub struct Inputs {
    stamps: Mutex<BTreeMap<Identity, Stamp>>,
    failure: OnceLock<(PathBuf, io::Error)>,
}

/// A device and an inode, which no link or spelling hides.
type Identity = (u64, u64);

fn identity(file: &Metadata) -> Identity {
    (file.dev(), file.ino())
}

#[derive(Debug)]
struct Stamp {
    path: PathBuf,
    metadata: Metadata,
    /// Tells a file that has grown from one that a longer one was copied over.
    tail: Option<u64>,
}

impl Inputs {
    /// Adds an open file. Messages call it `path`.
    pub fn note(&self, path: &Path, file: &File) {
        let Ok(metadata) = file.metadata() else { return };
        // The kernel's files have no size or time to go by, and none of them can be mapped.
        let is_stored = metadata.is_file() && !path.starts_with("/proc") && !path.starts_with("/sys");
        let tail = is_stored.then(|| tail(file, metadata.len())).flatten();
        self.stamps().entry(identity(&metadata)).or_insert(Stamp { path: path.into(), metadata, tail });
    }

    /// Adds the file at `path`, if there is one.
    pub fn note_path(&self, path: &Path) {
        let Ok(metadata) = path.metadata() else { return };
        // Opening any other than a regular file could wait for ever.
        match metadata.is_file().then(|| File::open(path).ok()).flatten() {
            Some(file) => self.note(path, &file),
            None => {
                _ = self
                    .stamps()
                    .insert(identity(&metadata), Stamp { path: path.into(), metadata, tail: None })
            }
        }
    }

    /// For an output.
    ///
    /// # Errors
    /// If it is a regular file, and one of them.
    pub fn refuse(&self, output: &Metadata) -> io::Result<()> {
        let is_input = output.is_file() && self.stamps().contains_key(&identity(output));
        if is_input { Err(io::Error::other("it is the input")) } else { Ok(()) }
    }

    /// Where they were found.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.stamps().values().map(|stamp| stamp.path.clone()).collect()
    }

    /// Notes that the job cannot be done, as it cannot read this file.
    pub fn fail(&self, path: &Path, cause: io::Error) {
        _ = self.failure.set((path.into(), cause));
    }

    /// Costs nothing.
    ///
    /// # Errors
    /// With the first file that has [failed](Self::fail).
    pub fn check(&self) -> Result<(), (PathBuf, io::Error)> {
        let copy = |cause: &io::Error| io::Error::new(cause.kind(), cause.to_string());
        self.failure.get().map_or(Ok(()), |(path, cause)| Err((path.clone(), copy(cause))))
    }

    /// Like [`Self::check`], and looks at each file again.
    ///
    /// # Errors
    /// Also with one that was cut or rewritten. One that has only grown, or has lost its name, still reads the same.
    pub fn check_unchanged(&self) -> Result<(), (PathBuf, io::Error)> {
        if let Some(stamp) = self.stamps().values().find(|stamp| stamp.has_changed()) {
            self.fail(
                &stamp.path,
                io::Error::other("it was changed while it was read, so the results are void"),
            );
        }
        self.check()
    }

    fn stamps(&self) -> MutexGuard<'_, BTreeMap<Identity, Stamp>> {
        self.stamps.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Stamp {
    fn has_changed(&self) -> bool {
        let (then, is_same_file) =
            (&self.metadata, |now: &Metadata| identity(now) == identity(&self.metadata));
        let Some(now) = self.tail.and_then(|_| fs::metadata(&self.path).ok()).filter(is_same_file) else {
            return false;
        };
        if now.len() > then.len() {
            return File::open(&self.path).is_ok_and(|file| tail(&file, then.len()) != self.tail);
        }
        now.len() < then.len() || now.modified().ok() != then.modified().ok()
    }
}

/// A hash of the last bytes before `end`.
fn tail(file: &File, end: u64) -> Option<u64> {
    let (mut bytes, mut hasher) = ([0; 512], DefaultHasher::new());
    let start = end.saturating_sub(bytes.len() as u64);
    file.read_exact_at(&mut bytes[..(end - start) as usize], start).ok()?;
    hasher.write(&bytes);
    Some(hasher.finish())
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::time::SystemTime;

    use super::*;

    fn is_told(change: impl FnOnce(&Path)) -> bool {
        let (folder, inputs) = (tempfile::tempdir().unwrap(), Inputs::default());
        let path = folder.path().join("input");
        let mut file = File::create_new(&path).unwrap();
        file.write_all(b"first").and_then(|()| file.set_modified(SystemTime::UNIX_EPOCH)).unwrap();
        inputs.note_path(&path);
        change(&path);
        inputs.check_unchanged().is_err_and(|(changed, _)| changed == path)
    }

    #[test]
    fn only_a_change_of_the_bytes_that_were_there_counts() {
        for rewritten in ["", "fir", "other", "another"] {
            assert!(is_told(|path| fs::write(path, rewritten).unwrap()), "{rewritten}");
        }
        assert!(!is_told(|_| {}));
        assert!(!is_told(|path| File::options().append(true).open(path).unwrap().write_all(b"+").unwrap()));
        assert!(!is_told(|path| {
            fs::rename(path, path.with_extension("old")).and_then(|()| fs::write(path, "new")).unwrap();
        }));
    }
}
