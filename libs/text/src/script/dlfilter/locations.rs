//! Addresses as a filter is told of them.

use std::ffi::{CString, c_char};

use rperf::flow::Address;
use rperf::machine::{BuildId, CpuMode, ImageId};
use rustc_hash::FxHashMap;

use super::abi::Location;
use crate::script::cache::AddressCache;
use crate::script::scope::Scope;

#[derive(Default)]
pub struct Locations {
    known: AddressCache<Location>,
    kept: Kept,
}

/// What a location points to is kept to the end, so a filter that holds on to a name comes to no harm.
#[derive(Default)]
struct Kept {
    strings: FxHashMap<Box<str>, CString>,
    build_ids: FxHashMap<ImageId, Vec<u8>>,
}

impl Locations {
    pub fn of(&mut self, scope: &Scope<'_>, address: Address) -> Location {
        self.known.get(scope, address, || self.kept.look_up(scope, address))
    }

    pub fn c_string(&mut self, text: &str) -> *const c_char {
        self.kept.c_string(text)
    }
}

impl Kept {
    /// As in perf, the addresses of a mapped location count from the start of its file.
    fn look_up(&mut self, scope: &Scope<'_>, address: Address) -> Location {
        let mut location = Location {
            size: size_of::<Location>() as u32,
            addr: address.0,
            is_kernel_ip: matches!(scope.mode_of(address), CpuMode::Kernel | CpuMode::GuestKernel).into(),
            ..Location::default()
        };
        let (machine, Some((id, site))) = (scope.machine, scope.site(address)) else { return location };
        let (map, image) = (machine.map(id), machine.image(machine.map(id).image));
        location.addr = map.file_offset(address).0;
        location.dso = self.c_string(image.name());
        location.is_64_bit = image.is_64_bit().unwrap_or(true).into();
        let build_id = || image.build_id().or_else(|| BuildId::of_elf(image.bytes().ok()?));
        let build_id = self
            .build_ids
            .entry(map.image)
            .or_insert_with(|| build_id().map(|id| id.as_bytes().into()).unwrap_or_default());
        (location.buildid, location.buildid_size) = (build_id.as_ptr(), build_id.len() as u32);
        if let Some(symbol) = machine.symbol(id, site) {
            location.sym = self.c_string(symbol.name);
            location.symoff = address.since(symbol.start) as u32;
            location.sym_start = location.addr.wrapping_sub(address.since(symbol.start));
            location.sym_end = location.sym_start.wrapping_add(symbol.end.since(symbol.start));
            location.sym_binding = machine.symbol_binding(id, site).unwrap_or_default();
        }
        location
    }

    fn c_string(&mut self, text: &str) -> *const c_char {
        if let Some(known) = self.strings.get(text) {
            return known.as_ptr();
        }
        // Names have their control characters escaped, so none holds a NUL.
        self.strings.entry(text.into()).or_insert(CString::new(text).unwrap_or_default()).as_ptr()
    }
}
