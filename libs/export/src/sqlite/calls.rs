//! The table `calls`: the library's call records, each with its call path and its branch samples.

use rperf::flow::Totals;
use rperf::profile::{Begin, CallRecorder, Change, End, TimelineEvent, TimelinePart};
use rustc_hash::FxHashMap;

use super::branches::{AllBranches, Branches, Mark};
use super::inserter::Inserter;
use super::names::{Names, ROOT_PATH};
use crate::Error;

const NO_CALL: u64 = 1;
const NO_RETURN: u64 = 2;
const JUMP: u64 = 6;

#[derive(Clone, Copy)]
struct OpenCall {
    id: u64,
    path: u64,
    start: Mark,
    cycles: u64,
}

struct Track {
    open: Vec<OpenCall>,
    branches: Branches,
}

struct Writer<'n, 'a> {
    names: &'n mut Names<'a>,
    rows: Inserter<'a>,
    recorder: CallRecorder,
    tracks: Vec<Option<Track>>,
    /// Those that no track has claimed yet.
    branches: AllBranches,
    /// By track.
    streams: FxHashMap<usize, usize>,
    last_id: u64,
}

pub fn write(names: &mut Names<'_>, pass: &rperf::Options, branches: AllBranches) -> Result<Totals, Error> {
    let (recording, rows) = (names.recording, Inserter::new(names.database, "calls", 14)?);
    let (recorder, tracks, streams) = Default::default();
    let mut writer = Writer { names, rows, recorder, tracks, branches, streams, last_id: 0 };
    let collect = |(): &mut (), part: TimelinePart<'_>| {
        let mut events = Vec::with_capacity(part.weight());
        part.for_each(|event| events.push(event));
        (part.stream_tracks().to_vec(), events)
    };
    let deliver = |(streams, events): (Vec<_>, Vec<_>)| {
        writer.streams.extend(streams);
        events.iter().try_for_each(|event| writer.follow(event)).map_err(Error::from)
    };
    let (_, totals) = recording.render_timeline(pass, || (), collect, deliver)?;
    writer.rows.flush()?;
    Ok(totals)
}

impl Writer<'_, '_> {
    fn follow(&mut self, event: &TimelineEvent) -> rusqlite::Result<()> {
        self.tracks.resize_with(self.tracks.len().max(event.track + 1), || None);
        let Track { open, branches } = self.tracks[event.track].get_or_insert_with(|| {
            let stream = self.streams.get(&event.track).copied().unwrap_or(0);
            let branches = self.branches.remove(&self.names.recording.owner(event.context, stream));
            Track { open: Vec::new(), branches: branches.unwrap_or_default() }
        });
        let (names, mark) = (&mut *self.names, branches.reach(event));
        if let Change::Enter { function, .. } = event.change {
            let symbol = names.function(function)?;
            names.who(event.context, event.at.time)?;
            self.last_id += 1;
            let path = names.path(open.last().map_or(ROOT_PATH, |caller| caller.path), symbol)?;
            open.push(OpenCall { id: self.last_id, path, start: mark, cycles: event.cycles });
        }
        let Some((call, OpenCall { id, path, start, cycles })) =
            self.recorder.record(event).and_then(|call| Some((call, open.pop()?)))
        else {
            return Ok(());
        };
        let [thread, comm] = names.who(call.context, call.start.time)?;
        let (parent, parent_path) = open.last().map_or((0, ROOT_PATH), |caller| (caller.id, caller.path));
        let flags = match call.began {
            Begin::TailCall => JUMP,
            began => {
                (if began.is_call() { 0 } else { NO_CALL })
                    | if call.ended == End::Return { 0 } else { NO_RETURN }
            }
        };
        let return_id = if matches!(call.ended, End::Lost | End::Unfinished) { 0 } else { mark.id };
        // Samples get their cycles in lumps, which a short call would have either all or none of.
        let cycles =
            if event.cycles > 0 { event.cycles - cycles } else { mark.cycles.wrapping_sub(start.cycles) };
        self.rows.insert(&[
            id,
            thread,
            comm,
            path,
            call.start.time,
            call.end.time,
            mark.branches - start.branches,
            start.id,
            return_id,
            parent_path,
            flags,
            parent,
            call.instructions(),
            cycles,
        ])
    }
}
