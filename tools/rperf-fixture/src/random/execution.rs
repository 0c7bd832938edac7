//! A random run of a program: dice decide what data would.

use rperf_flow::Address;

use super::dice::Dice;
use super::program::{Operation, Program};

/// From this depth on, indirect calls go to a leaf, so that calls also return.
const BUSY_DEPTH: usize = 6;

pub struct Execution<'program> {
    program: &'program Program,
    at: usize,
    /// Where each open call returns to.
    calls: Vec<usize>,
    /// How much deeper the recursion under way will go.
    descent: Option<usize>,
}

/// An instruction that ran.
pub struct Retired {
    pub operation: Operation,
    pub address: Address,
    /// The instruction after it in memory, if it is a call.
    pub return_address: Option<Address>,
    /// Whether it branched. A branch to the next instruction counts.
    pub is_taken: bool,
}

impl<'program> Execution<'program> {
    pub fn new(program: &'program Program) -> Self {
        Self { program, at: 0, calls: Vec::new(), descent: None }
    }

    /// The next instruction.
    pub fn ip(&self) -> Address {
        self.program.instructions[self.at].address
    }

    pub fn step(&mut self, dice: &mut Dice) -> Retired {
        let (address, operation, next) =
            (self.ip(), self.program.instructions[self.at].operation, self.at + 1);
        let target = self.target(operation, dice);
        let is_call = matches!(operation, Operation::Call(_) | Operation::IndirectCall);
        self.calls.extend(is_call.then_some(next));
        self.at = target.unwrap_or(next);
        let return_address = is_call.then(|| self.program.instructions[next].address);
        Retired { operation, address, return_address, is_taken: target.is_some() }
    }

    fn target(&mut self, operation: Operation, dice: &mut Dice) -> Option<usize> {
        let functions = &self.program.functions;
        match operation {
            Operation::Straight | Operation::SystemCall => None,
            Operation::Conditional(target) => dice.one_in(2).then_some(target),
            Operation::RecursionGuard(exit) => {
                // The CPU remembers 64 calls: go to both sides of that.
                let depth = dice.pick(&[0, 0, 1, 1, 2, 2, 3, 3, 4, 5, 6, 8, 62, 63, 64, 90]);
                self.descent = self.descent.unwrap_or(depth).checked_sub(1);
                self.descent.is_none().then_some(exit)
            }
            Operation::Jump(target) | Operation::Call(target) => Some(target),
            Operation::CallNext => Some(self.at + 1),
            Operation::IndirectJump => Some(dice.within(self.program.function_of(self.at))),
            Operation::IndirectCall if self.calls.len() >= BUSY_DEPTH => {
                functions.last().map(|leaf| leaf.start)
            }
            Operation::IndirectCall => Some(functions[dice.within(1..functions.len())].start),
            Operation::Return => {
                let after_call = self.calls.pop().expect("the first function has no return");
                // Like an exception, some returns go on elsewhere in the caller. No decoder could follow one that stays
                // in its own function, or lands after another call.
                let caller = self.program.function_of(after_call);
                let elsewhere = dice.one_in(50).then(|| dice.within(after_call..caller.end));
                let follows_call = |at: usize| {
                    matches!(
                        self.program.instructions[at - 1].operation,
                        Operation::Call(_) | Operation::IndirectCall
                    )
                };
                Some(
                    elsewhere
                        .filter(|&at| !caller.contains(&self.at) && !follows_call(at))
                        .unwrap_or(after_call),
                )
            }
        }
    }
}
