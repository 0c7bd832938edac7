//! What crosses the boundary to C++, and what must not.

use std::ops::ControlFlow;
use std::panic::{self, AssertUnwindSafe};

use rperf_opencsd_sys::{Client, Core, Decoder, Element, Error, Etm4Registers, Lister, Protocol};

const ETM4: Protocol = Protocol::Etm4(Etm4Registers::ETM4);
/// A-Sync; Trace Info; address 0x1000 in A64 code; atom E; a reserved header.
const TRACE: [u8; 26] =
    [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80, 1, 0, 0x85, 0, 8, 0, 0, 0, 0, 0, 0, 0x30, 0xf7, 0x08];

#[derive(Default)]
struct Ranges {
    found: Vec<(u64, u64, u64)>,
    panics: bool,
}

impl Client for Ranges {
    fn read(&mut self, _: u64) -> Option<u32> {
        assert!(!self.panics, "no code");
        Some(0x1400_0001)
    }

    fn element(&mut self, offset: u64, element: Element) -> ControlFlow<()> {
        if let Element::Range(range) = element {
            self.found.push((offset, range.start, range.end));
        }
        ControlFlow::Continue(())
    }
}

fn decode(offset: u64, mut client: Ranges) -> Vec<(u64, u64, u64)> {
    let _ = Decoder::new(ETM4, Core::V8, false, &mut client).unwrap().decode(offset, &TRACE);
    client.found
}

#[test]
fn offsets_do_not_wrap_with_opencsds_32_bit_index() {
    for offset in [0, (1 << 31) - 5, (1 << 32) - 5, 5 << 32] {
        assert_eq!(decode(offset, Ranges::default()), [(offset + 24, 0x1000, 0x1004)]);
    }
}

#[test]
fn a_panic_in_a_callback_unwinds_from_the_call() {
    let client = Ranges { panics: true, ..Ranges::default() };
    let panic = panic::catch_unwind(AssertUnwindSafe(|| decode(0, client))).unwrap_err();
    assert_eq!(panic.downcast_ref::<&str>(), Some(&"no code"));
    assert_eq!(decode(0, Ranges::default()).len(), 1);
}

#[test]
fn threads_create_fail_and_destroy_decoders_at_once() {
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..300).for_each(|_| assert_eq!(decode(0, Ranges::default()).len(), 1)));
        }
    });
}

#[test]
fn a_unit_that_traces_data_is_refused() {
    let registers = Etm4Registers { configr: 0x3_0007, idr0: 0x2800_0ebf, ..Etm4Registers::ETM4 };
    let error = Decoder::new(Protocol::Etm4(registers), Core::V8, false, &mut Ranges::default()).err();
    assert_eq!(error, Some(Error::Unsupported));
}

#[test]
fn packets_are_listed_with_their_places() {
    let mut packets = Vec::new();
    let mut sink = |offset, bytes: &[u8], text: &str| {
        packets.push((offset, bytes.len(), text.split(' ').next().unwrap().to_owned()));
    };
    assert!(Lister::new(ETM4, Core::V8, &mut sink).unwrap().list(100, &TRACE[..25]).is_continue());
    let expected = [
        (100, 12, "I_ASYNC"),
        (112, 2, "I_TRACE_INFO"),
        (114, 10, "I_ADDR_CTXT_L_64IS0"),
        (124, 1, "I_ATOM_F1"),
    ];
    assert_eq!(packets, expected.map(|(offset, size, name)| (offset, size, name.to_owned())));
}
