//! The fast path's loop, which nearly all of a trace goes through.
//!
//! It takes only short TNT, TIP, PAD and the commonest timing packets, only from its tables, and only adds the
//! clock's deltas up. For anything else it returns, so that its state can stay in the CPU's registers.

use std::hint::{cold_path, select_unpredictable};

use rperf_flow::{Address, BlockCache, BlockId, BlockRef, Piece, Step, Timestamp, View};

use crate::cursor::Cursor;
use crate::ip_forms::{IP_FORMS, TIP_SIZES};
use crate::returns::{Returns, SLOTS};
use crate::spare_capacity::SpareCapacity;
use crate::step_cache::{DONE, StepCache, THEN_TARGET};
use crate::tally::Tally;

const MTC: u8 = 0x59;
pub(crate) const OVF: [u8; 2] = [0x02, 0xf3];
/// Stands for "not yet" in a register, where an `Option` would cost a second store.
pub(crate) const NEVER: u64 = u64::MAX;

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
    /// The last step, but for its map and its open call.
    pub last_step: Step,
    /// The cycles of CYC packets or, in a trace without those, the periods of MTC packets.
    pub delta: u64,
    /// `delta` stays below this.
    pub delta_budget: u64,
    pub last_mtc: u8,
    /// The end of the last CYC packet and of any padding after it.
    pub after_cyc: usize,
    pub instructions_at_delta: u64,
    /// `delta` at the last branch that needed the trace.
    pub delta_at_branch: u64,
}

pub(crate) struct Tables<'a> {
    pub step_cache: &'a mut StepCache,
    pub block_cache: &'a BlockCache,
    pub returns: &'a mut Returns,
}

pub(crate) enum Exit {
    /// It is at its stop, or what comes next needs the slow path.
    Unusual,
    /// The piece's steps or ticks have no spare capacity, or the tally has none.
    Full,
    /// The cache has no step from `place` with these bits.
    NoStep(u8),
    /// A branch went to `last_ip`, whose place is not in the cache.
    NoBlock,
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

pub(crate) type Loop = fn(&mut Registers, &[u8], Tables<'_>, &mut Piece) -> Exit;

/// The loop for a trace with or without CYC packets. If it `keeps_path`, it fills the spare capacity of the
/// piece's steps and ticks. Those ticks hold deltas, not time.
pub(crate) fn specialized(has_cycles: bool, keeps_path: bool) -> Loop {
    match (has_cycles, keeps_path) {
        (false, false) => run::<false, false>,
        (false, true) => run::<false, true>,
        (true, false) => run::<true, false>,
        (true, true) => run::<true, true>,
    }
}

fn run<const HAS_CYCLES: bool, const KEEPS_PATH: bool>(
    registers: &mut Registers,
    bytes: &[u8],
    Tables { step_cache, block_cache, returns }: Tables<'_>,
    piece: &mut Piece,
) -> Exit {
    let (BlockRef { mut block, mut map }, mut bits) = (registers.place, usize::from(registers.bits));
    let (mut step_cache, stack, older, mut depth) =
        (step_cache.view(), &mut returns.recent, &mut returns.older, returns.depth);
    let mut packets = Cursor::new(bytes, registers.at, registers.stop);
    let mut steps = SpareCapacity::of(&mut piece.steps, Tally::MOST_STEPS);
    let mut ticks = SpareCapacity::of(&mut piece.timestamps, usize::MAX);
    let (mut tally, mut tally_at_delta, mut steps_left) = (Tally::default(), Tally::NEVER, Tally::MOST_STEPS);
    let (done, mut last_step) = (usize::from(DONE), None::<(BlockId, u32)>);

    // Takes steps until nothing is left of `bits`.
    macro_rules! run_steps {
        ($exit:lifetime) => {{
            registers.bits = bits as u8;
            let stop = loop {
                let is_full = if KEEPS_PATH { steps.is_full() } else { steps_left == 0 };
                if is_full {
                    cold_path();
                    break Some(Exit::Full);
                }
                let Some(entry) = step_cache.get(block, bits) else {
                    cold_path();
                    break Some(Exit::NoStep(bits as u8));
                };
                let (step, returns) = (entry.step(BlockRef { block, map }), entry.descent() < 0);
                // Calls and returns follow no pattern that the CPU could learn, so both are done without a branch.
                let caller = stack[depth % SLOTS];
                stack[depth % SLOTS + 1] = BlockRef { block: step.open_call, map };
                depth = depth.wrapping_add_signed(entry.descent().into());
                if depth > Returns::MAX_DEPTH {
                    cold_path();
                    depth = if returns { 0 } else { Returns::MAX_DEPTH };
                    // A return that has a TIP needs nothing from the older calls.
                    if !returns || step.outcomes & 1 == 1 {
                        break Some(Exit::Unusual);
                    }
                    older.truncate(older.len().saturating_sub(1));
                }
                if KEEPS_PATH {
                    steps.push(step);
                } else {
                    (last_step, steps_left) = (Some((block, entry.shape)), steps_left - 1);
                }
                tally.add(entry.shape);
                block = select_unpredictable(returns, caller.block, entry.next);
                map = select_unpredictable(returns, caller.map, map);
                bits = usize::from(entry.rest());
                if bits == done {
                    break None;
                }
            };
            if let Some(stop) = stop {
                if bits != usize::from(registers.bits) {
                    registers.delta_at_branch = registers.delta;
                }
                break $exit stop;
            }
            registers.delta_at_branch = registers.delta;
        }};
    }

    macro_rules! add_delta {
        ($more:expr, $exit:lifetime) => {{
            let delta = registers.delta + $more;
            if delta >= registers.delta_budget {
                cold_path();
                break $exit Exit::Unusual;
            }
            if KEEPS_PATH && !ticks.push(Timestamp { steps: steps.len() as u32, clock: delta }) {
                cold_path();
                break $exit Exit::Full;
            }
            (registers.delta, tally_at_delta) = (delta, tally);
        }};
    }

    // A TNT packet's bits wait for a look at the next packet. If that is a TIP, as a rule one step takes both.
    let exit = 'packets: loop {
        let Some(&[byte, ref payload @ ..]) = packets.peek() else {
            cold_path();
            if bits != done {
                run_steps!('packets);
            }
            break Exit::Unusual;
        };
        // A short TNT, a PAD (0) or an extended opcode (2).
        if byte & 1 == 0 {
            if byte == 0 {
                // Some CPUs pad before every other packet.
                let follows_cyc = HAS_CYCLES && registers.after_cyc == packets.at();
                packets.pass_up_to(1 + (u64::from_le_bytes(*payload).trailing_zeros() / 8) as u8);
                if follows_cyc {
                    registers.after_cyc = packets.at();
                }
                continue;
            }
            if bits != done {
                run_steps!('packets);
            }
            if byte == 2 {
                cold_path();
                break Exit::Unusual;
            }
            bits = usize::from(byte >> 1);
            packets.pass(1);
        } else if HAS_CYCLES && is_cyc(byte) {
            if bits != done {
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
            registers.after_cyc = packets.at();
        } else if let size @ 1.. = TIP_SIZES[usize::from(byte)] {
            bits |= usize::from(THEN_TARGET);
            run_steps!('packets);
            let target =
                IP_FORMS[usize::from(byte >> 5)].expand(u64::from_le_bytes(*payload), registers.last_ip);
            registers.last_ip = target;
            packets.pass(size);
            let Some(found) = block_cache.get(registers.views[half(target)], target) else {
                cold_path();
                break Exit::NoBlock;
            };
            BlockRef { block, map } = found;
        } else {
            cold_path();
            if bits != done {
                run_steps!('packets);
            }
            if HAS_CYCLES || byte != MTC {
                break Exit::Unusual;
            }
            add_delta!(u64::from(payload[0].wrapping_sub(registers.last_mtc).wrapping_sub(1)) + 1, 'packets);
            registers.last_mtc = payload[0];
            packets.pass(2);
        }
    };
    returns.depth = depth;
    if let Some(last) = steps
        .finish()
        .last()
        .copied()
        .or(last_step.map(|(block, shape)| Step::with_shape(BlockRef { block, map }, BlockId::NONE, shape)))
    {
        registers.last_step = last;
    }
    ticks.finish();
    if tally_at_delta != Tally::NEVER {
        registers.instructions_at_delta = registers.instructions + tally_at_delta.instructions();
    }
    registers.instructions += tally.instructions();
    registers.branches += tally.branches();
    (registers.at, registers.place) = (packets.at(), BlockRef { block, map });
    registers.bits = bits as u8 & !THEN_TARGET;
    exit
}
