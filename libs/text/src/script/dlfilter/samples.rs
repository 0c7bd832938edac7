//! Samples as a filter is told of them.

use std::ptr::null;

use rperf::flow::BranchFlags;
use rperf::perf_data::{self as data, Attr, Branch, Event, Misc, SampleType};
use rperf::{Pebs, Recorded, Sample, SampleKind, Stacks};

use super::abi;
use crate::script::data_source;
use crate::script::scope::Scope;

/// What perf puts in a member that the sample has no value for.
const ABSENT: u64 = u64::MAX;

/// The arrays that the latest sample points to, aligned and in this machine's byte order.
#[derive(Default)]
pub struct Arrays {
    raw: Vec<u8>,
    branches: Vec<Branch>,
    callchain: Vec<u64>,
}

impl Arrays {
    /// The members that are particular to a sample made from the trace.
    pub fn traced(
        &mut self,
        sample: &Sample,
        stacks: Stacks<'_>,
        attr: &Attr,
        scope: Scope<'_>,
        id: u64,
    ) -> abi::Sample {
        let (insn_cnt, cyc_cnt) = stacks.ipc.map_or((0, 0), |ipc| (ipc.instructions, ipc.cycles));
        let mut told = abi::Sample {
            ip: sample.ip.0,
            addr: sample.addr.0,
            time: sample.time,
            id,
            stream_id: id,
            period: sample.period().unwrap_or_else(|| attr.fixed_period()),
            insn_cnt,
            cyc_cnt,
            flags: (sample.flags - BranchFlags::PREDICTION).bits(),
            misc: scope.misc().0,
            ..abi::Sample::default()
        };
        if let SampleKind::Pebs { .. } = sample.kind {
            let record = Pebs(stacks.data);
            ((told.weight, told.ins_lat), told.transaction) = (record.latencies(), record.transaction());
            told.data_src = data_source::NONE;
        }
        sample.raw_data(stacks.data, &mut self.raw);
        self.attach(told, attr, stacks, &data::Sample::default())
    }

    /// The members that are particular to one of the recording's own samples.
    pub fn recorded(
        &mut self,
        recorded: &Recorded<'_>,
        sample: &data::Sample<'_>,
        Event { attr, ids, .. }: &Event,
    ) -> abi::Sample {
        let counter = sample.counters.iter().filter_map(|counter| counter.id).find(|id| ids.contains(id));
        let parts =
            if attr.sample_type.contains(SampleType::WEIGHT_STRUCT) { sample.weight >> 32 } else { 0 };
        let has_source = attr.sample_type.contains(SampleType::DATA_SRC);
        let told = abi::Sample {
            ip: sample.ip,
            addr: sample.addr,
            time: recorded.id.time.unwrap_or(ABSENT),
            id: counter.or(recorded.id.id).unwrap_or(ABSENT),
            stream_id: recorded.id.stream_id.unwrap_or(ABSENT),
            period: sample.period,
            weight: sample.weight - (parts << 32),
            ins_lat: parts as u16,
            p_stage_cyc: (parts >> 16) as u16,
            transaction: sample.transaction,
            data_src: if has_source { sample.data_source } else { data_source::NONE },
            phys_addr: sample.physical_addr,
            data_page_size: sample.data_page_size,
            code_page_size: sample.code_page_size,
            cgroup: sample.cgroup,
            misc: recorded.record.misc().0,
            vcpu: -1,
            ..abi::Sample::default()
        };
        sample.raw.clone_into(&mut self.raw);
        self.attach(told, attr, recorded.stacks, sample)
    }

    /// The stacks of `own` count where `stacks` has none.
    fn attach(
        &mut self,
        told: abi::Sample,
        attr: &Attr,
        stacks: Stacks<'_>,
        own: &data::Sample<'_>,
    ) -> abi::Sample {
        self.branches.clear();
        match stacks.branches {
            [] => self.branches.extend(own.branch_stack.iter()),
            _ => self.branches.extend(stacks.branch_entries()),
        }
        self.callchain.clear();
        match stacks.callchain {
            [] => self.callchain.extend(own.callchain.iter()),
            words => self.callchain.extend(words),
        }
        let has = |part| attr.sample_type.contains(part);
        abi::Sample {
            size: size_of::<abi::Sample>() as u32,
            cpumode: Misc(told.misc).cpu_mode() as u8,
            raw_size: self.raw.len() as u32,
            raw_data: start(&self.raw, has(SampleType::RAW)),
            brstack_nr: self.branches.len() as u64,
            brstack: start(&self.branches, has(SampleType::BRANCH_STACK)),
            raw_callchain_nr: self.callchain.len() as u64,
            raw_callchain: start(&self.callchain, has(SampleType::CALLCHAIN)),
            ..told
        }
    }
}

/// An array that the event does not have is null, unlike one that happens to be empty.
fn start<T>(array: &[T], event_has_it: bool) -> *const T {
    if array.is_empty() && !event_has_it { null() } else { array.as_ptr() }
}
