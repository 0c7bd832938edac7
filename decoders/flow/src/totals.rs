//! Counts over a stretch of trace.

use std::collections::BTreeMap;

use crate::{Address, Fault, TraceOffset};

/// What all the gaps with one cause cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Loss {
    /// How often decoding stopped.
    pub gaps: u64,
    /// The trace bytes that were passed over before it went on.
    pub bytes: u64,
    /// Where in the code the first gap starts.
    pub first_address: Address,
    /// Where in its stream the first gap starts.
    pub first_offset: TraceOffset,
}

/// What a stretch of trace held.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Instructions that ran.
    pub instructions: u64,
    /// Taken branches that are [ordinary](crate::BranchFlags::is_ordinary).
    pub taken_branches: u64,
    /// What could not be decoded, by cause.
    pub losses: BTreeMap<Fault, Loss>,
}

impl Totals {
    /// Counts `loss` under its cause, keeping the place of the first gap.
    pub fn lose(&mut self, fault: Fault, loss: Loss) {
        let total = self.losses.entry(fault).or_default();
        if total.gaps == 0 {
            (total.first_address, total.first_offset) = (loss.first_address, loss.first_offset);
        }
        total.gaps += loss.gaps;
        total.bytes += loss.bytes;
    }

    /// Adds the totals of a later stretch.
    pub fn add(&mut self, later: &Self) {
        self.instructions += later.instructions;
        self.taken_branches += later.taken_branches;
        for (&fault, &loss) in &later.losses {
            self.lose(fault, loss);
        }
    }
}
