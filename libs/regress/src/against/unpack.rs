//! Lays a fixture's files out as other decoders expect them.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use rperf::Recording;
use rperf_files::Scratch;

use crate::bundle::map;
use crate::{Error, fixture};

/// A temporary copy of a fixture's files.
pub(super) struct Unpacked {
    _scratch: Scratch,
    /// A file, or a snapshot's folder.
    pub recording: PathBuf,
    /// Stands for the recorded machine's root, and has its build-id cache as `.debug`.
    pub root: PathBuf,
    /// The kernel's files that were named, by their options.
    pub kernel: Vec<(&'static str, PathBuf)>,
    /// For the decoder's standard error.
    pub complaints: PathBuf,
}

impl Unpacked {
    pub fn new(folder: &Path, recording: &Recording) -> Result<Self, Error> {
        let temporary = std::env::temp_dir();
        let scratch = Scratch::new_in(&temporary)
            .map_err(|cause| Error::unfit(&temporary, format!("cannot make a folder in $TMPDIR: {cause}")))?;
        let root = scratch.path().join("root");
        fs::create_dir(&root).map_err(Error::at(&root))?;
        let (manifest, search) = (fixture::manifest(folder)?, recording.machine().search());
        // A binary that was found by its build id also goes to its recorded path.
        for image in recording.machine().images() {
            if let Ok(bytes) = image.bytes() {
                write_sparse(&root, image.path(), bytes).map_err(Error::at(&root))?;
            }
        }
        for file in &manifest.files {
            write_sparse(&root, &file.name, &map(search, &file.name)?).map_err(Error::at(&root))?;
        }
        let named = [("--kallsyms", &search.kernel.kallsyms), ("--vmlinux", &search.kernel.vmlinux)];
        let kernel = named
            .into_iter()
            .filter_map(|(option, name)| Some((option, under(&root, name.as_ref()?))))
            .collect();
        let path = &manifest.source.path;
        let recording = if manifest.is_snapshot { under(&root, path) } else { folder.join(path) };
        Ok(Self { complaints: scratch.path().join("stderr"), _scratch: scratch, recording, root, kernel })
    }
}

/// Where `name` is if `root` is the root, above which `..` does not lead.
fn under(root: &Path, name: &Path) -> PathBuf {
    let mut inner = PathBuf::new();
    for component in name.components() {
        match component {
            Component::Normal(part) => inner.push(part),
            Component::ParentDir => _ = inner.pop(),
            _ => {}
        }
    }
    root.join(inner)
}

/// The first file of a name stays. A name that no file can have here is passed over: it is missing for the decoder.
fn write_sparse(root: &Path, name: &Path, bytes: &[u8]) -> io::Result<()> {
    use io::ErrorKind::{AlreadyExists, InvalidFilename, InvalidInput, NotADirectory};
    const PAGE: usize = 4096;
    let path = under(root, name);
    let inner = path.strip_prefix(root).ok().and_then(Path::parent).into_iter().flat_map(Path::ancestors);
    // One at a time, so that a root that has been removed meanwhile is not made again.
    let folders: Vec<_> = inner.collect();
    folders.iter().rev().skip(1).for_each(|folder| _ = fs::create_dir(root.join(folder)));
    let file = match File::create_new(&path) {
        Err(error)
            if matches!(error.kind(), AlreadyExists | InvalidFilename | InvalidInput | NotADirectory) =>
        {
            return Ok(());
        }
        file => file?,
    };
    file.set_len(bytes.len() as u64)?;
    let mut pages = bytes.chunks(PAGE).zip((0..).step_by(PAGE)).filter(|(page, _)| **page != [0; PAGE]);
    pages.try_for_each(|(page, offset)| file.write_all_at(page, offset))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_leads_out_of_the_root() {
        for name in ["/a/b", "a/b", "../../a/b", "/x/../../a/./b"] {
            assert_eq!(under(Path::new("/root"), Path::new(name)), Path::new("/root/a/b"));
        }
    }
}
