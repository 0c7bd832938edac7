//! Names the frames of a stack for people, with their inlined functions and their source lines.

use rperf::Recording;
use rperf::flow::{Address, Context};

use crate::script::source;

/// One function of a stack.
pub struct Frame {
    /// As safe text.
    pub name: String,
    /// Such as `main.c:12`.
    pub line: Option<String>,
    /// Whether it lies inside the next.
    pub is_inlined: bool,
}

impl Frame {
    /// Those at an address, the innermost first. The last is the function that holds it.
    pub fn all_at(recording: &Recording, context: Context, address: Address) -> Vec<Self> {
        let (machine, map) = (recording.machine(), recording.find_map(context, address));
        let (mut line, mut frames) = (map.and_then(|map| machine.source_line(map, address)), Vec::new());
        let mut add = |name: String, is_inlined, called_at| {
            let line = std::mem::replace(&mut line, called_at).map(|line| source::line(&line, false));
            frames.push(Self { name, line, is_inlined });
        };
        for inlined in map.map(|map| machine.inlined(map, address)).unwrap_or_default() {
            add(inlined.name.into(), true, inlined.called_at);
        }
        add(recording.function(recording.function_at(context, address)).label(machine).into(), false, None);
        frames
    }
}

/// Such as `main+0x1c`, or without a symbol `libc.so.6+0x2724a`, which is an address for objdump.
pub fn symbol_and_offset(recording: &Recording, context: Context, address: Address) -> String {
    let (machine, Some(map)) = (recording.machine(), recording.find_map(context, address)) else {
        return format!("{:#x}", address.0);
    };
    let (name, offset) = match machine.symbol(map, address) {
        Some(symbol) => (symbol.name.into(), address.since(symbol.start)),
        None => machine.linked_place(map, address),
    };
    format!("{name}+{offset:#x}")
}

/// Where a call is made: its source line, or else its symbol and offset.
pub fn call_site(recording: &Recording, context: Context, address: Address) -> String {
    let line =
        recording.find_map(context, address).and_then(|map| recording.machine().source_line(map, address));
    line.map_or_else(|| symbol_and_offset(recording, context, address), |line| source::line(&line, false))
}
