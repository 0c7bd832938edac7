//! Text in printf's layouts, without `core::fmt`, which would cost more than decoding does.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::ops::Deref;
use std::path::Path;

pub use rperf::machine::printable_text as printable;

pub const NANOSECONDS_PER_SECOND: u64 = 1_000_000_000;
/// The first number that has more.
const EIGHT_DIGITS: u64 = 100_000_000;
const ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);

/// Output under construction. Each method names the printf format that it stands for.
#[derive(Clone, Debug, Default)]
pub struct Text(Vec<u8>);

impl Text {
    /// `%s`
    #[inline]
    pub fn put(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.0.extend_from_slice(text.as_ref());
        self
    }

    /// For rare lines, where speed does not matter.
    pub fn write_fmt(&mut self, arguments: fmt::Arguments<'_>) {
        Write::write_fmt(self, arguments).expect("writing to memory cannot fail");
    }

    /// Keeps only the first bytes.
    #[inline]
    pub fn truncate(&mut self, length: usize) {
        self.0.truncate(length);
    }

    pub(crate) fn overwrite(&mut self, index: usize, byte: u8) -> &mut Self {
        self.0[index] = byte;
        self
    }

    /// Empties it, and keeps its memory.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// `%*s` of nothing.
    #[inline]
    pub fn spaces(&mut self, count: usize) -> &mut Self {
        let end = self.len() + count;
        // A copy of fixed size needs no call to memset.
        self.put([b' '; 16]).0.resize(end, b' ');
        self
    }

    /// Adds spaces until what was written from `start` on is `width` bytes wide.
    pub fn pad_from(&mut self, start: usize, width: usize) -> &mut Self {
        self.spaces((start + width).saturating_sub(self.len()))
    }

    /// `%*s`
    pub fn right(&mut self, text: impl AsRef<[u8]>, width: usize) -> &mut Self {
        self.spaces(width.saturating_sub(text.as_ref().len())).put(text)
    }

    /// `%x`
    #[inline]
    pub fn hex(&mut self, value: u64) -> &mut Self {
        let zeros = (value | 1).leading_zeros() / 4;
        let end = self.len() + 16 - zeros as usize;
        // A copy of fixed size needs no call to memcpy.
        self.put(hex_digits(value << (4 * zeros))).truncate(end);
        self
    }

    /// `%16x`
    pub fn address(&mut self, value: u64) -> &mut Self {
        self.spaces((value | 1).leading_zeros() as usize / 4).hex(value)
    }

    /// `%016x`
    pub fn full_hex(&mut self, value: u64) -> &mut Self {
        self.put(hex_digits(value))
    }

    /// `%#x`, which leaves zero without its `0x`.
    pub fn c_hex(&mut self, value: u64) -> &mut Self {
        self.put(if value == 0 { "" } else { "0x" }).hex(value)
    }

    /// `%02x` for each byte, with spaces between them.
    pub fn hex_bytes(&mut self, bytes: &[u8]) -> &mut Self {
        for (index, &byte) in bytes.iter().enumerate() {
            self.put(if index == 0 { "" } else { " " }).put(&hex_digits(byte.into())[14..]);
        }
        self
    }

    /// `%*u`
    #[inline]
    pub fn unsigned(&mut self, value: u64, width: usize) -> &mut Self {
        if value >= EIGHT_DIGITS {
            return self.long_unsigned(value, width);
        }
        let digits = decimal_digits(value);
        let zeros = (digits ^ ZEROS | 1 << 56).trailing_zeros() / 8;
        let length = 8 - zeros as usize;
        let end = self.spaces(width.saturating_sub(length)).len() + length;
        self.put((digits >> (8 * zeros)).to_le_bytes()).truncate(end);
        self
    }

    fn long_unsigned(&mut self, value: u64, width: usize) -> &mut Self {
        self.unsigned(value / EIGHT_DIGITS, width.saturating_sub(8))
            .put(decimal_digits(value % EIGHT_DIGITS).to_le_bytes())
    }

    /// `%*d`
    pub fn signed(&mut self, value: i32, width: usize) -> &mut Self {
        let size = u64::from(value.unsigned_abs());
        if value >= 0 {
            return self.unsigned(size, width);
        }
        self.spaces(width.saturating_sub(size.ilog10() as usize + 2)).put("-").unsigned(size, 0)
    }

    /// `%03d`
    pub fn three_digits(&mut self, value: i32) -> &mut Self {
        let lead = match value {
            -9..0 => "-0",
            ..0 => "-",
            0..10 => "00",
            10..100 => "0",
            _ => "",
        };
        self.put(lead).unsigned(value.unsigned_abs().into(), 0)
    }

    /// `%*u.%09u` of a time in nanoseconds.
    #[inline]
    pub fn seconds(&mut self, time: u64, width: usize) -> &mut Self {
        let fraction = time % NANOSECONDS_PER_SECOND;
        self.unsigned(time / NANOSECONDS_PER_SECOND, width)
            .put([b'.', b'0' + (fraction / EIGHT_DIGITS) as u8])
            .put(decimal_digits(fraction % EIGHT_DIGITS).to_le_bytes())
    }

    /// The same with 6 decimals, unless it `shows_nanoseconds`.
    #[inline]
    pub fn time(&mut self, time: u64, width: usize, shows_nanoseconds: bool) -> &mut Self {
        let end = self.seconds(time, width).len();
        self.truncate(if shows_nanoseconds { end } else { end - 3 });
        self
    }

    /// Gives the [time](Self::time) that ends at `end` the decimals of another.
    #[inline]
    pub(crate) fn overwrite_fraction(&mut self, end: usize, time: u64, shows_nanoseconds: bool) {
        let fraction = time % NANOSECONDS_PER_SECOND;
        if shows_nanoseconds {
            self.0[end - 9] = b'0' + (fraction / EIGHT_DIGITS) as u8;
            self.0[end - 8..end].copy_from_slice(&decimal_digits(fraction % EIGHT_DIGITS).to_le_bytes());
        } else {
            self.0[end - 6..end].copy_from_slice(&decimal_digits(fraction / 1000).to_le_bytes()[2..]);
        }
    }
}

impl fmt::Display for Text {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        String::from_utf8_lossy(self).fmt(out)
    }
}

impl Deref for Text {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.put(text);
        Ok(())
    }
}

#[inline]
fn hex_digits(value: u64) -> [u8; 16] {
    const ONES: u64 = 0x0101_0101_0101_0101;
    // Spreads eight nibbles over eight bytes, and turns them all into digits at once.
    let half = |nibbles: u32| {
        let mut spread = u64::from(nibbles);
        spread = (spread | spread << 16) & 0x0000_ffff_0000_ffff;
        spread = (spread | spread << 8) & 0x00ff_00ff_00ff_00ff;
        spread = (spread | spread << 4) & (0x0f * ONES);
        let letters = (spread + 6 * ONES) >> 4 & ONES;
        u128::from(spread + u64::from(b'0') * ONES + letters * u64::from(b'a' - b'0' - 10))
    };
    (half((value >> 32) as u32) << 64 | half(value as u32)).to_be_bytes()
}

/// The eight digits of a number below [`EIGHT_DIGITS`], the first in the lowest byte.
#[inline]
fn decimal_digits(value: u64) -> u64 {
    // Each step halves all parts at once. The products and shifts divide them by 100, and then by 10.
    let fours = (value / 10_000) | (value % 10_000) << 32;
    let hundreds = (fours * 10_486) >> 20 & 0x7f_0000_007f;
    let twos = hundreds | (fours - 100 * hundreds) << 16;
    let tens = (twos * 103) >> 10 & 0x000f_000f_000f_000f;
    tens | (twos - 10 * tens) << 8 | ZEROS
}

/// A path as text that cannot break a line or steer a terminal.
pub fn printable_path(path: &Path) -> Cow<'_, str> {
    printable(path.as_os_str().as_encoded_bytes())
}

/// A number with commas between its thousands.
pub fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// A time in nanoseconds, as `--time` takes it.
pub fn seconds(time: u64) -> String {
    String::from_utf8_lossy(Text::default().seconds(time, 0)).into_owned()
}

/// "1 gap" or "2,000 gaps".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

#[cfg(test)]
pub fn written(write: impl FnOnce(&mut Text) -> &mut Text) -> String {
    String::from_utf8(write(&mut Text::default()).to_vec()).unwrap()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers() -> impl Iterator<Item = u64> {
        let patterns = [u64::MAX, 1 << 63, 0xfedc_ba98_7654_3210, 0x9a0b_1c2d_3e4f_5a69];
        let shifted = patterns.into_iter().flat_map(|pattern| (0..64).map(move |shift| pattern >> shift));
        shifted.chain((0..20).flat_map(|power| [10u64.pow(power) - 1, 10u64.pow(power)]))
    }

    #[test]
    fn hexadecimal_agrees_with_format() {
        for value in numbers() {
            assert_eq!(written(|text| text.put("<").hex(value).put(">")), format!("<{value:x}>"));
            assert_eq!(written(|text| text.address(value)), format!("{value:16x}"));
            assert_eq!(written(|text| text.full_hex(value)), format!("{value:016x}"));
        }
        assert_eq!(written(|text| text.c_hex(0).put(" ").c_hex(16)), "0 0x10");
        assert_eq!(written(|text| text.hex_bytes(&[0x0f, 0xa0, 0])), "0f a0 00");
    }

    #[test]
    fn decimal_agrees_with_format() {
        for value in numbers().chain((0..10_000).map(|half| half * 10_001)) {
            assert_eq!(written(|text| text.unsigned(value, 10)), format!("{value:10}"));
            let (seconds, fraction) = (value / 1_000_000_000, value % 1_000_000_000);
            assert_eq!(written(|text| text.seconds(value, 5)), format!("{seconds:5}.{fraction:09}"));
            for value in [value as i32, (value as i32).wrapping_neg()] {
                assert_eq!(written(|text| text.signed(value, 7)), format!("{value:7}"));
                assert_eq!(written(|text| text.three_digits(value)), format!("{value:03}"));
            }
        }
    }

    #[test]
    fn padding_never_cuts() {
        assert_eq!(written(|text| text.right("ab", 4).right("long", 2)), "  ablong");
        assert_eq!(written(|text| text.put("xab").pad_from(1, 4).pad_from(0, 2)), "xab  ");
    }

    #[test]
    fn recorded_text_cannot_break_lines_or_steer_a_terminal() {
        assert_eq!(printable(b"a\n\x1b[2J\xff"), "a\\n\\u{1b}[2J\u{fffd}");
    }

    #[test]
    fn counts_are_readable() {
        assert_eq!([counted(1, "gap"), counted(1_002_030, "gap")], ["1 gap", "1,002,030 gaps"]);
    }
}
