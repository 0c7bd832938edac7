//! Inputs that replace one file of a *stage*: a folder in `stages/` with a recording and all that it needs.
//!
//! Such an input is a selector byte, a line with the file's path below `stages/`, and the file's new bytes.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rperf::Source;

/// Larger files make each run slow, and reach no other code.
const LARGEST_SEED: usize = 1 << 15;

static ORIGINALS: LazyLock<BTreeMap<PathBuf, Vec<u8>>> = LazyLock::new(|| {
    let root = crate::folder("stages");
    let (mut files, mut waiting) = (BTreeMap::new(), vec![root.clone()]);
    while let Some(folder) = waiting.pop() {
        for entry in folder.read_dir().expect("fuzz/make-stages has been run") {
            let path = entry.unwrap().path();
            if path.is_dir() {
                waiting.push(path);
            } else {
                files.insert(path.strip_prefix(&root).unwrap().to_owned(), fs::read(&path).unwrap());
            }
        }
    }
    files
});

/// A copy of all stages, so that a crash leaves the originals whole.
static COPY: LazyLock<PathBuf> = LazyLock::new(|| {
    let copy = crate::SCRATCH.join("stages");
    for (path, bytes) in ORIGINALS.iter() {
        fs::create_dir_all(copy.join(path).parent().unwrap()).unwrap();
        fs::write(copy.join(path), bytes).unwrap();
    }
    copy
});

/// A stage in which one file has been replaced.
pub struct Staged<'a> {
    /// What to do with it.
    pub selector: u8,
    /// The stage.
    pub folder: PathBuf,
    /// The file.
    pub file: PathBuf,
    /// What that holds now.
    pub bytes: &'a [u8],
}

/// Seeds a target with each file whose path is `wanted`.
pub fn seed(target: &str, wanted: impl Fn(&str) -> bool) {
    let files = ORIGINALS.iter().map(|(path, bytes)| (path.to_str().unwrap(), bytes));
    for (index, (path, bytes)) in
        files.filter(|(path, bytes)| wanted(path) && bytes.len() < LARGEST_SEED).enumerate()
    {
        for selector in [0, (index * 37) as u8] {
            crate::seed(target, &[&[selector], path.as_bytes(), b"\n", bytes].concat());
        }
    }
}

/// Calls `test` with the stage that an input describes, if it does.
pub fn run(input: &[u8], test: impl FnOnce(&Staged<'_>)) -> Option<()> {
    let (&selector, rest) = input.split_first()?;
    let (name, bytes) = rest.split_at(rest.iter().position(|&byte| byte == b'\n')?);
    let (path, original) = ORIGINALS.get_key_value(Path::new(str::from_utf8(name).ok()?))?;
    let staged = Staged {
        selector,
        folder: COPY.join(path.iter().next()?),
        file: COPY.join(path),
        bytes: &bytes[1..],
    };
    fs::write(&staged.file, staged.bytes).unwrap();
    test(&staged);
    fs::write(&staged.file, original).ok()
}

/// How to open a stage.
pub fn source(stage: &Path) -> Source {
    if stage.join("fixture.ini").exists() || !stage.join("perf.data").exists() {
        return rperf_regress::resolve(&Source::new(stage)).unwrap_or_else(|_| Source::new(stage));
    }
    let mut source = Source::new(stage.join("perf.data"));
    source.search.symfs = Some(stage.join("root"));
    source
}
