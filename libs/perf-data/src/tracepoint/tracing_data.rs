//! The container of the format descriptions, which is the start of trace-cmd's file format.
//!
//! ```text
//! magic, version, whether it is big-endian, the size of a long, the page size
//! "header_page", file; "header_event", file
//! count, files                        ftrace's own events
//! count, (system, count, files)...    all others
//! kallsyms, printk formats             each with a 32-bit size
//! ```
//!
//! A file is a 64-bit size and its bytes.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Tracepoint;
use super::format::{self, Abi};
use crate::bytes::Cursor;
use crate::{ByteOrder, Damage};

const MAGIC: &[u8] = b"\x17\x08\x44tracing";
/// A system is a folder in tracefs.
const LONGEST_SYSTEM: usize = 255;

/// Adds the tracepoints by their ids. After an error, `found` has all that could be read.
pub(crate) fn parse(bytes: &[u8], found: &mut FxHashMap<u64, Tracepoint>) -> Result<(), Damage> {
    let mut data = Cursor::new(bytes.strip_prefix(MAGIC).ok_or(Damage::BadDescription)?, ByteOrder::Little);
    let _version = name(&mut data)?;
    let &[order @ (0 | 1), long_size @ (4 | 8)] = data.bytes(2)? else { return Err(Damage::BadDescription) };
    data.order = if order == 0 { ByteOrder::Little } else { ByteOrder::Big };
    let abi = Abi { order: data.order, long_size: long_size.into() };
    let _page_size = data.u32()?;
    for _ring_buffer_header in 0..2 {
        name(&mut data)?;
        file(&mut data)?;
    }
    let mut are_all_good = true;
    let mut read_system = |system: &[u8], data: &mut Cursor<'_>| {
        for _ in 0..data.u32()? {
            let text = String::from_utf8_lossy(file(data)?);
            let described = format::parse(&String::from_utf8_lossy(system), &text, abi);
            are_all_good &= described.is_some();
            found.extend(described);
        }
        Ok::<_, Damage>(())
    };
    read_system(b"ftrace", &mut data)?;
    for _ in 0..data.u32()? {
        read_system(name(&mut data)?, &mut data)?;
    }
    let strings = Arc::new(printk_formats(&mut data).unwrap_or_default());
    found.values_mut().for_each(|tracepoint| tracepoint.strings = Arc::clone(&strings));
    if are_all_good { Ok(()) } else { Err(Damage::BadDescription) }
}

/// Its lines are such as `0xffffffff82a1 : "Start context switch"`.
fn printk_formats(data: &mut Cursor<'_>) -> Result<FxHashMap<u64, String>, Damage> {
    let (_kallsyms, list) = (data.string()?, data.string()?);
    let entries = list.lines().filter_map(|line| line.strip_prefix("0x")?.split_once(" : "));
    Ok(entries
        .filter_map(|(address, text)| Some((u64::from_str_radix(address, 16).ok()?, text.to_owned())))
        .collect())
}

fn name<'a>(data: &mut Cursor<'a>) -> Result<&'a [u8], Damage> {
    let name = data.c_string()?;
    data.bytes(name.len() as u64 + 1)?;
    if name.len() > LONGEST_SYSTEM { Err(Damage::BadSize(name.len() as u64)) } else { Ok(name) }
}

fn file<'a>(data: &mut Cursor<'a>) -> Result<&'a [u8], Damage> {
    let size = data.u64()?;
    data.bytes(size)
}
