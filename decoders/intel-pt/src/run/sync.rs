//! Finds the flow: at a PSB, or at the next address after it was lost.

use rperf_flow::{Address, Branch, BranchFlags, Event, Fault, TraceOffset};

use super::{Outcome, Run, flow_packets};
use crate::packet::{PSB, Packet, Transaction, find_psb};
use crate::state::{Approach, Phase};

/// How many packets after a PSBEND are searched for the TIP.PGE of erratum BDM70.
const BDM70_PACKETS: usize = 6;

/// Where the flow is, by the header that follows a PSB.
fn address_in_header(header: &[u8]) -> Option<Address> {
    let mut packets = flow_packets(header);
    let Packet::Fup(ip) = packets.find_map(|packet| packet)? else { return None };
    // BDM70: a PSB just before tracing is enabled may have a FUP, although nothing runs there.
    let is_false = packets.find_map(|packet| packet) == Some(Packet::PsbEnd)
        && matches!(packets.take(BDM70_PACKETS).find_map(|packet| packet), Some(Packet::TipPge(_)));
    ip.expand(Address::NONE).filter(|_| !is_false)
}

impl Run<'_> {
    pub(super) fn search(&mut self) -> Outcome {
        match find_psb(self.ahead()).map(|gap| self.at + gap) {
            Some(found) if found < self.stop => {
                (self.packet_at, self.at) = (found, found + PSB.len());
                self.state.is_enabled = false;
                self.land(Address::NONE);
                self.enter_header(Approach::Searching);
            }
            _ => self.at = self.stop,
        }
        Ok(())
    }

    /// Takes a PSB while the flow is known: the code up to its address ran before it.
    pub(super) fn approach_header(&mut self) -> Outcome {
        self.state.last_ip = Some(Address::NONE);
        let mut approach = Approach::Following;
        match address_in_header(self.ahead()).filter(|_| self.config.walks_code()) {
            Some(_) if !self.state.is_enabled => approach = Approach::Disabled,
            Some(ip) if ip != self.state.ip => self.walk_to(ip).inspect_err(|_| self.returns.clear())?,
            _ => {}
        }
        self.enter_header(approach);
        Ok(())
    }

    fn enter_header(&mut self, after: Approach) {
        self.returns.clear();
        self.state.last_ip = Some(Address::NONE);
        // perf does not note where the first PSB of a trace is, and shows the offset that it had before.
        if std::mem::replace(&mut self.state.may_follow_psb, true) {
            self.state.shown_psb = self.offset(self.packet_at);
        }
        let offset = self.state.shown_psb;
        self.state.phase = Phase::Header { offset, ip: Address::NONE, after };
    }

    pub(super) fn read_header(
        &mut self,
        packet: &Packet,
        offset: TraceOffset,
        ip: Address,
        after: Approach,
    ) -> Outcome {
        match *packet {
            Packet::Fup(compressed) => {
                let ip = self.expand(compressed).unwrap_or(ip);
                (self.state.phase, self.state.is_enabled) = (Phase::Header { offset, ip, after }, true);
            }
            Packet::ModeTsx(_) => self.note(packet),
            Packet::PsbEnd => self.leave_header(offset, ip, after),
            Packet::Psb => self.enter_header(after),
            // The header was cut off. A decoder that knows the flow needs nothing from it.
            _ => {
                self.state.clock.lose_crystal();
                self.at = self.packet_at;
                if after != Approach::Following {
                    return Err(self.desync(Fault::Mismatch, false));
                }
                self.state.phase = Phase::Following;
            }
        }
        Ok(())
    }

    fn leave_header(&mut self, offset: TraceOffset, ip: Address, after: Approach) {
        self.cross_guest_border();
        let is_walked_to = after == Approach::Following && self.config.walks_code();
        let resume = if is_walked_to || ip.is_none() { self.state.ip } else { ip };
        let shown = match after {
            Approach::Lost => Branch { to: resume, ..Branch::default() },
            _ => Branch { from: ip, flags: self.last_flags(), ..Branch::default() },
        };
        let clock = &self.state.clock;
        self.set_time(if clock.last_tsc() == 0 { clock.now() } else { clock.last_tsc() }, shown);
        self.event(Event::Sync { offset, shown });
        self.report_frequency(shown);
        if after == Approach::Lost && resume.is_none() {
            (self.state.phase, self.state.last_ip) = (Phase::Lost, None);
            return;
        }
        self.end_loss();
        self.state.phase = self.phase_after_header();
        self.state.has_overflowed &= ip.is_none();
        if after == Approach::Disabled {
            return self.report_trace_begin(resume, BranchFlags::empty());
        }
        self.land(resume);
        if !ip.is_none() {
            self.report_seen();
        }
    }

    /// Takes a packet while the flow is known. One that the flow does not lead to may still tell where that goes on.
    pub(super) fn follow_or_resume(&mut self, packet: &Packet) -> Outcome {
        let binds_fup = self.state.pending.binds_fup || self.state.pending.follows_mode;
        let abort = self.state.pending.transaction.filter(|&change| change == Transaction::Aborted);
        let outcome = self.follow(packet);
        let has_address = matches!(packet, Packet::Tip(_) | Packet::TipPgd(_) | Packet::Fup(_));
        if outcome.is_err() && self.resumes_early && has_address && self.state.phase == Phase::Lost {
            (self.state.pending.binds_fup, self.state.pending.transaction) = (binds_fup, abort);
            return self.recover(packet);
        }
        outcome
    }

    /// Takes a packet while the flow is lost.
    pub(super) fn recover(&mut self, packet: &Packet) -> Outcome {
        let (ip, more) = match *packet {
            Packet::Tip(ip) | Packet::TipPge(ip) => {
                self.state.is_enabled = true;
                (ip, BranchFlags::empty())
            }
            Packet::TipPgd(ip) => {
                self.state.is_enabled = false;
                (ip, BranchFlags::TRACE_END)
            }
            Packet::Fup(ip) => (ip, BranchFlags::empty()),
            Packet::Psb => {
                self.enter_header(Approach::Lost);
                return Ok(());
            }
            _ => {
                self.note(packet);
                // While tracing is on, a FUP follows. Only that of an abort is a branch's source.
                if let (Packet::ModeTsx(change), true) = (*packet, self.state.is_enabled) {
                    self.state.pending.transaction =
                        Some(change).filter(|&change| change == Transaction::Aborted);
                    self.state.pending.binds_fup |= change != Transaction::Aborted;
                }
                return Ok(());
            }
        };
        let (is_bound, abort) =
            (std::mem::take(&mut self.state.pending.binds_fup), self.state.pending.transaction.take());
        let to = self.expand(ip).unwrap_or(self.state.ip);
        // A short address mostly stays in the code that is missing, and that gap has been told.
        let is_told = || {
            let place = self.graph.locate(self.window.code, self.state.context, to, self.state.next_set);
            !ip.is_self_contained() && place.is_err()
        };
        if to.is_none() || (self.resumes_early && is_told()) {
            return Ok(());
        }
        self.end_loss();
        self.state.phase = Phase::Following;
        self.report_trace_begin(to, more);
        // The target that follows an interrupt's FUP belongs to no instruction. Walking to one would make up flow.
        let is_source = matches!(packet, Packet::Fup(_)) && !is_bound && self.locate().is_ok();
        if is_source && matches!(self.peek(), Some(Packet::Tip(_) | Packet::TipPgd(_))) {
            (self.state.phase, self.state.pending.transaction) = (Phase::Interrupted, abort);
        }
        Ok(())
    }
}
