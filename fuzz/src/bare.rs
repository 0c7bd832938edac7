//! Inputs that are a bare trace with its code: settings, the code's address and length, the code and the trace.

use std::fs;

use rperf::flow::{Address, FileOffset, FixedCode, MapId, TraceOffset};
use rperf::machine::{Overlay, Placement};
use rperf::{Format, RawFormat, Recording, Source};

use crate::SCRATCH;

const LONGEST_SEED: usize = 1 << 11;

/// A trace with its code.
pub struct Bare<'a> {
    /// How to decode it. Zeros stand for the usual.
    pub settings: [u8; 32],
    /// The trace.
    pub trace: &'a [u8],
    address: Address,
    code: &'a [u8],
}

impl<'a> Bare<'a> {
    /// Takes an input apart, if it is long enough.
    pub fn parse(input: &'a [u8]) -> Option<Self> {
        let (&settings, rest) = input.split_first_chunk()?;
        let (&address, rest) = rest.split_first_chunk()?;
        let (&length, rest) = rest.split_first_chunk()?;
        let (code, trace) = rest.split_at_checked(u16::from_le_bytes(length).into())?;
        Some(Self { settings, trace, address: Address(u64::from_le_bytes(address)), code })
    }

    /// Its code, for a decoder that works alone.
    pub fn code(&self) -> FixedCode<'a> {
        FixedCode::new([(self.address, self.code)])
    }

    /// Runs it through the whole pipeline, as `--raw` does. Its second byte is the selector.
    pub fn decode_as(&self, format: RawFormat, adjust: impl FnOnce(&mut Source)) {
        let (mut source, path) = (Source::new(SCRATCH.join("trace")), SCRATCH.join("code"));
        fs::write(&source.path, self.trace).unwrap();
        fs::write(&path, self.code).unwrap();
        let placement = Some(Placement { address: self.address, offset: FileOffset(0), size: None });
        (source.raw, source.images) = (Some(format), vec![Overlay { path, placement }]);
        adjust(&mut source);
        crate::decode(&source, self.settings[1]);
    }
}

/// Seeds a target with the traces of the stages that have a `wanted` format, once for each of `first_bytes`.
pub fn seed(target: &str, wanted: impl Fn(Format) -> bool, first_bytes: &[u8]) {
    for stage in crate::folder("stages").read_dir().expect("fuzz/make-stages has been run") {
        let Ok(recording) = Recording::open(&crate::staged::source(&stage.unwrap().path())) else { continue };
        let Some(trace) = recording.trace().filter(|trace| wanted(trace.format())) else { continue };
        let maps = recording.machine().maps().iter().zip(0..);
        let mut images = maps.map(|(map, id)| (map.start, recording.code(MapId(id), map.start)));
        let (address, code) = images.find(|(_, code)| !code.is_empty()).unwrap_or((Address::NONE, &[]));
        let code = &code[..code.len().min(LONGEST_SEED / 8)];
        let length = (code.len() as u16).to_le_bytes();
        let whole =
            |stream: &rperf::Stream| TraceOffset(0)..TraceOffset(stream.bytes().min(LONGEST_SEED as u64));
        let streams =
            trace.streams().iter().map(|stream| recording.trace_bytes(stream, whole(stream)).to_vec());
        let records = recording.perf_data().into_iter().flat_map(|data| data.records()).flatten();
        let buffers = records.map(|record| record.payload().to_vec());
        for bytes in streams.chain(buffers).filter(|bytes| (1..=LONGEST_SEED).contains(&bytes.len())) {
            for &first in first_bytes {
                crate::seed(
                    target,
                    &[&[first][..], &[0; 31], &address.0.to_le_bytes(), &length, code, &bytes].concat(),
                );
            }
        }
    }
}
