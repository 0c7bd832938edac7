//! The checker, with `sh` in the place of a decoder.

use std::fs;

use rperf_fixture::{Program, Scenario, bless, check};

/// A block that makes `sh` run `script`. Having an `-i`, it gets no other arguments.
fn block(script: &str, rest: &str) -> String {
    format!("$ -c \"{script}\" -i\n{rest}\n")
}

fn outcome(program: &Program, text: &str) -> Result<(), String> {
    check(&Scenario::parse("test", text).unwrap(), program).map_err(|error| error.to_string())
}

fn failure(script: &str, rest: &str) -> String {
    outcome(&Program::new("sh"), &block(script, rest)).unwrap_err()
}

#[test]
fn met_expectations_pass() {
    let expected = "! status 3\n! stderr-once lost\n  a\n# A comment.\n\n\\# b   \n\n# A comment.";
    let text = block("echo '  a '; echo; echo '# b'; echo lost >&2; exit 3", expected);
    assert_eq!(outcome(&Program::new("sh"), &text), Ok(()));
}

#[test]
fn each_unmet_expectation_is_shown() {
    assert!(failure("echo a; echo b; echo c", "a\n b\nc").contains("\n  a\n-  b\n+ b\n  c\n"));
    assert!(failure("echo a", "").contains("+ a"));
    assert!(failure("exit 1", "").contains("expected exit status: 0"));
    assert!(failure("echo a", "! stdout b").contains("stdout lacks \"b\""));
    assert!(failure("true", "! stderr lost").contains("stderr lacks \"lost\""));
    assert!(failure("echo x x >&2", "! stderr-once x").contains("2 times"));
    assert!(failure("echo x >&2", "! stderr-empty").contains("stderr is not empty"));
}

#[test]
fn every_alternative_is_checked() {
    let text = format!("[recording]\nbyte-order little | big\n{}", block("head -c 8", "PERFILE2"));
    let message = outcome(&Program::new("sh"), &text).unwrap_err();
    assert!(message.contains("with byte-order big") && message.contains("+ 2ELIFREP"), "{message}");
}

#[test]
fn perf_is_excused_from_marked_blocks_and_from_stderr() {
    let text = block("exit 1", "! not-perf it fails") + &block("true", "! stderr lost");
    assert_eq!(outcome(&Program::perf("sh"), &text), Ok(()));
}

#[test]
fn blessing_replaces_only_the_output() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("test.scenario");
    let text = |first, second| block("echo a; echo '#b'", first) + "\n# Why.\n" + &block("echo c", second);
    fs::write(&path, text("old", "! status 0")).unwrap();
    bless(&Scenario::load(&path).unwrap(), &Program::new("sh")).unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), text("a\n\\#b", "! status 0\nc"));
}
