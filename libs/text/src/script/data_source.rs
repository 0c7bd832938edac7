//! A `perf_mem_data_src` in perf's words: where a memory access was served.

use crate::text::Text;

/// It has "not available" for the operation, level, snoop, lock, TLB and level number.
pub const NONE: u64 = 1 | 1 << 5 | 1 << 19 | 1 << 24 | 1 << 26 | 0xf << 33;

// Each list has a word for each bit or value of its part, from 0.
const OPERATIONS: [&str; 5] = ["N/A", "LOAD", "STORE", "PFETCH", "EXEC"];
#[rustfmt::skip]
const LEVELS: [&str; 14] = [
    "", "", "", "L1", "LFB/MAB", "L2", "L3", "Local RAM", "Remote RAM (1 hop)", "Remote RAM (2 hops)",
    "Remote Cache (1 hop)", "Remote Cache (2 hops)", "I/O", "Uncached",
];
#[rustfmt::skip]
const LEVEL_NUMBERS: [&str; 16] = [
    "", "L1", "L2", "L3", "L4", "L2 MHB", "Memory-side Cache", "L0", "Uncached", "CXL", "I/O", "Any cache", "LFB/MAB",
    "RAM", "PMEM", "",
];
const HOPS: [&str; 5] = ["", "core, same node ", "node, same socket ", "socket, same board ", "board "];
const SNOOPS: [&str; 7] = ["N/A", "None", "Hit", "Miss", "HitM", "Fwd", "Peer"];
const TLB: [&str; 7] = ["N/A", "", "", "L1", "L2", "Walker", "Fault"];

/// The words of the bits that are set.
fn set(words: &[&'static str], bits: u64) -> impl Iterator<Item = &'static str> {
    words
        .iter()
        .zip(0..)
        .filter(move |(word, bit)| bits >> bit & 1 == 1 && !word.is_empty())
        .map(|(&word, _)| word)
}

fn any_of(words: &[&'static str], bits: u64) -> Option<String> {
    Some(set(words, bits).collect::<Vec<_>>().join(" or ")).filter(|text| !text.is_empty())
}

pub fn write(text: &mut Text, source: u64) {
    let part = |shift: u32, bits: u32| source >> shift & ((1 << bits) - 1);
    let operation = set(&OPERATIONS, source).next().unwrap_or("No");
    let level = match LEVEL_NUMBERS[part(33, 4) as usize] {
        "" => any_of(&LEVELS, part(5, 14)),
        name => {
            let (remote, hops) =
                (if part(37, 1) == 1 { "Remote " } else { "" }, HOPS.get(part(43, 3) as usize));
            Some(format!("{remote}{}{name}", hops.unwrap_or(&"")))
        }
    };
    let level =
        level.map(|level| format!("{level} {}", set(&["", "hit", "miss"], part(5, 3)).next().unwrap_or("")));
    let [level, snoop, tlb] =
        [level, any_of(&SNOOPS, part(19, 5) | part(38, 2) << 5), any_of(&TLB, part(26, 7))]
            .map(|words| words.unwrap_or("N/A".into()));
    let tlb_outcome: String = set(&["", " hit", " miss"], part(26, 3)).collect();
    let lock = set(&["N/A", "Yes"], part(24, 2)).next().unwrap_or("No");
    let blocked: String = match part(40, 3) {
        bits @ (2 | 4 | 6) => set(&["", " Data", " Addr"], bits).collect(),
        _ => " N/A".into(),
    };
    write!(text, "|OP {operation}|LVL {level}|SNP {snoop}|TLB {tlb}{tlb_outcome}|LCK {lock}|BLK {blocked}");
}
