//! Turns linker names into those of the source.

use std::borrow::Cow;
use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr;

// Links the C++ runtime.
use link_cplusplus as _;

unsafe extern "C" {
    fn __cxa_demangle(
        name: *const c_char,
        buffer: *mut c_char,
        size: *mut usize,
        status: *mut c_int,
    ) -> *mut c_char;
    fn free(memory: *mut c_void);
}

/// The name in the source, for Rust, C++ and OCaml. Any other is left as it is.
pub(crate) fn demangle(name: &[u8]) -> Cow<'_, [u8]> {
    // Without these prefixes, the demanglers would read the C function `f` as the type `float`.
    let demangled = match name {
        [b'_', b'Z', ..] => rust(name).or_else(|| cpp(name)),
        [b'_', b'R', ..] => rust(name),
        _ => ocaml(name),
    };
    demangled.map_or(name.into(), Cow::Owned)
}

fn rust(name: &[u8]) -> Option<Vec<u8>> {
    let demangled = rustc_demangle::try_demangle(str::from_utf8(name).ok()?).ok()?;
    Some(format!("{demangled:#}").into_bytes())
}

/// Asks the C++ runtime, as perf does. The crate `cpp_demangle` spells one name in twelve otherwise, some wrongly.
fn cpp(name: &[u8]) -> Option<Vec<u8>> {
    let name = CString::new(name).ok()?;
    // SAFETY: `name` ends in a NUL. The Itanium C++ ABI allows null for the other arguments, and then
    // returns null or a string from `malloc` that is ours to free.
    unsafe {
        let text = __cxa_demangle(name.as_ptr(), ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
        let demangled = (!text.is_null()).then(|| std::ffi::CStr::from_ptr(text).to_bytes().to_vec());
        free(text.cast());
        demangled
    }
}

/// `camlStdlib__$40_12` is `Stdlib.@_12`.
fn ocaml(name: &[u8]) -> Option<Vec<u8>> {
    let has_separator = |rest: &[u8]| rest.windows(2).any(|pair| matches!(pair, b"__" | [b'.' | b'$', _]));
    let is_in_module = |rest: &&[u8]| rest.first().is_some_and(u8::is_ascii_uppercase) && has_separator(rest);
    let mut rest = name.strip_prefix(b"caml").filter(is_in_module)?;
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let mut text = Vec::new();
    loop {
        let (byte, length) = match rest {
            [] => return Some(text),
            [b'_', b'_', ..] => (b'.', 2),
            [b'$', high, low, ..] => match digit(high).zip(digit(low)) {
                Some((high, low)) => ((high * 16 + low) as u8, 3),
                None => (b'$', 1),
            },
            [byte, ..] => (*byte, 1),
        };
        text.push(byte);
        rest = &rest[length..];
    }
}
