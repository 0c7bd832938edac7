//! The trace unit of a simulated CPU, in each format. Times are in ticks, which are nanoseconds.

use rperf_cs_etm::{Encoder, Etm4Registers};
use rperf_flow::Address;
use rperf_intel_bts::{Record, RecordFormat};

use super::block::{Block, Ending};
use crate::random::Tracer;

/// How a thread leaves the traced code.
#[derive(Clone, Copy, Debug)]
pub enum Exit {
    /// With the address after the instruction.
    SystemCall(Address),
    /// With the instruction that has not run.
    Interrupt(Address),
    /// With the instruction that has faulted.
    Fault(Address),
    /// With the address at which there is no instruction.
    FetchFault(Address),
    /// With the target of an indirect branch that is filtered out.
    Branch(Address),
}

impl Exit {
    pub fn address(self) -> Address {
        let (Self::SystemCall(at)
        | Self::Interrupt(at)
        | Self::Fault(at)
        | Self::FetchFault(at)
        | Self::Branch(at)) = self;
        at
    }
}

pub trait Unit {
    /// Tracing is switched on, for this thread.
    fn start(&mut self, now: u64, tid: i32);
    /// The thread comes to traced code.
    fn enter(&mut self, now: u64, at: Address);
    /// It has run a block, and goes on at `next`.
    fn pass(&mut self, now: u64, block: &Block, next: Address);
    /// Whether the trace holds the branch that ended that block. Only one that samples leaves any out.
    fn shows_last_branch(&self) -> bool {
        true
    }
    /// It leaves the traced code.
    fn leave(&mut self, now: u64, exit: Exit);
    /// Tracing is switched off. Returns what was written since it was switched on.
    fn stop(&mut self) -> Vec<u8>;
}

impl Unit for Tracer {
    fn start(&mut self, now: u64, _: i32) {
        self.restart(now);
    }

    fn enter(&mut self, now: u64, at: Address) {
        self.run_until(now);
        self.enable(at);
    }

    fn pass(&mut self, now: u64, block: &Block, next: Address) {
        self.run_until(now);
        match block.ending {
            Ending::Conditional(_) => self.outcome(block.branches_to(next)),
            // A call of the next instruction only asks for its address.
            Ending::Call(target) if target != block.end => self.call(block.end),
            Ending::IndirectCall => {
                self.call(block.end);
                self.indirect(next);
            }
            Ending::IndirectJump => self.indirect(next),
            Ending::Return => self.near_return(next),
            _ => return,
        }
        self.synchronize(Some(next));
    }

    fn leave(&mut self, now: u64, exit: Exit) {
        self.run_until(now);
        match exit {
            Exit::SystemCall(_) => self.disable(None),
            Exit::Interrupt(at) | Exit::Fault(at) | Exit::FetchFault(at) => self.disable(Some(at)),
            Exit::Branch(target) => self.leave_filter(target),
        }
    }

    fn stop(&mut self) -> Vec<u8> {
        self.take()
    }
}

#[derive(Default)]
pub struct Bts(Vec<u8>);

impl Bts {
    /// With the kernel excluded, the branch that leaves it is still recorded.
    const KERNEL_EXIT: Address = Address(0xffff_ffff_8100_0100);
}

impl Unit for Bts {
    fn start(&mut self, _: u64, _: i32) {}

    fn enter(&mut self, _: u64, to: Address) {
        RecordFormat::Bits64.encode(Record { from: Self::KERNEL_EXIT, to, is_predicted: false }, &mut self.0);
    }

    fn pass(&mut self, _: u64, block: &Block, to: Address) {
        if block.branches_to(to) {
            RecordFormat::Bits64.encode(Record { from: block.last, to, is_predicted: true }, &mut self.0);
        }
    }

    fn leave(&mut self, _: u64, _: Exit) {}

    fn stop(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.0)
    }
}

/// An ETMv4 or an ETE.
pub struct Etm {
    is_ete: bool,
    is_timed: bool,
    sync_period: usize,
    /// The newest last. It stays empty if the return stack is off.
    returns: Vec<Address>,
    return_stack_depth: usize,
    packets: Encoder,
    atoms: Vec<bool>,
    next_sync: usize,
    tid: u32,
}

impl Etm {
    const CALL: u8 = 2;
    const INSTRUCTION_FAULT: u8 = 11;
    const DATA_FAULT: u8 = 12;
    const INTERRUPT: u8 = 14;
    const RETURN_STACK_DEPTH: usize = 15;
    const IGNORE: u8 = 0x70;
    /// Atom format 6 holds 3 to 23 E atoms and one more of either kind.
    const LONG_ATOMS: std::ops::RangeInclusive<usize> = 4..=24;

    pub fn new(is_ete: bool, is_timed: bool, sync_period: usize, has_return_stack: bool) -> Self {
        let (returns, return_stack_depth) =
            (Vec::new(), if has_return_stack { Self::RETURN_STACK_DEPTH } else { 0 });
        let packets = Encoder::new(Etm4Registers::ETE);
        Self {
            is_ete,
            is_timed,
            sync_period,
            returns,
            return_stack_depth,
            packets,
            atoms: Vec::new(),
            next_sync: 0,
            tid: 0,
        }
    }

    fn atom(&mut self, is_taken: bool) {
        self.atoms.push(is_taken);
        let is_run = self.atoms.iter().all(|&atom| atom);
        if self.atoms.len() == *Self::LONG_ATOMS.end() || (self.atoms.len() >= 3 && !is_run) {
            self.flush();
        }
    }

    fn flush(&mut self) -> &mut Encoder {
        match (self.atoms.len(), self.atoms.last()) {
            (count, Some(&last)) if Self::LONG_ATOMS.contains(&count) => {
                self.packets.raw(&[0xc0 | u8::from(!last) << 5 | (count - Self::LONG_ATOMS.start()) as u8])
            }
            _ => self.packets.atoms(&self.atoms),
        };
        self.atoms.clear();
        &mut self.packets
    }

    fn sync(&mut self) {
        self.next_sync = self.flush().sync().bytes().len() + self.sync_period;
    }

    fn place(&mut self, now: u64, at: Address) {
        self.returns.clear();
        self.packets.context(0, Some(self.tid), None).address(at);
        self.timestamp(now);
    }

    fn timestamp(&mut self, now: u64) {
        if self.is_timed {
            self.packets.timestamp(now);
        }
    }
}

impl Unit for Etm {
    fn start(&mut self, _: u64, tid: i32) {
        self.tid = tid.cast_unsigned();
        self.sync();
    }

    fn enter(&mut self, now: u64, at: Address) {
        self.packets.trace_on();
        self.place(now, at);
    }

    fn pass(&mut self, now: u64, block: &Block, next: Address) {
        if block.ending == Ending::Plain {
            return;
        }
        self.atom(block.ending == Ending::Barrier || block.branches_to(next));
        if matches!(block.ending, Ending::Call(_) | Ending::IndirectCall) {
            self.returns.push(block.end);
            self.returns.drain(..self.returns.len().saturating_sub(self.return_stack_depth));
        }
        if block.is_indirect() && self.returns.pop_if(|top| *top == next).is_none() {
            self.flush().address(next);
        }
        if self.packets.bytes().len() >= self.next_sync {
            self.sync();
            self.place(now, next);
        }
    }

    fn leave(&mut self, now: u64, exit: Exit) {
        match exit {
            Exit::SystemCall(at) => self.flush().exception(Self::CALL, at),
            Exit::Interrupt(at) => self.flush().exception(Self::INTERRUPT, at),
            Exit::Fault(at) => self.flush().exception(Self::DATA_FAULT, at),
            Exit::FetchFault(at) => self.flush().exception(Self::INSTRUCTION_FAULT, at),
            Exit::Branch(_) => {
                self.atom(true);
                self.flush()
            }
        };
        self.timestamp(now);
    }

    fn stop(&mut self) -> Vec<u8> {
        let mut bytes =
            std::mem::replace(&mut self.packets, Encoder::new(Etm4Registers::ETE)).bytes().to_vec();
        // Without frames, the driver aligns the end of a buffer itself.
        bytes.resize(bytes.len().next_multiple_of(if self.is_ete { 16 } else { 1 }), Self::IGNORE);
        bytes
    }
}
