//! The numbers that the parser and the encoder share.

// First bytes.
pub const PAD: u8 = 0x00;
pub const EXTENDED: u8 = 0x02;
pub const TSC: u8 = 0x19;
pub const MTC: u8 = 0x59;
pub const MODE: u8 = 0x99;
pub const TRIG: u8 = 0xd9;

// The low five bits of a first byte whose top three are the IP mode.
pub const TIP: u8 = 0x0d;
pub const TIP_PGE: u8 = 0x11;
pub const TIP_PGD: u8 = 0x01;
pub const FUP: u8 = 0x1d;

// The low two bits of a CYC, and the low three of a BIP.
pub const CYC: u8 = 0b11;
pub const BIP: u8 = 0b100;

// Second bytes, after `EXTENDED`.
pub const CBR: u8 = 0x03;
pub const CFE: u8 = 0x13;
pub const PWRE: u8 = 0x22;
pub const PSBEND: u8 = 0x23;
pub const PIP: u8 = 0x43;
pub const EVD: u8 = 0x53;
pub const BBP: u8 = 0x63;
pub const TMA: u8 = 0x73;
pub const PSB: u8 = 0x82;
pub const TRACE_STOP: u8 = 0x83;
pub const PWRX: u8 = 0xa2;
pub const LONG_TNT: u8 = 0xa3;
pub const MWAIT: u8 = 0xc2;
pub const EXTENDED_AGAIN: u8 = 0xc3;
pub const VMCS: u8 = 0xc8;
pub const OVF: u8 = 0xf3;

// Second bytes that may have `IP_BIT` set.
pub const PTW_4: u8 = 0x12;
pub const PTW_8: u8 = 0x32;
pub const BEP: u8 = 0x33;
pub const EXSTOP: u8 = 0x62;

// The third byte, after `EXTENDED_AGAIN`.
pub const MNT: u8 = 0x88;

pub const IP_BIT: u8 = 0x80;
pub const BBP_FOUR_BYTES: u8 = 0x80;
pub const MODE_TSX: u8 = 0x20;
pub const MODE_INTERRUPT_FLAG: u8 = 0x04;
pub const TRIG_HAS_COUNT: u8 = 0x40;
pub const TRIG_MULTIPLE: u8 = 0x20;
