//! Decodes without the code: only the addresses that packets hold.

use rperf_flow::{Address, Branch, BranchFlags, Event};

use super::{Outcome, Run};
use crate::Depth;
use crate::inner_loop::is_short_tnt;
use crate::packet::Packet;
use crate::state::Phase;

impl Run<'_> {
    pub(super) fn hop(&mut self, packet: &Packet) -> Outcome {
        match *packet {
            Packet::ShortTnt(_) | Packet::LongTnt(_) => {
                let rest = self.window.bytes.get(self.at..self.stop).unwrap_or_default();
                self.at += rest.iter().take_while(|&&byte| is_short_tnt(byte)).count();
            }
            Packet::Tip(ip) => {
                if let Some(to) = self.expand(ip) {
                    self.land(to);
                    self.catch_up();
                    self.report_seen();
                }
            }
            Packet::TipPgd(ip) => {
                self.state.is_enabled = false;
                if let Some(to) = self.expand(ip) {
                    self.report_trace_begin(to, BranchFlags::TRACE_END);
                }
            }
            _ => return self.follow(packet),
        }
        Ok(())
    }

    /// Writes that the instruction at `state.ip` ran, if no walk will tell that.
    pub(super) fn report_seen(&mut self) {
        if self.config.depth != Depth::Full && !self.state.ip.is_none() {
            let flags = self.state.shared_flags();
            self.event(Event::Seen(Branch {
                from: self.state.ip,
                to: Address::NONE,
                flags,
                ..Branch::default()
            }));
        }
    }

    /// The phase after a PSB's header.
    pub(super) fn phase_after_header(&self) -> Phase {
        if self.config.depth == Depth::SyncPoints { Phase::Searching } else { Phase::Following }
    }
}
