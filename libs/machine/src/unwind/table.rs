//! The call frame information in one `.eh_frame` or `.debug_frame` section.

use std::ops::Range;
use std::sync::Arc;
use std::{fmt, iter};

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, Pointer, RegisterRule, SectionId, UnwindContext,
    UnwindSection, Vendor,
};
use object::elf::EM_AARCH64;
use rperf_flow::ElfAddress;

use super::registers::Registers;
use super::rule::{Formula, Recovery, Rule};
use crate::image::Contents;
use crate::source::{Reader, Sections};

pub(crate) type EhTable = Table<EhFrame<Reader>>;
pub(crate) type DebugTable = Table<DebugFrame<Reader>>;

pub(crate) struct Table<S> {
    section: S,
    bases: BaseAddresses,
    /// By address. Static programs have no such index of their own.
    functions: Vec<Function>,
    /// Procedure linkage tables, which some linkers do not describe.
    stubs: Vec<Range<ElfAddress>>,
    /// Whether the same file has a `.debug_frame`, so that no other need be searched for.
    pub(super) has_debug_frame: bool,
}

/// What one frame description entry (FDE) covers.
struct Function {
    code: Range<ElfAddress>,
    /// The place of the entry in its section.
    entry: usize,
    lsda: Option<ElfAddress>,
}

/// Opcodes from 0x2d up mean other things on AArch64.
fn vendor(sections: &Sections<'_>) -> Vendor {
    if sections.elf.machine == EM_AARCH64 { Vendor::AArch64 } else { Vendor::Default }
}

impl EhTable {
    pub fn read(file: &Arc<Contents>) -> Option<Self> {
        let sections = Sections::new(file)?;
        let mut section = EhFrame::from(sections.get(SectionId::EhFrame).ok()?);
        section.set_address_size(sections.elf.address_size());
        section.set_vendor(vendor(&sections));
        Some(Self::new(section, &sections))
    }

    /// Whether it has room for entries, and yet starts with the mark that ends them.
    pub(super) fn is_wiped(&self) -> bool {
        let bytes = gimli::Section::reader(&self.section).bytes();
        bytes.len() > 4 && bytes.starts_with(&[0; 4])
    }
}

impl DebugTable {
    pub fn read(file: &Arc<Contents>) -> Option<Self> {
        let sections = Sections::new(file)?;
        let mut section = DebugFrame::from(sections.get(SectionId::DebugFrame).ok()?);
        section.set_address_size(sections.elf.address_size());
        section.set_vendor(vendor(&sections));
        Some(Self::new(section, &sections)).filter(|table| !table.functions.is_empty())
    }
}

impl<S: UnwindSection<Reader>> Table<S> {
    fn new(section: S, file: &Sections<'_>) -> Self {
        let start = |name| file.elf.section(name).map_or(0, |section| section.address);
        let bases = BaseAddresses::default().set_eh_frame(start(".eh_frame")).set_text(start(".text"));
        let mut entries = section.entries(&bases);
        let functions = iter::from_fn(|| entries.next().ok()?).filter_map(|entry| {
            let CieOrFde::Fde(entry) = entry else { return None };
            let entry = entry.parse(S::cie_from_offset).ok()?;
            let code = ElfAddress(entry.initial_address())..ElfAddress(entry.end_address());
            let lsda = match entry.lsda() {
                Some(Pointer::Direct(address)) if address != 0 => Some(ElfAddress(address)),
                _ => None,
            };
            // A linker leaves the entries of discarded functions at address zero.
            (code.start.0 != 0 && !code.is_empty()).then(|| Function { code, entry: entry.offset(), lsda })
        });
        let mut functions: Vec<_> = functions.collect();
        functions.sort_by_key(|function| function.code.start);
        let stubs =
            file.elf.stub_sections().map(|it| ElfAddress(it.address)..ElfAddress(it.address).plus(it.size));
        let has_debug_frame = file.elf.section(".debug_frame").is_some();
        Self { stubs: stubs.collect(), section, bases, functions, has_debug_frame }
    }

    fn function(&self, address: ElfAddress) -> Option<&Function> {
        let started = self.functions.partition_point(|function| function.code.start <= address);
        self.functions[..started].last().filter(|function| address < function.code.end)
    }

    /// The code that the entry for `address` covers.
    pub(super) fn extent(&self, address: ElfAddress) -> Option<Range<ElfAddress>> {
        Some(self.function(address)?.code.clone())
    }

    /// The code of each function that has language-specific data, and the address of that.
    pub(super) fn lsdas(&self) -> impl Iterator<Item = (Range<ElfAddress>, ElfAddress)> {
        self.functions.iter().filter_map(|function| Some((function.code.clone(), function.lsda?)))
    }

    pub(super) fn is_stub(&self, address: ElfAddress) -> bool {
        self.stubs.iter().any(|stubs| stubs.contains(&address))
    }

    pub(super) fn rule(&self, address: ElfAddress, context: &mut UnwindContext<usize>) -> Option<Rule> {
        let (section, bases) = (&self.section, &self.bases);
        let at = self.function(address)?.entry;
        let entry = section.fde_from_offset(bases, at.into(), S::cie_from_offset).ok()?;
        let row = entry.unwind_info_for_address(section, bases, context, address.0).ok()?;
        let formula = |expression: gimli::UnwindExpression<usize>| {
            Some(Formula::Expression(expression.get(section).ok()?, entry.cie().encoding()))
        };
        let base = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => Formula::Register(register.0, offset),
            CfaRule::Expression(expression) => formula(expression)?,
        };
        let changed = row.registers().filter(|(register, _)| register.0 < Registers::COUNT);
        let changed = changed.filter_map(|(register, rule)| {
            let recovery = match *rule {
                RegisterRule::SameValue => return None,
                RegisterRule::Offset(distance) => Some(Recovery::At(Formula::Base(distance))),
                RegisterRule::ValOffset(distance) => Some(Recovery::Is(Formula::Base(distance))),
                RegisterRule::Register(other) => Some(Recovery::Is(Formula::Register(other.0, 0))),
                RegisterRule::Expression(expression) => formula(expression).map(Recovery::At),
                RegisterRule::ValExpression(expression) => formula(expression).map(Recovery::Is),
                _ => None,
            };
            Some((register.0, recovery.unwrap_or(Recovery::Lost)))
        });
        Some(Rule {
            base,
            changed: changed.collect(),
            returns_by: entry.cie().return_address_register().0,
            is_signal: entry.is_signal_trampoline(),
        })
    }
}

impl<S> fmt::Debug for Table<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").finish_non_exhaustive()
    }
}
