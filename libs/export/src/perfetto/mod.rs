//! A timeline of every call on each thread, for Perfetto.
//!
//! Workers encode the slices that begin and end within one part of the timeline. The calling thread encodes the
//! few that cross parts, and puts them in between.

mod packets;
mod protobuf;
mod slices;

use std::io::Write;

use rperf::flow::Totals;
use rperf::profile::TimelinePart;
use rperf::{Options, Recording, Trace};
use rperf_text::printable_path;

use self::slices::{Names, Slices};
use crate::Error;

/// Also returns the duration of the longest call, even if that is left out.
pub fn write(
    recording: &Recording,
    pass: &Options,
    min_duration: u64,
    mut out: impl Write,
    warnings: &mut Vec<String>,
) -> Result<(Totals, u64), Error> {
    let (mut names, mut whole) = (Names::new(recording), Slices::whole(min_duration));
    let encode = |names: &mut Names<'_>, timeline: TimelinePart<'_>| {
        let mut part = Slices::part(min_duration, timeline.weight());
        timeline.for_each(|event| part.follow(names, &event));
        part
    };
    let join = |part| Ok::<_, Error>(whole.join(&mut names, part, &mut out)?);
    let (_, totals) = recording.render_timeline(pass, || Names::new(recording), encode, join)?;
    if totals.instructions > 0 && !recording.trace().is_some_and(Trace::is_timed) {
        let name = printable_path(recording.name());
        warnings
            .push(format!("{name}: its trace has no times, so each instruction is shown as one nanosecond"));
    }
    Ok((totals, whole.longest_call))
}
