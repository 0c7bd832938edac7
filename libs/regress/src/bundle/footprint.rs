//! The code and the symbols that a recording touches.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;

use rperf::flow::{Address, Context, FileOffset, MapId, SpaceId, Totals};
use rperf::machine::{CpuMode, ImageId, Machine, SourceLine, When};
use rperf::perf_data::{Body, RecordType};
use rperf::profile::owner_of_cold_part;
use rperf::{Callchains, Item, Options, Recorded, Recording, Sample};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Error, branches};

/// Enough to tell that there is no instruction at an address, whatever the instruction set.
const LONGEST_INSTRUCTION: u64 = 16;
/// The stacks ask whether a call lies just before a target.
const LONGEST_CALL: u64 = 8;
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
    /// Whether decoding reads any code.
    is_walked: bool,
    /// The addresses of samples that have been looked up.
    seen: FxHashSet<(SpaceId, Address)>,
    /// The context, CPU and target of the latest sample. A block holds that target only if the flow went on there.
    previous: Option<(Context, i32, Address)>,
}

impl Footprint {
    /// Starts with the code that decoding reads, and tells the totals.
    pub fn of_blocks(recording: &Recording) -> Result<(Self, Totals), Error> {
        let (mut found, machine) = (Self::default(), recording.machine());
        let totals = recording.for_each_block(|map, block| {
            let base = machine.map(map).start;
            let (start, end) = (block.start(base), block.instruction(base, block.count));
            found.touch(machine, map, start, end.since(start));
            (1..=block.count).for_each(|index| found.name(machine, map, block.instruction(base, index)));
        })?;
        found.is_walked = !found.code.is_empty();
        Ok((found, totals))
    }

    /// Adds the addresses of the next sample that need not be in a block, as code is missing there or not traced.
    #[inline]
    pub fn add_sample(&mut self, recording: &Recording, sample: &Sample) {
        let is_in_block = branches::is_listed(sample) && sample.length > 0;
        match &mut self.previous {
            Some((context, cpu, target))
                if is_in_block && (*context, *cpu) == (sample.context, sample.cpu) =>
            {
                *target = sample.addr
            }
            _ => self.add_break(recording, sample),
        }
    }

    #[cold]
    fn add_break(&mut self, recording: &Recording, sample: &Sample) {
        let previous = self.previous.replace((sample.context, sample.cpu, sample.addr));
        previous.inspect(|&(context, _, target)| self.touch_traced(recording, context, target));
        self.touch_traced(recording, sample.context, sample.ip);
    }

    fn touch_traced(&mut self, recording: &Recording, context: Context, address: Address) {
        if self.seen.insert((context.space, address))
            && let Some(map) = recording.find_map(context, address)
        {
            self.touch(recording.machine(), map, address, 0);
        }
    }

    /// Adds the rest, and makes the machine open every file that is needed; with `has_all_images`, those of all images.
    pub fn finish(
        &mut self,
        recording: &Recording,
        has_all_images: bool,
        jobs: NonZeroUsize,
    ) -> Result<(), Error> {
        // A trace without branch outcomes is not walked, so only its samples tell of its addresses.
        let letters = if self.is_walked { "" } else { "bei1ipxwoI" };
        let mut options = Options::new(letters.parse().expect("these are letters of --itrace"));
        options.jobs = jobs;
        options.records = |kind| kind == RecordType::SAMPLE;
        let (machine, mut callchains) = (recording.machine(), Callchains::new(recording));
        recording.for_each(&options, |item| match item {
            Item::Record(recorded) => self.touch_sample(machine, &recorded, &mut callchains),
            Item::Sample(sample, _) => self.add_sample(recording, sample),
        })?;
        self.previous.take().inspect(|&(context, _, target)| self.touch_traced(recording, context, target));
        for (map, id) in machine.maps().iter().zip(0..).filter(|_| has_all_images) {
            machine
                .image(map.image)
                .bytes()
                .into_iter()
                .for_each(|_| self.touch(machine, MapId(id), map.start, 0));
        }
        self.code.keys().for_each(|&image| _ = machine.image(image).bytes());
        let named = |(&(image, _), &(map, address))| Some((image, machine.raw_symbol_name(map, address)?));
        for (image, name) in self.places.iter().filter_map(named).collect::<FxHashSet<_>>() {
            self.names.insert(name.into());
            owner_of_cold_part(name).inspect(|owner| self.touch_owner(machine, image, owner));
        }
        self.names.extend(KERNEL_REFERENCES.map(Vec::from));
        Ok(())
    }

    /// A cold part counts for its owner. Of several with that name, it is the one whose code jumps there.
    fn touch_owner(&mut self, machine: &Machine, image: ImageId, name: &[u8]) {
        self.names.insert(name.into());
        let owners = machine.symbols_named(image, &[&String::from_utf8_lossy(name)]);
        for owner in owners.iter().filter(|_| owners.len() > 1) {
            self.keep(image, owner.start, owner.end.since(owner.start));
        }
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
        [sample.ip, sample.addr].into_iter().for_each(|address| touch(address, 0));
        // A caller is looked up in the call before its address, if the code there is one.
        for &address in callchains.of(recorded, &sample, MOST_FRAMES) {
            [address, address.wrapping_sub(1)].into_iter().for_each(|address| touch(address, 0));
        }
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

    /// Notes some code, and the symbol at its start.
    fn touch(&mut self, machine: &Machine, id: MapId, start: Address, length: u64) {
        let map = machine.map(id);
        self.keep(map.image, map.file_offset(start), length);
        self.name(machine, id, start);
    }

    /// Notes `length` bytes of code, the instruction after them, and the call that may come before them.
    fn keep(&mut self, image: ImageId, start: FileOffset, length: u64) {
        let before = start.0.min(LONGEST_CALL);
        let known = self.code.entry(image).or_default().entry(FileOffset(start.0 - before)).or_default();
        *known = (before + length + LONGEST_INSTRUCTION).max(*known);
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
