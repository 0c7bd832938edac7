//! Trace bytes in, elements out.

use std::ffi::c_void;
use std::ops::ControlFlow;

use crate::tree::{Shared, Tree, check};
use crate::{Core, Element, Error, Protocol, ffi};

/// TRCCONFIGR's INSTP0 and COND fields.
const UNSUPPORTED: u32 = 0x706;

/// Supplies code to a [`Decoder`] and takes its elements. A panic here unwinds from [`Decoder::decode`].
pub trait Client {
    /// The four bytes at `address`, as a little-endian number.
    ///
    /// OpenCSD walks until it meets a branch or an address that it looks for, so only `None` ends a walk that
    /// meets neither. It may read for later elements before it gives an earlier one, but not past a context.
    fn read(&mut self, address: u64) -> Option<u32>;

    /// Takes an element that the packet at `offset` gave rise to. A break stops the decoder.
    fn element(&mut self, offset: u64, element: Element) -> ControlFlow<()>;
}

/// Decodes the trace of one unit. It passes over all bytes before the first synchronisation point.
pub struct Decoder<'client, C: Client>(Tree<'client, C>);

impl<'client, C: Client> Decoder<'client, C> {
    /// A decoder for `client`. If it `checks_images`, it gives up at code that the trace cannot have run.
    ///
    /// # Errors
    /// If OpenCSD cannot decode such a unit, or cannot make the checks.
    pub fn new(
        protocol: Protocol,
        core: Core,
        checks_images: bool,
        client: &'client mut C,
    ) -> Result<Self, Error> {
        // OpenCSD would make such a decoder without a word, and then fail on every packet.
        if matches!(protocol, Protocol::Etm4(unit) | Protocol::Ete(unit) if unit.configr & UNSUPPORTED != 0) {
            return Err(Error::Unsupported);
        }
        let flags = ffi::OCSD_CREATE_FLG_FULL_DECODER | if checks_images { image_checks()? } else { 0 };
        let attach = |handle, context| {
            let everywhere = ffi::_ocsd_mem_space_acc_t_OCSD_MEM_SPACE_ANY;
            // SAFETY: the handle is live, and both callbacks are for the `C` that `context` leads to.
            unsafe {
                check(ffi::ocsd_dt_set_gen_elem_outfn(handle, Some(element::<C>), context))?;
                let read = Some(read::<C> as _);
                check(ffi::ocsd_dt_add_callback_mem_acc(handle, 0, u64::MAX, everywhere, read, context))?;
                // The client has the code in memory, and must see each read to be able to end a walk.
                #[cfg(has_cache_control)]
                check(ffi::ocsd_dt_set_mem_acc_cacheing(handle, 0, 0, 0))?;
            }
            Ok(())
        };
        Tree::new(protocol, core, flags, client, attach).map(Self)
    }

    /// The client.
    pub fn client(&mut self) -> &mut C {
        self.0.user()
    }

    /// Decodes the bytes at `offset` in the unit's stream. They may end inside a packet.
    ///
    /// It breaks if the client did, or if OpenCSD gave up. Only [`Self::reset`] makes it usable again.
    pub fn decode(&mut self, offset: u64, bytes: &[u8]) -> ControlFlow<()> {
        self.0.feed(offset, bytes)
    }

    /// Ends the trace, which gives the elements that were held back.
    pub fn finish(&mut self) {
        let _ = self.0.process(ffi::_ocsd_datapath_op_t_OCSD_OP_EOT, 0, &[]);
    }

    /// Drops what was held back, and waits for a synchronisation point.
    pub fn reset(&mut self) {
        let _ = self.0.process(ffi::_ocsd_datapath_op_t_OCSD_OP_RESET, 0, &[]);
    }
}

/// OpenCSD's check for zeroed A64 opcodes is left out: it is one switch for the whole process.
fn image_checks() -> Result<u32, Error> {
    #[cfg(has_image_checks)]
    return Ok(ffi::OCSD_OPFLG_N_UNCOND_DIR_BR_CHK | ffi::OCSD_OPFLG_CHK_RANGE_CONTINUE);
    #[cfg(not(has_image_checks))]
    Err(Error::TooOld { what: "checking images", since: "1.5.4" })
}

unsafe extern "C" fn element<C: Client>(
    context: *const c_void,
    index: ffi::ocsd_trc_index_t,
    _trace_id: u8,
    raw: *const ffi::ocsd_generic_trace_elem,
) -> ffi::ocsd_datapath_resp_t {
    // SAFETY: OpenCSD passes the context that it was given, and an element that lives for this call.
    let flow = unsafe {
        Shared::<C>::call(context, index, |client, offset| {
            Element::read(&*raw).map_or(ControlFlow::Continue(()), |element| client.element(offset, element))
        })
    };
    match flow {
        Some(ControlFlow::Continue(())) => ffi::_ocsd_datapath_resp_t_OCSD_RESP_CONT,
        _ => ffi::_ocsd_datapath_resp_t_OCSD_RESP_FATAL_SYS_ERR,
    }
}

unsafe extern "C" fn read<C: Client>(
    context: *const c_void,
    address: u64,
    _space: ffi::ocsd_mem_space_acc_t,
    wanted: u32,
    buffer: *mut u8,
) -> u32 {
    // SAFETY: OpenCSD passes the context that it was given.
    match unsafe { Shared::<C>::call(context, 0, |client, _| client.read(address)) } {
        Some(Some(word)) if wanted >= 4 => {
            // OpenCSD reads them back as a number of this machine.
            // SAFETY: the buffer has room for `wanted` bytes.
            unsafe { buffer.cast::<u32>().write_unaligned(word) };
            4
        }
        _ => 0,
    }
}
