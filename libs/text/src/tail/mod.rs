//! What each thread did last: how its trace ends, its stack there, and its last instructions or calls.

mod calls;
mod endings;
mod json;
mod text;

use std::io::Write;

use rperf::flow::Address;
use rperf::profile::{Tail, TailOptions};
use rperf::{Recording, Sample};

use self::calls::CallOrReturn;
pub use self::endings::wild_jumps;
use crate::frames::Frame;
use crate::gaps::Gaps;
use crate::outcome::{nothing_ran, trace_of};
use crate::script::instruction::{Code, Isa};
use crate::text::{Text, printable_path};
use crate::{Error, Outcome};

/// What is shown, and how.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// How many instructions, or calls and returns.
    pub count: usize,
    /// Show calls and returns in place of instructions.
    pub calls: bool,
    /// The most frames of a stack.
    pub max_stack: usize,
    /// Print one JSON object.
    pub json: bool,
}

/// One thread, as it is printed.
struct Thread<'a> {
    recording: &'a Recording,
    tail: &'a Tail,
    /// Its name for programs, and its words.
    ending: (&'static str, String),
    instructions: Vec<&'a Sample>,
    calls: Vec<CallOrReturn>,
}

impl Thread<'_> {
    /// The innermost first, each with the address that the stack has for it.
    fn frames(&self) -> impl Iterator<Item = (Address, Frame)> {
        let (recording, context) = (self.recording, self.tail.context);
        self.tail.stack.iter().enumerate().flat_map(move |(index, &address)| {
            let map = recording.find_map(context, address).filter(|_| index > 0);
            let site = map.map_or(address, |map| recording.call_site(map, address));
            Frame::all_at(recording, context, site).into_iter().map(move |frame| (address, frame))
        })
    }

    fn disassembled(&self, &Sample { context, ip, length, set, .. }: &Sample) -> String {
        let (recording, mut text) = (self.recording, Text::default());
        let place = recording.find_map(context, ip).zip(Isa::of(recording));
        let code = place.and_then(|(map, isa)| {
            Code::in_map(recording.machine(), map, isa.traced(set), ip, length.into())
        });
        code.inspect(|code| code.disassemble(&mut text, ip, |target| recording.symbol(context, target)));
        String::from_utf8_lossy(text.trim_ascii()).replace('\t', " ")
    }
}

/// Prints each thread, the one that ended last first.
pub fn write(
    recording: &Recording,
    pass: &rperf::Options,
    options: Options,
    mut out: impl Write,
) -> Result<Outcome, Error> {
    trace_of(recording)?;
    let instructions = if options.calls { 0 } else { options.count };
    let (tails, totals) =
        recording.tails(pass, TailOptions { instructions, frames: options.max_stack.max(1) })?;
    let mut calls =
        if options.calls { calls::last(recording, pass, options.count)? } else { Default::default() };
    let (gaps, mut text) = (Gaps::new(recording), Text::default());
    out.write_all(if options.json { br#"{"threads": ["# } else { b"" })?;
    for (index, tail) in tails.iter().enumerate() {
        let thread = Thread {
            recording,
            tail,
            ending: endings::describe(recording, pass, &gaps, tail),
            instructions: tail.instructions.iter().take(instructions).collect(),
            calls: calls.remove(&tail.context.thread).unwrap_or_default().into(),
        };
        text.clear();
        match options.json {
            true => write!(text, "{}\n{}", if index == 0 { "" } else { "," }, json::of(&thread)),
            false => text::write(text.put(if index == 0 { "" } else { "\n" }), &thread),
        }
        out.write_all(&text)?;
    }
    out.write_all(if options.json { b"\n]}\n" } else { b"" })?;
    out.flush()?;
    let warnings = tails
        .is_empty()
        .then(|| format!("{}: {}", printable_path(recording.name()), nothing_ran(pass)))
        .into_iter()
        .collect();
    Ok(Outcome { totals, warnings, ..Outcome::default() })
}
