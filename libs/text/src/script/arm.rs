//! Arm instructions as text, from Capstone, which perf uses too.

use std::cell::OnceCell;

use capstone::{Arch, Capstone, ExtraMode, Mode};
use rperf::flow::{Address, InstructionSet};

use crate::text::Text;

thread_local! {
    /// For A64, A32 and T32. A handle cannot move to another thread.
    static HANDLES: [OnceCell<Option<Capstone>>; 3] = const { [const { OnceCell::new() }; 3] };
}

/// Writes the instruction in `bytes`, or those bytes if Capstone does not know it.
pub fn disassemble(text: &mut Text, set: InstructionSet, bytes: &[u8], address: Address) {
    let (index, architecture, mode, extra) = match set {
        InstructionSet::A32 => (1, Arch::ARM, Mode::Arm, Some(ExtraMode::V8)),
        InstructionSet::T32 => (2, Arch::ARM, Mode::Thumb, Some(ExtraMode::V8)),
        _ => (0, Arch::ARM64, Mode::Arm, None),
    };
    let is_known = HANDLES.with(|handles| {
        let handle = handles[index]
            .get_or_init(|| Capstone::new_raw(architecture, mode, extra.into_iter(), None).ok());
        let found = handle.as_ref()?.disasm_count(bytes, address.0, 1).ok()?;
        let (mnemonic, operands) = found.first().and_then(|first| first.mnemonic().zip(first.op_str()))?;
        text.put(mnemonic).put(" ").put(operands);
        Some(())
    });
    if is_known.is_none() {
        text.hex_bytes(bytes);
    }
}
