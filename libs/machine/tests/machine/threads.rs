//! Threads, their names, and the CPUs they run on.

use rperf_flow::Address;
use rperf_machine::{CpuMode, Machine, Moment, When};

use crate::builder;

#[test]
fn a_machine_can_be_shared() {
    fn is_shareable<T: Send + Sync>(_: &T) {}
    let machine: Machine = builder().finish();
    is_shareable(&machine);
    assert_eq!(machine.comm(machine.thread(0, Moment(5)).unwrap(), Moment(5)), ("swapper", Moment::END));
}

#[test]
fn names_change_with_time_and_pass_to_children() {
    let mut builder = builder();
    let shell = builder.thread(Moment(1), 7, 7);
    builder.fork(Moment(2), 8, 7, 8, 7, true);
    builder.comm(Moment(3), 7, 7, b"sh", false);
    builder.fork(Moment(4), 9, 7, 9, 7, true);
    builder.comm(Moment(5), 9, 9, b"ignored", false);
    builder.comm(Moment(5), 9, 9, b"ls\n\x1b[2J", true);
    let machine = builder.finish();
    let [early, late] = [8, 9].map(|tid| machine.thread(tid, Moment(9)).unwrap());

    assert_eq!(machine.comm(shell, Moment(2)), (":7", Moment(3)));
    assert_eq!(machine.comm(shell, Moment(3)), ("sh", Moment::END));
    assert_eq!(machine.comm(early, Moment(9)).0, ":8");
    assert_eq!(machine.comm(late, Moment(4)), ("sh", Moment(5)));
    assert_eq!(machine.comm(late, Moment(5)).0, r"ls\n\u{1b}[2J");
    assert_eq!(machine.thread_info(late).execs(), [Moment(5)]);
    assert_eq!(machine.thread(10, Moment(9)), None);
}

#[test]
fn an_exited_thread_answers_until_its_tid_is_reused() {
    let mut builder = builder();
    builder.fork(Moment(1), 7, 7, 8, 7, true);
    builder.exit(Moment(2), 7, 8);
    let first = builder.thread(Moment(3), 7, 8);
    builder.fork(Moment(4), 8, 7, 8, 7, true);
    builder.exit(Moment(5), 8, 8);
    builder.thread(Moment(6), 20, 8);
    let machine = builder.finish();

    assert_eq!(machine.thread_info(first).exit(), Some(Moment(2)));
    let pid = |at| machine.thread_info(machine.thread(8, Moment(at)).unwrap()).pid();
    assert_eq!([0, 3, 4, 5, 6].map(pid), [7, 7, 8, 8, 20]);
}

#[test]
fn a_thread_joins_its_process_once_its_pid_is_known() {
    let mut builder = builder();
    let leader = builder.thread(Moment(1), 7, 7);
    let thread = builder.thread(Moment(1), -1, 8);
    assert_eq!(builder.thread(Moment(2), 7, 8), thread);
    let machine = builder.finish();
    assert_eq!(machine.thread_info(thread).pid(), 7);
    assert_eq!(machine.space(Some(thread), Moment(1)), machine.space(Some(leader), Moment(1)));
}

#[test]
fn each_thread_finds_the_mappings_that_the_others_made() {
    let mut builder = builder();
    builder.comm(Moment(1), 7, 7, b"app", true);
    for (tid, path) in [(7, "/by/7"), (8, "/by/8"), (9, "/by/9")] {
        let at = Moment(10 * tid as u64);
        if tid != 7 {
            builder.fork(at, 7, 7, tid, 7, true);
        }
        builder.map(at, 7, tid, CpuMode::User, &crate::mapping(path, 0x1000 * tid as u64, 0x1000));
    }
    builder.comm(Moment(95), 20, 20, b"other", true);
    let machine = builder.finish();
    let seen_by = |tid| {
        let (at, thread) = (When::Exactly(Moment(100)), machine.thread(tid, Moment(100)));
        let find = |address| machine.find_map(thread, CpuMode::User, Address(address), at);
        [0x7000, 0x8000, 0x9000].map(|address| Some(machine.image(machine.map(find(address)?).image).name()))
    };
    for tid in [7, 8, 9] {
        assert_eq!(seen_by(tid), ["/by/7", "/by/8", "/by/9"].map(Some));
    }
    assert_eq!(seen_by(20), [None; 3]);
}

#[test]
fn a_cpu_runs_the_thread_last_switched_to() {
    let mut builder = builder();
    let thread = builder.thread(Moment(1), 7, 7);
    builder.switch(Moment(10), 2, Some(thread));
    builder.switch(Moment(20), 2, None);
    builder.switch(Moment(15), 3, Some(thread));
    let machine = builder.finish();

    assert_eq!(machine.running(2, Moment(9)), (None, Moment(10)));
    assert_eq!(machine.running(2, Moment(10)), (Some(thread), Moment(20)));
    assert_eq!(machine.running(2, Moment(20)), (None, Moment::END));
    assert_eq!(machine.running(3, Moment(15)), (None, Moment(20)), "time does not go back");
    assert_eq!(machine.running(4, Moment(15)), (None, Moment::END));
}

#[test]
fn a_tid_that_runs_before_its_fork_then_stands_for_the_forked_thread() {
    let mut builder = builder();
    let early = builder.thread(Moment(10), -1, 8);
    builder.switch(Moment(10), 0, Some(early));
    builder.fork(Moment(20), 7, 7, 8, 7, true);
    let machine = builder.finish();

    assert_eq!(machine.running(0, Moment(10)), (Some(early), Moment(20)));
    let (forked, until) = machine.running(0, Moment(20));
    assert_eq!((machine.thread_info(forked.unwrap()).pid(), until), (7, Moment::END));
}
