//! The field `trace`: a tracepoint's values, as `name=value`.

use rperf::perf_data::{Tracepoint, TracepointField, TracepointValue};
use serde_json::Value;

use crate::text::{Text, printable};

/// The fields of one event, with their names as safe text.
#[derive(Debug)]
pub struct TraceFields(Vec<(String, TracepointField)>);

impl TraceFields {
    pub fn new(tracepoint: &Tracepoint) -> Self {
        Self(
            tracepoint
                .fields()
                .map(|(name, field)| (printable(name.as_bytes()).into_owned(), field))
                .collect(),
        )
    }

    pub fn write(&self, text: &mut Text, raw: &[u8]) {
        for (index, (name, field)) in self.0.iter().enumerate() {
            text.put(if index == 0 { "" } else { " " }).put(name).put("=");
            match field.value(raw) {
                Some(value) => write_value(text, value),
                None => text.put("?"),
            };
        }
    }

    pub fn json(&self, raw: &[u8]) -> Value {
        self.0.iter().map(|(name, field)| (name, field.value(raw).map(json_value))).collect()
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
