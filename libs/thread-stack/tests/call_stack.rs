//! The call stack of one thread. Every instruction here has one byte, so a call at 10 returns to 11.

use rperf_flow::{Address, Branch, BranchFlags as F};
use rperf_thread_stack::{CONTEXT_KERNEL, CONTEXT_USER, CallStack};

const KERNEL: u64 = 0x8000;

struct Thread(CallStack);

impl Thread {
    /// Has made calls at 10 and 20, and is in the function at 30.
    fn new() -> Self {
        Self::joining_gaps(false)
    }

    fn joining_gaps(joins_gaps: bool) -> Self {
        let mut thread = Self(CallStack::new(Address(KERNEL), joins_gaps));
        thread.call(10, 20).call(20, 30);
        thread
    }

    fn take(&mut self, from: u64, to: u64, flags: F) -> &mut Self {
        let length = u8::from(from != 0 && !flags.contains(F::ASYNC));
        let branch =
            Branch { from: Address(from), to: Address(to), flags: flags | F::BRANCH, length, set: None };
        self.0.take(&branch, |call, _| call.target == Address(THUNK + 2));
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

const THUNK: u64 = 70;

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
fn the_return_of_a_retpoline_is_a_jump() {
    assert_eq!(Thread::new().call(30, THUNK).call(THUNK, THUNK + 2).ret(40).callers(), [31, 21, 11]);
}

#[test]
fn a_pause_keeps_the_stack_but_at_a_return_address_only_if_gaps_are_joined() {
    assert_eq!(Thread::new().interrupt(33).start(33).callers(), [21, 11]);
    assert_eq!(Thread::new().interrupt(21).start(21).callers(), [11], "as in perf");
    assert_eq!(Thread::joining_gaps(true).interrupt(21).start(21).callers(), [21, 11]);
    for goes_on_at in [20, 21] {
        let mut thread = Thread::joining_gaps(true);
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
fn nested_signal_handlers_stand_on_what_they_interrupted() {
    let mut thread = Thread::new();
    thread.interrupt(33).start(40).call(40, 50).interrupt(52).start(60).call(60, 80);
    assert_eq!(thread.callers(), [61, 41, 21, 11]);
    assert_eq!(thread.interrupt(81).start(52).callers(), [41, 21, 11]);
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
    assert!(after_gap().0.awaits_a_place() && !after_gap().ret(21).0.awaits_a_place());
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
