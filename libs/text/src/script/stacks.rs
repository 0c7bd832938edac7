//! Callchains, and the fields `brstack`, `brstacksym` and `brstackoff`.

use rperf::Callchains;
use rperf::flow::Address;
use rperf::machine::CpuMode;
use rperf::perf_data::Branch;

use super::addresses::{Addresses, Form};
use super::fields::Fields;
use super::layout::Layout;
use super::scope::Scope;
use crate::text::Text;

/// Callchain words from here up are no frames: they say whose frames follow.
const FIRST_MARKER: u64 = -4095i64 as u64;
const HYPERVISOR: u64 = -32i64 as u64;
const KERNEL: u64 = -128i64 as u64;
const USER: u64 = -512i64 as u64;
const USER_DEFERRED: u64 = -640i64 as u64;

/// One line for each of the first `max_frames` frames. The first has the form `first`.
pub fn callchain(
    text: &mut Text,
    addresses: &mut Addresses,
    scope: &Scope<'_>,
    Layout { fields, attr, .. }: &Layout,
    mut words: impl Iterator<Item = u64>,
    max_frames: usize,
    first: Form,
) {
    let (start, mut scope, mut frames) = (text.len(), Scope { mode: CpuMode::User, ..*scope }, 0);
    while frames < max_frames
        && let Some(word) = words.next()
    {
        match word {
            ..FIRST_MARKER => {
                let form = if frames == 0 { first } else { Form::Frame };
                text.put(addresses.text(&scope, Address(word), form, *fields));
                scope.is_caller = Callchains::has_return_addresses(attr, scope.mode);
                frames += 1;
                continue;
            }
            HYPERVISOR => scope.mode = CpuMode::Other,
            KERNEL => scope.mode = CpuMode::Kernel,
            USER => scope.mode = CpuMode::User,
            USER_DEFERRED => {
                // The cookie of a user part that never came is no frame.
                words.next();
                scope.mode = CpuMode::User;
            }
            // perf takes the whole chain for corrupt.
            _ => return text.truncate(start),
        }
        scope.is_caller = false;
    }
}

/// The first of the three fields that is asked for, if any is.
pub fn branch_stack(
    text: &mut Text,
    addresses: &mut Addresses,
    scope: &Scope<'_>,
    fields: Fields,
    branches: impl Iterator<Item = Branch>,
) {
    let (form, lead) = if fields.contains(Fields::BRSTACK) {
        (Form::Branch, " ")
    } else if fields.contains(Fields::BRSTACKSYM) {
        (Form::BranchSymbol, "")
    } else if fields.contains(Fields::BRSTACKOFF) {
        (Form::BranchOffset, " ")
    } else {
        return;
    };
    let is_bare = fields.contains(Fields::BRSTACK) && !fields.contains(Fields::DSO);
    for branch in branches {
        if is_bare {
            text.put(" 0x").hex(branch.from).put("/0x").hex(branch.to);
        } else {
            text.put(lead).put(addresses.text(scope, Address(branch.from), form, fields));
            text.put("/").put(addresses.text(scope, Address(branch.to), form, fields));
        }
        match branch.flags {
            0 => _ = text.put("/-/-/-/0//- "),
            _ => branch_flags(text, branch),
        }
    }
}

#[rustfmt::skip]
const KINDS: [&str; 23] = [
    "", "COND", "UNCOND", "IND", "CALL", "IND_CALL", "RET", "SYSCALL", "SYSRET", "COND_CALL", "COND_RET", "ERET",
    "IRQ", "SERROR", "NO_TX",
    // Kind 15 goes on in a second bit field.
    "FAULT_ALGN", "FAULT_DATA", "FAULT_INST", "ARCH_1", "ARCH_2", "ARCH_3", "ARCH_4", "ARCH_5",
];
const SPECULATION: [&str; 4] = ["-", "SPEC_WRONG_PATH", "NON_SPEC_CORRECT_PATH", "SPEC_CORRECT_PATH"];

fn branch_flags(text: &mut Text, branch: Branch) {
    let has = |flag| branch.flags & flag != 0;
    text.put(match (has(Branch::PREDICTED), has(Branch::MISPREDICTED), has(Branch::NOT_TAKEN)) {
        (false, false, false) => "/-",
        (true, _, false) => "/P",
        (true, _, true) => "/PN",
        (false, true, false) => "/M",
        (false, _, true) => "/MN",
    });
    text.put(if has(Branch::IN_TRANSACTION) { "/X" } else { "/-" });
    text.put(if has(Branch::ABORT) { "/A/" } else { "/-/" });
    let extension = if branch.kind() == 15 { branch.flags as usize >> 26 & 0xf } else { 0 };
    let kind = KINDS.get(usize::from(branch.kind()) + extension).unwrap_or(&"");
    text.unsigned(branch.cycles().into(), 0).put("/").put(kind);
    text.put("/").put(SPECULATION[branch.flags as usize >> 24 & 3]).put(" ");
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::written;

    /// The bit positions are those of `perf_branch_entry`, and the layout is that of perf-script(1).
    #[test]
    fn flags_of_recorded_branches() {
        let shown = |flags| {
            written(|text| {
                branch_flags(text, Branch { flags, ..Branch::default() });
                text
            })
        };
        assert_eq!(shown(0), "/-/-/-/0//- ");
        assert_eq!(shown(2 | 17 << 4 | 6 << 20), "/P/-/-/17/RET/- ");
        assert_eq!(shown(1 | 4 | 8 | 15 << 20 | 3 << 24 | 1 << 26), "/M/X/A/0/FAULT_DATA/SPEC_CORRECT_PATH ");
    }
}
