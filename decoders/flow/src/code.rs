//! How a decoder learns what was running and reads its code, without opening a file.

use std::ops::Range;

use crate::{Address, MapId, SpaceId, ThreadId, TraceOffset};

/// A reading of the trace's own clock, such as the x86 time stamp counter. Zero means unknown.
pub type Ticks = u64;

/// Who ran a stretch of trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Context {
    /// The thread, if it is known.
    pub thread: Option<ThreadId>,
    /// The state of its address space.
    pub space: SpaceId,
    /// Means something only to the [`Code`] that made it. It is the same wherever in the stretch it
    /// was asked for, so that two decoders that meet there agree.
    pub moment: u64,
}

/// A mapping as a decoder sees it.
#[derive(Clone, Copy, Debug)]
pub struct Mapping<'code> {
    /// The address of its first byte.
    pub start: Address,
    /// Its length in the address space.
    pub size: u64,
    /// Equal for mappings that show the same bytes, at whatever address. They share their blocks.
    pub region: u32,
    /// The bytes from `start` on, or `None` if the image is missing. They may be fewer or more than `size`.
    pub bytes: Option<&'code [u8]>,
    /// The parts that another mapping covers at some time, such as patched lines of the kernel. They are in order,
    /// and apart. Only [`Code::find`] tells what is there now, so no block and no link leads into one.
    pub holes: &'code [Range<Address>],
}

impl Mapping<'_> {
    /// The offset up to which code can run on from `offset`; `offset` itself if that is in a hole.
    pub fn end_of_run(&self, offset: u64) -> u64 {
        let address = self.start.plus(offset);
        let next = self.holes.get(self.holes.partition_point(|hole| hole.end <= address));
        next.map_or(self.size, |hole| hole.start.max(address).since(self.start).min(self.size))
    }
}

/// The code of a traced machine.
pub trait Code: Sync {
    /// The mapping that holds `address`. The answer depends on `context.space` and `address` alone.
    fn find(&self, context: Context, address: Address) -> Option<MapId>;

    /// Describes a mapping that [`Self::find`] returned.
    fn mapping(&self, map: MapId) -> Mapping<'_>;

    /// [`Mapping::start`] alone.
    fn start(&self, map: MapId) -> Address {
        self.mapping(map).start
    }

    /// As [`Self::find`], and whether every address of that mapping is sure to give the same answer.
    fn find_whole(&self, context: Context, address: Address) -> Option<(MapId, bool)> {
        Some((self.find(context, address)?, false))
    }

    /// Stands for `context.space` at addresses with the top bit set. Processes that share a kernel share this.
    fn upper_space(&self, context: Context) -> SpaceId {
        context.space
    }
}

/// Who ran on the CPU that one stream of trace comes from.
pub trait Schedule: Sync {
    /// The context at a time or, in a trace without time, at an offset; and the time at which it ends.
    fn context(&self, time: Ticks, offset: TraceOffset) -> (Context, Ticks);

    /// When, after `time`, another thread gets the CPU.
    fn next_switch(&self, _time: Ticks) -> Ticks {
        Ticks::MAX
    }

    /// The context of the guest that a host's thread runs.
    fn guest(&self, host: Context) -> Context {
        host
    }
}

/// Code at fixed addresses, run by an unknown thread: enough to decode bare trace bytes.
#[derive(Clone, Debug, Default)]
pub struct FixedCode<'code> {
    images: Vec<(Address, &'code [u8])>,
}

impl<'code> FixedCode<'code> {
    /// Places each image at its address. Where two overlap, the first wins.
    pub fn new(images: impl IntoIterator<Item = (Address, &'code [u8])>) -> Self {
        Self { images: images.into_iter().collect() }
    }
}

impl Code for FixedCode<'_> {
    fn find(&self, _: Context, address: Address) -> Option<MapId> {
        let holds = |&(start, bytes): &(Address, &[u8])| address.since(start) < bytes.len() as u64;
        self.images.iter().position(holds).map(|index| MapId(index as u32))
    }

    fn mapping(&self, map: MapId) -> Mapping<'_> {
        let (start, bytes) = self.images[map.0 as usize];
        Mapping { start, size: bytes.len() as u64, region: map.0, bytes: Some(bytes), holes: &[] }
    }
}

impl Schedule for FixedCode<'_> {
    fn context(&self, _: Ticks, _: TraceOffset) -> (Context, Ticks) {
        (Context::default(), Ticks::MAX)
    }
}
