//! The same, for programs.

use rperf::profile::Call;
use serde_json::{Value, json};

use super::explain::{ExplainedCall, Kind, Part};
use super::{Report, Row};
use crate::text::Text;

pub fn of(report: &Report<'_>) -> Text {
    let (recording, is_timed) = (report.recording, report.trace.is_timed());
    let call = |call: &Call| {
        let (tid, start, duration) = (recording.ids(call.context).1, call.start.time, call.duration());
        json!({"tid": tid, "start_ns": start, "duration_ns": duration, "instructions": call.instructions()})
    };
    let kind = |Kind { cause, calls, slowest }: &Kind| json!({"cause": cause, "calls": calls, "slowest": call(slowest)});
    let part = |Part { depth, names, time, typical }: &Part| json!({"depth": depth, "path": names, "duration_ns": time, "typical_ns": typical});
    let explained = |ExplainedCall { call: own, callers, split, parts }: &ExplainedCall| {
        json!({
            "call": call(own),
            "callers": callers.iter().map(|frame| &*frame.name).collect::<Value>(),
            "traced_ns": split.traced,
            "kernel_ns": split.kernel,
            "off_cpu_ns": split.off_cpu,
            "not_traced_ns": split.not_traced,
            "parts": parts.iter().map(part).collect::<Value>(),
        })
    };
    let function = |(index, Row { name, latency, p50, p99, excess }): (usize, &Row<'_>)| {
        let image = recording.function(latency.function).image;
        let mut object = json!({
            "name": name,
            "binary": image.map(|image| recording.machine().image(image).name()),
            "calls": latency.calls,
            "cut_calls": latency.cut_calls,
            "total_ns": latency.total,
            "own_ns": latency.own,
            "p50_ns": p50,
            "p99_ns": p99,
            "max_ns": latency.max,
            "excess_ns": excess,
            "slowest": latency.slowest.iter().map(call).collect::<Value>(),
        });
        if let Some(explanation) = report.explanations.get(index) {
            object["kinds"] = explanation.kinds.iter().map(kind).collect();
            object["explained"] = explanation.slowest.iter().map(explained).collect();
        }
        object
    };
    let rows = report.rows.iter().enumerate().take(report.options.top.unwrap_or(usize::MAX));
    let (mut text, resolution) = (Text::default(), json!(is_timed.then_some(report.resolution)));
    // One function at a time, as the values of all would take many times the memory of their text.
    write!(text, r#"{{"timed": {is_timed}, "resolution_ns": {resolution}, "functions": ["#);
    rows.for_each(|row| write!(text, "{}\n{}", if row.0 == 0 { "" } else { "," }, function(row)));
    text.put("\n]}\n");
    text
}
