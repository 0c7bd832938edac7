//! The files that a program has mapped, and what the recording calls them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use object::elf::PF_X;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Endianness, Object};
use rperf_flow::{Address, FileOffset};

use crate::recording::{Mapping, Placement};
use crate::{Error, Image};

const PAGE_SIZE: u64 = 1 << 12;

pub struct Files {
    /// If set, only the files in this folder are traced, and it stands for the root.
    only: Option<PathBuf>,
    /// The bytes of the traced files, by their recorded paths.
    traced: BTreeMap<String, Vec<u8>>,
}

impl Files {
    pub fn new(only: Option<&Path>) -> Result<Self, Error> {
        let only = only.map(|folder| folder.canonicalize().map_err(Error::at(folder))).transpose()?;
        Ok(Self { only, traced: BTreeMap::new() })
    }

    /// A mapping as the kernel would report it, and whether its code is traced.
    pub fn admit(&mut self, mut mapping: Mapping) -> (Mapping, bool) {
        let path = PathBuf::from(&mapping.path);
        let Some(bytes) = path.is_file().then(|| fs::read(&path).ok()).flatten() else {
            let size = mapping.size.next_multiple_of(PAGE_SIZE);
            return (Mapping { path: "//anon".into(), offset: FileOffset(0), size, ..mapping }, false);
        };
        let at = mapping.offset.0;
        let holds = |&(start, size): &(u64, u64)| mapping.size == 0 && (start..start + size).contains(&at);
        if let Some((start, size)) = code_segments(&bytes).into_iter().find(holds) {
            mapping.address = Address(mapping.address.0 - (at - start));
            (mapping.offset, mapping.size) = (FileOffset(start), size);
        }
        mapping.size = mapping.size.next_multiple_of(PAGE_SIZE);
        let Ok(within) = path.strip_prefix(self.only.as_deref().unwrap_or("/".as_ref())) else {
            return (mapping, false);
        };
        mapping.path = format!("/{}", within.display());
        self.traced.insert(mapping.path.clone(), bytes);
        (mapping, true)
    }

    /// What `perf record --filter` would have been given.
    pub fn address_filter(&self) -> String {
        let files = self.traced.iter().filter(|_| self.only.is_some());
        let ranges: Vec<_> =
            files.map(|(path, bytes)| format!("filter 0x0/{:#x}@{path}", bytes.len())).collect();
        ranges.join(",")
    }

    /// The files that have a build id of the usual size, for the recording's list.
    pub fn identified(&self) -> Vec<Image> {
        let image = |(path, bytes): (&String, &Vec<u8>)| {
            let id = ElfFile64::<Endianness>::parse(&bytes[..]).ok()?.build_id().ok()??.try_into().ok()?;
            let image = Image::new(path, Address::NONE);
            Some(Image {
                chosen_build_id: Some(id),
                placement: Placement::Missing,
                is_mapped: false,
                ..image
            })
        };
        self.traced.iter().filter_map(image).collect()
    }

    pub fn write(&self, root: &Path) -> Result<(), Error> {
        self.traced.iter().try_for_each(|(path, bytes)| {
            let copy = root.join(&path[1..]);
            fs::create_dir_all(copy.parent().unwrap_or(root))
                .and_then(|()| fs::write(&copy, bytes))
                .map_err(Error::at(&copy))
        })
    }
}

/// Refuses a mapped file that its logged name does not lead to, as it would pass for anonymous memory.
pub fn check_name(logged: &str) -> Result<(), Error> {
    // /proc/self/maps spells a line break in octal.
    let is_altered = logged.contains("\\012") || logged.contains(char::REPLACEMENT_CHARACTER);
    if is_altered && !Path::new(logged).is_file() {
        let cause = "a file cannot be traced if its path has a line break or is not UTF-8; rename it";
        return Err(Error::at(logged.as_ref())(io::Error::other(cause)));
    }
    Ok(())
}

/// The offset and size of each executable segment, from the start of its first page.
fn code_segments(bytes: &[u8]) -> Vec<(u64, u64)> {
    let Ok(file) = ElfFile64::<Endianness>::parse(bytes) else { return Vec::new() };
    let code =
        file.elf_program_headers().iter().filter(|segment| segment.p_flags(file.endian()).contains(PF_X));
    let ranges = code.map(|segment| segment.file_range(file.endian()));
    ranges.map(|(start, size)| (start - start % PAGE_SIZE, size + start % PAGE_SIZE)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_the_log_has_altered_is_refused() {
        assert!(["/bin/a\\012b", "/a\u{fffd}/libc.so"].into_iter().all(|name| check_name(name).is_err()));
        assert!(["", "[vdso]", "/memfd:jit (deleted)"].into_iter().all(|name| check_name(name).is_ok()));
    }
}
