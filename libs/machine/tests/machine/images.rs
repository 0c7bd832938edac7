//! The search for binaries.

use std::os::unix::net::UnixListener;

use rperf_machine::{
    BuildId, CpuMode, ImageSearch, MachineBuilder, Mapping, Missing, Moment, Place, Problem,
};

use crate::elf_writer::{Binary, I386, X86_64};
use crate::{Mapped, Root, mapping};

const ID: &[u8] = b"\xab\xcd\xef\x01";
const OTHER_ID: &[u8] = b"\x11\x22\x33\x44";
const CACHED: &str = ".debug/.build-id/ab/cdef01/elf";

fn binary(id: &[u8]) -> Vec<u8> {
    Binary::new(X86_64, 0).build_id(id).bytes()
}

#[test]
fn fi2_a_build_id_in_the_mapping_finds_the_binary_in_the_cache() {
    for (path, file) in [
        ("/bin/gone", CACHED),
        ("/bin/gone", ".debug/.build-id/ab/cdef01"),
        ("[vdso]", ".debug/.build-id/ab/cdef01/vdso"),
    ] {
        let root = Root::new();
        root.write(file, &binary(ID));
        assert_eq!(root.map(path, ID).image().bytes(), Ok(&binary(ID)[..]), "{file}");
    }
}

#[test]
fn options_move_the_search() {
    let root = Root::new();
    let (cached, flat) =
        (root.write("cache/.build-id/ab/cdef01/elf", &binary(ID)), root.write("a", &binary(ID)));
    let search = ImageSearch { build_id_dir: Some(root.path("cache")), ..root.search() };
    assert_eq!(Mapped::new(search, "/a", ID).location(), Some(&*cached));
    let search = ImageSearch { flat_symfs: true, ..root.search() };
    assert_eq!(Mapped::new(search, "/usr/bin/a", ID).location(), Some(&*flat));
    assert_eq!(Mapped::new(ImageSearch::default(), flat.to_str().unwrap(), &[]).location(), Some(&*flat));
}

#[test]
fn another_build_is_refused_and_the_search_goes_on() {
    let root = Root::new();
    root.write(CACHED, &binary(OTHER_ID));
    let right = root.write("bin/a", &binary(ID));
    assert_eq!(root.map("/bin/a", ID).location(), Some(&*right));
    assert_eq!(root.map("/bin/a", &[ID, &[0; 16]].concat()).location(), Some(&*right), "padded id");
}

#[test]
fn each_place_searched_is_told_with_its_problem() {
    let root = Root::new();
    root.write("other", &binary(OTHER_ID));
    root.write("empty", b"");
    let _socket = UnixListener::bind(root.path("socket")).unwrap();
    for (name, problem) in [
        ("absent", Problem::Absent),
        ("other", Problem::OtherBuildId(BuildId::new(OTHER_ID).unwrap())),
        ("empty", Problem::NoBuildId),
        ("socket", Problem::NotRegular),
    ] {
        let places = [(CACHED, Problem::Absent), (name, problem)];
        let places = places.map(|(name, problem)| Place { path: root.path(name), problem });
        assert_eq!(root.map(&format!("/{name}"), ID).image().bytes(), Err(&Missing::NotFound(places.into())));
    }
    let mapped = root.map("/a\nb", &[]);
    assert_eq!(mapped.image().name(), r"/a\nb");
    assert!(mapped.image().bytes().unwrap_err().to_string().ends_with(r"/a\nb: no such file"));
}

#[test]
fn a_path_with_two_build_ids_is_two_images() {
    let mut builder = MachineBuilder::new(ImageSearch::default());
    builder.build_id(b"/a", BuildId::new(ID).unwrap());
    for (path, id) in [("/a", &[][..]), ("/a", ID), ("/a", OTHER_ID), ("/b", &[])] {
        let mapping = Mapping { build_id: BuildId::new(id), ..mapping(path, 0x1000, 0x1000) };
        builder.map(Moment(1), 7, 7, CpuMode::User, &mapping);
    }
    builder.build_id(b"/b", BuildId::new(ID).unwrap());
    let machine = builder.finish();
    let images =
        machine.images().iter().filter_map(|image| Some(format!("{} {}", image.name(), image.build_id()?)));
    assert_eq!(images.collect::<Vec<_>>(), ["/a abcdef01", "/a 11223344", "/b abcdef01"]);
}

#[test]
fn this_kernels_vdso_does_not_stand_in_for_another() {
    let search = ImageSearch { kernel_release: Some("2.6.0-other".into()), ..ImageSearch::default() };
    let mapped = Mapped::new(search, "[vdso]", &[]);
    let Err(Missing::NotFound(places)) = mapped.image().bytes() else { panic!("a vDSO was found") };
    assert_eq!(places[0].problem, Problem::Unconfirmed);
}

#[test]
fn the_class_comes_from_the_file() {
    let class = |machine| Mapped::of(&Binary::new(machine, 0)).image().is_64_bit();
    assert_eq!([I386, X86_64].map(class), [Some(false), Some(true)]);
}
