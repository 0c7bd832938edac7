//! Races the Intel PT decoder against the crate iptr on a bare trace. Each starts with empty caches.
//!
//! iptr fills a fuzzer's bitmap of edges. It counts no instructions, and cannot follow compressed returns.

use std::error::Error;
use std::time::{Duration, Instant};
use std::{fs, io};

use iptr_edge_analyzer::EdgeAnalyzer;
use iptr_edge_analyzer::control_flow_handler::fuzz_bitmap::FuzzBitmapControlFlowHandler;
use iptr_edge_analyzer::memory_reader::ReadMemory;
use object::{Object, ObjectSegment};
use rperf_flow::{Address, Code, Context, FixedCode, TraceOffset};
use rperf_intel_pt::{Config, Decoder, State, Window};

const RUNS: usize = 15;

struct Memory<'a>(&'a FixedCode<'a>);

impl ReadMemory for Memory<'_> {
    type Error = io::Error;

    fn at_decode_begin(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn read_memory<T>(&mut self, address: u64, size: usize, read: impl FnOnce(&[u8]) -> T) -> io::Result<T> {
        let map = self.0.find(Context::default(), Address(address)).ok_or(io::ErrorKind::NotFound)?;
        let mapping = self.0.mapping(map);
        let bytes = &mapping.bytes.unwrap_or_default()[Address(address).since(mapping.start) as usize..];
        Ok(read(&bytes[..size.min(bytes.len())]))
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let [trace, image] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: versus-iptr TRACE ELF".into());
    };
    let read = |path| fs::read(path).map_err(|cause| format!("{path}: {cause}"));
    let (bytes, image) = (&read(trace)?, read(image)?);
    let elf = object::File::parse(&*image)?;
    let segments = elf.segments().map(|segment| Ok((Address(segment.address()), segment.data()?)));
    let code = &FixedCode::new(segments.collect::<object::Result<Vec<_>>>()?);

    let (mut ours, mut theirs, mut instructions) = (Duration::MAX, Duration::MAX, 0);
    for _ in 0..RUNS {
        let (began, start, stop) = (Instant::now(), TraceOffset(0), TraceOffset(bytes.len() as u64));
        let window = Window { bytes, start, stop, reference: 0, code, schedule: code, filter: None };
        let mut decoder = Decoder::new(Config::default(), Default::default());
        instructions = decoder.decode(window, &mut State::at(start), false).totals.instructions;
        ours = ours.min(began.elapsed());

        let began = Instant::now();
        let mut analyzer =
            EdgeAnalyzer::new(FuzzBitmapControlFlowHandler::new(vec![0; 1 << 16], None), Memory(code));
        iptr_decoder::decode(bytes, Default::default(), &mut analyzer)
            .map_err(|cause| format!("iptr: {cause:?}"))?;
        theirs = theirs.min(began.elapsed());
    }
    println!("{instructions} instructions: {ours:.2?}; iptr: {theirs:.2?}");
    Ok(())
}
