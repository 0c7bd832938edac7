//! The options of `script` and `report` that show a recording's header.

use std::ops::ControlFlow;

use clap::Args;
use rperf::Recording;

use crate::failure::Failure;
use crate::output;

#[derive(Args, Debug)]
#[group(skip)]
pub struct Header {
    /// First print what the recording's header says of the machine and the events
    #[arg(long)]
    header: bool,
    /// Print only that
    #[arg(long)]
    pub header_only: bool,
    /// Add the CPUs, caches and memory nodes to it
    #[arg(short = 'I', long)]
    show_info: bool,
}

impl Header {
    pub fn is_shown(&self) -> bool {
        self.header || self.header_only || self.show_info
    }

    /// Also tells whether more is to be printed.
    pub fn print(&self, recording: &Recording) -> Result<ControlFlow<()>, Failure> {
        if self.is_shown() {
            let data = recording.perf_data().ok_or_else(|| {
                Failure::Failed("a bare trace has no header; use `rperf-decode info`".into())
            })?;
            output::print(&rperf_text::header(data, self.show_info))?;
        }
        Ok(if self.header_only { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }
}
