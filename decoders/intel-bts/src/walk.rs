//! Walks straight through the code, as the CPU did between two records.

use rperf_flow::{
    Address, Block, BlockCache, BlockId, BlockRef, BranchFlags, Edge, Fault, Graph, Step, Transfer, View,
};

use crate::Window;

/// No real code runs this many bytes without a taken branch. It bounds the work for a damaged record.
const LONGEST_WALK: u64 = 1 << 20;
/// The outcomes of a step that has passed no conditional branch, and of one that has no room for another.
const NO_OUTCOMES: u8 = 1;
const FULL_OUTCOMES: u8 = 1 << 7;

/// The instruction at which a walk has arrived.
#[derive(Clone, Copy)]
pub(crate) struct Arrival<'a> {
    pub place: BlockRef,
    pub block: &'a Block,
    /// The start of the mapping.
    pub base: Address,
    /// Its number in the block.
    pub index: u8,
}

impl Arrival<'_> {
    /// The flags of its branch; empty for any other instruction.
    pub(crate) fn flags(&self) -> BranchFlags {
        if self.index + 1 == self.block.count { self.block.flags } else { BranchFlags::empty() }
    }

    pub(crate) fn length(&self) -> u8 {
        self.block.length(self.index)
    }

    /// Where its branch goes, or none if the code does not say.
    pub(crate) fn target(&self) -> Address {
        match self.block.transfer {
            Transfer::Conditional | Transfer::Jump | Transfer::Call => {
                self.block.target(self.base, Edge::Taken)
            }
            _ => Address::NONE,
        }
    }

    /// Whether it is a branch that can go to `to`.
    pub(crate) fn explains(&self, to: Address) -> bool {
        !self.flags().is_empty() && (self.target().is_none() || self.target() == to)
    }
}

pub(crate) struct Walk<'a> {
    graph: &'a Graph,
    cache: &'a mut BlockCache,
    window: Window<'a>,
    /// The whole blocks that the last walk has passed.
    pub steps: Vec<Step>,
    /// Whether the last step is linked to the block at which the walk has arrived.
    is_linked: bool,
}

impl<'a> Walk<'a> {
    pub(crate) fn new(graph: &'a Graph, cache: &'a mut BlockCache, window: Window<'a>) -> Self {
        Self { graph, cache, window, steps: Vec::new(), is_linked: false }
    }

    /// The instruction at `address`.
    pub(crate) fn locate(&mut self, address: Address) -> Result<Arrival<'a>, Fault> {
        let Window { code, context, set_of, .. } = self.window;
        let place = self.cache.get_or_locate(View::new(context.space, None), address, || {
            let map = code.find(context, address).ok_or(Fault::Unmapped)?;
            self.graph.locate(code, context, address, set_of(map))
        })?;
        self.enter(place, code.start(place.map))
    }

    fn enter(&self, place: BlockRef, base: Address) -> Result<Arrival<'a>, Fault> {
        let block = self.graph.block(place.block);
        if block.count == 0 {
            Err(Fault::Unreadable(place.map))
        } else {
            Ok(Arrival { place, block, base, index: 0 })
        }
    }

    /// Goes from `start` to the instruction at `end` without taking a branch. If it cannot, it leaves no steps.
    pub(crate) fn go(&mut self, start: Address, end: Address) -> Result<Arrival<'a>, Fault> {
        self.forget();
        self.pass_blocks(start, end).inspect_err(|_| self.forget())
    }

    pub(crate) fn forget(&mut self) {
        self.steps.clear();
        self.is_linked = false;
    }

    fn pass_blocks(&mut self, start: Address, end: Address) -> Result<Arrival<'a>, Fault> {
        let mut here = self.locate(start)?;
        loop {
            let Arrival { place, block, base, .. } = here;
            if let Some(index) = block.index_of(base, end) {
                return Ok(Arrival { index, ..here });
            }
            let next = block.target(base, Edge::Next);
            if end.since(next) > LONGEST_WALK || !may_pass(block) {
                return Err(Fault::Mismatch);
            }
            self.add(place, block, false);
            let linked = self.graph.follow(self.window.code, place.map, block, Edge::Next);
            self.is_linked = linked.is_some();
            here = match linked {
                Some(block) => self.enter(BlockRef { block, ..place }, base)?,
                None => self.locate(next)?,
            };
        }
    }

    /// Adds the block of `arrival` with its branch taken. False, with nothing changed, if no step can hold that.
    pub(crate) fn add_taken(&mut self, &Arrival { place, block, .. }: &Arrival<'a>) -> bool {
        let open_call = match block.transfer {
            Transfer::Far => None,
            transfer if transfer.is_call() => {
                self.graph.follow(self.window.code, place.map, block, Edge::Next)
            }
            _ => Some(BlockId::NONE),
        };
        open_call.map(|open_call| self.add(place, block, true).open_call = open_call).is_some()
    }

    fn add(&mut self, place: BlockRef, block: &Block, is_taken: bool) -> &mut Step {
        // A step without a taken branch passes any number of others. One with it needs an outcome for each
        // conditional branch, and cannot pass a system call.
        let has_room = |step: &Step| {
            step.instructions.checked_add(block.count.into()).is_some()
                && (!is_taken || (step.outcomes < FULL_OUTCOMES && !step.summary.has_call_or_return()))
        };
        if !(self.is_linked && self.steps.last().is_some_and(has_room)) {
            self.steps.push(Step { start: place, outcomes: NO_OUTCOMES, ..Step::default() });
        }
        let last = self.steps.len() - 1;
        let step = &mut self.steps[last];
        step.instructions += u16::from(block.count);
        step.summary = step.summary.with(block, is_taken, block.transfer == Transfer::Return);
        if block.transfer == Transfer::Conditional && step.outcomes < FULL_OUTCOMES {
            step.outcomes = step.outcomes << 1 | u8::from(is_taken);
        }
        step
    }
}

/// Whether the flow can go on after `block` without a record. A trace of user space has none for a system call.
fn may_pass(block: &Block) -> bool {
    matches!(block.transfer, Transfer::None | Transfer::Conditional)
        || (block.flags.contains(BranchFlags::CALL)
            && block.flags.intersects(BranchFlags::SYSCALL | BranchFlags::INTERRUPT))
}
