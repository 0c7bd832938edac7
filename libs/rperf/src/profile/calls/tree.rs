//! The call stacks of all threads, as a tree.

use rperf_flow::{Address, Context, DirectMapped};
use rperf_thread_stack::{Change, FunctionId, FunctionRef, Sink, TimelineEvent};
use rustc_hash::FxHashMap;

use crate::profile::thread::NamedThread;
use crate::recording::{Facts, Function, Recording};

/// Each call stack that a thread had.
///
/// A stack holds the functions of the calls that were open, and then the one that ran.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallTree<'r> {
    /// The stacks. A parent comes before its children.
    pub nodes: Vec<Node>,
    /// The functions that they name.
    pub functions: Vec<Function<'r>>,
    /// The threads that they name.
    pub threads: Vec<NamedThread<'r>>,
}

/// One call stack of one thread. Its weights leave out those of its children.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Node {
    /// An index into [`CallTree::threads`].
    pub thread: usize,
    /// The index of the node of its caller, if the trace shows one.
    pub parent: Option<usize>,
    /// An index into [`CallTree::functions`]: the function that ran.
    pub function: usize,
    /// How many instructions ran. Those of all nodes add up to those of the [totals](crate::flow::Totals).
    pub instructions: u64,
    /// How long they took, while they were traced. The time between two readings of the trace's clock is spread
    /// evenly over the instructions between them.
    pub nanoseconds: u64,
    /// How often the function was entered: by a call, or from another function at its first instruction.
    pub calls: u64,
}

const RECENT: usize = 1 << 16;
/// The parent of a thread's root.
const NONE: u32 = u32::MAX;

/// A node in the making, or the root of a thread's nodes.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Sums {
    parent: u32,
    function: FunctionId,
    instructions: u64,
    nanoseconds: u64,
    calls: u64,
}

/// A node, with what finds its children without a look at it.
#[derive(Clone, Copy)]
pub(super) struct Position {
    node: u32,
    /// Of all the functions of its stack.
    hash: u32,
}

/// The tree of the calls that one worker has replayed.
pub(super) struct TreeBuilder<'r> {
    recording: &'r Recording,
    facts: Facts<'r>,
    nodes: Vec<Sums>,
    /// By the parent, in the high half, and the function.
    children: FxHashMap<u64, u32>,
    /// Answers of `children` by the hash of the child. That is known before any slot has been read, so the reads
    /// of many calls overlap.
    recent: DirectMapped<(u64, u32), RECENT>,
    roots: FxHashMap<NamedThread<'r>, u32>,
    merges_threads: bool,
}

impl<'r> TreeBuilder<'r> {
    pub(super) fn new(recording: &'r Recording, merges_threads: bool) -> Self {
        // No child has the first node as its parent, so an empty slot matches none.
        let (nodes, (children, recent, roots)) =
            (vec![Sums { parent: NONE, ..Sums::default() }], Default::default());
        Self { recording, facts: Facts::new(recording), nodes, children, recent, roots, merges_threads }
    }

    fn root_of(&mut self, thread: NamedThread<'r>) -> u32 {
        *self.roots.entry(thread).or_insert_with(|| {
            self.nodes.push(Sums { parent: NONE, ..Sums::default() });
            self.nodes.len() as u32 - 1
        })
    }

    #[cold]
    fn child(&mut self, parent: u32, function: FunctionId) -> u32 {
        *self.children.entry(key(parent, function)).or_insert_with(|| {
            self.nodes.push(Sums { parent, function, ..Sums::default() });
            self.nodes.len() as u32 - 1
        })
    }

    pub(super) fn merge(mut self, other: Self) -> Self {
        let mut own = vec![0; other.nodes.len()];
        other.roots.into_iter().for_each(|(thread, root)| own[root as usize] = self.root_of(thread));
        for (index, new) in other.nodes.into_iter().enumerate().filter(|(_, node)| node.parent != NONE) {
            own[index] = self.child(own[new.parent as usize], new.function);
            let sums = &mut self.nodes[own[index] as usize];
            (sums.instructions, sums.calls) = (sums.instructions + new.instructions, sums.calls + new.calls);
            sums.nanoseconds = sums.nanoseconds.saturating_add(new.nanoseconds);
        }
        self
    }

    /// Puts the nodes in an order that does not depend on which worker met them.
    pub(super) fn finish(self) -> CallTree<'r> {
        let inner = || self.nodes.iter().zip(0..).filter(|(node, _)| node.parent != NONE);
        let mut indexes: FxHashMap<_, usize> = inner().map(|(node, _)| (node.function, 0)).collect();
        let mut functions: Vec<_> = indexes.keys().map(|&id| (self.recording.function(id), id)).collect();
        functions.sort_unstable_by_key(|(function, _)| {
            (function.image.map(|image| image.0), function.offset, function.name)
        });
        indexes.extend(functions.iter().enumerate().map(|(index, &(_, id))| (id, index)));
        let mut children: Vec<(u32, u32, u32)> =
            inner().map(|(node, number)| (node.parent, indexes[&node.function] as u32, number)).collect();
        children.sort_unstable();
        let mut firsts = vec![children.len(); self.nodes.len()];
        children.iter().enumerate().rev().for_each(|(index, child)| firsts[child.0 as usize] = index);
        let mut roots: Vec<_> =
            self.roots.into_iter().filter(|&(_, root)| firsts[root as usize] < children.len()).collect();
        roots.sort_unstable();
        let (mut nodes, mut pending) = (Vec::with_capacity(children.len()), Vec::new());
        for (thread, &(_, root)) in roots.iter().enumerate() {
            pending.push((root, None));
            while let Some((number, parent)) = pending.pop() {
                for &(_, function, child) in
                    children[firsts[number as usize]..].iter().take_while(|child| child.0 == number)
                {
                    let Sums { instructions, nanoseconds, calls, .. } = self.nodes[child as usize];
                    pending.push((child, Some(nodes.len())));
                    nodes.push(Node {
                        thread,
                        parent,
                        function: function as usize,
                        instructions,
                        nanoseconds,
                        calls,
                    });
                }
            }
        }
        let functions = functions.into_iter().map(|(function, _)| function).collect();
        CallTree { nodes, functions, threads: roots.into_iter().map(|(thread, _)| thread).collect() }
    }
}

#[inline]
fn key(parent: u32, function: FunctionId) -> u64 {
    u64::from(parent) << 32 | u64::from(function.0)
}

impl Sink for TreeBuilder<'_> {
    type Node = Position;

    fn function(&mut self, context: Context, address: Address) -> FunctionRef {
        self.facts.function(context, address)
    }

    fn inlined(&mut self, context: Context, address: Address, functions: &mut Vec<FunctionId>) {
        self.facts.inlined(context, address, functions)
    }

    fn root(&mut self, context: Context) -> Position {
        let mut named = NamedThread::of(self.recording, context);
        named.thread.take_if(|_| self.merges_threads);
        let node = self.root_of(named);
        Position { node, hash: node }
    }

    #[inline(always)]
    fn node(&mut self, parent: Position, function: FunctionId) -> Position {
        let hash = (parent.hash.rotate_left(13) ^ function.0).wrapping_add(1).wrapping_mul(0x9e37_79b9);
        let (slot, key) = ((hash >> (32 - RECENT.ilog2())) as usize, key(parent.node, function));
        if self.recent[slot].0 != key {
            self.recent[slot] = (key, self.child(parent.node, function));
        }
        Position { node: self.recent[slot].1, hash }
    }

    #[inline(always)]
    fn run(&mut self, position: Position, instructions: u32, nanoseconds: u64) {
        let sums = &mut self.nodes[position.node as usize];
        sums.instructions += u64::from(instructions);
        sums.nanoseconds = sums.nanoseconds.saturating_add(nanoseconds);
    }

    #[inline(always)]
    fn change(&mut self, position: Position, event: TimelineEvent) {
        if let Change::Enter { begin, .. } = event.change {
            self.nodes[position.node as usize].calls += u64::from(begin.is_call());
        }
    }
}
