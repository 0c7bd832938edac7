//! Another program, with a time limit.

use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// How often to look whether a program has ended, once its output has.
const GLANCE: Duration = Duration::from_millis(2);

/// The process groups whose leaders have not been waited for, so that their numbers cannot be anyone else's.
static GROUPS: Mutex<Vec<u32>> = Mutex::new(Vec::new());

fn groups() -> MutexGuard<'static, Vec<u32>> {
    GROUPS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn kill(group: u32) {
    // SAFETY: The call takes no pointer. It fails only if no process of the group is left.
    unsafe { libc::killpg(group.cast_signed(), libc::SIGKILL) };
}

/// Ends the other decoders, and calls `exit` before one more can start. The terminal's Ctrl-C does not reach them.
///
/// It is for a program that was interrupted. Call it on a thread, not in a signal handler.
pub fn end_decoders(exit: impl FnOnce()) {
    let groups = groups();
    groups.iter().copied().for_each(kill);
    exit();
}

/// A program in a process group of its own, which ends when this is dropped. Reading gives its output.
pub(super) struct Running {
    child: Child,
    output: ChildStdout,
    start: Instant,
    limit: Duration,
    is_overdue: bool,
}

impl Running {
    pub fn start(command: &mut Command, limit: Duration) -> io::Result<Self> {
        let mut groups = groups();
        let mut child = command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
        groups.push(child.id());
        let output = child.stdout.take().expect("it is piped");
        Ok(Self { child, output, start: Instant::now(), limit, is_overdue: false })
    }

    /// Whether reading or waiting has failed for lack of time.
    pub fn is_overdue(&self) -> bool {
        self.is_overdue
    }

    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        loop {
            let mut groups = groups();
            if let Some(status) = self.child.try_wait()? {
                groups.retain(|&group| group != self.child.id());
                return Ok(status);
            }
            drop(groups);
            std::thread::sleep(self.time_left()?.min(GLANCE));
        }
    }

    fn time_left(&mut self) -> io::Result<Duration> {
        let left = self.limit.checked_sub(self.start.elapsed());
        self.is_overdue = left.is_none();
        left.ok_or(io::ErrorKind::TimedOut.into())
    }
}

impl Read for Running {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let milliseconds = (self.time_left()?.as_millis() + 1).try_into().unwrap_or(i32::MAX);
            let mut wanted = libc::pollfd { fd: self.output.as_raw_fd(), events: libc::POLLIN, revents: 0 };
            // SAFETY: The pointer is to one `pollfd`, which outlives the call.
            match unsafe { libc::poll(&raw mut wanted, 1, milliseconds) } {
                0 => {}
                1 => return self.output.read(buffer),
                _ => return Err(io::Error::last_os_error()),
            }
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        groups().extract_if(.., |&mut group| group == self.child.id()).for_each(kill);
        // The leader may have left its group. Both fail only if it is gone.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
