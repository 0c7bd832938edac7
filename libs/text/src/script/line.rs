//! The columns of a sample's line, in perf's order.

use rperf::flow::{Address, BranchFlags, InstructionSet};
use rperf::perf_data::{self as data, Misc, RecordType};
use rperf::{SampleKind, Stacks};

use super::addresses::{Addresses, Form};
use super::cache::TextCache;
use super::fields::Fields;
use super::json::Json;
use super::layout::Layout;
use super::page::{Blank, Page};
use super::scope::Scope;
use super::values::{Names, Values};
use super::{Options, Times, flags, instruction, listing, stacks, synthesized};
use crate::text::Text;
use crate::time_of_day::ReferenceTime;

/// The fields `comm`, `pid`, `tid` and `cpu`.
pub struct Who<'a> {
    pub comm: &'a str,
    pub pid: i32,
    pub tid: i32,
    pub cpu: i32,
}

impl Who<'_> {
    pub fn write(&self, text: &mut Text, layout: &Layout, options: &Options) {
        if layout.fields.contains(Fields::COMM) {
            match options.latency_format {
                true => text.right(&self.comm[..self.comm.floor_char_boundary(8)], 8).put(" "),
                false => text.right(self.comm, if layout.shows_callchain { 0 } else { 16 }).put(" "),
            };
        }
        match (layout.fields.contains(Fields::PID), layout.fields.contains(Fields::TID)) {
            (true, true) => {
                let start = text.signed(self.pid, 7).put("/").len();
                text.signed(self.tid, 0).pad_from(start, 7).put(" ")
            }
            (true, false) => text.signed(self.pid, 7).put(" "),
            (false, true) => text.signed(self.tid, 7).put(" "),
            (false, false) => text,
        };
        if layout.fields.contains(Fields::CPU) {
            match options.latency_format {
                true => text.signed(self.cpu, 3).put(" "),
                false => text.put("[").three_digits(self.cpu).put("] "),
            };
        }
    }
}

/// The fields `misc`, `tod` and `time`.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub kind: RecordType,
    pub misc: Misc,
    pub reference: Option<ReferenceTime>,
    pub time: u64,
}

impl Stamp {
    /// Whether its text is the time alone, whatever came before.
    #[inline]
    pub fn is_plain(layout: &Layout, options: &Options) -> bool {
        !layout.fields.intersects(Fields::MISC | Fields::TOD) && options.times == Times::Absolute
    }

    pub fn letters(self) -> String {
        let flags = match self.kind {
            RecordType::MMAP | RecordType::MMAP2 => ["M", ""],
            RecordType::COMM => ["E", ""],
            RecordType::SWITCH | RecordType::SWITCH_CPU_WIDE => ["S", "p"],
            _ => ["", ""],
        };
        let flags = flags
            .into_iter()
            .zip(13..)
            .filter(|(_, bit)| self.misc.0 >> bit & 1 == 1)
            .map(|(letter, _)| letter);
        [["", "K", "U", "H", "G", "g"][self.misc.cpu_mode() as usize]].into_iter().chain(flags).collect()
    }

    pub fn write(self, page: &mut Page, layout: &Layout, options: &Options) {
        if layout.fields.contains(Fields::MISC) {
            write!(page.text, "{:6}", self.letters());
        }
        if let Some(reference) = self.reference.filter(|_| layout.fields.contains(Fields::TOD)) {
            page.text.put(reference.date(self.time, options.shows_nanoseconds)).put(" ");
        }
        if options.times == Times::Absolute {
            time(&mut page.text, layout, self.time, options.shows_nanoseconds);
        } else if layout.fields.contains(Fields::TIME) {
            page.leave(Blank::Time(self.time));
            page.text.put(": ");
        }
    }
}

#[inline]
pub fn time(text: &mut Text, layout: &Layout, time: u64, shows_nanoseconds: bool) {
    if layout.fields.contains(Fields::TIME) {
        text.time(time, 5, shows_nanoseconds).put(": ");
    }
}

/// Changes what [`time`] has written up to `end` into another time of the same second.
#[inline]
pub fn change_fraction(text: &mut Text, end: usize, time: u64, shows_nanoseconds: bool) {
    text.overwrite_fraction(end - ": ".len(), time, shows_nanoseconds);
}

/// An address in the function that a branch enters or leaves.
pub fn function(flags: BranchFlags, ip: Address, addr: Address) -> Option<Address> {
    if flags.intersects(BranchFlags::CALL | BranchFlags::TRACE_BEGIN) {
        return Some(addr);
    }
    flags.intersects(BranchFlags::RETURN | BranchFlags::TRACE_END).then_some(ip)
}

/// How many calls are open in that function. So a return lines up with its call.
pub fn depth(flags: BranchFlags, stacks: &Stacks<'_>) -> usize {
    stacks.depth + usize::from(flags.contains(BranchFlags::RETURN))
}

#[inline]
pub fn period_and_event(text: &mut Text, layout: &Layout, period: u64) {
    if layout.fields.contains(Fields::PERIOD) {
        text.unsigned(period, 10).put(" ");
    }
    if layout.fields.contains(Fields::EVENT) {
        text.put(&*layout.label);
    }
}

/// All that follows the event's name.
pub struct Rest<'a> {
    pub layout: &'a Layout,
    pub scope: Scope<'a>,
    /// For a sample made from a trace, now or by an earlier `inject`.
    pub kind: Option<SampleKind>,
    pub ip: Address,
    pub addr: Address,
    pub flags: BranchFlags,
    pub length: u8,
    pub set: Option<InstructionSet>,
    pub stacks: Stacks<'a>,
    /// False if `G` added it.
    pub has_own_callchain: bool,
    /// All zero for most samples that are made from a trace. Its branch stack counts where `stacks` has none.
    pub recorded: &'a data::Sample<'a>,
    pub names: &'a Names,
    pub max_frames: usize,
    pub max_blocks: Option<usize>,
}

/// What one thread has rendered of such lines before.
pub struct Caches {
    pub addresses: Addresses,
    pub flags: TextCache,
    pub has_old_flags: bool,
    pub json: Json,
}

impl Rest<'_> {
    /// Whether the text depends on more than the layout, the scope, the addresses, the flags and the length.
    #[inline]
    pub fn varies(layout: &Layout, kind: SampleKind) -> bool {
        let stacks = Fields::BRSTACK | Fields::BRSTACKSYM | Fields::BRSTACKOFF;
        match kind {
            _ if layout.fields.intersects(Fields::SRCCODE | Fields::IPC) => true,
            SampleKind::Branch if layout.is_branch => layout.fields.contains(Fields::CALLINDENT),
            SampleKind::Branch | SampleKind::Instruction { .. } | SampleKind::Memory { .. } => {
                layout.shows_callchain || layout.fields.intersects(stacks | Fields::LISTING | Fields::VALUES)
            }
            _ => true,
        }
    }

    pub fn values(&self) -> Values<'_> {
        Values { layout: self.layout, names: self.names, sample: self.recorded }
    }

    fn shows_values(&self) -> bool {
        !self.layout.is_branch && self.layout.fields.intersects(Fields::VALUES)
    }

    pub fn write(&self, page: &mut Page, caches: &mut Caches) {
        self.before_ip(&mut page.text, caches);
        if self.shows_values() {
            self.values().before_ip(page);
        } else if self.layout.is_branch && self.layout.fields.contains(Fields::CALLINDENT) {
            self.call_indent(page, &mut caches.addresses);
        }
        self.ip_and_after(&mut page.text, &mut caches.addresses);
    }

    /// Like [`Self::write`], for text that does not [vary](Self::varies).
    pub fn write_unvarying(&self, text: &mut Text, caches: &mut Caches) {
        self.before_ip(text, caches);
        self.ip_and_after(text, &mut caches.addresses);
    }

    fn before_ip(&self, text: &mut Text, caches: &mut Caches) {
        let fields = self.layout.fields;
        if self.layout.fields.contains(Fields::FLAGS) {
            let write = if caches.has_old_flags { flags::write_old } else { flags::write };
            text.put(caches.flags.get([self.flags.bits().into(), 0, 1], |text| write(text, self.flags)));
        }
        if !self.layout.is_branch {
            if let Some(values) = &self.layout.trace_fields {
                values.write(text, self.scope.machine, self.recorded.raw);
            }
            if let Some(kind) = self.kind.filter(|_| fields.contains(Fields::SYNTH)) {
                synthesized::details(text, kind, self.stacks.data);
            }
            if fields.contains(Fields::ADDR) {
                self.addr(text, &mut caches.addresses);
            }
        }
    }

    fn call_indent(&self, page: &mut Page, addresses: &mut Addresses) {
        if self.layout.fields & (Fields::DSO | Fields::IP | Fields::ADDR) == Fields::DSO {
            page.text.put(addresses.text(&self.scope, self.ip, Form::File, Fields::empty()));
        }
        let function = match function(self.flags, self.ip, self.addr) {
            Some(address) => addresses.text(&self.scope, address, Form::Function, Fields::empty()),
            None => &[],
        };
        let start = page.text.len();
        if !function.is_empty() {
            page.text.spaces(4 * depth(self.flags, &self.stacks)).put(function);
        }
        page.leave(Blank::Indent(page.text.len() - start));
    }

    fn ip_and_after(&self, text: &mut Text, addresses: &mut Addresses) {
        let (fields, scope) = (self.layout.fields, &self.scope);
        let traced = self.stacks.branch_entries();
        if self.layout.is_branch {
            self.ip(text, addresses);
            if self.layout.shows_target {
                self.addr(text.put(" => "), addresses);
            }
            self.source_line(text, addresses);
        } else {
            self.ip(text, addresses);
            self.source_line(text, addresses);
            if self.shows_values() {
                self.values().registers(text);
            }
            match traced.len() {
                0 => stacks::branch_stack(text, addresses, scope, fields, self.recorded.branch_stack.iter()),
                _ => stacks::branch_stack(text, addresses, scope, fields, traced.clone()),
            }
        }
        let isa = |set| self.layout.isa.traced(set);
        let ipc = self.stacks.ipc.filter(|_| fields.contains(Fields::IPC));
        synthesized::ipc(text, ipc.filter(|_| self.layout.is_branch));
        if fields.intersects(Fields::INSNLEN | Fields::INSN | Fields::DISASM) {
            instruction::write(text, scope, fields, isa(self.set), self.ip, self.length);
        }
        if fields.intersects(Fields::LISTING) {
            let most = self.max_blocks.map_or(usize::MAX, |blocks| blocks.saturating_add(1));
            let recorded = self.recorded.branch_stack.iter().map(|branch| (branch, isa(None)));
            let traced =
                self.stacks.branch_entries().zip(self.stacks.branches.iter().map(|branch| isa(branch.set)));
            match traced.len() {
                0 => listing::write(
                    text,
                    addresses,
                    scope,
                    self.layout,
                    recorded.take(most).rev(),
                    self.ip,
                    isa(self.set),
                ),
                _ => listing::write(
                    text,
                    addresses,
                    scope,
                    self.layout,
                    traced.take(most).rev(),
                    self.ip,
                    isa(self.set),
                ),
            }
        }
        if self.shows_values() {
            self.values().pages(text);
        }
        synthesized::ipc(text, ipc.filter(|_| !self.layout.is_branch));
        addresses.source_code(text.put("\n"), scope, self.ip, fields);
    }

    /// A callchain has the lines of its frames instead.
    fn source_line(&self, text: &mut Text, addresses: &mut Addresses) {
        if !self.layout.shows_callchain {
            addresses.source_line(text, "\n  ", &self.scope, self.ip, self.layout.fields);
        }
    }

    fn ip(&self, text: &mut Text, addresses: &mut Addresses) {
        let (fields, scope) = (self.layout.fields, &self.scope);
        if self.layout.shows_callchain {
            let words = self.stacks.callchain.iter().copied();
            // A callchain from `G` starts with the symbol that the sample has without it.
            let is_added = self.kind.is_none() && !self.has_own_callchain;
            let first = if is_added { Form::BareFrame } else { Form::Frame };
            stacks::callchain(text.put("\n"), addresses, scope, self.layout, words, self.max_frames, first);
        } else if fields.contains(Fields::IP) {
            text.put(" ").put(addresses.text(scope, self.ip, Form::Column, fields));
        }
    }

    fn addr(&self, text: &mut Text, addresses: &mut Addresses) {
        if self.layout.locates_addr {
            text.put(addresses.text(&self.scope, self.addr, Form::Column, self.layout.fields));
        } else {
            text.address(self.addr.0);
        }
    }
}
