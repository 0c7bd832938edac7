//! The last three addresses, which address packets refer to.

use rperf_flow::Address;

/// The newest comes first.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct History([Address; 3]);

impl History {
    /// The A64 address in a packet and the length of the packet up to the address's end, if it has one.
    /// `payload` has the eight bytes after the header, the first lowest.
    #[inline(always)]
    pub(super) fn read(&self, header: u8, payload: u64) -> Option<(Address, usize)> {
        let update = |bits: u64, mask: u64| Address(self.0[0].0 & !mask | bits & mask);
        let low = (payload & 0x7f) << 2;
        if header == 0x95 {
            // Without a branch, as the length is hard to predict.
            let more = payload >> 7 & 1;
            let mask = 0x1ff | (more * 0x1_fe00);
            return Some((update(low | (payload & 0xff00) << 1, mask), 2 + more as usize));
        }
        let long = low | (payload & 0x7f00) << 1 | payload & !0xffff;
        match header {
            0x90..=0x92 => Some((self.0[usize::from(header - 0x90)], 1)),
            0x9a | 0x82 => Some((update(long, u32::MAX.into()), 5)),
            0x9d | 0x85 => Some((Address(long), 9)),
            _ => None,
        }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, address: Address) {
        self.0 = [address, self.0[0], self.0[1]];
    }
}
