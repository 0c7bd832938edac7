//! The kernel's `printf`, with its extensions for pointers.

use std::net::{Ipv4Addr, Ipv6Addr};

use rperf::flow::Address;

use super::evaluate::{Evaluator, MOST_TEXT, Value, cast};
use super::expression::Expression;
use crate::kernel::kernel_symbol;

/// An argument that has no value in this sample, as it needs the kernel's memory, is `?`.
pub fn format<'a>(evaluator: &Evaluator<'a>, expressions: &'a [Expression]) -> Option<Vec<u8>> {
    let [Expression::Text(format), arguments @ ..] = expressions else { return None };
    let (mut printf, mut text) = (Printf { evaluator, format, arguments: arguments.iter() }, Vec::new());
    loop {
        text.extend(printf.span(|byte| byte != b'%'));
        if !printf.skip(b'%') {
            return Some(text);
        }
        text.extend(if printf.skip(b'%') { b"%".into() } else { printf.conversion().unwrap_or(b"?".into()) });
    }
}

struct Printf<'e, 'a> {
    evaluator: &'e Evaluator<'a>,
    /// What is left of both.
    format: &'a [u8],
    arguments: std::slice::Iter<'a, Expression>,
}

impl<'a> Printf<'_, 'a> {
    fn span(&mut self, test: impl Fn(u8) -> bool) -> &'a [u8] {
        let span;
        (span, self.format) =
            self.format.split_at(self.format.iter().take_while(|&&byte| test(byte)).count());
        span
    }

    fn skip(&mut self, byte: u8) -> bool {
        self.format.first() == Some(&byte) && self.format.split_off_first().is_some()
    }

    fn number(&mut self) -> Option<i128> {
        self.evaluator.number(self.arguments.next()?)
    }

    /// A width or a precision.
    fn count(&mut self) -> usize {
        let count = match self.skip(b'*') {
            true => self.number().and_then(|count| count.unsigned_abs().try_into().ok()),
            false => String::from_utf8_lossy(self.span(|byte| byte.is_ascii_digit())).parse().ok(),
        };
        count.unwrap_or(0).min(MOST_TEXT)
    }

    fn conversion(&mut self) -> Option<Vec<u8>> {
        let flags = self.span(|byte| b"-+ #0".contains(&byte));
        let (has, mut width) = (|flag| flags.contains(&flag), self.count());
        let precision = self.skip(b'.').then(|| self.count());
        let size = match self.span(|byte| b"hlLzZt".contains(&byte)) {
            b"hh" => 1,
            b"h" => 2,
            b"" => 4,
            b"ll" | b"L" => 8,
            _ => self.evaluator.tracepoint.long_size(),
        };
        let text = match *self.format.split_off_first()? {
            b'c' => vec![self.number()? as u8],
            b's' => {
                let argument = self.arguments.next()?;
                let unknown =
                    || Some(format!("{:x}", self.evaluator.number(argument)? as u64).into_bytes().into());
                let bytes = self.evaluator.bytes(argument).or_else(unknown)?;
                bytes
                    .iter()
                    .copied()
                    .take_while(|&byte| byte != 0)
                    .take(precision.unwrap_or(usize::MAX))
                    .collect()
            }
            b'p' => self.pointer(&mut width)?.into_bytes(),
            letter => {
                let number = cast(self.number()?, size, !matches!(letter, b'd' | b'i'));
                let (lead, digits) = match (letter, number.unsigned_abs()) {
                    (b'd' | b'i', magnitude) if number < 0 => ("-", magnitude.to_string()),
                    (b'd' | b'i', magnitude) if has(b'+') => ("+", magnitude.to_string()),
                    (b'd' | b'i', magnitude) if has(b' ') => (" ", magnitude.to_string()),
                    (b'd' | b'i' | b'u', magnitude) => ("", magnitude.to_string()),
                    (b'o', magnitude) => {
                        (if has(b'#') && magnitude != 0 { "0" } else { "" }, format!("{magnitude:o}"))
                    }
                    (b'x', magnitude) => (if has(b'#') { "0x" } else { "" }, format!("{magnitude:x}")),
                    (b'X', magnitude) => (if has(b'#') { "0X" } else { "" }, format!("{magnitude:X}")),
                    _ => return None,
                };
                let filled = if has(b'0') && !has(b'-') { width.saturating_sub(lead.len()) } else { 0 };
                format!("{lead}{digits:0>0$}", precision.unwrap_or(0).max(filled)).into_bytes()
            }
        };
        let padding = vec![b' '; width.saturating_sub(text.len())];
        Some(if has(b'-') { [text, padding] } else { [padding, text] }.concat())
    }

    /// As `Documentation/core-api/printk-formats.rst` has them. A plain pointer is shown as perf shows it, not hashed.
    fn pointer(&mut self, width: &mut usize) -> Option<String> {
        let kind = self.span(|byte| byte.is_ascii_alphanumeric());
        let bytes = match self.evaluator.value(self.arguments.next()?)? {
            Value::Bytes(bytes) => bytes,
            Value::Number(number) => {
                let address = Address(number as u64);
                let symbol = || kernel_symbol(self.evaluator.machine, address);
                let name = match kind {
                    b"s" | b"f" => symbol().map(|symbol| symbol.name.to_owned()),
                    b"S" | b"F" | b"B" => {
                        symbol().map(|symbol| format!("{}+{:#x}", symbol.name, address.since(symbol.start)))
                    }
                    _ => address.is_none().then(|| "(nil)".to_owned()),
                };
                return Some(name.unwrap_or_else(|| format!("{address:#x}")));
            }
        };
        let hex = |bytes: &[u8], separator| {
            bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(separator)
        };
        let version_4 = |at: usize| Some(Ipv4Addr::from(*bytes.get(at..)?.first_chunk::<4>()?));
        let version_6 = |at: usize| Some(Ipv6Addr::from(*bytes.get(at..)?.first_chunk::<16>()?));
        Some(match kind {
            b"I4" => version_4(0)?.to_string(),
            b"I6c" => version_6(0)?.to_string(),
            b"I6" => version_6(0)?.segments().map(|segment| format!("{segment:04x}")).join(":"),
            [b'I', b'S', options @ ..] => {
                let port = u16::from_be_bytes(*bytes.get(2..)?.first_chunk()?);
                match (self.evaluator.tracepoint.number(&bytes[..2]), options.contains(&b'p')) {
                    (2, true) => format!("{}:{port}", version_4(4)?),
                    (2, false) => version_4(4)?.to_string(),
                    (10, true) => format!("[{}]:{port}", version_6(8)?),
                    (10, false) => version_6(8)?.to_string(),
                    _ => "(einval)".to_owned(),
                }
            }
            b"M" => hex(bytes.get(..6)?, ":"),
            b"U" | b"Ub" => [0..4, 4..6, 6..8, 8..10, 10..16]
                .map(|part| bytes.get(part).map(|part| hex(part, "")))
                .into_iter()
                .collect::<Option<Vec<_>>>()?
                .join("-"),
            // The width is the number of bytes.
            b"h" => hex(bytes.get(..std::mem::take(width).max(1))?, " "),
            b"hN" => hex(bytes.get(..std::mem::take(width).max(1))?, ""),
            _ => return None,
        })
    }
}
