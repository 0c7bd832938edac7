//! The loose .ini files of a snapshot.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rperf_machine::{ImageSearch, Problem};

/// Real ones have a few kilobytes.
const LARGEST: u64 = 1 << 20;

/// One `[name]` and its entries. A key may repeat.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Section {
    /// In lower case.
    pub name: String,
    pub entries: Vec<(String, String)>,
}

impl Section {
    /// The first value of a key, whatever its letter case and whatever follows it in parentheses.
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        let is_key = |found: &str| found.split('(').next().unwrap_or(found).trim().eq_ignore_ascii_case(key);
        self.entries.iter().find(|(found, _)| is_key(found)).map(|(_, value)| value.as_str())
    }

    /// The value of a key as a decimal number, or as a hexadecimal one after `0x`.
    pub(super) fn number(&self, key: &str) -> Result<Option<u64>, String> {
        let parse = |text: &str| {
            let number = match text.to_ascii_lowercase().strip_prefix("0x") {
                Some(digits) => u64::from_str_radix(digits, 16),
                None => text.parse(),
            };
            number.map_err(|_| format!("{key} in [{}] is not a number: {text}", self.name))
        };
        self.get(key).map(parse).transpose()
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Ini {
    pub sections: Vec<Section>,
}

/// Fails for anything but a regular file, as opening a pipe or a device could wait for ever.
pub(super) fn open(search: &ImageSearch, path: &Path) -> io::Result<File> {
    // A fixture warns of a file that its snapshot lacked in the same words.
    let absent = |problem| if problem == Problem::NotBundled { Problem::Absent } else { problem };
    search.open_file(path).map_err(|problem| io::Error::other(absent(problem)))
}

impl Ini {
    pub(super) fn read(search: &ImageSearch, path: &Path) -> io::Result<Self> {
        let file = open(search, path)?;
        if file.metadata()?.len() > LARGEST {
            return Err(io::Error::other(format!(
                "larger than the {LARGEST} bytes that an .ini file may have"
            )));
        }
        let mut bytes = Vec::new();
        file.take(LARGEST).read_to_end(&mut bytes)?;
        Ok(Self::parse(&String::from_utf8_lossy(&bytes)))
    }

    fn parse(text: &str) -> Self {
        let mut sections = Vec::<Section>::new();
        for line in text.trim_start_matches('\u{feff}').split(['\r', '\n']) {
            let line = line.split([';', '#']).next().unwrap_or(line).trim();
            if let Some(name) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
                sections.push(Section { name: name.trim().to_ascii_lowercase(), entries: Vec::new() });
            } else if let Some((section, (key, value))) = sections.last_mut().zip(line.split_once('=')) {
                section
                    .entries
                    .push((key.trim().to_owned(), value.trim().trim_matches(['"', '\'']).to_owned()));
            }
        }
        Self { sections }
    }

    /// The first section of this name, or an empty one.
    pub(super) fn section(&self, name: &str) -> &Section {
        static EMPTY: Section = Section { name: String::new(), entries: Vec::new() };
        self.sections.iter().find(|section| section.name.eq_ignore_ascii_case(name)).unwrap_or(&EMPTY)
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
        assert_eq!(ini.section("regs").get("name"), Some("a b"));
        assert_eq!(ini.section("regs").number("TRCIDR"), Ok(None));
        assert_eq!(ini.section("regs").number("name"), Err("name in [regs] is not a number: a b".into()));
    }
}
