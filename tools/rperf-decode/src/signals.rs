//! Ends the program cleanly when it is told to stop, or when a file fails it.

use std::fs;

use libc::siginfo_t;
use signal_hook::consts::{SIGBUS, SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use signal_hook::low_level::{emulate_default_handler, exit};

use crate::failure::Failure;

pub fn watch() -> Result<(), Failure> {
    // SAFETY: The default action is valid for any signal. The runtime's own handler would be called before this
    // one, and would let the second try of the access end the program.
    unsafe { libc::signal(SIGBUS, libc::SIG_DFL) };
    let wanted = [SIGBUS, SIGHUP, SIGINT, SIGTERM, SIGXFSZ].into_iter().filter(|&signal| !is_ignored(signal));
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(wanted)?;
    std::thread::Builder::new().spawn(move || {
        // A write past the limit on a file's size then fails as on a full disk, with the file's name.
        if let Some(signal) = signals.forever().find(|signal| signal.si_signo != SIGXFSZ) {
            rperf_regress::end_decoders(|| rperf_files::remove_scratch_folders(|| end(&signal)));
        }
    })?;
    Ok(())
}

fn end(signal: &siginfo_t) {
    match lost_file(signal) {
        // The thread that met the fault tries again and again meanwhile.
        Some(path) => {
            Failure::Failed(format!("{path}: it was cut while it was read, or its disk has failed")).report();
            exit(1)
        }
        None => _ = emulate_default_handler(signal.si_signo),
    }
}

/// The mapped file of which a page could not be read.
fn lost_file(signal: &siginfo_t) -> Option<String> {
    // SAFETY: For this signal and code, the kernel sets the address.
    let address = (signal.si_signo == SIGBUS && signal.si_code == libc::BUS_ADRERR)
        .then(|| unsafe { signal.si_addr() }.addr())?;
    String::from_utf8_lossy(&fs::read("/proc/self/maps").ok()?).lines().find_map(|line| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        range.contains(&address).then(|| Some(line[line.find('/')?..].to_owned()))?
    })
}

/// As under `nohup`.
fn is_ignored(signal: i32) -> bool {
    // SAFETY: All zeros is a valid `sigaction`, and without a new action the call only fills in the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
