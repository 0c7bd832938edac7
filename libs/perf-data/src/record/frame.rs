//! Where one record ends and the next begins.

use crate::bytes::Cursor;
use crate::{ByteOrder, Damage, Misc, RecordType};

pub(crate) const HEADER_SIZE: usize = 8;
/// So many records of known types in a row are no accident.
const CONVINCING_RUN: usize = 3;

#[derive(Clone, Copy)]
pub(crate) struct RecordHeader {
    pub kind: RecordType,
    pub misc: Misc,
    pub size: u16,
}

impl RecordHeader {
    #[inline]
    pub fn parse(fields: &mut Cursor<'_>) -> Result<Self, Damage> {
        Ok(Self { kind: RecordType(fields.u32()?), misc: Misc(fields.u16()?), size: fields.u16()? })
    }

    /// The header at the start of `data`, if a record can have it.
    #[inline]
    fn checked(data: &[u8], order: ByteOrder) -> Result<Self, Damage> {
        let header = Self::parse(&mut Cursor::new(data, order)).map_err(|_| Damage::CutShort)?;
        // The kernel aligns its records; some of perf's own are not aligned.
        if !header.body_size()?.is_multiple_of(8) && !header.kind.is_user() {
            return Err(Damage::BadSize(header.size.into()));
        }
        match header.kind.0 {
            // With room for later types. The kernel counts from 1, perf from 64, and Android's simpleperf from 0x8000.
            1..0x100 | 0x8000..0x8100 => Ok(header),
            other => Err(Damage::BadType(other)),
        }
    }

    #[inline]
    pub fn body_size(self) -> Result<u64, Damage> {
        u64::from(self.size).checked_sub(HEADER_SIZE as u64).ok_or(Damage::BadSize(self.size.into()))
    }
}

/// A record's extent. AUXTRACE and TRACING_DATA records are followed by a payload that their size leaves out.
#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    pub header: RecordHeader,
    pub bytes: &'a [u8],
    /// As much of the payload as there is.
    pub payload: &'a [u8],
    pub payload_is_cut: bool,
}

impl<'a> Frame<'a> {
    /// The record at the start of `data`.
    #[inline]
    pub fn parse(data: &'a [u8], order: ByteOrder) -> Result<Self, Damage> {
        let header = RecordHeader::checked(data, order)?;
        let (bytes, after) = data.split_at_checked(header.size.into()).ok_or(Damage::CutShort)?;
        let mut body = Cursor::new(&bytes[HEADER_SIZE..], order);
        let payload_size = match header.kind {
            RecordType::AUXTRACE => body.u64()?,
            RecordType::TRACING_DATA => body.u32()?.into(),
            _ => 0,
        };
        let payload = Cursor::new(after, order).bytes(payload_size);
        Ok(Self { header, bytes, payload: payload.unwrap_or(after), payload_is_cut: payload.is_err() })
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() + self.payload.len()
    }

    #[inline]
    pub fn body(&self, order: ByteOrder) -> Cursor<'a> {
        Cursor::new(&self.bytes[HEADER_SIZE..], order)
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
        self.cut_record = frame.payload_is_cut.then_some(start);
        Ok(frame)
    }

    fn starts_run(&self, at: usize) -> bool {
        let mut rest = &self.data[at..];
        (0..CONVINCING_RUN).all(|_| match Frame::parse(rest, self.order) {
            Ok(frame) => {
                rest = &rest[frame.len()..];
                frame.header.kind.name().is_some() && !frame.payload_is_cut
            }
            Err(_) => rest.is_empty(),
        })
    }
}

impl<'a> Iterator for Frames<'a> {
    type Item = (usize, Result<Frame<'a>, Damage>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let at = self.at;
        if at >= self.data.len() {
            return self.cut_record.take().map(|at| (at, Err(Damage::CutShort)));
        }
        let is_good = |rest: &[u8]| rest.is_empty() || RecordHeader::checked(rest, self.order).is_ok();
        match Frame::parse(&self.data[at..], self.order) {
            Ok(frame) if !frame.payload_is_cut && is_good(&self.data[at + frame.len()..]) => {
                self.at += frame.len();
                Some((at, Ok(frame)))
            }
            suspect => Some((at, self.recover(suspect))),
        }
    }
}
