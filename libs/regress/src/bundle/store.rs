//! Writes the files of a fixture, or the parts of them that it needs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rperf::Recording;
use rperf::machine::{BuildId, Image, ImageId, ImageSearch};
use rperf_files::MappedFile;

use rustc_hash::{FxHashMap, FxHashSet};

use super::footprint::Footprint;
use super::{elf, symbol_list};
use crate::Error;
use crate::fixture::{Excerpt, StoredFile, write_file};

const FOLDER: &str = "files";
/// Code is kept in aligned runs of this length, which joins neighbouring blocks.
const GRAIN: u64 = 32;

/// How much of its files a fixture gets.
pub(super) enum Keeping {
    Least,
    /// Also all symbols of these images. Where symbols overlap, the others decide which one is named.
    SymbolsOf(BTreeSet<ImageId>),
    Everything,
}

impl Keeping {
    pub fn words(&self) -> &'static str {
        match self {
            Self::Least => "the code and symbols that it touches",
            Self::SymbolsOf(_) => "the code that it touches, and all symbols where they overlap",
            Self::Everything => "whole files",
        }
    }
}

/// The files that decoding has opened.
pub(super) struct Store<'a> {
    pub search: &'a ImageSearch,
    pub recording: &'a Recording,
    pub footprint: &'a Footprint,
    /// The path of each by its name.
    pub files: BTreeMap<PathBuf, PathBuf>,
    /// What takes the place of DWARF: the image and the text of each table, by its name.
    pub line_tables: BTreeMap<PathBuf, (ImageId, String)>,
}

/// One file, with all the places and names that it has.
struct Copies<'a> {
    bytes: MappedFile,
    paths: Vec<&'a Path>,
    names: Vec<PathBuf>,
}

/// What is asked for each file, and would otherwise take a search of all images.
struct Lookup<'a> {
    /// The build ids of the images that keep all their symbols.
    unlike_builds: FxHashSet<Option<BuildId>>,
    /// The files that were added as code, even if none of that ran.
    code_paths: FxHashSet<&'a Path>,
}

enum Form {
    Whole,
    Excerpt(Excerpt),
    Lines(Vec<u8>),
}

pub(crate) fn map(search: &ImageSearch, path: &Path) -> Result<MappedFile, Error> {
    let opened = search.open_file(path);
    search.inputs.check().map_err(rperf::Error::from)?;
    let file = opened.map_err(|problem| Error::unfit(path, problem.to_string()))?;
    MappedFile::read(&file).map_err(Error::at(path))
}

impl Store<'_> {
    /// Replaces the files in the fixture's `folder`.
    pub fn write(&self, folder: &Path, keeping: &Keeping) -> Result<Vec<StoredFile>, Error> {
        let inner = folder.join(FOLDER);
        inner.exists().then(|| fs::remove_dir_all(&inner)).transpose().map_err(Error::at(&inner))?;
        fs::create_dir(&inner).map_err(Error::at(&inner))?;
        let mut located = BTreeMap::<&Path, Vec<ImageId>>::new();
        for image in self.footprint.images() {
            self.image(image)
                .location()
                .into_iter()
                .for_each(|path| located.entry(path).or_default().push(image));
        }
        let (mut stored, mut used) = (Vec::new(), BTreeMap::new());
        let mut put = |names: &[PathBuf], shown: &Path, bytes: &[u8], form: Form| {
            let is_excerpt = matches!(form, Form::Excerpt(_));
            let path = Path::new(FOLDER).join(file_name(shown, is_excerpt, &mut used));
            let fill = |out: &mut io::BufWriter<fs::File>| match form {
                Form::Whole => out.write_all(bytes),
                Form::Excerpt(excerpt) => excerpt.write(bytes, out),
                Form::Lines(lines) => out.write_all(&lines),
            };
            write_file(&folder.join(&path), fill).map_err(Error::at(&inner))?;
            stored.extend(names.iter().map(|name| StoredFile {
                name: name.clone(),
                stored: path.clone(),
                is_excerpt,
            }));
            Ok::<_, Error>(())
        };
        let lookup = self.lookup(keeping);
        for Copies { bytes, paths, names } in self.copies()? {
            let images: Vec<_> =
                paths.into_iter().filter_map(|path| located.remove(path)).flatten().collect();
            let binary =
                images.first().map(|&image| self.image(image)).filter(|image| !image.is_kernel_text());
            let shown = binary.map_or(names[0].as_path(), Image::path);
            put(&names, shown, &bytes, self.form(&names[0], &bytes, &images, keeping, &lookup))?;
        }
        // The running kernel's vDSO is in no file.
        for image in
            located.into_values().flatten().map(|image| self.image(image)).filter(|image| !image.is_kernel())
        {
            let plain = || Path::new("/").join(image.path());
            let name = image.build_id().map_or_else(plain, |id| ImageSearch::cache_name(id, "vdso"));
            put(&[name], image.path(), image.bytes().unwrap_or_default(), Form::Whole)?;
        }
        for (name, (image, table)) in &self.line_tables {
            let shown = self.image(*image).path().with_added_extension("lines");
            put(std::slice::from_ref(name), &shown, table.as_bytes(), Form::Whole)?;
        }
        stored.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(stored)
    }

    /// A binary is often both at its path and in the build-id cache.
    fn copies(&self) -> Result<Vec<Copies<'_>>, Error> {
        let (mut all, mut by_path, mut by_id) =
            (Vec::<Copies<'_>>::new(), BTreeMap::new(), FxHashMap::<_, Vec<usize>>::default());
        for (name, path) in &self.files {
            let bytes = map(self.search, path)?;
            let builds = BuildId::of_elf(&bytes).map(|id| by_id.entry(id).or_default());
            let same = || builds.as_ref()?.iter().copied().find(|&index| *all[index].bytes == *bytes);
            let index = *by_path.entry(path).or_insert_with(|| same().unwrap_or(all.len()));
            if index == all.len() {
                builds.into_iter().for_each(|builds| builds.push(index));
                all.push(Copies { bytes, paths: Vec::new(), names: Vec::new() });
            }
            all[index].paths.push(path);
            all[index].names.push(name.clone());
        }
        Ok(all)
    }

    fn image(&self, image: ImageId) -> &Image {
        self.recording.machine().image(image)
    }

    /// What to keep of a file from which `images` have their code.
    fn form(
        &self,
        name: &Path,
        bytes: &[u8],
        images: &[ImageId],
        keeping: &Keeping,
        lookup: &Lookup<'_>,
    ) -> Form {
        let has_all_symbols = match keeping {
            Keeping::Least => false,
            Keeping::SymbolsOf(unlike) if !images.is_empty() => {
                images.iter().any(|image| unlike.contains(image))
            }
            // Only a build id tells whose symbols another file than the binary holds.
            Keeping::SymbolsOf(_) => BuildId::of_elf(bytes)
                .is_none_or(|own| [Some(own), None].iter().any(|id| lookup.unlike_builds.contains(id))),
            Keeping::Everything => return Form::Whole,
        };
        let names = (!has_all_symbols).then_some(&self.footprint.names);
        // Offsets in an image that is only a part of its file, or was made from it, say nothing of the file.
        if images.iter().any(|&image| self.image(image).bytes().is_ok_and(|own| own.len() != bytes.len())) {
            return Form::Whole;
        }
        let mut excerpt = match elf::outline(bytes, names) {
            Some(outline) => outline,
            None if !images.is_empty() || lookup.code_paths.contains(self.files[name].as_path()) => {
                Excerpt::default()
            }
            None => {
                return names
                    .and_then(|names| symbol_list::lines(self.is_kallsyms(name), name, bytes, names))
                    .map_or(Form::Whole, Form::Lines);
            }
        };
        for (offset, length) in images.iter().flat_map(|&image| self.footprint.code(image)) {
            excerpt.keep(offset - offset % GRAIN, (offset % GRAIN + length).next_multiple_of(GRAIN));
        }
        Form::Excerpt(excerpt)
    }

    fn is_kallsyms(&self, name: &Path) -> bool {
        let given = [&self.search.kernel.kallsyms, &self.search.guest_kernel.kallsyms];
        name.ends_with("kallsyms") || given.into_iter().flatten().any(|list| *list == self.files[name])
    }

    fn lookup(&self, keeping: &Keeping) -> Lookup<'_> {
        let unlike = if let Keeping::SymbolsOf(unlike) = keeping { Some(unlike) } else { None };
        let build = |&image| BuildId::of_elf(self.image(image).bytes().ok()?);
        let opened: FxHashSet<_> = self.files.values().map(PathBuf::as_path).collect();
        let images = self.recording.machine().images().iter();
        let code = images.filter(|image| opened.contains(image.path()) && image.bytes().is_ok());
        Lookup {
            unlike_builds: unlike.into_iter().flatten().map(build).collect(),
            code_paths: code.map(Image::path).collect(),
        }
    }
}

/// A new name that any file system takes, even one that ignores letter case.
/// `used` has how often each name was wanted.
fn file_name(shown: &Path, is_excerpt: bool, used: &mut BTreeMap<String, u64>) -> String {
    const LONGEST: usize = 64;
    let last = shown.file_name().unwrap_or_default().to_string_lossy();
    let is_safe = |letter: &char| letter.is_ascii_alphanumeric() || "._-".contains(*letter);
    let safe: String = last.chars().filter(is_safe).take(LONGEST).collect();
    let safe = Some(safe.trim_matches(['.', '-'])).filter(|safe| !safe.is_empty()).unwrap_or("file");
    let suffix = if is_excerpt { ".excerpt" } else { "" };
    let mut name = format!("{safe}{suffix}");
    loop {
        let count = used.entry(name.to_lowercase()).or_default();
        *count += 1;
        if *count == 1 {
            return name;
        }
        name = format!("{count}-{name}");
    }
}
