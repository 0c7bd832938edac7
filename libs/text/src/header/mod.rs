//! A recording's header, as `--header` prints it.

mod attr;
mod topology;

use std::os::unix::fs::MetadataExt;

use rperf::perf_data::{Cursor, Damage, Feature, Format, PerfData};

use crate::text::{Text, printable};
use crate::time_of_day::{self, ReferenceTime};

/// perf prints these only with `-I`.
const LONG: [Feature; 6] = [
    Feature::CPU_TOPOLOGY,
    Feature::NUMA_TOPOLOGY,
    Feature::CACHE,
    Feature::MEM_TOPOLOGY,
    Feature::HYBRID_TOPOLOGY,
    Feature::CPU_DOMAIN_INFO,
];

/// Lines without their `# `, and not yet escaped.
type Lines = Result<Vec<String>, Damage>;

/// What the header says of the machine and the events. If it `is_long`, the CPUs, caches and memory nodes are listed.
pub fn header(data: &PerfData, is_long: bool) -> Text {
    let mut lines = vec!["========".to_owned()];
    if let Ok(file) = data.name().metadata() {
        lines
            .push(format!("captured on    : {}", time_of_day::local(file.mtime() as u64, c"%a %b %e %T %Y")));
    }
    let (is_file, records) = (data.format() != Format::Pipe, data.record_range());
    if is_file {
        lines.push("header version : 1".to_owned());
    }
    // The records of such recordings are counted as if they were plain and in one file.
    if is_file && data.raw_feature(Feature::COMPRESSED).is_none() && data.thread_files().is_empty() {
        let (start, end) = (records.start.0, records.end.0);
        lines.extend(
            [("data offset", start), ("data size", end - start), ("feat offset", end)]
                .map(|(name, value)| format!("{name:15}: {value}")),
        );
    }
    let mut missing = String::new();
    for feature in (1..).map(Feature).take_while(|feature| feature.name().is_some()) {
        match data.feature_fields(feature) {
            None => missing += &format!("{feature} "),
            Some(_) if !is_long && LONG.contains(&feature) => {
                lines.push(format!("{feature} info available, use -I to display"))
            }
            Some(fields) => lines.extend(
                describe(data, feature, fields).unwrap_or_else(|cause| vec![format!("{feature}: {cause}")]),
            ),
        }
    }
    lines.extend(is_file.then(|| format!("missing features: {missing}")));
    let mut text = Text::default();
    lines.iter().for_each(|line| writeln!(text, "# {}", printable(line.as_bytes())));
    text.put("# ========\n#\n");
    text
}

fn describe(data: &PerfData, feature: Feature, mut fields: Cursor<'_>) -> Lines {
    let features = data.features();
    let line = match feature {
        Feature::TRACING_DATA | Feature::BUILD_ID => return Ok(Vec::new()),
        Feature::HOSTNAME => format!("hostname : {}", fields.string()?),
        Feature::OSRELEASE => format!("os release : {}", fields.string()?),
        Feature::VERSION => format!("perf version : {}", fields.string()?),
        Feature::ARCH => format!("arch : {}", fields.string()?),
        Feature::NRCPUS => {
            let available = format!("nrcpus avail : {}", fields.u32()?);
            return Ok(vec![format!("nrcpus online : {}", fields.u32()?), available]);
        }
        Feature::CPUDESC => format!("cpudesc : {}", features.cpu_description.as_deref().unwrap_or_default()),
        Feature::CPUID => format!("cpuid : {}", fields.string()?),
        Feature::TOTAL_MEM => format!("total memory : {} kB", fields.u64()?),
        Feature::CMDLINE => format!("cmdline : {} ", features.cmdline.join(" ").replace('\'', "\\'")),
        Feature::EVENT_DESC => {
            let (count, size) = (fields.u32()?, fields.u32()?);
            let events = data.events().iter().take(count as usize);
            return Ok(events.map(|event| attr::line(event, size, &features.pmus)).collect());
        }
        Feature::BRANCH_STACK => "contains samples with branch stack".to_owned(),
        Feature::PMU_MAPPINGS => {
            let pmus = features.pmus.iter().map(|pmu| format!("{} = {}", pmu.name, pmu.kind));
            format!("pmu mappings: {}", listed(pmus.collect()))
        }
        Feature::GROUP_DESC => {
            return fields.list(|group| {
                let (name, leader, members) = (group.string()?, group.u32()?, group.u32()?);
                let events = data.events().iter().skip(leader as usize).take(members as usize);
                let events: Vec<_> = events.map(|event| &*event.name).collect();
                Ok(format!("group: {}{{{}}}", name.replace("{anon_group}", ""), events.join(",")))
            });
        }
        Feature::AUXTRACE => "contains AUX area data (e.g. instruction trace)".to_owned(),
        Feature::STAT => "contains stat data".to_owned(),
        Feature::SAMPLE_TIME => {
            let (first, last) = (fields.u64()?, fields.u64()?);
            return Ok(vec![
                format!("time of first sample : {}", Text::default().time(first, 0, false)),
                format!("time of last sample : {}", Text::default().time(last, 0, false)),
                format!("sample duration : {:10.3} ms", last.saturating_sub(first) as f64 / 1e6),
            ]);
        }
        // The feature holds the clock's resolution in nanoseconds.
        Feature::CLOCKID => format!("clockid frequency: {} MHz", 1000.0 / fields.u64()?.max(1) as f64),
        Feature::DIR_FORMAT => format!("directory data version : {}", fields.u64()?),
        Feature::COMPRESSED => {
            let (_version, kind) = (fields.u32()?, if fields.u32()? == 1 { "Zstd" } else { "Unknown" });
            format!("compressed : {kind}, level = {}, ratio = {}", fields.u32()?, fields.u32()?)
        }
        Feature::CPU_PMU_CAPS => format!("cpu pmu capabilities: {}", capabilities(&mut fields)?),
        Feature::PMU_CAPS => {
            return fields.list(|pmu| {
                let capabilities = capabilities(pmu)?;
                Ok(format!("{} pmu capabilities: {capabilities}", pmu.string()?))
            });
        }
        Feature::CLOCK_DATA => return ReferenceTime::of(data).map(reference_time).ok_or(Damage::TooShort),
        Feature::E_MACHINE => {
            return Ok(vec![
                format!("e_machine : {}", fields.u32()?),
                format!("  e_flags : {}", fields.u32()?),
            ]);
        }
        Feature::CLN_SIZE => format!("cacheline size: {}", fields.u32()?),
        Feature::BPF_PROG_INFO if fields.u32()? == 0 => "bpf_prog_info empty".to_owned(),
        Feature::BPF_BTF if fields.u32()? == 0 => "btf info empty".to_owned(),
        Feature::CPU_TOPOLOGY => {
            return topology::cpus(fields, features.cpu_count.map_or(0, |count| count.available));
        }
        Feature::NUMA_TOPOLOGY => return topology::memory_nodes(fields),
        Feature::CACHE => return topology::caches(fields),
        Feature::HYBRID_TOPOLOGY => return topology::kinds_of_core(fields),
        _ => format!("{feature} info available, which only perf displays"),
    };
    Ok(vec![line])
}

fn listed(items: Vec<String>) -> String {
    if items.is_empty() { "not available".to_owned() } else { items.join(", ") }
}

fn capabilities(fields: &mut Cursor<'_>) -> Result<String, Damage> {
    fields.list(|pair| Ok(format!("{}={}", pair.string()?, pair.string()?))).map(listed)
}

fn reference_time(reference @ ReferenceTime { clock, time_of_day, time }: ReferenceTime) -> Vec<String> {
    let name = match clock {
        0 => "realtime",
        1 => "monotonic",
        4 => "monotonic_raw",
        7 => "boottime",
        11 => "tai",
        _ => "(not found)",
    };
    let (date, seconds) =
        (reference.date(time, false), |time, is_fine| Text::default().time(time, 0, is_fine).to_string());
    vec![
        format!("clockid: {name} ({clock})"),
        format!(
            "reference time: {date} = {} (TOD) = {} ({name})",
            seconds(time_of_day, false),
            seconds(time, true)
        ),
    ]
}
