//! The fields of a SAMPLE record.

use super::layout::Layout;
use crate::bytes::Cursor;
use crate::{Attr, BranchSampleType, BranchStack, Counters, Damage, SampleType, Words};

/// The call chain marker that is followed by a cookie in place of the user part.
const CONTEXT_USER_DEFERRED: u64 = (-640i64).cast_unsigned();

/// A sample, apart from its [`SampleId`](crate::SampleId). Fields that its event lacks are zero or empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample<'a> {
    /// The instruction pointer.
    pub ip: u64,
    /// A data address or branch target.
    pub addr: u64,
    /// How many events it stands for. Without a field of its own, it is the event's `sample_period`.
    pub period: u64,
    /// Counter values.
    pub counters: Counters<'a>,
    /// Addresses and context markers, innermost first.
    pub callchain: Words<'a>,
    /// Bytes whose meaning depends on the event, with their padding.
    pub raw: &'a [u8],
    /// The latest branches, newest first.
    pub branch_stack: BranchStack<'a>,
    /// The hardware's index of the newest branch.
    pub branch_hw_index: u64,
    /// Event counts for each branch.
    pub branch_counters: Words<'a>,
    /// User-space registers.
    pub user_registers: Registers<'a>,
    /// The space for a copy of the user stack.
    pub user_stack: &'a [u8],
    /// How many bytes of `user_stack` were filled.
    pub user_stack_used: u64,
    /// A cost. With [`SampleType::WEIGHT_STRUCT`], its parts are bits 0 to 31, 32 to 47 and 48 to 63.
    pub weight: u64,
    /// Where a memory access was served.
    pub data_source: u64,
    /// Why a transaction aborted.
    pub transaction: u64,
    /// Registers at the interrupt.
    pub interrupt_registers: Registers<'a>,
    /// The physical address of `addr`.
    pub physical_addr: u64,
    /// The control group's id.
    pub cgroup: u64,
    /// The size of the page at `addr`.
    pub data_page_size: u64,
    /// The size of the page at `ip`.
    pub code_page_size: u64,
    /// The trace that led up to the sample.
    pub aux: &'a [u8],
}

/// Sampled registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers<'a> {
    /// 0 if there are no registers, 1 for a 32-bit task, 2 for a 64-bit one; 4 is added if there is `simd`.
    pub abi: u64,
    /// One value for each bit of the event's register mask, lowest first.
    pub values: Words<'a>,
    /// The number and size in words of the vector registers, the same for predicates, and then their contents.
    pub simd: Words<'a>,
}

impl<'a> Registers<'a> {
    const ABI_SIMD: u64 = 4;

    pub(crate) fn value_count(abi: u64, mask: u64) -> u64 {
        if abi == 0 { 0 } else { mask.count_ones().into() }
    }

    /// The length of the `simd` field that starts with these words.
    pub(crate) fn simd_len(abi: u64, words: Words<'_>) -> Option<u64> {
        if abi & Self::ABI_SIMD == 0 {
            return Some(0);
        }
        let [vectors, vector_size, predicates, predicate_size] = words.rows().next()?;
        vectors.checked_mul(vector_size)?.checked_add(predicates.checked_mul(predicate_size)?)?.checked_add(4)
    }

    fn parse(mask: u64, fields: &mut Cursor<'a>) -> Result<Self, Damage> {
        let abi = fields.u64()?;
        let values = fields.words(Self::value_count(abi, mask))?;
        let simd_len = Self::simd_len(abi, fields.remaining_words()).ok_or(Damage::TooShort)?;
        Ok(Self { abi, values, simd: fields.words(simd_len)? })
    }
}

impl<'a> Sample<'a> {
    /// If the user part of the call chain comes in a later record, that record's cookie.
    /// The last two words of `callchain` are then a marker and the cookie, not frames.
    #[inline]
    pub fn deferred_cookie(&self) -> Option<u64> {
        let mut from_end = self.callchain.iter().rev();
        let cookie = from_end.next()?;
        (from_end.next()? == CONTEXT_USER_DEFERRED).then_some(cookie)
    }

    /// The fields up to the call chain.
    #[inline(always)]
    pub(super) fn parse_head(attr: &Attr, layout: &Layout, fields: &mut Cursor<'a>) -> Result<Self, Damage> {
        let fixed = fields.words(layout.fixed_words as u64)?;
        let word = |index: Option<u8>| fixed.get(index?.into());
        let counters = match attr.sample_type.contains(SampleType::READ) {
            true => Counters::parse(attr.read_format, fields)?,
            false => Counters::default(),
        };
        let depth = fields.u64_if(attr.sample_type.contains(SampleType::CALLCHAIN))?;
        Ok(Self {
            ip: word(layout.ip).unwrap_or_default(),
            addr: word(layout.addr).unwrap_or_default(),
            period: word(layout.period).unwrap_or(attr.sample_period),
            counters,
            callchain: fields.words(depth.unwrap_or_default())?,
            ..Self::default()
        })
    }

    pub(super) fn parse(attr: &Attr, layout: &Layout, mut fields: Cursor<'a>) -> Result<Self, Damage> {
        let mut sample = Self::parse_head(attr, layout, &mut fields)?;
        use SampleType as T;
        let has = |field| attr.sample_type.intersects(field);
        let word = |fields: &mut Cursor<'a>, field| fields.u64_if(has(field)).map(Option::unwrap_or_default);
        if has(T::RAW) {
            let size = fields.u32()?;
            sample.raw = fields.bytes(size.into())?;
        }
        if has(T::BRANCH_STACK) {
            let count = fields.u64()?;
            let has_index = attr.branch_sample_type.contains(BranchSampleType::HW_INDEX);
            sample.branch_hw_index = fields.u64_if(has_index)?.unwrap_or_default();
            sample.branch_stack = BranchStack::parse(count, &mut fields)?;
            sample.branch_counters = fields.words(if layout.has_branch_counters { count } else { 0 })?;
        }
        if has(T::REGS_USER) {
            sample.user_registers = Registers::parse(attr.sample_regs_user, &mut fields)?;
        }
        let stack_size = word(&mut fields, T::STACK_USER)?;
        sample.user_stack = fields.bytes(stack_size)?;
        sample.user_stack_used = fields.u64_if(stack_size != 0)?.unwrap_or_default();
        if sample.user_stack_used > stack_size {
            return Err(Damage::BadSize(sample.user_stack_used));
        }
        sample.weight = word(&mut fields, T::WEIGHT | T::WEIGHT_STRUCT)?;
        sample.data_source = word(&mut fields, T::DATA_SRC)?;
        sample.transaction = word(&mut fields, T::TRANSACTION)?;
        if has(T::REGS_INTR) {
            sample.interrupt_registers = Registers::parse(attr.sample_regs_intr, &mut fields)?;
        }
        sample.physical_addr = word(&mut fields, T::PHYS_ADDR)?;
        sample.cgroup = word(&mut fields, T::CGROUP)?;
        sample.data_page_size = word(&mut fields, T::DATA_PAGE_SIZE)?;
        sample.code_page_size = word(&mut fields, T::CODE_PAGE_SIZE)?;
        let aux_size = word(&mut fields, T::AUX)?;
        sample.aux = fields.bytes(aux_size)?;
        Ok(sample)
    }
}
