//! What is said of a recording whose end is missing.

use std::fs;

use tempfile::TempDir;

use crate::{build, command_in, run};

/// A recording of lock events that ends inside the last one.
fn cut(settings: &str) -> TempDir {
    let folder = build(&format!(
        "[recording]
         {settings}
         [tracepoint lock:contention_begin]
         void * lock_addr
         [events]
         1000 contention_begin lock_addr=0x1122334455667788"
    ));
    let path = folder.path().join("perf.data");
    let whole = fs::read(&path).unwrap();
    let end = whole.windows(8).position(|word| word == 0x1122_3344_5566_7788_u64.to_le_bytes()).unwrap();
    fs::write(path, &whole[..end]).unwrap();
    folder
}

#[test]
fn lock_blames_the_cut_and_not_the_way_of_recording() {
    let run = run(&mut command_in(cut("").path(), "lock contention"));
    assert!(run.stderr.starts_with("error: perf.data: the file is cut short"), "{run:?}");
    assert!(run.stderr.ends_with("cannot be read without their descriptions\n"), "{run:?}");
}

#[test]
fn the_cut_record_of_a_pipe_is_told_of_once() {
    let run = run(&mut command_in(cut("pipe").path(), "script"));
    assert_eq!(run.stderr.matches("bad record at offset").count(), 1, "{run:?}");
}
