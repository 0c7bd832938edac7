//! Where the output of `-o` goes, and where it must not go.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rperf_files::{Inputs, Replacement};
use rperf_text::printable_path;

use crate::failure::Failure;
use crate::output;

pub enum Destination {
    /// A FIFO, a device, or a file that the shell has opened. It is written as it is, from where it stands.
    Stream(File),
    File(Replacement),
}

impl Destination {
    /// `-` is standard output.
    pub fn open(path: &Path, inputs: &Inputs) -> io::Result<Self> {
        let stream = match fs::metadata(path) {
            _ if path == "-" => io::stdout().as_fd().try_clone_to_owned()?.into(),
            Ok(found) => match inherited(&found) {
                Some(stream) => stream,
                None if found.is_file() => {
                    inputs.refuse(&found).and_then(|()| refuse_code(path))?;
                    return Replacement::new(path).map(Self::File);
                }
                None => File::options().write(true).open(path)?,
            },
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                return Replacement::new(path).map(Self::File);
            }
            Err(cause) => return Err(cause),
        };
        inputs.refuse(&stream.metadata()?)?;
        Ok(Self::Stream(stream))
    }

    /// For an output that is not for people to read.
    pub fn unless_terminal(self) -> io::Result<Self> {
        if self.file().is_terminal() {
            return Err(io::Error::other("it is a terminal; name a file with -o"));
        }
        Ok(self)
    }

    pub fn file(&self) -> &File {
        match self {
            Self::Stream(stream) => stream,
            Self::File(replacement) => replacement.file(),
        }
    }

    /// The output is whole.
    pub fn publish(self, inputs: &Inputs) -> io::Result<()> {
        match self {
            Self::Stream(_) => Ok(()),
            Self::File(replacement) => replacement.publish(inputs),
        }
    }

    /// Writes the whole output.
    pub fn write(self, bytes: &[u8], inputs: &Inputs) -> io::Result<()> {
        (&self).write_all(bytes).and_then(|()| self.publish(inputs))
    }
}

impl Write for &Destination {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Destination::Stream(stream) => (&*stream).write(bytes),
            Destination::File(replacement) => (&*replacement).write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn failure(path: &Path, cause: io::Error) -> Failure {
    if path == "-" || cause.kind() == ErrorKind::BrokenPipe {
        return output::failure(cause);
    }
    Failure::Failed(format!("cannot write to {}: {cause}", printable_path(path)))
}

/// The descriptor by which this process can already write to `file`, as after `-o /dev/stdout >> log`.
fn inherited(file: &Metadata) -> Option<File> {
    fs::read_dir("/proc/self/fd").ok()?.flatten().find_map(|entry| {
        // The link has the rights with which the file was opened.
        let is_writable = entry.metadata().ok()?.permissions().mode() & 0o200 != 0;
        let found = fs::metadata(entry.path()).ok().filter(|_| is_writable)?;
        let number: RawFd = entry.file_name().to_str()?.parse().ok()?;
        // SAFETY: It is open, and nothing here closes a descriptor that the program was started with.
        let duplicate =
            || unsafe { BorrowedFd::borrow_raw(number) }.try_clone_to_owned().ok().map(File::from);
        ((found.dev(), found.ino()) == (file.dev(), file.ino())).then(duplicate)?
    })
}

/// Binaries and debug files are opened only when they are needed, so none may be replaced.
fn refuse_code(path: &Path) -> io::Result<()> {
    let mut start = [0; 4];
    let is_elf =
        File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"\x7fELF";
    if is_elf { Err(io::Error::other("it is an ELF file; give -o another name")) } else { Ok(()) }
}
