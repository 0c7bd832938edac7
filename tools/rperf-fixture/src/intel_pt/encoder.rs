//! Writes packets, and compresses their addresses.

use rperf_flow::Address;
use rperf_intel_pt::packet::{CompressedIp, IpMode, Packet};

#[derive(Default)]
pub struct Encoder {
    pub bytes: Vec<u8>,
    pub last_tsc: u64,
    /// None after a PSB or an OVF.
    last_ip: Option<Address>,
}

impl Encoder {
    pub fn push(&mut self, packet: Packet) {
        match packet {
            Packet::Psb | Packet::Ovf => self.last_ip = None,
            Packet::Tip(ip) | Packet::TipPge(ip) | Packet::TipPgd(ip) | Packet::Fup(ip) => {
                self.last_ip = ip.expand(self.last_ip.unwrap_or_default()).or(self.last_ip);
            }
            Packet::Tsc(tsc) => self.last_tsc = self.last_tsc.max(tsc),
            _ => {}
        }
        packet.encode(&mut self.bytes);
    }

    pub fn push_ip(&mut self, packet: fn(CompressedIp) -> Packet, ip: Address) {
        self.push(packet(self.compress(ip)));
    }

    /// The shortest form, but a whole address after a PSB or an OVF: perf misreads a shorter one there.
    pub fn compress(&self, ip: Address) -> CompressedIp {
        let extended = CompressedIp::new(IpMode::SignExtended48, ip);
        match self.last_ip {
            Some(last_ip) => CompressedIp::compress(ip, last_ip),
            None if extended.expand(Address::NONE) == Some(ip) => extended,
            None => CompressedIp::new(IpMode::Full, ip),
        }
    }
}
