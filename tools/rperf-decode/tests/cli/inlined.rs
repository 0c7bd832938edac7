//! Inlined functions in callchains, from the DWARF that the C++ compiler writes.

use std::fs;
use std::process::Command;

use crate::{build, command_in, printed};

const SOURCE: &str = r#"
    namespace deep {
    [[gnu::always_inline]] inline void inner(int) { asm volatile(".fill 256"); }
    }
    extern "C" [[gnu::always_inline]] inline void middle() { deep::inner(0); asm volatile(".fill 8"); }
    extern "C" void outer() { middle(); asm volatile(".fill 8"); }
"#;

#[test]
fn inlined_functions_come_before_the_one_that_holds_them() {
    let folder = build(
        "[image /bin/app]
         main: syscall
         [events]
         1500 sample 0x500040 main
         [intel-pt]
         psb; tsc 1000; psbend; pge main; pgd",
    );
    fs::write(folder.path().join("outer.cpp"), SOURCE).unwrap();
    let options = "-g -O1 -static -nostdlib -Wl,-Ttext=0x500000,-e,outer outer.cpp -o outer".split(' ');
    assert!(Command::new("c++").args(options).current_dir(folder.path()).status().unwrap().success());

    let frames = |option| {
        let arguments =
            format!("script --no-itrace --symfs root --image outer -F ip,sym,symoff,dso {option}");
        let text = printed(&mut command_in(folder.path(), &arguments));
        text.trim().lines().map(|line| line.trim().to_owned()).collect::<Vec<_>>()
    };
    let expected = [
        "500040 deep::inner(int)+0x40 (inlined)",
        "500040 middle+0x40 (inlined)",
        "500040 outer+0x40 (outer)",
        "1000 main+0x0 (/bin/app)",
    ];
    assert_eq!(frames(""), expected);
    assert_eq!(frames("--no-inline"), expected[2..]);
    for (option, chain) in [("--inline", "deep::inner(int) (inlined);middle (inlined);"), ("--no-inline", "")]
    {
        let arguments =
            format!("report --no-itrace --symfs root --image outer -q --no-children -g folded {option}");
        let text = printed(&mut command_in(folder.path(), &arguments));
        assert_eq!(text.lines().nth(1).unwrap(), format!("100.00% {chain}outer;main"));
    }

    let late = build("[events]\n1500 sample 0x500040\n[intel-pt]\npsb; tsc 1000; psbend");
    fs::copy(folder.path().join("outer"), late.path().join("outer")).unwrap();
    let text = printed(&mut command_in(late.path(), "script --itrace=G --image outer -F ip,sym"));
    assert_eq!(text.trim(), "500040 outer", "a callchain from G starts with the sample's own symbol");
}
