//! The search for binaries.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::time::{Duration, SystemTime};

use rperf_flow::FileOffset;
use rperf_machine::{
    BuildId, CpuMode, ImageSearch, Inode, Machine, MachineBuilder, Mapping, Missing, Moment, Problem,
    Provenance, RejectedPath,
};
use rperf_test_elf::{Binary, FUNCTION, I386, TEXT, X86_64};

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
        let places = places.map(|(name, problem)| RejectedPath { path: root.path(name), problem });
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

#[test]
fn a_deleted_file_is_found_only_by_its_build_id() {
    let root = Root::new();
    let path = root.write("a", &binary(ID));
    assert_eq!(root.map("/a (deleted)", ID).location(), Some(&*path));
    assert_eq!([OTHER_ID, &[]].map(|id| root.map("/a (deleted)", id).location().is_some()), [false; 2]);
}

#[test]
fn a_debug_file_gives_names_and_never_code() {
    let root = Root::new();
    let debug = Binary::new(X86_64, 0).build_id(ID).symbols(".symtab", &[("f", TEXT, 8, FUNCTION)]);
    root.write(CACHED, &debug.without_code().bytes());
    let mapped = root.map("/a", ID);
    assert_eq!((problem(mapped.image().bytes()), &*mapped.name(TEXT)), (Some(Problem::Absent), "f+0x0"));
    let right = root.write("a", &binary(ID));
    assert_eq!(root.map("/a", ID).location(), Some(&*right));
}

fn problem(found: Result<&[u8], &Missing>) -> Option<Problem> {
    let Err(Missing::NotFound(places)) = found else { return None };
    Some(places.last()?.problem)
}

/// A process maps so many bytes of `path` once for each inode number. The header has the build ids `listed`.
fn with_inodes(search: ImageSearch, path: &str, length: u64, listed: &[&[u8]], inodes: &[Inode]) -> Machine {
    let mut builder = MachineBuilder::new(search);
    listed.iter().for_each(|id| builder.build_id(path.as_bytes(), BuildId::new(id).unwrap()));
    let mapping = Mapping { offset: FileOffset(TEXT), ..mapping(path, 0x1000, length) };
    inodes.iter().for_each(|&inode| builder.map_inode(Moment(1), 1, 1, CpuMode::User, &mapping, Some(inode)));
    builder.finish()
}

fn inode(number: u64, generation: u64) -> Inode {
    Inode { device: (8, 1), number, generation }
}

#[test]
fn the_build_id_in_the_header_is_that_of_the_last_file_at_a_path() {
    let root = Root::new();
    root.write("a", &binary(ID));
    let problems = |listed, inodes: &[Inode]| {
        let machine = with_inodes(root.search(), "/a", 0x1000, listed, inodes);
        let files = machine.images().iter().filter(|image| image.name() == "/a");
        files.map(|image| problem(image.bytes())).collect::<Vec<_>>()
    };
    let replaced = Some(Problem::OtherInode);
    assert_eq!(problems(&[ID], &[inode(5, 1), inode(6, 1)]), [replaced, None]);
    assert_eq!(problems(&[ID], &[inode(5, 1), inode(5, 2)]), [replaced, None]);
    assert_eq!(problems(&[ID], &[inode(5, 0), inode(5, 2)]), [None], "/proc/PID/maps has no generations");
    assert_eq!(problems(&[ID], &[inode(5, 1), inode(6, 1), inode(5, 1)]), [None, None], "two containers");
    assert_eq!(problems(&[OTHER_ID, ID], &[inode(5, 1), inode(6, 1), inode(5, 1)]), [replaced; 2]);
}

#[test]
fn without_a_build_id_the_inode_counts_on_the_recorded_host() {
    let root = Root::new();
    let (path, own_host) =
        (root.write("a", &binary(ID)), fs::read_to_string("/proc/sys/kernel/hostname").unwrap());
    let file = path.metadata().unwrap();
    let device = (libc::major(file.dev()), libc::minor(file.dev()));
    for (host, number, expected) in [
        (own_host.trim(), file.ino(), None),
        (own_host.trim(), 1, Some(Problem::OtherInode)),
        ("other host", 1, None),
    ] {
        let provenance = Provenance::new(Some(host.into()), &root.path("no recording"));
        let (search, inode) =
            (ImageSearch { provenance, ..ImageSearch::default() }, Inode { device, number, generation: 0 });
        let machine = with_inodes(search, path.to_str().unwrap(), 0x1000, &[], &[inode]);
        assert_eq!(problem(machine.images()[0].bytes()), expected, "{host} {number}");
    }
}

#[test]
fn without_a_build_id_the_code_must_be_as_large_as_its_mapping() {
    let root = Root::new();
    root.write("a", &binary(ID));
    let with =
        |length| problem(with_inodes(root.search(), "/a", length, &[], &[inode(5, 1)]).images()[0].bytes());
    assert_eq!([0x1000, 0x2000].map(with), [None, Some(Problem::OtherSize)]);
}

#[test]
fn an_unchecked_file_that_is_newer_than_the_recording_is_named() {
    let root = Root::new();
    let (file, recording) = (File::open(root.write("a", &binary(ID))).unwrap(), root.write("perf.data", b""));
    let (now, hour) = (SystemTime::now(), Duration::from_secs(3600));
    for (modified, id, is_named) in
        [(now + hour, &[][..], true), (now + hour, ID, false), (now - hour, &[], false)]
    {
        file.set_modified(modified).unwrap();
        let mapped = Mapped::new(
            ImageSearch { provenance: Provenance::new(None, &recording), ..root.search() },
            "/a",
            id,
        );
        assert!(mapped.0.file_warnings().is_empty() && mapped.location().is_some());
        assert_eq!(mapped.0.file_warnings().concat().contains("newer than the recording"), is_named);
    }
}

#[test]
fn small_files_use_up_none_of_the_maps_that_a_process_may_have() {
    let root = Root::new();
    for (name, size, is_mapped) in [("small", 5000, false), ("large", 1 << 20, true)] {
        let (path, mapped) = (root.write(name, &vec![0xc3; size]), root.map(&format!("/{name}"), &[]));
        assert_eq!(mapped.image().bytes(), Ok(&vec![0xc3; size][..]));
        let own_maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        assert_eq!(own_maps.contains(path.to_str().unwrap()), is_mapped);
    }
}
