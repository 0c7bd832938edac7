//! What a row can say of a piece of code.

use rperf::Recording;
use rperf::flow::{Address, FileOffset, MapId};
use rperf::machine::{CpuMode, ImageId, SourceLine};

use super::options::{Options, SortKey};
use super::table::{Rules, Table};
use crate::script::source;

/// An address, with what it meant to its thread.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Frame {
    pub map: Option<MapId>,
    pub address: Address,
    pub mode: CpuMode,
    /// Whether it is a return address in a callchain.
    pub is_caller: bool,
    /// Whether it is the branch that a history has taken again and again.
    pub is_loop: bool,
}

impl Frame {
    /// Where its function, line and inlined frames are to be looked up.
    pub fn site(self, recording: &Recording) -> Address {
        self.map.filter(|_| self.is_caller).map_or(self.address, |map| recording.call_site(map, self.address))
    }
}

#[derive(Clone)]
pub struct Location {
    pub image: Option<ImageId>,
    pub mode: CpuMode,
    /// At run time. A whole function has none.
    pub address: Address,
    /// As in perf: the file offset in a program, and else the address at run time.
    pub shown_address: u64,
    pub function: Function,
    /// See [`Frame::is_loop`].
    pub is_loop: bool,
    /// Empty unless it is shown.
    pub line: String,
    /// Likewise, and also if it is unknown.
    pub source_file: String,
}

/// The order is that of rows with equal counts.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Function {
    /// `start` is that of the symbol, also for a function that was inlined into it.
    Named { name: Box<str>, is_inlined: bool, start: FileOffset },
    /// All code of an image that no symbol covers.
    Unknown,
}

impl Location {
    /// Inlined code counts for the function that holds it.
    pub fn at(Rules { recording, machine, options, .. }: Rules<'_>, frame: Frame, has_graph: bool) -> Self {
        let Frame { map, address, mode, is_loop, .. } = frame;
        let in_file = map.map(|map| machine.map(map)).filter(|map| !machine.image(map.image).is_kernel());
        let shown_address = in_file.map_or(address.0, |map| map.file_offset(address).0);
        let named = map.filter(|_| options.needs_symbols(has_graph));
        let site = frame.site(recording);
        let symbol = named.and_then(|map| machine.symbol(map, site));
        let function = map.zip(symbol).map_or(Function::Unknown, |(map, symbol)| {
            let start = machine.map(map).file_offset(symbol.start);
            Function::Named { name: symbol.name.into(), is_inlined: false, start }
        });
        let line = match map {
            _ if !options.shows_lines() => String::new(),
            None => line_text(None, options),
            Some(map) => match (machine.source_line(map, site), symbol) {
                (line @ Some(_), _) => line_text(line, options),
                (None, Some(symbol)) => format!("{}+{}", symbol.name, address.since(symbol.start)),
                (None, None) => {
                    let (file, linked) = machine.linked_place(map, address);
                    format!("{file}[{linked:x}]")
                }
            },
        };
        let source = map.filter(|_| options.sorts_by(&[SortKey::Srcfile]));
        let source_file = file_text(source.and_then(|map| machine.source_line(map, site)).as_ref(), options);
        Self {
            image: map.map(|map| machine.map(map).image),
            mode,
            address,
            shown_address,
            function,
            is_loop,
            line,
            source_file,
        }
    }

    /// The functions that were inlined at a frame of a callchain, and the one that holds them.
    pub fn of_frame(rules: Rules<'_>, frame: Frame, table: &Table) -> Vec<Self> {
        let Rules { recording, machine, options, .. } = rules;
        let (mut outer, mut locations) = (Self::at(rules, frame, table.stacks.is_some()), Vec::new());
        if let (Some(map), Function::Named { name, start, .. }) = (frame.map, outer.function.clone())
            && table.shows_inlined(rules)
        {
            for inlined in machine.inlined(map, frame.site(recording)) {
                let function =
                    Function::Named { is_inlined: inlined.name != name, name: inlined.name, start };
                locations.push(Self { function, ..outer.clone() });
                outer.source_file = file_text(inlined.called_at.as_ref(), options);
                outer.line = line_text(inlined.called_at, options);
            }
        }
        locations.push(outer);
        locations
    }

    pub fn name(&self) -> Option<&str> {
        if let Function::Named { name, .. } = &self.function { Some(name) } else { None }
    }
}

fn file_text(line: Option<&SourceLine>, options: &Options) -> String {
    line.map(|line| source::file(line, options.full_source_path)).unwrap_or_default()
}

fn line_text(line: Option<SourceLine>, options: &Options) -> String {
    let Some(line) = line else { return "??:0".into() };
    source::line(&line, options.full_source_path)
}
