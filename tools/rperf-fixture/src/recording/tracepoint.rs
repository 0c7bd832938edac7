//! Tracepoints: their format descriptions, the tracing data that holds those, and their samples' raw data.

use std::fmt::Write;

use rperf_perf_data::ByteOrder;

use super::Settings;
use super::output::number;

const COMMON_FIELDS: &str = "\
\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;
\tfield:unsigned char common_flags;\toffset:2;\tsize:1;\tsigned:0;
\tfield:unsigned char common_preempt_count;\toffset:3;\tsize:1;\tsigned:0;
\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;
";
const COMMON_SIZE: usize = 8;
const PAGE_SIZE: u64 = 4096;

#[derive(Clone, Debug)]
pub struct Tracepoint {
    pub system: String,
    pub name: String,
    pub id: u16,
    pub fields: Vec<Field>,
    /// Its line of the description, if not one that prints `name=value`.
    pub print_format: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Field {
    /// As C spells it, with the name.
    pub declaration: String,
    pub name: String,
    pub kind: FieldKind,
}

#[derive(Clone, Copy, Debug)]
pub enum FieldKind {
    /// With the length, if it is an array.
    Numbers(Integer, Option<usize>),
    Characters(usize),
    /// A string after the fields: `__data_loc`, or `__rel_loc`.
    Located {
        is_relative: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Integer {
    Signed(usize),
    Unsigned(usize),
    Long,
    /// Also an `unsigned long`.
    Pointer,
}

/// What one field of one sample holds.
#[derive(Clone, Debug)]
pub enum Value {
    Numbers(Vec<u64>),
    Text(String),
}

impl FieldKind {
    /// The size of one element, and their number.
    fn layout(self, settings: &Settings) -> (usize, usize) {
        match self {
            Self::Numbers(Integer::Signed(size) | Integer::Unsigned(size), count) => {
                (size, count.unwrap_or(1))
            }
            Self::Numbers(_, count) => (settings.long_size.into(), count.unwrap_or(1)),
            Self::Characters(count) => (1, count),
            Self::Located { .. } => (4, 1),
        }
    }
}

impl Field {
    /// Its parts of a `print fmt` that makes perf print `name=value`.
    fn print_format(&self) -> (String, String) {
        let name = &self.name;
        let (integer, count) = match self.kind {
            FieldKind::Numbers(integer, count) => (integer, count),
            FieldKind::Characters(_) => return (format!("{name}=%s"), format!("REC->{name}")),
            FieldKind::Located { is_relative } => {
                let getter = if is_relative { "__get_rel_str" } else { "__get_str" };
                return (format!("{name}=%s"), format!("{getter}({name})"));
            }
        };
        let conversion = match integer {
            Integer::Signed(size) => ["%hhd", "%hd", "%d", "%lld"][size.ilog2() as usize],
            Integer::Unsigned(_) => "%llu",
            Integer::Long => "%ld",
            Integer::Pointer => "0x%lx",
        };
        let Some(count) = count else { return (format!("{name}={conversion}"), format!("REC->{name}")) };
        let elements: Vec<_> = (0..count).map(|index| format!("REC->{name}[{index}]")).collect();
        (format!("{name}={{{}}}", vec![conversion; count].join(",")), elements.join(", "))
    }
}

impl Tracepoint {
    pub fn full_name(&self) -> String {
        format!("{}:{}", self.system, self.name)
    }

    /// A sample's raw data, padded as the kernel does it. `values` has one for each field.
    pub(super) fn raw(&self, settings: &Settings, tid: i32, values: &[Value]) -> Vec<u8> {
        let encode = |value, size| number(settings.byte_order, value, size);
        let mut raw = [encode(self.id.into(), 2), vec![0, 0], encode(tid.cast_unsigned().into(), 4)].concat();
        let places: Vec<_> = self.places(settings).collect();
        raw.resize(places.last().map_or(COMMON_SIZE, |&(_, offset, size)| offset + size), 0);
        for ((field, offset, size), value) in places.into_iter().zip(values) {
            let mut bytes = match (value, field.kind) {
                (Value::Numbers(numbers), kind) => {
                    numbers.iter().flat_map(|&value| encode(value, kind.layout(settings).0)).collect()
                }
                (Value::Text(text), FieldKind::Located { is_relative }) => {
                    let start = raw.len() - if is_relative { offset + size } else { 0 };
                    raw.extend(text.bytes().chain([0]));
                    encode(((text.len() + 1) << 16 | start) as u64, size)
                }
                (Value::Text(text), _) => text.clone().into_bytes(),
            };
            bytes.resize(size, 0);
            raw[offset..offset + size].copy_from_slice(&bytes);
        }
        raw.resize((raw.len() + 4).next_multiple_of(8) - 4, 0);
        raw
    }

    /// Each field with its offset and size.
    fn places(&self, settings: &Settings) -> impl Iterator<Item = (&Field, usize, usize)> {
        self.fields.iter().scan(COMMON_SIZE, |end, field| {
            let (size, count) = field.kind.layout(settings);
            let offset = end.next_multiple_of(size);
            *end = offset + size * count;
            Some((field, offset, size * count))
        })
    }

    fn description(&self, settings: &Settings) -> String {
        let mut text = format!("name: {}\nID: {}\nformat:\n{COMMON_FIELDS}\n", self.name, self.id);
        for (Field { declaration, kind, .. }, offset, size) in self.places(settings) {
            let signed = u8::from(matches!(kind, FieldKind::Numbers(Integer::Signed(_) | Integer::Long, _)));
            _ = writeln!(text, "\tfield:{declaration};\toffset:{offset};\tsize:{size};\tsigned:{signed};");
        }
        let (formats, arguments): (Vec<_>, Vec<_>) = self.fields.iter().map(Field::print_format).unzip();
        let plain = format!("print fmt: \"{}\", {}", formats.join(" "), arguments.join(", "));
        format!("{text}\n{}\n", self.print_format.as_ref().unwrap_or(&plain))
    }
}

/// The TRACING_DATA feature.
pub(super) fn tracing_data(tracepoints: &[Tracepoint], settings: &Settings) -> Vec<u8> {
    let (order, long) = (settings.byte_order, settings.long_size);
    let count = |count: usize| number(order, count as u64, 4);
    let file = |text: &str| [&number(order, text.len() as u64, 8), text.as_bytes()].concat();
    let page_header = format!(
        "\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n\
         \tfield: local_t commit;\toffset:8;\tsize:{long};\tsigned:1;\n\
         \tfield: int overwrite;\toffset:8;\tsize:1;\tsigned:1;\n\
         \tfield: char data;\toffset:{};\tsize:4080;\tsigned:1;\n",
        8 + long
    );
    let mut data = b"\x17\x08\x44tracing0.6\0".to_vec();
    data.extend([u8::from(order == ByteOrder::Big), long]);
    data.extend(number(order, PAGE_SIZE, 4));
    data.extend([&b"header_page\0"[..], &file(&page_header), b"header_event\0", &file("")].concat());
    let (ftrace_events, systems) = (0, tracepoints.chunk_by(|one, other| one.system == other.system));
    data.extend([count(ftrace_events), count(systems.clone().count())].concat());
    for system in systems {
        data.extend([system[0].system.as_bytes(), &[0], &count(system.len())].concat());
        data.extend(system.iter().flat_map(|tracepoint| file(&tracepoint.description(settings))));
    }
    let (kallsyms, printk_formats, command_lines) = (count(0), count(0), file(""));
    [data, kallsyms, printk_formats, command_lines].concat()
}
