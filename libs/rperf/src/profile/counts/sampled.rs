//! Counts from samples: the branch stacks of LBR, BRS and BRBE, and the operations of Arm SPE.
//!
//! A stack holds the last taken branches, so the code from each target to the next source ran straight through.

use rperf_arm_spe::Events;
use rperf_flow::{Address, BranchFlags, Context, InstructionSet, SpaceId, Totals, Transfer};
use rperf_machine::{Architecture, Moment, When};
use rperf_perf_data::{Attr, Body, Branch, BranchSampleType, BranchStack, SampleType};
use rustc_hash::FxHashMap;

use super::CodeLocation;
use super::tally::{Counts, Tally};
use crate::error::Error;
use crate::merge::{Batch, Item, Renderer};
use crate::recording::{Recording, Window};
use crate::request::{Filter, Itrace, Options, Period};
use crate::sample::{Sample, Spe};

/// Whether the samples of an event have branch stacks that are a profile, and not the open calls.
pub fn has_branch_profile(attr: &Attr) -> bool {
    attr.sample_type.contains(SampleType::BRANCH_STACK)
        && !attr.branch_sample_type.contains(BranchSampleType::CALL_STACK)
}

impl Recording {
    /// How often each branch and straight run is in the recorded branch stacks, or among the operations that Arm SPE
    /// has sampled. The instructions are those that the samples fell on.
    ///
    /// A run needs stacks of all taken branches. An SPE record gives one if it names the branch target before it.
    /// Else it counts as a run of one instruction, and a branch that was not taken as one to the next instruction.
    ///
    /// # Errors
    /// As for [`Self::totals`].
    pub fn sampled_counts(&self, options: &Options) -> Result<(Counts, Totals), Error> {
        let instructions = self.trace().filter(|trace| !trace.has_flow()).map(|_| Period::Instructions(1));
        let filter = &options.filter;
        let options =
            Options { jobs: options.jobs, ..Options::new(Itrace { instructions, ..Itrace::default() }) };
        let mut all = Tally::default();
        let totals = self.render(&options, &StackCounter(self, filter), |tally| {
            all.add(tally);
            Ok::<_, Error>(())
        })?;
        let mut counts = all.finish();
        // Hardware now and then drops or repeats an entry.
        counts.ranges.retain(|range| self.can_run_through(range.first, range.last.address));
        Ok((counts, totals))
    }

    /// Whether no branch without a condition lies from `first` up to `last`, as far as the code is known.
    fn can_run_through(&self, first: CodeLocation, last: Address) -> bool {
        let set = match self.machine().image(self.machine().map(first.map).image).architecture() {
            Some(Architecture::X86_64) => InstructionSet::X86Bits64,
            Some(Architecture::AArch64) => InstructionSet::A64,
            _ => return true,
        };
        let (code, length) = (self.code(first.map, first.address), last.since(first.address));
        let before = code.get(..usize::try_from(length).unwrap_or(usize::MAX)).unwrap_or_default();
        set.instructions(before)
            .all(|one| matches!(one.transfer, Transfer::None | Transfer::Conditional | Transfer::Far))
    }
}

/// What a sample shows, by its addresses at run time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Seen {
    Instruction(Address),
    Branch {
        from: Address,
        to: Address,
        flags: BranchFlags,
    },
    /// With the source of the branch that led to it, if that is known.
    Range {
        source: Option<Address>,
        first: Address,
        last: Address,
    },
}

/// The sums of one batch, each with a context that has its address space.
#[derive(Default)]
struct Sums(FxHashMap<(SpaceId, Seen), (Context, u64)>);

impl Sums {
    fn add(&mut self, context: Context, seen: Seen) {
        self.0.entry((context.space, seen)).or_insert((context, 0)).1 += 1;
    }

    fn add_stack(&mut self, context: Context, stack: BranchStack<'_>, has_all_branches: bool) {
        let mut older: Option<Branch> = None;
        // Unused slots are zero.
        for branch in stack.iter().rev().filter(|branch| (branch.from, branch.to) != (0, 0)) {
            let (from, to, mut flags) = (Address(branch.from), Address(branch.to), BranchFlags::BRANCH);
            flags.set(BranchFlags::MISPREDICTED, branch.flags & Branch::MISPREDICTED != 0);
            // As in a trace, the ways into and out of the kernel are no branches, nor is the end of an injected one.
            if !to.is_none() && (from.0 ^ to.0).cast_signed() >= 0 {
                self.add(context, Seen::Branch { from, to, flags });
            }
            if let Some(older) = older.replace(branch).filter(|_| has_all_branches) {
                self.add(
                    context,
                    Seen::Range { source: Some(Address(older.from)), first: Address(older.to), last: from },
                );
            }
        }
    }

    fn add_operation(&mut self, &Sample { context, ip, addr, flags, .. }: &Sample, spe: Spe<'_>) {
        self.add(context, Seen::Instruction(ip));
        let (start, is_taken) = (spe.previous_target(), flags.is_ordinary());
        if is_taken || (start.is_none() && !flags.is_empty()) {
            self.add(context, Seen::Branch { from: ip, to: addr, flags: flags - BranchFlags::STATE });
        }
        if is_taken || start.is_none() {
            self.add(
                context,
                Seen::Range { source: None, first: if start.is_none() { ip } else { start }, last: ip },
            );
        }
    }
}

struct StackCounter<'r>(&'r Recording, &'r Filter);

impl Renderer for StackCounter<'_> {
    type Scratch = ();
    type Output = Tally;

    fn scratch(&self) {}

    fn render(&self, (): &mut (), batch: &Batch<'_>) -> Tally {
        let (mut sums, events) =
            (Sums::default(), self.0.perf_data().map(|data| data.events()).unwrap_or_default());
        let is_outside = |cpu, context, time| {
            !(self.1.is_empty() || Window::of(self.0, self.1, cpu, context).contains(time))
        };
        batch.for_each(|item| match item {
            Item::Sample(sample, _) if is_outside(sample.cpu, sample.context, sample.time) => {}
            Item::Record(it) if is_outside(it.id.cpu.unwrap_or(-1), it.context, it.id.time.unwrap_or(0)) => {}
            Item::Sample(sample, stacks) if Spe(stacks.data).events().contains(Events::RETIRED) => {
                sums.add_operation(sample, Spe(stacks.data))
            }
            Item::Sample(..) => {}
            Item::Record(recorded) => {
                let event = events.get(recorded.id.event).filter(|event| has_branch_profile(&event.attr));
                if let (Some(event), Ok(Body::Sample(sample))) = (event, recorded.record.parse()) {
                    let filter = event.attr.branch_sample_type;
                    sums.add(recorded.context, Seen::Instruction(Address(sample.ip)));
                    sums.add_stack(
                        recorded.context,
                        sample.branch_stack,
                        filter.contains(BranchSampleType::ANY),
                    );
                }
            }
        });
        let mut tally = Tally::default();
        for ((_, seen), (context, count)) in sums.0 {
            self.count(&mut tally, context, seen, count);
        }
        tally
    }
}

impl StackCounter<'_> {
    /// What starts outside all mappings does not count.
    fn count(&self, tally: &mut Tally, context: Context, seen: Seen, count: u64) -> Option<()> {
        let (machine, when) = (self.0.machine(), When::Exactly(Moment(context.moment)));
        let locate = |address| {
            let map =
                machine.find_map(context.thread, machine.mode(context.space, address), address, when)?;
            Some(CodeLocation { map, address })
        };
        let function = |CodeLocation { map, address }| {
            (
                map,
                machine.code(map).ok().and_then(|_| machine.symbol(map, address)).map(|symbol| symbol.start),
            )
        };
        *match seen {
            // A block of one instruction, whose length is of no use.
            Seen::Instruction(ip) => tally.blocks.entry((locate(ip)?, 1)).or_default(),
            Seen::Branch { from, to, flags } => {
                tally.branches.entry((locate(from)?, locate(to), flags.bits())).or_default()
            }
            Seen::Range { source, first, last } => {
                let (first, last) = (locate(first)?, locate(last)?);
                (first.map == last.map && first.address <= last.address).then_some(())?;
                // Only a return leads from outside into the middle of a function.
                let own = function(first);
                let follows_return = own.1 != Some(first.address)
                    && source.is_some_and(|source| locate(source).map(function) != Some(own));
                tally.ranges.entry((first, last, follows_return)).or_default()
            }
        } += count;
        Some(())
    }
}
