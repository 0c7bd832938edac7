//! The `[tracepoint]` sections, and the values of their samples.

use super::words::{self, Cause, Labels, Words};
use super::{Fault, Section};
use crate::recording::tracepoint::{Field, FieldKind, Integer, Tracepoint, Value};

const FIRST_ID: u16 = 300;

pub fn parse_all(sections: &[&Section]) -> Result<Vec<Tracepoint>, Fault> {
    let parse = |(section, id): (&&Section, u16)| {
        let (system, name) = section.read_header(|header| {
            header.word("a name")?.split_once(':').ok_or("the name is not SYSTEM:NAME".to_owned())
        })?;
        let (formats, fields): (Vec<_>, Vec<_>) =
            section.lines.iter().partition(|line| line.text.starts_with("print fmt:"));
        let print_format = formats.last().map(|line| line.text.to_owned());
        let fields = fields.iter().map(|line| line.read(field)).collect::<Result<_, _>>()?;
        Ok(Tracepoint { system: system.to_owned(), name: name.to_owned(), id, fields, print_format })
    };
    sections.iter().zip(FIRST_ID..=u16::MAX).map(parse).collect()
}

fn field(line: &str) -> Result<Field, Cause> {
    let words: Vec<_> = line.split_whitespace().collect();
    let (declarator, kind) = words.split_last().ok_or("a field is missing")?;
    let (name, length) = match declarator.strip_suffix(']').and_then(|rest| rest.split_once('[')) {
        Some((name, length)) => (name, Some(words::number::<u8>(length)?.into())),
        None => (*declarator, None),
    };
    let kind = match (kind, length) {
        (["__data_loc", "char[]"], None) => FieldKind::Located { is_relative: false },
        (["__rel_loc", "char[]"], None) => FieldKind::Located { is_relative: true },
        (["char"], Some(length)) => FieldKind::Characters(length),
        _ => FieldKind::Numbers(
            integer(kind).ok_or_else(|| format!("unknown type {:?}", kind.join(" ")))?,
            length,
        ),
    };
    Ok(Field { declaration: words.join(" "), name: name.to_owned(), kind })
}

fn integer(kind: &[&str]) -> Option<Integer> {
    Some(match kind {
        [.., "*"] | ["unsigned", "long"] => Integer::Pointer,
        ["long"] => Integer::Long,
        ["short"] => Integer::Signed(2),
        ["int" | "pid_t"] => Integer::Signed(4),
        ["s64"] => Integer::Signed(8),
        ["u8" | "bool"] => Integer::Unsigned(1),
        ["u16"] => Integer::Unsigned(2),
        ["u32"] | ["unsigned", "int"] => Integer::Unsigned(4),
        ["u64"] => Integer::Unsigned(8),
        _ => return None,
    })
}

/// Takes `FIELD=VALUE` for each field. One that is left out is zero or empty.
pub fn values(tracepoint: &Tracepoint, words: &mut Words, labels: &Labels) -> Result<Vec<Value>, Cause> {
    let number = |word: &str| match word.strip_prefix('-') {
        Some(magnitude) => words::number(magnitude).map(u64::wrapping_neg),
        None => words::address(word, labels).map(|address| address.0),
    };
    let value = |field: &Field| match (field.kind, words.option(&field.name)) {
        (FieldKind::Numbers(..), list) => {
            list.unwrap_or("0").split(',').map(number).collect::<Result<_, _>>().map(Value::Numbers)
        }
        (_, text) => Ok(Value::Text(text.unwrap_or_default().replace("\\n", "\n"))),
    };
    tracepoint.fields.iter().map(value).collect()
}
