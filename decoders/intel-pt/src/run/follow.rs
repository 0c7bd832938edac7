//! What each packet means while the flow is known.

use rperf_flow::{Address, Branch, BranchFlags, Edge, Fault, Transfer};

use super::walk::Here;
use super::{Outcome, Run};
use crate::packet::{CompressedIp, Packet, Tnt, Transaction};
use crate::state::{Binding, Phase};

impl Run<'_> {
    pub(super) fn follow(&mut self, packet: Packet) -> Outcome {
        match packet {
            Packet::ShortTnt(outcomes) | Packet::LongTnt(outcomes) => return self.take_outcomes(outcomes),
            Packet::Tip(ip) => {
                let to = self.expand(ip);
                let here = self.walk(|_| false)?;
                return self.take_target(here, to, BranchFlags::empty());
            }
            Packet::TipPgd(ip) => return self.disable(ip),
            Packet::TipPge(ip) => {
                (self.state.is_enabled, self.state.has_overflowed) = (true, false);
                if let Some(to) = self.expand(ip) {
                    self.report_trace_begin(to, BranchFlags::empty());
                }
            }
            Packet::Fup(ip) => return self.take_source(ip),
            Packet::Psb => return self.approach_header(),
            Packet::ModeTsx(change) if self.state.is_enabled => {
                self.state.binding = Some(Binding::Transaction(change));
            }
            _ => self.note(packet),
        }
        Ok(())
    }

    /// Takes a packet that says nothing of where the flow is.
    pub(super) fn note(&mut self, packet: Packet) {
        match packet {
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
            | Packet::Mwait(_) => self.state.binding = Some(Binding::Other),
            _ => {}
        }
    }

    pub(super) fn take_outcomes(&mut self, mut outcomes: Tnt) -> Outcome {
        loop {
            outcomes = self.sprint_through_outcomes(outcomes);
            let mut rest = outcomes;
            let Some(is_taken) = rest.pop() else { return Ok(()) };
            let here = self.walk(|_| false)?;
            match here.block.transfer {
                Transfer::Conditional if is_taken => self.take_branch(here, here.target(Edge::Taken)),
                Transfer::Conditional => {
                    self.leave(here, Edge::Next);
                    self.catch_up();
                }
                Transfer::Return => match self.pop_return() {
                    Some(to) if is_taken && self.config.compresses_returns => self.take_branch(here, to),
                    _ => return self.mismatch(here),
                },
                // The CPU may hold a TIP back until the TNT packet that was being filled is out.
                _ => {
                    self.state.phase = Phase::Deferred(outcomes);
                    return Ok(());
                }
            }
            outcomes = rest;
        }
    }

    fn take_branch(&mut self, here: Here<'_>, to: Address) {
        let branch = self.reach_branch(here, to);
        self.report_branch(branch);
        (self.state.ip, self.place) = (to, None);
    }

    pub(super) fn complete_deferred(&mut self, packet: Packet, rest: Tnt) -> Outcome {
        self.state.phase = Phase::Following;
        let here = self.walk(|_| false)?;
        if let Packet::Tip(ip) = packet
            && let Some(to) = self.expand(ip)
        {
            self.take_target(here, Some(to), BranchFlags::empty())?;
            return self.take_outcomes(rest);
        }
        self.at = self.packet_at;
        self.mismatch(here)
    }

    /// Takes the indirect branch that ends the block.
    fn take_target(&mut self, here: Here<'_>, to: Option<Address>, more: BranchFlags) -> Outcome {
        match here.block.transfer {
            Transfer::Conditional => return self.mismatch(here),
            Transfer::Return => _ = self.pop_return(),
            _ => {}
        }
        self.branch_to(here, to, more);
        Ok(())
    }

    fn branch_to(&mut self, here: Here<'_>, to: Option<Address>, more: BranchFlags) {
        let mut branch = self.reach_branch(here, to.unwrap_or_default());
        branch.flags |= more;
        self.report_branch(branch);
        if let Some(to) = to {
            self.land(to);
        }
    }

    fn disable(&mut self, ip: CompressedIp) -> Outcome {
        let to = self.expand(ip);
        // With an address filter, any branch that leaves the traced range ends the trace, and its target is given.
        let leaves = |here: Here<'_>| {
            let is_direct =
                matches!(here.block.transfer, Transfer::Jump | Transfer::Call | Transfer::Conditional);
            is_direct && to == Some(here.target(Edge::Taken))
        };
        let here = self.walk(leaves)?;
        let falls_out = here.block.transfer == Transfer::Conditional && to == Some(here.target(Edge::Next));
        if leaves(here) || falls_out {
            self.branch_to(here, to, BranchFlags::TRACE_END);
        } else {
            self.take_target(here, to, BranchFlags::TRACE_END)?;
        }
        self.state.is_enabled = false;
        Ok(())
    }

    fn take_source(&mut self, ip: CompressedIp) -> Outcome {
        let Some(source) = self.expand(ip) else {
            self.state.binding = None;
            return Ok(());
        };
        if self.state.is_enabled && self.config.has_branches {
            self.walk_to(source)?;
        } else {
            let binding = self.state.binding.take().filter(|&binding| binding != Binding::Mode);
            if std::mem::take(&mut self.state.has_overflowed) && binding.is_none() {
                self.state.is_enabled = true;
                self.report_trace_begin(source, BranchFlags::empty());
            }
            self.land(source);
            return Ok(());
        }
        match self.state.binding {
            None | Some(Binding::Transaction(Transaction::Aborted)) => self.state.phase = Phase::Interrupted,
            Some(binding) => {
                self.state.binding = None;
                self.land(source);
                self.catch_up();
                if let Binding::Transaction(state) = binding {
                    self.set_transaction(state == Transaction::Inside);
                }
            }
        }
        Ok(())
    }

    pub(super) fn complete_interrupt(&mut self, packet: Packet) -> Outcome {
        let (ip, from, edge) = match packet {
            Packet::Tip(ip) => (ip, self.state.ip, BranchFlags::empty()),
            Packet::TipPgd(ip) => (ip, self.state.ip, BranchFlags::TRACE_END),
            Packet::TipPge(ip) => (ip, Address::NONE, BranchFlags::TRACE_BEGIN),
            _ => {
                self.at = self.packet_at;
                return Err(self.derail(Fault::Mismatch, false));
            }
        };
        let to = self.expand(ip);
        let cause = match (self.state.binding.take(), to) {
            (Some(_), _) => {
                self.set_transaction(false);
                BranchFlags::TX_ABORT
            }
            (None, Some(_)) => BranchFlags::ASYNC | BranchFlags::CALL | BranchFlags::INTERRUPT,
            (None, None) => BranchFlags::ASYNC | BranchFlags::TRACE_END,
        };
        let flags = BranchFlags::BRANCH | cause | edge;
        self.report_branch(Branch { from, to: to.unwrap_or_default(), flags, length: 0, set: None });
        if let Some(to) = to {
            self.land(to);
        }
        (self.state.phase, self.state.is_enabled) = (Phase::Following, edge != BranchFlags::TRACE_END);
        Ok(())
    }
}
