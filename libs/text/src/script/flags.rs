//! The `flags` column.

use rperf::flow::BranchFlags as Flags;

use crate::text::Text;

const WIDTH: usize = 21;

/// By the flags that stand beside [`Flags::BRANCH`].
const NAMES: [(Flags, &str); 13] = [
    (Flags::empty(), "jmp"),
    (Flags::CONDITIONAL, "jcc"),
    (Flags::CALL, "call"),
    (Flags::RETURN, "return"),
    (Flags::CALL.union(Flags::INTERRUPT), "int"),
    (Flags::RETURN.union(Flags::INTERRUPT), "iret"),
    (Flags::CALL.union(Flags::SYSCALL), "syscall"),
    (Flags::RETURN.union(Flags::SYSCALL), "sysret"),
    (Flags::ASYNC, "async"),
    (Flags::CALL.union(Flags::ASYNC).union(Flags::INTERRUPT), "hw int"),
    (Flags::TX_ABORT, "tx abrt"),
    (Flags::CALL.union(Flags::VM_ENTRY), "vmentry"),
    (Flags::CALL.union(Flags::VM_EXIT), "vmexit"),
];

/// One for each bit, for a combination that has no name.
const LETTERS: &[u8] = b"bcrosyiABExghDtm";

/// The kinds of branch that magic-trace accepts after `tr end`.
const OLD_ENDS: [&str; 6] = ["async", "call", "return", "syscall", "sysret", "iret"];

pub fn write(text: &mut Text, flags: Flags) {
    let start = text.put("  ").len();
    let (edge, name) = (edge(flags), name(flags));
    text.put(edge).put(name.unwrap_or_default()).put(outcome(flags));
    if flags.intersects(Flags::STATE) {
        // perf's manual promises letters such as `(x)`, but 7.3 prints the brackets alone.
        text.right("()", WIDTH.saturating_sub(name.unwrap_or(edge).len() + outcome(flags).len()));
    } else if text.len() == start {
        letters(text, flags);
    }
    text.pad_from(start, WIDTH).put(" ");
}

/// For `--old-flags`: a trace start or end names only some kinds of branch, and a transaction is `(x)`.
pub fn write_old(text: &mut Text, flags: Flags) {
    let start = text.put("  ").len();
    let name = name(flags);
    match (flags.contains(Flags::TRACE_BEGIN), flags.contains(Flags::TRACE_END), name) {
        (true, true, _) => text.put("tr strt tr end"),
        (true, false, _) => text.put("tr strt"),
        (false, true, Some(name)) if OLD_ENDS.contains(&name) => text.put(edge(flags)).put(name),
        (false, true, _) => text.put("tr end"),
        (false, false, Some(name)) => text.put(name),
        (false, false, None) => letters(text, flags - Flags::STATE),
    };
    if flags.contains(Flags::IN_TX) {
        text.pad_from(start, WIDTH - " (x)".len()).put(" (x)");
    }
    text.pad_from(start, WIDTH).put(" ");
}

/// For JSON: the words of [`write()`] with single spaces, and the letters that belong in its brackets.
pub fn words(text: &mut Text, flags: Flags) -> &mut Text {
    let (mut state, mut unnamed) = (Text::default(), Text::default());
    if flags.intersects(Flags::STATE) {
        letters(state.put("("), flags & Flags::STATE).put(")");
    }
    let name = match (edge(flags), name(flags)) {
        ("", None) => &**letters(&mut unnamed, flags - Flags::STATE),
        (_, name) => name.unwrap_or_default().as_bytes(),
    };
    let words = [edge(flags).trim_end().as_bytes(), name, outcome(flags).as_bytes(), &state];
    text.put(words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(&b' '))
}

fn outcome(flags: Flags) -> &'static str {
    match (flags.contains(Flags::MISPREDICTED), flags.contains(Flags::NOT_TAKEN)) {
        (false, false) => "",
        (true, false) => "/miss/",
        (false, true) => "/not_taken/",
        (true, true) => "/miss,not_taken/",
    }
}

fn edge(flags: Flags) -> &'static str {
    match (flags.contains(Flags::TRACE_BEGIN), flags.contains(Flags::TRACE_END)) {
        (true, _) => "tr strt ",
        (false, true) => "tr end  ",
        (false, false) => "",
    }
}

fn name(flags: Flags) -> Option<&'static str> {
    let kind =
        flags - Flags::TRACE_BEGIN - Flags::TRACE_END - Flags::STATE - Flags::MISPREDICTED - Flags::NOT_TAKEN;
    NAMES.iter().find(|(named, _)| *named | Flags::BRANCH == kind).map(|&(_, name)| name)
}

fn letters(text: &mut Text, flags: Flags) -> &mut Text {
    for (_, &letter) in LETTERS.iter().enumerate().filter(|(bit, _)| flags.bits() >> bit & 1 == 1) {
        text.put([letter]);
    }
    text
}
