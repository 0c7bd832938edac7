//! The tables of a trace: every instruction, and every call.

use std::num::NonZeroU64;

use rperf::Recording;
use rperf::flow::{Address, Totals};
use rperf::machine::{CpuMode, ImageId, Machine};
use rperf::profile::{self, BranchCount, CallTree, CodeLocation, Group, Grouping, NamedThread};
use rustc_hash::FxHashMap;

use super::graph::Stacks;
use super::location::{Frame, Function, Location};
use super::options::{Options, SortKey};
use super::table::{Origin, Rules, Table, Tables, Weight};

const CALLS: &str = "calls";

/// Whether the library's sums tell all that the options ask. Those with stacks have whole functions, and no times or
/// CPUs. Else the trace is stepped through, with a sample for each instruction.
pub fn can_count(rules: Rules<'_>) -> bool {
    let is_finer = splits_functions(rules) || rules.options.sorts_by(&[SortKey::Cpu, SortKey::Time]);
    !(is_finer && needs_stacks(rules.options))
}

fn splits_functions(Rules { options, filter, .. }: Rules<'_>) -> bool {
    options.shows_lines() || options.sorts_by(&[SortKey::Srcfile]) || filter.has_addresses()
}

pub fn needs_stacks(options: &Options) -> bool {
    options.children == Some(true) || options.graph(false).is_some()
}

/// The two, still empty.
pub fn tables(options: &Options) -> [Table; 2] {
    let instructions = Table::new("instructions", true, options.children == Some(true), options.graph(false));
    [instructions, Table::new(CALLS, true, false, None)]
}

/// Adds the two to `tables`.
pub fn profile(
    recording: &Recording,
    pass: &rperf::Options,
    rules: Rules<'_>,
    tables: &mut Tables,
) -> Result<Totals, rperf::Error> {
    let (Rules { machine, options, .. }, indices) = (rules, tables.join(self::tables(rules.options)));
    let [instructions, calls] =
        tables.0.get_disjoint_mut([indices[0], indices[1]]).expect("they are two tables");
    let (mut pass, mut grouping) = (pass.clone(), Grouping::default());
    rules.narrow(&mut pass.filter);
    (grouping.names, grouping.threads) = (true, options.tells_threads_apart());
    grouping.cpus = options.sorts_by(&[SortKey::Cpu]);
    grouping.time_quantum = options
        .sorts_by(&[SortKey::Time])
        .then(|| NonZeroU64::new(options.time_quantum).unwrap_or(NonZeroU64::MIN));
    let ((groups, totals), is_by_function) =
        (recording.counts_by(&pass, grouping)?, !splits_functions(rules));
    for (Group { runner, cpu, time, .. }, counts) in groups {
        let (origin, mut known) = (Origin { cpu, time, ..origin(&runner) }, FxHashMap::default());
        let mut add = |table: &mut Table, CodeLocation { map, address }, count| {
            let is_calls = table.event == CALLS;
            let mut look_up = || {
                let mode = mode(machine, Some(machine.map(map).image));
                let frame = Frame { map: Some(map), address, is_caller: false, is_loop: false, mode };
                table.row(rules, comm(&runner), origin, &Location::at(rules, frame, false))
            };
            let row = match is_by_function {
                true => {
                    let symbol = options.needs_symbols(false).then(|| machine.symbol(map, address)).flatten();
                    *known.entry((is_calls, map, symbol.map(|symbol| symbol.start))).or_insert_with(look_up)
                }
                false => look_up(),
            };
            table.add_own(row, Weight::exactly(count));
        };
        for instruction in counts.instructions.iter().filter(|_| !needs_stacks(options)) {
            add(instructions, instruction.site, instruction.count);
        }
        for &BranchCount { from, to, flags, count, .. } in &counts.branches {
            if let Some(to) =
                to.filter(|to| recording.is_call(flags, (from.map, from.address), (to.map, to.address)))
            {
                add(calls, to, count);
            }
        }
    }
    if needs_stacks(options) {
        add_tree(instructions, rules, &recording.call_tree(&pass, false)?.0);
    }
    Ok(totals)
}

fn comm<'r>(runner: &NamedThread<'r>) -> &'r str {
    runner.name.unwrap_or(":-1")
}

fn origin(runner: &NamedThread<'_>) -> Origin {
    Origin { thread: runner.thread, ..Origin::default() }
}

fn add_tree(table: &mut Table, rules: Rules<'_>, tree: &CallTree<'_>) {
    let locations: Vec<_> = tree.functions.iter().map(|function| whole(rules.machine, function)).collect();
    let (mut known, mut links) = (FxHashMap::default(), Vec::new());
    for (index, node) in tree.nodes.iter().enumerate() {
        let (runner, location) = (&tree.threads[node.thread], &locations[node.function]);
        links.push(*known.entry((node.thread, node.function)).or_insert_with(|| {
            let row = table.row(rules, comm(runner), origin(runner), location);
            Stacks::link(table.stacks.as_mut(), rules.binaries, row, location)
        }));
        let (row, weight) = (links[index].row(), Weight::exactly(node.instructions));
        table.add_own(row, weight);
        if let Some(stacks) = table.stacks.as_mut().filter(|_| node.instructions > 0) {
            let nodes = std::iter::successors(Some(index), |&node| tree.nodes[node].parent);
            stacks.add(row, nodes.take(rules.options.max_stack).map(|node| links[node]), weight);
        }
    }
    add_children(table, tree, &links.iter().map(|link| link.row()).collect::<Vec<_>>());
}

/// Gives each row the instructions under its outermost nodes, so that a recursion counts once.
fn add_children(table: &mut Table, tree: &CallTree<'_>, rows: &[Option<usize>]) {
    let mut sums: Vec<_> = tree.nodes.iter().map(|node| node.instructions).collect();
    let (mut children, mut pending) = (vec![Vec::new(); rows.len()], Vec::new());
    for (index, node) in tree.nodes.iter().enumerate().rev() {
        match node.parent {
            Some(parent) => {
                sums[parent] += sums[index];
                children[parent].push(index);
            }
            None => pending.push(Step::Enter(index)),
        }
    }
    let mut is_open = vec![false; rows.iter().flatten().max().map_or(0, |last| last + 1)];
    while let Some(step) = pending.pop() {
        match step {
            Step::Close(row) => is_open[row] = false,
            Step::Enter(node) => {
                if let Some(row) = rows[node].filter(|&row| !std::mem::replace(&mut is_open[row], true)) {
                    table.add_with_children(row, sums[node]);
                    pending.push(Step::Close(row));
                }
                pending.extend(children[node].iter().copied().map(Step::Enter));
            }
        }
    }
}

/// Of a walk through a call tree, which may be too deep for recursion.
enum Step {
    Enter(usize),
    Close(usize),
}

fn mode(machine: &Machine, image: Option<ImageId>) -> CpuMode {
    match image.map(|image| machine.image(image)) {
        Some(image) if image.is_guest() => CpuMode::GuestKernel,
        Some(image) if image.is_kernel() => CpuMode::Kernel,
        _ => CpuMode::User,
    }
}

fn whole(machine: &Machine, function: &profile::Function<'_>) -> Location {
    let (image, start, mode) = (function.image, function.offset, mode(machine, function.image));
    let mut maps = machine.maps().iter().filter(|map| Some(map.image) == image);
    let at_run_time =
        || maps.find_map(|map| Some(map.start.plus(start.since(map.offset))).filter(|&at| map.contains(at)));
    Location {
        image,
        mode,
        address: Address::NONE,
        shown_address: (mode != CpuMode::User)
            .then(at_run_time)
            .flatten()
            .map_or(start.0, |address| address.0),
        function: function.name.map_or(Function::Unknown, |name| Function::Named {
            name: name.into(),
            is_inlined: false,
            start,
        }),
        is_loop: false,
        line: String::new(),
        source_file: String::new(),
    }
}
