//! The field `trace`: a tracepoint's values, in the words of its own `print fmt`.

mod evaluate;
mod expression;
mod printf;
mod tokens;

use rperf::machine::Machine;
use rperf::perf_data::{Tracepoint, TracepointValue};
use serde_json::Value;

use self::evaluate::Evaluator;
use self::expression::Expression;
use crate::text::{Text, printable};

/// Words the values of one tracepoint's samples.
#[derive(Debug)]
pub struct TraceFields {
    tracepoint: Tracepoint,
    /// The format and its arguments, if they are C that is understood.
    print_format: Option<Vec<Expression>>,
}

impl TraceFields {
    /// Reads its format.
    pub fn new(tracepoint: &Tracepoint) -> Self {
        Self { tracepoint: tracepoint.clone(), print_format: expression::parse(tracepoint) }
    }

    /// If the format is not understood, each field is `name=value`.
    pub fn write(&self, text: &mut Text, machine: &Machine, raw: &[u8]) {
        let evaluator = Evaluator { tracepoint: &self.tracepoint, machine, raw };
        if let Some(words) = self.print_format.as_ref().and_then(|format| printf::format(&evaluator, format))
        {
            for (index, part) in
                words.strip_suffix(b"\n").unwrap_or(&words).split(|&byte| byte == b'\t').enumerate()
            {
                text.put(if index == 0 { "" } else { "\t" }).put(&*printable(part));
            }
            return;
        }
        for (index, (name, field)) in self.tracepoint.fields().enumerate() {
            text.put(if index == 0 { "" } else { " " }).put(&*printable(name.as_bytes())).put("=");
            match field.value(raw) {
                Some(value) => write_value(text, value),
                None => text.put("?"),
            };
        }
    }

    pub(crate) fn json(&self, raw: &[u8]) -> Value {
        self.tracepoint
            .fields()
            .map(|(name, field)| (printable(name.as_bytes()), field.value(raw).map(json_value)))
            .collect()
    }
}

fn json_value(value: TracepointValue<'_>) -> Value {
    match value {
        TracepointValue::Signed(number) => number.into(),
        TracepointValue::Unsigned(number) => number.into(),
        TracepointValue::Address(address) => format!("{address:#x}").into(),
        TracepointValue::Text(bytes) => printable(bytes).into(),
        TracepointValue::Array(numbers) => numbers.map(json_value).collect(),
    }
}

fn write_value<'t>(text: &'t mut Text, value: TracepointValue<'_>) -> &'t mut Text {
    match value {
        TracepointValue::Signed(number) => {
            text.put(if number < 0 { "-" } else { "" }).unsigned(number.unsigned_abs(), 0)
        }
        TracepointValue::Unsigned(number) => text.unsigned(number, 0),
        TracepointValue::Address(address) => text.put("0x").hex(address),
        TracepointValue::Text(bytes) => text.put(&*printable(bytes)),
        TracepointValue::Array(numbers) => {
            text.put("{");
            for (index, number) in numbers.enumerate() {
                write_value(text.put(if index == 0 { "" } else { "," }), number);
            }
            text.put("}")
        }
    }
}
