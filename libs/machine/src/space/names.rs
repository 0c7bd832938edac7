//! One id for a state of a process, a state of the kernel, and whether a guest runs.

use std::sync::{Mutex, PoisonError};

use rperf_flow::SpaceId;
use rustc_hash::FxHashMap;

const GUEST: u32 = 1 << 31;
const COMBINED: u32 = 1 << 30;
const KERNEL_ALONE: u32 = 1 << 29;

/// Most pairs of a process's state and a kernel's epoch never come up, so each gets its id when it does.
#[derive(Debug, Default)]
pub(crate) struct SpaceNames(Mutex<FxHashMap<(SpaceId, u32), u32>>);

impl SpaceNames {
    pub fn combine(&self, process: SpaceId, epoch: u32) -> SpaceId {
        if epoch == 0 {
            return process;
        }
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let next = known.len() as u32;
        SpaceId(COMBINED | *known.entry((process, epoch)).or_insert(next))
    }

    pub fn kernel_alone(epoch: u32) -> SpaceId {
        SpaceId(KERNEL_ALONE | epoch)
    }

    pub fn guest(host: SpaceId) -> SpaceId {
        SpaceId(host.0 | GUEST)
    }

    pub fn is_guest(space: SpaceId) -> bool {
        space.0 & GUEST != 0
    }
}
