//! `report`. The layout of the tables is that of perf 7.3 for the same recordings.

use rperf_perf_data::{Attr, Body, Branch, BranchSampleType, Misc, Sample, SampleType};
use rperf_test_elf::{Binary, FUNCTION, GLOBAL, S390X, TEXT, X86_64};
use tempfile::TempDir;

use crate::sampled::{Sampled, USER_FRAMES, lines};
use crate::{assert_holds, build, command_in, demo, fixtures, printed, run};

const MAIN: u64 = 0x40_0000 + TEXT;
const WALK: u64 = MAIN + 0x10;
const BARE: u64 = MAIN + 0x100;
const IN_LIBRARY: u64 = 0x7f00_0000_0000 + TEXT;

/// `main` calls `walk`, which calls itself and a library's function of the same name.
fn samples(sample_type: SampleType) -> TempDir {
    let function = |name, offset| (name, offset, 0x10, GLOBAL | FUNCTION);
    let app =
        Binary::new(X86_64, 0).symbols(".symtab", &[function("main", TEXT), function("walk", TEXT + 0x10)]);
    let mut recording = Sampled::new("x86_64", Attr { sample_type, ..Attr::default() })
        .file("app", &app)
        .file("lib.so", &Binary::new(X86_64, 0).symbols(".symtab", &[function("walk", TEXT)]))
        .map("/app", MAIN - TEXT)
        .map("/lib.so", IN_LIBRARY - TEXT);
    let chains: [(u64, &[u64]); 5] = [
        (100, &[MAIN + 1]),
        (300, &[WALK + 1, WALK + 5, WALK + 5, MAIN + 5]),
        (150, &[WALK + 2, MAIN + 5]),
        (400, &[IN_LIBRARY, WALK + 9, MAIN + 5]),
        (50, &[BARE, MAIN + 9]),
    ];
    for (period, frames) in chains {
        let words = [&[USER_FRAMES], frames].concat();
        let callchain = if sample_type.is_empty() { &[] } else { &words[..] }.into();
        recording =
            recording.sample(Misc::USER, Sample { ip: frames[0], period, callchain, ..Sample::default() });
    }
    recording.finish()
}

/// The rows of all tables.
#[track_caller]
fn rows(folder: &TempDir, options: &str) -> Vec<String> {
    let mut lines = lines(folder, &format!("report {options}"));
    lines.retain(|line| !line.starts_with('#'));
    lines
}

#[test]
fn samples_are_weighed_by_their_periods() {
    let expected = [
        "# To display the perf.data header info, please use --header/--header-only options.",
        "#",
        "#",
        "# Total Lost Samples: 0",
        "#",
        "# Samples: 5  of event 'cpu-clock'",
        "# Event count (approx.): 1000",
        "#",
        "# Overhead       Samples  Command  Shared Object  Symbol       ",
        "# ........  ............  .......  .............  .............",
        "#",
        "    45.00%             2  app      app            [.] walk",
        "    40.00%             1  app      lib.so         [.] walk",
        "    10.00%             1  app      app            [.] main",
        "     5.00%             1  app      app            [.] [unknown]",
        "\n\n",
    ];
    let folder = samples(SampleType::empty());
    assert_eq!(printed(&mut command_in(folder.path(), "report --stdio -n --symfs .")), expected.join("\n"));
    assert_eq!(rows(&folder, "--sort dso,comm --children"), ["60.00% app app", "40.00% lib.so app"]);
    assert_eq!(rows(&folder, "--sort symbol")[..2], ["45.00% [.] walk", "40.00% [.] walk"]);
    let lines = ["40.00% walk+0", "30.00% walk+1", "15.00% walk+2", "10.00% main+1", "5.00% app[1100]"];
    assert_eq!(rows(&folder, "--sort srcline"), lines);
}

#[test]
fn lost_samples_are_counted_unless_a_filter_dropped_them() {
    let lost = [(Misc::NONE, 3), (Misc(1 << 15), 40)].into_iter();
    let recording = Sampled::new("x86_64", Attr::default()).sample(Misc::USER, Sample::default());
    let folder =
        lost.fold(recording, |all, (misc, count)| all.write(misc, Body::LostSamples { count })).finish();
    let run = run(&mut command_in(folder.path(), "report"));
    assert!(run.stdout.contains("# Total Lost Samples: 3\n") && run.stderr.contains(" 3 samples"), "{run:?}");
}

#[test]
fn threads_and_cpus_are_named_as_in_perf() {
    let folder = samples(SampleType::empty());
    assert_eq!(rows(&folder, "--no-group --no-branch-stack --sort cpu,srcfile,pid"), ["100.00% -001 1:app"]);
    assert_eq!(rows(&traced(), "--sort pid"), ["100.00% 100:app"; 2]);
}

#[test]
fn samples_in_a_missing_binary_are_counted_in_a_warning() {
    let folder = samples(SampleType::empty());
    std::fs::remove_file(folder.path().join("app")).unwrap();
    for (command, status) in [("report", 0), ("report --strict", 3), ("script --strict", 3)] {
        let run = run(&mut command_in(folder.path(), &format!("{command} --symfs .")));
        assert_eq!((run.status, run.stderr.matches("warning").count()), (status, 1), "{run:?}");
        assert!(run.stderr.contains("missing binary /app: no symbols for 4 samples"), "{run:?}");
    }
    lines(&folder, "report --strict --sort dso");
    lines(&folder, "script -F ip,dso");
}

#[test]
fn a_recursion_counts_once_among_children() {
    let folder = samples(SampleType::CALLCHAIN);
    let expected = [
        "100.00% 10.00% 1 app [.] main",
        "85.00% 45.00% 2 app [.] walk",
        "40.00% 40.00% 1 lib.so [.] walk",
        "5.00% 5.00% 1 app [.] [unknown]",
    ];
    assert_eq!(rows(&folder, "-n -g none --sort dso,sym"), expected);
    assert_eq!(
        rows(&folder, "-g none --sort sym --max-stack 2")[..2],
        ["85.00% 45.00% [.] walk", "40.00% 40.00% [.] walk"]
    );
    assert_eq!(rows(&folder, "--no-children -g none"), rows(&samples(SampleType::empty()), ""));
}

#[test]
fn an_s390x_kernel_function_is_shown_where_it_ran() {
    let symbols = [("_text", TEXT, 0, GLOBAL), ("do_work", 0xf_10d0, 2, GLOBAL | FUNCTION)];
    let folder = Sampled::new("s390x", Attr::default())
        .file("vmlinux", &Binary::new(S390X, 0xf_f000).text(&vec![0; 0xf_1000]).symbols(".symtab", &symbols))
        .map("[kernel.kallsyms]_text", 0x10_0000)
        .sample(Misc::KERNEL, Sample { ip: 0x1f_00d0, period: 1, ..Sample::default() })
        .finish();
    assert_eq!(rows(&folder, "-v"), ["100.00% app [kernel.kallsyms] 0x1f00d0 k [k] do_work"]);
}

/// `down` calls itself once, and `hop` ends in a tail call.
fn traced() -> TempDir {
    let folder = build(
        "[image /app]
         main:  call down; call hop; syscall
         down:  jne .end; call down
         .end:  ret
         hop:   jmp leaf
         leaf:  nop; ret
         [intel-pt]
         psb; tsc 1000; psbend; mode.exec 64; pge main; tnt NTTTT; pgd",
    );
    std::fs::rename(folder.path().join("root/app"), folder.path().join("app")).unwrap();
    folder
}

#[test]
fn every_instruction_and_call_of_a_trace_is_counted() {
    let (folder, calls) = (traced(), ["50.00% 2 [.] down", "25.00% 1 [.] hop", "25.00% 1 [.] leaf"]);
    let flat = ["45.45% 5 [.] down", "27.27% 3 [.] main", "18.18% 2 [.] leaf", "9.09% 1 [.] hop"];
    assert_eq!(rows(&folder, "-n --sort sym"), [&flat[..], &calls].concat());
    let nested = [
        "100.00% 27.27% 11 3 [.] main",
        "45.45% 45.45% 5 5 [.] down",
        "18.18% 18.18% 2 2 [.] leaf",
        "9.09% 9.09% 1 1 [.] hop",
    ];
    assert_eq!(rows(&folder, "-n --sort sym --children"), [&nested[..], &calls].concat());
    assert_eq!(rows(&folder, "-n --sort srcline")[0], "18.18% 2 down+0");
}

#[test]
fn what_cannot_be_reported_is_said() {
    let folder = traced();
    for (options, status, message) in [
        ("--no-itrace", 0, "there are no samples"),
        ("--hierarchy", 2, "'--hierarchy' is not implemented"),
        ("-g tree", 2, "'tree' is no shape"),
        ("--sort weight", 2, "are not implemented"),
    ] {
        let run = run(&mut command_in(folder.path(), &format!("report --symfs . {options}")));
        assert!(run.status == status && run.stderr.contains(message), "{run:?}");
    }
}

/// Children by time or CPU take a sample of each instruction, where the library's sums are used otherwise.
#[test]
fn both_ways_of_counting_a_trace_agree() {
    for fixture in ["intel-pt-threads", "etm4-dlopen", "intel-bts-worker"] {
        let folder = fixtures().join("recorded").join(fixture);
        let counted = |more: &str| {
            let line =
                format!("report -i . -q -n -t | --time-quantum 100000s --sort time,cpu,tid,dso,sym {more}");
            let text = printed(&mut command_in(&folder, &line));
            let own = |row: &str| row.rsplit('|').take(6).map(str::to_owned).collect::<Vec<_>>();
            let mut rows: Vec<_> = text.lines().map(own).filter(|row| row.last().unwrap() != "0").collect();
            rows.sort();
            rows
        };
        assert!(counted("").len() > 8);
        assert_eq!(counted("--children"), counted(""), "{fixture}");
    }
}

/// One sample, after `main` has called `walk` and that has looped twice.
fn branch_stack(branch_sample_type: BranchSampleType) -> TempDir {
    let function = |name, offset| (name, offset, 0x10, GLOBAL | FUNCTION);
    let symbols = [function("main", TEXT), function("walk", TEXT + 0x10)];
    let branch = |from, to, cycles: u64, flags| Branch { from, to, flags: cycles << 4 | flags };
    let stack = [
        branch(WALK + 8, WALK + 2, 10, Branch::MISPREDICTED),
        branch(WALK + 8, WALK + 2, 30, Branch::PREDICTED),
        branch(MAIN + 4, WALK, 7, Branch::PREDICTED),
        branch(0, 0, 0, 0),
    ];
    let attr = Attr { sample_type: SampleType::BRANCH_STACK, branch_sample_type, ..Attr::default() };
    Sampled::new("x86_64", attr)
        .file("app", &Binary::new(X86_64, 0).symbols(".symtab", &symbols))
        .map("/app", MAIN - TEXT)
        .sample(
            Misc::USER,
            Sample { ip: WALK + 3, period: 1, branch_stack: stack[..].into(), ..Sample::default() },
        )
        .finish()
}

#[test]
fn branch_stacks_give_branches_and_the_cycles_between_them() {
    let folder = branch_stack(BranchSampleType::empty());
    assert_eq!(
        rows(&folder, "--sort symbol_from,symbol_to,mispredict"),
        ["33.33% [.] main [.] walk N", "33.33% [.] walk [.] walk N", "33.33% [.] walk [.] walk Y"]
    );
    assert_eq!(
        rows(&folder, "--total-cycles"),
        ["75.00% 30 30 [walk+0 -> walk+8] app", "25.00% 10 10 [walk+2 -> walk+8] app"]
    );
}

#[test]
fn branches_are_the_default_and_their_samples_are_counted_as_in_perf() {
    let folder = branch_stack(BranchSampleType::ANY);
    let all = lines(&folder, "report");
    assert_eq!(all[5..7], ["# Samples: 1 of event 'cpu-clock'", "# Event count (approx.): 3"]);
    assert_eq!(rows(&folder, "")[0], "33.33% app app [.] main [.] walk 7");
    assert_eq!(rows(&folder, "--no-branch-stack"), ["100.00% app app [.] walk"]);
    assert_eq!(rows(&folder, "--sort sym"), ["100.00% [.] walk"]);
}

#[test]
fn a_history_has_each_loop_once() {
    assert_eq!(
        rows(&branch_stack(BranchSampleType::ANY), "--branch-history -g folded,address")[1],
        "100.00% walk +2;walk +8 (loop);walk +0;main +4"
    );
}

#[test]
fn a_stack_of_calls_is_no_profile_of_branches() {
    let ran = run(&mut command_in(branch_stack(BranchSampleType::CALL_STACK).path(), "report -qb"));
    assert_eq!(ran.stdout, "");
    assert!(ran.stderr.contains("there are no branch stacks"), "{}", ran.stderr);
}

#[test]
fn sort_keys_may_have_spaces_or_be_added_to_the_usual_ones() {
    let report = |keys| printed(demo("report --symfs root --sort").arg(keys));
    assert_eq!(report(" comm, sym "), report("comm,sym"));
    assert_eq!(report("+tid,sym"), report("comm,dso,sym,tid"));
    assert_eq!(run(&mut demo("report --time-quantum 0")).status, 2);
}

#[test]
fn annotate_counts_the_operations_of_arm_spe() {
    let operations = "[arm-spe]\nother main id=100 time=1000 retired\nother main+4 id=100 time=2000 retired\nother main+4 id=100 time=3000 retired\n";
    let folder = build(&format!("[image /bin/app isa=a64]\nmain: nop; nop; br\n{operations}"));
    let listing = printed(&mut command_in(folder.path(), "annotate --symfs root main"));
    assert_holds(&listing, &["main in app: 3 samples, 100.00% of 'instructions'", "33.33 1 :", "66.67 2 :"]);
    assert_holds(
        &run(&mut command_in(folder.path(), "annotate --symfs root 0")).stderr,
        &["no such function"],
    );
}
