//! The bytes of a binary.

use std::fs::{self, File};
use std::io;
use std::ops::Deref;
use std::os::unix::fs::FileExt;
use std::path::Path;

use memmap2::Mmap;

use crate::elf::Elf;
use crate::{BuildId, Problem};

/// The bytes of a binary.
#[derive(Debug)]
pub(crate) enum Contents {
    Mapped(Mmap),
    Copied(Vec<u8>),
}

impl Contents {
    pub fn open(path: &Path) -> Result<Self, Problem> {
        // Opening a FIFO would block, and opening a device can have effects.
        if !fs::metadata(path)?.is_file() {
            return Err(Problem::NotRegular);
        }
        // SAFETY: the mapping is only read. As for any tool that maps binaries, nobody may rewrite the
        // file in place meanwhile; linkers and package managers replace it instead.
        Ok(Self::Mapped(unsafe { Mmap::map(&File::open(path)?) }?))
    }

    /// The vDSO that the running kernel gave to this process.
    pub fn own_vdso() -> Result<Self, Problem> {
        let maps = fs::read("/proc/self/maps")?;
        let range = String::from_utf8_lossy(&maps).lines().find_map(|line| {
            let (start, end) = line.strip_suffix(" [vdso]")?.split_once(' ')?.0.split_once('-')?;
            Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
        });
        let range = range.ok_or(io::Error::from(io::ErrorKind::NotFound))?;
        let mut bytes = vec![0; (range.end - range.start) as usize];
        File::open("/proc/self/mem")?.read_exact_at(&mut bytes, range.start)?;
        Ok(Self::Copied(bytes))
    }

    pub fn build_id(&self) -> Option<BuildId> {
        Elf::parse(self)?.build_id
    }

    /// Refuses these bytes if a build id is `wanted` and they do not have it.
    pub fn checked(self, wanted: Option<BuildId>) -> Result<Self, Problem> {
        let Some(wanted) = wanted else { return Ok(self) };
        match self.build_id() {
            Some(found) if found == wanted => Ok(self),
            Some(found) => Err(Problem::OtherBuildId(found)),
            None => Err(Problem::NoBuildId),
        }
    }
}

impl Deref for Contents {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(bytes) => bytes,
            Self::Copied(bytes) => bytes,
        }
    }
}
