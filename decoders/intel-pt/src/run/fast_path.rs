//! The fast path: runs the inner loop for as long as it gets on, and fills its tables when it misses.

use rperf_flow::Address;

use super::{Outcome, Run, address_of};
use crate::Config;
use crate::inner_loop::{self, Exit, NEVER, Registers, Tables};
use crate::packet::Tnt;
use crate::planner::Planner;
use crate::step_cache::{DONE, Departure};

/// So many departures without a packet may be an endless loop, which only the slow path can tell.
const MOST_DEPARTURES: u32 = 64;

impl<'a> Run<'a> {
    fn planner(&self) -> Planner<'a> {
        let Config { compresses_returns, finds_emulated_writes, switch_ip, .. } = self.config;
        Planner {
            graph: self.graph,
            code: self.window.code,
            compresses_returns,
            finds_emulated_writes,
            switch_ip,
        }
    }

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
        let mut registers = Registers {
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
        let unplaced = self.run_inner_loop(&mut registers);

        let moved = self.at != registers.at;
        (self.at, self.state.last_ip) = (registers.at, Some(registers.last_ip));
        if registers.instructions > 0 {
            self.place = unplaced.is_none().then_some(registers.place);
            self.state.ip =
                unplaced.unwrap_or_else(|| address_of(self.graph, self.window.code, registers.place));
            self.last_step = Some(registers.last_step);
        }
        self.settle_clock(&registers, first_tick, moved);
        self.out.count(registers.instructions, registers.branches);
        self.cut_if_full();
        registers.bits
    }

    /// Returns the address that the loop stopped at, if that has no place.
    fn run_inner_loop(&mut self, registers: &mut Registers) -> Option<Address> {
        let (planner, run) =
            (self.planner(), inner_loop::specialized(self.config.timing.has_cycles, self.out.keeps_path()));
        let (mut progress, mut departures) = ((registers.at, registers.bits), 0);
        loop {
            let tables = Tables {
                step_cache: self.step_cache,
                block_cache: self.block_cache,
                returns: &mut self.returns,
            };
            let exit = run(registers, self.window.bytes, tables, &mut self.out.piece);
            if let Some(Departure { from, edge }) = Departure::of(registers.place.block) {
                let target = self.graph.block(from).target(self.window.code.start(registers.place.map), edge);
                let Ok(place) = self.block_at(target) else { return Some(target) };
                let now = (registers.at, registers.bits);
                departures = if std::mem::replace(&mut progress, now) == now { departures + 1 } else { 0 };
                registers.place = place;
                match exit {
                    _ if departures > MOST_DEPARTURES => return None,
                    Exit::NoStep(_) => continue,
                    _ => {}
                }
            }
            match exit {
                Exit::Unusual => return None,
                Exit::Full if !self.out.keeps_path() => {}
                Exit::Full if self.out.is_full() => return None,
                Exit::Full => self.out.make_room(),
                Exit::NoStep(bits) => match planner.plan(registers.place, bits) {
                    Some(planned) => self.step_cache.insert(bits, planned),
                    None => return None,
                },
                Exit::NoBlock => match self.block_at(registers.last_ip) {
                    Ok(place) => registers.place = place,
                    Err(_) => return Some(registers.last_ip),
                },
            }
        }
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
