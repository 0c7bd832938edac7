//! Runs the inner loop for as long as it gets on, and fills its tables when it misses.

use rperf_flow::Address;

use super::{Outcome, Run, address_of};
use crate::inner_loop::{self, Exit, Registers, Tables};
use crate::memo::{DONE, Planner};
use crate::packet::Tnt;

impl Run<'_> {
    /// Decodes short TNT, TIP, CYC and PAD packets. False if the next packet needs the careful path.
    pub(super) fn sprint_through_packets(&mut self) -> Outcome<bool> {
        let start = self.at;
        let is_plain =
            self.state.is_enabled && self.state.binding.is_none() && !self.state.block_context.is_open();
        if !is_plain || !inner_loop::takes(self.window.bytes[start]) {
            return Ok(false);
        }
        let rest = self.sprint(DONE, self.stop);
        if rest != DONE {
            self.packet_at = self.at - 1;
            self.take_outcomes(Tnt::from_bits(rest.into()))?;
        }
        Ok(self.at > start)
    }

    /// Takes as many of `outcomes` as the inner loop can, and returns the rest.
    pub(super) fn sprint_through_outcomes(&mut self, mut outcomes: Tnt) -> Tnt {
        while !outcomes.is_empty() {
            let later = outcomes.len().saturating_sub(Tnt::SHORT_CAPACITY);
            let rest = self.sprint((outcomes.bits() >> later) as u8, 0);
            outcomes = Tnt::from_bits(u64::from(rest) << later | outcomes.bits() & ((1 << later) - 1));
            if rest != DONE {
                break;
            }
        }
        outcomes
    }

    /// Takes the TNT `bits`, then packets up to `stop`. Returns the bits that it could not take.
    fn sprint(&mut self, bits: u8, stop: usize) -> u8 {
        let state = &self.state;
        let is_steady = state.set == state.next_set
            && state.time.max(state.clock.now()) < state.context_until
            && state.reported_ratio == Some(state.clock.ratio());
        let (true, Some(last_ip)) = (is_steady, state.last_ip) else { return bits };
        let Ok(place) = self.locate() else { return bits };
        let first_tick = self.out.piece.ticks.len();
        let mut registers = Registers {
            at: self.at,
            stop,
            place,
            bits,
            last_ip,
            view: self.view(),
            cycle_budget: self.cycle_budget(),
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
        registers.bits
    }

    /// Returns the address that the loop stopped at, if that has no place.
    fn run_inner_loop(&mut self, registers: &mut Registers) -> Option<Address> {
        let compresses_returns = self.config.compresses_returns;
        let planner = Planner { graph: self.graph, code: self.window.code, compresses_returns };
        loop {
            let tables = Tables { memo: self.memo, targets: self.targets, returns: &mut self.returns };
            let exit = if self.out.keeps_path() {
                inner_loop::run::<true>(registers, self.window.bytes, tables, &mut self.out.piece)
            } else {
                inner_loop::run::<false>(registers, self.window.bytes, tables, &mut self.out.piece)
            };
            match exit {
                Exit::Unusual => return None,
                Exit::NoStep(bits) => match planner.plan(registers.place, bits) {
                    Some(entry) => self.memo.insert(entry),
                    None => return None,
                },
                Exit::NoPlace => {
                    let (target, state) = (registers.last_ip, &self.state);
                    let Ok(place) = self.graph.locate(self.window.code, state.context, target, state.set)
                    else {
                        return Some(target);
                    };
                    self.targets.insert(registers.view, target, place);
                    registers.place = place;
                }
            }
        }
    }

    /// The cycles that may pass before the context could end. The careful path finds the very branch where it does.
    fn cycle_budget(&self) -> u64 {
        let timing = &self.config.timing;
        if timing.has_cycles { self.state.clock.cycles_before(self.state.context_until, timing) } else { 0 }
    }

    /// Turns the cycles that the inner loop has only added up into time.
    fn settle_clock(&mut self, registers: &Registers, first_tick: usize, moved: bool) {
        let (ahead, timing) = (self.ahead(), &self.config.timing);
        let (clock, ends_with_cyc) = (&mut self.state.clock, registers.after_cyc == registers.at);
        if timing.has_cycles {
            clock.measure(ahead, registers.cycles, ends_with_cyc, timing);
        }
        if let Some(cycles) = registers.cycles_at_branch {
            let then = clock.after_cycles(cycles, timing).filter(|_| cycles > 0);
            self.state.time = self.state.time.max(then.unwrap_or(clock.now()));
        }
        let Some(instructions) = registers.instructions_at_cyc else {
            if moved && !ends_with_cyc {
                clock.leave_cyc();
            }
            return;
        };
        let before = *clock;
        let ticks = &mut self.out.piece.ticks;
        if clock.add_cycles(registers.cycles, ends_with_cyc, timing) {
            self.ticked_at = self.out.totals.instructions + instructions;
            for tick in &mut ticks[first_tick..] {
                tick.clock = before.after_cycles(tick.clock, timing).unwrap_or_default();
            }
        } else {
            ticks.truncate(first_tick);
        }
    }
}
