//! Which trace units the native decoder covers, and what it must know of them.

use rperf_opencsd_sys::{Core, Protocol};

use crate::packet::Shape;
use crate::{TraceUnit, Uncovered};

/// TRCCONFIGR's INSTP0, COND, DA and DV fields.
const DATA_OR_CONDITIONS: u32 = 0x3_0706;
const TRCIDR0_TIMESTAMP_MARKERS: u32 = 1 << 23;
const TRCIDR2_WAITS_ARE_TRACED: u32 = 1 << 31;

/// What a covered unit's registers say.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Features {
    pub(super) shape: Shape,
    /// Such as 0x43 for ETMv4.3, or 0x51 for ETE 1.1.
    pub(super) version: u32,
    /// Whether WFI and WFE have atoms.
    pub(super) traces_waits: bool,
    /// Whether timestamps count only after the first Timestamp Marker.
    pub(super) marks_timestamps: bool,
    pub(super) has_timestamps: bool,
    pub(super) has_return_stack: bool,
}

impl Features {
    pub(crate) fn new(unit: TraceUnit) -> Result<Self, Uncovered> {
        let (registers, version) = match unit.protocol {
            Protocol::Etm3(_) | Protocol::Ptm(_) => return Err(Uncovered::Setting("ETMv3 and PTM")),
            Protocol::Etm4(unit) => (unit, unit.idr1 >> 4 & 0xff),
            Protocol::Ete(unit) => (unit, unit.devarch >> 8 & 0xf0 | unit.devarch >> 16 & 15),
        };
        let shape = Shape::new(registers);
        let obstacles = [
            (unit.core != Core::V8, "cores without AArch64"),
            (version < 0x40 || (version >= 0x50) != shape.is_ete, "this version of the protocol"),
            (registers.idr8 != 0, "speculative trace"),
            (registers.configr & DATA_OR_CONDITIONS != 0, "trace of data or of conditional instructions"),
        ];
        if let Some((_, what)) = obstacles.into_iter().find(|&(is_there, _)| is_there) {
            return Err(Uncovered::Setting(what));
        }
        Ok(Self {
            shape,
            version,
            traces_waits: version >= 0x43 && registers.idr2 & TRCIDR2_WAITS_ARE_TRACED != 0,
            marks_timestamps: version >= 0x51 && registers.idr0 & TRCIDR0_TIMESTAMP_MARKERS != 0,
            has_timestamps: unit.has_timestamps(),
            has_return_stack: unit.has_etm4_return_stack(),
        })
    }
}
