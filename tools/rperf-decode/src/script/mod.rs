//! `script`: samples as the text that `perf script` prints.
//!
//! The options become a [layout](layout::Layout) for each event. Worker threads then
//! [print](printer::Printer) batches of samples onto [pages](page::Page), which are written in order.

mod arm;
mod cache;
mod dlfilter;
mod fields;
pub mod filter;
mod flags;
mod instruction;
mod json;
mod layout;
mod line;
mod listing;
mod options;
mod page;
mod places;
mod printer;
mod records;
mod scope;
pub mod source;
mod stacks;
mod synthesized;
pub mod time_ranges;
mod tracepoint;

use std::io::{IsTerminal, stdout};

use clap::ArgMatches;
use rperf::{Callchains, Itrace, Recording, SyntheticEvents};
use rperf_perf_data::{Format, PerfData, SampleType};

use self::dlfilter::{CStdout, Dlfilter};
use self::fields::{EventType, Fields, Selection};
use self::filter::Filter;
use self::layout::{Events, Layout};
pub use self::options::Options;
use self::page::{Page, PageWriter};
use self::printer::Printer;
use crate::failure::{Failure, warn};
use crate::input::Input;
use crate::nameless::Nameless;
use crate::output::Output;
use crate::progress;
use crate::text::counted;

/// The kernel's default limit on a callchain, which perf takes for its own.
const DEFAULT_MAX_FRAMES: usize = 127;

/// Refuses the options that no recording can make right.
pub fn check(options: &Options, matches: &ArgMatches) -> Result<(), Failure> {
    options.selection(matches).and(options.itrace(matches)).map(drop)
}

pub fn run(input: &Input, options: &Options, matches: &ArgMatches) -> Result<(), Failure> {
    let (mut selection, itrace) = (options.selection(matches)?, options.itrace(matches)?);
    let recording = input.open_for(&itrace)?;
    let mut pass = input.options(itrace);
    pass.records = records::wanted(options);
    pass.join_gaps = options.join_gaps;
    pass.call_depth = selection.choice(EventType::Hardware).fields.contains(Fields::CALLINDENT);
    pass.ipc = selection.choice(EventType::Hardware).fields.contains(Fields::IPC);

    let synthetic = SyntheticEvents::new(&recording, &itrace);
    let layouts = layouts(&recording, options, itrace, &synthetic, selection)?;
    let data = recording.perf_data();
    let events = data.map(PerfData::events).unwrap_or_default();
    let mut omissions =
        events.iter().zip(&layouts).flat_map(|(event, layout)| layout::omissions(event, layout));
    omissions.try_for_each(|omission| input.omit(omission))?;
    if input.yields_to_perf && layouts.iter().any(|layout| layout.trace_fields.is_some()) {
        return Err(Failure::LeftToPerf("perf lays out a tracepoint's values otherwise".to_owned()));
    }
    if layouts.iter().any(|layout| layout.shows_callchain) {
        check_unwinding(input, &recording)?;
    }
    if input.yields_to_perf && layouts.iter().any(|layout| layout.trace_fields.is_some()) {
        return Err(Failure::LeftToPerf("perf prints a tracepoint by its own format".to_owned()));
    }
    let has_cpus = events.iter().any(|event| event.attr.sample_type.contains(SampleType::CPU));
    let printer = Printer {
        recording: &recording,
        options,
        filter: Filter::new(&options.filter, has_cpus, data.and_then(|data| data.features().sample_time))?,
        layouts: &layouts,
        recorded: events,
        synthetic: &synthetic,
        shows_nanoseconds: options.shows_nanoseconds(),
        max_frames: max_frames(options, itrace),
        spare_pages: Default::default(),
    };

    printer.filter.narrow(&mut pass.filter);

    let has_notes =
        !options.json && printer.layouts.iter().any(|layout| layout.fields.contains(Fields::SRCCODE));
    let output = if options.dlfilter.is_some() { Output::through(CStdout::open()) } else { Output::open()? };
    let mut writer = PageWriter::new(output, has_notes);
    let (mut first_damage, mut damaged) = (None, 0);
    let mut nameless = Nameless::default();
    let mut write = |page: &mut Page| {
        nameless.take_from(&mut page.nameless);
        writer.write(page)?;
        damaged += page.damaged.len() as u64;
        first_damage = first_damage.or(page.damaged.drain(..).next());
        Ok::<_, Failure>(())
    };
    let totals = progress::watch(&recording, stdout().is_terminal(), || match &options.dlfilter {
        Some(file) => Dlfilter::load(file, &options.dlarg, &printer)?.run(pass, write),
        None => recording.render(&pass, &printer, |mut page| {
            write(&mut page)?;
            if let Ok(mut pages) = printer.spare_pages.lock() {
                pages.push(page);
            }
            Ok(())
        }),
    })?;
    writer.finish()?;
    nameless.warn(recording.machine(), &totals);
    let damage = first_damage
        .map(|first| format!("{} could not be printed; the first: {first}", counted(damaged, "record")));
    input.conclude(&recording, &totals, damage)
}

fn layouts(
    recording: &Recording,
    options: &Options,
    itrace: Itrace,
    synthetic: &SyntheticEvents,
    selection: Selection,
) -> Result<Vec<Layout>, Failure> {
    let data = recording.perf_data();
    let code = Fields::INSN | Fields::INSNLEN | Fields::DISASM | Fields::BRSTACKINSN | Fields::BRSTACKINSNLEN;
    let isa = instruction::Isa::of(recording);
    if selection.has_any(code) && isa.is_none() {
        return Err(Failure::Failed(
            "insn, insnlen, disasm and brstackinsn are implemented for x86 and Arm only".to_owned(),
        ));
    }
    let events = Events {
        data,
        recorded: data.map(PerfData::events).unwrap_or_default(),
        synthesized: synthetic.events(),
        isa: isa.unwrap_or_default(),
        pmus: data.map_or(&[], |data| &data.features().pmus),
        is_pipe: data.is_some_and(|data| data.format() == Format::Pipe),
        has_trace: recording.trace().is_some(),
        adds_callchains: recording.trace().is_some() && itrace.late_callchain.is_some(),
        hides_callchains: options.hide_call_graph,
    };
    events.layouts(selection)
}

/// Says so if the recording has stacks that cannot be unwound.
pub fn check_unwinding(input: &Input, recording: &Recording) -> Result<(), Failure> {
    let events = recording.perf_data().map(PerfData::events).unwrap_or_default();
    let has_stacks = events.iter().any(|event| event.attr.sample_type.contains(SampleType::STACK_USER));
    if has_stacks && !Callchains::new(recording).can_unwind() {
        let cause = match recording.perf_data().and_then(|data| data.features().arch.as_ref()) {
            Some(_) => "are worked out for x86-64 and AArch64 only",
            None => {
                "are left out: the recording does not name its architecture, and no x86-64 or AArch64 binary of it was found"
            }
        };
        input.omit(format!("the user frames of `--call-graph dwarf` {cause}"))?;
    }
    Ok(())
}

/// In perf, the callchains of `--itrace` overrule `--max-stack` and `-G`. That must not go unsaid.
fn max_frames(options: &Options, itrace: Itrace) -> usize {
    let traced = itrace.callchain.max(itrace.late_callchain).unwrap_or(0);
    if let Some(asked) = options.max_stack.filter(|&asked| asked < traced) {
        warn(format_args!(
            "as in perf, --itrace raises --max-stack to {traced}; write g{asked} or G{asked} there"
        ));
    }
    if options.hide_call_graph && traced > 0 {
        warn("as in perf, -G has no effect if --itrace asks for callchains");
    }
    options.max_stack.unwrap_or(DEFAULT_MAX_FRAMES).max(traced)
}
