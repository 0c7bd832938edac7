//! A thread's end, for people.

use rperf::Trace;

use super::Thread;
use crate::frames::{Frame, symbol_and_offset};
use crate::text::{Text, seconds};

/// Deeper calls are not indented further.
const MOST_INDENT: usize = 32;

pub(super) fn write(text: &mut Text, thread: &Thread<'_>) {
    let Thread { recording, tail, .. } = *thread;
    let (is_timed, machine) = (recording.trace().is_some_and(Trace::is_timed), recording.machine());
    let (comm, (pid, tid)) = (recording.comm(tail.context).unwrap_or(":-1"), recording.ids(tail.context));
    write!(text, "Thread {comm} {pid}/{tid}");
    if tail.cpu >= 0 {
        write!(text, " on CPU {}", tail.cpu);
    }
    if is_timed {
        write!(text, " at {}", seconds(tail.time));
    }
    writeln!(text, "\n{}\n\n  Stack", thread.ending.1);
    for (address, Frame { name, line, is_inlined }) in thread.frames() {
        let line = line.map(|line| format!(" at {line}")).unwrap_or_default();
        writeln!(text, "  {:16x} {name}{}{line}", address.0, if is_inlined { " (inlined)" } else { "" });
    }
    text.put(if thread.instructions.is_empty() { "" } else { "\n  Last instructions\n" });
    let places: Vec<_> =
        thread.instructions.iter().map(|it| symbol_and_offset(recording, it.context, it.ip)).collect();
    let width = places.iter().map(|place| place.chars().count()).max().unwrap_or(0).min(48);
    for (sample, place) in thread.instructions.iter().zip(places) {
        writeln!(text, "  {:16x} {place:width$}  {}", sample.ip.0, thread.disassembled(sample));
    }
    text.put(if thread.calls.is_empty() { "" } else { "\n  Last calls and returns\n" });
    let least = thread.calls.iter().map(|call| call.depth).min().unwrap_or(0);
    for call in &thread.calls {
        let (time, indent) = (
            if is_timed { seconds(call.time) } else { String::new() },
            (call.depth - least).min(MOST_INDENT),
        );
        let name = recording.function(call.function).label(machine);
        writeln!(text, "  {time:>16} {:6} {}{name}", call.kind, "  ".repeat(indent));
    }
}
