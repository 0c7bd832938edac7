//! The header of the file format.
//!
//! ```text
//! magic, header size, attr entry size, attrs (offset, size), data (offset, size), unused section, feature bitmap
//! attr entry:     perf_event_attr, ids (offset, size)
//! after the data: (offset, size) for each bit of the bitmap
//! ```

use std::io::{self, Read};
use std::ops::Range;

use super::metadata::Metadata;
use crate::attr::OLDEST_SIZE;
use crate::bytes::Cursor;
use crate::{Attr, ByteOrder, Damage, Feature, OpenCause, Warning};

/// A 64-bit number, so that its bytes tell the byte order.
pub(crate) const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");
/// Before Linux 3.4 it was text, the same in either byte order.
const OLD_MAGIC: &[u8] = b"PERFFILE";
const MAGIC_SIZE: usize = 8;
pub(crate) const PIPE_HEADER_SIZE: usize = 16;
pub(crate) const FILE_HEADER_SIZE: usize = 104;
/// The first header had no feature bitmap.
const OLD_FILE_HEADER_SIZE: usize = 72;
/// The size of an (offset, size) pair.
pub(crate) const SECTION_SIZE: usize = 16;

pub(super) fn byte_order(bytes: &[u8]) -> Result<ByteOrder, OpenCause> {
    if bytes.is_empty() {
        return Err(OpenCause::Empty);
    }
    if let Some(rest) = bytes.strip_prefix(OLD_MAGIC) {
        // The header's size comes next, and is below 256.
        return Ok(if rest.first() == Some(&0) { ByteOrder::Big } else { ByteOrder::Little });
    }
    let orders = [ByteOrder::Little, ByteOrder::Big];
    orders
        .into_iter()
        .find(|&order| Cursor::new(bytes, order).u64() == Ok(MAGIC))
        .ok_or(OpenCause::NotPerfData)
}

/// Refuses the wrong input before a copy of it can fill the disk.
pub(super) fn checked(mut stream: impl Read) -> Result<impl Read, OpenCause> {
    let mut start = Vec::new();
    stream.by_ref().take(PIPE_HEADER_SIZE as u64).read_to_end(&mut start)?;
    match FileHeader::parse(&start, byte_order(&start)?) {
        Err(cause @ OpenCause::Header { damage: Damage::BadSize(_), .. }) => Err(cause),
        _ => Ok(io::Cursor::new(start).chain(stream)),
    }
}

#[derive(Clone, Copy)]
struct Section {
    offset: u64,
    size: u64,
}

impl Section {
    fn parse(fields: &mut Cursor<'_>) -> Result<Self, Damage> {
        Ok(Self { offset: fields.u64()?, size: fields.u64()? })
    }

    fn range_in(self, file: &[u8]) -> Result<Range<usize>, Damage> {
        let end = self.offset.checked_add(self.size).filter(|&end| end <= file.len() as u64);
        Ok(self.offset as usize..end.ok_or(Damage::CutShort)? as usize)
    }

    fn error(self, part: &'static str, damage: Damage) -> OpenCause {
        OpenCause::Header { part, offset: self.offset, damage }
    }
}

pub(super) struct FileHeader {
    order: ByteOrder,
    attr_entry_size: u64,
    attrs: Section,
    data: Section,
    features: Vec<Feature>,
}

impl FileHeader {
    /// The header of a file, or `None` for that of a pipe.
    pub fn parse(file: &[u8], order: ByteOrder) -> Result<Option<Self>, OpenCause> {
        Self::parse_fields(Cursor::new(&file[MAGIC_SIZE..], order)).map_err(|damage| {
            let damage = if damage == Damage::TooShort { Damage::CutShort } else { damage };
            OpenCause::Header { part: "header", offset: 0, damage }
        })
    }

    fn parse_fields(mut fields: Cursor<'_>) -> Result<Option<Self>, Damage> {
        let bitmap_words = match fields.u64()? {
            size if size == PIPE_HEADER_SIZE as u64 => return Ok(None),
            size if size == OLD_FILE_HEADER_SIZE as u64 => 0,
            size if size == FILE_HEADER_SIZE as u64 => 4,
            size => return Err(Damage::BadSize(size)),
        };
        let attr_entry_size = fields.u64()?;
        let (attrs, data) = (Section::parse(&mut fields)?, Section::parse(&mut fields)?);
        let _event_types = Section::parse(&mut fields)?;
        let mut bitmap: Vec<u64> = fields.words(bitmap_words)?.iter().collect();
        bitmap.resize(4, 0);
        // The bitmap is an array of C longs, so a 32-bit big-endian machine has each word's halves exchanged.
        // perf always records the host name, and that shows which it is. Before that feature, there were only
        // tracing data and build ids.
        let has_hostname = |word: u64| word >> Feature::HOSTNAME.0 & 1 != 0;
        let is_exchanged =
            !has_hostname(bitmap[0]) && (has_hostname(bitmap[0] >> 32) || bitmap[0] as u32 == 0);
        if fields.order == ByteOrder::Big && is_exchanged {
            bitmap.iter_mut().for_each(|word| *word = word.rotate_left(32));
        }
        let is_set = |&bit: &u8| bitmap[usize::from(bit / 64)] >> (bit % 64) & 1 != 0;
        let features = (0..=u8::MAX).filter(is_set).map(Feature).collect();
        Ok(Some(Self { order: fields.order, attr_entry_size, attrs, data, features }))
    }

    /// Whether the feature was meant to be written. Its section may be lost.
    pub fn announces(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    pub fn read_events(&self, file: &[u8], metadata: &mut Metadata) -> Result<(), OpenCause> {
        let bad_table = |damage| self.attrs.error("table of events", damage);
        let table = &file[self.attrs.range_in(file).map_err(bad_table)?];
        let entry_size = self.attr_entry_size;
        if entry_size < (OLDEST_SIZE + SECTION_SIZE) as u64 {
            return Err(bad_table(Damage::BadSize(entry_size)));
        }
        if !self.attrs.size.is_multiple_of(entry_size) {
            return Err(bad_table(Damage::BadSize(self.attrs.size)));
        }
        // Lists that overlap could otherwise take memory out of all proportion to the file.
        let mut id_bytes_left = file.len();
        for entry in table.chunks_exact(usize::try_from(entry_size).unwrap_or(usize::MAX)) {
            let (attr, ids) = entry.split_at(entry.len() - SECTION_SIZE);
            let size = Attr::recorded_size(attr, self.order).map_err(bad_table)?.min(attr.len() as u64);
            let attr = Attr::parse(&attr[..size as usize], self.order).map_err(bad_table)?;
            let section = Section::parse(&mut Cursor::new(ids, self.order)).map_err(bad_table)?;
            let bad_ids = |damage| section.error("list of event ids", damage);
            let ids = &file[section.range_in(file).map_err(bad_ids)?];
            id_bytes_left =
                id_bytes_left.checked_sub(ids.len()).ok_or(bad_ids(Damage::BadSize(section.size)))?;
            metadata.table.push(attr, Cursor::new(ids, self.order).remaining_words());
        }
        Ok(())
    }

    /// Finds the records and the features that follow them. Returns the range of the records.
    pub fn read_sections(&self, file: &[u8], metadata: &mut Metadata) -> Result<Range<usize>, OpenCause> {
        if !(FILE_HEADER_SIZE as u64..=file.len() as u64).contains(&self.data.offset) {
            return Err(self.data.error("start of the records", Damage::OutOfPlace));
        }
        let to_end = self.data.offset as usize..file.len();
        let Ok(data) = self.data.range_in(file) else {
            metadata.warnings.push(Warning::CutShort { missing: self.data.size - to_end.len() as u64 });
            return Ok(to_end);
        };
        let mut table = Cursor::new(&file[data.end..], self.order);
        if data.is_empty() && !self.is_feature_table(table) {
            metadata.warnings.push(Warning::Unfinished);
            return Ok(to_end);
        }
        for &feature in &self.features {
            let Ok(section) = Section::parse(&mut table) else {
                metadata.warnings.push(Warning::FeatureTableCutShort(feature));
                break;
            };
            match section.range_in(file) {
                Ok(range) => metadata.add_section(feature, range),
                Err(damage) => metadata.warnings.push(Warning::BadFeature(feature, damage)),
            }
        }
        Ok(data)
    }

    /// Tells a finished file without records from an unfinished one: a feature table starts with an offset
    /// just past itself, and no record's header reads as so small a number.
    fn is_feature_table(&self, mut table: Cursor<'_>) -> bool {
        let nearby = self.data.offset..=self.data.offset + 256 * SECTION_SIZE as u64;
        table.u64().is_ok_and(|first| nearby.contains(&first))
    }
}
