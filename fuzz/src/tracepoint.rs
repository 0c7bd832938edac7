//! One tracepoint, with a field of each kind.

use rperf::perf_data::{Attr, Event, Feature, Header, PerfData, Tracepoint};

const ID: u64 = 31;
const FIELDS: &str = "name: all\nID: 31\nformat:\n\
    \tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\n\
    \tfield:int number;\toffset:4;\tsize:4;\tsigned:1;\n\
    \tfield:const char * pointer;\toffset:8;\tsize:8;\tsigned:0;\n\
    \tfield:char comm[16];\toffset:16;\tsize:16;\tsigned:1;\n\
    \tfield:__data_loc char[] path;\toffset:32;\tsize:4;\tsigned:0;\n\
    \tfield:__rel_loc unsigned long[] frames;\toffset:36;\tsize:4;\tsigned:0;\n\
    \tfield:pid_t pair[2];\toffset:40;\tsize:8;\tsigned:1;\n\
    \tfield:char rest[];\toffset:48;\tsize:0;\tsigned:1;\n\nprint fmt: ";

/// Tracing data that describes it, with this `print fmt`.
pub fn tracing_data(print_format: &[u8]) -> Vec<u8> {
    let file = |text: &[u8]| [&(text.len() as u64).to_le_bytes(), text].concat();
    let (head, one) = (b"\x17\x08\x44tracing0.6\0\0\x08\0\x10\0\0header_page\0", &1_u32.to_le_bytes()[..]);
    let description = file(&[FIELDS.as_bytes(), print_format, b"\n"].concat());
    let formats = [one, &description, one, b"test\0", one, &description].concat();
    [&head[..], &file(b"page"), b"header_event\0", &file(b"event"), &formats, &[0; 16]].concat()
}

/// What a recording with this tracing data says of it.
pub fn parse(tracing_data: &[u8]) -> Option<Tracepoint> {
    let attr = Attr { kind: Attr::TRACEPOINT, config: ID, ..Attr::default() };
    let events = vec![Event { name: String::new(), attr, ids: vec![1] }];
    let raw_features = [(Feature::TRACING_DATA, tracing_data.to_vec())].into();
    let bytes = crate::without_records(&Header { events, raw_features, ..Header::default() })?;
    PerfData::from_bytes("input", bytes).ok()?.tracepoint(0).cloned()
}
