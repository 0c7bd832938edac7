//! Names from a recording or a binary, made safe to print.

use std::borrow::Cow;

/// Text from a recording, with no terminal escape and no line break left in it.
pub fn printable_text(bytes: &[u8]) -> Cow<'_, str> {
    let is_unsafe = |character: char| character.is_control() || matches!(character, '\u{2028}' | '\u{2029}');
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

/// [`printable_text`], to keep.
pub(crate) fn printable(bytes: &[u8]) -> Box<str> {
    printable_text(bytes).into()
}

/// A path as safe text.
pub(crate) fn printable_path(path: &std::path::Path) -> Box<str> {
    printable(path.as_os_str().as_encoded_bytes())
}
