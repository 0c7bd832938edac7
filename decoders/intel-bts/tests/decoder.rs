//! The decoder on bytes alone, against a CPU that is simulated one instruction at a time.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rperf_flow::{
    Address, BranchFlags, Context, Decoded, Event, Fault, FixedCode, Graph, InstructionSet, TraceOffset,
};
use rperf_intel_bts::{Config, Decoder, Record, RecordFormat, Window};

const BASE: Address = Address(0x1000);
/// Every instruction of a test program has this length, so that any of them can be a target.
const LENGTH: u64 = 2;

/// An instruction that ran, with its prediction if it was a taken branch.
type Ran = (Address, Option<bool>);

fn decode(format: RecordFormat, code: &[u8], windows: &[&[u8]]) -> (Vec<Decoded>, Arc<Graph>) {
    let (code, graph, mut reached) = (FixedCode::new([(BASE, code)]), Arc::<Graph>::default(), Address::NONE);
    let mut decoder = Decoder::new(Config { format, ..Config::default() }, Arc::clone(&graph));
    let (start, context, set_of) = (TraceOffset(0), Context::default(), &|_| InstructionSet::X86Bits64);
    let decode =
        |&bytes| decoder.decode(Window { bytes, start, context, code: &code, set_of }, &mut reached, true);
    (windows.iter().map(decode).collect(), graph)
}

fn instructions(decoded: &[Decoded], graph: &Graph) -> Vec<Ran> {
    let (mut all, prediction) = (Vec::new(), |flags: BranchFlags| flags.contains(BranchFlags::PREDICTED));
    for piece in decoded.iter().flat_map(|decoded| &decoded.pieces) {
        let mut marks = piece.events.iter().peekable();
        for index in 0..=piece.steps.len() {
            while let Some(mark) = marks.next_if(|mark| mark.steps as usize == index) {
                if let Event::Branch(branch) = mark.kind
                    && branch.length > 0
                {
                    all.push((branch.from, Some(prediction(branch.flags))));
                }
            }
            for visit in piece.steps.get(index).into_iter().flat_map(|step| step.visits(graph)) {
                all.extend((0..visit.count).map(|number| {
                    let is_taken = visit.is_taken && number + 1 == visit.count;
                    (visit.block.instruction(BASE, number), is_taken.then(|| prediction(piece.start.flags)))
                }));
            }
        }
    }
    all
}

fn encode(format: RecordFormat, records: impl IntoIterator<Item = Record>) -> Vec<u8> {
    let mut bytes = Vec::new();
    records.into_iter().for_each(|record| format.encode(record, &mut bytes));
    bytes
}

/// Mostly what can be passed, so that walks get long: nop, syscall, jz, jmp, `call rax` and `rep ret`.
fn program() -> impl Strategy<Value = Vec<[u8; 2]>> {
    proptest::collection::vec((0..32u8, any::<u8>()), 1..60).prop_map(|choices| {
        let count = choices.len() as i32;
        let instruction = |(index, (kind, target)): (i32, (u8, u8))| {
            let distance = (2 * (i32::from(target) % count - index - 1)) as u8;
            match kind {
                0..12 => [0x66, 0x90],
                12 => [0x0f, 0x05],
                13..29 => [0x74, distance],
                29 => [0xeb, distance],
                30 => [0xff, 0xd0],
                _ => [0xf3, 0xc3],
            }
        };
        (0..).zip(choices).map(instruction).chain([[0xff, 0xd0]]).collect()
    })
}

/// Runs one instruction for each die.
fn simulate(program: &[[u8; 2]], dice: &[u8]) -> (Vec<Ran>, Vec<Record>) {
    let (mut ran, mut records, mut from) = (Vec::new(), Vec::new(), BASE);
    for &die in dice {
        let (next, is_predicted) = (from.plus(LENGTH), die % 3 > 0);
        let target = match program[(from.since(BASE) / LENGTH) as usize] {
            [0x66 | 0x0f, _] => None,
            [0x74, _] if die % 8 > 0 => None,
            [0x74 | 0xeb, distance] => Some(next.plus(distance as i8 as u64)),
            _ => Some(BASE.plus(u64::from(die) % program.len() as u64 * LENGTH)),
        };
        ran.push((from, target.map(|_| is_predicted)));
        records.extend(target.map(|to| Record { from, to, is_predicted }));
        from = target.unwrap_or(next);
    }
    (ran, records)
}

fn formats() -> impl Strategy<Value = RecordFormat> {
    prop_oneof![Just(RecordFormat::Bits32), Just(RecordFormat::Bits64)]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn all_that_ran_from_the_first_branch_to_the_last_is_found_wherever_the_trace_is_cut(
        program in program(),
        dice in proptest::collection::vec(any::<u8>(), 0..600),
        format in formats(),
        cut in any::<usize>(),
    ) {
        let (mut ran, records) = simulate(&program, &dice);
        while ran.pop_if(|last| last.1.is_none()).is_some() {}
        ran.drain(..ran.iter().take_while(|first| first.1.is_none()).count());
        let bytes = encode(format, records.iter().copied());
        let (first, second) = bytes.split_at(cut % (records.len() + 1) * format.size());
        let (decoded, graph) = decode(format, program.as_flattened(), &[first, &vec![0; format.size()], second]);
        prop_assert_eq!(&instructions(&decoded, &graph), &ran);
        let mut totals = decoded[0].totals.clone();
        totals.add(&decoded[2].totals);
        prop_assert!(totals.losses.is_empty());
        prop_assert_eq!((totals.instructions, totals.taken_branches), (ran.len() as u64, records.len() as u64));
    }

    #[test]
    fn any_records_over_any_code_give_one_branch_each(
        code in proptest::collection::vec(any::<u8>(), 1..64),
        ends in proptest::collection::vec([0..80u64, 0..80u64], 0..200),
    ) {
        let address = |number: u64| match number {
            0 => Address::NONE,
            1 => Address(u64::MAX),
            _ => BASE.plus(number - 2),
        };
        let record = |&[from, to]: &[u64; 2]| Record { from: address(from), to: address(to), is_predicted: false };
        let (decoded, _) = decode(RecordFormat::Bits64, &code, &[&encode(RecordFormat::Bits64, ends.iter().map(record))]);
        let pieces = &decoded[0].pieces;
        let told = pieces.iter().flat_map(|piece| &piece.events).filter(|mark| matches!(mark.kind, Event::Branch(_)));
        let branches = told.count() as u64 + pieces.iter().map(|piece| piece.branches).sum::<u64>();
        prop_assert_eq!(branches, ends.iter().filter(|&&ends| ends != [0, 0]).count() as u64);
    }

    #[test]
    fn the_overlap_is_the_longest_end_that_is_also_a_start(
        snapshots in [proptest::collection::vec(1..3u64, 0..12), proptest::collection::vec(1..3u64, 0..12)],
        format in formats(),
    ) {
        let [earlier, later] = &snapshots;
        let expected = (0..=later.len()).rfind(|&count| earlier.ends_with(&later[..count])).unwrap();
        let record = |&to: &u64| Record { from: BASE, to: Address(to), is_predicted: false };
        let [earlier, later] = [earlier, later].map(|targets| encode(format, targets.iter().map(record)));
        prop_assert_eq!(format.overlap(&earlier, &later), expected * format.size());
    }
}

#[test]
fn records_have_the_layout_of_the_sdm() {
    let record = Record { from: Address(0x0403_0201), to: Address(0x0807_0605), is_predicted: true };
    let narrow = [1, 2, 3, 4, 5, 6, 7, 8, 0x10, 0, 0, 0];
    let wide = [1, 2, 3, 4, 0, 0, 0, 0, 5, 6, 7, 8, 0, 0, 0, 0, 0x10, 0, 0, 0, 0, 0, 0, 0];
    for (format, bytes) in [(RecordFormat::Bits32, &narrow[..]), (RecordFormat::Bits64, &wide)] {
        assert_eq!(format.records(bytes).collect::<Vec<_>>(), [record]);
        assert_eq!(encode(format, [record]), bytes);
    }
}

#[test]
fn a_walk_may_be_longer_than_a_step() {
    let code = [&[0x90; 70_000][..], &[0xc3]].concat();
    let record = Record { from: BASE.plus(70_000), to: BASE, is_predicted: false };
    let (decoded, graph) = decode(RecordFormat::Bits64, &code, &[&encode(RecordFormat::Bits64, [record; 2])]);
    assert_eq!((decoded[0].totals.instructions, instructions(&decoded, &graph).len()), (70_002, 70_002));
}

#[test]
fn part_of_a_record_is_a_bad_packet() {
    let (decoded, _) = decode(RecordFormat::Bits64, &[0xc3], &[&[1; 8]]);
    assert_eq!(decoded[0].totals.losses[&Fault::BadPacket].bytes, 8);
}
