//! Gathers events and features, from a file's header or from a pipe's records.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use rustc_hash::FxHashMap;

use super::header::PIPE_HEADER_SIZE;
use super::storage::{Storage, Sweep};
use crate::bytes::Cursor;
use crate::event::EventTable;
use crate::event_name::default_name;
use crate::record::frame::{Frame, Frames};
use crate::tracepoint::tracing_data;
use crate::{
    Attr, ByteOrder, Damage, Event, Feature, Features, FileBuildId, RecordError, RecordOffset, RecordType,
    Tracepoint, Warning,
};

/// The kind of EVENT_UPDATE record that holds a name.
pub(crate) const UPDATE_NAME: u64 = 2;
/// The DIR_FORMAT of a folder with one file of records for each recording thread.
const DIR_FORMAT_THREADS: u64 = 1;
/// How many of a pipe's bad records get a warning.
const MAX_RECORD_WARNINGS: usize = 16;

#[derive(Default)]
pub(super) struct Metadata {
    pub table: EventTable,
    pub features: Features,
    pub sections: BTreeMap<Feature, Range<usize>>,
    pub warnings: Vec<Warning>,
    /// The `data.N` files that have been read.
    pub thread_files: Vec<PathBuf>,
    tracepoints: FxHashMap<u64, Tracepoint>,
}

impl Metadata {
    pub fn add_section(&mut self, feature: Feature, range: Range<usize>) {
        self.sections.insert(feature, range);
    }

    pub fn tracepoint(&self, attr: &Attr) -> Option<&Tracepoint> {
        self.tracepoints.get(&attr.config).filter(|_| attr.kind == Attr::TRACEPOINT)
    }

    /// Collects what a file would have in its header. It can be anywhere among a pipe's records.
    pub fn scan_pipe(&mut self, pipe: &Storage, order: ByteOrder) {
        let mut sweep = Sweep::default();
        for (at, frame) in Frames::new(pipe, PIPE_HEADER_SIZE, order) {
            sweep.reach(pipe, at);
            if let Ok(frame) = frame
                && let Err(damage) = self.read_record(at, &frame, order)
                && self.warnings.len() < MAX_RECORD_WARNINGS
            {
                self.warnings
                    .push(Warning::BadRecord(RecordError { offset: RecordOffset(at as u64), damage }));
            }
        }
    }

    fn read_record(&mut self, at: usize, frame: &Frame<'_>, order: ByteOrder) -> Result<(), Damage> {
        let mut fields = frame.body(order);
        let end = at + frame.bytes().len();
        match frame.header.kind() {
            RecordType::ATTR => {
                let attr = fields.bytes(Attr::recorded_size(fields.rest, order)?)?;
                self.table.push(Attr::parse(attr, order)?, fields.remaining_words());
            }
            RecordType::FEATURE => {
                // The last FEATURE record is an empty end mark, whose number depends on perf's version.
                // Only two features are empty by nature.
                if let Ok(feature) = u8::try_from(fields.u64()?).map(Feature)
                    && (!fields.rest.is_empty() || matches!(feature, Feature::BRANCH_STACK | Feature::STAT))
                {
                    self.add_section(feature, end - fields.rest.len()..end);
                }
            }
            RecordType::TRACING_DATA => {
                self.add_section(Feature::TRACING_DATA, end..end + frame.payload().len())
            }
            RecordType::BUILD_ID => {
                self.features.build_ids.push(FileBuildId::parse(frame.header.misc(), fields)?)
            }
            RecordType::EVENT_UPDATE => {
                let (update, id) = (fields.u64()?, fields.u64()?);
                if update == UPDATE_NAME {
                    let event = self.table.find(id).ok_or(Damage::UnknownId(id))?;
                    self.table.events[event].name = String::from_utf8_lossy(fields.c_string()?).into_owned();
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Parses the sections that were found, and gives every event a name.
    pub fn interpret(&mut self, bytes: &[u8], order: ByteOrder) {
        for (feature, range) in self.sections.clone() {
            if let Err(damage) = self.read_section(feature, Cursor::new(&bytes[range], order)) {
                self.warnings.push(Warning::BadFeature(feature, damage));
            }
        }
        for index in 0..self.table.events.len() {
            let Event { name, attr, .. } = &self.table.events[index];
            if name.is_empty() {
                let described = self.tracepoint(attr).map(|tracepoint| tracepoint.name().to_owned());
                self.table.events[index].name =
                    described.unwrap_or_else(|| default_name(attr, &self.features.pmus));
            }
        }
    }

    fn read_section(&mut self, feature: Feature, mut fields: Cursor<'_>) -> Result<(), Damage> {
        match feature {
            // An old perf writes this where the kernel does not name the CPU, as on Arm.
            Feature::CPUDESC if fields.rest.is_empty() => {}
            Feature::EVENT_DESC => {
                let (count, attr_size) = (fields.u32()?, fields.u32()?);
                for event in self.table.events.iter_mut().take(count as usize) {
                    fields.bytes(attr_size.into())?;
                    let (id_count, name) = (fields.u32()?, fields.string()?);
                    fields.words(id_count.into())?;
                    if event.name.is_empty() {
                        event.name = name;
                    }
                }
            }
            Feature::GROUP_DESC => {
                let groups = fields.list(|group| Ok((group.string()?, group.u32()?, group.u32()?)))?;
                for (_name, leader, members) in groups.into_iter().take(self.table.events.len()) {
                    self.table.join_group(leader as usize..leader.saturating_add(members) as usize);
                }
            }
            Feature::TRACING_DATA
                if self.table.events.iter().any(|event| event.attr.kind == Attr::TRACEPOINT) =>
            {
                tracing_data::parse(fields.rest, &mut self.tracepoints)?
            }
            Feature::DIR_FORMAT
                if { fields }.u64()? == DIR_FORMAT_THREADS && self.thread_files.is_empty() =>
            {
                self.warnings.push(Warning::ThreadFiles)
            }
            _ => self.features.parse(feature, fields)?,
        }
        Ok(())
    }
}
