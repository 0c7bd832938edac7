//! Branch and range counts of one binary, as BOLT, llvm-profgen and AutoFDO read them.

use std::collections::BTreeMap;
use std::io::{self, Write};

use rperf::flow::ElfAddress;
use rperf::profile::Counts;

use super::Error;
use super::binary::Binary;

/// What llvm-profgen calls any address outside the binary.
const PROFGEN_EXTERNAL: u64 = 1;

/// An address of the ELF file, or `None` for one in another.
type End = Option<u64>;

pub struct Feedback {
    /// The [identity](Binary::identity) of the binary.
    binary: String,
    /// How often each was taken, and how often mispredicted.
    branches: BTreeMap<(End, End), (u64, u64)>,
    /// By the first and the last instruction, and by whether a return led to the first.
    ranges: BTreeMap<(u64, u64, bool), u64>,
}

impl Feedback {
    /// Its places are the ELF file's addresses or, `by_offset`, its offsets, which AutoFDO reads since version 0.20.
    pub fn new(binary: &Binary<'_>, counts: &Counts, by_offset: bool) -> Result<Self, Error> {
        let place = |site| {
            let address = binary.address(site)?;
            if by_offset { Some(binary.image.elf_offset(ElfAddress(address))?.0) } else { Some(address) }
        };
        let (mut branches, mut ranges) = (BTreeMap::<_, (u64, u64)>::new(), BTreeMap::new());
        for branch in &counts.branches {
            let ends = (place(branch.from), branch.to.and_then(place));
            if ends != (None, None) {
                let (count, mispredicted) = branches.entry(ends).or_default();
                *count += branch.count;
                *mispredicted += branch.mispredicted;
            }
        }
        for range in &counts.ranges {
            if let (Some(first), Some(last)) = (place(range.first), place(range.last))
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
        Ok(Self { binary: binary.identity(), branches, ranges })
    }

    pub fn add(&mut self, more: Self) -> Result<(), Error> {
        if more.binary != self.binary {
            let (ran, wanted) = (more.binary, &self.binary);
            return Err(Error::Lacks(format!(
                "it ran {ran}, but the export is for {wanted}; --binary can name one by its id"
            )));
        }
        for (ends, (count, mispredicted)) in more.branches {
            let sum = self.branches.entry(ends).or_default();
            *sum = (sum.0 + count, sum.1 + mispredicted);
        }
        more.ranges.into_iter().for_each(|(range, count)| *self.ranges.entry(range).or_default() += count);
        Ok(())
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

    pub fn write_autofdo(&self, out: &mut impl Write) -> io::Result<()> {
        write_list(out, "-", self.plain_ranges())?;
        // The list of single addresses, which the ranges make needless.
        writeln!(out, "0")?;
        let inner = self.branches.iter().filter_map(|(&(from, to), &(count, _))| Some(((from?, to?), count)));
        write_list(out, "->", inner)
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
