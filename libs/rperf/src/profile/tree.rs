//! The call stacks of all threads, as a tree.

use rustc_hash::FxHashMap;

use super::functions::Functions;
use super::{Function, NamedThread};

const RECENT_BITS: u32 = 16;

/// Each call stack that a thread had.
///
/// A stack holds the functions of the calls that were open, and then the one that ran. The rules are those of
/// callchains, but the frames that `longjmp` or an exception has left go at once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallTree<'r> {
    /// The stacks. A parent comes before its children.
    pub nodes: Vec<Node>,
    /// The functions that they name.
    pub functions: Vec<Function<'r>>,
    /// The threads that they name.
    pub runners: Vec<NamedThread<'r>>,
}

/// One call stack of one thread. Its weights leave out those of its children.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Node {
    /// An index into [`CallTree::runners`].
    pub runner: usize,
    /// The index of the node of its caller, if the trace shows one.
    pub parent: Option<usize>,
    /// An index into [`CallTree::functions`]: the function that ran.
    pub function: usize,
    /// How many instructions ran. Those of all nodes add up to those of the [totals](crate::flow::Totals).
    pub instructions: u64,
    /// How long they took, while they were traced. The time between two readings of the trace's clock is spread
    /// evenly over the instructions between them, within each [chunk](crate::Options::chunk_bytes).
    pub nanoseconds: u64,
    /// How often the function was entered: by a call, or from another function at its first instruction.
    pub calls: u64,
}

/// A node in the making, or the root of a thread's nodes.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
pub(super) struct Branching {
    pub parent: u32,
    pub function: u32,
    pub instructions: u64,
    pub nanoseconds: u64,
    pub calls: u64,
}

/// A node, with what finds its children without a look at it.
#[derive(Clone, Copy)]
pub(super) struct Position {
    /// The node above its function. With a third field, a position would not stay in registers.
    packed: u64,
    /// Of all the functions of its stack.
    hash: u32,
}

impl Position {
    #[inline]
    fn new(node: u32, function: u32, hash: u32) -> Self {
        Self { packed: u64::from(node) << 32 | u64::from(function), hash }
    }

    #[inline]
    pub(super) fn node(self) -> u32 {
        (self.packed >> 32) as u32
    }

    #[inline]
    pub(super) fn function(self) -> u32 {
        self.packed as u32
    }

    #[inline]
    fn key_and_hash(self, function: u32) -> (u64, u32) {
        let hash = (self.hash.rotate_left(13) ^ function).wrapping_add(1).wrapping_mul(0x9e37_79b9);
        (u64::from(self.node()) << 32 | u64::from(function), hash)
    }
}

/// A recent answer of `Tree::children`.
#[derive(Clone, Copy, Default)]
#[repr(align(16))]
struct Recent {
    key: u64,
    node: u32,
}

impl Recent {
    #[inline]
    fn index(hash: u32) -> usize {
        (hash >> (32 - RECENT_BITS)) as usize
    }
}

/// A tree that cannot grow, in a form that a loop can keep in registers.
pub(super) struct TreeView<'a> {
    pub nodes: &'a mut [Branching],
    recent: &'a [Recent; 1 << RECENT_BITS],
}

impl TreeView<'_> {
    /// A child that was asked for not long ago.
    #[inline(always)]
    pub(super) fn descend(&self, parent: Position, function: u32) -> Option<Position> {
        let (key, hash) = parent.key_and_hash(function);
        let recent = &self.recent[Recent::index(hash)];
        (recent.key == key).then_some(Position::new(recent.node, function, hash))
    }
}

#[derive(Default)]
pub(super) struct Tree<'r> {
    pub nodes: Vec<Branching>,
    /// For each node, how many functions its stack has.
    pub depths: Vec<u32>,
    hashes: Vec<u32>,
    /// By the hash of the child. That is known before any slot has been read, so the reads of many calls overlap.
    recent: Vec<Recent>,
    /// By the parent, in the high half, and the function.
    children: FxHashMap<u64, u32>,
    roots: FxHashMap<NamedThread<'r>, u32>,
}

impl<'r> Tree<'r> {
    /// The parent and the function of a root.
    pub(super) const NONE: u32 = u32::MAX;

    pub(super) fn root(&mut self, runner: NamedThread<'r>) -> u32 {
        self.recent.resize(1 << RECENT_BITS, Recent { key: u64::MAX, node: 0 });
        *self.roots.entry(runner).or_insert_with(|| {
            self.nodes.push(Branching { parent: Self::NONE, function: Self::NONE, ..Branching::default() });
            self.depths.push(0);
            self.hashes.push(self.nodes.len() as u32);
            self.nodes.len() as u32 - 1
        })
    }

    #[inline]
    pub(super) fn node(&mut self, node: u32) -> &mut Branching {
        &mut self.nodes[node as usize]
    }

    pub(super) fn position(&self, node: u32) -> Position {
        Position::new(node, self.nodes[node as usize].function, self.hashes[node as usize])
    }

    pub(super) fn child(&mut self, parent: u32, function: u32) -> u32 {
        self.descend(self.position(parent), function).node()
    }

    #[cold]
    pub(super) fn descend(&mut self, parent: Position, function: u32) -> Position {
        self.view().descend(parent, function).unwrap_or_else(|| {
            let (key, hash) = parent.key_and_hash(function);
            let node = self.find_or_add(key, parent.node(), function, hash);
            self.recent[Recent::index(hash)] = Recent { key, node };
            Position::new(node, function, hash)
        })
    }

    /// It must have a root.
    #[inline]
    pub(super) fn view(&mut self) -> TreeView<'_> {
        TreeView {
            nodes: &mut self.nodes,
            recent: self.recent[..].try_into().expect("a root gives it its size"),
        }
    }

    fn find_or_add(&mut self, key: u64, parent: u32, function: u32, hash: u32) -> u32 {
        *self.children.entry(key).or_insert_with(|| {
            self.nodes.push(Branching { parent, function, ..Branching::default() });
            self.depths.push(self.depths[parent as usize] + 1);
            self.hashes.push(hash);
            self.nodes.len() as u32 - 1
        })
    }

    pub(super) fn finish(self, functions: &Functions<'r>) -> CallTree<'r> {
        let roots: FxHashMap<_, _> = self.roots.into_iter().map(|(runner, root)| (root, runner)).collect();
        let (mut tree, mut function_indexes) = (CallTree::default(), FxHashMap::default());
        // For each node so far, its runner and its own index, which a root has not.
        let mut places: Vec<(usize, Option<usize>)> = Vec::with_capacity(self.nodes.len());
        for (Branching { parent, function, instructions, nanoseconds, calls }, number) in
            self.nodes.into_iter().zip(0..)
        {
            if parent == Self::NONE {
                places.push((tree.runners.len(), None));
                tree.runners.push(roots[&number]);
                continue;
            }
            let function = *function_indexes.entry(function).or_insert_with(|| {
                tree.functions.push(functions.get(function));
                tree.functions.len() - 1
            });
            let (runner, parent) = places[parent as usize];
            places.push((runner, Some(tree.nodes.len())));
            tree.nodes.push(Node { runner, parent, function, instructions, nanoseconds, calls });
        }
        tree
    }
}
