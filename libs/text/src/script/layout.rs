//! Settles, once for each event, which fields its lines have.
//!
//! perf keeps one field list for each type of event, and fits it to the first event of that type. It
//! does so in one way for the events in a file's header, and in another for those that are announced
//! later: the events of a pipe, and those made from a trace. Both show in its output.

use rperf::SyntheticEvents;
use rperf::perf_data::{Attr, BranchSampleType, Event, PerfData, Pmu, SampleType};

use super::fields::{Choice, EventType, Fields, Selection};
use super::instruction::Isa;
use super::tracepoint::TraceFields;
use crate::Error;
use crate::text::{Text, printable};

const BRANCH_INSTRUCTIONS: u64 = 4;
const PAGE_FAULTS: [u64; 3] = [2, 5, 6];
const DUMMY: u64 = 9;
const BPF_OUTPUT: u64 = 10;

/// Fields that need something in the sample, and perf's name for that.
const NEEDS: [(Fields, SampleType, &str); 17] = [
    (Fields::IP, SampleType::IP, "IP"),
    (Fields::ADDR, SampleType::ADDR, "ADDR"),
    (Fields::PID, SampleType::TID, "TID"),
    (Fields::TID, SampleType::TID, "TID"),
    (Fields::TIME, SampleType::TIME, "TIME"),
    (Fields::CPU, SampleType::CPU, "CPU"),
    (Fields::TRACE, SampleType::RAW, "RAW"),
    (Fields::DATA_SRC, SampleType::DATA_SRC, "DATA_SRC"),
    (Fields::WEIGHT, SampleType::WEIGHT.union(SampleType::WEIGHT_STRUCT), "WEIGHT"),
    (Fields::INS_LAT, SampleType::WEIGHT_STRUCT, "WEIGHT_STRUCT"),
    (Fields::RETIRE_LAT, SampleType::WEIGHT_STRUCT, "WEIGHT_STRUCT"),
    (Fields::IREGS, SampleType::REGS_INTR, "IREGS"),
    (Fields::UREGS, SampleType::REGS_USER, "UREGS"),
    (Fields::CGROUP, SampleType::CGROUP, "CGROUP"),
    (Fields::PHYS_ADDR, SampleType::PHYS_ADDR, "PHYS_ADDR"),
    (Fields::DATA_PAGE_SIZE, SampleType::DATA_PAGE_SIZE, "DATA_PAGE_SIZE"),
    (Fields::CODE_PAGE_SIZE, SampleType::CODE_PAGE_SIZE, "CODE_PAGE_SIZE"),
];

/// What the lines of one event look like.
#[derive(Debug)]
pub struct Layout {
    /// If empty, the event's samples are not printed.
    pub fields: Fields,
    /// The `event` column.
    pub label: Text,
    /// Samples are printed as `from => to`.
    pub is_branch: bool,
    pub shows_target: bool,
    /// `addr` gets a symbol and a file, as `ip` does.
    pub locates_addr: bool,
    /// A callchain takes the place of `ip`.
    pub shows_callchain: bool,
    /// The branch stack lacks no kind of branch.
    pub has_all_branches: bool,
    /// What the field `trace` prints.
    pub trace_fields: Option<TraceFields>,
    pub isa: Isa,
    pub attr: Attr,
}

/// The events to be printed, and what else bears on their fields.
pub struct Events<'a> {
    pub data: Option<&'a PerfData>,
    pub recorded: &'a [Event],
    pub synthesized: &'a [Event],
    pub pmus: &'a [Pmu],
    pub isa: Isa,
    pub is_pipe: bool,
    pub has_trace: bool,
    /// The trace gives callchains to the recorded events.
    pub adds_callchains: bool,
    pub hides_callchains: bool,
}

impl Events<'_> {
    /// The layouts of the recorded events, and then of the synthesized ones.
    pub fn layouts(&self, mut selection: Selection) -> Result<Vec<Layout>, Error> {
        let all: Vec<_> = self.recorded.iter().chain(self.synthesized).collect();
        let in_header = if self.is_pipe { &[] } else { self.recorded };
        let mut uses_callchains =
            !self.hides_callchains && (self.is_pipe || in_header.iter().any(has_callchain));
        self.fit_to_header(&mut selection, in_header, uses_callchains)?;
        uses_callchains |=
            !self.hides_callchains && (self.adds_callchains || self.synthesized.iter().any(has_callchain));
        for count in in_header.len()..all.len() {
            self.fit_to_latecomer(&mut selection, all[count], &all[..count], uses_callchains)?;
        }

        let width = all.iter().map(|event| printable(event.name.as_bytes()).len()).max().unwrap_or(0);
        let flags = if selection.shows_flags { Fields::FLAGS } else { Fields::empty() };
        let layout = |(index, event): (usize, &&Event)| {
            let (attr, mut choice) = (&event.attr, *selection.choice(self.type_of(event)));
            if choice.adds_addr
                && (index >= self.recorded.len() || attr.sample_type.contains(SampleType::ADDR))
            {
                choice.fields |= Fields::ADDR;
            }
            let mut label = Text::default();
            label.right(printable(event.name.as_bytes()).as_bytes(), width).put(": ");
            let is_branch = attr.kind == Attr::HARDWARE
                && attr.config & BRANCH_INSTRUCTIONS != 0
                && attr.sample_period == 1;
            let has_callchain = has_callchain(event) || (self.adds_callchains && index < self.recorded.len());
            let filter = attr.branch_sample_type;
            let shows_values =
                choice.fields.contains(Fields::TRACE) && attr.sample_type.contains(SampleType::RAW);
            Layout {
                trace_fields: self
                    .data
                    .filter(|_| shows_values)
                    .and_then(|data| data.tracepoint(index))
                    .map(TraceFields::new),
                fields: if choice.fields.is_empty() { choice.fields } else { choice.fields | flags },
                label,
                is_branch,
                shows_target: choice.fields.contains(Fields::ADDR)
                    || (attr.sample_type.contains(SampleType::ADDR) && !choice.is_customized),
                locates_addr: is_branch
                    || (attr.kind == Attr::SOFTWARE && PAGE_FAULTS.contains(&attr.config)),
                shows_callchain: uses_callchains && has_callchain && choice.fields.contains(Fields::IP),
                has_all_branches: filter.is_empty() || filter.contains(BranchSampleType::ANY),
                isa: self.isa,
                attr: attr.clone(),
            }
        };
        Ok(all.iter().enumerate().map(layout).collect())
    }

    fn fit_to_header(
        &self,
        selection: &mut Selection,
        events: &[Event],
        uses_callchains: bool,
    ) -> Result<(), Error> {
        let mut fitted = Vec::new();
        for event in events.iter().filter(|event| !is_dummy(event)) {
            let kind = self.type_of(event);
            let choice = selection.choice(kind);
            if !fitted.contains(&kind) {
                fitted.push(kind);
                self.drop_absent(choice, event)?;
                if choice.fields.contains(Fields::DSOFF) {
                    choice.fields |= Fields::DSO;
                }
            }
            if kind == EventType::Tracepoint
                && uses_callchains
                && has_callchain(event)
                && !choice.is_customized
            {
                choice.fields |= Fields::IP | Fields::SYM | Fields::SYMOFF | Fields::DSO;
            }
        }
        Ok(())
    }

    fn fit_to_latecomer(
        &self,
        selection: &mut Selection,
        event: &Event,
        earlier: &[&Event],
        uses_callchains: bool,
    ) -> Result<(), Error> {
        let has_fixed_kind = event.attr.kind <= Attr::BREAKPOINT || event.attr.kind == SyntheticEvents::KIND;
        if !has_fixed_kind || earlier.iter().any(|other| other.attr.kind == event.attr.kind) {
            return Ok(());
        }
        let choice = selection.choice(self.type_of(event));
        if !is_dummy(event) {
            self.drop_absent(choice, event)?;
        }
        let has_stack = |event: &&Event| {
            let parts = event.attr.sample_type;
            parts.intersects(SampleType::CALLCHAIN | SampleType::BRANCH_STACK)
                || parts.contains(SampleType::REGS_USER | SampleType::STACK_USER)
        };
        if uses_callchains && earlier.iter().chain([&event]).any(has_stack) {
            choice.fields |= (Fields::IP | Fields::SYM) - choice.declined;
        }
        Ok(())
    }

    /// Drops the default fields that the event lacks, and refuses such fields if they were asked for.
    fn drop_absent(&self, choice: &mut Choice, event: &Event) -> Result<(), Error> {
        // The samples made from a trace have these, even if the event that recorded it does not.
        let excused = if self.has_trace {
            Fields::ADDR | Fields::CPU | Fields::DATA_SRC | Fields::WEIGHT | Fields::IREGS | Fields::PHYS_ADDR
        } else {
            Fields::empty()
        };
        for (field, part, part_name) in NEEDS {
            if !choice.fields.contains(field) || event.attr.sample_type.intersects(part) {
                continue;
            }
            if !choice.demanded.contains(field) {
                choice.fields -= field;
            } else if !excused.contains(field) {
                // perf2bolt looks for these very words.
                return Err(Error::Failed(format!(
                    "Samples for '{}' event do not have {part_name} attribute set. Cannot print '{}' field.",
                    printable(event.name.as_bytes()),
                    field.names().collect::<String>(),
                )));
            }
        }
        if choice.fields.contains(Fields::SYMOFF) && !choice.fields.contains(Fields::SYM) {
            return Err(Error::Usage(
                "the field 'symoff' needs 'sym': add that, or take both away".to_owned(),
            ));
        }
        if choice.fields.intersects(Fields::SRCLINE | Fields::SRCCODE) && !choice.fields.contains(Fields::IP)
        {
            return Err(Error::Usage("the fields 'srcline' and 'srccode' need 'ip'".to_owned()));
        }
        let needs_branches = choice.fields.intersects(Fields::LISTING);
        let has_branches = |event: &Event| event.attr.sample_type.contains(SampleType::BRANCH_STACK);
        if needs_branches && !self.has_trace && !self.recorded.iter().any(has_branches) {
            let cause =
                "the field 'brstackinsn' needs a hardware trace, or the branch stacks of `perf record -b`";
            return Err(Error::Failed(cause.to_owned()));
        }
        Ok(())
    }

    fn type_of(&self, event: &Event) -> EventType {
        let is_core = |pmu: &Pmu| ["cpu", "armv"].iter().any(|start| pmu.name.starts_with(start));
        match event.attr.kind {
            Attr::HARDWARE => EventType::Hardware,
            Attr::SOFTWARE => EventType::Software,
            Attr::TRACEPOINT => EventType::Tracepoint,
            Attr::HW_CACHE => EventType::Cache,
            Attr::RAW => EventType::Raw,
            Attr::BREAKPOINT => EventType::Breakpoint,
            SyntheticEvents::KIND => EventType::Synthesized,
            kind if self.pmus.iter().any(|pmu| pmu.kind == kind && is_core(pmu)) => EventType::Raw,
            _ => EventType::Other,
        }
    }
}

fn has_callchain(event: &Event) -> bool {
    event.attr.sample_type.contains(SampleType::CALLCHAIN)
}

fn is_dummy(event: &Event) -> bool {
    event.attr.kind == Attr::SOFTWARE && event.attr.config == DUMMY
}

/// Says what perf would print for this event and this program does not.
pub fn omissions(event: &Event, layout: &Layout) -> Vec<String> {
    let mut omissions = Vec::new();
    if is_dummy(event) {
        return omissions;
    }
    let (name, parts) = (printable(event.name.as_bytes()), event.attr.sample_type);
    let held = NEEDS.iter().filter(|(_, part, _)| parts.intersects(*part));
    let mut held: Fields = held.map(|&(field, ..)| field).collect();
    held.set(Fields::BPF_OUTPUT, event.attr.config == BPF_OUTPUT);
    let absent: Vec<_> = ((layout.fields & held) - Fields::IMPLEMENTED).names().collect();
    if !absent.is_empty() {
        let (list, removal) = (absent.join(", "), absent.join(",-"));
        omissions
            .push(format!("{name}: perf's fields {list} are not implemented; -F -{removal} silences this"));
    }
    if (layout.fields & held).contains(Fields::TRACE) && layout.trace_fields.is_none() {
        omissions
            .push(format!("{name}: its values are not printed, as the recording does not describe them"));
    }
    omissions
}
