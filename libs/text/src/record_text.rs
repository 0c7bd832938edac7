//! Side-band records and trace errors, in perf's words.

use rperf::perf_data::{AuxtraceError, Body, FileIdentity, Mmap, Switch};

use crate::text::{Text, printable};

const MAP_SHARED: u32 = 1;

/// What follows a record's name, for the kinds that `script` can show. Tells whether this is one.
pub fn side_band(text: &mut Text, body: &Body<'_>) -> bool {
    match body {
        Body::Mmap(map) => mapping(text, map),
        Body::Comm(comm) => {
            let exec = if comm.is_exec { " exec" } else { "" };
            write!(text, "{exec}: {}:{}/{}", printable(comm.name), comm.pid, comm.tid);
        }
        Body::Fork(task) | Body::Exit(task) => {
            write!(text, "({}:{}):({}:{})", task.pid, task.tid, task.parent_pid, task.parent_tid);
        }
        Body::Switch(change) => switch(text, change),
        Body::Lost { count, .. } => write!(text, " lost {count}"),
        _ => return false,
    }
    true
}

fn mapping(text: &mut Text, map: &Mmap<'_>) {
    write!(text, " {}/{}: [", map.pid, map.tid);
    text.c_hex(map.address).put("(").c_hex(map.len).put(") @ ").c_hex(map.file_offset);
    if let Some(details) = map.details {
        match details.file {
            FileIdentity::Inode { major, minor, inode, generation } => {
                write!(text, " {major:02x}:{minor:02x} {inode} {generation}]: ");
            }
            FileIdentity::BuildId(id) => {
                text.put(" <");
                id.iter().for_each(|byte| write!(text, "{byte:02x}"));
                text.put(">]: ");
            }
        }
        for (bit, letter) in ["r", "w", "x"].into_iter().enumerate() {
            text.put(if details.protection >> bit & 1 == 1 { letter } else { "-" });
        }
        text.put(if details.flags & MAP_SHARED == 0 { "p" } else { "s" });
    } else {
        text.put(if map.is_data { "]: r" } else { "]: x" });
    }
    write!(text, " {}", printable(map.path));
}

fn switch(text: &mut Text, switch: &Switch) {
    text.put(match (switch.is_out, switch.is_preempted) {
        (false, _) => " IN         ",
        (true, false) => " OUT        ",
        (true, true) => " OUT preempt",
    });
    if let Some((pid, tid)) = switch.other {
        write!(text, "  {} pid/tid: {pid:5}/{tid:<5}", if switch.is_out { "next" } else { "prev" });
    }
}

/// An "instruction trace error" line, without its end.
pub fn trace_error(text: &mut Text, error: &AuxtraceError<'_>) {
    let source = if error.kind == 1 { "instruction trace" } else { "unknown AUX" };
    text.put(" ").put(source).put(" error type ").unsigned(error.kind.into(), 0).put(" time ");
    match error.time {
        0 => text.put("0"),
        time => text.seconds(time, 0),
    };
    if let Some((machine, cpu)) = error.guest.filter(|&(machine, _)| machine != 0) {
        write!(text, " machine_pid {machine} vcpu {cpu}");
    }
    text.put(" cpu ")
        .signed(error.cpu, 0)
        .put(" pid ")
        .signed(error.pid, 0)
        .put(" tid ")
        .signed(error.tid, 0);
    text.put(" ip ").c_hex(error.ip).put(" code ").unsigned(error.code.into(), 0).put(": ");
    text.put(printable(error.message).as_bytes());
}
