//! One pass over a recording, which enters its lock events in a ledger.

use rperf::flow::Address;
use rperf::machine::Machine;
use rperf::perf_data::{Body, RecordType, Sample};
use rperf::{Item, Options, Recorded, Recording};

use super::callers::{Callers, kernel_symbol};
use super::events::{Handler, Kind};
use super::filter::Filter;
use super::ledger::{Ledger, Row, Sequence};
use crate::Error;
use crate::Outcome;
use crate::text::{counted, printable};

/// What a row stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grouping {
    Lock,
    Thread,
    Caller,
}

pub struct Tally<'a> {
    pub machine: &'a Machine,
    /// For each of the recording's events.
    pub handlers: Vec<Option<Handler>>,
    pub grouping: Grouping,
    pub filter: Filter,
    pub callers: Callers<'a>,
    pub ledger: Ledger,
    /// How many waits ended with a callchain that belongs to no row.
    pub strays: u64,
}

impl Tally<'_> {
    pub fn run(&mut self, recording: &Recording, mut pass: Options) -> Result<Outcome, Error> {
        pass.records = |kind| {
            matches!(kind, RecordType::SAMPLE | RecordType::LOST | RecordType::MMAP | RecordType::MMAP2)
        };
        let (mut lost, mut unreadable) = (0u64, 0);
        let visit = |item: Item<'_>| {
            let Item::Record(recorded) = item else { return };
            match recorded.record.parse() {
                Ok(Body::Sample(sample)) => unreadable += u64::from(self.enter(&recorded, &sample).is_none()),
                Ok(Body::Mmap(map)) => _ = self.callers.mappers.insert(map.pid),
                Ok(Body::Lost { count, .. }) => lost = lost.saturating_add(count),
                // The recording's warnings tell of damaged records.
                _ => {}
            }
        };
        let totals = recording.for_each(&pass, visit)?;
        let causes = [
            (self.strays > 0).then(|| {
                format!("{} ended in another callchain and did not count", counted(self.strays, "wait"))
            }),
            (lost > 0).then(|| format!("the kernel dropped {}", counted(lost, "record"))),
            (unreadable > 0)
                .then(|| format!("the fields of {} are cut short", counted(unreadable, "lock event"))),
        ];
        let causes: Vec<_> = causes.into_iter().flatten().collect();
        let damage =
            (!causes.is_empty()).then(|| causes.join(", and ") + ", so counts and waits may be wrong");
        Ok(Outcome { totals, damage, ..Outcome::default() })
    }

    /// `None` if the sample lacks its fields.
    fn enter(&mut self, recorded: &Recorded<'_>, sample: &Sample<'_>) -> Option<()> {
        let Some(&Some(handler)) = self.handlers.get(recorded.id.event) else { return Some(()) };
        let (event, time) = (handler.read(sample.raw)?, recorded.id.time.unwrap_or(0));
        let sequence = Sequence { tid: recorded.id.tid.unwrap_or(-1), lock: event.address };
        if self.grouping == Grouping::Caller || self.filter.needs_callchains() {
            self.callers.load(recorded, sample);
        }
        let key = match self.grouping {
            Grouping::Lock => event.address,
            Grouping::Thread => sequence.tid.cast_unsigned().into(),
            Grouping::Caller => self.callers.key(),
        };
        let Self { machine, grouping, callers, ledger, .. } = self;
        match handler.kind {
            Kind::Lockdep(step) => {
                let row = ledger
                    .find_or_add(key, || Row { name: printable(event.name).into_owned(), ..Row::default() });
                ledger.step(row, sequence, step, event.flags, time);
            }
            Kind::WaitBegins if !self.filter.keeps(&event, callers.addresses(), machine) => {}
            Kind::WaitBegins => {
                let row = ledger.find_or_add(key, || {
                    let name = match grouping {
                        Grouping::Lock => lock_name(machine, Address(key)).unwrap_or_default().to_owned(),
                        Grouping::Thread => String::new(),
                        Grouping::Caller => callers.caller().unwrap_or_else(|| "Unknown".to_owned()),
                    };
                    Row { name, flags: event.flags, stack: callers.addresses().collect(), ..Row::default() }
                });
                ledger.begin_wait(row, sequence, time);
            }
            Kind::WaitEnds => {
                // The trace may be lost, or have moved on, by the time that a wait ends. And the two callchains
                // differ in their lock functions, so they match only if those are known.
                let follows_begin = *grouping == Grouping::Caller
                    && (sample.callchain.is_empty() || !machine.kernel_names().has_lock_sections());
                match if follows_begin { ledger.row_of(sequence) } else { ledger.find(key) } {
                    Some(row) => ledger.end_wait(row, sequence, time),
                    None => self.strays += u64::from(ledger.abandon_wait(sequence)),
                }
            }
        }
        Some(())
    }
}

/// The kernel's recorded map may end before its static data.
fn lock_name(machine: &Machine, lock: Address) -> Option<&str> {
    kernel_symbol(machine, lock).map(|symbol| symbol.name).or_else(|| machine.kernel_names().name_at(lock))
}
