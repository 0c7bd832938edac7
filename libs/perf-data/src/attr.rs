//! `perf_event_attr`: what an event counts and what its records hold.

use crate::bytes::Cursor;
use crate::{AttrFlags, BranchSampleType, ByteOrder, Damage, Pmu, ReadFormat, SampleType};

/// The size of the first published `perf_event_attr`.
pub(crate) const OLDEST_SIZE: usize = 64;
/// The size up to the last field that [`Attr`] names.
pub(crate) const NAMED_SIZE: usize = 144;
/// `precise_ip` is the only flag of more than one bit.
pub(crate) const WIDE_FLAGS: &[(u32, u32)] = &[(15, 2)];

/// An event's configuration, as `perf_event_open(2)` describes it. Fields that a recording predates are zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attr {
    /// The `type` field: one of the constants here, or the number of a [`Pmu`].
    pub kind: u32,
    /// Which event of that kind, or the PMU's settings.
    pub config: u64,
    /// Events per sample, or samples per second with [`AttrFlags::FREQ`].
    pub sample_period: u64,
    /// The fields of samples.
    pub sample_type: SampleType,
    /// The layout of counter values.
    pub read_format: ReadFormat,
    /// The switches.
    pub flags: AttrFlags,
    /// Events or bytes before the reader is woken.
    pub wakeup_events: u32,
    /// The accesses that hit a breakpoint.
    pub bp_type: u32,
    /// More settings, or a breakpoint's address.
    pub config1: u64,
    /// More settings, or a breakpoint's length.
    pub config2: u64,
    /// What branch stacks hold.
    pub branch_sample_type: BranchSampleType,
    /// One bit for each sampled user-space register.
    pub sample_regs_user: u64,
    /// How many bytes of user stack are sampled.
    pub sample_stack_user: u32,
    /// The clock, with [`AttrFlags::USE_CLOCKID`].
    pub clockid: i32,
    /// One bit for each register sampled at the interrupt.
    pub sample_regs_intr: u64,
    /// Bytes of trace before the reader is woken.
    pub aux_watermark: u32,
    /// The longest call chain.
    pub sample_max_stack: u16,
    /// The most bytes of trace in a sample.
    pub aux_sample_size: u32,
    /// Whether the event pauses or resumes the trace.
    pub aux_action: u32,
    /// The value passed with SIGTRAP.
    pub sig_data: u64,
    /// More settings.
    pub config3: u64,
    /// More settings.
    pub config4: u64,
    /// The bytes of newer fields, as recorded, without trailing zeros.
    pub newer_fields: Vec<u8>,
}

impl Attr {
    /// The kind of generic hardware events such as `cycles`.
    pub const HARDWARE: u32 = 0;
    /// The kind of events that the kernel counts, such as `cpu-clock`.
    pub const SOFTWARE: u32 = 1;
    /// The kind of tracepoints.
    pub const TRACEPOINT: u32 = 2;
    /// The kind of generic cache events.
    pub const HW_CACHE: u32 = 3;
    /// The kind of events given by a CPU's own number.
    pub const RAW: u32 = 4;
    /// The kind of hardware breakpoints.
    pub const BREAKPOINT: u32 = 5;

    /// How little skid was asked for, from 0 to 3.
    pub fn precise_ip(&self) -> u8 {
        ((self.flags & AttrFlags::PRECISE_IP).bits() >> 15) as u8
    }

    /// The period of its samples, or 0 if the kernel varies that to keep a frequency.
    pub fn fixed_period(&self) -> u64 {
        if self.flags.contains(AttrFlags::FREQ) { 0 } else { self.sample_period }
    }

    /// What perf calls an event that has no recorded name, such as `instructions:u`.
    pub fn default_name(&self, pmus: &[Pmu]) -> String {
        crate::event_name::default_name(self, pmus)
    }

    /// The size that the attr at the start of `bytes` gives itself.
    pub(crate) fn recorded_size(bytes: &[u8], order: ByteOrder) -> Result<u64, Damage> {
        let mut fields = Cursor::new(bytes, order);
        fields.bytes(4)?;
        match u64::from(fields.u32()?) {
            0 => Ok(OLDEST_SIZE as u64),
            size if size < OLDEST_SIZE as u64 => Err(Damage::BadSize(size)),
            size => Ok(size),
        }
    }

    /// Parses an attr that fills `bytes`.
    pub(crate) fn parse(bytes: &[u8], order: ByteOrder) -> Result<Self, Damage> {
        let (named, newer) = bytes.split_at(bytes.len().min(NAMED_SIZE));
        let mut padded = [0; NAMED_SIZE];
        padded[..named.len()].copy_from_slice(named);
        let mut fields = Cursor::new(&padded, order);
        let (kind, _size) = (fields.u32()?, fields.u32()?);
        Ok(Self {
            kind,
            config: fields.u64()?,
            sample_period: fields.u64()?,
            sample_type: SampleType::from_bits_retain(fields.u64()?),
            read_format: ReadFormat::from_bits_retain(fields.u64()?),
            flags: AttrFlags::from_bits_retain(order.unpack_bit_fields(fields.u64()?, WIDE_FLAGS)),
            wakeup_events: fields.u32()?,
            bp_type: fields.u32()?,
            config1: fields.u64()?,
            config2: fields.u64()?,
            branch_sample_type: BranchSampleType::from_bits_retain(fields.u64()?),
            sample_regs_user: fields.u64()?,
            sample_stack_user: fields.u32()?,
            clockid: fields.i32()?,
            sample_regs_intr: fields.u64()?,
            aux_watermark: fields.u32()?,
            sample_max_stack: Cursor::new(fields.bytes(4)?, order).u16()?,
            aux_sample_size: fields.u32()?,
            aux_action: fields.u32()?,
            sig_data: fields.u64()?,
            config3: fields.u64()?,
            config4: fields.u64()?,
            newer_fields: without_trailing_zeros(newer).to_vec(),
        })
    }
}

pub(crate) fn without_trailing_zeros(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}
