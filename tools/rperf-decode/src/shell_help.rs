//! `completions` and `man`: the command line's own description, for shells and for man(1).

use clap::{Arg, Args, Command};
use clap_complete::Shell;
use roff::{Roff, bold, italic, roman};

use crate::failure::Failure;
use crate::output;

const DESCRIPTION: &str = "\
rperf-decode reads the Intel PT, Arm CoreSight and Intel BTS traces that perf-record(1) writes, and works out \
which instructions ran. It prints them as perf does, or writes them as profiles, timelines and coverage for other \
tools. It needs the binaries that ran, and looks for them in perf's build-id cache and at their recorded paths, \
or under --symfs. What cannot be decoded is summed up on standard error.";

pub const MAN_EXAMPLES: &str = "\
Examples:
  rperf-decode man | man -l -
  rperf-decode man > ~/.local/share/man/man1/rperf-decode.1";

const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  rperf-decode completions bash > ~/.local/share/bash-completion/completions/rperf-decode
  rperf-decode completions fish > ~/.config/fish/completions/rperf-decode.fish
  rperf-decode completions zsh > ~/.zfunc/_rperf-decode      with ~/.zfunc in $fpath";

#[derive(Args, Debug)]
#[command(after_help = COMPLETIONS_EXAMPLES)]
#[group(skip)]
pub struct Completions {
    /// The shell that is to read them
    shell: Shell,
}

pub fn completions(mut program: Command, options: &Completions) -> Result<(), Failure> {
    let (name, mut script) = (program.get_name().to_owned(), Vec::new());
    clap_complete::generate(options.shell, &mut program, name, &mut script);
    // For bash, clap_complete 4.6 spells the hyphen of the name in two ways, and then matches no command.
    let script = String::from_utf8_lossy(&script).replace("rperf__subcmd__decode", "rperf__decode");
    output::print(script.as_bytes())
}

/// One page for all commands, which lists the options that they share only once.
pub fn man(program: Command) -> Result<(), Failure> {
    let mut program = program.disable_help_subcommand(true);
    program.build();
    let (name, mut page) = (program.get_name(), Roff::new());
    let source = format!("{name} {}", program.get_version().unwrap_or_default());
    page.control("TH", [&*name.to_uppercase(), "1", "\"\"", &source]);
    // Options and examples must not be hyphenated or stretched.
    page.control("nh", []).control("ad", ["l"]);
    page.control("SH", ["NAME"]).text([roman(format!("{name} - {}", about(&program)))]);
    page.control("SH", ["SYNOPSIS"]).text([bold(name), italic(" COMMAND"), roman(" [OPTIONS]")]);
    page.control("SH", ["DESCRIPTION"]).text([roman(DESCRIPTION)]);
    notes(&mut page, &program);
    page.control("SH", ["OPTIONS OF ALL COMMANDS"]);
    program.get_arguments().for_each(|argument| option(&mut page, argument));
    page.control("SH", ["COMMANDS"]);
    commands(&mut page, &program, name);
    page.control("SH", ["SEE ALSO"]).text([roman("perf-record(1), perf-intel-pt(1), perf-dlfilter(1)")]);
    output::print(page.render().as_bytes())
}

fn commands(page: &mut Roff, parent: &Command, parent_name: &str) {
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
        let name = format!("{parent_name} {}", command.get_name());
        page.control("SS", [&*name]).text([roman(about(command))]);
        let own =
            command.get_arguments().filter(|argument| !argument.is_global_set() || is_new(argument, parent));
        own.filter(|argument| argument.get_id() != "help" && !argument.is_hide_set())
            .for_each(|argument| option(page, argument));
        notes(page, command);
        commands(page, command, &name);
    }
}

fn is_new(argument: &Arg, parent: &Command) -> bool {
    parent.get_arguments().all(|inherited| inherited.get_id() != argument.get_id())
}

fn about(command: &Command) -> String {
    command.get_about().map(ToString::to_string).unwrap_or_default()
}

fn option(page: &mut Roff, argument: &Arg) {
    let short = argument.get_short().zip(argument.get_long()).map(|(letter, _)| format!("-{letter}, "));
    page.control("TP", []).text([bold(format!("{}{argument}", short.unwrap_or_default()))]);
    let mut help = argument.get_help().map(ToString::to_string).unwrap_or_default();
    if argument.get_action().takes_values() {
        let values: Vec<_> =
            argument.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
        if !values.is_empty() {
            help += &format!(" [possible values: {}]", values.join(", "));
        }
        if let [default] = argument.get_default_values() {
            help += &format!(" [default: {}]", default.display());
        }
    }
    page.text([roman(help)]);
}

/// What `--help` says after the options. man(1) breaks the lines, so that they fit any terminal.
fn notes(page: &mut Roff, command: &Command) {
    for paragraph in command.get_after_help().map(ToString::to_string).unwrap_or_default().split("\n\n") {
        page.control("PP", []);
        for line in paragraph.lines() {
            // An indented line is an entry of a list. Its meaning follows after a gap.
            match line.strip_prefix("  ").map(|entry| entry.split_once("  ").unwrap_or((entry, ""))) {
                Some((entry, meaning)) => {
                    page.control("RS", ["2"]).text([bold(entry)]);
                    if !meaning.is_empty() {
                        page.control("RS", ["4"]).text([roman(meaning.trim())]).control("RE", []);
                    }
                    page.control("RE", [])
                }
                None => page.text([roman(line)]),
            };
        }
    }
}
