//! Random programs: cut at every seam or not at all, a trace decodes to what ran.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rperf_cs_etm::{Backend, Buffer, Encoder, pack_frames};
use rperf_flow::{Address, BranchFlags};

use crate::bench::*;

const START: u64 = 0x40_0000;
const LENGTH: usize = 64;

#[derive(Clone, Copy, Debug)]
enum Instruction {
    Plain,
    Conditional(usize),
    Jump(usize),
    Call(usize),
    Indirect,
    Return,
}

fn instruction() -> impl Strategy<Value = Instruction> {
    let target = || 0..LENGTH;
    prop_oneof![
        8 => Just(Instruction::Plain),
        3 => target().prop_map(Instruction::Conditional),
        1 => target().prop_map(Instruction::Jump),
        1 => target().prop_map(Instruction::Call),
        1 => Just(Instruction::Indirect),
        1 => Just(Instruction::Return),
    ]
}

fn address(index: usize) -> Address {
    Address(START + 4 * index as u64)
}

fn assemble((index, instruction): (usize, &Instruction)) -> u32 {
    let offset = |target: usize| 4 * (target as i32 - index as i32);
    match *instruction {
        Instruction::Plain => NOP,
        Instruction::Conditional(target) => b_ne(offset(target)),
        Instruction::Jump(target) => b(offset(target)),
        Instruction::Call(target) => bl(offset(target)),
        Instruction::Indirect => BR,
        Instruction::Return => RET,
    }
}

/// Runs one instruction for each choice, and gives the trace and the lines that it must decode to.
fn run(program: &[Instruction], choices: &[(u8, u8)], return_stack_depth: usize) -> (Encoder, Vec<String>) {
    let (mut trace, mut at) = (starting_at(START), 0);
    let mut lines = vec![line(BranchFlags::TRACE_BEGIN, Address::NONE, address(0))];
    let interrupt = BranchFlags::CALL | BranchFlags::ASYNC | BranchFlags::INTERRUPT | BranchFlags::TRACE_END;
    let mut returns = Vec::new();
    trace.timestamp(1);
    for (time, &(choice, happening)) in (2..).zip(choices) {
        let is_usual_return = matches!(program[at], Instruction::Return) && choice < 224;
        let anywhere =
            returns.last().copied().filter(|_| is_usual_return).unwrap_or(usize::from(choice) % LENGTH);
        let (flags, target) = match program[at] {
            Instruction::Plain => {
                at += 1;
                continue;
            }
            Instruction::Conditional(target) => (BranchFlags::CONDITIONAL, (choice < 128).then_some(target)),
            Instruction::Jump(target) => (BranchFlags::empty(), Some(target)),
            Instruction::Call(target) => (BranchFlags::CALL, Some(target)),
            Instruction::Indirect => (BranchFlags::empty(), Some(anywhere)),
            Instruction::Return => (BranchFlags::RETURN, Some(anywhere)),
        };
        trace.atoms(&[target.is_some()]);
        match program[at] {
            Instruction::Call(_) => returns.push(at + 1),
            Instruction::Indirect | Instruction::Return
                if returns.pop_if(|top| *top == anywhere).is_none() =>
            {
                trace.address(address(anywhere));
            }
            _ => {}
        }
        returns.drain(..returns.len().saturating_sub(if happening < 48 { 0 } else { return_stack_depth }));
        lines.extend(target.map(|target| line(flags, address(at), address(target))));
        at = target.unwrap_or(at + 1);
        if happening < 16 {
            trace.exception(IRQ, address(at));
            lines.push(line(interrupt, address(at), Address::NONE));
        }
        if (8..48).contains(&happening) {
            trace.sync();
        }
        if happening < 16 {
            trace.trace_on();
            lines.push(line(BranchFlags::TRACE_BEGIN, Address::NONE, address(at)));
        }
        if happening < 48 {
            trace.context(0, Some(100), None).address(address(at)).timestamp(time);
            // The path starts only with an instruction.
            if happening < 16 && time as usize == choices.len() + 1 {
                lines.pop();
                return (trace, lines);
            }
        }
    }
    trace.exception(IRQ, address(at));
    lines.push(line(interrupt, address(at), Address::NONE));
    (trace, lines)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(4), ..ProptestConfig::default() })]

    #[test]
    fn cuts_and_frames_change_nothing(
        mut program in vec(instruction(), LENGTH),
        choices in vec(any::<(u8, u8)>(), 1000..3000),
        size in 48_usize..300,
        (unit, depth) in prop::sample::select(vec![(ETM4, 0), (RETURN_STACK, 3), (RETURN_STACK, 15)]),
    ) {
        program[LENGTH - 1] = Instruction::Return;
        let words: Vec<_> = program.iter().enumerate().map(assemble).collect();
        let (mut bench, (trace, lines)) = (Bench::default().words(START, &words), run(&program, &choices, depth));
        bench.checks_images = true;
        let whole = bench.decode(unit, trace.bytes());
        let native = bench.decode_with(Backend::Native, unit, Buffer::new(trace.bytes(), false), 1 << 20).unwrap();
        prop_assert_eq!(&native.0, &whole);
        prop_assert_eq!(&whole.lines, &lines);
        prop_assert_eq!(whole.totals.instructions, choices.len() as u64);

        let frames = pack_frames(trace.bytes().chunks(23).flat_map(|run| [(1, run), (2, &run[..run.len() / 4])]));
        for buffer in [Buffer::new(trace.bytes(), false), Buffer::new(&frames, true)] {
            let (cut, chunks) = bench.decode_chunks(unit, buffer, size);
            prop_assert!(chunks > 1);
            prop_assert_eq!(&cut, &whole);
        }
    }
}
