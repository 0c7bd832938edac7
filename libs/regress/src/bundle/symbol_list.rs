//! The lines of a list of symbols that a fixture needs.

use std::path::Path;

use rustc_hash::FxHashSet;

/// If the file is the kernel's list or a JIT compiler's `perf-PID.map`: its lines that have one of `names`.
pub(super) fn lines(
    is_kallsyms: bool,
    name: &Path,
    file: &[u8],
    names: &FxHashSet<Vec<u8>>,
) -> Option<Vec<u8>> {
    if !is_kallsyms {
        name.file_name()?.to_str()?.strip_prefix("perf-")?.strip_suffix(".map")?;
    }
    // The kernel's list has no sizes, so there the next line stays too.
    let mut ends_symbol = true;
    let is_wanted = |line: &&[u8]| {
        let rest = after_word(after_word(line.trim_ascii()));
        let is_named = names.contains(if is_kallsyms { first_word(rest) } else { rest });
        std::mem::replace(&mut ends_symbol, is_named) && is_kallsyms || is_named
    };
    Some(file.split_inclusive(|&byte| byte == b'\n').filter(is_wanted).collect::<Vec<_>>().concat())
}

fn first_word(line: &[u8]) -> &[u8] {
    line.split(u8::is_ascii_whitespace).next().unwrap_or_default()
}

fn after_word(line: &[u8]) -> &[u8] {
    line[first_word(line).len()..].trim_ascii_start()
}
