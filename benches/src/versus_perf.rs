//! Makes a simulated Intel PT recording, or one of ordinary samples, and prints how many times faster than perf each job is.

use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use clap::Parser;

/// A name, and the command that both programs run.
type Job = (&'static str, &'static str);

const TRACE_JOBS: [Job; 5] = [
    ("decode", "script --itrace=e"),
    ("text", "script --itrace=b -F tid,time,ip,addr,sym"),
    ("callchains", "script --itrace=i10000ig -F tid,ip,sym"),
    ("late-brstack", "script --itrace=L -F tid,ip,brstack"),
    ("inject", "inject --itrace=i10000il64 --strip -o injected.data"),
];
const SAMPLE_JOBS: [Job; 2] = [("script", "script"), ("report", "report --stdio")];

/// It takes a million samples.
const RECORD: &str = "record --no-buildid-cache -e cpu-clock -g -F 50000 -o samples.data -- sh -c";
/// Decodes the simulated recording for 20 seconds, with the program that is its argument.
const WORKLOAD: &str = r#"end=$(($(date +%s) + 20)); while [ "$(date +%s)" -lt $end ]; do
    "$0" script --itrace=i100ig --symfs root --jobs 1 | sort >/dev/null; done"#;

/// Prints how many times faster than perf rperf-decode is, on a simulated recording
#[derive(Parser)]
struct Arguments {
    /// The length of the simulated run
    #[arg(long, default_value_t = 50_000_000)]
    instructions: usize,
    /// Take this folder's perf.data and root/ instead, as `fixtures/record --large` writes them
    #[arg(long, value_name = "DIR", conflicts_with = "instructions")]
    recording: Option<PathBuf>,
    /// Time ordinary samples instead: those of this `perf record -g`, or else a million that are recorded now
    #[arg(long, value_name = "FILE", conflicts_with = "recording")]
    samples: Option<Option<PathBuf>>,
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
        let jobs = self.prepare(decoder, folder.path())?;
        println!("{:<14}{:>10}{:>12}{:>12}", "job", "perf, s", "one thread", "all cores");
        for &(name, command) in jobs {
            let seconds =
                |program, extra| self.fastest(program, &format!("{command} {extra}"), folder.path());
            // Not every recording can give every job.
            let (one, perf) =
                match seconds(decoder, "--jobs 1").and_then(|one| Ok((one, seconds(&self.perf, "")?))) {
                    Err(cause) if self.recording.is_some() && name != jobs[0].0 => {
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

    /// Puts a `perf.data` in `folder`, and tells the jobs for it.
    fn prepare(&self, decoder: &Path, folder: &Path) -> Result<&'static [Job], Box<dyn Error>> {
        match (&self.recording, &self.samples) {
            (Some(given), _) => {
                link(given, folder).map_err(|cause| format!("{}: {cause}", given.display()))?
            }
            (_, Some(Some(given))) => {
                let file = given.canonicalize().map_err(|cause| format!("{}: {cause}", given.display()))?;
                std::os::unix::fs::symlink(file, folder.join("perf.data"))?;
                return Ok(&SAMPLE_JOBS);
            }
            _ => rperf_benches::simulation(self.instructions).write(folder)?,
        }
        if self.samples.is_none() {
            return fill_cache(decoder, folder).and(Ok(&TRACE_JOBS));
        }
        let mut record = Command::new(anywhere(&self.perf)?);
        run(record.args(RECORD.split(' ')).arg(WORKLOAD).arg(anywhere(decoder)?).current_dir(folder))?;
        fs::rename(folder.join("samples.data"), folder.join("perf.data"))?;
        Ok(&SAMPLE_JOBS)
    }

    fn fastest(&self, program: &Path, words: &str, folder: &Path) -> Result<f64, Box<dyn Error>> {
        let mut command = Command::new(anywhere(program)?);
        command.args(["--buildid-dir", "cache"]).args(words.split_whitespace()).args(["-i", "perf.data"]);
        command.current_dir(folder).stdout(Stdio::null());
        let mut fastest = Duration::MAX;
        for _ in 0..self.runs.get() {
            let start = Instant::now();
            run(&mut command)?;
            fastest = fastest.min(start.elapsed());
        }
        Ok(fastest.as_secs_f64())
    }
}

/// The commands run in the recording's folder, where a relative path would mean something else.
fn anywhere(program: &Path) -> std::io::Result<PathBuf> {
    if program.components().count() > 1 { std::path::absolute(program) } else { Ok(program.into()) }
}

fn run(command: &mut Command) -> Result<(), String> {
    let output = command.output().map_err(|cause| format!("{}: {cause}", command.get_program().display()))?;
    let failure = || format!("{command:?}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    if output.status.success() { Ok(()) } else { Err(failure()) }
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
