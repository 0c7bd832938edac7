//! Follows plain calls, returns and jumps, without the rules that a call stack has for all else.

use rperf_flow::Address;
use rperf_thread_stack::CallStack;

use super::moves::Move;
use super::stopwatch::Stopwatch;
use super::tree::{Branching, Position, Tree};

/// The stack at the moment of a call that is still open.
#[derive(Clone, Copy)]
pub(super) struct Caller {
    pub position: Position,
    pub return_to: Address,
}

/// How far a track has come in a turn.
#[derive(Clone)]
pub(super) struct Progress<'a> {
    /// The instructions that have been given to a node.
    pub done: u64,
    pub time: u64,
    /// `None` if the track's time counts instructions.
    pub watch: Option<Stopwatch<'a>>,
}

impl Progress<'_> {
    /// Gives a node what has run up to the instruction whose number has the low bits `after`.
    #[inline(always)]
    pub(super) fn run_to(&mut self, node: &mut Branching, after: u32) {
        let instructions = u64::from(after.wrapping_sub(self.done as u32));
        node.instructions += instructions;
        self.done += instructions;
        if let Some(watch) = &mut self.watch {
            let now = watch.time_after(self.done).max(self.time);
            node.nanoseconds = node.nanoseconds.saturating_add(now - self.time);
            self.time = now;
        } else {
            self.time += instructions;
        }
    }
}

/// Takes `moves` up to the first that needs more than the calls made here, and tells how many that were.
///
/// `has_caller` says whether the newest of `callers` is known to be that of `here`.
#[inline(never)]
pub(super) fn sprint(
    moves: &[Move],
    tree: &mut Tree<'_>,
    stack: (&mut Position, &mut Vec<Caller>, bool),
    progress: &mut Progress<'_>,
) -> usize {
    if progress.watch.is_some() {
        let mut own = progress.clone();
        let taken = run(moves, tree, stack, |node, after| own.run_to(node, after));
        *progress = own;
        return taken;
    }
    let mut own = Progress { watch: None, ..*progress };
    let taken = run(moves, tree, stack, |node, after| own.run_to(node, after));
    *progress = own;
    taken
}

/// There is a copy for each way to `weigh`, so that the one without times has registers to spare.
#[inline(always)]
fn run(
    moves: &[Move],
    tree: &mut Tree<'_>,
    (here, all_callers, has_caller): (&mut Position, &mut Vec<Caller>, bool),
    mut weigh: impl FnMut(&mut Branching, u32),
) -> usize {
    let (mut callers, mut position, mut rest) = (std::mem::take(all_callers), *here, moves);
    let (floor, mut view) = (callers.len(), tree.view());
    while let [step, later @ ..] = rest {
        let (is_plain, to) = (step.is_call_or_return(), step.to());
        let next = if step.enters() {
            let parent = if is_plain && callers.len() < CallStack::MAX_DEPTH {
                callers.push(Caller { position, return_to: step.address });
                position
            } else if let Some(caller) =
                callers.last().filter(|_| !is_plain && (has_caller || callers.len() > floor))
            {
                caller.position
            } else {
                break;
            };
            let callee = match view.descend(parent, to.function) {
                Some(callee) => callee,
                None => {
                    let callee = tree.descend(parent, to.function);
                    view = tree.view();
                    callee
                }
            };
            view.nodes[callee.node() as usize].calls += u64::from(is_plain | to.is_start);
            callee
        } else if is_plain
            && callers.len() > floor
            && let Some(caller) = callers.pop_if(|caller| {
                caller.return_to == step.address && caller.position.function() == to.function
            })
        {
            caller.position
        } else {
            break;
        };
        weigh(&mut view.nodes[position.node() as usize], step.after());
        (position, rest) = (next, later);
    }
    (*here, *all_callers) = (position, callers);
    moves.len() - rest.len()
}
