//! Names from a recording or a binary, made safe to print.

/// Turns bytes into text that can hold no terminal escape and no line break.
pub(crate) fn printable(bytes: &[u8]) -> Box<str> {
    let mut text = String::with_capacity(bytes.len());
    for character in String::from_utf8_lossy(bytes).chars() {
        if character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') {
            text.extend(character.escape_default());
        } else {
            text.push(character);
        }
    }
    text.into()
}

/// A path as safe text.
pub(crate) fn printable_path(path: &std::path::Path) -> Box<str> {
    printable(path.as_os_str().as_encoded_bytes())
}
