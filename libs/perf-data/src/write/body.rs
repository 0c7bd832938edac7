//! Writes every typed record except samples.

use super::sink::Sink;
use crate::features::BUILD_ID_CAPACITY;
use crate::{
    AuxtraceError, Body, FileBuildId, FileIdentity, Misc, Mmap, MmapDetails, RecordType, WriteError,
};

/// The type of the record, and the `misc` flags that its fields stand for.
#[inline]
pub(super) fn header(body: &Body<'_>) -> Option<(RecordType, u16)> {
    let flag = |is_set: bool, flag: u16| if is_set { flag } else { 0 };
    Some(match body {
        Body::Mmap(mmap) => {
            let has_build_id =
                matches!(mmap.details, Some(MmapDetails { file: FileIdentity::BuildId(_), .. }));
            let kind = if mmap.details.is_some() { RecordType::MMAP2 } else { RecordType::MMAP };
            (kind, flag(mmap.is_data, Misc::MMAP_DATA) | flag(has_build_id, Misc::MMAP_BUILD_ID))
        }
        Body::Comm(comm) => (RecordType::COMM, flag(comm.is_exec, Misc::EXEC)),
        Body::Fork(task) => (RecordType::FORK, flag(task.is_exec, Misc::EXEC)),
        Body::Exit(task) => (RecordType::EXIT, flag(task.is_exec, Misc::EXEC)),
        Body::Switch(switch) => {
            let kind = if switch.other.is_some() { RecordType::SWITCH_CPU_WIDE } else { RecordType::SWITCH };
            (kind, flag(switch.is_out, Misc::SWITCH_OUT) | flag(switch.is_preempted, Misc::SWITCH_PREEMPTED))
        }
        Body::Sample(_) => (RecordType::SAMPLE, 0),
        Body::CallchainDeferred { .. } => (RecordType::CALLCHAIN_DEFERRED, 0),
        Body::Lost { .. } => (RecordType::LOST, 0),
        Body::LostSamples { .. } => (RecordType::LOST_SAMPLES, 0),
        Body::Throttle(_) => (RecordType::THROTTLE, 0),
        Body::Unthrottle(_) => (RecordType::UNTHROTTLE, 0),
        Body::Ksymbol(_) => (RecordType::KSYMBOL, 0),
        Body::TextPoke(_) => (RecordType::TEXT_POKE, 0),
        Body::ItraceStart { .. } => (RecordType::ITRACE_START, 0),
        Body::Aux(_) => (RecordType::AUX, 0),
        Body::AuxOutputHwId { .. } => (RecordType::AUX_OUTPUT_HW_ID, 0),
        Body::AuxtraceInfo { .. } => (RecordType::AUXTRACE_INFO, 0),
        Body::Auxtrace(_) => (RecordType::AUXTRACE, 0),
        Body::AuxtraceError(_) => (RecordType::AUXTRACE_ERROR, 0),
        Body::TimeConv(_) => (RecordType::TIME_CONV, 0),
        Body::IdIndex(_) => (RecordType::ID_INDEX, 0),
        Body::BuildId(file) => (RecordType::BUILD_ID, file.misc.0 | Misc::BUILD_ID_SIZE),
        Body::FinishedRound => (RecordType::FINISHED_ROUND, 0),
        Body::FinishedInit => (RecordType::FINISHED_INIT, 0),
        Body::Other => return None,
    })
}

pub(super) fn write(out: &mut Sink<'_>, body: &Body<'_>) -> Result<(), WriteError> {
    match *body {
        Body::Mmap(ref mmap) => return write_mmap(out, mmap),
        Body::BuildId(ref file) => return write_build_id(out, file),
        Body::Comm(comm) => out.i32(comm.pid).i32(comm.tid).c_string(comm.name),
        Body::Fork(task) | Body::Exit(task) => {
            out.i32(task.pid).i32(task.parent_pid).i32(task.tid).i32(task.parent_tid).u64(task.time)
        }
        Body::Switch(switch) => match switch.other {
            Some((pid, tid)) => out.i32(pid).i32(tid),
            None => out,
        },
        Body::CallchainDeferred { cookie, callchain } => {
            out.u64(cookie).size(callchain.len()).words(callchain)
        }
        Body::Lost { id, count } => out.u64(id).u64(count),
        Body::LostSamples { count } => out.u64(count),
        Body::Throttle(throttle) | Body::Unthrottle(throttle) => {
            out.u64(throttle.time).u64(throttle.id).u64(throttle.stream_id)
        }
        Body::Ksymbol(symbol) => {
            out.u64(symbol.address).u32(symbol.len).u16(symbol.kind).u16(symbol.flags).c_string(symbol.name)
        }
        Body::TextPoke(poke) => {
            // A length past 16 bits makes the whole record too large, which is refused.
            out.u64(poke.address).u16(poke.old.len() as u16).u16(poke.new.len() as u16);
            out.bytes(poke.old).bytes(poke.new).align()
        }
        Body::ItraceStart { pid, tid } => out.i32(pid).i32(tid),
        Body::Aux(aux) => out.u64(aux.offset).u64(aux.size).u64(aux.flags),
        Body::AuxOutputHwId { hw_id } => out.u64(hw_id),
        Body::AuxtraceInfo { kind, words } => out.u32(kind).zeros(4).words(words),
        Body::Auxtrace(piece) => {
            out.size(piece.trace.len().next_multiple_of(8)).u64(piece.offset).u64(piece.reference);
            out.u32(piece.buffer).i32(piece.tid).i32(piece.cpu).align()
        }
        Body::AuxtraceError(ref error) => write_auxtrace_error(out, error),
        Body::TimeConv(clock) => {
            out.u64(clock.shift.into())
                .u64(clock.mult.into())
                .u64(clock.zero)
                .u64(clock.cycles)
                .u64(clock.mask);
            out.bytes(&[clock.cap_user_time_zero.into(), clock.cap_user_time_short.into()]).align()
        }
        Body::IdIndex(index) => out.size(index.iter().len()).words(index.0),
        Body::Sample(_) | Body::FinishedRound | Body::FinishedInit | Body::Other => out,
    };
    Ok(())
}

/// The zeros that fill the field of a build id.
fn build_id_padding(id: &[u8]) -> Result<usize, WriteError> {
    BUILD_ID_CAPACITY.checked_sub(id.len()).ok_or(WriteError::BadField("a build id of more than 20 bytes"))
}

fn write_mmap(out: &mut Sink<'_>, mmap: &Mmap<'_>) -> Result<(), WriteError> {
    out.i32(mmap.pid).i32(mmap.tid).u64(mmap.address).u64(mmap.len).u64(mmap.file_offset);
    if let Some(details) = mmap.details {
        match details.file {
            FileIdentity::Inode { major, minor, inode, generation } => {
                out.u32(major).u32(minor).u64(inode).u64(generation)
            }
            FileIdentity::BuildId(id) => {
                out.bytes(&[id.len() as u8, 0, 0, 0]).bytes(id).zeros(build_id_padding(id)?)
            }
        };
        out.u32(details.protection).u32(details.flags);
    }
    out.c_string(mmap.path);
    Ok(())
}

pub(super) fn write_build_id(out: &mut Sink<'_>, file: &FileBuildId) -> Result<(), WriteError> {
    let id = &file.build_id;
    out.i32(file.machine_pid).bytes(id).zeros(build_id_padding(id)?).bytes(&[id.len() as u8, 0, 0, 0]);
    out.c_string(&file.path);
    Ok(())
}

/// Uses the oldest format that holds the fields, and cuts the message to 63 bytes.
fn write_auxtrace_error<'s, 'o>(out: &'s mut Sink<'o>, error: &AuxtraceError<'_>) -> &'s mut Sink<'o> {
    let message = &error.message[..error.message.len().min(63)];
    out.u32(error.kind).u32(error.code).i32(error.cpu).i32(error.pid).i32(error.tid);
    out.u32(if error.guest.is_some() { 2 } else { 1 }).u64(error.ip).u64(error.time);
    match error.guest {
        Some((machine_pid, vcpu)) => out.bytes(message).zeros(64 - message.len()).i32(machine_pid).i32(vcpu),
        None => out.c_string(message),
    }
}
