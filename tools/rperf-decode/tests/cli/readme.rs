//! The commands that the README shows.

use std::fs;
use std::process::Command;

use crate::{build, command_in, fixtures, run};

#[test]
fn every_command_of_the_readme_runs() {
    let readme = fs::read_to_string(fixtures().join("../README.md")).unwrap();
    let blocks = readme.split("```sh\n").skip(1).filter_map(|rest| Some(rest.split_once("```")?.0));
    let lines = blocks.flat_map(str::lines).filter_map(|line| line.split(" #").next());
    // It stands for the recording that the README makes with perf, of a program `app`.
    let folder = build(&fs::read_to_string(fixtures().join("scenarios/intel-pt/demo.scenario")).unwrap());
    let mut count = 0;
    for line in lines {
        let mut command: Command = if let Some((_, arguments)) = line.split_once("--bin rperf-decode -- ") {
            command_in(&fixtures().join(".."), arguments)
        } else if let Some(arguments) = line.strip_prefix("rperf-decode ") {
            command_in(folder.path(), &format!("--symfs root {arguments}"))
        } else {
            assert!(["", "perf", "cargo"].contains(&line.split(' ').next().unwrap()), "{line}");
            continue;
        };
        let run = run(&mut command);
        assert_eq!((run.status, &*run.stderr), (0, ""), "{line}");
        let output = line.split(" -o ").nth(1).and_then(|rest| rest.split(' ').next());
        assert!(output.map_or(!run.stdout.is_empty(), |name| folder.path().join(name).exists()), "{line}");
        count += 1;
    }
    assert!(count > 5);
}
