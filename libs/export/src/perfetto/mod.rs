//! A timeline of every call on each thread, for Perfetto.
//!
//! Workers encode the slices that begin and end within one part of the timeline. The calling thread encodes the
//! few that cross parts, and puts them in between.

mod beside;
mod names;
mod packets;
mod protobuf;
mod slices;

use std::io::Write;

use rperf::profile::TimelinePart;
use rperf::{Options, Recording, Trace};
use rperf_text::gaps::Gaps;
use rperf_text::{Outcome, grouped, printable_path};

use self::beside::Beside;
use self::names::Names;
use self::slices::Slices;
use crate::{Error, has_run};

/// It fails if the timeline is empty.
pub fn write(
    recording: &Recording,
    pass: &Options,
    min_duration: u64,
    mut out: impl Write,
    Outcome { totals, warnings, .. }: &mut Outcome,
) -> Result<(), Error> {
    let (gaps, mut beside) = (Gaps::new(recording), Beside::new(recording, pass));
    let (mut names, mut whole) = (Names::new(recording, &gaps), Slices::whole(min_duration));
    let encode = |names: &mut Names<'_>, timeline: TimelinePart<'_>| {
        let mut part = Slices::part(min_duration, timeline.weight());
        timeline.for_each(|event| part.follow(names, &event));
        (part, timeline.clock_rates().to_vec())
    };
    let join = |(part, rates): (_, Vec<_>)| {
        whole.join(&mut names, part, &mut out)?;
        rates.into_iter().try_for_each(|rate| beside.clock_rate(rate, &mut out))
    };
    (_, *totals) = recording.render_timeline(pass, || Names::new(recording, &gaps), encode, join)?;
    if recording.trace().is_some_and(Trace::is_timed) {
        beside.finish(gaps.schedule(), &whole.tracks(), min_duration, &mut out)?;
    } else if totals.instructions > 0 {
        let name = printable_path(recording.name());
        warnings
            .push(format!("{name}: its trace has no times, so each instruction is shown as one nanosecond"));
    }
    has_run(
        pass,
        totals.instructions.min(whole.longest_call.is_some().into()) + u64::from(whole.has_writes),
    )?;
    match whole.longest_call.filter(|&longest| longest < min_duration).map(grouped) {
        Some(longest) => {
            Err(Error::Lacks(format!("--min-duration leaves out every call; the longest takes {longest} ns")))
        }
        None => Ok(()),
    }
}
