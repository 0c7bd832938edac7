//! The fields `srcline` and `srccode`, from the DWARF that the C++ compiler writes.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::{build, command_in, printed};

const SOURCE: &str = "extern \"C\" [[gnu::always_inline]] inline void inner() {
\tasm volatile(\".fill 256\"); // \x1b[2J
}
extern \"C\" void outer() {
    inner();
    asm volatile(\".fill 256\");
}";

/// A recording of these samples, with the program `outer` compiled beside it.
fn compiled(samples: &str, options: &str) -> TempDir {
    let folder = build(&format!(
        "[image /bin/app]\nmain: nop\n[events]\n{samples}\n[intel-pt]\npsb; tsc 1000; psbend"
    ));
    fs::write(folder.path().join("outer.cpp"), SOURCE).unwrap();
    let options = format!("{options} -O1 -static -nostdlib -Wl,-Ttext=0x500000,-e,outer outer.cpp -o outer");
    assert!(
        Command::new("c++").args(options.split(' ')).current_dir(folder.path()).status().unwrap().success()
    );
    folder
}

fn lines(folder: &TempDir, fields: &str) -> Vec<String> {
    let text = printed(&mut command_in(
        folder.path(),
        &format!("script --no-itrace --symfs root --image outer -F {fields}"),
    ));
    text.trim().lines().map(|line| line.trim().to_owned()).collect()
}

#[test]
fn each_frame_has_its_line_however_the_debug_information_is_stored() {
    for options in ["-g", "-gdwarf-4", "-g -gz=zlib", "-g -gsplit-dwarf"] {
        let folder = compiled("1500 sample 0x500040 main", options);
        let expected = [
            "500040 inner",
            "outer.cpp:2 (inlined)",
            "500040 outer",
            "outer.cpp:5",
            "1000 main",
            "app[1000]",
        ];
        assert_eq!(lines(&folder, "ip,sym,srcline"), expected, "{options}");
        assert_eq!(lines(&folder, "ip,sym,srcline --no-inline")[..2], ["500040 outer", "outer.cpp:2"]);
    }
}

#[test]
fn code_is_shown_when_a_thread_comes_to_another_line() {
    let samples = "1 sample 0x500040\n2 sample 0x500041\n3 sample 0x500042 thread=100/101\n4 sample 0x500140\n5 sample main";
    let (first, second) = (
        "|2        \tasm volatile(\".fill 256\"); // \\u{1b}[2J",
        "|6            asm volatile(\".fill 256\");",
    );
    let expected = ["500040", first, "500041", "500042", first, "500140", second, "1000"];
    assert_eq!(lines(&compiled(samples, "-g"), "ip,srccode"), expected);
}
