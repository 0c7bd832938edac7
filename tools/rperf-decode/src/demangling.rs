//! The options that say how names are spelled.

use clap::Args;

#[derive(Args, Debug)]
#[group(skip)]
pub struct Demangling {
    /// Show names as the source has them, outside the kernel (the default)
    #[arg(long, overrides_with = "no_demangle")]
    demangle: bool,
    /// Show them as the linker has them
    #[arg(long)]
    no_demangle: bool,
    /// Show those of the kernel as the source has them, too
    #[arg(long, conflicts_with = "no_demangle")]
    demangle_kernel: bool,
}

impl Demangling {
    /// As in [`rperf_machine::ImageSearch`].
    pub fn demangles(&self) -> Option<bool> {
        (self.no_demangle || self.demangle_kernel).then_some(self.demangle_kernel)
    }
}
