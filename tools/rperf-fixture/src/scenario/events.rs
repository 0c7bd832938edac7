//! The `[events]` section: side-band records and ordinary samples.

use rperf_flow::Address;

use super::tracepoint;
use super::words::{self, Cause, Labels, Words};
use crate::recording::tracepoint::Tracepoint;
use crate::recording::{CodeChange, Event, EventKind, Image, Mapping, Role, Task};

/// As Linux's TASK_COMM_LEN allows.
const MAX_NAME: usize = 15;
const MAX_CPU: u32 = 4095;
/// Where a tracepoint is hit, unless its line says.
const TRACEPOINT_ADDRESS: Address = Address(0xffff_ffff_8100_0000);

pub fn parse(
    line: &str,
    images: &[Image],
    tracepoints: &[Tracepoint],
    labels: &Labels,
) -> Result<Event, Cause> {
    let mut words = Words::new(line);
    let (cpu, task) = (cpu(&mut words)?.unwrap_or(0), task(&mut words, "thread")?.unwrap_or(Task::FIRST));
    let time = words.number("a time")?;
    let kind = match words.keyword("an event")?.as_str() {
        "comm" => EventKind::Comm { name: name(&mut words)?, is_exec: false },
        "exec" => EventKind::Comm { name: name(&mut words)?, is_exec: true },
        "fork" => EventKind::Fork { parent: self::task(&mut words, "parent")?.unwrap_or(Task::FIRST) },
        "exit" => EventKind::Exit,
        "lost" => EventKind::Lost(words.number("a count")?),
        "mmap" => EventKind::Mmap(mapping(&mut words, images)?),
        kind @ ("poke" | "ksymbol" | "jit-load" | "jit-move") => {
            EventKind::Code(code_change(kind, &mut words, images, labels)?)
        }
        "switch-in" => {
            EventKind::Switch { is_out: false, is_preempted: false, other: self::task(&mut words, "from")? }
        }
        "switch-out" => {
            EventKind::Switch { is_out: true, is_preempted: false, other: self::task(&mut words, "to")? }
        }
        "sample" => {
            let period = words.number_option("period")?.unwrap_or(1000);
            let is_guest = words.flag("guest");
            let deferred = words.number_option("deferred")?;
            let pairs = words.option("branches").into_iter().flat_map(|pairs| pairs.split(','));
            let branches = pairs.map(|pair| branch(pair, labels)).collect::<Result<_, _>>()?;
            let ip = words::address(words.word("an address")?, labels)?;
            let callers = words.rest(|word| words::address(word, labels))?;
            EventKind::Sample { ip, period, is_guest, callers, deferred, branches }
        }
        "deferred-callchain" => EventKind::DeferredCallchain {
            cookie: words.number("a cookie")?,
            frames: words.rest(|word| words::address(word, labels))?,
        },
        other => {
            let index = tracepoints.iter().position(|known| known.name.eq_ignore_ascii_case(other));
            let index = index.ok_or_else(|| format!("unknown event {other:?}"))?;
            let values = tracepoint::values(&tracepoints[index], &mut words, labels)?;
            let mut frames = words.rest(|word| words::address(word, labels))?;
            frames.resize(frames.len().max(1), TRACEPOINT_ADDRESS);
            EventKind::Tracepoint { index, frames, values }
        }
    };
    words.finish()?;
    Ok(Event { time, cpu, task, kind })
}

pub fn cpu(words: &mut Words) -> Result<Option<u32>, Cause> {
    match words.number_option("cpu")? {
        Some(cpu) if cpu > MAX_CPU => Err(format!("the last CPU is {MAX_CPU}")),
        cpu => Ok(cpu),
    }
}

/// `option=PID/TID`, or `option=PID` for a process's first thread.
pub fn task(words: &mut Words, option: &str) -> Result<Option<Task>, Cause> {
    let Some(value) = words.option(option) else { return Ok(None) };
    let (pid, tid) = value.split_once('/').unwrap_or((value, value));
    Ok(Some(Task { pid: words::number(pid)?, tid: words::number(tid)? }))
}

fn branch(pair: &str, labels: &Labels) -> Result<(Address, Address), Cause> {
    let (from, to) = pair.split_once('/').ok_or_else(|| format!("{pair:?} is not FROM/TO"))?;
    Ok((words::address(from, labels)?, words::address(to, labels)?))
}

fn name(words: &mut Words) -> Result<String, Cause> {
    let name = words.word("a name")?;
    if name.len() > MAX_NAME {
        Err(format!("a name has at most {MAX_NAME} bytes"))
    } else {
        Ok(name.to_owned())
    }
}

fn code_change(
    kind: &str,
    words: &mut Words,
    images: &[Image],
    labels: &Labels,
) -> Result<CodeChange, Cause> {
    let address = |words: &mut Words| words::address(words.word("an address")?, labels);
    if kind == "poke" {
        let old = words.option("old").map(words::hex_bytes).transpose()?.unwrap_or_default();
        return Ok(CodeChange::Poke { address: address(words)?, old, new: words.bytes()? });
    }
    let name = words.word("a name")?.to_owned();
    if kind == "ksymbol" {
        let is_gone = words.flag("gone");
        return Ok(CodeChange::Ksymbol {
            name,
            address: address(words)?,
            size: words.number("a size")?,
            is_gone,
        });
    }
    let mut dumped = images.iter().enumerate().filter(|(_, image)| image.role == Role::Jit);
    let found = dumped.find_map(|(index, image)| {
        Some((index, image.symbols.iter().position(|symbol| symbol.name == name)?))
    });
    let (image, function) = found.ok_or(format!("no jit image has a function {name:?}"))?;
    Ok(CodeChange::Jit { image, function, to: (kind == "jit-move").then(|| address(words)).transpose()? })
}

fn mapping(words: &mut Words, images: &[Image]) -> Result<Mapping, Cause> {
    let (at, size) = (words.number_option("at")?, words.number_option("size")?);
    let skip = words.number_option("skip")?.unwrap_or(0);
    let path = words.word("a path")?;
    let mut mapping = match images.iter().find(|image| image.path == path) {
        Some(image) => Mapping::of(image),
        None if at.is_some() && size.is_some() => Mapping { path: path.to_owned(), ..Mapping::default() },
        None => return Err(format!("{path} is no image, so it needs at= and size=")),
    };
    mapping.address = at.map_or(mapping.address.plus(skip), Address);
    mapping.size = size.unwrap_or(mapping.size.saturating_sub(skip));
    mapping.offset = mapping.offset.plus(skip);
    Ok(mapping)
}
