//! The options that choose a sample by those before it: `--graph-function`, `--switch-on` and `--switch-off`.

use rperf::flow::{Address, BranchFlags, Context, ThreadId};
use rperf::{Sample, SampleKind, Stacks};
use rustc_hash::FxHashMap;

use super::cache::AddressCache;
use super::in_order::Entry;
use super::line;
use super::printer::Printer;
use crate::Error;
use crate::text::printable;

pub struct Gate<'a> {
    printer: &'a Printer<'a>,
    /// For each thread that is in a function of the graph, the depth of its call.
    open: FxHashMap<(Option<ThreadId>, i32), usize>,
    /// The thread and the CPU of the last sample. Its depth is held here, and not in `open`.
    current: (Option<ThreadId>, i32, Option<usize>),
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
            current: (None, -1, None),
            is_of_graph: AddressCache::default(),
            on,
            off,
            is_off: on.is_some(),
        })
    }

    /// It must be asked about all entries, in order.
    #[inline]
    pub fn keeps(&mut self, entry: Entry<'_>) -> bool {
        let (printer, has_graph) = (self.printer, !self.printer.options.graph_functions.is_empty());
        match entry {
            Entry::Recorded(recorded, sample) => {
                let (id, mut placeholder) = (recorded.id, None);
                let is_kept = || {
                    let (who, scope) = printer.origin(recorded, &mut placeholder);
                    printer.keeps_sample(&who, &scope, Address(sample.ip), id.time.unwrap_or(0))
                };
                // Only the trace tells which function it is under.
                self.switch(id.event, is_kept)
                    && (!has_graph || self.depth(recorded.context, id.cpu.unwrap_or(-1)).is_some())
            }
            Entry::Traced(sample, stacks, event) => {
                let is_kept = || {
                    printer.keeps_sample(
                        &printer.who(sample),
                        &printer.scope_of(sample),
                        sample.ip,
                        sample.time,
                    )
                };
                (!has_graph || self.follow(sample, stacks)) & self.switch(event, is_kept)
            }
            Entry::Other(_) => true,
        }
    }

    /// That of a thread's call of a function of the graph, if it is in one.
    #[inline]
    fn depth(&mut self, Context { thread, .. }: Context, cpu: i32) -> &mut Option<usize> {
        let (last_thread, last_cpu, depth) = self.current;
        if (last_thread, last_cpu) != (thread, cpu) {
            // Each CPU has an idle thread, and maybe an unknown one, of its own.
            let key = |thread: Option<ThreadId>, cpu| {
                let is_shared = thread
                    .is_none_or(|thread| self.printer.recording.machine().thread_info(thread).tid() == 0);
                (thread, if is_shared { cpu } else { -1 })
            };
            self.open.extend(depth.map(|depth| (key(last_thread, last_cpu), depth)));
            self.current = (thread, cpu, self.open.remove(&key(thread, cpu)));
        }
        &mut self.current.2
    }

    /// Whether a sample from the trace is in a function of the graph, or in what that calls.
    #[inline]
    fn follow(&mut self, sample: &Sample, stacks: &Stacks<'_>) -> bool {
        let (names, &Sample { flags, ip, addr, kind, .. }) = (&self.printer.options.graph_functions, sample);
        let is_branch = kind == SampleKind::Branch;
        let depth = if is_branch { line::depth(flags, stacks) } else { stacks.depth };
        let calls = is_branch && flags.contains(BranchFlags::CALL) && !flags.contains(BranchFlags::TRACE_END);
        // Returns may not be among the samples. Then the next call from further out shows that the function is left.
        if self.depth(sample.context, sample.cpu).is_some_and(|open| depth >= open + usize::from(calls)) {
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
        *self.depth(sample.context, sample.cpu) = enters.then_some(depth);
        enters
    }

    /// Whether a sample of `event` is between the switches. It throws one only if it `is_kept` by the filters.
    #[inline]
    fn switch(&mut self, event: usize, is_kept: impl FnOnce() -> bool) -> bool {
        if Some(event) != if self.is_off { self.on } else { self.off } || !is_kept() {
            return !self.is_off;
        }
        self.is_off = !self.is_off;
        self.printer.options.shows_switches
    }
}
