//! Call stacks as flame graph tools read them: the frames from the root on, with semicolons between, and a weight.

use std::borrow::Cow;
use std::io::Write;

use rperf::machine::Machine;
use rperf::profile::CallTree;
use rperf_text::Text;
use rustc_hash::FxHashMap;

use super::Error;

/// A deeper stack keeps its oldest functions and the one that ran. Else the text of a recursion grows as its square.
const MOST_FUNCTIONS: usize = 1024;

/// What a stack weighs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weight {
    /// The instructions that ran
    Instructions,
    /// Nanoseconds, without those in which the thread was not traced
    Time,
}

/// One line. Threads and functions with the same names share it.
#[derive(Clone, Copy, Default)]
struct Stack {
    parent: usize,
    /// An index into the sorted names.
    name: usize,
    /// With that of the thread.
    names: usize,
    weight: u64,
}

pub fn write(
    machine: &Machine,
    tree: &CallTree<'_>,
    weight: Weight,
    out: &mut impl Write,
) -> Result<(), Error> {
    let threads = tree.threads.iter().map(|thread| {
        thread
            .name
            .filter(|name| !name.is_empty())
            .unwrap_or("[unknown]")
            .replace(char::is_whitespace, "_")
            .into()
    });
    let functions = tree.functions.iter().map(|&function| function.label(machine));
    let given: Vec<_> = threads.chain(functions).map(frame).collect();
    let mut names: Vec<_> = given.iter().collect();
    names.sort_unstable();
    names.dedup();
    let ranks: Vec<_> = given.iter().map(|name| names.partition_point(|&other| other < name)).collect();

    let stacks = merge(tree, weight, ranks.split_at(tree.threads.len()));
    if stacks.iter().all(|stack| stack.weight == 0) {
        return Err(Error::Lacks(
            "its clock did not advance while code ran; use --weight instructions".to_owned(),
        ));
    }
    let mut children: Vec<_> =
        (1..stacks.len()).map(|index| (stacks[index].parent, stacks[index].name, index)).collect();
    children.sort_unstable();
    let children_of = |parent| {
        let rest = &children[children.partition_point(|child| child.0 < parent)..];
        rest.iter().take_while(move |child| child.0 == parent)
    };
    let (mut line, mut open) = (Text::default(), vec![(children_of(0), 0)]);
    while let Some((siblings, length)) = open.last_mut() {
        let Some(&(_, name, index)) = siblings.next() else {
            open.pop();
            continue;
        };
        line.truncate(*length);
        let length = line.put(&**names[name]).len();
        if stacks[index].weight > 0 {
            out.write_all(line.put(" ").unsigned(stacks[index].weight, 0).put("\n"))?;
            line.truncate(length);
        }
        open.push((children_of(index), line.put(";").len()));
    }
    Ok(())
}

/// The first stack is the parent of those of the threads.
fn merge(tree: &CallTree<'_>, weight: Weight, (threads, functions): (&[usize], &[usize])) -> Vec<Stack> {
    let (mut stacks, mut indexes) = (vec![Stack::default()], FxHashMap::default());
    let mut add = |parent: usize, name, weight| {
        let parent = if stacks[parent].names > MOST_FUNCTIONS { stacks[parent].parent } else { parent };
        let index = *indexes.entry((parent, name)).or_insert_with(|| {
            stacks.push(Stack { parent, name, names: stacks[parent].names + 1, weight: 0 });
            stacks.len() - 1
        });
        stacks[index].weight = stacks[index].weight.saturating_add(weight);
        index
    };
    let roots: Vec<_> = threads.iter().map(|&name| add(0, name, 0)).collect();
    let mut of_node = Vec::with_capacity(tree.nodes.len());
    for node in &tree.nodes {
        let parent = node.parent.map_or(roots[node.thread], |parent| of_node[parent]);
        let weight = if weight == Weight::Time { node.nanoseconds } else { node.instructions };
        of_node.push(add(parent, functions[node.function], weight));
    }
    stacks
}

/// A semicolon would part two frames, and a last word that is a number would be read as a weight.
fn frame(name: Cow<'_, str>) -> Cow<'_, str> {
    let is_number = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let name = if name.contains(';') { name.replace(';', ":").into() } else { name };
    match name.rsplit_once(char::is_whitespace) {
        Some((_, last)) if is_number(last) => name.replace(char::is_whitespace, "_").into(),
        _ => name,
    }
}
