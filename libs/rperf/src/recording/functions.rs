//! The functions of a recording's code, numbered as they are met.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rperf_flow::{Address, Context, FileOffset, MapId, StackHints};
use rperf_machine::{ImageId, Inlined, Machine};
use rperf_thread_stack::{FunctionId, FunctionRef};
use rustc_hash::FxHashMap;

use super::Recording;

/// How compilers and Linux begin the names of code that stands for an indirect branch.
const THUNK_PREFIXES: [&str; 7] = [
    "__x86_indirect_",
    "__llvm_retpoline_",
    "__llvm_external_retpoline_",
    "__llvm_lvi_thunk_",
    "__llvm_slsblr_thunk_",
    "__call_indirect_x",
    "__SCT__",
];
/// How they end those of code that stands for a return.
const THUNK_SUFFIXES: [&str; 3] = ["_return_thunk", "srso_safe_ret", "srso_alias_safe_ret"];

/// The code of one symbol with its cold parts, or all of an image that has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Function<'r> {
    /// What holds it, unless nothing was mapped there.
    pub image: Option<ImageId>,
    /// What perf prints in the `sym` field, as safe text.
    pub name: Option<&'r str>,
    /// Where in the image its symbol starts, or zero.
    pub offset: FileOffset,
    /// Whether it stands for all the inlined copies of that name in the image.
    pub is_inlined: bool,
}

impl<'r> Function<'r> {
    /// Its name, or else that of its image in brackets. It is safe text.
    pub fn label(self, machine: &Machine) -> Cow<'r, str> {
        if let Some(name) = self.name.filter(|name| !name.trim().is_empty()) {
            return name.into();
        }
        let image = self.image.map_or("unknown".into(), |image| machine.image(image).short_name());
        format!("[{}]", image.trim_matches(['[', ']'])).into()
    }
}

/// What an id stands for, in a map that shows it.
#[derive(Clone, Copy, Debug)]
enum Origin {
    /// Where it starts.
    Symbol(Option<Address>),
    /// The index of its name.
    Inlined(usize),
}

#[derive(Debug, Default)]
pub(super) struct Functions {
    known: Mutex<Known>,
    inlined_names: boxcar::Vec<Box<str>>,
}

#[derive(Debug, Default)]
struct Known {
    /// From id 1 on.
    all: Vec<(MapId, Origin)>,
    /// By symbol; a cold part has the id of its owner.
    ids: FxHashMap<(ImageId, Option<FileOffset>), FunctionRef>,
    inlined: FxHashMap<(ImageId, Box<str>), FunctionId>,
}

impl Functions {
    fn lock(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Recording {
    /// The function that a call or a timeline names.
    pub fn function(&self, id: FunctionId) -> Function<'_> {
        let known =
            id.0.checked_sub(1).and_then(|index| self.functions.lock().all.get(index as usize).copied());
        let (id, start) = match known {
            None => return Function::default(),
            Some((map, Origin::Symbol(start))) => (map, start),
            Some((map, Origin::Inlined(name))) => {
                let (image, name) = (self.machine().map(map).image, &*self.functions.inlined_names[name]);
                return Function {
                    image: Some(image),
                    name: Some(name),
                    is_inlined: true,
                    ..Function::default()
                };
            }
        };
        let (map, symbol) =
            (self.machine().map(id), start.and_then(|start| self.machine().symbol(id, start)));
        let offset = start.map(|start| map.file_offset(start)).unwrap_or_default();
        Function { image: Some(map.image), name: symbol.map(|symbol| symbol.name), offset, is_inlined: false }
    }

    /// The outermost first. It reads the debug information each time.
    pub(crate) fn inlined_functions(&self, map: MapId, address: Address) -> Box<[FunctionId]> {
        let (found, image) = (self.machine().inlined(map, address), self.machine().map(map).image);
        let id = |Inlined { name, .. }| {
            let Known { all, inlined, .. } = &mut *self.functions.lock();
            *inlined.entry((image, name)).or_insert_with_key(|(_, name)| {
                all.push((map, Origin::Inlined(self.functions.inlined_names.push(name.clone()))));
                FunctionId(all.len() as u32)
            })
        };
        found.into_iter().rev().map(id).collect()
    }

    /// The function at an address that the trace gave.
    pub fn function_at(&self, context: Context, address: Address) -> FunctionId {
        self.find_map(context, address).map(|map| self.function_ref(map, address).0.id).unwrap_or_default()
    }

    /// The function at an address in `map`, and whether it has a symbol.
    pub(crate) fn function_ref(&self, map: MapId, address: Address) -> (FunctionRef, bool) {
        let start = self.machine().symbol(map, address).map(|symbol| symbol.start);
        let at_start = self.function_from(map, start);
        let is_thunk = at_start.is_thunk || self.is_retpoline(map, address);
        (
            FunctionRef { is_start: at_start.is_start && start == Some(address), is_thunk, ..at_start },
            start.is_some(),
        )
    }

    /// What the `start` of a symbol is.
    fn function_from(&self, map: MapId, start: Option<Address>) -> FunctionRef {
        let (machine, mapping) = (self.machine(), self.machine().map(map));
        let key = (mapping.image, start.map(|start| mapping.file_offset(start)));
        if let Some(&known) = self.functions.lock().ids.get(&key) {
            return known;
        }
        let owner = start
            .and_then(|start| self.owner_of(map, start))
            .map(|owner| self.function_from(map, Some(owner)));
        let is_thunk = start.is_some_and(|start| {
            let name = machine.raw_symbol_name(map, start).unwrap_or_default();
            THUNK_PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
                || THUNK_SUFFIXES.iter().any(|suffix| name.ends_with(suffix.as_bytes()))
                || self.is_retpoline(map, start)
        });
        let Known { all, ids, .. } = &mut *self.functions.lock();
        *ids.entry(key).or_insert_with(|| {
            let id = owner.map(|owner| owner.id).unwrap_or_else(|| {
                all.push((map, Origin::Symbol(start)));
                FunctionId(all.len() as u32)
            });
            FunctionRef { id, is_start: owner.is_none(), is_thunk }
        })
    }

    fn is_retpoline(&self, map: MapId, address: Address) -> bool {
        let (code, offset) = self.code_around(map, address);
        StackHints::is_retpoline_at(code, offset)
    }

    /// If a cold part starts at `part`, the start of the function that it was moved out of.
    fn owner_of(&self, id: MapId, part: Address) -> Option<Address> {
        let (machine, map) = (self.machine(), self.machine().map(id));
        let name = str::from_utf8(owner_of_cold_part(machine.raw_symbol_name(id, part)?)?).ok()?;
        let (code, at) = (part..machine.symbol(id, part)?.end, |offset: FileOffset| {
            map.start.plus(offset.since(map.offset))
        });
        // Static functions can share a name. The right one has a jump into the part.
        let jumps_there = |owner: &&Range<FileOffset>| {
            let words = self.code(id, at(owner.start)).windows(4).take(owner.end.since(owner.start) as usize);
            words.zip(4..).any(|(word, end)| {
                let distance = word.try_into().map_or(0, i32::from_le_bytes);
                code.contains(&at(owner.start).plus((end + i64::from(distance)).cast_unsigned()))
            })
        };
        let owners = machine.symbols_named(map.image, &[name]);
        let owner = at(owners.iter().find(jumps_there).or(owners.first())?.start);
        Some(owner).filter(|&owner| {
            owner != part && machine.raw_symbol_name(id, owner).and_then(owner_of_cold_part).is_none()
        })
    }
}

/// The name of the function that a compiler has moved the rare code `NAME.cold` or `NAME.cold.N` out of.
pub fn owner_of_cold_part(name: &[u8]) -> Option<&[u8]> {
    let digits = name.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    name[..name.len() - digits].strip_suffix(if digits == 0 { &b".cold"[..] } else { b".cold." })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_end_of_a_name_makes_a_cold_part() {
        for (part, owner) in [("f.cold", "f"), ("f.cold.12", "f"), ("f.part.0.cold", "f.part.0")] {
            assert_eq!(owner_of_cold_part(part.as_bytes()), Some(owner.as_bytes()));
        }
        for name in ["x.colder", "main.coldStart", "main.cold2", "main.cold.func1", "f.cold.", "7", ""] {
            assert_eq!(owner_of_cold_part(name.as_bytes()), None, "{name}");
        }
    }
}
