//! OpenCSD's generic trace elements, without unions.

use crate::ffi;

/// An instruction set that OpenCSD can walk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    /// 64-bit Arm.
    A64,
    /// 32-bit Arm.
    A32,
    /// Thumb.
    T32,
}

/// Instructions that ran one after another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    /// The address of the first.
    pub start: u64,
    /// The address after the last.
    pub end: u64,
    /// Their instruction set.
    pub isa: Isa,
    /// Whether the last is a branch that was taken.
    pub is_taken: bool,
    /// Whether the last has a condition.
    pub is_conditional: bool,
}

/// Why the decoder waits for a synchronisation point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unsynced {
    /// The trace unit overflowed.
    Overflow,
    /// The trace unit threw its speculative elements away.
    Discard,
    /// The code cannot have made this trace.
    BadImage,
    /// It has just started, or a packet was bad. The PTM decoder does not tell these apart.
    Other,
}

/// A change of the transactional state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transaction {
    /// One has started, now or before the trace did.
    Start,
    /// It was committed.
    Commit,
    /// It failed.
    Fail,
}

/// One thing that a trace tells. Events, markers and instrumentation are left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    /// Instructions ran.
    Range(Range),
    /// Instructions ran along a path that the trace leaves out.
    PathOmitted {
        /// The address of the first.
        start: u64,
        /// How many, or zero if the trace does not tell.
        instructions: u32,
    },
    /// The client had no code at this address.
    Unreadable(u64),
    /// Instructions ran at an address that the trace has not given.
    AddressUnknown,
    /// The trace starts, or goes on after a stretch that it left out.
    TraceOn {
        /// Whether an overflow was the cause.
        overflowed: bool,
    },
    /// The trace ends.
    End {
        /// Whether it ends in an overflow.
        overflowed: bool,
    },
    /// Nothing follows until the next synchronisation point.
    Unsynced(Unsynced),
    /// The core's context, as far as it is known.
    Context {
        /// The exception level.
        level: Option<u8>,
        /// CONTEXTIDR, or CONTEXTIDR_EL1.
        context_id: Option<u32>,
        /// The VMID, or CONTEXTIDR_EL2.
        vmid: Option<u32>,
        /// Whether the core is in AArch64 state.
        is_64_bit: bool,
    },
    /// An exception was taken.
    Exception {
        /// Its number in the protocol's own list.
        number: u32,
        /// Its preferred return address.
        return_address: Option<u64>,
    },
    /// The last instruction returned from an exception.
    ExceptionReturn,
    /// All earlier elements happened before this time.
    Timestamp(u64),
    /// So many cycles have passed since the last such element, or an unknown number if zero.
    Cycles(u32),
    /// A transaction starts or ends.
    Transaction(Transaction),
    /// An element of a type that is not known here, by its number.
    Unknown(u32),
}

/// OpenCSD 1.8.0 numbers its types up to here, but for the last one, which is for custom decoders.
const LAST_KNOWN_TYPE: u32 = 18;
/// `UNSYNC_BAD_IMAGE`. Before 1.5.4 this number meant the end of the trace, which no unsynced element has.
const BAD_IMAGE: u32 = 6;

impl Element {
    #[inline]
    pub(crate) fn read(raw: &ffi::ocsd_generic_trace_elem) -> Option<Self> {
        // SAFETY: the union holds only bits.
        let flags = unsafe { &raw.__bindgen_anon_1.__bindgen_anon_1 };
        // SAFETY: each payload that is read below is an integer of this size at the start of the union.
        let payload = unsafe { raw.__bindgen_anon_2.exception_number };
        Some(match raw.elem_type {
            ffi::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_INSTR_RANGE => {
                // Where the ETMv3 decoder has found no instruction, it leaves the addresses uninitialised.
                if flags.last_instr_sz() == 0 {
                    return None;
                }
                let isa = match raw.isa {
                    ffi::_ocsd_isa_ocsd_isa_aarch64 => Isa::A64,
                    ffi::_ocsd_isa_ocsd_isa_arm => Isa::A32,
                    ffi::_ocsd_isa_ocsd_isa_thumb2 => Isa::T32,
                    _ => return Some(Self::PathOmitted { start: raw.st_addr, instructions: 0 }),
                };
                let is_branch = matches!(
                    raw.last_i_type,
                    ffi::_ocsd_instr_type_OCSD_INSTR_BR | ffi::_ocsd_instr_type_OCSD_INSTR_BR_INDIRECT
                );
                let is_taken = is_branch && flags.last_instr_exec() != 0;
                let is_conditional = flags.last_instr_cond() != 0;
                Self::Range(Range { start: raw.st_addr, end: raw.en_addr, isa, is_taken, is_conditional })
            }
            ffi::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_I_RANGE_NOPATH => {
                Self::PathOmitted { start: raw.st_addr, instructions: payload }
            }
            ffi::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_ADDR_NACC => Self::Unreadable(raw.st_addr),
            ffi::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_ADDR_UNKNOWN => Self::AddressUnknown,
            ffi::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_TRACE_ON => {
                Self::TraceOn { overflowed: payload == ffi::_trace_on_reason_t_TRACE_ON_OVERFLOW }
            }
            ffi::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_EO_TRACE => {
                Self::End { overflowed: payload == ffi::_unsync_info_t_UNSYNC_OVERFLOW }
            }
            ffi::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_NO_SYNC => Self::Unsynced(match payload {
                ffi::_unsync_info_t_UNSYNC_OVERFLOW => Unsynced::Overflow,
                ffi::_unsync_info_t_UNSYNC_DISCARD => Unsynced::Discard,
                BAD_IMAGE => Unsynced::BadImage,
                _ => Unsynced::Other,
            }),
            ffi::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_PE_CONTEXT => Self::context(&raw.context),
            ffi::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_EXCEPTION => {
                // An M-profile core's marker for the push of its registers follows the exception itself.
                if flags.excep_data_marker() != 0 {
                    return None;
                }
                let return_address = (flags.excep_ret_addr() != 0).then_some(raw.en_addr);
                Self::Exception { number: payload, return_address }
            }
            ffi::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_EXCEPTION_RET => Self::ExceptionReturn,
            ffi::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_TIMESTAMP => Self::Timestamp(raw.timestamp),
            ffi::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_CYCLE_COUNT => Self::Cycles(raw.cycle_count),
            #[cfg(has_ete)]
            ffi::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_MEMTRANS => Self::Transaction(match payload {
                ffi::_memtrans_t_OCSD_MEM_TRANS_COMMIT => Transaction::Commit,
                ffi::_memtrans_t_OCSD_MEM_TRANS_FAIL => Transaction::Fail,
                _ => Transaction::Start,
            }),
            other if other > LAST_KNOWN_TYPE => Self::Unknown(other),
            _ => return None,
        })
    }

    fn context(raw: &ffi::ocsd_pe_context) -> Self {
        let known = &raw.__bindgen_anon_1;
        Self::Context {
            level: u8::try_from(raw.exception_level).ok().filter(|_| known.el_valid() != 0),
            context_id: (known.ctxt_id_valid() != 0).then_some(raw.context_id),
            vmid: (known.vmid_valid() != 0).then_some(raw.vmid),
            is_64_bit: known.bits64() != 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_from_a_newer_opencsd_is_unknown_and_an_event_is_left_out() {
        // SAFETY: the structure holds only integers and a raw pointer.
        let mut raw: ffi::ocsd_generic_trace_elem = unsafe { std::mem::zeroed() };
        raw.elem_type = 40;
        assert_eq!(Element::read(&raw), Some(Element::Unknown(40)));
        raw.elem_type = ffi::_ocsd_gen_trc_elem_t_OCSD_GEN_TRC_ELEM_EVENT;
        assert_eq!(Element::read(&raw), None);
    }
}
