//! Landing pads and the extents of functions, against what the C++ runtime found.

use rperf_flow::Address;
use rperf_machine::{CpuMode, Moment, When};

use crate::Root;
use crate::unwinding::run;

#[test]
#[cfg(target_endian = "little")]
fn exceptions_land_where_the_runtime_sent_them() {
    for options in ["-O2 -fPIE -pie -s -rdynamic", "-O0 -no-pie -rdynamic"] {
        let root = Root::new();
        let (machine, output) = run(&root, include_bytes!("exceptions.cpp"), options);
        let words: Vec<_> =
            output.as_chunks().0.iter().map(|&word| Address(u64::from_le_bytes(word))).collect();
        assert!(words.len() >= 3 * 6, "{options}");
        for &[return_address, start, pad] in words.as_chunks().0 {
            let (thread, when) = (machine.thread(1, Moment(2)), When::Exactly(Moment(2)));
            let map = machine.find_map(thread, CpuMode::User, return_address, when).unwrap();
            assert_eq!(machine.landing_pad(map, return_address), Some(pad), "{options}");

            let function = machine.unwind_range(map, Address(return_address.0 - 1)).unwrap();
            assert_eq!(function.start, start, "{options}");
            assert!(function.contains(&pad), "{options}");
            assert_ne!(machine.unwind_range(map, function.end), Some(function));
            assert_eq!(machine.landing_pad(map, start.plus(1)), None);
        }
    }
}
