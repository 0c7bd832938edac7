//! Prints for the options that must see the samples in order. Only what they keep is formatted.

use std::io;

use rperf::flow::Totals;
use rperf::perf_data::{self as data, Body};
use rperf::{Batch, Item, Recorded, Renderer, Sample, Stacks};

use super::dlfilter::{CStdout, Dlfilter};
use super::gate::Gate;
use super::page::Page;
use super::printer::{Printer, Scratch};
use crate::Error;

/// What is kept or dropped as one.
#[derive(Clone, Copy)]
pub enum Entry<'a> {
    /// One of the recording's own samples, for one event that it counts for.
    Recorded(&'a Recorded<'a>, &'a data::Sample<'a>),
    /// With the index of its event.
    Traced(&'a Sample, &'a Stacks<'a>, usize),
    /// As in perf, trace errors and side-band records are never dropped.
    Other(&'a Item<'a>),
}

impl Printer<'_> {
    #[inline(always)]
    fn entries(&self, item: &Item<'_>, mut visit: impl FnMut(Entry<'_>)) {
        if let Item::Sample(sample, stacks) = item
            && let Some(event) = self.synthetic.index_of(sample.kind, self.recorded.len())
        {
            visit(Entry::Traced(sample, stacks, event));
        } else if let Item::Record(recorded) = item
            && let Ok(Body::Sample(sample)) = recorded.record.parse()
        {
            self.split(*recorded, sample)
                .for_each(|(recorded, sample)| visit(Entry::Recorded(&recorded, &sample)));
        } else {
            visit(Entry::Other(item));
        }
    }

    #[inline]
    fn entry(&self, page: &mut Page, scratch: &mut Scratch<'_>, entry: Entry<'_>) {
        match entry {
            Entry::Recorded(recorded, sample) => self.sample(page, scratch, recorded, sample),
            Entry::Traced(sample, &stacks, _) => self.item(page, scratch, Item::Sample(sample, stacks)),
            Entry::Other(&item) => self.item(page, scratch, item),
        }
    }
}

/// Asks the gate on this thread, and formats on the workers.
pub fn gated(
    printer: &Printer<'_>,
    pass: &rperf::Options,
    deliver: impl FnMut(Page) -> Result<(), Error>,
) -> Result<Totals, Error> {
    let mut gate = Gate::new(printer)?;
    let choose = |batch: &Batch<'_>| {
        let mut choices = Vec::new();
        batch.for_each(|item| printer.entries(&item, |entry| choices.push(gate.keeps(entry))));
        choices
    };
    let render = |scratch: &mut Scratch<'_>, batch: &Batch<'_>, choices: Vec<bool>| {
        let mut page = printer.page();
        match (choices.contains(&true), choices.contains(&false), &mut choices.into_iter()) {
            (false, ..) => {}
            (_, false, _) => batch.for_each(|item| printer.item(&mut page, scratch, item)),
            (.., choices) => batch.for_each(|item| {
                printer.entries(&item, |entry| {
                    if choices.next() == Some(true) {
                        printer.entry(&mut page, scratch, entry);
                    }
                })
            }),
        }
        page
    };
    printer.recording.render_prepared(pass, choose, || printer.scratch(), render, deliver)
}

/// Does all on this thread, and hands `deliver` the page after each entry, with the index of a sample's event.
pub fn one_by_one(
    printer: &Printer<'_>,
    pass: &rperf::Options,
    mut filter: Option<&mut Dlfilter<'_>>,
    page: &mut Page,
    mut deliver: impl FnMut(Option<usize>, &mut Page) -> io::Result<()>,
) -> Result<Totals, Error> {
    let (mut gate, mut scratch) = (Gate::new(printer)?, printer.scratch());
    let mut print = |entry: Entry<'_>| {
        let is_open = gate.keeps(entry);
        let (event, answer) = match entry {
            Entry::Recorded(recorded, sample) => (
                Some(recorded.id.event),
                filter.as_mut().map(|it| it.keeps_recorded(recorded, sample, is_open)),
            ),
            Entry::Traced(sample, &stacks, event) => {
                (Some(event), filter.as_mut().map(|it| it.keeps_traced(sample, stacks, event, is_open)))
            }
            Entry::Other(_) => (None, None),
        };
        if answer.unwrap_or(Ok(is_open))? {
            printer.entry(page, &mut scratch, entry);
            deliver(event, page)?;
        }
        // A filter that prints, and keeps nothing, must also end when no one reads any more.
        filter.as_ref().map_or(Ok(()), |_| Ok(CStdout::check()?))
    };
    printer.recording.try_for_each(pass, |item| {
        let mut result = Ok(());
        printer.entries(&item, |entry| {
            if result.is_ok() {
                result = print(entry);
            }
        });
        result
    })
}
