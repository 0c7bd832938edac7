//! The return addresses that compressed returns go back to.

use rperf_flow::{Address, BlockRef};

/// Slots for recent calls. Slot 0 stays empty.
pub(crate) const SLOTS: usize = 256;
/// The hardware remembers 64 calls, so no compressed return needs more than these.
const MOST_OLDER: usize = 256;

/// A stack whose newer part holds places, ready to be walked, and whose older part holds addresses, which
/// stay right when the address space changes.
#[derive(Debug)]
pub(crate) struct Returns {
    /// [Packed](BlockRef::pack). The inner loop writes above the newest whether it calls or not.
    pub recent: [u64; SLOTS + 1],
    /// The slot of the newest place.
    pub depth: usize,
    pub older: Vec<Address>,
}

impl Returns {
    /// The deepest that `depth` may be.
    pub(crate) const MAX_DEPTH: usize = SLOTS - 1;

    pub(crate) fn new(older: Vec<Address>) -> Self {
        Self { recent: [0; SLOTS + 1], depth: 0, older }
    }

    pub(crate) fn clear(&mut self) {
        self.depth = 0;
        self.older.clear();
    }

    /// Pushes a return address, as its place if that is known.
    pub(crate) fn push(
        &mut self,
        address: Address,
        place: Option<BlockRef>,
        address_of: impl Fn(BlockRef) -> Address,
    ) {
        match place {
            Some(place) if self.depth < Self::MAX_DEPTH => {
                self.depth += 1;
                self.recent[self.depth] = place.pack();
            }
            _ => {
                self.keep_addresses(address_of);
                self.older.push(address);
            }
        }
    }

    pub(crate) fn pop(&mut self, address_of: impl Fn(BlockRef) -> Address) -> Option<Address> {
        if self.depth == 0 {
            return self.older.pop();
        }
        self.depth -= 1;
        Some(address_of(BlockRef::unpack(self.recent[self.depth + 1])))
    }

    /// Turns every place into its address.
    pub(crate) fn keep_addresses(&mut self, address_of: impl Fn(BlockRef) -> Address) {
        self.older.extend(self.recent[1..=self.depth].iter().copied().map(BlockRef::unpack).map(address_of));
        self.older.drain(..self.older.len().saturating_sub(MOST_OLDER));
        self.depth = 0;
    }

    pub(crate) fn drain_addresses(&mut self, address_of: impl Fn(BlockRef) -> Address) -> Vec<Address> {
        self.keep_addresses(address_of);
        std::mem::take(&mut self.older)
    }
}

#[cfg(test)]
mod tests {
    use rperf_flow::BlockId;

    use super::*;

    #[test]
    fn the_newest_returns_come_back_in_order_however_they_are_held() {
        let address_of = |place: BlockRef| Address(place.block.0.into());
        let mut returns = Returns::new(Vec::new());
        for number in 1..=2000 {
            let place = BlockRef { block: BlockId(number), ..BlockRef::default() };
            returns.push(Address(number.into()), Some(place).filter(|_| number % 990 != 0), address_of);
        }
        for number in (1937..=2000).rev() {
            assert_eq!(returns.pop(address_of), Some(Address(number)));
        }
    }
}
