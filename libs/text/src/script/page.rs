//! The text of one batch, and the step that writes it out in order.

use std::io::{self, Write};

use rperf::flow::Totals;

use super::fields::Fields;
use super::printer::Printer;
use super::source::Notes;
use crate::outcome::Flaws;
use crate::text::Text;
use crate::{Error, Outcome};

/// Rendered lines, complete but for the padding of `callindent`, which depends on all lines before.
#[derive(Default)]
pub struct Page {
    pub text: Text,
    pub indents: Vec<Indent>,
    pub flaws: Flaws,
}

/// One `callindent` column.
pub struct Indent {
    /// Where it ends in the page's text.
    pub end: usize,
    pub length: usize,
}

pub struct PageWriter<W> {
    output: W,
    flaws: Flaws,
    indent_width: usize,
    padding: Text,
    /// Only if pages can hold notes for `srccode`.
    notes: Option<Notes>,
}

impl<W: Write> PageWriter<W> {
    pub fn new(output: W, Printer { options, layouts, .. }: &Printer<'_>) -> Self {
        let has_notes = !options.json && layouts.iter().any(|layout| layout.fields.contains(Fields::SRCCODE));
        Self {
            output,
            flaws: Flaws::default(),
            indent_width: 0,
            padding: Text::default(),
            notes: has_notes.then(Notes::default),
        }
    }

    /// Writes the page and leaves it empty.
    pub fn write(&mut self, page: &mut Page) -> Result<(), Error> {
        let mut written = 0;
        for Indent { end, length } in page.indents.drain(..) {
            // perf moves the next column only when this one is outgrown, or has become far too wide.
            if length > self.indent_width || (length > 0 && length + 52 < self.indent_width) {
                self.indent_width = (length + 4).next_multiple_of(32);
                self.padding.pad_from(0, self.indent_width);
            }
            self.text(&page.text[written..end])?;
            self.output.write_all(&self.padding[length..self.indent_width])?;
            written = end;
        }
        self.text(&page.text[written..])?;
        page.text.clear();
        self.flaws.append(&mut page.flaws);
        Ok(())
    }

    #[inline]
    fn text(&mut self, text: &[u8]) -> io::Result<()> {
        match &mut self.notes {
            Some(notes) => notes.write(&mut self.output, text),
            None => self.output.write_all(text),
        }
    }

    pub fn finish(mut self, totals: Totals) -> Result<Outcome, Error> {
        self.output.flush()?;
        Ok(self.flaws.outcome(totals))
    }
}
