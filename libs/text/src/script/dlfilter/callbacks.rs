//! The functions that a filter can call, and the state behind its `ctx`.

use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::{self, null, null_mut};

use rperf::Callchains;
use rperf::flow::{Address, InstructionSet};
use rperf::perf_data::Attr;

use super::abi::{Context, Functions, Location};
use super::locations::Locations;
use crate::script::instruction::{Code, Isa};
use crate::script::scope::Scope;

pub const FUNCTIONS: Functions = Functions {
    resolve_ip,
    resolve_addr,
    args,
    resolve_address,
    insn,
    srcline,
    attr,
    object_code,
    al_cleanup,
};

/// The sample that a filter is being asked about.
#[derive(Clone, Copy)]
pub struct Current<'a> {
    pub scope: Scope<'a>,
    pub event: usize,
    pub ip: Address,
    /// If it is the address of code.
    pub addr: Option<Address>,
    /// As in [`rperf::Sample`].
    pub length: u8,
    pub set: Option<InstructionSet>,
    /// It lasts as long as the sample is current.
    pub comm: *const str,
    /// Its callchain and its event, which last as long.
    pub callchain: *const [u64],
    pub attr: *const Attr,
    /// Whether the options that choose threads leave it out.
    pub is_filtered: bool,
}

/// It keeps its address from `start` to `stop`, as a filter may keep its `ctx`.
pub struct Host<'a> {
    pub current: Cell<Option<Current<'a>>>,
    pub locations: RefCell<Locations>,
    isa: Isa,
    /// The C strings that `argument_list` points to. Like `main`'s, a filter may write to them.
    _arguments: Vec<Vec<Cell<u8>>>,
    argument_list: Vec<Cell<*mut c_char>>,
    /// Each event's `perf_event_attr`.
    attrs: Vec<Vec<Cell<u64>>>,
    ip: Cell<Location>,
    addr: Cell<Location>,
}

impl Host<'_> {
    pub fn new(arguments: &[CString], attrs: impl Iterator<Item = Vec<u8>>, isa: Isa) -> Self {
        let arguments: Vec<Vec<_>> = arguments
            .iter()
            .map(|text| text.to_bytes_with_nul().iter().copied().map(Cell::new).collect())
            .collect();
        let starts = arguments.iter().map(|text| text.as_ptr().cast_mut().cast());
        let words = |bytes: Vec<u8>| {
            bytes.as_chunks().0.iter().map(|&word| Cell::new(u64::from_ne_bytes(word))).collect()
        };
        Self {
            current: Cell::new(None),
            locations: RefCell::default(),
            isa,
            argument_list: starts.chain([null_mut()]).map(Cell::new).collect(),
            _arguments: arguments,
            attrs: attrs.map(words).collect(),
            ip: Cell::default(),
            addr: Cell::default(),
        }
    }

    pub fn as_context(&self) -> Context {
        ptr::from_ref(self).cast_mut().cast()
    }
}

/// The host and its sample. There is none during `start` and `stop`.
///
/// # Safety
/// `context` is the one that the filter was given, and this is the thread that calls the filter. The functions
/// below ask the same, and that each pointer is null or valid for what the interface says of it.
unsafe fn current<'a>(context: Context) -> Option<(&'a Host<'a>, Current<'a>)> {
    // SAFETY: It came from `Host::as_context`, and the host outlives every call of the filter.
    let host = unsafe { context.cast::<Host<'a>>().as_ref() }?;
    Some((host, host.current.get()?))
}

unsafe extern "C" fn resolve_ip(context: Context) -> *const Location {
    // SAFETY: The filter keeps to the interface.
    let Some((host, sample)) = (unsafe { current(context) }) else { return null() };
    let mut locations = host.locations.borrow_mut();
    // SAFETY: The sample is current.
    let comm = locations.c_string(unsafe { &*sample.comm });
    host.ip.set(Location {
        comm,
        filtered: sample.is_filtered.into(),
        ..locations.of(&sample.scope, sample.ip)
    });
    host.ip.as_ptr()
}

unsafe extern "C" fn resolve_addr(context: Context) -> *const Location {
    // SAFETY: The filter keeps to the interface.
    let Some((host, Current { scope, addr: Some(addr), .. })) = (unsafe { current(context) }) else {
        return null();
    };
    host.addr.set(host.locations.borrow_mut().of(&scope, addr));
    host.addr.as_ptr()
}

unsafe extern "C" fn args(context: Context, count: *mut c_int) -> *mut *mut c_char {
    // SAFETY: As for `current`, and `count` is null or an integer.
    let (Some(host), Some(count)) = (unsafe { (context.cast::<Host<'_>>().as_ref(), count.as_mut()) }) else {
        return null_mut();
    };
    *count = host.argument_list.len() as c_int - 1;
    host.argument_list.as_ptr().cast_mut().cast()
}

unsafe extern "C" fn resolve_address(context: Context, address: u64, location: *mut Location) -> i32 {
    // SAFETY: The filter keeps to the interface.
    let Some((host, sample)) = (unsafe { current(context) }).filter(|_| !location.is_null()) else {
        return -1;
    };
    // SAFETY: The sample is current.
    let mut frames = unsafe { Callchains::frames_of(&*sample.callchain, Some(&*sample.attr)) };
    let is_caller = frames.find(|frame| frame.1.0 == address).is_some_and(|(_, _, is_caller)| is_caller);
    let scope = Scope { is_caller, ..sample.scope };
    // SAFETY: The filter's structure starts with its size, and no more than that is written.
    unsafe {
        let size = location.cast::<u32>().read();
        let found = Location { size, ..host.locations.borrow_mut().of(&scope, Address(address)) };
        location.cast::<u8>().copy_from((&raw const found).cast(), size_of::<Location>().min(size as usize));
    }
    0
}

/// A location owns nothing here.
extern "C" fn al_cleanup(_: Context, _: *mut Location) {}

unsafe extern "C" fn insn(context: Context, length: *mut u32) -> *const u8 {
    // SAFETY: The filter keeps to the interface.
    let (sample, Some(length)) = (unsafe { (current(context), length.as_mut()) }) else { return null() };
    let code = sample.and_then(|(host, sample)| {
        Code::instruction(&sample.scope, host.isa.traced(sample.set), sample.ip, sample.length)
    });
    *length = code.map_or(0, |code| code.bytes.len() as u32);
    code.map_or(null(), |code| code.bytes.as_ptr())
}

unsafe extern "C" fn srcline(context: Context, number: *mut u32) -> *const c_char {
    // SAFETY: The filter keeps to the interface.
    let (Some((host, Current { scope, ip, .. })), Some(number)) =
        (unsafe { (current(context), number.as_mut()) })
    else {
        return null();
    };
    let line = scope.source_line(ip);
    *number = line.as_ref().map_or(0, |line| line.number);
    line.map_or(null(), |line| host.locations.borrow_mut().c_string(&line.file()))
}

unsafe extern "C" fn attr(context: Context) -> *mut c_void {
    // SAFETY: The filter keeps to the interface.
    let sample = unsafe { current(context) };
    sample.map_or(null_mut(), |(host, sample)| host.attrs[sample.event].as_ptr().cast_mut().cast())
}

unsafe extern "C" fn object_code(context: Context, address: u64, buffer: *mut u8, length: u32) -> i32 {
    // SAFETY: The filter keeps to the interface.
    let Some((host, sample)) = (unsafe { current(context) }).filter(|_| !buffer.is_null()) else { return -1 };
    let (scope, address) = (sample.scope, Address(address));
    let mapped = scope.map(address).map_or(0, |map| scope.machine.map(map).end.since(address));
    let Some(code) = Code::read(&scope, host.isa, address, mapped.min(i32::MAX as u64) as usize) else {
        return -1;
    };
    let count = code.bytes.len().min(length as usize);
    // SAFETY: The buffer has room for `length` bytes.
    unsafe { buffer.copy_from(code.bytes.as_ptr(), count) };
    count as i32
}
