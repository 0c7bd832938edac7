//! An open recording.

mod expand;
pub(crate) mod header;
pub(crate) mod metadata;
pub(crate) mod ordered;
pub(crate) mod records;
mod storage;
mod threads;

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::event::EventTable;
use crate::record::frame::{Frame, Frames};
use crate::{
    ByteOrder, Damage, Event, Feature, Features, OpenCause, OpenError, OrderedRecords, Record, RecordError,
    RecordOffset, Records, Tracepoint, Warning,
};
use expand::expand;
use header::{FileHeader, PIPE_HEADER_SIZE};
use metadata::Metadata;
use storage::{Storage, Sweep};
use threads::ThreadFiles;

/// The two layouts of a recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// A header points to the events, the records and the features.
    File,
    /// Everything is a record, as `perf record -o -` writes it.
    Pipe,
}

/// An open recording, which threads can share.
pub struct PerfData {
    name: PathBuf,
    order: ByteOrder,
    format: Format,
    /// Holds the records.
    storage: Storage,
    data: Range<usize>,
    /// The file as it was given, if its records were expanded or joined with others. It holds the features, as `storage` does otherwise.
    original: Option<Storage>,
    metadata: Metadata,
}

impl PerfData {
    /// How many records ahead a reader should [`prefetch`](Self::prefetch).
    pub const PREFETCH_LEAD: usize = 16;

    /// Opens a file, or the file `data` in a folder, with the `data.N` files that `perf record --threads` puts
    /// beside it. The file is mapped, and must not change while it is open.
    /// What cannot be mapped, such as a named pipe, is read as by [`from_reader`](Self::from_reader).
    pub fn open(path: impl AsRef<Path>) -> Result<Self, OpenError> {
        let path = path.as_ref();
        let folder = path.is_dir().then_some(path);
        let path = folder.map_or_else(|| path.to_owned(), |folder| folder.join("data"));
        let storage = File::open(&path).map_err(OpenCause::Io).and_then(Storage::read);
        Self::new(path, storage, folder)
    }

    /// Reads a stream to its end, into an unlinked temporary file. Errors call it `name`.
    pub fn from_reader(name: impl Into<PathBuf>, stream: impl Read) -> Result<Self, OpenError> {
        Self::new(name.into(), Storage::spool(stream), None)
    }

    /// Gives back a whole stream, if its first bytes are those of a recording.
    pub fn check_stream(name: impl Into<PathBuf>, stream: impl Read) -> Result<impl Read, OpenError> {
        header::checked(stream).map_err(|cause| OpenError { name: name.into(), cause })
    }

    /// Opens a recording that is in memory. Errors call it `name`.
    pub fn from_bytes(name: impl Into<PathBuf>, bytes: Vec<u8>) -> Result<Self, OpenError> {
        Self::new(name.into(), Ok(Storage::Owned(bytes)), None)
    }

    fn new(
        name: PathBuf,
        storage: Result<Storage, OpenCause>,
        folder: Option<&Path>,
    ) -> Result<Self, OpenError> {
        storage
            .and_then(|storage| Self::load(name.clone(), storage, folder))
            .map_err(|cause| OpenError { name, cause })
    }

    fn load(name: PathBuf, mut storage: Storage, folder: Option<&Path>) -> Result<Self, OpenCause> {
        let order = header::byte_order(&storage)?;
        let mut metadata = Metadata::default();
        let header = FileHeader::parse(&storage, order)?;
        let (format, mut data) = match &header {
            Some(header) => {
                header.read_events(&storage, &mut metadata)?;
                (Format::File, header.read_sections(&storage, &mut metadata)?)
            }
            None => (Format::Pipe, PIPE_HEADER_SIZE..storage.len()),
        };
        let announces = |feature| header.as_ref().is_some_and(|header| header.announces(feature));
        let may_be_compressed = format == Format::Pipe || announces(Feature::COMPRESSED);
        let mut original = None;
        if let Some(folder) = folder.filter(|_| announces(Feature::DIR_FORMAT))
            && let Some(files) = ThreadFiles::open(folder)?
        {
            let joined = files.join(&storage, data.clone(), order, &mut metadata.warnings)?;
            (data.end, metadata.thread_files) = (joined.len(), files.paths());
            original = Some(std::mem::replace(&mut storage, joined));
        } else if may_be_compressed && let Some(expanded) = expand(&storage, data.clone(), order)? {
            data.end = expanded.storage.len();
            metadata.warnings.extend(expanded.damage.map(Warning::BadRecord));
            original =
                Some(std::mem::replace(&mut storage, expanded.storage)).filter(|_| format == Format::File);
        }
        if format == Format::Pipe {
            metadata.scan_pipe(&storage, order);
        }
        metadata.interpret(original.as_ref().unwrap_or(&storage), order);
        Ok(Self { name, order, format, storage, data, original, metadata })
    }

    /// The file's path, or the name that the input was given.
    pub fn name(&self) -> &Path {
        &self.name
    }

    /// The `data.N` files whose records it has too, if it is a `perf record --threads` folder.
    pub fn thread_files(&self) -> &[PathBuf] {
        &self.metadata.thread_files
    }

    /// The byte order of raw records and features.
    #[inline]
    pub fn byte_order(&self) -> ByteOrder {
        self.order
    }

    /// Whether it was written as a file or to a pipe.
    pub fn format(&self) -> Format {
        self.format
    }

    /// What opening found to be lost. Damage among plain records shows only when they are read.
    pub fn warnings(&self) -> &[Warning] {
        &self.metadata.warnings
    }

    /// The events, in the order in which they were asked for.
    #[inline]
    pub fn events(&self) -> &[Event] {
        &self.metadata.table.events
    }

    /// The index of the event with this id. As in perf, the first event owns the id 0, and a lone event all ids.
    pub fn event_index(&self, id: u64) -> Option<usize> {
        self.metadata.table.find(id)
    }

    /// The description of the event with this index, if it is a tracepoint and the tracing data has one.
    pub fn tracepoint(&self, event: usize) -> Option<&Tracepoint> {
        self.metadata.tracepoint(&self.events().get(event)?.attr)
    }

    /// What the header says about the machine and its files.
    pub fn features(&self) -> &Features {
        &self.metadata.features
    }

    /// The bytes of one feature.
    pub fn raw_feature(&self, feature: Feature) -> Option<&[u8]> {
        self.raw_features().find_map(|(found, bytes)| (found == feature).then_some(bytes))
    }

    /// The fields of one feature, for those without a typed form.
    pub fn feature_fields(&self, feature: Feature) -> Option<crate::Cursor<'_>> {
        Some(crate::Cursor::new(self.raw_feature(feature)?, self.order))
    }

    /// The bytes of every feature, known or not.
    pub fn raw_features(&self) -> impl Iterator<Item = (Feature, &[u8])> {
        let bytes = self.original.as_ref().unwrap_or(&self.storage);
        self.metadata.sections.iter().map(|(&feature, range)| (feature, &bytes[range.clone()]))
    }

    /// Where the records start and end.
    pub fn record_range(&self) -> Range<RecordOffset> {
        RecordOffset(self.data.start as u64)..RecordOffset(self.data.end as u64)
    }

    /// The records in file order. The pages behind them are [released](Self::release_range) as they go by.
    pub fn records(&self) -> Records<'_> {
        let frames = Frames::new(&self.storage[..self.data.end], self.data.start, self.order);
        Records { file: self, frames, sweep: Sweep::default() }
    }

    /// The records in the order in which perf handles them.
    pub fn ordered_records(&self) -> OrderedRecords<'_> {
        self.in_order(self.records())
    }

    /// The same for some of its [records](Self::records), which come in file order, and end for good. They keep
    /// their order if the FINISHED_ROUND records are among them, and the newest record of each round.
    pub fn in_order<'a, I>(&'a self, records: I) -> OrderedRecords<'a, I>
    where
        I: Iterator<Item = Result<Record<'a>, RecordError>>,
    {
        // If only samples have times, sorting them would move them past their mappings. perf then keeps
        // a file's order, but still sorts a pipe.
        OrderedRecords::new(self, records, self.format == Format::Pipe || self.metadata.table.sample_id_all())
    }

    /// The records at offsets that mostly rise. The pages behind them are released, as by [`records`](Self::records).
    pub fn records_at(
        &self,
        offsets: &[RecordOffset],
    ) -> impl Iterator<Item = Result<Record<'_>, RecordError>> {
        let mut sweep = Sweep::default();
        offsets.iter().enumerate().map(move |(index, &offset)| {
            offsets.get(index + Self::PREFETCH_LEAD).inspect(|&&later| self.prefetch(later));
            self.record_at(offset).inspect(|_| sweep.reach(&self.storage, offset.0 as usize))
        })
    }

    /// Asks for the start of a record to be brought into the CPU's cache.
    #[inline]
    pub fn prefetch(&self, record: RecordOffset) {
        for ahead in [0, 64] {
            prefetch_index::prefetch_index(&*self.storage, (record.0 as usize).wrapping_add(ahead));
        }
    }

    /// The record whose [`offset`](Record::offset) this is.
    #[inline(always)]
    pub fn record_at(&self, offset: RecordOffset) -> Result<Record<'_>, RecordError> {
        let frame = match usize::try_from(offset.0) {
            Ok(at) if self.data.contains(&at) => Frame::parse(&self.storage[at..self.data.end], self.order),
            _ => Err(Damage::OutOfPlace),
        };
        match frame {
            Ok(frame) => Ok(Record { file: self, offset, frame }),
            Err(damage) => Err(RecordError { offset, damage }),
        }
    }

    /// Drops the pages of this range from resident memory. What was lent stays valid, and is read again if used.
    pub fn release_range(&self, range: Range<RecordOffset>) {
        let index = |offset: RecordOffset| usize::try_from(offset.0).unwrap_or(usize::MAX);
        self.storage.release(index(range.start)..index(range.end));
    }

    /// Like [`release_range`](Self::release_range), for bytes that a record lent. Other slices are left alone.
    pub fn release(&self, lent: &[u8]) {
        if let Storage::Mapped(file) = &self.storage {
            file.release_slice(lent);
        }
    }

    #[inline]
    pub(crate) fn event_table(&self) -> &EventTable {
        &self.metadata.table
    }
}

impl fmt::Debug for PerfData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PerfData")
            .field("name", &self.name)
            .field("format", &self.format)
            .finish_non_exhaustive()
    }
}
