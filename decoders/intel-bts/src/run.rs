//! Decodes one window: ordinary branches into steps, and all else into events.
//!
//! Only the last target crosses from one record to the next. A record from the step cache gives what a walk would.

use rperf_flow::{
    Address, Branch, BranchFlags, Decoded, Event, Fault, Graph, Loss, PathWriter, StartState, Step,
    TraceOffset,
};

use crate::step_cache::{Entry, StepCache};
use crate::walk::{Arrival, Walk};
use crate::{Config, Decoder, Record, RecordFormat, Window};

/// How many records vote on the prediction that needs no event.
const VOTERS: usize = 31;
const SYSTEM_CALL: BranchFlags = BranchFlags::BRANCH.union(BranchFlags::CALL).union(BranchFlags::SYSCALL);
const SOFTWARE_INTERRUPT: BranchFlags =
    BranchFlags::BRANCH.union(BranchFlags::CALL).union(BranchFlags::INTERRUPT);
const INTERRUPT: BranchFlags = SOFTWARE_INTERRUPT.union(BranchFlags::ASYNC);

pub(crate) struct Run<'a> {
    config: Config,
    graph: &'a Graph,
    step_cache: &'a mut StepCache,
    window: Window<'a>,
    walk: Walk<'a>,
    out: PathWriter,
    /// Its flags hold the prediction of every branch in a step. A branch with the other one becomes an event.
    start: StartState,
    /// That other one, unless no one asks for it.
    rare: Option<bool>,
    /// The target of the last record.
    reached: Address,
    /// The place of the present record.
    offset: TraceOffset,
}

impl<'a> Run<'a> {
    pub(crate) fn new(
        decoder: &'a mut Decoder,
        window: Window<'a>,
        reached: Address,
        keeps_path: bool,
    ) -> Self {
        let Decoder { config, graph, step_cache, block_cache, tells_predictions } = decoder;
        let voters = || config.format.records(window.bytes).take(VOTERS);
        let is_predicted = 2 * voters().filter(|record| record.is_predicted).count() > voters().len();
        let flags = Record { is_predicted, ..Record::default() }.prediction();
        let start = StartState { context: window.context, flags, ..StartState::default() };
        let (walk, out) = (Walk::new(graph, block_cache, window), PathWriter::new(keeps_path, start));
        let (config, offset) = (*config, window.start);
        let rare = (keeps_path && *tells_predictions).then_some(!is_predicted);
        Self { config, graph, step_cache, window, walk, out, start, rare, reached, offset }
    }

    pub(crate) fn finish(mut self) -> (Decoded, Address) {
        let format = self.config.format;
        loop {
            let rest = &self.window.bytes[self.offset.since(self.window.start) as usize..];
            if format == RecordFormat::Bits64 && self.write_known(rest) {
                continue;
            }
            let rest = &self.window.bytes[self.offset.since(self.window.start) as usize..];
            let Some(record) = format.records(rest).next() else { break };
            match self.step_cache.get(self.start.context.space, self.reached, record.from) {
                Some(&Entry { target, lead, last, .. }) if self.leads_to(target, record) => {
                    if lead.instructions > 0 {
                        self.write(lead);
                    }
                    self.write_last(last, record);
                }
                _ if record.is_padding() => {}
                _ => self.walk_to(record),
            }
            self.offset = self.offset.plus(format.size() as u64);
            self.cut_if_full();
        }
        if let rest @ 1.. = self.window.bytes.len() % format.size() {
            self.lose(Fault::BadPacket, self.reached, rest);
            self.reached = Address::NONE;
        }
        (self.out.finish(self.reached), self.reached)
    }

    fn cut_if_full(&mut self) {
        if self.out.is_full() {
            self.out.cut(self.reached, self.start);
        }
    }

    /// Writes the steps of some records that the cache has as one step each. False if it has stopped at another.
    #[inline(never)]
    fn write_known(&mut self, bytes: &[u8]) -> bool {
        const FORMAT: RecordFormat = RecordFormat::Bits64;
        const AT_ONCE: usize = 32;
        let (mut steps, mut count, mut reached) = ([Step::default(); AT_ONCE], 0, self.reached);
        let (mut instructions, space) = (0, self.start.context.space);
        // A CPU does not read ahead across the end of a page by itself.
        (0..AT_ONCE * FORMAT.size())
            .step_by(64)
            .for_each(|at| prefetch_index::prefetch_index(bytes, at + 4096));
        for (record, step) in FORMAT.records(bytes).zip(&mut steps) {
            let is_plain = |entry: &&Entry| {
                entry.lead.instructions == 0
                    && self.leads_to(entry.target, record)
                    && Some(record.is_predicted) != self.rare
            };
            let Some(entry) = self.step_cache.get(space, reached, record.from).filter(is_plain) else {
                break;
            };
            (*step, reached, count) = (entry.last, record.to, count + 1);
            instructions += u64::from(entry.last.instructions);
        }
        self.out.count(instructions, count as u64);
        if self.out.keeps_path() {
            self.out.piece.steps.extend_from_slice(&steps[..count]);
        }
        (self.reached, self.offset) = (reached, self.offset.plus((count * FORMAT.size()) as u64));
        self.cut_if_full();
        count == AT_ONCE
    }

    /// Whether a branch with this fixed `target`, or with none, is all that happened in `record`.
    #[inline]
    fn leads_to(&self, target: Address, Record { from, to, .. }: Record) -> bool {
        ((target == to) | target.is_none()) && !to.is_none() && !self.config.enters_kernel(from, to)
    }

    #[inline]
    fn write(&mut self, step: Step) {
        self.out.count(step.instructions.into(), step.summary.branches().into());
        if self.out.keeps_path() {
            self.out.piece.steps.push(step);
        }
    }

    /// Writes the step that ends with the branch of `record`.
    #[inline]
    fn write_last(&mut self, step: Step, record: Record) {
        if Some(record.is_predicted) != self.rare {
            self.write(step);
            self.reached = record.to;
        } else {
            self.write_apart(step, record);
        }
    }

    fn write_apart(&mut self, step: Step, record: Record) {
        let Some(block) = step.visits(self.graph).last().map(|visit| visit.block) else { return };
        if step.instructions > 1 {
            self.write(Step { start: step.start, instructions: step.instructions - 1, ..Step::default() });
        }
        self.write_explicit(record, block.flags, block.length(block.count - 1));
    }

    /// Takes a record that the cache does not know.
    #[inline(never)]
    fn walk_to(&mut self, record: Record) {
        let (Record { from, to, .. }, config) = (record, self.config);
        if from.is_none() {
            return self.write_explicit(record, BranchFlags::BRANCH | BranchFlags::TRACE_BEGIN, 0);
        }
        if config.enters_kernel(self.reached, from) && !config.is_kernel(to) && !to.is_none() {
            return self.leave_untraced_kernel(record);
        }
        let start = if self.reached.is_none() { from } else { self.reached };
        let walked = self.walk.go(start, from);
        let arrival = match walked.or_else(|_| self.walk.locate(from)) {
            Ok(arrival) if arrival.explains(to) || to.is_none() || config.is_kernel(to) => arrival,
            other => return self.write_unexplained(record, other.err().unwrap_or(Fault::Mismatch)),
        };
        if let Err(fault) = walked {
            self.lose(fault, start, config.format.size());
        }
        if arrival.explains(to) && self.leads_to(arrival.target(), record) && self.walk.add_taken(&arrival) {
            return self.write_steps(record, arrival.target(), walked.is_ok());
        }
        self.write_walk(&arrival);
        let (flags, length) = match arrival.flags() {
            // An indirect branch has gone through a null pointer.
            flags if to.is_none() && flags.is_ordinary() && arrival.explains(to) => (flags, arrival.length()),
            _ if to.is_none() => (BranchFlags::BRANCH | BranchFlags::TRACE_END, 0),
            SYSTEM_CALL => (SYSTEM_CALL, arrival.length()),
            // As in perf, every other way into the kernel is a hardware interrupt. But this instruction has run.
            SOFTWARE_INTERRUPT if config.enters_kernel(from, to) => (INTERRUPT, arrival.length()),
            flags if arrival.explains(to) && !config.enters_kernel(from, to) => (flags, arrival.length()),
            _ => (INTERRUPT, 0),
        };
        self.write_explicit(record, flags, length);
    }

    /// Writes a walk that ends with the branch of `record`, and remembers it if it `is_whole`.
    fn write_steps(&mut self, record: Record, target: Address, is_whole: bool) {
        let Some(last) = self.walk.steps.pop() else { return };
        if is_whole && self.walk.steps.len() <= 1 {
            let (start, space) = (self.reached, self.start.context.space);
            let lead = self.walk.steps.first().copied().unwrap_or_default();
            self.step_cache.insert(Entry { start, from: record.from, space, target, lead, last });
        }
        self.write_passed();
        self.write_last(last, record);
    }

    /// With the kernel excluded, the CPU records the way out of it but not the way in. The thread goes on where
    /// it had got to, unless a signal has come.
    fn leave_untraced_kernel(&mut self, record: Record) {
        if !self.reached.is_none() {
            match self.walk.go(self.reached, record.to) {
                Ok(arrival) => self.write_walk(&arrival),
                Err(fault) => self.lose(fault, self.reached, self.config.format.size()),
            }
        }
        match self.walk.locate(record.from).ok().filter(|exit| exit.explains(record.to)) {
            Some(exit) => self.write_explicit(record, exit.flags(), exit.length()),
            None => self.write_explicit(record, BranchFlags::empty(), 0),
        }
    }

    /// The code is missing or is another, so nothing is known of the branch but that it was taken.
    fn write_unexplained(&mut self, record: Record, fault: Fault) {
        let Record { from, to, .. } = record;
        self.lose(fault, from, self.config.format.size());
        if to.is_none() {
            return self.write_explicit(record, BranchFlags::BRANCH | BranchFlags::TRACE_END, 0);
        }
        self.out.totals.taken_branches += u64::from(self.config.is_kernel(from) == self.config.is_kernel(to));
        self.write_explicit(record, BranchFlags::empty(), 0);
        self.event(Event::Found(to));
    }

    fn write_passed(&mut self) {
        (0..self.walk.steps.len()).for_each(|index| self.write(self.walk.steps[index]));
    }

    /// Writes all that ran before `arrival`.
    fn write_walk(&mut self, arrival: &Arrival<'_>) {
        self.write_passed();
        self.out.run(arrival.place, arrival.block, arrival.index);
    }

    fn write_explicit(&mut self, record: Record, flags: BranchFlags, length: u8) {
        let Record { from, to, .. } = record;
        self.event(Event::Branch(Branch { from, to, flags: flags | record.prediction(), length, set: None }));
        self.reached = to;
    }

    fn lose(&mut self, fault: Fault, address: Address, bytes: usize) {
        self.event(Event::Gap { fault, address, has_instruction: false });
        self.out.totals.lose(fault, Loss { bytes: bytes as u64, ..Loss::default() });
    }

    fn event(&mut self, event: Event) {
        self.out.event(self.reached, 0, self.offset, event);
    }
}
