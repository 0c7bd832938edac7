//! Every scenario under `fixtures/scenarios`.

use std::fs;
use std::path::{Path, PathBuf};

use rperf_fixture::{Program, Scenario, check};

use crate::{PROGRAM, fixtures};

pub fn scenarios_under(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .flat_map(|entry| scenarios_under(&entry.unwrap().path()))
            .collect();
    }
    path.extension()
        .filter(|extension| *extension == "scenario")
        .map(|_| path.to_owned())
        .into_iter()
        .collect()
}

#[test]
fn all_scenarios_pass() {
    let mut paths = scenarios_under(&fixtures().join("scenarios"));
    assert!(!paths.is_empty());
    paths.sort();
    let outcome = |path| check(&Scenario::load(path)?, &Program::new(PROGRAM));
    let failures: Vec<_> = paths.iter().filter_map(|path| Some(outcome(path).err()?.to_string())).collect();
    assert!(failures.is_empty(), "{}\n\n{} of {} failed", failures.join("\n\n"), failures.len(), paths.len());
}
