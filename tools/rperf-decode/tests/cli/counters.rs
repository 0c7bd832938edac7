//! Samples with the counter values of a group.

use std::fs::File;

use rperf_perf_data::{
    Attr, AttrFlags, Body, Counters, Event, Header, Misc, ReadFormat, Sample, SampleId, SampleType, Writer,
};

use crate::{command_in, printed};

/// What `script` prints of three samples, from threads 1, 2 and 1.
fn lines(flags: AttrFlags, values: [[u64; 2]; 3]) -> Vec<String> {
    let format = ReadFormat::GROUP | ReadFormat::ID;
    let sample_type = SampleType::IDENTIFIER | SampleType::TID | SampleType::READ;
    let attr =
        Attr { sample_type, read_format: format, flags: flags | AttrFlags::SAMPLE_ID_ALL, ..Attr::default() };
    let event = |(name, id): (&str, u64)| Event { name: name.to_owned(), attr: attr.clone(), ids: vec![id] };
    let header = Header { events: [("a", 11), ("b", 12)].map(event).into(), ..Header::default() };
    let folder = tempfile::tempdir().unwrap();
    let mut writer = Writer::file(File::create(folder.path().join("perf.data")).unwrap(), &header).unwrap();
    for (tid, [a, b]) in [1, 2, 1].into_iter().zip(values) {
        let (id, words) =
            (SampleId { tid: Some(tid), id: Some(11), ..SampleId::default() }, [2, a, 11, b, 12]);
        let sample = Sample { counters: Counters { format, words: words[..].into() }, ..Sample::default() };
        writer.write(Misc::USER, &id, &Body::Sample(sample)).unwrap();
    }
    writer.finish().unwrap();
    let text = printed(&mut command_in(folder.path(), "script -F tid,period,event"));
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn each_counter_that_has_moved_is_a_sample() {
    let printed = lines(AttrFlags::empty(), [[100, 7], [250, 7], [300, 9]]);
    assert_eq!(printed, ["1 100 a:", "1 7 b:", "2 150 a:", "1 50 a:", "1 2 b:"]);
}

#[test]
fn inherited_counters_count_for_each_thread() {
    let printed = lines(AttrFlags::INHERIT, [[100, 7], [40, 0], [300, 7]]);
    assert_eq!(printed, ["1 100 a:", "1 7 b:", "2 40 a:", "1 200 a:"]);
}
