//! Branch and range counts of one binary, as BOLT, llvm-profgen and AutoFDO read them.

use std::collections::BTreeMap;
use std::io::{self, Write};

use rperf::flow::ElfAddress;
use rperf::machine::Image;
use rperf::profile::Counts;

use super::Error;
use super::binary::Binary;

/// What llvm-profgen calls any address outside the binary.
const PROFGEN_EXTERNAL: u64 = 1;

/// An address of the ELF file, or `None` for one in another.
type End = Option<u64>;

pub struct Feedback<'r> {
    /// How often each was taken, and how often mispredicted.
    branches: BTreeMap<(End, End), (u64, u64)>,
    /// By the first and the last instruction, and by whether a return led to the first.
    ranges: BTreeMap<(u64, u64, bool), u64>,
    image: &'r Image,
}

impl<'r> Feedback<'r> {
    pub fn new(binary: &Binary<'r>, counts: &Counts) -> Result<Self, Error> {
        let (mut branches, mut ranges) = (BTreeMap::<_, (u64, u64)>::new(), BTreeMap::new());
        for branch in &counts.branches {
            let ends = (binary.address(branch.from), branch.to.and_then(|to| binary.address(to)));
            if ends != (None, None) {
                let (count, mispredicted) = branches.entry(ends).or_default();
                *count += branch.count;
                *mispredicted += branch.mispredicted;
            }
        }
        for range in &counts.ranges {
            if let (Some(first), Some(last)) = (binary.address(range.first), binary.address(range.last))
                && first <= last
            {
                *ranges.entry((first, last, range.follows_return)).or_default() += range.count;
            }
        }
        if branches.is_empty() && binary.image.is_kernel_text() {
            return Err(Error::Lacks(
                "the kernel's linked addresses are unknown; give --vmlinux FILE".to_owned(),
            ));
        }
        if branches.is_empty() {
            return Err(Error::Lacks(format!("its trace shows no taken branch in {}", binary.image.name())));
        }
        Ok(Self { branches, ranges, image: binary.image })
    }

    pub fn write_bolt(&self, out: &mut impl Write) -> io::Result<()> {
        let place = |end: End| end.map_or("X:0".to_owned(), |address| format!("{address:x}"));
        for (&(from, to), (count, mispredicted)) in &self.branches {
            writeln!(out, "B {} {} {count} {mispredicted}", place(from), place(to))?;
        }
        // With `f`, BOLT also counts the way from a call to the block after it.
        self.ranges.iter().try_for_each(|(&(first, last, follows_return), count)| {
            writeln!(out, "{} {first:x} {last:x} {count}", if follows_return { 'f' } else { 'F' })
        })
    }

    pub fn write_profgen(&self, out: &mut impl Write) -> io::Result<()> {
        write_list(out, "-", self.plain_ranges())?;
        // A call from outside still counts as an entry to its function.
        let inward = |(&(from, to), &(count, _)): (&(End, End), &(u64, u64))| {
            Some(((from.unwrap_or(PROFGEN_EXTERNAL), to?), count))
        };
        write_list(out, "->", self.branches.iter().filter_map(inward))
    }

    /// Since version 0.20, AutoFDO reads file offsets.
    pub fn write_autofdo(&self, out: &mut impl Write) -> io::Result<()> {
        let offset = |address| Some(self.image.elf_offset(ElfAddress(address))?.0);
        let in_file = |((first, second), count)| Some(((offset(first)?, offset(second)?), count));
        write_list(out, "-", self.plain_ranges().filter_map(in_file))?;
        // The list of single addresses, which the ranges make needless.
        writeln!(out, "0")?;
        let inner = self.branches.iter().filter_map(|(&(from, to), &(count, _))| Some(((from?, to?), count)));
        write_list(out, "->", inner.filter_map(in_file))
    }

    fn plain_ranges(&self) -> impl Iterator<Item = ((u64, u64), u64)> {
        self.ranges.iter().map(|(&(first, last, _), &count)| ((first, last), count))
    }
}

/// Writes the length of a list, and then each pair of addresses once.
fn write_list(
    out: &mut impl Write,
    separator: &str,
    counts: impl Iterator<Item = ((u64, u64), u64)>,
) -> io::Result<()> {
    let mut sums = BTreeMap::<_, u64>::new();
    counts.for_each(|(pair, count)| *sums.entry(pair).or_default() += count);
    writeln!(out, "{}", sums.len())?;
    sums.iter()
        .try_for_each(|((first, second), count)| writeln!(out, "{first:x}{separator}{second:x}:{count}"))
}
