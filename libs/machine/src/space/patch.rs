//! Code that the kernel has written over.

use std::sync::OnceLock;

use rperf_flow::{Address, FileOffset};
use rustc_hash::FxHashMap;

use crate::{Image, ImageId, Map, Missing};

/// Code is patched in aligned lines of so many bytes, so that a poke leaves all other maps as they are.
pub(super) const LINE: u64 = 64;
/// How far the last instruction of a line can reach into the next.
pub(super) const OVERHANG: u64 = 15;

/// One state of a line, or of the part of it that a map covers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Patch {
    start: Address,
    image: ImageId,
    offset: FileOffset,
    written: [Option<u8>; (LINE + OVERHANG) as usize],
}

/// All states of all lines. One that comes again, as when a static key is switched back, keeps its number.
#[derive(Debug, Default)]
pub(crate) struct Patches {
    states: Vec<(Patch, OnceLock<Box<[u8]>>)>,
    versions: FxHashMap<Patch, u32>,
}

impl Patches {
    /// What `map`, which lies within one line, becomes when `bytes` are written at `address`.
    pub(super) fn write(&mut self, map: Map, address: Address, bytes: &[u8]) -> Map {
        let fresh = || Patch { start: map.start, image: map.image, offset: map.offset, written: [None; _] };
        let mut patch = self.state(&map).map_or_else(fresh, |(patch, _)| patch.clone());
        for (byte, index) in patch.written.iter_mut().zip(0..) {
            let new =
                usize::try_from(patch.start.plus(index).since(address)).ok().and_then(|at| bytes.get(at));
            *byte = new.copied().or(*byte);
        }
        let version = *self.versions.entry(patch).or_insert_with_key(|patch| {
            self.states.push((patch.clone(), OnceLock::new()));
            self.states.len() as u32
        });
        Map { version, ..map }
    }

    /// The code from the start of `map`, which shows `image`.
    pub fn code<'a>(&'a self, map: &Map, image: &'a Image) -> Result<&'a [u8], &'a Missing> {
        let from = |bytes: &'a [u8], offset: u64| {
            usize::try_from(offset).ok().and_then(|offset| bytes.get(offset..)).unwrap_or_default()
        };
        let Some((patch, code)) = self.state(map) else { return Ok(from(image.bytes()?, map.offset.0)) };
        let original = match image.bytes() {
            // Trampolines are recorded by the pokes that write them into fresh memory.
            Err(Missing::Kernel) => &[0; (LINE + OVERHANG) as usize],
            bytes => from(bytes?, patch.offset.0),
        };
        let merged =
            patch.written.iter().enumerate().map_while(|(at, byte)| byte.or(original.get(at).copied()));
        Ok(from(code.get_or_init(|| merged.collect()), map.start.since(patch.start)))
    }

    fn state(&self, map: &Map) -> Option<&(Patch, OnceLock<Box<[u8]>>)> {
        self.states.get(map.version.checked_sub(1)? as usize)
    }
}
