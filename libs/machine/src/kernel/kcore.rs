//! The kernel's memory: `/proc/kcore`, or the copy that `perf record --kcore` makes of its code.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::{LARGEST_CODE, Recorded, kallsyms};
use crate::elf::{Elf, Segment};
use crate::image::{Contents, module_name};
use crate::text::lines;
use crate::{ImageSearch, Problem};

/// Room for more program headers than a core file can count.
const HEADERS: u64 = 4 << 20;
/// `/proc/kcore` has a few dozen program headers, and what follows them is memory that is best left alone.
const LIVE_HEADERS: u64 = 16 << 10;
const LARGEST_MODULE_LIST: u64 = 16 << 20;

#[derive(Debug)]
pub(super) struct Kcore {
    pub path: PathBuf,
    file: File,
    /// From the largest to the smallest, as AArch64 has its text within a larger segment too.
    pub segments: Vec<Segment>,
}

impl Kcore {
    /// Opens `kcore` in a folder, if `kallsyms` and `modules` there show that all lay where it was recorded.
    pub fn open(search: &ImageSearch, folder: &Path, recorded: &Recorded) -> Result<Self, Problem> {
        let path = folder.join("kcore");
        let file = search.open_file(&path)?;
        if kallsyms::slide(search, &folder.join("kallsyms"), recorded.reference.as_ref())? != 0
            || !has_modules(search, &folder.join("modules"), recorded)
        {
            return Err(Problem::OtherBoot);
        }
        let mut headers = Vec::new();
        (&file).take(if is_live(&path) { LIVE_HEADERS } else { HEADERS }).read_to_end(&mut headers)?;
        let mut segments = Elf::parse(&headers).ok_or(Problem::NotElf)?.segments;
        segments.sort_by_key(|segment| std::cmp::Reverse(segment.file_size));
        if segments.is_empty() { Err(Problem::NoCode) } else { Ok(Self { path, file, segments }) }
    }

    /// Whether it is the running kernel's, which cannot be mapped.
    pub fn is_live(&self) -> bool {
        is_live(&self.path)
    }

    /// Copies memory, up to the end of its segment.
    pub fn read(&self, address: u64, length: u64) -> Result<Contents, Problem> {
        let holds = |segment: &&Segment| address.wrapping_sub(segment.address) < segment.file_size;
        let segment = self.segments.iter().rfind(holds).ok_or(Problem::NoCode)?;
        let skipped = address.wrapping_sub(segment.address);
        let mut bytes = vec![0; length.min(segment.file_size - skipped).min(LARGEST_CODE) as usize];
        self.file.read_exact_at(&mut bytes, segment.offset.saturating_add(skipped))?;
        Ok(Contents::Copied(bytes))
    }
}

fn is_live(path: &Path) -> bool {
    path.starts_with("/proc")
}

/// Looks for each recorded module among lines such as `joydev 24576 0 - Live 0xffffffffc02f0000`.
fn has_modules(search: &ImageSearch, path: &Path, recorded: &Recorded) -> bool {
    let mut list = Vec::new();
    // A kernel that cannot load modules has no list.
    _ = search.open_file(path).map(|file| file.take(LARGEST_MODULE_LIST).read_to_end(&mut list));
    let listed = lines(&list).filter_map(|line| {
        let mut words = str::from_utf8(line).ok()?.split_whitespace();
        let name = format!("[{}]", words.next()?).into_boxed_str();
        let address = words.find_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok())?;
        Some((name, address))
    });
    let listed: rustc_hash::FxHashSet<_> = listed.collect();
    recorded.modules.iter().all(|module| listed.contains(&(module_name(&module.path), module.start.0)))
}
