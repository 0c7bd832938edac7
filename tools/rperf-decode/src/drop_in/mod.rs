//! What the program does when it is called through a link named `perf`.
//!
//! It serves what it can do as perf does, and becomes the real perf for all else. That choice is made before
//! anything is written, and before anything is read that cannot be read again.

mod own_options;
pub mod real_perf;

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use clap::ArgMatches;
use rperf_text::printable;

use crate::failure::Failure;
use crate::{Cli, Command, output, script};

/// Tools read the first two numbers to learn what `perf script` can do.
const VERSION: &str = concat!("perf version 7.3 (rperf-decode ", env!("CARGO_PKG_VERSION"), ")\n");
const SERVED: [&str; 3] = ["script", "inject", "buildid-list"];
const NO_PERF: &str = "there is no real perf on PATH to hand over to";

pub fn is_called(program: &OsStr) -> bool {
    Path::new(program).file_name().is_some_and(|name| name == "perf")
}

/// `arguments` are those after the program's name.
pub fn run(arguments: &[OsString]) -> Result<(), Failure> {
    let line = CommandLine::split(arguments);
    let is_served = match line.name() {
        Some("--version" | "-v" | "version") if line.command.len() == 1 => {
            return output::print(VERSION.as_bytes());
        }
        name => name.is_some_and(|name| SERVED.contains(&name)),
    };
    let has_own_option = is_served && line.has_own_option();
    let perf = real_perf::find().filter(|_| !has_own_option);
    let outcome = if is_served { serve(&line, perf.is_some()) } else { Err(line.refusal()) };
    match (outcome, perf) {
        (Err(Failure::LeftToPerf(_)), Some(perf)) => Err(real_perf::exec(&perf, line.for_perf())),
        (Err(Failure::LeftToPerf(cause)), None) if !has_own_option => {
            Err(Failure::Usage(format!("{cause}\nnote: this perf is rperf-decode, and {NO_PERF}")))
        }
        (outcome, _) => outcome,
    }
}

fn serve(line: &CommandLine<'_>, has_perf: bool) -> Result<(), Failure> {
    let (program, parsed) = crate::parse(&line.for_us());
    let (mut cli, matches) = match parsed {
        Ok(parsed) => parsed,
        Err(help) if !help.use_stderr() && !has_perf => return crate::print_help(&help),
        Err(error) => return Err(Failure::LeftToPerf(crate::complaint(&program, &error))),
    };
    if cli.input.recordings.is_empty() && (line.name() == Some("inject") || stdin_is_pipe()) {
        cli.input.recordings.push("-".into());
    }
    check_values(&cli, &matches).map_err(|failure| match failure {
        Failure::Usage(cause) => Failure::LeftToPerf(cause),
        other => other,
    })?;
    if let Command::Script(options) = &mut cli.command {
        options.old_flags |=
            env::var_os("RPERF_OLD_FLAGS").is_some_and(|value| !value.is_empty() && value != "0");
    }
    let path = cli.input.path();
    let can_be_read_again = path != "-" && (path.is_file() || path.join("data").is_file());
    cli.input.yields_to_perf = has_perf && can_be_read_again;
    crate::avoid_huge_pages();
    crate::execute(cli, &matches)
}

/// Finds the fields and `--itrace` letters that are not implemented, which the parser lets through.
fn check_values(cli: &Cli, matches: &ArgMatches) -> Result<(), Failure> {
    let (_, matches) = matches.subcommand().expect("a command is required");
    match &cli.command {
        Command::Script(options) => script::check(options, matches),
        Command::Inject(options) => options.itrace(rperf::Itrace::INJECT_DEFAULT).map(drop),
        // Here perf's -k is not --vmlinux.
        _ if matches.contains_id("vmlinux") => {
            Err(Failure::Usage("perf's option '--kernel' is not implemented".to_owned()))
        }
        _ => Ok(()),
    }
}

struct CommandLine<'a> {
    /// Those of perf's general options that can be served.
    general: &'a [OsString],
    /// The command's name and its arguments. Any other general option takes the place of the name.
    command: &'a [OsString],
    symfs: Option<OsString>,
}

impl<'a> CommandLine<'a> {
    fn split(arguments: &'a [OsString]) -> Self {
        let mut command = arguments;
        loop {
            command = match command {
                [option, rest @ ..] if option == "--no-pager" => rest,
                [option, _, rest @ ..] if option == "--buildid-dir" => rest,
                _ => break,
            };
        }
        let general = &arguments[..arguments.len() - command.len()];
        Self { general, command, symfs: env::var_os("RPERF_SYMFS").filter(|folder| !folder.is_empty()) }
    }

    fn name(&self) -> Option<&str> {
        self.command.first()?.to_str()
    }

    /// perf would refuse such a line, so it is never handed over.
    fn has_own_option(&self) -> bool {
        self.name().is_some_and(|name| own_options::are_among(name, &self.command[1..]))
    }

    fn refusal(&self) -> Failure {
        Failure::LeftToPerf(match self.command.first() {
            Some(name) => format!("`perf {}` is not served", printable(name.as_encoded_bytes())),
            None => format!("expected a command: {}", SERVED.join(", ")),
        })
    }

    fn symfs_option(&self) -> impl Iterator<Item = &OsStr> {
        self.symfs.iter().flat_map(|folder| ["--symfs".as_ref(), &**folder])
    }

    /// `RPERF_SYMFS` goes before the command, where the same option after it overrules it.
    fn for_us(&self) -> Vec<&OsStr> {
        let mut line = vec!["perf".as_ref()];
        line.extend(self.symfs_option());
        line.extend(self.general.iter().filter(|&option| option != "--no-pager").map(OsString::as_os_str));
        line.extend(self.command.iter().map(OsString::as_os_str));
        line
    }

    /// Of the commands that are served, perf has `--symfs` for `script` alone.
    fn for_perf(&self) -> Vec<&OsStr> {
        let mut line: Vec<_> = self.general.iter().chain(self.command).map(OsString::as_os_str).collect();
        // perf shows its manual only if `--help` comes first.
        if self.name() == Some("script") && self.command.get(1).is_none_or(|first| first != "--help") {
            let after_name = self.general.len() + 1;
            line.splice(after_name..after_name, self.symfs_option());
        }
        line
    }
}

fn stdin_is_pipe() -> bool {
    let stdin = io::stdin().as_fd().try_clone_to_owned().map(File::from);
    stdin.and_then(|stdin| stdin.metadata()).is_ok_and(|stdin| stdin.file_type().is_fifo())
}
