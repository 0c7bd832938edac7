//! C's standard output, which a filter's `printf` writes to.

use std::io::{self, IsTerminal, Write};

pub struct CStdout;

unsafe extern "C" {
    #[link_name = "stdout"]
    static C_STDOUT: *mut libc::FILE;
}

impl CStdout {
    const BUFFER_SIZE: usize = 64 << 10;

    /// To be called before a filter is loaded, as that may print.
    pub fn open() -> Self {
        if !io::stdout().is_terminal() {
            let buffer = vec![0; Self::BUFFER_SIZE].leak();
            // SAFETY: Nothing has used the stream yet, and the buffer is never freed.
            unsafe { libc::setvbuf(C_STDOUT, buffer.as_mut_ptr(), libc::_IOFBF, buffer.len()) };
        }
        Self
    }

    /// Fails if the filter's latest call could not write.
    pub fn check() -> io::Result<()> {
        // SAFETY: The stream is never closed.
        if unsafe { libc::ferror(C_STDOUT) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}

impl Write for CStdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // SAFETY: The slice has this many bytes.
        let written = unsafe { libc::fwrite(bytes.as_ptr().cast(), 1, bytes.len(), C_STDOUT) };
        if written == bytes.len() { Ok(written) } else { Err(io::Error::last_os_error()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        // SAFETY: The stream is never closed.
        if unsafe { libc::fflush(C_STDOUT) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}
