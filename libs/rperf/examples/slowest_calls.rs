//! The ten slowest calls of a function.
//!
//! ```sh
//! cargo run --release --example slowest_calls -- greet fixtures/demo/perf.data fixtures/demo/root
//! ```

use std::cmp::Reverse;
use std::collections::HashMap;

use rperf::{Itrace, Options, Recording, Source};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let wanted = arguments.next().ok_or("usage: slowest_calls FUNCTION [PERF_DATA [SYMFS]]")?;
    let mut source = Source::new(arguments.next().unwrap_or("perf.data".into()));
    source.search.symfs = arguments.next().map(Into::into);
    let recording = Recording::open(&source)?;

    let (mut slowest, mut is_wanted) = (Vec::new(), HashMap::new());
    for call in recording.calls(&Options::new(Itrace::default())) {
        let call = call?;
        let has_name = || recording.function(call.function).name == Some(&wanted);
        // A call that a gap or an end of the trace has cut may have taken any time.
        if *is_wanted.entry(call.function).or_insert_with(has_name) && call.is_whole() {
            slowest.push(call);
            slowest.sort_by_key(|call| Reverse(call.duration()));
            slowest.truncate(10);
        }
    }
    for call in slowest {
        let thread = recording.comm(call.context).unwrap_or("?");
        println!(
            "{:>12} ns {:>12} instructions  in {thread} at {} ns",
            call.duration(),
            call.instructions(),
            call.start.time
        );
    }
    Ok(())
}
