//! Builds programs, and records them in the simulator.

use std::path::{Path, PathBuf};
use std::process::Command;

use clap::Parser;
use rperf_fixture::Record;

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    record: Record,
}

#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub prefix: &'static str,
    format: &'static str,
}

pub const X86: Target = Target { prefix: "x86_64-linux-gnu-", format: "intel-pt" };
pub const ARM: Target = Target { prefix: "aarch64-linux-gnu-", format: "etm4" };

/// The dynamic linker would run most of the instructions. Without `-pie`, the first exception sorts all unwind tables.
pub const STATIC: &str = "-static-pie";

pub fn run(command: &mut Command) {
    assert!(command.status().is_ok_and(|status| status.success()), "{command:?}");
}

/// Builds and records a program, with `how` as options. Returns the recording's folder, and the copy of the program in it.
pub fn record(
    folder: &Path,
    source: &str,
    target: Target,
    options: &str,
    how: &[&str],
) -> (PathBuf, PathBuf) {
    let (program, recording) = (folder.canonicalize().unwrap().join("program"), folder.join("recording"));
    let compiler = match source.rsplit('.').next() {
        Some("rs") => "rustc".into(),
        Some("cpp") => format!("{}g++", target.prefix),
        _ => format!("{}gcc", target.prefix),
    };
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/programs/stacks").join(source);
    run(Command::new(compiler).args(options.split(' ')).arg(path).arg("-o").arg(&program));
    let words = ["record", "--format", target.format]
        .into_iter()
        .chain(how.iter().copied())
        .chain(["-o"])
        .map(Path::new);
    Arguments::parse_from(words.chain([&*recording, &program])).record.run().unwrap();
    let copy = recording.join("root").join(program.strip_prefix("/").unwrap());
    (recording, copy)
}
