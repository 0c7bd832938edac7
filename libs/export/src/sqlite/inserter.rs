//! Adds rows of numbers to one table.

use rusqlite::{Connection, Result, Statement};

/// A statement that adds many rows takes much less time for each.
const ROWS: usize = 64;

pub struct Inserter<'d> {
    database: &'d Connection,
    table: &'static str,
    columns: usize,
    many: Statement<'d>,
    waiting: Vec<u64>,
}

impl<'d> Inserter<'d> {
    pub fn new(database: &'d Connection, table: &'static str, columns: usize) -> Result<Self> {
        Ok(Self {
            database,
            table,
            columns,
            many: prepare(database, table, columns, ROWS)?,
            waiting: Vec::new(),
        })
    }

    /// Adds a row, or the next part of one. It may wait until the next [flush](Self::flush).
    #[inline]
    pub fn insert(&mut self, values: &[u64]) -> Result<()> {
        self.waiting.extend_from_slice(values);
        if self.waiting.len() < ROWS * self.columns {
            Ok(())
        } else {
            execute(&mut self.many, &mut self.waiting)
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        match self.waiting.len() / self.columns {
            0 => Ok(()),
            rows => execute(&mut prepare(self.database, self.table, self.columns, rows)?, &mut self.waiting),
        }
    }
}

fn prepare<'d>(database: &'d Connection, table: &str, columns: usize, rows: usize) -> Result<Statement<'d>> {
    let row = format!("({})", vec!["?"; columns].join(","));
    // With the default, ABORT, SQLite would keep a journal to undo each statement.
    database.prepare(&format!("INSERT OR FAIL INTO {table} VALUES {}", vec![row; rows].join(",")))
}

/// As in perf, a number from 2^63 on, such as a kernel address, is stored as a negative one.
fn execute(statement: &mut Statement<'_>, values: &mut Vec<u64>) -> Result<()> {
    (1usize..)
        .zip(values.drain(..))
        .try_for_each(|(at, value)| statement.raw_bind_parameter(at, value.cast_signed()))?;
    statement.raw_execute().map(drop)
}
