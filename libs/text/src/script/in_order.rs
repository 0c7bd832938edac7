//! Prints on one thread, for the options that must see the samples in order. Only what they keep is formatted.

use std::io;

use rperf::flow::{Address, Totals};
use rperf::perf_data::Body;
use rperf::{Item, Renderer};

use super::dlfilter::{CStdout, Dlfilter};
use super::gate::Gate;
use super::page::Page;
use super::printer::Printer;
use crate::Error;

/// Hands `deliver` the page after each item, with the index of its event if it is a sample.
pub fn run(
    printer: &Printer<'_>,
    pass: &rperf::Options,
    mut filter: Option<&mut Dlfilter<'_>>,
    page: &mut Page,
    mut deliver: impl FnMut(Option<usize>, &mut Page) -> io::Result<()>,
) -> Result<Totals, Error> {
    let (mut gate, mut scratch) = (Gate::new(printer)?, printer.scratch());
    printer.recording.try_for_each(pass, |item| {
        if let Item::Record(recorded) = item
            && let Ok(Body::Sample(sample)) = recorded.record.parse()
        {
            for (recorded, sample) in printer.split(recorded, sample) {
                let (id, mut placeholder) = (recorded.id, None);
                let (who, scope) = printer.origin(&recorded, &mut placeholder);
                let is_kept = || printer.keeps_sample(&who, &scope, Address(sample.ip), id.time.unwrap_or(0));
                let is_open = gate.switch(id.event, is_kept) && gate.is_in_graph(recorded.context, who.cpu);
                if filter
                    .as_mut()
                    .map_or(Ok(is_open), |filter| filter.keeps_recorded(&recorded, &sample, is_open))?
                {
                    printer.sample(page, &mut scratch, &recorded, &sample);
                    deliver(Some(id.event), page)?;
                }
            }
        } else if let Item::Sample(sample, stacks) = item
            && let Some(event) = printer.synthetic.index_of(sample.kind, printer.recorded.len())
        {
            let is_kept = || {
                printer.keeps_sample(&printer.who(sample), &printer.scope_of(sample), sample.ip, sample.time)
            };
            let is_open = gate.follow(sample, &stacks) & gate.switch(event, is_kept);
            if filter
                .as_mut()
                .map_or(Ok(is_open), |filter| filter.keeps_traced(sample, stacks, event, is_open))?
            {
                printer.item(page, &mut scratch, item);
                deliver(Some(event), page)?;
            }
        } else {
            // As in perf, trace errors and side-band records go past all of them.
            printer.item(page, &mut scratch, item);
            deliver(None, page)?;
        }
        // A filter that prints, and keeps nothing, must also end when no one reads any more.
        filter.as_ref().map_or(Ok(()), |_| Ok(CStdout::check()?))
    })
}
