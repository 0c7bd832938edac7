//! Writes ETMv4 and ETE packets, for tests and fixtures.

use rperf_flow::{Address, InstructionSet, Ticks};
use rperf_opencsd_sys::Etm4Registers;

use crate::packet::Shape;
use crate::unit::A_SYNC;

/// Writes the packets of one ETMv4 or ETE trace unit. [`pack_frames`](crate::pack_frames) formats them.
#[derive(Clone, Debug)]
pub struct Encoder {
    bytes: Vec<u8>,
    shape: Shape,
    set: InstructionSet,
    /// The last three addresses, each with whether it is in T32 code.
    history: [Option<(Address, bool)>; 3],
}

impl Encoder {
    /// For a unit with these registers, in A64 code.
    pub fn new(registers: Etm4Registers) -> Self {
        Self { bytes: Vec::new(), shape: Shape::new(registers), set: InstructionSet::A64, history: [None; 3] }
    }

    /// What has been written.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Bytes as they are.
    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.extend_from_slice(bytes);
        self
    }

    /// Writes nothing, but later addresses and contexts are in code of this set.
    pub fn instruction_set(&mut self, set: InstructionSet) -> &mut Self {
        self.set = set;
        self
    }

    /// An A-Sync and a Trace Info. A context and an address must follow.
    pub fn sync(&mut self) -> &mut Self {
        self.history = [None; 3];
        self.raw(&A_SYNC).raw(&[0x01, 0x00])
    }

    /// A Trace On.
    pub fn trace_on(&mut self) -> &mut Self {
        self.raw(&[0x04])
    }

    /// An Overflow.
    pub fn overflow(&mut self) -> &mut Self {
        self.raw(&[0x00, 0x05])
    }

    /// A non-secure Context. An id that the unit has no room for is left out.
    pub fn context(&mut self, level: u8, context_id: Option<u32>, vmid: Option<u32>) -> &mut Self {
        let ids = [(0x40, vmid, self.shape.vmid_bytes), (0x80, context_id, self.shape.context_id_bytes)];
        let ids = ids.into_iter().filter_map(|(bit, id, size)| Some((bit, id.filter(|_| size > 0)?, size)));
        let state = 0x20 | u8::from(self.set == InstructionSet::A64) << 4 | level & 3;
        self.raw(&[0x81, ids.clone().fold(state, |bits, (bit, ..)| bits | bit)]);
        ids.fold(self, |encoder, (_, id, size)| encoder.raw(&id.to_le_bytes()[..size]))
    }

    /// A target address, in the shortest form that the earlier ones allow.
    pub fn address(&mut self, address: Address) -> &mut Self {
        let is_thumb = self.set == InstructionSet::T32;
        let (entry, form, aligned) =
            (Some((address, is_thumb)), u8::from(is_thumb), if is_thumb { 1 } else { 2 });
        let known = self.history.iter().position(|&earlier| earlier == entry);
        let changed = self.history[0].map_or(u64::MAX, |(last, _)| last.0 ^ address.0) >> aligned;
        self.history = [entry, self.history[0], self.history[1]];
        let (low, middle) = ((address.0 >> aligned) as u8 & 0x7f, (address.0 >> (aligned + 7)) as u8);
        match (known, changed) {
            (Some(index), _) => self.raw(&[0x90 + index as u8]),
            (None, 0..0x80) => self.raw(&[0x95 + form, low]),
            (None, 0x80..0x8000) => self.raw(&[0x95 + form, low | 0x80, middle]),
            _ => {
                self.raw(&[0x9d + form, low, middle & (0x7f | form << 7)]).raw(&address.0.to_le_bytes()[2..])
            }
        }
    }

    /// Atoms: `true` for E, where a branch was taken, and `false` for N.
    pub fn atoms(&mut self, atoms: &[bool]) -> &mut Self {
        for group in atoms.chunks(3) {
            let bits = group.iter().rev().fold(0, |bits, &atom| bits << 1 | u8::from(atom));
            self.raw(&[[0xf6, 0xd8, 0xf8][group.len() - 1] | bits]);
        }
        self
    }

    /// An exception with a number below 32, and its preferred return address.
    pub fn exception(&mut self, number: u8, return_address: Address) -> &mut Self {
        self.raw(&[0x06, (number & 31) << 1 | 1]).address(return_address)
    }

    /// An Exception Return, which ETE does not have.
    pub fn exception_return(&mut self) -> &mut Self {
        self.raw(&[0x07])
    }

    /// A whole timestamp.
    pub fn timestamp(&mut self, time: Ticks) -> &mut Self {
        let low: [u8; 8] = std::array::from_fn(|index| (time >> (7 * index)) as u8 | 0x80);
        self.raw(&[0x02]).raw(&low).raw(&[(time >> 56) as u8])
    }
}
