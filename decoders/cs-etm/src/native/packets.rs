//! Reads the fields of packets.

use rperf_flow::Ticks;
use rperf_opencsd_sys::Element;

use super::atoms::Atoms;
use super::elements::{Item, Phase};
use super::history::History;
use super::{Halt, Session};
use crate::Identity;
use crate::packet::{Packet, Stop};

const SPECULATION: Halt = Halt::Uncovered("packets that commit or cancel");
const TRANSACTIONS: Halt = Halt::Uncovered("transactions and resets");
const RESERVED: Halt = Halt::Uncovered("a packet that the trace unit cannot have written");

/// The number in the first bytes, of which at most eight count.
fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().take(8).rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

fn update(time: Ticks, value: u64, bits: u32) -> Ticks {
    time & u64::MAX.unbounded_shl(bits) | value
}

impl Session<'_, '_> {
    /// Follows the good packets in `bytes`, and tells what comes after them.
    pub(super) fn read(&mut self, bytes: &[u8]) -> Result<Stop, Halt> {
        self.date_start(bytes);
        loop {
            let (packet, length) = match self.features.shape.parse(&bytes[self.at..]) {
                Ok(found) => found,
                Err(stop) => return Ok(stop),
            };
            let own = &bytes[self.at..][..length];
            (self.packet, self.at) = (self.start + self.at as u64, self.at + length);
            match packet {
                Packet::Atoms(_) => self.atoms(bytes, Atoms(own[0]))?,
                Packet::ShortAddress | Packet::LongAddress { .. } => self.address(own)?,
                Packet::Info { .. } | Packet::TraceOn => {
                    self.rare_packet(packet, own)?;
                    self.undated = Some(self.packet);
                    self.date_start(&bytes[self.at..]);
                }
                _ => self.rare_packet(packet, own)?,
            }
        }
    }

    /// Looks in the coming `bytes` for the timestamp of the last start of trace.
    fn date_start(&mut self, bytes: &[u8]) {
        let Some(start) = self.undated.filter(|_| self.features.has_timestamps) else { return };
        for (_, packet) in self.features.shape.packets(bytes) {
            match packet {
                Packet::Timestamp { value, bits } => {
                    self.walker.follower.starts.push_back((start, update(self.early_time, value, bits)));
                }
                Packet::Info { .. } | Packet::TraceOn => {}
                _ => continue,
            }
            self.undated = None;
            break;
        }
    }

    fn address(&mut self, bytes: &[u8]) -> Result<(), Halt> {
        let read = self.history.read(bytes[0], little_endian(&bytes[1..]), self.is_64_bit);
        let (target, length) = read.ok_or(RESERVED)?;
        self.history.push(target);
        if length < bytes.len() {
            self.context(&bytes[length..])?;
        }
        self.add(Item::Address(target))
    }

    fn context(&mut self, payload: &[u8]) -> Result<(), Halt> {
        let (state, mut rest, shape) = (payload[0], &payload[1..], self.features.shape);
        let mut id = |bit: u8, size: usize| match (state & bit, size) {
            (0, _) => Ok(None),
            (_, 0) => Err(RESERVED),
            _ => Ok(rest.split_off(..size).map(|bytes| little_endian(bytes) as u32)),
        };
        let (vmid, context_id) = (id(0x40, shape.vmid_bytes)?, id(0x80, shape.context_id_bytes)?);
        self.is_64_bit = state & 0x10 != 0;
        let set = self.history.newest().set(self.is_64_bit);
        self.add(Item::Context(Identity { level: Some(state & 3), context_id, vmid }, set))
    }

    fn rare_packet(&mut self, packet: Packet, bytes: &[u8]) -> Result<(), Halt> {
        let (version, shape) = (self.features.version, self.features.shape);
        self.check_sequence(bytes[0] == 0x81)?;
        match (packet, bytes) {
            (Packet::Sync, _) if self.phase == Phase::AwaitsSync => self.phase = Phase::AwaitsInfo,
            (Packet::Info { speculation: 1.., .. } | Packet::Commit | Packet::Correction { .. }, _) => {
                return Err(SPECULATION);
            }
            (Packet::Info { .. }, [_, 0x80..=0xff, ..]) => return Err(RESERVED),
            (Packet::Info { in_transaction: true, .. }, _) => return Err(TRANSACTIONS),
            (Packet::Info { cycle_threshold, .. }, _) => {
                (self.history, self.time, self.cycle_threshold) = (History::default(), 0, cycle_threshold);
                if self.phase == Phase::AwaitsInfo {
                    self.phase = Phase::Follows;
                }
                self.add(Item::Info)?;
            }
            (Packet::Timestamp { .. }, _) if !self.features.has_timestamps => {
                return Err(Halt::Uncovered("timestamps that TRCCONFIGR does not ask for"));
            }
            (Packet::Timestamp { value, bits }, _) => {
                (self.time, self.early_time) =
                    (update(self.time, value, bits), update(self.early_time, value, bits));
                if self.backlog.has_marker || !self.features.marks_timestamps {
                    self.add(Item::Element(Element::Timestamp(self.time)))?;
                }
            }
            (Packet::TraceOn, _) => self.add(Item::TraceOn)?,
            (Packet::Discard, _) => self.discard(bytes[1] == 0x05)?,
            (_, [0x81, payload @ ..]) => self.context(payload)?,
            (Packet::NeedsAddress { is_also_target }, [0x06, first, more @ ..]) => {
                let number = u32::from(first >> 1 & 31) | (little_endian(more) as u32 & 31) << 5;
                self.open_exception(number, is_also_target);
            }
            (_, [0x07]) if !shape.is_ete => self.add(Item::Element(Element::ExceptionReturn))?,
            (_, [0x88]) if version >= 0x46 => self.backlog.has_marker |= self.phase == Phase::Follows,
            (Packet::Cycles(_), _) if shape.cycle_counts_commit => return Err(SPECULATION),
            (Packet::Cycles(count), _) => {
                let cycles = count.map_or(0, |count| count.wrapping_add(self.cycle_threshold));
                self.add(Item::Element(Element::Cycles(cycles)))?;
            }
            // Events, an unchanged context, padding and instrumentation
            (Packet::Sync, _) | (_, [0x71..=0x80, ..]) => {}
            (_, [0x70]) if version >= 0x43 => {}
            (_, [0x09, ..]) if version >= 0x53 => {}
            (_, [0x06 | 0x0a | 0x0b, ..]) => return Err(TRANSACTIONS),
            (_, [0xa0..=0xaf, ..]) => return Err(Halt::Uncovered("Q elements")),
            (_, [0xb0..=0xbf, ..]) => return Err(Halt::Uncovered("source addresses")),
            _ => return Err(RESERVED),
        }
        Ok(())
    }
}
