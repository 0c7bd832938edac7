//! The reports of `perf lock`, from the kernel's lock tracepoints.

mod callers;
mod columns;
mod events;
mod filter;
mod ledger;
mod lock_type;
mod options;
mod tables;
mod tally;

use std::io::Write;

use rperf::perf_data::{Attr, PerfData, SampleType};
use rperf::{Recording, Trace};

use self::callers::Callers;
pub use self::columns::Column;
use self::events::{Handler, Kind};
use self::filter::Filter;
use self::ledger::Ledger;
pub use self::lock_type::LockTypes;
pub use self::options::{Contention, Options, Report};
use self::tables::Tables;
use self::tally::{Grouping, Tally};
use crate::text::{printable, printable_path};
use crate::{Error, Outcome};

/// Prints one of the reports.
pub fn write(
    recording: &Recording,
    pass: &rperf::Options,
    options: &Options,
    mut out: impl Write,
) -> Result<Outcome, Error> {
    let contention = if let Report::Contention(it) = &options.report { Some(it) } else { None };
    let grouping = match &options.report {
        Report::Info { .. } => Grouping::Lock,
        _ if options.threads => Grouping::Thread,
        Report::Contention(it) if !it.lock_addr => Grouping::Caller,
        _ => Grouping::Lock,
    };
    let (machine, mut pass) = (recording.machine(), pass.clone());
    let mut tally = Tally {
        machine,
        handlers: handlers(recording, contention.is_some())?,
        grouping,
        filter: contention.map(|it| Filter::new(it, machine)).transpose()?.unwrap_or_default(),
        callers: Callers::new(
            recording,
            contention.map_or(0, |it| it.max_stack),
            contention.map_or(0, |it| it.stack_skip),
        ),
        ledger: Ledger::default(),
    };
    let needs_callers = grouping == Grouping::Caller || tally.filter.needs_callchains();
    let lacks_callchains = needs_callers && lacks_callchains(recording, &tally.handlers);
    if lacks_callchains && recording.trace().is_some_and(Trace::is_timed) {
        pass.itrace.late_callchain = pass.itrace.late_callchain.or(contention.map(|it| it.max_stack));
    }
    let itrace = pass.itrace;
    let mut outcome = tally.run(recording, pass)?;
    if itrace.late_callchain.is_some() && recording.trace().is_none() {
        outcome
            .warnings
            .push(format!("{}: --itrace found no trace to decode", printable_path(recording.name())));
    }
    if needs_callers {
        outcome
            .warnings
            .extend(unknown_callers(recording, lacks_callchains && itrace.late_callchain.is_none()));
    }
    let mut tables = Tables::new(machine, options, grouping, tally.ledger);
    match options.report {
        Report::Acquisitions { combine_locks } => tables.report(combine_locks),
        Report::Info { map } => tables.info(options.threads, map),
        Report::Contention(ref contention) => tables.contention(contention),
    }
    out.write_all(&tables.text)?;
    Ok(outcome)
}

fn handlers(recording: &Recording, is_contention: bool) -> Result<Vec<Option<Handler>>, Error> {
    let fail = |cause: &str| {
        // Damage comes first, as it may be the reason.
        let warnings =
            recording.warnings().iter().map(|warning| format!("{}; ", printable(warning.as_bytes())));
        Error::Failed(format!(
            "{}: {}{cause}",
            printable_path(recording.name()),
            warnings.collect::<String>()
        ))
    };
    let is_wanted = if is_contention { |kind| !matches!(kind, Kind::Lockdep(_)) } else { |_| true };
    let bound = recording.perf_data().map(|data| Handler::bind_all(data, is_wanted));
    let handlers = bound.transpose().map_err(|cause| fail(&cause))?.unwrap_or_default();
    let is_undescribed = |data: &PerfData| {
        let mut events = data.events().iter().enumerate();
        events.any(|(index, event)| event.attr.kind == Attr::TRACEPOINT && data.tracepoint(index).is_none())
    };
    if handlers.iter().all(Option::is_none) && recording.perf_data().is_some_and(is_undescribed) {
        return Err(fail("its tracepoints cannot be read without their descriptions"));
    }
    let has = |kind| handlers.iter().flatten().any(|handler| handler.kind == kind);
    if is_contention && !(has(Kind::WaitBegins) && has(Kind::WaitEnds)) {
        return Err(fail(
            "it needs both tracepoints: record with `perf record -g -e lock:contention_begin,lock:contention_end`",
        ));
    }
    if handlers.iter().all(Option::is_none) {
        return Err(fail("it has no lock tracepoints: record with `perf lock record`"));
    }
    Ok(handlers)
}

fn lacks_callchains(recording: &Recording, handlers: &[Option<Handler>]) -> bool {
    let mut events = recording.perf_data().into_iter().flat_map(|data| data.events()).zip(handlers);
    events.any(|(event, handler)| {
        handler.is_some_and(|it| it.kind == Kind::WaitBegins)
            && !event.attr.sample_type.contains(SampleType::CALLCHAIN)
    })
}

/// Why the callers cannot be told, if they cannot.
fn unknown_callers(recording: &Recording, lacks_callchains: bool) -> Option<String> {
    if lacks_callchains {
        return Some("the callers are unknown, as the tracepoints have no callchains: record with -g".into());
    }
    let warning = "the lock functions are unknown without __sched_text_start and __lock_text_start: give --kallsyms or --vmlinux";
    (!recording.machine().kernel_names().has_lock_sections()).then(|| warning.to_owned())
}
