//! Packets that tell of something beside the flow: power, PTWRITE, PEBS, transactions and interrupts.

use rperf_flow::{Address, Branch, BranchFlags, Edge, Event, Notice, Transfer};

use super::walk::Here;
use super::{Run, flow_packets};
use crate::packet::{Packet, Tnt, Transaction, ValueSize};
use crate::pending::{FREQUENCY_RANK, rank};

/// The type of the PEBS block that holds the general registers.
const REGISTER_BLOCK: u8 = 1;

impl Run<'_> {
    /// Takes such a packet while the flow is known.
    pub(super) fn announce(&mut self, packet: &Packet) {
        let pending = &mut self.state.pending;
        let (notice, waits) = match *packet {
            Packet::Ptw { value, fup, .. } => (Notice::Write { payload: value, has_ip: fup }, fup),
            Packet::Mwait(hints) => (Notice::Mwait(hints), true),
            Packet::Pwre(state) => (Notice::PowerEntry(state), pending.has_mwait()),
            Packet::ExStop { fup } => (Notice::ExecutionStop { has_ip: fup }, fup),
            Packet::Pwrx(state) => (Notice::PowerExit(state), false),
            Packet::Bep { fup } => (Notice::Pebs { is_32_bit: pending.pebs_block.1 }, fup),
            Packet::Cfe { kind, vector, fup } => {
                let has_ip = fup || self.state.is_enabled;
                let notice = Notice::ControlFlow { kind, vector, has_ip };
                // Without a FUP of its own, it goes with the interrupt that the next FUP announces.
                if has_ip && !fup {
                    return pending.add(notice);
                }
                (notice, fup)
            }
            Packet::Evd { kind, value } => return pending.add_event_datum(kind, value),
            Packet::Bip { id, value, .. } => return pending.add_pebs_item(id, value),
            Packet::Bbp { kind, size } => {
                let is_narrow =
                    if kind == REGISTER_BLOCK { size == ValueSize::Four } else { pending.pebs_block.1 };
                return pending.pebs_block = (kind, is_narrow);
            }
            Packet::ModeTsx(change) if self.state.is_enabled => {
                pending.transaction = Some(change);
                pending.binds_fup |= change != Transaction::Aborted;
                return pending.add(Notice::Transaction);
            }
            _ => return self.note(packet),
        };
        if waits {
            pending.binds_fup = true;
            return pending.add(notice);
        }
        let is_stale = !self.state.ip.is_none() && !matches!(notice, Notice::ControlFlow { .. });
        let flags = if is_stale { self.last_flags() } else { BranchFlags::empty() };
        let shown =
            Branch { from: self.state.ip, flags: flags | self.state.interrupt_flags(), ..Branch::default() };
        self.catch_up();
        // An MWAIT shares the FUP of its EXSTOP, and this one has none.
        if matches!(packet, Packet::ExStop { .. }) && self.state.pending.has_mwait() {
            self.state.pending.binds_fup = false;
            self.report_pending(shown);
        }
        self.report_frequency(shown);
        self.report_notice(notice, shown);
    }

    /// Takes such a packet where nothing can be said of its place.
    pub(super) fn note(&mut self, packet: &Packet) {
        match *packet {
            Packet::ModeTsx(state) => self.set_transaction(state == Transaction::Inside),
            Packet::TraceStop => {
                self.state.is_enabled = false;
                self.state.clock.lose_crystal();
                self.set_transaction(false);
            }
            Packet::Ptw { fup: true, .. }
            | Packet::ExStop { fup: true }
            | Packet::Bep { fup: true }
            | Packet::Cfe { fup: true, .. }
            | Packet::Trig { fup: true, .. }
            | Packet::Mwait(_) => self.state.pending.binds_fup = true,
            Packet::ExStop { fup: false } => self.state.pending.binds_fup = false,
            _ => {}
        }
    }

    pub(super) fn report_notice(&mut self, notice: Notice, shown: Branch) {
        let data = self.out.store(&self.state.pending.drain_data(notice));
        self.event(Event::Notice { notice, data, shown });
    }

    /// Writes all that has waited for this place, and the clock ratio if it is news.
    pub(super) fn report_pending(&mut self, shown: Branch) {
        for notice in self.state.pending.drain_notices() {
            if rank(notice) > FREQUENCY_RANK {
                self.report_frequency(shown);
            }
            self.report_notice(notice, shown);
        }
        self.report_frequency(shown);
    }

    /// The flow has reached the address of a FUP that belongs to the packets before it.
    pub(super) fn reach_bound_source(&mut self, source: Address) {
        let is_flag_written =
            std::mem::take(&mut self.state.pending.follows_mode) && self.config.has_event_trace;
        self.state.pending.binds_fup = false;
        self.land(source);
        self.catch_up();
        if let Some(state) = self.state.pending.transaction.take() {
            self.set_transaction(state == Transaction::Inside);
        }
        let mut shown = Branch { from: source, flags: self.state.shared_flags(), ..Branch::default() };
        if is_flag_written {
            self.state
                .pending
                .add(Notice::InterruptFlag { is_set: !self.state.next_masked, by_branch: false });
            shown.flags.set(BranchFlags::INTERRUPTS_TOGGLE, self.state.masked != self.state.next_masked);
        }
        self.report_pending(shown);
        if is_flag_written {
            self.run_flag_writer(shown);
            self.set_masked(self.state.next_masked);
        }
    }

    /// Runs the instruction that writes the interrupt flag, so that its sample has the flags of that event.
    fn run_flag_writer(&mut self, shown: Branch) {
        let is_walked = self.state.is_enabled && self.config.walks_code();
        let Some(block) =
            is_walked.then(|| self.locate().ok()).flatten().map(|place| self.graph.block(place.block))
        else {
            return;
        };
        if block.count > 1 || (block.count == 1 && block.transfer == Transfer::None) {
            let length = block.length(0);
            self.event(Event::Instruction(Branch { length, set: Some(block.set), ..shown }));
            self.land(shown.from.plus(length.into()));
        }
    }

    pub(super) fn set_transaction(&mut self, is_inside: bool) {
        if std::mem::replace(&mut self.state.in_transaction, is_inside) != is_inside {
            self.event(Event::Transaction(is_inside));
        }
    }

    pub(super) fn set_masked(&mut self, masked: bool) {
        if std::mem::replace(&mut self.state.masked, masked) != masked {
            self.event(Event::InterruptsDisabled(masked));
        }
    }

    /// Goes through the jump that starts an emulated PTWRITE. The next 64 outcomes are its payload.
    pub(super) fn follow_emulated_write(&mut self, here: Here<'_>, outcomes: Tnt) {
        self.leave(here, Edge::Taken);
        let later = flow_packets(self.ahead()).flatten().map_while(|packet| match packet {
            Packet::ShortTnt(more) | Packet::LongTnt(more) => Some(more),
            Packet::Tip(_) | Packet::TipPge(_) | Packet::TipPgd(_) | Packet::Ovf | Packet::TraceStop => None,
            _ => Some(Tnt::EMPTY),
        });
        let bits = std::iter::once(outcomes).chain(later).flat_map(Tnt::outcomes).take(64);
        let (count, payload) =
            bits.fold((0, 0), |(count, payload), bit| (count + 1, payload << 1 | u64::from(bit)));
        if count == 64 {
            let shown = Branch { from: self.state.ip, flags: here.block.flags, ..Branch::default() };
            self.report_notice(Notice::Write { payload, has_ip: false }, shown);
        }
    }
}
