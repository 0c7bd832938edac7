//! The changes of each thread's call stack, in order of time.

use rperf_flow::{Address, Fault};

use super::functions::Functions;
use super::tree::Tree;
use super::{Function, NamedThread};

/// What has happened to a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change<'r> {
    /// A function is now the newest of its stack.
    Enter {
        /// Which.
        function: Function<'r>,
        /// Whether it [was called](super::Node::calls). If not, the trace has come upon it in the middle.
        is_call: bool,
    },
    /// Only so many of the oldest functions are still on its stack.
    Leave(usize),
    /// Its trace stops, as for a system call or an interrupt. The stack stays.
    Pause,
    /// Its trace goes on.
    Resume,
    /// Its trace is lost after this address, which may be [none](Address::NONE). The stack is told again when it is found.
    Gap(Fault, Address),
}

/// A [`Change`] with its time and its thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Happening<'r> {
    /// Numbers the stacks from zero. Each thread has one; the idle thread and unknown ones have one in each stream.
    pub track: usize,
    /// Who ran.
    pub runner: NamedThread<'r>,
    /// Nanoseconds on perf's clock; in a trace [without that](crate::Trace::is_timed), the instructions that the
    /// track has run. It never falls within a track.
    pub time: u64,
    /// What has happened.
    pub change: Change<'r>,
}

enum Told {
    Enter(u32, bool),
    Other(Change<'static>),
}

/// Gathers what happens to one track, until it is told.
#[derive(Default)]
pub(super) struct Narrator<'r> {
    pub track: usize,
    pub runner: NamedThread<'r>,
    untold: Vec<(u64, Told)>,
}

impl<'r> Narrator<'r> {
    pub(super) fn note(&mut self, time: u64, change: Change<'static>) {
        self.untold.push((time, Told::Other(change)));
    }

    /// The stack was that of node `from`, and is that of `to`.
    pub(super) fn shift(&mut self, time: u64, tree: &Tree<'_>, from: u32, to: u32, is_call: bool) {
        let depth = |node: u32| tree.depths[node as usize];
        let (start, mut old, mut new) = (self.untold.len(), from, to);
        // Newest first. A call begins its function anew, even if the stack is the same.
        while old != new || (is_call && new == to) {
            if depth(old) > depth(new) {
                old = tree.nodes[old as usize].parent;
            } else {
                let node = &tree.nodes[new as usize];
                self.untold.push((time, Told::Enter(node.function, is_call && new == to)));
                new = node.parent;
            }
        }
        if old != from {
            self.note(time, Change::Leave(depth(old) as usize));
        }
        self.untold[start..].reverse();
    }

    pub(super) fn tell<E>(
        &mut self,
        functions: &Functions<'r>,
        visit: &mut impl FnMut(Happening<'r>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.untold.drain(..).try_for_each(|(time, told)| {
            let change = match told {
                Told::Enter(function, is_call) => {
                    Change::Enter { function: functions.get(function), is_call }
                }
                Told::Other(change) => change,
            };
            visit(Happening { track: self.track, runner: self.runner, time, change })
        })
    }
}
