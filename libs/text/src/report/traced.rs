//! The tables of a trace: every instruction, and every call.

use rperf::Recording;
use rperf::flow::{Address, Totals};
use rperf::machine::{CpuMode, ImageId, Machine};
use rperf::profile::{self, BranchCount, CallTree, CodeLocation, NamedThread};
use rustc_hash::FxHashMap;

use super::graph::Stacks;
use super::location::{Frame, Function, Location};
use super::options::{Options, SortKey};
use super::table::{Origin, Rules, Table, Tables, Weight};

/// Whether the library's sums tell all that the options ask. They know no times or CPUs, and their stacks have whole
/// functions. Else the trace is stepped through, with a sample for each instruction.
pub fn can_count(Rules { options, filter, .. }: Rules<'_>) -> bool {
    let splits_functions =
        options.shows_lines() || options.sorts_by(&[SortKey::Srcfile]) || filter.has_addresses();
    let splits_threads = options.sorts_by(&[SortKey::Cpu, SortKey::Time])
        || options.filter.time.is_some()
        || !options.filter.cpu.is_empty();
    !(splits_threads || (splits_functions && needs_stacks(options)))
}

pub fn needs_stacks(options: &Options) -> bool {
    options.children == Some(true) || options.graph(false).is_some()
}

/// The two, still empty.
pub fn tables(options: &Options) -> [Table; 2] {
    let instructions = Table::new("instructions", true, options.children == Some(true), options.graph(false));
    [instructions, Table::new("calls", true, false, None)]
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
    let needs_ids = options.sorts_by(&[SortKey::Pid, SortKey::Tgid])
        || !options.filter.pid.is_empty()
        || !options.filter.tid.is_empty();
    let (by_thread, totals) =
        if needs_ids { recording.counts_by_thread(pass)? } else { recording.counts_by_name(pass)? };
    for (runner, counts) in by_thread {
        let add = |table: &mut Table, CodeLocation { map, address }, count| {
            let frame = Frame {
                map: Some(map),
                address,
                is_caller: false,
                mode: mode(machine, Some(machine.map(map).image)),
            };
            let row = table.row(rules, comm(&runner), origin(&runner), &Location::at(rules, frame, false));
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
        add_tree(instructions, rules, &recording.call_tree(pass, false)?.0);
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
            Stacks::link(table.stacks.as_mut(), rules.machine, row, location)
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
        line: String::new(),
        source_file: String::new(),
    }
}
