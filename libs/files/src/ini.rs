//! Text files with `[section]` and `key = value` lines.
//!
//! Line ends, a BOM, empty lines, spaces, quotes around a value and the letter case of names do not matter.
//! `#` and `;` start comments. Errors are messages that name the line.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};

const LARGEST: u64 = 64 << 20;

/// One `key = value` line.
#[derive(Clone, Debug, Default)]
pub struct Entry {
    /// Its number in the file, from 1.
    pub line: usize,
    /// With one space between words. Empty if the line has no `=`.
    pub key: String,
    /// As it is written.
    pub value: String,
}

impl Entry {
    /// Whether it has this key. Arm's tools put a note in parentheses after a register's name.
    fn has_key(&self, key: &str) -> bool {
        self.key.split('(').next().is_some_and(|own| own.trim_end().eq_ignore_ascii_case(key))
    }

    /// A message about this line.
    pub fn problem(&self, cause: impl fmt::Display) -> String {
        format!("line {}: {cause}", self.line)
    }

    /// The value as a decimal number, or as a hexadecimal one after `0x`.
    ///
    /// # Errors
    /// If it is neither, or too large.
    pub fn number<T: TryFrom<u64>>(&self) -> Result<T, String> {
        let number = match self.value.to_ascii_lowercase().strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => self.value.parse(),
        };
        let number = number.ok().and_then(|number| number.try_into().ok());
        number.ok_or_else(|| self.problem(format_args!("{:?} is no number that fits", self.value)))
    }

    /// What the value stands for among `choices`, whatever its letter case.
    ///
    /// # Errors
    /// If it is none of them.
    pub fn choice<T: Clone>(&self, choices: &[(&str, T)]) -> Result<T, String> {
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&self.value));
        found.map(|(_, choice)| choice.clone()).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            self.problem(format_args!("{:?} is none of {}", self.value, names.join(", ")))
        })
    }
}

/// A `[name]` and the lines below it.
#[derive(Clone, Debug, Default)]
pub struct Section {
    /// The number of its first line.
    pub line: usize,
    /// In lower case. Empty for the lines before the first section.
    pub name: String,
    /// Its lines.
    pub entries: Vec<Entry>,
}

impl Section {
    /// The first entry with this key.
    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.has_key(key))
    }

    /// The value of that entry.
    pub fn value(&self, key: &str) -> Option<&str> {
        self.get(key).map(|entry| entry.value.as_str())
    }

    /// That value as a [number](Entry::number).
    ///
    /// # Errors
    /// If it is there, and none.
    pub fn number<T: TryFrom<u64>>(&self, key: &str) -> Result<Option<T>, String> {
        self.get(key).map(Entry::number).transpose()
    }

    /// Like [`Self::get`], for one that must be there.
    ///
    /// # Errors
    /// If it is not.
    pub fn need(&self, key: &str) -> Result<&Entry, String> {
        self.get(key).ok_or_else(|| format!("line {}: [{}] lacks `{key}`", self.line, self.name))
    }

    /// The keys and values of the lines that have both.
    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> + Clone {
        let entries = self.entries.iter().filter(|entry| !entry.key.is_empty());
        entries.map(|entry| (entry.key.as_str(), entry.value.as_str()))
    }

    /// Checks that it has no other keys than these, and none twice.
    ///
    /// # Errors
    /// If it has.
    pub fn allow(&self, keys: &[&str]) -> Result<(), String> {
        self.entries.iter().try_for_each(|entry| match keys.iter().find(|key| entry.has_key(key)) {
            None if entry.key.is_empty() => Err(entry.problem("expected `key = value`")),
            None => Err(entry.problem(format_args!("unknown key {:?}", entry.key))),
            Some(key) if self.need(key)?.line != entry.line => {
                Err(entry.problem(format_args!("`{key}` is given twice")))
            }
            Some(_) => Ok(()),
        })
    }
}

/// A whole file.
#[derive(Clone, Debug)]
pub struct Ini {
    /// In order. The first has no name.
    pub sections: Vec<Section>,
}

impl Ini {
    /// Reads a regular file.
    ///
    /// # Errors
    /// If that fails, or it is larger than 64 MiB.
    pub fn read(file: File) -> io::Result<Self> {
        if file.metadata()?.len() > LARGEST {
            return Err(io::Error::other(format!("larger than the {LARGEST} bytes that it may have")));
        }
        let mut bytes = Vec::new();
        file.take(LARGEST).read_to_end(&mut bytes)?;
        Ok(Self::parse(&String::from_utf8_lossy(&bytes)))
    }

    /// Refuses nothing, so that a reader can tell a newer format from damage whatever its syntax.
    pub fn parse(text: &str) -> Self {
        let spell = |key: &str| key.split_whitespace().collect::<Vec<_>>().join(" ");
        let (mut sections, mut open) = (Vec::new(), Section::default());
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        for (text, line) in text.split(['\n', '\r']).zip(1..) {
            let text = text.split(['#', ';']).next().unwrap_or(text).trim();
            if let Some(name) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
                let next = Section { line, name: spell(name).to_ascii_lowercase(), entries: Vec::new() };
                sections.push(std::mem::replace(&mut open, next));
            } else if !text.is_empty() {
                let (key, value) = text.split_once('=').unwrap_or(("", text));
                let value = value.trim().trim_matches(['"', '\'']).to_owned();
                open.entries.push(Entry { line, key: spell(key), value });
            }
        }
        sections.push(open);
        Self { sections }
    }

    /// The sections of this name.
    pub fn all(&self, name: &str) -> impl Iterator<Item = &Section> {
        self.sections.iter().filter(move |section| section.name.eq_ignore_ascii_case(name))
    }

    /// The first section of this name, or an empty one.
    pub fn section(&self, name: &str) -> &Section {
        static EMPTY: Section = Section { line: 0, name: String::new(), entries: Vec::new() };
        self.all(name).next().unwrap_or(&EMPTY)
    }

    /// The first section of this name.
    ///
    /// # Errors
    /// If there is none.
    pub fn need(&self, name: &str) -> Result<&Section, String> {
        self.all(name).next().ok_or_else(|| format!("it has no section [{name}]"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_spelling_gives_the_same_values() {
        let ini = Ini::parse(
            "\u{feff}[ Regs ]\r\n; note\r\n\r\n  trcidr0 (0x078) = 0X2A # why\r\nName = \"a b\"\r\n#name=c",
        );
        assert_eq!(ini.section("regs").number("TRCIDR0"), Ok(Some(42)));
        assert_eq!(ini.section("regs").value("name"), Some("a b"));
        assert_eq!(ini.section("regs").number::<u8>("TRCIDR"), Ok(None));
        assert_eq!(
            ini.section("regs").number::<u8>("name"),
            Err("line 5: \"a b\" is no number that fits".into())
        );
    }
}
