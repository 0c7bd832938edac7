//! Remembers which functions were inlined at an address, as reading that from debug information is slow.

use rperf_flow::{Address, MapId};
use rperf_thread_stack::FunctionId;
use rustc_hash::FxHashMap;

use super::Recording;

/// When this many addresses are held, all are forgotten. Their chains stay.
const MOST_ADDRESSES: usize = 1 << 18;

/// Functions that were inlined into one another. Those of one [`InlinedChains`] are equal if their functions are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct InlinedChain {
    start: u32,
    end: u32,
}

#[derive(Default)]
pub(super) struct InlinedChains {
    by_place: FxHashMap<(u32, u64), InlinedChain>,
    by_functions: FxHashMap<Box<[FunctionId]>, InlinedChain>,
    all: Vec<FunctionId>,
}

impl InlinedChains {
    pub(super) fn at(&mut self, recording: &Recording, map: MapId, address: Address) -> InlinedChain {
        let Self { by_place, by_functions, all } = self;
        if by_place.len() >= MOST_ADDRESSES {
            by_place.clear();
        }
        *by_place.entry(recording.place_in_code(map, address)).or_insert_with(|| {
            *by_functions.entry(recording.inlined_functions(map, address)).or_insert_with_key(|functions| {
                let start = if functions.is_empty() { 0 } else { all.len() as u32 };
                all.extend_from_slice(functions);
                InlinedChain { start, end: start + functions.len() as u32 }
            })
        })
    }

    /// The outermost first.
    #[inline]
    pub(super) fn functions(&self, chain: InlinedChain) -> &[FunctionId] {
        &self.all[chain.start as usize..chain.end as usize]
    }
}
