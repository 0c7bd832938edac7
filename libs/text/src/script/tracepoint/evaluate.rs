//! The values of a `print fmt`'s expressions in one sample, and the kernel's functions that it can call.

use std::borrow::Cow;

use rperf::machine::Machine;
use rperf::perf_data::{Tracepoint, TracepointField, TracepointValue};

use super::expression::Expression;
use super::tokens;

/// The kernel formats an event into one page.
pub const MOST_TEXT: usize = 4096;

pub struct Evaluator<'a> {
    pub tracepoint: &'a Tracepoint,
    pub machine: &'a Machine,
    pub raw: &'a [u8],
}

#[derive(Clone)]
pub enum Value<'a> {
    /// Any of C's integers, of either sign.
    Number(i128),
    /// A string or the memory of an array.
    Bytes(Cow<'a, [u8]>),
}

/// An integer as a type of so many bytes holds it.
pub fn cast(number: i128, size: usize, is_unsigned: bool) -> i128 {
    let spare = 128 - 8 * size;
    if is_unsigned {
        ((number << spare).cast_unsigned() >> spare).cast_signed()
    } else {
        number << spare >> spare
    }
}

fn number_of(value: TracepointValue<'_>) -> Option<i128> {
    match value {
        TracepointValue::Signed(number) => Some(number.into()),
        TracepointValue::Unsigned(number) | TracepointValue::Address(number) => Some(number.into()),
        _ => None,
    }
}

fn joined(words: impl Iterator<Item = String>, separator: &str) -> String {
    words.collect::<Vec<_>>().join(separator)
}

impl<'a> Evaluator<'a> {
    pub fn number(&self, expression: &'a Expression) -> Option<i128> {
        match self.value(expression)? {
            Value::Number(number) => Some(number),
            // An array is no null pointer.
            Value::Bytes(_) => Some(1),
        }
    }

    /// The kernel compares the values of its tables as `unsigned long`.
    fn word(&self, expression: &'a Expression) -> Option<u64> {
        self.number(expression).map(|number| number as u64)
    }

    pub fn bytes(&self, expression: &'a Expression) -> Option<Cow<'a, [u8]>> {
        match self.value(expression)? {
            Value::Bytes(bytes) => Some(bytes),
            Value::Number(address) => {
                Some(tokens::literal(self.tracepoint.string_at(address as u64)?)?.0.into())
            }
        }
    }

    pub fn value(&self, expression: &'a Expression) -> Option<Value<'a>> {
        Some(match expression {
            &Expression::Number(number, is_unsigned) => Value::Number(cast(number.into(), 8, is_unsigned)),
            Expression::Text(text) => Value::Bytes(text.into()),
            Expression::Field(field) => match number_of(field.value(self.raw)?) {
                Some(number) => Value::Number(number),
                None => Value::Bytes(field.bytes(self.raw)?.into()),
            },
            Expression::Unknown => return None,
            &Expression::Cast(size, is_unsigned, ref operand) => match self.value(operand)? {
                Value::Number(number) => Value::Number(cast(number, size, is_unsigned)),
                bytes => bytes,
            },
            Expression::Apply(name, operands) => match (&**name, &operands[..]) {
                ("?", [condition, then, otherwise]) => {
                    self.value(if self.number(condition)? != 0 { then } else { otherwise })?
                }
                (
                    "__get_str"
                    | "__get_rel_str"
                    | "__get_dynamic_array"
                    | "__get_rel_dynamic_array"
                    | "__get_sockaddr"
                    | "&",
                    [Expression::Field(field)],
                ) => Value::Bytes(field.bytes(self.raw)?.into()),
                (name, _) if name.starts_with("__print") || name.ends_with("mask") => {
                    let mut text = self.text(name, operands)?.into_bytes();
                    // Else each call around another could multiply its length.
                    text.truncate(MOST_TEXT);
                    Value::Bytes(text.into())
                }
                (name, _) => Value::Number(self.arithmetic(name, operands)?),
            },
        })
    }

    fn arithmetic(&self, operator: &str, operands: &'a [Expression]) -> Option<i128> {
        let number = |index: usize| self.number(operands.get(index)?);
        let result = match (operator, operands) {
            ("__get_dynamic_array_len" | "__get_rel_dynamic_array_len", [array]) => {
                self.bytes(array)?.len() as i128
            }
            ("[", [Expression::Field(field), _]) => {
                self.elements(field)?.into_iter().nth(number(1)?.try_into().ok()?)?
            }
            ("__builtin_expect", _) | ("+", [_]) => number(0)?,
            ("__builtin_constant_p", _) => 0,
            ("-", [_]) => -number(0)?,
            ("~", [_]) => !number(0)?,
            ("!", _) => (number(0)? == 0).into(),
            ("&&", _) => (number(0)? != 0 && number(1)? != 0).into(),
            ("||", _) => (number(0)? != 0 || number(1)? != 0).into(),
            _ => {
                let (left, right) = (number(0)?, number(1)?);
                match operator {
                    "+" => left + right,
                    "-" => left - right,
                    "*" => left.wrapping_mul(right),
                    "/" => left.checked_div(right)?,
                    "%" => left.checked_rem(right)?,
                    "&" => left & right,
                    "|" => left | right,
                    "^" => left ^ right,
                    "<<" => left << (right & 63),
                    ">>" => left >> (right & 63),
                    "==" => (left as u64 == right as u64).into(),
                    "!=" => (left as u64 != right as u64).into(),
                    "<" => (left < right).into(),
                    ">" => (left > right).into(),
                    "<=" => (left <= right).into(),
                    ">=" => (left >= right).into(),
                    _ => return None,
                }
            }
        };
        Some(cast(result, 8, result >= 0))
    }

    fn elements(&self, field: &TracepointField) -> Option<Vec<i128>> {
        match field.value(self.raw)? {
            TracepointValue::Array(elements) => elements.map(number_of).collect(),
            _ => Some(field.bytes(self.raw)?.iter().map(|&byte| byte.into()).collect()),
        }
    }

    /// The entries of a table of `{ value, "name" }`, without those whose constant is not known, and its end mark.
    fn table(&self, entries: &'a [Expression]) -> impl Iterator<Item = (u64, String)> {
        entries.iter().filter_map(|entry| match entry {
            Expression::Apply(_, pair) => match &pair[..] {
                [value, Expression::Text(name)] => {
                    Some((self.word(value)?, String::from_utf8_lossy(name).into()))
                }
                _ => None,
            },
            _ => None,
        })
    }

    /// As `kernel/trace/trace_output.c` words them.
    fn text(&self, function: &str, arguments: &'a [Expression]) -> Option<String> {
        Some(match (function, arguments) {
            ("__print_symbolic" | "__print_symbolic_u64", [value, entries @ ..]) => {
                let value = self.word(value)?;
                self.table(entries)
                    .find(|&(known, _)| known == value)
                    .map_or(format!("{value:#x}"), |(_, name)| name)
            }
            ("__print_flags" | "__print_flags_u64", [value, separator, entries @ ..]) => {
                let (mut left, mut names) = (self.word(value)?, Vec::new());
                for (mask, name) in self.table(entries) {
                    if left != 0 && left & mask == mask {
                        left &= !mask;
                        names.push(name);
                    }
                }
                names.extend((left != 0).then(|| format!("{left:#x}")));
                names.join(&String::from_utf8_lossy(&self.bytes(separator)?))
            }
            ("__print_hex" | "__print_hex_str", [bytes, length]) => {
                let (bytes, separator) =
                    (self.bytes(bytes)?, if function == "__print_hex" { " " } else { "" });
                joined(
                    bytes.iter().take(self.word(length)? as usize).map(|byte| format!("{byte:02x}")),
                    separator,
                )
            }
            ("__print_array", [array, count, size]) => {
                let (bytes, size) =
                    (self.bytes(array)?, self.word(size).filter(|size| matches!(size, 1 | 2 | 4 | 8))?);
                let elements = bytes.chunks_exact(size as usize).take(self.word(count)? as usize);
                format!(
                    "{{{}}}",
                    joined(elements.map(|bytes| format!("{:#x}", self.tracepoint.number(bytes))), ",")
                )
            }
            ("__get_bitmask" | "__get_cpumask" | "__get_rel_bitmask" | "__get_rel_cpumask", [mask]) => {
                let (bytes, long) = (self.bytes(mask)?, self.tracepoint.long_size());
                let words = bytes.chunks_exact(long).rev().map(|bytes| self.tracepoint.number(bytes));
                let halves =
                    words.flat_map(|word| [word >> 32, word & 0xffff_ffff].into_iter().skip(2 - long / 4));
                joined(halves.map(|half| format!("{half:08x}")), ",")
            }
            _ => return None,
        })
    }
}
