//! Follows plain calls, returns and jumps, without the rules that a call stack has for all else.

use rperf_flow::Address;
use rperf_thread_stack::CallStack;

use super::moves::{Kind, Move};
use super::stopwatch::Stopwatch;
use super::tree::{Position, Tree};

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
    pub(super) fn run_to(&mut self, tree: &mut Tree<'_>, node: u32, after: u32) {
        let (node, instructions) = (tree.node(node), u64::from(after.wrapping_sub(self.done as u32)));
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
    (here, callers, has_caller): (&mut Position, &mut Vec<Caller>, bool),
    progress: &mut Progress<'_>,
) -> usize {
    let (floor, mut position, mut taken) = (callers.len(), *here, 0);
    let mut own = progress.clone();
    for step in moves {
        let (kind, to) = (step.kind(), step.to());
        let next = if kind == Kind::Call && callers.len() < CallStack::MAX_DEPTH {
            callers.push(Caller { position, return_to: step.address });
            let callee = tree.descend(position, to.function);
            tree.node(callee.node).calls += 1;
            callee
        } else if kind == Kind::Return
            && callers.len() > floor
            && let Some(caller) = callers
                .pop_if(|caller| caller.return_to == step.address && caller.position.function == to.function)
        {
            caller.position
        } else if kind == Kind::Jump
            && (has_caller || callers.len() > floor)
            && let Some(caller) = callers.last()
        {
            let callee = tree.descend(caller.position, to.function);
            tree.node(callee.node).calls += u64::from(to.is_start);
            callee
        } else {
            break;
        };
        own.run_to(tree, position.node, step.after);
        (position, taken) = (next, taken + 1);
    }
    (*here, *progress) = (position, own);
    taken
}
