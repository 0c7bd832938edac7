//! Random x86-64 programs. They compute nothing: only their control flow is real.
//!
//! Direct jumps go forward and direct calls go to later functions, except on a way through a traced branch.
//! So no address is reached twice without a packet between, and a FUP's address is never ambiguous.

use std::ops::Range;

use rperf_flow::Address;

use super::dice::Dice;
use crate::recording::{Image, Symbol};

/// Each code starts shortly before a 64 KiB or 4 GiB boundary, so that every IP compression is needed.
const IMAGES: [(&str, u64); 2] = [("/bin/random", 0x40_f000), ("/lib/librandom.so", 0x7f12_ffff_f000)];
const LEADING_FILL: usize = 0xe00;
const INT3: u8 = 0xcc;
/// An 8-bit displacement spans this many instructions of any length.
const SHORT_REACH: usize = 7;

/// One instruction of each length from 1 to 15, and some that look like branches or repeat.
const STRAIGHT: &[&[u8]] = &[
    b"\x55",
    b"\x31\xc0",
    b"\x48\x89\xe5",
    b"\xf3\x0f\x1e\xfa",
    b"\xb8\xc3\xe8\xeb\x74",
    b"\x62\xf1\x7c\x48\x58\xc1",
    b"\x48\x8d\x05\x10\x00\x00\x00",
    b"\x0f\x1f\x84\x00\x00\x00\x00\x00",
    b"\xc4\xe2\x7d\x18\x05\x00\x01\x00\x00",
    b"\x48\xb8\x02\x82\x02\x82\x0f\x05\xc3\xc3",
    b"\xc7\x84\x24\x00\x01\x00\x00\x01\x00\x00\x00",
    b"\x48\xc7\x84\x24\x00\x01\x00\x00\x01\x00\x00\x00",
    b"\xf0\x48\x81\x84\x24\x00\x01\x00\x00\x00\x01\x00\x00",
    b"\x64\xf0\x48\x81\x84\x24\x00\x01\x00\x00\x00\x01\x00\x00",
    b"\x66\x66\x66\x66\x66\x66\x2e\x0f\x1f\x84\x00\x00\x00\x00\x00",
    b"\xf3\xa4",
    b"\xff\xc0",
    b"\x0f\x44\xc1",
];

/// What an instruction does. Targets are indexes into [`Program::instructions`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Straight,
    Conditional(usize),
    /// The conditional branch that ends the recursion when taken.
    RecursionGuard(usize),
    Jump(usize),
    Call(usize),
    CallNext,
    IndirectJump,
    IndirectCall,
    Return,
    SystemCall,
}

pub struct Instruction {
    pub address: Address,
    pub operation: Operation,
}

pub struct Program {
    pub images: Vec<Image>,
    pub instructions: Vec<Instruction>,
    /// The first never returns, and the last calls nothing.
    pub functions: Vec<Range<usize>>,
}

impl Program {
    pub fn new(dice: &mut Dice) -> Self {
        let mut program = Self { images: Vec::new(), instructions: Vec::new(), functions: Vec::new() };
        for (path, address) in IMAGES {
            program.add_image(Image::new(path, Address(address)), dice);
        }
        program
    }

    pub fn function_of(&self, instruction: usize) -> Range<usize> {
        self.functions[self.functions.partition_point(|function| function.end <= instruction)].clone()
    }

    /// Adds some random functions, then a recursive one, then a leaf.
    fn add_image(&mut self, mut image: Image, dice: &mut Dice) {
        let first = self.instructions.len();
        let mut lengths: Vec<_> = (0..dice.within(2..7)).map(|_| dice.within(4..40)).collect();
        let long = dice.within(0..lengths.len());
        lengths[long] += dice.pick(&[0, 80, 300]);
        lengths.extend([4, 2]);
        let mut functions: Vec<Range<usize>> = Vec::new();
        for length in lengths {
            let start = functions.last().map_or(first, |previous| previous.end);
            functions.push(start..start + length);
        }

        let mut operations = Vec::new();
        for (number, function) in functions[..functions.len() - 2].iter().enumerate() {
            operations.extend(random_body(function, &functions[number + 1..], dice));
        }
        let recursive = first + operations.len();
        operations.extend([Operation::RecursionGuard(recursive + 3), Operation::Call(recursive)]);
        operations.extend([Operation::Straight, Operation::Return, Operation::Straight, Operation::Return]);
        if first == 0 {
            // The first function loops for ever, and each round needs a packet.
            operations[0] = Operation::IndirectCall;
            operations[functions[0].end - 1] = Operation::Jump(0);
        }

        self.lay_out(&mut image, &operations, dice);
        for function in functions {
            let address = self.instructions[function.start].address;
            image.symbols.push(Symbol { name: format!("f{}", self.functions.len()), address });
            self.functions.push(function);
        }
        self.images.push(image);
    }

    fn lay_out(&mut self, image: &mut Image, operations: &[Operation], dice: &mut Dice) {
        image.code.resize(LEADING_FILL, INT3);
        let mut fixups = Vec::new();
        for &operation in operations {
            let (bytes, target) = encode(operation, self.instructions.len(), dice);
            self.instructions.push(Instruction { address: image.end(), operation });
            image.code.extend(bytes);
            if let Some((target, size)) = target {
                image.code.resize(image.code.len() + size, 0);
                fixups.push((target, size, image.code.len()));
            }
        }
        for (target, size, end) in fixups {
            let distance = self.instructions[target].address.since(image.address.plus(end as u64));
            image.code[end - size..end].copy_from_slice(&distance.to_le_bytes()[..size]);
        }
    }
}

fn random_body(function: &Range<usize>, callees: &[Range<usize>], dice: &mut Dice) -> Vec<Operation> {
    // All but the ends of a long function is one straight run.
    let straight_run = function.start + 20..function.end.saturating_sub(20);
    let operation = |at: usize| {
        let ahead = dice.within(at + 1..function.end.min(at + 10));
        match dice.within(0..40) {
            _ if straight_run.contains(&at) => Operation::Straight,
            0..6 => Operation::Conditional(ahead),
            6..9 => Operation::Conditional(dice.within(function.start.max(at.saturating_sub(9))..at + 1)),
            9..11 => Operation::Jump(ahead),
            11..15 => Operation::Call(callees[dice.within(0..callees.len())].start),
            15..18 => Operation::IndirectCall,
            18 => Operation::IndirectJump,
            19 => dice.pick(&[Operation::CallNext, Operation::SystemCall]),
            _ => Operation::Straight,
        }
    };
    (function.start..function.end - 1).map(operation).chain([Operation::Return]).collect()
}

/// The bytes before the displacement; for a direct branch, also its target and the displacement's size.
fn encode(operation: Operation, at: usize, dice: &mut Dice) -> (Vec<u8>, Option<(usize, usize)>) {
    let mut one_of = |encodings: &[&[u8]]| (dice.pick(encodings).to_vec(), None);
    match operation {
        Operation::Straight => one_of(STRAIGHT),
        Operation::IndirectJump => one_of(&[b"\xff\xe0", b"\x3e\xff\xe2", b"\xff\x25\x00\x10\x00\x00"]),
        Operation::IndirectCall => one_of(&[b"\xff\xd0", b"\x41\xff\xd3", b"\xff\x50\x08"]),
        Operation::Return => one_of(&[b"\xc3", b"\xf3\xc3", b"\xc2\x08\x00"]),
        Operation::SystemCall => one_of(&[b"\x0f\x05"]),
        Operation::CallNext => one_of(&[b"\xe8\x00\x00\x00\x00"]),
        Operation::Call(target) => (vec![0xe8], Some((target, 4))),
        Operation::Jump(target) if target.abs_diff(at) <= SHORT_REACH => (vec![0xeb], Some((target, 1))),
        Operation::Jump(target) => (vec![0xe9], Some((target, 4))),
        Operation::Conditional(target) | Operation::RecursionGuard(target) => {
            let condition = dice.within(0..16) as u8;
            match target.abs_diff(at) <= SHORT_REACH {
                // LOOP and JRCXZ are conditional branches too.
                true => {
                    (vec![dice.pick(&[0x70 | condition, 0x70 | condition, 0xe2, 0xe3])], Some((target, 1)))
                }
                false => (vec![0x0f, 0x80 | condition], Some((target, 4))),
            }
        }
    }
}
