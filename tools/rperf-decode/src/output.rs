//! Standard output.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;

use crate::failure::Failure;

/// Small writes are gathered up to this size; larger ones go straight out.
const BUFFER_SIZE: usize = 64 << 10;

/// Standard output without the search for line ends that [`io::Stdout`] makes in every write.
pub fn open() -> io::Result<BufWriter<File>> {
    Ok(BufWriter::with_capacity(BUFFER_SIZE, io::stdout().as_fd().try_clone_to_owned()?.into()))
}

/// Writes the whole output of a command that has little to say.
pub fn print(bytes: &[u8]) -> Result<(), Failure> {
    open().and_then(|mut out| out.get_mut().write_all(bytes)).map_err(failure)
}

pub fn failure(error: io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::ClosedPipe,
        _ => Failure::Failed(format!("cannot write to standard output: {error}")),
    }
}
