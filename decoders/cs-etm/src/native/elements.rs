//! What packets mean, and when. Nothing counts until an atom or an exception has followed it.

use rperf_flow::Address;
use rperf_opencsd_sys::{Client, Element, Unsynced};

use super::atoms::Atoms;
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
    Address(Address),
    /// It lacks the ids that have not changed.
    Context(Identity),
    TraceOn,
    Element(Element),
}

#[derive(Clone, Copy, Debug)]
struct Exception {
    offset: u64,
    number: u32,
    is_also_target: bool,
    context: Option<Identity>,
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
    /// Whether an address has counted since the last A-Sync that was needed.
    has_address: bool,
    /// Whether no Trace On has counted since an overflow.
    has_overflowed: bool,
    pub has_marker: bool,
}

impl Backlog {
    fn enter(&mut self, Identity { level, context_id, vmid }: Identity) -> Element {
        let (context_id, vmid) = (context_id.or(self.identity.context_id), vmid.or(self.identity.vmid));
        (self.identity, self.has_context) = (Identity { level, context_id, vmid }, true);
        Element::Context { level, context_id, vmid, is_64_bit: true }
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
            (Some(Exception { context: context @ None, .. }), Item::Context(identity)) => {
                *context = Some(identity)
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
        while self.backlog.has_context && !self.walker.needs_address && atoms != Atoms::NONE {
            if self.walker.follower.starts.is_empty() {
                atoms = self.run_fast_path(bytes, atoms);
            }
            if let Some(is_e) = atoms.pop().filter(|_| !self.walker.needs_address) {
                go_on(self.walker.atom(self.packet, is_e))?;
            }
        }
        Ok(())
    }

    fn exception(&mut self, exception: Exception, address: Address) -> Result<(), Halt> {
        self.backlog.exception = None;
        self.commit()?;
        if exception.is_also_target {
            (self.walker.address, self.walker.needs_address, self.backlog.has_address) =
                (address, false, true);
        }
        if !(self.backlog.has_context && self.backlog.has_address) && self.walker.address < address {
            return Err(Halt::Uncovered("an exception before the first address and context"));
        }
        let context = exception.context.map(|identity| self.backlog.enter(identity));
        go_on(self.walker.exception(exception.offset, exception.number, address, context))
    }

    /// An overflow or a discard: of what does not count yet, only timestamps remain.
    pub(super) fn discard(&mut self, is_overflow: bool) -> Result<(), Halt> {
        if self.phase != Phase::Follows {
            return Ok(());
        }
        self.backlog.items.retain(|(_, item)| matches!(item, Item::Element(Element::Timestamp(_))));
        self.commit()?;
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
                Item::Element(time @ Element::Timestamp(_)) => _ = follower.element(offset, time),
                Item::Address(_) | Item::Context(_) => {}
                _ => break,
            }
        }
        let _ = follower.element(self.packet, Element::End { overflowed: self.backlog.has_overflowed });
    }

    fn commit(&mut self) -> Result<(), Halt> {
        for index in 0..self.backlog.items.len() {
            let (offset, item) = self.backlog.items[index];
            let element = match item {
                Item::Address(address) => {
                    (self.walker.address, self.walker.needs_address, self.backlog.has_address) =
                        (address, false, true);
                    continue;
                }
                Item::Context(identity) => self.backlog.enter(identity),
                Item::TraceOn => {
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
