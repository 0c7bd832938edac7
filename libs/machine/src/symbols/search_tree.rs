//! The textbook red-black tree, over the ranges of symbols.
//!
//! Where symbols nest or overlap, perf names the first one that a descent of such a tree meets, and
//! can miss them all. Only a tree that was built by the same steps gives the same answers.

const LEFT: usize = 0;
const RIGHT: usize = 1;
/// The black sentinel, which stands for every missing child and for the root's parent.
const NIL: u32 = 0;

/// A range of file offsets, and what is there.
#[derive(Debug, Default)]
pub(super) struct Entry<T> {
    pub start: u64,
    pub end: u64,
    pub value: T,
}

#[derive(Clone, Copy, Debug, Default)]
struct Links {
    parent: u32,
    children: [u32; 2],
    red: bool,
}

/// Entries in order of their start, then of insertion. An entry keeps its number for good.
#[derive(Debug)]
pub(super) struct SearchTree<T> {
    entries: Vec<Entry<T>>,
    links: Vec<Links>,
    root: u32,
}

impl<T: Default> Default for SearchTree<T> {
    fn default() -> Self {
        Self { entries: vec![Entry::default()], links: vec![Links::default()], root: NIL }
    }
}

impl<T> SearchTree<T> {
    pub fn is_empty(&self) -> bool {
        self.root == NIL
    }

    pub fn entry(&self, node: u32) -> &Entry<T> {
        &self.entries[node as usize]
    }

    pub fn entry_mut(&mut self, node: u32) -> &mut Entry<T> {
        &mut self.entries[node as usize]
    }

    /// The first entry on the way down that holds `offset`. An empty one holds its start.
    pub fn find(&self, offset: u64) -> Option<u32> {
        let mut node = self.root;
        while node != NIL {
            let entry = self.entry(node);
            if offset == entry.start || (entry.start..entry.end).contains(&offset) {
                return Some(node);
            }
            node = self.child(node, usize::from(offset > entry.start));
        }
        None
    }

    pub fn in_order(&self) -> Vec<u32> {
        let (mut order, mut above, mut node) = (Vec::new(), Vec::new(), self.root);
        loop {
            while node != NIL {
                above.push(node);
                node = self.child(node, LEFT);
            }
            let Some(next) = above.pop() else { return order };
            order.push(next);
            node = self.child(next, RIGHT);
        }
    }

    pub fn insert(&mut self, start: u64, size: u64, value: T) -> u32 {
        let (mut parent, mut side, mut below) = (NIL, LEFT, self.root);
        while below != NIL {
            (parent, side) = (below, usize::from(start >= self.entry(below).start));
            below = self.child(parent, side);
        }
        let node = self.entries.len() as u32;
        self.entries.push(Entry { start, end: start.saturating_add(size), value });
        self.links.push(Links { red: true, ..Links::default() });
        self.attach(parent, side, node);
        self.mend_double_red(node);
        node
    }

    pub fn remove(&mut self, node: u32) {
        let Links { children: [left, right], red, .. } = self.links[node as usize];
        let (lost_red, orphan);
        if left == NIL || right == NIL {
            (lost_red, orphan) = (red, if left == NIL { right } else { left });
            self.replace(node, orphan);
        } else {
            let mut successor = right;
            while self.child(successor, LEFT) != NIL {
                successor = self.child(successor, LEFT);
            }
            (lost_red, orphan) = (self.is_red(successor), self.child(successor, RIGHT));
            self.replace(successor, orphan);
            self.replace(node, successor);
            self.attach(successor, LEFT, left);
            self.attach(successor, RIGHT, self.child(node, RIGHT));
            self.paint(successor, red);
        }
        if !lost_red {
            self.mend_lost_black(orphan);
        }
    }

    fn mend_double_red(&mut self, mut node: u32) {
        while self.is_red(self.parent(node)) {
            let mut parent = self.parent(node);
            let (grandparent, side) = (self.parent(parent), self.side(parent));
            let uncle = self.child(grandparent, 1 - side);
            self.paint(grandparent, true);
            if self.is_red(uncle) {
                self.paint(parent, false);
                self.paint(uncle, false);
                node = grandparent;
            } else {
                if self.side(node) != side {
                    parent = self.rotate(parent, side);
                }
                self.paint(parent, false);
                self.rotate(grandparent, 1 - side);
                break;
            }
        }
        self.paint(self.root, false);
    }

    fn mend_lost_black(&mut self, mut node: u32) {
        while node != self.root && !self.is_red(node) {
            let (parent, side) = (self.parent(node), self.side(node));
            let mut sibling = self.child(parent, 1 - side);
            if self.is_red(sibling) {
                self.paint(sibling, false);
                self.paint(parent, true);
                self.rotate(parent, side);
                sibling = self.child(parent, 1 - side);
            }
            if !self.is_red(self.child(sibling, 1 - side)) {
                self.paint(sibling, true);
                if !self.is_red(self.child(sibling, side)) {
                    node = parent;
                    continue;
                }
                sibling = self.rotate(sibling, 1 - side);
            }
            self.paint(sibling, self.is_red(parent));
            self.paint(parent, false);
            self.paint(self.child(sibling, 1 - side), false);
            self.rotate(parent, side);
            node = self.root;
        }
        self.paint(node, false);
    }

    /// Moves `node` down to `side`, and returns the child that takes its place.
    fn rotate(&mut self, node: u32, side: usize) -> u32 {
        let riser = self.child(node, 1 - side);
        self.attach(node, 1 - side, self.child(riser, side));
        self.replace(node, riser);
        self.attach(riser, side, node);
        riser
    }

    fn replace(&mut self, old: u32, new: u32) {
        self.attach(self.parent(old), self.side(old), new);
    }

    fn attach(&mut self, parent: u32, side: usize, child: u32) {
        self.links[child as usize].parent = parent;
        match parent {
            NIL => self.root = child,
            _ => self.links[parent as usize].children[side] = child,
        }
    }

    fn side(&self, node: u32) -> usize {
        if self.child(self.parent(node), LEFT) == node { LEFT } else { RIGHT }
    }

    fn parent(&self, node: u32) -> u32 {
        self.links[node as usize].parent
    }

    fn child(&self, node: u32, side: usize) -> u32 {
        self.links[node as usize].children[side]
    }

    fn is_red(&self, node: u32) -> bool {
        self.links[node as usize].red
    }

    fn paint(&mut self, node: u32, red: bool) {
        self.links[node as usize].red = red;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks the rules of a red-black tree below `node`, and counts the black nodes on each way down.
    fn black_height(tree: &SearchTree<()>, node: u32) -> usize {
        if node == NIL {
            return 0;
        }
        let [left, right] = [LEFT, RIGHT].map(|side| {
            let child = tree.child(node, side);
            assert!(child == NIL || tree.parent(child) == node);
            assert!(!(tree.is_red(node) && tree.is_red(child)));
            black_height(tree, child)
        });
        assert_eq!(left, right);
        left + usize::from(!tree.is_red(node))
    }

    #[test]
    fn stays_ordered_and_balanced() {
        let mut tree = SearchTree::default();
        let mut expected = Vec::new();
        for step in 0..1500_u64 {
            let random =
                step.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23).wrapping_mul(step | 1) >> 40;
            if !expected.is_empty() && random % 1000 < step / 2 {
                let (_, node) = expected.remove(random as usize % expected.len());
                tree.remove(node);
            } else {
                expected.push((random % 97, tree.insert(random % 97, 1, ())));
                expected.sort_unstable();
            }
            assert!(tree.in_order().iter().eq(expected.iter().map(|(_, node)| node)));
            black_height(&tree, tree.root);
        }
    }
}
