//! A slow, plain Intel PT flow decoder to check the fast one against.
//!
//! It takes one packet and one instruction at a time, and keeps no graph and no clock. It does not
//! recover from errors, and knows no errata, transactions or packets with a FUP of their own.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};
use rperf_flow::{Address, TraceOffset};
use rperf_intel_pt::packet::{CompressedIp, ExecMode, Packet, Packets, find_psb};

use crate::{BranchKind, Flow, Image};

/// The trace is damaged or does not fit the code.
#[derive(Debug, thiserror::Error)]
#[error("trace offset {offset:?}: {cause}")]
pub struct Error {
    /// The packet that could not be followed.
    pub offset: TraceOffset,
    /// What is wrong with it.
    pub cause: String,
}

/// Follows `trace` through `images`, from its first PSB to its last packet.
pub fn decode(trace: &[u8], images: &[Image]) -> Result<Flow, Error> {
    let start = find_psb(trace).unwrap_or(trace.len());
    let mut walker = Walker {
        packets: Packets::new(&trace[start..]),
        offset: TraceOffset(0),
        images,
        flow: Flow::default(),
        ip: None,
        last_ip: Address::NONE,
        returns: Vec::new(),
        mode: ExecMode::Bits64,
        next_mode: ExecMode::Bits64,
        is_in_psb: false,
    };
    match walker.run() {
        Ok(()) => Ok(walker.flow),
        Err(cause) => Err(Error { offset: walker.offset.plus(start as u64), cause }),
    }
}

struct Walker<'a> {
    packets: Packets<'a>,
    offset: TraceOffset,
    images: &'a [Image],
    flow: Flow,
    /// The next instruction, while tracing is on.
    ip: Option<Address>,
    last_ip: Address,
    returns: Vec<Address>,
    mode: ExecMode,
    /// A MODE.Exec counts only from the next address in the trace.
    next_mode: ExecMode,
    is_in_psb: bool,
}

/// An instruction whose successor only the trace knows.
struct Question {
    kind: BranchKind,
    at: Address,
    /// Where it goes if a TNT says "taken".
    taken: Option<Address>,
}

type Step<T = ()> = Result<T, String>;

impl Walker<'_> {
    fn run(&mut self) -> Step {
        while let Some(packet) = self.next_packet()? {
            match packet {
                Packet::ShortTnt(tnt) | Packet::LongTnt(tnt) => {
                    tnt.outcomes().try_for_each(|taken| self.outcome(taken))?;
                }
                Packet::Tip(target) => {
                    let question = self.walk_to_question()?;
                    self.answer_with_tip(&question, target)?;
                }
                Packet::TipPge(ip) if self.ip.is_none() => self.jump(BranchKind::Start, Address::NONE, ip)?,
                Packet::TipPgd(target) => {
                    let question = self.walk_to_question()?;
                    self.stop(BranchKind::End, question.at, target);
                }
                Packet::Fup(ip) if self.ip.is_none() => self.jump(BranchKind::Start, Address::NONE, ip)?,
                Packet::Fup(ip) => self.event(ip)?,
                Packet::Psb => (self.is_in_psb, self.last_ip) = (true, Address::NONE),
                Packet::PsbEnd => {
                    self.is_in_psb = false;
                    self.returns.clear();
                }
                Packet::Ovf => {
                    self.stop(BranchKind::Overflow, Address::NONE, CompressedIp::SUPPRESSED);
                    self.is_in_psb = false;
                    self.returns.clear();
                }
                other => return Err(format!("unexpected {other}")),
            }
        }
        Ok(())
    }

    /// The next packet that bears on the flow.
    fn next_packet(&mut self) -> Step<Option<Packet>> {
        for (offset, packet) in self.packets.by_ref() {
            self.offset = offset;
            match packet.map_err(|error| error.to_string())? {
                Packet::ModeExec { mode, .. } => self.next_mode = mode,
                Packet::Pad | Packet::Pip { .. } | Packet::Vmcs(_) | Packet::Mnt(_) => {}
                Packet::Tsc(_)
                | Packet::Tma { .. }
                | Packet::Mtc(_)
                | Packet::Cyc(_)
                | Packet::Cbr { .. } => {}
                Packet::ModeTsx(_) if self.is_in_psb => {}
                packet => return Ok(Some(packet)),
            }
        }
        Ok(None)
    }

    fn expand(&mut self, ip: CompressedIp) -> Step<Address> {
        self.last_ip = ip.expand(self.last_ip).ok_or("the packet has no address")?;
        Ok(self.last_ip)
    }

    fn jump(&mut self, kind: BranchKind, from: Address, target: CompressedIp) -> Step {
        let to = self.expand(target)?;
        self.mode = self.next_mode;
        self.go(kind, from, to);
        Ok(())
    }

    fn go(&mut self, kind: BranchKind, from: Address, to: Address) {
        self.flow.branch(kind, from, to);
        self.ip = Some(to);
    }

    fn stop(&mut self, kind: BranchKind, from: Address, target: CompressedIp) {
        let to = self.expand(target).unwrap_or(Address::NONE);
        self.flow.branch(kind, from, to);
        self.ip = None;
    }

    /// Spends one TNT bit. An indirect branch on the way has a deferred TIP, which follows the TNT.
    fn outcome(&mut self, is_taken: bool) -> Step {
        loop {
            let question = self.walk_to_question()?;
            match (question.kind, question.taken) {
                (BranchKind::Conditional, _) if !is_taken => return Ok(()),
                (kind, Some(to)) if is_taken => {
                    self.go(kind, question.at, to);
                    return Ok(());
                }
                (BranchKind::Return, _) => return Err(format!("bad compressed return at {:?}", question.at)),
                _ => match self.next_packet()? {
                    Some(Packet::Tip(target)) => self.answer_with_tip(&question, target)?,
                    _ => return Err(format!("no TIP for the branch at {:?}", question.at)),
                },
            }
        }
    }

    fn answer_with_tip(&mut self, question: &Question, target: CompressedIp) -> Step {
        if question.kind == BranchKind::Conditional {
            return Err(format!("a TIP for the conditional branch at {:?}", question.at));
        }
        self.jump(question.kind, question.at, target)
    }

    /// Follows a FUP while tracing is on: the place of a PSB, or of an asynchronous event.
    fn event(&mut self, ip: CompressedIp) -> Step {
        let at = self.expand(ip)?;
        if let Some(question) = self.walk(Some(at))? {
            return Err(format!("the branch at {:?} comes before the FUP's address", question.at));
        }
        if !self.is_in_psb {
            match self.next_packet()? {
                Some(Packet::Tip(target)) => self.jump(BranchKind::Interrupt, at, target)?,
                Some(Packet::TipPgd(target)) => self.stop(BranchKind::AsyncEnd, at, target),
                None => {}
                Some(other) => return Err(format!("{other} after a FUP")),
            }
        }
        Ok(())
    }

    fn walk_to_question(&mut self) -> Step<Question> {
        self.walk(None)?.ok_or_else(|| "a branch packet while tracing is off".to_owned())
    }

    /// Runs instructions until one needs the trace, or until the next is at `goal`.
    fn walk(&mut self, goal: Option<Address>) -> Step<Option<Question>> {
        // More steps than there are bytes of code must visit an address twice.
        for _ in 0..=self.images.iter().map(|image| image.code.len()).sum() {
            let Some(at) = self.ip.filter(|&ip| Some(ip) != goal) else { return Ok(None) };
            if let Some(question) = self.execute(at)? {
                return Ok(Some(question));
            }
        }
        Err("an endless loop".to_owned())
    }

    fn execute(&mut self, at: Address) -> Step<Option<Question>> {
        let instruction = self.fetch(at)?;
        let (next, target) = (Address(instruction.next_ip()), Address(instruction.near_branch_target()));
        self.flow.instructions.push(at);
        self.ip = Some(next);
        let (kind, taken) = match instruction.flow_control() {
            FlowControl::Next | FlowControl::XbeginXabortXend | FlowControl::Exception => return Ok(None),
            FlowControl::ConditionalBranch => (BranchKind::Conditional, Some(target)),
            _ if instruction.is_jmp_short_or_near() => {
                self.go(BranchKind::Jump, at, target);
                return Ok(None);
            }
            _ if instruction.is_call_near() => {
                // A call to the next instruction only reads the IP, so the CPU expects no return.
                self.returns.extend((target != next).then_some(next));
                self.go(BranchKind::Call, at, target);
                return Ok(None);
            }
            _ if instruction.is_call_near_indirect() => {
                self.returns.push(next);
                (BranchKind::Call, None)
            }
            _ if instruction.is_jmp_near_indirect() => (BranchKind::Jump, None),
            _ if instruction.mnemonic() == Mnemonic::Ret => (BranchKind::Return, self.returns.pop()),
            _ => (BranchKind::Far, None),
        };
        Ok(Some(Question { kind, at, taken }))
    }

    fn fetch(&self, at: Address) -> Step<Instruction> {
        let code = self.images.iter().find_map(|image| image.code_from(at));
        let code = code.ok_or_else(|| format!("no code at {at:?}"))?;
        let instruction = Decoder::with_ip(self.mode.bits(), code, at.0, DecoderOptions::NONE).decode();
        if instruction.is_invalid() { Err(format!("no instruction at {at:?}")) } else { Ok(instruction) }
    }
}
