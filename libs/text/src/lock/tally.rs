//! One pass over a recording, which enters its lock events in a ledger.

use rperf::flow::Address;
use rperf::machine::Machine;
use rperf::perf_data::{Body, RecordType, Sample};
use rperf::{Item, Options, Recorded, Recording};

use super::callers::Callers;
use super::events::{Handler, Kind};
use super::filter::Filter;
use super::ledger::{Ledger, Row, Sequence};
use crate::Error;
use crate::Outcome;
use crate::kernel::kernel_symbol;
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
}

impl Tally<'_> {
    pub fn run(&mut self, recording: &Recording, mut pass: Options) -> Result<Outcome, Error> {
        pass.records = |kind| kind == RecordType::SAMPLE;
        let mut unreadable = 0;
        let visit = |item: Item<'_>| {
            // The recording's warnings tell of damaged records.
            if let Item::Record(recorded) = item
                && let Ok(Body::Sample(sample)) = recorded.record.parse()
            {
                unreadable += u64::from(self.enter(&recorded, &sample).is_none());
            }
        };
        let totals = recording.for_each(&pass, visit)?;
        let damage = (unreadable > 0).then(|| {
            let events = counted(unreadable, "lock event");
            format!("the fields of {events} are cut short, so counts and waits may be wrong")
        });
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
            Kind::WaitBegins
                if !self.filter.keeps(&event, callers.frames().iter().map(|frame| frame.site), machine) =>
            {
                ledger.skip_wait(sequence)
            }
            Kind::WaitBegins => {
                let row = ledger.find_or_add(key, || {
                    let name = match grouping {
                        Grouping::Lock => lock_name(machine, Address(key)).unwrap_or_default().to_owned(),
                        Grouping::Thread => String::new(),
                        Grouping::Caller => callers.caller().unwrap_or_else(|| "Unknown".to_owned()),
                    };
                    Row { name, flags: event.flags, stack: callers.frames().into(), ..Row::default() }
                });
                ledger.begin_wait(row, sequence, time);
            }
            Kind::WaitEnds => ledger.end_wait(sequence, time),
        }
        Some(())
    }
}

/// The kernel's recorded map may end before its static data.
fn lock_name(machine: &Machine, lock: Address) -> Option<&str> {
    kernel_symbol(machine, lock).map(|symbol| symbol.name).or_else(|| machine.kernel_names().name_at(lock))
}
