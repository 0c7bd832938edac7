//! Threads, their names, and which of them a tid stands for.

use std::sync::OnceLock;

use rperf_flow::ThreadId;
use rustc_hash::FxHashMap;

use crate::Moment;
use crate::space::{ProcessId, Spaces};
use crate::text::printable;
use crate::time::Timeline;

/// The pid of a thread whose process is not known.
const UNKNOWN_PID: i32 = -1;

/// One life of a tid.
#[derive(Debug)]
pub struct Thread {
    pid: i32,
    tid: i32,
    execs: Vec<Moment>,
    exit: Option<Moment>,
    /// Indexes into [`Threads::names`]; `None` before the thread has a name.
    names: Timeline<Option<usize>>,
    placeholder: Box<str>,
    guest_name: OnceLock<Box<str>>,
    pub(crate) process: ProcessId,
    /// Whether an earlier or a later thread has its tid too.
    shares_tid: bool,
}

impl Thread {
    /// The process id, or -1 if no record gave it.
    pub fn pid(&self) -> i32 {
        self.pid
    }

    /// The thread id.
    #[inline]
    pub fn tid(&self) -> i32 {
        self.tid
    }

    /// When it started a new program, in order.
    pub fn execs(&self) -> &[Moment] {
        &self.execs
    }

    /// When it exited. It still answers after that, as trace can be timed later than the exit.
    pub fn exit(&self) -> Option<Moment> {
        self.exit
    }

    pub(crate) fn guest_name(&self, shares_code: bool) -> &str {
        if shares_code {
            self.guest_name.get_or_init(|| format!("[guest/{}]", self.pid).into())
        } else {
            &self.placeholder
        }
    }
}

/// All threads.
#[derive(Debug, Default)]
pub(crate) struct Threads {
    threads: Vec<Thread>,
    by_tid: FxHashMap<i32, Timeline<ThreadId>>,
    names: Vec<Box<str>>,
}

impl Threads {
    /// Starts with the idle thread, which no record announces.
    pub fn new(spaces: &mut Spaces) -> Self {
        let mut threads = Self { names: vec!["swapper".into()], ..Self::default() };
        threads.create(Moment::START, 0, 0, spaces.create(), Some(0));
        threads
    }

    pub fn all(&self) -> &[Thread] {
        &self.threads
    }

    #[inline]
    pub fn get(&self, id: ThreadId) -> &Thread {
        &self.threads[id.0 as usize]
    }

    fn get_mut(&mut self, id: ThreadId) -> &mut Thread {
        &mut self.threads[id.0 as usize]
    }

    #[inline]
    pub fn find(&self, tid: i32, at: Moment) -> Option<ThreadId> {
        Some(self.holder(tid, at)?.0)
    }

    /// The thread that has `tid`, and when the next one takes it.
    #[inline]
    fn holder(&self, tid: i32, at: Moment) -> Option<(ThreadId, Moment)> {
        Some(self.by_tid.get(&tid)?.at(at))
    }

    /// The same for the tid of a thread.
    pub fn holder_for(&self, id: ThreadId, at: Moment) -> Option<(ThreadId, Moment)> {
        let thread = self.get(id);
        if thread.shares_tid { self.holder(thread.tid, at) } else { Some((id, Moment::END)) }
    }

    #[inline]
    pub fn name(&self, id: ThreadId, at: Moment) -> (&str, Moment) {
        let thread = self.get(id);
        let (name, until) = thread.names.at(at);
        (name.map_or(&thread.placeholder, |name| &self.names[name]), until)
    }

    pub fn find_or_create(&mut self, at: Moment, pid: i32, tid: i32, spaces: &mut Spaces) -> ThreadId {
        let known = self.find(tid, at).filter(|&id| {
            let thread = self.get(id);
            // A dead thread's tid in another process has been reused, and the FORK record lost.
            thread.exit.is_none() || thread.pid == pid || pid == UNKNOWN_PID || thread.pid == UNKNOWN_PID
        });
        let Some(id) = known else { return self.create_unnamed(at, pid, tid, spaces) };
        if self.get(id).pid == UNKNOWN_PID && pid != UNKNOWN_PID {
            self.get_mut(id).pid = pid;
            if pid != tid {
                self.get_mut(id).process = self.process_of(at, pid, spaces);
            }
        }
        id
    }

    /// Finds the thread that forks. If its tid is in use in another process, an EXIT record was lost.
    pub fn parent(&mut self, at: Moment, pid: i32, tid: i32, spaces: &mut Spaces) -> ThreadId {
        let id = self.find_or_create(at, pid, tid, spaces);
        if self.get(id).pid == pid { id } else { self.create_unnamed(at, pid, tid, spaces) }
    }

    pub fn fork(&mut self, at: Moment, pid: i32, tid: i32, parent: ThreadId, process: ProcessId) {
        self.create(at, pid, tid, process, self.get(parent).names.latest());
    }

    /// The process that `pid` leads.
    pub fn process_of(&mut self, at: Moment, pid: i32, spaces: &mut Spaces) -> ProcessId {
        let leader = self.find_or_create(at, pid, pid, spaces);
        self.get(leader).process
    }

    pub fn rename(&mut self, at: Moment, id: ThreadId, name: &[u8]) {
        let name = printable(name);
        if self.get(id).names.latest().is_none_or(|old| self.names[old] != name) {
            let index = self.names.len();
            self.names.push(name);
            self.get_mut(id).names.set(at, Some(index));
        }
    }

    pub fn exec(&mut self, at: Moment, id: ThreadId) {
        let thread = self.get_mut(id);
        thread.execs.push(at);
        // When another thread calls exec, the leader exits and that thread goes on under its tid.
        thread.exit = None;
    }

    pub fn exit(&mut self, at: Moment, id: ThreadId) {
        self.get_mut(id).exit.get_or_insert(at);
    }

    fn create_unnamed(&mut self, at: Moment, pid: i32, tid: i32, spaces: &mut Spaces) -> ThreadId {
        let leads = pid == tid || pid == UNKNOWN_PID;
        let process = if leads { spaces.create() } else { self.process_of(at, pid, spaces) };
        self.create(at, pid, tid, process, None)
    }

    fn create(
        &mut self,
        at: Moment,
        pid: i32,
        tid: i32,
        process: ProcessId,
        name: Option<usize>,
    ) -> ThreadId {
        let id = ThreadId(self.threads.len() as u32);
        let (names, placeholder) = (Timeline::new(name), format!(":{tid}").into());
        self.threads.push(Thread {
            pid,
            tid,
            execs: Vec::new(),
            exit: None,
            names,
            placeholder,
            guest_name: OnceLock::new(),
            process,
            shares_tid: false,
        });
        let holders = self.by_tid.entry(tid).or_insert_with(|| Timeline::new(id));
        let earlier = holders.latest();
        holders.set(at, id);
        if earlier != id {
            (self.get_mut(earlier).shares_tid, self.get_mut(id).shares_tid) = (true, true);
        }
        id
    }
}
