//! Finds the options on a command line that only this program has.

use std::ffi::OsString;

use clap::CommandFactory;

use crate::Cli;
use crate::perf_options::lacking;
use crate::unimplemented::long_names;

/// The long options of a command that both programs have.
fn shared(command: &str) -> impl Iterator<Item = &'static str> {
    let particular = match command {
        "script" => {
            "--call-ret-trace --call-trace --comms --cpu --dlarg --dlfilter --fields --full-source-path
            --guest-code --guestkallsyms --guestvmlinux --hide-call-graph --inline --no-inline --insn-trace
            --itrace --no-itrace --kallsyms --max-stack --ns --pid --show-lost-events --show-mmap-events
            --show-switch-events --show-task-events --symfs --tid --time --vmlinux --addr-range --deltatime --demangle
            --no-demangle --demangle-kernel --dsos --dump-raw-trace --graph-function --header --header-only --Latency
            --list-dlfilters --max-blocks --per-event-dump --reltime --script --show-bpf-events --show-cgroup-events
            --show-info --show-kernel-path --show-namespace-events --show-on-off-events --show-round-events
            --show-text-poke-events --stop-bt --switch-off --switch-on --symbols --verbose --xed"
        }
        "inject" => "--build-ids --buildid-all --itrace --kallsyms --output --strip --vmlinux",
        _ => "--with-hits",
    };
    particular.split_whitespace().chain(["--force", "--input"])
}

/// Whether perf would refuse one of the arguments of a command that is served, which is ours, whole or abbreviated.
pub fn are_among(command: &str, arguments: &[OsString]) -> bool {
    let program = Cli::command();
    let ours = [&program].into_iter().chain(program.find_subcommand(command)).flat_map(long_names);
    let ours: Vec<_> = ours.map(|name| format!("--{name}")).collect();
    let mut arguments = arguments.iter().map(|argument| argument.to_string_lossy());
    while let Some(argument) = arguments.next() {
        let name = argument.split('=').next().unwrap_or_default();
        let is_perfs = shared(command)
            .chain(lacking(command).map(|(option, _)| option))
            .any(|option| option.starts_with(name));
        if !is_perfs && ours.iter().any(|option| option.starts_with(name)) {
            return true;
        }
        // Its value may look like an option.
        if argument == "--dlarg" {
            arguments.next();
        }
    }
    false
}
