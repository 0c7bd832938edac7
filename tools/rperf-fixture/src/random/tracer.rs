//! The trace unit of a simulated CPU: it is told what happens, and writes what Intel PT hardware would.

use std::collections::VecDeque;

use rperf_flow::Address;
use rperf_intel_pt::packet::{CompressedIp, ExecMode, Packet, Tnt};

use super::Options;
use crate::intel_pt::{Config, Encoder};

const RETURN_STACK_DEPTH: usize = 64;
const START_TSC: u64 = 1_000_000;
/// Divisible by every core ratio in use, so that a cycle is a whole number of these parts of a tick.
const PARTS_PER_TICK: u64 = 120;
pub const CORE_RATIOS: [u8; 5] = [8, 10, 20, 30, 40];
const MODE_64: Packet = Packet::ModeExec { mode: ExecMode::Bits64, interrupts_enabled: false };

pub struct Tracer {
    options: Options,
    config: Config,
    encoder: Encoder,
    tnt: Tnt,
    /// Targets whose TIPs wait for `tnt` to fill.
    deferred: Vec<Address>,
    returns: VecDeque<Address>,
    next_psb: usize,
    /// In parts of a TSC tick.
    now: u64,
    core_ratio: u8,
    unreported_cycles: u64,
    /// While set, the clock runs but no packet is written.
    is_overflowing: bool,
}

impl Tracer {
    pub fn new(options: Options) -> Self {
        Self {
            options,
            config: options.config(),
            encoder: Encoder::default(),
            tnt: Tnt::EMPTY,
            deferred: Vec::new(),
            returns: VecDeque::new(),
            next_psb: 0,
            now: START_TSC * PARTS_PER_TICK,
            core_ratio: CORE_RATIOS[2],
            unreported_cycles: 0,
            is_overflowing: false,
        }
    }

    pub fn tsc(&self) -> u64 {
        self.now / PARTS_PER_TICK
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.flush();
        self.encoder.bytes
    }

    /// Starts anew with a PSB+, as when the kernel switches to a traced thread.
    pub fn restart(&mut self, tsc: u64) {
        (self.now, self.next_psb, self.unreported_cycles) = (tsc * PARTS_PER_TICK, 0, 0);
        self.synchronize(None);
    }

    /// The packets so far, padded as perf stores them. A restart must follow.
    pub fn take(&mut self) -> Vec<u8> {
        self.flush();
        self.encoder.bytes.resize(self.encoder.bytes.len().next_multiple_of(8), 0);
        std::mem::take(&mut self.encoder.bytes)
    }

    pub fn run_until(&mut self, tsc: u64) {
        self.spend(
            (tsc.saturating_sub(self.tsc()) * u64::from(self.core_ratio) / self.config.nominal_ratio)
                as usize,
        );
    }

    pub fn spend(&mut self, cycles: usize) {
        let mtc = |tracer: &Self| (tracer.tsc() / tracer.config.ticks_per_ctc) >> tracer.config.mtc_period;
        for _ in 0..cycles {
            let before = mtc(self);
            self.now += PARTS_PER_TICK * self.config.nominal_ratio / u64::from(self.core_ratio);
            self.unreported_cycles += 1;
            if self.config.has_mtc && mtc(self) != before && !self.is_overflowing {
                self.begin_packet();
                self.encoder.push(Packet::Mtc(mtc(self) as u8));
            }
        }
    }

    pub fn outcome(&mut self, is_taken: bool) {
        if self.tnt.is_empty() {
            self.report_cycles();
        }
        self.tnt.push(is_taken);
        if self.tnt.len() == if self.options.long_tnt { Tnt::LONG_CAPACITY } else { Tnt::SHORT_CAPACITY } {
            self.flush();
        }
    }

    pub fn call(&mut self, return_address: Address) {
        if self.returns.len() == RETURN_STACK_DEPTH {
            self.returns.pop_front();
        }
        self.returns.push_back(return_address);
    }

    pub fn indirect(&mut self, target: Address) {
        if self.options.deferred_tips && !self.tnt.is_empty() {
            self.deferred.push(target);
        } else {
            self.with_ip(Packet::Tip, target);
        }
    }

    pub fn near_return(&mut self, target: Address) {
        if self.returns.pop_back() == Some(target) && self.options.return_compression {
            self.outcome(true);
        } else {
            // Never deferred: a decoder would take the next TNT bit for this return's.
            self.with_ip(Packet::Tip, target);
        }
    }

    pub fn enable(&mut self, ip: Address) {
        self.encoder.push(MODE_64);
        self.with_ip(Packet::TipPge, ip);
    }

    /// `interrupted` is the instruction that an asynchronous event kept from running.
    pub fn disable(&mut self, interrupted: Option<Address>) {
        match interrupted {
            Some(ip) => self.with_ip(Packet::Fup, ip),
            None => self.begin_packet(),
        }
        self.encoder.push(Packet::TipPgd(CompressedIp::SUPPRESSED));
    }

    /// An indirect branch leaves the address filter. Calls made before that are forgotten, as their returns may go unseen.
    pub fn leave_filter(&mut self, target: Address) {
        self.returns.clear();
        self.with_ip(Packet::TipPgd, target);
    }

    pub fn begin_overflow(&mut self) {
        self.flush();
        self.is_overflowing = true;
    }

    /// `ip` is the next instruction, if tracing is on.
    pub fn end_overflow(&mut self, ip: Option<Address>) {
        self.is_overflowing = false;
        self.returns.clear();
        self.begin_packet();
        self.encoder.push(Packet::Ovf);
        if let Some(ip) = ip {
            self.with_ip(Packet::Fup, ip);
        }
    }

    pub fn pad(&mut self) {
        self.encoder.push(Packet::Pad);
    }

    /// As after a sleep: the clocks are stated anew.
    pub fn change_ratio(&mut self, core_ratio: u8) {
        self.begin_packet();
        self.core_ratio = core_ratio;
        self.state_clocks();
    }

    /// Writes a PSB+ if one is due. `ip` is the next instruction, if tracing is on.
    pub fn synchronize(&mut self, ip: Option<Address>) {
        if self.encoder.bytes.len() < self.next_psb {
            return;
        }
        if self.next_psb > 0 {
            self.begin_packet();
        }
        self.returns.clear();
        self.encoder.push(Packet::Psb);
        self.state_clocks();
        if let Some(ip) = ip {
            self.encoder.push(MODE_64);
            self.encoder.push_ip(Packet::Fup, ip);
        }
        self.encoder.push(Packet::PsbEnd);
        self.next_psb = self.encoder.bytes.len() + self.options.psb_period;
    }

    fn state_clocks(&mut self) {
        if self.options.timed {
            let (tsc, ticks) = (self.tsc(), self.config.ticks_per_ctc);
            self.encoder.push(Packet::Tsc(tsc));
            self.encoder.push(Packet::Tma { ctc: (tsc / ticks) as u16, fast_counter: (tsc % ticks) as u16 });
        }
        self.encoder.push(Packet::Cbr { ratio: self.core_ratio, reserved: 0 });
    }

    fn with_ip(&mut self, packet: fn(CompressedIp) -> Packet, ip: Address) {
        self.begin_packet();
        self.encoder.push_ip(packet, ip);
    }

    /// Writes what must precede any packet that is no TNT.
    fn begin_packet(&mut self) {
        self.flush();
        self.report_cycles();
    }

    fn report_cycles(&mut self) {
        let cycles = std::mem::take(&mut self.unreported_cycles);
        if self.config.has_cyc && cycles > 0 {
            self.encoder.push(Packet::Cyc(cycles));
        }
    }

    fn flush(&mut self) {
        let tnt = std::mem::take(&mut self.tnt);
        match tnt.len() {
            0 => {}
            1..=Tnt::SHORT_CAPACITY => self.encoder.push(Packet::ShortTnt(tnt)),
            _ => self.encoder.push(Packet::LongTnt(tnt)),
        }
        for target in self.deferred.drain(..) {
            self.encoder.push_ip(Packet::Tip, target);
        }
    }
}
