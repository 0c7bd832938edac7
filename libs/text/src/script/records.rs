//! The lines of the recording's own records.

use rperf::flow::{Address, BranchFlags};
use rperf::machine::{Moment, When};
use rperf::perf_data::{self as data, AttrFlags, Body, RecordError, RecordType, SampleId, SampleType};
use rperf::{Recorded, SampleKind, Stacks};

use super::Options;
use super::data_source;
use super::fields::Fields;
use super::line::{self, Rest, Stamp, Who};
use super::page::Page;
use super::printer::{Printer, Scratch};
use super::scope::Scope;
use crate::record_text;

/// The records that the pass must yield.
pub fn wanted(options: &Options) -> fn(RecordType) -> bool {
    if !options.records.is_empty() {
        |kind| !kind.is_user() || matches!(kind, RecordType::AUXTRACE_ERROR | RecordType::FINISHED_ROUND)
    } else {
        |kind| kind == RecordType::SAMPLE || kind == RecordType::AUXTRACE_ERROR
    }
}

fn is_shown(options: &Options, kind: RecordType) -> bool {
    match kind {
        RecordType::SAMPLE => true,
        RecordType::AUXTRACE_ERROR => !options.hides_errors,
        _ => options.records.contains(&kind),
    }
}

impl Printer<'_> {
    pub fn record(
        &self,
        page: &mut Page,
        scratch: &mut Scratch<'_>,
        recorded: &Recorded<'_>,
    ) -> Result<(), RecordError> {
        if recorded.record.kind() == RecordType::SAMPLE
            && let Ok(sample) = &recorded.record.sample()
            && sample.counters.words.is_empty()
        {
            self.sample(page, scratch, recorded, sample);
            return Ok(());
        }
        if !is_shown(self.options, recorded.record.kind()) {
            return Ok(());
        }
        match recorded.record.parse()? {
            Body::Sample(sample) => {
                for (recorded, sample) in self.split(*recorded, sample) {
                    self.sample(page, scratch, &recorded, &sample);
                }
            }
            Body::AuxtraceError(error) => self.trace_error(&mut page.text, &error),
            Body::FinishedRound => _ = page.text.put("PERF_RECORD_FINISHED_ROUND\n"),
            body => self.side_band(page, recorded, &body),
        }
        Ok(())
    }

    /// A sample once for each event that it counts for.
    pub fn split<'r>(
        &'r self,
        recorded: Recorded<'r>,
        sample: data::Sample<'r>,
    ) -> impl Iterator<Item = (Recorded<'r>, data::Sample<'r>)> {
        self.recording.periods(&recorded, &sample).map(move |(event, period)| {
            (
                Recorded { id: SampleId { event, ..recorded.id }, ..recorded },
                data::Sample { period, ..sample },
            )
        })
    }

    /// Who took a sample, and what its addresses mean. `placeholder` is room for the name of an unknown thread.
    #[inline]
    pub fn origin<'s: 'p, 'p>(
        &'s self,
        recorded: &Recorded<'_>,
        placeholder: &'p mut Option<String>,
    ) -> (Who<'p>, Scope<'s>) {
        let Recorded { id, context, .. } = *recorded;
        let (pid, tid, cpu) = (id.pid.unwrap_or(-1), id.tid.unwrap_or(-1), id.cpu.unwrap_or(-1));
        let in_guest =
            context.thread.and_then(|thread| self.recording.machine().guest_comm(thread, context.space));
        let comm = match (in_guest, context.thread) {
            (Some(name), _) => name,
            (None, Some(thread)) => self.recording.machine().comm(thread, Moment(context.moment)).0,
            (None, None) => self.comm(recorded, tid, placeholder),
        };
        let who = Who { comm, pid, tid, cpu };
        (who, self.scope(context, When::Exactly(Moment(context.moment)), recorded.mode()))
    }

    pub fn sample(
        &self,
        page: &mut Page,
        scratch: &mut Scratch<'_>,
        recorded: &Recorded<'_>,
        sample: &data::Sample<'_>,
    ) {
        let (Recorded { id, stacks, .. }, Scratch { caches, callchains, stops, whos, .. }) =
            (*recorded, scratch);
        let (layout, mut placeholder) = (&self.layouts[id.event], None);
        let (who, scope) = self.origin(recorded, &mut placeholder);
        if layout.fields.is_empty()
            || !self.keeps_sample(&who, &scope, Address(sample.ip), id.time.unwrap_or(0))
        {
            return;
        }
        let event = self.recording.perf_data().map(|data| &data.events()[id.event]);
        let injected = event.and_then(|event| SampleKind::of_injected(&event.attr, sample.raw));
        let when = match layout.shows_callchain {
            true => When::Exactly(callchains.moment(recorded, sample)),
            false => scope.when,
        };
        let callchain =
            if layout.shows_callchain { callchains.of(recorded, sample, self.max_frames) } else { &[] };
        let stacks = Stacks { data: injected.as_ref().map_or(&[], |(_, data)| data), callchain, ..stacks };
        if layout.fields.contains(Fields::SYM) {
            page.flaws
                .note(scope.machine, scope.cached_map(Address(sample.ip), Some(&mut caches.addresses.maps)));
        }
        let lacks_source = layout.fields.contains(Fields::DATA_SRC)
            && !layout.attr.sample_type.contains(SampleType::DATA_SRC);
        let sample =
            if lacks_source { &data::Sample { data_source: data_source::NONE, ..*sample } } else { sample };
        let mut rest = Rest {
            layout,
            scope: Scope { when, ..scope },
            kind: injected.as_ref().map(|&(kind, _)| kind),
            ip: Address(sample.ip),
            addr: Address(sample.addr),
            flags: BranchFlags::empty(),
            length: 0,
            set: None,
            stacks,
            has_own_callchain: recorded.stacks.callchain.is_empty() || !sample.callchain.is_empty(),
            recorded: sample,
            names: &self.names,
            max_frames: usize::MAX,
            max_blocks: self.options.max_blocks,
        };
        self.stop_callchain(&mut rest, stops);
        let stamp = self.stamp_of(recorded, id.time.unwrap_or(u64::MAX));
        if self.options.json {
            return caches.json.sample(&mut page.text, &who, stamp, sample.period, &rest);
        }
        match scope.thread {
            // The machine keeps a thread's names, so the address of one stands for it.
            Some(_) => {
                let pair = |high: i32, low: u32| (high as u64) << 32 | u64::from(low);
                let key = [
                    pair(who.pid, who.tid as u32),
                    pair(who.cpu, id.event as u32),
                    who.comm.as_ptr().addr() as u64,
                ];
                page.text.put(whos.get(key, |text| who.write(text, layout, self.options)));
            }
            None => who.write(&mut page.text, layout, self.options),
        }
        stamp.write(page, layout, self.options);
        line::period_and_event(&mut page.text, layout, sample.period);
        rest.write(page, caches);
    }

    fn stamp_of(&self, Recorded { record, .. }: &Recorded<'_>, time: u64) -> Stamp {
        Stamp { kind: record.kind(), misc: record.misc(), reference: self.reference_time, time }
    }

    /// Whether all of the options that choose samples keep this one.
    pub fn keeps_sample(&self, who: &Who<'_>, scope: &Scope<'_>, ip: Address, time: u64) -> bool {
        self.shows(scope.mode)
            && self.keeps(who)
            && self.filter.keeps_time(time)
            && self.keeps_code(scope, ip)
    }

    /// The line has the name of the thread that the record is about, but the ids of the one that wrote it.
    fn side_band(&self, page: &mut Page, recorded: &Recorded<'_>, body: &Body<'_>) {
        let id = recorded.id;
        let writer = (id.pid.unwrap_or(-1), id.tid.unwrap_or(-1));
        let (subject, own_time) = match *body {
            Body::Mmap(map) => ((map.pid, map.tid), 0),
            Body::Comm(comm) => ((comm.pid, comm.tid), 0),
            Body::Fork(task) | Body::Exit(task) => ((task.pid, task.tid), task.time),
            _ => (writer, 0),
        };
        let events = self.recording.perf_data().map(|data| data.events()).unwrap_or_default();
        let Some((event, layout)) = events.get(id.event).zip(self.layouts.get(id.event)) else {
            return;
        };
        let ((pid, tid), cpu, time) = if event.attr.flags.contains(AttrFlags::SAMPLE_ID_ALL) {
            (writer, id.cpu.unwrap_or(-1), id.time.unwrap_or(u64::MAX))
        } else {
            (subject, 0, own_time)
        };
        let mut placeholder = None;
        let who = Who { comm: self.comm(recorded, subject.1, &mut placeholder), pid, tid, cpu };
        let is_kept = self.keeps(&who) || self.keeps(&Who { pid: subject.0, tid: subject.1, ..who });
        if is_kept && (time == u64::MAX || self.filter.keeps_time(time)) {
            who.write(&mut page.text, layout, self.options);
            self.stamp_of(recorded, time).write(page, layout, self.options);
            write!(page.text, "PERF_RECORD_{}", recorded.record.kind());
            if !record_text::side_band(&mut page.text, body) {
                record_text::kernel_event(&mut page.text, self.recording.machine(), &recorded.record, body);
            }
            page.text.put("\n");
        }
    }

    fn comm<'a>(&'a self, recorded: &Recorded<'_>, tid: i32, placeholder: &'a mut Option<String>) -> &'a str {
        let (machine, at) = (self.recording.machine(), Moment(recorded.context.moment));
        match machine.thread(tid, at) {
            Some(thread) => machine.comm(thread, at).0,
            None => placeholder.insert(format!(":{tid}")),
        }
    }
}
