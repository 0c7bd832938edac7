//! Makes a valid recording from random words.

use std::io::Cursor;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rperf_perf_data::*;

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

const TEXT: &[u8] = b"/a/path/that/is/long/enough/to/be/cut/anywhere";

#[derive(Clone, Debug)]
pub struct Recipe {
    pub header: Header,
    pub is_pipe: bool,
    /// The random words of each record.
    records: Vec<[u64; 8]>,
    branches: Vec<Branch>,
}

pub fn recipes() -> impl Strategy<Value = Recipe> {
    let branch = any::<[u64; 3]>().prop_map(|[from, to, flags]| Branch { from, to, flags });
    let events = prop::collection::vec(any::<[u64; 6]>(), 1..4);
    let records = prop::collection::vec(any::<[u64; 8]>(), 0..16);
    (any::<[bool; 2]>(), events, records, prop::collection::vec(branch, 3)).prop_map(
        |([is_big, is_pipe], events, records, branches)| {
            let build_id = FileBuildId {
                path: TEXT.to_vec(),
                build_id: vec![9; 16],
                misc: Misc::KERNEL,
                machine_pid: -1,
            };
            let header = Header {
                byte_order: if is_big { ByteOrder::Big } else { ByteOrder::Little },
                events: (0..).zip(events).map(|(index, words)| event(index, words)).collect(),
                features: Features {
                    build_ids: vec![build_id],
                    hostname: Some("x".repeat(60 + records.len())),
                    cpu_count: Some(CpuCount { available: 4, online: 2 }),
                    cmdline: vec!["perf".into(), String::new()],
                    pmus: vec![Pmu { kind: 8, name: "intel_pt".into() }],
                    sample_time: Some((1, 2)),
                    ..Features::default()
                },
                ..Header::default()
            };
            Recipe { header, is_pipe, records, branches }
        },
    )
}

fn event(index: u64, [a, b, c, d, e, f]: [u64; 6]) -> Event {
    let attr = Attr {
        kind: a as u32,
        config: b,
        sample_period: c,
        sample_type: SampleType::from_bits_truncate(d) | SampleType::IDENTIFIER,
        read_format: ReadFormat::from_bits_truncate(a) - ReadFormat::GROUP,
        flags: AttrFlags::from_bits_retain(e) | AttrFlags::SAMPLE_ID_ALL,
        branch_sample_type: BranchSampleType::from_bits_retain(f),
        sample_regs_user: a & 0x1101,
        sample_regs_intr: b & 0x11,
        sample_max_stack: (a >> 32) as u16 & 0x101,
        config4: c & 1,
        newer_fields: vec![1; usize::from(f % 8 == 0)],
        ..Attr::default()
    };
    Event { name: format!("event {index}"), attr, ids: vec![100 + index, 200 + index] }
}

impl Recipe {
    /// Each record, with only the fields that its event keeps.
    pub fn records(&self) -> impl Iterator<Item = (SampleId, Body<'_>)> {
        self.records.iter().map(|words| {
            let &[choice, a, b, c, ..] = words;
            let event = a as usize % self.header.events.len();
            let Event { attr, ids, .. } = &self.header.events[event];
            let has = |field| attr.sample_type.contains(field);
            let (pid, tid, text) = (b as i32, c as i32, &TEXT[..b as usize % TEXT.len()]);
            let id = SampleId {
                event,
                pid: has(SampleType::TID).then_some(pid),
                tid: has(SampleType::TID).then_some(tid),
                time: has(SampleType::TIME).then_some(a),
                cpu: has(SampleType::CPU).then_some(pid ^ tid),
                id: Some(ids[c as usize % 2]),
                stream_id: has(SampleType::STREAM_ID).then_some(b),
            };
            let details = Some(MmapDetails {
                file: FileIdentity::BuildId(&TEXT[..c as usize % 21]),
                protection: 5,
                flags: 2,
            });
            let piece = Auxtrace {
                offset: a,
                reference: b,
                buffer: 1,
                tid,
                cpu: pid,
                trace: &text[..text.len() & !7],
            };
            match choice % 10 {
                0 => (
                    id,
                    Body::Mmap(Mmap {
                        pid,
                        tid,
                        address: a,
                        len: b,
                        file_offset: c,
                        path: text,
                        is_data: false,
                        details,
                    }),
                ),
                1 => (id, Body::Comm(Comm { pid, tid, name: text, is_exec: c % 2 == 0 })),
                2 => (id, Body::TextPoke(TextPoke { address: a, old: text, new: b"new" })),
                3 => (id, Body::CallchainDeferred { cookie: a, callchain: words[..b as usize % 8].into() }),
                4 => (SampleId::default(), Body::Auxtrace(piece)),
                5 => (SampleId::default(), Body::FinishedRound),
                _ => (id, Body::Sample(self.sample(attr, words))),
            }
        })
    }

    fn sample<'a>(&'a self, attr: &Attr, words: &'a [u64; 8]) -> Sample<'a> {
        use SampleType as T;
        let &[_, a, b, c, d, e, f, g] = words;
        let has = |field| attr.sample_type.intersects(field);
        let word = |field, value| if has(field) { value } else { 0 };
        let len = |field, len| word(field, len) as usize;
        let branch_word =
            |field, value| word(T::BRANCH_STACK, value) * u64::from(attr.branch_sample_type.contains(field));
        let registers = |field, mask: u64| match word(field, g % 3) {
            0 => Registers::default(),
            abi => {
                Registers { abi, values: words[..mask.count_ones() as usize].into(), simd: Words::default() }
            }
        };
        let counter_words = 1 + attr.read_format.bits().count_ones() as usize;
        let counters = Counters { format: attr.read_format, words: words[..counter_words].into() };
        Sample {
            ip: word(T::IP, a),
            addr: word(T::ADDR, b),
            period: if has(T::PERIOD) { c } else { attr.sample_period },
            counters: if has(T::READ) { counters } else { Counters::default() },
            callchain: words[..len(T::CALLCHAIN, d % 8)].into(),
            raw: &TEXT[..len(T::RAW, 4 + e % 3 * 8)],
            branch_stack: self.branches[..len(T::BRANCH_STACK, f % 4)].into(),
            branch_hw_index: branch_word(BranchSampleType::HW_INDEX, d),
            branch_counters: words[..branch_word(BranchSampleType::COUNTERS, f % 4) as usize].into(),
            user_registers: registers(T::REGS_USER, attr.sample_regs_user),
            user_stack: &TEXT[..len(T::STACK_USER, c % 3 * 8)],
            user_stack_used: word(T::STACK_USER, c % 3),
            weight: word(T::WEIGHT | T::WEIGHT_STRUCT, d),
            data_source: word(T::DATA_SRC, e),
            transaction: word(T::TRANSACTION, f),
            interrupt_registers: registers(T::REGS_INTR, attr.sample_regs_intr),
            physical_addr: word(T::PHYS_ADDR, g),
            cgroup: word(T::CGROUP, !a),
            data_page_size: word(T::DATA_PAGE_SIZE, !b),
            code_page_size: word(T::CODE_PAGE_SIZE, !c),
            aux: &TEXT[..len(T::AUX, b % 3 * 8)],
        }
    }

    pub fn write(&self) -> Vec<u8> {
        let start = if self.is_pipe { Writer::pipe } else { Writer::file };
        let mut writer = start(Cursor::new(Vec::new()), &self.header).unwrap();
        for (id, body) in self.records() {
            writer.write(Misc::USER, &id, &body).unwrap();
        }
        writer.finish().unwrap().into_inner()
    }
}
