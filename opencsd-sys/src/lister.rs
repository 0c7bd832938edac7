//! Trace bytes in, packets as text out.

use std::ffi::{CStr, c_void};
use std::ops::ControlFlow;

use crate::tree::{Shared, Tree, check};
use crate::{Core, Error, Protocol, ffi};

/// Describes the packets of one unit in OpenCSD's words, to a function that takes the offset, bytes and text
/// of each.
pub struct Lister<'sink, F: FnMut(u64, &[u8], &str)>(Tree<'sink, F>);

impl<'sink, F: FnMut(u64, &[u8], &str)> Lister<'sink, F> {
    /// A lister that calls `sink`.
    ///
    /// # Errors
    /// If OpenCSD cannot read such a unit's packets.
    pub fn new(protocol: Protocol, core: Core, sink: &'sink mut F) -> Result<Self, Error> {
        let callback = match protocol {
            Protocol::Etm3(_) => packet::<F, { ffi::_ocsd_trace_protocol_t_OCSD_PROTOCOL_ETMV3 }>,
            Protocol::Ptm(_) => packet::<F, { ffi::_ocsd_trace_protocol_t_OCSD_PROTOCOL_PTM }>,
            Protocol::Etm4(_) | Protocol::Ete(_) => {
                packet::<F, { ffi::_ocsd_trace_protocol_t_OCSD_PROTOCOL_ETMV4I }>
            }
        };
        let attach = |handle, context| {
            let kind = ffi::_ocsd_c_api_cb_types_OCSD_C_API_CB_PKT_MON;
            // SAFETY: the handle is live, its only decoder has id 0, and the callback is a `FnDefPktDataMon`.
            check(unsafe {
                ffi::ocsd_dt_attach_packet_callback(handle, 0, kind, callback as *mut _, context)
            })
        };
        Tree::new(protocol, core, ffi::OCSD_CREATE_FLG_PACKET_PROC, sink, attach).map(Self)
    }

    /// Lists the bytes at `offset` in the unit's stream. It breaks if OpenCSD gave up.
    pub fn list(&mut self, offset: u64, bytes: &[u8]) -> ControlFlow<()> {
        self.0.feed(offset, bytes)
    }

    /// Ends the trace, which lists a packet that was cut short.
    pub fn finish(mut self) {
        let _ = self.0.process(ffi::_ocsd_datapath_op_t_OCSD_OP_EOT, 0, &[]);
    }
}

unsafe extern "C" fn packet<F: FnMut(u64, &[u8], &str), const PROTOCOL: ffi::ocsd_trace_protocol_t>(
    context: *const c_void,
    operation: ffi::ocsd_datapath_op_t,
    index: ffi::ocsd_trc_index_t,
    packet: *const c_void,
    size: u32,
    bytes: *const u8,
) {
    if operation != ffi::_ocsd_datapath_op_t_OCSD_OP_DATA || packet.is_null() || bytes.is_null() {
        return;
    }
    let mut text = [0_u8; 512];
    // SAFETY: OpenCSD passes the context that it was given, a packet of its protocol and `size` bytes.
    unsafe {
        ffi::ocsd_pkt_str(PROTOCOL, packet, text.as_mut_ptr().cast(), text.len() as i32);
        let bytes = std::slice::from_raw_parts(bytes, size as usize);
        Shared::<F>::call(context, index, |sink, offset| {
            sink(offset, bytes, &CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy());
        });
    }
}
