//! An event's `perf_event_attr`, with the names of `linux/perf_event.h`.

use rperf::perf_data::{Attr, Event, Pmu};

// Each list has a word for each value or bit, from 0.
const KINDS: &str = "HARDWARE SOFTWARE TRACEPOINT HW_CACHE RAW BREAKPOINT";
const HARDWARE: &str =
    "CPU_CYCLES INSTRUCTIONS CACHE_REFERENCES CACHE_MISSES BRANCH_INSTRUCTIONS BRANCH_MISSES
    BUS_CYCLES STALLED_CYCLES_FRONTEND STALLED_CYCLES_BACKEND REF_CPU_CYCLES";
const SOFTWARE: &str = "CPU_CLOCK TASK_CLOCK PAGE_FAULTS CONTEXT_SWITCHES CPU_MIGRATIONS PAGE_FAULTS_MIN
    PAGE_FAULTS_MAJ ALIGNMENT_FAULTS EMULATION_FAULTS DUMMY BPF_OUTPUT CGROUP_SWITCHES";
const BRANCHES: &str =
    "USER KERNEL HV ANY ANY_CALL ANY_RETURN IND_CALL ABORT_TX IN_TX NO_TX COND CALL_STACK IND_JUMP
    CALL NO_FLAGS NO_CYCLES TYPE_SAVE HW_INDEX PRIV_SAVE COUNTERS";
const FLAGS: &str =
    "disabled inherit pinned exclusive exclude_user exclude_kernel exclude_hv exclude_idle mmap comm freq
    inherit_stat enable_on_exec task watermark precise_ip - mmap_data sample_id_all exclude_host exclude_guest
    exclude_callchain_kernel exclude_callchain_user mmap2 comm_exec use_clockid context_switch write_backward
    namespaces ksymbol bpf_event aux_output cgroup text_poke build_id inherit_thread remove_on_exec sigtrap
    defer_callchain defer_output";
const AUX_ACTIONS: &str = "aux_start_paused aux_pause aux_resume";

fn word(words: &str, index: u64) -> Option<&str> {
    words.split_whitespace().nth(index.try_into().ok()?)
}

fn set_bits(words: &str, bits: u64) -> impl Iterator<Item = &str> {
    words.split_whitespace().enumerate().filter(move |(bit, _)| bits >> bit & 1 == 1).map(|(_, word)| word)
}

fn joined<'a>(words: impl Iterator<Item = &'a str>) -> String {
    words.collect::<Vec<_>>().join("|")
}

/// As in perf, a member that is zero is left out, but for the type and the config.
pub fn line(Event { name, attr, ids }: &Event, size: u32, pmus: &[Pmu]) -> String {
    let mut line = format!("event : name = {name}, ");
    if !ids.is_empty() {
        line += &format!(", id = {{ {} }}", ids.iter().map(u64::to_string).collect::<Vec<_>>().join(", "));
    }
    let hex = |value: u64| if value == 0 { "0".to_owned() } else { format!("{value:#x}") };
    let named = |number: String, name: Option<String>| {
        name.map_or(number.clone(), |name| format!("{number} ({name})"))
    };
    let pmu = || pmus.iter().find(|pmu| pmu.kind == attr.kind).map(|pmu| pmu.name.clone());
    let kind = word(KINDS, attr.kind.into()).map(|kind| format!("PERF_TYPE_{kind}")).or_else(pmu);
    let config = match attr.kind {
        Attr::HARDWARE => word(HARDWARE, attr.config).map(|name| format!("PERF_COUNT_HW_{name}")),
        Attr::SOFTWARE => word(SOFTWARE, attr.config).map(|name| format!("PERF_COUNT_SW_{name}")),
        Attr::TRACEPOINT => Some(name.clone()),
        _ => None,
    };
    let (kind, config) = (named(attr.kind.to_string(), kind), named(hex(attr.config), config));
    line += &format!(", type = {kind}, size = {size}, config = {config}");

    let mut add = |name: &str, value: &dyn ToString| match &*value.to_string() {
        "" | "0" => {}
        value => line += &format!(", {name} = {value}"),
    };
    add("{ sample_period, sample_freq }", &attr.sample_period);
    add("sample_type", &joined(attr.sample_type.iter_names().map(|(name, _)| name)));
    add("read_format", &joined(attr.read_format.iter_names().map(|(name, _)| name)));
    for (bit, name) in FLAGS.split_whitespace().enumerate().filter(|&(_, name)| name != "-") {
        add(
            name,
            &if name == "precise_ip" { attr.precise_ip().into() } else { attr.flags.bits() >> bit & 1 },
        );
    }
    add("{ wakeup_events, wakeup_watermark }", &attr.wakeup_events);
    add("bp_type", &attr.bp_type);
    add("{ bp_addr, config1 }", &hex(attr.config1));
    add("{ bp_len, config2 }", &hex(attr.config2));
    add("branch_sample_type", &joined(set_bits(BRANCHES, attr.branch_sample_type.bits())));
    add("sample_regs_user", &hex(attr.sample_regs_user));
    add("sample_stack_user", &attr.sample_stack_user);
    add("clockid", &attr.clockid);
    add("sample_regs_intr", &hex(attr.sample_regs_intr));
    add("aux_watermark", &attr.aux_watermark);
    add("sample_max_stack", &attr.sample_max_stack);
    add("aux_sample_size", &attr.aux_sample_size);
    add("sig_data", &attr.sig_data);
    set_bits(AUX_ACTIONS, attr.aux_action.into()).for_each(|name| add(name, &1));
    line
}
