//! Just enough of an x86 assembler to spell control flow. No size depends on a label, so one pass does.

use super::code::{Field, Instruction};
use super::words::{Cause, Words};

const PLAIN: &[(&str, &[u8])] = &[
    ("ret", &[0xc3]),
    ("retf", &[0xcb]),
    ("callf", &[0xff, 0x18]),
    ("jmpf", &[0xff, 0x28]),
    ("syscall", &[0x0f, 0x05]),
    ("sysenter", &[0x0f, 0x34]),
    ("sysexit", &[0x0f, 0x35]),
    ("int3", &[0xcc]),
    ("hlt", &[0xf4]),
    ("vmlaunch", &[0x0f, 0x01, 0xc2]),
    ("vmresume", &[0x0f, 0x01, 0xc3]),
];

/// In the order of their condition codes.
const CONDITIONS: [&str; 16] =
    ["jo", "jno", "jb", "jae", "je", "jne", "jbe", "ja", "js", "jns", "jp", "jnp", "jl", "jge", "jle", "jg"];

const MAX_LENGTH: usize = 15;

/// Assembles one instruction of 16, 32 or 64-bit code.
pub fn assemble<'text>(
    mnemonic: &str,
    words: &mut Words<'text>,
    bits: u32,
) -> Result<Instruction<'text>, Cause> {
    let plain = |bytes: &[u8]| Ok(Instruction { bytes: bytes.to_vec(), target: None });
    let direct = |bytes: &[u8], size: usize, words: &mut Words<'text>| {
        let (position, width) = (8 * bytes.len() as u32, 8 * size as u32);
        let field = Field { position, width, origin: (bytes.len() + size) as u64, scale: 0 };
        Ok(Instruction {
            bytes: [bytes, &vec![0; size]].concat(),
            target: Some((words.word("a target")?, field)),
        })
    };
    let near = if bits == 16 { 2 } else { 4 };
    let rex_w: &[u8] = if bits == 64 { &[0x48] } else { &[] };
    if let Some((_, bytes)) = PLAIN.iter().find(|(name, _)| *name == mnemonic) {
        return plain(bytes);
    }
    let condition = if mnemonic == "jcc" { "jne" } else { mnemonic };
    if let Some(code) = CONDITIONS.iter().position(|name| *name == condition) {
        return match words.flag("short") {
            true => direct(&[0x70 | code as u8], 1, words),
            false => direct(&[0x0f, 0x80 | code as u8], near, words),
        };
    }
    match mnemonic {
        "nop" => match words.number_or(1)? {
            length @ 1..=MAX_LENGTH => plain(&[&vec![0x66; length - 1][..], &[0x90]].concat()),
            _ => Err(format!("an instruction has 1 to {MAX_LENGTH} bytes")),
        },
        "call" if is_indirect(words) => plain(&[0xff, 0xd0]),
        "call" => direct(&[0xe8], near, words),
        "jmp" if is_indirect(words) => plain(&[0xff, 0xe0]),
        "jmp" if words.flag("short") => direct(&[0xeb], 1, words),
        "jmp" => direct(&[0xe9], near, words),
        "loop" => direct(&[0xe2], 1, words),
        "int" => plain(&[0xcd, words.number("a vector")?]),
        "iret" => plain(&[rex_w, &[0xcf]].concat()),
        "sysret" => plain(&[rex_w, &[0x0f, 0x07]].concat()),
        _ => Err(format!("unknown instruction {mnemonic:?}")),
    }
}

fn is_indirect(words: &mut Words) -> bool {
    ["rax", "eax", "ax"].iter().any(|register| words.flag(register))
}
