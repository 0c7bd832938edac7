//! Instructions as bytes and as text.

use iced_x86::{Decoder, DecoderOptions, Formatter, GasFormatter, Mnemonic, OpKind};
use rperf::flow::{Address, Instruction, InstructionSet, MapId};
use rperf::machine::{Machine, Symbol};
use rperf::{Format, Recording};

use super::arm;
use super::fields::Fields;
use super::scope::Scope;
use crate::text::Text;

const MAX_LENGTH: usize = 15;

/// What is known of some code's instruction set before its file is read.
#[derive(Clone, Copy, Debug, Default)]
pub enum Isa {
    /// As in perf, the class of the file alone tells 32 from 64-bit code.
    #[default]
    X86,
    /// With the set, if a trace has told it.
    Arm(Option<InstructionSet>),
}

impl Isa {
    /// That of a recording's machine, if its instructions can be shown.
    pub fn of(recording: &Recording) -> Option<Self> {
        match recording.perf_data().and_then(|data| data.features().arch.as_deref()).unwrap_or("x86") {
            _ if recording.trace().is_some_and(|trace| trace.format() == Format::CoreSight) => {
                Some(Self::Arm(None))
            }
            "x86_64" | "x86" | "i386" | "i486" | "i586" | "i686" => Some(Self::X86),
            other => (other == "aarch64" || other.starts_with("arm")).then_some(Self::Arm(None)),
        }
    }

    /// For code that a trace has shown in this set.
    pub fn traced(self, set: Option<InstructionSet>) -> Self {
        if let Self::Arm(_) = self { Self::Arm(set) } else { self }
    }

    fn set(self, is_64_bit: bool, is_thumb: impl FnOnce() -> bool) -> InstructionSet {
        match (self, is_64_bit) {
            (Self::X86, true) => InstructionSet::X86Bits64,
            (Self::X86, false) => InstructionSet::X86Bits32,
            (Self::Arm(Some(set)), _) => set,
            (Self::Arm(None), true) => InstructionSet::A64,
            (Self::Arm(None), false) if is_thumb() => InstructionSet::T32,
            (Self::Arm(None), false) => InstructionSet::A32,
        }
    }
}

/// An image's bytes from some address on.
#[derive(Clone, Copy)]
pub struct Code<'a> {
    pub bytes: &'a [u8],
    set: InstructionSet,
}

impl<'a> Code<'a> {
    /// At least one and at most `limit` bytes.
    pub fn read(scope: &Scope<'a>, isa: Isa, address: Address, limit: usize) -> Option<Self> {
        Self::in_map(scope.machine, scope.map(address).filter(|_| !address.is_none())?, isa, address, limit)
    }

    pub fn in_map(machine: &'a Machine, id: MapId, isa: Isa, address: Address, limit: usize) -> Option<Self> {
        let (map, image) = (machine.map(id), machine.image(machine.map(id).image));
        let rest = machine.code(id).ok()?.get(usize::try_from(address.since(map.start)).ok()?..)?;
        let bytes = &rest[..rest.len().min(limit)];
        let set = isa.set(image.is_64_bit().unwrap_or(true), || machine.is_thumb(id, address));
        (!bytes.is_empty()).then_some(Self { bytes, set })
    }

    /// The one instruction at `address`. A `traced_length` of 0 says that its length is not known.
    pub fn instruction(scope: &Scope<'a>, isa: Isa, address: Address, traced_length: u8) -> Option<Self> {
        let limit = if traced_length == 0 { MAX_LENGTH } else { traced_length.into() };
        let mut code = Self::read(scope, isa, address, limit)?;
        if traced_length == 0
            && let Some(first) = code.instructions().next()
        {
            code.bytes = &code.bytes[..first.length.into()];
        }
        Some(code)
    }

    /// `symbol` names the target of a direct branch.
    pub fn disassemble<'s>(
        self,
        text: &mut Text,
        address: Address,
        symbol: impl Fn(Address) -> Option<Symbol<'s>>,
    ) {
        match self.set {
            InstructionSet::A64 | InstructionSet::A32 | InstructionSet::T32 => {
                arm::disassemble(text, self.set, self.bytes, address)
            }
            _ => disassemble(text, self, address, symbol),
        }
    }

    pub fn instructions(self) -> impl Iterator<Item = Instruction> {
        self.set.instructions(self.bytes)
    }
}

/// The fields `insnlen`, `insn` and `disasm`.
pub fn write(
    text: &mut Text,
    scope: &Scope<'_>,
    fields: Fields,
    isa: Isa,
    address: Address,
    traced_length: u8,
) {
    let code = Code::instruction(scope, isa, address, traced_length);
    if fields.contains(Fields::INSNLEN) {
        text.put(" ilen: ").unsigned(code.map_or(traced_length.into(), |code| code.bytes.len() as u64), 0);
    }
    let Some(code) = code else { return };
    if fields.contains(Fields::INSN) {
        text.put(" insn: ").hex_bytes(code.bytes);
    }
    if fields.contains(Fields::DISASM) {
        code.disassemble(text.put("\t\t"), address, |target| scope.symbol(target));
    }
}

/// AT&T syntax, spaced as by Capstone, which perf uses. The target of a direct branch is shown as a symbol.
fn disassemble<'s>(
    text: &mut Text,
    code: Code<'_>,
    address: Address,
    symbol: impl Fn(Address) -> Option<Symbol<'s>>,
) {
    let bits = if code.set == InstructionSet::X86Bits64 { 64 } else { 32 };
    let decoded = Decoder::with_ip(bits, code.bytes, address.0, DecoderOptions::NO_INVALID_CHECK).decode();
    if decoded.is_invalid() {
        text.hex_bytes(code.bytes);
        return;
    }
    let (mut formatter, mut words) = (GasFormatter::new(), String::new());
    let options = formatter.options_mut();
    let is_setcc = (Mnemonic::Seta..=Mnemonic::Sets).contains(&decoded.mnemonic());
    options.set_gas_show_mnemonic_size_suffix(!is_setcc && decoded.mnemonic() != Mnemonic::Leave);
    options.set_signed_immediate_operands(is_signed(&decoded));
    options.set_show_useless_prefixes(decoded.mnemonic() == Mnemonic::Nop);
    options.set_space_after_operand_separator(true);
    options.set_gas_space_after_memory_operand_comma(true);
    options.set_rip_relative_addresses(true);
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    formatter.format_mnemonic(&decoded, &mut words);
    words.push(' ');

    let is_direct =
        matches!(decoded.op0_kind(), OpKind::NearBranch16 | OpKind::NearBranch32 | OpKind::NearBranch64);
    let target = Address(decoded.near_branch_target());
    if let Some(symbol) = is_direct.then(|| symbol(target)).flatten() {
        text.put(words).put(symbol.name).put("+0x").hex(target.since(symbol.start));
    } else {
        formatter.format_all_operands(&decoded, &mut words);
        text.put(words);
    }
}

/// Whether its constant is sign-extended, and is a number rather than a pattern of bits.
fn is_signed(decoded: &iced_x86::Instruction) -> bool {
    use OpKind::{Immediate8to16, Immediate8to32, Immediate8to64, Immediate32to64};
    let is_extended =
        |kind| matches!(kind, Immediate8to16 | Immediate8to32 | Immediate8to64 | Immediate32to64);
    let is_pattern =
        matches!(decoded.mnemonic(), Mnemonic::And | Mnemonic::Or | Mnemonic::Xor | Mnemonic::Mov);
    !is_pattern && decoded.op_kinds().any(is_extended)
}
