//! A database with the tables and views of perf's `export-to-sqlite.py`, which `exported-sql-viewer.py` reads.

mod branches;
mod calls;
mod inserter;
mod names;
mod samples;

use std::io;
use std::path::Path;

use rperf::Recording;
use rusqlite::{Connection, OpenFlags};

use self::names::Names;
use crate::{Error, Outcome};

/// What a database holds, beside a row for each sample.
#[derive(Clone, Copy, Debug, Default)]
pub struct Contents {
    /// Samples have no columns for their period, weight, transaction and data source.
    pub branches_only: bool,
    /// The tables `calls` and `call_paths`.
    pub calls: bool,
    /// The table `call_paths`, for the callchains of samples.
    pub callchains: bool,
}

impl Contents {
    fn has_paths(self) -> bool {
        self.calls || self.callchains
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Output(io::Error::other(error))
    }
}

/// Makes a database at `path`, where there must be none, of the recording's samples and those that `pass` makes,
/// as far as its filter keeps them. After a failure, what is there is of no use.
pub fn write(
    recording: &Recording,
    pass: &rperf::Options,
    contents: Contents,
    path: &Path,
    outcome: &mut Outcome,
) -> Result<(), Error> {
    recording.check_times(&pass.filter)?;
    let flags =
        OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    // SQLite takes a relative name that starts with `file:` for a URI.
    let database = Connection::open_with_flags(std::path::absolute(path)?, flags)?;
    database.execute_batch(concat!(
        "PRAGMA page_size = 32768; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN;",
        include_str!("tables.sql")
    ))?;
    let mut names = Names::new(recording, &database)?;
    let branches = samples::write(&mut names, pass, contents, outcome)?;
    if contents.calls && recording.trace().is_some_and(|trace| trace.has_flow()) {
        outcome.totals = calls::write(&mut names, pass, branches)?;
    }
    names.finish()?;
    database.execute_batch(include_str!("views.sql"))?;
    if contents.calls {
        database.execute_batch(
            "CREATE INDEX pcpid_idx ON calls (parent_call_path_id); CREATE INDEX pid_idx ON calls (parent_id);
            ALTER TABLE comms ADD has_calls boolean;
            UPDATE comms SET has_calls = 1 WHERE id > 0 AND id IN (SELECT comm_id FROM calls WHERE parent_call_path_id = 1);",
        )?;
    }
    drop_unused(&database, contents)?;
    Ok(database.execute_batch("COMMIT")?)
}

/// The viewer offers a report for each table that is there.
fn drop_unused(database: &Connection, contents: Contents) -> rusqlite::Result<()> {
    let is_empty = |table: &&str| {
        database
            .query_row(&format!("SELECT NOT EXISTS (SELECT 1 FROM {table})"), [], |row| row.get(0))
            .unwrap_or(false)
    };
    let mut unused: Vec<_> = ["ptwrite", "context_switches"].into_iter().filter(is_empty).collect();
    let power = ["mwait", "pwre", "exstop", "pwrx"];
    if power.iter().all(is_empty) {
        database.execute_batch("DROP VIEW power_events_view")?;
        unused.extend(power.into_iter().chain(Some("cbr").filter(is_empty)));
    }
    unused.extend((!contents.calls).then_some("calls"));
    unused.extend((!contents.has_paths()).then_some("call_paths"));
    unused
        .iter()
        .try_for_each(|table| database.execute_batch(&format!("DROP VIEW {table}_view; DROP TABLE {table}")))
}
