//! Finds fixtures and runs them.

use std::fmt;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::fixture::{self, EXPECTED};
use crate::{Decoder, Error, TraceSpan, against, check};

/// What to do with each fixture.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Mode {
    /// Compare what it gives with what it expects.
    Check,
    /// Make it expect what it gives, unless it expects an [execution](crate::Execution).
    Bless,
    /// Compare its branches with those of another decoder.
    Against(Decoder),
}

/// One line of the account of a difference.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Line {
    /// Words. They may hold anything that another program printed, so escape them before showing them.
    Text(String),
    /// The packets that the lines before it speak of.
    Packets(TraceSpan),
}

impl<T: Into<String>> From<T> for Line {
    fn from(text: T) -> Self {
        Self::Text(text.into())
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::Packets(TraceSpan { stream, offsets }) => {
                write!(f, "packets {offsets:?} of stream {stream}")
            }
        }
    }
}

/// How a fixture fared.
#[derive(Debug)]
pub enum Verdict {
    /// There is no difference.
    Passed,
    /// Its expected results were rewritten.
    Blessed,
    /// The other decoder cannot read it, for this reason.
    Skipped(&'static str),
    /// There is a difference.
    Differs(Vec<Line>),
    /// It could not be run.
    Broken(Error),
}

/// The result of running one fixture.
#[derive(Debug)]
pub struct Outcome {
    /// Its folder.
    pub folder: PathBuf,
    /// How it fared.
    pub verdict: Verdict,
    /// How long it took.
    pub duration: Duration,
}

/// The fixtures in and below a folder, in order. Hidden folders and symbolic links below it are passed over.
///
/// # Errors
/// If a folder cannot be read, or there is no fixture.
pub fn find(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let (mut found, mut waiting) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(next) = waiting.pop() {
        // One that has lost its manifest must fail, not vanish.
        if fixture::is_at(&next) || next.join(EXPECTED).exists() {
            found.push(next);
            continue;
        }
        for entry in next.read_dir().map_err(Error::at(&next))? {
            let entry = entry.map_err(Error::at(&next))?;
            let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            if !is_hidden && entry.file_type().map_err(Error::at(&entry.path()))?.is_dir() {
                waiting.push(entry.path());
            }
        }
    }
    found.sort();
    if found.is_empty() {
        Err(Error::unfit(folder, "no fixture is in or below this folder"))
    } else {
        Ok(found)
    }
}

/// Runs fixtures on `jobs` threads. The outcomes are in the order of `folders`.
pub fn run(folders: &[PathBuf], mode: &Mode, jobs: NonZeroUsize) -> Vec<Outcome> {
    run_within(folders, mode, jobs, Decoder::TIME_LIMIT)
}

/// Like [`run`], and another decoder fails if it takes longer than `limit` for a fixture.
pub fn run_within(folders: &[PathBuf], mode: &Mode, jobs: NonZeroUsize, limit: Duration) -> Vec<Outcome> {
    let workers = jobs.get().min(folders.len());
    let jobs = NonZeroUsize::new(jobs.get() / workers.max(1)).unwrap_or(NonZeroUsize::MIN);
    let waiting = Mutex::new(folders.iter().enumerate());
    let work = || {
        let next = || waiting.lock().ok()?.next();
        std::iter::from_fn(next)
            .map(|(index, folder)| (index, run_one(folder, mode, jobs, limit)))
            .collect::<Vec<_>>()
    };
    let mut outcomes: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..workers).map(|_| scope.spawn(work)).collect();
        let results = workers.into_iter().map(|worker| worker.join());
        results.flat_map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    });
    outcomes.sort_by_key(|(index, _)| *index);
    outcomes.into_iter().map(|(_, outcome)| outcome).collect()
}

fn run_one(folder: &Path, mode: &Mode, jobs: NonZeroUsize, limit: Duration) -> Outcome {
    let start = Instant::now();
    let verdict = match mode {
        Mode::Check => check::check(folder, jobs),
        Mode::Bless => check::bless(folder, jobs),
        Mode::Against(decoder) => against::compare(folder, decoder, limit, jobs),
    };
    Outcome {
        folder: folder.to_owned(),
        verdict: verdict.unwrap_or_else(Verdict::Broken),
        duration: start.elapsed(),
    }
}

/// For a test: checks all fixtures in and below a folder, on all cores, and tells how many there are.
///
/// # Panics
/// If there is none, or any fails. The message tells of each.
#[track_caller]
pub fn assert_all(folder: impl AsRef<Path>) -> usize {
    let folders = match find(folder.as_ref()) {
        Ok(folders) => folders,
        Err(error) => panic!("{error}"),
    };
    let (jobs, mut report) = (std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN), Vec::new());
    for Outcome { folder, verdict, .. } in run(&folders, &Mode::Check, jobs) {
        match verdict {
            Verdict::Differs(lines) => {
                report
                    .push(format!("{} differs; `rperf-decode regress` shows the packets", folder.display()));
                report.extend(lines.iter().map(|line| format!("  {line}")));
            }
            Verdict::Broken(error) => report.push(error.to_string()),
            _ => {}
        }
    }
    assert!(report.is_empty(), "\n{}", report.join("\n"));
    folders.len()
}
