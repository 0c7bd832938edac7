//! The `jit-PID.dump` file, in which a JIT compiler notes each piece of code that it makes or moves.
//!
//! Linux describes the format in `tools/perf/Documentation/jitdump-specification.txt`.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use object::elf::{EM_386, EM_ARM};
use object::{Endian, Endianness};
use rperf_flow::{Address, FileOffset};
use rustc_hash::FxHashMap;

use crate::elf::string;
use crate::image::{Catalog, Contents};
use crate::text::printable_path;
use crate::{Map, Moment, SourceLine};

/// Where `perf inject --jit` puts the code in the files that it writes.
pub(crate) const JIT_TEXT: u64 = 0x80;

const MAGIC: u32 = 0x4a69_5444;
const HEADER_SIZE: usize = 40;
const ARCH_TIMESTAMP: u64 = 1;
const PREFIX_SIZE: usize = 16;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
const DEBUG_INFO: u32 = 2;
const LOAD_SIZE: usize = 56;

/// A time in a jitdump file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JitTime {
    /// Nanoseconds of `CLOCK_MONOTONIC`.
    Monotonic(u64),
    /// A reading of the CPU's counter, such as the x86 time stamp counter.
    Ticks(u64),
}

/// What a jitdump says of one function beside its code.
#[derive(Debug)]
pub(crate) struct JitFunction {
    pub name: Contents,
    /// Its DEBUG_INFO record.
    lines: Option<(Contents, Endianness)>,
    line_shift: Arc<LineShift>,
}

/// LLVM, V8 and Dart add the size of an ELF header to each line's address, as perf once needed. Others do not, and
/// no field tells. So a dump is taken to be shifted if none of its lines lies that close to its function's start.
#[derive(Debug)]
struct LineShift {
    header_sizes: &'static [u64],
    least_distance: AtomicU64,
}

impl LineShift {
    fn bytes(&self) -> u64 {
        let least = self.least_distance.load(Ordering::Relaxed);
        self.header_sizes.iter().copied().find(|&size| size <= least).unwrap_or(0)
    }
}

impl JitFunction {
    /// After the function's address and a count, each entry has an address, a line, a column and a file's name.
    pub fn line(&self, offset: u64) -> Option<SourceLine> {
        const SAME_FILE: &[u8] = b"\xff";
        let record = self.lines.as_ref().map(|(bytes, endian)| Fields(bytes, *endian))?;
        let address = record.u64(16)?.checked_add(offset)?.checked_add(self.line_shift.bytes())?;
        let (mut at, mut found) = (32, None);
        for _ in 0..record.u64(24)? {
            if record.u64(at)? > address {
                break;
            }
            let name = string(record.0, at + 16);
            let file = if name == SAME_FILE { found.map(|(file, _)| file)? } else { name };
            (at, found) = (at + 17 + name.len(), Some((file, record.u32(at + 8)?)));
        }
        found.map(|(file, line)| SourceLine::new(file, line))
    }
}

/// Whether a process that maps this file announces its jitdump. In a pid namespace, the number is not its pid.
pub(crate) fn is_dump(path: &[u8]) -> bool {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let number = name.strip_prefix(b"jit-").and_then(|rest| rest.strip_suffix(b".dump"));
    number.is_some_and(|number| !number.is_empty() && number.iter().all(u8::is_ascii_digit))
}

/// The maps that a dump tells of, each with its moment if `clock` knows that, and what is wrong with the dump.
pub(crate) fn read(
    path: &[u8],
    images: &mut Catalog,
    clock: &dyn Fn(JitTime) -> Option<Moment>,
) -> (Vec<(Option<Moment>, Map)>, Option<String>) {
    let recorded = Path::new(OsStr::from_bytes(path));
    let path = images.search().local(recorded);
    let mut maps = Vec::new();
    let outcome = images.search().open(&path).map_err(|problem| problem.to_string()).and_then(|file| {
        Dump::new(Arc::new(file), recorded, &path)?.read(images, |time, map| maps.push((clock(time), map)))
    });
    (maps, outcome.err().map(|problem| format!("jitdump {}: {problem}", printable_path(&path))))
}

/// Some bytes of a dump.
#[derive(Clone, Copy)]
struct Fields<'a>(&'a [u8], Endianness);

impl Fields<'_> {
    fn u32(self, at: usize) -> Option<u32> {
        Some(self.1.read_u32(*self.0.get(at..)?.first_chunk()?))
    }

    fn u64(self, at: usize) -> Option<u64> {
        Some(self.1.read_u64(*self.0.get(at..)?.first_chunk()?))
    }
}

struct Dump<'a> {
    file: Arc<Contents>,
    recorded: &'a Path,
    path: &'a Path,
    endian: Endianness,
    first_record: usize,
    time: fn(u64) -> JitTime,
    /// By their number in the dump.
    functions: FxHashMap<u64, Map>,
    /// By the address of the function that they come before.
    lines: FxHashMap<u64, Contents>,
    line_shift: Arc<LineShift>,
}

impl<'a> Dump<'a> {
    fn new(file: Arc<Contents>, recorded: &'a Path, path: &'a Path) -> Result<Self, String> {
        let mut orders = [Endianness::Little, Endianness::Big].into_iter();
        let endian =
            orders.find(|&endian| Fields(&file, endian).u32(0) == Some(MAGIC)).ok_or("not a jitdump file")?;
        let header = Fields(&file, endian);
        let (size, flags) = header.u32(8).zip(header.u64(32)).ok_or("its header is cut short")?;
        let time = match flags {
            0 => JitTime::Monotonic,
            ARCH_TIMESTAMP => JitTime::Ticks,
            _ => return Err(format!("its header has the unknown flags {flags:#x}")),
        };
        let is_32_bit = [EM_386, EM_ARM].iter().any(|machine| header.u32(12) == Some(machine.0.into()));
        let header_sizes: &[_] = if is_32_bit { &[0x40, 0x34] } else { &[0x40] };
        let first_record = HEADER_SIZE.max(size as usize);
        Ok(Self {
            file,
            recorded,
            path,
            endian,
            first_record,
            time,
            functions: FxHashMap::default(),
            lines: FxHashMap::default(),
            line_shift: Arc::new(LineShift { header_sizes, least_distance: u64::MAX.into() }),
        })
    }

    fn read(mut self, images: &mut Catalog, mut found: impl FnMut(JitTime, Map)) -> Result<(), String> {
        let file = Arc::clone(&self.file);
        let mut at = self.first_record;
        // Some compilers grow the file by whole pages.
        while file.get(at..).is_some_and(|rest| rest.iter().any(|&byte| byte != 0)) {
            let size = Fields(&file[at..], self.endian).u32(4).map(|size| size as usize);
            let record = size.filter(|&size| size >= PREFIX_SIZE).and_then(|size| file[at..].get(..size));
            let taken = record
                .and_then(|record| self.read_record(at, Fields(record, self.endian), images, &mut found));
            at += taken.ok_or_else(|| {
                format!("the record at byte {at} is damaged or cut short; the code from there on is lost")
            })?;
        }
        Ok(())
    }

    /// Gives the record's size, if it is whole.
    fn read_record(
        &mut self,
        at: usize,
        record: Fields<'_>,
        images: &mut Catalog,
        found: &mut impl FnMut(JitTime, Map),
    ) -> Option<usize> {
        let (size, time) = (record.0.len(), (self.time)(record.u64(8)?));
        let part =
            |range: Range<usize>| Contents::Part(Arc::clone(&self.file), at + range.start..at + range.end);
        match record.u32(0)? {
            CODE_LOAD => {
                let (start, length, number) = (Address(record.u64(32)?), record.u64(40)?, record.u64(48)?);
                let name = LOAD_SIZE..LOAD_SIZE + string(record.0, LOAD_SIZE).len();
                // perf takes the code from the record's end.
                let code =
                    size.checked_sub(usize::try_from(length).ok()?).filter(|&code| code > name.end)?..size;
                let lines = self.lines.remove(&start.0).map(|lines| (lines, self.endian));
                // This is the file that `perf inject --jit` would write.
                let known_as =
                    self.recorded.with_file_name(format!("jitted-{}-{number}.so", record.u32(16)?));
                let image = images.add_jit(
                    &known_as,
                    self.path,
                    part(code),
                    JitFunction { name: part(name), lines, line_shift: Arc::clone(&self.line_shift) },
                );
                let map = Map::new(start, Address(start.0.checked_add(length)?), FileOffset(0), image);
                self.functions.insert(number, map);
                found(time, map);
            }
            CODE_MOVE => {
                let (start, length, number) = (Address(record.u64(40)?), record.u64(48)?, record.u64(56)?);
                if let Some(&map) = self.functions.get(&number) {
                    found(time, Map { start, end: Address(start.0.checked_add(length)?), ..map });
                }
            }
            DEBUG_INFO => {
                let function = record.u64(16)?;
                if let Some(first_line) = record.u64(32).filter(|_| record.u64(24) != Some(0)) {
                    self.line_shift
                        .least_distance
                        .fetch_min(first_line.saturating_sub(function), Ordering::Relaxed);
                }
                self.lines.insert(function, part(0..size));
            }
            _ => {}
        }
        Some(size)
    }
}
