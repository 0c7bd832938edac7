//! Hides a thread while it is outside the window.
//!
//! Its stack is followed all the same. A sink sees all of its functions leave at the window's end, and enter at its start.

use rperf_flow::{Address, Context};

use super::{Sink, Thread};
use crate::{Begin, Change, End, FunctionId, FunctionRef, TimelineEvent};

/// A sink that is told of no change.
pub(super) struct Muted<'a, S> {
    pub sink: &'a mut S,
    pub makes_nodes: bool,
}

impl<S: Sink> Sink for Muted<'_, S> {
    type Node = S::Node;

    fn function(&mut self, context: Context, address: Address) -> FunctionRef {
        self.sink.function(context, address)
    }

    fn inlined(&mut self, context: Context, address: Address, functions: &mut Vec<FunctionId>) {
        self.sink.inlined(context, address, functions)
    }

    fn root(&mut self, context: Context) -> S::Node {
        self.sink.root(context)
    }

    #[inline]
    fn node(&mut self, parent: S::Node, function: FunctionId) -> S::Node {
        if self.makes_nodes { self.sink.node(parent, function) } else { parent }
    }

    fn change(&mut self, _: S::Node, _: TimelineEvent) {}
}

impl<N: Copy> Thread<N> {
    #[cold]
    pub(super) fn set_hidden(&mut self, sink: &mut impl Sink<Node = N>, is_hidden: bool) {
        self.is_hidden = is_hidden;
        if !is_hidden {
            return self.enter_again(sink);
        }
        let stack = (self.levels.clone(), self.inlined.clone());
        while !self.levels.is_empty() {
            self.leave(sink, End::Unfinished);
        }
        (self.levels, self.inlined) = stack;
    }

    /// Finds the node of each function again, and tells that it is there.
    pub(super) fn enter_again(&mut self, sink: &mut impl Sink<Node = N>) {
        let (mut event, mut node) = (TimelineEvent { depth: 0, ..self.event(Change::Resume) }, self.root);
        let mut enter = |parent, function, begin, call_site| {
            let node = sink.node(parent, function);
            sink.change(
                node,
                TimelineEvent { change: Change::Enter { function, begin, call_site }, ..event },
            );
            event.depth += 1;
            node
        };
        let mut inlined = self.inlined.iter_mut().peekable();
        for (level, height) in self.levels.iter_mut().zip(1..) {
            node = enter(node, level.function, Begin::Resumed, level.call_site);
            while let Some(inner) = inlined.next_if(|inner| inner.height == height) {
                inner.below = node;
                node = enter(node, inner.function, Begin::Inlined, Address::NONE);
            }
            level.node = node;
        }
    }
}
