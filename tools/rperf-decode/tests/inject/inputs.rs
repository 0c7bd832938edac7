//! The forms that an input can have.

use rperf_perf_data::{AttrFlags, Branch, BranchSampleType, Feature, Format, SampleType};

use crate::*;

const FORMS: [&str; 6] =
    ["", "pipe", "zstd 83", "byte-order big", "pipe\nbyte-order big\nzstd 81", "attr-size 144"];
const FIELDS: &str = "-F comm,tid,cpu,time,event,ip,sym,dso --ns";

#[test]
fn every_form_is_decoded_into_a_file_and_into_a_pipe() {
    for form in FORMS {
        let folder = Folder::with(&["[recording]", form, PROGRAM, CYCLES]);
        fs::write(folder.path("pipe.data"), folder.run("inject --itrace=bL").stdout).unwrap();
        for (data, format) in
            [(folder.inject("--itrace=bL"), Format::File), (folder.open("pipe.data"), Format::Pipe)]
        {
            assert_eq!((data.format(), data.features().build_ids.len()), (format, 3), "{form}");
            assert_eq!(branch_samples(&data, "branches:u"), BRANCHES, "{form}");
            assert_eq!(branch_stack(&samples(&data, "cycles:u")[0]), [BRANCHES[1], BRANCHES[0]], "{form}");
        }
    }
}

#[test]
fn without_itrace_the_trace_is_copied() {
    for form in FORMS {
        let folder = Folder::with(&["[recording]", form, PROGRAM, CYCLES]);
        let (input, copy) = (folder.open("perf.data"), folder.inject(""));
        assert_eq!(copy.events(), input.events(), "{form}");
        assert_eq!(copy.features().build_ids, input.features().build_ids[..3], "{form}");
        assert_eq!(copy.features().cpuid, input.features().cpuid, "{form}");
        assert!(
            copy.raw_feature(Feature::AUXTRACE).is_some() && copy.raw_feature(Feature::COMPRESSED).is_none()
        );
        fs::write(folder.path("pipe.data"), folder.run("inject").stdout).unwrap();
        for name in ["out.data", "pipe.data"] {
            let script =
                |input| folder.text(&format!("script -i {input} --itrace=b --show-switch-events {FIELDS}"));
            assert_eq!(script(name), script("perf.data"), "{form}");
            assert_eq!(script(name).matches("branches:u").count(), BRANCHES.len());
        }
    }
}

#[test]
fn a_trace_that_is_cut_short_is_copied_as_far_as_it_goes() {
    let folder = Folder::with(&["[recording]\npipe", PROGRAM]);
    let input = folder.open("perf.data");
    let trace = input.records().flatten().find(|record| record.kind() == RecordType::AUXTRACE).unwrap();
    let end = trace.offset().0 as usize + trace.bytes().len() + 40;
    fs::write(folder.path("perf.data"), &fs::read(folder.path("perf.data")).unwrap()[..end]).unwrap();
    assert_eq!(folder.failure("inject --strict -o out.data").0, 3);
    let copy = folder.open("out.data");
    let copied = copy.records().map(Result::unwrap).find(|record| record.kind() == RecordType::AUXTRACE);
    assert_eq!(copied.unwrap().payload(), &trace.payload()[..40]);
}

#[test]
fn a_bare_trace_gets_a_thread_and_mappings() {
    let folder = Folder::with(&[PROGRAM]);
    let input = folder.open("perf.data");
    let trace = input.records().flatten().find(|record| record.kind() == RecordType::AUXTRACE).unwrap();
    fs::write(folder.path("trace"), trace.payload()).unwrap();
    let bare = "--raw intel-pt -i trace --image root/bin/app --image root/lib/used.so";
    let data = folder.inject(&format!("{bare} --itrace=b -b"));
    assert_eq!(branch_samples(&data, "branches"), BRANCHES);
    assert_eq!(data.features().build_ids.len(), 2);
    let text = folder.text("script -i out.data --symfs / -F pid,ip,sym");
    let words: Vec<_> = text.lines().nth(5).unwrap().split_whitespace().collect();
    assert_eq!(words, ["1", "7000", "used"]);
    let (status, message) = folder.failure(&format!("inject {bare} -o copy.data"));
    assert!(status == 1 && message.contains("decode it with --itrace"), "{message}");
}

/// perf sorts the records that have a time, and takes the others at once.
#[test]
fn samples_without_time_come_after_the_mappings_that_have_one() {
    let events = "[events]\n100 mmap /lib/used.so\n300 exit";
    let program =
        PROGRAM.replace("at=0x7000", "at=0x7000 unmapped").replace("[intel-pt]", "[intel-pt per-thread]");
    let folder = Folder::with(&["[recording]\ntimed", &program, "break time=200", events]);
    const TSC_ENABLED: u64 = 1 << 10;
    folder.rewrite(
        |events| events[0].attr.config &= !TSC_ENABLED,
        |writer, record| writer.copy(record).unwrap(),
    );
    let data = folder.inject("--itrace=b");
    assert!(!event(&data, "branches:u").attr.sample_type.contains(SampleType::TIME));
    let kinds = data.ordered_records().map(|record| record.unwrap().kind());
    let mut kinds: Vec<_> =
        kinds.filter(|kind| matches!(*kind, RecordType::MMAP2 | RecordType::SAMPLE)).collect();
    kinds.dedup();
    assert_eq!(kinds, [RecordType::MMAP2, RecordType::SAMPLE]);
}

#[test]
fn events_without_an_identifier_get_one() {
    for is_lone in [false, true] {
        let folder = Folder::with(&[PROGRAM, if is_lone { "" } else { CYCLES }]);
        let change = |events: &mut Vec<Event>| {
            for event in events.iter_mut() {
                event.attr.sample_type ^= SampleType::IDENTIFIER | SampleType::ID;
            }
            if is_lone {
                events[0].attr.flags |= AttrFlags::CONTEXT_SWITCH;
                events[0].ids.clear();
                events.truncate(1);
            }
        };
        folder.rewrite(change, |writer, record| {
            let mut id = record.sample_id().unwrap();
            id.event *= usize::from(!is_lone);
            writer.write(record.misc(), &id, &record.parse().unwrap()).unwrap();
        });
        let data = folder.inject("--itrace=b");
        assert_eq!(branch_samples(&data, "branches:u"), BRANCHES);
        let script =
            |input| folder.text(&format!("script {input} --show-mmap-events --show-task-events {FIELDS}"));
        assert_eq!(script("-i out.data"), script("--itrace=b"));
    }
}

#[test]
fn stacks_that_a_sample_was_recorded_with_stay() {
    let folder = Folder::with(&[PROGRAM, "[events]\n1500 sample work.hit unused"]);
    let recorded = [Branch { from: 0x9000, to: 0x1007, flags: Branch::MISPREDICTED }];
    let add_branches = |events: &mut Vec<Event>| {
        events[2].attr.sample_type |= SampleType::BRANCH_STACK | SampleType::AUX;
        events[2].attr.branch_sample_type = BranchSampleType::USER | BranchSampleType::HW_INDEX;
    };
    folder.rewrite(add_branches, |writer, record| match record.parse().unwrap() {
        Body::Sample(sample) => {
            let sample =
                Sample { branch_stack: recorded[..].into(), branch_hw_index: 7, aux: &[1; 8], ..sample };
            writer.write(record.misc(), &record.sample_id().unwrap(), &Body::Sample(sample)).unwrap();
        }
        _ => writer.copy(record).unwrap(),
    });
    let (input, data) = (folder.open("perf.data"), folder.inject("--itrace=GL --strip"));
    assert_eq!(samples(&data, "cycles:u"), [Sample { aux: &[], ..samples(&input, "cycles:u")[0] }]);
    assert_eq!(callchain(&samples(&data, "cycles:u")[0]).last(), Some(&0x9000));
}

#[test]
fn deferred_callchains_are_joined_when_decoding_and_copied_otherwise() {
    const DEFERRED: u64 = (-640i64).cast_unsigned();
    const KERNEL: [u64; 2] = [(-128i64).cast_unsigned(), 0xffff_ffff_8100_0000];
    let folder = Folder::with(&[PROGRAM, "[events]\n1500 sample work.hit main\n2500 sample main.back main"]);
    let defer = |events: &mut Vec<Event>| events[2].attr.flags |= AttrFlags::DEFER_CALLCHAIN;
    folder.rewrite(defer, |writer, record| {
        let Body::Sample(sample) = record.parse().unwrap() else { return writer.copy(record).unwrap() };
        let (id, cookie) = (record.sample_id().unwrap(), sample.ip);
        let chain = [KERNEL[0], KERNEL[1], DEFERRED, cookie];
        writer
            .write(record.misc(), &id, &Body::Sample(Sample { callchain: chain[..].into(), ..sample }))
            .unwrap();
        // The user part of the second sample never comes.
        if sample.ip == 0x1008 {
            let callchain = [USER, 0x1008, 0x1005][..].into();
            writer.write(record.misc(), &id, &Body::CallchainDeferred { cookie, callchain }).unwrap();
        }
    });
    let data = folder.inject("--itrace=L");
    let chains: Vec<_> = samples(&data, "cycles:u").iter().map(callchain).collect();
    assert_eq!(chains, [[&KERNEL[..], &[USER, 0x1008, 0x1005]].concat(), KERNEL.to_vec()]);
    assert_eq!(count(&data, RecordType::CALLCHAIN_DEFERRED), 0);
    assert!(!event(&data, "cycles:u").attr.flags.contains(AttrFlags::DEFER_CALLCHAIN));
    let copy = folder.inject("");
    assert_eq!(samples(&copy, "cycles:u")[0].deferred_cookie(), Some(0x1008));
    assert_eq!(count(&copy, RecordType::CALLCHAIN_DEFERRED), 1);
}

/// `perf report` 6.1 knows the features up to 31, and stops at a newer one.
#[test]
fn a_pipe_has_no_feature_that_perf_6_1_refuses() {
    let folder = Folder::new();
    let mut header = Header { events: vec![Event::default()], ..Header::default() };
    header.raw_features.insert(Feature::E_MACHINE, vec![62, 0, 0, 0, 0, 0, 0, 0]);
    header.raw_features.insert(Feature::MEM_TOPOLOGY, vec![0; 70_000]);
    let mut writer = Writer::file(fs::File::create(folder.path("perf.data")).unwrap(), &header).unwrap();
    writer.write(Default::default(), &Default::default(), &Body::FinishedInit).unwrap();
    writer.finish().unwrap();
    let pipe = PerfData::from_bytes("pipe", folder.run("inject").stdout).unwrap();
    let features = pipe.records().flatten().filter(|record| record.kind() == RecordType::FEATURE);
    assert_eq!(features.map(|record| record.bytes()[8]).collect::<Vec<_>>(), [Feature::EVENT_DESC.0]);
    assert_eq!(folder.inject("").raw_features().count(), 3);
}
