//! Places the code of jitdump files among the other facts.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rperf_flow::Address;

use crate::space::ProcessId;
use crate::text::printable;
use crate::{JitTime, MachineBuilder, Map, Moment, jit};

#[derive(Debug, Default)]
pub(super) struct JitCode {
    /// The dumps that have been read, with the pid that announced each.
    dumps: BTreeSet<(i32, Vec<u8>)>,
    /// Code that is yet to be loaded, by its moment and then in the order read.
    pending: BTreeMap<(Moment, usize), (ProcessId, Map)>,
    count: usize,
    /// Where code has been loaded.
    starts: BTreeSet<(ProcessId, Address)>,
}

impl JitCode {
    /// The next load up to `at`.
    pub fn next_due(&mut self, at: Moment) -> Option<(Moment, ProcessId, Map)> {
        let ((loaded, _), (process, map)) =
            self.pending.first_entry().filter(|next| next.key().0 <= at)?.remove_entry();
        self.starts.insert((process, map.start));
        Some((loaded, process, map))
    }

    /// Whether loaded code starts in `range`.
    pub fn has_code(&self, process: ProcessId, range: Range<Address>) -> bool {
        self.starts.range((process, range.start)..(process, range.end)).next().is_some()
    }

    pub fn forget(&mut self, process: ProcessId) {
        self.starts.extract_if((process, Address(0))..=(process, Address(u64::MAX)), |_| true).for_each(drop);
    }
}

impl MachineBuilder {
    /// If a process announces its jitdump by mapping `path`, reads that, and maps each function at its time.
    ///
    /// `clock` gives the moment of a time in the dump, if the recording has the means.
    pub fn jit_dump(
        &mut self,
        at: Moment,
        pid: i32,
        tid: i32,
        path: &[u8],
        clock: &dyn Fn(JitTime) -> Option<Moment>,
    ) {
        if !jit::is_dump(path) || !self.jit.dumps.insert((pid, path.into())) {
            return;
        }
        let thread = self.thread(at, pid, tid);
        let process = self.threads.get(thread).process;
        let (maps, problem) = jit::read(path, &mut self.images, clock);
        self.warnings.extend(problem);
        let mut untimed: Vec<_> =
            maps.iter().filter(|(at, _)| at.is_none()).map(|(_, map)| (map.start, map.end)).collect();
        untimed.sort_unstable();
        if untimed.windows(2).any(|pair| pair[1].0 < pair[0].1) {
            self.warnings.push(format!(
                "jitdump {}: its clock is not the recording's, so where code was replaced, only the last is seen; \
                 record with -k mono, or for Intel PT set JITDUMP_USE_ARCH_TIMESTAMP=1",
                printable(path)
            ));
        }
        for (loaded, map) in maps {
            self.jit.count += 1;
            self.jit.pending.insert((loaded.unwrap_or(self.now), self.jit.count), (process, map));
        }
    }
}
