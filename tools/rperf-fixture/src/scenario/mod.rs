//! Scenario files: code, trace, side-band and expected output in one text. `fixtures/README.md` has the format.

pub(crate) mod arm;
pub(crate) mod block;
mod code;
mod events;
pub(crate) mod settings;
pub(crate) mod trace;
mod tracepoint;
pub(crate) mod words;
mod x86;

use std::fs;
use std::mem::discriminant;
use std::path::{Path, PathBuf};

use self::block::Block;
use self::settings::Variant;
use self::words::{Cause, Words};
use crate::recording::tracepoint::Tracepoint;
use crate::recording::{Event, Image, Recording, Trace};
use crate::{Error, arm_spe, coresight, intel_bts, intel_pt};

/// A parsed scenario file.
#[derive(Clone, Debug)]
pub struct Scenario {
    pub(crate) path: PathBuf,
    pub(crate) text: String,
    /// Never empty.
    pub(crate) variants: Vec<Variant>,
    pub(crate) blocks: Vec<Block>,
    images: Vec<Image>,
    tracepoints: Vec<Tracepoint>,
    events: Vec<Event>,
    traces: Vec<Trace>,
}

impl Scenario {
    /// Reads and parses a file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        Self::parse(path, &String::from_utf8_lossy(&fs::read(path).map_err(Error::at(path))?))
    }

    /// Parses `text`. Messages name it by `path`.
    pub fn parse(path: impl AsRef<Path>, text: &str) -> Result<Self, Error> {
        let path = path.as_ref();
        Self::from_text(path, text.trim_start_matches('\u{feff}'))
            .map_err(|Fault { line, cause }| Error::Syntax { path: path.to_owned(), line, cause })
    }

    /// Writes `perf.data` and `root/` into `folder`. Where a setting has alternatives, the first is used.
    pub fn build(&self, folder: &Path) -> Result<(), Error> {
        self.recording(&self.variants[0]).write(folder)
    }

    pub(crate) fn recording(&self, variant: &Variant) -> Recording {
        let Self { images, tracepoints, events, traces, .. } = self.clone();
        Recording { settings: variant.settings.clone(), images, tracepoints, events, traces }
    }

    fn from_text(path: &Path, text: &str) -> Result<Self, Fault> {
        let (sections, blocks) = split(text)?;
        let named = |name: &str| sections.iter().filter(|section| section.name == name).collect::<Vec<_>>();
        let variants = settings::variants(&named("recording"))?;
        let (images, labels) = code::assemble(&named("image"))?;
        let tracepoints = tracepoint::parse_all(&named("tracepoint"))?;
        let (mut events, mut traces) = (Vec::new(), Vec::new());
        for section in &sections {
            match section.name.as_str() {
                "recording" | "image" | "tracepoint" => {}
                "events" => {
                    section.read_header(|_| Ok(()))?;
                    for line in &section.lines {
                        events.push(line.read(|text| events::parse(text, &images, &tracepoints, &labels))?);
                    }
                }
                name => {
                    let trace = match name {
                        "intel-pt" => trace::parse::<intel_pt::Encoder>(section, &labels),
                        "intel-bts" => trace::parse::<intel_bts::Encoder>(section, &labels),
                        "arm-spe" => trace::parse::<arm_spe::Encoder>(section, &labels),
                        "coresight" => trace::parse::<coresight::Encoder>(section, &labels),
                        _ => section.header.read(|_| Err(format!("unknown section {name:?}"))),
                    }?;
                    section.header.read(|_| check_owner(&trace, &traces))?;
                    traces.push(trace);
                }
            }
        }
        Ok(Self {
            path: path.to_owned(),
            text: text.to_owned(),
            variants,
            blocks,
            images,
            tracepoints,
            events,
            traces,
        })
    }
}

fn check_owner(trace: &Trace, earlier: &[Trace]) -> Result<(), Cause> {
    if earlier.iter().any(|other| discriminant(&other.format) != discriminant(&trace.format)) {
        return Err("all traces of a recording have one format".to_owned());
    }
    if earlier.iter().any(|other| other.cpu.is_none() || trace.cpu.is_none() || other.cpu == trace.cpu) {
        return Err("a recording has one trace for each CPU, or one per-thread trace".to_owned());
    }
    Ok(())
}

/// A cause with its line number.
pub(crate) struct Fault {
    line: usize,
    cause: Cause,
}

/// A line without its comment and outer spaces.
struct Line<'text> {
    number: usize,
    text: &'text str,
}

impl<'text> Line<'text> {
    fn read<T>(&self, read: impl FnOnce(&'text str) -> Result<T, Cause>) -> Result<T, Fault> {
        read(self.text).map_err(|cause| Fault { line: self.number, cause })
    }
}

pub(crate) struct Section<'text> {
    name: String,
    /// What follows the name between the brackets.
    header: Line<'text>,
    lines: Vec<Line<'text>>,
}

impl<'text> Section<'text> {
    fn open(number: usize, after_bracket: &'text str) -> Result<Self, Cause> {
        let inside = after_bracket.strip_suffix(']').ok_or("`]` is missing")?.trim();
        let (name, text) = inside.split_once(char::is_whitespace).unwrap_or((inside, ""));
        Ok(Self { name: name.to_ascii_lowercase(), header: Line { number, text }, lines: Vec::new() })
    }

    fn read_header<T>(&self, read: impl FnOnce(&mut Words<'text>) -> Result<T, Cause>) -> Result<T, Fault> {
        self.header.read(|text| {
            let mut words = Words::new(text);
            let value = read(&mut words)?;
            words.finish().map(|()| value)
        })
    }
}

/// Sections come first. From the first `$` on, all lines belong to blocks.
fn split(text: &str) -> Result<(Vec<Section<'_>>, Vec<Block>), Fault> {
    let (mut sections, mut blocks) = (Vec::<Section>::new(), Vec::<Block>::new());
    for (number, whole) in (1..).zip(text.lines()) {
        let line = Line { number, text: whole.split('#').next().unwrap_or_default().trim() };
        let start = if blocks.is_empty() { whole.trim_start() } else { whole };
        if let Some(command) = start.strip_prefix('$') {
            blocks.push(line.read(|_| Block::new(command, number))?);
        } else if let Some(block) = blocks.last_mut() {
            line.read(|_| block.add_line(whole, number))?;
        } else if let Some(header) = line.text.strip_prefix('[') {
            sections.push(line.read(|_| Section::open(number, header))?);
        } else if !line.text.is_empty() {
            let section =
                line.read(|_| sections.last_mut().ok_or("this line is in no [section]".to_owned()))?;
            section.lines.push(line);
        }
    }
    Ok((sections, blocks))
}
