//! How an Intel PT recording was made: its AUXTRACE_INFO record and its event's configuration.

use rperf_intel_pt::{Config, Depth, Errata, Timing};
use rperf_perf_data::{Attr, AttrFlags, PerfData, SampleType, TimeConversion};

use super::filter::Filter;
use crate::input::Source;

/// Bits of the event's configuration that AUXTRACE_INFO does not name.
const PASS_THROUGH: u64 = 1 << 0;
const POWER_EVENTS: u64 = 1 << 4;
const BRANCH_ENABLE: u64 = 1 << 13;
const PSB_PERIOD_SHIFT: u64 = 24;
const EVENT_ENABLE: u64 = 1 << 31;
const TNT_DISABLE: u64 = 1 << 55;

/// Where the side band says which thread a CPU runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Switches {
    Nowhere,
    Tracepoints,
    /// Records of the traced threads alone.
    OwnRecords,
    /// Records of every switch on the CPU.
    AllRecords,
}

#[derive(Debug)]
pub(super) struct Info {
    pub event: Option<usize>,
    pub config: Config,
    pub clock: TimeConversion,
    /// Why the trace's time cannot be tied to the records, if it cannot.
    pub untimed: Option<&'static str>,
    pub switches: Switches,
    pub is_snapshot: bool,
    pub is_per_cpu: bool,
    pub has_user: bool,
    pub has_kernel: bool,
    pub has_tsc: bool,
    pub has_mtc: bool,
    pub filter: Filter,
    filter_text: String,
    pub has_power_events: bool,
    pub has_control_flow_events: bool,
    pub kilohertz_per_ratio: u32,
    /// About how many bytes lie between two PSBs.
    pub psb_spacing: u64,
}

pub(super) fn errata(cpu: Option<(u32, u32)>) -> Errata {
    cpu.map_or(Errata::empty(), |(family, model)| Errata::of(family, model))
}

/// The family and model in a text such as `GenuineIntel,6,94,3` or `GenuineIntel-6-5E-3`.
fn cpu_model(cpuid: &str) -> Option<(u32, u32)> {
    let mut parts = cpuid.strip_prefix("GenuineIntel")?.split([',', '-']).skip(1);
    let (family, model) = (parts.next()?.parse().ok()?, parts.next()?);
    Some((family, u32::from_str_radix(model, if cpuid.contains('-') { 16 } else { 10 }).ok()?))
}

impl Info {
    pub(super) fn read(data: &PerfData, words: &[u64], source: &Source) -> Result<Self, String> {
        let Some((
            &[pmu, shift, mult, zero, has_zero, tsc_bit, noretcomp_bit, switches, snapshot, per_cpu],
            newer,
        )) = words.split_first_chunk()
        else {
            return Err(format!("its AUXTRACE_INFO record has {} values, too few for Intel PT", words.len()));
        };
        let [mtc_bit, mtc_period_bits, tsc_ticks, crystal_ticks, cyc_bit, nominal_ratio, filter_length] =
            std::array::from_fn(|index| newer.get(index).copied().unwrap_or(0));
        let event = data.events().iter().position(|event| u64::from(event.attr.kind) == pmu);
        let fallback = Attr::default();
        let attr = event.map_or(&fallback, |event| &data.events()[event].attr);
        let has = |bits: u64| attr.config & bits != 0;
        // The filter's text ends with a NUL, and is padded to whole words.
        let filter_words = if filter_length == 0 { 0 } else { filter_length / 8 + 1 };
        let rest = newer.get(7..).and_then(|rest| rest.split_at_checked(usize::try_from(filter_words).ok()?));
        let (filter, newest) = rest.unwrap_or_default();
        let filter: Vec<_> =
            filter.iter().flat_map(|word| word.to_le_bytes()).take_while(|&byte| byte != 0).collect();
        let filter_text = String::from_utf8_lossy(&filter).into_owned();
        let filter = Filter::parse(&filter_text)
            .ok_or_else(|| format!("its address filter {filter_text:?} cannot be read"))?;

        let clock =
            TimeConversion { shift: shift as u16, mult: (mult as u32).max(1), zero, ..Default::default() };
        let hertz = TimeConversion { zero: 0, ..clock }.ns_to_ticks(1_000_000_000);
        // The bus clock runs at about 100 MHz.
        let nominal_ratio =
            if nominal_ratio == 0 { hertz.saturating_add(50_000_000) / 100_000_000 } else { nominal_ratio };
        let untimed = if source.ignores_time {
            Some("its time is ignored (Z)")
        } else if !has(tsc_bit) {
            Some("it was recorded without timestamps (tsc=0)")
        } else if has_zero == 0 {
            Some("its kernel could not turn the time stamp counter into perf's time")
        } else if !data.events().iter().all(|event| event.attr.sample_type.contains(SampleType::TIME)) {
            Some("its records have no time, as with --per-thread")
        } else {
            None
        };
        let timing = Timing {
            mtc_shift: (attr.config & mtc_period_bits).unbounded_shr(mtc_period_bits.trailing_zeros()) as u8,
            tsc_per_crystal: (tsc_ticks as u32, crystal_ticks as u32),
            nominal_ratio: nominal_ratio as u8,
            has_cycles: has(cyc_bit),
            ..Timing::default()
        };
        let config = Config {
            has_branches: !has(PASS_THROUGH) || has(BRANCH_ENABLE),
            compresses_returns: !has(noretcomp_bit),
            is_timed: untimed.is_none(),
            timing,
            has_event_trace: newest.first().is_some_and(|&can| can != 0),
            errata: errata(source.cpu_model.or_else(|| cpu_model(data.features().cpuid.as_ref()?))),
            // Without TNT packets, the code cannot be followed.
            depth: if has(TNT_DISABLE) { Depth::Addresses } else { Depth::Full },
            ..Config::default()
        };
        Ok(Self {
            event,
            config,
            clock,
            untimed,
            switches: match switches {
                0 => Switches::Nowhere,
                1 => Switches::Tracepoints,
                2 => Switches::OwnRecords,
                _ => Switches::AllRecords,
            },
            psb_spacing: 2048 << (attr.config >> PSB_PERIOD_SHIFT & 0xf),
            is_snapshot: snapshot != 0,
            is_per_cpu: per_cpu != 0,
            has_user: !attr.flags.contains(AttrFlags::EXCLUDE_USER),
            has_kernel: !attr.flags.contains(AttrFlags::EXCLUDE_KERNEL),
            has_tsc: has(tsc_bit),
            has_mtc: has(mtc_bit),
            filter,
            filter_text,
            has_power_events: has(POWER_EVENTS),
            has_control_flow_events: has(EVENT_ENABLE),
            kilohertz_per_ratio: (hertz.checked_div(nominal_ratio).unwrap_or(0) / 1000) as u32,
        })
    }

    pub(super) fn settings(&self) -> Vec<(&'static str, String)> {
        let listed = |items: &[(bool, &str)]| {
            let names: Vec<_> = items.iter().filter(|item| item.0).map(|item| item.1).collect();
            if names.is_empty() { "none".to_owned() } else { names.join(", ") }
        };
        let on = |is_on| if is_on { "on" } else { "off" }.to_owned();
        let Config { timing, .. } = self.config;
        let mtc = format!("MTC (period {})", timing.mtc_shift);
        vec![
            ("traced", listed(&[(self.has_user, "user space"), (self.has_kernel, "kernel")])),
            ("mode", if self.is_snapshot { "snapshot" } else { "full trace" }.to_owned()),
            ("branches", on(self.config.has_branches)),
            ("return compression", on(self.config.compresses_returns)),
            (
                "timing packets",
                listed(&[(self.has_tsc, "TSC"), (self.has_mtc, &mtc), (timing.has_cycles, "CYC")]),
            ),
            (
                "address filter",
                if self.filter.is_empty() { on(false) } else { self.filter_text.escape_debug().to_string() },
            ),
            ("nominal clock ratio", timing.nominal_ratio.to_string()),
        ]
    }
}
