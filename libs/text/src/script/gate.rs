//! The options that choose a sample by those before it: `--graph-function`, `--switch-on` and `--switch-off`.

use rperf::flow::{BranchFlags, Context, ThreadId};
use rperf::{Sample, SampleKind, Stacks};
use rustc_hash::FxHashMap;

use super::cache::AddressCache;
use super::line;
use super::printer::Printer;
use crate::Error;
use crate::text::printable;

pub struct Gate<'a> {
    printer: &'a Printer<'a>,
    /// For each thread that is in a function of the graph, the depth of its call.
    open: FxHashMap<(Option<ThreadId>, i32), usize>,
    is_of_graph: AddressCache<bool>,
    on: Option<usize>,
    off: Option<usize>,
    is_off: bool,
}

impl<'a> Gate<'a> {
    pub fn new(printer: &'a Printer<'a>) -> Result<Self, Error> {
        let events = || printer.recorded.iter().chain(printer.synthetic.events());
        let find = |option, name: &String| {
            events().position(|event| event.name == *name).ok_or_else(|| {
                let known: Vec<_> = events().map(|event| printable(event.name.as_bytes())).collect();
                Error::Failed(format!(
                    "{option}: the recording has no event {name}; it has {}",
                    known.join(", ")
                ))
            })
        };
        let on = printer.options.switch_on.as_ref().map(|name| find("--switch-on", name)).transpose()?;
        let off = printer.options.switch_off.as_ref().map(|name| find("--switch-off", name)).transpose()?;
        Ok(Self {
            printer,
            open: FxHashMap::default(),
            is_of_graph: AddressCache::default(),
            on,
            off,
            is_off: on.is_some(),
        })
    }

    /// Each CPU has an idle thread, and maybe an unknown one, of its own.
    fn key(&self, Context { thread, .. }: Context, cpu: i32) -> (Option<ThreadId>, i32) {
        let is_shared =
            thread.is_none_or(|thread| self.printer.recording.machine().thread_info(thread).tid() == 0);
        (thread, if is_shared { cpu } else { -1 })
    }

    /// Whether a sample from the trace is in a function of the graph, or in what that calls.
    pub fn follow(&mut self, sample: &Sample, stacks: &Stacks<'_>) -> bool {
        let (names, &Sample { flags, ip, addr, kind, .. }) = (&self.printer.options.graph_functions, sample);
        if names.is_empty() {
            return true;
        }
        let (key, is_branch) = (self.key(sample.context, sample.cpu), kind == SampleKind::Branch);
        let depth = if is_branch { line::depth(flags, stacks) } else { stacks.depth };
        let calls = is_branch && flags.contains(BranchFlags::CALL) && !flags.contains(BranchFlags::TRACE_END);
        // Returns may not be among the samples. Then the next call from further out shows that the function is left.
        if self.open.get(&key).is_some_and(|&open| depth >= open + usize::from(calls)) {
            return true;
        }
        let (scope, address) = (
            self.printer.scope_of(sample),
            if is_branch { line::function(flags, ip, addr) } else { Some(ip) },
        );
        let enters = address.is_some_and(|address| {
            let look_up =
                || scope.symbol(address).is_some_and(|symbol| names.iter().any(|name| name == symbol.name));
            self.is_of_graph.get(&scope, address, look_up)
        });
        _ = if enters { self.open.insert(key, depth) } else { self.open.remove(&key) };
        enters
    }

    /// The same for one of the recording's own samples, as far as the trace has told.
    pub fn is_in_graph(&self, context: Context, cpu: i32) -> bool {
        self.printer.options.graph_functions.is_empty() || self.open.contains_key(&self.key(context, cpu))
    }

    /// Whether a sample of `event` is between the switches. It throws one only if it `is_kept` by the filters.
    pub fn switch(&mut self, event: usize, is_kept: impl FnOnce() -> bool) -> bool {
        if Some(event) != if self.is_off { self.on } else { self.off } || !is_kept() {
            return !self.is_off;
        }
        self.is_off = !self.is_off;
        self.printer.options.shows_switches
    }
}
