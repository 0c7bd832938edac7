//! Owns one of OpenCSD's decode trees, and keeps callbacks and threads from harming it.

use std::any::Any;
use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::ops::ControlFlow;
use std::panic::{self, AssertUnwindSafe};
use std::ptr::{self, NonNull};
use std::sync::{Mutex, Once, PoisonError};

use crate::{Core, Error, Protocol, ffi};

/// OpenCSD lists its trees, their callbacks and their error sources in unguarded globals. Only setting a tree
/// up and destroying it touch those.
static REGISTRY: Mutex<()> = Mutex::new(());

/// What callbacks reach through their context pointer.
pub(crate) struct Shared<T> {
    user: NonNull<T>,
    /// Where the bytes that are being fed start.
    offset: u64,
    panic: Option<Box<dyn Any + Send>>,
}

impl<T> Shared<T> {
    /// Runs `work` on the user's value with the offset that `index` stands for. A panic is kept until OpenCSD
    /// has returned, and gives `None`, as does every call after it.
    ///
    /// # Safety
    /// `context` must be what a live `Tree<T>` gave to OpenCSD, which calls back from that tree's `process`.
    #[inline]
    pub(crate) unsafe fn call<R>(
        context: *const c_void,
        index: u32,
        work: impl FnOnce(&mut T, u64) -> R,
    ) -> Option<R> {
        // SAFETY: the tree is borrowed mutably for `process`, which holds no reference into `Shared` meanwhile.
        let shared = unsafe { &mut *context.cast_mut().cast::<Self>() };
        if shared.panic.is_some() {
            return None;
        }
        // SAFETY: the tree holds the only borrow of the user's value.
        let user = unsafe { shared.user.as_mut() };
        // OpenCSD's indexes have 32 bits, but always lie near the bytes that are being fed.
        let distance = index.wrapping_sub(shared.offset as u32).cast_signed();
        let offset = shared.offset.saturating_add_signed(distance.into());
        panic::catch_unwind(AssertUnwindSafe(|| work(user, offset)))
            .map_err(|panic| shared.panic = Some(panic))
            .ok()
    }
}

/// A tree for the bytes of one trace unit, whose callbacks work on a `T`.
pub(crate) struct Tree<'user, T> {
    handle: ffi::dcd_tree_handle_t,
    shared: NonNull<Shared<T>>,
    user: PhantomData<&'user mut T>,
}

impl<'user, T> Tree<'user, T> {
    /// Makes a tree with one decoder. `attach` gets its handle and the context pointer for its callbacks.
    pub(crate) fn new(
        protocol: Protocol,
        core: Core,
        flags: u32,
        user: &'user mut T,
        attach: impl FnOnce(ffi::dcd_tree_handle_t, *const c_void) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        static SILENCE: Once = Once::new();
        // SAFETY: no tree exists before this has run. At any other level, all trees write their last error
        // to one global.
        SILENCE.call_once(|| unsafe {
            ffi::ocsd_def_errlog_init(ffi::_ocsd_err_severity_t_OCSD_ERR_SEV_NONE, 0);
        });
        let shared = Box::new(Shared { user: NonNull::from(user), offset: 0, panic: None });
        // Declared before the lock is taken, so that an error drops it after the lock is released.
        let mut tree =
            Self { handle: ptr::null_mut(), shared: NonNull::from(Box::leak(shared)), user: PhantomData };
        let _registry = REGISTRY.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the registry is locked.
        tree.handle = unsafe { ffi::ocsd_create_dcd_tree(ffi::_ocsd_dcd_tree_src_t_OCSD_TRC_SRC_SINGLE, 0) };
        if tree.handle.is_null() {
            return Err(Error::Refused(ffi::_ocsd_err_t_OCSD_ERR_MEM));
        }
        tree.add_decoder(protocol, core, flags)?;
        attach(tree.handle, tree.shared.as_ptr().cast())?;
        Ok(tree)
    }

    fn add_decoder(&self, protocol: Protocol, core: Core, flags: u32) -> Result<(), Error> {
        let create = |name: &CStr, config: *const c_void| {
            // SAFETY: each name below comes with the structure that its decoder reads, and OpenCSD copies it.
            check(unsafe {
                ffi::ocsd_dt_create_decoder(self.handle, name.as_ptr(), flags.cast_signed(), config, &mut 0)
            })
        };
        let arch_ver = match core {
            Core::V7 | Core::V7M => ffi::_ocsd_arch_version_ARCH_V7,
            Core::V8M => ffi::_ocsd_arch_version_ARCH_V8,
            // The newest: a branch that an older core lacks cannot be in its trace.
            #[cfg(has_ete)]
            Core::V8 => ffi::_ocsd_arch_version_ARCH_AA64,
            #[cfg(not(has_ete))]
            Core::V8 => ffi::_ocsd_arch_version_ARCH_V8r3,
        };
        let core_prof = if core.is_microcontroller() {
            ffi::_ocsd_core_profile_profile_CortexM
        } else {
            ffi::_ocsd_core_profile_profile_CortexA
        };
        macro_rules! create {
            ($name:literal, $config:ident { $($field:ident: $value:expr),* }) => {{
                // SAFETY: these structures hold only integers.
                let mut config: ffi::$config = unsafe { std::mem::zeroed() };
                (config.arch_ver, config.core_prof) = (arch_ver, core_prof);
                $(config.$field = $value;)*
                create($name, (&raw const config).cast())
            }};
        }
        match protocol {
            Protocol::Etm3(unit) => {
                create!(
                    c"ETMV3",
                    ocsd_etmv3_cfg { reg_ctrl: unit.cr, reg_idr: unit.idr, reg_ccer: unit.ccer }
                )
            }
            Protocol::Ptm(unit) => {
                create!(c"PTM", ocsd_ptm_cfg { reg_ctrl: unit.cr, reg_idr: unit.idr, reg_ccer: unit.ccer })
            }
            Protocol::Etm4(unit) => create!(
                c"ETMV4I",
                ocsd_etmv4_cfg {
                    reg_configr: unit.configr,
                    reg_idr0: unit.idr0,
                    reg_idr1: unit.idr1,
                    reg_idr2: unit.idr2,
                    reg_idr8: unit.idr8
                }
            ),
            #[cfg(has_ete)]
            Protocol::Ete(unit) => create!(
                c"ETE",
                ocsd_ete_cfg {
                    reg_configr: unit.configr,
                    reg_idr0: unit.idr0,
                    reg_idr1: unit.idr1,
                    reg_idr2: unit.idr2,
                    reg_idr8: unit.idr8,
                    reg_devarch: unit.devarch
                }
            ),
            #[cfg(not(has_ete))]
            Protocol::Ete(_) => Err(Error::TooOld { what: "ETE trace", since: "1.0.0" }),
        }
    }

    pub(crate) fn user(&mut self) -> &mut T {
        // SAFETY: no callback runs while `self` is borrowed.
        unsafe { self.shared.as_mut().user.as_mut() }
    }

    /// Feeds the bytes at `offset` in the unit's stream. It breaks if a callback or OpenCSD gave up.
    pub(crate) fn feed(&mut self, mut offset: u64, mut bytes: &[u8]) -> ControlFlow<()> {
        // Short enough for a 32-bit index to tell where it lies.
        const LONGEST: usize = 1 << 30;
        while !bytes.is_empty() {
            // SAFETY: no callback is running.
            unsafe { self.shared.as_mut().offset = offset };
            let part = &bytes[..bytes.len().min(LONGEST)];
            let used = self.process(ffi::_ocsd_datapath_op_t_OCSD_OP_DATA, offset as u32, part)?;
            if used == 0 {
                return ControlFlow::Break(());
            }
            (offset, bytes) = (offset.wrapping_add(used as u64), &bytes[used.min(part.len())..]);
        }
        ControlFlow::Continue(())
    }

    /// Does one of OpenCSD's data path operations, and tells how many bytes it used.
    pub(crate) fn process(
        &mut self,
        operation: ffi::ocsd_datapath_op_t,
        index: u32,
        bytes: &[u8],
    ) -> ControlFlow<(), usize> {
        let (length, mut used) = (bytes.len() as u32, 0);
        // SAFETY: the handle is live, and OpenCSD keeps no pointer to the bytes.
        let response = unsafe {
            ffi::ocsd_dt_process_data(self.handle, operation, index, length, bytes.as_ptr(), &mut used)
        };
        // SAFETY: the callbacks have returned.
        if let Some(panic) = unsafe { self.shared.as_mut() }.panic.take() {
            panic::resume_unwind(panic);
        }
        if response < ffi::_ocsd_datapath_resp_t_OCSD_RESP_WAIT {
            ControlFlow::Continue(used as usize)
        } else {
            ControlFlow::Break(())
        }
    }
}

impl<T> Drop for Tree<'_, T> {
    fn drop(&mut self) {
        let registry = REGISTRY.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the registry is locked, and OpenCSD ignores a null handle.
        unsafe { ffi::ocsd_destroy_dcd_tree(self.handle) };
        drop(registry);
        // SAFETY: it came from a box, and no tree is left to call back with it.
        drop(unsafe { Box::from_raw(self.shared.as_ptr()) });
    }
}

pub(crate) fn check(status: ffi::ocsd_err_t) -> Result<(), Error> {
    match status {
        ffi::_ocsd_err_t_OCSD_OK => Ok(()),
        other => Err(Error::Refused(other)),
    }
}
