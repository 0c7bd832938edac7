//! Whether a file is the one that was mapped, where no build id settles that.

use std::fs::{self, File, Metadata};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::elf::Elf;
use crate::{ImageSearch, Problem};

/// A file's place in a file system, as an MMAP2 record gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inode {
    /// The major and minor number of its device.
    pub device: (u32, u32),
    /// Its number, which a later file can have again.
    pub number: u64,
    /// What tells those files apart, or 0 if it is unknown.
    pub generation: u64,
}

impl Inode {
    pub(super) fn has_generation(&self, generation: u64) -> bool {
        self.generation == generation || self.generation == 0 || generation == 0
    }
}

/// Where and when a recording was made, as far as that is known.
#[derive(Clone, Debug, Default)]
pub struct Provenance {
    host: Option<String>,
    time: Option<Range<SystemTime>>,
}

impl Provenance {
    /// That of the recording in the file at `path`, which was written from its start to its end.
    pub fn new(host: Option<String>, path: &Path) -> Self {
        let time = |file: Metadata| {
            let end = file.modified().ok()?;
            let start = file.created().ok().filter(|&start| start > SystemTime::UNIX_EPOCH);
            Some(start.unwrap_or(end).min(end)..end)
        };
        Self { host, time: fs::metadata(path).ok().filter(Metadata::is_file).and_then(time) }
    }

    fn is_of_this_host(&self) -> bool {
        let own = fs::read_to_string("/proc/sys/kernel/hostname");
        self.host.as_ref().is_some_and(|host| own.is_ok_and(|own| own.trim() == host))
    }
}

/// What a recording says of a file beside its build id.
#[derive(Debug, Default)]
pub(super) struct Evidence {
    /// Only for mappings without a build id of their own.
    pub inode: Option<Inode>,
    /// Whether another file took its path. perf reads the header's build ids from the paths, when it ends.
    pub has_lost_path: bool,
    /// The offsets of its first executable mapping.
    pub code: Option<Range<u64>>,
}

impl Evidence {
    /// Whether the header's build id for `path` may be that of a later file.
    pub fn is_replaced(&self, search: &ImageSearch, path: &Path) -> bool {
        let came_meanwhile = |(is_same, file): (bool, Metadata)| {
            let since_epoch = Duration::new(file.ctime().try_into().unwrap_or(0), file.ctime_nsec() as u32);
            let changed = SystemTime::UNIX_EPOCH + since_epoch;
            !is_same && search.provenance.time.as_ref().is_some_and(|time| time.contains(&changed))
        };
        self.has_lost_path || self.compare_inode(search, path).is_some_and(came_meanwhile)
    }

    /// Refuses the file at the recorded `path`, which no build id vouches for, if it is known to be another.
    pub fn check_inode(&self, search: &ImageSearch, path: &Path) -> Result<(), Problem> {
        let is_other = match self.compare_inode(search, path) {
            Some((true, _)) => false,
            // Another machine can have the same device numbers, and a copy of the file.
            Some((false, _)) if search.provenance.is_of_this_host() => true,
            _ => self.is_replaced(search, path),
        };
        if is_other { Err(Problem::OtherInode) } else { Ok(()) }
    }

    /// Refuses an ELF file that no loader would have mapped as was recorded.
    pub fn check_size(&self, file: &Elf<'_>) -> Result<(), Problem> {
        const LARGEST_PAGE: u64 = 64 << 10;
        let (Some(code), Some(first), Some(last)) = (&self.code, file.segments.first(), file.segments.last())
        else {
            return Ok(());
        };
        let page = 1 << (code.start | code.end | LARGEST_PAGE).trailing_zeros();
        let in_pages = |end: u64| end.checked_next_multiple_of(page).unwrap_or(u64::MAX);
        // A loader first maps the file over the span of all segments, with the rights of the first.
        let span = last
            .address
            .saturating_add(last.memory_size)
            .saturating_sub(first.address - first.address % page);
        let is_span = code.start <= first.offset && code.end - code.start <= in_pages(span);
        let is_segment = file.segments.iter().filter(|segment| segment.executable).any(|segment| {
            segment.offset < code.start.saturating_add(page)
                && code.end <= in_pages(segment.offset.saturating_add(segment.memory_size))
        });
        // `perf inject --jit` makes up mappings of single functions.
        if is_span || is_segment || page < 4096 { Ok(()) } else { Err(Problem::OtherSize) }
    }

    /// Whether the file that was found at `path` may have been written after it ran.
    pub fn is_newer(&self, search: &ImageSearch, path: &Path) -> bool {
        let Some(time) = search.provenance.time.as_ref().filter(|_| search.only.is_none()) else {
            return false;
        };
        // A file that was made while perf ran can have run only if it is the same inode.
        let is_same = self.compare_inode(search, path).is_some_and(|(is_same, _)| is_same);
        let latest = if is_same { time.end } else { time.start };
        fs::metadata(path).and_then(|file| file.modified()).is_ok_and(|modified| modified > latest)
    }

    /// Whether `path` is the recorded inode, if it is on the recorded device. The files of `--symfs` are copies.
    fn compare_inode(&self, search: &ImageSearch, path: &Path) -> Option<(bool, Metadata)> {
        let inode = self.inode.filter(|_| search.symfs.is_none())?;
        let file = fs::metadata(path).ok().filter(Metadata::is_file)?;
        let is_same = || file.ino() == inode.number && inode.has_generation(generation(path).unwrap_or(0));
        ((libc::major(file.dev()), libc::minor(file.dev())) == inode.device)
            .then(|| (is_same(), file.clone()))
    }
}

fn generation(path: &Path) -> Option<u64> {
    let (file, mut generation) = (File::open(path).ok()?, [0u32; 2]);
    // SAFETY: The request is declared to write a `long`, for which there is room. File systems write an `int`.
    let status = unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETVERSION, generation.as_mut_ptr()) };
    (status == 0).then_some(generation[0].into())
}
