//! The code that the running thread sees.

use rperf_flow::{
    Address, BlockCache, BlockRef, Code, Context, Fault, Graph, InstructionSet, MapId, Mapping, Ticks, View,
};

use crate::{Identity, Threads};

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
    pub blocks: &'a mut BlockCache,
    pub context: Context,
    level: Option<u8>,
    /// The instruction set of the block that was asked for last.
    set: InstructionSet,
    /// The mapping that was read last, unless it has holes; its start; and its bytes up to the next hole.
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
            set: InstructionSet::A64,
            open,
            last_read: Address::NONE,
        };
        view.enter(Identity::default(), 0);
        view
    }

    pub(crate) fn enter(&mut self, identity: Identity, time: Ticks) {
        (self.context, self.level) = (self.threads.context(identity, time), identity.level);
        self.open = (None, Address::NONE, &[]);
    }

    #[inline]
    pub(crate) fn key(&self, set: InstructionSet) -> View {
        View::new(self.context.space, Some(set)).at_level(self.level)
    }

    /// The basic block at an address, or why there is no instruction.
    #[inline]
    pub(crate) fn place(&mut self, address: Address, set: InstructionSet) -> Result<BlockRef, Fault> {
        let Self { graph, code, threads, context, level, .. } = *self;
        self.set = set;
        self.blocks.get_or_locate(self.key(set), address, || {
            let map = threads.find(context, level, address).ok_or(Fault::Unmapped)?;
            let place = graph.locate(&Found(code, map), context, address, set)?;
            if graph.block(place.block).count == 0 { Err(Fault::Unreadable(map)) } else { Ok(place) }
        })
    }

    fn map(&self, address: Address) -> Option<MapId> {
        let known = self.blocks.get(self.key(self.set), address).map(|place| place.map);
        known.or_else(|| self.threads.find(self.context, self.level, address))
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
        let map = self.map(address)?;
        if self.open.0 != Some(map) {
            let mapping = self.code.mapping(map);
            let (bytes, offset) = (mapping.bytes.unwrap_or_default(), address.since(mapping.start));
            let end = mapping.end_of_run(offset).max(offset.saturating_add(4)).min(mapping.size);
            // Beyond a hole, the same mapping needs another end.
            let whole = Some(map).filter(|_| mapping.holes.is_empty());
            self.open = (whole, mapping.start, &bytes[..end.min(bytes.len() as u64) as usize]);
        }
        self.open_word(address)
    }

    /// Why there is no instruction at an address.
    pub(crate) fn fault(&self, address: Address) -> Fault {
        match self.map(address) {
            None => Fault::Unmapped,
            Some(map) if self.code.mapping(map).bytes.is_none() => Fault::MissingImage(map),
            Some(map) => Fault::Unreadable(map),
        }
    }
}
