//! What befell a sampled operation.

bitflags::bitflags! {
    /// The bits of an Events packet. Those without a name are the CPU's own.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Events: u64 {
        /// It caused an exception.
        const EXCEPTION = 1 << 0;
        /// It ran to its end. Without this it was speculative, or caused an exception.
        const RETIRED = 1 << 1;
        /// It used the level 1 data cache.
        const L1D_ACCESS = 1 << 2;
        /// It missed there.
        const L1D_REFILL = 1 << 3;
        /// It used the TLB.
        const TLB_ACCESS = 1 << 4;
        /// It missed there.
        const TLB_WALK = 1 << 5;
        /// Its condition failed.
        const NOT_TAKEN = 1 << 6;
        /// It was a mispredicted branch.
        const MISPREDICTED = 1 << 7;
        /// It used the last level cache.
        const LLC_ACCESS = 1 << 8;
        /// It missed there.
        const LLC_MISS = 1 << 9;
        /// It reached another socket.
        const REMOTE_ACCESS = 1 << 10;
        /// Its alignment slowed it.
        const MISALIGNED = 1 << 11;
        /// It ran in a transaction.
        const TRANSACTIONAL = 1 << 16;
        /// Its predicate left some elements out.
        const PARTIAL_PREDICATE = 1 << 17;
        /// Its predicate left all out.
        const EMPTY_PREDICATE = 1 << 18;
        /// It used the level 2 data cache.
        const L2D_ACCESS = 1 << 19;
        /// It missed there.
        const L2D_MISS = 1 << 20;
        /// Its data was modified in the cache that had it.
        const DATA_MODIFIED = 1 << 21;
        /// Its data was already on its way.
        const RECENTLY_FETCHED = 1 << 22;
        /// Its data came from another core's cache.
        const DATA_SNOOPED = 1 << 23;
        /// It ran in streaming SVE mode.
        const STREAMING_SVE = 1 << 24;
        /// It ran on a unit that cores share for streaming mode.
        const SHARED_UNIT = 1 << 25;
    }
}
