//! Samples as the lines that `perf script` prints.

// The options become a layout for each event. Workers print batches of samples onto pages, which are written in order.

mod addresses;
mod arm;
mod cache;
mod dlfilter;
mod fields;
mod filter;
mod flags;
mod instruction;
mod json;
mod layout;
mod line;
mod listing;
mod page;
mod printer;
mod records;
mod scope;
pub(crate) mod source;
mod stacks;
mod synthesized;
mod time_ranges;
mod tracepoint;

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;

use rperf::perf_data::{Format, PerfData, RecordType, SampleType};
use rperf::{Callchains, Itrace, Recording, SyntheticEvents};

pub use self::addresses::Style;
use self::dlfilter::{CStdout, Dlfilter};
pub use self::fields::Selection;
use self::fields::{EventType, Fields};
use self::filter::Filter;
pub use self::filter::FilterOptions;
use self::layout::{Events, Layout};
use self::page::PageWriter;
use self::printer::Printer;
pub use self::time_ranges::TimeRanges;
use crate::{Error, Outcome};

/// The kernel's default limit on a callchain, which perf takes for its own.
const DEFAULT_MAX_FRAMES: usize = 127;

/// What is printed, and how. The default is perf's.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The fields of each type of event.
    pub fields: Selection,
    /// The samples to keep.
    pub filter: FilterOptions,
    /// The kinds of side-band record that get a line.
    pub records: Vec<RecordType>,
    /// Leave out the trace errors that an earlier `inject` stored.
    pub hides_errors: bool,
    /// Print a JSON object for each sample.
    pub json: bool,
    /// Print times in nanoseconds.
    pub shows_nanoseconds: bool,
    /// Spell flags as older perfs do.
    pub old_flags: bool,
    /// The most frames of a callchain, if not 127. As in perf, the size that `--itrace` asks for can raise it.
    pub max_stack: Option<usize>,
    /// Print no recorded callchains.
    pub hides_callchains: bool,
    /// How addresses are named.
    pub style: Style,
}

/// A recording that is ready to be printed.
pub struct Script<'a> {
    printer: Printer<'a>,
    pass: rperf::Options,
}

impl<'a> Script<'a> {
    /// Fits the fields to the recording's events, and to those that `pass` makes from its trace.
    pub fn new(
        recording: &'a Recording,
        mut pass: rperf::Options,
        options: &'a Options,
    ) -> Result<Self, Error> {
        let (mut selection, itrace, data) = (options.fields.clone(), pass.itrace, recording.perf_data());
        pass.records = records::wanted(options);
        pass.call_depth = selection.choice(EventType::Hardware).fields.contains(Fields::CALLINDENT);
        pass.ipc = selection.choice(EventType::Hardware).fields.contains(Fields::IPC);
        let synthetic = SyntheticEvents::new(recording, &itrace);
        let recorded = data.map(PerfData::events).unwrap_or_default();
        let has_cpus = recorded.iter().any(|event| event.attr.sample_type.contains(SampleType::CPU));
        let traced_frames = itrace.callchain.max(itrace.late_callchain).unwrap_or(0);
        let printer = Printer {
            recording,
            options,
            layouts: layouts(recording, options, itrace, &synthetic, selection)?,
            filter: Filter::new(
                &options.filter,
                has_cpus,
                data.and_then(|data| data.features().sample_time),
            )?,
            recorded,
            synthetic,
            max_frames: options.max_stack.unwrap_or(DEFAULT_MAX_FRAMES).max(traced_frames),
            spare_pages: Default::default(),
        };
        printer.filter.narrow(&mut pass.filter);
        Ok(Self { printer, pass })
    }

    /// What perf would print of this recording, and this will not.
    pub fn omissions(&self) -> Vec<String> {
        let Printer { recording, recorded, layouts, .. } = &self.printer;
        let fields =
            recorded.iter().zip(layouts).flat_map(|(event, layout)| layout::omissions(event, layout));
        let has_callchains = layouts.iter().any(|layout| layout.shows_callchain);
        fields.chain(has_callchains.then(|| unwinding_omission(recording)).flatten()).collect()
    }

    /// Whether the values of tracepoints are printed.
    pub fn has_tracepoints(&self) -> bool {
        self.printer.layouts.iter().any(|layout| layout.trace_fields.is_some())
    }

    /// Prints all lines. `out` gets large and small pieces, so it should have a buffer.
    pub fn write(self, out: impl Write + Send) -> Result<Outcome, Error> {
        let (printer, mut writer) = (&self.printer, PageWriter::new(out, &self.printer));
        let totals = printer.recording.render(&self.pass, printer, |mut page| {
            writer.write(&mut page)?;
            if let Ok(mut pages) = printer.spare_pages.lock() {
                pages.push(page);
            }
            Ok::<_, Error>(())
        })?;
        writer.finish(totals)
    }

    /// Prints the lines that a shared object lets through, as perf-dlfilter(1) describes. They go to C's standard
    /// output, between those that it prints itself.
    pub fn print_filtered(self, filter: &Path, arguments: &[OsString]) -> Result<Outcome, Error> {
        let mut writer = PageWriter::new(CStdout::open(), &self.printer);
        let filter = Dlfilter::load(filter, arguments, &self.printer)?;
        let warning = filter.warning();
        let totals = filter.run(self.pass, |page| writer.write(page))?;
        let mut outcome = writer.finish(totals)?;
        outcome.warnings.extend(warning);
        Ok(outcome)
    }
}

fn layouts(
    recording: &Recording,
    options: &Options,
    itrace: Itrace,
    synthetic: &SyntheticEvents,
    selection: Selection,
) -> Result<Vec<Layout>, Error> {
    let data = recording.perf_data();
    let code = Fields::INSN | Fields::INSNLEN | Fields::DISASM | Fields::BRSTACKINSN | Fields::BRSTACKINSNLEN;
    if options.json && selection.has_any(Fields::BRSTACKINSN | Fields::BRSTACKINSNLEN) {
        return Err(Error::Usage(
            "--json has no form for the fields brstackinsn and brstackinsnlen".to_owned(),
        ));
    }
    let isa = instruction::Isa::of(recording);
    if selection.has_any(code) && isa.is_none() {
        return Err(Error::Failed(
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
        hides_callchains: options.hides_callchains,
    };
    events.layouts(selection)
}

/// Says so if the recording has stacks that cannot be unwound.
pub(crate) fn unwinding_omission(recording: &Recording) -> Option<String> {
    let events = recording.perf_data().map(PerfData::events).unwrap_or_default();
    let has_stacks = events.iter().any(|event| event.attr.sample_type.contains(SampleType::STACK_USER));
    (has_stacks && !Callchains::new(recording).can_unwind()).then(|| {
        let cause = match recording.perf_data().and_then(|data| data.features().arch.as_ref()) {
            Some(_) => "are worked out for x86-64 and AArch64 only",
            None => {
                "are left out: the recording does not name its architecture, and no x86-64 or AArch64 binary of it was found"
            }
        };
        format!("the user frames of `--call-graph dwarf` {cause}")
    })
}
