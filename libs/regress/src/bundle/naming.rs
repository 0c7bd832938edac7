//! Names a fixture's files, without the paths that the user gave on this machine.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use rperf::machine::{BuildId, Image, ImageSearch, KernelSearch};
use rperf::{Recording, Source};

use super::map;

/// The source that the fixture stands for, and the names of its files.
pub(super) fn name(
    source: &Source,
    is_snapshot: bool,
    recording: &Recording,
    opened: BTreeMap<PathBuf, PathBuf>,
) -> (Source, Names) {
    let (mut stored, mut names) = (source.clone(), Names { files: opened, given: BTreeMap::new() });
    for image in &mut stored.images {
        names.move_debug_files(recording, &image.path);
        image.path = names.given(&image.path);
    }
    names.found_kernel(&mut stored.search.kernel, recording);
    names.kernel(&mut stored.search.kernel, "kernel");
    names.kernel(&mut stored.search.guest_kernel, "guest-kernel");
    if is_snapshot {
        stored.path = if is_plain(&source.path) { stored.path } else { "snapshot".into() };
        let inside: Vec<_> =
            names.files.values().filter(|path| path.starts_with(&source.path)).cloned().collect();
        for path in inside {
            names.rename(&path, stored.path.join(path.strip_prefix(&source.path).unwrap_or(&path)));
        }
    }
    // The names that these files had go, unless the recording asks for them too.
    let is_recorded = |name: &Path| {
        let asking = recording.machine().images().iter().filter(|image| image.path() == name);
        asking.count() > source.images.iter().filter(|image| image.path == name).count()
    };
    let is_cached = |name: &Path| name.starts_with("/.debug");
    let renamed: BTreeSet<_> = names.given.values().collect();
    names.files.retain(|name, path| {
        !names.given.contains_key(path)
            || renamed.contains(name)
            || is_cached(name)
            || (!is_snapshot && is_recorded(name))
    });
    (stored, names)
}

/// The image of the host's kernel.
pub(super) fn kernel_text(recording: &Recording) -> Option<&Image> {
    recording.machine().images().iter().find(|image| image.is_kernel_text())
}

/// Whether a path says nothing of where it is on this machine.
fn is_plain(path: &Path) -> bool {
    path.components().all(|component| matches!(component, Component::Normal(_) | Component::CurDir))
}

pub(super) struct Names {
    /// The path of each file by its name.
    pub files: BTreeMap<PathBuf, PathBuf>,
    /// The name of each path that the user gave.
    given: BTreeMap<PathBuf, PathBuf>,
}

impl Names {
    /// What the fixture calls an image's table of source lines.
    pub fn of_line_table(&self, image: &Image) -> PathBuf {
        image.line_table_name(self.given.get(image.path()).map_or(image.path(), PathBuf::as_path))
    }

    fn rename(&mut self, path: &Path, name: PathBuf) {
        self.files.insert(name.clone(), path.to_owned());
        self.given.insert(path.to_owned(), name);
    }

    /// A plain path is its own name. Any other keeps its last part, in a numbered folder if that is taken.
    fn given(&mut self, path: &Path) -> PathBuf {
        if !self.given.contains_key(path) {
            let last = Path::new(path.file_name().unwrap_or_default());
            let numbered = (2..).map(|number: u64| Path::new(&number.to_string()).join(last));
            let free =
                [last.to_owned()].into_iter().chain(numbered).find(|name| !self.files.contains_key(name));
            self.rename(path, free.filter(|_| !is_plain(path)).unwrap_or_else(|| path.to_owned()));
        }
        self.given[path].clone()
    }

    /// Names the files that the user gave for a kernel. Those beside its list of symbols stay beside it.
    fn kernel(&mut self, kernel: &mut KernelSearch, folder: &str) {
        let siblings = kernel
            .kallsyms
            .iter()
            .flat_map(|list| ["kcore", "modules"].map(|name| list.with_file_name(name)));
        let mut siblings: Vec<_> = siblings.collect();
        let given = [&mut kernel.kallsyms, &mut kernel.vmlinux].into_iter().flatten();
        for path in given.chain(&mut siblings) {
            let name = if is_plain(path) {
                path.clone()
            } else {
                Path::new(folder).join(path.file_name().unwrap_or_default())
            };
            if self.files.values().any(|opened| opened == path) {
                self.rename(path, name.clone());
            }
            *path = name;
        }
    }

    /// The running kernel's symbols go to the build-id cache, and a copy of its memory from there is as if given.
    fn found_kernel(&mut self, kernel: &mut KernelSearch, recording: &Recording) {
        let text = kernel_text(recording);
        let kcore = text.and_then(|text| text.location().ok()).filter(|path| path.ends_with("kcore"));
        if kernel.kallsyms.is_none() {
            kernel.kallsyms = kcore.map(|kcore| kcore.with_file_name("kallsyms"));
        }
        let used = kernel.kallsyms.as_deref().and_then(Path::parent);
        let is_passed_over = |path: &Path| {
            let is_found = path.starts_with("/proc") || path.iter().any(|part| part == "[kernel.kcore]");
            is_found && path.parent() != used
        };
        let mut passed_over: BTreeMap<_, _> =
            self.files.extract_if(.., |name, _| is_passed_over(name)).collect();
        let running = passed_over.remove(Path::new("/proc/kallsyms")).zip(text.and_then(Image::build_id));
        self.files.extend(running.map(|(path, id)| (ImageSearch::cache_name(id, "kallsyms"), path)));
    }

    /// A debug file that was found by the path of an added image will be found by its build id.
    fn move_debug_files(&mut self, recording: &Recording, image: &Path) {
        let search = recording.machine().search();
        let id_of = |path: &Path| BuildId::of_elf(&map(search, path).ok()?);
        let Some(id) = id_of(image).filter(|_| !is_plain(image)) else { return };
        let mut images = recording.machine().images().iter();
        if images.any(|other| other.build_id() == Some(id) && other.path() != image) {
            return;
        }
        let found = self.files.extract_if(.., |_, path| path != image && id_of(path) == Some(id));
        // Those that the search passed over have no symbols, and are smaller.
        let largest =
            found.map(|(_, path)| path).max_by_key(|path| map(search, path).map_or(0, |bytes| bytes.len()));
        self.files.extend(largest.map(|path| (ImageSearch::cache_name(id, "debug"), path)));
    }
}
