//! Reads what the plugin has logged.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use rperf_flow::{Address, FileOffset};

use super::block::Block;
use crate::Error;
use crate::recording::{Mapping, Task};

/// One run of a program, with all that it started.
#[derive(Default)]
pub struct Log {
    pub blocks: Vec<Block>,
    pub threads: Vec<Thread>,
    /// In the order in which they happened.
    pub notes: Vec<Note>,
}

#[derive(Clone, Copy)]
pub struct Registers {
    pub sp: u64,
    /// Where the block before had its return address, if it began a call: on Arm the link register, and on x86 the
    /// word at that block's stack pointer.
    pub link: Address,
    /// The register in which Go keeps the running goroutine. Other code saves it across calls.
    pub goroutine: u64,
}

pub struct Thread {
    /// Threads are numbered as they start, so that two runs agree.
    pub task: Task,
    /// The indexes of the blocks that it ran.
    pub path: Vec<u32>,
    /// At the start of each of those, if they were logged.
    pub registers: Vec<Registers>,
    /// The places in `path` where it went on after a signal handler.
    pub signal_returns: Vec<usize>,
}

/// What a thread did in the kernel, after `position` blocks of its path.
pub struct Note {
    pub thread: usize,
    pub position: usize,
    pub action: Action,
}

pub enum Action {
    /// It began or ended a system call that means nothing else here.
    SystemCall,
    /// It started the program with this name.
    Execute(String),
    /// It mapped code. A size of 0 stands for the ELF segment that holds the address.
    Map(Mapping),
    /// It started the thread with this index.
    Start(usize),
    /// It installed a signal handler.
    Handle(Address),
}

impl Log {
    /// Whether the program started, and the plugin could write all that it ran.
    pub fn is_complete(folder: &Path) -> bool {
        folder.join("events").exists() && !folder.join("failed").exists()
    }

    pub fn read(folder: &Path, is_arm: bool, has_registers: bool) -> Result<Self, Error> {
        let (blocks, events, mut log) = (folder.join("blocks"), folder.join("events"), Self::default());
        // A process that outlives the first still adds to both, and a block is logged before it runs.
        let file = File::open(&events).map_err(Error::at(&events))?;
        let size = file.metadata().map_err(Error::at(&events))?.len();
        let threads = log.read_events(BufReader::new(file.take(size)), has_registers);
        for (tid, index) in threads.map_err(Error::at(&events))? {
            if let Ok(tail) = fs::read(folder.join(format!("tail-{tid}"))) {
                log.threads[index].add_tail(&tail, has_registers);
            }
        }
        for entry in fs::read(&blocks).map_err(Error::at(&blocks))?.as_chunks::<56>().0 {
            let [start, instructions, last, loads_sp, size] = words(entry);
            let block = Block::new(
                Address(start),
                instructions,
                Address(last),
                &entry[40..][..size as usize],
                is_arm,
            );
            log.blocks.push(Block { loads_sp: loads_sp != 0, ..block });
        }
        Ok(log)
    }

    /// Returns the threads by the host's numbers for them.
    fn read_events(
        &mut self,
        mut events: impl BufRead,
        has_registers: bool,
    ) -> io::Result<HashMap<u64, usize>> {
        let mut known = HashMap::new();
        while !events.fill_buf()?.is_empty() {
            let mut bytes = |count: u64| {
                let mut bytes = vec![0; count as usize];
                events.read_exact(&mut bytes).map(|()| bytes)
            };
            let [kind, pid, tid, caller, first, second, third, text_size, path_size] = words(&bytes(72)?);
            let text = String::from_utf8_lossy(&bytes(text_size)?).into_owned();
            // A new thread may be heard of before the call that started it returns.
            let parent = known.get(if pid == tid { &caller } else { &pid }).copied();
            let index = *known.entry(tid).or_insert_with(|| self.start(parent, pid != tid));
            let thread = &mut self.threads[index];
            thread.add_steps(&bytes(path_size)?, has_registers);
            let position = thread.path.len();
            let action = match kind {
                0 => continue,
                2 => Action::Execute(text),
                3 => Action::Map(Mapping {
                    path: text,
                    address: Address(first),
                    size: second,
                    offset: FileOffset(third),
                }),
                4 | 5 => {
                    known.entry(first).or_insert_with(|| self.start(Some(index), kind == 4));
                    continue;
                }
                6 => Action::Handle(Address(first)),
                _ => {
                    thread.signal_returns.extend((kind == 7).then_some(position));
                    Action::SystemCall
                }
            };
            self.notes.push(Note { thread: index, position, action });
        }
        Ok(known)
    }

    fn start(&mut self, parent: Option<usize>, shares_memory: bool) -> usize {
        let index = self.threads.len();
        let tid = Task::FIRST.tid + index as i32;
        let pid = parent.filter(|_| shares_memory).map_or(tid, |parent| self.threads[parent].task.pid);
        self.threads.push(Thread {
            task: Task { pid, tid },
            path: Vec::new(),
            registers: Vec::new(),
            signal_returns: Vec::new(),
        });
        let note = |thread: usize| Note {
            thread,
            position: self.threads[thread].path.len(),
            action: Action::Start(index),
        };
        self.notes.extend(parent.map(note));
        index
    }

    /// Forgets all threads but the first.
    pub fn keep_first_thread(&mut self) {
        self.threads.truncate(1);
        self.notes.retain(|note| note.thread == 0 && !matches!(note.action, Action::Start(_)));
    }

    /// The block at a place in a thread's path.
    pub fn block(&self, thread: &Thread, position: usize) -> Option<&Block> {
        thread.path.get(position).map(|&index| &self.blocks[index as usize])
    }
}

impl Thread {
    fn add_steps(&mut self, bytes: &[u8], has_registers: bool) {
        if !has_registers {
            return self.path.extend(bytes.as_chunks().0.iter().copied().map(u32::from_ne_bytes));
        }
        for step in bytes.as_chunks::<32>().0 {
            let [block, sp, link, goroutine] = words(step);
            self.path.push(block as u32);
            self.registers.push(Registers { sp, link: Address(link), goroutine });
        }
    }

    /// Adds what it ran after its last event: before it crashed, or its process ended.
    fn add_tail(&mut self, tail: &[u8], has_registers: bool) {
        let Some((head, steps)) = tail.split_at_checked(16) else { return };
        let [logged, size] = words(head);
        // Else it was killed while it logged these steps, or it is still running.
        if logged == self.path.len() as u64 {
            self.add_steps(steps.get(..size as usize).unwrap_or_default(), has_registers);
        }
    }
}

fn words<const N: usize>(bytes: &[u8]) -> [u64; N] {
    std::array::from_fn(|index| u64::from_ne_bytes(bytes.as_chunks().0[index]))
}
