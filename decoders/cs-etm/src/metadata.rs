//! The words of an AUXTRACE_INFO record, as Linux perf and Android simpleperf write them.

use rperf_opencsd_sys::{Core, Etm3Registers, Etm4Registers, Protocol};

use crate::TraceUnit;

const ETM3_MAGIC: u64 = 0x3030_3030_3030_3030;
const ETM4_MAGIC: u64 = 0x4040_4040_4040_4040;
const ETE_MAGIC: u64 = 0x5050_5050_5050_5050;
const NEWEST_VERSION: u64 = 2;
/// TS_SOURCE for the virtual count, which is the kernel's clock.
const VIRTUAL_TIME: u64 = 1;

/// One traced CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpu {
    /// Its number.
    pub number: u32,
    /// Its trace unit.
    pub unit: TraceUnit,
    /// Its id in formatter frames, unless the hardware was given [another](crate::Sources::assign).
    pub trace_id: u8,
    /// Whether its timestamps are on the kernel's clock.
    pub has_kernel_clock: bool,
}

/// How a recording was traced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metadata {
    /// The version of its layout.
    pub version: u64,
    /// The `type` of the event that made the trace.
    pub pmu_type: u32,
    /// Whether the buffers were rings that were copied on request.
    pub is_snapshot: bool,
    /// The traced CPUs. There is at least one.
    pub cpus: Vec<Cpu>,
}

/// Why metadata cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum MetadataError {
    /// It ends before it has described a CPU.
    #[error("it describes no CPU")]
    Empty,
    /// Its layout is newer than those that are known.
    #[error("it has version {0}, and only versions 0 to {NEWEST_VERSION} are known")]
    Version(u64),
    /// The entry with this index ends too soon.
    #[error("the entry for CPU number {0} in its list lacks registers")]
    Short(u32),
    /// The entry with this index starts with this unknown word.
    #[error("the entry for CPU number {0} in its list is of an unknown trace unit (magic {1:#x})")]
    Magic(u32, u64),
    /// It gives an id in a layout of this major version.
    #[error("a hardware trace id has version {0}, and only version 0 is known")]
    HardwareId(u64),
}

impl Metadata {
    /// Reads the words that follow the record's type.
    ///
    /// # Errors
    /// If they are too few, or of an unknown version or trace unit.
    pub fn parse(words: &[u64]) -> Result<Self, MetadataError> {
        let (&[version, pmu_and_cpus, snapshot], mut rest) =
            words.split_first_chunk().ok_or(MetadataError::Empty)?;
        if version > NEWEST_VERSION {
            return Err(MetadataError::Version(version));
        }
        let cpus = (0..pmu_and_cpus as u32).map(|index| read_cpu(version, index, &mut rest));
        let cpus = cpus.collect::<Result<Vec<_>, _>>()?;
        if cpus.is_empty() {
            return Err(MetadataError::Empty);
        }
        Ok(Self { version, pmu_type: (pmu_and_cpus >> 32) as u32, is_snapshot: snapshot != 0, cpus })
    }
}

fn read_cpu(version: u64, index: u32, words: &mut &[u64]) -> Result<Cpu, MetadataError> {
    let short = MetadataError::Short(index);
    let mut read = |count: u64| words.split_off(..usize::try_from(count).unwrap_or(usize::MAX)).ok_or(short);
    let (magic, number) = (read(1)?[0], read(1)?[0] as u32);
    let registers = match magic {
        ETM3_MAGIC => 4,
        ETM4_MAGIC => 7,
        ETE_MAGIC => 8,
        _ => return Err(MetadataError::Magic(index, magic)),
    };
    let count = if version == 0 { registers as u64 } else { read(1)?[0] };
    let (values, more) = read(count)?.split_at_checked(registers).ok_or(short)?;
    let register = |index: usize| values[index] as u32;
    let etm4 = |devarch| Etm4Registers {
        configr: register(0),
        idr0: register(2),
        idr1: register(3),
        idr2: register(4),
        idr8: register(5),
        devarch,
    };
    let unit = match magic {
        ETM4_MAGIC => TraceUnit::etm4(etm4(0)),
        ETE_MAGIC => TraceUnit::ete(etm4(register(7))),
        _ => {
            let unit = Etm3Registers { cr: register(0), ccer: register(2), idr: register(3) };
            // ETMIDR's major version field is 2 for ETMv3 and 3 for PTM.
            let protocol = if unit.idr >> 8 & 15 == 3 { Protocol::Ptm(unit) } else { Protocol::Etm3(unit) };
            TraceUnit { protocol, core: Core::V7 }
        }
    };
    let has_kernel_clock = magic != ETM3_MAGIC && more.first() == Some(&VIRTUAL_TIME);
    Ok(Cpu { number, unit, trace_id: register(1) as u8 & 0x7f, has_kernel_clock })
}

#[cfg(test)]
mod tests {
    use super::*;

    const REGISTERS: [u64; 7] = [0x841, 0x10, 0x2800_0ea1, 0x4100_f403, 0x488, 0, 0xcc];

    fn cpu(number: u32, has_kernel_clock: bool) -> Cpu {
        Cpu { number, unit: TraceUnit::etm4(Etm4Registers::ETM4), trace_id: 0x10, has_kernel_clock }
    }

    #[test]
    fn cs12_version_0_has_no_counts() {
        let words =
            [&[0, 9 << 32 | 2, 0, ETM4_MAGIC, 0][..], &REGISTERS, &[ETM4_MAGIC, 3], &REGISTERS].concat();
        let expected = Metadata {
            version: 0,
            pmu_type: 9,
            is_snapshot: false,
            cpus: vec![cpu(0, false), cpu(3, false)],
        };
        assert_eq!(Metadata::parse(&words), Ok(expected));
    }

    #[test]
    fn cs12_later_versions_step_by_each_cpus_own_count() {
        for version in [1, 2] {
            let entry = |number, more: &[u64]| {
                [&[ETM4_MAGIC, number, 7 + more.len() as u64], &REGISTERS[..], more].concat()
            };
            let words =
                [vec![version, 4, 1], entry(0, &[]), entry(1, &[1, 77, 78]), entry(2, &[2]), entry(3, &[1])];
            let metadata = Metadata::parse(&words.concat()).unwrap();
            assert_eq!(metadata.cpus, [cpu(0, false), cpu(1, true), cpu(2, false), cpu(3, true)]);
            assert!(metadata.is_snapshot);
        }
    }

    #[test]
    fn etmidr_tells_ptm_from_etm3() {
        let protocol = |idr| {
            Metadata::parse(&[1, 1, 0, ETM3_MAGIC, 0, 4, 5, 0x12, 6, idr]).unwrap().cpus[0].unit.protocol
        };
        assert_eq!(protocol(0x410c_f250), Protocol::Etm3(Etm3Registers { cr: 5, ccer: 6, idr: 0x410c_f250 }));
        assert_eq!(protocol(0x411c_f312), Protocol::Ptm(Etm3Registers { cr: 5, ccer: 6, idr: 0x411c_f312 }));
    }

    #[test]
    fn bad_words_name_their_cause() {
        assert_eq!(Metadata::parse(&[2, 0, 0]), Err(MetadataError::Empty));
        assert_eq!(Metadata::parse(&[3, 1, 0]), Err(MetadataError::Version(3)));
        assert_eq!(Metadata::parse(&[2, 1, 0, 7, 0]), Err(MetadataError::Magic(0, 7)));
        assert_eq!(
            Metadata::parse(&[2, 0xffff_ffff, 0, ETE_MAGIC, 0, u64::MAX]),
            Err(MetadataError::Short(0))
        );
        assert_eq!(Metadata::parse(&[2, 1, 0, ETM4_MAGIC, 0, 1, 0]), Err(MetadataError::Short(0)));
    }
}
