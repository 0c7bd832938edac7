//! Holds the callchains that a decoder prints against the true stacks.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::io::{self, BufRead, BufReader};
use std::num::NonZeroU64;
use std::path::Path;
use std::process::Stdio;

use rperf_flow::Address;

use super::{Run, TrueStacks};
use crate::{Error, Program};

/// The longest callchain that `script` gives, with the sample's own address.
const DEEPEST: usize = 1024;
const EXAMPLES: usize = 3;

/// How true the callchains of a decoder are.
#[derive(Debug, Default)]
pub struct StackScore {
    /// The instructions that were sampled.
    pub samples: u64,
    /// Those whose callers are not all on the true stack, in that order.
    pub with_false_frame: u64,
    /// Those whose callers are the true stack.
    pub whole: u64,
    false_stacks: Differences,
    short_stacks: Differences,
}

/// By the callers that were printed and the true ones: the first such sample's address, and how many there are.
type Differences = BTreeMap<(Vec<Address>, Vec<Address>), (Address, u64)>;

impl StackScore {
    /// Samples every `period`th instruction in a folder that `record --stacks` wrote.
    ///
    /// # Errors
    /// If the folder cannot be read, the decoder fails, or its samples are not of the instructions that ran.
    pub fn measure(folder: &Path, decoder: &Program, period: NonZeroU64) -> Result<Self, Error> {
        let truth = TrueStacks::read(folder)?;
        // A per-thread recording has no CPU to print.
        let fields = if truth.runs.iter().all(|run| run.cpu == 0) { "ip" } else { "cpu,ip" };
        let mut command = decoder.command(folder)?;
        command.args(["script", "-i", "perf.data", "--symfs", "root", "--no-inline", "-F", fields]);
        command.args([format!("--itrace=i{period}ig{DEEPEST}"), format!("--max-stack={DEEPEST}")]);
        let name = Path::new(command.get_program()).to_owned();
        let mut child = command.stdout(Stdio::piped()).spawn().map_err(Error::at(&name))?;
        let text = BufReader::new(child.stdout.take().expect("it is piped"));
        let score = Self::compare(&truth, text, period.get());
        let status = child.wait().map_err(Error::at(&name))?;
        let score = score.map_err(Error::at(folder))?;
        if !status.success() {
            return Err(Error::at(&name)(io::Error::other(format!("failed ({status})"))));
        }
        Ok(score)
    }

    fn compare(truth: &TrueStacks, mut text: impl BufRead, period: u64) -> io::Result<Self> {
        let (mut score, mut sampled) = (Self::default(), sampled_runs(truth, period));
        let mut chain = Vec::new();
        while let Some(cpu) = read_sample(&mut text, &mut chain)? {
            let (ip, callers) = (chain[0], &chain[1..]);
            let run = sampled.get_mut(&cpu).and_then(VecDeque::pop_front);
            let Some(run) = run.filter(|run| (run.lowest..=run.highest).contains(&ip)) else {
                let number = score.samples + 1;
                return Err(io::Error::other(format!("sample {number}, at {ip:?}, is not what ran then")));
            };
            score.add(ip, callers, || truth.callers(run).take(DEEPEST - 1));
        }
        match sampled.values().map(VecDeque::len).sum() {
            0_usize => Ok(score),
            lacking => Err(io::Error::other(format!("the last {lacking} samples are lacking"))),
        }
    }

    fn add<I: Iterator<Item = Address>>(&mut self, ip: Address, callers: &[Address], truth: impl Fn() -> I) {
        self.samples += 1;
        if truth().eq(callers.iter().copied()) {
            self.whole += 1;
            return;
        }
        let mut rest = truth();
        let is_false = !callers.iter().all(|&caller| rest.any(|frame| frame == caller));
        self.with_false_frame += u64::from(is_false);
        let differences = if is_false { &mut self.false_stacks } else { &mut self.short_stacks };
        differences.entry((callers.to_vec(), truth().collect())).or_insert((ip, 0)).1 += 1;
    }
}

/// For each CPU, the run that holds each of its samples.
fn sampled_runs(truth: &TrueStacks, period: u64) -> BTreeMap<u32, VecDeque<&Run>> {
    let (mut counts, mut sampled) = (BTreeMap::new(), BTreeMap::<_, VecDeque<_>>::new());
    for run in &truth.runs {
        let (count, samples): (&mut u64, _) =
            (counts.entry(run.cpu).or_default(), sampled.entry(run.cpu).or_default());
        *count = count.saturating_add(run.instructions);
        samples.resize((*count / period) as usize, run);
    }
    sampled
}

/// Reads the next callchain, and returns its CPU.
fn read_sample(text: &mut impl BufRead, chain: &mut Vec<Address>) -> io::Result<Option<u32>> {
    let (mut line, mut cpu) = (String::new(), 0);
    chain.clear();
    while text.read_line(&mut line)? > 0 {
        // A symbol may follow.
        let word = line.split_ascii_whitespace().next().unwrap_or_default();
        let unknown = |_| io::Error::other(format!("{word:?} is neither a CPU nor an address"));
        match word.strip_prefix('[').and_then(|word| word.strip_suffix(']')) {
            Some(number) => cpu = number.parse().map_err(unknown)?,
            None if !word.is_empty() => chain.push(Address(u64::from_str_radix(word, 16).map_err(unknown)?)),
            None if !chain.is_empty() => break,
            None => {}
        }
        line.clear();
    }
    Ok((!chain.is_empty()).then_some(cpu))
}

/// The two shares, and then the commonest stacks that are not true.
impl fmt::Display for StackScore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let share = |count| 100.0 * count as f64 / self.samples.max(1) as f64;
        let (samples, false_share, whole_share) =
            (self.samples, share(self.with_false_frame), share(self.whole));
        write!(
            f,
            "{samples} samples: {false_share:.3}% with a false frame, {whole_share:.3}% with the whole stack"
        )?;
        for (kind, differences) in [("false", &self.false_stacks), ("short", &self.short_stacks)] {
            let mut commonest: Vec<_> = differences.iter().collect();
            commonest.sort_by_key(|&(_, &(_, count))| std::cmp::Reverse(count));
            for ((printed, truth), (ip, count)) in commonest.into_iter().take(EXAMPLES) {
                write!(f, "\n{count} {kind}, first at {ip:?}\n  printed {printed:?}\n  true    {truth:?}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Six instructions at 0x10, on the frames 0xc, 0xb and 0xa.
    fn compare(text: &str, period: u64) -> io::Result<(u64, u64, u64)> {
        let frames = vec![(Address(0xa), None), (Address(0xb), Some(0)), (Address(0xc), Some(1))];
        let run =
            Run { cpu: 1, instructions: 6, lowest: Address(0x10), highest: Address(0x10), top: Some(2) };
        let text = text.replace(' ', "\n\t  ").replace(';', "\n\n");
        let score = StackScore::compare(&TrueStacks { frames, runs: vec![run] }, text.as_bytes(), period)?;
        Ok((score.samples, score.with_false_frame, score.whole))
    }

    #[test]
    fn a_frame_that_lacks_is_not_false_but_one_too_many_or_out_of_order_is() {
        let text = "[001] 10 c b a;[001] 10 c a;[001] 10;[001] 10 c b b a;[001] 10 b c;[001] 10 d c b a;";
        assert_eq!(compare(text, 1).unwrap(), (6, 3, 1));
    }

    #[test]
    fn samples_of_other_instructions_get_no_score() {
        assert_eq!(compare("[001] 10 c b a;", 4).unwrap(), (1, 0, 1));
        for text in ["", "[001] 11 c b a;", "[000] 10 c b a;", "[001] 10;[001] 10;", "[001] main;"] {
            assert!(compare(text, 4).is_err(), "{text}");
        }
    }
}
