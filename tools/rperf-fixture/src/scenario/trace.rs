//! What trace sections of every format share: whose trace it is, raw bytes, and where buffers end.

use super::words::{self, Cause, Labels, Words};
use super::{Fault, Section, events};
use crate::recording::{Buffer, Format, Task, Trace};

const MAX_SIZE: usize = 64 << 20;
/// perf pads each buffer with zeros to a multiple of this.
const ALIGNMENT: usize = 8;

/// The packet statements of one trace format.
pub trait Syntax: Default {
    /// Takes the options of the section that are particular to the format.
    fn format(header: &mut Words) -> Result<Format, Cause>;

    /// Appends the packet that `keyword` names.
    fn packet(&mut self, keyword: &str, words: &mut Words, labels: &Labels) -> Result<(), Cause>;

    /// The bytes that no buffer has taken yet.
    fn bytes(&mut self) -> &mut Vec<u8>;

    /// The greatest timestamp so far.
    fn last_tick(&self) -> u64;
}

pub fn parse<S: Syntax>(section: &Section, labels: &Labels) -> Result<Trace, Fault> {
    let mut trace = section.read_header(|header| {
        let cpu = if header.flag("per-thread") { None } else { events::cpu(header)?.or(Some(0)) };
        Ok(Trace {
            format: S::format(header)?,
            cpu,
            task: events::task(header, "thread")?.unwrap_or(Task::FIRST),
            buffers: Vec::new(),
            last_tick: 0,
        })
    })?;
    let mut syntax = S::default();
    for line in &section.lines {
        line.read(|text| {
            words::each_statement(text, |words| statement(&mut syntax, &mut trace, words, labels))
        })?;
    }
    if !syntax.bytes().is_empty() {
        trace.buffers.push(Buffer { bytes: std::mem::take(syntax.bytes()), ..Buffer::default() });
    }
    Ok(Trace { last_tick: syntax.last_tick(), ..trace })
}

fn statement(
    syntax: &mut impl Syntax,
    trace: &mut Trace,
    words: &mut Words,
    labels: &Labels,
) -> Result<(), Cause> {
    let bytes = syntax.bytes();
    if bytes.len() > MAX_SIZE {
        return Err(format!("the buffer is larger than {MAX_SIZE} bytes"));
    }
    match words.keyword("a packet")?.as_str() {
        "bytes" => bytes.extend(words.bytes()?),
        "align" => bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0),
        "cut" => bytes.truncate(place_before_end(bytes, words.number("a size")?)?),
        "break" => {
            let back = words.number_option("back")?.unwrap_or(0);
            let end = place_before_end(bytes, back)?;
            if back > 0 && !end.is_multiple_of(ALIGNMENT) {
                return Err(format!("padding would fall inside the packet, after {end} bytes: use `align`"));
            }
            trace.buffers.push(Buffer {
                bytes: bytes.drain(..end).collect(),
                time: words.number_option("time")?,
                is_truncated: words.flag("truncated"),
                lost_after: words.number_option("lost")?.unwrap_or(0),
            });
        }
        keyword => syntax.packet(keyword, words, labels)?,
    }
    Ok(())
}

fn place_before_end(bytes: &[u8], distance: usize) -> Result<usize, Cause> {
    bytes.len().checked_sub(distance).ok_or_else(|| format!("the buffer has only {} bytes", bytes.len()))
}
