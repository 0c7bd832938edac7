//! The source lines and inlined functions of some places in an image, which a fixture keeps in place of DWARF.
//!
//! ```text
//! =/src/app.c         texts, which are numbered from 0
//! =helper
//! 1040 0:12 1@0:30    from this offset on: line 12 of text 0, in text 1, inlined at line 30
//! 1058 -              from here on, nothing is known
//! ```

use std::fmt::Write;

use rustc_hash::FxHashMap;

use super::{Inlined, SourceLine};
use crate::text::printable;

/// An instruction is shorter, so an offset that lies further from the one before starts another run of code.
const REACH: u64 = 16;

/// What is known of one place.
pub(crate) type Answer = (Option<SourceLine>, Vec<Inlined>);

#[derive(Debug)]
pub(crate) struct LineTable {
    texts: Vec<Box<str>>,
    /// By offset. The rest of a row is parsed when it is asked for.
    rows: Vec<(u64, Box<str>)>,
}

impl LineTable {
    /// As in a list of symbols, a line that cannot be read is passed over.
    pub fn parse(file: &[u8]) -> Self {
        let (mut texts, mut rows) = (Vec::new(), Vec::new());
        for line in String::from_utf8_lossy(file).trim_start_matches('\u{feff}').lines() {
            if let Some(text) = line.strip_prefix('=') {
                texts.push(printable(text.as_bytes()));
            } else if let Some((offset, rest)) = line.trim().split_once(char::is_whitespace) {
                rows.extend(u64::from_str_radix(offset, 16).map(|offset| (offset, rest.into())));
            }
        }
        rows.sort();
        Self { texts, rows }
    }

    pub fn at(&self, offset: u64) -> Option<Answer> {
        let (_, row) = self.rows[..self.rows.partition_point(|&(start, _)| start <= offset)].last()?;
        let text = |number: &str| self.texts.get(number.parse::<usize>().ok()?);
        let line = |word: &str| {
            let (file, number) = word.split_once(':')?;
            Some(SourceLine::new(text(file)?.as_bytes(), number.parse().ok()?))
        };
        let inlined = |word: &str| {
            let (name, called_at) = word.split_once('@')?;
            Some(Inlined { name: text(name)?.clone(), called_at: line(called_at) })
        };
        let mut words = row.split_whitespace();
        Some((line(words.next()?), words.filter_map(inlined).collect()))
    }

    /// The table of `offsets`, which must rise. `None` if nothing is known of any.
    pub fn write(offsets: &[u64], answer: impl Fn(u64) -> Answer) -> Option<String> {
        const UNKNOWN: &str = "-";
        let (mut table, mut numbers) = (String::new(), FxHashMap::default());
        let (mut rows, mut last) = (Vec::new(), UNKNOWN.to_owned());
        let mut number = |text: Box<str>| {
            let next = numbers.len();
            *numbers.entry(text).or_insert_with_key(|text| {
                table.extend(["=", text, "\n"]);
                next
            })
        };
        for (index, &offset) in offsets.iter().enumerate() {
            let (line, inlined) = answer(offset);
            let frames = inlined.into_iter().map(|frame| (Some(frame.name), frame.called_at));
            let words = [(None, line)].into_iter().chain(frames).map(|(name, line)| {
                let name = name.map_or_else(String::new, |name| format!("{}@", number(name)));
                name + &line.map_or(UNKNOWN.into(), |line| format!("{}:{}", number(line.file()), line.number))
            });
            let row = words.collect::<Vec<_>>().join(" ");
            let end = offset.saturating_add(REACH);
            let gap =
                offsets.get(index + 1).is_none_or(|&next| next > end).then(|| (end, UNKNOWN.to_owned()));
            for (start, row) in [(offset, row)].into_iter().chain(gap) {
                if row != last {
                    last.clone_from(&row);
                    rows.push((start, row));
                }
            }
        }
        rows.iter().try_for_each(|(start, row)| writeln!(table, "{start:x} {row}")).ok()?;
        (!rows.is_empty()).then_some(table)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_come_back_and_do_not_reach_over_a_gap() {
        let line = |number| Some(SourceLine::new(b"/my src/a.c", number));
        let answer = |offset| match offset {
            0x10 | 0x14 => (line(3), Vec::new()),
            0x18 => (line(9), vec![Inlined { name: "f(a b)".into(), called_at: line(4) }]),
            0x80 => (None, vec![Inlined { name: "g".into(), called_at: None }]),
            _ => (None, Vec::new()),
        };
        let text = LineTable::write(&[0x10, 0x14, 0x18, 0x80], answer).unwrap();
        assert_eq!(text, "=/my src/a.c\n=f(a b)\n=g\n10 0:3\n18 0:9 1@0:4\n28 -\n80 - 2@-\n90 -\n");
        let table = LineTable::parse(text.replace('\n', "\r\n").as_bytes());
        for offset in [0, 0x10, 0x14, 0x18, 0x40, 0x80, 0x1000] {
            assert_eq!(table.at(offset).unwrap_or_default(), answer(offset));
        }
        assert_eq!(LineTable::write(&[1, 2], answer), None);
    }
}
