//! Leaves out the switches that no one asks for. They are most of a busy machine's records, and costly to sort.

use rperf_perf_data::{Record, RecordError, RecordType, Records};

/// The records in file order. The newest switch of each round stays, as it may decide the order of the others.
pub(super) struct Wanted<'s> {
    all: Records<'s>,
    keeps_switches: bool,
    /// With its time.
    newest: Option<(u64, Record<'s>)>,
    /// The end of a round, which comes after that switch.
    held: Option<Record<'s>>,
}

impl<'s> Wanted<'s> {
    pub(super) fn new(all: Records<'s>, keeps_switches: bool) -> Self {
        Self { all, keeps_switches, newest: None, held: None }
    }
}

impl<'s> Iterator for Wanted<'s> {
    type Item = Result<Record<'s>, RecordError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.keeps_switches {
            return self.all.next();
        }
        if self.held.is_some() {
            return self.held.take().map(Ok);
        }
        loop {
            let next = self.all.next()?;
            let Ok(record) = next else { return Some(next) };
            match record.kind() {
                RecordType::SWITCH | RecordType::SWITCH_CPU_WIDE => {
                    let is_newest =
                        |&time: &u64| time < u64::MAX && self.newest.is_none_or(|(newest, _)| newest < time);
                    if let Some(time) = record.time().filter(is_newest) {
                        self.newest = Some((time, record));
                    }
                }
                RecordType::FINISHED_ROUND if self.newest.is_some() => {
                    self.held = Some(record);
                    return self.newest.take().map(|(_, switch)| Ok(switch));
                }
                _ => return Some(next),
            }
        }
    }
}
