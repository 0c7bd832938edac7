//! Samples as the lines that `perf script` prints.

// The options become a layout for each event. Workers print batches of samples onto pages, which are written in order.

mod addresses;
mod arm;
mod cache;
mod data_source;
mod dlfilter;
mod fields;
mod flags;
mod gate;
mod in_order;
pub(crate) mod instruction;
mod json;
mod layout;
mod line;
mod listing;
mod options;
mod page;
mod printer;
mod records;
mod scope;
pub(crate) mod source;
mod stacks;
mod synthesized;
mod tracepoint;
mod values;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;

use rperf::perf_data::{Format, PerfData, SampleType};
use rperf::{Callchains, Itrace, Recording, SyntheticEvents};

pub use self::addresses::Style;
pub use self::dlfilter::list_dlfilters;
use self::dlfilter::{CStdout, Dlfilter};
pub use self::fields::Selection;
use self::fields::{EventType, Fields};
use self::layout::{Events, Layout};
pub use self::options::{Options, Times};
use self::page::{Page, PageWriter};
use self::printer::Printer;
pub use self::tracepoint::TraceFields;
use self::values::Names;
use crate::filter::Filter;
use crate::outcome::Flaws;
use crate::time_of_day::ReferenceTime;
use crate::{Error, Outcome};

/// The kernel's default limit on a callchain, which perf takes for its own.
const DEFAULT_MAX_FRAMES: usize = 127;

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
        pass.call_depth = selection.choice(EventType::Hardware).fields.contains(Fields::CALLINDENT)
            || !options.graph_functions.is_empty();
        pass.ipc = selection.choice(EventType::Hardware).fields.contains(Fields::IPC);
        let synthetic = SyntheticEvents::new(recording, &itrace);
        let recorded = data.map(PerfData::events).unwrap_or_default();
        let traced_frames = itrace.callchain.max(itrace.late_callchain).unwrap_or(0);
        let reference_time = data.and_then(ReferenceTime::of);
        if selection.has_any(Fields::TOD) && reference_time.is_none() {
            return Err(Error::Failed(
                "the field 'tod' needs the clock data of `perf record -k CLOCK_MONOTONIC`".to_owned(),
            ));
        }
        let printer = Printer {
            names: Names::new(recording, selection.has_any(Fields::CGROUP)),
            no_values: Default::default(),
            reference_time,
            recording,
            options,
            layouts: layouts(recording, options, itrace, &synthetic, selection)?,
            filter: Filter::new(&options.filter, recording)?,
            recorded,
            synthetic,
            max_frames: options.max_stack.unwrap_or(DEFAULT_MAX_FRAMES.max(traced_frames)),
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

    /// The names of the recorded events, and then of those that are made from the trace.
    pub fn events(&self) -> impl Iterator<Item = &str> {
        self.printer.recorded.iter().chain(self.printer.synthetic.events()).map(|event| &*event.name)
    }

    /// Prints all lines. `out` gets large and small pieces, so it should have a buffer.
    pub fn write(self, out: impl Write + Send) -> Result<Outcome, Error> {
        let (printer @ Printer { options, .. }, mut flaws) = (&self.printer, Flaws::default());
        let mut writer = PageWriter::new(out, printer);
        let deliver = |mut page: Page| {
            writer.write(&mut page)?;
            flaws.append(&mut page.flaws);
            if let Ok(mut pages) = printer.spare_pages.lock() {
                pages.push(page);
            }
            Ok(())
        };
        let is_gated = !options.graph_functions.is_empty()
            || options.switch_on.is_some()
            || options.switch_off.is_some();
        let totals = match is_gated {
            true => in_order::gated(printer, &self.pass, deliver),
            false => printer.recording.render(&self.pass, printer, deliver),
        }?;
        writer.flush()?;
        Ok(flaws.outcome(totals))
    }

    /// Prints the lines that a shared object lets through, as perf-dlfilter(1) describes. They go to C's standard
    /// output, between those that it prints itself.
    pub fn print_filtered(self, filter: &Path, arguments: &[OsString]) -> Result<Outcome, Error> {
        let mut writer = PageWriter::new(CStdout::open(), &self.printer);
        self.one_by_one(Some(Dlfilter::load(filter, arguments, &self.printer)?), &mut writer, |_, _| None)
    }

    /// Prints the samples of each of the [events](Self::events) to its own output, and all other lines to `out`.
    /// It also tells how many samples each has got.
    pub fn write_each(self, outs: Vec<impl Write>, out: impl Write) -> Result<(Outcome, Vec<u64>), Error> {
        let mut counts = vec![0; outs.len()];
        let mut writers: Vec<_> = outs.into_iter().map(|out| PageWriter::new(out, &self.printer)).collect();
        let outcome = self.one_by_one(None, &mut PageWriter::new(out, &self.printer), |event, page| {
            *counts.get_mut(event)? += u64::from(!page.text.is_empty());
            Some(writers[event].write(page))
        })?;
        writers.iter_mut().try_for_each(PageWriter::flush)?;
        Ok((outcome, counts))
    }

    /// `divert` may write the page of a sample elsewhere.
    fn one_by_one(
        &self,
        filter: Option<Dlfilter<'_>>,
        writer: &mut PageWriter<'_, impl Write>,
        mut divert: impl FnMut(usize, &mut Page) -> Option<io::Result<()>>,
    ) -> Result<Outcome, Error> {
        let (mut page, warning) = (Page::default(), filter.as_ref().and_then(Dlfilter::warning));
        let deliver = |event: Option<_>, page: &mut Page| {
            event.and_then(|event| divert(event, page)).unwrap_or_else(|| writer.write(page))
        };
        let totals = match filter {
            Some(filter) => filter.run(self.pass.clone(), |pass, filter| {
                in_order::one_by_one(&self.printer, pass, Some(filter), &mut page, deliver)
            }),
            None => in_order::one_by_one(&self.printer, &self.pass, None, &mut page, deliver),
        }?;
        writer.flush()?;
        let mut outcome = page.flaws.outcome(totals);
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
    let code = Fields::INSN | Fields::INSNLEN | Fields::DISASM | Fields::LISTING;
    if options.json && selection.has_any(Fields::LISTING) {
        return Err(Error::Usage(
            "--json has no form for the fields brstackinsn, brstackinsnlen and brstackdisasm".to_owned(),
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
