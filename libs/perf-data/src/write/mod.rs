//! Writes a recording.

mod body;
pub(crate) mod encoder;
mod file;
pub(crate) mod header;
mod pipe;
mod sample;
mod sink;

use std::io::{self, Seek, Write};

use crate::record::frame::{Frame, Frames};
use crate::{
    Body, ByteOrder, Damage, Encoder, FileBuildId, Header, Misc, Record, RecordError, RecordOffset, SampleId,
    WriteError,
};
use file::FileLayout;

/// Goes back to the start of a file. Holding it as a value spares a pipe the need for `Seek`.
type Rewind<W> = fn(&mut W) -> io::Result<()>;

/// Writes a recording, one record or one buffer of records at a time. It does not buffer its output.
///
/// A file reads as unfinished until [`finish`](Self::finish) is called. To keep an older file safe, write to
/// a temporary one and rename it afterwards.
pub struct Writer<W> {
    out: W,
    order: ByteOrder,
    encoder: Encoder,
    /// `None` for a pipe.
    file: Option<(FileLayout, Rewind<W>)>,
    written: u64,
    scratch: Vec<u8>,
}

impl<W: Write> Writer<W> {
    /// Starts a recording in the file format. `out` must be empty.
    /// If it gets AUXTRACE_INFO or AUXTRACE records, their index is added to the features.
    pub fn file(out: W, header: &Header) -> Result<Self, WriteError>
    where
        W: Seek,
    {
        let (layout, prologue) = FileLayout::new(header)?;
        let mut writer = Self::new(out, header, Some((layout, W::rewind)));
        writer.put(&prologue)?;
        Ok(writer)
    }

    /// Starts a recording in the pipe format, in which each feature must fit in a record.
    pub fn pipe(out: W, header: &Header) -> Result<Self, WriteError> {
        let mut writer = Self::new(out, header, None);
        writer.put(&pipe::prologue(header, &writer.encoder)?)?;
        Ok(writer)
    }

    fn new(out: W, header: &Header, file: Option<(FileLayout, Rewind<W>)>) -> Self {
        let encoder = Encoder::new(header.byte_order, header.events.clone());
        Self { out, order: header.byte_order, encoder, file, written: 0, scratch: Vec::new() }
    }

    /// The encoder for this recording's events. Clone it to encode on other threads.
    pub fn encoder(&self) -> &Encoder {
        &self.encoder
    }

    /// Writes one typed record, as [`Encoder::encode`] encodes it.
    pub fn write(&mut self, misc: Misc, id: &SampleId, body: &Body<'_>) -> Result<(), WriteError> {
        let mut bytes = std::mem::take(&mut self.scratch);
        bytes.clear();
        let result =
            self.encoder.encode(&mut bytes, misc, id, body).and_then(|()| self.write_encoded(&bytes));
        self.scratch = bytes;
        result
    }

    /// Writes any number of whole records, each with its payload.
    pub fn write_encoded(&mut self, records: &[u8]) -> Result<(), WriteError> {
        let frames = Frames::new(records, 0, self.order);
        if let Some((at, damage)) = frames.clone().find_map(|(at, frame)| Some((at, frame.err()?))) {
            return Err(WriteError::BadRecords(RecordError { offset: RecordOffset(at as u64), damage }));
        }
        for (at, frame) in frames.filter_map(|(at, frame)| Some((at, frame.ok()?))) {
            self.note_record(at, &frame);
        }
        self.put(records)
    }

    /// Copies a record of another recording, which must have the same byte order and sample layouts.
    pub fn copy(&mut self, record: &Record<'_>) -> Result<(), WriteError> {
        if record.file.byte_order() != self.order {
            return Err(WriteError::BadField("a raw record in another byte order"));
        }
        if record.frame.payload_is_cut() {
            return Err(WriteError::BadRecords(RecordError {
                offset: record.offset,
                damage: Damage::CutShort,
            }));
        }
        self.note_record(0, &record.frame);
        self.put(record.bytes())?;
        self.put(record.payload())
    }

    /// Adds a build id to those of the header. In a pipe, it holds for the records that follow.
    pub fn add_build_id(&mut self, file: &FileBuildId) -> Result<(), WriteError> {
        let mut entry = Vec::new();
        header::append_build_id(&mut entry, self.order, file)?;
        match &mut self.file {
            Some((layout, _)) => layout.add_build_id(&entry),
            None => self.put(&entry)?,
        }
        Ok(())
    }

    /// Completes the recording, flushes the output and returns it.
    pub fn finish(mut self) -> Result<W, WriteError> {
        if let Some((layout, rewind)) = self.file {
            let (epilogue, header) = layout.finish(self.written);
            self.out.write_all(&epilogue)?;
            rewind(&mut self.out)?;
            self.out.write_all(&header)?;
        }
        self.out.flush()?;
        Ok(self.out)
    }

    /// Notes a record that starts `ahead` bytes after what has been written.
    fn note_record(&mut self, ahead: usize, frame: &Frame<'_>) {
        if let Some((layout, _)) = &mut self.file {
            layout.note_record(self.written + ahead as u64, frame);
        }
    }

    fn put(&mut self, bytes: &[u8]) -> Result<(), WriteError> {
        self.written += bytes.len() as u64;
        Ok(self.out.write_all(bytes)?)
    }
}
