//! Scenario files: what they build, and how mistakes in them are reported.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSection, ObjectSymbol};
use rperf_fixture::Scenario;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures");

/// The contents of all files under `folder`, by their paths in it.
fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut all = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = PathBuf::from(entry.file_name());
        if entry.path().is_dir() {
            all.extend(files(&entry.path()).into_iter().map(|(path, bytes)| (name.join(path), bytes)));
        } else {
            all.insert(name, fs::read(entry.path()).unwrap());
        }
    }
    all
}

fn build(text: &str) -> BTreeMap<PathBuf, Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    Scenario::parse("test", text).unwrap().build(folder.path()).unwrap();
    files(folder.path())
}

fn demo_text() -> String {
    fs::read_to_string(format!("{FIXTURES}/scenarios/intel-pt/demo.scenario")).unwrap()
}

#[test]
fn the_committed_demo_is_what_its_scenario_builds() {
    let rebuild =
        "cargo run -p rperf-fixture -- build fixtures/scenarios/intel-pt/demo.scenario -o fixtures/demo";
    assert!(files(&Path::new(FIXTURES).join("demo")) == build(&demo_text()), "run: {rebuild}");
}

#[test]
fn every_scenario_builds_a_readable_recording() {
    let scenarios = Path::new(FIXTURES).join("scenarios");
    for name in files(&scenarios).keys() {
        let folder = tempfile::tempdir().unwrap();
        Scenario::load(scenarios.join(name)).unwrap().build(folder.path()).unwrap();
        let recording = rperf_perf_data::PerfData::open(folder.path().join("perf.data")).unwrap();
        assert!(
            recording.records().all(|record| record.is_ok_and(|record| record.parse().is_ok())),
            "{name:?}"
        );
    }
}

#[test]
fn another_spelling_builds_the_same() {
    let text = demo_text().replace(' ', " \t ").replace('\n', "  \r\n\r\n");
    let text = ["image", "intel-pt", "cyc", "call", "tnt", "0x"]
        .iter()
        .fold(text, |text, keyword| text.replace(keyword, &keyword.to_uppercase()));
    assert!(build(&format!("\u{feff}{text}")) == build(&demo_text()));
}

#[test]
fn an_image_is_elf_with_code_symbols_and_build_id() {
    let id = "0102030405060708090a0b0c0d0e0f1011121314";
    for bits in [32, 64] {
        let code = "main: call leaf\n.spin: jne short .spin\nleaf: times 2 nop 2; ret";
        let built = build(&format!("[image /a at=0x4000 bits={bits} build-id={id}]\n{code}"));
        let elf = object::File::parse(&built[Path::new("root/a")][..]).unwrap();
        let text = elf.section_by_name(".text").unwrap();
        assert_eq!((elf.is_64(), text.address()), (bits == 64, 0x4000));
        assert_eq!(text.data().unwrap(), b"\xe8\x02\0\0\0\x75\xfe\x66\x90\xc3\x66\x90\xc3");
        let symbols: Vec<_> = elf.symbols().map(|it| (it.name().unwrap(), it.address(), it.size())).collect();
        assert_eq!(symbols, [("main", 0x4000, 7), ("leaf", 0x4007, 6)]);
        assert_eq!(elf.build_id().unwrap().unwrap(), (1..=20).collect::<Vec<u8>>());
    }
}

#[test]
fn mistakes_name_their_line_and_cause() {
    for (text, message) in [
        ("nop", "1: this line is in no [section]"),
        ("\n[code]", "2: unknown section \"code\""),
        ("[recording]\nfast", "2: unknown setting \"fast\""),
        ("[recording]\npipe no | maybe", "2: \"maybe\" is not one of yes, no"),
        ("[image /../a]", "1: \"/../a\" is not a plain absolute path"),
        ("[image /a]\nmov rax, 1", "2: unknown instruction \"mov\""),
        ("[image /a]\nret 8", "2: unexpected \"8\""),
        ("[image /a]\nf: jmp .x\nret", "2: unknown label \"f.x\""),
        ("[image /a]\nf:\nf:", "3: label \"f\" is defined twice"),
        ("[image /a]\njmp short 0x1082", "2: 0x1082 is out of this branch's reach"),
        ("[image /a]\norg 0xffffffffffffffff", "2: the image is larger than 16777216 bytes"),
        ("[intel-pt]\ntnt TTTTTTT", "2: this packet holds 1 to 6 of the letters T and N"),
        ("[intel-pt]\nmtc 256", "2: 256 is too large"),
        ("[intel-pt]\nbytes 123", "2: \"123\" is not pairs of hexadecimal digits"),
        ("[intel-pt]\npsb; cut 17", "2: the buffer has only 16 bytes"),
        ("[intel-pt]\n[intel-pt]", "2: a recording has one trace for each CPU, or one per-thread trace"),
        ("[intel-pt]\n[intel-bts cpu=1]", "2: all traces of a recording have one format"),
        ("[image /a isa=t32]\nret", "2: unknown T32 instruction \"ret\""),
        ("[image /a isa=a64]\nb 0x1002", "2: 0x1002 is out of this branch's reach"),
        ("[coresight]\natoms ET", "2: \"T\" is not one of E, N"),
        ("[events]\nsoon exit", "2: \"soon\" is not a number"),
        ("$ script\nline\n! status 1", "3: a `!` line must come before the output"),
    ] {
        assert_eq!(Scenario::parse("test", text).unwrap_err().to_string(), format!("test:{message}"));
    }
}

#[test]
fn a_scenario_cut_anywhere_gives_no_panic() {
    let text = demo_text();
    let accepted = (0..text.len()).filter(|&end| Scenario::parse("test", &text[..end]).is_ok()).count();
    assert!((1..text.len()).contains(&accepted));
}
