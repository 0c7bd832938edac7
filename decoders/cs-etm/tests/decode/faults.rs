//! Traces that other decoders have got wrong.

use rperf_cs_etm::{Buffer, Encoder, Etm4Registers, TraceUnit, pack_frames};
use rperf_flow::{Address, Fault, InstructionSet};

use crate::bench::*;

#[test]
fn cs1_an_interrupt_starts_where_the_branch_before_it_led() {
    let bench = Bench::default()
        .words(0x1000, &[NOP, bl(0xffc), b_ne(0x20), NOP])
        .words(0x2000, &[RET])
        .words(0x8000, &[RET]);
    let mut trace = starting_at(0x1000);
    trace.atoms(&[true]).exception(IRQ, Address(0x2000)).address(Address(0x8000)).atoms(&[true]);
    let expected =
        ["trace_begin 0>1000", "call 1004>2000", "call async interrupt 2000>8000", "return trace_end 8000>0"];
    assert_eq!(bench.decode(ETM4, trace.bytes()).lines, expected);

    let outcome =
        bench.decode(ETM4, starting_at(0x1008).atoms(&[false]).exception(IRQ, Address(0x100c)).bytes());
    assert_eq!(outcome.lines, ["trace_begin 0>1008", "call async interrupt trace_end 100c>0"]);
    assert_eq!((outcome.totals.instructions, outcome.totals.taken_branches), (1, 0));
}

#[test]
fn cs2_thousands_of_branches_without_a_timestamp_each_keep_their_target() {
    let targets: Vec<u64> = (0..=3000).map(|index| 0x1000 + index * 37 % 101 * 4).collect();
    let mut trace = starting_at(targets[0]);
    for &target in &targets[1..] {
        trace.atoms(&[true]).address(Address(target));
    }
    let outcome = Bench::default().words(0x1000, &[BR; 101]).decode(ETM4, trace.atoms(&[true]).bytes());
    let expected: Vec<_> =
        targets.windows(2).map(|pair| format!("jump {:x}>{:x}", pair[0], pair[1])).collect();
    assert_eq!(outcome.lines[1..=3000], expected);
    assert_eq!((outcome.lines.len(), outcome.totals.losses.len()), (3002, 0));
}

#[test]
fn cs3_checks_find_a_wrong_binary_and_make_up_no_branch() {
    let mut bench =
        Bench::default().words(0x1000, &[NOP, b(0x10), NOP, b(-12)]).words(0x2000, &[NOP, 0, 0, b(-12)]);
    let (not_taken, zeros) =
        (starting_at(0x1000).atoms(&[false, true]).clone(), starting_at(0x2000).atoms(&[true]).clone());
    assert_eq!(bench.decode(ETM4, not_taken.bytes()).totals.instructions, 4);
    assert_eq!(bench.decode(ETM4, zeros.bytes()).totals.instructions, 4);
    bench.checks_images = true;
    assert_eq!(bench.decode(ETM4, not_taken.bytes()).lines, ["Mismatch 1000"]);
    assert_eq!(bench.decode(ETM4, zeros.bytes()).lines, ["Mismatch 2000"]);
}

#[test]
fn cs3_after_a_mismatch_the_flow_goes_on_at_the_next_address() {
    // What ran has a NOP in place of the first branch, as after a kernel has patched itself.
    let mut bench = Bench::default()
        .words(0x1000, &[b(16), b_ne(0), RET, NOP, b_ne(0), b(-4)])
        .words(0x2000, &[NOP, RET]);
    bench.checks_images = true;
    let mut trace = starting_at(0x1000);
    trace.atoms(&[false, true]).address(Address(0x2000)).atoms(&[true]);
    let outcome = bench.decode(ETM4, trace.bytes());
    assert_eq!(outcome.lines, ["Mismatch 1000", "trace_begin 0>2000", "return trace_end 2004>0"]);
    assert_eq!(outcome.totals.instructions, 2);

    // No branch of the code leads to the address.
    let mut trace = starting_at(0x1010);
    trace.atoms(&[false]).address(Address(0x2000)).atoms(&[true]);
    let lines = bench.decode(ETM4, trace.bytes()).lines;
    assert_eq!(lines[1..4], ["conditional trace_end 1010>0", "Mismatch 1010", "trace_begin 0>2000"]);
}

#[test]
fn cs3_a_walk_without_end_is_stopped_even_without_checks() {
    let bench = Bench::default().image(None, 0x10_0000, vec![0; 8 << 20]);
    let outcome = bench.decode(ETM4, starting_at(0x10_0000).atoms(&[true]).bytes());
    assert_eq!((outcome.lines, outcome.totals.instructions), (vec!["Mismatch 100000".to_owned()], 0));
}

#[test]
fn cs4_ete_and_etm4_flag_a_system_call_and_an_interrupt_alike() {
    let bench = Bench::default().words(0x1000, &[NOP, SVC, NOP, NOP]);
    let mut trace = starting_at(0x1000);
    trace
        .exception(CALL, Address(0x1008))
        .trace_on()
        .address(Address(0x1008))
        .exception(IRQ, Address(0x100c));
    let expected = [
        "trace_begin 0>1000",
        "call syscall trace_end 1004>0",
        "trace_begin 0>1008",
        "call async interrupt trace_end 100c>0",
    ];
    for unit in [ETM4, TraceUnit::ete(Etm4Registers::ETE)] {
        let outcome = bench.decode(unit, trace.bytes());
        assert_eq!((outcome.lines, outcome.totals.instructions), (expected.map(String::from).to_vec(), 3));
    }
}

#[test]
fn cs5_a_long_buffer_is_read_in_small_parts() {
    let mut trace = starting_at(0x1000);
    trace.atoms(&[true]).raw(&vec![0x70; 600_000]).atoms(&[true, false]);
    let unit = TraceUnit::ete(Etm4Registers::ETE);
    let frames = [vec![0; 1 << 20], pack_frames([(1, trace.bytes())])].concat();
    let release = |part: &[u8]| assert!(part.len() <= 1 << 17);
    let buffer = Buffer::new(&frames, true).releasing(&release);
    let (outcome, _) = Bench::default().words(0x1000, &[b_ne(0)]).decode_chunks(unit, buffer, 1 << 16);
    assert_eq!((outcome.totals.instructions, outcome.totals.taken_branches), (3, 2));
}

#[test]
fn cs7_each_range_has_its_own_threads_code_and_no_branch_joins_two() {
    let code = |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect();
    let bench = Bench::default().image(Some(100), 0x1000, code(&[NOP, RET])).image(
        Some(200),
        0x1000,
        code(&[NOP, NOP, BR]),
    );
    let mut trace = starting_at(0x1000);
    trace.atoms(&[true]).context(0, Some(200), None).address(Address(0x1000)).atoms(&[true]);
    let expected = [
        "trace_begin 0>1000",
        "return trace_end 1004>0",
        "thread 200",
        "trace_begin 0>1000",
        "trace_end 1008>0",
    ];
    assert_eq!(bench.decode(ETM4, trace.bytes()).lines, expected);
}

#[test]
fn cs8_an_exception_right_after_an_exception_return_needs_no_return_stack() {
    let bench = Bench::default().words(0x1000, &[NOP]).words(0x8000, &[ERET]);
    let mut trace = starting_at(0x8000);
    // The exception's address is also the target of the ERET.
    trace.atoms(&[true]).exception_return().raw(&[0x06, 0x40 | IRQ << 1]).address(Address(0x1000));
    trace.address(Address(0x8000)).atoms(&[true]);
    let expected = [
        "trace_begin 0>8000",
        "return interrupt 8000>1000",
        "call async interrupt 1000>8000",
        "return interrupt trace_end 8000>0",
    ];
    assert_eq!(bench.decode(RETURN_STACK, trace.bytes()).lines, expected);
}

#[test]
fn cs8_a_return_from_the_return_stack_outlives_a_periodic_sync() {
    let bench = Bench::default().words(0x1000, &[bl(0x1000), b(8), NOP, RET]).words(0x2000, &[RET]);
    let expected = [
        "trace_begin 0>1000",
        "call 1000>2000",
        "return 2000>1004",
        "jump 1004>100c",
        "return trace_end 100c>0",
    ];
    let mut trace = starting_at(0x1000);
    trace.atoms(&[true, true]).sync();
    let mut late = trace.clone();
    trace.context(0, Some(100), None).address(Address(0x1004)).atoms(&[true, true]);
    assert_eq!(bench.decode(RETURN_STACK, trace.bytes()).lines, expected);
    late.atoms(&[true]).context(0, Some(100), None).address(Address(0x100c)).atoms(&[true]);
    assert_eq!(bench.decode(RETURN_STACK, late.bytes()).lines, expected);
}

#[test]
fn cs9_a_cycle_count_commits_speculative_atoms() {
    let unit =
        TraceUnit::ete(Etm4Registers { configr: 0x851, idr0: 0x0800_0ea1, idr8: 8, ..Etm4Registers::ETE });
    let bench = Bench::default().words(0x1000, &[b(4), b(4), b(4)]);
    // Format 3, with a commit of two.
    let outcome = bench.decode(unit, starting_at(0x1000).atoms(&[true, true]).raw(&[0x14]).bytes());
    let expected = ["trace_begin 0>1000", "jump 1000>1004", "trace_end 1004>0"];
    assert_eq!(outcome.lines, if rperf_opencsd_sys::version() >= (1, 6, 1) { &expected[..] } else { &[] });
}

#[test]
fn cs10_a_return_address_inside_a_thumb_instruction_ends_the_walk_there() {
    // nop; nop; nop.w; nop; b .; nop
    let bench = Bench::default().halves(0x1000, &[0xbf00, 0xbf00, 0xf3af, 0x8000, 0xbf00, 0xe7fe, 0xbf00]);
    let mut trace = Encoder::new(Etm4Registers::ETM4);
    trace.instruction_set(InstructionSet::T32).sync().context(0, None, None).address(Address(0x1000));
    let outcome = bench.decode(ETM4, trace.exception(IRQ, Address(0x1006)).bytes());
    assert_eq!(outcome.lines, ["trace_begin 0>1000", "call async interrupt trace_end 1006>0"]);
    assert_eq!(outcome.totals.instructions, 3);
}

#[test]
fn cs11_decoding_resumes_at_the_sync_after_a_bad_or_cut_packet() {
    let bench = Bench::default().words(0x1000, &[b_ne(0)]);
    let good = starting_at(0x1000).atoms(&[true, true, false]).clone();
    // A reserved header; one that only OpenCSD rejects; an address and a timestamp that are cut short
    for damage in [&[0x08, 0xff, 0x9d][..], &[0x0a], &[0x9d, 0x01], &[0x02, 0x81]] {
        let outcome = bench.decode(ETM4, &[good.bytes(), damage, good.bytes()].concat());
        assert_eq!(outcome.totals.instructions, 6, "{damage:x?}");
        let losses: Vec<_> = outcome.totals.losses.iter().map(|(&fault, loss)| (fault, loss.gaps)).collect();
        assert_eq!(losses, [(Fault::BadPacket, 1)], "{damage:x?}");
    }
    let cut = bench.decode(ETM4, &[good.bytes(), &[0x9d, 0x01]].concat());
    assert_eq!((cut.totals.instructions, cut.totals.losses.len()), (3, 0));
}
