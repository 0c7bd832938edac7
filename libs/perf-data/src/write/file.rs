//! What surrounds the records in the file format: header, ids and attrs before them, features after.

use std::collections::BTreeMap;

use super::sink::Sink;
use crate::read::header::{FILE_HEADER_SIZE, MAGIC, SECTION_SIZE};
use crate::record::frame::Frame;
use crate::{ByteOrder, Feature, Header, RecordType, WriteError};

pub(super) struct FileLayout {
    order: ByteOrder,
    attr_entry_size: usize,
    attrs_offset: usize,
    data_offset: usize,
    features: BTreeMap<Feature, Vec<u8>>,
    /// The offset and size of each AUXTRACE record, once the file is known to have a trace.
    trace_index: Option<Vec<u64>>,
}

impl FileLayout {
    /// The layout, and the bytes before the first record. They describe an unfinished recording.
    pub fn new(header: &Header) -> Result<(Self, Vec<u8>), WriteError> {
        let attrs = header.encode_attrs()?;
        let attr_entry_size = attrs.size + SECTION_SIZE;
        let attrs_offset =
            FILE_HEADER_SIZE + header.events.iter().map(|event| 8 * event.ids.len()).sum::<usize>();
        let layout = Self {
            order: header.byte_order,
            attr_entry_size,
            attrs_offset,
            data_offset: attrs_offset + header.events.len() * attr_entry_size,
            features: header.encode_features(&attrs)?,
            trace_index: None,
        };
        let prologue = Sink::collect(layout.order, |out| {
            out.bytes(&layout.header(0));
            for event in &header.events {
                out.words(event.ids[..].into());
            }
            let mut ids_offset = FILE_HEADER_SIZE;
            for (event, attr) in header.events.iter().zip(&attrs.encoded) {
                out.bytes(attr).size(ids_offset).size(8 * event.ids.len());
                ids_offset += 8 * event.ids.len();
            }
        });
        Ok((layout, prologue))
    }

    pub fn add_build_id(&mut self, entry: &[u8]) {
        self.features.entry(Feature::BUILD_ID).or_default().extend_from_slice(entry);
    }

    pub fn note_record(&mut self, offset: u64, frame: &Frame<'_>) {
        match frame.header.kind() {
            RecordType::AUXTRACE_INFO => _ = self.trace_index.get_or_insert_default(),
            RecordType::AUXTRACE => {
                self.trace_index.get_or_insert_default().extend([offset, frame.bytes().len() as u64])
            }
            _ => {}
        }
    }

    /// The bytes after the last record, which ends at `data_end`, and the finished header.
    pub fn finish(mut self, data_end: u64) -> (Vec<u8>, Vec<u8>) {
        if let Some(index) = &self.trace_index {
            let section =
                Sink::collect(self.order, |out| _ = out.size(index.len() / 2).words(index[..].into()));
            self.features.insert(Feature::AUXTRACE, section);
        }
        let epilogue = Sink::collect(self.order, |out| {
            let mut offset = data_end + (self.features.len() * SECTION_SIZE) as u64;
            for section in self.features.values() {
                out.u64(offset).size(section.len());
                offset += section.len() as u64;
            }
            self.features.values().fold(out, |out, section| out.bytes(section));
        });
        (epilogue, self.header(data_end - self.data_offset as u64))
    }

    fn header(&self, data_size: u64) -> Vec<u8> {
        let mut bitmap = [0u64; 4];
        for &Feature(bit) in self.features.keys() {
            bitmap[usize::from(bit / 64)] |= 1 << (bit % 64);
        }
        Sink::collect(self.order, |out| {
            out.u64(MAGIC).size(FILE_HEADER_SIZE).size(self.attr_entry_size);
            out.size(self.attrs_offset).size(self.data_offset - self.attrs_offset);
            out.size(self.data_offset).u64(data_size).zeros(SECTION_SIZE).words(bitmap[..].into());
        })
    }
}
