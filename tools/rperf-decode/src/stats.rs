//! `stats`: what ran, and what was lost.

use clap::Args;
use rperf::{Recording, Trace};
use rperf_flow::Totals;
use rperf_text::{Text, grouped, losses};
use serde_json::json;

use crate::failure::Failure;
use crate::filter::Window;
use crate::input::Input;
use crate::{output, progress};

const EXAMPLES: &str = "\
Examples:
  rperf-decode stats                        how much ran, and how much trace was lost
  rperf-decode stats --json --strict        for a script; status 3 if anything was lost";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
#[group(skip)]
pub struct Options {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    window: Window,
}

pub fn run(input: &Input, options: &Options) -> Result<(), Failure> {
    let recording = input.open()?;
    let pass = options.window.pass(input, &recording)?;
    let mut totals = progress::watch(&recording, false, || recording.totals_in_window(&pass))?;
    recording.add_dropped(&mut totals);
    let text = if options.json { for_programs(&recording, &totals) } else { for_people(&recording, &totals) };
    output::print(&text)?;
    input.conclude(&recording, &totals, None)
}

fn for_people(recording: &Recording, totals: &Totals) -> Text {
    let mut text = Text::default();
    let format = recording.trace().map_or("none".to_owned(), |trace| trace.format().to_string());
    writeln!(text, "{:16}{format:>16}", "trace");
    for (name, count) in [
        ("trace bytes", recording.trace().map_or(0, Trace::bytes)),
        ("instructions", totals.instructions),
        ("taken branches", totals.taken_branches),
        ("errors", recording.error_count(totals)),
    ] {
        writeln!(text, "{name:16}{:>16}", grouped(count));
    }
    for (cause, loss) in losses::by_cause(recording.machine(), totals) {
        writeln!(text, "  {}: {}", cause.title(recording.machine()), losses::cost(recording, cause, &loss));
    }
    text
}

fn for_programs(recording: &Recording, totals: &Totals) -> Text {
    let losses = losses::by_cause(recording.machine(), totals).into_iter().map(|(cause, loss)| {
        let image = cause.image(recording.machine());
        json!({
            "cause": cause.words().0,
            "image": image.map(|image| image.name()),
            "build_id": image.and_then(|image| Some(image.build_id()?.to_string())),
            "gaps": loss.gaps,
            "bytes": loss.bytes,
            "first_offset": loss.first_offset.0,
            // As text, since many JSON readers round numbers above 2^53.
            "first_address": format!("{:#x}", loss.first_address),
        })
    });
    let object = json!({
        "format": recording.trace().map(|trace| trace.format().to_string()),
        "trace_bytes": recording.trace().map_or(0, Trace::bytes),
        "instructions": totals.instructions,
        "taken_branches": totals.taken_branches,
        "errors": recording.error_count(totals),
        "losses": losses.collect::<Vec<_>>(),
        "warnings": recording.warnings(),
    });
    let mut text = Text::default();
    writeln!(text, "{object:#}");
    text
}
