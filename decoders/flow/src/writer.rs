//! Collects what a decoder finds: always its totals, and its path if that is wanted.
//!
//! The totals are the same either way. A piece may be cut between any two steps.

use std::mem;

use crate::{
    Address, Block, BlockId, BlockRef, Datum, Event, Loss, PathEvent, Piece, Span, StartState, Step, Summary,
    Ticks, Timestamp, Totals, TraceOffset, Transfer,
};

/// Spare capacity for the steps that a decoder writes before it sees that the piece is full.
const SLACK: usize = 64;

/// The result of decoding a stretch of trace.
#[derive(Clone, Debug, Default)]
pub struct Decoded {
    /// Its path; empty if only totals were asked for.
    pub pieces: Vec<Piece>,
    /// Its counts.
    pub totals: Totals,
}

impl Decoded {
    /// Notes where in its stream the path starts.
    pub fn starts_at(&mut self, offset: TraceOffset) {
        self.pieces.iter_mut().take(1).for_each(|first| first.offset = Some(offset));
    }
}

/// What a decoder writes to.
#[derive(Debug)]
pub struct PathWriter {
    keeps_path: bool,
    piece_length: usize,
    /// The open piece. A decoder's fast path appends steps and timestamps itself, and then calls [`Self::count`].
    pub piece: Piece,
    /// The counts so far.
    pub totals: Totals,
    pieces: Vec<Piece>,
}

impl PathWriter {
    /// By default, a piece is [full](Self::is_full) once its steps, timestamps or events number this many.
    pub const PIECE_LENGTH: usize = 1024;

    /// Starts at `start`. Unless it `keeps_path`, it only counts.
    pub fn new(keeps_path: bool, start: StartState) -> Self {
        let piece = Piece { start, ..Piece::default() };
        Self {
            keeps_path,
            piece_length: Self::PIECE_LENGTH,
            piece,
            totals: Totals::default(),
            pieces: Vec::new(),
        }
    }

    /// Makes pieces of `length` steps or timestamps. Long ones suit a reader that skips most steps.
    #[must_use]
    pub fn with_piece_length(self, length: usize) -> Self {
        Self { piece_length: length.max(1), ..self }
    }

    /// Gives the open piece, which must not be [full](Self::is_full), spare capacity for steps and timestamps.
    pub fn make_room(&mut self) {
        fn grow<T>(items: &mut Vec<T>, most: usize) {
            if items.len() == items.capacity() {
                items.reserve_exact((7 * items.len()).min(most.saturating_sub(items.len())).max(SLACK));
            }
        }
        grow(&mut self.piece.steps, self.piece_length + SLACK);
        grow(&mut self.piece.timestamps, self.piece_length + SLACK);
    }

    /// Whether steps, timestamps and events are wanted.
    #[inline]
    pub fn keeps_path(&self) -> bool {
        self.keeps_path
    }

    /// Counts instructions and taken branches that were written as steps.
    #[inline]
    pub fn count(&mut self, instructions: u64, branches: u64) {
        self.totals.instructions += instructions;
        self.totals.taken_branches += branches;
        self.piece.instructions += instructions;
        self.piece.branches += branches;
    }

    /// The first `count` instructions of `block` ran, and none of them branched.
    pub fn run(&mut self, start: BlockRef, block: &Block, count: u8) {
        if count > 0 {
            self.step(Step {
                start,
                instructions: count.into(),
                summary: Summary::of_part(block),
                ..Step::default()
            });
        }
    }

    /// All of `block` ran. It must not end with a call or a return: see [`Self::call`], and [`Event::Branch`].
    pub fn block(&mut self, start: BlockRef, block: &Block, is_taken: bool) {
        debug_assert!(!block.transfer.is_call() && block.transfer != Transfer::Return);
        self.step(Step {
            start,
            open_call: BlockId::NONE,
            instructions: block.count.into(),
            outcomes: 2 | u8::from(is_taken),
            summary: Summary::default().with(block, is_taken, false),
        });
    }

    /// All of `block` ran, and its call will come back to the block `return_to` of the same mapping.
    pub fn call(&mut self, start: BlockRef, block: &Block, return_to: BlockId) {
        let summary = Summary::default().with(block, true, false);
        self.step(Step {
            start,
            open_call: return_to,
            instructions: block.count.into(),
            outcomes: 1,
            summary,
        });
    }

    fn step(&mut self, step: Step) {
        self.count(step.instructions.into(), step.summary.branches().into());
        if self.keeps_path {
            self.piece.steps.push(step);
        }
    }

    /// The clock was read.
    #[inline]
    pub fn timestamp(&mut self, clock: Ticks) {
        if self.keeps_path {
            let timestamp = Timestamp { steps: self.piece.steps.len() as u32, clock };
            let timestamps = &mut self.piece.timestamps;
            let before_event = self.piece.events.last().map_or(0, |event| event.timestamps as usize);
            // Nothing can see a reading that another follows at once, and an idle CPU makes millions.
            if timestamps.len() > before_event
                && timestamps.last().is_some_and(|last| last.steps == timestamp.steps)
            {
                timestamps.pop();
            }
            timestamps.push(timestamp);
        }
    }

    /// `event` happened at `time`, after the flow had `reached` an address. `offset` is its place in the trace.
    pub fn event(&mut self, reached: Address, time: Ticks, offset: TraceOffset, event: Event) {
        match event {
            Event::Branch(branch) if branch.length > 0 => {
                self.count(1, 0);
                self.totals.taken_branches += u64::from(branch.flags.is_ordinary());
            }
            Event::Instruction(_) => self.count(1, 0),
            Event::Gap { fault, address, has_instruction } => {
                self.piece.instructions += u64::from(has_instruction);
                self.totals
                    .lose(fault, Loss { gaps: 1, bytes: 0, first_address: address, first_offset: offset });
            }
            _ => {}
        }
        if self.keeps_path {
            let (steps, timestamps) = (self.piece.steps.len() as u32, self.piece.timestamps.len() as u32);
            self.piece.events.push(PathEvent { steps, timestamps, reached, time, offset, kind: event });
        }
    }

    /// Keeps the data of a notice that is about to be written.
    pub fn store(&mut self, data: &[Datum]) -> Span {
        if self.keeps_path { Span::store(data, &mut self.piece.data) } else { Span::default() }
    }

    /// Whether it is time to [`Self::cut`].
    #[inline]
    pub fn is_full(&self) -> bool {
        let Piece { steps, timestamps, events, .. } = &self.piece;
        steps.len().max(timestamps.len()) >= self.piece_length || events.len() >= Self::PIECE_LENGTH
    }

    /// Ends the open piece, whose last step `reached` an address, and starts the next at `start`.
    pub fn cut(&mut self, reached: Address, start: StartState) {
        // The next piece will be much like this one.
        let room = |length: usize| (length + length / 4).min(self.piece_length + SLACK);
        let steps = Vec::with_capacity(room(self.piece.steps.len()));
        let timestamps = Vec::with_capacity(room(self.piece.timestamps.len()));
        let full = mem::replace(&mut self.piece, Piece { start, steps, timestamps, ..Piece::default() });
        self.pieces.push(Piece { end: reached, ..full });
    }

    /// Ends the path, whose last step `reached` an address.
    pub fn finish(mut self, reached: Address) -> Decoded {
        if self.keeps_path {
            self.pieces.push(Piece { end: reached, ..self.piece });
        }
        Decoded { pieces: self.pieces, totals: self.totals }
    }
}
