//! Gives one number to all frames that a report cannot tell apart, which as a rule are those of one function.
//!
//! So samples add up early, and what is kept of them does not grow with the addresses or the processes.

use std::sync::{Mutex, MutexGuard, PoisonError};

use rperf::flow::{Address, DirectMapped, FileOffset};
use rperf::machine::{CpuMode, ImageId};
use rperf::profile::CodeLocation;
use rustc_hash::FxHashMap;

use super::location::Frame;
use super::options::SortKey;
use super::table::{Rules, Table};

/// Which frame gets which number depends on the workers, so it must not show in any output.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Site(pub u32);

/// What is looked up of a frame.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Detail {
    symbol: bool,
    inlined: bool,
}

impl Detail {
    /// For the place where a sample fell.
    pub fn of_own(rules: Rules<'_>) -> Self {
        Self { symbol: rules.options.needs_symbols(false), inlined: false }
    }

    /// For the frames of the callchains in `table`.
    pub fn of_links(rules: Rules<'_>, table: &Table) -> Self {
        Self {
            symbol: rules.options.needs_symbols(table.stacks.is_some()),
            inlined: table.shows_inlined(rules),
        }
    }
}

/// All that the [locations](super::location::Location) of a frame show.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Frame(Frame),
    /// By its start, if it has a symbol.
    Function(Option<ImageId>, CpuMode, Option<FileOffset>),
    /// An instruction of an inlined function.
    Inlined(ImageId, CpuMode, FileOffset),
}

/// The sites of one recording, which all workers share.
pub struct Sites<'r> {
    rules: Rules<'r>,
    /// Whether the report tells the addresses in a function apart.
    by_address: bool,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// Also by whether the frame closes a loop.
    numbers: FxHashMap<(Identity, Detail, bool), Site>,
    /// One frame of each.
    frames: Vec<Frame>,
}

/// The sites of the frames that one worker has met lately.
#[derive(Default)]
pub struct SiteCache(DirectMapped<(Option<(Frame, Detail)>, Site), { 1 << 15 }>);

impl<'r> Sites<'r> {
    pub fn new(rules: Rules<'r>) -> Self {
        use SortKey::*;
        let Rules { options, filter, .. } = rules;
        let is_coarse = |key: &SortKey| {
            matches!(key, Comm | Pid | Tgid | Cpu | Time | Overhead | Dso | Sym)
                || SortKey::OF_BRANCHES.contains(key)
        };
        let by_address = options.verbose
            || options.shows_lines()
            || filter.has_addresses()
            || !options.sort.iter().all(is_coarse);
        Self { rules, by_address, known: Mutex::default() }
    }

    #[inline]
    pub fn find(&self, cache: &mut SiteCache, mut frame: Frame, detail: Detail) -> Site {
        if !self.by_address {
            let shared = frame.map.map(|map| CodeLocation::new(self.rules.recording, map, frame.address));
            (frame.map, frame.address) =
                shared.map_or((None, Address::NONE), |it| (Some(it.map), it.address));
        }
        let kind =
            u64::from(frame.is_caller) | u64::from(detail.inlined) << 1 | u64::from(detail.symbol) << 2;
        let owner = frame.map.map_or(frame.mode as u64, |map| map.0.into());
        let slot = cache.0.slot_mut(frame.address.0 ^ (owner << 3 | kind) << 28);
        if slot.0 != Some((frame, detail)) {
            *slot = (Some((frame, detail)), self.look_up(frame, detail));
        }
        slot.1
    }

    /// A frame that stands for all of a site.
    pub fn frame(&self, site: Site) -> Frame {
        self.lock().frames[site.0 as usize]
    }

    #[cold]
    fn look_up(&self, frame: Frame, detail: Detail) -> Site {
        let identity = self.identify(frame, detail);
        let Known { numbers, frames } = &mut *self.lock();
        *numbers.entry((identity, detail, frame.is_loop)).or_insert_with(|| {
            frames.push(frame);
            Site(frames.len() as u32 - 1)
        })
    }

    fn identify(&self, frame: Frame, detail: Detail) -> Identity {
        let Rules { recording, machine, .. } = self.rules;
        let id = match frame.map {
            _ if self.by_address => return Identity::Frame(frame),
            None => return Identity::Function(None, frame.mode, None),
            Some(id) => id,
        };
        let (map, address) = (machine.map(id), frame.site(recording));
        match detail.symbol.then(|| machine.symbol(id, address)).flatten() {
            Some(_) if detail.inlined && !machine.inlined(id, address).is_empty() => {
                Identity::Inlined(map.image, frame.mode, map.file_offset(address))
            }
            symbol => {
                Identity::Function(Some(map.image), frame.mode, symbol.map(|it| map.file_offset(it.start)))
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
