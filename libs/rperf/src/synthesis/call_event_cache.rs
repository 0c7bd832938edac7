//! Remembers the call events of each distinct step, so that a step costs one lookup.

use rperf_flow::{BlockRef, Step};
use rperf_machine::Map;
use rperf_thread_stack::CallEvent;

use super::step_table::{Key, StepTable, Value, WholeLine};

/// So many events are gathered before they are added to a path.
const GATHERED: usize = 256;

/// The events of one step, with positions that count from its start, and sites that count from that of its mapping.
#[derive(Clone, Copy, Default)]
struct Entry {
    events: [CallEvent; 2],
    count: u32,
    /// Zero, unless they are too many to stand here. Then it is their number in `CallEventCache::long`.
    long: u32,
}

impl Value for Entry {
    type Alignment = WholeLine;
    const MOST_BYTES: usize = 8 << 20;
}

#[inline]
fn base(maps: &[Map], step: &Step) -> u64 {
    maps[step.start.map.0 as usize].start.0
}

#[derive(Default)]
pub(super) struct CallEventCache {
    table: StepTable<Entry>,
    long: Vec<Box<[CallEvent]>>,
    gathered: Vec<CallEvent>,
}

impl CallEventCache {
    pub(super) fn make_room(&mut self) {
        if self.table.is_full() {
            self.table.clear();
            self.long.clear();
        }
    }

    /// `step` began at `position`, led to `next`, and had these events.
    pub(super) fn insert(
        &mut self,
        step: &Step,
        next: BlockRef,
        maps: &[Map],
        position: u32,
        events: &[CallEvent],
    ) {
        let own =
            events.iter().map(|event| event.moved(position.wrapping_neg(), base(maps, step).wrapping_neg()));
        let mut entry = Entry::default();
        if events.len() <= entry.events.len() {
            entry.events.iter_mut().zip(own).for_each(|(slot, event)| *slot = event);
            entry.count = events.len() as u32;
        } else {
            self.long.push(own.collect());
            entry.long = self.long.len() as u32;
        }
        self.table.insert(Key::new(step, next, 0), entry);
    }

    /// Appends the events of `steps`, up to the last step or to one that is new, and tells how many steps that were.
    pub(super) fn append(
        &mut self,
        steps: &[Step],
        maps: &[Map],
        position: &mut u32,
        events: &mut Vec<CallEvent>,
    ) -> usize {
        let mut done = 0;
        while let [step, next, ..] = &steps[done..]
            && let Some(&mut Entry { long, .. }) = self.table.view().get(Key::new(step, next.start, 0))
        {
            if long == 0 {
                done += self.append_short(&steps[done..], maps, position, events);
                continue;
            }
            events.extend(
                self.long[long as usize - 1].iter().map(|known| known.moved(*position, base(maps, step))),
            );
            (*position, done) = (*position + u32::from(step.instructions), done + 1);
        }
        done
    }

    #[inline(never)]
    fn append_short(
        &mut self,
        steps: &[Step],
        maps: &[Map],
        position: &mut u32,
        events: &mut Vec<CallEvent>,
    ) -> usize {
        self.gathered.resize(GATHERED, CallEvent::default());
        let (mut table, gathered) = (self.table.view(), &mut self.gathered[..GATHERED]);
        let (mut rest, mut done, mut count) = (steps, *position, 0);
        while let [step, next, ..] = rest
            && count < GATHERED - 1
        {
            table.look_ahead(rest);
            let Some(entry) = table.get(Key::new(step, next.start, 0)).filter(|entry| entry.long == 0) else {
                break;
            };
            // How many there are follows no pattern that the CPU could learn, so both are written.
            (gathered[count], gathered[count + 1]) = (
                entry.events[0].moved(done, base(maps, step)),
                entry.events[1].moved(done, base(maps, step)),
            );
            count += entry.count as usize;
            (done, rest) = (done + u32::from(step.instructions), &rest[1..]);
        }
        events.extend_from_slice(&gathered[..count]);
        *position = done;
        steps.len() - rest.len()
    }
}
