//! One pass over a window: reads each packet and hands it to the phase that the decoder is in.
//!
//! The modules below are the slow path, which takes one block at a time and can do anything.
//! [`fast_path`] takes over for as long as the packets are ordinary. Which of the two takes a packet never changes
//! the flow, its times or the [`State`]; only how the flow is divided into steps and explicit branches.

mod context;
mod fast_path;
mod follow;
mod notices;
mod quick;
mod report;
mod sync;
mod walk;

use rperf_flow::{
    Address, BlockCache, BlockRef, Code, Decoded, Event, Fault, Graph, PathWriter, SpaceId, Step,
    TraceOffset, View,
};

use crate::clock::LOOKAHEAD;
use crate::inner_loop::{OVF, half};
use crate::outline::Outline;
use crate::packet::{CompressedIp, ExecMode, Packet, PacketError, Packets};
use crate::returns::Returns;
use crate::state::Phase;
use crate::step_cache::StepCache;
use crate::{Config, Decoder, Depth, Errata, State, Window};

/// The flow was lost. The gap has been written, and the phase is set for what comes next.
struct Desync;

type Outcome<T = ()> = Result<T, Desync>;

pub(crate) struct Run<'a> {
    config: Config,
    resumes_early: bool,
    graph: &'a Graph,
    step_cache: &'a mut StepCache,
    outline: &'a mut Outline,
    block_cache: &'a mut BlockCache,
    window: Window<'a>,
    state: State,
    /// That of `state.context`.
    upper_space: SpaceId,
    out: PathWriter,
    returns: Returns,
    /// The next packet, the one being handled and the stop, as indexes into the window.
    at: usize,
    packet_at: usize,
    stop: usize,
    /// The place of `state.ip`, if it has been looked up.
    place: Option<BlockRef>,
    /// If set, this step has the last instruction, and not `state.last_flags`.
    last_step: Option<Step>,
    /// The instruction total at the last reading of the clock.
    ticked_at: u64,
    /// Where the bytes that `state.losing` explains began.
    lost_at: usize,
}

fn address_of(graph: &Graph, code: &dyn Code, place: BlockRef) -> Address {
    graph.block(place.block).start(code.start(place.map))
}

/// The packets that `bytes` start with. Those that only tell the time or the CPU's mode are `None`.
fn flow_packets(bytes: &[u8]) -> impl Iterator<Item = Option<Packet>> {
    let packets = Packets::new(&bytes[..bytes.len().min(LOOKAHEAD)]).map_while(|(_, packet)| packet.ok());
    packets.filter(|&packet| packet != Packet::Pad).map(|packet| match packet {
        Packet::Tsc(_) | Packet::Tma { .. } | Packet::Mtc(_) | Packet::Cyc(_) | Packet::Cbr { .. } => None,
        Packet::ModeExec { .. } | Packet::ModeTsx(_) => None,
        Packet::Pip { .. } | Packet::Vmcs(_) | Packet::Mnt(_) => None,
        _ => Some(packet),
    })
}

impl<'a> Run<'a> {
    pub(crate) fn new(
        decoder: &'a mut Decoder,
        window: Window<'a>,
        mut state: State,
        keeps_path: bool,
    ) -> Self {
        let index = |offset: TraceOffset| offset.since(window.start).min(window.bytes.len() as u64) as usize;
        let at = index(state.offset);
        Self {
            config: decoder.config,
            resumes_early: decoder.resumes_early,
            graph: &decoder.graph,
            step_cache: &mut decoder.step_cache,
            outline: &mut decoder.outline,
            block_cache: &mut decoder.block_cache,
            window,
            upper_space: window.code.upper_space(state.context),
            out: PathWriter::new(keeps_path, state.start_state()).with_piece_length(decoder.piece_length),
            returns: Returns::new(std::mem::take(&mut state.returns)),
            at,
            packet_at: at,
            stop: index(window.stop),
            place: None,
            last_step: None,
            ticked_at: state.instructions_since_tick.wrapping_neg(),
            lost_at: at,
            state,
        }
    }

    pub(crate) fn finish(mut self) -> (Decoded, State) {
        if std::mem::take(&mut self.state.restarts) {
            self.event(Event::Restart);
            self.set_transaction(false);
        }
        while self.at < self.stop {
            self.cut_if_full();
            self.packet_at = self.at;
            // After a gap the phase says how to go on, so there is nothing more to do here.
            let _ = self.advance();
        }
        self.measure_cycles();
        self.count_lost_bytes(self.at);
        let (graph, code) = (self.graph, self.window.code);
        self.state.returns = self.returns.drain_addresses(|place| address_of(graph, code, place));
        self.state.last_flags = self.last_flags();
        self.state.offset = self.offset(self.at);
        // Nothing reads the count in a trace without time, and there it would keep two states from ever agreeing.
        self.state.instructions_since_tick =
            if self.config.is_timed { self.instructions_since_tick() } else { 0 };
        (self.out.finish(self.state.ip), self.state)
    }

    fn cut_if_full(&mut self) {
        if self.out.is_full() {
            self.out.cut(self.state.ip, self.state.start_state());
        }
    }

    /// Reads at least one byte, or changes the phase.
    fn advance(&mut self) -> Outcome {
        if self.state.phase == Phase::Searching {
            return self.search();
        }
        if self.state.phase == Phase::Following && self.try_fast_packets()? {
            return Ok(());
        }
        self.measure_cycles();
        if self.window.bytes[self.at] == 0 {
            self.at += self.window.bytes[self.at..self.stop].iter().take_while(|&&byte| byte == 0).count();
            return Ok(());
        }
        if let Some(garbled) = self.garbled_bytes() {
            self.at += garbled;
            return Ok(());
        }
        // It stays where it was made: a copy would have to wait for the stores of its parts.
        match &Packet::parse(self.ahead(), self.state.block_context) {
            Ok((packet, size)) => {
                self.at += size;
                self.take(packet)
            }
            Err(PacketError::Truncated) => {
                self.at = self.window.bytes.len();
                Ok(())
            }
            Err(PacketError::Malformed(_)) => {
                self.at += 1;
                Err(self.desync(Fault::BadPacket, false))
            }
        }
    }

    #[inline]
    fn take(&mut self, packet: &Packet) -> Outcome {
        self.state.block_context = self.state.block_context.after(packet);
        if self.state.clock.read(packet, &self.config.timing, self.window.reference) {
            self.timestamp();
        }
        self.state.pending.follows_mode &= matches!(packet, Packet::Fup(_));
        match (packet, self.state.phase) {
            (&Packet::Cyc(cycles), _) if self.config.reports_cycles => {
                self.event(Event::Cycles(if self.state.is_enabled { cycles } else { 0 }));
                Ok(())
            }
            (Packet::Cyc(_) | Packet::Mtc(_) | Packet::Tsc(_) | Packet::Tma { .. }, _) => Ok(()),
            (Packet::Vmcs(_) | Packet::Mnt(_), _) => Ok(()),
            (&Packet::Pip { non_root, .. }, _) => {
                self.state.next_in_guest = non_root;
                Ok(())
            }
            (Packet::Ovf, _) => Err(self.overflow()),
            (&Packet::ModeExec { mode, interrupts_enabled }, phase) => {
                self.change_mode(mode, interrupts_enabled, phase);
                Ok(())
            }
            (Packet::Cbr { .. }, phase) => {
                if phase == Phase::Following {
                    self.report_frequency_alone();
                }
                Ok(())
            }
            (_, Phase::Header { offset, ip, after }) => self.read_header(packet, offset, ip, after),
            (_, Phase::Interrupted) => self.complete_interrupt(packet),
            (_, Phase::Deferred(rest)) => self.complete_deferred(packet, rest),
            (_, Phase::Lost) => self.recover(packet),
            _ if self.config.depth == Depth::Full => self.follow_or_resume(packet),
            _ => self.hop(packet),
        }
    }

    /// How many bytes an erratum has left here that are no packet.
    fn garbled_bytes(&self) -> Option<usize> {
        let has = |erratum| self.config.errata.contains(erratum);
        match *self.ahead() {
            [first, second, third, ..] if first & 7 == 7 && [second, third] == OVF && has(Errata::SKD007) => {
                Some(1)
            }
            [0x02, 0x73, _, _, reserved, _, high, _, ..]
                if (reserved != 0 || high > 1) && has(Errata::SKZ84) =>
            {
                Some(8)
            }
            _ => None,
        }
    }

    fn change_mode(&mut self, mode: ExecMode, interrupts_enabled: bool, phase: Phase) {
        (self.state.next_set, self.state.next_masked) =
            (mode.into(), !interrupts_enabled && self.config.has_event_trace);
        self.state.pending.follows_mode = phase == Phase::Following;
        if matches!(phase, Phase::Header { .. } | Phase::Lost) {
            self.set_masked(self.state.next_masked);
        }
    }

    fn ahead(&self) -> &'a [u8] {
        &self.window.bytes[self.at..]
    }

    fn offset(&self, index: usize) -> TraceOffset {
        self.window.start.plus(index as u64)
    }

    fn measure_cycles(&mut self) {
        let ahead = self.ahead();
        self.state.clock.measure(ahead, 0, &self.config.timing);
    }

    /// The address in a packet, which later packets then refer to.
    fn expand(&mut self, ip: CompressedIp) -> Option<Address> {
        let known = self.state.last_ip.or(ip.is_self_contained().then_some(Address::NONE))?;
        self.state.last_ip = Some(ip.expand(known)?);
        self.state.last_ip
    }

    /// Goes to an address that a packet gave.
    fn land(&mut self, ip: Address) {
        (self.state.ip, self.state.set, self.place) = (ip, self.state.next_set, None);
    }

    fn views(&self) -> [View; 2] {
        [self.state.context.space, self.upper_space].map(|space| View::new(space, Some(self.state.set)))
    }

    fn block_at(&mut self, address: Address) -> Result<BlockRef, Fault> {
        let seen = (self.views()[half(address)], self.state.context, self.state.set);
        self.block_cache.locate(self.graph, self.window.code, seen, address)
    }

    /// The place of `state.ip`.
    fn locate(&mut self) -> Result<BlockRef, Fault> {
        let place = self.place.map_or_else(|| self.block_at(self.state.ip), Ok)?;
        self.place = Some(place);
        Ok(place)
    }
}
