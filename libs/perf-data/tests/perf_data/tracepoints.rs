//! Tracing data, as trace-cmd.dat(5) lays it out, with descriptions in the words of the kernel's `format` files.

use rperf_perf_data::{Damage, Feature, PerfData, TracepointValue, Warning};

use crate::by_hand::*;

const COMMON: &str = "\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\n";

fn description(name: &str, id: u64, fields: &[(&str, usize, usize, u8)]) -> String {
    let line = |(field, offset, size, signed): &(_, _, _, _)| {
        format!("\tfield:{field};\toffset:{offset};\tsize:{size};\tsigned:{signed};\n")
    };
    let fields: String = fields.iter().map(line).collect();
    format!("name: {name}\nID: {id}\nformat:\n{COMMON}{fields}\nprint fmt: \"ID: 9\"\n")
}

fn tracing_data(start: &Bytes, long_size: u8, descriptions: &[String]) -> Bytes {
    let is_big = u8::from(start.u16s(&[1]).bytes[0] == 0);
    let file = |text: &str| start.u64s(&[text.len() as u64]).raw(text.as_bytes());
    let head = start.raw(b"\x17\x08\x44tracing0.6\0").raw(&[is_big, long_size]).u32s(&[4096]);
    let head = head.raw(b"header_page\0").then(file("page")).raw(b"header_event\0").then(file("event"));
    let head = head.u32s(&[1]).then(file(&description("print", 5, &[("char buf[]", 8, 0, 0)])));
    let head = head.u32s(&[1]).raw(b"test\0").u32s(&[descriptions.len() as u64]);
    descriptions.iter().fold(head, |all, text| all.then(file(text))).u32s(&[0, 0]).u64s(&[0])
}

/// A recording with an unnamed tracepoint event for each id.
fn recording(ids: &[u64], tracing_data: Bytes) -> PerfData {
    let start = tracing_data.empty();
    let attr = |&id: &u64| (start.u32s(&[2, 64]).u64s(&[id]).pad_to(64), &[][..]);
    start.u64s(&[]).record(68, 0).file(&ids.iter().map(attr).collect::<Vec<_>>(), &[(1, tracing_data)]).open()
}

fn shown(value: TracepointValue<'_>) -> String {
    match value {
        TracepointValue::Signed(number) => format!("{number:+}"),
        TracepointValue::Unsigned(number) => number.to_string(),
        TracepointValue::Address(address) => format!("{address:#x}"),
        TracepointValue::Text(text) => String::from_utf8_lossy(text).into_owned(),
        TracepointValue::Array(numbers) => format!("[{}]", numbers.map(shown).collect::<Vec<_>>().join(" ")),
    }
}

fn values(data: &PerfData, event: usize, raw: &[u8]) -> Vec<String> {
    let fields = data.tracepoint(event).unwrap().fields();
    fields.map(|(name, field)| format!("{name}={}", field.value(raw).map_or("?".into(), shown))).collect()
}

#[test]
fn each_kind_of_field_is_read_in_either_byte_order_and_word_size() {
    for (start, long_size) in [(LE, 8), (LE, 4), (BE, 8), (BE, 4)] {
        let long = |value| if long_size == 8 { start.u64s(&[value]) } else { start.u32s(&[value, 0]) };
        let fields = [
            ("short small", 2, 2, 1),
            ("unsigned int flags", 4, 4, 0),
            ("const char * pointer", 8, long_size, 0),
            ("char comm[TASK_COMM_LEN]", 16, 8, 1),
            ("__data_loc char[] path", 24, 4, 0),
            ("__rel_loc char[] name", 28, 4, 0),
            ("pid_t pair[2]", 32, 8, 1),
            ("__u8 address[sizeof(struct in_addr)]", 40, 4, 0),
            ("__data_loc unsigned long[] frames", 44, 4, 0),
        ];
        let raw = start.u16s(&[31, 0xfffe]).u32s(&[0x8000_0001]).then(long(0xc010_0000)).raw(b"sort\0xyz");
        let raw = raw.u32s(&[3 << 16 | 56, 5 << 16 | (59 - 32), 7, 0xffff_ffff]).raw(&[127, 0, 0, 1]);
        let raw = raw.u32s(&[(long_size as u64) << 16 | 48]).then(long(0x1234)).raw(b"/a\0lock\0").bytes;
        let descriptions = [description("other", 3, &[]), description("all", 31, &fields)];
        let data = recording(&[31], tracing_data(&start, long_size as u8, &descriptions));
        assert_eq!((data.events()[0].name.as_str(), data.warnings()), ("test:all", &[][..]));
        assert_eq!(
            values(&data, 0, &raw).join(" "),
            "small=-2 flags=2147483649 pointer=0xc0100000 comm=sort path=/a name=lock pair=[+7 -1] \
             address=[127 0 0 1] frames=[0x1234]"
        );
        let field = |name| data.tracepoint_field(0, name).unwrap();
        assert_eq!((field("small").read(&raw), field("common_type").read(&raw)), (Some(0xfffe), Some(31)));
        assert_eq!(field("name").text(&raw), Some(&b"lock"[..]));
        assert_eq!((field("name").text(&raw[..63]), field("flags").read(&raw[..7])), (None, None));
        assert_eq!(data.tracepoint_field(0, "mall"), None);
    }
}

#[test]
fn flexible_arrays_and_the_descriptions_of_old_kernels_are_read() {
    let old = "name: old\nID: 3\nformat:\n\tfield special:char comm[4];\toffset:0;\tsize:4;\n\
        \tfield:__data_loc name;\toffset:4;\tsize:2;\n\tfield:int count;\toffset:6;\tsize:2;\n";
    let data = recording(&[3, 5], tracing_data(&LE, 8, &[old.to_owned()]));
    let raw = LE.raw(b"bash").u16s(&[8, 9]).raw(b"rest\0\0\0\0").bytes;
    assert_eq!(values(&data, 0, &raw), ["comm=bash", "name=rest", "count=9"]);
    assert_eq!(
        (data.events()[1].name.as_str(), values(&data, 1, &raw)),
        ("ftrace:print", vec!["buf=rest".into()])
    );
}

#[test]
fn a_bad_description_is_told_and_the_others_stay() {
    let descriptions = [description("bad", 3, &[("int x", 1 << 40, 4, 0)]), description("good", 4, &[])];
    let data = recording(&[3, 4], tracing_data(&LE, 8, &descriptions));
    assert_eq!(data.warnings(), [Warning::BadFeature(Feature::TRACING_DATA, Damage::BadDescription)]);
    assert_eq!((data.tracepoint(0), data.tracepoint(1).unwrap().name()), (None, "test:good"));
}

#[test]
fn tracing_data_that_is_cut_anywhere_in_its_descriptions_is_told() {
    let whole = tracing_data(&LE, 8, &[description("good", 4, &[])]).bytes;
    for length in 0..whole.len() - 16 {
        let data = recording(&[4], LE.raw(&whole[..length]));
        assert!(matches!(data.warnings(), [Warning::BadFeature(Feature::TRACING_DATA, _)]), "{length}");
    }
}
