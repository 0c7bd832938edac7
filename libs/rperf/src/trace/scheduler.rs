//! Decodes the chunks of all streams, ahead of need and earliest first.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rperf_flow::{BlockId, Decoded, Graph, Piece, Ticks, Totals};

use super::{Chunk, FrontEnd, Inheritance, Trace};
use crate::index::MachineCode;
use crate::input::Input;
use crate::request::Options;
use crate::workers::{Local, Task, Worker, Workers};

/// Half of those that have an id. Only then is a graph left to the chunks that use it, and a new one begun: the
/// workers' caches go with it. A block takes about 80 bytes.
const MOST_BLOCKS: usize = 1 << (BlockId::BITS - 1);
const LARGEST_CHUNK: u64 = 1 << 18;
const SMALLEST_CHUNK: u64 = 1 << 14;
/// Every stream holds a decoded chunk while they are merged, so chunks shrink to keep their sum near this.
const ALL_CHUNKS: u64 = 1 << 22;
/// Where most branches or calls give a sample or an event, both limits are lower by this.
const DENSITY: u64 = 4;
/// A smaller chunk may lack what a guess needs. Then there are streams enough to keep the workers busy without any.
const SMALLEST_GUESSED: u64 = 1 << 15;
/// The order of need is only estimated, so beyond the workers' window a chunk is decoded for each of so many streams.
const MOST_EXTRA_CHUNKS: usize = 16;
/// Finding a chunk's time reads trace in the serial step, so a few chunks share one.
const CHUNKS_OF_ONE_TIME: usize = 2;

/// The flow of one chunk.
pub(crate) struct Path {
    pub graph: Arc<Graph>,
    pub pieces: Vec<Piece>,
    /// Who has it in its cache.
    pub maker: Worker,
}

/// The decoded chunks of a trace.
pub(crate) trait Paths {
    /// The next chunk of a stream.
    fn next_of(&mut self, stream: usize) -> Option<Path>;

    /// Decodes what is left, and tells the totals of all chunks.
    fn finish(&mut self) -> Totals;
}

/// A [`FrontEnd`] without its types.
pub(crate) trait AnyFrontEnd: std::any::Any + Debug + Send + Sync {
    fn paths<'a, 's>(&'s self, job: Job<'s>, workers: Workers<'a, 's>) -> Box<dyn Paths + 'a>;
}

/// What to decode.
#[derive(Clone, Copy)]
pub(crate) struct Job<'s> {
    input: &'s Input,
    code: &'s MachineCode,
    trace: &'s Trace,
    /// About how many bytes are done.
    progress: &'s AtomicU64,
    options: &'s Options,
    chunk_size: u64,
    /// What the samples inherit; `None` if there are to be none, and the trace is only counted.
    samples: Option<Inheritance>,
}

impl<'s> Job<'s> {
    pub(crate) fn new(
        input: &'s Input,
        code: &'s MachineCode,
        trace: &'s Trace,
        progress: &'s AtomicU64,
        options: &'s Options,
        samples: Option<Inheritance>,
    ) -> Self {
        let held = |size: u64| trace.streams.iter().map(|stream| stream.bytes().min(size)).sum::<u64>();
        let mut usual = LARGEST_CHUNK;
        let share = if options.is_sparse() && !options.replays { 1 } else { DENSITY };
        while samples.is_some() && usual > SMALLEST_CHUNK / share && held(usual) > ALL_CHUNKS / share {
            usual /= 2;
        }
        progress.store(0, Ordering::Relaxed);
        Self {
            input,
            code,
            trace,
            progress,
            options,
            chunk_size: options.chunk_bytes.map_or(usual, |size| size.get() as u64),
            samples,
        }
    }

    fn guesses(self) -> bool {
        self.chunk_size >= SMALLEST_GUESSED || self.options.chunk_bytes.is_some()
    }

    fn chunk(self, stream_index: usize, index: usize) -> Chunk<'s> {
        let stream = &self.trace.streams[stream_index];
        Chunk { input: self.input, code: self.code, stream, stream_index, index, size: self.chunk_size }
    }
}

/// A chunk, decoded from a state that is true unless there is a `guess`.
struct Attempt<F: FrontEnd> {
    guess: Option<F::Guess>,
    end: F::State,
    graph: Arc<Graph>,
    decoded: Decoded,
    maker: Worker,
}

struct Lane<'s, F: FrontEnd> {
    count: usize,
    started: usize,
    /// About when the next chunk starts.
    time: Ticks,
    /// The state before the chunk with this index, unless a task has taken it.
    state: Option<(usize, F::State)>,
    /// Each with its chunk's index. Chunks that are filtered out have none.
    tasks: VecDeque<(usize, Task<'s, Option<Attempt<F>>>)>,
    totals: Totals,
}

struct Scheduler<'a, 's, F: FrontEnd> {
    front_end: &'s F,
    job: Job<'s>,
    workers: Workers<'a, 's>,
    decoders: Arc<Local<(Arc<Graph>, F::Decoder)>>,
    graph: Arc<Graph>,
    lanes: Vec<Lane<'s, F>>,
    /// Time, stream and index of each stream's next chunk. An entry is stale if need has started that chunk.
    upcoming: BinaryHeap<Reverse<(Ticks, usize, usize)>>,
    under_way: usize,
}

impl<F: FrontEnd> AnyFrontEnd for F {
    fn paths<'a, 's>(&'s self, mut job: Job<'s>, workers: Workers<'a, 's>) -> Box<dyn Paths + 'a> {
        if job.samples.is_some() && job.options.chunk_bytes.is_none() {
            job.chunk_size = job.chunk_size.min(self.path_chunk_size());
        }
        let lane = |stream| Lane::<F> {
            count: self.chunk_count(job.chunk(stream, 0)),
            started: 0,
            time: 0,
            state: Some((0, self.initial_state())),
            tasks: VecDeque::new(),
            totals: Totals::default(),
        };
        let mut scheduler = Scheduler {
            front_end: self,
            job,
            workers,
            decoders: Arc::new(workers.local()),
            graph: Arc::default(),
            lanes: (0..job.trace.streams.len()).map(lane).collect(),
            upcoming: (0..job.trace.streams.len()).map(|stream| Reverse((0, stream, 0))).collect(),
            under_way: 0,
        };
        scheduler.look_ahead();
        Box::new(scheduler)
    }
}

impl<'s, F: FrontEnd> Scheduler<'_, 's, F> {
    /// Decodes a chunk from `state` or, without one, from a guess.
    fn spawn(&mut self, chunk: Chunk<'s>, state: Option<F::State>) -> Task<'s, Option<Attempt<F>>> {
        if self.graph.block_count() > MOST_BLOCKS {
            self.graph = Arc::default();
        }
        let (front_end, keeps_path) = (self.front_end, self.job.samples.is_some());
        let options = self.job.options;
        let (decoders, graph) = (Arc::clone(&self.decoders), Arc::clone(&self.graph));
        self.workers.spawn(move || {
            let mut mine = decoders.mine();
            mine.take_if(|(known, _)| !Arc::ptr_eq(known, &graph));
            let (_, decoder) = mine.get_or_insert_with(|| {
                (Arc::clone(&graph), front_end.decoder(&chunk.code.machine, options, Arc::clone(&graph)))
            });
            let (guess, mut state) = match state {
                Some(state) => (None, state),
                None => front_end.guess(decoder, chunk).map(|(guess, state)| (Some(guess), state))?,
            };
            let decoded = front_end.decode(decoder, chunk, &mut state, keeps_path);
            Some(Attempt { guess, end: state, graph, decoded, maker: Worker::current() })
        })
    }

    /// Whether the filter wants nothing of these chunks of a stream.
    fn is_filtered_out(&self, stream: usize, chunks: Range<usize>) -> bool {
        let (Some(inheritance), filter) = (self.job.samples, &self.job.options.filter) else { return false };
        let (first, count) = (self.job.chunk(stream, chunks.start), self.lanes[stream].count);
        let span = |index| self.front_end.time_span(Chunk { index, ..first });
        let excludes = || {
            let span = *span(chunks.start)?.start()..=*span(chunks.end - 1)?.end();
            (!span.is_empty()).then(|| {
                filter.excludes(&first.code.machine, self.job.trace, first.stream, span, inheritance)
            })
        };
        // The next chunk must be able to start without these.
        filter.excludes_stream(first.stream, inheritance)
            || (filter.may_exclude_chunks()
                && excludes() == Some(true)
                && (chunks.end == count || span(chunks.end).is_some()))
    }

    /// The first chunk from `index` on that the filter may want. It takes ever longer strides, as each look at a
    /// chunk's time reads trace.
    fn first_wanted(&self, stream: usize, mut index: usize) -> Option<usize> {
        let (count, mut stride) = (self.lanes[stream].count, 1);
        while index < count {
            let end = count.min(index + stride);
            match (self.is_filtered_out(stream, index..end), stride) {
                (true, _) => (index, stride) = (end, 2 * stride),
                (false, 1) => return Some(index),
                (false, _) => stride = 1,
            }
        }
        None
    }

    fn count_progress(&self, stream: usize, chunks: usize) {
        let share = self.job.trace.streams[stream].bytes() / self.lanes[stream].count.max(1) as u64;
        self.job.progress.fetch_add(share * chunks as u64, Ordering::Relaxed);
    }

    /// Starts the next chunk of a stream, if it has one.
    fn start(&mut self, stream: usize) {
        let Lane { started, count, .. } = self.lanes[stream];
        let index = self.first_wanted(stream, started);
        self.count_progress(stream, index.unwrap_or(count) - started);
        let lane = &mut self.lanes[stream];
        lane.started = index.map_or(count, |index| index + 1);
        let Some(index) = index else { return };
        let state = lane.state.take_if(|(next, _)| *next == index).map(|(_, state)| state);
        let task = self.spawn(self.job.chunk(stream, index), state);
        self.lanes[stream].tasks.push_back((index, task));
        self.under_way += 1;
        if index + 1 < count && self.workers.window() > 0 && self.job.guesses() {
            // Counting takes the streams one after the other. A merge first needs the start of each.
            if self.job.samples.is_some() && (index.is_multiple_of(CHUNKS_OF_ONE_TIME) || index > started) {
                self.lanes[stream].time = self.front_end.start_time(self.job.chunk(stream, index + 1)).max(1);
            }
            self.upcoming.push(Reverse((self.lanes[stream].time, stream, index + 1)));
        }
    }

    fn look_ahead(&mut self) {
        let window = self.workers.window();
        while window > 0
            && self.under_way < window + self.lanes.len().min(MOST_EXTRA_CHUNKS)
            && let Some(Reverse((_, stream, index))) = self.upcoming.pop()
        {
            if self.lanes[stream].started == index {
                self.start(stream);
            }
        }
    }
}

impl<F: FrontEnd> Paths for Scheduler<'_, '_, F> {
    fn next_of(&mut self, stream: usize) -> Option<Path> {
        if self.lanes[stream].tasks.is_empty() {
            self.start(stream);
        }
        self.look_ahead();
        let lane = &mut self.lanes[stream];
        let (index, task) = lane.tasks.pop_front()?;
        let (attempt, truth) =
            (task.wait(), lane.state.take().filter(|&(next, _)| next == index).map(|(_, state)| state));
        let is_sound = |attempt: &Attempt<F>| {
            attempt
                .guess
                .as_ref()
                .zip(truth.as_ref())
                .is_none_or(|(guess, truth)| self.front_end.was_right(guess, truth))
        };
        let attempt = match attempt.filter(is_sound) {
            Some(attempt) => attempt,
            None => self.spawn(self.job.chunk(stream, index), truth).wait()?,
        };
        let lane = &mut self.lanes[stream];
        lane.state = Some((index + 1, attempt.end));
        lane.totals.add(&attempt.decoded.totals);
        if index + 1 == lane.count {
            self.job.chunk(stream, index).release_rest();
        } else if !self.job.guesses() && self.workers.window() > 0 {
            // The merge asks for the next path while it still has the last piece of this one.
            let time = attempt.decoded.pieces.last().map_or(0, |piece| piece.start.time);
            self.upcoming.push(Reverse((time, stream, index + 1)));
        }
        self.under_way -= 1;
        self.count_progress(stream, 1);
        self.look_ahead();
        Some(Path { graph: attempt.graph, pieces: attempt.decoded.pieces, maker: attempt.maker })
    }

    fn finish(&mut self) -> Totals {
        let mut totals = self.job.trace.dropped.clone();
        for stream in 0..self.lanes.len() {
            while self.next_of(stream).is_some() {}
            totals.add(&self.lanes[stream].totals);
        }
        totals
    }
}
