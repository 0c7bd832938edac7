//! Why a command ends early, and the exit status for it.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use rperf_text::printable;

#[derive(Debug)]
pub enum Failure {
    /// The input or the output could not be handled.
    Failed(String),
    /// The command line is wrong.
    Usage(String),
    /// The drop-in cannot do this as perf does. Nothing has been written, and the input can be read again.
    LeftToPerf(String),
    /// Trace was lost under `--strict`. The loss has been reported.
    LostTrace,
    /// The reader of standard output has all that it wants.
    ClosedPipe,
}

impl Failure {
    /// Says what went wrong, and gives the exit status.
    pub fn report(self) -> ExitCode {
        let (status, message) = match self {
            Self::ClosedPipe => return ExitCode::SUCCESS,
            Self::Failed(message) => (1, message),
            Self::Usage(message) | Self::LeftToPerf(message) => (2, message),
            Self::LostTrace => (3, "part of the recording was lost, and --strict is set".to_owned()),
        };
        tell(format_args!("error: {message}"));
        ExitCode::from(status)
    }
}

impl<E: std::error::Error + 'static> From<E> for Failure {
    fn from(error: E) -> Self {
        match Box::<dyn std::error::Error>::from(error).downcast().map(|error| *error) {
            Ok(rperf_text::Error::Usage(message)) => Self::Usage(message),
            Ok(rperf_text::Error::Output(cause)) => crate::output::failure(cause),
            Ok(other) => Self::Failed(other.to_string()),
            Err(other) => Self::Failed(other.to_string()),
        }
    }
}

pub fn warn(message: impl Display) {
    tell(format_args!("warning: {message}"));
}

pub fn tell(message: impl Display) {
    // A message may repeat a part of the command line.
    let lines: String =
        message.to_string().split('\n').map(|line| printable(line.as_bytes()) + "\n").collect();
    // If standard error is closed or full, there is nowhere left to say so.
    let _ = io::stderr().write_all(lines.as_bytes());
}
