//! Turns batches of samples and records into pages of text.

use std::sync::Mutex;

use rperf::flow::{Address, Context, Fault};
use rperf::machine::{CpuMode, Moment, When};
use rperf::perf_data::{AuxtraceError, Event};
use rperf::{Batch, Callchains, Item, Recording, Renderer, Sample, SampleKind, Stacks, SyntheticEvents};

use super::Options;
use super::addresses::Addresses;
use super::cache::TextCache;
use super::fields::Fields;
use super::filter::Filter;
use super::json::{self, Json};
use super::layout::Layout;
use super::line::{self, Caches, Rest, Who};
use super::page::Page;
use super::scope::Scope;
use crate::record_text;
use crate::text::Text;

/// Enough for the lines of many CPUs to take turns without evicting each other's starts.
const STARTS: usize = 1024;

pub struct Printer<'a> {
    pub recording: &'a Recording,
    pub options: &'a Options,
    pub filter: Filter<'a>,
    /// Those of the recorded events, and then those of the synthetic ones.
    pub layouts: Vec<Layout>,
    pub recorded: &'a [Event],
    pub synthetic: SyntheticEvents,
    pub max_frames: usize,
    /// Pages that have been written, kept for their memory.
    pub spare_pages: Mutex<Vec<Page>>,
}

/// A traced sample's line is two copies as a rule: its start, which changes with the time, and its rest.
pub struct Scratch<'a> {
    starts: Vec<Start>,
    rests: TextCache,
    pub caches: Caches,
    pub callchains: Callchains<'a>,
}

/// A line up to the event's name, and what it was made from.
#[derive(Clone, Default)]
struct Start {
    owner: Option<(usize, i32, Context)>,
    is_kept: bool,
    who_length: usize,
    time_and_period: Option<(u64, u64)>,
    text: Text,
}

impl<'a> Renderer for Printer<'a> {
    type Scratch = Scratch<'a>;
    type Output = Page;

    fn scratch(&self) -> Scratch<'a> {
        let style = self.options.style;
        let caches = Caches {
            addresses: Addresses::new(style),
            flags: TextCache::default(),
            has_old_flags: self.options.old_flags,
            json: Json::new(style),
        };
        let callchains = Callchains::new(self.recording);
        Scratch { starts: vec![Start::default(); STARTS], rests: TextCache::default(), caches, callchains }
    }

    fn render(&self, scratch: &mut Scratch<'a>, batch: &Batch<'_>) -> Page {
        let mut page = self.spare_pages.lock().ok().and_then(|mut pages| pages.pop()).unwrap_or_default();
        batch.for_each(|item| self.item(&mut page, scratch, item));
        page
    }
}

impl Printer<'_> {
    #[inline]
    pub fn item(&self, page: &mut Page, scratch: &mut Scratch<'_>, item: Item<'_>) {
        match item {
            Item::Sample(sample, stacks) => self.traced(page, scratch, sample, stacks),
            Item::Record(recorded) => {
                if let Err(error) = self.record(page, &mut scratch.caches, &mut scratch.callchains, &recorded)
                {
                    page.flaws.note_damage(error, 1);
                }
            }
        }
    }

    #[inline]
    fn traced(&self, page: &mut Page, scratch: &mut Scratch<'_>, sample: &Sample, stacks: Stacks<'_>) {
        if !self.filter.keeps_time(sample.time) {
            return;
        }
        let Some(event) = self.synthetic.index_of(sample.kind, self.recorded.len()) else {
            if let SampleKind::Error(fault) = sample.kind {
                self.error(&mut page.text, sample, fault);
            }
            return;
        };
        let layout = &self.layouts[event];
        let start = &mut scratch.starts[(sample.cpu as usize).wrapping_mul(13).wrapping_add(event) % STARTS];
        if start.owner != Some((event, sample.cpu, sample.context)) {
            self.restart(start, event, sample);
        }
        if !start.is_kept {
            return;
        }
        let time = if layout.fields.contains(Fields::TIME) { sample.time } else { 0 };
        let period = sample.period().unwrap_or_else(|| self.recorded[event].attr.fixed_period());
        if self.options.json {
            let (who, rest) = (self.who(sample), self.rest(layout, sample, stacks));
            return scratch.caches.json.sample(&mut page.text, &who, time, period, &rest);
        }
        if start.time_and_period != Some((time, period)) {
            start.time_and_period = Some((time, period));
            start.text.truncate(start.who_length);
            line::time(&mut start.text, layout, time, self.options.shows_nanoseconds);
            line::period_and_event(&mut start.text, layout, period);
        }
        page.text.put(&*start.text);

        if Rest::varies(layout, sample.kind) {
            return self.rest(layout, sample, stacks).write(page, &mut scratch.caches);
        }
        // 18 bits of flags, 3 of instruction set, 4 of length, and 7 for the synthesized events.
        let details = u64::from(sample.flags.bits()) << 14
            | sample.set.map_or(0, |set| set as u64 + 1) << 11
            | u64::from(sample.length) << 7
            | (event - self.recorded.len() + 1) as u64;
        let addr = if layout.is_branch || layout.fields.contains(Fields::ADDR) { sample.addr.0 } else { 0 };
        let key = [sample.ip.0, addr, details << 32 | u64::from(sample.context.space.0)];
        let render =
            |text: &mut Text| self.rest(layout, sample, stacks).write_unvarying(text, &mut scratch.caches);
        page.text.put(scratch.rests.get(key, render));
    }

    #[cold]
    fn restart(&self, start: &mut Start, event: usize, sample: &Sample) {
        let (layout, who) = (&self.layouts[event], self.who(sample));
        start.text.clear();
        who.write(&mut start.text, layout);
        start.owner = Some((event, sample.cpu, sample.context));
        let mode = self.recording.machine().mode(sample.context.space, sample.ip);
        start.is_kept = !layout.fields.is_empty() && self.shows(mode) && self.filter.keeps(&who);
        (start.who_length, start.time_and_period) = (start.text.len(), None);
    }

    /// perf shows a guest's samples only if it is told where guests have their code. A raw trace hides nothing.
    pub(super) fn shows(&self, mode: CpuMode) -> bool {
        !matches!(mode, CpuMode::GuestUser | CpuMode::GuestKernel)
            || self.recording.machine().search().has_guests()
            || self.recording.perf_data().is_none()
    }

    pub fn who(&self, sample: &Sample) -> Who<'_> {
        let thread = sample.context.thread.map(|thread| self.recording.machine().thread_info(thread));
        let (pid, tid) = thread.map_or((-1, -1), |thread| (thread.pid(), thread.tid()));
        Who { comm: self.recording.comm(sample.context).unwrap_or(":-1"), pid, tid, cpu: sample.cpu }
    }

    fn rest<'a>(&'a self, layout: &'a Layout, sample: &Sample, stacks: Stacks<'a>) -> Rest<'a> {
        let Sample { kind, ip, addr, flags, length, set, .. } = *sample;
        Rest {
            layout,
            scope: self.scope_of(sample),
            kind: Some(kind),
            ip,
            addr,
            flags,
            length,
            set,
            stacks,
            has_own_callchain: true,
            recorded_branches: Default::default(),
            max_frames: self.max_frames,
            raw: &[],
        }
    }

    #[inline]
    pub fn scope_of(&self, &Sample { context, ip, addr, .. }: &Sample) -> Scope<'_> {
        let mode = self.recording.machine().mode(context.space, if ip == Address::NONE { addr } else { ip });
        self.scope(context, When::Estimated(Moment(context.moment)), mode)
    }

    pub fn scope(&self, context: Context, when: When, mode: CpuMode) -> Scope<'_> {
        Scope { machine: self.recording.machine(), thread: context.thread, space: context.space, when, mode }
    }

    fn error(&self, text: &mut Text, sample: &Sample, fault: Fault) {
        let (Who { pid, tid, cpu, .. }, (code, message)) = (self.who(sample), fault.as_perf());
        let (ip, time, message) = (sample.ip.0, sample.time, message.as_bytes());
        self.trace_error(
            text,
            &AuxtraceError { kind: 1, code, cpu, pid, tid, ip, time, message, guest: None },
        );
    }

    pub fn trace_error(&self, text: &mut Text, error: &AuxtraceError<'_>) {
        if self.options.json {
            return json::error(text, error);
        }
        record_text::trace_error(text, error);
        text.put("\n");
    }
}
