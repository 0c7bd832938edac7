//! Files that change while they are read.

use std::fs;
use std::io::Read;
use std::process::Stdio;

use crate::{build, command_in};

#[test]
fn a_recording_or_binary_that_is_cut_or_rewritten_is_an_error_that_names_it() {
    // Its text is far more than a pipe holds, so the program waits for its reader.
    let scenario = format!(
        "[image /bin/app]\nmain: times 400 nop\njcc main; syscall\n[intel-pt]\npsb; tsc 1000; psbend; pge main\n{}tnt N; pgd",
        "tnt TTTTTT\n".repeat(100)
    );
    for name in ["perf.data", "root/bin/app"] {
        for is_cut in [true, false] {
            let folder = build(&scenario);
            let mut command =
                command_in(folder.path(), "script --symfs root --itrace=i1i -F ip,insn --jobs 1");
            let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
            child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
            let path = folder.path().join(name);
            fs::write(&path, vec![0; if is_cut { 0 } else { path.metadata().unwrap().len() as usize }])
                .unwrap();
            let output = child.wait_with_output().unwrap();
            let stderr = String::from_utf8(output.stderr).unwrap();
            let is_told =
                stderr.contains(&format!("{name}: it was ")) && stderr.contains("while it was read");
            assert!(
                output.status.code() == Some(1) && is_told,
                "{name}, {is_cut}: {:?} {stderr}",
                output.status
            );
        }
    }
}
