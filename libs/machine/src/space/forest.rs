//! Sets of disjoint maps that share their memory with the sets they were copied from.
//!
//! Each set is a treap. A copy takes constant time, and a change then copies only the path to it, so
//! keeping every past state of every process costs O(log n) for each record.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use rperf_flow::{Address, MapId};

use crate::Map;

const NO_NODE: u32 = u32::MAX;

/// One set of maps in a [`Forest`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tree {
    root: u32,
    /// Nodes before this one may belong to other trees too, and must be copied to be changed.
    first_own_node: u32,
}

impl Tree {
    pub const EMPTY: Self = Self { root: NO_NODE, first_own_node: 0 };
}

#[derive(Clone, Copy, Debug)]
struct Node {
    /// That of its map, so that a search reads no map but the last.
    end: Address,
    map: MapId,
    priority: u32,
    left: u32,
    right: u32,
}

/// All maps, and the nodes of all trees.
#[derive(Debug, Default)]
pub(crate) struct Forest {
    maps: Vec<Map>,
    /// For each map, the map that it was cut from, or itself.
    origins: Vec<MapId>,
    nodes: Vec<Node>,
    /// Random, so that no input can unbalance a tree. No answer depends on a tree's shape.
    priorities: RandomState,
}

impl Forest {
    #[inline]
    pub fn maps(&self) -> &[Map] {
        &self.maps
    }

    pub fn map(&self, id: MapId) -> &Map {
        &self.maps[id.0 as usize]
    }

    /// The map that `id` was first inserted as. Origins are numbered in the order of insertion.
    pub fn origin(&self, id: MapId) -> MapId {
        self.origins[id.0 as usize]
    }

    pub fn next_id(&self) -> MapId {
        MapId(self.maps.len() as u32)
    }

    pub fn find(&self, tree: Tree, address: Address) -> Option<MapId> {
        self.first_ending_after(tree, address).filter(|&id| self.map(id).start <= address)
    }

    /// The lowest map that has an address in common with `start..end`.
    pub fn first_overlap(&self, tree: Tree, start: Address, end: Address) -> Option<&Map> {
        self.first_ending_after(tree, start).map(|id| self.map(id)).filter(|map| map.start < end)
    }

    fn first_ending_after(&self, tree: Tree, address: Address) -> Option<MapId> {
        let (mut at, mut found) = (tree.root, None);
        while let Some(node) = self.nodes.get(at as usize) {
            if node.end > address {
                (at, found) = (node.left, Some(node.map));
            } else {
                at = node.right;
            }
        }
        found
    }

    /// The addresses around `address` that lie in the same map, or the same gap, in each of `trees`.
    pub fn extent(&self, trees: &[Tree], address: Address) -> Range<Address> {
        let (mut start, mut end) = (Address(0), Address(u64::MAX));
        for tree in trees {
            let mut at = tree.root;
            while let Some(node) = self.nodes.get(at as usize) {
                for edge in [self.map(node.map).start, node.end] {
                    if edge <= address { start = start.max(edge) } else { end = end.min(edge) }
                }
                at = if node.end > address { node.left } else { node.right };
            }
        }
        start..end
    }

    /// A copy of `tree`. Changes to either leave the other as it is.
    pub fn copy(&self, tree: &mut Tree) -> Tree {
        tree.first_own_node = self.nodes.len() as u32;
        *tree
    }

    /// Adds `map` in place of whatever it covers. What is left of a partly covered map gets a new id.
    pub fn insert(&mut self, tree: &mut Tree, map: Map) -> MapId {
        let id = self.next_id();
        let leaf = self.leaf(map, id);
        self.replace(tree, map.start..map.end, leaf);
        id
    }

    /// Leaves nothing mapped in `range`.
    pub fn remove(&mut self, tree: &mut Tree, range: Range<Address>) {
        if !range.is_empty() {
            self.replace(tree, range, NO_NODE);
        }
    }

    fn replace(&mut self, tree: &mut Tree, Range { start, end }: Range<Address>, mut middle: u32) {
        let own = tree.first_own_node;
        if let Some(old) = self.find(*tree, start)
            && let Some(head) = self.map(old).part(self.map(old).start, start)
        {
            let head = self.leaf(head, self.origin(old));
            middle = self.join(own, head, middle);
        }
        if let Some(old) = self.find(*tree, Address(end.0 - 1))
            && let Some(tail) = self.map(old).part(end, self.map(old).end)
        {
            let tail = self.leaf(tail, self.origin(old));
            middle = self.join(own, middle, tail);
        }
        let (below, rest) = self.split(own, tree.root, &|old| old.end <= start);
        let (_covered, above) = self.split(own, rest, &|old| old.start < end);
        let lower = self.join(own, below, middle);
        tree.root = self.join(own, lower, above);
    }

    fn leaf(&mut self, map: Map, origin: MapId) -> u32 {
        let id = self.next_id();
        self.maps.push(map);
        self.origins.push(origin);
        self.push(Node {
            end: map.end,
            map: id,
            priority: self.priorities.hash_one(id) as u32,
            left: NO_NODE,
            right: NO_NODE,
        })
    }

    fn push(&mut self, node: Node) -> u32 {
        self.nodes.push(node);
        self.nodes.len() as u32 - 1
    }

    /// Gives node `at` other children: in place if it is the tree's own, or else in a copy.
    fn relink(&mut self, first_own: u32, at: u32, left: u32, right: u32) -> u32 {
        let old = self.nodes[at as usize];
        let new = Node { left, right, ..old };
        if at < first_own && (left, right) != (old.left, old.right) {
            return self.push(new);
        }
        self.nodes[at as usize] = new;
        at
    }

    /// Parts a subtree into the maps that are `low` and the rest.
    fn split(&mut self, first_own: u32, at: u32, low: &impl Fn(&Map) -> bool) -> (u32, u32) {
        let Some(&node) = self.nodes.get(at as usize) else { return (NO_NODE, NO_NODE) };
        if low(self.map(node.map)) {
            let (lower, upper) = self.split(first_own, node.right, low);
            (self.relink(first_own, at, node.left, lower), upper)
        } else {
            let (lower, upper) = self.split(first_own, node.left, low);
            (lower, self.relink(first_own, at, upper, node.right))
        }
    }

    /// Joins two subtrees. All of `lower` must lie below all of `upper`.
    fn join(&mut self, first_own: u32, lower: u32, upper: u32) -> u32 {
        let Some(&low) = self.nodes.get(lower as usize) else { return upper };
        let Some(&high) = self.nodes.get(upper as usize) else { return lower };
        if low.priority > high.priority {
            let right = self.join(first_own, low.right, upper);
            self.relink(first_own, lower, low.left, right)
        } else {
            let left = self.join(first_own, lower, high.left);
            self.relink(first_own, upper, left, high.right)
        }
    }
}
