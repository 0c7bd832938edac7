//! The simulated kernel: it puts the threads on CPUs, and writes the side-band.
//!
//! Threads run side by side, but pass their system calls in the order in which they really did.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;

use super::Record;
use super::files::Files;
use super::log::{Action, Log, Note};
use super::replay::{Process, Progress, Stay, Truth};
use super::stacks::Stacks;
use super::units::Unit;
use crate::recording::{Buffer, Event, EventKind, Task};

/// The ticks of one step in the kernel. It is longer than a decoder's estimate of the time is ever off.
const KERNEL_STEP: u64 = 2_000;
pub const START: u64 = 1_000_000_000;
/// So many bytes in a CPU's buffer wake the recorder.
const WATERMARK: usize = 16 << 10;
const LONGEST_NAME: usize = 15;

/// What the kernel and the trace units have written.
#[derive(Default)]
pub struct Written {
    /// In order of time.
    pub events: Vec<Event>,
    /// For each CPU.
    pub buffers: Vec<Vec<Buffer>>,
    pub truth: Truth,
}

struct Cpu {
    unit: Box<dyn Unit>,
    /// When it has done all that it was given.
    now: u64,
    thread: Option<usize>,
    unread: Vec<u8>,
}

#[derive(Default)]
struct Thread {
    progress: Progress,
    is_alive: bool,
    /// The CPU that it ran on last.
    cpu: usize,
    /// When its time slice ends.
    timer: u64,
    /// The places of its notes that are still to come.
    stops: VecDeque<usize>,
}

pub struct Kernel<'a> {
    options: &'a Record,
    log: &'a Log,
    files: &'a mut Files,
    cpus: Vec<Cpu>,
    threads: Vec<Thread>,
    processes: BTreeMap<i32, Process>,
    /// The time of the latest note.
    noted: u64,
    written: Written,
}

impl<'a> Kernel<'a> {
    pub fn run(options: &'a Record, log: &'a Log, files: &'a mut Files) -> Written {
        let cpu = |_| Cpu { unit: options.unit(), now: START, thread: None, unread: Vec::new() };
        let cpus: Vec<_> = (0..options.cpu_count()).map(cpu).collect();
        let mut threads: Vec<_> = log.threads.iter().map(|_| Thread::default()).collect();
        log.notes.iter().for_each(|note| threads[note.thread].stops.push_back(note.position));
        let stacks = options.stacks.then(|| Stacks::new(options.format.is_arm()));
        let truth = Truth { branches: options.fixture.then(Vec::new), stacks, ..Truth::default() };
        let written = Written { events: Vec::new(), buffers: vec![Vec::new(); cpus.len()], truth };
        let mut kernel =
            Self { options, log, files, cpus, threads, processes: BTreeMap::new(), noted: START, written };
        kernel.threads.iter_mut().take(1).for_each(|first| first.is_alive = true);
        let mut notes = log.notes.iter().peekable();
        loop {
            while let Some(note) =
                notes.next_if(|note| kernel.threads[note.thread].progress.position >= note.position)
            {
                kernel.act(note);
            }
            let runnable = (0..log.threads.len()).filter(|&thread| kernel.can_run(thread));
            let Some(thread) = runnable.min_by_key(|&thread| kernel.threads[thread].progress.now) else {
                break;
            };
            kernel.resume(thread);
        }
        (0..kernel.cpus.len()).for_each(|cpu| kernel.read(cpu));
        kernel.written.events.sort_by_key(|event| event.time);
        kernel.written
    }

    fn can_run(&self, index: usize) -> bool {
        let thread = &self.threads[index];
        let stop = thread.stops.front().copied().unwrap_or(self.log.threads[index].path.len());
        thread.is_alive && thread.progress.position < stop
    }

    fn task(&self, thread: usize) -> Task {
        self.log.threads[thread].task
    }

    /// Writes a record of what a thread does in the kernel.
    fn event(&mut self, index: usize, task: Task, kind: EventKind) {
        let thread = &mut self.threads[index];
        thread.progress.now += 1;
        self.written.events.push(Event { time: thread.progress.now, cpu: thread.cpu as u32, task, kind });
    }

    fn act(&mut self, &Note { thread, ref action, .. }: &Note) {
        let task = self.task(thread);
        if self.options.is_per_thread() && matches!(action, Action::Execute(_) | Action::Map(_)) {
            // Without time, only the end of a buffer tells that its trace came before this.
            self.switch_out(thread);
        }
        let progress = &mut self.threads[thread].progress;
        progress.now = progress.now.max(self.noted);
        self.threads[thread].stops.pop_front();
        match action {
            Action::SystemCall => {}
            Action::Execute(program) => {
                let name = Path::new(program).file_name().unwrap_or_default().to_string_lossy();
                let name = name[..name.floor_char_boundary(LONGEST_NAME)].to_owned();
                self.processes.insert(task.pid, Process::default());
                self.written.truth.stacks.iter_mut().for_each(|stacks| stacks.execute(task));
                self.event(thread, task, EventKind::Comm { name, is_exec: true });
            }
            Action::Map(logged) => {
                let (mapping, is_traced) = self.files.admit(logged.clone());
                let mappings = &mut self.processes.entry(task.pid).or_default().mappings;
                // A program without an interpreter is logged twice.
                if logged.size > 0 || mappings.iter().all(|(other, _)| other.address != mapping.address) {
                    mappings.push((mapping.clone(), is_traced));
                    self.event(thread, task, EventKind::Mmap(mapping));
                }
            }
            &Action::Start(child) => {
                self.event(thread, self.task(child), EventKind::Fork { parent: task });
                let inherited = self.processes.entry(task.pid).or_default().clone();
                self.processes.insert(self.task(child).pid, inherited);
                let child_task = self.task(child);
                self.written.truth.stacks.iter_mut().for_each(|stacks| stacks.fork(task, child_task));
                self.threads[child].is_alive = true;
                self.threads[child].progress.now = self.threads[thread].progress.now;
                self.exit_if_done(child);
            }
            &Action::Handle(handler) => self.processes.entry(task.pid).or_default().handlers.push(handler),
        }
        self.noted = self.threads[thread].progress.now;
        self.exit_if_done(thread);
    }

    /// Lets a thread run until it next enters the kernel.
    fn resume(&mut self, index: usize) {
        let Thread { cpu, progress: Progress { now, .. }, .. } = self.threads[index];
        if self.cpus[cpu].thread != Some(index) || now > self.cpus[cpu].now + KERNEL_STEP {
            self.switch_in(index);
        }
        let (thread, logged) = (&mut self.threads[index], &self.log.threads[index]);
        let (cpu, process) = (&mut self.cpus[thread.cpu], self.processes.entry(logged.task.pid).or_default());
        thread.progress.now += KERNEL_STEP;
        // The timer counts only the time in user space.
        thread.timer += KERNEL_STEP;
        let mut stay = Stay {
            cpu: thread.cpu as u32,
            log: self.log,
            thread: logged,
            process,
            unit: &mut *cpu.unit,
            truth: &mut self.written.truth,
        };
        let interrupted = stay.run(&mut thread.progress, thread.timer);
        thread.progress.now += KERNEL_STEP;
        thread.timer += KERNEL_STEP;
        cpu.now = thread.progress.now;
        if let Some(ip) = interrupted {
            if self.options.samples {
                let (period, callers, branches) = (self.options.slice.get().into(), Vec::new(), Vec::new());
                let sample =
                    EventKind::Sample { ip, period, is_guest: false, callers, deferred: None, branches };
                self.event(index, logged.task, sample);
            }
            self.leave_cpu(index, true);
        }
        self.exit_if_done(index);
    }

    /// The CPU that is free first takes the thread.
    fn switch_in(&mut self, index: usize) {
        self.switch_out(index);
        let cpu = (0..self.cpus.len()).min_by_key(|&cpu| self.cpus[cpu].now).unwrap_or(0);
        self.cpus[cpu].thread.into_iter().for_each(|other| self.switch_out(other));
        let (task, thread) = (self.task(index), &mut self.threads[index]);
        let now = thread.progress.now.max(self.cpus[cpu].now) + KERNEL_STEP;
        (thread.cpu, thread.progress.now, thread.timer) =
            (cpu, now, now + u64::from(self.options.slice.get()));
        (self.cpus[cpu].thread, self.cpus[cpu].now) = (Some(index), now);
        self.note_switch(cpu, task, EventKind::Switch { is_out: false, is_preempted: false, other: None });
        self.cpus[cpu].unit.start(now + 1, task.tid);
    }

    fn switch_out(&mut self, index: usize) {
        self.leave_cpu(index, false);
    }

    fn leave_cpu(&mut self, index: usize, is_preempted: bool) {
        let (task, number) = (self.task(index), self.threads[index].cpu);
        let cpu = &mut self.cpus[number];
        if cpu.thread.take_if(|&mut running| running == index).is_none() {
            return;
        }
        cpu.unread.extend(cpu.unit.stop());
        // Arm's drivers end a buffer at each switch.
        if cpu.unread.len() >= WATERMARK || self.options.is_per_thread() || self.options.format.is_arm() {
            self.read(number);
        }
        self.note_switch(number, task, EventKind::Switch { is_out: true, is_preempted, other: None });
    }

    fn note_switch(&mut self, cpu: usize, task: Task, kind: EventKind) {
        let time = self.cpus[cpu].now;
        self.written.events.extend((!self.options.is_per_thread()).then_some(Event {
            time,
            cpu: cpu as u32,
            task,
            kind,
        }));
    }

    fn read(&mut self, cpu: usize) {
        let (bytes, time) = (std::mem::take(&mut self.cpus[cpu].unread), Some(self.cpus[cpu].now));
        self.written.buffers[cpu].extend((!bytes.is_empty()).then(|| Buffer {
            bytes,
            time,
            ..Buffer::default()
        }));
    }

    fn exit_if_done(&mut self, index: usize) {
        let thread = &mut self.threads[index];
        if thread.stops.is_empty() && thread.progress.position == self.log.threads[index].path.len() {
            thread.is_alive = false;
            self.switch_out(index);
            self.event(index, self.task(index), EventKind::Exit);
        }
    }
}
