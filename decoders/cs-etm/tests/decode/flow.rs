//! Ordinary flow in each protocol and instruction set.

use rperf_cs_etm::{
    Backend, Buffer, Core, Encoder, Etm3Registers, Etm4Registers, Protocol, TraceUnit, pack_frames,
};
use rperf_flow::{Address, InstructionSet};

use crate::bench::*;

#[test]
fn a_traced_system_call_enters_the_kernel_and_returns_after_the_svc() {
    let bench = Bench::default().words(0x1000, &[SVC, RET]).words(0x8000, &[NOP, ERET]);
    let mut trace = starting_at(0x1000);
    trace.exception(CALL, Address(0x1004)).context(1, None, None).address(Address(0x8000));
    trace.atoms(&[true]).exception_return().context(0, None, None).address(Address(0x1004)).atoms(&[true]);
    let expected = [
        "trace_begin 0>1000",
        "call syscall 1000>8000",
        "return syscall 8004>1004",
        "return trace_end 1004>0",
    ];
    assert_eq!(bench.decode(ETM4, trace.bytes()).lines, expected);
}

#[test]
fn a_branch_into_missing_code_keeps_its_target_and_gives_one_gap() {
    let mut trace = starting_at(0x1000);
    for target in [0x7000, 0x7100, 0x1000] {
        trace.atoms(&[true]).address(Address(target));
    }
    let outcome = Bench::default().words(0x1000, &[BR]).decode(ETM4, trace.atoms(&[true]).bytes());
    assert_eq!(
        outcome.lines,
        ["trace_begin 0>1000", "jump 1000>7000", "Unmapped 7000", "trace_begin 0>1000", "trace_end 1000>0"]
    );
}

#[test]
fn an_overflow_is_one_gap() {
    let mut trace = starting_at(0x1000);
    trace.atoms(&[false]).overflow().raw(starting_at(0x1000).atoms(&[false]).bytes());
    let lines = Bench::default().words(0x1000, &[b_ne(0)]).decode(ETM4, trace.bytes()).lines;
    let (begin, end) = ("trace_begin 0>1000", "conditional trace_end 1000>0");
    assert_eq!(lines, [begin, end, "Overflow 1000", begin, end]);
}

#[test]
fn a_start_of_trace_has_the_timestamp_that_follows_it() {
    let mut trace = starting_at(0x1000);
    trace.atoms(&[true]).timestamp(500).exception(IRQ, Address(0x1000)).timestamp(600);
    trace.trace_on().context(0, Some(100), None).address(Address(0x1000)).atoms(&[true, true]).timestamp(900);
    let outcome = Bench::default().words(0x1000, &[b_ne(0)]).decode(ETM4, trace.bytes());
    assert_eq!(outcome.times, [500, 500, 600, 900, 900, 900]);
}

#[test]
fn a_failed_transaction_is_an_abort_and_did_not_run() {
    const TSTART: u32 = 0xd523_3060;
    let mut trace = starting_at(0x1000);
    trace.atoms(&[true]).raw(&[0x0a]).atoms(&[false]).raw(&[0x06, 0x31, 0x70]);
    // The failure has put zero into the history of addresses.
    trace.raw(&[0x95, 0x81, 0x08]).atoms(&[true]);
    let bench = Bench::default().words(0x1000, &[TSTART, b_ne(8)]);
    let outcome = bench.decode(TraceUnit::ete(Etm4Registers::ETE), trace.bytes());
    assert_eq!(outcome.lines[1..4], ["Transaction(true)", "async tx_abort 1004>1004", "Transaction(false)"]);
    assert_eq!(outcome.totals.instructions, 2);
}

#[test]
fn the_instructions_of_a_q_element_count() {
    let unit = TraceUnit::etm4(Etm4Registers { idr0: 0x2801_8ea1, configr: 0x6841, ..Etm4Registers::ETM4 });
    let mut trace = starting_at(0x1000);
    // A Q element of 40 instructions, which leads to the last address
    trace.atoms(&[true]).raw(&[0xa0, 40]).atoms(&[false]);
    let outcome = Bench::default().words(0x1000, &[NOP, b_ne(-4)]).decode(unit, trace.bytes());
    assert_eq!((outcome.totals.instructions, outcome.lines[2].as_str()), (44, "OmittedPath 1000"));
}

#[test]
fn conditional_calls_and_returns_count_only_when_taken() {
    // bleq 0x1008; blx 0x2000 in T32; bxne lr
    let bench = Bench::default().words(0x1000, &[0x0b00_0000, 0xfa00_03fd, 0x112f_ff1e]);
    // it eq; bxeq lr; it ne; bne 0x200a; nop; bx lr; nop
    let bench = bench.halves(0x2000, &[0xbf08, 0x4770, 0xbf18, 0xe000, 0xbf00, 0x4770, 0xbf00]);
    let mut trace = Encoder::new(Etm4Registers::ETM4);
    trace.instruction_set(InstructionSet::A32).sync().context(0, None, None).address(Address(0x1000));
    trace.atoms(&[false, true, false, true, true]).address(Address(0x1008)).atoms(&[false]);
    let outcome = bench.decode(ETM4, trace.bytes());
    let follows_it_blocks = rperf_opencsd_sys::version() >= (1, 6, 1);
    let jump = if follows_it_blocks { "conditional 2006>200a" } else { "jump 2006>200a" };
    assert_eq!(outcome.lines[1..4], ["call 1004>2000", jump, "return 200a>1008"]);
    assert_eq!((outcome.lines.len(), outcome.totals.instructions), (5, 8));
}

/// The A-Sync of ETMv3 and PTM. In each test an I-Sync follows, which starts the trace at 0x1000 in A32 code.
const V7_SYNC: [u8; 6] = [0, 0, 0, 0, 0, 0x80];
/// nop; bne 0x1000; bx lr
const V7_LOOP: [u32; 3] = [0xe320_f000, 0x1aff_fffd, 0xe12f_ff1e];

#[test]
fn ptm_has_an_atom_for_each_branch() {
    let registers = Etm3Registers { cr: 0, idr: 0x411c_f312, ccer: 0x34c0_1ac2 };
    // E; N; a branch to 0x1004; N
    let trace = [&V7_SYNC[..], &[0x08, 0x00, 0x10, 0, 0, 0x21], &[0x84, 0x86, 0x03, 0x86]].concat();
    let outcome = Bench::default()
        .words(0x1000, &V7_LOOP)
        .decode(TraceUnit { protocol: Protocol::Ptm(registers), core: Core::V7 }, &trace);
    assert_eq!(
        outcome.lines,
        ["trace_begin 0>1000", "conditional 1004>1000", "return 1008>1004", "conditional trace_end 1004>0"]
    );
    assert_eq!(outcome.totals.instructions, 6);
}

#[test]
fn a_cut_of_ptm_trace_loses_nothing() {
    let unit = Protocol::Ptm(Etm3Registers { cr: 0, idr: 0x411c_f312, ccer: 0x34c0_1ac2 });
    // Each periodic I-Sync comes 500 atoms after its A-Sync.
    let period = [&[0x08, 0x00, 0x10, 0, 0, 0x01], &[0x84; 500][..], &V7_SYNC, &[0x84; 500]].concat();
    let trace = [&V7_SYNC, &period.repeat(50)[..]].concat();
    let (bench, unit) =
        (Bench::default().words(0x1000, &V7_LOOP), TraceUnit { protocol: unit, core: Core::V7 });
    let (cut, chunks) = bench.decode_with(Backend::Auto, unit, Buffer::new(&trace, false), 1024).unwrap();
    assert_eq!((chunks, cut.totals.instructions, cut.lines.len()), (2, 2 * 50_000, 1 + 50_000));
}

#[test]
fn etm3_has_an_atom_for_each_instruction() {
    let registers = Etm3Registers { cr: 0, idr: 0x410c_f250, ccer: 0x3440_08f2 };
    // EEEN; no atom; E; a branch to 0x1004; N
    let trace = [&V7_SYNC[..], &[0x08, 0x21, 0x00, 0x10, 0, 0], &[0xcc, 0x80, 0x84, 0x03, 0xc0]].concat();
    let outcome = Bench::default()
        .words(0x1000, &V7_LOOP)
        .decode(TraceUnit { protocol: Protocol::Etm3(registers), core: Core::V7 }, &trace);
    assert_eq!(
        outcome.lines,
        ["trace_begin 0>1000", "conditional 1004>1000", "return 1008>1004", "conditional trace_end 1004>0"]
    );
    assert_eq!(outcome.totals.instructions, 6);
}

#[test]
fn a_barrier_breaks_the_flow_and_other_sources_are_strays() {
    let trace = starting_at(0x1000).atoms(&[false]).clone();
    let before = pack_frames([(1, trace.bytes()), (9, &[1, 2, 3]), (1, &[0x9d])]);
    let frames = [before, [0xff, 0xff, 0xff, 0x7f].repeat(4), pack_frames([(1, trace.bytes())])].concat();
    let buffer = Buffer::new(&frames, true);
    let (outcome, chunks) = Bench::default().words(0x1000, &[b_ne(0)]).decode_chunks(ETM4, buffer, 1 << 16);
    assert_eq!((outcome.totals.instructions, outcome.totals.losses.len(), chunks), (2, 0, 2));
    assert_eq!(buffer.split(64, |id| (id == Some(1)).then_some(ETM4)).strays, [(9, 3)].into());
}
