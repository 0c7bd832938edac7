//! The loop that nearly all of a trace goes through.
//!
//! It takes only short TNT, TIP, CYC and PAD packets, only from its tables, and only adds cycles up. For
//! anything else it returns, so that its state can stay in the CPU's registers.

use std::hint::select_unpredictable;

use rperf_flow::{Address, BlockId, PathWriter, Piece, Place, Step, Tick};

use crate::memo::{DONE, Memo, TO_TARGET};
use crate::packet::{CompressedIp, IpMode};
use crate::returns::{Returns, SLOTS};
use crate::targets::{Targets, View};

/// The loop's inputs and results.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Registers {
    pub at: usize,
    pub stop: usize,
    pub place: Place,
    /// What is left of the last TNT packet.
    pub bits: u8,
    pub last_ip: Address,
    pub view: View,
    pub instructions: u64,
    pub branches: u64,
    pub last_step: Step,
    pub cycles: u64,
    /// `cycles` stays below this.
    pub cycle_budget: u64,
    /// The end of the last CYC packet and of any padding after it.
    pub after_cyc: usize,
    pub instructions_at_cyc: Option<u64>,
    /// `cycles` at the last branch that needed the trace.
    pub cycles_at_branch: Option<u64>,
}

pub(crate) struct Tables<'a> {
    pub memo: &'a Memo,
    pub targets: &'a Targets,
    pub returns: &'a mut Returns,
}

pub(crate) enum Exit {
    /// It is at its stop, the piece is full, or what comes next needs the careful path.
    Unusual,
    /// The memo has no step from `place` with these bits.
    NoStep(u8),
    /// A branch went to `last_ip`, whose place is not in the cache.
    NoPlace,
}

const fn is_short_tnt(byte: u8) -> bool {
    byte & 1 == 0 && byte > 2
}

const fn is_tip(byte: u8) -> bool {
    byte & 0x1f == 0x0d
}

const fn is_cyc(byte: u8) -> bool {
    byte & 3 == 3
}

/// Whether the loop may take a packet that starts with `byte`.
pub(crate) const fn takes(byte: u8) -> bool {
    is_short_tnt(byte) || is_tip(byte) || is_cyc(byte)
}

/// With `KEEPS_PATH` it appends to `piece`. The ticks that it appends hold cycles, not time.
#[inline(never)]
pub(crate) fn run<const KEEPS_PATH: bool>(
    registers: &mut Registers,
    bytes: &[u8],
    Tables { memo, targets, returns }: Tables<'_>,
    piece: &mut Piece,
) -> Exit {
    let Registers { mut at, mut place, mut bits, mut instructions, mut branches, mut cycles, .. } =
        *registers;
    let (stack, mut depth) = (&mut returns.recent, returns.depth);
    // Every packet that the loop takes lies within nine bytes.
    let stop = registers.stop.min(bytes.len().saturating_sub(8));

    // Takes one step, and gives what is left of `$bits`.
    macro_rules! step {
        ($bits:expr, $exit:lifetime) => {{
            let Some(entry) = memo.get(place.block, $bits) else { break $exit Exit::NoStep($bits) };
            let returns = entry.summary.returns();
            let new_depth = (depth + usize::from(entry.open_call != BlockId::NONE)).wrapping_sub(returns.into());
            if new_depth > Returns::MAX_DEPTH {
                break $exit Exit::Unusual;
            }
            registers.last_step = entry.step(place, $bits);
            if KEEPS_PATH {
                piece.steps.push(entry.step(place, $bits));
            }
            instructions += u64::from(entry.instructions);
            branches += u64::from(entry.summary.branches());
            // Calls and returns follow no pattern that the CPU could learn, so both are done without a branch.
            let caller = stack[depth % SLOTS];
            stack[(depth + 1) % SLOTS] = Place { block: entry.open_call, ..place };
            place = select_unpredictable(returns, caller, Place { block: entry.next, ..place });
            depth = new_depth;
            entry.rest
        }};
    }

    let mut whole_bits = bits;
    let exit = 'packets: loop {
        if bits != DONE {
            whole_bits = bits;
            loop {
                bits = step!(bits, 'packets);
                if bits == DONE {
                    break;
                }
            }
            registers.cycles_at_branch = Some(cycles);
        }
        if at >= stop || (KEEPS_PATH && piece.steps.len() >= PathWriter::PIECE_LENGTH) {
            break Exit::Unusual;
        }
        let Some((&byte, payload)) = bytes[at..].split_first() else { break Exit::Unusual };
        if is_short_tnt(byte) {
            (bits, at) = (byte >> 1, at + 1);
        } else if is_cyc(byte) {
            let (size, more) = match (byte & 4, payload[0]) {
                (0, _) => (1, 0),
                (_, second) if second & 1 == 0 => (2, u64::from(second) << 4),
                _ => break Exit::Unusual,
            };
            let sum = cycles + (u64::from(byte >> 3) | more);
            if sum >= registers.cycle_budget {
                break Exit::Unusual;
            }
            (cycles, at) = (sum, at + size);
            (registers.after_cyc, registers.instructions_at_cyc) = (at, Some(instructions));
            if KEEPS_PATH {
                piece.ticks.push(Tick { steps: piece.steps.len() as u32, clock: cycles });
            }
        } else if is_tip(byte) {
            let (Some(mode), Some(&word)) = (IpMode::from_number(byte >> 5), payload.first_chunk()) else {
                break Exit::Unusual;
            };
            let ip = CompressedIp::new(mode, Address(u64::from_le_bytes(word)));
            let Some(target) = ip.expand(registers.last_ip) else { break Exit::Unusual };
            while step!(TO_TARGET, 'packets) != DONE {}
            (registers.last_ip, registers.cycles_at_branch) = (target, Some(cycles));
            at += 1 + mode.bytes();
            let Some(found) = targets.get(registers.view, target) else { break Exit::NoPlace };
            place = found;
        } else if byte == 0 {
            registers.after_cyc += usize::from(registers.after_cyc == at);
            at += 1;
        } else {
            break Exit::Unusual;
        }
    };
    if bits != DONE && bits != whole_bits {
        registers.cycles_at_branch = Some(cycles);
    }
    returns.depth = depth;
    *registers = Registers { at, place, bits, instructions, branches, cycles, ..*registers };
    exit
}
