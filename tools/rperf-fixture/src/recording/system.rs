//! The records and files of a simulated kernel and of a JIT compiler.

use std::collections::BTreeMap;
use std::path::PathBuf;

use rperf_flow::Address;
use rperf_perf_data::{Body, FileIdentity, Ksymbol, Mmap, MmapDetails, TextPoke};

use super::{BuildIds, EventKind, Image, Mapping, Recording, Role, Task, elf};

const JIT_MAGIC: u32 = 0x4a69_5444;
const JIT_ARCH_TIMESTAMP: u64 = 1;
const JIT_CODE_LOAD: u32 = 0;
const JIT_CODE_MOVE: u32 = 1;
const KSYMBOL_OUT_OF_LINE: u16 = 2;

/// A change to code while it runs.
#[derive(Clone, Debug)]
pub enum CodeChange {
    Poke {
        address: Address,
        old: Vec<u8>,
        new: Vec<u8>,
    },
    Ksymbol {
        name: String,
        address: Address,
        size: u32,
        is_gone: bool,
    },
    /// A function of a `jit` image is loaded, or with `to` moved.
    Jit {
        image: usize,
        function: usize,
        to: Option<Address>,
    },
}

impl CodeChange {
    /// The kernel's record of it. A JIT compiler's changes are in its dump instead.
    pub(super) fn record(&self) -> Option<Body<'_>> {
        match *self {
            Self::Poke { address, ref old, ref new } => {
                Some(Body::TextPoke(TextPoke { address: address.0, old, new }))
            }
            Self::Ksymbol { ref name, address, size, is_gone } => Some(Body::Ksymbol(Ksymbol {
                address: address.0,
                len: size,
                kind: KSYMBOL_OUT_OF_LINE,
                flags: is_gone.into(),
                name: name.as_bytes(),
            })),
            Self::Jit { .. } => None,
        }
    }
}

impl Recording {
    /// Calls `write` with the MMAP record of the kernel and of each module.
    pub(super) fn kernel_maps<E>(&self, mut write: impl FnMut(Mmap<'_>) -> Result<(), E>) -> Result<(), E> {
        self.kernel_images().try_for_each(|image| {
            let (id, reference) =
                (image.build_id(), image.symbols.first().filter(|_| image.role != Role::Module));
            let path = image.recorded_name().to_owned() + reference.map_or("", |symbol| &symbol.name);
            let details = MmapDetails { file: FileIdentity::BuildId(&id), protection: 0, flags: 0 };
            write(Mmap {
                pid: -1,
                tid: 0,
                address: image.address.0,
                len: image.mapped_size(),
                file_offset: reference.map_or(0, |symbol| symbol.address.0),
                path: path.as_bytes(),
                is_data: false,
                details: (self.settings.build_ids == BuildIds::Mmap).then_some(details),
            })
        })
    }

    /// The mappings of a process with a JIT compiler: anonymous memory for its code, and the dump itself.
    pub(super) fn jit_mappings(&self) -> Vec<Mapping> {
        const DUMP_ADDRESS: Address = Address(0x7000_0000_0000);
        let images = || self.images.iter().filter(|image| image.role == Role::Jit);
        let memory = images().map(|image| Mapping { path: "//anon".to_owned(), ..Mapping::of(image) });
        let dump = images().take(1).map(|image| Mapping { address: DUMP_ADDRESS, ..Mapping::of(image) });
        memory.chain(dump).collect()
    }

    /// The files beside `perf.data`, whose bytes are `data`, that only a kernel or a JIT compiler has.
    pub(super) fn system_files(&self, data: &[u8]) -> Vec<(PathBuf, Vec<u8>)> {
        let mut files = Vec::new();
        if let Some(image) = self.images.iter().find(|image| image.role == Role::Jit) {
            files.push((format!("root{}", image.path).into(), self.jit_dump()));
        }
        let images: Vec<_> = self.kernel_images().collect();
        if !images.is_empty() {
            let line = |image: &&Image| {
                let (size, start) = (image.mapped_size(), image.address);
                Some(format!("{} {size} 0 - Live {start:#x}\n", module_name(image)?))
            };
            let named = [
                ("symbols", kallsyms(&images, u64::MAX)),
                ("symbols.zeroed", kallsyms(&images, 0)),
                ("kcore.data/data", data.to_vec()),
                ("kcore.data/kcore_dir/kallsyms", kallsyms(&images, u64::MAX)),
                ("kcore.data/kcore_dir/modules", images.iter().filter_map(line).collect::<String>().into()),
                ("kcore.data/kcore_dir/kcore", elf::write_core(&images)),
            ];
            files.extend(named.map(|(name, contents)| (name.into(), contents)));
        }
        files
    }

    fn kernel_images(&self) -> impl Iterator<Item = &Image> {
        self.images.iter().filter(|image| image.role.is_kernel())
    }

    fn jit_dump(&self) -> Vec<u8> {
        let words = |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
        let longs = |longs: &[u64]| longs.iter().flat_map(|long| long.to_le_bytes()).collect::<Vec<_>>();
        let pid = Task::FIRST.pid.cast_unsigned();
        let (version, header_size, machine) = (1, 40, object::elf::EM_X86_64.0.into());
        let mut dump =
            [words(&[JIT_MAGIC, version, header_size, machine, 0, pid]), longs(&[0, JIT_ARCH_TIMESTAMP])]
                .concat();
        let mut loaded = BTreeMap::new();
        for (event, next_number) in self.events.iter().zip(1..) {
            let EventKind::Code(CodeChange::Jit { image: index, function, to }) = event.kind else {
                continue;
            };
            let image = &self.images[index];
            let symbol = &image.symbols[function];
            let size = image.symbol_size(symbol);
            let (number, at) = loaded.entry((index, function)).or_insert((next_number, symbol.address.0));
            let (kind, body) = match to {
                Some(Address(to)) => {
                    (JIT_CODE_MOVE, longs(&[to, std::mem::replace(at, to), to, size, *number]))
                }
                None => {
                    (*number, *at) = (next_number, symbol.address.0);
                    let code = &image.code_from(symbol.address).unwrap_or_default()[..size as usize];
                    (
                        JIT_CODE_LOAD,
                        [&longs(&[*at, *at, size, *number]), symbol.name.as_bytes(), &[0], code].concat(),
                    )
                }
            };
            let time = longs(&[self.settings.clock.ns_to_ticks(event.time)]);
            dump.extend([words(&[kind, 24 + body.len() as u32]), time, words(&[pid, pid]), body].concat());
        }
        dump
    }
}

fn module_name(image: &Image) -> Option<String> {
    let file = image.path.rsplit('/').next().filter(|_| image.role == Role::Module)?;
    Some(file.split('.').next()?.replace('-', "_"))
}

/// `mask` says which bits of the addresses are shown.
fn kallsyms(images: &[&Image], mask: u64) -> Vec<u8> {
    let lines = images.iter().flat_map(|image| {
        let module = module_name(image).map(|name| format!("\t[{name}]")).unwrap_or_default();
        image
            .symbols
            .iter()
            .map(move |symbol| format!("{:016x} T {}{module}\n", symbol.address.0 & mask, symbol.name))
    });
    lines.collect::<String>().into()
}
