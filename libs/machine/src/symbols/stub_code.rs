//! The instructions by which the stubs of GNU ld, gold, lld and mold jump through a slot.

use object::elf;

use crate::elf::Elf;

/// Stubs start at multiples of this in their section.
pub(super) const ALIGNMENT: u64 = 4;

/// A slot's address, and how many bytes the stub has up to the end of its jump.
type Jump = (u64, u64);

pub(super) fn is_irelative(machine: elf::Machine, kind: elf::RelocationType) -> bool {
    matches!(
        (machine, kind),
        (elf::EM_X86_64, elf::R_X86_64_IRELATIVE)
            | (elf::EM_386, elf::R_386_IRELATIVE)
            | (elf::EM_AARCH64, elf::R_AARCH64_IRELATIVE)
            | (elf::EM_ARM, elf::R_ARM_IRELATIVE)
            | (elf::EM_S390, elf::R_390_IRELATIVE)
            | (elf::EM_PPC64, elf::R_PPC64_IRELATIVE)
    )
}

/// What the register may hold from which the stubs of i386 and ppc64 count. On i386, linkers differ in that.
pub(super) fn table_pointers(binary: &Elf<'_>) -> Vec<u64> {
    let start = |name| binary.section(name).map_or(0, |section| section.address);
    match binary.machine {
        elf::EM_386 => vec![start(".got"), start(".got.plt")],
        elf::EM_PPC64 => vec![start(".got").wrapping_add(0x8000)],
        _ => vec![0],
    }
}

/// The jump of the stub that `code` starts with, if it does. It lies at `address`.
pub(super) fn jump(binary: &Elf<'_>, code: &[u8], address: u64, table_pointer: u64) -> Option<Jump> {
    let word = |index: usize| code.get(4 * index..)?.first_chunk().copied().map(u32::from_le_bytes);
    match binary.machine {
        elf::EM_X86_64 => x86(code, address, None),
        elf::EM_386 => x86(code, address, Some(table_pointer)),
        elf::EM_AARCH64 => aarch64(word, address),
        elf::EM_ARM => arm(word, address),
        elf::EM_PPC64 => ppc64le(word, table_pointer),
        elf::EM_S390 => {
            // larl %r1, slot
            let halfwords = i32::from_be_bytes(*code.strip_prefix(b"\xc0\x10")?.first_chunk()?);
            Some((address.wrapping_add_signed(2 * i64::from(halfwords)), 6))
        }
        _ => None,
    }
}

/// `[endbr] [mov $index, %r11d or %ecx] [bnd] jmp *slot`. A retpoline loads the slot instead.
fn x86(code: &[u8], address: u64, i386_pointer: Option<u64>) -> Option<Jump> {
    let rest = match code {
        [0xf3, 0x0f, 0x1e, 0xfa | 0xfb, rest @ ..] | rest => rest,
    };
    let rest = match rest {
        [0x41, 0xbb, _, _, _, _, rest @ ..] | [0xb9, _, _, _, _, rest @ ..] | rest => rest,
    };
    let (base, operand) = match (rest.strip_prefix(b"\xf2").unwrap_or(rest), i386_pointer) {
        ([0xff, 0x25, operand @ ..] | [0x4c, 0x8b, 0x1d, operand @ ..], None) => (None, operand),
        ([0xff, 0x25, operand @ ..] | [0x50, 0xa1, operand @ ..], Some(_)) => (Some(0), operand),
        ([0xff, 0xa3, operand @ ..] | [0x50, 0x8b, 0x83, operand @ ..], Some(_)) => (i386_pointer, operand),
        _ => return None,
    };
    let (distance, length) =
        (i32::from_le_bytes(*operand.first_chunk()?), (code.len() - operand.len() + 4) as u64);
    let slot = match base {
        None => address.wrapping_add(length).wrapping_add_signed(distance.into()),
        Some(base) => (base as u32).wrapping_add_signed(distance).into(),
    };
    Some((slot, length))
}

/// `[bti c]; adrp x16, page; ldr x17, [x16, offset]`
fn aarch64(word: impl Fn(usize) -> Option<u32>, address: u64) -> Option<Jump> {
    let first = usize::from(word(0)? == 0xd503_245f);
    let adrp = word(first).filter(|adrp| adrp & 0x9f00_001f == 0x9000_0010)?;
    let load = word(first + 1).filter(|load| load & 0xffc0_03ff == 0xf940_0211)?;
    let pages = ((adrp << 8).cast_signed() >> 13) << 2 | (adrp >> 29 & 3).cast_signed();
    let page = (address.wrapping_add(4 * first as u64) & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
    Some((page.wrapping_add(8 * u64::from(load >> 10 & 0xfff)), 4 * first as u64 + 16))
}

/// `add ip, pc, high; add ip, ip, middle; ldr pc, [ip, low]!`, or the same with the distance in a literal.
fn arm(word: impl Fn(usize) -> Option<u32>, address: u64) -> Option<Jump> {
    // Thumb callers enter by `bx pc`.
    let first = usize::from(word(0)? & 0xffff == 0x4778);
    let pc_at = |index: usize| (address as u32).wrapping_add(4 * index as u32 + 8);
    if [word(first)?, word(first + 1)?, word(first + 2)?] == [0xe59f_c004, 0xe08c_c00f, 0xe59c_f000] {
        return Some((pc_at(first + 1).wrapping_add(word(first + 3)?).into(), 4 * first as u64 + 16));
    }
    let mut slot = pc_at(first);
    for index in first..first + 4 {
        let (instruction, operand) = word(index).map(|word| (word >> 12, word & 0xfff))?;
        match (instruction, index == first) {
            (0xe28fc, true) | (0xe28cc, false) => {
                slot = slot.wrapping_add((operand & 0xff).rotate_right(2 * (operand >> 8)));
            }
            (0xe5bcf, false) => return Some((slot.wrapping_add(operand).into(), 4 * index as u64 + 4)),
            _ => break,
        }
    }
    None
}

/// `[std r2, 24(r1)]; [addis r12, r2, high]; ld r12, low(r12 or r2); mtctr r12; bctr`
fn ppc64le(word: impl Fn(usize) -> Option<u32>, table_pointer: u64) -> Option<Jump> {
    let first = usize::from(word(0)? == 0xf841_0018);
    let operand = |index, instruction| {
        word(index).filter(|word| word >> 16 == instruction).map(|word| i64::from(word as i16))
    };
    let (distance, next) = match operand(first, 0x3d82) {
        Some(high) => ((high << 16) + operand(first + 1, 0xe98c)?, first + 2),
        None => (operand(first, 0xe982)?, first + 1),
    };
    ([word(next)?, word(next + 1)?] == [0x7d89_03a6, 0x4e80_0420])
        .then(|| (table_pointer.wrapping_add_signed(distance), 4 * next as u64 + 8))
}
