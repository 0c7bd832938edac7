//! Lets the workers load the symbols of several binaries at once. Left alone, all would wait for the same one.

use rperf_flow::Address;
use rperf_machine::{ImageId, Moment, When};
use rperf_perf_data::RecordType;
use rustc_hash::FxHashSet;

use super::batch::{Batch, Item};
use crate::recording::Recording;

/// Few binaries are met later, and looking for them costs the serial step.
const MOST_BATCHES: usize = 8;

/// Picks the first recorded sample in each binary, to be rendered ahead of its turn.
#[derive(Default)]
pub(super) struct Rehearsal {
    batches: usize,
    met: FxHashSet<ImageId>,
}

impl Rehearsal {
    /// Those in the next batch, each as a batch of its own.
    pub(super) fn pick<'r>(&mut self, recording: &'r Recording, batch: &Batch<'_>) -> Vec<Batch<'r>> {
        let (machine, mut picked) = (recording.machine(), Vec::new());
        self.batches += 1;
        if self.batches > MOST_BATCHES {
            return picked;
        }
        batch.for_each_record(|item| {
            if let Item::Record(recorded) = item
                && recorded.record.kind() == RecordType::SAMPLE
                && let Ok(sample) = recorded.record.sample()
                && let (ip, at) = (Address(sample.ip), Moment(recorded.context.moment))
                && let Some(map) =
                    machine.find_map(recorded.context.thread, recorded.mode(), ip, When::Exactly(at))
                && self.met.insert(machine.map(map).image)
            {
                picked.push_mut(Batch::new(recording)).push_record(&recorded.record, at, None);
            }
        });
        picked
    }
}
