//! Enough ordinary samples for several batches, and for all that is cached or left out to matter.

use std::collections::BTreeMap;

use rperf_perf_data::{Attr, AttrFlags, Body, Comm, Misc, Mmap, Sample, SampleId, SampleType};
use rperf_test_elf::{Binary, GLOBAL, TEXT, X86_64};
use tempfile::TempDir;

use crate::sampled::{Sampled, USER_FRAMES, lines};

const FUNCTIONS: [&str; 3] = ["leaf", "middle", "main"];
const SAMPLES: u64 = 12_000;
const MAPPED: u64 = 2_001;
const RENAMED: u64 = 7_001;

fn id(pid: u64, time: u64) -> SampleId {
    SampleId { pid: Some(pid as i32), tid: Some(pid as i32), time: Some(time), ..SampleId::default() }
}

fn pid_at(time: u64) -> u64 {
    10 + time / 2 % 3
}

fn base(pid: u64) -> u64 {
    pid << 24
}

/// The index of the function in which a sample falls. `main` has called it.
fn function_at(time: u64) -> usize {
    usize::from(time.is_multiple_of(5))
}

/// Three processes take turns. They map one file at different addresses, only after their first samples, and one
/// gets a name midway. As perf would, the file has the samples of two CPUs one after the other.
fn recording() -> TempDir {
    let sample_type = SampleType::TIME | SampleType::CALLCHAIN;
    let attr = Attr { sample_type, flags: AttrFlags::SAMPLE_ID_ALL, ..Attr::default() };
    let symbols = [0, 1, 2].map(|index| (FUNCTIONS[index], TEXT + 0x100 * index as u64, 0x100, GLOBAL));
    let mut all =
        Sampled::new("x86_64", attr).file("app", &Binary::new(X86_64, 0).symbols(".symtab", &symbols));
    for time in (2..=SAMPLES).step_by(2).chain((1..SAMPLES).step_by(2)) {
        let (pid, within) = (pid_at(time), 1 + time % 200);
        for owner in (10..13).filter(|_| time == MAPPED) {
            let (pid, address) = (owner as i32, base(owner));
            let map = Mmap { pid, tid: pid, address, len: 1 << 20, path: b"/app", ..Mmap::default() };
            all = all.write_as(id(owner, time), Misc::USER, Body::Mmap(map));
        }
        if time == RENAMED {
            let comm = Comm { pid: 11, tid: 11, name: b"late", is_exec: false };
            all = all.write_as(id(11, time), Misc::USER, Body::Comm(comm));
        }
        let [ip, caller] = [function_at(time), 2].map(|index| base(pid) + symbols[index].1 + within);
        let frames = [USER_FRAMES, ip, caller];
        let sample = Sample { ip, period: 1, callchain: frames[..].into(), ..Sample::default() };
        all = all.write_as(id(pid, time), Misc::USER, Body::Sample(sample));
    }
    all.finish()
}

/// The thread's name and the two functions of the sample at a time.
fn truth(time: u64) -> (String, [&'static str; 2]) {
    let comm =
        if pid_at(time) == 11 && time >= RENAMED { "late".into() } else { format!(":{}", pid_at(time)) };
    (comm, if time < MAPPED { ["[unknown]"; 2] } else { [FUNCTIONS[function_at(time)], "main"] })
}

#[test]
fn script_names_each_as_at_its_own_time() {
    let folder = recording();
    let expected =
        (1..=SAMPLES).map(truth).flat_map(|(comm, [own, caller])| [comm, own.into(), caller.into()]);
    let expected: Vec<_> = expected.collect();
    for jobs in [1, 3] {
        let printed = lines(&folder, &format!("script -F comm,ip,sym --jobs {jobs}"));
        assert!(printed.iter().map(|line| line.rsplit(' ').next().unwrap()).eq(&expected), "{jobs} jobs");
    }
}

#[test]
fn report_adds_them_up_by_function_across_processes() {
    let (folder, mut counts) = (recording(), BTreeMap::<_, u64>::new());
    (1..=SAMPLES).map(truth).for_each(|(comm, [own, _])| *counts.entry((comm, own)).or_default() += 1);
    let row = |((comm, own), count)| {
        format!("{:.2}% {count} {comm} [.] {own}", 100.0 * count as f64 / SAMPLES as f64)
    };
    let mut expected: Vec<_> = counts.into_iter().map(row).collect();
    expected.sort();
    for jobs in [1, 3] {
        let mut rows =
            lines(&folder, &format!("report -q -n --no-children -g none -s comm,sym --jobs {jobs}"));
        rows.sort();
        assert_eq!(rows, expected);
    }
    assert!(lines(&folder, "report -q -g none -s sym").contains(&"83.33% 0.00% [.] main".into()));
}
