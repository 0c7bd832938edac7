//! An open recording. Later stages add their passes to it.

mod blocks;
mod call_sites;
mod facts;
mod functions;
pub(crate) mod inlined;
mod items;
mod packets;
mod paths;
mod step_run;
mod window;

use std::borrow::Cow;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use rperf_files::Inputs;
use rperf_flow::{Address, Code, Context, Fault, MapId, Totals, TraceOffset};
use rperf_machine::{ImageId, Machine, MachineBuilder, Missing, Moment, Provenance, Symbol};
use rperf_perf_data::PerfData;
use rustc_hash::FxHashMap;

pub use self::blocks::ExecutedBlock;
pub(crate) use self::facts::Facts;
use self::functions::Functions;
pub use self::functions::{Function, owner_of_cold_part};
pub use self::items::Items;
pub(crate) use self::step_run::StepRun;
pub use self::window::Window;
use crate::error::Error;
use crate::index::{MachineCode, SideBand, Timebase};
use crate::input::{Input, Source};
use crate::trace;
use crate::trace::{Stream, Trace};

/// A recording with its machine and its trace. Threads can share it, and a clone shares all but its name.
#[derive(Clone, Debug)]
pub struct Recording {
    name: PathBuf,
    pub(crate) input: Arc<Input>,
    pub(crate) code: Arc<MachineCode>,
    pub(crate) timebase: Timebase,
    pub(crate) side_band: Arc<SideBand>,
    trace: Option<Arc<Trace>>,
    warnings: Vec<String>,
    dropped: Totals,
    decoded_bytes: Arc<AtomicU64>,
    /// How many of the first images are known to be the kernel's or missing.
    useless_images: Arc<AtomicU32>,
    functions: Arc<Functions>,
}

impl Recording {
    /// Opens a recording and reads its side-band records.
    ///
    /// Its files are mapped. If one is cut while it is open, the process gets `SIGBUS`; [`Self::check_files`]
    /// tells of any other change.
    ///
    /// # Errors
    /// If nothing can be read from it. Lesser damage is in [`Self::warnings`].
    pub fn open(source: &Source) -> Result<Self, Error> {
        let mut source = source.clone().with_own_folder();
        let inputs = source.inputs.clone().unwrap_or_default();
        source.files().for_each(|path| inputs.note_path(&path));
        source.search.inputs = Arc::clone(&inputs);
        let opened = Self::read(source.name().into(), &source);
        // A file that has failed is the cause of whatever else went wrong.
        if opened.is_ok() { inputs.check() } else { inputs.check_unchanged() }?;
        opened
    }

    fn read(name: PathBuf, source: &Source) -> Result<Self, Error> {
        let trace::Opened { input, trace, timebase, scan, mut images, mut warnings, dropped } =
            trace::open(source)?;
        images.extend_from_slice(&source.images);
        let mut search = source.search.clone();
        let data = input.perf_data();
        search.kernel_release = data.and_then(|data| data.features().os_release.clone());
        search.provenance = data
            .map(|data| Provenance::new(data.features().hostname.clone(), data.name()))
            .unwrap_or_default();
        let mut machine = MachineBuilder::with_overlays(search, &images)?;
        let side_band =
            data.map(|data| SideBand::read(data, scan, timebase, &mut machine)).unwrap_or_default();
        warnings.extend(data.into_iter().flat_map(|data| side_band.warnings(data)));
        let code = MachineCode::new(machine.finish());
        warnings.extend_from_slice(code.machine.warnings());
        let (input, code, side_band, trace) =
            (input.into(), code.into(), side_band.into(), trace.map(Arc::new));
        let (decoded_bytes, useless_images, functions) = Default::default();
        Ok(Self {
            name,
            input,
            code,
            timebase,
            side_band,
            trace,
            warnings,
            dropped,
            decoded_bytes,
            useless_images,
            functions,
        })
    }

    /// What messages call it.
    pub fn name(&self) -> &Path {
        &self.name
    }

    /// Has messages call it `name`, as when it is a temporary copy.
    pub fn set_name(&mut self, name: PathBuf) {
        self.name = name;
    }

    /// The files that have been read for it. Binaries are opened when they are first needed.
    pub fn inputs(&self) -> &Inputs {
        &self.machine().search().inputs
    }

    /// Says whether the results so far can be trusted. Call it when the work is done.
    ///
    /// # Errors
    /// If one of its files has changed since it was opened, or a sealed one could not be read.
    pub fn check_files(&self) -> Result<(), Error> {
        Ok(self.inputs().check_unchanged()?)
    }

    /// What is wrong with it, beside trace that cannot be decoded.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Adds what the kernel says that it has dropped, to the totals of a pass that may have decoded no trace.
    pub fn add_dropped(&self, totals: &mut Totals) {
        self.dropped.losses.iter().for_each(|(&fault, &loss)| _ = totals.losses.entry(fault).or_insert(loss));
    }

    /// Its file, unless it is a bare trace.
    #[inline]
    pub fn perf_data(&self) -> Option<&PerfData> {
        self.input.perf_data()
    }

    /// Its threads, mappings and images.
    #[inline]
    pub fn machine(&self) -> &Machine {
        &self.code.machine
    }

    /// Its hardware trace, if it has one.
    pub fn trace(&self) -> Option<&Trace> {
        self.trace.as_deref()
    }

    /// Its trace, for a pass that follows the flow.
    pub(crate) fn flow(&self) -> Result<Option<&Trace>, Error> {
        match self.trace() {
            Some(trace) if !trace.has_flow() => Err(self
                .unusable(format!("{} only samples, and this needs a trace of all branches", trace.format))),
            trace => Ok(trace),
        }
    }

    /// About how many trace bytes the latest pass has been through. Another thread may ask while it runs.
    pub fn progress(&self) -> u64 {
        self.decoded_bytes.load(Ordering::Relaxed)
    }

    /// Some bytes of one of its trace's streams.
    pub fn trace_bytes(&self, stream: &Stream, range: Range<TraceOffset>) -> Cow<'_, [u8]> {
        stream.read(&self.input, range)
    }

    /// The mapping at an address that the trace gave.
    pub fn find_map(&self, context: Context, address: Address) -> Option<MapId> {
        self.code.find(context, address)
    }

    /// The symbol at an address that the trace gave.
    pub fn symbol(&self, context: Context, address: Address) -> Option<Symbol<'_>> {
        self.machine().symbol(self.find_map(context, address)?, address)
    }

    /// The code from `address` to the end of the image that `map` shows; empty if that is missing.
    pub fn code(&self, map: MapId, address: Address) -> &[u8] {
        let mapping = self.code.mapping(map);
        let offset = usize::try_from(address.since(mapping.start)).unwrap_or(usize::MAX);
        mapping.bytes.and_then(|bytes| bytes.get(offset..)).unwrap_or_default()
    }

    /// The name of a [sample](crate::Sample)'s thread. As in perf, a trace without time has its last name.
    pub fn comm(&self, context: Context) -> Option<&str> {
        let (machine, thread) = (self.machine(), context.thread?);
        let last = || machine.thread_info(thread).exit().unwrap_or(Moment::END);
        let at = if self.trace().is_some_and(Trace::is_timed) { Moment(context.moment) } else { last() };
        machine.guest_comm(thread, context.space).or_else(|| Some(machine.comm(thread, at).0))
    }

    /// The pid and the tid of a thread, or -1.
    pub fn ids(&self, context: Context) -> (i32, i32) {
        let thread = context.thread.map(|thread| self.machine().thread_info(thread));
        thread.map_or((-1, -1), |thread| (thread.pid(), thread.tid()))
    }

    /// The context of a record.
    pub(crate) fn context(&self, tid: Option<i32>, at: Moment) -> Context {
        let thread = tid.and_then(|tid| self.machine().thread(tid, at));
        Context { thread, space: self.machine().space(thread, at).0, moment: at.0 }
    }

    /// How many error samples `totals` stand for: one for each gap, but at most two for each missing file.
    pub fn error_count(&self, totals: &Totals) -> u64 {
        let (mut others, mut missed) = (0, FxHashMap::<_, u64>::default());
        for (fault, loss) in &totals.losses {
            match fault {
                Fault::MissingImage(map) => {
                    *missed.entry(self.machine().map(*map).image).or_default() += loss.gaps
                }
                Fault::LostRecords => {}
                _ => others += loss.gaps,
            }
        }
        others + missed.iter().map(|(&image, &gaps)| gaps.min(self.errors_for_missing(image))).sum::<u64>()
    }

    /// perf falls silent about a missing image after it has failed twice to open it. It has had one try already
    /// for the kernel, and for the first files of a recording, in which it looks for the kind of machine.
    pub(crate) fn errors_for_missing(&self, image: ImageId) -> u64 {
        let machine = self.machine();
        // Unknown guest memory is no file: as for any unmapped address, there is an error each time.
        if machine.image(image).location() == Err(&Missing::Guest) {
            return u64::MAX;
        }
        let tells_machine = |id: &u32| {
            let earlier = machine.image(ImageId(*id));
            !earlier.is_kernel() && (earlier.name() == "[vdso]" || earlier.bytes().is_ok())
        };
        let first = (self.useless_images.load(Ordering::Relaxed)..image.0).find(tells_machine);
        self.useless_images.fetch_max(first.unwrap_or(image.0), Ordering::Relaxed);
        let knew_machine = first.is_some();
        if knew_machine && !machine.image(image).is_kernel() { 2 } else { 1 }
    }

    /// Fails if decoding could not read a file that it was promised, or has met trace that the chosen CoreSight
    /// back end does not cover.
    pub(crate) fn check_decoding(&self) -> Result<(), Error> {
        self.inputs().check()?;
        self.trace().and_then(Trace::refusal).map_or(Ok(()), |problem| Err(self.unusable(problem.clone())))
    }

    pub(crate) fn unusable(&self, problem: String) -> Error {
        Error::Unusable { path: self.name.clone(), problem }
    }
}
