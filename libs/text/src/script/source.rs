//! The fields `srcline` and `srccode`.
//!
//! perf prints a line's code only if the thread has come from another line, which a worker cannot know of the
//! first samples of its batch. So each is written as a note, which the step that writes pages settles.

use std::collections::HashMap;
use std::io::{self, Write};

use rperf::flow::Address;
use rperf::machine::SourceLine;

use super::scope::Scope;
use crate::text::Text;

/// It stands before each part of a note, and after the last: the thread, the file and the code. No other text
/// holds it, as control characters from a recording are escaped.
const SEPARATOR: u8 = 0;

pub fn file(line: &SourceLine, with_folders: bool) -> String {
    let path = line.file();
    path.rsplit_once('/').filter(|_| !with_folders).map_or(&*path, |(_, name)| name).to_owned()
}

/// Such as `main.c:12`.
pub fn line(line: &SourceLine, with_folders: bool) -> String {
    format!("{}:{}", file(line, with_folders), line.number)
}

/// Writes `lead` and the line of a mapped address, or else its place in its file, as in `app[401136]`.
pub fn line_at<'t>(
    text: &'t mut Text,
    lead: &str,
    scope: &Scope<'_>,
    address: Address,
    with_folders: bool,
) -> &'t mut Text {
    let Some(map) = scope.map(address) else { return text };
    if let Some(found) = scope.source_line(address) {
        return text.put(lead).put(line(&found, with_folders));
    }
    let (file, linked) = scope.machine.linked_place(map, address);
    text.put(lead).put(&*file).put("[").hex(linked).put("]")
}

/// The part of a note that depends on the address alone. It is empty if the code is not to be had.
pub fn code_at(text: &mut Text, scope: &Scope<'_>, address: Address) {
    if let Some(line) = scope.source_line(address)
        && let Some(code) = scope.machine.source_text(&line)
    {
        text.put(&*line.file()).put([SEPARATOR]);
        writeln!(text, "|{:<8} {code}", line.number);
    }
}

/// Makes a whole note of what [`code_at`] wrote.
pub fn note(text: &mut Text, scope: &Scope<'_>, code: &[u8]) {
    if !code.is_empty() {
        let thread = scope.thread.map_or(u64::MAX, |thread| thread.0.into());
        text.put([SEPARATOR]).hex(thread).put([SEPARATOR]).put(code).put([SEPARATOR]);
    }
}

/// The file and the code that each thread showed last.
#[derive(Default)]
pub struct Notes(HashMap<Vec<u8>, [Vec<u8>; 2]>);

impl Notes {
    /// Writes `text`, with each note turned into its code or into nothing.
    pub fn write(&mut self, output: &mut impl Write, text: &[u8]) -> io::Result<()> {
        let mut parts = text.split(|&byte| byte == SEPARATOR);
        while let Some(plain) = parts.next() {
            output.write_all(plain)?;
            if let [Some(thread), Some(file), Some(code)] = [(); 3].map(|()| parts.next())
                && self.0.get(thread).is_none_or(|last| *last != [file, code])
            {
                self.0.insert(thread.into(), [file.into(), code.into()]);
                output.write_all(code)?;
            }
        }
        Ok(())
    }
}
