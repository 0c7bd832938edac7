//! The fast path: runs the inner loop for as long as it gets on.

use rperf_flow::{Address, BlockId, BlockRef, Step};

use super::{Outcome, Run, address_of};
use crate::Config;
use crate::inner_loop::{self, Exit, InnerLoop, NEVER, Registers};
use crate::packet::Tnt;
use crate::planner::Planner;
use crate::step_cache::DONE;

impl Run<'_> {
    /// Decodes ordinary packets. False if the next packet needs the slow path.
    pub(super) fn try_fast_packets(&mut self) -> Outcome<bool> {
        let start = self.at;
        let is_plain = self.state.is_enabled
            && self.config.walks_code()
            && !self.state.pending.follows_mode
            && !self.state.block_context.is_open();
        if !is_plain || !inner_loop::handles(self.window.bytes[start]) {
            return Ok(false);
        }
        let rest = self.run_fast(DONE, self.stop);
        if rest != DONE {
            // Only padding can have followed its packet.
            self.packet_at =
                self.window.bytes[..self.at].iter().rposition(|&byte| byte != 0).unwrap_or(start);
            self.follow_outcomes(Tnt::from_bits(rest.into()))?;
        }
        Ok(self.at > start)
    }

    /// Takes as many of `outcomes` as the inner loop can, and returns the rest.
    pub(super) fn try_fast_outcomes(&mut self, mut outcomes: Tnt) -> Tnt {
        while !outcomes.is_empty() {
            let later = outcomes.len().saturating_sub(Tnt::SHORT_CAPACITY);
            let rest = self.run_fast((outcomes.bits() >> later) as u8, 0);
            outcomes = Tnt::from_bits(u64::from(rest) << later | outcomes.bits() & ((1 << later) - 1));
            if rest != DONE {
                break;
            }
        }
        outcomes
    }

    /// Takes the TNT `bits`, then packets up to `stop`. Returns the bits that it could not take.
    fn run_fast(&mut self, bits: u8, stop: usize) -> u8 {
        let state = &self.state;
        let is_steady = state.is_settled()
            && state.time.max(state.clock.now()) < state.context_until
            && state.reported_ratio == Some(state.clock.ratio());
        let (true, Some(last_ip)) = (is_steady, state.last_ip) else { return bits };
        let Ok(place) = self.locate() else { return bits };
        let first_tick = self.out.piece.timestamps.len();
        let registers = Registers {
            at: self.at,
            stop,
            place,
            bits,
            last_ip,
            views: self.views(),
            // The slow path finds the very branch at which the context ends.
            delta_budget: if self.config.reports_cycles {
                0
            } else {
                self.state.clock.delta_before(self.state.context_until, &self.config.timing)
            },
            last_mtc: self.state.clock.last_mtc(),
            instructions_at_delta: NEVER,
            delta_at_branch: NEVER,
            after_cyc: if self.state.clock.follows_cyc() { self.at } else { 0 },
            ..Registers::default()
        };
        let (registers, unplaced) = self.run_inner_loop(registers);

        let moved = self.at != registers.at;
        (self.at, self.state.last_ip) = (registers.at, Some(registers.last_ip));
        if registers.instructions > 0 {
            self.place = unplaced.is_none().then_some(registers.place);
            self.state.ip =
                unplaced.unwrap_or_else(|| address_of(self.graph, self.window.code, registers.place));
            // Only its last instruction is asked for, which needs no mapping and no open call.
            let (block, shape) = registers.last_step;
            self.last_step = Some(Step::with_shape(BlockRef { block, ..place }, BlockId::NONE, shape));
        }
        self.settle_clock(&registers, first_tick, moved);
        self.out.count(registers.instructions, registers.branches);
        self.cut_if_full();
        registers.bits
    }

    /// Also returns the address that the loop stopped at, if that has no place.
    #[inline]
    fn run_inner_loop(&mut self, registers: Registers) -> (Registers, Option<Address>) {
        let Config { compresses_returns, finds_emulated_writes, switch_ip, timing, .. } = self.config;
        let (graph, code, outline) = (self.graph, self.window.code, &mut *self.outline);
        let mut inner = InnerLoop {
            registers,
            steps: self.step_cache.view(),
            planner: Planner { graph, code, outline, compresses_returns, finds_emulated_writes, switch_ip },
            blocks: self.block_cache,
            context: self.state.context,
            set: self.state.set,
            returns: &mut self.returns,
            departures: Default::default(),
        };
        let unplaced = loop {
            match inner.run(timing.has_cycles, self.out.keeps_path(), self.window.bytes, &mut self.out.piece)
            {
                Exit::Full if !self.out.keeps_path() => {}
                Exit::Full if !self.out.is_full() => self.out.make_room(),
                Exit::Full | Exit::Unusual => break None,
                Exit::Unplaced(address) => break Some(address),
            }
        };
        (inner.registers, unplaced)
    }

    /// Turns the clock deltas that the inner loop has only added up into time.
    fn settle_clock(&mut self, registers: &Registers, first_tick: usize, moved: bool) {
        let (ahead, timing) = (self.ahead(), &self.config.timing);
        let (clock, ends_with_cyc) = (&mut self.state.clock, registers.after_cyc == registers.at);
        if moved {
            clock.set_follows_cyc(ends_with_cyc);
        }
        clock.measure(ahead, registers.delta, timing);
        if registers.delta_at_branch != NEVER {
            let then = clock
                .after_delta(registers.delta_at_branch, timing)
                .filter(|_| registers.delta_at_branch > 0);
            self.state.time = self.state.time.max(then.unwrap_or(clock.now()));
        }
        if registers.instructions_at_delta == NEVER {
            return;
        }
        let (before, ticks) = (*clock, &mut self.out.piece.timestamps);
        if clock.add_delta(registers.delta, timing) {
            self.ticked_at = self.out.totals.instructions + registers.instructions_at_delta;
            before.turn_into_time(&mut ticks[first_tick..], timing);
        } else {
            ticks.truncate(first_tick);
        }
    }
}
