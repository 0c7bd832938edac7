//! perf's choice among symbols that start at one address.

use std::cmp::{Ordering, Reverse};

use object::elf;
use rperf_flow::FileOffset;

use super::Symbols;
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
    is_label: bool,
    binding: Binding,
    is_ifunc: bool,
    replaced_ifunc: bool,
}

impl Traits {
    pub fn of(symbol: &ElfSymbol) -> Self {
        let binding = match symbol.binding {
            elf::STB_WEAK => Binding::Weak,
            elf::STB_GLOBAL => Binding::Global,
            _ => Binding::Local,
        };
        let (is_label, is_ifunc) = (symbol.kind == elf::STT_NOTYPE, symbol.kind == elf::STT_GNU_IFUNC);
        Self { is_label, binding, is_ifunc, replaced_ifunc: false }
    }

    /// Whether the symbol names the resolver of an indirect function.
    pub fn names_resolver(self) -> bool {
        self.is_ifunc || self.replaced_ifunc
    }
}

impl Symbols {
    pub fn binding_at(&self, offset: FileOffset) -> Option<u8> {
        let binding = match self.tree.entry(self.tree.find(offset.0)?).value.traits.binding {
            Binding::Weak => elf::STB_WEAK,
            Binding::Local => elf::STB_LOCAL,
            Binding::Global => elf::STB_GLOBAL,
        };
        Some(binding.0)
    }

    /// Leaves one symbol at each address.
    pub(super) fn drop_aliases(&mut self) {
        let mut nodes = self.tree.in_order().into_iter();
        let Some(mut kept) = nodes.next() else { return };
        for mut other in nodes {
            if self.tree.entry(kept).start != self.tree.entry(other).start {
                kept = other;
                continue;
            }
            if self.compare(other, kept).is_gt() {
                (kept, other) = (other, kept);
            }
            let lost_ifunc = self.tree.entry(other).value.traits.is_ifunc;
            self.tree.entry_mut(kept).value.traits.replaced_ifunc |= lost_ifunc;
            self.tree.remove(other);
        }
    }

    /// The greater symbol is the better name.
    fn compare(&self, one: u32, other: u32) -> Ordering {
        let entries = [one, other].map(|node| self.tree.entry(node));
        let [one, other] = entries.map(|entry| {
            let traits = entry.value.traits;
            (entry.end > entry.start, !traits.is_label, traits.binding)
        });
        one.cmp(&other).then_with(|| {
            // Most ties are one symbol from both tables, and need no demangling.
            if self.raw_name(&entries[0].value) == self.raw_name(&entries[1].value) {
                return Ordering::Equal;
            }
            let [one, other] = entries.map(|entry| {
                let name = self.spell(&entry.value);
                // Older kernels give each system call a second name.
                let is_second_name = name.starts_with(b"SyS") || name.starts_with(b"compat_SyS");
                (Reverse(name.iter().take_while(|&&byte| byte == b'_').count()), name.len(), !is_second_name)
            });
            one.cmp(&other)
        })
    }
}
