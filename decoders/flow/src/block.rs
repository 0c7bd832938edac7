//! A basic block: a run of instructions that ends at its first branch.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::{Address, BranchFlags, Instruction, InstructionSet, StackHints, Transfer};

/// How many instructions after a block count toward its hints.
const LOOK_AHEAD: usize = 8;

/// Names a block of one [`Graph`](crate::Graph).
///
/// Ids are scattered over their [`Self::BITS`] bits, so that a table can be indexed by one without hashing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BlockId(pub u32);

impl BlockId {
    /// No block.
    pub const NONE: Self = Self(0);
    /// How many low bits an id uses.
    pub const BITS: u32 = 24;

    const MASK: u32 = (1 << Self::BITS) - 1;
    const SCATTER: u32 = 0x9e_3779;
    /// The inverse of `SCATTER` in arithmetic of `BITS` bits.
    const GATHER: u32 = 0xb3_82c9;

    pub(crate) fn from_index(index: usize) -> Option<Self> {
        let number = u32::try_from(index + 1).ok().filter(|&number| number <= Self::MASK)?;
        Some(Self::of_number(number))
    }

    #[inline]
    pub(crate) fn index(self) -> usize {
        (self.number() as usize).wrapping_sub(1)
    }

    /// Counts the blocks from 1, in the order in which they were first reached. [`Self::NONE`] has 0.
    #[inline]
    pub const fn number(self) -> u32 {
        self.0.wrapping_mul(Self::GATHER) & Self::MASK
    }

    /// The inverse of [`Self::number`].
    #[inline]
    pub const fn of_number(number: u32) -> Self {
        Self(number.wrapping_mul(Self::SCATTER) & Self::MASK)
    }
}

/// One of the two ways out of a block that the code alone names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edge {
    /// To the instruction after the block.
    Next,
    /// To the fixed target of its branch.
    Taken,
}

/// Up to [`Self::MAX_INSTRUCTIONS`] instructions, of which only the last may branch.
///
/// A block knows its place in a region, not its address, so every process that maps the region shares it.
#[derive(Debug)]
pub struct Block {
    offset: u64,
    /// Four bits for each instruction, the first one lowest.
    lengths: u64,
    displacement: i32,
    links: [AtomicU32; 2],
    /// The flags of a sample for its last instruction.
    pub flags: BranchFlags,
    /// What its last instruction does.
    pub transfer: Transfer,
    /// How its bytes were read.
    pub set: InstructionSet,
    /// How many instructions it has. Zero says that there is no instruction at its start.
    pub count: u8,
    size: u8,
    /// What it may do to a call stack, beyond its transfer.
    pub hints: StackHints,
}

impl Block {
    /// A longer straight run goes on in the next block.
    pub const MAX_INSTRUCTIONS: u8 = 16;

    /// Reads the block at `offset` in a region of `size` bytes. Its last instruction may reach past them.
    pub(crate) fn read(bytes: &[u8], size: u64, offset: u64, set: InstructionSet) -> Self {
        let mut block = Self {
            offset,
            lengths: 0,
            displacement: 0,
            links: Default::default(),
            flags: BranchFlags::empty(),
            transfer: Transfer::None,
            set,
            count: 0,
            size: 0,
            hints: StackHints::empty(),
        };
        let rest = usize::try_from(offset).ok().and_then(|offset| bytes.get(offset..)).unwrap_or_default();
        let (mut instructions, mut last, mut copies_stack_pointer) = (set.instructions(rest), None, false);
        for instruction in instructions.by_ref().take(Self::MAX_INSTRUCTIONS.into()) {
            (last, copies_stack_pointer) =
                (Some(instruction), copies_stack_pointer | instruction.copies_stack_pointer);
            block.lengths |= u64::from(instruction.length) << (4 * block.count);
            block.count += 1;
            block.size += instruction.length;
            (block.transfer, block.flags) = (instruction.transfer, instruction.flags);
            block.displacement = instruction.displacement;
            if block.transfer != Transfer::None || offset + u64::from(block.size) >= size {
                break;
            }
        }
        let Some(last) = last else { return block };
        // An idiom that the end of a long block cuts in two is still seen.
        let is_straight = |next: &Instruction| next.transfer == Transfer::None;
        let mut count = usize::from(block.count);
        for next in instructions
            .take(if last.transfer == Transfer::None { LOOK_AHEAD } else { 0 })
            .take_while(is_straight)
        {
            (count, copies_stack_pointer) = (count + 1, copies_stack_pointer | next.copies_stack_pointer);
        }
        if copies_stack_pointer || last.transfer == Transfer::IndirectJump {
            block.hints = StackHints::of_run(set, rest, count, last);
        }
        if last.transfer == Transfer::Call {
            let end = offset as usize + usize::from(block.size);
            block.hints |= StackHints::of_call(set, bytes, end, last.displacement);
        }
        block
    }

    /// Its address in a mapping that starts at `base`.
    #[inline]
    pub fn start(&self, base: Address) -> Address {
        base.plus(self.offset)
    }

    /// The length of instruction number `index`.
    #[inline]
    pub fn length(&self, index: u8) -> u8 {
        (self.lengths >> (4 * index)) as u8 & 15
    }

    /// The address of instruction number `index`.
    #[inline]
    pub fn instruction(&self, base: Address, index: u8) -> Address {
        self.start(base).plus((0..index).map(|earlier| u64::from(self.length(earlier))).sum())
    }

    /// The address and length of its last instruction. The block must not be empty.
    #[inline]
    pub fn last(&self, base: Address) -> (Address, u8) {
        let length = self.length(self.count - 1);
        (self.start(base).plus((self.size - length).into()), length)
    }

    /// The number of the instruction that starts at `address`.
    pub fn index_of(&self, base: Address, address: Address) -> Option<u8> {
        let wanted = address.since(self.start(base));
        let mut offset = 0;
        (0..self.count).find(|&index| {
            let found = offset == wanted;
            offset += u64::from(self.length(index));
            found
        })
    }

    /// Where an edge leads.
    #[inline]
    pub fn target(&self, base: Address, edge: Edge) -> Address {
        self.set.wrap(base.plus(self.target_offset(edge)))
    }

    #[inline]
    pub(crate) fn target_offset(&self, edge: Edge) -> u64 {
        let end = self.offset.wrapping_add(self.size.into());
        match edge {
            Edge::Next => end,
            Edge::Taken => end.wrapping_add_signed(self.displacement.into()),
        }
    }

    #[inline]
    pub(crate) fn link(&self, edge: Edge) -> BlockId {
        BlockId(self.links[edge as usize].load(Ordering::Acquire))
    }

    pub(crate) fn set_link(&self, edge: Edge, target: BlockId) {
        self.links[edge as usize].store(target.0, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_lead_back_to_their_index_and_are_never_none() {
        for index in [0, 1, 77, 65_536, (1 << BlockId::BITS) - 2] {
            let id = BlockId::from_index(index).unwrap();
            assert_eq!((id.index(), id == BlockId::NONE), (index, false));
        }
        assert_eq!(BlockId::from_index((1 << BlockId::BITS) - 1), None);
    }

    #[test]
    fn a_block_ends_at_its_branch() {
        // nop; mov eax, 1; jz -8; nop
        let code = [0xcc, 0x90, 0xb8, 1, 0, 0, 0, 0x74, 0xf8, 0x90];
        let (block, base) = (Block::read(&code, 10, 1, InstructionSet::X86Bits64), Address(0x1000));
        assert_eq!((block.count, block.transfer), (3, Transfer::Conditional));
        assert_eq!(block.last(base), (Address(0x1007), 2));
        assert_eq!(block.target(base, Edge::Taken), Address(0x1001));
        assert_eq!(block.target(base, Edge::Next), Address(0x1009));
        assert_eq!(block.index_of(base, Address(0x1002)), Some(1));
        assert_eq!(block.index_of(base, Address(0x1003)), None);
    }

    #[test]
    fn a_block_ends_with_its_region() {
        let block = Block::read(&[0x90; 8], 3, 0, InstructionSet::X86Bits64);
        assert_eq!((block.count, block.transfer), (3, Transfer::None));
    }
}
