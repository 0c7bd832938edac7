//! One `format` file of tracefs.
//!
//! ```text
//! name: lock_release
//! ID: 74
//! format:
//!     field:int common_pid;           offset:4;   size:4;  signed:1;
//!
//!     field:__data_loc char[] name;   offset:8;   size:4;  signed:0;
//!     field:void * lockdep_addr;      offset:16;  size:8;  signed:0;
//!
//! print fmt: "%p %s", REC->lockdep_addr, __get_str(name)
//! ```

use super::Tracepoint;
use super::field::{Extent, Number, Shape, TracepointField};
use crate::ByteOrder;

/// A probe can have 128 arguments, and no tracepoint has as many.
const MAX_FIELDS: usize = 512;

/// What the recorded machine's compiler did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Abi {
    pub order: ByteOrder,
    pub long_size: usize,
}

/// The id and the description, unless a part is missing or bad.
pub(super) fn parse(system: &str, text: &str, abi: Abi) -> Option<(u64, Tracepoint)> {
    let (mut name, mut id, mut fields) = (None, None, Vec::new());
    for (key, value) in text.lines().filter_map(|line| line.trim().split_once(':')) {
        match key {
            "name" => name = Some(format!("{system}:{}", value.trim())),
            "ID" => id = value.trim().parse().ok(),
            "field" | "field special" if fields.len() == MAX_FIELDS => return None,
            "field" | "field special" => fields.push(field(value, abi)?),
            "print fmt" => break,
            _ => {}
        }
    }
    let print_format = text.split_once("\nprint fmt:").map_or("", |(_, format)| format.trim()).to_owned();
    Some((id?, Tracepoint { name: name?, fields, print_format, abi, strings: Default::default() }))
}

fn field(line: &str, abi: Abi) -> Option<(String, TracepointField)> {
    let (declaration, properties) = line.split_once(';')?;
    let property = |key| {
        let value = properties.split(';').find_map(|property| property.trim().strip_prefix(key))?;
        value.trim().parse::<u16>().ok().map(usize::from)
    };
    let (offset, size) = (property("offset:")?, property("size:")?);
    let Declaration { name, words, is_pointer, length } = Declaration::parse(declaration)?;
    let (extent, words) = match &words[..] {
        ["__data_loc", element @ ..] => (Extent::FromStart, element),
        ["__rel_loc", element @ ..] => (Extent::FromField, element),
        all if size == 0 => (Extent::ToEnd, all),
        all => (Extent::InPlace, all),
    };
    let number = match words {
        _ if is_pointer => Number::Address,
        ["unsigned", "long"] => Number::Address,
        _ if property("signed:") == Some(1) => Number::Signed,
        _ => Number::Unsigned,
    };
    let is_word = |size: &usize| matches!(size, 1 | 2 | 4 | 8);
    let shape = match words {
        _ if extent == Extent::InPlace && length.is_none() && is_word(&size) => Shape::One(number),
        // Old kernels give a located string no type.
        ["char"] | [] if !is_pointer => Shape::Text,
        _ => {
            let count = length.filter(|_| extent == Extent::InPlace).and_then(|length| length.parse().ok());
            let counted = count.and_then(|count| size.checked_div(count));
            let named = if is_pointer { Some(abi.long_size) } else { size_of_type(words, abi) };
            let size = counted.or(named).filter(is_word);
            size.map_or(Shape::Many(Number::Unsigned, 1), |size| Shape::Many(number, size))
        }
    };
    Some((name.to_owned(), TracepointField { offset, size, order: abi.order, extent, shape }))
}

/// `unsigned long args[6]`, `const char * name` or `__data_loc u64[] values`.
struct Declaration<'a> {
    name: &'a str,
    /// The type, without qualifiers.
    words: Vec<&'a str>,
    is_pointer: bool,
    /// What stands between the brackets. It may be a C expression.
    length: Option<&'a str>,
}

impl<'a> Declaration<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (before, length, after) = match text.split_once('[') {
            Some((before, rest)) => {
                rest.rsplit_once(']').map(|(length, after)| (before, Some(length), after))?
            }
            None => (text, None, ""),
        };
        let words = [before, after].into_iter().flat_map(|part| part.split([' ', '\t', '*']));
        let mut words: Vec<_> = words.filter(|word| !matches!(*word, "" | "const" | "volatile")).collect();
        Some(Self { name: words.pop()?, words, is_pointer: before.contains('*'), length })
    }
}

fn size_of_type(words: &[&str], abi: Abi) -> Option<usize> {
    match words {
        [.., "char" | "bool"] => Some(1),
        [.., "short"] | [.., "short", "int"] => Some(2),
        [.., "long", "long"] | [.., "long", "long", "int"] => Some(8),
        [.., "long" | "size_t" | "cpumask_t"] | [.., "long", "int"] => Some(abi.long_size),
        [.., "int" | "unsigned" | "pid_t"] => Some(4),
        // Such as `u32`, `__le16` and `uint64_t`.
        [name] => {
            let bits = name.trim_matches('_').trim_end_matches("_t");
            let bits =
                ["uint", "int", "le", "be", "u", "s"].iter().find_map(|start| bits.strip_prefix(start));
            bits?.parse().ok().map(|bits: usize| bits / 8)
        }
        _ => None,
    }
}
