//! Fixtures of recordings with the code of a kernel, a module or a JIT compiler.

use std::fs;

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
