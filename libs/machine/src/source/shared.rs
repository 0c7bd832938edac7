//! Finds the file to which `dwz` has moved the DWARF that several files have in common.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use crate::elf::{Elf, string};
use crate::image::Contents;
use crate::{Artifact, BuildId, ImageSearch};

/// `debug` holds the DWARF of the file that was recorded as `binary`. An error is the name of the missing file.
pub(super) fn find(
    debug: &Elf<'_>,
    binary: &Path,
    search: &ImageSearch,
) -> Option<Result<Arc<Contents>, PathBuf>> {
    let (name, id) = gnu_link(debug).or_else(|| supplement(debug))?;
    // In a distribution, a relative name such as `../../.dwz/bash` climbs to the root of all debug files.
    let below_root: PathBuf = name.components().skip_while(|part| *part == Component::ParentDir).collect();
    let installed = [
        search.local(&Path::new(ImageSearch::DEBUG_ROOT).join(below_root)),
        search.debug_file(id),
        search.host_debug_file(id),
    ];
    let beside = search.debug_file_at(id, &binary.parent().unwrap_or(binary).join(name));
    let fetched = std::iter::once_with(|| search.fetch(id, Artifact::DebugInfo)?.ok());
    let is_it = |file: &Contents| {
        Elf::parse(file)
            .is_some_and(|elf| elf.build_id == Some(id) || supplement(&elf).is_some_and(|(_, own)| own == id))
    };
    let mut paths = installed.into_iter().chain(beside).chain(fetched.flatten());
    Some(
        paths.find_map(|path| search.open(&path).ok().filter(is_it)).map(Arc::new).ok_or_else(|| name.into()),
    )
}

/// The shared file's name and build id.
fn gnu_link<'file>(elf: &Elf<'file>) -> Option<(&'file Path, BuildId)> {
    let (name, id) = split_name(elf.section(".gnu_debugaltlink")?.data)?;
    Some((name, BuildId::new(id)?))
}

/// DWARF 5's form of the link. The shared file has this section too, with the same checksum and no name.
fn supplement<'file>(elf: &Elf<'file>) -> Option<(&'file Path, BuildId)> {
    const VERSION_AND_FLAG: usize = 3;
    let (name, rest) = split_name(elf.section(".debug_sup")?.data.get(VERSION_AND_FLAG..)?)?;
    let (&length, checksum) = rest.split_first()?;
    Some((name, BuildId::new(checksum.get(..length.into())?)?))
}

fn split_name(bytes: &[u8]) -> Option<(&Path, &[u8])> {
    let name = string(bytes, 0);
    Some((Path::new(OsStr::from_bytes(name)), bytes.get(name.len() + 1..)?))
}
