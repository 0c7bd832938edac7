//! Numbers that must not be swapped by mistake.

use std::fmt;

macro_rules! hexadecimal {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        impl $name {
            /// The place `bytes` further on. It wraps, as damaged input can hold any number.
            #[must_use]
            #[inline]
            pub const fn plus(self, bytes: u64) -> Self {
                Self(self.0.wrapping_add(bytes))
            }

            /// How many bytes this lies after `start`. It wraps, like [`Self::plus`].
            #[inline]
            pub const fn since(self, start: Self) -> u64 {
                self.0.wrapping_sub(start.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:#x}", self.0)
            }
        }

        impl fmt::LowerHex for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

hexadecimal! {
    /// A run-time address. Zero stands for "none", as in perf.
    Address
}

hexadecimal! {
    /// An address as an ELF file has it, before the file is loaded and moved.
    ElfAddress
}

hexadecimal! {
    /// A place in an executable file.
    FileOffset
}

hexadecimal! {
    /// A place in one stream of trace bytes.
    TraceOffset
}

impl Address {
    /// No address: the far side of a trace start or end.
    pub const NONE: Self = Self(0);

    /// Whether this is [`Self::NONE`].
    #[inline]
    pub const fn is_none(self) -> bool {
        self.0 == 0
    }
}

/// Names one mapping: a fixed range of addresses that shows a fixed part of one image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MapId(pub u32);

/// Names one state of an address space. Under one id, an address always leads to the same mapping.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SpaceId(pub u32);

/// Names one life of a thread: a reused tid gets a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId(pub u32);
