//! Where one record ends and the next begins.

use crate::bytes::Cursor;
use crate::{ByteOrder, Damage, Misc, RecordType};

pub(crate) const HEADER_SIZE: usize = 8;
/// So many records of known types in a row are no accident.
const CONVINCING_RUN: usize = 3;

/// A type, flags and a size. They stay one word, as a CPU is slow to read a word that was written in parts.
#[derive(Clone, Copy)]
pub(crate) struct RecordHeader(u64);

impl RecordHeader {
    #[inline(always)]
    pub fn parse(fields: &mut Cursor<'_>) -> Result<Self, Damage> {
        let word = fields.u64()?;
        Ok(Self(match fields.order {
            ByteOrder::Little => word,
            ByteOrder::Big => word >> 32 | u64::from((word as u32).rotate_left(16)) << 32,
        }))
    }

    #[inline(always)]
    pub fn kind(self) -> RecordType {
        RecordType(self.0 as u32)
    }

    #[inline(always)]
    pub fn misc(self) -> Misc {
        Misc((self.0 >> 32) as u16)
    }

    #[inline(always)]
    fn size(self) -> u64 {
        self.0 >> 48
    }

    /// The header at the start of `data`, if a record can have it.
    #[inline(always)]
    fn checked(data: &[u8], order: ByteOrder) -> Result<Self, Damage> {
        let Ok(header) = Self::parse(&mut Cursor::new(data, order)) else { return Err(Damage::CutShort) };
        // The kernel aligns its records; some of perf's own are not aligned.
        if !header.body_size()?.is_multiple_of(8) && !header.kind().is_user() {
            return Err(Damage::BadSize(header.size()));
        }
        match header.kind().0 {
            // With room for later types. The kernel counts from 1, perf from 64, and Android's simpleperf from 0x8000.
            1..0x100 | 0x8000..0x8100 => Ok(header),
            other => Err(Damage::BadType(other)),
        }
    }

    #[inline(always)]
    pub fn body_size(self) -> Result<u64, Damage> {
        self.size().checked_sub(HEADER_SIZE as u64).ok_or(Damage::BadSize(self.size()))
    }
}

/// A record's extent. AUXTRACE and TRACING_DATA records are followed by a payload that their size leaves out.
#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    pub header: RecordHeader,
    /// With as much of the payload as there is.
    whole: &'a [u8],
    /// How many bytes that lacks.
    lacking: u64,
}

impl<'a> Frame<'a> {
    /// The record at the start of `data`.
    #[inline(always)]
    pub fn parse(data: &'a [u8], order: ByteOrder) -> Result<Self, Damage> {
        let header = RecordHeader::checked(data, order)?;
        let Some(bytes) = data.get(..header.size() as usize) else { return Err(Damage::CutShort) };
        let mut body = Cursor::new(&bytes[HEADER_SIZE..], order);
        let payload_size = match header.kind() {
            RecordType::AUXTRACE => body.u64()?,
            RecordType::TRACING_DATA => body.u32()?.into(),
            _ => return Ok(Self { header, whole: bytes, lacking: 0 }),
        };
        let present = payload_size.min((data.len() - bytes.len()) as u64);
        Ok(Self { header, whole: &data[..bytes.len() + present as usize], lacking: payload_size - present })
    }

    #[inline(always)]
    pub fn bytes(&self) -> &'a [u8] {
        &self.whole[..self.header.size() as usize]
    }

    #[inline(always)]
    pub fn payload(&self) -> &'a [u8] {
        &self.whole[self.header.size() as usize..]
    }

    #[inline(always)]
    pub fn payload_is_cut(&self) -> bool {
        self.lacking > 0
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.whole.len()
    }

    #[inline(always)]
    pub fn body(&self, order: ByteOrder) -> Cursor<'a> {
        Cursor::new(&self.bytes()[HEADER_SIZE..], order)
    }
}

/// The records of a slice with their offsets. After an error, it goes on at the next good record.
#[derive(Clone)]
pub(crate) struct Frames<'a> {
    data: &'a [u8],
    order: ByteOrder,
    at: usize,
    cut_record: Option<usize>,
}

impl<'a> Frames<'a> {
    pub fn new(data: &'a [u8], start: usize, order: ByteOrder) -> Self {
        Self { data, order, at: start, cut_record: None }
    }

    /// Steps past a record that is bad, or that no good header follows.
    #[cold]
    fn recover(&mut self, frame: Result<Frame<'a>, Damage>) -> Result<Frame<'a>, Damage> {
        let (start, end) = (self.at, frame.map_or(self.data.len(), |frame| self.at + frame.len()));
        let next = (start + 1..end).find(|&at| self.starts_run(at));
        self.at = next.unwrap_or(end);
        let frame = frame?;
        // Records begin inside it, so it is its own size that is wrong.
        if next.is_some() {
            return Err(Damage::BadSize(frame.len() as u64));
        }
        self.cut_record = frame.payload_is_cut().then_some(start);
        Ok(frame)
    }

    fn starts_run(&self, at: usize) -> bool {
        let mut rest = &self.data[at..];
        (0..CONVINCING_RUN).all(|_| match Frame::parse(rest, self.order) {
            Ok(frame) => {
                rest = &rest[frame.len()..];
                frame.header.kind().name().is_some() && !frame.payload_is_cut()
            }
            Err(_) => rest.is_empty(),
        })
    }
}

impl<'a> Iterator for Frames<'a> {
    type Item = (usize, Result<Frame<'a>, Damage>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let at = self.at;
        if at >= self.data.len() {
            return self.cut_record.take().map(|at| (at, Err(Damage::CutShort)));
        }
        // Each header tells where the next is, so the CPU cannot wait for several at once.
        prefetch_index::prefetch_index(self.data, at + 2048);
        let is_good = |rest: &[u8]| rest.is_empty() || RecordHeader::checked(rest, self.order).is_ok();
        match Frame::parse(&self.data[at..], self.order) {
            Ok(frame) if !frame.payload_is_cut() && is_good(&self.data[at + frame.len()..]) => {
                self.at += frame.len();
                Some((at, Ok(frame)))
            }
            suspect => Some((at, self.recover(suspect))),
        }
    }
}
