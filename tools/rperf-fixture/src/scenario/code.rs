//! `[image]` sections: labels, layout and linking.

use rperf_flow::Address;

use super::words::{self, Cause, Labels, Words};
use super::{Fault, Section, x86};
use crate::recording::{Image, Placement, Symbol};

const MAX_SIZE: u64 = 16 << 20;
const DEFAULT_ADDRESS: u64 = 0x1000;
const PAGE_SIZE: u64 = 0x1000;
const INT3: u8 = 0xcc;
const WIDTHS: &[(&str, u32)] = &[("16", 16), ("32", 32), ("64", 64)];
const PLACEMENTS: &[(&str, Placement)] = &[
    ("root", Placement::Root),
    ("cache", Placement::Cache),
    ("missing", Placement::Missing),
    ("wrong-id", Placement::WrongBuildId),
];

/// A displacement to fill in once every label is known.
struct Fixup {
    line: usize,
    target: String,
    /// Where the instruction ends in the code.
    end: usize,
    size: usize,
}

struct Assembly {
    image: Image,
    bits: u32,
    fixups: Vec<Fixup>,
}

/// Assembles all images. They share their labels, so one can branch into another.
pub fn assemble(sections: &[&Section]) -> Result<(Vec<Image>, Labels), Fault> {
    let mut labels = Labels::new();
    let mut assemblies = Vec::new();
    for section in sections {
        let mut assembly = section.read_header(Assembly::new)?;
        for line in &section.lines {
            line.read(|text| {
                let statements = assembly.take_label(text, &mut labels)?;
                words::each_statement(statements, |words| assembly.statement(words, line.number))
            })?;
        }
        assemblies.push(assembly);
    }
    let images = assemblies.into_iter().map(|assembly| assembly.link(&labels)).collect::<Result<_, _>>()?;
    Ok((images, labels))
}

impl Assembly {
    fn new(header: &mut Words) -> Result<Self, Cause> {
        let address = header.number_option("at")?.unwrap_or(DEFAULT_ADDRESS);
        if address % PAGE_SIZE != 0 || address.checked_add(2 * MAX_SIZE).is_none() {
            return Err(format!("no image can start at {address:#x}: use the start of a page, and `org`"));
        }
        let bits = header.option("bits").map_or(Ok(64), |word| words::choice(word, WIDTHS))?;
        let placement = header.option("file").map(|word| words::choice(word, PLACEMENTS)).transpose()?;
        let build_id = header.option("build-id").map(words::hex_bytes).transpose()?;
        let build_id = build_id.map(|id| id.try_into().map_err(|_| "a build id has 20 bytes")).transpose()?;
        let is_mapped = !header.flag("unmapped");
        let path = header.word("a path")?;
        if !path.starts_with('/') || path[1..].split('/').any(|part| matches!(part, "" | "." | "..")) {
            return Err(format!("{path:?} is not a plain absolute path"));
        }
        let image = Image {
            is_64_bit: bits == 64,
            is_mapped,
            placement: placement.unwrap_or(Placement::Root),
            chosen_build_id: build_id,
            ..Image::new(path, Address(address))
        };
        Ok(Self { image, bits, fixups: Vec::new() })
    }

    /// Defines the label that opens `line`, if any, and returns the rest.
    fn take_label<'text>(&mut self, line: &'text str, labels: &mut Labels) -> Result<&'text str, Cause> {
        let Some((label, rest)) = line.split_once(':') else { return Ok(line) };
        let label = label.trim();
        let is_name = label.chars().all(|letter| letter.is_ascii_alphanumeric() || "_.$@".contains(letter));
        if !is_name || label.chars().next().is_none_or(|first| first.is_ascii_digit()) {
            return Err(format!("{label:?} cannot be a label"));
        }
        let address = self.image.end();
        if labels.insert(self.qualify(label), address).is_some() {
            return Err(format!("label {label:?} is defined twice"));
        }
        if !label.starts_with('.') {
            self.image.symbols.push(Symbol { name: label.to_owned(), address });
        }
        Ok(rest)
    }

    fn qualify(&self, label: &str) -> String {
        match self.image.symbols.last() {
            Some(function) if label.starts_with('.') => format!("{}{label}", function.name),
            _ => label.to_owned(),
        }
    }

    fn statement(&mut self, words: &mut Words, line: usize) -> Result<(), Cause> {
        match words.keyword("an instruction")?.as_str() {
            "bits" => self.bits = words.choice(WIDTHS)?,
            "bytes" => self.image.code.extend(words.bytes()?),
            "org" => {
                let (address, end) = (Address(words.number("an address")?), self.image.end());
                if address < end {
                    return Err(format!("the code has already reached {end:?}"));
                }
                let size = address.since(self.image.address).min(MAX_SIZE + 1);
                self.image.code.resize(size as usize, INT3);
            }
            mnemonic => {
                let instruction = x86::assemble(mnemonic, words, self.bits)?;
                self.image.code.extend(instruction.bytes);
                if let Some((target, size)) = instruction.target {
                    let end = self.image.code.len() + size;
                    self.image.code.resize(end, 0);
                    self.fixups.push(Fixup { line, target: self.qualify(target), end, size });
                }
            }
        }
        if self.image.code.len() as u64 > MAX_SIZE {
            return Err(format!("the image is larger than {MAX_SIZE} bytes"));
        }
        Ok(())
    }

    fn link(mut self, labels: &Labels) -> Result<Image, Fault> {
        for Fixup { line, target, end, size } in self.fixups {
            let address = words::address(&target, labels).map_err(|cause| Fault { line, cause })?;
            let distance = address.since(self.image.address.plus(end as u64)) as i64;
            if !matches!(distance >> (8 * size - 1), 0 | -1) {
                return Err(Fault { line, cause: format!("{target} is out of this branch's reach") });
            }
            self.image.code[end - size..end].copy_from_slice(&distance.to_le_bytes()[..size]);
        }
        Ok(self.image)
    }
}
