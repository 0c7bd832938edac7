//! Executable files of a recording, and where they are left for the decoder to find.

use std::path::{Path, PathBuf};

use rperf_flow::Address;

use super::elf;

pub type BuildId = [u8; 20];

/// A function. It reaches to the next one.
#[derive(Clone, Debug)]
pub struct Symbol {
    pub name: String,
    pub address: Address,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// At its path under `root/`.
    Root,
    /// Only in the build-id cache.
    Cache,
    Missing,
    /// At its path, but as another build.
    WrongBuildId,
}

/// What an image is to the simulated machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Program,
    /// Its file has the code at `linked`, from where KASLR moved it.
    Kernel {
        linked: Address,
    },
    Module,
    /// Its functions are loaded one by one, and its path is that of a jitdump.
    Jit,
}

impl Role {
    pub fn is_kernel(self) -> bool {
        matches!(self, Self::Kernel { .. } | Self::Module)
    }
}

/// One run of code at a fixed address, which becomes one ELF file.
#[derive(Clone, Debug)]
pub struct Image {
    /// The path that the recording names.
    pub path: String,
    /// The address of the first byte of `code`.
    pub address: Address,
    /// The machine code.
    pub code: Vec<u8>,
    pub(crate) symbols: Vec<Symbol>,
    pub(crate) role: Role,
    /// For a module, where each branch out of it ends, and the label that it goes to.
    pub(crate) imports: Vec<(usize, String)>,
    pub(crate) is_64_bit: bool,
    pub(crate) is_arm: bool,
    /// Whether the first process has it mapped from the start.
    pub(crate) is_mapped: bool,
    pub(crate) placement: Placement,
    pub(crate) chosen_build_id: Option<BuildId>,
}

impl Image {
    /// Where its symbols start.
    pub fn function_starts(&self) -> impl Iterator<Item = Address> {
        self.symbols.iter().map(|symbol| symbol.address)
    }

    pub(crate) fn new(path: &str, address: Address) -> Self {
        Self {
            path: path.to_owned(),
            address,
            code: Vec::new(),
            symbols: Vec::new(),
            role: Role::Program,
            imports: Vec::new(),
            is_64_bit: true,
            is_arm: false,
            is_mapped: true,
            placement: Placement::Root,
            chosen_build_id: None,
        }
    }

    /// The address after the last byte of code.
    pub fn end(&self) -> Address {
        self.address.plus(self.code.len() as u64)
    }

    /// The code from `address` to the end, if the image holds that address.
    pub fn code_from(&self, address: Address) -> Option<&[u8]> {
        let offset = usize::try_from(address.since(self.address)).ok()?;
        self.code.get(offset..).filter(|code| !code.is_empty())
    }

    /// What the recording calls it.
    pub(crate) fn recorded_name(&self) -> &str {
        if let Role::Kernel { .. } = self.role { "[kernel.kallsyms]" } else { &self.path }
    }

    pub(crate) fn symbol_size(&self, symbol: &Symbol) -> u64 {
        let next = self.symbols.iter().map(|other| other.address).find(|&other| other > symbol.address);
        next.unwrap_or(self.end()).since(symbol.address)
    }

    /// The size of the whole pages that hold the code.
    pub(crate) fn mapped_size(&self) -> u64 {
        (self.code.len() as u64).max(1).next_multiple_of(elf::PAGE_SIZE)
    }

    /// Unless one was chosen, an FNV-1a hash of path and code: the same on every machine.
    pub(crate) fn build_id(&self) -> BuildId {
        let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        self.chosen_build_id.unwrap_or_else(|| {
            let mut hash =
                self.path.bytes().chain(self.code.iter().copied()).fold(0xcbf2_9ce4_8422_2325, step);
            std::array::from_fn(|index| {
                hash = step(hash, index as u8);
                (hash >> 32) as u8
            })
        })
    }

    /// The file's place under `root/`, and its contents.
    pub(crate) fn file(&self) -> Option<(PathBuf, Vec<u8>)> {
        let id = self.build_id();
        let own_path = PathBuf::from(self.path.trim_start_matches('/'));
        match self.placement {
            _ if self.role == Role::Jit => None,
            Placement::Root => Some((own_path, elf::write(self, id))),
            Placement::WrongBuildId => Some((own_path, elf::write(self, id.map(|byte| !byte)))),
            Placement::Missing => None,
            Placement::Cache => {
                let hex: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
                let entry = Path::new(".debug/.build-id").join(&hex[..2]).join(&hex[2..]);
                Some((entry.join("elf"), elf::write(self, id)))
            }
        }
    }
}
