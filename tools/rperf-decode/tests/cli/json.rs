//! `script --json`. The values follow from the scenario, as those of perf's text do.

use serde_json::{Value, json};

use crate::{assert_holds, build, command_in, demo, printed, run};

const SCENARIO: &str = "
[image /bin/app]
main:   call outer
.back:  jmp rax
outer:  nop
.hit:   ret

[events]
1500 sample outer.hit main.back 0x9000 branches=main/outer

[intel-pt]
psb; tsc 1000; cbr 20; psbend
mode.exec 64; pge main
tnt T
tip 0x7000; tnt T
";

fn parsed(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn objects(scenario: &str, options: &str) -> Vec<Value> {
    let run = run(&mut command_in(build(scenario).path(), &format!("script --symfs root --json {options}")));
    assert_eq!(run.status, 0, "{}", run.stderr);
    parsed(&run.stdout)
}

#[test]
fn branches_and_errors_have_their_fields() {
    let all = objects(SCENARIO, "--itrace=be");
    assert_eq!(
        all[..2],
        [
            json!({"type": "sample", "comm": "app", "pid": 100, "tid": 100, "cpu": 0, "time": 1000, "period": 1,
                "event": "branches:u", "flags": "tr strt jmp", "ip": null, "sym": null, "symoff": null, "dso": null,
                "addr": "0x1000", "addr_sym": "main", "addr_symoff": 0, "addr_dso": "/bin/app"}),
            json!({"type": "sample", "comm": "app", "pid": 100, "tid": 100, "cpu": 0, "time": 1000, "period": 1,
                "event": "branches:u", "flags": "call", "ip": "0x1000", "sym": "main", "symoff": 0, "dso": "/bin/app",
                "addr": "0x1007", "addr_sym": "outer", "addr_symoff": 0, "addr_dso": "/bin/app"}),
        ]
    );
    let error = json!({"type": "error", "pid": 100, "tid": 100, "cpu": 0, "time": 1004, "ip": "0x7000", "code": 5,
        "message": "Failed to get instruction"});
    assert!(all.contains(&error), "{all:?}");
}

#[test]
fn an_instruction_has_the_target_of_its_branch() {
    let traced =
        |options| objects(SCENARIO, options).into_iter().filter(|it| it["event"] == "instructions:u");
    for options in ["--itrace=i1i", "--itrace=i1ib", "--itrace=i1i -F +insn"] {
        let targets: Vec<_> = traced(options).take(3).map(|it| it.get("addr").cloned()).collect();
        assert_eq!(targets, [json!("0x1007"), json!(null), json!("0x1005")].map(Some), "{options}");
    }
    assert_eq!(traced("--itrace=i1i -F -addr").next().unwrap().get("addr"), None);
}

#[test]
fn what_a_bare_trace_does_not_tell_is_null() {
    let folder = tempfile::tempdir().unwrap();
    // PSB, PSBEND, MODE.Exec, TIP.PGE at 0x7000 and a TNT.
    let packets = [&[2, 0x82].repeat(8)[..], &[2, 0x23, 0x99, 1, 0x71, 0, 0x70, 0, 0, 0, 0, 6]].concat();
    std::fs::write(folder.path().join("trace"), packets).unwrap();
    let all = parsed(
        &run(&mut command_in(folder.path(), "script --raw intel-pt -i trace --json --itrace=be")).stdout,
    );
    assert_eq!(all[0]["addr"], "0x7000");
    assert_eq!(["comm", "pid", "tid", "ip"].map(|key| all[0].get(key)), [Some(&Value::Null); 4]);
    let error = json!({"type": "error", "pid": null, "tid": null, "cpu": null, "time": null, "ip": "0x7000",
        "code": 5, "message": "Failed to get instruction"});
    assert_eq!(all.last(), Some(&error));
}

#[test]
fn stacks_are_arrays() {
    let frames = json!([{"ip": "0x1008", "sym": "outer"}, {"ip": "0x1005", "sym": "main"}, {"ip": "0x9000", "sym": null}]);
    let own = &objects(SCENARIO, "--no-itrace -F ip,sym,brstacksym")[0];
    assert_eq!((&own["sym"], &own["callchain"]), (&json!("outer"), &frames));
    assert_eq!([&own["brstack"][0]["from"], &own["brstack"][0]["to_sym"]], ["0x1000", "outer"]);
    assert_eq!(
        objects(SCENARIO, "--itrace=i3igl -F ip,brstack,insn,insnlen,disasm")[0],
        json!({"type": "sample", "ip": "0x1008", "insnlen": 1, "insn": "c3", "disasm": "retq",
            "callchain": [{"ip": "0x1008"}, {"ip": "0x1005"}],
            "brstack": [{"from": "0x1000", "to": "0x1007"}, {"from": null, "to": "0x1000"}]})
    );
}

#[test]
fn there_is_one_object_for_each_line_of_text() {
    for options in
        ["", "--itrace=bi1ie", "--call-ret-trace", "--itrace=b --time 1.000002,1.000015", "--tid 7"]
    {
        let text = printed(&mut demo(&format!("script --symfs root {options}")));
        let all = parsed(&printed(&mut demo(&format!("script --symfs root --json {options}"))));
        assert_eq!(all.len(), text.lines().count(), "{options}");
    }
    let all = parsed(&printed(&mut demo("script --symfs root --json --call-trace")));
    assert_eq!(all[1]["synth"], "cbr: 30 freq: 3000 MHz (150%)");
    let calls: Vec<_> =
        all[2..5].iter().map(|call| json!([call["callindent"], call["depth"], call["flags"]])).collect();
    assert_eq!(
        calls,
        [json!(["greet", 1, "call"]), json!(["strlen", 2, "call"]), json!(["write", 2, "call"])]
    );
}

#[test]
fn odd_names_stay_inside_their_strings() {
    let folder = build(&SCENARIO.replace("outer", "o123456").replace("[events]", "[events]\n5 comm c123456"));
    for (file, name) in [("root/bin/app", b"o123456"), ("perf.data", b"c123456")] {
        let mut bytes = std::fs::read(folder.path().join(file)).unwrap();
        let at = bytes.windows(7).position(|window| window == name).unwrap();
        bytes[at..at + 7].copy_from_slice(b"\"\\\n\x1b\xc3\xa9\xff");
        std::fs::write(folder.path().join(file), bytes).unwrap();
    }
    let all = parsed(&printed(&mut command_in(folder.path(), "script --symfs root --json --no-itrace")));
    assert_eq!([&all[0]["comm"], &all[0]["sym"]], ["\"\\\\n\\u{1b}é\u{fffd}"; 2]);
}

#[test]
fn what_has_no_json_form_is_refused() {
    for (option, name) in [("-F +brstackinsn", "brstackinsn"), ("--show-mmap-events", "--show-mmap-events")] {
        let run = run(&mut demo(&format!("script --json {option}")));
        assert_eq!(run.status, 2);
        assert_holds(&run.stderr, &["--json", name]);
    }
}
