//! The `synth` and `ipc` fields.

use rperf::flow::{Datum, Notice};
use rperf::{Ipc, SampleKind};

use crate::text::Text;

/// By the type in a CFE packet.
const CONTROL_FLOW_EVENTS: [&str; 14] = [
    "",
    "INTR",
    "IRET",
    "SMI",
    "RSM",
    "SIPI",
    "INIT",
    "VMENTRY",
    "VMEXIT",
    "VMEXIT_INTR",
    "SHUTDOWN",
    "",
    "UINTR",
    "UIRET",
];
/// By the type in an EVD packet.
const EVENT_DATA: [&str; 3] = ["PFA", "VMXQ", "VMXR"];

/// The `synth` field.
pub fn details(text: &mut Text, kind: SampleKind, data: &[Datum]) {
    let start = text.len();
    match kind {
        SampleKind::Psb { offset } => _ = text.put(" psb offs: ").c_hex(offset.0),
        SampleKind::Cbr { ratio, nominal_ratio, kilohertz } => {
            let megahertz = (u64::from(kilohertz) + 500) / 1000;
            text.put(" cbr: ").unsigned(ratio.into(), 2).put(" freq: ").unsigned(megahertz, 4).put(" MHz ");
            if let Some(per_mille) = (1000 * u64::from(ratio)).checked_div(nominal_ratio.into()) {
                text.put("(").unsigned((per_mille + 5) / 10, 3).put("%) ");
            }
        }
        SampleKind::Notice(notice) => describe(text, notice, data),
        _ => {}
    }
    if text.len() > start {
        text.pad_from(start, 34);
    }
}

fn describe(text: &mut Text, notice: Notice, data: &[Datum]) {
    match notice {
        Notice::Write { payload, has_ip } => {
            let bytes = payload.to_le_bytes();
            let word = &bytes[..8 - payload.leading_zeros() as usize / 8];
            let is_text = word.iter().all(|&byte| byte == b' ' || byte.is_ascii_graphic());
            text.put(" IP: ").unsigned(has_ip.into(), 0).put(" payload: ").c_hex(payload);
            text.put(" ").put(if is_text { word } else { &[] }).put(" ");
        }
        Notice::Mwait(hints) => {
            text.put(" hints: ").c_hex(hints & 0xff).put(" extensions: ").c_hex(hints >> 32 & 3).put(" ");
        }
        Notice::PowerEntry(state) => {
            write!(text, " hw: {} cstate: {} sub-cstate: {} ", state >> 7 & 1, state >> 12, state >> 8 & 15);
        }
        Notice::ExecutionStop { has_ip } => write!(text, " IP: {} ", u8::from(has_ip)),
        Notice::PowerExit(state) => {
            write!(text, " deepest cstate: {} last cstate: {}", state & 15, state >> 4 & 15);
            text.put(" wake reason: ").c_hex(state >> 8 & 15).put(" ");
        }
        Notice::InterruptFlag { is_set, by_branch } => {
            let how = if by_branch { "via" } else { "non" };
            write!(text, " IFLAG: {}->{} {how} branch", u8::from(!is_set), u8::from(is_set));
        }
        Notice::ControlFlow { kind, vector, has_ip } => {
            match CONTROL_FLOW_EVENTS.get(usize::from(kind)).filter(|name| !name.is_empty()) {
                Some(name) => write!(text, " cfe: {name}"),
                None => write!(text, " cfe: {kind}"),
            }
            write!(text, " IP: {} vector: {vector}", u8::from(has_ip));
            for &(kind, value) in data {
                match EVENT_DATA.get(usize::from(kind)) {
                    Some(name) => write!(text, " {name}: "),
                    None => write!(text, " EVD_{kind}: "),
                }
                text.c_hex(value);
            }
        }
        _ => {}
    }
}

/// The `ipc` field.
pub fn ipc(text: &mut Text, ipc: Option<Ipc>) {
    if let Some(Ipc { instructions: instructions @ 1.., cycles }) = ipc {
        let hundredths = instructions.saturating_mul(100) / cycles;
        text.put(" \t IPC: ").unsigned(hundredths / 100, 0).put(".");
        text.unsigned(hundredths / 10 % 10, 0).unsigned(hundredths % 10, 0);
        text.put(" (").unsigned(instructions, 0).put("/").unsigned(cycles, 0).put(") ");
    }
}
