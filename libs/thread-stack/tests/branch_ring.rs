//! The branch history of one thread.

use rperf_flow::{Address, Branch};
use rperf_thread_stack::{BranchRing, History};

const KERNEL: u64 = 0x8000;

/// A ring that has taken `branches`, each of an instruction of two bytes.
fn ring(capacity: usize, joins_gaps: bool, branches: &[(u64, u64)]) -> BranchRing {
    let mut ring = BranchRing::new(capacity);
    for &(from, to) in branches {
        let branch = Branch { from: Address(from), to: Address(to), length: 2, ..Branch::default() };
        if joins_gaps && from == 0 {
            ring.join(branch)
        } else {
            ring.extend(&History::new(vec![branch]), 0..1)
        }
    }
    ring
}

fn pairs(fill: impl FnOnce(&mut Vec<Branch>)) -> Vec<(u64, u64)> {
    let mut stack = Vec::new();
    fill(&mut stack);
    stack.iter().map(|branch| (branch.from.0, branch.to.0)).collect()
}

#[test]
fn st7_a_full_ring_gives_its_newest_branches_and_no_more() {
    let mut ring = ring(8, false, &Vec::from_iter((1..=10).map(|number| (number, 99))));
    assert_eq!(pairs(|stack| ring.newest(4, stack)), [(10, 99), (9, 99), (8, 99), (7, 99)]);
    assert_eq!(pairs(|stack| ring.newest(20, stack)), Vec::from_iter((3..=10).rev().map(|from| (from, 99))));
    ring.clear();
    assert_eq!(pairs(|stack| ring.newest(4, stack)), []);
}

#[test]
fn a_gap_is_joined_only_where_the_thread_goes_on_at_its_place() {
    let after_start_at = |to| pairs(|stack| ring(3, true, &[(1, 5), (10, 0), (0, to)]).newest(3, stack));
    assert_eq!(after_start_at(12), [(1, 5)]);
    assert_eq!(after_start_at(10), [(1, 5)], "a restarted system call");
    assert_eq!(after_start_at(50), [(0, 50), (10, 0), (1, 5)]);
}

#[test]
fn a_late_sample_leaves_out_what_came_after_its_event() {
    let (entry, driver, handler) = (KERNEL, KERNEL + 0x100, KERNEL + 0x200);
    let branches = [(1, 5), (10, entry), (entry + 4, driver), (driver + 8, handler), (handler + 4, 0)];
    let mut ring = ring(8, false, &branches);
    let mut before = |ip| pairs(|stack| ring.newest_before(Address(ip), Address(KERNEL), 2, stack));
    assert_eq!(before(10), [(1, 5)]);
    assert_eq!(before(driver + 8), [(entry + 4, driver), (10, entry)]);
    assert_eq!(before(KERNEL + 0x999), [(10, entry), (1, 5)], "the trace does not show that address");
}
