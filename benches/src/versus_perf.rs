//! Makes a simulated Intel PT recording, and prints how many times faster than perf each job is.

use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use clap::Parser;

/// Each job's name, and the command that both programs run.
const JOBS: [(&str, &str); 5] = [
    ("decode", "script --itrace=e"),
    ("text", "script --itrace=b -F tid,time,ip,addr,sym"),
    ("callchains", "script --itrace=i10000ig -F tid,ip,sym"),
    ("late-brstack", "script --itrace=L -F tid,ip,brstack"),
    ("inject", "inject --itrace=i10000il64 --strip -o injected.data"),
];

/// Prints how many times faster than perf rperf-decode is, on a simulated recording
#[derive(Parser)]
struct Arguments {
    /// The length of the simulated run
    #[arg(long, default_value_t = 50_000_000)]
    instructions: usize,
    /// Take this folder's perf.data and root/ instead, as `fixtures/record --large` writes them
    #[arg(long, value_name = "DIR", conflicts_with = "instructions")]
    recording: Option<PathBuf>,
    /// How often to run each command; the fastest run counts
    #[arg(long, default_value = "3")]
    runs: std::num::NonZeroUsize,
    /// The perf to compare with
    #[arg(long, default_value = "perf")]
    perf: PathBuf,
    /// The rperf-decode to time [default: the one beside this program]
    #[arg(long)]
    decoder: Option<PathBuf>,
}

impl Arguments {
    fn compare(&self) -> Result<(), Box<dyn Error>> {
        let beside = std::env::current_exe()?.with_file_name("rperf-decode");
        let decoder = self.decoder.as_ref().unwrap_or(&beside);
        let folder = tempfile::tempdir()?;
        match &self.recording {
            Some(given) => {
                link(given, folder.path()).map_err(|cause| format!("{}: {cause}", given.display()))?
            }
            None => rperf_benches::simulation(self.instructions).write(folder.path())?,
        }
        fill_cache(decoder, folder.path())?;
        println!("{:<14}{:>10}{:>12}{:>12}", "job", "perf, s", "one thread", "all cores");
        for (name, command) in JOBS {
            let seconds =
                |program, extra| self.fastest(program, &format!("{command} {extra}"), folder.path());
            // Not every recording can give every job.
            let (one, perf) =
                match seconds(decoder, "--jobs 1").and_then(|one| Ok((one, seconds(&self.perf, "")?))) {
                    Err(cause) if self.recording.is_some() && name != JOBS[0].0 => {
                        eprintln!("{name} is left out: {cause}");
                        continue;
                    }
                    other => other?,
                };
            let (one, all) = (perf / one, perf / seconds(decoder, "")?);
            println!("{name:<14}{perf:>10.2}{one:>11.1}x{all:>11.1}x");
        }
        Ok(())
    }

    fn fastest(&self, program: &Path, words: &str, folder: &Path) -> Result<f64, Box<dyn Error>> {
        // The commands run in the recording's folder, where a relative path would mean something else.
        let is_path = program.components().count() > 1;
        let mut command = Command::new(if is_path { std::path::absolute(program)? } else { program.into() });
        command.args(["--buildid-dir", "cache"]).args(words.split_whitespace()).args(["-i", "perf.data"]);
        command.current_dir(folder).stdout(Stdio::null());
        let mut fastest = Duration::MAX;
        for _ in 0..self.runs.get() {
            let start = Instant::now();
            let output = command.output().map_err(|cause| format!("{}: {cause}", program.display()))?;
            fastest = fastest.min(start.elapsed());
            if !output.status.success() {
                let said = String::from_utf8_lossy(&output.stderr);
                return Err(format!("{} {words}: {}\n{said}", program.display(), output.status).into());
            }
        }
        Ok(fastest.as_secs_f64())
    }
}

/// The jobs write beside the recording, and must leave a given one as it is.
fn link(given: &Path, folder: &Path) -> std::io::Result<()> {
    let link = |name| std::os::unix::fs::symlink(given.join(name).canonicalize()?, folder.join(name));
    link("perf.data").and_then(|()| link("root"))
}

/// Puts the recording's binaries in a build-id cache, as `perf inject` has no `--symfs`.
fn fill_cache(decoder: &Path, folder: &Path) -> Result<(), Box<dyn Error>> {
    let listing = Command::new(decoder).args(["buildid-list", "-i"]).arg(folder.join("perf.data")).output();
    let listing = listing.map_err(|cause| format!("{}: {cause}", decoder.display()))?;
    for (id, path) in String::from_utf8(listing.stdout)?.lines().filter_map(|line| line.split_once(" /")) {
        let entry = folder.join("cache/.build-id").join(&id[..2]).join(id[2..].trim());
        fs::create_dir_all(&entry)?;
        fs::copy(folder.join("root").join(path), entry.join("elf"))?;
    }
    Ok(())
}

fn main() -> ExitCode {
    Arguments::parse().compare().map_or_else(
        |cause| {
            eprintln!("error: {cause}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
