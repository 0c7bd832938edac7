//! Tells an option of perf's that is not implemented from a mistyped one.

use clap::error::{ContextKind, ErrorKind};

const PERF_OPTIONS: &str = "
    -a --all-cpus --addr-range --addr2line -d --debug-mode --deltatime --demangle --no-demangle
    --demangle-kernel --dsos -D --dump-raw-trace --dump-unsorted-raw-trace
    -g --gen-script --graph-function --guestmodules
    --guestmount --header --header-only -I --show-info
    -L --Latency -l --list --list-dlfilters --max-blocks --merge-callchains --no-merge-callchains
    --per-event-dump --reltime -s --script -S --symbols --show-bpf-events --show-cgroup-events
    --show-kernel-path --show-namespace-events --show-on-off-events --show-round-events
    --show-text-poke-events --stitch-lbr --stop-bt --switch-off --switch-on --unwind-style -v --verbose --xed
    -b --use-bpf -C --cpu -p --pid --tid -M --map-nr-entries -o --lock-owner --lock-cgroup -G --cgroup-filter
    -J --inject-delay
    --aslr -B --mmap2-buildids --mmap2-buildid-all --convert-callchain --guest-data --ignore-vmlinux -j --jit
    --known-build-ids --no-itrace --sched-stat --vm-time-correlation --kernel -m --kernel-maps";

const REPORT_OPTIONS: &str = "
    -b --branch-stack --branch-history -c --comms -C --cpu --disable-order -F --fields -G --inverted --group
    --group-sort-idx -H --hierarchy --ignore-callees --itrace --latency --mem-mode --mmaps --modules --ns -p
    --parent --parallelism --percent-limit --percentage --pid --pretty -q --quiet --raw-trace --samples
    --show-cpu-utilization --show-ref-call-graph --show-total-period --skip-empty --socket-filter --stats
    --stdio-color --symbol-filter -t --field-separator -T --threads --tasks --tid --time --time-quantum
    --total-cycles --tui -U --hide-unresolved -w --column-widths -x --exclude-other";

pub fn refusal(error: &clap::Error) -> Option<String> {
    let argument =
        error.get(ContextKind::InvalidArg).filter(|_| error.kind() == ErrorKind::UnknownArgument)?;
    let is_report = error.get(ContextKind::Usage).is_some_and(|usage| usage.to_string().contains(" report "));
    let lists = [PERF_OPTIONS, if is_report { REPORT_OPTIONS } else { "" }];
    let option =
        lists.into_iter().flat_map(str::split_whitespace).find(|&option| option == argument.to_string())?;
    let advice = match option {
        "-D" | "--dump-raw-trace" | "--dump-unsorted-raw-trace" => "; use `rperf-decode dump`",
        "-I" | "--show-info" | "--header" | "--header-only" => "; use `rperf-decode info`",
        "--xed" => "; use --insn-trace=disasm",
        "--itrace" => "; `report` counts every instruction of a trace",
        _ => "",
    };
    Some(format!("perf's option '{option}' is not implemented{advice}"))
}
