//! `-b`, `--buildid-all` and `buildid-list`.

use crate::*;

const APP: &str = "aa00000000000000000000000000000000000001 /bin/app\n";
const USED: &str = "bb00000000000000000000000000000000000002 /lib/used.so\n";
const UNUSED: &str = "cc00000000000000000000000000000000000003 /lib/unused.so\n";

/// The table itself, as `buildid-list` would print it.
fn table(data: &PerfData) -> String {
    let mut files = data.features().build_ids.clone();
    files.sort_by_key(|file| file.path.clone());
    let line = |file: &rperf_perf_data::FileBuildId| {
        let id: String = file.build_id.iter().map(|byte| format!("{byte:02x}")).collect();
        format!("{id} {}\n", String::from_utf8_lossy(&file.path))
    };
    files.iter().map(line).collect()
}

#[test]
fn build_ids_come_from_the_recording_or_else_from_the_files() {
    for place in ["header", "mmap", "no"] {
        let folder = Folder::with(&[&format!("[recording]\nbuild-ids {place}"), PROGRAM, CYCLES]);
        let all = [APP, UNUSED, USED].concat();
        for (options, expected) in [
            ("--itrace=b", if place == "header" { &all } else { "" }),
            ("--itrace=b -b", &[APP, USED].concat()),
            ("--itrace=G -b", APP),
            // The one sample is in `main`, with the library in its branch stack.
            ("--itrace=i6il --strip --build-ids", &[APP, USED].concat()),
            ("--itrace=i6i --strip --build-ids", APP),
            ("--itrace=G --buildid-all", &all),
            // What a trace hits is unknown until it is decoded.
            ("-b", &all),
        ] {
            assert_eq!(table(&folder.inject(options)), expected, "{place}: {options}");
            let pipe = PerfData::from_bytes("pipe", folder.run(&format!("inject {options}")).stdout).unwrap();
            assert_eq!(table(&pipe), expected, "{place}: {options}, into a pipe");
        }
    }
}

#[test]
fn a_recording_without_a_trace_gets_the_build_ids_of_its_samples() {
    let folder =
        Folder::with(&["[recording]\nbuild-ids no", PROGRAM, "[events]\n1500 sample used main.back"]);
    folder.run("inject --itrace=e -o samples.data");
    assert_eq!(table(&folder.inject("-i samples.data -b")), [APP, USED].concat());
}

#[test]
fn the_list_is_sorted_by_path_and_a_trace_counts_as_hitting_everything() {
    let folder = Folder::with(&[PROGRAM, CYCLES]);
    let all = [APP, UNUSED, USED].concat();
    assert_eq!((folder.text("buildid-list -f"), folder.text("buildid-list -H")), (all.clone(), all.clone()));
    folder.inject("--itrace=e");
    assert_eq!(folder.text("buildid-list -i out.data"), all);
    assert_eq!(folder.text("buildid-list -i out.data --with-hits"), APP);
}

#[test]
fn without_a_table_the_list_is_of_the_mapped_images() {
    let folder = Folder::with(&["[recording]\nbuild-ids mmap", PROGRAM, CYCLES]);
    assert_eq!(folder.text("buildid-list"), [APP, UNUSED, USED].concat());
    let folder = Folder::with(&["[recording]\nbuild-ids no", PROGRAM, CYCLES]);
    folder.inject("--itrace=e");
    assert_eq!(folder.text("buildid-list -i out.data"), format!("{:40} /bin/app\n", ""));
}

#[test]
fn an_elf_file_gives_its_id_alone() {
    let folder = Folder::with(&[PROGRAM]);
    assert_eq!(folder.text("buildid-list -i root/lib/used.so"), format!("{}\n", &USED[..40]));
    fs::write(folder.path("stub"), b"\x7fELF").unwrap();
    assert_eq!(
        folder.failure("buildid-list -i stub"),
        (1, "error: stub: this ELF file has no build id\n".into())
    );
}

#[test]
fn copies_of_the_user_stack_count_as_hitting_everything() {
    let folder = Folder::with(&[PROGRAM, CYCLES]);
    folder.rewrite(
        |events| events[2].attr.sample_type |= rperf_perf_data::SampleType::STACK_USER,
        |writer, record| {
            writer.write(record.misc(), &record.sample_id().unwrap(), &record.parse().unwrap()).unwrap()
        },
    );
    assert_eq!(table(&folder.inject("--itrace=e -b")), [APP, UNUSED, USED].concat());
}
