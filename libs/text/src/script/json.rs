//! `--json`: one object on a line for each sample, with a key for each field that its text would have.

use rperf::flow::Address;
use rperf::machine::{CpuMode, MapCache};
use rperf::perf_data::{AuxtraceError, Branch};
use rperf::{Callchains, Ipc};
use serde_json::json;

use super::addresses::Style;
use super::cache::TextCache;
use super::fields::Fields;
use super::instruction::Code;
use super::line::{self, Rest, Stamp, Who};
use super::scope::Scope;
use super::{flags, source, synthesized};
use crate::text::{Text, printable};

/// The part that an address plays. It decides the names of its keys.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Ip,
    Frame,
    Addr,
    /// The `addr` of a page fault, where zero is an address like any other.
    Fault,
    From,
    To,
}

/// What one thread has rendered before.
pub struct Json {
    cache: TextCache,
    maps: MapCache,
    style: Style,
}

impl Json {
    pub fn new(style: Style) -> Self {
        Self { cache: TextCache::default(), maps: MapCache::default(), style }
    }

    pub fn sample(&mut self, text: &mut Text, who: &Who<'_>, stamp: Stamp, period: u64, rest: &Rest<'_>) {
        let (layout, scope, fields) = (rest.layout, &rest.scope, rest.layout.fields);
        text.put(r#"{"type":"sample""#);
        if fields.contains(Fields::COMM) {
            // Text has `:TID` for a thread without a name.
            let is_nameless = who.comm.strip_prefix(':').is_some_and(|rest| rest.parse() == Ok(who.tid));
            key(text, "comm");
            if is_nameless {
                text.put("null")
            } else {
                string(text, who.comm.as_bytes())
            };
        }
        for (field, name, value) in
            [(Fields::PID, "pid", who.pid), (Fields::TID, "tid", who.tid), (Fields::CPU, "cpu", who.cpu)]
        {
            if fields.contains(field) {
                id(key(text, name), value);
            }
        }
        if fields.contains(Fields::MISC) {
            string(key(text, "misc"), stamp.letters().as_bytes());
        }
        if let Some(reference) = stamp.reference.filter(|_| fields.contains(Fields::TOD)) {
            string(key(text, "tod"), reference.date(stamp.time, true).as_bytes());
        }
        if fields.contains(Fields::TIME) {
            nanoseconds(key(text, "time"), stamp.time);
        }
        if fields.contains(Fields::PERIOD) {
            key(text, "period").unsigned(period, 0);
        }
        if fields.contains(Fields::EVENT) {
            let label = layout.label.trim_ascii();
            string(key(text, "event"), label.strip_suffix(b":").unwrap_or(label));
        }
        if fields.contains(Fields::FLAGS) {
            let words = |text: &mut Text| _ = flags::words(text.put("\""), rest.flags).put("\"");
            key(text, "flags").put(self.cache.get([rest.flags.bits().into(), 0, 1], words));
        }
        if let Some(values) = &layout.trace_fields {
            write!(key(text, "trace"), "{}", values.json(rest.recorded.raw));
        }
        if let Some(kind) = rest.kind.filter(|_| fields.contains(Fields::SYNTH)) {
            written(text, "synth", |details| synthesized::details(details, kind, rest.stacks.data));
        }
        if layout.is_branch && fields.contains(Fields::CALLINDENT) {
            call_indent(text, rest);
        }
        if fields.contains(Fields::IP) {
            text.put(self.address_members(scope, rest.ip, Role::Ip, fields));
        }
        if fields.contains(Fields::ADDR) || (layout.is_branch && layout.shows_target) {
            let located = if layout.locates_addr {
                fields - Fields::SRCLINE - Fields::SRCCODE
            } else {
                Fields::empty()
            };
            let role = if layout.locates_addr && !layout.is_branch { Role::Fault } else { Role::Addr };
            text.put(self.address_members(scope, rest.addr, role, located));
        }
        if fields.intersects(Fields::INSNLEN | Fields::INSN | Fields::DISASM) {
            instruction(text, rest);
        }
        if let Some(Ipc { instructions, cycles }) = rest.stacks.ipc.filter(|_| fields.contains(Fields::IPC)) {
            key(text, "instructions").unsigned(instructions, 0);
            key(text, "cycles").unsigned(cycles, 0);
        }
        if !layout.is_branch && fields.intersects(Fields::VALUES) {
            rest.values()
                .json()
                .for_each(|(field, value)| write!(key(text, &field.names().collect::<String>()), "{value}"));
        }
        if layout.shows_callchain {
            self.callchain(text, rest);
        }
        if !layout.is_branch && fields.intersects(Fields::BRSTACK | Fields::BRSTACKSYM | Fields::BRSTACKOFF) {
            match rest.stacks.branches {
                [] => self.branch_stack(text, rest, rest.recorded.branch_stack.iter()),
                _ => self.branch_stack(text, rest, rest.stacks.branch_entries()),
            }
        }
        text.put("}\n");
    }

    fn callchain(&mut self, text: &mut Text, rest: &Rest<'_>) {
        // From user mode, a kernel address is found too.
        let (scope, fields) =
            (Scope { mode: CpuMode::User, ..rest.scope }, rest.layout.fields - Fields::SRCCODE);
        array(
            key(text, "callchain"),
            Callchains::frames_of(rest.stacks.callchain, Some(&rest.layout.attr)).take(rest.max_frames),
            |text, (_, frame, is_caller)| {
                text.put(self.address_members(&Scope { is_caller, ..scope }, frame, Role::Frame, fields));
            },
        );
    }

    fn branch_stack(&mut self, text: &mut Text, rest: &Rest<'_>, branches: impl Iterator<Item = Branch>) {
        let asked = rest.layout.fields;
        let mut fields = asked & (Fields::DSO | Fields::DSOFF);
        fields.set(Fields::SYM | Fields::SYMOFF, asked.contains(Fields::BRSTACKSYM));
        if asked.contains(Fields::BRSTACKOFF) {
            fields |= Fields::DSOFF;
        }
        array(key(text, "brstack"), branches, |text, branch| {
            text.put(self.address_members(&rest.scope, Address(branch.from), Role::From, fields));
            text.put(self.address_members(&rest.scope, Address(branch.to), Role::To, fields));
            for (flag, name) in [
                (Branch::PREDICTED, "predicted"),
                (Branch::MISPREDICTED, "mispredicted"),
                (Branch::IN_TRANSACTION, "in_tx"),
                (Branch::ABORT, "abort"),
            ] {
                if branch.flags & flag != 0 {
                    key(text, name).put("true");
                }
            }
            if branch.cycles() > 0 {
                key(text, "cycles").unsigned(branch.cycles().into(), 0);
            }
        });
    }

    /// The members for one address.
    #[inline]
    fn address_members(&mut self, scope: &Scope<'_>, address: Address, role: Role, fields: Fields) -> &[u8] {
        let fields = fields
            & (Fields::SYM
                | Fields::SYMOFF
                | Fields::DSO
                | Fields::DSOFF
                | Fields::SRCLINE
                | Fields::SRCCODE);
        // Those fields leave the low bits free for the role.
        let (cached, style) =
            ([address.0, scope.cache_key(address, &mut self.maps), fields.bits() | role as u64], self.style);
        self.cache.get(cached, |text| write_members(text, scope, address, role, fields, style))
    }
}

pub fn error(text: &mut Text, error: &AuxtraceError<'_>) {
    let AuxtraceError { code, cpu, pid, tid, ip, time, message, .. } = *error;
    text.put(r#"{"type":"error""#);
    for (name, value) in [("pid", pid), ("tid", tid), ("cpu", cpu)] {
        id(key(text, name), value);
    }
    nanoseconds(key(text, "time"), time);
    hexadecimal(key(text, "ip"), Some(ip).filter(|&ip| ip != 0));
    key(text, "code").unsigned(code.into(), 0);
    string(key(text, "message"), printable(message).as_bytes()).put("}\n");
}

fn write_members(
    text: &mut Text,
    scope: &Scope<'_>,
    address: Address,
    role: Role,
    fields: Fields,
    style: Style,
) {
    let (name, prefix) = match role {
        Role::Ip | Role::Frame => ("ip", ""),
        Role::Addr | Role::Fault => ("addr", "addr_"),
        Role::From => ("from", "from_"),
        Role::To => ("to", "to_"),
    };
    hexadecimal(key(text, name), (address != Address::NONE || role == Role::Fault).then_some(address.0));
    let (machine, map) = (scope.machine, scope.map(address));
    let line = || scope.source_line(address);
    for (field, name) in fields.iter().zip(fields.names()) {
        let value = match field {
            Fields::SYM => json!(scope.symbol(address).map(|symbol| symbol.name)),
            Fields::SYMOFF => json!(scope.symbol(address).map(|symbol| address.since(symbol.start))),
            Fields::DSO => json!(map.map(|map| style.file(machine, map))),
            Fields::DSOFF => json!(
                map.and_then(|map| machine.place_in_file(map, address)).map(|(_, at)| format!("{at:#x}"))
            ),
            Fields::SRCLINE => json!(line().map(|line| source::line(&line, style.shows_folders))),
            _ => json!(line().and_then(|line| machine.source_text(&line))),
        };
        write!(text, r#","{prefix}{name}":{value}"#);
    }
    if role == Role::Frame
        && !style.hides_inlined
        && fields.contains(Fields::SYM)
        && let inlined @ [_, ..] = &*scope.inlined(address)
    {
        write!(
            text,
            r#","inlined":{}"#,
            json!(inlined.iter().map(|function| &function.name).collect::<Vec<_>>())
        );
    }
}

fn call_indent(text: &mut Text, rest: &Rest<'_>) {
    let name = line::function(rest.flags, rest.ip, rest.addr)
        .and_then(|address| rest.scope.symbol(address))
        .map(|symbol| symbol.name);
    write!(text, r#","callindent":{},"depth":{}"#, json!(name), line::depth(rest.flags, &rest.stacks));
}

fn instruction(text: &mut Text, rest: &Rest<'_>) {
    let (fields, isa) = (rest.layout.fields, rest.layout.isa.traced(rest.set));
    let Some(code) = Code::instruction(&rest.scope, isa, rest.ip, rest.length) else { return };
    if fields.contains(Fields::INSNLEN) {
        key(text, "insnlen").unsigned(code.bytes.len() as u64, 0);
    }
    if fields.contains(Fields::INSN) {
        key(text, "insn").put("\"").hex_bytes(code.bytes).put("\"");
    }
    if fields.contains(Fields::DISASM) {
        written(text, "disasm", |words| code.disassemble(words, rest.ip, |target| rest.scope.symbol(target)));
    }
}

/// Every member starts with a comma. The first of an object is `type`, or has its comma replaced.
#[inline]
fn key<'t>(text: &'t mut Text, name: &str) -> &'t mut Text {
    text.put(",\"").put(name).put("\":")
}

/// The number of a process, a thread or a CPU.
#[inline]
fn id(text: &mut Text, value: i32) -> &mut Text {
    if value == -1 { text.put("null") } else { text.signed(value, 0) }
}

/// perf has two ways to say that there is no time.
#[inline]
fn nanoseconds(text: &mut Text, time: u64) -> &mut Text {
    if matches!(time, 0 | u64::MAX) { text.put("null") } else { text.unsigned(time, 0) }
}

fn hexadecimal(text: &mut Text, address: Option<u64>) -> &mut Text {
    match address {
        Some(address) => text.put("\"0x").hex(address).put("\""),
        None => text.put("null"),
    }
}

/// An array with an object for each item, whose members `write` appends.
fn array<T>(text: &mut Text, items: impl Iterator<Item = T>, mut write: impl FnMut(&mut Text, T)) {
    text.put("[");
    for (index, item) in items.enumerate() {
        let start = text.put(if index == 0 { "" } else { "," }).len();
        write(text, item);
        text.overwrite(start, b'{').put("}");
    }
    text.put("]");
}

/// A member with the text that `write` makes, if it makes any.
fn written(text: &mut Text, name: &str, write: impl FnOnce(&mut Text)) {
    let mut value = Text::default();
    write(&mut value);
    if !value.is_empty() {
        string(key(text, name), value.trim_ascii());
    }
}

#[inline]
fn string<'t>(text: &'t mut Text, value: &[u8]) -> &'t mut Text {
    if value.iter().all(|byte| matches!(byte, b' '..=b'~') && !b"\"\\".contains(byte)) {
        return text.put("\"").put(value).put("\"");
    }
    text.put(json!(String::from_utf8_lossy(value)).to_string())
}
