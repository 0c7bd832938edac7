//! The code that the running thread sees.

use rperf_flow::{
    Address, BlockId, BlockRef, Code, Context, Fault, Graph, InstructionSet, MapId, Mapping, Ticks,
};

use crate::{Identity, Threads};

const INDEX_BITS: u32 = 13;

#[derive(Clone, Copy, Debug, Default)]
struct Slot {
    address: Address,
    /// The address space and the exception level. Zero matches none.
    scope: u64,
    /// Its block is [`BlockId::NONE`] until the instruction set is known.
    place: BlockRef,
    set: InstructionSet,
}

/// A direct-mapped cache of the blocks of addresses.
#[derive(Debug)]
pub(crate) struct BlockCache(Vec<Slot>);

impl Default for BlockCache {
    fn default() -> Self {
        Self(vec![Slot::default(); 1 << INDEX_BITS])
    }
}

#[inline]
fn index(address: Address, scope: u64) -> usize {
    (((address.0 ^ scope) as u32).wrapping_mul(0x9e37_79b1) >> (32 - INDEX_BITS)) as usize
}

/// Code in which the mapping of the address in question has already been found.
struct Found<'a>(&'a dyn Code, MapId);

impl Code for Found<'_> {
    fn find(&self, _: Context, _: Address) -> Option<MapId> {
        Some(self.1)
    }

    fn mapping(&self, map: MapId) -> Mapping<'_> {
        self.0.mapping(map)
    }
}

/// Finds blocks and bytes for the context that the trace gave last.
pub(crate) struct CodeView<'a> {
    pub graph: &'a Graph,
    pub code: &'a dyn Code,
    threads: &'a dyn Threads,
    blocks: &'a mut BlockCache,
    pub context: Context,
    level: Option<u8>,
    scope: u64,
    /// The mapping that was read last, with its start and its bytes.
    open: (Option<MapId>, Address, &'a [u8]),
    last_read: Address,
}

impl<'a> CodeView<'a> {
    pub(crate) fn new(
        graph: &'a Graph,
        code: &'a dyn Code,
        threads: &'a dyn Threads,
        blocks: &'a mut BlockCache,
    ) -> Self {
        let (context, open) = (Context::default(), (None, Address::NONE, &[][..]));
        let mut view = Self {
            graph,
            code,
            threads,
            blocks,
            context,
            level: None,
            scope: 0,
            open,
            last_read: Address::NONE,
        };
        view.enter(Identity::default(), 0);
        view
    }

    pub(crate) fn enter(&mut self, identity: Identity, time: Ticks) {
        (self.context, self.level) = (self.threads.context(identity, time), identity.level);
        self.scope =
            u64::from(self.context.space.0) << 16 | identity.level.map_or(1, |level| u64::from(level) + 2);
        self.open = (None, Address::NONE, &[]);
    }

    #[inline]
    fn slot(&mut self, address: Address) -> Option<&mut Slot> {
        let slot = &mut self.blocks.0[index(address, self.scope)];
        if slot.address != address || slot.scope != self.scope {
            let place =
                BlockRef { map: self.threads.find(self.context, self.level, address)?, block: BlockId::NONE };
            *slot = Slot { address, scope: self.scope, place, set: InstructionSet::A64 };
        }
        Some(slot)
    }

    /// The place of an address that holds an instruction, or why it holds none.
    #[inline]
    pub(crate) fn place(&mut self, address: Address, set: InstructionSet) -> Result<BlockRef, Fault> {
        let (graph, code, context) = (self.graph, self.code, self.context);
        let slot = self.slot(address).ok_or(Fault::Unmapped)?;
        if slot.place.block == BlockId::NONE || slot.set != set {
            let place = graph.locate(&Found(code, slot.place.map), context, address, set)?;
            if graph.block(place.block).count == 0 {
                return Err(Fault::Unreadable(place.map));
            }
            (slot.place, slot.set) = (place, set);
        }
        Ok(slot.place)
    }

    /// The place of A64 code, if [`Self::place`] has lately found it.
    #[inline]
    pub(crate) fn recent_place(&self, address: Address) -> Option<BlockRef> {
        let slot = self.blocks.0.get(index(address, self.scope))?;
        let is_known = slot.place.block != BlockId::NONE && slot.set == InstructionSet::A64;
        (slot.address == address && slot.scope == self.scope && is_known).then_some(slot.place)
    }

    /// The address of a place.
    pub(crate) fn address(&self, place: BlockRef) -> Address {
        self.graph.block(place.block).start(self.code.mapping(place.map).start)
    }

    /// The four bytes at an address, as a little-endian number.
    #[inline]
    pub(crate) fn word(&mut self, address: Address) -> Option<u32> {
        let follows_on = address.since(std::mem::replace(&mut self.last_read, address)) <= 4;
        follows_on.then(|| self.open_word(address)).flatten().or_else(|| self.find_word(address))
    }

    #[inline]
    fn open_word(&self, address: Address) -> Option<u32> {
        let (_, start, bytes) = self.open;
        bytes
            .get(usize::try_from(address.since(start)).ok()?..)?
            .first_chunk()
            .copied()
            .map(u32::from_le_bytes)
    }

    fn find_word(&mut self, address: Address) -> Option<u32> {
        let map = self.slot(address)?.place.map;
        if self.open.0 != Some(map) {
            let Mapping { start, size, bytes, .. } = self.code.mapping(map);
            let bytes = bytes.unwrap_or_default();
            self.open = (Some(map), start, &bytes[..size.min(bytes.len() as u64) as usize]);
        }
        self.open_word(address)
    }

    /// Why there is no instruction at an address.
    pub(crate) fn fault(&mut self, address: Address) -> Fault {
        match self.slot(address).map(|slot| slot.place.map) {
            None => Fault::Unmapped,
            Some(map) if self.code.mapping(map).bytes.is_none() => Fault::MissingImage(map),
            Some(map) => Fault::Unreadable(map),
        }
    }
}
