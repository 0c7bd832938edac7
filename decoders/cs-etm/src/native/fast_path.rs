//! The fast path: atoms and addresses, which are nearly all of a trace, become whole steps.
//!
//! It writes only what the slow path would, and stops before any packet that it cannot finish.

use rperf_flow::{BlockCache, BlockId, BlockRef, MapId, PathWriter, View};

use super::Session;
use super::atoms::{Atoms, FIRST_HEADER};
use super::history::{History, Target};
use super::return_stack::{Link, ReturnStack};
use super::step_cache::{self, ENTRIES, Entry};

/// What the inner loop changes.
#[derive(Clone, Copy)]
struct Position {
    /// Where the last packet that was read starts and ends.
    packet: usize,
    at: usize,
    /// Its block is [`BlockId::NONE`] while an indirect branch waits for its target.
    place: BlockRef,
    atoms: Atoms,
    history: History,
    /// The newest step, and its mapping.
    last: (Entry, MapId),
}

/// What the inner loop reads.
#[derive(Clone, Copy)]
struct Tables<'a> {
    bytes: &'a [u8],
    step_cache: &'a [Entry; ENTRIES],
    blocks: &'a BlockCache,
    /// The keys of `blocks`, by the lowest bit of a target.
    views: [View; 2],
    is_64_bit: bool,
    skips_cycle_counts: bool,
}

impl Session<'_, '_> {
    /// Turns `atoms`, and as many of the packets after them as it can, into steps. Gives the atoms that are left.
    pub(super) fn run_fast_path(&mut self, bytes: &[u8], atoms: Atoms) -> Atoms {
        let path = &mut self.walker.follower.path;
        let Some(limit) = path.fast_path_limit(self.walker.address).filter(|&limit| self.packet < limit)
        else {
            return atoms;
        };
        let Ok(place) = path.view.place(self.walker.address, self.walker.set) else { return atoms };
        if !step_cache::learn(self.step_cache, &path.view, place, atoms) {
            return atoms;
        }
        path.advance(self.packet);
        path.before_step(place);

        let bytes = &bytes[..(limit - self.start).min(bytes.len() as u64) as usize];
        let (at, last) = (self.at, (Entry::default(), place.map));
        let mut position = Position { packet: at - 1, at, place, atoms, history: self.history, last };
        let skips_cycle_counts = !self.features.shape.cycle_counts_commit && !path.wants_cycles();
        let is_64_bit = self.is_64_bit;
        let views = [0, 1].map(|bit| path.view.key(Target(bit).set(is_64_bit)));
        let run = match (path.out.keeps_path(), self.features.has_return_stack) {
            (false, false) => run::<false, false>,
            (false, true) => run::<false, true>,
            (true, false) => run::<true, false>,
            (true, true) => run::<true, true>,
        };
        loop {
            let tables = Tables {
                bytes,
                step_cache: self.step_cache,
                blocks: path.view.blocks,
                views,
                is_64_bit,
                skips_cycle_counts,
            };
            let unknown = run(tables, &mut position, &mut self.walker.returns, &mut path.out);
            let Position { place, atoms, .. } = position;
            if let Some(target) = unknown {
                if path.view.place(target.address(), target.set(is_64_bit)).is_err() {
                    break;
                }
            } else if atoms != Atoms::NONE
                && place.block != BlockId::NONE
                && step_cache::learn(self.step_cache, &path.view, place, atoms)
            {
                path.before_step(place);
            } else {
                break;
            }
        }

        let end = path.end_steps(position.last.0.step(position.last.1));
        self.walker.needs_address = position.place.block == BlockId::NONE;
        self.walker.may_return = self.walker.needs_address && self.features.has_return_stack;
        (self.walker.address, self.walker.set) =
            if self.walker.needs_address { end } else { Link::Block(position.place).resolve(&path.view) };
        (self.packet, self.at, self.history) =
            (self.start + position.packet as u64, position.at, position.history);
        position.atoms
    }
}

/// Runs until the piece is full, the cache lacks an entry or a packet needs care. If it stops at an address whose
/// place is not at hand, it gives that. It calls nothing, so that its state stays in registers.
#[inline(never)]
fn run<const KEEPS_PATH: bool, const HAS_RETURN_STACK: bool>(
    tables: Tables<'_>,
    position: &mut Position,
    returns: &mut ReturnStack,
    out: &mut PathWriter,
) -> Option<Target> {
    let Tables { bytes, step_cache, .. } = tables;
    let Position { mut packet, mut at, mut place, mut atoms, .. } = *position;
    let (mut instructions, mut branches, mut last) = (0, 0, None);
    let steps = &mut out.piece.steps;
    let unknown = 'packets: loop {
        while atoms != Atoms::NONE {
            if HAS_RETURN_STACK && place.block == BlockId::NONE {
                let block = |link| if let Link::Block(place) = link { Some(place) } else { None };
                let Some(target) = returns.pop_with(block) else { break 'packets None };
                place = target;
            }
            let has_room = !KEEPS_PATH || steps.len() < PathWriter::PIECE_LENGTH;
            let Some(entry) = step_cache::lookup(step_cache, place.block, atoms).filter(|_| has_room) else {
                break 'packets None;
            };
            if KEEPS_PATH {
                steps.push(entry.step(place.map));
            }
            if HAS_RETURN_STACK {
                let block = entry.open_call();
                returns.push_if(block != BlockId::NONE, Link::Block(BlockRef { block, ..place }));
            }
            instructions += u64::from(entry.instructions);
            branches += u64::from(entry.summary.branches());
            (last, place.block, atoms) = (Some((entry, place.map)), entry.next, entry.rest);
        }
        let Some(&header) = bytes.get(at) else { break None };
        if header >= FIRST_HEADER {
            (packet, at, atoms) = (at, at + 1, Atoms(header));
            continue;
        }
        let Some(payload) = bytes[at + 1..].first_chunk().copied().map(u64::from_le_bytes) else {
            break None;
        };
        let length = match position.history.read(header, payload, tables.is_64_bit) {
            // Lower headers bring a context along.
            Some((address, length)) if header >= 0x90 => {
                let view = tables.views[address.0 as usize & 1];
                let Some(target) = tables.blocks.get(view, address.address()) else { break Some(address) };
                if place.block != BlockId::NONE && place != target {
                    break None;
                }
                position.history.push(address);
                place = target;
                length
            }
            _ => match header {
                0x10..=0x1f if tables.skips_cycle_counts => 1,
                0x0c | 0x0d if tables.skips_cycle_counts => 2,
                _ => break None,
            },
        };
        (packet, at) = (at, at + length);
    };
    out.count(instructions, branches);
    (position.packet, position.at, position.place, position.atoms) = (packet, at, place, atoms);
    if let Some((entry, map)) = last {
        position.last = (*entry, map);
    }
    unknown
}
