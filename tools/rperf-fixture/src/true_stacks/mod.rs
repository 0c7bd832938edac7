//! The true stack at each instruction of a simulated recording, and its file.

mod score;

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::iter;
use std::path::Path;

use rperf_flow::Address;

pub use self::score::StackScore;
use crate::Error;

const FILE_NAME: &str = "stacks.txt";

#[derive(Debug, Default, PartialEq, Eq)]
pub struct TrueStacks {
    /// Each frame's return address, and the earlier frame that it stands on.
    pub frames: Vec<(Address, Option<usize>)>,
    /// For each CPU, in the order of its trace.
    pub runs: Vec<Run>,
}

/// Instructions that ran one after another with one stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub cpu: u32,
    pub instructions: u64,
    /// The bounds of their addresses, which show whether a decoder counts in step.
    pub lowest: Address,
    pub highest: Address,
    /// The newest frame.
    pub top: Option<usize>,
}

impl TrueStacks {
    pub fn write(&self, folder: &Path) -> Result<(), Error> {
        let path = folder.join(FILE_NAME);
        let number = |frame: Option<usize>| frame.map_or(0, |index| index + 1);
        let write = || -> io::Result<()> {
            let mut file = BufWriter::new(File::create(&path)?);
            for &(address, parent) in &self.frames {
                writeln!(file, "frame {address:x} {:x}", number(parent))?;
            }
            for &Run { cpu, instructions, lowest, highest, top } in &self.runs {
                writeln!(file, "run {cpu:x} {instructions:x} {lowest:x} {highest:x} {:x}", number(top))?;
            }
            file.flush()
        };
        write().map_err(Error::at(&path))
    }

    fn read(folder: &Path) -> Result<Self, Error> {
        let (path, mut stacks) = (folder.join(FILE_NAME), Self::default());
        for (line, number) in fs::read_to_string(&path).map_err(Error::at(&path))?.lines().zip(1..) {
            let cause = "this is neither a frame nor a run, or its frame is not above it";
            stacks.add(line).ok_or_else(|| Error::Syntax {
                path: path.clone(),
                line: number,
                cause: cause.into(),
            })?;
        }
        Ok(stacks)
    }

    fn add(&mut self, line: &str) -> Option<()> {
        let mut words = line.split_whitespace();
        let Some(kind) = words.next() else { return Some(()) };
        let numbers: Vec<_> = words.map(|word| u64::from_str_radix(word, 16).ok()).collect::<Option<_>>()?;
        let (&frame, numbers) =
            numbers.split_last().filter(|(frame, _)| **frame <= self.frames.len() as u64)?;
        let top = (frame as usize).checked_sub(1);
        match (kind, numbers) {
            ("frame", &[address]) => self.frames.push((Address(address), top)),
            ("run", &[cpu, instructions, lowest, highest]) => {
                let (lowest, highest) = (Address(lowest), Address(highest));
                self.runs.push(Run { cpu: cpu.try_into().ok()?, instructions, lowest, highest, top });
            }
            _ => return None,
        }
        Some(())
    }

    /// The return addresses during a run, newest first.
    fn callers(&self, run: &Run) -> impl Iterator<Item = Address> {
        iter::successors(run.top, |&index| self.frames[index].1).map(|index| self.frames[index].0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_is_read_as_it_was_written_and_a_frame_cannot_stand_on_itself() {
        let folder = tempfile::tempdir().unwrap();
        let run = Run { cpu: 17, instructions: 30, lowest: Address(16), highest: Address(90), top: Some(1) };
        let stacks =
            TrueStacks { frames: vec![(Address(32), None), (Address(48), Some(0))], runs: vec![run] };
        stacks.write(folder.path()).unwrap();
        assert_eq!(TrueStacks::read(folder.path()).unwrap(), stacks);
        assert!(stacks.callers(&run).eq([Address(48), Address(32)]));

        fs::write(folder.path().join(FILE_NAME), "frame 20 0\nframe 30 2\n").unwrap();
        assert!(matches!(TrueStacks::read(folder.path()), Err(Error::Syntax { line: 2, .. })));
    }
}
