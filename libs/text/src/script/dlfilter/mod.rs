//! `--dlfilter`: a shared object with perf's C interface sees each sample, and says whether it is printed.
//!
//! A filter keeps state and prints by itself. So it is called on one thread, in order, and each line is
//! printed at once, to the same C stream.

mod abi;
mod callbacks;
mod library;
mod locations;
mod samples;
mod stdout;

use std::ffi::{CString, OsString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::null_mut;

use rperf::flow::{Address, Totals};
use rperf::perf_data::{self as data, Event, SampleType};
use rperf::{Format, Recorded, Sample, Stacks, Trace};

use self::callbacks::{Current, Host};
use self::library::Library;
pub use self::library::list_dlfilters;
use self::samples::Arrays;
pub use self::stdout::CStdout;
use super::instruction::Isa;
use super::line::Who;
use super::printer::Printer;
use super::scope::Scope;
use crate::Error;
use crate::text::printable;

/// perf numbers the events that it makes up from this far after the first id of the trace's own.
const SYNTHETIC_IDS: u64 = 1_000_000_000;

pub struct Dlfilter<'a> {
    library: Library,
    printer: &'a Printer<'a>,
    host: Box<Host<'a>>,
    /// The filter's own, from its `start`.
    data: *mut c_void,
    /// Each with its name and its first id.
    events: Vec<(&'a Event, *const c_char, u64)>,
    arrays: Arrays,
    /// In perf, `--time` keeps Intel PT from being decoded, so that not even the early filter sees it.
    time_comes_first: bool,
}

impl<'a> Dlfilter<'a> {
    pub fn load(file: &Path, arguments: &[OsString], printer: &'a Printer<'a>) -> Result<Self, Error> {
        let arguments = arguments.iter().map(|argument| CString::new(argument.as_encoded_bytes()));
        let arguments =
            arguments.collect::<Result<Vec<_>, _>>().map_err(|cause| Error::Failed(cause.to_string()))?;
        let (recording, all) = (printer.recording, printer.recorded.iter().chain(printer.synthetic.events()));
        let attrs = all.clone().map(|event| event.attr.to_native_bytes());
        let isa = Isa::of(recording).unwrap_or_default();
        let host = Box::new(Host::new(&arguments, attrs, isa));

        let first_id = |event: &Event| event.ids.first().copied().unwrap_or(0);
        let traced =
            recording.trace().and_then(Trace::event).map_or(0, |event| first_id(&printer.recorded[event]));
        let made_up = (0..).map(|index| traced.wrapping_add(SYNTHETIC_IDS + index));
        let ids = printer.recorded.iter().map(first_id).chain(made_up);
        let name = |event: &Event| host.locations.borrow_mut().c_string(&printable(event.name.as_bytes()));
        let events = all.zip(ids).map(|(event, id)| (event, name(event), id)).collect();
        let time_comes_first = recording.trace().is_some_and(|trace| trace.format() == Format::IntelPt);
        let library = Library::load(file)?;
        Ok(Self {
            library,
            printer,
            host,
            data: null_mut(),
            events,
            arrays: Arrays::default(),
            time_comes_first,
        })
    }

    pub fn warning(&self) -> Option<String> {
        let Library { name, filter_event, filter_event_early, .. } = &self.library;
        filter_event
            .or(*filter_event_early)
            .is_none()
            .then(|| format!("{name}: it has neither filter_event nor filter_event_early"))
    }

    /// Asks the pass for all that the filter may look at.
    fn widen(&self, pass: &mut rperf::Options) {
        pass.ipc = true;
        if self.library.filter_event_early.is_some() {
            let times = std::mem::take(&mut pass.filter).times;
            pass.filter.times = if self.time_comes_first { times } else { Vec::new() };
        }
    }

    /// Does the `work` of the pass between the filter's `start` and `stop`.
    pub fn run(
        mut self,
        mut pass: rperf::Options,
        work: impl FnOnce(&rperf::Options, &mut Self) -> Result<Totals, Error>,
    ) -> Result<Totals, Error> {
        self.widen(&mut pass);
        let context = self.host.as_context();
        // SAFETY: The pointers last for the call, and the context until after `stop`.
        let status = self.library.start.map(|start| unsafe { start(&raw mut self.data, context) });
        self.check("start", status, |status| status != 0)?;
        let totals = work(&pass, &mut self);
        // SAFETY: As for `start`.
        let status = self.library.stop.map(|stop| unsafe { stop(self.data, context) });
        let stopped = self.check("stop", status, c_int::is_negative);
        totals.and_then(|totals| stopped.and(Ok(totals)))
    }

    /// The sample `is_open` unless the [gate](super::gate) leaves it out.
    pub fn keeps_recorded(
        &mut self,
        recorded: &Recorded<'_>,
        sample: &data::Sample<'_>,
        is_open: bool,
    ) -> Result<bool, Error> {
        let (index, mut placeholder) = (recorded.id.event, None);
        let told = self.arrays.recorded(recorded, sample, self.events[index].0);
        let (who, scope) = self.printer.origin(recorded, &mut placeholder);
        self.ask(told, index, &who, scope, None, is_open)
    }

    pub fn keeps_traced(
        &mut self,
        sample: &Sample,
        stacks: Stacks<'_>,
        event: usize,
        is_open: bool,
    ) -> Result<bool, Error> {
        let printer = self.printer;
        if self.time_comes_first && !printer.filter.keeps_time(sample.time) {
            return Ok(false);
        }
        let ((Event { attr, .. }, _, id), scope) = (self.events[event], printer.scope_of(sample));
        let told = self.arrays.traced(sample, stacks, attr, scope, id);
        self.ask(told, event, &printer.who(sample), scope, Some(sample), is_open)
    }

    /// Calls the early filter, then applies the options that choose samples, and then calls the other.
    fn ask(
        &self,
        told: abi::Sample,
        event: usize,
        who: &Who<'_>,
        scope: Scope<'a>,
        traced: Option<&Sample>,
        is_open: bool,
    ) -> Result<bool, Error> {
        let (filter, (Event { attr, .. }, name, _)) = (&self.printer.filter, self.events[event]);
        if !self.printer.shows(scope.mode) {
            return Ok(false);
        }
        let has_target =
            self.printer.layouts[event].locates_addr && attr.sample_type.contains(SampleType::ADDR);
        let Who { comm, pid, tid, cpu } = *who;
        let told = abi::Sample { pid, tid, cpu, event: name, addr_correlates_sym: has_target.into(), ..told };
        let is_filtered =
            !(filter.keeps_thread(comm, pid, tid) && self.printer.keeps_code(&scope, Address(told.ip)));
        let (ip, addr) = (Address(told.ip), has_target.then_some(Address(told.addr)));
        let (length, set) = traced.map_or((0, None), |sample| (sample.length, sample.set));
        let callchain = match told.raw_callchain.is_null() {
            true => std::ptr::from_ref::<[u64]>(&[]),
            false => std::ptr::slice_from_raw_parts(told.raw_callchain, told.raw_callchain_nr as usize),
        };
        let current = Current { scope, event, ip, addr, length, set, comm, callchain, attr, is_filtered };
        let passes = |name, function: Option<abi::FilterEvent>| {
            self.host.current.set(Some(current));
            // SAFETY: The sample, all that it points to and the context last for the call.
            let status =
                function.map(|call| unsafe { call(self.data, &raw const told, self.host.as_context()) });
            self.host.current.set(None);
            self.check(name, status, c_int::is_negative).map(|()| status.unwrap_or(0) == 0)
        };
        let has_time = attr.sample_type.contains(SampleType::TIME);
        Ok(passes("filter_event_early", self.library.filter_event_early)?
            && !is_filtered
            && is_open
            && filter.keeps_cpu(cpu)
            && (!has_time || filter.keeps_time(told.time))
            && passes("filter_event", self.library.filter_event)?)
    }

    fn check(&self, function: &str, status: Option<c_int>, is_error: fn(c_int) -> bool) -> Result<(), Error> {
        match status.filter(|&status| is_error(status)) {
            Some(status) => {
                Err(Error::Failed(format!("{}: {function} returned {status}", self.library.name)))
            }
            None => Ok(()),
        }
    }
}
