//! The list of functions that a JIT compiler leaves in `/tmp/perf-PID.map`.

use super::aliases::Traits;
use super::{Spelling, Symbols};
use crate::text::lines;

impl Symbols {
    /// The one symbol of a function from a jitdump.
    pub fn from_jit_function(name: &[u8], size: u64) -> Self {
        let mut symbols = Self::default();
        let name_at = symbols.keep(name);
        symbols.add(0..size, name_at, Spelling::Demangled, Traits::function());
        symbols.indexed()
    }

    /// Reads lines of `START SIZE NAME`, with hexadecimal numbers, and passes over others. Where they overlap,
    /// the compiler has reused the memory, so the later line holds. It also gives the first bad line's number.
    pub fn from_jit_map(file: &[u8]) -> (Self, Option<usize>) {
        let (mut symbols, mut bad_line) = (Self::default(), None);
        for (line, number) in lines(file).map(String::from_utf8_lossy).zip(1..) {
            let Some((start, size, name)) = parse_line(&line) else {
                bad_line = bad_line.or((!line.trim().is_empty()).then_some(number));
                continue;
            };
            let name_at = symbols.keep(name.as_bytes());
            symbols.add(
                start..start.saturating_add(size.max(1)),
                name_at,
                Spelling::Verbatim,
                Traits::function(),
            );
        }
        (symbols.indexed(), bad_line)
    }
}

fn parse_line(line: &str) -> Option<(u64, u64, &str)> {
    let (start, rest) = leading_number(line.trim())?;
    let (size, name) = leading_number(rest)?;
    Some((start, size, name))
}

fn leading_number(text: &str) -> Option<(u64, &str)> {
    let (number, rest) = text.split_once(char::is_whitespace)?;
    let digits = number.strip_prefix("0x").or_else(|| number.strip_prefix("0X")).unwrap_or(number);
    Some((u64::from_str_radix(digits, 16).ok()?, rest.trim_start()))
}

#[cfg(test)]
mod tests {
    use rperf_flow::{Address, FileOffset};

    use super::*;

    #[test]
    fn the_later_line_holds() {
        let (symbols, _) = Symbols::from_jit_map(b"10 8 small\n20 20 large\n0 28 over\n30 4 within\n");
        let name = |at| symbols.find(FileOffset(at), Address(at), None).unwrap().name;
        assert_eq!([0x10, 0x27, 0x28, 0x30, 0x34].map(name), ["over", "over", "large", "within", "large"]);
    }

    #[test]
    fn any_spelling_of_the_list_is_read() {
        for file in [
            "a0 10 fib (int)\n",
            "b8 1 f\ra0 10 fib (int)\r",
            "\u{feff}0XA0  0x10\tfib (int) \r\n\r\n",
            "junk\n\na0 10 fib (int)",
        ] {
            let (symbols, bad_line) = Symbols::from_jit_map(file.as_bytes());
            assert_eq!(bad_line, file.starts_with("junk").then_some(1));
            let name = |at| symbols.find(FileOffset(at), Address(at), None).map(|symbol| symbol.name);
            assert_eq!([0x9f, 0xaf, 0xb0].map(name), [None, Some("fib (int)"), None], "{file:?}");
        }
    }
}
