//! The SQLite export, for `export --format sqlite` and for `script -s export-to-sqlite.py`.

use std::ffi::OsString;
use std::fs::File;
use std::path::Path;
use std::{env, io};

use rperf::Itrace;
use rperf_export::sqlite::{self, Contents};
use rperf_export::{Error, Outcome};
use rperf_files::{Draft, Scratch};

use crate::destination::{self, Destination};
use crate::failure::Failure;
use crate::filter::Window;
use crate::input::Input;
use crate::progress;

const SCRIPT: &str = "export-to-sqlite.py";

/// The database and its contents, from the script that `-s` names and its arguments.
pub fn of_script<'a>(script: &Path, arguments: &'a [OsString]) -> Result<(&'a Path, Contents), Failure> {
    if script.to_string_lossy().rsplit(['/', ':']).next() != Some(SCRIPT) {
        let advice = "use --json, --dlfilter or the rperf library";
        return Err(Failure::Usage(format!(
            "perf's scripts are not implemented, but for {SCRIPT}: {advice}"
        )));
    }
    let usage =
        || Failure::Usage(format!("expected -s {SCRIPT} DATABASE [all|branches] [calls] [callchains]"));
    let (database, words) = arguments.split_first().ok_or_else(usage)?;
    let mut contents = Contents::default();
    for word in words {
        match word.to_str() {
            Some("all" | "pyside-version-1") => {}
            Some("branches") => contents.branches_only = true,
            Some("calls") => contents.calls = true,
            Some("callchains") => contents.callchains = true,
            _ => return Err(usage()),
        }
    }
    Ok((database.as_ref(), contents))
}

pub fn run(
    input: &Input,
    itrace: Itrace,
    window: &Window,
    contents: Contents,
    path: &Path,
) -> Result<(), Failure> {
    if input.recordings.len() > 1 {
        return Err(Failure::Usage("--format sqlite holds one recording, and -i names several".to_owned()));
    }
    let (recording, mut outcome) = (input.open_for(&itrace)?, Outcome::default());
    let mut pass = window.pass(input, &recording)?;
    pass.itrace = itrace;
    let mut write = || {
        let mut write_at = |draft: &Path| {
            progress::watch(&recording, false, || {
                sqlite::write(&recording, &pass, contents, draft, &mut outcome)
            })
        };
        // SQLite needs a file with a name, and a destination has none until it is whole.
        match Destination::open(path, &input.files)?.unless_terminal()? {
            Destination::File(_) => {
                let draft = Draft::new(path)?;
                write_at(&draft.path())?;
                draft.publish(&input.files)?;
            }
            Destination::Stream(mut stream) => {
                let scratch = Scratch::new_in(&env::temp_dir())?;
                let draft = scratch.path().join("database");
                write_at(&draft)?;
                io::copy(&mut File::open(draft)?, &mut stream)?;
            }
        }
        Ok(())
    };
    match write() {
        Ok(()) => input.finish(&recording, outcome),
        Err(Error::Output(cause)) => Err(destination::failure(path, cause)),
        Err(error) => Err(error.into()),
    }
}
