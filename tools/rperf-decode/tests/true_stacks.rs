//! The callchain of each instruction of real programs, against the stack that the stack pointer shows.
//!
//! These need qemu-user, and GCC for x86-64 and AArch64: `cargo test --workspace --test true_stacks -- --ignored`.

mod programs;

use std::num::NonZeroU64;
use std::process::Command;

use programs::{ARM, STATIC, Target, X86, record, run};
use rperf_fixture::{Program, StackScore};

const WITH_STACKS: &[&str] = &["--stacks", "--slice=997"];

/// Judges the stacks of a program with and without its symbols.
fn check(source: &str, target: Target, options: &str) {
    let folder = tempfile::tempdir().unwrap();
    let (recording, copy) = record(folder.path(), source, target, options, WITH_STACKS);
    let judge = |symbols| {
        let decoder = Program::new(env!("CARGO_BIN_EXE_rperf-decode"));
        let score = StackScore::measure(&recording, &decoder, NonZeroU64::MIN).unwrap();
        let is_true = score.with_false_frame == 0 && score.whole * 1000 >= score.samples * 999;
        assert!(is_true, "{source} {options}, {symbols}, {target:?}: {score}");
    };
    judge("with symbols");
    run(Command::new(format!("{}strip", target.prefix)).arg(copy));
    judge("stripped");
}

fn check_all_builds(source: &str) {
    for target in [X86, ARM] {
        for level in ["-O0", "-O2"] {
            check(source, target, &format!("{level} {STATIC}"));
        }
    }
}

#[test]
#[ignore = "needs qemu-user and cross compilers"]
fn exceptions() {
    check_all_builds("exceptions.cpp");
}

#[test]
#[ignore = "needs qemu-user and cross compilers"]
fn long_jumps() {
    check_all_builds("jumps.c");
}

#[test]
#[ignore = "needs qemu-user and cross compilers"]
fn fibers() {
    check_all_builds("fibers.c");
}

#[test]
#[ignore = "needs qemu-user and cross compilers"]
fn signals() {
    check_all_builds("signals.c");
}

#[test]
#[ignore = "needs qemu-user and cross compilers"]
fn odd_calls_and_cold_parts() {
    check_all_builds("calls.c");
}

#[test]
#[ignore = "needs qemu-user and cross compilers"]
fn thunks() {
    for kind in ["thunk", "thunk-inline"] {
        let thunks = format!("-fcf-protection=none -mindirect-branch={kind} -mfunction-return={kind}");
        check("calls.c", X86, &format!("-O2 {STATIC} {thunks}"));
    }
}

#[test]
#[ignore = "needs qemu-user and cross compilers"]
fn lazy_binding() {
    for target in [X86, ARM] {
        check("calls.c", target, "-O2 -Wl,-z,lazy");
    }
}

/// A toolchain has the standard library for its own machine alone.
#[test]
#[ignore = "needs qemu-user and cross compilers"]
fn panics() {
    let target = if cfg!(target_arch = "aarch64") { ARM } else { X86 };
    for level in [0, 2] {
        check(
            "panics.rs",
            target,
            &format!("--edition=2024 -Copt-level={level} -Ctarget-feature=+crt-static"),
        );
    }
}

#[test]
#[ignore = "needs qemu-user and cross compilers"]
fn a_bundle_has_the_stacks_of_its_recording() {
    for (source, target) in [("exceptions.cpp", X86), ("exceptions.cpp", ARM), ("calls.c", X86)] {
        let folder = tempfile::tempdir().unwrap();
        let (recording, copy) = record(folder.path(), source, target, &format!("-O2 {STATIC}"), &[]);
        let print = |line: String| {
            let mut command = Command::new(env!("CARGO_BIN_EXE_rperf-decode"));
            let output = command.args(line.split(' ')).current_dir(&recording).output().unwrap();
            assert!(output.status.success() && !output.stdout.is_empty(), "{line}: {output:?}");
            output.stdout
        };
        for fixture in ["named", "stripped"] {
            print(format!("bundle --symfs root -o {fixture}"));
            assert!(
                recording.join(fixture).join("files/program.excerpt").exists(),
                "whole files prove nothing"
            );
            for command in ["script --itrace=i1ig -F ip", "export --format folded"] {
                let [original, bundled] = ["--symfs root".into(), format!("-i {fixture}")]
                    .map(|input| print(format!("{command} {input}")));
                assert!(original == bundled, "{source}, {fixture}, {target:?}: {command}");
            }
            run(Command::new(format!("{}strip", target.prefix)).arg(&copy));
        }
    }
}
