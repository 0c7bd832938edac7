//! The raw data of PSB and CBR samples, which perf keeps little-endian on any machine.

use rperf_flow::TraceOffset;
use rperf_perf_data::Attr;

use crate::SampleKind;

/// The kind of the events that no PMU counts.
pub(super) const EVENT_KIND: u32 = 1 << 31;
// Their values of `config`.
pub(super) const CBR: u64 = 5;
pub(super) const PSB: u64 = 6;

/// All zeros for the kinds that have none.
#[inline]
pub(super) fn raw_data(kind: SampleKind) -> [u8; 12] {
    let mut raw = [0; 12];
    match kind {
        SampleKind::Psb { offset } => raw[4..].copy_from_slice(&offset.0.to_le_bytes()),
        SampleKind::Cbr { ratio, nominal_ratio, kilohertz } => {
            (raw[0], raw[2]) = (ratio, nominal_ratio);
            raw[4..8].copy_from_slice(&kilohertz.to_le_bytes());
        }
        _ => {}
    }
    raw
}

impl SampleKind {
    /// What a PSB or CBR sample of an injected recording tells of, from its event and its raw data.
    pub fn of_injected(attr: &Attr, raw: &[u8]) -> Option<Self> {
        let (&[ratio, _, nominal_ratio, _], rest) = raw.split_first_chunk()?;
        Some(match (attr.kind, attr.config) {
            (EVENT_KIND, PSB) => Self::Psb { offset: TraceOffset(u64::from_le_bytes(*rest.first_chunk()?)) },
            (EVENT_KIND, CBR) => {
                Self::Cbr { ratio, nominal_ratio, kilohertz: u32::from_le_bytes(*rest.first_chunk()?) }
            }
            _ => return None,
        })
    }
}
