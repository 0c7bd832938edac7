//! Where one record ends and the next begins.

use crate::bytes::Cursor;
use crate::{ByteOrder, Damage, Misc, RecordType};

pub(crate) const HEADER_SIZE: usize = 8;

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
        let header = RecordHeader::parse(&mut Cursor::new(data, order)).map_err(|_| Damage::CutShort)?;
        // The kernel aligns its records; some of perf's own are not aligned.
        if !header.body_size()?.is_multiple_of(8) && !header.kind.is_user() {
            return Err(Damage::BadSize(header.size.into()));
        }
        let (bytes, after) = data.split_at_checked(header.size.into()).ok_or(Damage::CutShort)?;
        let mut body = Cursor::new(&bytes[HEADER_SIZE..], order);
        let payload_size = match header.kind {
            RecordType::AUXTRACE => body.u64()?,
            RecordType::TRACING_DATA => body.u32()?.into(),
            _ => 0,
        };
        let payload = Cursor::new(after, order).take(payload_size);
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

/// The records of a slice with their offsets. Nothing follows an error.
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
}

impl<'a> Iterator for Frames<'a> {
    type Item = (usize, Result<Frame<'a>, Damage>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let at = self.at;
        if at >= self.data.len() {
            return self.cut_record.take().map(|at| (at, Err(Damage::CutShort)));
        }
        let frame = Frame::parse(&self.data[at..], self.order);
        self.at = frame.map_or(self.data.len(), |frame| at + frame.len());
        if frame.is_ok_and(|frame| frame.payload_is_cut) {
            self.cut_record = Some(at);
        }
        Some((at, frame))
    }
}
