//! Loads a filter's shared object.

use std::env;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use libloading::os::unix;

use super::abi::{FilterEvent, Functions, Start, Stop};
use super::callbacks::FUNCTIONS;
use crate::Error;
use crate::text::{printable, printable_path};

/// Where distributions put what `perf --exec-path` prints.
const EXEC_PATHS: [&str; 2] = ["/usr/libexec/perf-core", "/usr/lib/perf-core"];

/// The functions that a filter has. It stays loaded until the program ends.
pub struct Library {
    pub name: String,
    pub start: Option<Start>,
    pub stop: Option<Stop>,
    pub filter_event_early: Option<FilterEvent>,
    pub filter_event: Option<FilterEvent>,
}

impl Library {
    pub fn load(file: &Path) -> Result<Self, Error> {
        // SAFETY: The user vouches for the code that loading runs.
        let library = unsafe { unix::Library::open(Some(find(file)), unix::RTLD_NOW) };
        let library = library.map_err(|cause| {
            Error::Failed(format!("cannot load the filter: {}", printable(cause.to_string().as_bytes())))
        })?;
        // Its threads and exit handlers may outlive its `stop`.
        let library = ManuallyDrop::new(library);
        // SAFETY: By the interface, each of these symbols has the type that it is given here.
        unsafe {
            if let Ok(functions) = library.get::<*mut Functions>(b"perf_dlfilter_fns") {
                functions.write(FUNCTIONS);
            }
            let filter = |name: &[u8]| library.get::<FilterEvent>(name).ok().map(|function| *function);
            Ok(Self {
                name: printable_path(file).into_owned(),
                start: library.get(b"start").ok().map(|function| *function),
                stop: library.get(b"stop").ok().map(|function| *function),
                filter_event_early: filter(b"filter_event_early"),
                filter_event: filter(b"filter_event"),
            })
        }
    }
}

/// A bare name is looked for in the current folder and among perf's own filters, and then left to the loader.
fn find(file: &Path) -> PathBuf {
    if file.as_os_str().as_encoded_bytes().contains(&b'/') {
        return file.into();
    }
    let local = env::home_dir().map(|home| home.join("libexec/perf-core"));
    let perfs = env::var_os("PERF_EXEC_PATH")
        .map(PathBuf::from)
        .into_iter()
        .chain(local)
        .chain(EXEC_PATHS.map(PathBuf::from));
    let folders = [PathBuf::from(".")].into_iter().chain(perfs.map(|folder| folder.join("dlfilters")));
    folders.map(|folder| folder.join(file)).find(|path| path.is_file()).unwrap_or_else(|| file.into())
}
