//! The manual's table of perf's options says what the program does.

use std::fs;

use crate::{assert_holds, demo, fixtures, run};

#[test]
fn each_option_works_or_is_refused_as_the_table_says() {
    let page = fs::read_to_string(fixtures().join("../docs/perf-options.md")).unwrap();
    let rows =
        page.lines().filter(|line| line.starts_with("| `")).map(|line| line.split(" | ").collect::<Vec<_>>());
    let mut count = 0;
    for row in rows {
        let quoted = |cell: &str| cell.split('`').skip(1).step_by(2).map(str::to_owned).collect::<Vec<_>>();
        for command in quoted(row[0]) {
            for option in quoted(row[1]).iter().filter(|word| word.starts_with('-')) {
                // An option that is known gets as far as this one, or as the value that it lacks.
                let said = run(&mut demo(&format!("{command} {option} --no-such-option"))).stderr;
                let is_refused = said.contains(&format!("perf's option '{option}' is not implemented: "));
                assert_eq!(is_refused, row[2].starts_with("Refused"), "{command} {option}: {said}");
                assert!(
                    is_refused
                        || !said.contains(&format!("'{option}' found")) && !said.contains("has no option"),
                    "{command} {option}: {said}"
                );
                count += 1;
            }
        }
    }
    assert!(count > 150);
}

#[test]
fn script_names_what_it_read() {
    assert_holds(
        &run(&mut demo("script -v --symfs root")).stderr,
        &["read perf.data\n", "read root/bin/app\n"],
    );
}
