//! Pairs the changes of a timeline into calls.

use std::mem;

use rperf_flow::{Address, Context};
use rustc_hash::FxHashMap;

use crate::{Begin, Call, Change, FunctionId, Instant, TimelineEvent};

/// What is known of a [`Call`] before its end.
#[derive(Clone, Copy, Debug)]
struct Open {
    function: FunctionId,
    context: Context,
    depth: usize,
    call_site: Address,
    start: Instant,
    began: Begin,
    has_gap: bool,
}

/// Pairs each function's entry with its exit.
#[derive(Debug, Default)]
pub struct CallRecorder {
    /// The track of the last event, and its open calls.
    track: usize,
    open: Vec<Open>,
    /// Those of the other tracks that have any.
    others: FxHashMap<usize, Vec<Open>>,
    /// Only if it sees the timeline in parts: the events of this part that concern earlier ones.
    unpaired: Option<Vec<TimelineEvent>>,
}

/// What one part of a timeline leaves unpaired.
#[derive(Debug, Default)]
pub struct Remainder {
    events: Vec<TimelineEvent>,
    open: FxHashMap<usize, Vec<Open>>,
}

impl Remainder {
    /// The track and the function of each call that the part leaves open.
    pub fn open_calls(&self) -> impl Iterator<Item = (usize, FunctionId)> {
        self.open.iter().flat_map(|(&track, open)| open.iter().map(move |call| (track, call.function)))
    }
}

impl CallRecorder {
    /// One for a worker, which pairs what lies within each part, and then [cuts](Self::cut) off the rest.
    pub fn for_parts() -> Self {
        Self { unpaired: Some(Vec::new()), ..Self::default() }
    }

    /// Ends a part.
    pub fn cut(&mut self) -> Remainder {
        self.others.insert(self.track, mem::take(&mut self.open));
        Remainder {
            events: self.unpaired.as_mut().map(mem::take).unwrap_or_default(),
            open: mem::take(&mut self.others),
        }
    }

    /// Goes on with the next part, and tells `visit` the calls that began before it and end in it.
    pub fn join(&mut self, part: Remainder, visit: impl FnMut(Call)) {
        part.events.iter().filter_map(|event| self.record(event)).for_each(visit);
        for (track, open) in part.open {
            self.turn_to(track);
            self.open.extend(open);
        }
    }

    #[cold]
    fn turn_to(&mut self, track: usize) {
        let (earlier, open) = (mem::replace(&mut self.track, track), mem::take(&mut self.open));
        self.others.extend((!open.is_empty()).then_some((earlier, open)));
        self.open = self.others.remove(&track).unwrap_or_default();
    }

    #[cold]
    fn leave_unpaired(&mut self, event: TimelineEvent) {
        self.unpaired.iter_mut().for_each(|events| events.push(event));
    }

    /// The call that ends with `event`, if it has begun with an earlier one.
    #[inline(always)]
    pub fn record(&mut self, event: &TimelineEvent) -> Option<Call> {
        let TimelineEvent { track, context, at, depth, change, .. } = *event;
        if track != self.track {
            self.turn_to(track);
        }
        match change {
            Change::Enter { function, begin, call_site } => {
                self.open.push(Open {
                    function,
                    context,
                    depth,
                    call_site,
                    start: at,
                    began: begin,
                    has_gap: false,
                });
            }
            Change::Gap(..) => {
                self.leave_unpaired(*event);
                self.open.last_mut()?.has_gap = true;
            }
            Change::Leave(ended) => {
                let Some(Open { function, context, depth, call_site, start, began, has_gap }) =
                    self.open.pop()
                else {
                    self.leave_unpaired(*event);
                    return None;
                };
                if has_gap && let Some(caller) = self.open.last_mut() {
                    caller.has_gap = true;
                }
                return Some(Call {
                    function,
                    context,
                    track,
                    depth,
                    call_site,
                    start,
                    end: at,
                    began,
                    ended,
                    has_gap,
                });
            }
            Change::Pause(..) | Change::Resume | Change::Write(_) => {}
        }
        None
    }
}
