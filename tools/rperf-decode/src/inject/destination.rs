//! Where the output goes, and where it must not go.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, IsTerminal, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rperf::Recording;

use super::replacement::Replacement;
use crate::input::Input;

const ELF_MAGIC: [u8; 4] = *b"\x7fELF";

pub enum Destination {
    /// Standard output, a FIFO or a device. It is written as it is, from start to end.
    Stream(File),
    File(Replacement),
}

impl Destination {
    pub fn open(path: &Path, input: &Input, recording: &Recording) -> io::Result<Self> {
        let stream = match fs::metadata(path) {
            _ if path == "-" => duplicate(io::stdout())?,
            Ok(found) if found.is_file() => {
                refuse_input(&found, input, recording)?;
                refuse_code(path)?;
                return Replacement::new(path.canonicalize()?).map(Self::File);
            }
            Ok(_) => File::options().write(true).open(path)?,
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                return Replacement::new(end_of_links(path)).map(Self::File);
            }
            Err(cause) => return Err(cause),
        };
        if stream.is_terminal() {
            return Err(io::Error::other("it is a terminal; name a file with -o"));
        }
        refuse_input(&stream.metadata()?, input, recording)?;
        Ok(Self::Stream(stream))
    }

    pub fn file(&self) -> &File {
        match self {
            Self::Stream(stream) => stream,
            Self::File(replacement) => replacement.file(),
        }
    }

    /// Gives a file the mode that other programs' new files get. No other thread may be making one.
    pub fn follow_umask(&self) {
        if let Self::File(replacement) = self {
            // SAFETY: It touches no memory. The mask can be read only by setting it.
            let mask = unsafe { libc::umask(0o077) };
            // SAFETY: As above.
            unsafe { libc::umask(mask) };
            // Some file systems have no permissions.
            let _ = replacement.file().set_permissions(Permissions::from_mode(0o666 & !mask));
        }
    }

    /// Fails if the file that would be replaced is one that has been read.
    pub fn refuse_input(&self, input: &Input, recording: &Recording) -> io::Result<()> {
        let Self::File(replacement) = self else { return Ok(()) };
        fs::metadata(replacement.path()).map_or(Ok(()), |old| refuse_input(&old, input, recording))
    }

    /// The output is whole.
    pub fn commit(self) -> io::Result<()> {
        match self {
            Self::Stream(_) => Ok(()),
            Self::File(replacement) => replacement.commit(),
        }
    }
}

fn duplicate(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

/// Where a link that leads nowhere yet would have its file made. A loop of links is not reported as missing.
fn end_of_links(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    while let Ok(target) = fs::read_link(&path) {
        path.pop();
        path.push(target);
    }
    path
}

/// Binaries and debug files are opened only when they are needed, so none may be replaced.
fn refuse_code(path: &Path) -> io::Result<()> {
    let mut start = [0; 4];
    let is_elf =
        File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == ELF_MAGIC;
    if is_elf { Err(io::Error::other("it is an ELF file; give -o another name")) } else { Ok(()) }
}

/// Compares files and not names, so that no link or spelling gets past it.
fn refuse_input(output: &Metadata, input: &Input, recording: &Recording) -> io::Result<()> {
    let is_standard_input = || {
        let file = duplicate(io::stdin()).and_then(|file| file.metadata());
        input.paths().0 == "-"
            && file.is_ok_and(|file| (file.dev(), file.ino()) == (output.dev(), output.ino()))
    };
    if output.is_file() && (recording.inputs().contains(output) || is_standard_input()) {
        return Err(io::Error::other("it is the input"));
    }
    Ok(())
}
