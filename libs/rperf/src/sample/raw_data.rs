//! The raw data of the samples that perf makes up for Intel PT, which it keeps little-endian on any machine.

use rperf_flow::{Address, Datum, Notice, TraceOffset};
use rperf_perf_data::Attr;

use crate::sample::synthetic::{SYNTHETIC_KIND, Synthetic};
use crate::sample::{Sample, SampleKind};

/// Replaces `raw` with the data of a sample whose target is `addr`. Kinds that have none leave it empty.
#[inline]
pub(crate) fn encode(kind: SampleKind, addr: Address, data: &[Datum], raw: &mut Vec<u8>) {
    raw.clear();
    let (flags, payload): (u32, _) = match kind {
        SampleKind::Psb { offset } => (0, Some(offset.0)),
        SampleKind::Cbr { ratio, nominal_ratio, kilohertz } => {
            (u32::from_le_bytes([ratio, 0, nominal_ratio, 0]), Some(kilohertz.into()))
        }
        SampleKind::Notice(Notice::Write { payload, has_ip }) => (has_ip.into(), Some(payload)),
        SampleKind::Notice(Notice::Mwait(payload) | Notice::PowerExit(payload)) => (0, Some(payload)),
        SampleKind::Notice(Notice::PowerEntry(payload)) => (0, Some(payload.into())),
        SampleKind::Notice(Notice::ExecutionStop { has_ip }) => (has_ip.into(), None),
        SampleKind::Notice(Notice::InterruptFlag { is_set, by_branch }) => {
            (u32::from(is_set) | u32::from(by_branch) << 1, Some(addr.0))
        }
        SampleKind::Notice(Notice::ControlFlow { kind, vector, has_ip }) => {
            (u32::from_le_bytes([kind | u8::from(has_ip) << 7, vector, data.len() as u8, 0]), None)
        }
        _ => return,
    };
    raw.extend(flags.to_le_bytes());
    let words = payload.into_iter().chain(data.iter().flat_map(|&(kind, value)| [kind.into(), value]));
    raw.extend(words.flat_map(u64::to_le_bytes));
}

impl Sample {
    /// Replaces `raw` with the raw data that perf gives it, which holds its [`data`](crate::Stacks::data).
    /// Only Intel PT's own events, such as PTWRITE, have any.
    pub fn raw_data(&self, data: &[Datum], raw: &mut Vec<u8>) {
        encode(self.kind, self.addr, data, raw);
    }
}

impl SampleKind {
    /// What such a sample of an injected recording tells of, and its [data](crate::Stacks::data).
    pub fn of_injected(attr: &Attr, raw: &[u8]) -> Option<(Self, Vec<Datum>)> {
        let (&[first, second, third, _], rest) =
            raw.split_first_chunk().filter(|_| attr.kind == SYNTHETIC_KIND)?;
        let event =
            Synthetic::ALL.into_iter().find(|event| event.identity() == (SYNTHETIC_KIND, attr.config));
        let words: Vec<_> = rest.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
        let (payload, is_set) = (words.first().copied(), first & 1 != 0);
        let notice = match event? {
            Synthetic::Psb => return Some((Self::Psb { offset: TraceOffset(payload?) }, Vec::new())),
            Synthetic::Cbr => {
                return Some((
                    Self::Cbr { ratio: first, nominal_ratio: third, kilohertz: payload? as u32 },
                    Vec::new(),
                ));
            }
            Synthetic::ControlFlow => {
                let data = words
                    .as_chunks()
                    .0
                    .iter()
                    .take(third.into())
                    .map(|&[kind, value]| (kind as u16 & 0x3f, value));
                let notice =
                    Notice::ControlFlow { kind: first & 0x1f, vector: second, has_ip: first >> 7 != 0 };
                return Some((Self::Notice(notice), data.collect()));
            }
            Synthetic::Write => Notice::Write { payload: payload?, has_ip: is_set },
            Synthetic::Mwait => Notice::Mwait(payload?),
            Synthetic::PowerEntry => Notice::PowerEntry(payload? as u16),
            Synthetic::ExecutionStop => Notice::ExecutionStop { has_ip: is_set },
            Synthetic::PowerExit => Notice::PowerExit(payload?),
            Synthetic::InterruptFlag => Notice::InterruptFlag { is_set, by_branch: first & 2 != 0 },
            _ => return None,
        };
        Some((Self::Notice(notice), Vec::new()))
    }
}
