//! ETMv4 and ETE packets by name.

use super::{ETM4, Source};
use crate::recording::Format;
use crate::scenario::arm::SETS;
use crate::scenario::trace::Syntax;
use crate::scenario::words::{self, Cause, Labels, Words};

pub struct Encoder {
    packets: rperf_cs_etm::Encoder,
    /// What no buffer has taken yet.
    bytes: Vec<u8>,
    last_tick: u64,
}

impl Default for Encoder {
    fn default() -> Self {
        Self { packets: rperf_cs_etm::Encoder::new(ETM4), bytes: Vec::new(), last_tick: 0 }
    }
}

impl Syntax for Encoder {
    fn format(header: &mut Words) -> Result<Format, Cause> {
        Source::read(header).map(Format::CoreSight)
    }

    fn packet(&mut self, keyword: &str, words: &mut Words, labels: &Labels) -> Result<(), Cause> {
        let (start, packets) = (self.packets.bytes().len(), &mut self.packets);
        let address = |words: &mut Words| words::address(words.word("an address")?, labels);
        match keyword {
            "sync" => packets.sync(),
            "trace-on" => packets.trace_on(),
            "overflow" => packets.overflow(),
            "isa" => packets.instruction_set(words.choice(SETS)?),
            "context" => {
                let (context_id, vmid) = (words.number_option("id")?, words.number_option("vmid")?);
                packets.context(
                    words.choice(&[("el0", 0), ("el1", 1), ("el2", 2), ("el3", 3)])?,
                    context_id,
                    vmid,
                )
            }
            "address" => packets.address(address(words)?),
            "atoms" => packets.atoms(&words.rest(atoms)?.concat()),
            "exception" => packets.exception(words.field("a number", 5)? as u8, address(words)?),
            "exception-return" => packets.exception_return(),
            "timestamp" => {
                let time = words.number("a time")?;
                self.last_tick = self.last_tick.max(time);
                packets.timestamp(time)
            }
            _ => return Err(format!("unknown packet {keyword:?}")),
        };
        self.bytes.extend(&self.packets.bytes()[start..]);
        Ok(())
    }

    fn bytes(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    fn last_tick(&self) -> u64 {
        self.last_tick
    }
}

fn atoms(word: &str) -> Result<Vec<bool>, Cause> {
    word.chars().map(|letter| words::choice(&letter.to_string(), &[("E", true), ("N", false)])).collect()
}
