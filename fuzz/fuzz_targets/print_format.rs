//! A tracepoint's `print fmt`, and its text for a sample's raw bytes.

#![no_main]

use std::sync::LazyLock;

use rperf::machine::{ImageSearch, Machine, MachineBuilder};
use rperf_fuzz::tracepoint::{parse, tracing_data};
use rperf_text::Text;
use rperf_text::script::TraceFields;

const RAW: usize = 64;
const SEEDS: [&str; 8] = [
    r#""%d [%5d|%-*d|%05u] %#llx %hho %c %.3s 100%%", REC->number, 1, 4, -2, ~3U, 0x10UL, 010, 'x', REC->comm"#,
    r#""%s%s", REC->number & 7 ? __print_flags(REC->number, "|", { 1, "S" }, { 2, "D" }) : "R", __get_str(path)"#,
    r#""%s %s", __print_symbolic(REC->pair[1] % 3, { 1, "ONE" }, { -1, ((void *)0) }), REC->pointer"#,
    r#""%p %ps %pS %pI4 %pI6c %pI6", REC->pointer, 1, 2, REC->pair, REC->comm, REC->rest"#,
    r#""%pISpc %pM %pU %*ph %*phN", REC->comm, REC->comm, REC->comm, 4, REC->rest, 2, &REC->pair"#,
    r#""%s %s %s", __print_hex(REC->comm, 4), __print_array(REC->pair, 2, sizeof(u32)), __get_bitmask(path)"#,
    r#""%lu %zd", (unsigned long long)REC->number * 2 / 3 << 1 >> 2, (s8)__get_dynamic_array_len(path) + 1"#,
    r#""%d" "\n", !(1 < 2 && 3 >= 4 || 5 != 6) ^ __builtin_expect(true == 1, 0) | __builtin_constant_p(x)"#,
];

static MACHINE: LazyLock<Machine> = LazyLock::new(|| MachineBuilder::new(ImageSearch::default()).finish());

libfuzzer_sys::fuzz_target!(init: add_seeds(), |input: &[u8]| { words(input); });

fn add_seeds() {
    for format in SEEDS {
        let input = [&[2, 0, 8, 0].repeat(RAW / 4), format.as_bytes()].concat();
        assert!(words(&input).is_some_and(|text| !text.starts_with(b"number=")), "{format} is understood");
        rperf_fuzz::seed("print_format", &input);
    }
}

fn words(input: &[u8]) -> Option<Text> {
    let ((raw, format), mut text) = (input.split_at_checked(RAW)?, Text::default());
    TraceFields::new(&parse(&tracing_data(format))?).write(&mut text, &MACHINE, raw);
    assert!(!text.iter().any(|&byte| byte.is_ascii_control() && byte != b'\t'));
    Some(text)
}
