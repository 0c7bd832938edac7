//! Loads a filter's shared object.

use std::collections::BTreeSet;
use std::env;
use std::ffi::{CStr, c_char};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use libloading::os::unix;

use super::abi::{FilterEvent, Functions, Start, Stop};
use super::callbacks::FUNCTIONS;
use crate::Error;
use crate::text::{Text, printable, printable_path};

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

/// The current folder, and those of perf's own filters.
fn folders() -> impl Iterator<Item = PathBuf> {
    let local = env::home_dir().map(|home| home.join("libexec/perf-core"));
    let perfs = env::var_os("PERF_EXEC_PATH")
        .map(PathBuf::from)
        .into_iter()
        .chain(local)
        .chain(EXEC_PATHS.map(PathBuf::from));
    [PathBuf::from(".")].into_iter().chain(perfs.map(|folder| folder.join("dlfilters")))
}

/// The filters that a bare name finds, with what each says of itself, as perf's `--list-dlfilters` prints them.
pub fn list_dlfilters(is_long: bool) -> Text {
    let mut text = Text::default();
    text.put("List of available dlfilters:\n");
    let files = folders().flat_map(|folder| folder.read_dir().into_iter().flatten().flatten());
    let names = files.map(|file| PathBuf::from(file.file_name()));
    let names: BTreeSet<_> = names.filter(|name| name.extension().is_some_and(|it| it == "so")).collect();
    for (name, [short, long]) in names.iter().filter_map(|name| Some((name, descriptions(&find(name))?))) {
        writeln!(text, "  {:36} {}", printable_path(name), printable(short.as_bytes()));
        long.lines()
            .filter(|_| is_long)
            .for_each(|line| writeln!(text, "{:39}{}", "", printable(line.as_bytes())));
    }
    text
}

/// The short and the long one, if the file is a filter.
fn descriptions(path: &Path) -> Option<[String; 2]> {
    // Loading runs a library's code, so any other library is left alone.
    let (bytes, name) = (std::fs::read(path.is_file().then_some(path)?).ok()?, b"filter_event");
    bytes.windows(name.len()).any(|window| window == name).then_some(())?;
    let mut long = std::ptr::null();
    // SAFETY: As in `load`. By the interface, each text is a C string or null.
    unsafe {
        let library = ManuallyDrop::new(unix::Library::open(Some(path), unix::RTLD_NOW).ok()?);
        let describe =
            library.get::<unsafe extern "C" fn(*mut *const c_char) -> *const c_char>(b"filter_description");
        let short = describe.map_or(std::ptr::null(), |describe| describe(&raw mut long));
        Some([short, long].map(|text| {
            if text.is_null() { String::new() } else { CStr::from_ptr(text).to_string_lossy().into() }
        }))
    }
}

/// A bare name is looked for in those folders, and then left to the loader.
fn find(file: &Path) -> PathBuf {
    if file.as_os_str().as_encoded_bytes().contains(&b'/') {
        return file.into();
    }
    folders().map(|folder| folder.join(file)).find(|path| path.is_file()).unwrap_or_else(|| file.into())
}
