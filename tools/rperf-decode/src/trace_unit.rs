//! The options that describe the Arm trace unit behind a raw trace.

use clap::Args;
use rperf::RawFormat;
use rperf::cs_etm::{Etm4Registers, TraceUnit};

#[derive(Args, Debug, Default, PartialEq, Eq)]
#[command(next_help_heading = "Raw Arm trace")]
pub struct UnitOptions {
    /// The trace is in formatter frames: decode the source with this id
    #[arg(long, global = true, value_name = "N", value_parser = trace_id)]
    trace_id: Option<u8>,
    /// The trace unit's TRCCONFIGR [default: 0x841, for context ids and timestamps]
    #[arg(long, global = true, value_name = "N", value_parser = register)]
    trcconfigr: Option<u32>,
    /// Its TRCIDR0 [default: 0x28000ea1]
    #[arg(long, global = true, value_name = "N", value_parser = register)]
    trcidr0: Option<u32>,
    /// Its TRCIDR1 [default: 0x4100f403, or 0x4100fff0 for ETE]
    #[arg(long, global = true, value_name = "N", value_parser = register)]
    trcidr1: Option<u32>,
    /// Its TRCIDR2 [default: 0x488, or 0x1088 for ETE]
    #[arg(long, global = true, value_name = "N", value_parser = register)]
    trcidr2: Option<u32>,
    /// Its TRCIDR8 [default: 0, for no speculation]
    #[arg(long, global = true, value_name = "N", value_parser = register)]
    trcidr8: Option<u32>,
    /// Its TRCDEVARCH, for ETE [default: 0x47705a13]
    #[arg(long, global = true, value_name = "N", value_parser = register)]
    trcdevarch: Option<u32>,
}

fn register(text: &str) -> Result<u32, &'static str> {
    let number = match text.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16),
        None => text.parse(),
    };
    number.map_err(|_| "expected a 32-bit number, such as 0x841")
}

fn trace_id(text: &str) -> Result<u8, &'static str> {
    let id = register(text).ok().filter(|id| (1..0x70).contains(id));
    id.map(|id| id as u8).ok_or("expected a number from 0x1 to 0x6f")
}

impl UnitOptions {
    /// A trace from a `unit` that has the `usual` registers where no option gives one.
    pub fn format(&self, unit: fn(Etm4Registers) -> TraceUnit, usual: Etm4Registers) -> RawFormat {
        let unit = unit(Etm4Registers {
            configr: self.trcconfigr.unwrap_or(usual.configr),
            idr0: self.trcidr0.unwrap_or(usual.idr0),
            idr1: self.trcidr1.unwrap_or(usual.idr1),
            idr2: self.trcidr2.unwrap_or(usual.idr2),
            idr8: self.trcidr8.unwrap_or(usual.idr8),
            devarch: self.trcdevarch.unwrap_or(usual.devarch),
        });
        RawFormat::CoreSight { unit, trace_id: self.trace_id }
    }
}
