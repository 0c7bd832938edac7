//! Facts about kernels.

use std::mem::take;

use rperf_flow::Address;
use rustc_hash::FxHashMap;

use crate::image::module_name;
use crate::kernel::{Change, is_kernel_name};
use crate::space::KernelSpace;
use crate::{BuildId, Machine, MachineBuilder, Moment};

impl MachineBuilder {
    /// Like [`Self::build_id`], for a file of the host's kernel or of that of the guest of a process.
    /// The first that is not a module is the kernel itself, whatever its name.
    pub fn kernel_build_id(&mut self, guest: Option<i32>, path: &[u8], id: BuildId) {
        let kernel = match guest {
            Some(pid) => self.guests.entry(pid.max(Machine::ANY_GUEST)).or_default(),
            None => &mut self.kernel,
        };
        if is_kernel_name(path) || (path.starts_with(b"/") && !module_name(path).starts_with('[')) {
            kernel.listed.get_or_insert((path.into(), id));
        } else if guest.is_none() {
            self.build_id(path, id);
        }
    }

    /// The kernel makes a BPF program or a trampoline. `code` is its code, if the recording has that.
    pub fn register_symbol(
        &mut self,
        at: Moment,
        start: Address,
        length: u32,
        name: &[u8],
        code: Option<&[u8]>,
    ) {
        let end = Address(start.0.saturating_add(length.into()));
        self.change(at, Change::Register { start, end, name: name.into(), code: code.map(Vec::from) });
    }

    /// The kernel frees what [`Self::register_symbol`] told of.
    pub fn unregister_symbol(&mut self, at: Moment, start: Address, length: u32) {
        self.change(at, Change::Unregister { start, end: Address(start.0.saturating_add(length.into())) });
    }

    /// The kernel writes `new` over `old` in its own code.
    pub fn poke_text(&mut self, at: Moment, address: Address, old: &[u8], new: &[u8]) {
        self.change(at, Change::Poke { address, old: old.into(), new: new.into() });
    }

    fn change(&mut self, at: Moment, change: Change) {
        let at = self.advance(at);
        self.kernel.changes.push((at, change));
    }

    pub(super) fn finish_kernels(&mut self) -> (KernelSpace, FxHashMap<i32, KernelSpace>) {
        let (kernel, mut guests) = (take(&mut self.kernel), take(&mut self.guests));
        if self.images.search().has_guests() {
            guests.entry(Machine::ANY_GUEST).or_default();
        }
        let mut finish = |kernel: crate::kernel::Recorded, is_host| {
            let (space, complaints) = kernel.finish(is_host, &mut self.images, &mut self.spaces);
            self.warnings.extend(complaints.iter().map(|place| format!("cannot use {place}")));
            space
        };
        (finish(kernel, true), guests.into_iter().map(|(pid, guest)| (pid, finish(guest, false))).collect())
    }
}
