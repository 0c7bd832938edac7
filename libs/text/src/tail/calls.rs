//! The last calls and returns of each thread.

use std::collections::VecDeque;

use rperf::Recording;
use rperf::flow::ThreadId;
use rperf::profile::{Begin, Change, End, FunctionId, TimelineEvent};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy)]
pub struct CallOrReturn {
    /// Such as `call`.
    pub kind: &'static str,
    pub function: FunctionId,
    pub depth: usize,
    pub time: u64,
}

pub fn last(
    recording: &Recording,
    pass: &rperf::Options,
    count: usize,
) -> Result<FxHashMap<Option<ThreadId>, VecDeque<CallOrReturn>>, rperf::Error> {
    let (mut threads, mut stacks) =
        (FxHashMap::<_, VecDeque<_>>::default(), FxHashMap::<_, Vec<_>>::default());
    let mut pass = pass.clone();
    pass.older_callers = false;
    recording.timeline(&pass, |TimelineEvent { track, context, at, depth, change, .. }| {
        let stack = stacks.entry(track).or_default();
        let told = match change {
            Change::Enter { function, begin, .. } => {
                stack.push(function);
                let kind = match begin {
                    Begin::Call => Some("call"),
                    Begin::TailCall => Some("jump"),
                    Begin::Interrupt => Some("enter"),
                    _ => None,
                };
                kind.zip(Some(function))
            }
            Change::Leave(End::Return) => Some("return").zip(stack.pop()),
            Change::Leave(end) => (end == End::Unwound).then_some("unwind").zip(stack.pop()),
            _ => None,
        };
        if let Some((kind, function)) = told {
            let last = threads.entry(context.thread).or_default();
            last.push_back(CallOrReturn { kind, function, depth, time: at.time });
            last.drain(..last.len().saturating_sub(count));
        }
        Ok::<_, rperf::Error>(())
    })?;
    Ok(threads)
}
