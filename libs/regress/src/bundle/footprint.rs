//! The code and the symbols that a recording touches.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;

use rperf::flow::{Address, FileOffset, MapId};
use rperf::machine::{CpuMode, ImageId, Machine, SourceLine, When};
use rperf::perf_data::{Body, RecordType};
use rperf::{Callchains, Item, Recorded, Recording};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Error, branches};

/// Enough to tell that there is no instruction at an address, whatever the instruction set.
const LONGEST_INSTRUCTION: u64 = 16;
/// The most code between two entries of a branch stack that `brstackinsn` prints.
const LONGEST_RUN: u64 = 16 << 10;

/// A copy of a stack has at most 64 KiB, and so no more frames than this.
const MOST_FRAMES: usize = 1 << 13;

/// The symbols by which a recording says where the kernel lay.
const KERNEL_REFERENCES: [&str; 2] = ["_text", "_stext"];

/// What a fixture must hold.
#[derive(Debug, Default)]
pub(super) struct Footprint {
    /// The length of the code that is read at each offset of each image.
    code: BTreeMap<ImageId, FxHashMap<FileOffset, u64>>,
    /// Each place whose symbol a command may print, with one of its addresses.
    places: FxHashMap<(ImageId, FileOffset), (MapId, Address)>,
    /// The names of those symbols, as their files spell them.
    pub names: FxHashSet<Vec<u8>>,
    /// Whether a sample's callchain may need unwind tables, which only whole files have.
    pub unwinds: bool,
}

impl Footprint {
    /// It makes the machine open every file that is needed; with `has_all_images`, those of all images.
    pub fn of(recording: &Recording, has_all_images: bool, jobs: NonZeroUsize) -> Result<Self, Error> {
        let (mut found, machine) = (Self::default(), recording.machine());
        recording.for_each_block(|map, block| {
            let base = machine.map(map).start;
            let (start, end) = (block.start(base), block.instruction(base, block.count));
            found.touch(machine, map, start, end.since(start));
            (1..=block.count).for_each(|index| found.name(machine, map, block.instruction(base, index)));
        })?;
        // These addresses need not be in a block: code may be missing there, or not traced.
        let (mut options, mut seen) = (branches::options(jobs), FxHashSet::default());
        options.records = |kind| kind == RecordType::SAMPLE;
        // A trace without branch outcomes is not walked, so only its samples tell of its addresses.
        if found.code.is_empty() {
            options.itrace = "bei1ipxwoI".parse().expect("these are letters of --itrace");
        }
        let mut callchains = Callchains::new(recording);
        recording.for_each(&options, |item| match item {
            Item::Record(recorded) => found.touch_sample(machine, &recorded, &mut callchains),
            Item::Sample(sample, _) => {
                for address in [sample.ip, sample.addr] {
                    if seen.insert((sample.context.space, address))
                        && let Some(map) = recording.find_map(sample.context, address)
                    {
                        found.touch(machine, map, address, 0);
                    }
                }
            }
        })?;
        for (map, id) in machine
            .maps()
            .iter()
            .zip(0..)
            .filter(|(map, _)| has_all_images && machine.image(map.image).bytes().is_ok())
        {
            found.touch(machine, MapId(id), map.start, 0);
        }
        found.code.keys().for_each(|&image| _ = machine.image(image).bytes());
        let names = found.places.values().filter_map(|&(map, address)| machine.raw_symbol_name(map, address));
        found.names = names.collect::<FxHashSet<_>>().into_iter().map(Vec::from).collect();
        found.names.extend(KERNEL_REFERENCES.map(Vec::from));
        Ok(found)
    }

    fn touch_sample(&mut self, machine: &Machine, recorded: &Recorded<'_>, callchains: &mut Callchains<'_>) {
        let Ok(Body::Sample(sample)) = recorded.record.parse() else { return };
        let (thread, when) = (recorded.context.thread, When::Exactly(callchains.moment(recorded, &sample)));
        let mut touch = |address, length| {
            for mode in
                [CpuMode::User, CpuMode::Kernel, CpuMode::GuestUser, CpuMode::GuestKernel, CpuMode::Other]
            {
                let map = machine.find_map(thread, mode, Address(address), when);
                map.inspect(|&map| self.touch(machine, map, Address(address), length));
            }
        };
        let chain = callchains.of(recorded, &sample, MOST_FRAMES).iter().copied();
        [sample.ip, sample.addr].into_iter().chain(chain).for_each(|address| touch(address, 0));
        // The newest branch comes first, and leads to the sample.
        let mut run_end = sample.ip;
        for branch in sample.branch_stack.iter() {
            touch(
                branch.to,
                Some(run_end.wrapping_sub(branch.to)).filter(|&run| run <= LONGEST_RUN).unwrap_or(0),
            );
            touch(branch.from, 0);
            run_end = branch.from;
        }
        self.unwinds |= !sample.user_registers.values.is_empty() && callchains.can_unwind();
    }

    /// Notes `length` bytes of code, the instruction after them, and the symbol at their start.
    fn touch(&mut self, machine: &Machine, id: MapId, start: Address, length: u64) {
        let map = machine.map(id);
        let known = self.code.entry(map.image).or_default().entry(map.file_offset(start)).or_default();
        *known = (length + LONGEST_INSTRUCTION).max(*known);
        self.name(machine, id, start);
    }

    fn name(&mut self, machine: &Machine, id: MapId, address: Address) {
        let map = machine.map(id);
        self.places.entry((map.image, map.file_offset(address))).or_insert((id, address));
    }

    /// Each image's source lines and inlined functions at the touched places, if it has any. This opens more files.
    pub fn line_tables(&self, machine: &Machine) -> Vec<(ImageId, String)> {
        let mut offsets = BTreeMap::<ImageId, Vec<u64>>::new();
        self.places.keys().for_each(|&(image, offset)| offsets.entry(image).or_default().push(offset.0));
        offsets.values_mut().for_each(|offsets| offsets.sort_unstable());
        let table =
            |(image, offsets): (ImageId, Vec<u64>)| Some((image, machine.image(image).line_table(&offsets)?));
        offsets.into_iter().filter_map(table).collect()
    }

    /// The images that are touched.
    pub fn images(&self) -> impl Iterator<Item = ImageId> {
        self.code.keys().copied()
    }

    /// The offsets and lengths of an image's code.
    pub fn code(&self, image: ImageId) -> impl Iterator<Item = (u64, u64)> {
        self.code.get(&image).into_iter().flatten().map(|(offset, &length)| (offset.0, length))
    }

    /// The images of `original` for which `fixture` has other code or other symbols.
    pub fn unlike(&self, original: &Recording, fixture: &Recording) -> BTreeSet<ImageId> {
        let machines @ [original, fixture] = [original.machine(), fixture.machine()];
        if original.maps() != fixture.maps() {
            return self.images().collect();
        }
        let has_other_code = |&image: &ImageId| {
            self.code(image).any(|(offset, length)| {
                let [one, other] = machines.map(|machine| {
                    let rest = machine.image(image).bytes().ok()?.get(usize::try_from(offset).ok()?..)?;
                    Some(&rest[..rest.len().min(length as usize)])
                });
                one != other
            })
        };
        let renamed = self.places.iter().filter(|&(_, &(map, address))| {
            let [one, other] = machines.map(|machine| {
                let symbol = machine.symbol(map, address).map(|symbol| (symbol.name, symbol.start));
                let shown = |line: SourceLine| (line.file(), line.number);
                let inlined = machine.inlined(map, address).into_iter();
                let inlined: Vec<_> = inlined.map(|frame| (frame.name, frame.called_at.map(shown))).collect();
                (
                    symbol,
                    machine.source_line(map, address).map(shown),
                    inlined,
                    machine.branch_stack_offset(map, address),
                )
            });
            one != other
        });
        renamed.map(|(&(image, _), _)| image).chain(self.images().filter(has_other_code)).collect()
    }
}
