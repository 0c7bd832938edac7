//! Numbers the functions that ran.

use std::sync::{Mutex, MutexGuard, PoisonError};

use rperf_flow::{Address, FileOffset, MapId};
use rperf_machine::{ImageId, Machine};
use rustc_hash::FxHashMap;

/// The code of one symbol, or all of an image that has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Function<'r> {
    /// What holds it, unless nothing was mapped there.
    pub image: Option<ImageId>,
    /// What perf prints in the `sym` field, as safe text.
    pub name: Option<&'r str>,
    /// Where in the image its symbol starts, or zero.
    pub offset: FileOffset,
}

/// An address, as a part of a function.
#[derive(Clone, Copy, Default)]
pub(super) struct Spot {
    /// Zero if nothing is mapped there.
    pub function: u32,
    pub is_start: bool,
    pub has_symbol: bool,
}

/// Shared by all workers. The numbers depend on which of them comes first, so no result may show them.
pub(super) struct Functions<'r> {
    machine: &'r Machine,
    known: Mutex<Known<'r>>,
}

struct Known<'r> {
    all: Vec<Function<'r>>,
    numbers: FxHashMap<(ImageId, Option<FileOffset>), u32>,
}

impl<'r> Functions<'r> {
    pub(super) fn new(machine: &'r Machine) -> Self {
        Self {
            machine,
            known: Mutex::new(Known { all: vec![Function::default()], numbers: FxHashMap::default() }),
        }
    }

    pub(super) fn spot(&self, id: MapId, address: Address) -> Spot {
        let (map, symbol) = (self.machine.map(id), self.machine.symbol(id, address));
        let offset = symbol.map(|symbol| map.file_offset(symbol.start));
        let Known { all, numbers } = &mut *self.lock();
        let function = *numbers.entry((map.image, offset)).or_insert_with(|| {
            let name = symbol.map(|symbol| symbol.name);
            all.push(Function { image: Some(map.image), name, offset: offset.unwrap_or_default() });
            all.len() as u32 - 1
        });
        Spot {
            function,
            is_start: symbol.is_some_and(|symbol| symbol.start == address),
            has_symbol: symbol.is_some(),
        }
    }

    pub(super) fn get(&self, number: u32) -> Function<'r> {
        self.lock().all[number as usize]
    }

    fn lock(&self) -> MutexGuard<'_, Known<'r>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
