//! Remembers where a basic block and a packet's atoms lead, so that many branches cost one lookup.
//!
//! An entry depends on the code alone, so it holds in every process and is never invalidated.

use rperf_flow::{
    Address, Block, BlockId, BlockRef, Code, DirectMapped, Edge, Graph, MapId, Step, Summary, Transfer,
};

use super::atoms::Atoms;
use super::waypoint::Waypoint;
use crate::path::{CodeView, may_have_condition};

pub(super) const ENTRIES: usize = 1 << 16;
/// Keeps a step's count far inside 16 bits.
const MOST_INSTRUCTIONS: u16 = 1024;
/// A step's outcomes with room for no other.
const FULL_OUTCOMES: u8 = 0x80;

/// What a [`Step`] does, in any mapping of its region. It ends with an instruction that has an atom.
#[derive(Clone, Copy, Debug)]
#[repr(align(16))]
pub(crate) struct Entry {
    /// With the entry's index, this also tells the atoms.
    start: BlockId,
    /// Where it leads, or [`BlockId::NONE`] if an address packet or the return stack says that.
    pub next: BlockId,
    /// The step's open call, with its outcomes in the byte that a block's id leaves free.
    call_and_outcomes: u32,
    pub instructions: u16,
    /// What is left for the next step.
    pub(super) rest: Atoms,
    pub summary: Summary,
}

impl Default for Entry {
    /// No block has its start.
    fn default() -> Self {
        Self {
            start: BlockId(u32::MAX),
            next: BlockId::NONE,
            call_and_outcomes: 0,
            instructions: 0,
            rest: Atoms::NONE,
            summary: Summary::default(),
        }
    }
}

impl Entry {
    /// The block that the call which it leaves open will return to, or [`BlockId::NONE`].
    #[inline]
    pub(super) fn open_call(&self) -> BlockId {
        BlockId(self.call_and_outcomes & ((1 << BlockId::BITS) - 1))
    }

    #[inline]
    pub(super) fn step(&self, map: MapId) -> Step {
        Step {
            start: BlockRef { block: self.start, map },
            open_call: self.open_call(),
            instructions: self.instructions,
            outcomes: (self.call_and_outcomes >> BlockId::BITS) as u8,
            summary: self.summary,
        }
    }
}

pub(crate) type StepCache = DirectMapped<Entry, ENTRIES>;

/// Block ids are already scattered, so they need no hashing.
#[inline]
fn index(block: BlockId, atoms: Atoms) -> usize {
    (block.0 as usize ^ usize::from(atoms.0)) % ENTRIES
}

#[inline]
pub(super) fn lookup(cache: &[Entry; ENTRIES], block: BlockId, atoms: Atoms) -> Option<&Entry> {
    Some(&cache[index(block, atoms)]).filter(|entry| entry.start == block)
}

/// Makes sure that `cache` has the entry for `atoms` at `start`, unless the first of them needs the slow path.
pub(super) fn learn(cache: &mut StepCache, view: &CodeView<'_>, start: BlockRef, atoms: Atoms) -> bool {
    lookup(cache, start.block, atoms).is_some()
        || plan(view.graph, view.code, start, atoms)
            .map(|entry| cache[index(start.block, atoms)] = entry)
            .is_some()
}

/// The longest step from `start` that `atoms` allow.
fn plan(graph: &Graph, code: &dyn Code, start: BlockRef, mut atoms: Atoms) -> Option<Entry> {
    let mapping = code.mapping(start.map);
    let bytes = mapping.bytes?;
    let bytes = &bytes[..mapping.size.min(bytes.len() as u64) as usize];
    let mut step = Step { start, outcomes: 1, ..Step::default() };
    let (mut next, mut longest) = (start.block, None);
    // Goes through one more block, if the step can hold it.
    let mut extend = || {
        let block = Some(graph.block(next)).filter(|block| is_plain(block, bytes))?;
        let follow = |edge| graph.follow(code, start.map, block, edge);
        let has_atom = block.transfer != Transfer::None;
        let is_taken = has_atom && atoms.pop()?;
        let (has_open_call, is_last) = (step.open_call != BlockId::NONE, atoms == Atoms::NONE);
        next = match block.transfer {
            Transfer::None => follow(Edge::Next)?,
            Transfer::Conditional if step.outcomes < FULL_OUTCOMES => {
                step.outcomes = step.outcomes << 1 | u8::from(is_taken);
                follow(if is_taken { Edge::Taken } else { Edge::Next })?
            }
            Transfer::Jump if is_taken => follow(Edge::Taken)?,
            Transfer::Call if is_taken && !has_open_call => follow(Edge::Taken)?,
            Transfer::IndirectJump if is_taken => BlockId::NONE,
            Transfer::IndirectCall | Transfer::Return if is_taken && !has_open_call => BlockId::NONE,
            _ => return None,
        };
        if matches!(block.transfer, Transfer::Call | Transfer::IndirectCall) {
            step.open_call = follow(Edge::Next)?;
        }
        step.instructions += u16::from(block.count);
        step.summary = step.summary.with(block, is_taken, block.transfer == Transfer::Return);
        if has_atom {
            longest = Some(Entry {
                start: start.block,
                next,
                call_and_outcomes: step.open_call.0 | u32::from(step.outcomes) << BlockId::BITS,
                instructions: step.instructions,
                rest: atoms,
                summary: step.summary,
            });
        }
        (!is_last
            && next != BlockId::NONE
            && step.instructions < MOST_INSTRUCTIONS
            && step.summary.branches() < Summary::MAX_BRANCHES)
            .then_some(())
    };
    while extend().is_some() {}
    longest
}

/// Whether a block's branch has an atom and no hidden condition, and no other of its instructions can have an atom.
fn is_plain(block: &Block, bytes: &[u8]) -> bool {
    let read = |offset: Address| {
        bytes.get(usize::try_from(offset.0).ok()?..)?.first_chunk().copied().map(u32::from_le_bytes)
    };
    let is_plain = |index| {
        let offset = block.instruction(Address(0), index);
        let is_branch = index + 1 == block.count && block.transfer != Transfer::None;
        match read(offset) {
            // Zeros are no instruction, which the slow path may have to tell.
            None | Some(..=0xffff) => false,
            _ if is_branch
                && block.transfer == Transfer::Jump
                && may_have_condition(offset, block.set, read) =>
            {
                false
            }
            Some(word) => {
                Waypoint::of(word, block.set).map_or(!is_branch, |found| is_branch && found.is_branch())
            }
        }
    };
    block.count > 0 && (0..block.count).all(is_plain)
}
