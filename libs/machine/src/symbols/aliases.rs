//! The choice among symbols that cover the same bytes. Between equally true names, it is perf's.

use std::cmp::{Ordering, Reverse};

use object::elf;
use rperf_flow::FileOffset;

use super::{Entry, Spelling, Symbols};
use crate::elf::ElfSymbol;

/// From the least wanted to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Binding {
    Weak,
    Local,
    #[default]
    Global,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Traits {
    pub has_size: bool,
    /// Nothing says that it is a function or an object.
    pub is_label: bool,
    /// It tells where a section starts or ends.
    pub is_marker: bool,
    pub is_ifunc: bool,
    /// It names no place, and is only found by its name.
    pub is_hidden: bool,
    binding: Binding,
}

impl Traits {
    pub fn of(symbol: &ElfSymbol, name: &[u8]) -> Self {
        let binding = match symbol.binding {
            elf::STB_WEAK => Binding::Weak,
            elf::STB_GLOBAL => Binding::Global,
            _ => Binding::Local,
        };
        let (has_size, is_label) = (symbol.size > 0, symbol.kind == elf::STT_NOTYPE);
        let is_marker = is_label && !has_size && is_marker(name);
        let is_ifunc = symbol.kind == elf::STT_GNU_IFUNC;
        Self { has_size, is_label, is_marker, is_ifunc, is_hidden: false, binding }
    }

    /// Those of a line in kallsyms.
    pub fn listed(name: &[u8]) -> Self {
        Self { is_label: true, is_marker: is_marker(name), ..Self::default() }
    }

    pub fn function() -> Self {
        Self { has_size: true, ..Self::default() }
    }
}

/// Whether a name is of the sort that linker scripts define.
fn is_marker(name: &[u8]) -> bool {
    const PLAIN: [&[u8]; 7] =
        [b"_text", b"_stext", b"_etext", b"_sinittext", b"_einittext", b"_sdata", b"_edata"];
    let is_bound = |rest: &[u8]| {
        [&b"start_"[..], b"stop_", b"end_"].iter().any(|prefix| rest.starts_with(prefix))
            || [&b"_start"[..], b"_begin", b"_end"].iter().any(|suffix| rest.ends_with(suffix))
    };
    name.strip_prefix(b"__").is_some_and(is_bound) || PLAIN.contains(&name)
}

impl Symbols {
    pub fn binding_at(&self, offset: FileOffset) -> Option<u8> {
        let binding = match self.at(offset)?.traits.binding {
            Binding::Weak => elf::STB_WEAK,
            Binding::Local => elf::STB_LOCAL,
            Binding::Global => elf::STB_GLOBAL,
        };
        Some(binding.0)
    }

    /// The greater symbol is the better name. Those without a size are equal, so that the last one is shown.
    pub(super) fn compare(&self, one: &Entry, other: &Entry) -> Ordering {
        let kind = |Entry { traits, spelling, .. }: &Entry| {
            (*spelling == Spelling::Stub, traits.has_size, !traits.is_label)
        };
        let order = kind(one).cmp(&kind(other));
        if order.is_ne() || !one.traits.has_size {
            return order;
        }
        let plainness = |entry| {
            let name = self.spell(entry, None);
            // Older kernels give each system call a second name.
            let is_second_name = name.starts_with(b"SyS") || name.starts_with(b"compat_SyS");
            (Reverse(name.iter().take_while(|&&byte| byte == b'_').count()), name.len(), !is_second_name)
        };
        // Most ties are one symbol from two tables, and need no demangling.
        let is_same = self.raw_name(one) == self.raw_name(other);
        let by_name = || if is_same { Ordering::Equal } else { plainness(one).cmp(&plainness(other)) };
        one.traits.binding.cmp(&other.traits.binding).then_with(by_name).then(other.number.cmp(&one.number))
    }
}
