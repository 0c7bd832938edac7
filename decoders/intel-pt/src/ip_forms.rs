//! A TIP packet's size and address by tables and arithmetic, since which form comes next cannot be foreseen.

use rperf_flow::Address;

use crate::packet::{CompressedIp, IpMode};

const TIP: usize = 0x0d;
/// The modes that have an address, each with its value in the top three bits of a header.
const MODES: [(usize, IpMode); 5] = [
    (1, IpMode::Update16),
    (2, IpMode::Update32),
    (3, IpMode::SignExtended48),
    (4, IpMode::Update48),
    (6, IpMode::Full),
];

/// By a packet's first byte: its size if it is a TIP with an address, or else 0.
pub(crate) static TIP_SIZES: [u8; 256] = tables().0;
/// By the top three bits of such a packet's first byte.
pub(crate) static IP_FORMS: [IpForm; 8] = tables().1;

#[derive(Clone, Copy)]
#[repr(align(32))]
pub(crate) struct IpForm {
    from_payload: u64,
    from_last_ip: u64,
    /// The bit that is copied to all above it, or 0.
    sign: u64,
}

impl IpForm {
    const fn of(mode: IpMode) -> Self {
        let (all, none) = (Address(u64::MAX), Address::NONE);
        let from_payload = CompressedIp::new(mode, all).payload();
        let from_last_ip = CompressedIp::new(mode, none).expand(all).expect("the mode has an address").0;
        Self { from_payload, from_last_ip, sign: (from_payload | from_last_ip).wrapping_add(1) / 2 }
    }

    #[inline]
    pub(crate) fn expand(&self, payload: u64, last_ip: Address) -> Address {
        let extended = (payload & self.from_payload ^ self.sign).wrapping_sub(self.sign);
        Address(extended | last_ip.0 & self.from_last_ip)
    }
}

const fn tables() -> ([u8; 256], [IpForm; 8]) {
    let (mut sizes, mut forms, mut index) = ([0; 256], [IpForm::of(IpMode::Full); 8], 0);
    while index < MODES.len() {
        let (bits, mode) = MODES[index];
        (sizes[bits << 5 | TIP], forms[bits]) = (1 + mode.bytes() as u8, IpForm::of(mode));
        index += 1;
    }
    (sizes, forms)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::packet::{BlockContext, Packet};

    #[test]
    fn the_tables_agree_with_the_parser() {
        let last_ip = Address(0xfedc_ba98_7654_3210);
        for payload in [0x1122_3344_5566_7788_u64, 0x0102_8304_8506_8708] {
            for byte in 0..=u8::MAX {
                let bytes = [&[byte][..], &payload.to_le_bytes()].concat();
                let parsed = match Packet::parse(&bytes, BlockContext::default()) {
                    Ok((Packet::Tip(ip), size)) => ip.expand(last_ip).map(|target| (size, target)),
                    _ => None,
                };
                let size = usize::from(TIP_SIZES[usize::from(byte)]);
                let target = IP_FORMS[usize::from(byte >> 5)].expand(payload, last_ip);
                assert_eq!((size != 0).then_some((size, target)), parsed, "{byte:#x}");
            }
        }
    }
}
