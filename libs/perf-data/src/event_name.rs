//! The names that perf gives to events that a recording leaves unnamed.

use crate::{Attr, AttrFlags, Pmu};

const HARDWARE: [&str; 10] = [
    "cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend",
    "stalled-cycles-backend",
    "ref-cycles",
];
const SOFTWARE: [&str; 10] = [
    "cpu-clock",
    "task-clock",
    "page-faults",
    "context-switches",
    "cpu-migrations",
    "minor-faults",
    "major-faults",
    "alignment-faults",
    "emulation-faults",
    "dummy",
];

pub(crate) fn default_name(attr: &Attr, pmus: &[Pmu]) -> String {
    let config = attr.config;
    let base = match attr.kind {
        Attr::HARDWARE => hardware_name(config, pmus),
        Attr::SOFTWARE => pick(&SOFTWARE, config).unwrap_or("unknown-software").to_owned(),
        Attr::HW_CACHE => cache_name(config),
        Attr::RAW => format!("raw {config:#x}"),
        Attr::BREAKPOINT => {
            let accesses =
                [(1, 'r'), (2, 'w'), (4, 'x')].into_iter().filter(|(bit, _)| attr.bp_type & bit != 0);
            format!("mem:{:#x}:{}", attr.config1, accesses.map(|(_, letter)| letter).collect::<String>())
        }
        Attr::TRACEPOINT => return format!("unknown tracepoint id={}", c_hex(config)),
        kind => return format!("unknown event PMU={} config={}", kind.cast_signed(), c_hex(config)),
    };
    match modifiers(attr) {
        modifiers if modifiers.is_empty() => base,
        modifiers => format!("{base}:{modifiers}"),
    }
}

fn pick(names: &[&'static str], index: u64) -> Option<&'static str> {
    names.get(usize::try_from(index).ok()?).copied()
}

/// C's `%#x` gives zero no prefix.
fn c_hex(value: u64) -> String {
    if value == 0 { "0".to_owned() } else { format!("{value:#x}") }
}

/// On a CPU with several kinds of core, the upper half of `config` is the number of one kind's PMU.
fn hardware_name(config: u64, pmus: &[Pmu]) -> String {
    let event = pick(&HARDWARE, config & 0xffff_ffff).unwrap_or("unknown-hardware");
    match (config >> 32) as u32 {
        0 => event.to_owned(),
        kind => {
            format!("{}/{event}/", pmus.iter().find(|pmu| pmu.kind == kind).map_or("cpu", |pmu| &pmu.name))
        }
    }
}

fn cache_name(config: u64) -> String {
    let [cache, operation, result, ..] = config.to_le_bytes().map(usize::from);
    let Some(&cache) = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"].get(cache) else {
        return "unknown-ext-hardware-cache-type".to_owned();
    };
    let Some(&(one, many)) =
        [("load", "loads"), ("store", "stores"), ("prefetch", "prefetches")].get(operation)
    else {
        return "unknown-ext-hardware-cache-op".to_owned();
    };
    match (cache, one, result) {
        (_, _, 2..) => "unknown-ext-hardware-cache-result".to_owned(),
        ("L1-icache", "store", _) | ("iTLB" | "branch", "store" | "prefetch", _) => {
            "invalid-cache".to_owned()
        }
        (_, _, 0) => format!("{cache}-{many}"),
        _ => format!("{cache}-{one}-misses"),
    }
}

fn modifiers(attr: &Attr) -> String {
    // What is included is spelled out only if something of the same group is excluded.
    let included = |group: &[(AttrFlags, char)]| -> String {
        let kept: String =
            group.iter().filter(|(flag, _)| !attr.flags.contains(*flag)).map(|(_, letter)| letter).collect();
        if kept.len() == group.len() { String::new() } else { kept }
    };
    let rings =
        [(AttrFlags::EXCLUDE_KERNEL, 'k'), (AttrFlags::EXCLUDE_USER, 'u'), (AttrFlags::EXCLUDE_HV, 'h')];
    let machines = [(AttrFlags::EXCLUDE_HOST, 'H'), (AttrFlags::EXCLUDE_GUEST, 'G')];
    included(&rings) + &"p".repeat(attr.precise_ip().into()) + &included(&machines)
}
