//! What tells the binaries of all recordings apart.

use std::sync::{Arc, Mutex, PoisonError};

use rperf::machine::{BuildId, ImageId, Machine};
use rustc_hash::FxHashMap;

use super::options::Options;

/// One build, whatever its path on each host. Without a build id it goes by its name alone.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Binary {
    /// The text of the `dso` column, for the first path that it was met under.
    pub name: String,
    /// In hexadecimal.
    pub build: Option<String>,
}

/// The builds of all recordings so far.
pub type Builds = Mutex<FxHashMap<BuildId, Arc<Binary>>>;

/// Those of one recording. Each is looked up when a row first needs it, as that may open its file.
pub struct Binaries<'a> {
    machine: &'a Machine,
    options: &'a Options,
    builds: &'a Builds,
    by_image: Mutex<FxHashMap<Option<ImageId>, Arc<Binary>>>,
}

impl<'a> Binaries<'a> {
    pub fn new(machine: &'a Machine, options: &'a Options, builds: &'a Builds) -> Self {
        Self { machine, options, builds, by_image: Mutex::default() }
    }

    pub fn of(&self, image: Option<ImageId>) -> Arc<Binary> {
        let look_up = || {
            let build = image.and_then(|image| self.machine.image(image).build());
            let new = || Arc::new(Binary { name: self.name(image), build: build.map(|id| id.to_string()) });
            let mut builds = self.builds.lock().unwrap_or_else(PoisonError::into_inner);
            build.map_or_else(new, |build| Arc::clone(builds.entry(build).or_insert_with(new)))
        };
        let mut by_image = self.by_image.lock().unwrap_or_else(PoisonError::into_inner);
        Arc::clone(by_image.entry(image).or_insert_with(look_up))
    }

    fn name(&self, image: Option<ImageId>) -> String {
        let Some(image) = image.map(|image| self.machine.image(image)) else { return "[unknown]".into() };
        match image.name().strip_prefix("/tmp/perf-").and_then(|rest| rest.strip_suffix(".map")) {
            _ if self.options.verbose => image.name().into(),
            Some(pid) => format!("[JIT] tid {pid}"),
            None => image.short_name().into(),
        }
    }
}

/// Names `binaries` in a column. Builds that share a name get the start of their ids.
pub fn namer<'a>(binaries: impl Iterator<Item = &'a Binary>) -> impl Fn(&Binary) -> String {
    let mut only = FxHashMap::default();
    for binary in binaries {
        only.entry(&*binary.name).or_insert(Some(binary)).take_if(|first| *first != binary);
    }
    move |binary| match (&binary.build, only.get(&*binary.name)) {
        (Some(build), Some(None)) => format!("{} ({build:.8})", binary.name),
        _ => binary.name.clone(),
    }
}
