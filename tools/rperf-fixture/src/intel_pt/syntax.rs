//! The packet statements of an `[intel-pt]` section.

use rperf_intel_pt::packet::{CompressedIp, ExecMode, IpMode, Packet, Tnt, Transaction, ValueSize};

use super::Encoder;
use crate::recording::Format;
use crate::scenario::trace::Syntax;
use crate::scenario::words::{self, Cause, Labels, Words};

const MODES: &[(&str, ExecMode)] =
    &[("16", ExecMode::Bits16), ("32", ExecMode::Bits32), ("64", ExecMode::Bits64)];
const TRANSACTIONS: &[(&str, Transaction)] =
    &[("begin", Transaction::Inside), ("commit", Transaction::Outside), ("abort", Transaction::Aborted)];
const SIZES: &[(&str, ValueSize)] = &[("4", ValueSize::Four), ("8", ValueSize::Eight)];

impl Syntax for Encoder {
    fn format(_: &mut Words) -> Result<Format, Cause> {
        Ok(Format::IntelPt)
    }

    fn packet(&mut self, keyword: &str, words: &mut Words, labels: &Labels) -> Result<(), Cause> {
        let packet = match keyword {
            "tip" => Packet::Tip(self.ip(words, labels)?),
            "pge" | "tip.pge" => Packet::TipPge(self.ip(words, labels)?),
            "pgd" | "tip.pgd" => Packet::TipPgd(self.ip(words, labels)?),
            "fup" => Packet::Fup(self.ip(words, labels)?),
            _ => without_ip(keyword, words)?,
        };
        self.push(packet);
        Ok(())
    }

    fn bytes(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    fn last_tick(&self) -> u64 {
        self.last_tsc
    }
}

impl Encoder {
    fn ip(&self, words: &mut Words, labels: &Labels) -> Result<CompressedIp, Cause> {
        let Some(word) = words.next_if(Some) else { return Ok(CompressedIp::SUPPRESSED) };
        let ip = words::address(word, labels)?;
        let Some(number) = words.number_option("mode")? else { return Ok(self.compress(ip)) };
        let mode = IpMode::from_number(number).ok_or("this IP mode is reserved: write it with `bytes`")?;
        Ok(CompressedIp::new(mode, ip))
    }
}

fn without_ip(keyword: &str, words: &mut Words) -> Result<Packet, Cause> {
    Ok(match keyword {
        "pad" => Packet::Pad,
        "psb" => Packet::Psb,
        "psbend" => Packet::PsbEnd,
        "ovf" => Packet::Ovf,
        "tracestop" => Packet::TraceStop,
        "tnt" => Packet::ShortTnt(outcomes(words, Tnt::SHORT_CAPACITY)?),
        "long-tnt" => Packet::LongTnt(outcomes(words, Tnt::LONG_CAPACITY)?),
        "mode.exec" => Packet::ModeExec { interrupts_enabled: words.flag("if"), mode: words.choice(MODES)? },
        "mode.tsx" => Packet::ModeTsx(words.choice(TRANSACTIONS)?),
        "tsc" => Packet::Tsc(words.field("the TSC", 56)?),
        "tma" => {
            Packet::Tma { ctc: words.number("the CTC")?, fast_counter: words.field("the FC", 9)? as u16 }
        }
        "mtc" => Packet::Mtc(words.number("the CTC")?),
        "cyc" => Packet::Cyc(words.number("a count")?),
        "cbr" => Packet::Cbr { ratio: words.number("a ratio")?, reserved: 0 },
        "pip" => Packet::Pip { non_root: words.flag("nr"), cr3: words.field("CR3", 52)? },
        "vmcs" => Packet::Vmcs(words.field("an address", 52)?),
        "mnt" => Packet::Mnt(words.number("a payload")?),
        "mwait" => Packet::Mwait(words.number("a payload")?),
        "pwre" => Packet::Pwre(words.number("a payload")?),
        "pwrx" => Packet::Pwrx(words.field("a payload", 40)?),
        "exstop" => Packet::ExStop { fup: words.flag("ip") },
        "ptw" => {
            let (fup, (size, value)) = (words.flag("ip"), sized_value(words)?);
            Packet::Ptw { value, size, fup }
        }
        "bbp" => Packet::Bbp { kind: words.field("a type", 5)? as u8, size: words.choice(SIZES)? },
        "bip" => {
            let (id, (size, value)) = (words.field("an id", 5)? as u8, sized_value(words)?);
            Packet::Bip { id, value, size }
        }
        "bep" => Packet::Bep { fup: words.flag("ip") },
        "cfe" => Packet::Cfe {
            fup: words.flag("ip"),
            kind: words.field("a type", 5)? as u8,
            vector: words.number_or(0)?,
        },
        "evd" => Packet::Evd { kind: words.field("a type", 6)? as u8, value: words.number("a payload")? },
        "trig" => Packet::Trig {
            fup: words.flag("ip"),
            multiple: words.flag("mult"),
            instructions: words.number_option("icnt")?,
            triggers: words.number("the trigger bits")?,
        },
        _ => return Err(format!("unknown packet {keyword:?}")),
    })
}

fn sized_value(words: &mut Words) -> Result<(ValueSize, u64), Cause> {
    let size = words.choice(SIZES)?;
    Ok((size, words.field("a value", 8 * size.bytes() as u32)?))
}

fn outcomes(words: &mut Words, capacity: u32) -> Result<Tnt, Cause> {
    let letters = words.rest(Ok)?.concat().to_ascii_uppercase();
    if !(1..=capacity as usize).contains(&letters.len()) || letters.contains(|letter| !"TN".contains(letter))
    {
        return Err(format!("this packet holds 1 to {capacity} of the letters T and N"));
    }
    Ok(letters.chars().map(|letter| letter == 'T').collect())
}
