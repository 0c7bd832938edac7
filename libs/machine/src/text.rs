//! Names from a recording or a binary, made safe to print.

use std::borrow::Cow;

/// Text from a recording, with no terminal escape, line break or change of direction left in it.
pub fn printable_text(bytes: &[u8]) -> Cow<'_, str> {
    let text = String::from_utf8_lossy(bytes);
    if !text.contains(is_unsafe) {
        return text;
    }
    let mut safe = String::new();
    for character in text.chars() {
        if is_unsafe(character) { safe.extend(character.escape_default()) } else { safe.push(character) }
    }
    safe.into()
}

fn is_unsafe(character: char) -> bool {
    // Unicode's `Bidi_Control` characters make a terminal show the rest of a line in another order.
    let turns_text = matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') || turns_text
}

/// [`printable_text`], to keep.
pub(crate) fn printable(bytes: &[u8]) -> Box<str> {
    printable_text(bytes).into()
}

/// The lines of a text file, whatever ends them, without a byte order mark.
pub(crate) fn lines(file: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file));
    std::iter::from_fn(move || {
        let text = rest?;
        let (line, end) = text.split_at(memchr::memchr2(b'\n', b'\r', text).unwrap_or(text.len()));
        rest = end.strip_prefix(b"\r\n").or(end.get(1..));
        Some(line)
    })
}

/// A path as safe text.
pub(crate) fn printable_path(path: &std::path::Path) -> Box<str> {
    printable(path.as_os_str().as_encoded_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_of_direction_are_escaped_and_letters_are_not() {
        for code in [0x61c, 0x200e, 0x200f].into_iter().chain(0x202a..=0x202e).chain(0x2066..=0x2069) {
            let name = format!("é{}א", char::from_u32(code).unwrap());
            assert_eq!(printable_text(name.as_bytes()), format!("é\\u{{{code:x}}}א"));
        }
    }
}
