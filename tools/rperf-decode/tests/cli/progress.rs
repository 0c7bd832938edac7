//! The progress bar. A run whose output nobody reads lasts as long as the test needs.

use std::fs::File;
use std::io::Read;
use std::os::fd::{FromRawFd, OwnedFd};
use std::process::Stdio;
use std::ptr::null_mut;
use std::sync::mpsc::channel;
use std::time::Duration;

use crate::{build, command_in};

/// The screen's side of a new terminal, and the program's.
fn terminal() -> (File, OwnedFd) {
    let (mut screen, mut program) = (0, 0);
    // SAFETY: The call only fills in two new descriptors, which nothing else owns.
    unsafe {
        assert_eq!(libc::openpty(&raw mut screen, &raw mut program, null_mut(), null_mut(), null_mut()), 0);
        (File::from_raw_fd(screen), OwnedFd::from_raw_fd(program))
    }
}

#[test]
fn long_work_shows_a_bar_only_on_a_terminal() {
    // It prints far more than a pipe holds.
    let folder = build(
        "[image /bin/app]\nmain: jcc main; syscall
         [intel-pt]\npsb; tsc 1000; psbend; pge main\ntimes 3000 tnt TTTTTT\ntnt N; pgd",
    );
    let start = |stderr: Stdio| {
        let mut command = command_in(folder.path(), "script --symfs root --itrace=b");
        let mut child = command.env("TERM", "xterm").stdout(Stdio::piped()).stderr(stderr).spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        child
    };
    let (mut screen, program) = terminal();
    // This one has been at work for longer when the other shows its bar.
    let piped = start(Stdio::piped());
    let watched = start(program.into());

    let (sender, shown) = channel();
    std::thread::spawn(move || {
        let (mut text, mut byte) = (Vec::new(), [0]);
        while screen.read_exact(&mut byte).is_ok() {
            text.extend(byte);
            if text.ends_with(b" left") {
                _ = sender.send(String::from_utf8_lossy(&text).into_owned());
            }
        }
    });
    let bar = shown.recv_timeout(Duration::from_secs(60));
    let [piped, watched] = [piped, watched].map(|child| child.wait_with_output().unwrap());
    assert!(bar.as_ref().is_ok_and(|bar| bar.contains("%  ") && bar.contains("B/s")), "{bar:?}");
    assert!(piped.status.success() && watched.status.success() && piped.stdout == watched.stdout);
    assert_eq!(String::from_utf8_lossy(&piped.stderr), "");
}
