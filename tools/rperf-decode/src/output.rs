//! Standard output.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;

use crate::failure::Failure;

/// Small writes are gathered up to this size; larger ones go straight out.
const BUFFER_SIZE: usize = 64 << 10;

/// Standard output without the search for line ends that [`io::Stdout`] makes in every write.
pub struct Output(BufWriter<Box<dyn Write + Send>>);

impl Output {
    pub fn open() -> Result<Self, Failure> {
        let descriptor = io::stdout().as_fd().try_clone_to_owned().map_err(failure)?;
        Ok(Self(BufWriter::with_capacity(BUFFER_SIZE, Box::new(File::from(descriptor)))))
    }

    /// Standard output by way of a stream that has a buffer of its own.
    pub fn through(stream: impl Write + Send + 'static) -> Self {
        Self(BufWriter::with_capacity(0, Box::new(stream)))
    }

    #[inline]
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.0.write_all(bytes).map_err(failure)
    }

    pub fn finish(mut self) -> Result<(), Failure> {
        self.0.flush().map_err(failure)
    }
}

/// Writes the whole output of a command that has little to say.
pub fn print(bytes: &[u8]) -> Result<(), Failure> {
    let mut output = Output::open()?;
    output.write(bytes)?;
    output.finish()
}

pub fn failure(error: io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::ClosedPipe,
        _ => Failure::Failed(format!("cannot write to standard output: {error}")),
    }
}
