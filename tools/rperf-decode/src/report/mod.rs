//! `report`: where samples fall and where traced instructions ran, in the layout of `perf report --stdio`.

mod options;
mod place;
mod sampled;
mod table;
mod text;
mod traced;

use rperf::Itrace;
use rperf_flow::Totals;

pub use self::options::Options;
use self::options::SortKey;
use crate::failure::{Failure, warn};
use crate::input::Input;
use crate::text::{Text, printable_path};
use crate::{output, progress};

pub fn run(input: &Input, options: &Options) -> Result<(), Failure> {
    let recording = input.open()?;
    let counts_trace = recording.trace().is_some() && !options.no_itrace;
    if counts_trace && options.children && options.sorts_by(&[SortKey::Srcline, SortKey::Srcfile]) {
        let cause =
            "on a trace, --children counts whole functions, so it cannot be sorted by srcline or srcfile";
        return Err(Failure::Usage(cause.to_owned()));
    }
    if counts_trace && options.sorts_by(&[SortKey::Cpu]) {
        let cause = "sorting a trace by cpu is not implemented; --no-itrace leaves only the samples";
        return Err(Failure::Usage(cause.to_owned()));
    }
    let sampled::Profile { mut tables, lost, damage, nameless } =
        sampled::profile(input, &recording, options)?;
    let mut totals = Totals::default();
    if counts_trace {
        let (pass, traced) = (input.options(Itrace::default()), &mut tables);
        totals = progress::watch(&recording, false, || traced::profile(&recording, &pass, options, traced))?;
    }
    tables.retain(|table| table.total.samples > 0);
    if tables.is_empty() {
        warn(format_args!(
            "{}: there are no samples or traced instructions",
            printable_path(recording.name())
        ));
    }

    let mut text = Text::default();
    writeln!(text, "#\n# Total Lost Samples: {lost}\n#");
    tables.into_iter().for_each(|table| text::write(&mut text, table, options));
    output::print(&text)?;
    nameless.warn(recording.machine(), &totals);
    input.conclude(&recording, &totals, damage)?;
    if input.strict && !nameless.is_empty() { Err(Failure::LostTrace) } else { Ok(()) }
}
