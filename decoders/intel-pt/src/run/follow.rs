//! What each packet means while the flow is known.

use rperf_flow::{Address, Branch, BranchFlags, Edge, Event, Fault, Transfer};

use super::walk::Here;
use super::{Outcome, Run, flow_packets};
use crate::Errata;
use crate::packet::{CompressedIp, Packet, Tnt, Transaction};
use crate::planner::is_emulated_write;
use crate::state::Phase;

impl Run<'_> {
    pub(super) fn follow(&mut self, packet: &Packet) -> Outcome {
        if self.state.has_overflowed && self.recover_from_overflow(packet) {
            return Ok(());
        }
        match *packet {
            Packet::ShortTnt(outcomes) | Packet::LongTnt(outcomes) => return self.follow_outcomes(outcomes),
            Packet::Tip(ip) => {
                let to = self.expand(ip);
                let here = self.walk(|_| false)?;
                return self.follow_indirect(here, to, BranchFlags::empty());
            }
            Packet::TipPgd(ip) => return self.disable(ip),
            Packet::TipPge(ip) => self.enable(ip),
            Packet::Fup(ip) => return self.follow_fup(ip),
            Packet::Psb => return self.approach_header(),
            _ => self.announce(packet),
        }
        Ok(())
    }

    fn enable(&mut self, ip: CompressedIp) {
        (self.state.is_enabled, self.state.has_overflowed) = (true, false);
        if let Some(to) = self.expand(ip) {
            self.report_trace_begin(to, BranchFlags::empty());
        }
    }

    /// The next packet that tells of more than the time or the CPU's mode.
    pub(super) fn peek(&self) -> Option<Packet> {
        flow_packets(self.ahead()).find_map(|packet| packet)
    }

    /// After an overflow, the flow is found at a FUP or a TIP.PGE. False unless an erratum changes that.
    fn recover_from_overflow(&mut self, packet: &Packet) -> bool {
        let has = |errata| self.config.errata.intersects(errata);
        match *packet {
            Packet::ShortTnt(_) | Packet::LongTnt(_) if has(Errata::SKD010) => {}
            Packet::Tip(ip) if has(Errata::SKD010) => self.enable(ip),
            Packet::TipPgd(ip) if has(Errata::SKD010 | Errata::APL11) => _ = self.expand(ip),
            Packet::Fup(ip) if has(Errata::APL12) && matches!(self.peek(), Some(Packet::TipPge(_))) => {
                _ = self.expand(ip)
            }
            _ => return false,
        }
        true
    }

    pub(super) fn follow_outcomes(&mut self, mut outcomes: Tnt) -> Outcome {
        loop {
            outcomes = self.try_fast_outcomes(outcomes);
            let mut rest = outcomes;
            let Some(is_taken) = rest.pop() else { return Ok(()) };
            let (code, finds_writes) = (self.window.code, self.config.finds_emulated_writes);
            let here =
                self.walk(|here| finds_writes && is_emulated_write(code, here.place.map, here.block))?;
            match here.block.transfer {
                Transfer::Jump => {
                    self.follow_emulated_write(here, outcomes);
                    continue;
                }
                Transfer::Conditional if is_taken => self.follow_taken(here, here.target(Edge::Taken)),
                Transfer::Conditional => {
                    self.leave(here, Edge::Next);
                    self.catch_up();
                }
                Transfer::Return => match self.pop_return() {
                    Some(to) if is_taken && self.config.compresses_returns => self.follow_taken(here, to),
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

    fn follow_taken(&mut self, here: Here<'_>, to: Address) {
        let branch = self.reach_branch(here, to);
        self.report_branch(branch);
        (self.state.ip, self.place) = (to, None);
    }

    pub(super) fn complete_deferred(&mut self, packet: &Packet, rest: Tnt) -> Outcome {
        self.state.phase = Phase::Following;
        let here = self.walk(|_| false)?;
        if let Packet::Tip(ip) = *packet
            && let Some(to) = self.expand(ip)
        {
            self.follow_indirect(here, Some(to), BranchFlags::empty())?;
            return self.follow_outcomes(rest);
        }
        self.at = self.packet_at;
        self.mismatch(here)
    }

    /// Takes the indirect branch that ends the block.
    fn follow_indirect(&mut self, here: Here<'_>, to: Option<Address>, more: BranchFlags) -> Outcome {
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
        let (to, filter, context) = (self.expand(ip), self.window.filter, self.state.context);
        // With an address filter, any branch that leaves the traced range ends the trace.
        let leads_out = |target| {
            to.map_or_else(|| filter.is_some_and(|is_outside| is_outside(context, target)), |to| to == target)
        };
        let exit = |here: Here<'_>| {
            let edges: &[Edge] = match here.block.transfer {
                Transfer::Jump | Transfer::Call => &[Edge::Taken],
                Transfer::Conditional => &[Edge::Taken, Edge::Next],
                _ => &[],
            };
            edges.iter().map(|&edge| here.target(edge)).find(|&target| leads_out(target))
        };
        let here = self.walk(|here| exit(here).is_some())?;
        match exit(here) {
            Some(target) => self.branch_to(here, Some(target), BranchFlags::TRACE_END),
            None => self.follow_indirect(here, to, BranchFlags::TRACE_END)?,
        }
        self.state.is_enabled = false;
        Ok(())
    }

    fn follow_fup(&mut self, ip: CompressedIp) -> Outcome {
        let Some(source) = self.expand(ip) else {
            (self.state.pending.binds_fup, self.state.pending.follows_mode) = (false, false);
            return Ok(());
        };
        if !self.state.is_enabled || !self.config.has_branches {
            self.follow_untraced_fup(source);
            return Ok(());
        }
        let is_abort = self.state.pending.transaction == Some(Transaction::Aborted);
        if !self.config.walks_code() || (is_abort && self.may_have_false_target(source)) {
            self.land(source);
        } else {
            self.walk_to(source)?;
        }
        if self.state.pending.binds_fup || self.state.pending.follows_mode {
            self.reach_bound_source(source);
            self.report_seen();
        } else if is_abort || !self.is_vm_entry_that_ends_trace() {
            self.state.phase = Phase::Interrupted;
        }
        Ok(())
    }

    /// Takes a FUP that no walk leads to.
    fn follow_untraced_fup(&mut self, source: Address) {
        let has_notices = self.state.pending.has_notices();
        if std::mem::take(&mut self.state.has_overflowed) && !has_notices && !self.state.is_enabled {
            self.state.is_enabled = true;
            self.report_trace_begin(source, BranchFlags::empty());
        } else if has_notices || self.state.pending.follows_mode {
            self.reach_bound_source(source);
        }
        (self.state.pending.binds_fup, self.state.pending.follows_mode) = (false, false);
        self.land(source);
    }

    /// BDM64: whether the flow is at the target of a branch, from which `source` cannot be reached.
    fn may_have_false_target(&self, source: Address) -> bool {
        let is_suspect = self.config.errata.contains(Errata::BDM64) && self.state.in_transaction;
        is_suspect && !self.last_flags().is_empty() && !self.leads_to(source)
    }

    /// Whether the code comes to `goal` without needing the trace.
    fn leads_to(&self, goal: Address) -> bool {
        const MOST_BLOCKS: usize = 1024;
        let (code, mut ip) = (self.window.code, self.state.ip);
        for _ in 0..MOST_BLOCKS {
            let Ok(place) = self.graph.locate(code, self.state.context, ip, self.state.set) else { break };
            let (block, base) = (self.graph.block(place.block), code.start(place.map));
            if block.index_of(base, goal).is_some() {
                return true;
            }
            if block.count == 0 || block.transfer.needs_trace() {
                break;
            }
            ip = block.target(base, if block.transfer == Transfer::None { Edge::Next } else { Edge::Taken });
        }
        ip == goal
    }

    /// SKD022: whether the FUP is false, and the VM entry at its address ran.
    fn is_vm_entry_that_ends_trace(&mut self) -> bool {
        let is_entry = |run: &mut Self| {
            let block = run.locate().map(|place| run.graph.block(place.block));
            block.is_ok_and(|block| block.count == 1 && block.flags.contains(BranchFlags::VM_ENTRY))
        };
        self.config.errata.contains(Errata::SKD022)
            && self.config.walks_code()
            && is_entry(self)
            && matches!(self.peek(), Some(Packet::TipPgd(_)))
    }

    pub(super) fn complete_interrupt(&mut self, packet: &Packet) -> Outcome {
        let (ip, from, edge) = match *packet {
            Packet::Tip(ip) => (ip, self.state.ip, BranchFlags::empty()),
            Packet::TipPgd(ip) => (ip, self.state.ip, BranchFlags::TRACE_END),
            Packet::TipPge(ip) => (ip, Address::NONE, BranchFlags::TRACE_BEGIN),
            _ => {
                self.at = self.packet_at;
                return Err(self.desync(Fault::Mismatch, false));
            }
        };
        let to = self.expand(ip);
        let cause = match (self.state.pending.transaction.take(), to) {
            (Some(_), _) => {
                self.set_transaction(false);
                BranchFlags::TX_ABORT
            }
            (None, Some(_)) if self.state.in_guest && !self.state.next_in_guest => {
                BranchFlags::ASYNC | BranchFlags::CALL | BranchFlags::VM_EXIT
            }
            (None, Some(_)) => BranchFlags::ASYNC | BranchFlags::CALL | BranchFlags::INTERRUPT,
            (None, None) => BranchFlags::ASYNC | BranchFlags::TRACE_END,
        };
        let flags = BranchFlags::BRANCH | cause | edge;
        let branch = Branch { from, to: to.unwrap_or_default(), flags, length: 0, set: None };
        if !self.config.walks_code() {
            self.catch_up();
            self.event(Event::Seen(branch));
        }
        self.report_branch(branch);
        if let Some(to) = to {
            self.land(to);
            self.report_seen();
        }
        (self.state.phase, self.state.is_enabled) = (Phase::Following, edge != BranchFlags::TRACE_END);
        Ok(())
    }
}
