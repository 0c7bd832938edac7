//! Follows where the values in registers come from, through one straight run of code.

use super::StackHints;

/// Where a value comes from. Rotating it, or mixing it with a key, does not change that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// From before the run.
    Unknown,
    /// It is the stack pointer.
    StackPointer,
    /// It is another address in the stack.
    Frame,
    /// It was read from the stack, or is in the link register.
    Spilled,
    /// It was read through some other pointer.
    Loaded,
    /// It is a fixed address, or comes from a table.
    Fixed,
}

impl Origin {
    fn is_in_stack(self) -> bool {
        matches!(self, Self::StackPointer | Self::Frame)
    }

    /// That of a value which is read at an address with this base.
    pub(super) fn read(self, is_indexed: bool) -> Self {
        match self {
            _ if is_indexed => Self::Fixed,
            Self::StackPointer | Self::Frame => Self::Spilled,
            Self::Fixed => Self::Fixed,
            _ => Self::Loaded,
        }
    }

    /// That of this value plus some other.
    pub(super) fn moved(self) -> Self {
        if self.is_in_stack() { Self::Frame } else { self }
    }
}

pub(super) struct Registers {
    origins: [Origin; 32],
    stack_pointer: usize,
    frame_pointer: usize,
    /// Whether the stack pointer has been put aside, other than in the frame pointer.
    has_kept_stack: bool,
    pub hints: StackHints,
}

impl Registers {
    pub(super) fn new(stack_pointer: usize, frame_pointer: usize) -> Self {
        let mut origins = [Origin::Unknown; 32];
        (origins[stack_pointer], origins[frame_pointer]) = (Origin::StackPointer, Origin::Frame);
        Self { origins, stack_pointer, frame_pointer, has_kept_stack: false, hints: StackHints::empty() }
    }

    pub(super) fn get(&self, register: usize) -> Origin {
        self.origins[register]
    }

    pub(super) fn set(&mut self, register: usize, origin: Origin) {
        if register == self.stack_pointer {
            // Compilers also restore it from a register, after an array of variable length, but keep no other then.
            if matches!(origin, Origin::Loaded | Origin::Fixed)
                || (self.has_kept_stack && !origin.is_in_stack())
            {
                self.hints |= StackHints::LOADS_STACK_POINTER;
            }
        } else if register == self.frame_pointer && origin != Origin::Loaded {
            self.origins[register] = Origin::Frame;
        } else {
            self.has_kept_stack |= origin == Origin::StackPointer;
            self.origins[register] = origin;
        }
    }

    /// A value is written at an address with that `base`.
    pub(super) fn store(&mut self, origin: Origin, base: Origin) {
        if origin == Origin::StackPointer && !base.is_in_stack() {
            self.has_kept_stack = true;
            self.hints |= StackHints::SAVES_STACK_POINTER;
        }
    }

    pub(super) fn jump(&mut self, target: Origin) {
        self.hints.set(StackHints::MAY_LEAVE_FRAME, !matches!(target, Origin::Loaded | Origin::Fixed));
        self.hints.set(StackHints::MAY_RETURN, target == Origin::Spilled);
    }
}
