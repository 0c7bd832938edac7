//! How the registers of a caller follow from those of a frame: one row of DWARF's call frame table.

use gimli::{Encoding, EvaluationResult, Expression, Location, Value};

use super::registers::{Architecture, LINK, Registers, Stack};
use crate::source::Reader;

/// Compilers write a dozen operations at most; a damaged expression may loop.
const MOST_OPERATIONS: u32 = 256;

/// A number that is worked out from a frame's registers.
pub(super) enum Formula {
    /// A distance from the frame's base, which is the caller's stack pointer.
    Base(i64),
    Register(u16, i64),
    Expression(Expression<Reader>, Encoding),
}

/// Where the caller's value of a register is.
pub(super) enum Recovery {
    Lost,
    Is(Formula),
    At(Formula),
}

pub(super) struct Rule {
    /// DWARF's canonical frame address.
    pub base: Formula,
    /// Any other register has the caller's value still.
    pub changed: Vec<(u16, Recovery)>,
    /// The register that the return address is recovered into.
    pub returns_by: u16,
    /// Whether the kernel made the frame for a signal, so that the caller was interrupted and made no call.
    pub is_signal: bool,
}

impl Rule {
    /// For code that links frame records: the caller's frame pointer, and then the return address.
    pub fn frame_record(architecture: Architecture) -> Self {
        let roles = architecture.roles();
        let saved = |register, distance| (register, Recovery::At(Formula::Base(distance)));
        let changed = vec![saved(roles.frame, -16), saved(roles.pc, -8)];
        Self { base: Formula::Register(roles.frame, 16), changed, returns_by: roles.pc, is_signal: false }
    }

    /// For code that has touched neither the stack nor the return address since it was called.
    pub fn entry(architecture: Architecture) -> Self {
        let roles = architecture.roles();
        let (pushed, changed, returns_by) = match architecture {
            Architecture::X86_64 => (8, vec![(roles.pc, Recovery::At(Formula::Base(-8)))], roles.pc),
            Architecture::AArch64 => (0, Vec::new(), LINK),
        };
        Self { base: Formula::Register(roles.stack, pushed), changed, returns_by, is_signal: false }
    }

    /// For the code to which a signal handler returns on AArch64. The stack pointer is at an `rt_sigframe`.
    pub fn aarch64_signal() -> Self {
        /// After `siginfo`, the start of `ucontext` and `fault_address` come x0 to x30, sp and pc.
        const FIRST_REGISTER: i64 = 128 + 176 + 8;
        let roles = Architecture::AArch64.roles();
        let saved = |number| (number, Recovery::At(Formula::Base(FIRST_REGISTER + 8 * i64::from(number))));
        let changed = (0..=roles.pc).map(saved).collect();
        Self { base: Formula::Register(roles.stack, 0), changed, returns_by: roles.pc, is_signal: true }
    }

    /// The caller's registers, if its return address can be recovered.
    pub fn apply(&self, architecture: Architecture, own: &Registers, stack: Stack<'_>) -> Option<Registers> {
        let (roles, mut caller) = (architecture.roles(), *own);
        let base = self.base.evaluate(None, own, stack)?;
        caller.set(roles.pc, None);
        caller.set(roles.stack, Some(base));
        for &(number, ref recovery) in &self.changed {
            let value = match recovery {
                Recovery::Lost => None,
                Recovery::Is(formula) => formula.evaluate(Some(base), own, stack),
                Recovery::At(formula) => match formula.evaluate(Some(base), own, stack) {
                    // In an epilogue, compilers leave the rule of a register that has been popped.
                    Some(slot) if slot < stack.start && number != self.returns_by => continue,
                    slot => slot.and_then(|slot| stack.word(slot)),
                },
            };
            caller.set(number, value);
        }
        let return_address = caller.get(self.returns_by)?;
        if architecture == Architecture::AArch64 && !self.is_signal {
            // The call overwrote it.
            caller.set(LINK, None);
        }
        caller.set(roles.pc, Some(return_address));
        Some(caller)
    }
}

impl Formula {
    fn evaluate(&self, base: Option<u64>, registers: &Registers, stack: Stack<'_>) -> Option<u64> {
        let (expression, encoding) = match *self {
            Self::Base(distance) => return base?.checked_add_signed(distance),
            Self::Register(number, distance) => return registers.get(number)?.checked_add_signed(distance),
            Self::Expression(ref expression, encoding) => (expression, encoding),
        };
        let mut evaluation = expression.clone().evaluation(encoding);
        evaluation.set_max_iterations(MOST_OPERATIONS);
        if let Some(base) = base {
            evaluation.set_initial_value(base);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(registers.get(register.0)?))
                }
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(stack.word(address)?))
                }
                _ => return None,
            };
        }
        match evaluation.as_result().first()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        }
    }
}
