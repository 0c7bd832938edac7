//! The table `calls`: the library's call records, each with its call path.

use rperf::flow::Totals;
use rperf::profile::{Begin, CallRecorder, Change, End};

use super::Inserter;
use super::names::{Names, ROOT_PATH};
use crate::Error;

const NO_CALL: u64 = 1;
const NO_RETURN: u64 = 2;
const JUMP: u64 = 6;

pub fn write(names: &mut Names<'_>, pass: &rperf::Options) -> Result<Totals, Error> {
    let (mut rows, mut recorder) = (Inserter::new(names.database, "calls", 14)?, CallRecorder::default());
    // For each track, the ids of its open calls and of their paths.
    let (mut stacks, mut last_id) = (Vec::<Vec<(u64, u64)>>::new(), 0);
    names.recording.timeline(pass, |event| {
        if stacks.len() <= event.track {
            stacks.resize_with(event.track + 1, Vec::new);
        }
        let stack = &mut stacks[event.track];
        if let Change::Enter { function, .. } = event.change {
            let symbol = names.function(function)?;
            names.who(event.context, event.at.time)?;
            last_id += 1;
            stack.push((last_id, names.path(stack.last().map_or(ROOT_PATH, |&(_, path)| path), symbol)?));
        }
        let Some((call, (id, path))) = recorder.record(&event).and_then(|call| Some((call, stack.pop()?)))
        else {
            return Ok(());
        };
        let ([thread, comm], (parent, parent_path)) =
            (names.who(call.context, call.start.time)?, stack.last().copied().unwrap_or((0, ROOT_PATH)));
        let flags = match call.began {
            Begin::TailCall => JUMP,
            began => {
                (if began.is_call() { 0 } else { NO_CALL })
                    | if call.ended == End::Return { 0 } else { NO_RETURN }
            }
        };
        // A call record counts no branches or cycles, and knows no samples.
        let row = [
            id,
            thread,
            comm,
            path,
            call.start.time,
            call.end.time,
            0,
            0,
            0,
            parent_path,
            flags,
            parent,
            call.instructions(),
            0,
        ];
        Ok::<_, Error>(rows.insert(row)?)
    })
}
