//! Every block that a trace has reached, disassembled once and linked to its successors.
//!
//! A block never changes, and a link, once set, stays and never leaves its region. So whatever has been worked out
//! from the graph holds for good, in every mapping of that region.

use std::hash::BuildHasher;
use std::sync::{Mutex, PoisonError};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{Address, Block, BlockId, Code, Context, Edge, Fault, InstructionSet, MapId, Mapping};

const SHARDS: usize = 64;

/// A block in one mapping, and so an address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct BlockRef {
    /// The block that starts there.
    pub block: BlockId,
    /// The mapping that holds it.
    pub map: MapId,
}

impl BlockRef {
    /// As one word, with the block in the low half, for loops that are short of registers.
    #[inline]
    pub const fn pack(self) -> u64 {
        (self.map.0 as u64) << 32 | self.block.0 as u64
    }

    /// The inverse of [`Self::pack`].
    #[inline]
    pub const fn unpack(word: u64) -> Self {
        Self { block: BlockId(word as u32), map: MapId((word >> 32) as u32) }
    }
}

/// Region, instruction set, and offset but for its lowest byte.
type Key = (u32, InstructionSet, u64);
/// The blocks of one key, each with that byte. New blocks mostly lie near each other, so their group is in the cache.
type Group = Vec<(u8, BlockId)>;

/// The blocks of one [`Code`]. It only grows, and any number of threads read and extend it at once.
#[derive(Debug)]
pub struct Graph {
    blocks: boxcar::Vec<Block>,
    by_start: [Mutex<FxHashMap<Key, Group>>; SHARDS],
}

impl Default for Graph {
    fn default() -> Self {
        Self { blocks: boxcar::Vec::new(), by_start: std::array::from_fn(|_| Mutex::default()) }
    }
}

impl Graph {
    /// How many blocks it holds.
    pub fn block_count(&self) -> usize {
        self.blocks.count()
    }

    /// The block that this graph gave `id` to.
    #[inline]
    pub fn block(&self, id: BlockId) -> &Block {
        &self.blocks[id.index()]
    }

    /// Calls `visit` for each block and its [region](Mapping::region), in no set order.
    pub fn for_each_block(&self, mut visit: impl FnMut(u32, &Block)) {
        for shard in &self.by_start {
            let known = shard.lock().unwrap_or_else(PoisonError::into_inner);
            for (&(region, ..), group) in known.iter() {
                group.iter().for_each(|&(_, id)| visit(region, self.block(id)));
            }
        }
    }

    /// The place of `address`, or why there is no code there.
    pub fn locate(
        &self,
        code: &dyn Code,
        context: Context,
        address: Address,
        set: InstructionSet,
    ) -> Result<BlockRef, Fault> {
        let map = code.find(context, address).ok_or(Fault::Unmapped)?;
        let mapping = code.mapping(map);
        if mapping.bytes.is_none() {
            return Err(Fault::MissingImage(map));
        }
        let block = self.find_or_read(&mapping, address.since(mapping.start), set);
        Ok(BlockRef { block: block.ok_or(Fault::Unreadable(map))?, map })
    }

    /// The block that an edge leads to, if it lies in the same mapping and in no hole. Any other needs [`Self::locate`].
    #[inline]
    pub fn follow(&self, code: &dyn Code, map: MapId, from: &Block, edge: Edge) -> Option<BlockId> {
        match from.link(edge) {
            BlockId::NONE => self.link(&code.mapping(map), from, edge),
            known => Some(known),
        }
    }

    #[cold]
    fn link(&self, mapping: &Mapping<'_>, from: &Block, edge: Edge) -> Option<BlockId> {
        let offset = Some(from.target_offset(edge)).filter(|&offset| offset < mapping.end_of_run(offset))?;
        let target = self.find_or_read(mapping, offset, from.set)?;
        from.set_link(edge, target);
        Some(target)
    }

    pub(crate) fn find_or_read(
        &self,
        mapping: &Mapping<'_>,
        offset: u64,
        set: InstructionSet,
    ) -> Option<BlockId> {
        let key = (mapping.region, set, offset >> 8);
        // The table takes its buckets from the low bits of the same hash and its tags from the top seven.
        let shard = &self.by_start[(FxBuildHasher.hash_one(key) >> 40) as usize % SHARDS];
        let mut known = shard.lock().unwrap_or_else(PoisonError::into_inner);
        let group = known.entry(key).or_default();
        if let Some(&(_, id)) = group.iter().find(|&&(low, _)| low == offset as u8) {
            return Some(id);
        }
        let block = Block::read(mapping.bytes?, mapping.end_of_run(offset), offset, set);
        let id = BlockId::from_index(self.blocks.push(block))?;
        group.push((offset as u8, id));
        Some(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::FixedCode;

    const SET: InstructionSet = InstructionSet::X86Bits64;

    #[test]
    fn an_edge_leads_to_the_block_at_its_address_and_stops_at_the_mapping() {
        // jz +1; nop; jmp +0x70
        let code = FixedCode::new([(Address(0x1000), &[0x74, 1, 0x90, 0xeb, 0x70][..])]);
        let graph = Graph::default();
        let locate = |address| graph.locate(&code, Context::default(), Address(address), SET);
        let (first, jump) = (locate(0x1000).unwrap(), locate(0x1003).unwrap());
        assert_eq!(graph.follow(&code, first.map, graph.block(first.block), Edge::Taken), Some(jump.block));
        assert_eq!(graph.follow(&code, jump.map, graph.block(jump.block), Edge::Taken), None);
        assert_eq!(locate(0x1005), Err(Fault::Unmapped));
    }

    #[test]
    fn neither_a_block_nor_a_link_leads_into_a_hole() {
        // nop; nop; nop; nop; jz back to the first
        let (bytes, holes) =
            (Some(&[0x90, 0x90, 0x90, 0x90, 0x74, 0xfa][..]), &[Address(0x1002)..Address(0x1004)]);
        let (graph, mapping) =
            (Graph::default(), Mapping { start: Address(0x1000), size: 6, region: 0, bytes, holes });
        let read = |offset| graph.block(graph.find_or_read(&mapping, offset, SET).unwrap());
        assert_eq!([0, 2, 4].map(|offset| read(offset).count), [2, 1, 1]);
        assert_eq!(graph.link(&mapping, read(0), Edge::Next), None);
        assert_eq!(graph.link(&mapping, read(4), Edge::Taken), graph.find_or_read(&mapping, 0, SET));
    }
}
