//! CoreSight metadata, frames and packets, through both back ends, with any registers and any Arm code.

#![no_main]

use std::ops::ControlFlow;

use rperf::cs_etm::{
    self, Backend, Buffer, Core, Etm3Registers, Etm4Registers, Metadata, Protocol, TraceUnit,
};
use rperf::{Format, RawFormat};
use rperf_fuzz::bare::{self, Bare};
use rperf_fuzz::has;

libfuzzer_sys::fuzz_target!(
    init: bare::seed("coresight", |format| format == Format::CoreSight, &[0, 0x04, 0x11, 0x02, 0x03, 0x40]),
    |input: &[u8]| { Bare::parse(input).map(test); }
);

fn test(bare: Bare<'_>) {
    let [selector, _, more, ..] = bare.settings;
    let (unit, is_formatted) = (unit(&bare.settings), has(selector, 2));
    match selector >> 6 {
        1 => {
            let buffer = Buffer::new(bare.trace, is_formatted);
            for chunk in &buffer.split(64, |_| Some(unit)).chunks {
                _ = cs_etm::list_packets(buffer, chunk, |_, _, _| ControlFlow::<()>::Continue(()));
            }
        }
        2 => {
            let words: Vec<_> =
                bare.trace.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
            _ = Metadata::parse(&words);
        }
        _ => {
            let trace_id = is_formatted.then_some(0x10 ^ more >> 2);
            bare.decode_as(RawFormat::CoreSight { unit, trace_id }, |source| {
                source.checks_images = has(selector, 3);
                source.cs_backend = if has(selector, 4) { Backend::OpenCsd } else { Backend::Auto };
            });
        }
    }
}

/// The last settings are the bits in which the registers differ from the usual ones.
fn unit(settings: &[u8; 32]) -> TraceUnit {
    let flip = |index: usize, usual: u32| usual ^ u32::from_le_bytes(settings.as_chunks().0[2 + index]);
    let old = |idr| Etm3Registers { cr: flip(0, 0), idr: flip(1, idr), ccer: flip(2, 0) };
    let new = |usual: Etm4Registers| Etm4Registers {
        configr: flip(0, usual.configr),
        idr0: flip(1, usual.idr0),
        idr1: flip(2, usual.idr1),
        idr2: flip(3, usual.idr2),
        idr8: flip(4, usual.idr8),
        devarch: flip(5, usual.devarch),
    };
    let protocol = match settings[0] % 4 {
        0 => Protocol::Etm4(new(Etm4Registers::ETM4)),
        1 => Protocol::Ete(new(Etm4Registers::ETE)),
        2 => Protocol::Etm3(old(0x4114_f250)),
        _ => Protocol::Ptm(old(0x411c_f312)),
    };
    TraceUnit { protocol, core: [Core::V8, Core::V7, Core::V7M, Core::V8M][usize::from(settings[2] % 4)] }
}
