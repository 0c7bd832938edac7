//! What the rules ask about code, and the two questions that the code alone answers.

use rperf_flow::{Address, Branch, StackHints};

/// Something that may be true of an address. Where it is not known, the answer is no.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fact {
    /// A function starts there.
    StartsFunction,
    /// The instruction before it is a call.
    FollowsCall,
    /// The code there loads the stack pointer before it branches.
    LoadsStackPointer,
    /// It lies in the same function as this one. A cold part belongs to its function.
    SharesFunctionWith(Address),
    /// An exception that passes the call with that return address lands at this one.
    UnwindsTo(Address),
}

/// What a call instruction is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    /// It opens a frame.
    Plain,
    /// It opens none, and makes the next return a jump.
    Retpoline,
    /// It opens none: it fetches its own address, passes over data, or fills the CPU's return buffer.
    Dropped,
}

impl CallKind {
    /// That of a call which ends a block with these `hints`.
    #[inline]
    pub fn of(call: &Branch, hints: StackHints, code: impl Fn(Address, Fact) -> bool) -> Self {
        if hints.contains(StackHints::RETPOLINE) {
            return Self::Retpoline;
        }
        let is_dropped = call.to == call.from.plus(call.length.into())
            || hints.contains(StackHints::DROPS_RETURN_ADDRESS)
            || (hints.contains(StackHints::MAY_DROP_RETURN_ADDRESS) && !code(call.to, Fact::StartsFunction));
        if is_dropped { Self::Dropped } else { Self::Plain }
    }
}

/// Whether a jump that ends a block with these `hints` can be a return, a `longjmp` or an exception: it is no tail
/// call, and no `switch`.
#[inline]
pub fn may_leave_frame(jump: &Branch, hints: StackHints, code: impl Fn(Address, Fact) -> bool) -> bool {
    let returns_in_recursion = || hints.contains(StackHints::MAY_RETURN) && code(jump.to, Fact::FollowsCall);
    hints.contains(StackHints::MAY_LEAVE_FRAME)
        && !code(jump.to, Fact::StartsFunction)
        && (!code(jump.to, Fact::SharesFunctionWith(jump.from)) || returns_in_recursion())
}
