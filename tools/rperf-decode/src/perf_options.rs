//! The options of perf's that do nothing here, and those that are refused. `docs/perf-options.md` shows both.

/// For each command, those that ask for what is done anyway, or that tune only perf's own machinery. One that ends
/// in `=` has a value.
const ACCEPTED: [(&str, &str); 3] = [
    ("script", "-f/--force -a/--all-cpus --merge-callchains --addr2line= --unwind-style="),
    (
        "report",
        "-f/--force --stdio --stdio2 --stdio-color= --no-group --skip-empty -m/--modules --addr2line=
        --addr2line-style= --unwind-style= --objdump= --disable-order --samples= --raw-trace",
    ),
    (
        "annotate",
        "-f/--force --stdio --stdio2 --stdio-color= --skip-empty --skip-missing -m/--modules --addr2line= --objdump= -n/--show-nr-samples -l/--print-line",
    ),
];

/// For each command, the options that it has in perf and not here, with the reason and what to use instead.
const LACKING: &[(&str, &str, &str)] = &[
    (
        "script",
        "-g --gen-script -l --list",
        "scripts need perf's Python; use --json, --dlfilter or the rperf library",
    ),
    ("script", "-d --debug-mode", "it checks perf's own ordering; `rperf-decode stats` counts what was lost"),
    (
        "script",
        "--guestmodules --guestmount",
        "only a guest's kernel is read; give --guestvmlinux or --guestkallsyms",
    ),
    (
        "script",
        "--no-merge-callchains",
        "a deferred callchain is always joined; `rperf-decode dump` shows its parts",
    ),
    ("script", "--stitch-lbr", GUESSED),
    ("report", "--stitch-lbr", GUESSED),
    ("report", "--tui --gtk", "there is only text; `rperf-decode export --format perfetto` is for browsing"),
    (
        "report",
        "-D --dump-raw-trace --stats --tasks --mmaps -T --threads --pretty",
        "use `rperf-decode dump` or `rperf-decode info`",
    ),
    (
        "report",
        "--asm-raw --source -M --disassembler-style --percent-type --prefix --prefix-strip",
        "it is for annotation; use `rperf-decode annotate`",
    ),
    (
        "report",
        "-F --fields -w --column-widths -H --hierarchy",
        "there is one layout; use --sort, -n, --show-total-period and -t",
    ),
    (
        "report",
        "--group --group-sort-idx --no-skip-empty --show-ref-call-graph",
        "each event with samples gets a table of its own; use perf to join them",
    ),
    (
        "report",
        "-p --parent -x --exclude-other --ignore-callees",
        "there are no regular expressions; use -S NAME with --children or -g",
    ),
    (
        "report",
        "--switch-on --switch-off --show-on-off-events",
        "find the times with `script --switch-on`, and give them to --time",
    ),
    (
        "report",
        "--show-cpu-utilization --showcpuutilization --socket-filter",
        "use --sort dso for the kernel's share, and -C for a socket's CPUs",
    ),
    ("report", "--latency --parallelism --mem-mode", "such profiles are not made; use perf"),
    ("report", "--ignore-vmlinux", IN_ORDER),
    ("annotate", "--ignore-vmlinux", IN_ORDER),
    ("annotate", "--tui --gtk", "there is only text"),
    (
        "annotate",
        "--itrace --group --show-total-period --percent-type",
        "each event has its own counts, and those of a trace are exact",
    ),
    (
        "annotate",
        "-M --disassembler-style --prefix --prefix-strip",
        "x86 has AT&T syntax, and source files are looked for under --symfs",
    ),
    ("annotate", "--data-type --type-stat --insn-stat --code-with-type", "data types are not read; use perf"),
    ("annotate", "-C --cpu -D --dump-raw-trace -q --quiet -v --verbose", "use `rperf-decode report`"),
    (
        "inject",
        "--aslr -B --mmap2-buildids --mmap2-buildid-all --convert-callchain --guest-data --guestmount
        --ignore-vmlinux -j --jit --known-build-ids --no-itrace -s --sched-stat --unwind-style -v --verbose
        --vm-time-correlation",
        "use perf for it",
    ),
    ("buildid-list", "--kernel -m --kernel-maps -v --verbose", "use `rperf-decode info`"),
    ("lock", "-D --dump-raw-trace", "use `rperf-decode dump`"),
    (
        "lock contention",
        "-a --all-cpus -b --use-bpf -C --cpu -G --cgroup-filter -J --inject-delay --lock-cgroup
        -M --map-nr-entries -o --lock-owner -p --pid --tid",
        "it is for watching a running kernel; use perf for it",
    ),
];

const GUESSED: &str = "it guesses callers from other samples; record a trace and use --itrace=G";
const IN_ORDER: &str = "give --kallsyms FILE to take the kernel's symbols from that";

/// Each with its letter if it has one, its long name, and whether it has a value.
pub fn accepted(command: &str) -> impl Iterator<Item = (Option<char>, &'static str, bool)> {
    let lists = ACCEPTED.into_iter().filter(move |&(name, _)| name == command);
    lists.flat_map(|(_, options)| options.split_whitespace()).map(|option| {
        let (letter, name) =
            option.split_once('/').map_or((None, option), |(letter, name)| (letter.chars().last(), name));
        (letter, name.trim_start_matches('-').trim_end_matches('='), name.ends_with('='))
    })
}

/// The options that perf has for a command such as `lock report`, and this program has not, each with its advice.
pub fn lacking(command: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    let group = command.split(' ').next();
    let lists = LACKING.iter().filter(move |&&(name, ..)| name == command || Some(name) == group);
    lists.flat_map(|&(_, options, advice)| options.split_whitespace().map(move |option| (option, advice)))
}

pub fn lacking_anywhere() -> impl Iterator<Item = &'static str> {
    LACKING.iter().flat_map(|(_, options, _)| options.split_whitespace())
}
