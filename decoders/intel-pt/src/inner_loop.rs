//! The fast path's loop, which nearly all of a trace goes through.
//!
//! It takes only short TNT, TIP, PAD and the commonest timing packets, and only adds the clock's deltas up. For
//! anything else it returns. Only what each step changes is in local variables, so that they stay in registers.

use std::hint::{cold_path, select_unpredictable};

use rperf_flow::{
    Address, BlockCache, BlockId, BlockRef, Context, InstructionSet, Piece, Step, Timestamp, View,
};

use crate::cursor::Cursor;
use crate::ip_forms::{IP_FORMS, TIP_SIZES};
use crate::planner::Planner;
use crate::returns::{Returns, SLOTS};
use crate::spare_capacity::SpareCapacity;
use crate::step_cache::{DONE, Departure, StepView, THEN_TARGET};
use crate::tally::Tally;

const MTC: u8 = 0x59;
pub(crate) const OVF: [u8; 2] = [0x02, 0xf3];
/// Stands for "not yet" in a register, where an `Option` would cost a second store.
pub(crate) const NEVER: u64 = u64::MAX;
/// So many departures without a packet may be an endless loop, which only the slow path can tell.
const MOST_DEPARTURES: u32 = 64;

/// The loop's inputs and results.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Registers {
    pub at: usize,
    pub stop: usize,
    pub place: BlockRef,
    /// What is left of the last TNT packet. While the loop runs, what it was when the present steps began.
    pub bits: u8,
    pub last_ip: Address,
    /// For the lower half of the address space, and for the upper.
    pub views: [View; 2],
    pub instructions: u64,
    pub branches: u64,
    /// The first block and the shape of the last step.
    pub last_step: (BlockId, u32),
    /// The cycles of CYC packets or, in a trace without those, the periods of MTC packets.
    pub delta: u64,
    /// `delta` stays below this.
    pub delta_budget: u64,
    pub last_mtc: u8,
    /// The end of the last CYC packet and of any padding after it.
    pub after_cyc: usize,
    pub instructions_at_delta: u64,
    pub tally_at_delta: Tally,
    /// `delta` at the last branch that needed the trace.
    pub delta_at_branch: u64,
}

#[derive(Clone, Copy)]
pub(crate) enum Exit {
    /// It is at its stop, or what comes next needs the slow path.
    Unusual,
    /// The piece's steps or ticks have no spare capacity, or the tally has none.
    Full,
    /// The flow has come to this address, where there is no code.
    Unplaced(Address),
}

/// Which half of the address space an address lies in.
pub(crate) const fn half(address: Address) -> usize {
    (address.0 >> 63) as usize
}

pub(crate) const fn is_short_tnt(byte: u8) -> bool {
    byte & 1 == 0 && byte > 2
}

const fn is_cyc(byte: u8) -> bool {
    byte & 3 == 3
}

/// Whether the loop may take a packet that starts with `byte`.
pub(crate) const fn handles(byte: u8) -> bool {
    is_short_tnt(byte) || TIP_SIZES[byte as usize] != 0 || is_cyc(byte)
}

pub(crate) struct InnerLoop<'a> {
    pub registers: Registers,
    pub steps: StepView<'a>,
    pub planner: Planner<'a>,
    pub blocks: &'a mut BlockCache,
    pub context: Context,
    pub set: InstructionSet,
    pub returns: &'a mut Returns,
    /// Where the trace was at the last departure, and how many there have been since it came there.
    pub departures: ((usize, u8), u32),
}

impl InnerLoop<'_> {
    /// If it `keeps_path`, it fills the spare capacity of the piece's steps and ticks. Those ticks hold deltas, not time.
    pub(crate) fn run(
        &mut self,
        has_cycles: bool,
        keeps_path: bool,
        bytes: &[u8],
        piece: &mut Piece,
    ) -> Exit {
        let exit = match (has_cycles, keeps_path) {
            (false, false) => self.specialized::<false, false>(bytes, piece),
            (false, true) => self.specialized::<false, true>(bytes, piece),
            (true, false) => self.specialized::<true, false>(bytes, piece),
            (true, true) => self.specialized::<true, true>(bytes, piece),
        };
        match (exit, Departure::of(self.registers.place.block)) {
            (Exit::Unusual | Exit::Full, Some(departure)) => {
                self.depart(departure).err().map_or(exit, Exit::Unplaced)
            }
            _ => exit,
        }
    }

    /// Moves `place` to the block at `address`.
    #[cold]
    #[inline(never)]
    fn go_to(&mut self, address: Address) -> Result<(), Address> {
        let seen = (self.registers.views[half(address)], self.context, self.set);
        let found = self.blocks.locate(self.planner.graph, self.planner.code, seen, address);
        self.registers.place = found.or(Err(address))?;
        Ok(())
    }

    fn depart(&mut self, Departure { from, edge }: Departure) -> Result<(), Address> {
        let base = self.planner.code.start(self.registers.place.map);
        self.go_to(self.planner.graph.block(from).target(base, edge))
    }

    /// Puts the step from `place` with these bits in the cache. If `place` is a departure, it only follows that.
    #[cold]
    #[inline(never)]
    fn prepare_step(&mut self, bits: u8) -> Option<Exit> {
        if let Some(departure) = Departure::of(self.registers.place.block) {
            let ((progress, count), now) = (self.departures, (self.registers.at, bits));
            self.departures = (now, if progress == now { count + 1 } else { 0 });
            let unplaced = self.depart(departure).err().map(Exit::Unplaced);
            return unplaced.or((self.departures.1 > MOST_DEPARTURES).then_some(Exit::Unusual));
        }
        let Some(planned) = self.planner.plan(self.registers.place, bits) else { return Some(Exit::Unusual) };
        self.steps.insert(bits, planned);
        None
    }

    #[inline(never)]
    fn specialized<const HAS_CYCLES: bool, const KEEPS_PATH: bool>(
        &mut self,
        bytes: &[u8],
        piece: &mut Piece,
    ) -> Exit {
        let (mut place, mut bits, mut depth) =
            (self.registers.place.pack(), self.registers.bits, self.returns.depth % SLOTS);
        let mut packets = Cursor::new(bytes, self.registers.at, self.registers.stop);
        let mut steps = SpareCapacity::of(&mut piece.steps, Tally::MOST_STEPS);
        let mut ticks = SpareCapacity::of(&mut piece.timestamps, usize::MAX);
        let mut tally = Tally::default();
        self.registers.tally_at_delta = Tally::NEVER;

        // Takes steps until nothing is left of `bits`.
        macro_rules! run_steps {
            ($exit:lifetime) => {{
                self.registers.bits = bits;
                let stop = loop {
                    if if KEEPS_PATH { steps.is_full() } else { tally.is_full() } {
                        cold_path();
                        break Some(Exit::Full);
                    }
                    let start = BlockRef::unpack(place);
                    let entry = *self.steps.slot(start.block, bits);
                    if entry.start() != start.block {
                        cold_path();
                        (self.registers.place, self.registers.at) = (start, packets.at());
                        let stop = self.prepare_step(bits);
                        place = self.registers.place.pack();
                        match stop {
                            None => continue,
                            stop => break stop,
                        }
                    }
                    // Calls and returns follow no pattern that the CPU could learn, so both are done without a branch.
                    let (returns, open_call) = (entry.descent() < 0, entry.open_call(place));
                    let step = Step::with_shape(start, BlockRef::unpack(open_call).block, entry.shape);
                    let caller = self.returns.recent[depth];
                    self.returns.recent[depth + 1] = open_call;
                    depth = depth.wrapping_add_signed(entry.descent().into());
                    if depth > Returns::MAX_DEPTH {
                        cold_path();
                        depth = if returns { 0 } else { Returns::MAX_DEPTH };
                        // A return that has a TIP needs nothing from the older calls.
                        if !returns || step.outcomes & 1 == 1 {
                            break Some(Exit::Unusual);
                        }
                        self.returns.older.pop();
                    }
                    if KEEPS_PATH {
                        steps.push(step);
                    } else {
                        self.registers.last_step = (start.block, entry.shape);
                    }
                    tally.add(entry.shape);
                    (place, bits) = (select_unpredictable(returns, caller, entry.next(place)), entry.rest());
                    if bits == DONE {
                        break None;
                    }
                };
                if let Some(stop) = stop {
                    if bits != self.registers.bits {
                        self.registers.delta_at_branch = self.registers.delta;
                    }
                    break $exit stop;
                }
                self.registers.delta_at_branch = self.registers.delta;
            }};
        }

        macro_rules! add_delta {
            ($more:expr, $exit:lifetime) => {{
                let delta = self.registers.delta + $more;
                if delta >= self.registers.delta_budget {
                    cold_path();
                    break $exit Exit::Unusual;
                }
                if KEEPS_PATH && !ticks.push(Timestamp { steps: steps.len() as u32, clock: delta }) {
                    cold_path();
                    break $exit Exit::Full;
                }
                (self.registers.delta, self.registers.tally_at_delta) = (delta, tally);
            }};
        }

        // A TNT packet's bits wait for a look at the next packet. If that is a TIP, as a rule one step takes both.
        let exit = 'packets: loop {
            let Some(&[byte, ref payload @ ..]) = packets.peek() else {
                cold_path();
                if bits != DONE {
                    run_steps!('packets);
                }
                break Exit::Unusual;
            };
            // A short TNT, a PAD (0) or an extended opcode (2).
            if byte & 1 == 0 {
                if byte == 0 {
                    // Some CPUs pad before every other packet.
                    let follows_cyc = HAS_CYCLES && self.registers.after_cyc == packets.at();
                    packets.pass_up_to(1 + (u64::from_le_bytes(*payload).trailing_zeros() / 8) as u8);
                    if follows_cyc {
                        self.registers.after_cyc = packets.at();
                    }
                    continue;
                }
                if bits != DONE {
                    run_steps!('packets);
                }
                if byte == 2 {
                    cold_path();
                    break Exit::Unusual;
                }
                bits = byte >> 1;
                packets.prefetch();
                packets.pass(1);
            } else if HAS_CYCLES && is_cyc(byte) {
                if bits != DONE {
                    run_steps!('packets);
                }
                let is_long = byte >> 2 & 1;
                let second = payload[0] & is_long.wrapping_neg();
                // A longer one is rare. What looks like a second CYC may be an OVF (SKD007).
                if second & 1 != 0 || payload[..2] == OVF {
                    cold_path();
                    break Exit::Unusual;
                }
                add_delta!(u64::from(byte >> 3) | u64::from(second) << 4, 'packets);
                packets.pass(1 + is_long);
                self.registers.after_cyc = packets.at();
            } else if let size @ 1.. = TIP_SIZES[usize::from(byte)] {
                bits |= THEN_TARGET;
                run_steps!('packets);
                let target = IP_FORMS[usize::from(byte >> 5)]
                    .expand(u64::from_le_bytes(*payload), self.registers.last_ip);
                self.registers.last_ip = target;
                packets.pass(size);
                place = if let Some(found) = self.blocks.get(self.registers.views[half(target)], target) {
                    found.pack()
                } else if self.go_to(target).is_ok() {
                    self.registers.place.pack()
                } else {
                    break Exit::Unplaced(self.registers.last_ip);
                };
            } else {
                cold_path();
                if bits != DONE {
                    run_steps!('packets);
                }
                if HAS_CYCLES || byte != MTC {
                    break Exit::Unusual;
                }
                add_delta!(u64::from(payload[0].wrapping_sub(self.registers.last_mtc).wrapping_sub(1)) + 1, 'packets);
                self.registers.last_mtc = payload[0];
                packets.pass(2);
            }
        };
        let registers = &mut self.registers;
        self.returns.depth = depth;
        if let Some(last) = steps.finish().last() {
            registers.last_step = (last.start.block, last.shape());
        }
        ticks.finish();
        if registers.tally_at_delta != Tally::NEVER {
            registers.instructions_at_delta =
                registers.instructions + registers.tally_at_delta.instructions();
        }
        registers.instructions += tally.instructions();
        registers.branches += tally.branches();
        (registers.at, registers.place, registers.bits) =
            (packets.at(), BlockRef::unpack(place), bits & !THEN_TARGET);
        exit
    }
}
