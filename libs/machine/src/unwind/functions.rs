//! What the unwind tables say of functions. Unlike symbols, they survive `strip`.

use std::ops::Range;

use rperf_flow::{Address, MapId};

use crate::Machine;

impl Machine {
    /// The code that one entry of the unwind tables describes: a function, or a part of one, such as its cold part.
    ///
    /// The first call for an image indexes its `.eh_frame`. A `.debug_frame` counts if the binary itself has one.
    pub fn unwind_range(&self, map: MapId, address: Address) -> Option<Range<Address>> {
        let (image, linked) = (self.image(self.map(map).image), self.elf_address(map, address));
        let table = image.eh_frame()?;
        let in_debug_frame = || table.has_debug_frame.then(|| image.debug_frame()?.extent(linked))?;
        let extent = table.extent(linked).or_else(in_debug_frame)?;
        Some(address.plus(extent.start.since(linked))..address.plus(extent.end.since(linked)))
    }

    /// Where an exception or a panic lands that passes the call with this return address: in a handler or a
    /// cleanup of the caller. `None` if it passes the caller by.
    ///
    /// The first call for an image reads all its exception tables.
    pub fn landing_pad(&self, map: MapId, return_address: Address) -> Option<Address> {
        // A call that never returns may be the last instruction of its function.
        let in_call = Address(return_address.0.checked_sub(1)?);
        let linked = self.elf_address(map, in_call);
        let pad = self.image(self.map(map).image).landing_pads()?.find(linked)?;
        Some(in_call.plus(pad.since(linked)))
    }
}
