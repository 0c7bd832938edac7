//! Decodes ETMv4 and ETE trace without OpenCSD.
//!
//! [`fast_path`] turns atoms and addresses into whole steps. Everything else takes the slow path, which gives the
//! same elements as OpenCSD to the same [`Follower`]. At whatever it does not cover, it gives the chunk up.

mod atoms;
mod elements;
mod fast_path;
mod features;
mod history;
mod packets;
mod return_stack;
mod step_cache;
mod walker;
mod waypoint;

use std::ops::ControlFlow;

use rperf_flow::Ticks;
use rperf_opencsd_sys::{Client, Element, Unsynced};

use self::elements::{Backlog, Phase};
pub(crate) use self::features::Features;
use self::history::History;
pub(crate) use self::step_cache::StepCache;
use self::walker::Walker;
use crate::Uncovered;
use crate::follower::Follower;
use crate::packet::Stop;
use crate::window::Window;

/// Why decoding ends before the packets do.
enum Halt {
    /// The rest belongs to the next chunk.
    Complete,
    Uncovered(&'static str),
}

/// The follower breaks only once the chunk is complete.
fn go_on(flow: ControlFlow<()>) -> Result<(), Halt> {
    flow.continue_value().ok_or(Halt::Complete)
}

/// The state of decoding since an A-Sync.
struct Session<'s, 'a> {
    features: Features,
    step_cache: &'s mut StepCache,
    walker: Walker<'s, 'a>,
    /// The offset of the bytes at hand, and the place of the next packet in them.
    start: u64,
    at: usize,
    /// The offset of the last packet.
    packet: u64,
    history: History,
    /// Whether the last context packet has said that addresses have 64 bits.
    is_64_bit: bool,
    /// The last timestamp since the Trace Info, and since the A-Sync.
    time: Ticks,
    early_time: Ticks,
    /// The offset of the last Trace Info or Trace On, until its timestamp has been found.
    undated: Option<u64>,
    /// What each cycle count leaves out.
    cycle_threshold: u32,
    phase: Phase,
    backlog: Backlog,
}

/// Decodes from the A-Sync at `offset` on. If it stops before the chunk is complete, it tells where.
pub(crate) fn decode_from(
    offset: u64,
    window: &mut Window<'_>,
    follower: &mut Follower<'_>,
    features: Features,
    step_cache: &mut StepCache,
) -> Result<Option<u64>, Uncovered> {
    follower.start(offset);
    let _ = follower.element(offset, Element::Unsynced(Unsynced::Other));
    let mut session = Session {
        features,
        step_cache,
        walker: Walker::new(follower, features),
        start: offset,
        at: 0,
        packet: offset,
        history: History::default(),
        is_64_bit: false,
        time: 0,
        early_time: 0,
        undated: None,
        cycle_threshold: 0,
        phase: Phase::AwaitsSync,
        backlog: Backlog::default(),
    };
    loop {
        let stop = match session.read(window.from(session.start)) {
            Ok(stop) => stop,
            Err(Halt::Complete) => return Ok(None),
            Err(Halt::Uncovered(what)) => return Err(Uncovered::Packet { what, offset: session.packet }),
        };
        session.start += std::mem::take(&mut session.at) as u64;
        if stop != Stop::Cut || !window.slide() {
            session.finish();
            return Ok(session.walker.follower.end(session.start, stop));
        }
    }
}
