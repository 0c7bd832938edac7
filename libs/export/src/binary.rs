//! Finds the binary that `--binary` names among those of a recording.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::Read;
use std::path::Path;

use rperf::flow::{FileOffset, MapId};
use rperf::machine::{BuildId, Image, ImageId, ImageSearch, Machine, Problem};
use rperf::profile::{CodeLocation, Counts};
use rperf_text::{losses, printable_path};

use super::Error;

/// How many binaries a message names.
const MOST_LISTED: usize = 8;

/// One build of a file that ran. The recording may know it by several paths.
pub struct Binary<'r> {
    pub machine: &'r Machine,
    pub image: &'r Image,
    /// One of the maps that show it.
    pub map: MapId,
    pub images: BTreeSet<ImageId>,
    instructions: u64,
}

impl Binary<'_> {
    /// What tells it from other binaries in any recording: its build id, or else its file name.
    pub fn identity(&self) -> String {
        self.image.build().map_or_else(|| self.image.short_name().into(), |id| format!("the build {id}"))
    }

    /// Where a site lies in the file, if it does.
    pub fn offset(&self, site: CodeLocation) -> Option<FileOffset> {
        let map = self.machine.map(site.map);
        self.images.contains(&map.image).then(|| map.file_offset(site.address))
    }

    /// The address that the ELF file has for a site, if that lies in it.
    pub fn address(&self, site: CodeLocation) -> Option<u64> {
        let address = self.offset(site).map(|_| self.machine.elf_address(site.map, site.address))?;
        // A kcore holds the modules too.
        (!self.image.is_kernel_text() || self.image.elf_offset(address).is_some()).then_some(address.0)
    }
}

/// The busiest first.
pub fn all_that_ran<'r>(machine: &'r Machine, counts: &Counts) -> Vec<Binary<'r>> {
    let mut binaries = BTreeMap::new();
    let ran = counts.instructions.chunk_by(|one, next| one.site.map == next.site.map);
    let ran =
        ran.map(|in_map| (in_map[0].site.map, in_map.iter().map(|instruction| instruction.count).sum()));
    // A branch stack shows code on which no sample fell.
    let branches = counts.branches.iter().flat_map(|branch| [Some(branch.from), branch.to]).flatten();
    let mut passed: Vec<_> = branches.map(|end| (end.map, 0)).collect();
    passed.sort_unstable();
    passed.dedup();
    for (map, instructions) in ran.chain(passed.into_iter().filter(|&(map, _)| machine.code(map).is_ok())) {
        let id = machine.map(map).image;
        let image = machine.image(id);
        let build = image.build().map(|build| build.to_string()).ok_or(id);
        let binary = binaries.entry(build).or_insert(Binary {
            machine,
            image,
            map,
            images: BTreeSet::new(),
            instructions: 0,
        });
        binary.images.insert(id);
        binary.instructions += instructions;
    }
    let mut binaries: Vec<_> = binaries.into_values().collect();
    binaries.sort_by_key(|binary| Reverse(binary.instructions));
    binaries
}

/// The images that a name may stand for. There is at least one.
pub struct Choice<'r> {
    machine: &'r Machine,
    name: String,
    /// In order.
    images: Vec<ImageId>,
}

impl<'r> Choice<'r> {
    pub fn new(machine: &'r Machine, given: &Path, warnings: &mut Vec<String>) -> Result<Self, Error> {
        let (name, is_path) = (printable_path(given).into_owned(), given.components().count() > 1);
        let has_id =
            |image: &Image| image.build_id().is_some_and(|id| id.to_string().eq_ignore_ascii_case(&name));
        let mut images = those(machine, |image| image.path() == given || has_id(image));
        if images.is_empty() {
            let file = given.file_name();
            images = those(machine, |image| file.is_some_and(|file| goes_by(image, file)));
            // A bare name is first that of a recorded binary, whatever lies in the current folder.
            if is_path || (images.is_empty() && given.is_file()) {
                images = originals(machine, given, &images)?;
            }
        } else if is_path {
            warnings.extend(rebuilt(machine, given, &images));
        }
        if images.is_empty() {
            let files =
                machine.images().iter().filter(|image| image.path().is_absolute() || image.bytes().is_ok());
            let mut names: Vec<_> = files.map(Image::short_name).collect();
            names.sort_by_cached_key(|known| {
                (Reverse((strsim::jaro_winkler(known, &name) * 1e3) as u32), known.clone())
            });
            names.dedup();
            return Err(Error::Lacks(format!("it has no binary {name}; it has {}", listed(names))));
        }
        Ok(Self { machine, name, images })
    }

    /// The one of them that the trace shows.
    pub fn that_ran(self, counts: &Counts) -> Result<Binary<'r>, Error> {
        let is_chosen =
            |binary: &Binary<'_>| binary.images.iter().any(|id| self.images.binary_search(id).is_ok());
        let (mut chosen, others): (Vec<_>, Vec<_>) =
            all_that_ran(self.machine, counts).into_iter().partition(is_chosen);
        let (name, image) = (&self.name, self.machine.image(self.images[0]));
        Err(Error::Lacks(match chosen.len() {
            1 if chosen[0].image.bytes().is_ok() => return Ok(chosen.remove(0)),
            0 | 1 if image.bytes().is_err() => {
                format!("the file of {} was not found; give --symfs or --buildid-dir", described(image))
            }
            0 => {
                let others = listed(others.iter().map(|other| other.image.short_name()));
                format!("its trace shows no instruction of {}; it shows {others}", image.name())
            }
            _ => {
                let all = listed(chosen.iter().map(|binary| described(binary.image).into()));
                format!("{name} stands for several binaries: {all}; give a path or a build id")
            }
        }))
    }
}

/// The recording calls the kernel `[kernel.kallsyms]`, and users call it by its file.
fn goes_by(image: &Image, name: &OsStr) -> bool {
    let is_its_file =
        || name == "vmlinux" || image.location().is_ok_and(|path| path.file_name() == Some(name));
    image.path().file_name() == Some(name) || (image.is_kernel_text() && is_its_file())
}

fn those(machine: &Machine, test: impl Fn(&Image) -> bool) -> Vec<ImageId> {
    machine.images().iter().zip(0..).filter(|(image, _)| test(image)).map(|(_, id)| ImageId(id)).collect()
}

/// The images of which the file at `copy` is a copy. `namesakes` are those with its file name.
fn originals(machine: &Machine, copy: &Path, namesakes: &[ImageId]) -> Result<Vec<ImageId>, Error> {
    let name = printable_path(copy);
    let namesakes_that = |test: &dyn Fn(&Image) -> bool| -> Vec<_> {
        namesakes.iter().copied().filter(|&id| test(machine.image(id))).collect()
    };
    let id = match build_id_at(copy) {
        Ok(id) => id,
        Err(problem) => {
            // The very file that was decoded may be bare code.
            let place = copy.canonicalize().ok();
            let itself = namesakes_that(&|image| {
                image.location().is_ok_and(|found| found.canonicalize().ok() == place)
            });
            let is_it = problem == Problem::NotElf && !itself.is_empty();
            return if is_it {
                Ok(itself)
            } else {
                Err(Error::Unusable(format!("--binary {name}: {problem}")))
            };
        }
    };
    let mut same = those(machine, |image| id.is_some() && image.build() == id);
    if same.is_empty() {
        // Nothing but its name tells a binary that has no id.
        same = namesakes_that(&|image| image.build().is_none());
    }
    match namesakes.first() {
        Some(&other) if same.is_empty() => Err(Error::Lacks(mismatch(copy, id, machine.image(other)))),
        _ => Ok(same),
    }
}

/// The counts are right all the same, but the next tool will most likely be given this file.
fn rebuilt(machine: &Machine, path: &Path, images: &[ImageId]) -> Option<String> {
    let is_other = |id, image: &Image| image.build().is_some_and(|ran| Some(ran) != id);
    let id = build_id_at(path)
        .ok()
        .filter(|&id| images.iter().all(|&image| is_other(id, machine.image(image))))?;
    Some(format!("{}; the export is for that build", mismatch(path, id, machine.image(images[0]))))
}

fn build_id_at(path: &Path) -> Result<Option<BuildId>, Problem> {
    let mut bytes = Vec::new();
    ImageSearch::default().open_file(path)?.read_to_end(&mut bytes)?;
    if bytes.starts_with(b"\x7fELF") { Ok(BuildId::of_elf(&bytes)) } else { Err(Problem::NotElf) }
}

fn mismatch(path: &Path, id: Option<BuildId>, ran: &Image) -> String {
    let id = id.map_or("no build id".to_owned(), |id| format!("the build id {id}"));
    format!("{} has {id}, but what ran is {}", printable_path(path), described(ran))
}

fn described(image: &Image) -> String {
    format!("{} ({})", image.name(), losses::build_id(image))
}

pub fn listed(names: impl IntoIterator<Item = Box<str>>) -> String {
    let names: Vec<_> = names.into_iter().collect();
    match names.len() {
        0 => "none".to_owned(),
        1..=MOST_LISTED => names.join(", "),
        all => format!("{} and {} more", names[..MOST_LISTED].join(", "), all - MOST_LISTED),
    }
}
