//! A progress bar for work that takes long, on standard error if that is a terminal.

use std::io::{IsTerminal, stderr};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use rperf::Recording;

/// Shorter work shows nothing.
const PATIENCE: Duration = Duration::from_secs(1);
const REFRESH: Duration = Duration::from_millis(100);
const LOOK: &str = "{wide_bar} {percent:>3}%  {decimal_bytes_per_sec}  {eta} left";

/// Shows how far `work` has come in the recording's trace, unless its output `shares_screen` with the bar.
pub fn watch<T>(recording: &Recording, shares_screen: bool, work: impl FnOnce() -> T) -> T {
    let Some(trace) = recording.trace().filter(|_| !shares_screen && stderr().is_terminal()) else {
        return work();
    };
    let (is_running, is_done) = channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let style = ProgressStyle::with_template(LOOK).expect("the template is valid");
            let bar = ProgressBar::with_draw_target(Some(trace.bytes()), ProgressDrawTarget::hidden())
                .with_style(style);
            while is_done.recv_timeout(REFRESH) == Err(RecvTimeoutError::Timeout) {
                if bar.is_hidden() && bar.elapsed() >= PATIENCE && recording.progress() > 0 {
                    bar.set_draw_target(ProgressDrawTarget::stderr());
                }
                bar.set_position(recording.progress());
            }
            bar.finish_and_clear();
        });
        let _is_running = is_running;
        work()
    })
}
