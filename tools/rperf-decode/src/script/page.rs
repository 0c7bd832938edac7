//! The text of one batch, and the step that writes it out in order.

use rperf_perf_data::RecordError;

use super::source::Notes;
use crate::failure::Failure;
use crate::nameless::Nameless;
use crate::output::Output;
use crate::text::Text;

/// Rendered lines, complete but for the padding of `callindent`, which depends on all lines before.
#[derive(Default)]
pub struct Page {
    pub text: Text,
    pub indents: Vec<Indent>,
    /// The records that could not be read.
    pub damaged: Vec<RecordError>,
    pub nameless: Nameless,
}

/// One `callindent` column.
pub struct Indent {
    /// Where it ends in the page's text.
    pub end: usize,
    pub length: usize,
}

pub struct PageWriter {
    output: Output,
    indent_width: usize,
    padding: Text,
    /// Only if pages can hold notes for `srccode`.
    notes: Option<Notes>,
}

impl PageWriter {
    pub fn new(output: Output, has_notes: bool) -> Self {
        Self { output, indent_width: 0, padding: Text::default(), notes: has_notes.then(Notes::default) }
    }

    /// Writes the page and leaves it empty.
    pub fn write(&mut self, page: &mut Page) -> Result<(), Failure> {
        let mut written = 0;
        for Indent { end, length } in page.indents.drain(..) {
            // perf moves the next column only when this one is outgrown, or has become far too wide.
            if length > self.indent_width || (length > 0 && length + 52 < self.indent_width) {
                self.indent_width = (length + 4).next_multiple_of(32);
                self.padding.pad_from(0, self.indent_width);
            }
            self.text(&page.text[written..end])?;
            self.output.write(&self.padding[length..self.indent_width])?;
            written = end;
        }
        self.text(&page.text[written..])?;
        page.text.clear();
        Ok(())
    }

    #[inline]
    fn text(&mut self, text: &[u8]) -> Result<(), Failure> {
        match &mut self.notes {
            Some(notes) => notes.write(&mut self.output, text),
            None => self.output.write(text),
        }
    }

    pub fn finish(self) -> Result<(), Failure> {
        self.output.finish()
    }
}
