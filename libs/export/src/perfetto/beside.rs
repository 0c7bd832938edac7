//! What a timeline shows beside the calls: who ran on each CPU, its clock rate, and the recording's own samples.

use std::io::Write;

use rperf::flow::{Address, ThreadId};
use rperf::perf_data::{Body, RecordType};
use rperf::profile::{ClockRate, Schedule, TimeSlice, Window};
use rperf::{Item, Itrace, Options, Recorded, Recording};
use rperf_text::script::TraceFields;
use rperf_text::{Text, frames, printable};
use rustc_hash::{FxHashMap, FxHashSet};

use super::packets::{Category, Note, Packets, TrackId};
use crate::Error;

pub struct Beside<'a> {
    recording: &'a Recording,
    pass: &'a Options,
    packets: Packets,
    /// The streams whose rate has a track.
    counters: FxHashSet<usize>,
    /// The last rate of each stream before the window.
    early_rates: FxHashMap<usize, ClockRate>,
}

impl<'a> Beside<'a> {
    pub fn new(recording: &'a Recording, pass: &'a Options) -> Self {
        let (counters, early_rates) = Default::default();
        Self { recording, pass, packets: Packets::new(3, 0), counters, early_rates }
    }

    /// From the window's first time to its last.
    fn span(&self) -> (u64, u64) {
        let filter = &self.pass.filter;
        let spans = filter.spans.iter().map(|span| &span.1);
        let times = spans.chain(filter.times.iter().filter(|_| filter.spans.is_empty()));
        times
            .map(|it| (*it.start(), *it.end()))
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
            .unwrap_or((0, u64::MAX))
    }

    pub fn clock_rate(&mut self, rate: ClockRate, out: &mut impl Write) -> Result<(), Error> {
        let Some(trace) = self.recording.trace().filter(|trace| trace.is_timed()) else { return Ok(()) };
        let ((start, end), cpu) = (self.span(), trace.streams()[rate.stream].cpu());
        if rate.time < start {
            self.early_rates.insert(rate.stream, ClockRate { time: start, ..rate });
        } else if rate.time <= end && rate.kilohertz > 0 && self.pass.filter.keeps_cpu(cpu) {
            let id = TrackId::frequency(rate.stream);
            if self.counters.insert(rate.stream) {
                self.packets.counter_track(id, None, &format!("CPU {cpu} MHz"));
            }
            self.packets.count(id, rate.time, f64::from(rate.kilohertz) / 1e3);
        }
        Ok(self.packets.drain(out)?)
    }

    /// Writes all the rest. `tracks` are those of the threads that have any.
    pub fn finish(
        mut self,
        schedule: &Schedule,
        tracks: &FxHashMap<ThreadId, TrackId>,
        min_duration: u64,
        out: &mut impl Write,
    ) -> Result<(), Error> {
        let mut rates: Vec<_> = self.early_rates.drain().map(|(_, rate)| rate).collect();
        rates.sort_unstable_by_key(|rate| rate.stream);
        rates.into_iter().try_for_each(|rate| self.clock_rate(rate, out))?;
        for (&cpu, slices) in &schedule.cpus {
            self.cpu(cpu, slices, min_duration, out)?;
        }
        self.samples(tracks, out)
    }

    fn cpu(
        &mut self,
        cpu: i32,
        slices: &[TimeSlice],
        min_duration: u64,
        out: &mut impl Write,
    ) -> Result<(), Error> {
        let (recording, id, mut is_described) = (self.recording, TrackId::cpu(cpu), false);
        for &TimeSlice { context, ref times, .. } in slices {
            let window = Window::of(recording, &self.pass.filter, cpu, context);
            for times in window.clip(times.clone()).filter(|times| times.end - times.start >= min_duration) {
                if !std::mem::replace(&mut is_described, true) {
                    self.packets.other_track(id, None, &format!("CPU {cpu}"));
                }
                let name = format!("{} {}", recording.comm(context).unwrap_or("?"), recording.ids(context).1);
                self.packets.begin_named(id, times.start, &name, Category::Running);
                self.packets.end(id, times.end);
            }
            self.packets.drain(out)?;
        }
        Ok(())
    }

    fn samples(&mut self, tracks: &FxHashMap<ThreadId, TrackId>, out: &mut impl Write) -> Result<(), Error> {
        let (recording, Some(data)) = (self.recording, self.recording.perf_data()) else { return Ok(()) };
        if !data.records().flatten().any(|record| record.kind() == RecordType::SAMPLE) {
            return Ok(());
        }
        let fields: Vec<_> =
            (0..data.events().len()).map(|event| data.tracepoint(event).map(TraceFields::new)).collect();
        let (mut pass, mut has_others, mut text) = (Options::new(Itrace::default()), false, Text::default());
        pass.jobs = self.pass.jobs;
        recording.try_for_each(&pass, |item| {
            let Item::Record(Recorded { record, id, context, .. }) = item else { return Ok(()) };
            let (Ok(Body::Sample(sample)), Some(time)) = (record.parse(), id.time) else { return Ok(()) };
            if !Window::of(recording, &self.pass.filter, id.cpu.unwrap_or(-1), context).contains(time) {
                return Ok(());
            }
            let track = context.thread.and_then(|thread| tracks.get(&thread).copied());
            if track.is_none() && !std::mem::replace(&mut has_others, true) {
                self.packets.other_track(TrackId::OTHER_SAMPLES, None, "samples of other threads");
            }
            text.clear();
            fields[id.event]
                .iter()
                .for_each(|fields| fields.write(&mut text, recording.machine(), sample.raw));
            let (place, values) = (
                frames::symbol_and_offset(recording, context, Address(sample.ip)),
                String::from_utf8_lossy(&text),
            );
            let notes = [Note::Place(&place), Note::Values(&values)];
            let (name, notes) = (
                printable(data.events()[id.event].name.as_bytes()),
                &notes[..2 - usize::from(text.is_empty())],
            );
            self.packets.instant(
                track.unwrap_or(TrackId::OTHER_SAMPLES),
                time,
                &name,
                Category::Sample,
                notes,
            );
            Ok::<_, Error>(self.packets.drain(out)?)
        })?;
        Ok(())
    }
}
