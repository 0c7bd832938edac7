//! The call stack of one thread. Every instruction here has one byte, so a call at 10 returns to 11.

use rperf_flow::{Address, Branch, BranchFlags as F};
use rperf_thread_stack::{CONTEXT_KERNEL, CONTEXT_USER, CallStack, Fact};

const KERNEL: u64 = 0x8000;

struct Thread(CallStack);

impl Thread {
    /// Has made calls at 10 and 20, and is in the function at 30.
    fn new() -> Self {
        let mut thread = Self(CallStack::new(Address(KERNEL), false));
        thread.call(10, 20).call(20, 30);
        thread
    }

    fn take(&mut self, from: u64, to: u64, flags: F) -> &mut Self {
        let length = u8::from(from != 0 && !flags.contains(F::ASYNC));
        let branch =
            Branch { from: Address(from), to: Address(to), flags: flags | F::BRANCH, length, set: None };
        self.0.take(&branch, knows);
        self
    }

    fn call(&mut self, from: u64, to: u64) -> &mut Self {
        self.take(from, to, F::CALL)
    }

    fn ret(&mut self, to: u64) -> &mut Self {
        self.take(99, to, F::RETURN)
    }

    fn interrupt(&mut self, at: u64) -> &mut Self {
        self.take(at, 0, F::ASYNC | F::TRACE_END)
    }

    fn start(&mut self, at: u64) -> &mut Self {
        self.take(0, at, F::TRACE_BEGIN)
    }

    fn lose(&mut self, at: u64) -> &mut Self {
        self.0.lose(Address(at));
        self
    }

    fn reach(&mut self, start: u64, end: u64) -> &mut Self {
        self.0.reach(Address(start)..Address(end));
        self
    }

    fn callers(&self) -> Vec<u64> {
        let mut chain = Vec::new();
        self.0.callchain(Address(1), usize::MAX / 2, &mut chain);
        chain.retain(|&word| word != CONTEXT_USER && word != CONTEXT_KERNEL);
        assert_eq!(chain.len() - 1, self.0.depth());
        chain.split_off(1)
    }

    fn late(&self, ip: u64) -> Vec<u64> {
        let mut chain = Vec::new();
        self.0.late_callchain(Address(ip), 16, &mut chain);
        chain
    }
}

/// A function starts at each multiple of 10. Those from 100 on have their own rules.
fn knows(Address(address): Address, fact: Fact) -> bool {
    match fact {
        Fact::StartsFunction => address.is_multiple_of(10),
        Fact::FollowsCall => address % 10 == 1,
        Fact::SharesFunctionWith(other) => address >= 100 && address / 10 == other.0 / 10,
        Fact::UnwindsTo(pad) => [(103, 108), (103, 109)].contains(&(address, pad.0)),
        Fact::LoadsStackPointer => false,
    }
}

#[test]
fn a_return_closes_its_frame_and_all_above_it() {
    assert_eq!(Thread::new().callers(), [21, 11]);
    assert_eq!(Thread::new().ret(21).callers(), [11]);
    assert_eq!(Thread::new().call(30, 40).ret(21).callers(), [11]);
    assert_eq!(Thread::new().call(20, 30).ret(21).callers(), [21, 11], "only the newest of a recursion");
}

#[test]
fn a_return_that_matches_no_frame_leaves_the_stack() {
    assert_eq!(Thread::new().ret(55).callers(), [21, 11]);
    assert_eq!(Thread::new().ret(11).ret(55).call(56, 60).callers(), [57]);
}

#[test]
fn a_call_to_the_next_instruction_makes_no_frame() {
    assert_eq!(Thread::new().call(30, 31).callers(), [21, 11]);
}

#[test]
fn a_jump_into_a_caller_leaves_the_frames_above_it() {
    let after_jump = |to| Thread::new().call(100, 110).call(110, 120).take(121, to, F::empty()).callers();
    assert_eq!(after_jump(105), [21, 11]);
    assert_eq!(after_jump(111), [101, 21, 11], "a return");
    assert_eq!(after_jump(100), [111, 101, 21, 11], "a tail call");
    assert_eq!(after_jump(125), [111, 101, 21, 11], "a switch statement");
}

#[test]
fn an_exception_lands_at_the_level_of_a_recursion_that_has_its_landing_pad() {
    let mut thread = Thread::new();
    thread.call(102, 100).call(104, 100).call(104, 100).call(106, 120);
    assert_eq!(thread.ret(108).callers(), [21, 11]);
}

#[test]
fn a_landing_pad_right_after_the_call_of_the_unwinder_is_no_return() {
    let mut thread = Thread::new();
    thread.call(102, 100).call(108, 120);
    assert_eq!(thread.take(125, 109, F::empty()).callers(), [21, 11]);
}

#[test]
fn the_kernel_makes_up_for_a_fault_without_leaving_a_frame() {
    let mut thread = Thread::new();
    thread.take(30, KERNEL, F::CALL | F::SYSCALL).take(
        KERNEL + 3,
        KERNEL + 52,
        F::CALL | F::ASYNC | F::INTERRUPT,
    );
    assert_eq!(thread.take(KERNEL + 55, KERNEL + 7, F::RETURN | F::INTERRUPT).callers(), [31, 21, 11]);
}

#[test]
fn a_pause_keeps_the_stack_even_at_a_return_address() {
    assert_eq!(Thread::new().interrupt(33).start(33).callers(), [21, 11]);
    assert_eq!(Thread::new().interrupt(21).start(21).callers(), [21, 11]);
    for goes_on_at in [20, 21] {
        let mut thread = Thread::new();
        assert_eq!(
            thread.take(20, 0, F::CALL | F::SYSCALL | F::TRACE_END).start(goes_on_at).callers(),
            [21, 11]
        );
    }
}

#[test]
fn a_call_out_of_the_traced_range_returns_unseen() {
    for goes_on_at in [31, 35] {
        assert_eq!(Thread::new().take(30, 90, F::CALL | F::TRACE_END).start(goes_on_at).callers(), [21, 11]);
    }
}

#[test]
fn a_handler_ends_also_if_its_code_lies_just_before_the_place_of_the_signal() {
    let mut thread = Thread::new();
    thread.interrupt(50).start(40).take(49, 0, F::RETURN | F::TRACE_END);
    assert_eq!(thread.start(50).callers(), [21, 11]);
}

#[test]
fn nested_signal_handlers_stand_on_what_they_interrupted() {
    let mut thread = Thread::new();
    thread.interrupt(33).start(40).call(40, 50).interrupt(52).start(60).call(60, 80);
    assert_eq!(thread.callers(), [61, 52, 41, 33, 21, 11]);
    assert_eq!(thread.interrupt(81).start(52).callers(), [41, 33, 21, 11]);
    assert_eq!(thread.interrupt(53).start(33).callers(), [21, 11]);
}

#[test]
fn a_gap_sets_the_stack_aside_until_the_thread_shows_it() {
    let after_gap = || {
        let mut thread = Thread::new();
        thread.lose(33).start(50);
        thread
    };
    assert_eq!(after_gap().callers(), []);
    assert_eq!(after_gap().call(50, 60).callers(), [51]);
    assert_eq!(after_gap().call(50, 60).ret(51).callers(), []);
    assert_eq!(after_gap().ret(21).callers(), [11]);
    assert_eq!(after_gap().interrupt(50).start(33).callers(), [21, 11]);
    assert_eq!(after_gap().reach(30, 33).callers(), []);
    assert_eq!(after_gap().reach(30, 34).callers(), [21, 11]);
    assert_eq!(after_gap().call(50, 30).reach(30, 34).callers(), [51]);
}

#[test]
fn each_of_several_gaps_keeps_its_own_frames() {
    let mut thread = Thread::new();
    thread.lose(33).start(50).call(50, 60).lose(63).start(80);
    assert_eq!(thread.reach(63, 64).callers(), [51]);
    assert_eq!(thread.ret(51).callers(), []);
    assert_eq!(thread.reach(33, 34).callers(), [21, 11]);
}

#[test]
fn a_return_to_another_caller_sets_the_stack_aside_again() {
    let mut thread = Thread::new();
    assert_eq!(thread.lose(33).start(33).callers(), [21, 11]);
    assert_eq!(thread.ret(55).callers(), []);
    assert_eq!(thread.ret(21).callers(), [11]);
}

#[test]
fn the_older_half_goes_at_the_depth_limit() {
    let mut thread = Thread::new();
    (2..CallStack::MAX_DEPTH).for_each(|_| _ = thread.call(30, 30));
    assert_eq!((thread.0.depth(), thread.callers().pop()), (CallStack::MAX_DEPTH, Some(11)));
    assert_eq!(thread.call(30, 30).callers(), vec![31; CallStack::MAX_DEPTH / 2 + 1]);
}

#[test]
fn only_the_kernels_frames_outlive_a_program() {
    let mut thread = Thread::new();
    thread.take(30, KERNEL, F::CALL | F::SYSCALL).call(KERNEL, KERNEL + 10).0.leave_program();
    assert_eq!(thread.callers(), [KERNEL + 1]);
    assert_eq!(thread.take(KERNEL + 10, 50, F::RETURN | F::SYSCALL).callers(), []);
}

#[test]
fn a_callchain_marks_each_privilege_level_and_keeps_its_limit() {
    let mut thread = Thread::new();
    thread.take(30, KERNEL, F::CALL | F::SYSCALL);
    let chain = |limit| {
        let mut chain = Vec::new();
        thread.0.callchain(Address(KERNEL), limit, &mut chain);
        chain
    };
    assert_eq!(chain(16), [CONTEXT_KERNEL, KERNEL, CONTEXT_USER, 31, 21, 11]);
    assert_eq!(chain(3), [CONTEXT_KERNEL, KERNEL, CONTEXT_USER, 31]);
    assert_eq!(chain(2), [CONTEXT_KERNEL, KERNEL], "no marker without an address after it");
}

#[test]
fn a_late_callchain_leaves_out_the_interrupt_that_wrote_the_sample() {
    let (interrupt, handler) = (F::CALL | F::ASYNC | F::INTERRUPT, KERNEL + 50);
    let mut thread = Thread::new();
    thread.take(33, handler, interrupt).call(handler, handler + 10).interrupt(handler + 10);
    assert_eq!(thread.late(33), [CONTEXT_USER, 33, 21, 11]);

    let mut thread = Thread::new();
    thread.take(30, KERNEL, F::CALL | F::SYSCALL).call(KERNEL, KERNEL + 10);
    thread.take(KERNEL + 12, handler, interrupt).call(handler, handler + 10).interrupt(handler + 10);
    assert_eq!(thread.late(KERNEL + 12), [CONTEXT_KERNEL, KERNEL + 12, KERNEL + 1, CONTEXT_USER, 31, 21, 11]);
}
