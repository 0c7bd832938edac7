//! Line, function and branch coverage, as an lcov tracefile.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;

use rperf::flow::{BranchFlags, FileOffset, InstructionSet, Transfer};
use rperf::machine::{LineRow, LineRows};
use rperf::profile::{CodeLocation, Counts, owner_of_cold_part};
use rperf_text::printable;
use rustc_hash::FxHashMap;

use super::Error;
use super::binary::{Binary, listed};

/// The coverage of one source file.
#[derive(Default)]
struct Source {
    /// The line of each, and how often it was called.
    functions: BTreeMap<String, (u32, u64)>,
    /// For each line, the conditional branches in it: how often each ran, and how often it was taken.
    branches: BTreeMap<u32, Vec<(u64, u64)>>,
    lines: BTreeMap<u32, u64>,
}

/// What ran of one binary.
struct Ran<'a> {
    binary: &'a Binary<'a>,
    instructions: BTreeMap<FileOffset, u64>,
    /// By their source.
    taken: FxHashMap<FileOffset, u64>,
    /// The sources and counts of the branches that are no calls, by their target.
    jumps: FxHashMap<FileOffset, Vec<(FileOffset, u64)>>,
}

#[derive(Default)]
pub struct Coverage {
    /// The source files of each binary, in the order in which they came.
    binaries: Vec<BTreeMap<Box<str>, Source>>,
    /// By a binary's [identity](Binary::identity).
    indexes: FxHashMap<String, usize>,
}

impl Coverage {
    pub fn add(&mut self, binaries: &[Binary<'_>], counts: &Counts) -> Result<(), Error> {
        let mut has_lines = false;
        for ran in Ran::of_each(binaries, counts) {
            let Some(rows) = ran.binary.image.line_rows() else { continue };
            let sources = ran.cover(&rows);
            has_lines |= !sources.is_empty();
            let index = *self.indexes.entry(ran.binary.identity()).or_insert(self.binaries.len());
            match self.binaries.get_mut(index) {
                Some(sums) => {
                    sources.into_iter().for_each(|(path, more)| sums.entry(path).or_default().add(more, true))
                }
                None => self.binaries.push(sources),
            }
        }
        if !has_lines {
            let names = listed(binaries.iter().map(|binary| binary.image.name().into()));
            let remedy = if binaries.iter().any(|binary| binary.machine.search().only.is_some()) {
                "a fixture has them only if `bundle --whole-files` made it, from binaries built with -g"
            } else {
                "build with -g, or supply the debug file"
            };
            return Err(Error::Lacks(format!("no DWARF lines were found for {names}; {remedy}")));
        }
        Ok(())
    }

    pub fn write(self, out: &mut impl Write) -> io::Result<()> {
        let mut all = BTreeMap::<_, Source>::new();
        for (path, more) in self.binaries.into_iter().flatten() {
            all.entry(path).or_default().add(more, false);
        }
        all.iter().try_for_each(|(path, source)| source.write(path, out))
    }
}

impl<'a> Ran<'a> {
    fn of_each(binaries: &'a [Binary<'a>], counts: &Counts) -> Vec<Self> {
        let new = |binary| {
            let (instructions, taken, jumps) = Default::default();
            Self { binary, instructions, taken, jumps }
        };
        let mut all: Vec<_> = binaries.iter().map(new).collect();
        let owners = binaries
            .iter()
            .enumerate()
            .flat_map(|(index, it)| it.images.iter().map(move |&image| (image, index)));
        let owners: FxHashMap<_, _> = owners.collect();
        let find = |site: CodeLocation| {
            let map = binaries.first()?.machine.map(site.map);
            Some((*owners.get(&map.image)?, map.file_offset(site.address)))
        };
        for instruction in &counts.instructions {
            if let Some((owner, offset)) = find(instruction.site) {
                *all[owner].instructions.entry(offset).or_default() += instruction.count;
            }
        }
        for branch in &counts.branches {
            let Some((owner, from)) = find(branch.from) else { continue };
            *all[owner].taken.entry(from).or_default() += branch.count;
            let jump = branch.to.and_then(find).filter(|_| !branch.flags.contains(BranchFlags::CALL));
            if let Some((_, to)) = jump.filter(|&(other, _)| other == owner) {
                all[owner].jumps.entry(to).or_default().push((from, branch.count));
            }
        }
        all
    }

    fn count(&self, offset: FileOffset) -> u64 {
        self.instructions.get(&offset).copied().unwrap_or(0)
    }

    /// The mangled name of the symbol at `offset`, and its code.
    fn symbol(&self, offset: FileOffset) -> Option<(&'a [u8], Range<FileOffset>)> {
        let Binary { machine, map: id, .. } = *self.binary;
        let map = machine.map(id);
        let address = map.start.plus(offset.since(map.offset));
        let symbol = machine.symbol(id, address)?;
        Some((
            machine.raw_symbol_name(id, address)?,
            map.file_offset(symbol.start)..map.file_offset(symbol.end),
        ))
    }

    fn cover(&self, all: &LineRows) -> BTreeMap<Box<str>, Source> {
        let mut own: Vec<_> = all.files.iter().map(|_| Source::default()).collect();
        // A line ran as often as its busiest instruction, in each function that has a copy of it.
        let mut copies = FxHashMap::<_, u64>::default();
        let mut last_function = None;
        for LineRow { code, file, line, .. } in &all.rows {
            let (source, symbol) = (&mut own[*file], self.symbol(code.start));
            let name = symbol.as_ref().map_or(&[][..], |(name, _)| name);
            let owner = owner_of_cold_part(name);
            let mut most = self.instructions.range(code.clone()).map(|(_, &count)| count).max().unwrap_or(0);
            let function = symbol.map(|(_, code)| code).filter(|function| function.start == code.start);
            if let Some(function) = function.filter(|_| owner.is_none() && last_function != Some(code.start))
            {
                last_function = Some(code.start);
                let calls = self.calls(function);
                // lcov ends a name at a comma.
                source.functions.entry(printable(name).replace(',', "\\u{2c}")).or_insert((*line, 0)).1 +=
                    calls;
                most = most.max(calls);
            } else if code.is_empty() {
                continue;
            }
            let copy = copies.entry((*file, *line, owner.unwrap_or(name))).or_default();
            *copy = most.max(*copy);
            for branch in all.set.into_iter().flat_map(|set| self.conditional_branches(set, code)) {
                let taken = self.taken.get(&branch).copied().unwrap_or(0);
                source.branches.entry(*line).or_default().push((self.count(branch), taken));
            }
        }
        for ((file, line, _), count) in copies {
            *own[file].lines.entry(line).or_default() += count;
        }
        all.files.iter().cloned().zip(own).filter(|(_, source)| !source.lines.is_empty()).collect()
    }

    /// A loop that goes back to a function's first instruction does not call it.
    fn calls(&self, function: Range<FileOffset>) -> u64 {
        let loops =
            self.jumps.get(&function.start).into_iter().flatten().filter(|(from, _)| function.contains(from));
        self.count(function.start).saturating_sub(loops.map(|(_, count)| count).sum())
    }

    fn conditional_branches(
        &self,
        set: InstructionSet,
        code: &Range<FileOffset>,
    ) -> impl Iterator<Item = FileOffset> {
        let bytes = self
            .binary
            .image
            .bytes()
            .ok()
            .and_then(|file| file.get(code.start.0 as usize..code.end.0 as usize));
        let mut next = code.start;
        set.instructions(bytes.unwrap_or_default()).filter_map(move |instruction| {
            let offset = next;
            next = next.plus(instruction.length.into());
            (instruction.transfer == Transfer::Conditional).then_some(offset)
        })
    }
}

impl Source {
    /// lcov 2 takes a function to reach to the next, and refuses one that was never called if a line in that ran.
    /// That is so where it also ran inlined, or where the trace starts inside it.
    fn consistent_functions(&self) -> Vec<(&String, &(u32, u64))> {
        let mut functions: Vec<_> = self.functions.iter().collect();
        functions.sort_by_key(|&(_, &(line, _))| line);
        let (mut kept, mut next, mut has_run) = (Vec::new(), u32::MAX, false);
        for together in functions.chunk_by(|one, other| one.1.0 == other.1.0).rev() {
            let line = together[0].1.0;
            has_run |= self.lines.range(line..next).any(|(_, &count)| count > 0);
            next = line;
            if !has_run || together.iter().any(|(_, (_, calls))| *calls > 0) {
                kept.extend(together);
                has_run = false;
            }
        }
        kept.sort();
        kept
    }

    /// The branches of another run of the same binary are the same ones. Those of another binary are further ones.
    fn add(&mut self, more: Self, is_same_binary: bool) {
        for (name, (line, calls)) in more.functions {
            self.functions.entry(name).or_insert((line, 0)).1 += calls;
        }
        for (line, mut branches) in more.branches {
            let sums = self.branches.entry(line).or_default();
            let known = if is_same_binary { sums.len().min(branches.len()) } else { 0 };
            for (sum, (count, taken)) in sums.iter_mut().zip(branches.drain(..known)) {
                *sum = (sum.0 + count, sum.1 + taken);
            }
            sums.append(&mut branches);
        }
        more.lines.into_iter().for_each(|(line, count)| *self.lines.entry(line).or_default() += count);
    }

    fn write(&self, path: &str, out: &mut impl Write) -> io::Result<()> {
        let hits = |counts: &mut dyn Iterator<Item = u64>| counts.filter(|&count| count > 0).count();
        writeln!(out, "TN:\nSF:{path}")?;
        let functions = self.consistent_functions();
        functions.iter().try_for_each(|(name, (line, _))| writeln!(out, "FN:{line},{name}"))?;
        functions.iter().try_for_each(|(name, (_, calls))| writeln!(out, "FNDA:{calls},{name}"))?;
        let called = hits(&mut functions.iter().map(|&(_, &(_, calls))| calls));
        writeln!(out, "FNF:{}\nFNH:{called}", functions.len())?;
        let mut ways = Vec::new();
        // lcov 2 refuses a line that ran with none of its branches.
        let is_refused = |line, branches: &[(u64, u64)]| {
            self.lines.get(line).is_some_and(|&count| count > 0)
                && branches.iter().all(|&(count, _)| count == 0)
        };
        for (line, branches) in self.branches.iter().filter(|(line, branches)| !is_refused(line, branches)) {
            for (block, &(count, taken)) in branches.iter().enumerate() {
                // As in gcov, the way straight on comes first.
                for (way, times) in [count.saturating_sub(taken), taken].into_iter().enumerate() {
                    let shown = if count == 0 { "-".to_owned() } else { times.to_string() };
                    writeln!(out, "BRDA:{line},{block},{way},{shown}")?;
                    ways.push(times);
                }
            }
        }
        writeln!(out, "BRF:{}\nBRH:{}", ways.len(), hits(&mut ways.iter().copied()))?;
        self.lines.iter().try_for_each(|(line, count)| writeln!(out, "DA:{line},{count}"))?;
        writeln!(
            out,
            "LF:{}\nLH:{}\nend_of_record",
            self.lines.len(),
            hits(&mut self.lines.values().copied())
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rules are those of `_checkConsistency` in lcov 2.3.
    #[test]
    fn what_lcov_2_calls_inconsistent_is_left_out() {
        let functions = [("called", 1, 2), ("before", 10, 0), ("inlined", 20, 0), ("unused", 30, 0)];
        let source = Source {
            functions: functions.map(|(name, line, calls)| (name.into(), (line, calls))).into(),
            branches: [(1, vec![(2, 1), (0, 0)]), (2, vec![(0, 0)]), (30, vec![(0, 0)])].into(),
            lines: [(1, 2), (2, 2), (10, 0), (20, 0), (21, 5), (30, 0)].into(),
        };
        let mut text = Vec::new();
        source.write("a.c", &mut text).unwrap();
        let text = String::from_utf8(text).unwrap();
        let after = |prefix| text.lines().filter_map(|line| line.strip_prefix(prefix)).collect::<Vec<_>>();
        assert_eq!(after("FNDA:"), ["2,called", "0,unused"]);
        assert_eq!(after("BRDA:"), ["1,0,0,1", "1,0,1,1", "1,1,0,-", "1,1,1,-", "30,0,0,-", "30,0,1,-"]);
    }
}
