//! Tests of the public interface.

mod architectures;
mod exceptions;
mod guests;
mod images;
mod jit;
mod kernel;
mod maps;
mod model;
mod modules;
mod overlays;
mod pokes;
mod stubs;
mod symbols;
mod threads;
mod unwinding;

use std::fs;
use std::path::{Path, PathBuf};

use rperf_flow::{Address, FileOffset, MapId};
use rperf_machine::{
    BuildId, CpuMode, Image, ImageSearch, Machine, MachineBuilder, Map, Mapping, Moment, When,
};
use tempfile::TempDir;

/// Where [`Root`] maps offset 0 of a file.
const BASE: u64 = 0x7f00_0000_0000;

fn builder() -> MachineBuilder {
    MachineBuilder::new(ImageSearch::default())
}

fn mapping(path: &str, start: u64, length: u64) -> Mapping<'_> {
    let (start, path) = (Address(start), path.as_bytes());
    Mapping { start, length, offset: FileOffset(0), path, build_id: None, executable: true }
}

/// All maps but the one that stands for unknown guest memory.
fn recorded_maps(machine: &Machine) -> impl Iterator<Item = &Map> {
    machine.maps().iter().filter(|map| !machine.image(map.image).is_guest())
}

/// A folder that is given as `--symfs`.
struct Root(TempDir);

impl Root {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: &[u8]) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        path
    }

    fn search(&self) -> ImageSearch {
        ImageSearch { symfs: Some(self.path("")), ..ImageSearch::default() }
    }

    fn map(&self, path: &str, build_id: &[u8]) -> Mapped {
        Mapped::new(self.search(), path, build_id)
    }
}

/// A machine with a single map, at [`BASE`].
struct Mapped(Machine);

impl Mapped {
    fn new(search: ImageSearch, path: &str, build_id: &[u8]) -> Self {
        let mut builder = MachineBuilder::new(search);
        let mapping = Mapping { build_id: BuildId::new(build_id), ..mapping(path, BASE, 0x10_0000) };
        builder.map(Moment(1), 1, 1, CpuMode::User, &mapping);
        Self(builder.finish())
    }

    fn of(binary: &rperf_test_elf::Binary) -> Self {
        let root = Root::new();
        root.write("a.out", &binary.bytes());
        let mapped = root.map("/a.out", &[]);
        // The file is mapped now, so it can go.
        mapped.image().bytes().unwrap();
        mapped
    }

    fn image(&self) -> &Image {
        &self.0.images()[0]
    }

    fn location(&self) -> Option<&Path> {
        self.image().location().ok()
    }

    /// The `sym` and `symoff` fields for a file offset.
    fn name(&self, offset: u64) -> String {
        let address = Address(BASE + offset);
        let symbol = self.0.symbol(MapId(0), address);
        symbol.map_or("[unknown]".into(), |symbol| {
            format!("{}+{:#x}", symbol.name, address.since(symbol.start))
        })
    }
}

/// Where the kernel of [`kernel`] lay.
const KERNEL: u64 = 0xffff_ffff_a500_1000;

/// A kernel with `_text` at [`KERNEL`], and a build id of `[7]`.
fn kernel(search: ImageSearch) -> MachineBuilder {
    let mut builder = MachineBuilder::new(search);
    let (offset, build_id) = (FileOffset(KERNEL), BuildId::new(&[7]));
    let text = Mapping { offset, build_id, ..mapping("[kernel.kallsyms]_text", KERNEL, 0x10_0000) };
    builder.map(Moment::START, -1, 0, CpuMode::Kernel, &text);
    builder
}

/// What thread 1 sees at an address: the fields `sym`, `symoff` and `dso`, and the code from there on.
fn seen(machine: &Machine, mode: CpuMode, address: u64, at: u64) -> (String, &[u8]) {
    let (address, at) = (Address(address), Moment(at));
    let Some(id) = machine.find_map(machine.thread(1, at), mode, address, When::Exactly(at)) else {
        return ("unmapped".into(), &[]);
    };
    let map = machine.map(id);
    let symbol = machine
        .symbol(id, address)
        .map(|symbol| format!("{}+{:#x} ", symbol.name, address.since(symbol.start)));
    let code = machine.code(id).ok().and_then(|code| code.get(address.since(map.start) as usize..));
    (symbol.unwrap_or_default() + machine.image(map.image).name(), code.unwrap_or_default())
}

/// SplitMix64, for tests that must run the same way each time.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) % limit
    }
}
