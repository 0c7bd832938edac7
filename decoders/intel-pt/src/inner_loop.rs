//! The loop that nearly all of a trace goes through.
//!
//! It takes only short TNT, TIP, PAD and the commonest timing packets, only from its tables, and only adds the
//! clock's beats up. For anything else it returns, so that its state can stay in the CPU's registers.

use std::hint::select_unpredictable;

use rperf_flow::{Address, BlockId, Piece, Place, Step, Tick};

use crate::memo::{DONE, Memo, TO_TARGET};
use crate::packet::{CompressedIp, IpMode};
use crate::returns::{Returns, SLOTS};
use crate::room::Room;
use crate::targets::{Targets, View};

const MTC: u8 = 0x59;
pub(crate) const OVF: [u8; 2] = [0x02, 0xf3];
/// Stands for "not yet" in a register, where an `Option` would cost a second store.
pub(crate) const NEVER: u64 = u64::MAX;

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
    /// The start and the bits of the last step.
    pub last_step: (Place, u8),
    /// The cycles of CYC packets or, in a trace without those, the periods of MTC packets.
    pub beats: u64,
    /// `beats` stays below this.
    pub beat_budget: u64,
    pub last_mtc: u8,
    /// The end of the last CYC packet and of any padding after it.
    pub after_cyc: usize,
    pub instructions_at_beat: u64,
    /// `beats` at the last branch that needed the trace.
    pub beats_at_branch: u64,
}

pub(crate) struct Tables<'a> {
    pub memo: &'a Memo,
    pub targets: &'a Targets,
    pub returns: &'a mut Returns,
}

pub(crate) enum Exit {
    /// It is at its stop, or what comes next needs the careful path.
    Unusual,
    /// The piece's steps or ticks have no spare capacity.
    NoRoom,
    /// The memo has no step from `place` with these bits.
    NoStep(u8),
    /// A branch went to `last_ip`, whose place is not in the cache.
    NoPlace,
}

pub(crate) const fn is_short_tnt(byte: u8) -> bool {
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

pub(crate) type Loop = fn(&mut Registers, &[u8], Tables<'_>, &mut Piece) -> Exit;

/// The loop for a trace with or without CYC packets. If it `keeps_path`, it fills the spare capacity of the
/// piece's steps and ticks. Those ticks hold beats, not time.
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
    Tables { memo, targets, returns }: Tables<'_>,
    piece: &mut Piece,
) -> Exit {
    let Registers { mut at, mut instructions, mut branches, mut beats, .. } = *registers;
    let (Place { mut block, mut map }, mut bits) = (registers.place, usize::from(registers.bits));
    let (memo, targets, stack, mut depth) = (memo.view(), targets.view(), &mut returns.recent, returns.depth);
    // Every packet that the loop takes lies within nine bytes.
    let bytes = &bytes[..bytes.len().min(registers.stop.saturating_add(8))];
    let (mut steps, mut ticks) = (Room::of(&mut piece.steps), Room::of(&mut piece.ticks));

    // Takes one step, and gives what is left of `$bits`.
    macro_rules! step {
        ($bits:expr, $exit:lifetime) => {{
            let Some(entry) = memo.get(block, $bits) else { break $exit Exit::NoStep($bits as u8) };
            let Step { open_call, summary, .. } = *entry.unplaced();
            let returns = summary.returns();
            let new_depth = (depth + usize::from(open_call != BlockId::NONE)).wrapping_sub(returns.into());
            if new_depth > Returns::MAX_DEPTH {
                break $exit Exit::Unusual;
            }
            if KEEPS_PATH {
                let Some(step) = steps.push(entry.unplaced()) else { break $exit Exit::NoRoom };
                step.start.map = map;
            } else {
                registers.last_step = (Place { block, map }, $bits as u8);
            }
            instructions += u64::from(entry.unplaced().instructions);
            branches += u64::from(summary.branches());
            // Calls and returns follow no pattern that the CPU could learn, so both are done without a branch.
            let caller = stack[depth % SLOTS];
            stack[depth % SLOTS + 1] = Place { block: open_call, map };
            block = select_unpredictable(returns, caller.block, entry.next());
            map = select_unpredictable(returns, caller.map, map);
            depth = new_depth;
            usize::from(entry.rest())
        }};
    }

    macro_rules! beat {
        ($more:expr, $exit:lifetime) => {{
            if beats + $more >= registers.beat_budget {
                break $exit Exit::Unusual;
            }
            if KEEPS_PATH && ticks.push(&Tick { steps: steps.len() as u32, clock: beats + $more }).is_none() {
                break $exit Exit::NoRoom;
            }
            beats += $more;
            registers.instructions_at_beat = instructions;
        }};
    }

    let (done, mut whole_bits) = (usize::from(DONE), bits);
    let exit = 'outcomes: loop {
        if bits != done {
            loop {
                bits = step!(bits, 'outcomes);
                if bits == done {
                    break;
                }
            }
            registers.beats_at_branch = beats;
        }
        loop {
            let Some(&[byte, ref payload @ ..]) = bytes.get(at..).and_then(<[u8]>::first_chunk::<9>) else {
                break 'outcomes Exit::Unusual;
            };
            if is_short_tnt(byte) {
                (bits, at) = (usize::from(byte >> 1), at + 1);
                whole_bits = bits;
                break;
            } else if HAS_CYCLES && is_cyc(byte) {
                let is_long = byte >> 2 & 1;
                let second = payload[0] & is_long.wrapping_neg();
                // A longer one is rare. What looks like a second CYC may be an OVF (SKD007).
                if second & 1 != 0 || payload[..2] == OVF {
                    break 'outcomes Exit::Unusual;
                }
                beat!(u64::from(byte >> 3) | u64::from(second) << 4, 'outcomes);
                at += 1 + usize::from(is_long);
                registers.after_cyc = at;
            } else if is_tip(byte) {
                let Some(form) = &IP_FORMS[usize::from(byte >> 5)] else { break 'outcomes Exit::Unusual };
                let target = form.expand(u64::from_le_bytes(*payload), registers.last_ip);
                while step!(usize::from(TO_TARGET), 'outcomes) != done {}
                (registers.last_ip, registers.beats_at_branch) = (target, beats);
                at += form.size;
                let Some(found) = targets.get(registers.view, target) else { break 'outcomes Exit::NoPlace };
                Place { block, map } = found;
            } else if !HAS_CYCLES && byte == MTC {
                beat!(u64::from(payload[0].wrapping_sub(registers.last_mtc).wrapping_sub(1)) + 1, 'outcomes);
                (registers.last_mtc, at) = (payload[0], at + 2);
            } else if byte == 0 {
                if HAS_CYCLES && registers.after_cyc == at {
                    registers.after_cyc += 1;
                }
                at += 1;
            } else {
                break 'outcomes Exit::Unusual;
            }
        }
    };
    if bits != done && bits != whole_bits {
        registers.beats_at_branch = beats;
    }
    returns.depth = depth;
    if let Some(last) = steps.finish().last() {
        registers.last_step = (last.start, last.outcomes);
    }
    ticks.finish();
    let (place, bits) = (Place { block, map }, bits as u8);
    *registers = Registers { at, place, bits, instructions, branches, beats, ..*registers };
    exit
}

/// An IP compression mode as arithmetic, since which one comes next cannot be foreseen.
struct IpForm {
    size: usize,
    from_payload: u64,
    from_last_ip: u64,
    from_sign: u64,
}

impl IpForm {
    const fn of(mode: IpMode) -> Option<Self> {
        let (all, none) = (Address(u64::MAX), Address::NONE);
        let from_payload = CompressedIp::new(mode, all).payload();
        let Some(kept) = CompressedIp::new(mode, none).expand(all) else { return None };
        Some(Self {
            size: 1 + mode.bytes(),
            from_payload,
            from_last_ip: kept.0,
            from_sign: !(from_payload | kept.0),
        })
    }

    #[inline]
    fn expand(&self, payload: u64, last_ip: Address) -> Address {
        let sign = ((payload << 16) as i64 >> 63) as u64;
        Address(payload & self.from_payload | last_ip.0 & self.from_last_ip | sign & self.from_sign)
    }
}

static IP_FORMS: [Option<IpForm>; 8] = [
    None,
    IpForm::of(IpMode::Update16),
    IpForm::of(IpMode::Update32),
    IpForm::of(IpMode::SignExtended48),
    IpForm::of(IpMode::Update48),
    None,
    IpForm::of(IpMode::Full),
    None,
];
