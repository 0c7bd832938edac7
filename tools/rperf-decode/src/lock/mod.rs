//! `lock`: the reports of `perf lock`, from the kernel's lock tracepoints.

mod callers;
mod columns;
mod events;
mod filter;
mod ledger;
mod lock_type;
mod options;
mod tables;
mod tally;

use std::io::{self, Write};
use std::path::Path;

use rperf::{Itrace, Recording};
use rperf_perf_data::{Attr, PerfData, SampleType};

use self::callers::Callers;
use self::events::{Handler, Kind};
use self::filter::Filter;
use self::ledger::Ledger;
pub use self::options::Options;
use self::options::{Command, Contention};
use self::tables::Tables;
use self::tally::{Grouping, Tally};
use crate::failure::{Failure, warn};
use crate::inject::destination::Destination;
use crate::input::{self, Input};
use crate::output;
use crate::text::{printable, printable_path};

pub fn run(input: &Input, options: &Options) -> Result<(), Failure> {
    let refuse =
        |advice| Err(Failure::Usage(format!("this command of `perf lock` is not implemented; use {advice}")));
    let (grouping, contention) = match &options.command {
        Command::Report(report) if report.view.threads => (Grouping::Thread, None),
        Command::Report(_) | Command::Info(_) => (Grouping::Lock, None),
        Command::Contention(it) if it.view.threads => (Grouping::Thread, Some(it)),
        Command::Contention(it) if it.lock_addr => (Grouping::Lock, Some(it)),
        Command::Contention(it) => (Grouping::Caller, Some(it)),
        Command::Record(_) => return refuse("`perf lock record`"),
        Command::Script(_) => return refuse("`rperf-decode script`"),
    };
    let itrace = contention.map(itrace).transpose()?.unwrap_or_default();
    let recording = input.open()?;
    let machine = recording.machine();
    let mut tally = Tally {
        machine,
        handlers: handlers(&recording, contention.is_some(), itrace)?,
        grouping,
        filter: contention.map(|it| Filter::new(it, machine)).transpose()?.unwrap_or_default(),
        callers: Callers::new(
            &recording,
            contention.map_or(0, |it| it.max_stack.into()),
            contention.and_then(|it| it.stack_skip),
        ),
        ledger: Ledger::default(),
        strays: 0,
    };
    if grouping == Grouping::Caller || tally.filter.needs_callchains() {
        warn_of_unknown_callers(&recording, &tally.handlers, itrace);
    }
    let (totals, damage) = tally.run(&recording, input.options(itrace))?;

    let mut tables = Tables::new(machine, options, grouping, tally.ledger);
    match &options.command {
        Command::Report(report) => tables.report(report),
        Command::Info(info) => tables.info(info),
        Command::Contention(contention) => tables.contention(contention),
        Command::Record(_) | Command::Script(_) => {}
    }
    match options.output.as_deref().filter(|&path| path != "-") {
        Some(path) => write_file(path, &tables.text, input, &recording)
            .map_err(|cause| Failure::Failed(format!("cannot write to {}: {cause}", printable_path(path))))?,
        None => output::print(&tables.text)?,
    }
    input.conclude(&recording, &totals, damage)
}

fn itrace(options: &Contention) -> Result<Itrace, Failure> {
    let mut wanted = Itrace::default();
    let Some(letters) = &options.itrace else { return Ok(wanted) };
    let given = input::itrace(&[letters], "")?;
    wanted.late_callchain = given.late_callchain;
    if wanted != given || given.late_callchain.is_none() {
        return Err(Failure::Usage(format!("--itrace={letters}: `lock contention` takes only G")));
    }
    wanted.late_callchain = given.late_callchain.max(Some(options.max_stack.into()));
    Ok(wanted)
}

fn handlers(
    recording: &Recording,
    is_contention: bool,
    itrace: Itrace,
) -> Result<Vec<Option<Handler>>, Failure> {
    let fail = |cause: &str| {
        // Damage comes first, as it may be the reason.
        let warnings =
            recording.warnings().iter().map(|warning| format!("{}; ", printable(warning.as_bytes())));
        Failure::Failed(format!(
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
    if itrace.late_callchain.is_some() && recording.trace().is_none() {
        warn(format_args!("{}: --itrace found no trace to decode", printable_path(recording.name())));
    }
    Ok(handlers)
}

fn warn_of_unknown_callers(recording: &Recording, handlers: &[Option<Handler>], itrace: Itrace) {
    let mut events = recording.perf_data().into_iter().flat_map(|data| data.events()).zip(handlers);
    let lacks_callchains = events.any(|(event, handler)| {
        handler.is_some_and(|it| it.kind == Kind::WaitBegins)
            && !event.attr.sample_type.contains(SampleType::CALLCHAIN)
    });
    if lacks_callchains && itrace.late_callchain.is_none() {
        let advice = if recording.trace().is_some() { "give --itrace=G" } else { "record with -g" };
        warn(format_args!("the callers are unknown, as the tracepoints have no callchains: {advice}"));
    } else if !recording.machine().kernel_names().has_lock_sections() {
        warn(
            "the lock functions are unknown without __sched_text_start and __lock_text_start: give --kallsyms or --vmlinux",
        );
    }
}

fn write_file(path: &Path, text: &[u8], input: &Input, recording: &Recording) -> io::Result<()> {
    match Destination::open(path, input, recording)? {
        Destination::Stream(mut stream) => stream.write_all(text),
        Destination::File(replacement) => {
            replacement.file().write_all(text).and_then(|()| replacement.commit())
        }
    }
}
