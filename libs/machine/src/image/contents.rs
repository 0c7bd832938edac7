//! The bytes of a binary.

use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::{Deref, Range};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rperf_files::MappedFile;

use crate::elf::Elf;
use crate::{BuildId, Problem};

/// Compressed data that would be larger than this is not used.
const LARGEST_UNPACKED: u64 = 2 << 30;
/// A file up to this size is not mapped. Linux gives a process 65,530 maps, and `perf inject --jit` can leave more
/// files than that: one for each function.
const LARGEST_COPIED: u64 = 32 << 10;

/// The bytes of a binary.
#[derive(Debug)]
pub(crate) enum Contents {
    Mapped(MappedFile),
    Copied(Vec<u8>),
    Part(Arc<Contents>, Range<usize>),
}

impl Contents {
    pub fn read(file: &File) -> Result<Self, Problem> {
        let size = file.metadata()?.len();
        if !(1..=LARGEST_COPIED).contains(&size) {
            return Ok(Self::Mapped(MappedFile::new(file)?));
        }
        let mut bytes = vec![0; size as usize];
        file.read_exact_at(&mut bytes, 0)?;
        Ok(Self::Copied(bytes))
    }

    /// Takes off the gzip, xz or zstd compression that a module may have.
    pub fn unpacked(self) -> Result<Self, Problem> {
        match *self {
            [0x1f, 0x8b, ..] => Self::unpack(flate2::bufread::MultiGzDecoder::new(&*self)),
            [0xfd, b'7', b'z', b'X', b'Z', ..] => Self::unpack(lzma_rust2::XzReader::new(&*self, false)),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Self::unpack(zstd::Decoder::with_buffer(&*self)?),
            _ => Ok(self),
        }
    }

    /// All that a decompressor yields.
    pub fn unpack(decompressor: impl Read) -> Result<Self, Problem> {
        let (mut reader, mut bytes) = (decompressor.take(LARGEST_UNPACKED), Vec::new());
        let is_whole = reader.read_to_end(&mut bytes).is_ok() && reader.limit() > 0;
        if is_whole { Ok(Self::Copied(bytes)) } else { Err(Problem::BadCompression) }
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
        BuildId::of_elf(self)
    }

    /// Refuses a debug file, which has its binary's build id.
    pub fn with_code(self) -> Result<Self, Problem> {
        if Elf::parse(&self).is_some_and(|elf| elf.lacks_code()) { Err(Problem::NoCode) } else { Ok(self) }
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
            Self::Part(whole, range) => &whole[range.clone()],
        }
    }
}
