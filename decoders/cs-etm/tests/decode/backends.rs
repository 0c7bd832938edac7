//! The native back end against OpenCSD, on random programs and on what it must hand over.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rperf_cs_etm::{Backend, Buffer, Encoder, Etm4Registers, TraceUnit};
use rperf_flow::{Address, InstructionSet};

use crate::bench::*;

/// Two images that touch, so that ranges and branches lead from one into the other.
const START: u64 = 0x7f_0000_ff00;
const LENGTH: i32 = 160;
const FIRST_IMAGE: usize = 120;

const BLR: u32 = 0xd63f_0100;
const ISB: u32 = 0xd503_3fdf;
const WFI: u32 = 0xd503_207f;
/// Timestamp markers, cycle counts, and atoms for WFI.
const ETE_1_3: Etm4Registers = Etm4Registers {
    configr: 0x851,
    idr0: 0x2880_0ea1,
    idr2: 0x8000_1088,
    devarch: 0x4773_5a13,
    ..Etm4Registers::ETE
};

fn word() -> impl Strategy<Value = u32> {
    let offset = || (-24..24).prop_map(|words| 4 * words);
    prop_oneof![
        40 => Just(NOP),
        24 => offset().prop_map(b_ne),
        3 => offset().prop_map(b),
        6 => offset().prop_map(bl),
        8 => prop::sample::select(&[BR, BLR, RET, RET]),
        2 => prop::sample::select(&[SVC, ERET, ISB, WFI]),
        // Anything of the group of branches and system instructions, and near misses of branches to a register
        1 => any::<u32>().prop_map(|word| word & !(7 << 26) | 5 << 26),
        1 => (0..32_u32, prop::sample::select(&[RET, ERET, ISB, 0xd65f_0bff, 0xd71f_0822, 0xd61f_081f]))
            .prop_map(|(bit, word)| word ^ 1_u32 << bit),
    ]
}

fn address(index: i32) -> Address {
    Address(START).plus((4 * i64::from(index)).cast_unsigned())
}

/// Writes atoms in the longest packets that hold them.
fn flush(trace: &mut Encoder, atoms: &mut Vec<bool>) {
    while !atoms.is_empty() {
        let run = atoms.iter().take_while(|&&is_e| is_e).count().min(atoms.len() - 1).min(23);
        let (header, count) = match atoms[..] {
            _ if run >= 3 => (0xc0 + (run as u8 - 3) + 0x20 * u8::from(!atoms[run]), run + 1),
            [false, true, true, true, true, ..] => (0xf5, 5),
            [true, false, true, false, true, ..] => (0xd7, 5),
            [false, true, false, true, false, ..] => (0xd6, 5),
            [false, false, false, false, false, ..] => (0xd5, 5),
            [false, true, true, true, ..] => (0xdc, 4),
            [true, false, true, false, ..] => (0xdf, 4),
            _ => {
                let count = atoms.len().min(3);
                trace.atoms(&atoms[..count]);
                atoms.drain(..count);
                continue;
            }
        };
        trace.raw(&[header]);
        atoms.drain(..count);
    }
}

/// A trace that mostly follows the program. It goes astray at odd instructions, as with a wrong binary.
fn run(registers: Etm4Registers, program: &[u32], choices: &[(u8, u16)]) -> Encoder {
    let (mut trace, mut atoms, mut at) = (Encoder::new(registers), Vec::new(), 0);
    trace.sync().trace_on().context(0, Some(100), None).address(address(0));
    for (time, &(choice, happening)) in (1..).zip(choices) {
        let anywhere = i32::from(choice) % (LENGTH + 4);
        let word = usize::try_from(at).ok().and_then(|at| program.get(at)).copied().unwrap_or(BR);
        let (is_e, jump) = match word {
            BR | BLR | RET | ERET => (Some(true), None),
            ISB => (Some(true), Some(1)),
            WFI if registers == ETE_1_3 => (Some(true), Some(1)),
            _ if word >> 26 & 31 == 5 => (Some(true), Some((word << 6).cast_signed() >> 6)),
            _ if word >> 24 == 0x54 && choice < 170 => (Some(true), Some((word << 8).cast_signed() >> 13)),
            _ => ((word >> 24 == 0x54).then_some(false), Some(1)),
        };
        atoms.extend(is_e);
        at = jump.map_or(anywhere, |jump| at + jump);
        if jump.is_none() || word == SVC || happening < 24 {
            flush(&mut trace, &mut atoms);
        }
        if jump.is_none() && happening > 8 {
            trace.address(address(at));
        }
        if word == ERET && registers == Etm4Registers::ETM4 {
            trace.exception_return();
        }
        if word == SVC {
            trace.exception(CALL, address(at)).address(address(anywhere));
            at = anywhere;
        }
        let (here, thread) = (address(at), Some(100 + u32::from(choice & 1)));
        match happening {
            0..3 => trace.timestamp(time << 5),
            3 => trace.raw(&[0x03, choice & 0x7f, 0x05]),
            4 => trace.exception(IRQ, here).trace_on().context(0, thread, None).address(here),
            5 => trace.exception(IRQ, here).context(1, None, Some(7)).address(here),
            6 => trace.raw(&[0x06, 0x40 | IRQ << 1]).address(here),
            7 => trace.raw(&[0x06, IRQ << 1 | 1]).context(1, thread, None).address(here),
            8..12 => trace.sync().context(0, thread, None).address(here),
            12 => trace.overflow().atoms(&[true]).sync().context(0, thread, None).address(here),
            13 => {
                trace.timestamp(time << 5).overflow().sync().trace_on().address(here).context(0, None, None)
            }
            14 => trace.raw(&[0xc0 | choice]).address(here),
            15 => trace.raw(&[0x10 | choice & 15, 0x0c, choice, 0x0e, 0x05, 0x71, 0x80]),
            16 if registers == ETE_1_3 => trace.raw(&[0x88, 0x70]),
            17 => trace.address(here),
            18 => trace.context(0, thread, None),
            // A 32-bit address; then padding, and a reserved header
            19 => trace.raw(&[0x9a, choice & 0x7f, 0x00, 0x01, 0x00]),
            20 if choice < 64 => trace.raw(&[0; 20]).sync().context(0, thread, None).address(here),
            21 if choice < 64 => trace.raw(&[0x08]).sync().context(0, thread, None).address(here),
            _ => &mut trace,
        };
    }
    trace
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        max_shrink_iters: 0,
        rng_seed: RngSeed::Fixed(6),
        ..ProptestConfig::default()
    })]

    #[test]
    fn both_back_ends_give_the_same_path(
        program in vec(word(), LENGTH as usize),
        choices in vec((any::<u8>(), 0_u16..1000), 2000..6000),
        unit in prop::sample::select(vec![ETM4, TraceUnit::ete(Etm4Registers::ETE), TraceUnit::ete(ETE_1_3)]),
        checks_images in any::<bool>(),
        size in prop_oneof![64_usize..512, Just(1 << 20)],
    ) {
        let (first, second) = program.split_at(FIRST_IMAGE);
        let mut bench = Bench::default().words(START, first).words(address(FIRST_IMAGE as i32).0, second);
        bench.checks_images = checks_images;
        let (rperf_cs_etm::Protocol::Etm4(registers) | rperf_cs_etm::Protocol::Ete(registers)) = unit.protocol else {
            unreachable!()
        };
        let trace = run(registers, &program, &choices);
        assert_same(&bench, unit, &trace, size);
    }

    #[test]
    fn both_back_ends_agree_on_aarch32(
        a32 in vec(prop::sample::select(&A32_WORDS), 64),
        t32 in vec(prop::sample::select(&T32_WORDS), 64),
        packets in vec(any::<(u8, u8)>(), 2000),
        checks_images in any::<bool>(),
    ) {
        let mut bench = Bench::default().words(0x1000, &a32).halves(0x1100, t32.as_flattened());
        bench.checks_images = checks_images;
        let mut trace = Encoder::new(Etm4Registers::ETM4);
        trace.instruction_set(InstructionSet::A32).sync().context(0, None, None).address(Address(0x1000));
        for (kind, bits) in packets {
            let target = Address(0x1000 + 4 * u64::from(bits & 127));
            let set = if bits & 64 == 0 { InstructionSet::A32 } else { InstructionSet::T32 };
            match kind {
                0..160 => trace.atoms(&[bits & 3 != 0, bits & 12 != 0, bits & 48 != 0][..=usize::from(kind % 3)]),
                160..250 => trace.instruction_set(set).address(target),
                _ => trace.instruction_set(set).address(target).exception(IRQ, target.plus(4)).address(target),
            };
        }
        assert_same(&bench, ETM4, &trace, 1 << 20);
    }
}

/// nop; isb; svc; bne .-8; b .+12; bl .+16; blne .+8; bx lr; bxeq lr; pop {pc}; blx r3; blx .+0x100
#[rustfmt::skip]
const A32_WORDS: [u32; 14] = [
    0xe320_f000, 0xe320_f000, 0xe320_f000, 0xf57f_f06f, 0xef00_0000, 0x1aff_fffc, 0xea00_0001, 0xeb00_0002,
    0x1b00_0000, 0xe12f_ff1e, 0x012f_ff1e, 0xe8bd_8000, 0xe12f_ff33, 0xfa00_003e,
];
/// nop nop; nop.w; isb; nop, bne .-6; nop, b .+10; it eq, beq .+6; it ne, bxne lr; nop, cbz .+6; bl .+8;
/// nop, bx lr; nop, blx r3; blx .-0x100
#[rustfmt::skip]
const T32_WORDS: [[u16; 2]; 12] = [
    [0xbf00, 0xbf00], [0xf3af, 0x8000], [0xf3bf, 0x8f6f], [0xbf00, 0xd1fb], [0xbf00, 0xe003], [0xbf08, 0xe001],
    [0xbf18, 0x4770], [0xbf00, 0xb108], [0xf000, 0xf802], [0xbf00, 0x4770], [0xbf00, 0x4798], [0xf7ff, 0xef7e],
];

fn assert_same(bench: &Bench, unit: TraceUnit, trace: &Encoder, size: usize) {
    let [native, reference] = [Backend::Native, Backend::OpenCsd]
        .map(|backend| bench.decode_with(backend, unit, Buffer::new(trace.bytes(), false), size).unwrap().0);
    for (index, line) in reference.lines.iter().enumerate() {
        assert_eq!(
            (&native.lines[index], native.times[index]),
            (line, reference.times[index]),
            "line {index}"
        );
    }
    assert_eq!((native.lines.len(), native.totals), (reference.lines.len(), reference.totals));
}

#[test]
fn a_loop_that_fills_many_pieces_is_counted_in_full() {
    let bench = Bench::default().words(0x1000, &[NOP, NOP, b_ne(-8)]);
    // Each packet has 24 E atoms.
    let outcome = bench.decode(ETM4, starting_at(0x1000).raw(&[0xd4; 1000]).atoms(&[false]).bytes());
    assert_eq!((outcome.totals.instructions, outcome.totals.taken_branches), (3 * 24_001, 24_000));
}

#[test]
fn what_is_not_covered_goes_to_opencsd_unless_the_native_back_end_is_forced() {
    let bench = Bench::default().words(0x1000, &[NOP, b_ne(-4)]);
    let mut trace = starting_at(0x1000);
    // A source address
    trace.atoms(&[true]).raw(&[0xb4, 0x01]);
    let unit = TraceUnit::ete(Etm4Registers::ETE);
    assert_eq!(bench.decode(unit, trace.bytes()).totals.instructions, 4);

    let refusal = |unit| {
        bench
            .decode_with(Backend::Native, unit, Buffer::new(trace.bytes(), false), 1 << 20)
            .unwrap_err()
            .to_string()
    };
    assert!(refusal(unit).contains("does not cover source addresses (at byte 0x1f "), "{}", refusal(unit));
    let speculative = TraceUnit::etm4(Etm4Registers { idr8: 8, ..Etm4Registers::ETM4 });
    assert!(refusal(speculative).ends_with("does not cover speculative trace"));
}
