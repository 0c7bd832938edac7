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

pub struct Thread {
    /// Threads are numbered as they start, so that two runs agree.
    pub task: Task,
    /// The indexes of the blocks that it ran.
    pub path: Vec<u32>,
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
    pub fn read(folder: &Path, is_arm: bool) -> Result<Self, Error> {
        let (blocks, events, mut log) = (folder.join("blocks"), folder.join("events"), Self::default());
        // A process that outlives the first still adds to both, and a block is logged before it runs.
        let file = File::open(&events).map_err(Error::at(&events))?;
        let size = file.metadata().map_err(Error::at(&events))?.len();
        for entry in fs::read(&blocks).map_err(Error::at(&blocks))?.as_chunks::<48>().0 {
            let [start, instructions, last, size] = words(entry);
            log.blocks.push(Block::new(
                Address(start),
                instructions,
                Address(last),
                &entry[32..][..size as usize],
                is_arm,
            ));
        }
        log.read_events(BufReader::new(file.take(size))).map_err(Error::at(&events))?;
        Ok(log)
    }

    fn read_events(&mut self, mut events: impl BufRead) -> io::Result<()> {
        let mut known = HashMap::new();
        while !events.fill_buf()?.is_empty() {
            let mut bytes = |count: u64| {
                let mut bytes = vec![0; count as usize];
                events.read_exact(&mut bytes).map(|()| bytes)
            };
            let [kind, pid, tid, caller, first, second, third, text_size, blocks] = words(&bytes(72)?);
            let text = String::from_utf8_lossy(&bytes(text_size)?).into_owned();
            // A new thread may be heard of before the call that started it returns.
            let parent = known.get(if pid == tid { &caller } else { &pid }).copied();
            let index = *known.entry(tid).or_insert_with(|| self.start(parent, pid != tid));
            let thread = &mut self.threads[index];
            thread.path.extend(bytes(4 * blocks)?.as_chunks().0.iter().copied().map(u32::from_ne_bytes));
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
        Ok(())
    }

    fn start(&mut self, parent: Option<usize>, shares_memory: bool) -> usize {
        let index = self.threads.len();
        let tid = Task::FIRST.tid + index as i32;
        let pid = parent.filter(|_| shares_memory).map_or(tid, |parent| self.threads[parent].task.pid);
        self.threads.push(Thread { task: Task { pid, tid }, path: Vec::new(), signal_returns: Vec::new() });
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

fn words<const N: usize>(bytes: &[u8]) -> [u64; N] {
    std::array::from_fn(|index| u64::from_ne_bytes(bytes.as_chunks().0[index]))
}
