//! The call frame information in one `.eh_frame` or `.debug_frame` section.

use std::ops::Range;
use std::sync::Arc;
use std::{fmt, iter};

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, RegisterRule, SectionId, UnwindContext,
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
    /// Each function's start, and the place of its entry. Static programs have no such index of their own.
    functions: Vec<(ElfAddress, usize)>,
    /// Procedure linkage tables, which some linkers do not describe.
    stubs: Vec<Range<ElfAddress>>,
}

/// Opcodes from 0x2d up mean other things on AArch64.
fn vendor(sections: &Sections<'_>) -> Vendor {
    if sections.elf.machine == EM_AARCH64 { Vendor::AArch64 } else { Vendor::Default }
}

impl EhTable {
    pub fn read(file: &Arc<Contents>) -> Option<Self> {
        let sections = Sections::new(file)?;
        let mut section = EhFrame::from(sections.get(SectionId::EhFrame).ok()?);
        section.set_address_size(8);
        section.set_vendor(vendor(&sections));
        Some(Self::new(section, &sections))
    }
}

impl DebugTable {
    pub fn read(file: &Arc<Contents>) -> Option<Self> {
        let sections = Sections::new(file)?;
        let mut section = DebugFrame::from(sections.get(SectionId::DebugFrame).ok()?);
        section.set_address_size(8);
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
            // A linker leaves the entries of discarded functions at address zero.
            (entry.initial_address() != 0 && entry.len() != 0)
                .then(|| (ElfAddress(entry.initial_address()), entry.offset()))
        });
        let mut functions: Vec<_> = functions.collect();
        functions.sort();
        let stubs = [".plt", ".plt.sec", ".plt.got", ".iplt"].into_iter().filter_map(|name| {
            let stubs = file.elf.section(name)?;
            Some(ElfAddress(stubs.address)..ElfAddress(stubs.address).plus(stubs.size))
        });
        Self { stubs: stubs.collect(), section, bases, functions }
    }

    pub(super) fn is_stub(&self, address: ElfAddress) -> bool {
        self.stubs.iter().any(|stubs| stubs.contains(&address))
    }

    pub(super) fn rule(&self, address: ElfAddress, context: &mut UnwindContext<usize>) -> Option<Rule> {
        let (section, bases) = (&self.section, &self.bases);
        let &(_, at) =
            self.functions[..self.functions.partition_point(|&(start, _)| start <= address)].last()?;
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
