//! The fields `srcline` and `srccode`, from the DWARF that the C++ compiler writes.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::{assert_holds, build, command_in, printed, run};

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
    tool(&folder, "c++", &options);
    folder
}

fn tool(folder: &TempDir, name: &str, options: &str) {
    let status = Command::new(name).args(options.split(' ')).current_dir(folder.path()).status();
    assert!(status.as_ref().is_ok_and(|status| status.success()), "{name} {options}: {status:?}");
}

fn lines(folder: &TempDir, fields: &str) -> Vec<String> {
    let text = printed(&mut command_in(
        folder.path(),
        &format!("script --no-itrace --symfs root --image outer -F {fields}"),
    ));
    text.trim().lines().map(|line| line.trim().to_owned()).collect()
}

#[track_caller]
fn assert_frames(folder: &TempDir, storage: &str) {
    let expected =
        ["500040 inner", "outer.cpp:2 (inlined)", "500040 outer", "outer.cpp:5", "1000 main", "app[1000]"];
    assert_eq!(lines(folder, "ip,sym,srcline"), expected, "{storage}");
    assert_eq!(lines(folder, "ip,sym,srcline --no-inline")[..2], ["500040 outer", "outer.cpp:2"]);
}

#[test]
fn each_frame_has_its_line_however_the_debug_information_is_stored() {
    for options in
        ["-g", "-gdwarf-4", "-g -gz=zlib", "-g -Wl,--compress-debug-sections=zstd", "-g -gsplit-dwarf"]
    {
        assert_frames(&compiled("1500 sample 0x500040 main", options), options);
    }
}

#[test]
fn a_package_takes_the_place_of_the_split_units() {
    // The dwp of binutils 2.40 crashes on DWARF 5.
    let folder = compiled("1500 sample 0x500040 main", "-gdwarf-4 -gsplit-dwarf");
    tool(&folder, "dwp", "-e outer -o root/outer.dwp");
    let files = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let units = files.filter(|path| path.extension().is_some_and(|extension| extension == "dwo"));
    assert_eq!(units.map(|path| fs::remove_file(path).unwrap()).count(), 1);
    assert_frames(&folder, "dwp");
}

#[test]
fn a_missing_split_unit_is_named() {
    let folder = compiled("1500 sample 0x500040 main", "-g -gsplit-dwarf");
    let mut files = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
    fs::remove_file(files.find(|path| path.extension().is_some_and(|it| it == "dwo")).unwrap()).unwrap();
    let run = run(&mut command_in(folder.path(), "script --no-itrace --symfs root --image outer -F ip,sym"));
    assert_holds(&run.stderr, &["inlined functions are not shown", ".dwo is missing"]);
}

#[test]
fn a_function_that_the_linker_dropped_hides_no_code() {
    let dropped = "[[gnu::always_inline]] inline void wide() { asm volatile(\".fill 0x8000\"); } void dropped() { wide(); }";
    for (version, source) in [(4, format!("{dropped} {SOURCE}")), (5, format!("{SOURCE}\n{dropped}"))] {
        let folder = build("[events]\n1500 sample 0x4040 0x4140\n[intel-pt]\npsb; tsc 1000; psbend");
        fs::write(folder.path().join("outer.cpp"), source).unwrap();
        let linking = "-static -nostdlib -Wl,--gc-sections,-Ttext=0x4000,-Ttext-segment=0x2000,-e,outer";
        tool(
            &folder,
            "c++",
            &format!("-gdwarf-{version} -O1 -ffunction-sections {linking} outer.cpp -o outer"),
        );
        let expected =
            ["4040 inner", "outer.cpp:2 (inlined)", "4040 outer", "outer.cpp:5", "4140 outer", "outer.cpp:6"];
        assert_eq!(lines(&folder, "ip,sym,srcline"), expected);
    }
}

/// What `dwz -m` makes of a function that was inlined: its name is at offset 0 of another file's strings.
const SHARING: &str = r#"
    .globl outer; .type outer, @function
    outer: .fill 256; .size outer, 256
    .section .debug_abbrev
    .uleb128 1, 0x11, 1, 0x11, 1, 0x12, 0xb, 0, 0               /* unit: start, length */
    .uleb128 2, 0x2e, 1, 0x11, 1, 0x12, 0xb, 0, 0               /* function: the same */
    .uleb128 3, 0x1d, 0, 0x11, 1, 0x12, 0xb, 3, FORM, 0, 0, 0   /* inlined function: also a name */
    .section .debug_info
    .long 2f - 1f
    1: .short 5; .byte 1, 8; .long 0
    .byte 1; .quad outer; .byte 255
    .byte 2; .quad outer; .byte 255
    .byte 3; .quad outer; .byte 255; .long 0
    .byte 0, 0
    2:
"#;

#[test]
fn the_file_that_dwz_shares_is_found_from_the_binary_in_both_forms() {
    let (id, other_id) = ("ab".repeat(20), "cd".repeat(20));
    let supplement = |flag, name| {
        format!(".section .debug_sup; .short 5; .byte {flag}; .asciz \"{name}\"; .byte 20; .fill 20, 1, 0xab")
    };
    let gnu_link = ".section .gnu_debugaltlink; .asciz \"../common\"; .fill 20, 1, 0xab";
    for (form, link, own, build_id, name) in [
        ("0x1f21", gnu_link, "", &*format!("0x{id}"), "inner"),
        ("0x1f21", gnu_link, "", &format!("0x{other_id}"), "??"),
        ("0x1d", &supplement(0, "../common"), &supplement(1, ""), "none", "inner"),
    ] {
        let folder = build("[events]\n1500 sample 0x500040 0x500040\n[intel-pt]\npsb; tsc 1000; psbend");
        let assemble = |text: String, options: String| {
            fs::write(folder.path().join("source.s"), text).unwrap();
            tool(&folder, "c++", &format!("-static -nostdlib source.s {options}"));
        };
        let strings = format!(".section .debug_str; .asciz \"inner\"\n{own}\n");
        assemble(strings, format!("-Wl,-e,0,--build-id={build_id} -o common"));
        assemble(
            SHARING.replace("FORM", form) + link + "\n",
            "-Wl,-Ttext=0x500000,-e,outer -o root/outer".into(),
        );

        let image = format!("--symfs root --image {}", folder.path().join("root/outer").display());
        assert_eq!(
            run(&mut command_in(folder.path(), &format!("bundle {image} --whole-files -o made"))).status,
            0
        );
        for input in [&image, "-i made"] {
            let run = run(&mut command_in(folder.path(), &format!("script --no-itrace -F ip,sym {input}")));
            assert_eq!(run.stderr.contains("../common is missing"), name == "??");
            assert_holds(&run.stdout, &[&format!("500040 {name} (inlined)\n"), "500040 outer\n"]);
        }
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

#[test]
fn annotate_puts_samples_beside_their_source() {
    let folder = compiled("1500 sample 0x500000 period=3\n1600 sample 0x500100 period=1", "-g");
    let text =
        printed(&mut command_in(folder.path(), "annotate --no-itrace --symfs root --image outer outer"));
    assert_holds(&text, &["outer in outer: 2 samples, 100.00% of 'cycles:u'"]);
    assert_holds(&text, &[": outer.cpp:6 asm volatile(\".fill 256\");\n 25.00 1 : 500100: "]);
    assert_holds(&text, &["75.00 1 : 500000: ", "0.00 0 : 500002: "]);
}
