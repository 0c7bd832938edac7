//! Which images samples fall in, and their build ids.

use std::collections::BTreeSet;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use rperf_flow::{Address, Context, SpaceId};
use rperf_machine::{BuildId, Image, ImageId};
use rperf_perf_data::{Body, FileBuildId, Misc, SampleType, WriteError, Writer};
use rustc_hash::FxHashSet;

use super::{Injection, Mode, bare};
use crate::error::Error;
use crate::merge::{Item, Recorded, Stacks};
use crate::recording::Recording;
use crate::request::{Itrace, Options};

/// The `machine_pid` of what is no guest's.
const HOST: i32 = -1;
/// Callchain words from here up say whose frames follow.
const FIRST_MARKER: u64 = (-4095i64).cast_unsigned();

/// Which build ids the output lists. One that the recording lacks is read from the image's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuildIds {
    /// Those that the input lists.
    Recorded,
    /// Those of the images that hold an address of a written sample. Where addresses lie hidden in a trace
    /// that is copied or in samples of the user stack, those of all images.
    Hit,
    /// Those of all images.
    All,
}

/// The machine, path and id of each entry so far.
type Listed = FxHashSet<(i32, Vec<u8>, Option<BuildId>)>;

/// Lists each build id once.
pub(super) struct BuildIdTable<'a> {
    recording: &'a Recording,
    needs_hits: bool,
    listed: Listed,
    seen: FxHashSet<ImageId>,
}

impl<'a> BuildIdTable<'a> {
    /// Lists those that do not depend on the samples.
    pub fn start<W: Write>(
        injection: &Injection,
        recording: &'a Recording,
        writer: &mut Writer<W>,
    ) -> Result<Self, WriteError> {
        let keeps_trace = injection.mode == Mode::Copy && recording.trace().is_some();
        let mut events = recording.perf_data().into_iter().flat_map(|data| data.events());
        let has_stack_dumps = events.any(|event| event.attr.sample_type.contains(SampleType::STACK_USER));
        let needs_hits = injection.build_ids == BuildIds::Hit && !keeps_trace && !has_stack_dumps;
        let mut table = Self { recording, needs_hits, listed: Default::default(), seen: Default::default() };
        // Nothing is known of a guest's images, so any of them may be hit.
        for file in recorded_table(recording).iter().filter(|file| !needs_hits || file.machine_pid != HOST) {
            list_once(&mut table.listed, file, writer)?;
        }
        if !needs_hits && injection.build_ids != BuildIds::Recorded {
            table.add(&all_images(recording), writer)?;
        }
        Ok(table)
    }

    pub fn needs_hits(&self) -> bool {
        self.needs_hits
    }

    pub fn add<W: Write>(&mut self, images: &[ImageId], writer: &mut Writer<W>) -> Result<(), WriteError> {
        for &image in images.iter().filter(|&&image| self.seen.insert(image)) {
            let image = self.recording.machine().image(image);
            if !is_listable(image) {
                continue;
            }
            let id = image.build_id().or_else(|| BuildId::of_elf(image.bytes().ok()?));
            let mut file = entry(image, id);
            if self.recording.perf_data().is_none() {
                file.path = bare::path_of(image)?;
            }
            if id.is_some() {
                list_once(&mut self.listed, &file, writer)?;
            }
        }
        Ok(())
    }
}

fn list_once<W: Write>(
    listed: &mut Listed,
    file: &FileBuildId,
    writer: &mut Writer<W>,
) -> Result<(), WriteError> {
    let is_new = listed.insert((file.machine_pid, file.path.clone(), BuildId::new(&file.build_id)));
    if is_new { writer.add_build_id(file) } else { Ok(()) }
}

/// Gathers the images that addresses fall in.
#[derive(Default)]
pub(super) struct Hits {
    /// Samples repeat few addresses, and a look here is quicker than the search for a map.
    searched: FxHashSet<(SpaceId, u64)>,
    images: BTreeSet<ImageId>,
}

impl Hits {
    /// Keeps `searched` to a few megabytes.
    const MOST_REMEMBERED: usize = 1 << 16;

    pub fn note(
        &mut self,
        recording: &Recording,
        context: Context,
        addresses: impl IntoIterator<Item = u64>,
    ) {
        if self.searched.len() > Self::MOST_REMEMBERED {
            self.searched.clear();
        }
        for address in addresses.into_iter().filter(|address| (1..FIRST_MARKER).contains(address)) {
            if self.searched.insert((context.space, address)) {
                let map = recording.find_map(context, Address(address));
                self.images.extend(map.map(|map| recording.machine().map(map).image));
            }
        }
    }

    pub fn note_stacks(&mut self, recording: &Recording, context: Context, stacks: Stacks<'_>) {
        let ends = stacks.branches.iter().flat_map(|branch| [branch.from.0, branch.to.0]);
        self.note(recording, context, stacks.callchain.iter().copied().chain(ends));
    }

    /// Notes a recorded sample's address and callchain, and its branches if `with_branches`.
    pub fn note_recorded(&mut self, recording: &Recording, recorded: &Recorded<'_>, with_branches: bool) {
        let Ok(Body::Sample(sample)) = recorded.record.parse() else { return };
        let frames = sample.callchain.len() - usize::from(sample.deferred_cookie().is_some());
        let branches = sample.branch_stack.iter().filter(|_| with_branches);
        self.note(recording, recorded.context, sample.callchain.iter().take(frames).chain([sample.ip]));
        self.note(recording, recorded.context, branches.flat_map(|branch| [branch.from, branch.to]));
        self.note_stacks(recording, recorded.context, recorded.stacks);
    }

    pub fn into_images(self) -> Vec<ImageId> {
        self.images.into_iter().collect()
    }
}

/// The images that the recording's own samples fall in.
pub(super) fn recorded_hits(
    recording: &Recording,
    options: &Options,
    with_branches: bool,
) -> Result<Vec<ImageId>, Error> {
    let mut hits = Hits::default();
    recording.for_each(&Options { jobs: options.jobs, ..Options::new(Itrace::default()) }, |item| {
        if let Item::Record(recorded) = item {
            hits.note_recorded(recording, &recorded, with_branches);
        }
    })?;
    Ok(hits.into_images())
}

/// What `perf buildid-list` shows, by machine and path. The id is empty where the recording has none.
///
/// That is the recording's table of build ids, or its images if it has no table. Where there is no table or
/// `only_hit` is set, only images with a sample or a frame count; but a trace is taken to hit them all.
///
/// # Errors
/// If the worker threads cannot be started.
pub fn list_build_ids(
    recording: &Recording,
    options: &Options,
    only_hit: bool,
) -> Result<Vec<FileBuildId>, Error> {
    let (table, has_trace) = (recorded_table(recording), recording.trace().is_some());
    let entries = |images: Vec<ImageId>| {
        let images = images.into_iter().map(|image| recording.machine().image(image));
        images.filter(|image| is_listable(image)).map(|image| entry(image, image.build_id())).collect()
    };
    let mut files: Vec<_> = match table {
        [] if has_trace => entries(all_images(recording)),
        [_, ..] if has_trace || !only_hit => table.to_vec(),
        _ => entries(recorded_hits(recording, options, false)?),
    };
    let key = |file: &FileBuildId| (file.machine_pid, file.path.clone(), file.build_id.clone());
    files.sort_by_cached_key(key);
    files.dedup_by_key(|file| key(file));
    Ok(files)
}

fn recorded_table(recording: &Recording) -> &[FileBuildId] {
    recording.perf_data().map_or(&[], |data| &data.features().build_ids)
}

fn all_images(recording: &Recording) -> Vec<ImageId> {
    (0..).map(ImageId).take(recording.machine().images().len()).collect()
}

/// Whether it is the host's, and something that the recording itself names.
fn is_listable(image: &Image) -> bool {
    !image.is_guest() && !image.is_from_jitdump()
}

fn entry(image: &Image, id: Option<BuildId>) -> FileBuildId {
    FileBuildId {
        path: image.path().as_os_str().as_bytes().into(),
        build_id: id.map(|id| id.as_bytes().into()).unwrap_or_default(),
        misc: if image.is_kernel() { Misc::KERNEL } else { Misc::USER },
        machine_pid: HOST,
    }
}
