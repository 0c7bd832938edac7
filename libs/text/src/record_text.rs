//! Side-band records and trace errors, in perf's words.

use rperf::flow::Address;
use rperf::machine::Machine;
use rperf::perf_data::{
    AuxtraceError, Body, Damage, FileIdentity, Ksymbol, Mmap, Record, RecordType, Switch, TextPoke,
};

use crate::kernel::kernel_symbol;
use crate::text::{Text, printable};

const MAP_SHARED: u32 = 1;
const NAMESPACES: [&str; 7] = ["net", "uts", "ipc", "pid", "user", "mnt", "cgroup"];

/// What follows a record's name, for mappings, threads and lost records. Tells whether this is one.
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

/// The same for the records of changes to the kernel's code, of control groups and of namespaces.
pub fn kernel_event(text: &mut Text, machine: &Machine, record: &Record<'_>, body: &Body<'_>) {
    match *body {
        Body::Ksymbol(Ksymbol { address, len, kind, flags, name }) => {
            write!(text, " addr {address:x} len {len} type {kind} flags {flags:#x} name {}", printable(name))
        }
        Body::TextPoke(TextPoke { address, old, new }) => {
            write!(text, " {address:x} ");
            if let Some(symbol) = kernel_symbol(machine, Address(address)) {
                write!(text, "{}+{:#x}", symbol.name, Address(address).since(symbol.start));
            }
            write!(text, " old len {} new len {}", old.len(), new.len());
            for (age, bytes) in [("Old", old), ("New", new)] {
                bytes
                    .chunks(16)
                    .for_each(|line| _ = text.put("\n").spaces(12).put(age).put(" bytes: ").hex_bytes(line));
            }
        }
        _ => untyped(text, record).unwrap_or_else(|damage| write!(text, " ({damage})")),
    }
}

fn untyped(text: &mut Text, record: &Record<'_>) -> Result<(), Damage> {
    let mut fields = record.fields();
    match record.kind() {
        RecordType::BPF_EVENT => {
            write!(text, " type {}, flags {}, id {}", fields.u16()?, fields.u16()?, fields.u32()?)
        }
        RecordType::CGROUP => write!(text, " cgroup: {} {}", fields.u64()?, printable(fields.c_string()?)),
        RecordType::NAMESPACES => {
            let (pid, tid, count) = (fields.i32()?, fields.i32()?, fields.u64()? as usize);
            write!(text, " {pid}/{tid} - nr_namespaces: {count}\n\t\t[");
            for index in 0..count {
                let lead = if index == 0 {
                    ""
                } else if index % 4 == 0 {
                    ", \n\t\t "
                } else {
                    ", "
                };
                write!(
                    text,
                    "{lead}{index}/{}: {}/",
                    NAMESPACES.get(index).unwrap_or(&"UNKNOWN"),
                    fields.u64()?
                );
                text.c_hex(fields.u64()?);
            }
            text.put("]");
        }
        _ => {}
    }
    Ok(())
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
