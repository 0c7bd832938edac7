//! Writes events, with the time and the thread that perf gives them.

use rperf_flow::{Address, Branch, BranchFlags, Event, Fault, Loss, Notice, Ticks};

use super::{Desync, Run};
use crate::packet::{BlockContext, Transaction};
use crate::pending::Pending;
use crate::state::Phase;

impl Run<'_> {
    pub(super) fn timestamp(&mut self) {
        self.ticked_at = self.out.totals.instructions;
        self.out.timestamp(self.state.clock.now());
    }

    pub(super) fn instructions_since_tick(&self) -> u64 {
        self.out.totals.instructions.wrapping_sub(self.ticked_at)
    }

    pub(super) fn event(&mut self, event: Event) {
        self.out.event(self.state.ip, self.state.time, self.offset(self.packet_at), event);
    }

    pub(super) fn set_last_flags(&mut self, flags: BranchFlags) {
        (self.state.last_flags, self.last_step) = (flags, None);
    }

    pub(super) fn last_flags(&self) -> BranchFlags {
        let last = self.last_step.and_then(|step| step.visits(self.graph).last());
        last.map_or(self.state.last_flags, |visit| visit.block.flags)
    }

    /// Gives samples the time `clock`, for an event between two addresses.
    pub(super) fn set_time(&mut self, clock: Ticks, shown: Branch) {
        let enters_user = self.enters_user(shown);
        // Side-band records were written in the kernel after the last timing packet. Without a guess at the time
        // since then, user code would seem to run before its own mapping or context switch.
        self.state.time = if enters_user && self.config.is_timed {
            let instructions = self.instructions_since_tick() + u64::from(shown.length > 0);
            self.state.clock.estimate(clock, instructions, &self.config.timing)
        } else {
            self.state.time.max(clock)
        };
        let starts_afresh = shown.from.is_none() && !self.config.is_timed;
        let may_end_wait = (shown.from.is_none() || enters_user) && self.awaits_switch();
        if self.state.time >= self.state.context_until || starts_afresh || may_end_wait {
            self.update_context(shown);
        }
    }

    pub(super) fn enters_user(&self, shown: Branch) -> bool {
        let kernel = self.config.kernel_start;
        (shown.from.is_none() || shown.from >= kernel) && !shown.to.is_none() && shown.to < kernel
    }

    /// Lets the time of samples catch up with the clock.
    pub(super) fn catch_up(&mut self) {
        self.set_time(self.state.clock.now(), Branch { from: self.state.ip, ..Branch::default() });
    }

    /// Writes a branch that a packet has told of.
    pub(super) fn report_branch(&mut self, mut branch: Branch) {
        // A sample has one machine, so a branch into or out of a guest makes two.
        let crosses = self.state.in_guest != self.state.next_in_guest;
        if branch.from.is_none() {
            self.state.in_guest = self.state.next_in_guest;
        }
        self.set_time(self.state.clock.now(), branch);
        branch.flags |= self.state.interrupt_flags();
        let is_interrupt = branch.length == 0 && !branch.from.is_none();
        if self.state.masked != self.state.next_masked && !branch.flags.contains(BranchFlags::CONDITIONAL) {
            branch.flags |= BranchFlags::INTERRUPTS_TOGGLE;
            let notice = Notice::InterruptFlag { is_set: !self.state.next_masked, by_branch: true };
            // The event that tells of an interrupt comes before the change that it makes.
            if is_interrupt {
                self.state.pending.add(notice);
            } else {
                self.report_notice(notice, branch);
            }
            self.set_masked(self.state.next_masked);
        }
        if is_interrupt {
            self.report_pending(branch);
        } else {
            self.report_frequency(branch);
        }
        if crosses && branch.from.is_none() {
            self.update_context(branch);
        } else if crosses && !branch.to.is_none() && !branch.flags.contains(BranchFlags::CONDITIONAL) {
            self.event(Event::Branch(Branch { to: Address::NONE, ..branch }));
            self.cross_guest_border();
            (branch.from, branch.length) = (Address::NONE, 0);
        }
        self.event(Event::Branch(branch));
    }

    pub(super) fn report_trace_begin(&mut self, to: Address, more: BranchFlags) {
        let flags = BranchFlags::BRANCH | BranchFlags::TRACE_BEGIN | more;
        self.report_branch(Branch { from: Address::NONE, to, flags, length: 0, set: None });
        self.land(to);
        if !more.contains(BranchFlags::TRACE_END) {
            self.report_seen();
        }
    }

    /// Writes the clock ratio if it is news, at the addresses of the event that it comes with.
    pub(super) fn report_frequency(&mut self, mut shown: Branch) {
        let ratio = self.state.clock.ratio();
        if self.state.reported_ratio.replace(ratio) != Some(ratio) {
            if shown.from.is_none() {
                shown.flags = BranchFlags::empty();
            }
            self.event(Event::Frequency { ratio, shown });
        }
    }

    pub(super) fn report_frequency_alone(&mut self) {
        if self.state.reported_ratio != Some(self.state.clock.ratio()) {
            self.catch_up();
            self.report_frequency(Branch {
                from: self.state.ip,
                flags: self.last_flags(),
                ..Branch::default()
            });
        }
    }

    fn report_gap(&mut self, fault: Fault, has_instruction: bool) {
        if self.config.is_timed {
            let instructions = self.instructions_since_tick() + u64::from(has_instruction);
            let before = self.state.time;
            self.state.time =
                self.state.clock.estimate(self.state.clock.now(), instructions, &self.config.timing);
            self.event(Event::Gap { fault, address: self.state.ip, has_instruction });
            // perf is silent about a file that it has already missed, so the estimate must not reach later samples.
            if matches!(fault, Fault::MissingImage(_)) {
                self.state.time = before;
            }
        } else {
            self.event(Event::Gap { fault, address: self.state.ip, has_instruction });
        }
        self.ticked_at = self.ticked_at.wrapping_sub(has_instruction.into());
        // A MODE.TSX holds even if its place was not reached.
        if let Some(state) = self.state.pending.transaction {
            self.set_transaction(state == Transaction::Inside);
        }
        (self.state.pending, self.state.has_overflowed) = (Pending::default(), false);
        self.end_loss();
    }

    /// Gives up the flow at `state.ip`, where the decoder may have reached an instruction.
    pub(super) fn desync(&mut self, fault: Fault, has_instruction: bool) -> Desync {
        self.report_gap(fault, has_instruction);
        let phase = if self.config.has_branches { Phase::Lost } else { Phase::Following };
        (self.state.losing, self.state.phase) = (Some(fault), phase);
        match fault {
            // Payload bytes can pass for packets, so only a PSB is a safe place to go on.
            Fault::BadPacket => {
                (self.state.phase, self.state.block_context) = (Phase::Searching, BlockContext::default());
                self.state.clock.lose_crystal();
                self.set_transaction(false);
            }
            Fault::Mismatch | Fault::EndlessLoop => {}
            _ if self.resumes_early => self.land(Address::NONE),
            // As in perf, only a whole address counts now. Shorter ones mostly stay in the code that is missing.
            _ => {
                self.land(Address::NONE);
                self.state.last_ip = None;
            }
        }
        Desync
    }

    pub(super) fn overflow(&mut self) -> Desync {
        self.timestamp();
        self.report_gap(Fault::Overflow, false);
        self.set_transaction(false);
        self.land(Address::NONE);
        self.returns.clear();
        (self.state.phase, self.state.is_enabled, self.state.has_overflowed) =
            (Phase::Following, false, true);
        Desync
    }

    /// The flow is known again from this packet on.
    pub(super) fn end_loss(&mut self) {
        self.count_lost_bytes(self.packet_at);
        self.state.losing = None;
    }

    pub(super) fn count_lost_bytes(&mut self, end: usize) {
        let bytes = end.saturating_sub(std::mem::replace(&mut self.lost_at, end)) as u64;
        if let Some(fault) = self.state.losing {
            self.out.totals.lose(fault, Loss { bytes, ..Loss::default() });
        }
    }
}
