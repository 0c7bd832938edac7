//! Says how a thread's trace ends.

use rperf::flow::{Address, BranchFlags};
use rperf::profile::{Change, Ending, Tail, TailOptions};
use rperf::{Recording, Trace};

use crate::frames::symbol_and_offset;
use crate::gaps::{GapCause, Gaps};
use crate::losses::Cause;
use crate::text::seconds;

fn wild_target(address: Address) -> String {
    match address {
        Address::NONE => "a jump to null".to_owned(),
        _ => format!("a jump to unmapped memory at {:#x}", address.0),
    }
}

/// The wild jump that it ends with, or else the last that it went on from.
fn wild_jump(recording: &Recording, tail: &Tail) -> Option<String> {
    if let Ending::WildJump(to) = tail.ending {
        let from =
            tail.instructions.back().map(|last| symbol_and_offset(recording, last.context, last.ip))?;
        return Some(format!("{}, from {from}", wild_target(to)));
    }
    let jump = tail.wild_jump?;
    let when = if jump.time == 0 { String::new() } else { format!(" at {}", seconds(jump.time)) };
    Some(format!("{}{when}, and went on", wild_target(jump.to)))
}

/// The kernel records a switch a little before the thread's last instruction.
fn switched_out(gaps: &Gaps<'_>, tail: &Tail) -> &'static str {
    match gaps.off_cpu(tail.context, tail.time..tail.time.saturating_add(1)).next() {
        Some((_, GapCause::OffCpu { is_preempted: true, .. })) => "It is preempted.",
        Some(_) => "It is switched out, and waits.",
        None => "It is switched out.",
    }
}

/// Its name for programs, and a sentence.
pub(super) fn describe(
    recording: &Recording,
    pass: &rperf::Options,
    gaps: &Gaps<'_>,
    tail: &Tail,
) -> (&'static str, String) {
    let (machine, is_whole) =
        (recording.machine(), pass.filter.times.is_empty() && pass.filter.cpus.is_empty());
    let traces_kernel = recording.perf_data().is_some() && recording.trace().is_some_and(Trace::has_kernel);
    let (kind, mut words) = match tail.ending {
        Ending::WildJump(to) => {
            let kind = if to.is_none() { "null_jump" } else { "unmapped_jump" };
            return (kind, format!("It ends with {}.", wild_jump(recording, tail).unwrap_or_default()));
        }
        Ending::Lost(fault) => {
            ("lost", format!("Its trace is lost: {}.", Cause::of(machine, fault).title(machine)))
        }
        Ending::Paused(address, flags) => {
            let place = symbol_and_offset(recording, tail.context, address);
            match gaps.cause(tail.context, Change::Pause(address, flags), tail.time..u64::MAX) {
                GapCause::SystemCall(Some(name)) => {
                    ("system_call", format!("It ends in the system call {name}."))
                }
                GapCause::SystemCall(None) => ("system_call", "It ends in a system call.".to_owned()),
                // Where the kernel is traced, the trace would go on in the handler of an interrupt.
                GapCause::Interrupt(_) if traces_kernel && flags.contains(BranchFlags::TRACE_END) => {
                    ("left", format!("Tracing stops at {place}."))
                }
                GapCause::Interrupt(_) => {
                    ("interrupt", format!("An interrupt or a fault stops it at {place}."))
                }
                _ => ("left", "It leaves the code that is traced.".to_owned()),
            }
        }
        Ending::SwitchedOut => ("switched_out", switched_out(gaps, tail).to_owned()),
        Ending::Exited => ("exit", "It has exited.".to_owned()),
        _ => ("running", "It is still running.".to_owned()),
    };
    if is_whole
        && !matches!(kind, "running" | "exit")
        && tail.context.thread.is_some_and(|it| machine.thread_info(it).exit().is_some())
    {
        words += " Then it exits.";
    }
    words.extend(wild_jump(recording, tail).map(|jump| format!(" Earlier it made {jump}.")));
    (kind, words)
}

/// Each thread that has jumped to null or to unmapped memory, and where. It decodes the whole trace.
pub fn wild_jumps(
    recording: &Recording,
    pass: &rperf::Options,
) -> Result<Vec<(String, String)>, rperf::Error> {
    let (tails, _) = recording.tails(pass, TailOptions { instructions: 1, frames: 0 })?;
    let describe = |tail: &Tail| {
        let (comm, tid) = (recording.comm(tail.context).unwrap_or(":-1"), recording.ids(tail.context).1);
        Some((format!("{comm} {tid}"), wild_jump(recording, tail)?))
    };
    Ok(tails.iter().filter_map(describe).collect())
}
