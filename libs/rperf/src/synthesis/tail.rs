//! Samples only the last instructions of each stay of a thread in a batch. Its very last ones are among those.

use std::borrow::Cow;

use rperf_flow::{Branch, BranchFlags, Event, Graph, Piece, Step, Ticks};
use rperf_machine::Machine;

use super::Sampler;
use crate::recording::StepRun;

#[derive(Clone, Copy, Debug)]
pub(crate) struct TailPlan {
    /// How many instructions.
    pub count: u64,
    /// What the clock shows after this is left out.
    pub until: Ticks,
}

impl TailPlan {
    /// About how many samples a piece gives.
    pub(super) fn samples(self, piece: &Piece) -> u64 {
        let switches = piece.events.iter().filter(|event| matches!(event.kind, Event::Context(_))).count();
        piece.instructions.min(self.count.saturating_mul(switches as u64 + 1))
    }

    /// `pieces`, as far as they are not left out.
    pub(super) fn cut<'a>(self, pieces: &'a [Piece], graph: &Graph, machine: &Machine) -> Cow<'a, [Piece]> {
        for (index, piece) in pieces.iter().enumerate().filter(|_| self.until < Ticks::MAX) {
            if piece.start.time.max(piece.start.clock) > self.until {
                return Cow::Borrowed(&pieces[..index]);
            }
            let mut timestamps = 0;
            for (events, (run, event)) in StepRun::all(piece, graph, machine).enumerate() {
                let early =
                    run.timestamps.iter().take_while(|timestamp| timestamp.clock <= self.until).count();
                timestamps += early;
                let late = run.timestamps.get(early).map(|timestamp| timestamp.steps as usize);
                if let Some(steps) = late.or(event.filter(|it| it.time > self.until).map(|_| run.steps.len()))
                {
                    let mut kept = pieces[..=index].to_vec();
                    kept[index].steps.truncate(steps);
                    kept[index].timestamps.truncate(timestamps);
                    kept[index].events.truncate(events);
                    kept[index].end = run.address_at(steps);
                    return Cow::Owned(kept);
                }
            }
        }
        Cow::Borrowed(pieces)
    }

    /// One for the start of `pieces`, where no thread is known, and one for each change of thread.
    pub(super) fn samplers(self, pieces: &[Piece]) -> Vec<Sampler> {
        let (mut stays, mut stay) = (Vec::new(), (None, 0));
        let mut go_on = |thread: Option<_>, instructions: u64| {
            stay.1 += instructions;
            if let Some(next) = thread.filter(|&next| next != stay.0) {
                stays.push(std::mem::replace(&mut stay, (next, 0)).1);
            }
        };
        let sum = |steps: &[Step]| steps.iter().map(|step| u64::from(step.instructions)).sum::<u64>();
        for piece in pieces {
            go_on(Some(piece.start.context.thread), 0);
            let mut done = 0;
            for event in &piece.events {
                let before = sum(&piece.steps[std::mem::replace(&mut done, event.steps as usize)..done]);
                match event.kind {
                    Event::Context(next) => go_on(Some(next.thread), before),
                    Event::Branch(at) | Event::Instruction(at) => {
                        go_on(None, before + u64::from(at.length > 0))
                    }
                    _ => go_on(None, before),
                }
            }
            go_on(None, sum(&piece.steps[done..]));
        }
        stays.push(stay.1);
        stays
            .into_iter()
            .map(|all| Sampler::Count { period: 1, left: all.saturating_sub(self.count) + 1 })
            .collect()
    }
}

/// Whether a thread was stopped before an instruction. That gives a sample of no length, for the sake of its stack.
pub(super) fn is_stop(branch: &Branch) -> bool {
    branch.length == 0
        && branch.flags.intersects(BranchFlags::ASYNC | BranchFlags::INTERRUPT | BranchFlags::TRACE_END)
}
