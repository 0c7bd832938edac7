//! A thread's end, for programs. Addresses are text, since many JSON readers round numbers above 2^53.

use rperf::flow::Address;
use rperf::{Sample, Trace};
use serde_json::{Value, json};

use super::Thread;
use super::calls::CallOrReturn;
use crate::frames::{Frame, symbol_and_offset};

pub(super) fn of(thread: &Thread<'_>) -> Value {
    let Thread { recording, tail, .. } = *thread;
    let time = |time: u64| recording.trace().is_some_and(Trace::is_timed).then_some(time);
    let (hex, (pid, tid)) = (|address: Address| format!("{:#x}", address.0), recording.ids(tail.context));
    let frames: Vec<_> = thread.frames().collect();
    let frame = |(address, Frame { name, line, is_inlined }): &(Address, Frame)| json!({"ip": hex(*address), "name": name, "line": line, "inlined": is_inlined});
    let instruction = |sample: &&Sample| {
        let place = symbol_and_offset(recording, sample.context, sample.ip);
        json!({"ip": hex(sample.ip), "place": place, "text": thread.disassembled(sample)})
    };
    let call = |call: &CallOrReturn| {
        let name = recording.function(call.function).label(recording.machine());
        json!({"kind": call.kind, "name": name, "depth": call.depth, "time_ns": time(call.time)})
    };
    json!({
        "pid": pid,
        "tid": tid,
        "comm": recording.comm(tail.context),
        "cpu": (tail.cpu >= 0).then_some(tail.cpu),
        "time_ns": time(tail.time),
        "ending": thread.ending.0,
        "description": thread.ending.1,
        "stack": frames.iter().map(|(_, frame)| &*frame.name).collect::<Value>(),
        "frames": frames.iter().map(frame).collect::<Value>(),
        "instructions": thread.instructions.iter().map(instruction).collect::<Value>(),
        "calls": thread.calls.iter().map(call).collect::<Value>(),
    })
}
