//! The text of one batch, and the step that writes it out in order.

use std::io::{self, Write};

use super::fields::Fields;
use super::printer::Printer;
use super::source::Notes;
use super::{Options, Times};
use crate::outcome::Flaws;
use crate::text::Text;

/// Rendered lines, complete but for what depends on all lines before.
#[derive(Default)]
pub struct Page {
    pub text: Text,
    /// Each with its place in the text.
    blanks: Vec<(usize, Blank)>,
    pub flaws: Flaws,
}

pub enum Blank {
    /// The padding after a `callindent` of this length.
    Indent(usize),
    /// The same for `data_src`.
    DataSource(usize),
    /// A time that counts from that of an earlier line.
    Time(u64),
}

impl Page {
    #[inline]
    pub fn leave(&mut self, blank: Blank) {
        self.blanks.push((self.text.len(), blank));
    }
}

pub struct PageWriter<'a, W> {
    output: W,
    options: &'a Options,
    indent_width: usize,
    data_source_width: usize,
    time_origin: Option<u64>,
    filling: Text,
    /// Only if pages can hold notes for `srccode`.
    notes: Option<Notes>,
}

impl<'a, W: Write> PageWriter<'a, W> {
    pub fn new(output: W, &Printer { options, ref layouts, .. }: &Printer<'a>) -> Self {
        let has_notes = !options.json && layouts.iter().any(|layout| layout.fields.contains(Fields::SRCCODE));
        let (indent_width, data_source_width, time_origin, filling) = Default::default();
        Self {
            output,
            options,
            indent_width,
            data_source_width,
            time_origin,
            filling,
            notes: has_notes.then(Notes::default),
        }
    }

    /// Writes the page's text, and leaves only its flaws.
    pub fn write(&mut self, page: &mut Page) -> io::Result<()> {
        let mut written = 0;
        for (at, blank) in page.blanks.drain(..) {
            self.text(&page.text[written..at])?;
            self.fill(blank);
            self.output.write_all(&self.filling)?;
            written = at;
        }
        self.text(&page.text[written..])?;
        page.text.clear();
        Ok(())
    }

    #[inline]
    fn fill(&mut self, blank: Blank) {
        self.filling.clear();
        match blank {
            Blank::Indent(length) => {
                // perf moves the next column only when this one is outgrown, or has become far too wide.
                if length > self.indent_width || (length > 0 && length + 52 < self.indent_width) {
                    self.indent_width = (length + 4).next_multiple_of(32);
                }
                self.filling.spaces(self.indent_width - length)
            }
            Blank::DataSource(length) => {
                self.data_source_width = self.data_source_width.max(length);
                self.filling.spaces(self.data_source_width - length)
            }
            Blank::Time(time) => {
                // The records that describe the state before a recording have the time 0.
                let origin = self.time_origin.filter(|&origin| origin != 0).unwrap_or(time);
                self.time_origin =
                    Some(if self.options.times == Times::SincePrevious { time } else { origin });
                self.filling.time(time.saturating_sub(origin), 5, self.options.shows_nanoseconds)
            }
        };
    }

    #[inline]
    fn text(&mut self, text: &[u8]) -> io::Result<()> {
        match &mut self.notes {
            Some(notes) => notes.write(&mut self.output, text),
            None => self.output.write_all(text),
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}
