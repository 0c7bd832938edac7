//! What is doubtful about the files that have been read.

use std::sync::PoisonError;

use super::{Image, Kind};
use crate::Machine;
use crate::text::printable_path;

/// How many files a warning names.
const MOST_NAMED: usize = 10;

impl Machine {
    /// What is doubtful or missing about the files that have been needed so far, as safe text. Files are read
    /// when they are first needed, so ask after the work.
    pub fn file_warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for image in self.images() {
            warnings.extend(image.warnings.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned());
        }
        let newer = self.images().iter().filter(|image| image.is_unchecked_and_newer());
        warnings.extend(listed(newer).map(|names| {
            format!(
                "no build id was recorded for these files, and they are newer than the recording: {names}\n  \
                 If one is not the build that ran, its names and its decoded trace are wrong."
            )
        }));
        warnings.extend(self.search().server.iter().flat_map(|server| server.warnings()));
        warnings
    }

    /// The kernel's files, if any, whose code was read as it was linked, though a kernel rewrites parts of it
    /// when it loads them. A trace of that code is not exact. It is safe text.
    pub fn unpatched_kernel_files(&self) -> Option<String> {
        listed(self.images().iter().filter(|image| image.is_unpatched()))
    }
}

fn listed<'a>(images: impl Iterator<Item = &'a Image>) -> Option<String> {
    let names: Vec<_> = images.filter_map(|image| image.location().ok()).map(printable_path).collect();
    let shown = names[..names.len().min(MOST_NAMED)].join(", ");
    match names.len() {
        0 => None,
        1..=MOST_NAMED => Some(shown),
        all => Some(format!("{shown} and {} more", all - MOST_NAMED)),
    }
}

impl Image {
    pub(crate) fn warn(&self, warning: String) {
        self.warnings.lock().unwrap_or_else(PoisonError::into_inner).insert(warning);
    }

    /// Whether it has been looked for.
    fn was_needed(&self) -> bool {
        self.found.get().is_some() || (self.is_kernel() && self.symbols.get().is_some())
    }

    fn is_unchecked_and_newer(&self) -> bool {
        let is_file = || self.kind == Kind::File || self.kernel_file().is_some();
        let is_newer = |evidence: &super::Evidence| {
            self.location().is_ok_and(|path| evidence.is_newer(&self.search, path))
        };
        self.build_id.is_none()
            && self.was_needed()
            && is_file()
            && self.evidence.as_ref().is_some_and(is_newer)
    }

    fn is_unpatched(&self) -> bool {
        let file = || self.kernel_file().and_then(|file| crate::elf::Elf::parse(file));
        self.found.get().is_some() && file().is_some_and(|file| crate::kernel::has_patch_sites(&file))
    }
}
