//! `latency`: its figures, and the causes of gaps.

use std::collections::HashMap;
use std::num::NonZeroUsize;

use rperf::profile::Call;
use rperf::{Options, Recording};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{assert_holds, build, command_in, fixtures, printed};

pub fn json_of(folder: &TempDir, arguments: &str) -> Value {
    let run = crate::run(&mut command_in(folder.path(), &format!("{arguments} --symfs root --json")));
    serde_json::from_str(&run.stdout).unwrap_or_else(|_| panic!("{run:?}"))
}

pub fn recorded_fixtures() -> impl Iterator<Item = Recording> {
    let folders = std::fs::read_dir(fixtures().join("recorded")).unwrap().map(|entry| entry.unwrap().path());
    let has_threads = |path: &std::path::PathBuf| {
        ["threads", "signals", "worker"].iter().any(|it| path.to_str().unwrap().ends_with(it))
    };
    folders
        .filter(has_threads)
        .map(|folder| rperf_regress::open(&folder).unwrap())
        .filter(|it| it.trace().unwrap().has_flow())
}

/// The workers' sums, against each call and the call tree.
#[test]
fn the_figures_are_those_of_the_single_calls() {
    for recording in recorded_fixtures() {
        let mut options = Options::new(Default::default());
        (options.jobs, options.chunk_bytes) = (NonZeroUsize::new(3).unwrap(), NonZeroUsize::new(500));
        let (mut calls, mut sums) = (HashMap::<_, Vec<Call>>::new(), HashMap::<_, (u64, u64)>::new());
        recording
            .calls(&options)
            .map(Result::unwrap)
            .for_each(|call| calls.entry(call.function).or_default().push(call));
        let (tree, is_timed) =
            (recording.call_tree(&options, true).unwrap().0, recording.trace().unwrap().is_timed());
        for node in &tree.nodes {
            let sums = sums.entry(tree.functions[node.function]).or_default();
            *sums = (sums.0 + node.instructions, sums.1 + node.nanoseconds);
        }
        let latencies = recording.latencies(&options, 2).unwrap().0;
        assert_eq!(latencies.functions.len(), calls.len());
        for latency in &latencies.functions {
            let (all, own) = (&calls[&latency.function], sums[&recording.function(latency.function)]);
            let mut whole: Vec<_> = all.iter().filter(|call| call.is_whole()).map(Call::duration).collect();
            whole.sort_unstable();
            assert_eq!(
                (latency.calls, latency.cut_calls),
                (whole.len() as u64, (all.len() - whole.len()) as u64)
            );
            assert!(latency.slowest.iter().map(Call::duration).eq(whole.iter().copied().rev().take(2)));
            assert_eq!(latency.own, if is_timed { own.1 } else { own.0 });
            let median = whole.get(whole.len().saturating_sub(1) / 2).copied().unwrap_or(0);
            assert!(latency.percentile(50).abs_diff(median) <= median / 100);
            // A call comes after those that lie inside it.
            let (mut total, mut outer) = (0, HashMap::new());
            for call in all.iter().rev() {
                if outer.get(&call.track).is_none_or(|&start| call.end.instructions <= start) {
                    total += call.duration();
                    outer.insert(call.track, call.start.instructions);
                }
            }
            assert_eq!(latency.total, total, "{:?}", recording.function(latency.function));
        }
    }
}

/// `handle` is in the kernel from 1,020 to 9,000 ns, and off its CPU from 2,000 to 7,000.
fn with_gap(code: &str, stop: &str, events: &str) -> Value {
    let folder = build(&format!(
        "[image /bin/app]
         main:   call handle
         .last:  syscall
         handle: {code}
         .back:  ret
         [tracepoint sched:sched_switch]
         long prev_state
         pid_t next_pid
         [tracepoint raw_syscalls:sys_enter]
         long id
         [events]
         10 fork thread=100/101
         20 comm other thread=100/101
         {events}
         [intel-pt]
         psb; tsc 1000; psbend; mode.exec 64; pge main; tsc 1020; {stop}
         psb; tsc 9000; psbend; mode.exec 64; pge handle.back; tip main.last; tsc 9020; pgd"
    ));
    let text = printed(&mut command_in(folder.path(), "latency --symfs root -S handle"));
    assert_holds(
        &text,
        &["The trace tells the time about every", "-e intel_pt/cyc/", "--tid 100 --time 0.0000010"],
    );
    json_of(&folder, "latency -S handle")["functions"][0]["explained"][0].take()
}

#[test]
fn a_gap_has_its_cause_and_its_time_off_the_cpu() {
    let switches = |state| {
        format!(
            "2000 sched_switch prev_state={state} next_pid=101\n7000 sched_switch prev_state=1 next_pid=100 thread=100/101"
        )
    };
    let path = |call: &Value| -> Vec<_> {
        call["parts"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| json!([it["path"][0], it["duration_ns"]]))
            .skip(1)
            .collect()
    };
    // mov $1, %eax
    let written = with_gap("bytes b8 01 00 00 00; syscall", "pgd", &switches(1));
    assert_eq!(
        path(&written),
        [json!(["[system call write]", 7980]), json!(["[waiting, while other 101 ran]", 5000])]
    );
    assert_eq!(
        json!([written["kernel_ns"], written["off_cpu_ns"], written["callers"]]),
        json!([2980, 5000, ["main"]])
    );

    let recorded = with_gap("syscall", "pgd", "1500 sys_enter id=202");
    assert_eq!(path(&recorded), [json!(["[system call futex]", 7980])]);

    let preempted = with_gap("nop", "fup handle.back; pgd", &switches(256));
    assert_eq!(
        path(&preempted),
        [json!(["[interrupt or fault]", 7980]), json!(["[preempted by other 101]", 5000])]
    );
}

#[test]
fn a_call_with_lost_trace_is_counted_apart() {
    let folder = build(
        "[image /bin/app]
         main:   call handle
         .next:  jcc main; syscall
         handle: jcc handle; ret
         [intel-pt]
         psb; tsc 1000; psbend; mode.exec 64; pge main; tnt NTT; tnt T; ovf
         tsc 5000; fup handle; tnt N; tip main.next; tnt N; pgd",
    );
    let handle = json_of(&folder, "latency -S handle")["functions"][0].take();
    assert_eq!(
        json!([handle["calls"], handle["cut_calls"], handle["slowest"][0]["instructions"]]),
        json!([1, 1, 2])
    );
}

/// On one CPU, thread 100 calls `schedule` at 1,000 ns, and 101 at 3,000. Each then runs the other. Tracing stops at 7,000.
/// A nanosecond has two ticks.
pub fn switching_kernel(events: &str) -> TempDir {
    build(&format!(
        "[recording]
         kernel
         clock shift=1
         [image /vmlinux at=0xffffffff81000000 kernel]
         _text:  nop
         work:   call schedule
         .back:  jmp rax
         schedule: jmp rax
         .call:  call __switch_to
         .back:  ret
         __switch_to: ret
         [events]
         100  fork thread=100/101
         110  comm other thread=100/101
         1050 switch-out thread=100 to=100/101
         1060 switch-in thread=100/101 from=100
         3050 switch-out thread=100/101 to=100
         3060 switch-in thread=100 from=100/101
         {events}
         [intel-pt cpu=0 thread=100]
         psb; tsc 2000; psbend; mode.exec 64; pge work
         tsc 2200; tip schedule.call; tip schedule.back; tip work.back
         tsc 6000; tip work
         tsc 6200; tip schedule.call; tip schedule.back; tip work.back
         tsc 14000; fup work.back; pgd"
    ))
}

#[test]
fn a_thread_pauses_at_a_switch_in_the_kernel() {
    let schedule = json_of(&switching_kernel(""), "latency -S schedule")["functions"][0].take();
    let slowest = &schedule["explained"][0];
    assert_eq!(json!([schedule["calls"], slowest["call"]["tid"]]), json!([1, 100]), "{schedule:#}");
    // It leaves at 1,100 and is back at 3,100. The record that gives it the CPU again comes at 3,050.
    assert_eq!(json!([slowest["off_cpu_ns"], slowest["not_traced_ns"]]), json!([1950, 0]), "{slowest:#}");
    let (part, path) =
        (&slowest["parts"][1], ["__switch_to", "[switched out]", "[waiting, while other 101 ran]"]);
    assert_eq!(json!([part["path"], part["duration_ns"]]), json!([path, 2000]));
}

/// Workers share the calls out in parts, and here each part starts inside the thunk.
#[test]
fn a_function_keeps_its_time_in_a_return_thunk() {
    let folder = build(
        "[image /bin/app]
         main:   call work
         .back:  jmp main
         work:   nop; jmp __x86_return_thunk
         __x86_return_thunk: ret
         [intel-pt per-thread]
         psb; psbend; mode.exec 64; pge main
         times 20000 fup __x86_return_thunk; pgd; pge __x86_return_thunk; tnt T
         fup main; pgd",
    );
    let work = json_of(&folder, "latency -S work")["functions"][0].take();
    assert_eq!(json!([work["calls"], work["total_ns"]]), json!([20_000, 3 * 20_000]));
}

#[test]
fn calls_that_are_nested_in_their_own_function_are_explained() {
    // The outer call makes twelve calls, and the last of those calls `slow`.
    let inner = |to_slow| format!("tnt TT{to_slow}T; ");
    let folder = build(&format!(
        "[image /bin/app]
         main:   call eval
                 syscall
         eval:   jcc eval.leaf
         .again: jcc eval.nest; ret
         .nest:  call eval; jmp eval.again
         .leaf:  jcc eval.done; call slow
         .done:  ret
         slow:   {}ret
         [intel-pt per-thread]
         psb; psbend; mode.exec 64; pge main; tnt N; {} {} tnt NT; pgd",
        "nop; ".repeat(100),
        inner("T").repeat(11),
        inner("NT")
    ));
    let eval = json_of(&folder, "latency -S eval --slowest 3")["functions"][0].take();
    assert_eq!(
        json!([eval["calls"], eval["kinds"][0]["cause"], eval["kinds"][0]["calls"]]),
        json!([13, ["slow"], 2])
    );
    let explained = eval["explained"].as_array().unwrap();
    let wholes: Vec<_> = explained
        .iter()
        .map(|it| json!([it["parts"][0]["duration_ns"], it["parts"][0]["typical_ns"]]))
        .collect();
    assert_eq!(json!(wholes), json!([[3 + 12 * 3 + 11 * 3 + 105, 3], [105, 3], [3, 3]]), "{eval:#}");
}
