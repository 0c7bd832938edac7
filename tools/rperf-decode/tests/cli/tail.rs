//! `tail`: crashes as the Intel SDM and Arm's manual have them traced, and the last instructions of real programs.

use std::collections::HashMap;
use std::num::NonZeroUsize;

use rperf::profile::TailOptions;
use rperf::{Item, Options, SampleKind};
use serde_json::{Value, json};

use crate::latency::{json_of, recorded_fixtures, switching_kernel};
use crate::{assert_holds, build, command_in, run};

fn addresses(thread: &Value) -> Value {
    thread["instructions"].as_array().unwrap().iter().map(|it| it["place"].clone()).collect()
}

/// The call is traced with its target. Fetching from there faults, which ends the trace.
#[test]
fn a_crash_shows_the_faulting_call_and_its_callers() {
    for (target, ending, words) in [
        ("0", "null_jump", "a jump to null, from finish+0x1"),
        ("0x4141414141", "unmapped_jump", "a jump to unmapped memory at 0x4141414141, from finish+0x1"),
    ] {
        // A snapshot begins in the middle of the thread's run.
        for (settings, start) in
            [("", "psbend; mode.exec 64; pge worker"), ("snapshot", "mode.exec 64; fup worker; psbend")]
        {
            let folder = build(&format!(
                "[recording]\n{settings}
                 [image /bin/app]
                 main:   syscall
                 worker: nop; call serve; ret
                 serve:  call finish; ret
                 finish: nop; call rax; ret
                 [events]
                 10 fork thread=100/101
                 9000 exit thread=100/101 cpu=1
                 [intel-pt cpu=0]
                 psb; tsc 1000; psbend; mode.exec 64; pge main; pgd
                 [intel-pt cpu=1 thread=100/101]
                 psb; tsc 2000; {start}; tip {target}; tsc 2100; fup {target}; pgd"
            ));
            let threads = json_of(&folder, "tail -n 3")["threads"].take();
            let crashed = &threads[0];
            assert_eq!(
                json!([crashed["tid"], crashed["ending"], threads[1]["tid"]]),
                json!([101, ending, 100]),
                "{threads:#}"
            );
            assert_eq!(crashed["stack"], json!(["finish", "serve", "worker"]));
            assert_eq!(addresses(crashed), json!(["serve+0x0", "finish+0x0", "finish+0x1"]));
            let text = |command| run(&mut command_in(folder.path(), command)).stdout;
            assert_holds(
                &text("tail --symfs root"),
                &["Thread app 100/101 on CPU 1", words, "finish+0x1 callq *%rax"],
            );
            assert_holds(&text("info --symfs root"), &[&format!("app 101 {words}")]);
        }
    }
}

#[test]
fn a_crash_on_arm_and_a_fault_at_an_instruction_are_told() {
    let tail = |trace: &str| {
        let folder = build(&format!(
            "[image /bin/app isa=a64]
             main:   bl finish; ret
             finish: nop
             .load:  nop; blr; ret
             [coresight]
             sync; trace-on; context el0 id=100; address main; timestamp 1000; {trace}; timestamp 2000"
        ));
        let thread = json_of(&folder, "tail")["threads"][0].take();
        json!([thread["ending"], thread["stack"], addresses(&thread)])
    };
    let all = ["main+0x0", "finish+0x0", "finish+0x4", "finish+0x8"];
    // Exception 11 is an instruction fault, and 12 a data fault.
    assert_eq!(tail("atoms EE; address 0; exception 11 0"), json!(["null_jump", ["finish", "main"], all]));
    assert_eq!(
        tail("atoms EE; address 0x990000; exception 11 0x990000"),
        json!(["unmapped_jump", ["finish", "main"], all])
    );
    assert_eq!(tail("atoms E; exception 12 finish.load"), json!(["interrupt", ["finish", "main"], all[..2]]));
}

#[test]
fn a_thread_in_the_kernel_is_switched_out_or_has_exited() {
    let endings = |events, arguments| -> Value {
        let threads = json_of(&switching_kernel(events), arguments)["threads"].take();
        threads
            .as_array()
            .unwrap()
            .iter()
            .map(|it| json!([it["tid"], it["ending"], it["description"]]))
            .collect()
    };
    let (stopped, waits) =
        (json!([100, "left", "Tracing stops at work+0x5."]), "It is switched out, and waits.");
    assert_eq!(endings("", "tail"), json!([stopped, [101, "switched_out", waits]]));
    assert_eq!(
        endings("3020 exit thread=100/101", "tail"),
        json!([stopped, [101, "exit", "It has exited."]])
    );
    assert_eq!(
        endings("", "tail --at 0.000002"),
        json!([[101, "running", "It is still running."], [100, "switched_out", waits]])
    );
}

#[test]
fn it_looks_back_from_any_moment() {
    let folder = build(
        "[image /bin/app]
         main:   call first; call second; syscall
         first:  syscall
         .back:  ret
         second: nop; ret
         [intel-pt]
         psb; tsc 1000; psbend; mode.exec 64; pge main; pgd
         tsc 5000; pge first.back; tnt TT; pgd",
    );
    let early = json_of(&folder, "tail --at 0.000003")["threads"][0].take();
    assert_eq!(
        json!([early["stack"], addresses(&early)]),
        json!([["first", "main"], ["main+0x0", "first+0x0"]])
    );
    let calls = |arguments| -> Vec<_> {
        let calls = json_of(&folder, arguments)["threads"][0]["calls"].take();
        calls
            .as_array()
            .unwrap()
            .iter()
            .map(|it| format!("{} {}", it["kind"], it["name"]).replace('"', ""))
            .collect()
    };
    assert_eq!(calls("tail --calls -n 3"), ["return first", "call second", "return second"]);
    assert_eq!(calls("tail --calls --at 0.000003"), ["call main", "call first"]);
}

/// The fixtures' own test holds all of their instructions against what really ran.
#[test]
fn the_last_instructions_are_the_last_of_all() {
    for recording in recorded_fixtures() {
        let (mut options, mut all) = (Options::new("i1i".parse().unwrap()), HashMap::<_, Vec<_>>::new());
        let visit = |item: Item<'_>| match item {
            Item::Sample(sample, _) if matches!(sample.kind, SampleKind::Instruction { .. }) => {
                all.entry(sample.context.thread).or_default().push(sample.ip)
            }
            _ => {}
        };
        recording.for_each(&options, visit).unwrap();
        options.chunk_bytes = NonZeroUsize::new(300);
        for instructions in [1, 3000] {
            let tails = recording.tails(&options, TailOptions { instructions, frames: 8 }).unwrap().0;
            assert_eq!(tails.len(), all.len());
            for tail in tails {
                let last = all[&tail.context.thread].iter().rev().take(instructions);
                assert!(
                    tail.instructions.iter().rev().map(|sample| &sample.ip).eq(last),
                    "{:?}",
                    recording.name()
                );
            }
        }
    }
}

#[test]
fn a_crash_is_the_last_record_of_bts() {
    for (target, ending) in [("0", "null_jump"), ("0x4141414141", "unmapped_jump")] {
        let folder = build(&format!(
            "[image /bin/app]\nmain: call finish; ret\nfinish: nop\n.call: call rax
             [intel-bts per-thread]\nbranch 0 main; branch main finish; branch finish.call {target}"
        ));
        let crashed = json_of(&folder, "tail -n 2")["threads"][0].take();
        assert_eq!(json!([crashed["ending"], crashed["stack"]]), json!([ending, ["finish", "main"]]));
        assert_eq!(addresses(&crashed), json!(["finish+0x0", "finish+0x1"]));
    }
}

#[test]
fn a_return_from_the_kernel_to_unknown_code_is_no_crash() {
    let folder = build(
        "[recording]\nkernel\n[image /vmlinux at=0xffffffff81000000 kernel]\n_text: nop\nback: nop; sysret
         [intel-pt]\npsb; tsc 1000; psbend; mode.exec 64; pge back; tip 0x7f0000001000; tnt T",
    );
    assert_eq!(json_of(&folder, "tail")["threads"][0]["ending"], "lost");
}
