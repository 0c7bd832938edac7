//! How far symbols without a size reach, and which symbol lies within which.

use std::cmp::Reverse;
use std::mem::take;

use super::{Entry, Symbols};

impl Symbols {
    /// Sizes all entries, and orders them so that an inner symbol and a better alias come later.
    pub(super) fn nested(mut self) -> Self {
        let mut entries = take(&mut self.entries);
        entries.sort_by_key(|entry| entry.start);
        confine(&mut entries);
        let mut next_start = u64::MAX;
        for aliases in entries.chunk_by_mut(|one, other| one.start == other.start).rev() {
            let without_size = aliases.iter_mut().filter(|entry| !entry.traits.has_size);
            without_size.filter(|entry| !entry.traits.is_hidden).for_each(|entry| {
                entry.end = entry.end.min(next_start);
            });
            if aliases.iter().any(|entry| !entry.traits.is_hidden) {
                next_start = aliases[0].start;
            }
            let depth = |entry: &Entry| Reverse(entry.end);
            aliases
                .sort_by(|one, other| depth(one).cmp(&depth(other)).then_with(|| self.compare(one, other)));
        }
        Self { entries, ..self }.indexed()
    }
}

/// Keeps each symbol without a size inside those with one. It hides a label in a function, which would split
/// that, and a symbol whose place has a better name.
fn confine(entries: &mut [Entry]) {
    let (mut function_end, mut sized_end) = (0, 0);
    for aliases in entries.chunk_by_mut(|one, other| one.start == other.start) {
        let sized = || aliases.iter().filter(|entry| entry.traits.has_size);
        let own_end = sized().filter(|entry| !entry.traits.is_label).map(|entry| entry.end).max();
        function_end = own_end.unwrap_or(0).max(function_end);
        sized_end = sized().map(|entry| entry.end).fold(sized_end, u64::max);
        let has_name = aliases.iter().any(|entry| !entry.traits.is_marker);
        for Entry { start, end, traits, .. } in aliases.iter_mut().filter(|entry| !entry.traits.has_size) {
            let is_in_function = traits.is_label && *start < function_end;
            traits.is_hidden = own_end.is_some() || is_in_function || (traits.is_marker && has_name);
            *end = match own_end {
                _ if traits.is_hidden && traits.is_marker => *start,
                Some(own_end) => own_end,
                None if is_in_function => *start,
                None if *start < sized_end => sized_end.min(*end),
                None => *end,
            };
        }
    }
}
