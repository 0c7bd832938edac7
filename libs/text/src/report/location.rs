//! What a row can say of a piece of code.

use rperf::flow::{Address, FileOffset, MapId};
use rperf::machine::{CpuMode, ImageId, Machine, SourceLine};

use super::options::{Options, SortKey};
use crate::script::source;

/// An address, with what it meant to its thread.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Frame {
    pub map: Option<MapId>,
    pub address: Address,
    pub mode: CpuMode,
}

#[derive(Clone)]
pub struct Location {
    pub image: Option<ImageId>,
    pub mode: CpuMode,
    /// As in perf: the file offset in a program, and else the address at run time.
    pub shown_address: u64,
    pub function: Function,
    /// Empty unless it is sorted by.
    pub line: String,
    /// Likewise, and also if it is unknown.
    pub source_file: String,
}

/// The order is that of rows with equal counts.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Function {
    /// `start` is that of the symbol, also for a function that was inlined into it.
    Named { name: Box<str>, is_inlined: bool, start: FileOffset },
    /// One address without a symbol.
    Bare(u64),
    /// All of an image that has no symbol.
    Unknown,
}

impl Location {
    /// Inlined code counts for the function that holds it.
    pub fn at(machine: &Machine, Frame { map, address, mode }: Frame, options: &Options) -> Self {
        let in_file = map.map(|map| machine.map(map)).filter(|map| !machine.image(map.image).is_kernel());
        let shown_address = in_file.map_or(address.0, |map| map.file_offset(address).0);
        let named = map.filter(|_| options.sorts_by(SortKey::OF_CODE));
        let symbol = named.and_then(|map| machine.symbol(map, address));
        let function = map.zip(symbol).map_or(Function::Bare(shown_address), |(map, symbol)| {
            let start = machine.map(map).file_offset(symbol.start);
            Function::Named { name: symbol.name.into(), is_inlined: false, start }
        });
        let line = match map {
            _ if !options.sort.contains(&SortKey::Srcline) => String::new(),
            None => line_text(None, options),
            Some(map) => match (machine.source_line(map, address), symbol) {
                (line @ Some(_), _) => line_text(line, options),
                (None, Some(symbol)) => format!("{}+{}", symbol.name, address.since(symbol.start)),
                (None, None) => {
                    let (file, linked) = machine.linked_place(map, address);
                    format!("{file}[{linked:x}]")
                }
            },
        };
        let source = map.filter(|_| options.sorts_by(&[SortKey::Srcfile]));
        let source_file =
            file_text(source.and_then(|map| machine.source_line(map, address)).as_ref(), options);
        Self {
            image: map.map(|map| machine.map(map).image),
            mode,
            shown_address,
            function,
            line,
            source_file,
        }
    }

    /// The functions that were inlined at a frame of a callchain, and the one that holds them.
    pub fn of_frame(machine: &Machine, frame: Frame, options: &Options) -> Vec<Self> {
        let (mut outer, mut locations) = (Self::at(machine, frame, options), Vec::new());
        if let (Some(map), Function::Named { name, start, .. }) = (frame.map, outer.function.clone())
            && options.sorts_by(SortKey::OF_CODE)
            && !options.no_inline
        {
            for inlined in machine.inlined(map, frame.address) {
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

    /// The text of the `dso` column.
    pub fn file(&self, machine: &Machine, options: &Options) -> String {
        let Some(image) = self.image.map(|image| machine.image(image)) else { return "[unknown]".into() };
        match image.name().strip_prefix("/tmp/perf-").and_then(|rest| rest.strip_suffix(".map")) {
            _ if options.verbose => image.name().into(),
            Some(pid) => format!("[JIT] tid {pid}"),
            None => image.short_name().into(),
        }
    }
}

fn file_text(line: Option<&SourceLine>, options: &Options) -> String {
    line.map(|line| source::file(line, options.full_source_path)).unwrap_or_default()
}

fn line_text(line: Option<SourceLine>, options: &Options) -> String {
    let Some(line) = line else { return "??:0".into() };
    source::line(&line, options.full_source_path)
}
