//! The basic blocks that ran.

use rperf_flow::{Address, Branch, BranchFlags, Context, Event, Totals};

use super::items::{Items, Outlet, Stop};
use super::{Recording, StepRun};
use crate::request::Options;
use crate::trace::{Inheritance, Path, Trace};
use crate::workers::Workers;

/// Instructions that ran one after the other, up to the first branch, taken or not, or to a break in the trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExecutedBlock {
    /// Who ran.
    pub context: Context,
    /// The index of its [stream](Trace::streams).
    pub stream: usize,
    /// The last time in the trace before it, in nanoseconds; zero if the trace has none.
    pub time: u64,
    /// Its first instruction.
    pub start: Address,
    /// The address after its last.
    pub end: Address,
    /// How many instructions it has.
    pub instructions: u32,
    /// The branch that was taken at its end, if any.
    pub taken: Option<Branch>,
}

impl Recording {
    /// Each basic block that ran: those of the first stream in order, then those of the next. Of the options it
    /// heeds those that say how to run, and it fails as [`Self::totals`] does.
    pub fn blocks(&self, options: &Options) -> Items<ExecutedBlock> {
        let options = options.only_how_to_run();
        Items::of(self, move |recording, out| {
            let Some(trace) = recording.flow()? else { return Ok(Totals::default()) };
            let totals = Workers::run(options.jobs, |workers| -> Result<_, Stop> {
                let mut paths = recording.paths(trace, &options, Some(Inheritance::Everything), workers);
                for stream in 0..trace.streams.len() {
                    let mut lister = Lister {
                        recording,
                        trace,
                        out,
                        open: ExecutedBlock { stream, ..Default::default() },
                    };
                    std::iter::from_fn(|| paths.next_of(stream)).try_for_each(|path| lister.list(&path))?;
                    lister.close(None)?;
                }
                Ok(paths.finish())
            })??;
            Ok(recording.check_decoding().and(Ok(totals))?)
        })
    }
}

struct Lister<'a> {
    recording: &'a Recording,
    trace: &'a Trace,
    out: &'a mut Outlet<ExecutedBlock>,
    /// The graph cuts long blocks, and a path tells some branches apart from theirs.
    open: ExecutedBlock,
}

impl Lister<'_> {
    fn list(&mut self, path: &Path) -> Result<(), Stop> {
        for piece in &path.pieces {
            let (mut context, mut clock) = (piece.start.context, piece.start.time);
            for (mut run, event) in StepRun::all(piece, &path.graph, self.recording.machine()) {
                for index in run.start..run.steps.len() {
                    while let [passed, rest @ ..] = run.timestamps
                        && passed.steps as usize <= index
                    {
                        (clock, run.timestamps) = (clock.max(passed.clock), rest);
                    }
                    for (visit, branch) in run.visits(index) {
                        self.extend(context, clock, visit.code(run.base(&run.steps[index])), visit.count)?;
                        if visit.reaches_branch() {
                            self.close(Some(branch).filter(|_| visit.is_taken))?;
                        }
                    }
                }
                let Some(event) = event else { break };
                match event.kind {
                    Event::Branch(at) | Event::Instruction(at) => {
                        if at.length > 0 {
                            self.extend(context, clock, at.from..at.from.plus(at.length.into()), 1)?;
                        }
                        if at.flags.contains(BranchFlags::BRANCH) {
                            self.close(Some(at))?;
                        }
                    }
                    Event::Context(next) => context = next,
                    Event::Gap { .. } | Event::Restart => self.close(None)?,
                    _ => {}
                }
                clock = event.time;
            }
        }
        Ok(())
    }

    fn extend(
        &mut self,
        context: Context,
        clock: u64,
        code: std::ops::Range<Address>,
        count: u8,
    ) -> Result<(), Stop> {
        if self.open.instructions == 0 || (self.open.end, self.open.context) != (code.start, context) {
            self.close(None)?;
            let time = self.trace.nanoseconds(clock);
            self.open = ExecutedBlock { context, time, start: code.start, ..self.open };
        }
        (self.open.end, self.open.instructions) =
            (code.end, self.open.instructions.saturating_add(count.into()));
        Ok(())
    }

    fn close(&mut self, taken: Option<Branch>) -> Result<(), Stop> {
        let block = ExecutedBlock { taken, ..self.open };
        self.open.instructions = 0;
        if block.instructions > 0 { self.out.send(block) } else { Ok(()) }
    }
}
