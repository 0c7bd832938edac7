//! Which functions were inlined where, in one unit.

use std::iter;

use gimli::{AttributeValue, DebuggingInformationEntry, UnitOffset, UnitRef, constants as dw};

use super::sections::{LinkedCode, Reader};
use crate::topmost::Topmost;

/// One copy of an inlined function.
pub(super) struct InlinedCall {
    pub entry: UnitOffset,
    /// The file's number and the line of the call.
    pub called_at: Option<(usize, u32)>,
    caller: Option<usize>,
}

#[derive(Default)]
pub(super) struct InlinedCalls {
    /// Each comes after the one that holds it.
    calls: Vec<InlinedCall>,
    innermost: Topmost<usize>,
}

impl InlinedCalls {
    pub fn read(unit: UnitRef<'_, Reader>, linked: &LinkedCode) -> Self {
        let (mut calls, mut ranges, mut entries) = (Vec::new(), Vec::new(), unit.entries());
        // For the functions around an entry: the depth, whether the linker kept it, and which call it is.
        let mut around = Vec::<(isize, bool, Option<usize>)>::new();
        while let Ok(Some(entry)) = entries.next_dfs() {
            while around.pop_if(|&mut (depth, ..)| depth >= entry.depth()).is_some() {}
            match (entry.tag(), around.last()) {
                (dw::DW_TAG_subprogram, _) => {
                    around.push((
                        entry.depth(),
                        linked.ranges(unit.die_ranges(entry)).next().is_some(),
                        None,
                    ));
                }
                // What was inlined into a dropped function counts from 0 too, and can look like linked code.
                (dw::DW_TAG_inlined_subroutine, Some(&(_, true, caller))) => {
                    ranges.extend(linked.ranges(unit.die_ranges(entry)).zip(iter::repeat(calls.len())));
                    around.push((entry.depth(), true, Some(calls.len())));
                    calls.push(InlinedCall {
                        entry: entry.offset(),
                        called_at: called_at(unit, entry),
                        caller,
                    });
                }
                _ => {}
            }
        }
        Self { calls, innermost: Topmost::new(ranges) }
    }

    /// Innermost first.
    pub fn at(&self, address: u64) -> impl Iterator<Item = &InlinedCall> {
        let indexes = iter::successors(self.innermost.find(address), |&index| self.calls[index].caller);
        indexes.map(|index| &self.calls[index])
    }
}

fn called_at(unit: UnitRef<'_, Reader>, entry: &DebuggingInformationEntry<Reader>) -> Option<(usize, u32)> {
    let Some(AttributeValue::FileIndex(file)) = entry.attr_value(dw::DW_AT_call_file) else { return None };
    let line = entry.attr(dw::DW_AT_call_line).and_then(|line| line.udata_value()).unwrap_or(0);
    (file > 0 || unit.header.version() >= 5).then_some((file as usize, line as u32))
}
