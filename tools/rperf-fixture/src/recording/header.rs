//! The events and features of a recording's perf.data.

use rperf_perf_data::{
    Attr, AttrFlags, BranchSampleType, CpuCount, Event, Feature, Features, FileBuildId, Header, Misc, Pmu,
    ReadFormat, SampleType,
};

use super::tracepoint::tracing_data;
use super::{BuildIds, EventKind, Format, Image, Recording, Role, TraceEvent, TraceMode};

// Indexes into the header's events.
pub const TRACE_EVENT: usize = 0;
pub const TRACKING_EVENT: usize = 1;
pub const SAMPLING_EVENT: usize = 2;

const SOFTWARE_DUMMY: u64 = 9;
const HARDWARE_CYCLES: u64 = 0;

/// An event has one id for each CPU.
pub fn event_id(event: usize, cpu: u32) -> u64 {
    (event as u64 + 1) * 10_000 + u64::from(cpu)
}

pub fn header(recording: &Recording, mode: TraceMode, trace: &TraceEvent) -> Header {
    let settings = &recording.settings;
    let (cpus, is_arm) =
        (recording.cpu_count(), matches!(recording.format(), Format::CoreSight(_) | Format::ArmSpe));
    let (family, model) = settings.cpu_model;
    let listed = recording
        .images
        .iter()
        .filter(|image| settings.build_ids == BuildIds::Header && image.role != Role::Jit);
    let described = Some(&recording.tracepoints).filter(|all| !all.is_empty());
    Header {
        raw_features: described
            .map(|all| (Feature::TRACING_DATA, tracing_data(all, settings)))
            .into_iter()
            .collect(),
        byte_order: settings.byte_order,
        attr_size: Some(settings.attr_size),
        events: events(recording, mode, trace, if mode.is_per_cpu { cpus } else { 1 }),
        features: Features {
            build_ids: listed.map(build_id).collect(),
            hostname: Some("simulated".to_owned()),
            os_release: Some("6.12.0".to_owned()),
            arch: Some(if is_arm { "aarch64" } else { "x86_64" }.to_owned()),
            cpu_count: Some(CpuCount { available: cpus, online: cpus }),
            cpuid: (!is_arm).then(|| format!("GenuineIntel,{family},{model},0")),
            pmus: vec![Pmu { kind: trace.pmu_type, name: trace.pmu.to_owned() }],
            ..Features::default()
        },
        ..Header::default()
    }
}

fn build_id(image: &Image) -> FileBuildId {
    FileBuildId {
        path: image.recorded_name().into(),
        build_id: image.build_id().into(),
        misc: if image.role.is_kernel() { Misc::KERNEL } else { Misc::USER },
        machine_pid: -1,
    }
}

fn events(recording: &Recording, mode: TraceMode, trace: &TraceEvent, ids_each: u32) -> Vec<Event> {
    let traces_kernel = recording.settings.traces_kernel;
    let mut common = Attr {
        sample_period: 1,
        sample_type: SampleType::IP | SampleType::TID | SampleType::IDENTIFIER,
        read_format: ReadFormat::ID,
        flags: AttrFlags::SAMPLE_ID_ALL,
        ..Attr::default()
    };
    common.sample_type.set(SampleType::TIME, mode.is_timed);
    common.sample_type.set(SampleType::CPU, mode.is_per_cpu);
    common.flags.set(AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV, !traces_kernel);

    let mut tracing = Attr { kind: trace.pmu_type, config: trace.config, ..common.clone() };
    tracing
        .sample_type
        .set(SampleType::DATA_SRC | SampleType::PHYS_ADDR, matches!(recording.format(), Format::ArmSpe));
    let mut tracking = Attr { kind: Attr::SOFTWARE, config: SOFTWARE_DUMMY, ..common.clone() };
    tracking.flags |= AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV | AttrFlags::TASK;
    tracking.flags |= AttrFlags::MMAP | AttrFlags::MMAP2 | AttrFlags::COMM | AttrFlags::COMM_EXEC;
    tracking.flags.set(AttrFlags::CONTEXT_SWITCH, mode.has_switches);
    tracking.flags.set(AttrFlags::BUILD_ID, recording.settings.build_ids == BuildIds::Mmap);

    let (trace_modifier, sample_modifier) = if traces_kernel { ("", "") } else { ("u", ":u") };
    let mut attrs =
        vec![(format!("{}//{trace_modifier}", trace.pmu), tracing), ("dummy:u".to_owned(), tracking)];
    let mut cycles = Attr { kind: Attr::HARDWARE, config: HARDWARE_CYCLES, ..common.clone() };
    let (has_pebs, is_sampled) =
        (recording.settings.intel_pt.has_pebs, recording.settings.intel_pt.is_sampled);
    cycles.sample_type |= SampleType::PERIOD;
    cycles.sample_type.set(SampleType::ADDR, has_pebs);
    cycles.sample_type.set(SampleType::AUX, is_sampled);
    cycles.flags.set(AttrFlags::AUX_OUTPUT, has_pebs);
    let mut sampling = (has_pebs || is_sampled).then(|| cycles.clone());
    for event in &recording.events {
        let EventKind::Sample { callers, deferred, branches, .. } = &event.kind else { continue };
        let attr = sampling.get_or_insert_with(|| cycles.clone());
        if !callers.is_empty() || deferred.is_some() {
            attr.sample_type |= SampleType::CALLCHAIN;
        }
        if deferred.is_some() {
            attr.flags |= AttrFlags::DEFER_CALLCHAIN;
        }
        if !branches.is_empty() {
            attr.sample_type |= SampleType::BRANCH_STACK;
            attr.branch_sample_type = BranchSampleType::ANY;
        }
    }
    attrs.extend(sampling.map(|attr| (format!("cycles{sample_modifier}"), attr)));
    for (own, tracepoint) in recording.tracepoints.iter().enumerate() {
        let has_callers = |event: &super::Event| matches!(&event.kind, EventKind::Tracepoint { index, frames, .. } if *index == own && frames.len() > 1);
        let (config, flags) = (tracepoint.id.into(), AttrFlags::SAMPLE_ID_ALL);
        let mut attr = Attr { kind: Attr::TRACEPOINT, config, flags, ..common.clone() };
        attr.sample_type |= SampleType::PERIOD | SampleType::RAW;
        attr.sample_type.set(SampleType::CALLCHAIN, recording.events.iter().any(has_callers));
        attrs.push((tracepoint.full_name(), attr));
    }
    let ids = |event| (0..ids_each).map(|cpu| event_id(event, cpu)).collect();
    attrs.into_iter().enumerate().map(|(index, (name, attr))| Event { name, attr, ids: ids(index) }).collect()
}
