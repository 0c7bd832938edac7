//! Reads the branch list that another decoder prints.

use std::collections::{BTreeMap, VecDeque};
use std::io::{BufRead, Read};

use rperf::flow::Address;

use crate::{Branch, Thread};

const LONGEST_LINE: u64 = 1 << 12;
/// So many more branches than twice the trace's own show that a list does not end.
const SPARE_BRANCHES: u64 = 1 << 16;

/// Hands out each thread's branches in order, and reads no further than it must.
pub(super) struct BranchList<R> {
    reader: R,
    line: Vec<u8>,
    line_number: u64,
    /// How many more branches it may have. This bounds what is read ahead.
    allowance: u64,
    read_ahead: BTreeMap<Thread, VecDeque<Branch>>,
    /// Whether the end has been reached, or what kept the rest from being read.
    has_ended: Result<bool, String>,
}

impl<R: BufRead> BranchList<R> {
    /// For a trace with so many `branches`.
    pub fn new(reader: R, branches: u64) -> Self {
        let (allowance, read_ahead) = (2 * branches + SPARE_BRANCHES, BTreeMap::new());
        Self { reader, line: Vec::new(), line_number: 0, allowance, read_ahead, has_ended: Ok(false) }
    }

    pub fn next_of(&mut self, thread: Thread) -> Option<Branch> {
        if let Some(branch) = self.read_ahead.get_mut(&thread).and_then(VecDeque::pop_front) {
            return Some(branch);
        }
        loop {
            match self.read()? {
                branch if branch.thread == thread => return Some(branch),
                other => self.read_ahead.entry(other.thread).or_default().push_back(other),
            }
        }
    }

    /// A branch that has not been asked for.
    pub fn left_over(&mut self) -> Option<Branch> {
        self.read_ahead.values_mut().find_map(VecDeque::pop_front).or_else(|| self.read())
    }

    /// Whether all was read.
    pub fn finish(self) -> Result<bool, String> {
        self.has_ended
    }

    fn read(&mut self) -> Option<Branch> {
        while self.has_ended == Ok(false) {
            self.line.clear();
            self.line_number += 1;
            let length = self.reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut self.line);
            let text = String::from_utf8_lossy(&self.line);
            self.has_ended = match (length, parse(&text)) {
                (Err(cause), _) => Err(cause.to_string()),
                (Ok(length), Some(branch)) if (length as u64) < LONGEST_LINE => match branch {
                    Some(_) if self.allowance == 0 => Err("it has far more branches than the trace".into()),
                    Some(branch) => {
                        self.allowance -= 1;
                        return Some(branch);
                    }
                    None => Ok(length == 0),
                },
                _ => Err(format!("line {} is not `TID FROM TO`: {:.100}", self.line_number, text.trim())),
            };
        }
        None
    }
}

/// The branch in a line, if it has one that is listed. `None` if it is no line of a branch list.
fn parse(line: &str) -> Option<Option<Branch>> {
    let line = line.trim_start_matches('\u{feff}').split('#').next()?;
    let mut words = line.split_whitespace().filter(|&word| word != "=>").peekable();
    let Some(tid) = words.next() else { return Some(None) };
    let tid = tid.parse().ok()?;
    let cpu = words.next_if(|word| word.starts_with('['));
    let cpu = cpu.map_or(Ok(-1), |cpu| cpu.trim_matches(['[', ']']).parse()).ok()?;
    // perf prints the recording's own samples too.
    let event = words.next_if(|word| word.ends_with(':'));
    let is_spe = event == Some("branch:");
    if event.is_some_and(|event| !event.starts_with("branches:") && !is_spe) {
        return Some(None);
    }
    let mut address = || {
        let word = words.next_back()?;
        let digits = word.strip_prefix("0x").or_else(|| word.strip_prefix("0X")).unwrap_or(word);
        u64::from_str_radix(digits, 16).ok().map(Address)
    };
    let (last, first) = (address()?, address()?);
    // For Arm SPE, perf prints the target first, as it does a data address.
    let (from, to) = if is_spe { (last, first) } else { (first, last) };
    // perf has no flags for a BTS record whose source is unknown, such as the way back from the kernel.
    let is_ordinary = words.next().map_or(Some(event.is_none()), is_ordinary)?;
    let is_listed = is_ordinary && !from.is_none() && !to.is_none();
    Some(is_listed.then_some(Branch { thread: Thread::new(tid, cpu), from, to }))
}

/// Reads the first word of perf's `flags` field: a name, or one letter for each flag.
fn is_ordinary(word: &str) -> Option<bool> {
    const OTHER_NAMES: [&str; 10] =
        ["int", "iret", "syscall", "sysret", "async", "hw", "tx", "tr", "vmentry", "vmexit"];
    match word.split(['/', '(']).next()? {
        "jcc" | "jmp" | "call" | "return" => Some(!word.contains("not_taken")),
        name if OTHER_NAMES.contains(&name) => Some(false),
        letters if letters.chars().all(|letter| "bcrosyiABExghDt".contains(letter)) => {
            Some(letters.chars().all(|letter| "bcroxDt".contains(letter)))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_plain_form_and_perfs_are_read() {
        let branch =
            |tid, cpu| Branch { thread: Thread::new(tid, cpu), from: Address(0xa0), to: Address(0xb0) };
        for line in [
            "7 a0 b0",
            "\u{feff} 7\t0XA0  0xb0 # why\r\n",
            "7 [003] branches:u: jcc (x) a0 => b0",
            "7 bcx a0 b0",
            "7 branch: jcc/miss/ b0 a0",
        ] {
            assert_eq!(parse(line), Some(Some(branch(7, -1))), "{line}");
        }
        assert_eq!(parse("0 [003] a0 b0"), Some(Some(branch(0, 3))));
        for line in [
            "",
            "# note",
            "7 0 b0",
            "7 tr end  call a0 => b0",
            "7 hw int a0 => b0",
            "7 cycles:u: 0 b0",
            "7 branch: jcc/miss,not_taken/ b0 a0",
            "7 branches:u: a0 => b0",
        ] {
            assert_eq!(parse(line), Some(None), "{line}");
        }
        for line in ["7 a0", "main a0 b0", "7 a0 zz", "7 1 a0 b0", "7 [x] a0 b0"] {
            assert_eq!(parse(line), None, "{line}");
        }
    }
}
