//! The code of guests.

use rperf_flow::Address;
use rperf_machine::CpuMode::{GuestKernel, GuestUser, Kernel, User};
use rperf_machine::{ImageSearch, KernelSearch, Machine, Missing, Moment};

use crate::{KERNEL, Root, kernel, mapping, seen};

fn hypervisor(search: ImageSearch) -> Machine {
    let mut builder = kernel(search);
    builder.map(Moment(1), 1, 1, User, &mapping("/qemu", 0x1000, 0x1000));
    builder.finish()
}

#[test]
fn the_host_does_not_stand_in_for_a_guest() {
    let root = Root::new();
    let machine = hypervisor(root.search());
    let (thread, at) = (machine.thread(1, Moment(1)), Moment(1));
    let host = machine.space(thread, at).0;
    for (address, host_mode, mode) in [(0x1000, User, GuestUser), (KERNEL, Kernel, GuestKernel)] {
        assert_eq!(machine.mode(host, Address(address)), host_mode);
        assert_eq!(machine.mode(machine.guest_space(host), Address(address)), mode);
        assert_eq!(seen(&machine, mode, address, 1).0, "unmapped");
        assert_eq!(
            machine.code(machine.find_code(thread, mode, Address(address), at).unwrap()),
            Err(&Missing::Guest)
        );
    }
}

#[test]
fn a_guest_has_its_own_symbols_and_can_share_its_hypervisors_code() {
    let root = Root::new();
    let kallsyms = Some(root.write("guest", format!("{KERNEL:x} T in_guest\n").as_bytes()));
    let guest_kernel = KernelSearch { kallsyms, vmlinux: None };
    let machine = hypervisor(ImageSearch { guest_kernel, guest_code: true, ..root.search() });
    assert_eq!(seen(&machine, GuestKernel, KERNEL + 1, 1).0, "in_guest+0x1 [guest.kernel.kallsyms]");
    assert_eq!(seen(&machine, Kernel, KERNEL + 1, 1).0, "[kernel.kallsyms]");
    assert_eq!([GuestUser, GuestKernel].map(|mode| seen(&machine, mode, 0x1000, 1).0), ["/qemu"; 2]);
}
