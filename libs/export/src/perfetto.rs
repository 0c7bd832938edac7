//! A timeline of every call on each thread, for Perfetto.

use std::collections::hash_map::Entry;
use std::io::{self, Write};

use rperf::flow::{FileOffset, Totals};
use rperf::machine::{ImageId, Machine};
use rperf::profile::{Change, Function, Happening, NamedThread};
use rperf::{Options, Recording, Trace};
use rperf_text::losses::Cause;
use rperf_text::{counted, printable_path};
use rustc_hash::FxHashMap;

use super::packets::{Category, Name, Packets};
use super::{Error, name_of};

/// Perfetto does not end slices that are nested more than 512 deep.
const MOST_FUNCTIONS: usize = 500;

#[derive(Clone, Copy)]
struct Slice<'r> {
    label: Label<'r>,
    start: u64,
}

#[derive(Clone, Copy)]
enum Label<'r> {
    Function(Function<'r>, Category),
    Gap(Name),
}

#[derive(Default)]
struct Track<'r> {
    runner: Option<NamedThread<'r>>,
    open: Vec<Slice<'r>>,
    /// How many of those have been begun in the output. The others may yet prove too short.
    written: usize,
    /// The gap that its trace is in.
    gap: Option<Slice<'r>>,
}

struct Timeline<'r, W> {
    machine: &'r Machine,
    min_duration: u64,
    packets: Packets<W>,
    names: FxHashMap<(Option<ImageId>, FileOffset, bool), Name>,
    not_traced: Name,
    lost: Name,
    tracks: Vec<Track<'r>>,
    too_deep: u64,
    longest_call: u64,
}

/// Also returns the duration of the longest call, even if that is left out.
pub fn write(
    recording: &Recording,
    pass: &Options,
    min_duration: u64,
    out: impl Write,
    warnings: &mut Vec<String>,
) -> Result<(Totals, u64), Error> {
    let mut packets = Packets::new(out)?;
    let mut timeline = Timeline {
        machine: recording.machine(),
        min_duration,
        not_traced: packets.name("[not traced]")?,
        lost: packets.name("[lost]")?,
        packets,
        names: FxHashMap::default(),
        tracks: Vec::new(),
        too_deep: 0,
        longest_call: 0,
    };
    let totals = recording.timeline(pass, |happening| timeline.take(happening).map_err(Error::from))?;
    let name = printable_path(recording.name());
    if totals.instructions > 0 && !recording.trace().is_some_and(Trace::is_timed) {
        warnings
            .push(format!("{name}: its trace has no times, so each instruction is shown as one nanosecond"));
    }
    if timeline.too_deep > 0 {
        let calls = counted(timeline.too_deep, "call");
        warnings.push(format!("{name}: the timeline leaves out {calls} more than {MOST_FUNCTIONS} deep"));
    }
    Ok((totals, timeline.longest_call))
}

impl<'r, W: Write> Timeline<'r, W> {
    fn take(
        &mut self,
        Happening { track: number, runner, time, change, .. }: Happening<'r>,
    ) -> io::Result<()> {
        if self.tracks.len() <= number {
            self.tracks.resize_with(number + 1, Track::default);
        }
        let known = self.tracks[number].runner.replace(runner);
        if known != Some(runner) {
            self.describe(number, runner, known.is_none())?;
        }
        // The frames of a program that is gone end where its trace did, and the gap goes on.
        let track = &mut self.tracks[number];
        if let Some(gap) = track.gap.take_if(|gap| gap.start < time || !matches!(change, Change::Leave(_))) {
            track.open.push(gap);
            self.close(number, time)?;
        }
        let track = &mut self.tracks[number];
        match change {
            Change::Enter { function, is_call } => {
                let category = if is_call { Category::Call } else { Category::Resumed };
                track.open.push(Slice { label: Label::Function(function, category), start: time });
            }
            Change::Leave(depth) => (depth..track.open.len()).try_for_each(|_| self.close(number, time))?,
            Change::Pause => track.gap = Some(Slice { label: Label::Gap(self.not_traced), start: time }),
            Change::Gap(fault, address) => {
                track.gap = Some(Slice { label: Label::Gap(self.lost), start: time });
                self.packets.error(
                    number,
                    time,
                    &Cause::of(self.machine, fault).title(self.machine),
                    address.0,
                )?;
            }
            _ => {}
        }
        Ok(())
    }

    fn describe(&mut self, number: usize, runner: NamedThread<'_>, is_new: bool) -> io::Result<()> {
        let name = runner.name.unwrap_or("unknown thread");
        let Some(thread) =
            runner.thread.map(|id| self.machine.thread_info(id)).filter(|thread| thread.tid() > 0)
        else {
            return if is_new {
                self.packets.other_track(number, &format!("{name} (track {number})"))
            } else {
                Ok(())
            };
        };
        let tid = thread.tid().unsigned_abs();
        let pid = if thread.pid() > 0 { thread.pid().unsigned_abs() } else { tid };
        if pid == tid {
            self.packets.process(pid, name)?;
        }
        self.packets.thread(number, pid, tid, name)
    }

    /// Ends the newest slice of a track.
    fn close(&mut self, number: usize, time: u64) -> io::Result<()> {
        let Track { open, written, .. } = &mut self.tracks[number];
        if let Some(Slice { label: Label::Function(..), start }) = open.last() {
            self.longest_call = self.longest_call.max(time - start);
        }
        let is_long = open.last().is_some_and(|newest| time - newest.start >= self.min_duration);
        if is_long && open.len() <= MOST_FUNCTIONS {
            // The slices below it last at least as long.
            for &Slice { label, start } in &open[*written..] {
                let (name, category) = match label {
                    Label::Gap(name) => (name, Category::Gap),
                    Label::Function(function, category) => {
                        match self.names.entry((function.image, function.offset, function.name.is_some())) {
                            Entry::Occupied(known) => (*known.get(), category),
                            Entry::Vacant(new) => {
                                (*new.insert(self.packets.name(&name_of(self.machine, function))?), category)
                            }
                        }
                    }
                };
                self.packets.begin(number, start, name, category)?;
            }
            self.packets.end(number, time)?;
            *written = open.len() - 1;
        } else {
            self.too_deep +=
                u64::from(is_long && matches!(open.last(), Some(Slice { label: Label::Function(..), .. })));
        }
        open.pop();
        Ok(())
    }
}
