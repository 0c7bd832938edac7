//! Seeded random programs, each with a simulated Intel PT trace of one run and its ground truth.
//!
//! ```
//! use rperf_fixture::{random::Simulation, reference};
//!
//! let simulation = Simulation::new(7);
//! assert_eq!(reference::decode(&simulation.trace, &simulation.images)?, simulation.truth);
//! # Ok::<(), reference::Error>(())
//! ```

mod dice;
mod execution;
mod program;
mod tracer;

use std::path::Path;

use rperf_flow::Address;

pub(crate) use self::dice::Dice;
use self::execution::Execution;
use self::program::{Operation, Program};
use self::tracer::CORE_RATIOS;
pub(crate) use self::tracer::Tracer;
use crate::recording::{Buffer, Event, EventKind, Format, Recording, Settings, Task, Trace};
use crate::{BranchKind, Error, Flow, Image, intel_pt};

/// At the highest core ratio.
const CYCLES_IN_AN_MTC_PERIOD: usize = 800;

/// How the simulated CPU traces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// The least number of instructions that the trace shows.
    pub instructions: usize,
    /// The bytes between one PSB+ and the next. Returns are not compressed across a PSB.
    pub psb_period: usize,
    /// Whether a return to its call is one TNT bit.
    pub return_compression: bool,
    /// Whether TIPs wait for the TNT under way to fill.
    pub deferred_tips: bool,
    /// Whether a TNT holds up to 47 outcomes.
    pub long_tnt: bool,
    /// Whether there are TSC, TMA and MTC packets. If not, the recording is per thread.
    pub timed: bool,
    /// Whether there are CYC packets.
    pub cycle_accurate: bool,
    /// Whether interrupts stop the trace for a while.
    pub interrupts: bool,
    /// Whether packets get lost.
    pub overflows: bool,
}

impl Options {
    /// A random mix.
    pub fn from_seed(seed: u64) -> Self {
        let mut dice = Dice(!seed);
        Self {
            instructions: dice.within(200..4000),
            psb_period: dice.pick(&[8, 24, 24, 48, 48, 100, 1000]),
            return_compression: !dice.one_in(4),
            deferred_tips: dice.one_in(2),
            long_tnt: dice.one_in(3),
            timed: !dice.one_in(3),
            cycle_accurate: dice.one_in(3),
            interrupts: !dice.one_in(4),
            overflows: dice.one_in(3),
        }
    }

    pub(crate) fn config(self) -> intel_pt::Config {
        intel_pt::Config {
            has_mtc: self.timed,
            mtc_period: 3,
            ticks_per_ctc: 25,
            has_cyc: self.cycle_accurate,
            compresses_returns: self.return_compression,
            ..intel_pt::Config::default()
        }
    }
}

/// A `cycles` sample, taken by an interrupt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    /// In nanoseconds.
    pub time: u64,
    /// The instruction that was next.
    pub ip: Address,
    /// How many of the ground truth's instructions had run.
    pub executed: usize,
}

/// A program, and one run of it traced in user space.
#[derive(Clone, Debug)]
pub struct Simulation {
    /// How it was traced.
    pub options: Options,
    /// The program and its library.
    pub images: Vec<Image>,
    /// The Intel PT packets. They start with a PSB, and tracing is off at their end.
    pub trace: Vec<u8>,
    /// What ran, less what overflows hide: all from the last branch before an OVF to the address after it.
    pub truth: Flow,
    /// Whether tracing is already on at the first PSB.
    pub begins_in_midst: bool,
    /// One for each interrupt, if the trace has time.
    pub samples: Vec<Sample>,
    last_tick: u64,
}

impl Simulation {
    /// The program, run and options that `seed` stands for.
    pub fn new(seed: u64) -> Self {
        Self::with_options(seed, Options::from_seed(seed))
    }

    /// Like [`Self::new`], with chosen options.
    pub fn with_options(seed: u64, options: Options) -> Self {
        let mut dice = Dice(seed);
        let program = Program::new(&mut dice);
        let begins_in_midst = dice.one_in(2);
        let (execution, tracer) = (Execution::new(&program), Tracer::new(options));
        let mut cpu = Cpu { options, dice, execution, tracer, truth: Flow::default(), samples: Vec::new() };
        cpu.run(begins_in_midst);
        let Cpu { tracer, truth, samples, .. } = cpu;
        Self {
            options,
            images: program.images,
            last_tick: tracer.tsc(),
            trace: tracer.finish(),
            truth,
            begins_in_midst,
            samples,
        }
    }

    /// Changes, drops or repeats bytes at a few places of the trace, which then no longer shows the ground truth.
    pub fn damage(&mut self, seed: u64) {
        let mut dice = Dice(seed);
        for _ in 0..dice.within(1..8) {
            let start = dice.within(0..self.trace.len());
            let part = start..self.trace.len().min(start + dice.within(1..24));
            match dice.within(0..5) {
                0 => self.trace[start] ^= 1 << dice.within(0..8),
                1 => self.trace[start] = dice.roll() as u8,
                2 => self.trace[part].fill_with(|| dice.roll() as u8),
                3 if start > 0 => _ = self.trace.drain(part),
                _ => _ = self.trace.splice(start..start, self.trace[part].to_vec()),
            }
        }
    }

    /// Writes `perf.data` and `root/` into `folder`.
    pub fn write(&self, folder: &Path) -> Result<(), Error> {
        let buffer = Buffer { bytes: self.trace.clone(), ..Buffer::default() };
        let trace = Trace {
            format: Format::IntelPt,
            cpu: self.options.timed.then_some(0),
            task: Task::FIRST,
            buffers: vec![buffer],
            last_tick: self.last_tick,
        };
        let settings = Settings { intel_pt: self.options.config(), ..Settings::default() };
        let event = |&Sample { time, ip, .. }: &Sample| {
            let kind = EventKind::Sample {
                ip,
                period: 1000,
                is_guest: false,
                callers: Vec::new(),
                deferred: None,
                branches: Vec::new(),
            };
            Event { time, cpu: 0, task: Task::FIRST, kind }
        };
        let events = self.samples.iter().map(event).collect();
        Recording {
            settings,
            images: self.images.clone(),
            tracepoints: Vec::new(),
            events,
            traces: vec![trace],
        }
        .write(folder)
    }
}

/// Runs the program, and tells both the tracer and the ground truth what happens.
struct Cpu<'program> {
    options: Options,
    dice: Dice,
    execution: Execution<'program>,
    tracer: Tracer,
    truth: Flow,
    samples: Vec<Sample>,
}

impl Cpu<'_> {
    fn run(&mut self, begins_in_midst: bool) {
        if begins_in_midst {
            self.tracer.synchronize(Some(self.execution.ip()));
            self.note_start();
        } else {
            self.tracer.synchronize(None);
            self.visit_kernel();
        }
        while self.truth.instructions.len() < self.options.instructions {
            let made_a_packet = self.step();
            if self.options.overflows && made_a_packet && self.dice.one_in(100) {
                self.overflow();
            }
            if self.options.interrupts && self.dice.one_in(200) {
                self.interrupt();
                self.sample();
                self.visit_kernel();
            }
            if self.dice.one_in(100) {
                self.tracer.pad();
            }
            if self.dice.one_in(1000) {
                self.tracer.change_ratio(self.dice.pick(&CORE_RATIOS));
            }
            // A PSB is a little late, so that it also falls in the midst of a block.
            if self.dice.one_in(3) {
                self.tracer.synchronize(Some(self.execution.ip()));
            }
        }
        self.interrupt();
    }

    /// Runs one instruction. True if the trace shows that it ran, without a later packet.
    fn step(&mut self) -> bool {
        let retired = self.execution.step(&mut self.dice);
        let (from, to) = (retired.address, self.execution.ip());
        self.truth.instructions.push(from);
        self.tracer.spend(self.dice.within(0..4));
        if let Some(address) = retired.return_address {
            self.tracer.call(address);
        }
        let (kind, makes_a_packet) = match retired.operation {
            Operation::Straight => return false,
            Operation::SystemCall => {
                self.truth.branch(BranchKind::End, from, Address::NONE);
                self.tracer.disable(None);
                self.visit_kernel();
                return false;
            }
            Operation::Jump(_) => (BranchKind::Jump, false),
            Operation::Call(_) | Operation::CallNext => (BranchKind::Call, false),
            Operation::Conditional(_) | Operation::RecursionGuard(_) => (BranchKind::Conditional, true),
            Operation::IndirectJump => (BranchKind::Jump, true),
            Operation::IndirectCall => (BranchKind::Call, true),
            Operation::Return => (BranchKind::Return, true),
        };
        match kind {
            BranchKind::Conditional => self.tracer.outcome(retired.is_taken),
            BranchKind::Return => self.tracer.near_return(to),
            _ if makes_a_packet => self.tracer.indirect(to),
            _ => {}
        }
        if retired.is_taken {
            self.truth.branch(kind, from, to);
        }
        makes_a_packet
    }

    fn interrupt(&mut self) {
        self.truth.branch(BranchKind::AsyncEnd, self.execution.ip(), Address::NONE);
        self.tracer.disable(Some(self.execution.ip()));
    }

    fn sample(&mut self) {
        if self.options.timed {
            // The trace can tell the sample from what is around it only if an MTC lies on either side.
            self.tracer.spend(CYCLES_IN_AN_MTC_PERIOD);
            let (ip, executed) = (self.execution.ip(), self.truth.instructions.len());
            self.samples.push(Sample { time: self.tracer.tsc(), ip, executed });
            self.tracer.spend(CYCLES_IN_AN_MTC_PERIOD);
        }
    }

    /// Passes some time with tracing off, and comes back.
    fn visit_kernel(&mut self) {
        self.tracer.spend(self.dice.within(20..600));
        if self.dice.one_in(4) {
            self.tracer.change_ratio(self.dice.pick(&CORE_RATIOS));
        }
        self.tracer.synchronize(None);
        self.tracer.spend(self.dice.within(1..50));
        self.tracer.enable(self.execution.ip());
        self.note_start();
    }

    fn overflow(&mut self) {
        self.truth.branch(BranchKind::Overflow, Address::NONE, Address::NONE);
        self.tracer.begin_overflow();
        for _ in 0..self.dice.within(1..100) {
            self.execution.step(&mut self.dice);
            self.tracer.spend(2);
        }
        if self.dice.one_in(4) {
            self.tracer.end_overflow(None);
            self.visit_kernel();
        } else {
            self.tracer.end_overflow(Some(self.execution.ip()));
            self.note_start();
        }
    }

    fn note_start(&mut self) {
        self.truth.branch(BranchKind::Start, Address::NONE, self.execution.ip());
    }
}
