//! The trace of a perf.data.

use rperf::Options;
use rperf::cs_etm::pack_frames;
use rperf::flow::Fault;
use rperf::perf_data::{Aux, Body};

use crate::recorder::{RAW, Recorder, THREADS_IN_CONTEXT_ID, THREADS_IN_VMID};
use crate::{LOOP, branches, looping};

const NOP: u32 = LOOP[0];
const BRANCH: u64 = 0x1004;

/// Thread 100 has the loop at 0x1000.
fn recorder(has_kernel_clock: bool) -> Recorder {
    let mut recorder = Recorder::new(THREADS_IN_CONTEXT_ID, has_kernel_clock);
    recorder.map(100, 0x1000, &LOOP).time = 1000;
    recorder
}

fn user(times: usize, time: u64) -> Vec<u8> {
    looping(0x1000, 0, 100, times, time)
}

fn framed(id: u8, trace: &[u8]) -> Vec<u8> {
    pack_frames([(id, trace)])
}

fn options(itrace: &str) -> Options {
    Options::new(itrace.parse().unwrap())
}

#[test]
fn cs5_blocks_far_into_the_ring_decode() {
    let mut recorder = recorder(true);
    for (time, offset) in (100..).zip([(1 << 31) - 8, (1 << 32) - 8, 9 << 32]) {
        recorder.block(0, offset, &user(1, time), RAW);
    }
    assert_eq!(branches(&recorder.open().0), [(0, 100, BRANCH); 3]);
}

#[test]
fn cs6_el1_is_a_guest_only_if_the_kernel_runs_at_el2() {
    const KERNEL: u64 = 0xffff_8000_0000_1000;
    let lacks_guest_code = |configr, level| {
        let mut recorder = Recorder::new(configr, true);
        recorder.map(-1, KERNEL, &LOOP).block(0, 0, &looping(KERNEL, level, 100, 1, 100), RAW);
        let (recording, _folder) = recorder.open();
        let totals = recording.totals(&options("b")).unwrap();
        let machine = recording.machine();
        assert!(!totals.losses.contains_key(&Fault::Unmapped));
        let is_guests = |fault: &Fault| matches!(fault, Fault::MissingImage(map) if machine.image(machine.map(*map).image).is_guest());
        totals.losses.keys().any(is_guests)
    };
    assert_eq!([2, 1].map(|level| lacks_guest_code(THREADS_IN_VMID, level)), [false, true]);
    assert_eq!([2, 1].map(|level| lacks_guest_code(THREADS_IN_CONTEXT_ID, level)), [false, false]);
}

#[test]
fn cs7_two_processes_in_one_block_each_run_their_own_code() {
    for configr in [THREADS_IN_CONTEXT_ID, THREADS_IN_VMID] {
        let mut recorder = Recorder::new(configr, true);
        recorder.map(100, 0x1000, &LOOP).map(200, 0x1000, &[NOP, NOP, LOOP[1]]);
        recorder.block(0, 0, &[user(1, 100), looping(0x1000, 0, 200, 1, 200)].concat(), RAW);
        assert_eq!(branches(&recorder.open().0), [(0, 100, BRANCH), (0, 200, 0x1008)]);
    }
}

#[test]
fn code_that_is_replaced_within_a_block_is_read_as_of_its_time() {
    let mut recorder = recorder(true);
    recorder.map(100, 0x1000, &[NOP, NOP, LOOP[1]]).time = 3000;
    recorder.block(0, 0, &[user(1, 500), user(1, 2000)].concat(), RAW);
    assert_eq!(branches(&recorder.open().0), [(0, 100, BRANCH), (0, 100, 0x1008)]);
}

#[test]
fn cs11_a_block_that_is_cut_inside_a_packet_leaves_the_next_whole() {
    let (first, second) = ([user(1, 100), vec![0x9d, 1, 2]].concat(), user(2, 200));
    let mut recorder = recorder(true);
    recorder.aux(0, 0, first.len(), RAW).aux(0, first.len() as u64, second.len(), RAW).copy(
        0,
        0,
        &[first, second].concat(),
    );
    assert_eq!(branches(&recorder.open().0), [(0, 100, BRANCH); 3]);
}

#[test]
fn cs12_frames_with_the_hardwares_id_are_that_cpus() {
    let mut recorder = recorder(true);
    recorder.write(0, 100, Body::AuxOutputHwId { hw_id: 0x02 });
    recorder.block(
        1,
        0,
        &pack_frames([(0x02, &user(1, 100)[..]), (0x10, &user(5, 100)), (0x12, &user(1, 200))]),
        0,
    );
    let (recording, _folder) = recorder.open();
    assert_eq!(branches(&recording), [(0, 100, BRANCH), (1, 100, BRANCH)]);
    assert!(recording.warnings()[0].ends_with("(trace id 0x10)"), "{:?}", recording.warnings());
    let trace = recording.trace().unwrap();
    assert_eq!(trace.bytes(), trace.streams()[0].bytes());
}

#[test]
fn cs13_one_id_in_two_sinks_decodes_as_each_buffers_cpu() {
    let mut recorder = recorder(true);
    for cpu in 0..2 {
        recorder.write(cpu, 100, Body::AuxOutputHwId { hw_id: 1 << 56 | (0xa0 + cpu as u64) << 8 | 1 });
    }
    recorder.block(0, 0, &framed(1, &user(1, 100)), 0).block(1, 0, &framed(1, &user(2, 200)), 0);
    assert_eq!(branches(&recorder.open().0), [(0, 100, BRANCH), (1, 100, BRANCH), (1, 100, BRANCH)]);
}

#[test]
fn cs14_one_cpu_has_no_frames_and_the_other_has() {
    let mut recorder = recorder(true);
    recorder.block(0, 0, &user(1, 100), RAW).block(1, 0, &framed(0x12, &user(1, 200)), 0);
    assert_eq!(branches(&recorder.open().0), [(0, 100, BRANCH), (1, 100, BRANCH)]);
}

#[test]
fn timestamps_off_the_kernels_clock_order_cpus_and_serve_nothing_else() {
    let mut recorder = recorder(false);
    recorder.block(0, 0, &[user(1, 5), user(1, 9)].concat(), RAW).block(1, 0, &user(1, 7), RAW);
    let (recording, _folder) = recorder.open();
    assert_eq!(branches(&recording).iter().map(|branch| branch.0).collect::<Vec<_>>(), [0, 1, 0]);
    let error = recording.for_each(&options("i10us"), |_| {}).unwrap_err().to_string();
    assert!(error.contains("not on the kernel's clock"), "{error}");
}

#[test]
fn a_threads_buffer_has_the_ids_of_all_cpus_and_needs_no_traced_thread_id() {
    let (first, second) = (framed(0x12, &user(1, 0)), framed(0x10, &user(1, 0)));
    let mut recorder = Recorder::new(0x1, false);
    recorder.map(100, 0x1000, &LOOP).aux(1, 0, first.len(), 0).aux(0, first.len() as u64, second.len(), 0);
    recorder.copy(-1, 0, &[first, second].concat());
    assert_eq!(branches(&recorder.open().0), [(-1, 100, BRANCH); 2]);
}

#[test]
fn a_snapshots_record_gives_the_end_of_its_trace() {
    let trace = user(2, 100);
    let mut recorder = recorder(true);
    recorder.aux(0, 0x500 + trace.len() as u64, trace.len(), RAW | Aux::OVERWRITE).copy(0, 0x500, &trace);
    assert_eq!(branches(&recorder.open().0), [(0, 100, BRANCH); 2]);
}

#[test]
fn trace_that_never_reached_the_file_is_counted() {
    let mut recorder = recorder(true);
    recorder.aux(0, 0, 4096, 0);
    let totals = recorder.open().0.totals(&options("b")).unwrap();
    assert_eq!((totals.instructions, totals.losses[&Fault::LostData].bytes), (0, 4096));
}

#[test]
fn two_recordings_that_give_one_id_to_different_cpus_decode_at_once() {
    std::thread::scope(|scope| {
        for cpu in 0..2 {
            scope.spawn(move || {
                let (mut recorder, block) = (recorder(true), framed(7, &user(30, 100)));
                recorder.write(cpu, 100, Body::AuxOutputHwId { hw_id: 7 });
                (0..200).for_each(|index| _ = recorder.block(0, index << 12, &block, 0));
                assert_eq!(branches(&recorder.open().0), [(cpu, 100, BRANCH); 6000]);
            });
        }
    });
}
