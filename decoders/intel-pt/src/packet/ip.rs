//! Addresses as TIP and FUP packets hold them.

use rperf_flow::Address;

/// The SDM's IPBytes field: which part of an address a packet holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IpMode {
    /// No address.
    Suppressed = 0,
    /// Bits 15:0; the last IP gives the rest.
    Update16 = 1,
    /// Bits 31:0; the last IP gives the rest.
    Update32 = 2,
    /// Bits 47:0; bit 47 gives the rest.
    SignExtended48 = 3,
    /// Bits 47:0; the last IP gives the rest.
    Update48 = 4,
    /// All 64 bits.
    Full = 6,
}

impl IpMode {
    /// The mode with this number, unless it is reserved.
    #[inline]
    pub const fn from_number(number: u8) -> Option<Self> {
        Some(match number {
            0 => Self::Suppressed,
            1 => Self::Update16,
            2 => Self::Update32,
            3 => Self::SignExtended48,
            4 => Self::Update48,
            6 => Self::Full,
            _ => return None,
        })
    }

    /// The size of the payload in bytes.
    #[inline]
    pub const fn bytes(self) -> usize {
        [0, 2, 4, 6, 6, 0, 8][self as usize]
    }

    #[inline]
    const fn mask(self) -> u64 {
        const LOW_48: u64 = (1 << 48) - 1;
        [0, 0xffff, 0xffff_ffff, LOW_48, LOW_48, 0, u64::MAX][self as usize]
    }
}

/// An address, less the high bytes that it shares with the last one in the trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CompressedIp {
    mode: IpMode,
    payload: u64,
}

impl CompressedIp {
    /// No address.
    pub const SUPPRESSED: Self = Self::new(IpMode::Suppressed, Address::NONE);

    /// The part of `ip` that `mode` holds.
    #[inline]
    pub const fn new(mode: IpMode, ip: Address) -> Self {
        Self { mode, payload: ip.0 & mode.mask() }
    }

    /// The shortest form that expands to `ip` after `last_ip`.
    pub fn compress(ip: Address, last_ip: Address) -> Self {
        [IpMode::Update16, IpMode::Update32, IpMode::SignExtended48, IpMode::Update48]
            .into_iter()
            .map(|mode| Self::new(mode, ip))
            .find(|short| short.expand(last_ip) == Some(ip))
            .unwrap_or(Self::new(IpMode::Full, ip))
    }

    /// The whole address, which becomes the last IP. `None` if suppressed: the last IP then stays.
    #[inline]
    pub const fn expand(self, last_ip: Address) -> Option<Address> {
        match self.mode {
            IpMode::Suppressed => None,
            IpMode::SignExtended48 => Some(Address(((self.payload << 16) as i64 >> 16) as u64)),
            _ => Some(Address(last_ip.0 & !self.mode.mask() | self.payload)),
        }
    }

    /// Whether this gives an address even when the last IP is unknown.
    #[inline]
    pub const fn is_self_contained(self) -> bool {
        matches!(self.mode, IpMode::SignExtended48 | IpMode::Full)
    }

    /// Which part of the address is held.
    #[inline]
    pub const fn mode(self) -> IpMode {
        self.mode
    }

    /// The bits that are held.
    #[inline]
    pub const fn payload(self) -> u64 {
        self.payload
    }
}
