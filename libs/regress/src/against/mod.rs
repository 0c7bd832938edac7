//! Compares the branches of a fixture with those that another decoder prints.

mod list;
mod running;
mod unpack;

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::fs;
use std::io::{self, BufReader, Read, Seek};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rperf::Recording;
use rperf::perf_data::Format;

use self::list::BranchList;
use self::running::Running;
pub use self::running::end_decoders;
use self::unpack::Unpacked;
use crate::branches::{self, is_listed};
use crate::location::{self, TraceLocation};
use crate::{Branch, Cut, Error, Line, Thread, Verdict, fixture};

/// How many branches are shown before the one on which the two disagree.
const CONTEXT: usize = 4;
/// How many of the last lines of a failed program's standard error are shown.
const COMPLAINTS: usize = 5;

/// Another decoder.
#[derive(Clone, Debug)]
pub enum Decoder {
    /// Linux perf, by its path or its name.
    Perf(PathBuf),
    /// A shell command that prints a branch list, as `docs/fixtures.md` describes.
    Command(OsString),
}

impl Decoder {
    /// How long it may take for one fixture, unless [`run_within`](crate::run_within) says otherwise.
    pub const TIME_LIMIT: Duration = Duration::from_secs(300);

    fn name(&self) -> &'static str {
        if matches!(self, Self::Perf(_)) { "perf" } else { "the command" }
    }

    fn command(&self, folder: &Path, recording: &Recording, files: &Unpacked) -> Command {
        let mut command;
        match self {
            Self::Perf(path) => {
                // perf refuses a field that the recording lacks.
                let has_cpus = recording.trace().is_some_and(rperf::Trace::is_per_cpu);
                let fields = if has_cpus { "event,tid,cpu,flags,ip,addr" } else { "event,tid,flags,ip,addr" };
                command = Command::new(path);
                command.args(["script", "--force", "--itrace=b", "--hide-call-graph", "-F", fields]);
                command.arg("-i").arg(&files.recording).arg("--symfs").arg(&files.root);
                files.kernel.iter().for_each(|(option, path)| _ = command.arg(option).arg(path));
                // This keeps the machine's build-id cache and the user's settings out.
                command.env("HOME", &files.root).env("PERF_CONFIG", "/dev/null");
                command.env_remove("PERF_BUILDID_DIR").env_remove("DEBUGINFOD_URLS");
            }
            Self::Command(line) => {
                command = Command::new("sh");
                command.arg("-c").arg(line).env("RPERF_FIXTURE", folder);
                command.env("RPERF_RECORDING", &files.recording).env("RPERF_SYMFS", &files.root);
            }
        }
        command
    }
}

/// The first branch of a thread on which the two disagree. One of them may have none left.
struct Disagreement {
    thread: Thread,
    agreed: Agreed,
    ours: Option<Branch>,
    theirs: Option<Branch>,
}

#[derive(Default)]
struct Agreed {
    count: u64,
    last: VecDeque<Branch>,
}

pub(crate) fn compare(
    folder: &Path,
    decoder: &Decoder,
    limit: Duration,
    jobs: NonZeroUsize,
) -> Result<Verdict, Error> {
    let recording = fixture::open(folder)?;
    let is_perf = matches!(decoder, Decoder::Perf(_));
    if is_perf && recording.perf_data().is_none() {
        return Ok(Verdict::Skipped("perf reads only perf.data"));
    }
    if is_perf && recording.trace().is_none_or(|trace| trace.bytes() == 0) {
        return Ok(Verdict::Skipped("it has no trace"));
    }
    let mut files = Unpacked::new(folder, &recording)?;
    // From a pipe that has other events too, perf refuses to print the targets of branches.
    let is_pipe = recording.perf_data().is_some_and(|data| data.format() == Format::Pipe);
    if is_pipe && is_perf {
        files.recording = files.root.with_file_name("perf.data");
        Cut::default().write(&recording, &files.recording, jobs)?;
    }
    let mut command = decoder.command(folder, &recording, &files);
    let complaints = fs::File::create(&files.complaints).map_err(Error::at(&files.complaints))?;
    let program = PathBuf::from(command.get_program());
    let branches = recording.totals(&branches::options(jobs))?.taken_branches;
    let started = Running::start(command.stderr(complaints), limit);
    let mut running = started.map_err(|cause| Error::unfit(&program, format!("cannot be run: {cause}")))?;
    let mut list = BranchList::new(BufReader::new(&mut running), branches);
    let found = first_disagreement(&recording, &mut list, jobs);
    let has_ended = list.finish();
    let status = (has_ended == Ok(true)).then(|| running.wait());
    let failure = match (has_ended, status) {
        _ if running.is_overdue() => Some(format!("was stopped at its time limit of {limit:?}")),
        (Err(problem), _) => {
            return Err(Error::unfit(folder, format!("the output of {}: {problem}", decoder.name())));
        }
        (_, status) => {
            let status = status.transpose().map_err(Error::at(&program))?;
            status.filter(|status| !status.success()).map(|status| format!("failed ({status})"))
        }
    };
    drop(running);
    let mut lines = Vec::new();
    if let Some(failure) = failure {
        lines.push(format!("{} {failure}", decoder.name()).into());
        lines.extend(last_lines(&files.complaints).map_err(Error::at(&files.complaints))?);
    }
    if let Some(disagreement) = found? {
        lines.extend(disagreement.describe(&recording, decoder.name())?);
    }
    Ok(if lines.is_empty() { Verdict::Passed } else { Verdict::Differs(lines) })
}

/// A program that was stopped may have written much.
fn last_lines(path: &Path) -> io::Result<Vec<Line>> {
    const TAIL: u64 = 1 << 12;
    let (mut file, mut text) = (fs::File::open(path)?, Vec::new());
    file.seek(io::SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL)))?;
    file.take(TAIL).read_to_end(&mut text)?;
    let mut lines: Vec<_> =
        String::from_utf8_lossy(&text).lines().map(|line| format!("  {line}").into()).collect();
    Ok(lines.split_off(lines.len().saturating_sub(COMPLAINTS)))
}

fn first_disagreement(
    recording: &Recording,
    list: &mut BranchList<impl io::BufRead>,
    jobs: NonZeroUsize,
) -> Result<Option<Disagreement>, Error> {
    let (mut threads, mut found) = (BTreeMap::<Thread, Agreed>::new(), None);
    branches::for_each(recording, &branches::options(jobs), |thread, sample| {
        if found.is_some() || !is_listed(sample) {
            return;
        }
        let (ours, theirs) = (Branch { thread, from: sample.ip, to: sample.addr }, list.next_of(thread));
        if theirs != Some(ours) {
            found = Some((thread, Some(ours), theirs));
            return;
        }
        let agreed = threads.entry(thread).or_default();
        agreed.count += 1;
        agreed.last.push_back(ours);
        agreed.last.drain(..agreed.last.len().saturating_sub(CONTEXT));
    })?;
    let found = found.or_else(|| list.left_over().map(|theirs| (theirs.thread, None, Some(theirs))));
    Ok(found.map(|(thread, ours, theirs)| Disagreement {
        thread,
        agreed: threads.remove(&thread).unwrap_or_default(),
        ours,
        theirs,
    }))
}

impl Disagreement {
    fn describe(&self, recording: &Recording, other: &str) -> Result<Vec<Line>, Error> {
        let Self { thread, agreed: Agreed { count, last }, ours, theirs } = self;
        let location = TraceLocation::find(recording, *thread, *count..count + 1)?;
        let name = |address| location::name(recording, location.context(), address);
        let row = |who: &str, branch: Option<&Branch>| {
            let branch = branch.map_or("no more branches".into(), |branch| {
                format!("{} => {}", name(branch.from), name(branch.to))
            });
            Line::from(format!("  {who:12} {branch}"))
        };
        let mut lines = vec![format!("first branch that differs: {thread}, branch {count}").into()];
        lines.extend(last.iter().map(|branch| row("both", Some(branch))));
        lines.extend([row("rperf-decode", ours.as_ref()), row(other, theirs.as_ref())]);
        lines.extend(location.describe(recording));
        Ok(lines)
    }
}
