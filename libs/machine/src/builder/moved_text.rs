//! Text that a program has copied to anonymous pages at its own address, to have huge pages. It is still its file's.
//!
//! No record tells of an unmapping, so this looks like a JIT compiler that reuses the place of a closed library.
//! But a program's own file is never closed, and such a copy of a library is made of whole huge pages.

use rperf_flow::Address;
use rustc_hash::FxHashMap;

use crate::image::Kind;
use crate::space::ProcessId;
use crate::{MachineBuilder, Map, When};

const HUGE_PAGE: u64 = 2 << 20;

/// For each process, the executable maps of its program's own file, which is the first that it maps.
#[derive(Debug, Default)]
pub(super) struct Programs(FxHashMap<ProcessId, Vec<Map>>);

impl Programs {
    pub fn fork(&mut self, parent: ProcessId, child: ProcessId) {
        if let Some(text) = self.0.get(&parent).cloned() {
            self.0.insert(child, text);
        }
    }

    pub fn forget(&mut self, process: ProcessId) {
        self.0.remove(&process);
    }

    fn note(&mut self, process: ProcessId, map: Map) {
        const MOST_SEGMENTS: usize = 16;
        let text = self.0.entry(process).or_default();
        if text.first().is_none_or(|first| first.image == map.image) && text.len() < MOST_SEGMENTS {
            text.push(map);
        }
    }
}

impl MachineBuilder {
    /// Adds a process's map, but leaves moved text to its file.
    pub(super) fn map_beside_moved_text(&mut self, process: ProcessId, map: Map, is_executable: bool) {
        let kind = self.images.kind(map.image);
        let is_copy = matches!(kind, Kind::Jit | Kind::Anonymous)
            && is_huge(&map)
            && self.mapped(process, map.start, Kind::File).is_some_and(|text| map.end <= text.end);
        if is_copy {
            return;
        }
        self.spaces.map_user(self.now, process, map);
        let restored = match kind {
            Kind::Jit => {
                let text = self.programs.0.get(&process).into_iter().flatten();
                text.filter_map(|text| text.part(text.start.max(map.start), text.end.min(map.end))).collect()
            }
            Kind::File if is_executable => {
                self.programs.note(process, map);
                Vec::from_iter(self.copy_before(process, &map))
            }
            _ => Vec::new(),
        };
        restored.into_iter().for_each(|text| self.spaces.map_user(self.now, process, text));
    }

    /// Where a process ran before perf, its copy shows as a hole between the head and the `tail` of a file's text.
    fn copy_before(&self, process: ProcessId, tail: &Map) -> Option<Map> {
        let before = |map: &Map| Address(map.start.0.wrapping_sub(1));
        let hole = self.mapped(process, before(tail), Kind::Jit).filter(is_huge)?;
        let head = self.mapped(process, before(&hole), Kind::File).filter(|head| head.image == tail.image)?;
        let offset = head.file_offset(hole.start);
        (head.file_offset(tail.start) == tail.offset)
            .then(|| Map::new(hole.start, hole.end, offset, head.image))
    }

    fn mapped(&self, process: ProcessId, address: Address, kind: Kind) -> Option<Map> {
        let id = self.spaces.find_user(process, address, When::Exactly(self.now))?;
        Some(self.spaces.maps()[id.0 as usize]).filter(|map| self.images.kind(map.image) == kind)
    }
}

fn is_huge(map: &Map) -> bool {
    (map.start.0 | map.end.0).is_multiple_of(HUGE_PAGE)
}
