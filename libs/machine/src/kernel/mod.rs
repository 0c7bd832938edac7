//! A kernel: its text, its modules and the code that it makes at run time.

mod files;
mod kallsyms;
mod kcore;
mod layout;
mod module;
mod names;
mod part;
pub(crate) mod relocation;

use rperf_flow::Address;

pub(crate) use self::files::running_build_id;
pub(crate) use self::kallsyms::{LARGEST_LIST, Line};
pub(crate) use self::module::Module;
pub use self::names::KernelNames;
pub(crate) use self::part::KernelPart;
use crate::elf::Elf;
use crate::{BuildId, Mapping, Moment};

/// No kernel or module has more code than this.
const LARGEST_CODE: u64 = 256 << 20;

/// Where one of the kernel's symbols was during the recording. It gives away how far KASLR moved the kernel.
#[derive(Clone, Debug)]
struct Reference {
    name: Vec<u8>,
    address: u64,
    /// Whether `address` is only the start of the mapping, which may be any address below the symbol.
    is_guess: bool,
}

impl Reference {
    /// The distance from where a file has the symbol.
    fn slide(&self, in_file: u64) -> u64 {
        const SMALLEST_SLIDE: u64 = 64 << 10;
        let slide = self.address.wrapping_sub(in_file);
        if self.is_guess && !slide.is_multiple_of(SMALLEST_SLIDE) { 0 } else { slide }
    }
}

/// What a kernel's MMAP record says.
#[derive(Clone, Debug)]
struct Area {
    start: Address,
    end: Address,
    offset: u64,
    path: Vec<u8>,
    build_id: Option<BuildId>,
}

/// A change to the code of a running kernel.
#[derive(Debug)]
pub(crate) enum Change {
    /// A BPF program or a trampoline comes.
    Register {
        start: Address,
        end: Address,
        name: Vec<u8>,
        code: Option<Vec<u8>>,
    },
    Unregister {
        start: Address,
        end: Address,
    },
    Poke {
        address: Address,
        old: Vec<u8>,
        new: Vec<u8>,
    },
}

/// What a recording says of one kernel. It becomes maps only at the end, as its files decide the layout.
#[derive(Debug, Default)]
pub(crate) struct Recorded {
    /// The kernel's entry in the header's table of build ids.
    pub listed: Option<(Vec<u8>, BuildId)>,
    pub changes: Vec<(Moment, Change)>,
    text: Option<Area>,
    reference: Option<Reference>,
    modules: Vec<Area>,
    /// Second views of the system call entry code, one for each CPU, in x86 kernels from 4.15 to 4.19.
    trampolines: Vec<Area>,
}

impl Recorded {
    pub fn map(&mut self, mapping: &Mapping<'_>) {
        let Mapping { start, length, offset, path, build_id, .. } = *mapping;
        let end = Address(start.0.saturating_add(length));
        let mut area = Area { start, end, offset: offset.0, path: path.into(), build_id };
        if is_kernel_name(path) {
            // The name of the reference symbol follows, as in `[kernel.kallsyms]_text`.
            let name = path.splitn(2, |&byte| byte == b']').nth(1).unwrap_or_default();
            area.path.truncate(path.len() - name.len());
            let address = if offset.0 == 0 { start.0 } else { offset.0 };
            let reference = Reference { name: name.into(), address, is_guess: offset.0 == 0 };
            self.reference = (address != 0 && !name.is_empty()).then_some(reference);
            // This is what perf records when the kernel hides its addresses.
            if end.is_none() {
                area.end = Address(u64::MAX);
            }
            self.text = Some(area);
        } else if path == b"__entry_SYSCALL_64_trampoline" {
            self.trampolines.push(area);
        } else if matches!(path, [b'/' | b'[', ..]) {
            self.modules.push(area);
        }
    }

    /// Where the text starts, if the recording says.
    pub fn text_start(&self) -> Option<Address> {
        self.text.as_ref().map(|text| text.start).filter(|start| !start.is_none())
    }

    pub fn build_id(&self) -> Option<BuildId> {
        self.text.as_ref().and_then(|text| text.build_id).or(self.listed.as_ref().map(|&(_, id)| id))
    }
}

/// Whether a vmlinux or a module lists places that the kernel rewrites when it loads the file.
pub(crate) fn has_patch_sites(file: &Elf<'_>) -> bool {
    const TABLES: [&str; 7] = [
        ".altinstructions",
        ".alt.smp.init",
        ".return_sites",
        ".retpoline_sites",
        ".static_call_sites",
        "__jump_table",
        "__mcount_loc",
    ];
    TABLES.iter().any(|name| file.section(name).is_some_and(|table| table.size > 0))
}

/// Whether this is what perf calls the host's or a guest's kernel.
pub(crate) fn is_kernel_name(path: &[u8]) -> bool {
    path.starts_with(b"[kernel.kallsyms") || path.starts_with(b"[guest.kernel.kallsyms")
}
