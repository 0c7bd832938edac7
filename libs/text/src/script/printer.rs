//! Turns batches of samples and records into pages of text.

use std::sync::Mutex;

use rperf::flow::{Address, Branch, Context, Fault};
use rperf::machine::{CpuMode, Moment, When};
use rperf::perf_data::{self as data, AuxtraceError, Event, RecordType, SampleType};
use rperf::{
    Batch, Callchains, Item, Pebs, Recording, Renderer, Sample, SampleKind, Spe, Stacks, SyntheticEvents,
};

use super::Options;
use super::addresses::Addresses;
use super::cache::{AddressCache, Key, TextCache};
use super::fields::Fields;
use super::json::{self, Json};
use super::layout::Layout;
use super::line::{self, Caches, Rest, Stamp, Who};
use super::page::Page;
use super::scope::Scope;
use super::values::{self, Names};
use crate::filter::Filter;
use crate::record_text;
use crate::text::{NANOSECONDS_PER_SECOND, Text};
use crate::time_of_day::ReferenceTime;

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
    pub names: Names,
    /// Those of a sample that is made from a trace.
    pub no_values: data::Sample<'static>,
    pub reference_time: Option<ReferenceTime>,
    /// Pages that have been written, kept for their memory.
    pub spare_pages: Mutex<Vec<Page>>,
}

/// A traced sample's line is two copies as a rule: its start, in which only the fraction of a second is new, and its rest.
pub struct Scratch<'a> {
    starts: Vec<Start>,
    rests: TextCache,
    /// Set by a line whose rest does not vary: the index of its start, which the next ones may share.
    series: Option<usize>,
    /// The starts of the lines of recorded samples, up to the time.
    pub whos: TextCache,
    pub caches: Caches,
    pub callchains: Callchains<'a>,
    /// Whether the filters keep an address.
    pub kept: AddressCache<bool>,
    /// Whether callchains end at one.
    pub stops: AddressCache<bool>,
}

/// A line up to the event's name, and what it was made from.
#[derive(Clone, Default)]
struct Start {
    owner: Option<(usize, i32, Context)>,
    is_kept: bool,
    /// Events with the same number end their lines alike, as the many of one operation of Arm SPE do.
    rest_number: u64,
    who_length: usize,
    time_end: usize,
    second_and_period: Option<(u64, u64)>,
    text: Text,
}

impl Scratch<'_> {
    /// Writes the lines of `sample` at each of `branches` as far as their rests are known, and tells how many.
    /// Most lines take only this.
    #[inline(never)]
    fn copy_lines(&self, text: &mut Text, start: usize, sample: Sample, branches: &[Branch]) -> usize {
        /// So many are looked up before any is copied, so that the CPU waits for all of them at once.
        const AT_ONCE: usize = 16;
        let (Start { text: start, rest_number, .. }, mut done) = (&self.starts[start], 0);
        for group in branches.chunks(AT_ONCE) {
            let (mut rests, mut count): ([&[u8]; AT_ONCE], _) = ([&[]; _], 0);
            for (&branch, rest) in group.iter().zip(&mut rests) {
                let Some(known) = self.rests.known(rest_key(&sample.at(branch), *rest_number, branch.to))
                else {
                    break;
                };
                (*rest, count) = (known, count + 1);
            }
            rests[..count].iter().for_each(|rest| _ = text.put(&**start).put(rest));
            done += count;
            if count < group.len() {
                break;
            }
        }
        done
    }
}

/// All that an unvarying rest depends on.
#[inline(always)]
fn rest_key(sample: &Sample, rest_number: u64, addr: Address) -> Key {
    // 18 bits of flags, 3 of instruction set, 4 of length, and 7 for the synthesized events.
    let details = u64::from(sample.flags.bits()) << 14
        | sample.set.map_or(0, |set| set as u64 + 1) << 11
        | u64::from(sample.length) << 7
        | rest_number;
    [sample.ip.0, addr.0, details << 32 | u64::from(sample.context.space.0)]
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
        let (rests, series, whos, kept, stops) = Default::default();
        Scratch {
            starts: vec![Start::default(); STARTS],
            rests,
            series,
            whos,
            caches,
            callchains,
            kept,
            stops,
        }
    }

    fn loads_symbols(&self) -> bool {
        true
    }

    fn render(&self, scratch: &mut Scratch<'a>, batch: &Batch<'_>) -> Page {
        let mut page = self.page();
        batch.for_each_with_next(|item, next| {
            self.item(&mut page, scratch, item);
            match (scratch.series.take(), item) {
                (Some(start), Item::Sample(&sample, _)) if !next.is_empty() => {
                    scratch.copy_lines(&mut page.text, start, sample, next)
                }
                _ => 0,
            }
        });
        page
    }
}

impl Printer<'_> {
    /// An empty one.
    pub fn page(&self) -> Page {
        self.spare_pages.lock().ok().and_then(|mut pages| pages.pop()).unwrap_or_default()
    }

    #[inline]
    pub fn item(&self, page: &mut Page, scratch: &mut Scratch<'_>, item: Item<'_>) {
        match item {
            Item::Sample(sample, stacks) => self.traced(page, scratch, sample, stacks),
            Item::Record(ref recorded) => {
                if let Err(error) = self.record(page, scratch, recorded) {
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
        let index = (sample.cpu as usize).wrapping_mul(13).wrapping_add(event) % STARTS;
        let start = &mut scratch.starts[index];
        if start.owner != Some((event, sample.cpu, sample.context)) {
            self.restart(start, event, sample);
        }
        let is_chosen = |kept: &mut AddressCache<bool>| {
            let scope = self.scope_of(sample);
            kept.get(&scope, sample.ip, || self.keeps_code(&scope, sample.ip))
        };
        if !start.is_kept || (self.filter.chooses_code() && !is_chosen(&mut scratch.kept)) {
            return;
        }
        let period = sample.period().unwrap_or_else(|| self.recorded[event].attr.fixed_period());
        if self.options.json {
            return self.varying(page, scratch, layout, sample, stacks, period);
        }
        if Stamp::is_plain(layout, self.options) {
            let time = if layout.fields.contains(Fields::TIME) { sample.time } else { 0 };
            let second = time / NANOSECONDS_PER_SECOND;
            if start.second_and_period != Some((second, period)) {
                start.second_and_period = Some((second, period));
                start.text.truncate(start.who_length);
                line::time(&mut start.text, layout, time, self.options.shows_nanoseconds);
                start.time_end = start.text.len();
                line::period_and_event(&mut start.text, layout, period);
            }
            let time_end = page.text.len() + start.time_end;
            page.text.put(&*start.text);
            if layout.fields.contains(Fields::TIME) {
                line::change_fraction(&mut page.text, time_end, time, self.options.shows_nanoseconds);
            }
        } else {
            page.text.put(&start.text[..start.who_length]);
            self.stamp(sample).write(page, layout, self.options);
            line::period_and_event(&mut page.text, layout, period);
        }
        if Rest::varies(layout, sample.kind) {
            return self.varying(page, scratch, layout, sample, stacks, period);
        }
        let shows_addr = layout.is_branch || layout.fields.contains(Fields::ADDR);
        let key = rest_key(sample, start.rest_number, if shows_addr { sample.addr } else { Address::NONE });
        let is_series = shows_addr && Stamp::is_plain(layout, self.options) && !self.filter.chooses_code();
        scratch.series = (is_series && sample.kind == SampleKind::Branch).then_some(index);
        if scratch.series.is_some() && layout.fields.contains(Fields::TIME) {
            line::change_fraction(
                &mut start.text,
                start.time_end,
                sample.time,
                self.options.shows_nanoseconds,
            );
        }
        let render =
            |text: &mut Text| self.rest(layout, sample, stacks).write_unvarying(text, &mut scratch.caches);
        page.text.put(scratch.rests.get(key, render));
    }

    /// What cannot be copied from an earlier line.
    fn varying(
        &self,
        page: &mut Page,
        scratch: &mut Scratch<'_>,
        layout: &Layout,
        sample: &Sample,
        stacks: Stacks<'_>,
        period: u64,
    ) {
        let (mut registers, parts);
        let mut rest = self.rest(layout, sample, stacks);
        if let SampleKind::Pebs { is_32_bit, .. } = sample.kind {
            registers = Vec::new();
            parts = values::of_pebs(Pebs(stacks.data), is_32_bit, &layout.attr, &mut registers);
            rest.recorded = &parts;
        } else if layout.attr.sample_type.contains(SampleType::DATA_SRC) {
            parts = Spe(stacks.data).values();
            rest.recorded = &parts;
        }
        self.stop_callchain(&mut rest, &mut scratch.stops);
        match self.options.json {
            true => scratch.caches.json.sample(
                &mut page.text,
                &self.who(sample),
                self.stamp(sample),
                period,
                &rest,
            ),
            false => rest.write(page, &mut scratch.caches),
        }
    }

    /// Ends the callchain at the first function of `--stop-bt`.
    pub fn stop_callchain(&self, rest: &mut Rest<'_>, stops: &mut AddressCache<bool>) {
        let names = &self.options.stop_at;
        let words = if names.is_empty() { &[] } else { rest.stacks.callchain };
        let last =
            Callchains::frames_of(words, Some(&rest.layout.attr)).position(|(mode, address, is_caller)| {
                let scope = Scope { mode, is_caller, ..rest.scope };
                stops.get(&scope, address, || {
                    scope.symbol(address).is_some_and(|symbol| names.iter().any(|name| name == symbol.name))
                })
            });
        rest.max_frames = last.map_or(rest.max_frames, |last| rest.max_frames.min(last + 1));
    }

    fn stamp(&self, sample: &Sample) -> Stamp {
        Stamp {
            kind: RecordType::SAMPLE,
            misc: self.scope_of(sample).misc(),
            reference: self.reference_time,
            time: sample.time,
        }
    }

    pub fn keeps_code(&self, scope: &Scope<'_>, ip: Address) -> bool {
        let image = || scope.map(ip).map(|map| scope.machine.image(scope.machine.map(map).image));
        !self.filter.chooses_code()
            || self.filter.keeps_code(image(), scope.symbol(ip).map(|symbol| symbol.name), ip)
    }

    #[cold]
    fn restart(&self, start: &mut Start, event: usize, sample: &Sample) {
        let (layout, who) = (&self.layouts[event], self.who(sample));
        start.text.clear();
        who.write(&mut start.text, layout, self.options);
        let form = |it: &Layout| (it.fields, it.is_branch, it.shows_target, it.locates_addr);
        let like = self.layouts[self.recorded.len()..].iter().position(|other| form(other) == form(layout));
        start.rest_number = like.map_or(0, |index| index as u64 + 1);
        start.owner = Some((event, sample.cpu, sample.context));
        let mode = self.recording.machine().mode(sample.context.space, sample.ip);
        start.is_kept = !layout.fields.is_empty() && self.shows(mode) && self.keeps(&who);
        (start.who_length, start.second_and_period) = (start.text.len(), None);
    }

    /// perf shows a guest's samples only if it is told where guests have their code. A raw trace hides nothing.
    pub(super) fn shows(&self, mode: CpuMode) -> bool {
        !matches!(mode, CpuMode::GuestUser | CpuMode::GuestKernel)
            || self.recording.machine().search().has_guests()
            || self.recording.perf_data().is_none()
    }

    pub fn keeps(&self, who: &Who<'_>) -> bool {
        self.filter.keeps_cpu(who.cpu) && self.filter.keeps_thread(who.comm, who.pid, who.tid)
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
            recorded: &self.no_values,
            names: &self.names,
            max_frames: self.max_frames,
            max_blocks: self.options.max_blocks,
        }
    }

    #[inline]
    pub fn scope_of(&self, &Sample { context, ip, addr, .. }: &Sample) -> Scope<'_> {
        let mode = self.recording.machine().mode(context.space, if ip == Address::NONE { addr } else { ip });
        self.scope(context, When::Estimated(Moment(context.moment)), mode)
    }

    pub fn scope(&self, context: Context, when: When, mode: CpuMode) -> Scope<'_> {
        let (recording, Context { thread, space, .. }) = (self.recording, context);
        Scope { recording, machine: recording.machine(), thread, space, when, mode, is_caller: false }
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
