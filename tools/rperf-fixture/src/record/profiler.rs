//! A simulated Arm SPE. Its addresses and branches are the program's own; loads, stores and their fates are made up.

use rperf_arm_spe::{Events, Operation, Record};
use rperf_flow::Address;

use super::block::{Block, Ending};
use super::units::{Exit, Unit};
use crate::random::Dice;

/// The events and the data source of a load, by how far it goes.
const DEPTHS: [(Events, u16); 5] = [
    (Events::empty(), 0),
    (Events::L1D_REFILL, 8),
    (Events::L1D_REFILL.union(Events::LLC_ACCESS), 11),
    (Events::L1D_REFILL.union(Events::LLC_ACCESS).union(Events::LLC_MISS).union(Events::TLB_WALK), 14),
    (Events::L1D_REFILL.union(Events::REMOTE_ACCESS), 13),
];

pub struct Profiler {
    period: u64,
    is_timed: bool,
    dice: Dice,
    /// The instructions before the next sample.
    left: u64,
    tid: u32,
    previous_target: Option<Address>,
    has_sampled_branch: bool,
    bytes: Vec<u8>,
}

impl Profiler {
    pub fn new(period: u64, is_timed: bool) -> Self {
        let (left, tid, previous_target, has_sampled_branch, bytes) = Default::default();
        Self { period, is_timed, dice: Dice(period), left, tid, previous_target, has_sampled_branch, bytes }
    }

    fn describe_branch(&mut self, record: &mut Record, block: &Block, next: Address) {
        record.operation =
            Operation::branch(matches!(block.ending, Ending::Conditional(_)), block.is_indirect());
        record.events.set(Events::NOT_TAKEN, !block.branches_to(next));
        record.events.set(Events::MISPREDICTED, self.dice.one_in(16));
        (record.target, self.has_sampled_branch) = (Some(next), true);
    }

    fn make_up(&mut self, record: &mut Record) {
        record.operation =
            [Operation::OTHER, Operation::LOAD, Operation::STORE][(record.pc.0 / 4 % 3) as usize];
        if record.operation.is_memory() {
            let depth = self.dice.within(0..16).saturating_sub(11);
            let (events, source) = DEPTHS[depth];
            record.events |= Events::L1D_ACCESS | Events::TLB_ACCESS | events;
            record.data_source = (record.operation == Operation::LOAD).then_some(source);
            let offset = 8 * (self.dice.roll() & 0xffff);
            (record.data_address, record.physical_address) =
                (Some(Address(0x5500_0000 + offset)), Some(offset));
            record.latency = Some(4 << (2 * depth));
        }
    }
}

impl Unit for Profiler {
    fn start(&mut self, _: u64, tid: i32) {
        self.tid = tid.cast_unsigned();
    }

    fn enter(&mut self, _: u64, _: Address) {
        self.previous_target = None;
    }

    fn pass(&mut self, now: u64, block: &Block, next: Address) {
        self.has_sampled_branch = false;
        while self.left < block.instructions {
            let mut record = Record {
                pc: block.start.plus(4 * self.left),
                events: Events::RETIRED,
                previous_target: self.previous_target,
                latency: Some(self.dice.within(1..9) as u16),
                context_id: Some(self.tid),
                timestamp: self.is_timed.then(|| now - block.instructions + self.left),
                ..Record::default()
            };
            match block.ending {
                Ending::Plain | Ending::Barrier | Ending::SystemCall => self.make_up(&mut record),
                _ if record.pc != block.last => self.make_up(&mut record),
                _ => self.describe_branch(&mut record, block, next),
            }
            record.encode(&mut self.bytes);
            // With jitter, or a loop would always be sampled at the same instructions.
            self.left += 1 + self.dice.roll() % (2 * self.period - 1);
        }
        self.left -= block.instructions;
        if block.branches_to(next) {
            self.previous_target = Some(next);
        }
    }

    fn shows_last_branch(&self) -> bool {
        self.has_sampled_branch
    }

    fn leave(&mut self, _: u64, _: Exit) {}

    fn stop(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.bytes)
    }
}
