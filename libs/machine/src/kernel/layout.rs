//! Turns what was recorded of a kernel, and the files found for it, into images and maps.

use std::cmp::Reverse;
use std::sync::Arc;

use rperf_flow::{Address, FileOffset};

use super::files::KernelFiles;
use super::part::{KernelPart, Role};
use super::{Area, Change, Recorded, kallsyms};
use crate::elf::Segment;
use crate::image::{Catalog, Kind};
use crate::space::{Edit, KernelSpace, Spaces};
use crate::{ImageId, Map, RejectedPath};

const HOST_NAME: &[u8] = b"[kernel.kallsyms]";
const GUEST_NAME: &[u8] = b"[guest.kernel.kallsyms]";

impl Recorded {
    /// Also tells what is wrong with the files that the user named.
    pub fn finish(
        mut self,
        is_host: bool,
        images: &mut Catalog,
        spaces: &mut Spaces,
    ) -> (KernelSpace, Vec<RejectedPath>) {
        let search = Arc::clone(images.search());
        let named = if is_host { &search.kernel } else { &search.guest_kernel };
        if self.text.is_none() && (named.kallsyms.is_some() || named.vmlinux.is_some()) {
            let path = if is_host { HOST_NAME } else { GUEST_NAME }.into();
            let (start, end) = (Address(1 << 63), Address(u64::MAX));
            self.text = Some(Area { start, end, offset: 0, path, build_id: None });
        }
        let files = self.text.as_ref().map(|_| KernelFiles::find(&search, named, &self, is_host));
        let files = Arc::new(files.unwrap_or_default());
        let mut maps = self.text_maps(&files, images, is_host);
        let modules = self.modules.iter().map(|module| {
            let (start, end) = (module.start, module.end);
            let part = KernelPart::new(&files, Role::Module, vec![(start..end, FileOffset(0))]);
            Map::new(
                start,
                end,
                FileOffset(0),
                images.add_kernel(Kind::Module, &module.path, module.build_id, part),
            )
        });
        // A copy of the memory has the modules as they ran.
        let at = if files.kcore.as_ref().is_some_and(|kcore| !kcore.is_live()) { 0 } else { maps.len() };
        maps.splice(at..at, modules.collect::<Vec<_>>());

        let edits = self.changes.into_iter().filter_map(|(at, change)| {
            let edit = match change {
                Change::Register { ref name, .. } if kallsyms::is_mark(name) => return None,
                Change::Register { start, end, name, code } => {
                    let role = Role::Generated { name: name.clone(), code };
                    let part = KernelPart::new(&files, role, vec![(start..end, FileOffset(0))]);
                    Edit::Map(Map::new(
                        start,
                        end,
                        FileOffset(0),
                        images.add_kernel(Kind::Generated, &name, None, part),
                    ))
                }
                Change::Unregister { start, end } => Edit::Unmap(start..end),
                Change::Poke { address, old, new } => Edit::Poke { address, old, new },
            };
            Some((at, edit))
        });
        (spaces.add_kernel(&maps, &edits.collect::<Vec<_>>()), files.complaints.clone())
    }

    fn text_maps(&self, files: &Arc<KernelFiles>, images: &mut Catalog, is_host: bool) -> Vec<Map> {
        let Some(text) = &self.text else { return Vec::new() };
        let loaded = |segment: &Segment| {
            let end = segment.address.saturating_add(segment.file_size);
            (Address(segment.address)..Address(end), FileOffset(segment.offset))
        };
        let ranges = match (&files.kcore, &files.vmlinux) {
            (Some(kcore), _) if kcore.is_live() => vec![(text.start..text.end, FileOffset(0))],
            (Some(kcore), _) => kcore.segments.iter().map(loaded).collect(),
            (None, Some(vmlinux)) => vmlinux.segments.iter().map(loaded).collect(),
            (None, None) => vec![(text.start..text.end, FileOffset(text.start.0))],
        };
        let path = match self.listed.as_ref().map_or(&text.path, |(path, _)| path) {
            // Records that were made within a guest take it for the host.
            path if !is_host && path == HOST_NAME => GUEST_NAME,
            path => path,
        };
        let kind = if is_host { Kind::Kernel } else { Kind::GuestKernel };
        let image = images.add_kernel(
            kind,
            path,
            self.build_id(),
            KernelPart::new(files, Role::Text, ranges.clone()),
        );
        let mut maps: Vec<_> = ranges
            .into_iter()
            .map(|(range, offset)| Map::new(range.start, range.end, offset, image))
            .collect();
        let trampolines: Vec<_> =
            self.trampolines.iter().filter_map(|area| second_view(area, &maps, image)).collect();
        maps.extend(trampolines);
        // What is small hides what is large: a recorded text can reach to the end of memory.
        maps.sort_by_key(|map| Reverse(map.end.since(map.start)));
        maps
    }
}

/// A trampoline's offset is the address of the text that it shows.
fn second_view(trampoline: &Area, text: &[Map], image: ImageId) -> Option<Map> {
    let shown = Address(trampoline.offset);
    let offset = text.iter().rfind(|map| map.contains(shown))?.file_offset(shown);
    Some(Map::new(trampoline.start, trampoline.end, offset, image))
}
