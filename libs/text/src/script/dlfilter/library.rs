//! Loads a filter's shared object.

use std::env;
use std::ffi::{CStr, CString, c_void};
use std::mem::transmute;
use std::path::{Path, PathBuf};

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
        let path = CString::new(find(file).into_os_string().into_encoded_bytes())
            .map_err(|cause| Error::Failed(cause.to_string()))?;
        // SAFETY: The name is a C string. The user vouches for the code that loading runs.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) };
        if handle.is_null() {
            // SAFETY: After a failure, `dlerror` gives a C string that lasts until this thread's next such call.
            let cause = unsafe { CStr::from_ptr(libc::dlerror()) };
            return Err(Error::Failed(format!("cannot load the filter: {}", printable(cause.to_bytes()))));
        }
        // SAFETY: The handle is open. By the interface, each of these symbols has the type that it is given
        // here; a null pointer is `None`.
        let library = unsafe {
            let symbol = |name: &CStr| libc::dlsym(handle, name.as_ptr());
            let functions = symbol(c"perf_dlfilter_fns").cast::<Functions>();
            if !functions.is_null() {
                functions.write(FUNCTIONS);
            }
            let filter = |name| transmute::<*mut c_void, Option<FilterEvent>>(symbol(name));
            Self {
                name: printable_path(file).into_owned(),
                start: transmute::<*mut c_void, Option<Start>>(symbol(c"start")),
                stop: transmute::<*mut c_void, Option<Stop>>(symbol(c"stop")),
                filter_event_early: filter(c"filter_event_early"),
                filter_event: filter(c"filter_event"),
            }
        };
        Ok(library)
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
