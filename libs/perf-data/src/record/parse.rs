//! Parses every typed record except samples.

use super::frame::Frame;
use crate::bytes::{Cursor, until_nul};
use crate::features::BUILD_ID_CAPACITY;
use crate::{
    Aux, Auxtrace, AuxtraceError, Body, Comm, Damage, FileBuildId, FileIdentity, IdIndex, Ksymbol, Misc,
    Mmap, MmapDetails, RecordType, Switch, Task, TextPoke, Throttle, TimeConversion,
};

pub(super) fn body<'a>(frame: &Frame<'a>, mut fields: Cursor<'a>) -> Result<Body<'a>, Damage> {
    let (kind, misc) = (frame.header.kind(), frame.header.misc());
    Ok(match kind {
        RecordType::MMAP | RecordType::MMAP2 => Body::Mmap(Mmap {
            pid: fields.i32()?,
            tid: fields.i32()?,
            address: fields.u64()?,
            len: fields.u64()?,
            file_offset: fields.u64()?,
            details: (kind == RecordType::MMAP2).then(|| mmap_details(misc, &mut fields)).transpose()?,
            path: fields.c_string()?,
            is_data: misc.has(Misc::MMAP_DATA),
        }),
        RecordType::COMM => Body::Comm(Comm {
            pid: fields.i32()?,
            tid: fields.i32()?,
            name: fields.c_string()?,
            is_exec: misc.has(Misc::EXEC),
        }),
        RecordType::FORK => Body::Fork(task(misc, fields)?),
        RecordType::EXIT => Body::Exit(task(misc, fields)?),
        RecordType::SWITCH | RecordType::SWITCH_CPU_WIDE => Body::Switch(switch(frame, fields)?),
        RecordType::CALLCHAIN_DEFERRED => {
            let (cookie, depth) = (fields.u64()?, fields.u64()?);
            Body::CallchainDeferred { cookie, callchain: fields.words(depth)? }
        }
        RecordType::LOST => Body::Lost { id: fields.u64()?, count: fields.u64()? },
        RecordType::LOST_SAMPLES => Body::LostSamples { count: fields.u64()? },
        RecordType::THROTTLE => Body::Throttle(throttle(fields)?),
        RecordType::UNTHROTTLE => Body::Unthrottle(throttle(fields)?),
        RecordType::KSYMBOL => Body::Ksymbol(Ksymbol {
            address: fields.u64()?,
            len: fields.u32()?,
            kind: fields.u16()?,
            flags: fields.u16()?,
            name: fields.c_string()?,
        }),
        RecordType::TEXT_POKE => {
            let (address, old_len, new_len) = (fields.u64()?, fields.u16()?, fields.u16()?);
            Body::TextPoke(TextPoke {
                address,
                old: fields.bytes(old_len.into())?,
                new: fields.bytes(new_len.into())?,
            })
        }
        RecordType::ITRACE_START => Body::ItraceStart { pid: fields.i32()?, tid: fields.i32()? },
        RecordType::AUX => {
            Body::Aux(Aux { offset: fields.u64()?, size: fields.u64()?, flags: fields.u64()? })
        }
        RecordType::AUX_OUTPUT_HW_ID => Body::AuxOutputHwId { hw_id: fields.u64()? },
        RecordType::AUXTRACE_INFO => {
            let (kind, _reserved) = (fields.u32()?, fields.u32()?);
            Body::AuxtraceInfo { kind, words: fields.remaining_words() }
        }
        RecordType::AUXTRACE => {
            let _size = fields.u64()?;
            Body::Auxtrace(Auxtrace {
                offset: fields.u64()?,
                reference: fields.u64()?,
                buffer: fields.u32()?,
                tid: fields.i32()?,
                cpu: fields.i32()?,
                trace: frame.payload(),
            })
        }
        RecordType::AUXTRACE_ERROR => Body::AuxtraceError(auxtrace_error(fields)?),
        RecordType::TIME_CONV => Body::TimeConv(time_conversion(fields)?),
        RecordType::ID_INDEX => {
            let count = fields.u64()?;
            Body::IdIndex(IdIndex(fields.words(count.saturating_mul(4))?))
        }
        RecordType::BUILD_ID => Body::BuildId(FileBuildId::parse(misc, fields)?),
        RecordType::FINISHED_ROUND => Body::FinishedRound,
        RecordType::FINISHED_INIT => Body::FinishedInit,
        _ => Body::Other,
    })
}

fn mmap_details<'a>(misc: Misc, fields: &mut Cursor<'a>) -> Result<MmapDetails<'a>, Damage> {
    let file = if misc.has(Misc::MMAP_BUILD_ID) {
        let len = fields.bytes(4)?[0];
        let id = fields.bytes(BUILD_ID_CAPACITY as u64)?;
        FileIdentity::BuildId(id.get(..len.into()).ok_or(Damage::BadSize(len.into()))?)
    } else {
        FileIdentity::Inode {
            major: fields.u32()?,
            minor: fields.u32()?,
            inode: fields.u64()?,
            generation: fields.u64()?,
        }
    };
    Ok(MmapDetails { file, protection: fields.u32()?, flags: fields.u32()? })
}

#[inline]
pub(super) fn switch(frame: &Frame<'_>, mut fields: Cursor<'_>) -> Result<Switch, Damage> {
    let (misc, is_cpu_wide) = (frame.header.misc(), frame.header.kind() != RecordType::SWITCH);
    Ok(Switch {
        is_out: misc.has(Misc::SWITCH_OUT),
        is_preempted: misc.has(Misc::SWITCH_PREEMPTED),
        other: if is_cpu_wide { Some((fields.i32()?, fields.i32()?)) } else { None },
    })
}

fn task(misc: Misc, mut fields: Cursor<'_>) -> Result<Task, Damage> {
    Ok(Task {
        pid: fields.i32()?,
        parent_pid: fields.i32()?,
        tid: fields.i32()?,
        parent_tid: fields.i32()?,
        time: fields.u64()?,
        is_exec: misc.has(Misc::EXEC),
    })
}

fn throttle(mut fields: Cursor<'_>) -> Result<Throttle, Damage> {
    Ok(Throttle { time: fields.u64()?, id: fields.u64()?, stream_id: fields.u64()? })
}

/// Format 1 added the time and format 2 the guest. Before format 2, the record ends with its message.
fn auxtrace_error(mut fields: Cursor<'_>) -> Result<AuxtraceError<'_>, Damage> {
    let (kind, code) = (fields.u32()?, fields.u32()?);
    let (cpu, pid, tid) = (fields.i32()?, fields.i32()?, fields.i32()?);
    let (format, ip) = (fields.u32()?, fields.u64()?);
    let time = fields.u64_if(format >= 1)?.unwrap_or_default();
    let message = until_nul(fields.bytes(fields.rest.len().min(64) as u64)?);
    let guest = if format >= 2 { Some((fields.i32()?, fields.i32()?)) } else { None };
    Ok(AuxtraceError { kind, code, cpu, pid, tid, ip, time, message, guest })
}

fn time_conversion(mut fields: Cursor<'_>) -> Result<TimeConversion, Damage> {
    // The record widens both to 64 bits; the kernel's fields and perf's arithmetic have these widths.
    let (shift, mult) = (fields.u64()? as u16, fields.u64()? as u32);
    let basic = TimeConversion { shift, mult, zero: fields.u64()?, ..TimeConversion::default() };
    if fields.rest.is_empty() {
        return Ok(basic);
    }
    let (cycles, mask, caps) = (fields.u64()?, fields.u64()?, fields.bytes(2)?);
    Ok(TimeConversion {
        cycles,
        mask,
        cap_user_time_zero: caps[0] != 0,
        cap_user_time_short: caps[1] != 0,
        ..basic
    })
}
