//! `[image]` sections: labels, layout and linking.

use rperf_flow::{Address, InstructionSet};

use super::words::{self, Cause, Labels, Words};
use super::{Fault, Section, arm, x86};
use crate::recording::{Image, Placement, Role, Symbol};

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

pub struct Instruction<'text> {
    pub bytes: Vec<u8>,
    /// A direct branch's target, and the field for the distance to it, which is still zero.
    pub target: Option<(&'text str, Field)>,
}

/// Bits of an instruction that hold a signed distance.
#[derive(Clone, Copy)]
pub struct Field {
    /// Its lowest bit, with the instruction read as a little-endian number.
    pub position: u32,
    pub width: u32,
    /// The distance counts from this many bytes after the instruction's start, in units of `1 << scale` bytes.
    pub origin: u64,
    pub scale: u32,
}

/// A displacement to fill in once every label is known.
struct Fixup {
    line: usize,
    target: String,
    /// Where the instruction starts in the code.
    start: usize,
    field: Field,
}

struct Assembly {
    image: Image,
    bits: u32,
    /// Without one, the code is x86.
    arm_set: Option<InstructionSet>,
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
                let statements = assembly.strip_label(text, &mut labels)?;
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
        let arm_set = header.option("isa").map(|word| words::choice(word, arm::SETS)).transpose()?;
        let placement = header.option("file").map(|word| words::choice(word, PLACEMENTS)).transpose()?;
        let build_id = header.option("build-id").map(words::hex_bytes).transpose()?;
        let build_id = build_id.map(|id| id.try_into().map_err(|_| "a build id has 20 bytes")).transpose()?;
        let role = if header.flag("kernel") {
            Role::Kernel { linked: Address(header.number_option("linked")?.unwrap_or(address)) }
        } else {
            let mut roles = [("module", Role::Module), ("jit", Role::Jit)].into_iter();
            roles.find(|(name, _)| header.flag(name)).map_or(Role::Program, |(_, role)| role)
        };
        let is_mapped = !header.flag("unmapped") && role == Role::Program;
        let path = header.word("a path")?;
        if !path.starts_with('/') || path[1..].split('/').any(|part| matches!(part, "" | "." | "..")) {
            return Err(format!("{path:?} is not a plain absolute path"));
        }
        let image = Image {
            is_64_bit: arm_set.map_or(bits == 64, |set| set == InstructionSet::A64),
            is_arm: arm_set.is_some(),
            role,
            is_mapped,
            placement: placement.unwrap_or(Placement::Root),
            chosen_build_id: build_id,
            ..Image::new(path, Address(address))
        };
        Ok(Self { image, bits, arm_set, fixups: Vec::new() })
    }

    /// Defines the label that opens `line`, if any, and returns the rest.
    fn strip_label<'text>(&mut self, line: &'text str, labels: &mut Labels) -> Result<&'text str, Cause> {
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
            "isa" if self.image.is_arm => self.arm_set = Some(words.choice(arm::SETS)?),
            "bytes" => self.image.code.extend(words.bytes()?),
            "org" => {
                let (address, end) = (Address(words.number("an address")?), self.image.end());
                if address < end {
                    return Err(format!("the code has already reached {end:?}"));
                }
                let size = address.since(self.image.address).min(MAX_SIZE + 1);
                self.image.code.resize(size as usize, if self.image.is_arm { 0 } else { INT3 });
            }
            mnemonic => {
                let instruction = match self.arm_set {
                    Some(set) => arm::assemble(mnemonic, words, set)?,
                    None => x86::assemble(mnemonic, words, self.bits)?,
                };
                if let Some((target, field)) = instruction.target {
                    let start = self.image.code.len();
                    self.fixups.push(Fixup { line, target: self.qualify(target), start, field });
                }
                self.image.code.extend(instruction.bytes);
            }
        }
        if self.image.code.len() as u64 > MAX_SIZE {
            return Err(format!("the image is larger than {MAX_SIZE} bytes"));
        }
        Ok(())
    }

    fn link(mut self, labels: &Labels) -> Result<Image, Fault> {
        for Fixup { line, target, start, field } in self.fixups {
            let address = words::address(&target, labels).map_err(|cause| Fault { line, cause })?;
            let distance = address.since(self.image.address.plus(start as u64 + field.origin)) as i64;
            let units = distance >> field.scale;
            if !matches!(units >> (field.width - 1), 0 | -1) || units << field.scale != distance {
                return Err(Fault { line, cause: format!("{target} is out of this branch's reach") });
            }
            let bits = (units & ((1 << field.width) - 1)) << field.position;
            self.image.code[start..]
                .iter_mut()
                .zip(bits.to_le_bytes())
                .for_each(|(byte, bits)| *byte |= bits);
            if self.image.role == Role::Module && field.width == 32 && self.image.code_from(address).is_none()
            {
                self.image.imports.push((start + field.origin as usize, target));
            }
        }
        Ok(self.image)
    }
}
