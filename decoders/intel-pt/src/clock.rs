//! The time stamp counter (TSC), as TSC, TMA, MTC, CYC and CBR packets tell it.
//!
//! The arithmetic, down to its floating-point rounding, gives the times that perf prints.

use rperf_flow::{Ticks, Timestamp};

use crate::Timing;
use crate::packet::{BlockContext, Packet};

/// A TSC packet holds the low seven bytes of the counter.
const TSC_WRAP: Ticks = 1 << 56;
/// How far a TSC packet may lag behind the MTC and CYC packets before it.
const TSC_SLIP: Ticks = 0x1_0000;
/// A measured cycle that is this much longer than the clock ratio allows spans a halt.
const LONGEST_CYCLE: f64 = 1.25;
/// How far [`Clock::measure`] reads ahead. A PSB's TSC packet stops it sooner.
pub(crate) const LOOKAHEAD: usize = 1 << 15;

/// The value of a TSC packet with its top byte: the one nearest to `reference`, unless that is zero.
pub fn full_tsc(low: u64, reference: Ticks) -> Ticks {
    let distance = (low.wrapping_sub(reference) << 8) as i64 >> 8;
    reference.checked_add_signed(distance).filter(|_| reference != 0).unwrap_or(low)
}

/// Where the length of a core cycle comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Rate {
    /// The last CBR packet.
    #[default]
    Nominal,
    /// The cycles up to the next MTC packet, which have not been counted yet.
    Unmeasured,
    /// Those cycles, in ticks for each.
    Measured(f64),
}

/// The crystal clock that MTC packets count, tied to the TSC by a TMA packet.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Crystal {
    /// The TSC at the MTC tick before the TMA packet.
    base: Ticks,
    /// Crystal ticks since then.
    elapsed: u64,
    last_mtc: u32,
    is_fresh: bool,
}

impl Crystal {
    fn advance(&mut self, mtc: u8, timing: &Timing) -> Ticks {
        let mtc = u32::from(mtc);
        if std::mem::take(&mut self.is_fresh) && timing.mtc_shift > 8 {
            // A TMA packet has 16 bits of the crystal clock, too few for this MTC. Take the nearest before it.
            let unknown = 1 << (16 - timing.mtc_shift);
            self.last_mtc |= mtc & !(unknown - 1);
            if self.last_mtc >= mtc {
                self.last_mtc = self.last_mtc.wrapping_sub(unknown) & 0xff;
            }
        }
        let periods = if mtc > self.last_mtc { mtc - self.last_mtc } else { mtc + 256 - self.last_mtc };
        self.pass(periods.into(), timing);
        self.time(timing)
    }

    #[inline]
    fn pass(&mut self, periods: u64, timing: &Timing) {
        self.last_mtc = self.last_mtc.wrapping_add(periods as u32) & 0xff;
        self.elapsed = self.elapsed.wrapping_add(periods << timing.mtc_shift);
    }

    #[inline]
    fn time(&self, timing: &Timing) -> Ticks {
        self.base.wrapping_add(crystal_to_tsc(self.elapsed, timing))
    }
}

fn crystal_to_tsc(ticks: u64, timing: &Timing) -> Ticks {
    match timing.tsc_per_crystal {
        (tsc, 1) => ticks.wrapping_mul(tsc.into()),
        (tsc, crystal) => (u128::from(ticks) * u128::from(tsc) / u128::from(crystal)) as u64,
    }
}

/// The time that the packets read so far give. It never goes back.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Clock {
    now: Ticks,
    last_tsc: Ticks,
    crystal: Option<Crystal>,
    ratio: u8,
    /// The time that `cycles` count from; zero if there is none.
    cycle_base: Ticks,
    cycles: u64,
    rate: Rate,
    follows_cyc: bool,
}

impl Clock {
    pub(crate) fn now(&self) -> Ticks {
        self.now
    }

    /// The last TSC packet's value, which may lie a little before [`Self::now`].
    pub(crate) fn last_tsc(&self) -> Ticks {
        self.last_tsc
    }

    /// The last CBR packet's ratio; zero if there was none.
    pub(crate) fn ratio(&self) -> u8 {
        self.ratio
    }

    /// Forgets the time, but not the clock ratio.
    pub(crate) fn restart(&mut self) {
        *self = Self { ratio: self.ratio, ..Self::default() };
    }

    /// MTC packets mean nothing until the next TMA packet.
    pub(crate) fn lose_crystal(&mut self) {
        self.crystal = None;
    }

    /// Takes any packet but PAD, and tells whether it was a reading of the clock. `reference` is the TSC at
    /// some time near the trace, or zero. The rate must have been [measured](Self::measure).
    #[inline]
    pub(crate) fn read(&mut self, packet: &Packet, timing: &Timing, reference: Ticks) -> bool {
        let follows_cyc = std::mem::take(&mut self.follows_cyc);
        match *packet {
            Packet::Cyc(cycles) if timing.has_cycles => {
                self.follows_cyc = true;
                self.add_delta(cycles, timing)
            }
            Packet::Mtc(mtc) => {
                let Some(crystal) = &mut self.crystal else { return false };
                self.now = self.now.max(crystal.advance(mtc, timing));
                if follows_cyc {
                    self.count_cycles_from_now(Rate::Unmeasured);
                }
                true
            }
            Packet::Tsc(low) => {
                self.read_tsc(low, reference);
                if follows_cyc {
                    self.count_cycles_from_now(Rate::Nominal);
                }
                true
            }
            Packet::Tma { ctc, fast_counter } => {
                self.read_tma(ctc, fast_counter, timing);
                false
            }
            Packet::Cbr { ratio, .. } if ratio != self.ratio => {
                self.ratio = ratio;
                if timing.has_cycles {
                    self.count_cycles_from_now(self.rate);
                }
                false
            }
            _ => false,
        }
    }

    fn count_cycles_from_now(&mut self, rate: Rate) {
        (self.cycle_base, self.cycles, self.rate) = (self.now, 0, rate);
    }

    fn read_tsc(&mut self, low: Ticks, reference: Ticks) {
        self.crystal = None;
        if self.now == 0 {
            self.now = full_tsc(low, reference);
            self.last_tsc = self.now;
            return;
        }
        self.last_tsc = low | self.now & !(TSC_WRAP - 1);
        let wrapped = self.last_tsc.saturating_add(TSC_WRAP);
        if self.now.saturating_sub(self.last_tsc) >= TSC_SLIP && wrapped < reference {
            self.last_tsc = wrapped;
        }
        self.now = self.now.max(self.last_tsc);
    }

    fn read_tma(&mut self, ctc: u16, fast_counter: u16, timing: &Timing) {
        if timing.tsc_per_crystal.0 == 0 || timing.tsc_per_crystal.1 == 0 {
            return;
        }
        let since_mtc = crystal_to_tsc(u64::from(ctc) & ((1 << timing.mtc_shift) - 1), timing);
        self.crystal = Some(Crystal {
            base: self.last_tsc.wrapping_sub(fast_counter.into()).wrapping_sub(since_mtc),
            elapsed: 0,
            last_mtc: u32::from(ctc) >> timing.mtc_shift & 0xff,
            is_fresh: true,
        });
    }

    /// Takes a *clock delta*: the cycles of CYC packets or, in a trace without those, the periods of MTC packets. True if
    /// it sets the time.
    pub(crate) fn add_delta(&mut self, delta: u64, timing: &Timing) -> bool {
        let time = self.after_delta(delta, timing);
        match &mut self.crystal {
            Some(crystal) if !timing.has_cycles => crystal.pass(delta, timing),
            _ => self.cycles = self.cycles.wrapping_add(delta),
        }
        self.now = time.unwrap_or(self.now);
        time.is_some()
    }

    /// The time after a delta of `more`, if that can be turned into time.
    #[inline]
    pub(crate) fn after_delta(&self, more: u64, timing: &Timing) -> Option<Ticks> {
        if !timing.has_cycles {
            let mut crystal = self.crystal?;
            crystal.pass(more, timing);
            return Some(self.now.max(crystal.time(timing)));
        }
        let elapsed = self.cycles.wrapping_add(more) as f64 * self.cycle_length(timing)?;
        Some(self.now.max((self.cycle_base as f64 + elapsed) as Ticks))
    }

    /// Replaces the deltas in `ticks`, which must not fall, by the time [after](Self::after_delta) them.
    pub(crate) fn turn_into_time(&self, ticks: &mut [Timestamp], timing: &Timing) {
        const FAR: u64 = 1 << 62;
        let is_near = |last: &Timestamp| {
            self.cycles.max(last.clock) < FAR
                && self.after_delta(last.clock, timing).is_some_and(|time| time < FAR)
        };
        match self.cycle_length(timing) {
            // There may be a CYC for each step, and the CPU converts only signed numbers quickly.
            Some(length) if timing.has_cycles && ticks.last().is_some_and(is_near) => {
                let base = self.cycle_base as f64;
                for tick in ticks {
                    let time = base + (self.cycles + tick.clock).cast_signed() as f64 * length;
                    tick.clock = self.now.max((time as i64).cast_unsigned());
                }
            }
            _ => ticks
                .iter_mut()
                .for_each(|tick| tick.clock = self.after_delta(tick.clock, timing).unwrap_or(0)),
        }
    }

    pub(crate) fn last_mtc(&self) -> u8 {
        self.crystal.map_or(0, |crystal| crystal.last_mtc as u8)
    }

    #[inline]
    fn cycle_length(&self, timing: &Timing) -> Option<f64> {
        match self.rate {
            _ if self.cycle_base == 0 => None,
            Rate::Measured(length) => Some(length),
            _ => nominal_length(self.ratio, timing),
        }
    }

    /// A delta below which the time surely stays before `deadline`, however long a cycle turns out to be.
    pub(crate) fn delta_before(&self, deadline: Ticks, timing: &Timing) -> u64 {
        if !timing.has_cycles {
            let Some(crystal) = self.crystal.filter(|crystal| !crystal.is_fresh) else { return 0 };
            let longest = crystal_to_tsc(1 << timing.mtc_shift, timing) + 1;
            return deadline.saturating_sub(crystal.time(timing)) / longest;
        }
        let longest = match self.rate {
            Rate::Unmeasured if self.ratio == 0 => return 0,
            Rate::Unmeasured => Some(f64::from(timing.nominal_ratio) * LONGEST_CYCLE),
            _ => self.cycle_length(timing),
        };
        // A large time loses its low bits as a float.
        let room = deadline.saturating_sub(self.cycle_base).saturating_sub(2 + (self.cycle_base >> 50));
        longest.map_or(u64::MAX, |length| ((room as f64 / length) as u64).saturating_sub(self.cycles))
    }

    /// Whether the last packet was a CYC, which ties the cycle count to a TSC or MTC packet that comes next.
    pub(crate) fn follows_cyc(&self) -> bool {
        self.follows_cyc
    }

    /// For a caller that has skipped packets.
    pub(crate) fn set_follows_cyc(&mut self, follows_cyc: bool) {
        self.follows_cyc = follows_cyc;
    }

    /// Learns the length of a cycle from the cycles between the last MTC packet and the next, if that is due.
    ///
    /// `ahead` is the unread trace. A caller may have skipped flow packets and CYC packets of `skipped` cycles
    /// since the last MTC packet, and so spare the clock from reading those twice.
    #[inline]
    pub(crate) fn measure(&mut self, ahead: &[u8], skipped: u64, timing: &Timing) {
        if self.rate == Rate::Unmeasured {
            let ahead = &ahead[..ahead.len().min(LOOKAHEAD)];
            self.rate = self.measured(ahead, skipped, timing).map_or(Rate::Nominal, Rate::Measured);
        }
    }

    fn measured(&self, mut ahead: &[u8], mut cycles: u64, timing: &Timing) -> Option<f64> {
        let (mut crystal, mut time, mut new_ratio) = (self.crystal?, self.now, None);
        let (mut context, mut follows_cyc) = (BlockContext::default(), self.follows_cyc);
        loop {
            let (packet, size) = Packet::parse(ahead, context).ok()?;
            (ahead, context) = (&ahead[size..], context.after(&packet));
            match packet {
                Packet::Pad => continue,
                Packet::Cyc(more) => cycles = cycles.wrapping_add(more),
                Packet::Mtc(mtc) => {
                    time = Some(crystal.advance(mtc, timing)).filter(|&next| next >= time)?;
                    if follows_cyc {
                        break;
                    }
                }
                Packet::Cbr { ratio, .. } if new_ratio.is_none_or(|seen| seen == ratio) => {
                    new_ratio = Some(ratio)
                }
                // The rate changes there, or the core may stop counting.
                Packet::Cbr { .. } | Packet::Tsc(_) | Packet::Tma { .. } | Packet::Ovf => return None,
                Packet::TipPgd(_) | Packet::TraceStop | Packet::ExStop { .. } => return None,
                Packet::Mwait(_) | Packet::Pwre(_) | Packet::Pwrx(_) => return None,
                Packet::Psb if timing.loses_cycles_at_psb => return None,
                _ => {}
            }
            follows_cyc = matches!(packet, Packet::Cyc(_));
        }
        let length = (cycles > 0).then(|| (time - self.now) as f64 / cycles as f64)?;
        let nominal = nominal_length(new_ratio.filter(|&ratio| ratio != 0).unwrap_or(self.ratio), timing);
        nominal.is_none_or(|nominal| length / nominal <= LONGEST_CYCLE).then_some(length)
    }

    /// The time `instructions` after `base`, at a guess of two cycles for each.
    pub(crate) fn estimate(&self, base: Ticks, instructions: u64, timing: &Timing) -> Ticks {
        let cycles = instructions.saturating_mul(2);
        base.saturating_add(match (self.ratio, timing.nominal_ratio) {
            (0, _) | (_, 0) => cycles,
            (ratio, nominal) => cycles.saturating_mul(nominal.into()) / u64::from(ratio),
        })
    }
}

#[inline]
fn nominal_length(ratio: u8, timing: &Timing) -> Option<f64> {
    (ratio != 0).then(|| f64::from(timing.nominal_ratio) / f64::from(ratio))
}

#[cfg(test)]
mod tests;
