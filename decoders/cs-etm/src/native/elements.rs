//! What packets mean, and when. Nothing counts until an atom or an exception has followed it.

use rperf_flow::InstructionSet;
use rperf_opencsd_sys::{Client, Element, Unsynced};

use super::atoms::Atoms;
use super::history::Target;
use super::{Halt, Session, go_on};
use crate::Identity;

const LONE_EXCEPTION: Halt = Halt::Uncovered("an exception without its address");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    AwaitsSync,
    AwaitsInfo,
    Follows,
}

/// What a packet other than an atom or an exception says.
#[derive(Clone, Copy, Debug)]
pub(super) enum Item {
    Address(Target),
    /// It lacks the ids that have not changed.
    Context(Identity, InstructionSet),
    Info,
    TraceOn,
    Element(Element),
}

#[derive(Clone, Copy, Debug)]
struct Exception {
    offset: u64,
    number: u32,
    is_also_target: bool,
    context: Option<(Identity, InstructionSet)>,
}

/// What does not count yet, and what the earlier items have left behind.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    /// Each with the offset of its packet.
    items: Vec<(u64, Item)>,
    /// One that waits for its address.
    exception: Option<Exception>,
    identity: Identity,
    has_context: bool,
    is_64_bit: bool,
    /// Whether an address has counted since the last A-Sync that was needed.
    has_address: bool,
    /// Whether no Trace On has counted since an overflow.
    has_overflowed: bool,
    pub has_marker: bool,
}

impl Item {
    /// Whether it counts even if no instruction follows.
    fn is_timing(self) -> bool {
        matches!(self, Self::Element(Element::Timestamp(_) | Element::Cycles(_)))
    }
}

impl Session<'_, '_> {
    /// Only a context may stand between an exception and its address.
    pub(super) fn check_sequence(&self, is_context: bool) -> Result<(), Halt> {
        if self.backlog.exception.is_none() || is_context { Ok(()) } else { Err(LONE_EXCEPTION) }
    }

    pub(super) fn add(&mut self, item: Item) -> Result<(), Halt> {
        let offset = self.packet;
        match (&mut self.backlog.exception, item) {
            _ if self.phase != Phase::Follows => {}
            (None, _) => self.backlog.items.push((offset, item)),
            (Some(Exception { context: context @ None, .. }), Item::Context(identity, set)) => {
                *context = Some((identity, set))
            }
            (&mut Some(exception), Item::Address(address)) => return self.exception(exception, address),
            _ => return Err(LONE_EXCEPTION),
        }
        Ok(())
    }

    /// An exception packet, whose address follows.
    pub(super) fn open_exception(&mut self, number: u32, is_also_target: bool) {
        let exception = Exception { offset: self.packet, number, is_also_target, context: None };
        self.backlog.exception = (self.phase == Phase::Follows).then_some(exception);
    }

    /// Follows the atoms of the last packet in `bytes`, and perhaps many packets after it.
    pub(super) fn atoms(&mut self, bytes: &[u8], mut atoms: Atoms) -> Result<(), Halt> {
        self.check_sequence(false)?;
        self.commit()?;
        while atoms != Atoms::NONE {
            self.walker.finish_return()?;
            if !self.backlog.has_context || self.walker.needs_address {
                break;
            }
            if self.walker.follower.starts.is_empty() && self.walker.pushes == self.features.has_return_stack
            {
                go_on(self.walker.follower.release_doubtful())?;
                atoms = self.run_fast_path(bytes, atoms);
            }
            if !self.walker.needs_address
                && let Some(is_e) = atoms.pop()
            {
                go_on(self.walker.atom(self.packet, is_e))?;
            }
        }
        Ok(())
    }

    fn exception(&mut self, exception: Exception, target: Target) -> Result<(), Halt> {
        self.backlog.exception = None;
        self.commit()?;
        if exception.is_also_target {
            self.go_to(target);
        }
        self.walker.finish_return()?;
        if !(self.backlog.has_context && self.backlog.has_address) && self.walker.address < target.address() {
            return Err(Halt::Uncovered("an exception before the first address and context"));
        }
        let context = exception.context.map(|(identity, set)| self.enter(identity, set));
        go_on(self.walker.exception(exception.offset, exception.number, target.address(), context))
    }

    fn go_to(&mut self, target: Target) {
        self.walker.go_to(target.address(), target.set(self.backlog.is_64_bit));
        (self.backlog.has_address, self.walker.pushes) = (true, self.features.has_return_stack);
    }

    fn enter(&mut self, Identity { level, context_id, vmid }: Identity, set: InstructionSet) -> Element {
        let (backlog, is_64_bit) = (&mut self.backlog, set == InstructionSet::A64);
        let (context_id, vmid) = (context_id.or(backlog.identity.context_id), vmid.or(backlog.identity.vmid));
        backlog.identity = Identity { level, context_id, vmid };
        (backlog.has_context, backlog.is_64_bit, self.walker.set) = (true, is_64_bit, set);
        self.walker.returns.forget_blocks(&self.walker.follower.path.view);
        Element::Context { level, context_id, vmid, is_64_bit }
    }

    /// An overflow or a discard: of what does not count yet, only timestamps and cycle counts remain.
    pub(super) fn discard(&mut self, is_overflow: bool) -> Result<(), Halt> {
        if self.phase != Phase::Follows {
            return Ok(());
        }
        self.backlog.items.retain(|(_, item)| item.is_timing());
        self.commit()?;
        self.walker.forget_returns();
        self.backlog.has_overflowed |= is_overflow;
        (self.phase, self.walker.needs_address) = (Phase::AwaitsSync, true);
        (self.backlog.has_context, self.backlog.has_address) = (false, false);
        let cause = if self.backlog.has_overflowed { Unsynced::Overflow } else { Unsynced::Discard };
        go_on(self.walker.follower.element(self.packet, Element::Unsynced(cause)))
    }

    /// The packets end: the timestamps count that belong to what has run.
    pub(super) fn finish(&mut self) {
        let follower = &mut *self.walker.follower;
        for &(offset, item) in &self.backlog.items {
            match item {
                Item::Element(time) if item.is_timing() => _ = follower.element(offset, time),
                Item::Address(_) | Item::Context(..) | Item::Info => {}
                _ => break,
            }
        }
        let _ = follower.element(self.packet, Element::End { overflowed: self.backlog.has_overflowed });
    }

    fn commit(&mut self) -> Result<(), Halt> {
        for index in 0..self.backlog.items.len() {
            let (offset, item) = self.backlog.items[index];
            let element = match item {
                Item::Address(target) => {
                    self.go_to(target);
                    continue;
                }
                Item::Info => {
                    // It empties the return stack, but a return just before it has found its target there.
                    let _ = self.walker.finish_return();
                    self.walker.forget_returns();
                    self.walker.pushes = false;
                    continue;
                }
                Item::Context(identity, set) => self.enter(identity, set),
                Item::TraceOn => {
                    self.walker.forget_returns();
                    Element::TraceOn { overflowed: std::mem::take(&mut self.backlog.has_overflowed) }
                }
                Item::Element(element) => element,
            };
            go_on(self.walker.follower.element(offset, element))?;
        }
        self.backlog.items.clear();
        Ok(())
    }
}
