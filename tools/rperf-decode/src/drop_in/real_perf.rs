//! Finds the real perf on `PATH`, and becomes it.

use std::env;
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rperf_text::printable_path;
use rustix::fs::{Access, access};

use crate::failure::Failure;

/// Lists each perf that this process or an ancestor was handed over to, once for each time.
const TRAIL: &str = "RPERF_HANDED_TO";
/// perf runs programs that run `perf`, but not this deep. So a perf that is on the trail this often leads
/// back here: it is a wrapper, or a copy of this program.
const MOST_VISITS: usize = 4;

/// The first perf after this program on `PATH`, or else the first before it.
pub fn find() -> Option<PathBuf> {
    let folders = env::var_os("PATH")?;
    // An empty entry means the current folder, and must not leave a bare name to be searched for again.
    let mut perfs: Vec<_> =
        env::split_paths(&folders).map(|folder| Path::new(".").join(folder).join("perf")).collect();
    let own = identity(&env::current_exe().ok()?);
    let own_place = perfs.iter().position(|perf| identity(perf) == own);
    perfs.rotate_left(own_place.unwrap_or(0));
    let trail = trail();
    perfs.into_iter().find(|perf| {
        perf.is_file()
            && access(perf, Access::EXEC_OK).is_ok()
            && identity(perf) != own
            && trail.iter().filter(|&visited| visited == perf).count() < MOST_VISITS
    })
}

/// Replaces this process with `perf`. It returns only if that fails.
pub fn exec(perf: &Path, arguments: Vec<&OsStr>) -> Failure {
    let trail = env::join_paths(trail().into_iter().chain([perf.into()])).expect("they come from such lists");
    let cause = Command::new(perf).args(arguments).env(TRAIL, trail).exec();
    Failure::Failed(format!("cannot run {}: {cause}", printable_path(perf)))
}

fn trail() -> Vec<PathBuf> {
    env::var_os(TRAIL).map_or_else(Vec::new, |trail| env::split_paths(&trail).collect())
}

/// The same through any link.
fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}
