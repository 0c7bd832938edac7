//! The stacks that a process has left and may come back to, such as those of its fibers.
//!
//! It may hold stacks that are long gone, which only costs certainty. It must never lack one that is there, or
//! another would be taken for it. So a process has this only while all of its switches were seen.

use std::sync::Arc;

use rperf_flow::Address;

/// Equal stacks count once. Past either limit, the process is no longer followed across switches.
const MOST_STACKS: usize = 1 << 12;
const MOST_FRAMES: usize = 1 << 20;

/// Return addresses, oldest first. [`Address::NONE`] as the oldest stands for any frames.
pub(crate) type Parked = Arc<[Address]>;

#[derive(Clone, Debug, Default)]
pub(crate) struct ParkedStacks {
    /// Each with how many of it there can be.
    stacks: Vec<(Parked, usize)>,
    frames: usize,
}

impl ParkedStacks {
    /// False if there is no room.
    pub(crate) fn add(&mut self, stack: &Parked) -> bool {
        if let Some((_, count)) = self.stacks.iter_mut().find(|(known, _)| known == stack) {
            *count += 1;
            return true;
        }
        self.stacks.push((Arc::clone(stack), 1));
        self.frames += stack.len();
        self.stacks.len() <= MOST_STACKS && self.frames <= MOST_FRAMES
    }

    pub(crate) fn remove(&mut self, stack: &Parked) {
        let Some(index) = self.stacks.iter().position(|(known, _)| known == stack) else { return };
        self.stacks[index].1 -= 1;
        if self.stacks[index].1 == 0 {
            self.frames -= self.stacks.swap_remove(index).0.len();
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Parked> + Clone {
        self.stacks.iter().map(|(stack, _)| stack)
    }
}
