//! The fields that show a value of the sample itself: its weights, memory access, control group and registers.

use rperf::perf_data::{Attr, PerfData, RecordType, Registers, Sample, SampleType};
use rperf::{Pebs, Recording};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::data_source;
use super::fields::Fields;
use super::layout::Layout;
use super::page::{Blank, Page};
use crate::text::{Text, printable};

/// By their bits in `perf_regs.h`.
const X86: &str = "AX BX CX DX SI DI BP SP IP FLAGS CS SS DS ES FS GS R8 R9 R10 R11 R12 R13 R14 R15";
const ARM: &str = "r0 r1 r2 r3 r4 r5 r6 r7 r8 r9 r10 fp ip sp lr pc";

/// What the recording calls its registers and control groups.
#[derive(Default)]
pub struct Names {
    architecture: String,
    groups: FxHashMap<u64, String>,
}

impl Names {
    pub fn new(recording: &Recording, with_groups: bool) -> Self {
        let data = recording.perf_data();
        let records = data.filter(|_| with_groups).into_iter().flat_map(PerfData::records).flatten();
        let groups = records.filter(|record| record.kind() == RecordType::CGROUP).filter_map(|record| {
            let mut fields = record.fields();
            Some((fields.u64().ok()?, printable(fields.c_string().ok()?).into_owned()))
        });
        let architecture = data.and_then(|data| data.features().arch.clone()).unwrap_or("x86".into());
        Self { architecture, groups: groups.collect() }
    }

    fn register(&self, number: usize) -> String {
        let listed = |names: &str| names.split(' ').nth(number).map(str::to_owned);
        let name = match (&*self.architecture, number) {
            ("aarch64" | "arm64", 0..=29) => Some(format!("x{number}")),
            ("aarch64" | "arm64", 30..=32) => Some(["lr", "sp", "pc"][number - 30].into()),
            ("aarch64" | "arm64", 46) => Some("vg".into()),
            (arm, _) if arm.starts_with("arm") => listed(ARM),
            (x86, _) if x86.contains("86") => {
                listed(X86).or_else(|| Some(format!("XMM{}", number.checked_sub(32)? / 2)))
            }
            _ => None,
        };
        name.unwrap_or_else(|| format!("reg{number}"))
    }
}

/// The numbers of the registers in a mask.
fn sampled(mask: u64) -> impl Iterator<Item = usize> {
    (0..64).filter(move |number| mask >> number & 1 == 1)
}

/// What a PEBS record in the trace has of these values. `registers` is room for those.
pub fn of_pebs<'a>(
    record: Pebs<'_>,
    is_32_bit: bool,
    attr: &Attr,
    registers: &'a mut Vec<u64>,
) -> Sample<'a> {
    registers
        .extend(sampled(attr.sample_regs_intr).map(|number| record.register(number as u32).unwrap_or(0)));
    let (weight, latency) = record.latencies();
    let latency =
        if attr.sample_type.contains(SampleType::WEIGHT_STRUCT) { u64::from(latency) << 32 } else { 0 };
    let interrupt_registers = Registers {
        abi: if is_32_bit { 1 } else { 2 },
        values: registers[..].into(),
        ..Registers::default()
    };
    Sample {
        weight: weight | latency,
        data_source: data_source::NONE,
        interrupt_registers,
        ..Sample::default()
    }
}

#[derive(Clone, Copy)]
pub struct Values<'a> {
    pub layout: &'a Layout,
    pub names: &'a Names,
    pub sample: &'a Sample<'a>,
}

impl Values<'_> {
    fn shows(self, field: Fields) -> bool {
        self.layout.fields.contains(field)
    }

    fn weights(self) -> impl Iterator<Item = (Fields, u64)> {
        let weight = self.sample.weight;
        let parts =
            if self.layout.attr.sample_type.contains(SampleType::WEIGHT_STRUCT) { weight >> 32 } else { 0 };
        let all = [
            (Fields::WEIGHT, weight - (parts << 32)),
            (Fields::INS_LAT, parts & 0xffff),
            (Fields::RETIRE_LAT, parts >> 16),
        ];
        all.into_iter().filter(move |&(field, _)| self.shows(field))
    }

    fn page_sizes(self) -> impl Iterator<Item = (Fields, u64)> {
        let all = [
            (Fields::DATA_PAGE_SIZE, self.sample.data_page_size),
            (Fields::CODE_PAGE_SIZE, self.sample.code_page_size),
        ];
        all.into_iter().filter(move |&(field, _)| self.shows(field))
    }

    /// Each set that is shown, with its ABI.
    fn register_sets(self) -> impl Iterator<Item = (Fields, u64, impl Iterator<Item = (String, u64)>)> {
        let (attr, sample) = (&self.layout.attr, self.sample);
        let all = [
            (Fields::IREGS, attr.sample_regs_intr, sample.interrupt_registers),
            (Fields::UREGS, attr.sample_regs_user, sample.user_registers),
        ];
        all.into_iter().filter(move |(field, _, set)| self.shows(*field) && !set.values.is_empty()).map(
            move |(field, mask, set)| {
                (
                    field,
                    set.abi,
                    sampled(mask).map(move |number| self.names.register(number)).zip(set.values.iter()),
                )
            },
        )
    }

    pub fn before_ip(self, page: &mut Page) {
        if self.shows(Fields::DATA_SRC) {
            let start = page.text.len();
            data_source::write(page.text.address(self.sample.data_source).put(" "), self.sample.data_source);
            page.leave(Blank::DataSource(page.text.len() - start));
        }
        self.weights().for_each(|(_, weight)| _ = page.text.unsigned(weight, 16));
        if self.shows(Fields::CGROUP) {
            page.text
                .put(" ")
                .put(self.names.groups.get(&self.sample.cgroup).map_or("unknown", String::as_str));
        }
    }

    pub fn registers(self, text: &mut Text) {
        for (_, abi, registers) in self.register_sets() {
            write!(text, " ABI:{abi} ");
            registers.for_each(|(name, value)| write!(text, "{name:>5}:{value:#x} "));
        }
    }

    pub fn pages(self, text: &mut Text) {
        if self.shows(Fields::PHYS_ADDR) {
            text.address(self.sample.physical_addr);
        }
        for (_, size) in self.page_sizes() {
            let unit = (1..4).take_while(|unit| size >> (10 * unit) > 1).count();
            match size {
                0 => write!(text, " N/A"),
                _ => write!(text, " {}{}", size >> (10 * unit), ["B", "K", "M", "G"][unit]),
            }
        }
    }

    /// The members of `--json`.
    pub fn json(self) -> impl Iterator<Item = (Fields, Value)> {
        let hexadecimal = |value: u64| json!(format!("{value:#x}"));
        let others = [
            (Fields::DATA_SRC, hexadecimal(self.sample.data_source)),
            (Fields::PHYS_ADDR, hexadecimal(self.sample.physical_addr)),
            (Fields::CGROUP, json!(self.names.groups.get(&self.sample.cgroup))),
        ];
        let numbers = self.weights().chain(self.page_sizes()).map(|(field, number)| (field, json!(number)));
        let registers = self.register_sets().map(move |(field, _, registers)| {
            // A vector register has two words.
            let mut named = serde_json::Map::new();
            registers.for_each(|(name, value)| {
                _ = named
                    .insert(if named.contains_key(&name) { name + "_high" } else { name }, hexadecimal(value))
            });
            (field, named.into())
        });
        others.into_iter().filter(move |&(field, _)| self.shows(field)).chain(numbers).chain(registers)
    }
}
