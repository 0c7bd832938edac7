//! Writes samples, and the sample id that ends other kernel records.

use super::sink::{Sink, padding};
use crate::bytes::Cursor;
use crate::record::branch::WIDE_FLAGS;
use crate::{
    Attr, BranchSampleType, Counters, Event, Registers, Sample, SampleId, SampleType as T, WriteError,
};

#[inline]
fn event_id(event: &Event, id: &SampleId) -> u64 {
    id.id.or_else(|| event.ids.first().copied()).unwrap_or(0)
}

/// The fields that a sample and a trailer share. Only a sample has an `addr` among them.
#[inline]
fn write_shared(out: &mut Sink<'_>, event: &Event, id: &SampleId, addr: Option<u64>) {
    let has = |field| event.attr.sample_type.contains(field);
    if has(T::TID) {
        out.i32(id.pid.unwrap_or(-1)).i32(id.tid.unwrap_or(-1));
    }
    out.u64_if(has(T::TIME), id.time.unwrap_or(0));
    if let Some(addr) = addr {
        out.u64_if(has(T::ADDR), addr);
    }
    let event_id = event_id(event, id);
    out.u64_if(has(T::ID), event_id).u64_if(has(T::STREAM_ID), id.stream_id.unwrap_or(event_id));
    if has(T::CPU) {
        out.i32(id.cpu.unwrap_or(-1)).u32(0);
    }
}

pub(super) fn write_trailer(out: &mut Sink<'_>, event: &Event, id: &SampleId) {
    write_shared(out, event, id, None);
    out.u64_if(event.attr.sample_type.contains(T::IDENTIFIER), event_id(event, id));
}

pub(super) fn write(
    out: &mut Sink<'_>,
    event: &Event,
    id: &SampleId,
    sample: &Sample<'_>,
) -> Result<(), WriteError> {
    let attr = &event.attr;
    let has = |field| attr.sample_type.intersects(field);
    out.u64_if(has(T::IDENTIFIER), event_id(event, id)).u64_if(has(T::IP), sample.ip);
    write_shared(out, event, id, Some(sample.addr));
    out.u64_if(has(T::PERIOD), sample.period);
    if has(T::READ) {
        let Counters { format, words } = sample.counters;
        let read_back = Counters::parse(format, &mut Cursor::new(words.words.as_flattened(), words.order));
        if format != attr.read_format || read_back != Ok(sample.counters) {
            return Err(WriteError::BadField("counters that do not have their event's read format"));
        }
        out.words(words);
    }
    if has(T::CALLCHAIN) {
        out.size(sample.callchain.len()).words(sample.callchain);
    }
    if has(T::RAW) {
        out.u32((sample.raw.len() + padding(4 + sample.raw.len())) as u32).bytes(sample.raw).align();
    }
    if has(T::BRANCH_STACK) {
        write_branches(out, attr, sample)?;
    }
    if has(T::REGS_USER) {
        write_registers(out, attr.sample_regs_user, &sample.user_registers)?;
    }
    if has(T::STACK_USER) {
        if sample.user_stack_used > sample.user_stack.len() as u64 {
            return Err(WriteError::BadField("a user stack that is shorter than its used part"));
        }
        write_sized(out, sample.user_stack);
        out.u64_if(!sample.user_stack.is_empty(), sample.user_stack_used);
    }
    out.u64_if(has(T::WEIGHT | T::WEIGHT_STRUCT), sample.weight);
    out.u64_if(has(T::DATA_SRC), sample.data_source).u64_if(has(T::TRANSACTION), sample.transaction);
    if has(T::REGS_INTR) {
        write_registers(out, attr.sample_regs_intr, &sample.interrupt_registers)?;
    }
    out.u64_if(has(T::PHYS_ADDR), sample.physical_addr).u64_if(has(T::CGROUP), sample.cgroup);
    out.u64_if(has(T::DATA_PAGE_SIZE), sample.data_page_size);
    out.u64_if(has(T::CODE_PAGE_SIZE), sample.code_page_size);
    if has(T::AUX) {
        write_sized(out, sample.aux);
    }
    Ok(())
}

fn write_sized(out: &mut Sink<'_>, bytes: &[u8]) {
    out.size(bytes.len().next_multiple_of(8)).bytes(bytes).align();
}

fn write_branches(out: &mut Sink<'_>, attr: &Attr, sample: &Sample<'_>) -> Result<(), WriteError> {
    let (stack, counters) = (sample.branch_stack, sample.branch_counters);
    let has = |field| attr.branch_sample_type.contains(field);
    out.size(stack.len()).u64_if(has(BranchSampleType::HW_INDEX), sample.branch_hw_index);
    if stack.flag_layout == out.order {
        out.words(stack.words);
    } else {
        for branch in stack.iter() {
            let flags = out.order.pack_bit_fields(branch.flags, WIDE_FLAGS);
            out.u64(branch.from).u64(branch.to).u64(flags);
        }
    }
    // An event also has counters if another member of its group asks for them.
    if (has(BranchSampleType::COUNTERS) || !counters.is_empty()) && counters.len() != stack.len() {
        return Err(WriteError::BadField("branch counters that are not one for each branch"));
    }
    out.words(counters);
    Ok(())
}

fn write_registers(out: &mut Sink<'_>, mask: u64, registers: &Registers<'_>) -> Result<(), WriteError> {
    let Registers { abi, values, simd } = *registers;
    if values.len() as u64 != Registers::value_count(abi, mask)
        || Some(simd.len() as u64) != Registers::simd_len(abi, simd)
    {
        return Err(WriteError::BadField("registers that do not match their ABI and their event's mask"));
    }
    out.u64(abi).words(values).words(simd);
    Ok(())
}
