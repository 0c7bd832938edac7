//! What the fuzz targets share: the two forms of their inputs, their seeds, and a pass over a recording.

pub mod bare;
pub mod staged;
pub mod tracepoint;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fs, io};

use rperf::flow::{Address, MapId};
use rperf::inject::{BuildIds, Injection, Mode};
use rperf::machine::{Architecture, Machine, Moment, Unwinder};
use rperf::perf_data::{Header, Writer};
use rperf::{Item, Options, Recording, Source};

const ITRACES: [&str; 8] = ["be", "i7ig8l8e", "cepxwoI", "i2usybe", "qi", "qqi", "ZcrG4L4", "i3tAbs2"];

/// A folder for this process's files.
pub static SCRATCH: LazyLock<PathBuf> =
    LazyLock::new(|| tempfile::TempDir::with_prefix("rperf-fuzz-").unwrap().keep());

/// The folder `name` of this crate.
pub fn folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

/// Adds an input to a target's corpus.
pub fn seed(target: &str, input: &[u8]) {
    let (corpus, mut hasher) = (folder("corpus").join(target), DefaultHasher::new());
    input.hash(&mut hasher);
    fs::create_dir_all(&corpus).unwrap();
    fs::write(corpus.join(format!("seed-{:016x}", hasher.finish())), input).unwrap();
}

/// A perf.data that has only this header.
pub fn without_records(header: &Header) -> Option<Vec<u8>> {
    Some(Writer::file(io::Cursor::new(Vec::new()), header).ok()?.finish().ok()?.into_inner())
}

/// Whether a selector has a bit set.
pub fn has(selector: u8, bit: u8) -> bool {
    selector >> bit & 1 != 0
}

/// The options that a selector picks.
pub fn options(selector: u8) -> Options {
    let mut options = Options::new(ITRACES[usize::from(selector) % ITRACES.len()].parse().unwrap());
    (options.jobs, options.records) = (NonZeroUsize::MIN, |_| true);
    (options.call_depth, options.ipc, options.join_gaps) =
        (has(selector, 3), has(selector, 3), has(selector, 4));
    options.chunk_bytes = NonZeroUsize::new(usize::from(has(selector, 5)));
    options
}

/// Opens a recording and does with it what a command would: `stats`, `script` or `inject`.
pub fn decode(source: &Source, selector: u8) {
    let Ok(recording) = Recording::open(source) else { return };
    let options = options(selector);
    match selector >> 6 {
        0 | 1 => {
            _ = recording.for_each(&options, |item| {
                if let Item::Sample(sample, _) = item {
                    _ = (recording.symbol(sample.context, sample.ip), recording.comm(sample.context));
                }
            });
        }
        2 => _ = recording.totals(&options).map(|totals| recording.error_count(&totals)),
        _ => {
            let injection = Injection { options, mode: Mode::Decode, build_ids: BuildIds::Hit };
            _ = injection.write_file(&recording, io::Cursor::new(Vec::new()));
        }
    }
}

/// Asks for all that is known of some addresses in each mapping.
pub fn look_up(machine: &Machine) {
    // By their numbers in x86-64's samples.
    let (frame, stack, pc, thread) = (6, 7, 8, machine.thread(100, Moment::END));
    let mut unwinder = Unwinder::new(machine, Architecture::from_name("x86_64").unwrap());
    for (index, map) in machine.maps().iter().enumerate().take(16) {
        let id = MapId(index as u32);
        _ = (machine.code(id), machine.symbols_named(map.image, &["main", "__switch_to"]));
        for step in (0..0x600).step_by(0x2b).chain((0x1000..0x1100).step_by(0x11)) {
            let address = Address(map.start.0.wrapping_add(step));
            if map.contains(address) {
                _ = (machine.symbol(id, address), machine.raw_symbol_name(id, address));
                _ = (machine.source_line(id, address), machine.inlined(id, address));
                _ = (machine.linked_place(id, address), machine.place_in_file(id, address));
                _ = machine.branch_stack_offset(id, address);
                let (registers, bytes) =
                    ([(frame, 0x8010), (stack, 0x8000), (pc, address.0)], address.0.to_le_bytes().repeat(8));
                unwinder.frames(thread, Moment::END, registers, &bytes).for_each(drop);
            }
        }
    }
}
