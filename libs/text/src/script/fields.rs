//! The field lists of `-F`.

use bitflags::bitflags;

bitflags! {
    /// perf's output fields. The name of each is that of its flag in lower case, `bpf-output` aside.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Fields: u64 {
        const COMM = 1 << 0;
        const PID = 1 << 1;
        const TID = 1 << 2;
        const CPU = 1 << 3;
        const TIME = 1 << 4;
        const PERIOD = 1 << 5;
        const EVENT = 1 << 6;
        const FLAGS = 1 << 7;
        const SYNTH = 1 << 8;
        const CALLINDENT = 1 << 9;
        const IP = 1 << 10;
        const ADDR = 1 << 11;
        const SYM = 1 << 12;
        const SYMOFF = 1 << 13;
        const DSO = 1 << 14;
        const DSOFF = 1 << 15;
        const BRSTACK = 1 << 16;
        const BRSTACKSYM = 1 << 17;
        const BRSTACKOFF = 1 << 18;
        const BRSTACKINSN = 1 << 19;
        const BRSTACKINSNLEN = 1 << 20;
        const INSNLEN = 1 << 21;
        const INSN = 1 << 22;
        const DISASM = 1 << 23;
        const SRCLINE = 1 << 24;
        const SRCCODE = 1 << 25;
        const TRACE = 1 << 26;

        const IREGS = 1 << 27;
        const UREGS = 1 << 28;
        const DATA_SRC = 1 << 29;
        const WEIGHT = 1 << 30;
        const BPF_OUTPUT = 1 << 31;
        const PHYS_ADDR = 1 << 32;
        const METRIC = 1 << 33;
        const MISC = 1 << 34;
        const IPC = 1 << 35;
        const TOD = 1 << 36;
        const DATA_PAGE_SIZE = 1 << 37;
        const CODE_PAGE_SIZE = 1 << 38;
        const INS_LAT = 1 << 39;
        const RETIRE_LAT = 1 << 40;
        const MACHINE_PID = 1 << 41;
        const VCPU = 1 << 42;
        const CGROUP = 1 << 43;
        const BRSTACKDISASM = 1 << 44;
        const BRCNTR = 1 << 45;
    }
}

impl Fields {
    pub const IMPLEMENTED: Self = Self::BPF_OUTPUT
        .union(Self::METRIC)
        .union(Self::MACHINE_PID)
        .union(Self::VCPU)
        .union(Self::BRCNTR)
        .complement();
    /// Those that list the code along a branch stack.
    pub const LISTING: Self = Self::BRSTACKINSN.union(Self::BRSTACKINSNLEN).union(Self::BRSTACKDISASM);
    /// Those that show a [value](super::values) of the sample itself.
    pub const VALUES: Self = Self::DATA_SRC
        .union(Self::WEIGHT)
        .union(Self::INS_LAT)
        .union(Self::RETIRE_LAT)
        .union(Self::CGROUP)
        .union(Self::IREGS)
        .union(Self::UREGS)
        .union(Self::PHYS_ADDR)
        .union(Self::DATA_PAGE_SIZE)
        .union(Self::CODE_PAGE_SIZE);

    pub fn names(self) -> impl Iterator<Item = String> {
        self.iter_names().map(|(name, _)| name.to_lowercase().replace("bpf_", "bpf-"))
    }

    fn named(name: &str) -> Result<Self, String> {
        let mut all = Self::all().names().zip(Self::all());
        all.find_map(|(known, field)| (known == name).then_some(field)).ok_or_else(|| {
            let likeness = |known: String| (strsim::jaro(&name.to_lowercase(), &known), known);
            match Self::IMPLEMENTED.names().map(likeness).max_by(|one, other| one.0.total_cmp(&other.0)) {
                Some((0.7.., known)) => format!("there is no field '{name}'; did you mean '{known}'?"),
                _ => format!("there is no field '{name}'; `rperf-decode script --help` lists them"),
            }
        })
    }
}

/// The groups of events that share one field list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventType {
    Hardware,
    Software,
    Tracepoint,
    Cache,
    Raw,
    Breakpoint,
    Synthesized,
    Other,
}

impl EventType {
    const ALL: [Self; 8] = {
        use EventType::*;
        [Hardware, Software, Tracepoint, Cache, Raw, Breakpoint, Synthesized, Other]
    };

    fn named(name: &str) -> Result<Self, String> {
        Ok(match name {
            "hw" => Self::Hardware,
            "sw" => Self::Software,
            "trace" => Self::Tracepoint,
            "raw" => Self::Raw,
            "break" => Self::Breakpoint,
            "synth" => Self::Synthesized,
            _ => return Err(format!("'{name}' is none of the types hw, sw, trace, raw, break and synth")),
        })
    }

    fn default_fields(self) -> Fields {
        use Fields as F;
        let start = F::COMM | F::TID | F::CPU | F::TIME | F::EVENT;
        let located = start | F::IP | F::SYM | F::SYMOFF | F::DSO;
        let memory = F::ADDR | F::DATA_SRC | F::WEIGHT | F::PHYS_ADDR | F::INS_LAT | F::RETIRE_LAT;
        match self {
            Self::Tracepoint => start | F::TRACE,
            Self::Synthesized => located | F::SYNTH,
            Self::Software => located | F::PERIOD | F::BPF_OUTPUT,
            Self::Raw => located | F::PERIOD | memory | F::DATA_PAGE_SIZE | F::CODE_PAGE_SIZE,
            Self::Hardware | Self::Cache | Self::Breakpoint | Self::Other => located | F::PERIOD,
        }
    }
}

/// What is to be printed for one type of event.
#[derive(Clone, Copy, Debug, Default)]
pub struct Choice {
    pub fields: Fields,
    /// Named in a list for all types. It is an error if an event lacks one of these.
    pub demanded: Fields,
    /// Taken away in a list for all types. These are not brought back for callchains.
    pub declined: Fields,
    pub is_customized: bool,
    /// `addr` is added for each event that has one, whatever the first event of this type has.
    pub adds_addr: bool,
    /// Only this type has the field `trace`.
    is_for_tracepoints: bool,
}

/// The outcome of all `-F` options.
#[derive(Clone, Debug)]
pub struct Selection {
    choices: [Choice; EventType::ALL.len()],
    /// In perf this field is one switch for all types, and no later list without `-flags` turns it off.
    pub(super) shows_flags: bool,
}

impl Default for Selection {
    fn default() -> Self {
        let choices = EventType::ALL.map(|kind| Choice {
            fields: kind.default_fields(),
            is_for_tracepoints: kind == EventType::Tracepoint,
            ..Choice::default()
        });
        Self { choices, shows_flags: false }
    }
}

impl Selection {
    /// The defaults of `--json`, where more fields cost a reader nothing.
    pub fn for_json() -> Self {
        let mut selection = Self::default();
        selection.choices.iter_mut().for_each(|choice| choice.fields |= Fields::PID);
        let hardware = selection.choice(EventType::Hardware);
        (hardware.fields, hardware.adds_addr) = (hardware.fields | Fields::FLAGS, true);
        selection
    }

    /// Shows as assembly what would be shown as bytes, as perf's `--xed` does.
    pub fn disassemble(&mut self) {
        for Choice { fields, .. } in &mut self.choices {
            if fields.contains(Fields::INSN) {
                *fields = (*fields - Fields::INSN) | Fields::DISASM;
            }
            fields.set(Fields::BRSTACKDISASM, fields.intersects(Fields::LISTING));
        }
    }

    pub(super) fn choice(&mut self, kind: EventType) -> &mut Choice {
        &mut self.choices[kind as usize]
    }

    pub(super) fn has_any(&self, fields: Fields) -> bool {
        self.choices.iter().any(|choice| choice.fields.intersects(fields))
    }

    /// Adds the `[TYPE:]LIST` of one `-F`.
    pub fn apply(&mut self, option: &str) -> Result<(), String> {
        let (choices, list, is_for_all) = match option.split_once(':') {
            Some((kind, list)) => {
                (std::slice::from_mut(&mut self.choices[EventType::named(kind)? as usize]), list, false)
            }
            None if option.is_empty() => return Err("the list of fields is empty".to_owned()),
            None => (&mut self.choices[..], option, true),
        };
        let words = || list.split(',').map(str::trim).filter(|word| !word.is_empty());
        let is_change = |word: &str| word.starts_with(['+', '-']);
        if !words().any(is_change) {
            for choice in &mut *choices {
                (choice.fields, choice.is_customized, choice.adds_addr) = (Fields::empty(), true, false);
            }
        } else if !words().all(is_change) {
            return Err("a list cannot mix +FIELD or -FIELD with plain fields".to_owned());
        }
        for word in words() {
            let (name, is_wanted) = (word.strip_prefix(['+', '-']).unwrap_or(word), !word.starts_with('-'));
            let field = Fields::named(name)?;
            if is_wanted && !Fields::IMPLEMENTED.contains(field) {
                return Err(format!("perf's field '{name}' is not implemented; use perf for it"));
            }
            if field == Fields::TRACE && is_wanted && !choices.iter().any(|it| it.is_for_tracepoints) {
                return Err("only the type trace has the field 'trace'".to_owned());
            }
            if field == Fields::FLAGS {
                self.shows_flags = is_wanted;
                choices.iter_mut().for_each(|choice| choice.fields -= Fields::FLAGS);
                continue;
            }
            for choice in choices.iter_mut().filter(|it| field != Fields::TRACE || it.is_for_tracepoints) {
                // perf passes over the types that cannot have the field at all.
                choice.is_customized |= field != Fields::BPF_OUTPUT || choice.fields.contains(field);
                choice.fields.set(field, is_wanted);
                choice.adds_addr &= field != Fields::ADDR;
                if is_for_all {
                    choice.demanded.set(field, is_wanted);
                    choice.declined.set(field, !is_wanted);
                }
            }
        }
        Ok(())
    }
}
