//! Writes an image as a small ELF file: headers and build id on the first page, then code, then symbols.

use object::elf::{ET_DYN, ET_EXEC, ET_REL, R_X86_64_PLT32};
use rperf_test_elf::{AARCH64, ARM, Binary, FUNCTION, GLOBAL, I386, TEXT, X86_64};

use super::image::{BuildId, Image, Role};

pub const PAGE_SIZE: u64 = 0x1000;
/// The file offset of every image's code.
pub const CODE_OFFSET: u64 = TEXT;

pub fn write(image: &Image, build_id: BuildId) -> Vec<u8> {
    let (kind, start) = match image.role {
        Role::Kernel { linked } => (ET_EXEC, linked.0),
        Role::Module => (ET_REL, 0),
        Role::Program | Role::Jit => (ET_DYN, image.address.0),
    };
    let machine = [[I386, X86_64], [ARM, AARCH64]][usize::from(image.is_arm)][usize::from(image.is_64_bit)];
    let mut code = image.code.clone();
    image.imports.iter().for_each(|&(end, _)| code[end - 4..end].fill(0));
    let own = image
        .symbols
        .iter()
        .map(|it| (&*it.name, TEXT + it.address.since(image.address), image.symbol_size(it)));
    let symbols = own.chain(image.imports.iter().map(|(_, name)| (&**name, 0, 0)));
    let symbols: Vec<_> =
        symbols.map(|(name, offset, size)| (name, offset, size, GLOBAL | FUNCTION)).collect();
    let binary = Binary::new(machine, start.wrapping_sub(TEXT)).linked_as(kind).text(&code);
    let binary = binary.build_id(&build_id).symbols(".symtab", &symbols);
    let imports = image.imports.iter().zip(image.symbols.len() as u64 + 1..);
    let calls =
        imports.map(|(&(end, _), symbol)| [end as u64 - 4, symbol, R_X86_64_PLT32.0.into(), -4i64 as u64]);
    if kind == ET_REL { binary.relocations(".rela.text", &calls.collect::<Vec<_>>()) } else { binary }.bytes()
}

/// A core file with the memory of `images`, as `perf record --kcore` leaves it.
pub fn write_core(images: &[&Image]) -> Vec<u8> {
    let memory = images.iter().map(|image| {
        let mut pages = image.code.clone();
        pages.resize(image.mapped_size() as usize, 0);
        (image.address.0, pages)
    });
    Binary::core(
        if images.iter().any(|image| image.is_arm) { AARCH64 } else { X86_64 },
        &memory.collect::<Vec<_>>(),
    )
}
