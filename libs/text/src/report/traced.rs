//! The tables of a trace: every instruction, and every call.

use rperf::Recording;
use rperf::flow::{BranchFlags, Totals};
use rperf::machine::{CpuMode, ImageId, Machine};
use rperf::profile::{self, BranchCount, CallTree, CodeLocation, NamedThread};
use rustc_hash::FxHashMap;

use super::location::{Frame, Function, Location};
use super::options::Options;
use super::table::{Origin, Table, Weight};

/// Adds the two to `tables`.
pub fn profile(
    recording: &Recording,
    pass: &rperf::Options,
    options: &Options,
    tables: &mut Vec<Table>,
) -> Result<Totals, rperf::Error> {
    let (machine, children) = (recording.machine(), options.children == Some(true));
    let (mut instructions, mut calls) =
        (Table::new("instructions", true, children), Table::new("calls", true, false));
    let (by_thread, totals) = recording.counts_by_thread(pass)?;
    for (runner, counts) in by_thread {
        let add = |table: &mut Table, CodeLocation { map, address }, count| {
            let frame = Frame { map: Some(map), address, mode: mode(machine, Some(machine.map(map).image)) };
            let row = table.row(
                machine,
                options,
                comm(&runner),
                origin(&runner),
                &Location::at(machine, frame, options),
            );
            table.add_own(row, Weight::exactly(count));
        };
        for instruction in counts.instructions.iter().filter(|_| !children) {
            add(&mut instructions, instruction.site, instruction.count);
        }
        for branch in &counts.branches {
            if let Some(target) = called(machine, branch) {
                add(&mut calls, target, branch.count);
            }
        }
    }
    if children {
        add_tree(&mut instructions, machine, options, &recording.call_tree(pass, false)?.0);
    }
    tables.extend([instructions, calls]);
    Ok(totals)
}

fn comm<'r>(runner: &NamedThread<'r>) -> &'r str {
    runner.name.unwrap_or(":-1")
}

fn origin(runner: &NamedThread<'_>) -> Origin {
    Origin { thread: runner.thread, cpu: None }
}

fn add_tree(table: &mut Table, machine: &Machine, options: &Options, tree: &CallTree<'_>) {
    let locations: Vec<_> = tree.functions.iter().map(|function| whole(machine, function)).collect();
    let mut known = FxHashMap::default();
    let rows = tree.nodes.iter().map(|node| {
        let runner = &tree.threads[node.thread];
        let look_up = || table.row(machine, options, comm(runner), origin(runner), &locations[node.function]);
        let row = *known.entry((node.thread, node.function)).or_insert_with(look_up);
        table.add_own(row, Weight::exactly(node.instructions));
        row
    });
    let rows: Vec<_> = rows.collect();
    add_children(table, tree, &rows);
}

/// Gives each row the instructions under its outermost nodes, so that a recursion counts once.
fn add_children(table: &mut Table, tree: &CallTree<'_>, rows: &[usize]) {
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
    let mut is_open = vec![false; rows.iter().max().map_or(0, |last| last + 1)];
    while let Some(step) = pending.pop() {
        match step {
            Step::Close(row) => is_open[row] = false,
            Step::Enter(node) => {
                if !std::mem::replace(&mut is_open[rows[node]], true) {
                    table.add_with_children(rows[node], sums[node]);
                    pending.push(Step::Close(rows[node]));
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

/// The target of a call, or of a jump from another function to a function's start: a tail call, or a stub's.
fn called(machine: &Machine, branch: &BranchCount) -> Option<CodeLocation> {
    let function = |site: CodeLocation| {
        let (map, start) = (machine.map(site.map), machine.symbol(site.map, site.address)?.start);
        Some(((map.image, map.file_offset(start)), start == site.address))
    };
    let enters = |target| {
        function(target).is_some_and(|(callee, is_start)| {
            is_start && function(branch.from).is_none_or(|(caller, _)| caller != callee)
        })
    };
    branch.to.filter(|&target| branch.flags.contains(BranchFlags::CALL) || enters(target))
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
