//! The container of the records: a file or a pipe, with or without `perf record -z`.

use std::io::{self, Cursor, Write};

use rperf_perf_data::{Body, ByteOrder, Compression, Header, Misc, RecordType, SampleId, WriteError, Writer};

use super::Settings;

/// Compressed, this much still fits in a record.
const MAX_BATCH: usize = 32 << 10;

pub struct Output<'settings> {
    settings: &'settings Settings,
    writer: Writer<Cursor<Vec<u8>>>,
    /// One stream runs through all compressed records, and never ends.
    compressor: zstd::Encoder<'static, Vec<u8>>,
    /// Encoded records that wait to be compressed.
    waiting: Vec<u8>,
}

impl<'settings> Output<'settings> {
    pub fn new(settings: &'settings Settings, mut header: Header) -> Result<Self, WriteError> {
        header.compression =
            settings.compression.map(|_| Compression { level: 1, ratio: 1, buffer_size: 1 << 20 });
        let start = if settings.is_pipe { Writer::pipe } else { Writer::file };
        let writer = start(Cursor::default(), &header)?;
        Ok(Self { settings, writer, compressor: zstd::Encoder::new(Vec::new(), 1)?, waiting: Vec::new() })
    }

    /// Writes a record of the kernel's. Only those are ever compressed.
    pub fn kernel_record(&mut self, misc: Misc, id: &SampleId, body: &Body) -> Result<(), WriteError> {
        match self.settings.compression {
            Some(_) => self.writer.encoder().encode(&mut self.waiting, misc, id, body),
            None => self.writer.write(misc, id, body),
        }
    }

    /// Writes a record that the perf tool makes itself.
    pub fn tool_record(&mut self, body: &Body) -> Result<(), WriteError> {
        self.compress_waiting()?;
        self.writer.write(Misc::NONE, &SampleId::default(), body)
    }

    pub fn finish(mut self) -> Result<Vec<u8>, WriteError> {
        self.compress_waiting()?;
        Ok(self.writer.finish()?.into_inner())
    }

    fn compress_waiting(&mut self) -> Result<(), WriteError> {
        let (Some(kind), order) = (self.settings.compression, self.settings.byte_order) else {
            return Ok(());
        };
        for batch in std::mem::take(&mut self.waiting).chunks(MAX_BATCH) {
            let mut body = self.compress(batch)?;
            if kind == RecordType::COMPRESSED2 {
                body.splice(..0, number(order, body.len() as u64, 8));
                body.resize(body.len().next_multiple_of(8), 0);
            }
            self.writer.write_encoded(&record(order, kind, &body))?;
        }
        Ok(())
    }

    fn compress(&mut self, batch: &[u8]) -> io::Result<Vec<u8>> {
        self.compressor.write_all(batch)?;
        self.compressor.flush()?;
        Ok(std::mem::take(self.compressor.get_mut()))
    }
}

pub(super) fn number(order: ByteOrder, value: u64, size: usize) -> Vec<u8> {
    match order {
        ByteOrder::Little => value.to_le_bytes()[..size].to_vec(),
        ByteOrder::Big => value.to_be_bytes()[8 - size..].to_vec(),
    }
}

fn record(order: ByteOrder, kind: RecordType, body: &[u8]) -> Vec<u8> {
    let (misc, size) = (0, 8 + body.len() as u64);
    [&number(order, kind.0.into(), 4), &number(order, misc, 2), &number(order, size, 2), body].concat()
}
