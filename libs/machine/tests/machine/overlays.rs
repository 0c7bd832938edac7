//! Code given with `--image`.

use rperf_flow::{Address, FileOffset, MapId};
use rperf_machine::{CpuMode, ImageSearch, MachineBuilder, Moment, Overlay, OverlayError, Placement, When};
use rperf_test_elf::{Binary, FUNCTION, TEXT, X86_64};

use crate::maps::place;
use crate::{Root, mapping, recorded_maps};

const NOW: When = When::Exactly(Moment(1));

fn load(root: &Root, option: &str) -> Result<MachineBuilder, OverlayError> {
    MachineBuilder::with_overlays(ImageSearch::default(), &[root.path(option).to_str().unwrap().parse()?])
}

#[test]
fn options_parse() {
    for (text, path, offset, size) in
        [("a@0x10", "a", 0, None), ("a:0X20@16", "a", 32, None), ("a@b:c:1:2@0x10", "a@b:c", 1, Some(2))]
    {
        let placement = Some(Placement { address: Address(16), offset: FileOffset(offset), size });
        assert_eq!(text.parse::<Overlay>().unwrap(), Overlay { path: path.into(), placement });
    }
}

#[test]
fn an_overlay_is_everywhere_and_hides_what_was_recorded() {
    let root = Root::new();
    let name = format!("{}+0x8", root.write("code", &[0; 64]).display());
    let mut builder = load(&root, "code:8:16@0x1100").unwrap();
    builder.map(Moment(1), 7, 7, CpuMode::User, &mapping("/a", 0x1000, 0x1000));
    let machine = builder.finish();

    for (tid, mode) in [(7, CpuMode::User), (99, CpuMode::User), (7, CpuMode::Kernel)] {
        assert_eq!(place(&machine, tid, mode, 0x1100, NOW), name);
    }
    assert_eq!(place(&machine, 7, CpuMode::User, 0x1110, NOW), "/a+0x110");
    let ranges: Vec<_> = recorded_maps(&machine).map(|map| map.start.0..map.end.0).collect();
    assert_eq!(ranges, [0x1100..0x1110, 0x1000..0x1100, 0x1110..0x2000]);
}

#[test]
fn an_elf_file_goes_to_its_own_addresses() {
    let root = Root::new();
    root.write(
        "elf",
        &Binary::new(X86_64, 0x40_0000).symbols(".symtab", &[("main", TEXT, 8, FUNCTION)]).bytes(),
    );
    let machine = load(&root, "elf").unwrap().finish();
    assert_eq!(machine.find_map(None, CpuMode::User, Address(0x40_1004), NOW), Some(MapId(0)));
    assert_eq!(machine.symbol(MapId(0), Address(0x40_1004)).unwrap().name, "main");
}

#[test]
fn errors_name_the_file_and_the_cause() {
    let root = Root::new();
    root.write("code", &[0; 64]);
    for (option, ending) in [
        ("absent@0", "absent: no such file"),
        ("code", "code: not an ELF file; give its address as FILE@ADDRESS"),
        ("code@ff", "code@ff: no such file, and what follows the @ is not an address such as 0x400000"),
        ("code:64@0", "code: the part to be loaded is empty; the file has 64 bytes"),
        ("code@0xffffffffffffffff", "code: 64 bytes at 0xffffffffffffffff run past the last address"),
    ] {
        let error = load(&root, option).unwrap_err().to_string();
        assert!(error.ends_with(ending), "{error}");
    }
}
