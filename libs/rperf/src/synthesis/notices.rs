//! Makes samples of what a trace tells beside the flow.

use rperf_flow::{Address, Branch, BranchFlags, Datum, Notice};

use super::Synthesizer;
use super::ipc::Reader;
use crate::sample::{Pebs, SampleKind};

impl Synthesizer<'_> {
    pub(super) fn sample_notice(&mut self, notice: Notice, data: &[Datum], mut shown: Branch) {
        let itrace = &self.plan.itrace;
        let is_wanted = match notice {
            Notice::Pebs { is_32_bit } if itrace.pebs => {
                return self.sample_pebs(Pebs(data), is_32_bit, shown);
            }
            Notice::Pebs { .. } => false,
            Notice::ControlFlow { .. } | Notice::InterruptFlag { .. } => itrace.interrupts,
            Notice::Transaction => itrace.transactions,
            Notice::Write { .. } => itrace.writes,
            _ => itrace.power,
        };
        // No address would read as a trace start.
        if shown.from.is_none() && !matches!(notice, Notice::InterruptFlag { .. }) {
            shown.flags = BranchFlags::empty();
        }
        if is_wanted {
            self.out.sample(SampleKind::Notice(notice), shown);
            self.out.detail(data, None);
        }
    }

    fn sample_pebs(&mut self, record: Pebs<'_>, is_32_bit: bool, shown: Branch) {
        let events = &self.plan.trace.capabilities.pebs_events;
        let is_own = |&&(_, counters): &&(usize, u64)| counters & record.counters() != 0;
        let unnamed = events.first().filter(|_| !events.iter().any(|event| is_own(&event)));
        for &(event, _) in events.iter().filter(is_own).chain(unnamed) {
            let at = Branch {
                from: record.ip().unwrap_or(shown.from),
                to: record.data_address(),
                ..Branch::default()
            };
            self.out.sample(SampleKind::Pebs { event: event as u32, is_32_bit }, at);
            self.out.detail(record.0, None);
            record.timestamp().inspect(|&time| self.out.redate(time));
        }
    }

    /// Makes the samples of an instruction that the period has picked.
    #[inline]
    pub(super) fn sample_instruction(&mut self, period: u64, at: Branch) {
        if self.plan.itrace.instructions.is_some() {
            self.out.sample(SampleKind::Instruction { period }, at);
            self.show_ipc(Reader::Instructions);
        }
        if self.plan.itrace.cycles.is_some()
            && let Some(ipc) =
                self.ipc_counter.as_mut().and_then(|ipc_counter| ipc_counter.read(Reader::Cycles))
        {
            self.out.sample(SampleKind::Cycles { period: ipc.cycles }, at);
            self.out.detail(&[], Some(ipc));
        }
    }

    #[inline]
    pub(super) fn show_ipc(&mut self, reader: Reader) {
        if let Some(ipc_counter) = &mut self.ipc_counter {
            self.out.detail(&[], ipc_counter.read(reader));
        }
    }

    /// The flow has come to an event, or to a branch that needs the trace.
    #[inline]
    pub(super) fn count_event(&mut self, is_event: bool) {
        if let Some(ipc_counter) = &mut self.ipc_counter {
            ipc_counter.catch_up(is_event);
        }
    }

    #[inline]
    pub(super) fn count_instructions(&mut self, count: u64) {
        if let Some(ipc_counter) = &mut self.ipc_counter {
            ipc_counter.run(count);
        }
    }

    /// Takes an instruction that the path gives in full. If its length is zero, the flow only came up to it.
    pub(super) fn follow_instruction(&mut self, at: Branch) {
        let count = u64::from(at.length > 0);
        self.count_instructions(count);
        self.count_event(true);
        if at.from != Address::NONE {
            if let Some((_, period)) = self.sampler.run(count) {
                self.sample_instruction(period, at);
            }
            self.sampler.end_walk();
        }
    }
}
