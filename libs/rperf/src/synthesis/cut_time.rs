//! The time at a cut between two batches of a replay.
//!
//! The time between two readings of the clock is spread over their instructions. Each batch sees only one of the two,
//! so both are told when the cut was passed.

use rperf_flow::{BranchFlags, Event, PathEvent, Piece, Step, ThreadId, Ticks};

/// Whether the time from an event up to the next reading belongs to no instruction of `thread`.
pub(super) fn pauses(event: &Event, thread: Option<ThreadId>) -> bool {
    match event {
        Event::Branch(at) | Event::Instruction(at) => at.flags.contains(BranchFlags::TRACE_END),
        Event::Context(next) => next.thread != thread,
        Event::Gap { .. } => true,
        _ => false,
    }
}

/// The time between the pieces `before`, which `began` then or later, and those `after` them. `None` if those end
/// before the next reading.
pub(crate) fn cut_time<'a>(
    began: Ticks,
    before: &[Piece],
    after: impl Iterator<Item = &'a Piece>,
) -> Option<Ticks> {
    let mut after = after.peekable();
    let first = *after.peek()?;
    let read = start_time(first);
    let (last, mut ahead, mut behind) = (read.max(began), 0, 0);
    let next = after.find_map(|piece| {
        let found = next_reading(piece, last, first.start.context.thread);
        ahead += found.map_or(piece.instructions, |(instructions, _)| instructions);
        Some(found?.1)
    })?;
    for piece in before.iter().rev() {
        let since = instructions_since(piece, read);
        behind += since.unwrap_or(piece.instructions);
        if since.is_some() {
            break;
        }
    }
    let share =
        u128::from(next.saturating_sub(last)) * u128::from(behind) / u128::from((behind + ahead).max(1));
    // Before the first reading there is no time to spread.
    Some(if read == 0 { 0 } else { last + share as Ticks })
}

/// The last reading before a piece.
pub(super) fn start_time(piece: &Piece) -> Ticks {
    piece.start.time.max(piece.start.clock)
}

/// The instructions up to the first pause or reading later than `last`, and the time then.
fn next_reading(piece: &Piece, last: Ticks, thread: Option<ThreadId>) -> Option<(u64, Ticks)> {
    let Piece { steps, timestamps, events, .. } = piece;
    let reading = timestamps.iter().position(|timestamp| timestamp.clock > last);
    let events = &events[..reading.map_or(events.len(), |index| events_before(piece, index))];
    let is_end = |it: &PathEvent| it.time > last || it.kind == Event::Restart || pauses(&it.kind, thread);
    let (end, events, time) = match events.iter().position(is_end) {
        Some(index) if events[index].kind == Event::Restart => (events[index].steps, &events[..index], last),
        Some(index) => (events[index].steps, &events[..=index], events[index].time),
        None => (timestamps[reading?].steps, events, timestamps[reading?].clock),
    };
    Some((instructions(&steps[..end as usize], events), time))
}

/// The instructions since the clock first read `time`, or since a later pause. `None` if both lie before the piece.
fn instructions_since(piece: &Piece, time: Ticks) -> Option<u64> {
    let Piece { steps, timestamps, events, .. } = piece;
    let after_event =
        |index: usize| instructions(&steps[events[index].steps as usize..], &events[index + 1..]);
    let after_timestamp = |index: usize| {
        instructions(&steps[timestamps[index].steps as usize..], &events[events_before(piece, index)..])
    };
    let pause = events.iter().rposition(|it| pauses(&it.kind, None));
    let reading = (start_time(piece) < time).then(|| {
        let timestamp =
            (0..timestamps.len()).rev().take_while(|&index| timestamps[index].clock >= time).last();
        let event = events.iter().position(|it| it.time >= time);
        timestamp.map(after_timestamp).max(event.map(after_event)).unwrap_or(0)
    });
    pause.map(after_event).into_iter().chain(reading).min()
}

/// How many events come before the timestamp with this index.
fn events_before(piece: &Piece, timestamp: usize) -> usize {
    piece.events.partition_point(|event| event.timestamps as usize <= timestamp)
}

/// Whether an event is an instruction that no step holds.
pub(super) fn is_instruction(event: &Event) -> bool {
    matches!(event, Event::Branch(at) | Event::Instruction(at) if at.length > 0)
}

fn instructions(steps: &[Step], events: &[PathEvent]) -> u64 {
    let in_steps: u64 = steps.iter().map(|step| u64::from(step.instructions)).sum();
    in_steps + events.iter().filter(|event| is_instruction(&event.kind)).count() as u64
}

#[cfg(test)]
mod tests {
    use rperf_flow::{Address, Branch, StartState, Timestamp, TraceOffset};

    use super::*;

    /// Four steps of ten instructions.
    fn piece(clock: Ticks, readings: &[(u32, Ticks)]) -> Piece {
        Piece {
            start: StartState { clock, ..StartState::default() },
            steps: vec![Step { instructions: 10, ..Step::default() }; 4],
            timestamps: readings.iter().map(|&(steps, clock)| Timestamp { steps, clock }).collect(),
            instructions: 40,
            ..Piece::default()
        }
    }

    #[test]
    fn a_cut_gets_its_share_of_the_time_between_two_readings() {
        let pieces = [piece(50, &[(3, 100)]), piece(100, &[]), piece(100, &[(1, 100), (3, 260)])];
        assert_eq!(cut_time(0, &pieces[..1], pieces[1..].iter()), Some(120));
        assert_eq!(cut_time(0, &pieces[..2], pieces[2..].iter()), Some(200));
        assert_eq!(cut_time(120, &pieces[1..2], pieces[2..].iter()), Some(200));
        assert_eq!(cut_time(0, &pieces[..1], pieces[1..2].iter()), None);
    }

    #[test]
    fn the_time_after_a_trace_end_is_not_spread() {
        let (before, mut after) = (piece(50, &[(3, 100)]), piece(100, &[(3, 900)]));
        let kind = Event::Branch(Branch { flags: BranchFlags::TRACE_END, ..Branch::default() });
        let (reached, offset) = (Address::NONE, TraceOffset(0));
        after.events.push(PathEvent { steps: 1, timestamps: 0, reached, time: 100, offset, kind });
        assert_eq!(cut_time(0, &[before], [after].iter()), Some(100));
    }
}
