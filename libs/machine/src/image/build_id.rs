//! The hash by which a linker names a binary.

use std::fmt;
use std::hash::{Hash, Hasher};

/// perf records no more of a build id than this.
const CAPACITY: usize = 20;

/// A build id. It prints in hexadecimal.
///
/// Trailing zeros do not count in comparisons, as old recordings pad short ids with them.
#[derive(Clone, Copy)]
pub struct BuildId {
    padded: [u8; CAPACITY],
    length: u8,
}

impl BuildId {
    /// The id made of the first 20 of `bytes`. An empty or all-zero one stands for none.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let length = bytes.len().min(CAPACITY);
        let mut padded = [0; CAPACITY];
        padded[..length].copy_from_slice(&bytes[..length]);
        (padded != [0; CAPACITY]).then_some(Self { padded, length: length as u8 })
    }

    /// The id in an ELF file, if these bytes are one and it has any.
    pub fn of_elf(file: &[u8]) -> Option<Self> {
        crate::elf::Elf::parse(file)?.build_id
    }

    /// The id's bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.padded[..usize::from(self.length)]
    }

    /// Where a folder of files listed by build id has this one.
    pub(crate) fn tree_path(&self) -> String {
        let digits = self.to_string();
        format!(".build-id/{}/{}", &digits[..2], &digits[2..])
    }
}

impl PartialEq for BuildId {
    fn eq(&self, other: &Self) -> bool {
        self.padded == other.padded
    }
}

impl Eq for BuildId {}

impl Hash for BuildId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.padded.hash(state);
    }
}

impl fmt::Display for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_bytes().iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
