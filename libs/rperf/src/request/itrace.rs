//! perf's `--itrace` option: which samples to make from a trace.

use std::str::FromStr;

/// The most entries of a callchain or a branch stack.
const LARGEST_STACK: usize = 1024;

/// How far apart instruction samples are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    /// In instructions.
    Instructions(u64),
    /// In ticks of the trace's clock, rounded down to a power of two.
    Ticks(u64),
    /// In nanoseconds, turned into ticks.
    Nanoseconds(u64),
}

bitflags::bitflags! {
    /// The samples of memory operations to make from Arm SPE.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct MemorySamples: u8 {
        /// `f`: accesses and misses of the level 1 data cache.
        const FIRST_LEVEL = 1;
        /// `m`: those of the last level.
        const LAST_LEVEL = 2;
        /// `t`: those of the TLB.
        const TLB = 4;
        /// `a`: accesses to another socket.
        const REMOTE = 8;
        /// `M`: all loads and stores, and operations on vectors.
        const ANY = 16;
    }
}

/// What to make from a trace. The default is nothing, as with `--no-itrace`.
///
/// ```
/// use rperf::{Itrace, Period};
///
/// let itrace: Itrace = "i10usg32".parse()?;
/// assert_eq!((itrace.instructions, itrace.callchain), (Some(Period::Nanoseconds(10_000)), Some(32)));
/// # Ok::<(), rperf::ItraceError>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Itrace {
    /// `i`: instruction samples.
    pub instructions: Option<Period>,
    /// `b`, `c` or `r`: branch samples.
    pub branches: bool,
    /// `c`: of those, only calls, interrupts and trace ends, and what `returns` adds.
    pub calls: bool,
    /// `r`: of those, only returns and trace starts, and what `calls` adds.
    pub returns: bool,
    /// `e`: a sample wherever trace is lost.
    pub errors: bool,
    /// `e-o`: of those, none for an overflow.
    pub hides_overflows: bool,
    /// `e-l`: of those, none for trace that the kernel dropped.
    pub hides_lost_data: bool,
    /// `p`: PSB, CBR and power samples.
    pub power: bool,
    /// `y`: cycle samples. They share their period with instruction samples.
    pub cycles: Option<Period>,
    /// `x`: transaction samples.
    pub transactions: bool,
    /// `w`: PTWRITE samples.
    pub writes: bool,
    /// `o`: the PEBS samples that are in the trace.
    pub pebs: bool,
    /// `I`: samples for interrupts and for changes of the interrupt flag.
    pub interrupts: bool,
    /// `f`, `m`, `t`, `a` and `M`.
    pub memory: MemorySamples,
    /// `A`: every sample has instructions per cycle, also where the trace does not give them exactly.
    pub approximates_ipc: bool,
    /// `q` (1): walk no code, and sample the addresses that packets hold. `qq` (2): only those at PSBs.
    pub quick: u8,
    /// `s`: how many samples to leave out at the start.
    pub skipped: u64,
    /// `Z`: ignore the trace's time. It takes effect through [`Source::ignores_time`](crate::Source).
    pub ignores_time: bool,
    /// `g`: callchains of this length on all samples but branches.
    pub callchain: Option<usize>,
    /// `l`: branch stacks of this length on all samples but branches.
    pub branch_stack: Option<usize>,
    /// `G`: callchains of this length on the recording's own samples.
    pub late_callchain: Option<usize>,
    /// `L`: branch stacks of this length on the recording's own samples.
    pub late_branch_stack: Option<usize>,
}

impl Itrace {
    /// The letters that `perf script` takes when it is given none.
    pub const SCRIPT_DEFAULT: &str = "cepxwoI";
    /// The letters that `perf inject --itrace` takes when it is given none.
    pub const INJECT_DEFAULT: &str = "iybepxwoI";

    /// Those that both take for Arm SPE.
    pub const SPE_DEFAULT: &str = "i1ibfmtaMe";

    /// Whether it asks for anything, so that the trace must be decoded.
    pub fn decodes(&self) -> bool {
        *self != Self::default()
    }

    /// Refuses what Arm SPE cannot give.
    pub(crate) fn check_without_flow(&self) -> Result<(), String> {
        let problem = if matches!(self.instructions, Some(Period::Ticks(_) | Period::Nanoseconds(_))) {
            "a time period (i1i gives every sampled operation)"
        } else if self.calls || self.returns || self.adds_late_stacks() {
            "c, r, G or L, which need a trace of all branches"
        } else if self.quick > 0 || self.ignores_time || self.skipped > 0 {
            "q, Z or s"
        } else {
            return Ok(());
        };
        Err(format!("for Arm SPE, --itrace cannot have {problem}"))
    }

    /// Whether the recording's own samples get stacks from the trace.
    pub fn adds_late_stacks(&self) -> bool {
        self.late_callchain.is_some() || self.late_branch_stack.is_some()
    }
}

const DEFAULT_PERIOD: Period = Period::Nanoseconds(100_000);

/// Why an `--itrace` value is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ItraceError {
    /// perf has this letter, but it is not implemented.
    #[error("'{0}' ({1}) is not implemented")]
    NotImplemented(char, &'static str),
    /// perf has no such letter.
    #[error("unknown letter {0:?}; the letters are i y b c r e p x w o I g l G L s q A Z f m t a M")]
    Unknown(char),
    /// The period is too large, or its unit is wrong.
    #[error("a period is a number and one of the units i, t, ms, us and ns, such as i1000i")]
    Period,
    /// A letter lacks what must follow it.
    #[error("'{0}' must be followed by {1}")]
    Argument(char, &'static str),
    /// The length of a stack is out of range.
    #[error("the length after '{0}' must be from 1 to {LARGEST_STACK}")]
    Length(char),
}

impl FromStr for Itrace {
    type Err = ItraceError;

    fn from_str(text: &str) -> Result<Self, ItraceError> {
        let (mut itrace, mut rest) = (Self::default(), Rest(text));
        while let Some(letter) = rest.letter() {
            match letter {
                'i' | 'y' => {
                    let period =
                        rest.period()?.or(itrace.instructions).or(itrace.cycles).or(Some(DEFAULT_PERIOD));
                    itrace.instructions = period.filter(|_| letter == 'i' || itrace.instructions.is_some());
                    itrace.cycles = period.filter(|_| letter == 'y' || itrace.cycles.is_some());
                }
                'b' => itrace.branches = true,
                'c' => (itrace.branches, itrace.calls) = (true, true),
                'r' => (itrace.branches, itrace.returns) = (true, true),
                'e' => {
                    itrace.errors = true;
                    while let Some((is_hidden, flag)) = rest.flag() {
                        match flag {
                            Some('o') => itrace.hides_overflows = is_hidden,
                            Some('l') => itrace.hides_lost_data = is_hidden,
                            _ => return Err(ItraceError::Argument('e', "-o, -l or no flag")),
                        }
                    }
                }
                'f' => itrace.memory |= MemorySamples::FIRST_LEVEL,
                'm' => itrace.memory |= MemorySamples::LAST_LEVEL,
                't' => itrace.memory |= MemorySamples::TLB,
                'a' => itrace.memory |= MemorySamples::REMOTE,
                'M' => itrace.memory |= MemorySamples::ANY,
                'x' => itrace.transactions = true,
                'w' => itrace.writes = true,
                'o' => itrace.pebs = true,
                'I' => itrace.interrupts = true,
                'A' => itrace.approximates_ipc = true,
                'Z' => itrace.ignores_time = true,
                'q' => itrace.quick = (itrace.quick + 1).min(2),
                's' => {
                    let count = rest.digits().and_then(|digits| digits.parse().ok());
                    itrace.skipped = count.ok_or(ItraceError::Argument('s', "a number of samples"))?;
                }
                'p' => itrace.power = true,
                'g' => itrace.callchain = Some(rest.length(letter, 16)?),
                'G' => itrace.late_callchain = Some(rest.length(letter, 16)?),
                'l' => itrace.branch_stack = Some(rest.length(letter, 64)?),
                'L' => itrace.late_branch_stack = Some(rest.length(letter, 64)?),
                _ => return Err(refusal(letter)),
            }
        }
        Ok(itrace)
    }
}

fn refusal(letter: char) -> ItraceError {
    let meaning = match letter {
        'd' => "a debug log",
        'T' => "trace timestamps as kernel time",
        _ => return ItraceError::Unknown(letter),
    };
    ItraceError::NotImplemented(letter, meaning)
}

/// The unread part of the option.
struct Rest<'a>(&'a str);

impl<'a> Rest<'a> {
    fn skip_separators(&mut self) {
        self.0 = self.0.trim_start_matches([' ', ',']);
    }

    fn letter(&mut self) -> Option<char> {
        self.skip_separators();
        let mut letters = self.0.chars();
        let letter = letters.next();
        self.0 = letters.as_str();
        letter
    }

    /// A sign, as whether it is a minus, and the letter after it.
    fn flag(&mut self) -> Option<(bool, Option<char>)> {
        self.0.starts_with(['+', '-']).then(|| (self.letter() == Some('-'), self.letter()))
    }

    fn digits(&mut self) -> Option<&'a str> {
        self.skip_separators();
        let digits;
        (digits, self.0) = self.0.split_at(self.0.bytes().take_while(u8::is_ascii_digit).count());
        Some(digits).filter(|digits| !digits.is_empty())
    }

    fn period(&mut self) -> Result<Option<Period>, ItraceError> {
        let Some(digits) = self.digits() else { return Ok(None) };
        let number: u64 = digits.parse().map_err(|_| ItraceError::Period)?;
        let nanoseconds = match self.letter() {
            Some('i') => return Ok(Some(Period::Instructions(number))),
            Some('t') => return Ok(Some(Period::Ticks(number))),
            None => Some(number),
            Some(prefix) if self.letter() == Some('s') => match prefix {
                'm' => number.checked_mul(1_000_000),
                'u' => number.checked_mul(1000),
                'n' => Some(number),
                _ => None,
            },
            Some(_) => None,
        };
        nanoseconds.map(|period| Some(Period::Nanoseconds(period))).ok_or(ItraceError::Period)
    }

    fn length(&mut self, letter: char, default: usize) -> Result<usize, ItraceError> {
        let length = self.digits().map_or(Some(default), |digits| digits.parse().ok());
        length.filter(|length| (1..=LARGEST_STACK).contains(length)).ok_or(ItraceError::Length(letter))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn period(text: &str) -> Result<Option<Period>, ItraceError> {
        text.parse::<Itrace>().map(|itrace| itrace.instructions)
    }

    #[test]
    fn periods_have_the_units_of_perfs_manual() {
        assert_eq!(period("i"), Ok(Some(Period::Nanoseconds(100_000))));
        assert_eq!(period("i97i"), Ok(Some(Period::Instructions(97))));
        assert_eq!(period("i 8, t"), Ok(Some(Period::Ticks(8))));
        assert_eq!(period("i2ms"), Ok(Some(Period::Nanoseconds(2_000_000))));
        assert_eq!(period("i250"), Ok(Some(Period::Nanoseconds(250))));
        assert_eq!(period("i10b"), Err(ItraceError::Period));
        assert_eq!(period("i99999999999999999ms"), Err(ItraceError::Period));
    }

    #[test]
    fn stacks_have_default_lengths_and_a_limit() {
        let itrace: Itrace = "i1000ilG8".parse().unwrap();
        assert_eq!((itrace.branch_stack, itrace.late_callchain, itrace.callchain), (Some(64), Some(8), None));
        assert_eq!("g0".parse::<Itrace>(), Err(ItraceError::Length('g')));
        assert_eq!("L1025".parse::<Itrace>(), Err(ItraceError::Length('L')));
    }

    #[test]
    fn other_letters_are_refused_by_name() {
        assert_eq!("bd".parse::<Itrace>().unwrap_err().to_string(), "'d' (a debug log) is not implemented");
        assert_eq!("bk".parse::<Itrace>(), Err(ItraceError::Unknown('k')));
    }
}
