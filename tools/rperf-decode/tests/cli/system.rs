//! Recordings with the code of a kernel, a module or a JIT compiler.

use std::fs;
use std::path::Path;

use crate::{build, command_in, fixtures, printed, run};

#[test]
fn a_fixture_decodes_as_its_recording_does() {
    for (name, input) in [
        ("kernel-and-module", "--symfs root"),
        ("kcore", "-i kcore.data --symfs root"),
        ("text-poke", "--symfs root"),
        ("trampoline", "--symfs root --kallsyms symbols"),
        ("jit-code-replaced", "--symfs root"),
    ] {
        let folder =
            build(&fs::read_to_string(fixtures().join(format!("scenarios/system/{name}.scenario"))).unwrap());
        let script = |input| {
            printed(&mut command_in(
                folder.path(),
                &format!("script {input} --itrace=i1ie -F ip,sym,dso,insn"),
            ))
        };
        let original = script(input);
        assert_eq!(run(&mut command_in(folder.path(), &format!("bundle {input} -o fixture"))).status, 0);
        fs::remove_dir_all(folder.path().join("root")).unwrap();
        assert!(original.contains("insn:"));
        assert_eq!(script("-i fixture"), original, "{name}");
    }
}

#[test]
fn a_perf_map_names_samples_in_anonymous_memory() {
    let folder = build(
        "[events]
         500 mmap //anon at=0x5000 size=0x1000
         1000 sample 0x5000
         1001 sample 0x502f
         1002 sample 0x5030
         [intel-pt]
         psb; tsc 1000; psbend",
    );
    fs::create_dir_all(folder.path().join("root/tmp")).unwrap();
    fs::write(folder.path().join("root/tmp/perf-100.map"), "5000 20 Lfib;::run\n5020 10 JS:*add (a.js:3)\n")
        .unwrap();
    let expected = [
        "5000 Lfib;::run+0x0 (/tmp/perf-100.map)",
        "502f JS:*add (a.js:3)+0xf (/tmp/perf-100.map)",
        "5030 [unknown] (/tmp/perf-100.map)",
    ];
    assert_eq!(samples(folder.path(), ""), expected);
}

#[test]
fn guestkallsyms_names_samples_in_a_guest_and_no_others() {
    let folder = build(
        "[recording]
         kernel
         [image /vmlinux kernel at=0xffffffffa5e00000]
         _text: nop 8; nop 9
         [events]
         1000 sample _text+9
         1001 sample _text+1 guest
         1002 sample _text+9 guest
         [intel-pt]
         psb; tsc 1000; psbend",
    );
    let list = "ffffffffa5e00000 T _text\nffffffffa5e00008 T in_guest\nffffffffa5e00100 T _etext\n";
    fs::write(folder.path().join("guest-symbols"), list).unwrap();
    let expected = [
        "ffffffffa5e00009 _text+0x9 ([kernel.kallsyms])",
        "ffffffffa5e00001 _text+0x1 ([guest.kernel.kallsyms])",
        "ffffffffa5e00009 in_guest+0x1 ([guest.kernel.kallsyms])",
    ];
    assert_eq!(samples(folder.path(), "--guestkallsyms guest-symbols"), expected);
    assert_eq!(samples(folder.path(), ""), expected[..1]);
}

fn samples(folder: &Path, options: &str) -> Vec<String> {
    let arguments = format!("script --no-itrace --symfs root -F ip,sym,symoff,dso {options}");
    printed(&mut command_in(folder, &arguments)).lines().map(|line| line.trim().to_owned()).collect()
}
