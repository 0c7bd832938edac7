//! Packets that wait for a FUP to give them their place.

use rperf_flow::{Datum, Notice};

use crate::packet::Transaction;

/// More EVD packets than there are types of them are not kept.
const MOST_EVENT_DATA: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pending {
    /// Whether the next FUP belongs to one of these packets, and so announces no interrupt.
    pub binds_fup: bool,
    /// Whether the last packet was a MODE.Exec. A FUP belongs to that only if it comes at once.
    pub follows_mode: bool,
    pub transaction: Option<Transaction>,
    /// At most one of each kind.
    notices: Vec<Notice>,
    event_data: Vec<Datum>,
    pebs_items: Vec<Datum>,
    /// The type of the open PEBS block, and whether the record's registers are 32 bits wide.
    pub pebs_block: (u8, bool),
}

/// The order in which perf gives the samples of one place. A CBR sample comes at [`FREQUENCY_RANK`].
pub(crate) fn rank(notice: Notice) -> u8 {
    match notice {
        Notice::Pebs { .. } => 0,
        Notice::ControlFlow { .. } => 1,
        Notice::InterruptFlag { .. } => 2,
        Notice::Mwait(_) => 4,
        Notice::PowerEntry(_) => 5,
        Notice::ExecutionStop { .. } => 6,
        Notice::PowerExit(_) => 7,
        Notice::Transaction => 8,
        _ => 9,
    }
}

pub(crate) const FREQUENCY_RANK: u8 = 3;

impl Pending {
    pub(crate) fn add(&mut self, notice: Notice) {
        match self.notices.binary_search_by_key(&rank(notice), |&known| rank(known)) {
            Ok(index) => self.notices[index] = notice,
            Err(index) => self.notices.insert(index, notice),
        }
    }

    pub(crate) fn has_notices(&self) -> bool {
        !self.notices.is_empty()
    }

    pub(crate) fn has_mwait(&self) -> bool {
        self.notices.iter().any(|notice| matches!(notice, Notice::Mwait(_)))
    }

    /// In order of rank.
    pub(crate) fn drain_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    pub(crate) fn add_event_datum(&mut self, kind: u8, value: u64) {
        if self.event_data.len() < MOST_EVENT_DATA {
            self.event_data.push((kind.into(), value));
        }
    }

    pub(crate) fn add_pebs_item(&mut self, id: u8, value: u64) {
        let number = u16::from(self.pebs_block.0) * 32 + u16::from(id);
        self.pebs_items.retain(|&(known, _)| known != number);
        self.pebs_items.push((number, value));
    }

    /// The data that go with a notice.
    pub(crate) fn drain_data(&mut self, notice: Notice) -> Vec<Datum> {
        match notice {
            Notice::Pebs { .. } => {
                self.pebs_block = (0, false);
                std::mem::take(&mut self.pebs_items)
            }
            Notice::ControlFlow { .. } => std::mem::take(&mut self.event_data),
            _ => Vec::new(),
        }
    }
}
