//! The little that the planner needs of each block, packed so that it stays in a core's cache.
//!
//! Blocks are numbered as they are first reached, so those that run together lie together. A large program's steps fit
//! in no cache, but its outline does: planning a step again is quicker than fetching it from memory.

use rperf_flow::{Summary, Transfer};

/// 3 MB. In a larger graph, blocks take each other's place.
const MOST_NODES: u32 = 1 << 18;

/// A block.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Node {
    /// By edge, the [number](rperf_flow::BlockId::number) of the block that it leads to; 0 if the graph must be asked.
    pub links: [u32; 2],
    pub count: u8,
    pub kind: Kind,
    /// That of a step through it that takes no branch.
    pub summary: Summary,
    /// Tells the blocks of one slot apart; 0 in an empty one.
    lap: u8,
}

bitflags::bitflags! {
    /// A block's [`Transfer`] as bits that can be computed with. With none, it needs the slow path.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct Kind: u8 {
        const CONDITIONAL = 1 << 0;
        const JUMP = 1 << 1;
        const STRAIGHT = 1 << 2;
        const CALL = 1 << 3;
        const RETURN = 1 << 4;
        const INDIRECT = 1 << 5;
    }
}

impl From<Transfer> for Kind {
    fn from(transfer: Transfer) -> Self {
        match transfer {
            Transfer::None => Self::STRAIGHT,
            Transfer::Conditional => Self::CONDITIONAL,
            Transfer::Jump => Self::JUMP,
            Transfer::Call => Self::CALL,
            Transfer::IndirectJump => Self::INDIRECT,
            Transfer::IndirectCall => Self::INDIRECT | Self::CALL,
            Transfer::Return => Self::INDIRECT | Self::RETURN,
            Transfer::Far => Self::empty(),
        }
    }
}

impl Node {
    pub(crate) fn new(count: u8, kind: Kind, summary: Summary) -> Self {
        Self { count, kind, summary, ..Self::default() }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Outline(Vec<Node>);

fn slot(number: u32) -> (usize, u8) {
    ((number % MOST_NODES) as usize, (number / MOST_NODES + 1) as u8)
}

impl Outline {
    #[inline]
    pub(crate) fn get(&self, number: u32) -> Option<&Node> {
        let (index, lap) = slot(number);
        self.0.get(index).filter(|node| node.lap == lap)
    }

    pub(crate) fn insert(&mut self, number: u32, node: Node) {
        let (index, lap) = slot(number);
        self.0.resize(self.0.len().max(index + 1), Node::default());
        self.0[index] = Node { lap, ..node };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_gets_its_own_node_or_none() {
        let mut outline = Outline::default();
        for (number, count) in [(7, 1), (9, 2), (MOST_NODES + 7, 3), ((1 << 24) - 1, 4)] {
            outline.insert(number, Node::new(count, Kind::STRAIGHT, Summary::default()));
        }
        let counts = [7, 8, 9, MOST_NODES + 7, MOST_NODES - 1, (1 << 24) - 1]
            .map(|number| outline.get(number).map(|node| node.count));
        assert_eq!(counts, [None, None, Some(2), Some(3), None, Some(4)]);
    }
}
