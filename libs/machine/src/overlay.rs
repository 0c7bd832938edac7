//! Code that the user places at an address.

use std::path::PathBuf;
use std::str::FromStr;

use rperf_flow::{Address, FileOffset};

use crate::Map;
use crate::elf::Elf;
use crate::image::{Catalog, Contents};
use crate::text::printable_path;

/// A file whose code is in every address space.
///
/// It parses from `FILE[:OFFSET[:SIZE]]@ADDRESS` or from the path of an ELF file. Numbers are decimal,
/// or hexadecimal after `0x`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Overlay {
    /// The file. It is opened as given, not searched for.
    pub path: PathBuf,
    /// Where it goes. Without this it must be an ELF file (a core file too), and each executable
    /// segment goes to its own address.
    pub placement: Option<Placement>,
}

/// A part of a file, and its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    /// The address of the part's first byte.
    pub address: Address,
    /// Where the part starts.
    pub offset: FileOffset,
    /// Its greatest size. It ends with the file in any case.
    pub size: Option<u64>,
}

/// An overlay that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("image {}: {cause}", printable_path(path))]
pub struct OverlayError {
    path: PathBuf,
    cause: String,
}

impl FromStr for Overlay {
    type Err = OverlayError;

    fn from_str(text: &str) -> Result<Self, OverlayError> {
        // A file's own name may hold `@` and `:`, so only numbers are taken off its end.
        let Some((file, address)) = strip_number(text, '@') else {
            if text.contains('@') && !std::path::Path::new(text).exists() {
                let cause = "no such file, and what follows the @ is not an address such as 0x400000";
                return Err(OverlayError { path: text.into(), cause: cause.into() });
            }
            return Ok(Self { path: text.into(), placement: None });
        };
        let (file, offset, size) = match strip_number(file, ':') {
            None => (file, 0, None),
            Some((file, last)) => match strip_number(file, ':') {
                None => (file, last, None),
                Some((file, offset)) => (file, offset, Some(last)),
            },
        };
        let placement = Placement { address: Address(address), offset: FileOffset(offset), size };
        Ok(Self { path: file.into(), placement: Some(placement) })
    }
}

fn strip_number(text: &str, separator: char) -> Option<(&str, u64)> {
    let (rest, number) = text.rsplit_once(separator)?;
    let number = match number.strip_prefix("0x").or_else(|| number.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => number.parse(),
    };
    Some((rest, number.ok()?))
}

impl Overlay {
    /// Opens the file, adds it to `images` and tells where it goes.
    pub(crate) fn load(&self, images: &mut Catalog) -> Result<Vec<Map>, OverlayError> {
        let error = |cause| OverlayError { path: self.path.clone(), cause };
        let contents = images
            .search()
            .open(&self.path)
            .and_then(Contents::with_code)
            .map_err(|problem| error(problem.to_string()))?;
        let placements = match self.placement {
            Some(placement) => vec![placement],
            None => code_segments(&contents).map_err(|cause| error(cause.into()))?,
        };
        let file_size = contents.len() as u64;
        let image = images.add_opened(&self.path, contents);
        let mut maps = Vec::new();
        for Placement { address: start, offset, size } in placements {
            let size = file_size.saturating_sub(offset.0).min(size.unwrap_or(u64::MAX));
            let Some(end) = start.0.checked_add(size) else {
                return Err(error(format!("{size} bytes at {start:#x} run past the last address")));
            };
            if size > 0 {
                maps.push(Map::new(start, Address(end), offset, image));
            }
        }
        if maps.is_empty() {
            return Err(error(format!("the part to be loaded is empty; the file has {file_size} bytes")));
        }
        Ok(maps)
    }
}

fn code_segments(file: &[u8]) -> Result<Vec<Placement>, &'static str> {
    let elf = Elf::parse(file).ok_or("not an ELF file; give its address as FILE@ADDRESS")?;
    let code = elf.segments.iter().filter(|segment| segment.executable).map(|segment| Placement {
        address: Address(segment.address),
        offset: FileOffset(segment.offset),
        size: Some(segment.file_size),
    });
    Some(code.collect::<Vec<_>>()).filter(|code| !code.is_empty()).ok_or("it has no executable segment")
}
