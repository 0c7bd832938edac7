//! `buildid-list`: the build ids of a recording's binaries, or of one ELF file.

use std::fs::File;
use std::path::Path;

use clap::Args;
use rperf::Itrace;
use rperf::inject::list_build_ids;
use rperf_files::MappedFile;
use rperf_flow::Totals;
use rperf_machine::BuildId;
use rperf_text::{Text, printable, printable_path};

use crate::failure::Failure;
use crate::input::Input;
use crate::output;

/// The digits of the longest build id.
const ID_COLUMN: usize = 40;

const EXAMPLES: &str = "\
Examples:
  rperf-decode buildid-list                 the binaries of ./perf.data
  rperf-decode buildid-list -i /bin/ls      the id of one ELF file";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
#[group(skip)]
pub struct Options {
    /// List only the binaries that samples fall in; a trace is taken to fall in all
    #[arg(short = 'H', long)]
    with_hits: bool,
    /// As always: read the recording, whoever owns it
    #[arg(short, long)]
    force: bool,
}

pub fn run(input: &Input, options: &Options) -> Result<(), Failure> {
    let (path, mut text) = (input.path(), Text::default());
    if let Some(elf) = map_elf(path) {
        let id = BuildId::of_elf(&elf).ok_or_else(|| {
            Failure::Failed(format!("{}: this ELF file has no build id", printable_path(path)))
        })?;
        writeln!(text, "{id}");
        return output::print(&text);
    }
    let recording = input.open()?;
    for file in list_build_ids(&recording, &input.options(Itrace::default()), options.with_hits)? {
        let id: String = file.build_id.iter().map(|byte| format!("{byte:02x}")).collect();
        writeln!(text, "{id:ID_COLUMN$} {}", printable(&file.path));
    }
    output::print(&text)?;
    input.conclude(&recording, &Totals::default(), None)
}

/// Opens nothing but a regular file, as a pipe can be read only once.
fn map_elf(path: &Path) -> Option<MappedFile> {
    let file = File::open(Some(path).filter(|path| *path != "-" && path.is_file())?).ok()?;
    MappedFile::new(&file).ok().filter(|bytes| bytes.starts_with(b"\x7fELF"))
}
