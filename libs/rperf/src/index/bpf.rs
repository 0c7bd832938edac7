//! The machine code of BPF programs, which perf keeps in the header.
//!
//! Each program is three words of perf's, the kernel's `struct bpf_prog_info`, and the arrays that it
//! points to. Its pointers have been turned into places in those arrays.

use rperf_perf_data::{ByteOrder, Feature, PerfData};
use rustc_hash::FxHashMap;

// Places in `struct bpf_prog_info`.
const TAG: usize = 8;
const CODE: usize = 24;
const FUNCTION_COUNT: usize = 104;
const ADDRESSES: usize = 112;
const LENGTHS: usize = 120;
const TAGS: usize = 184;
// Bits that say which arrays are there.
const HAS_CODE_ADDRESSES_AND_LENGTHS: u64 = 1 | 1 << 3 | 1 << 4;
const HAS_TAGS: u64 = 1 << 8;

/// The code of each function, by its address and its tag. An address alone can be used again.
#[derive(Debug, Default)]
pub(super) struct BpfCode<'data>(FxHashMap<(u64, u64), &'data [u8]>);

impl<'data> BpfCode<'data> {
    pub fn new(data: &'data PerfData) -> Self {
        Self::parse(data.raw_feature(Feature::BPF_PROG_INFO).unwrap_or_default(), data.byte_order())
    }

    /// The code of the symbol `bpf_prog_TAG_NAME` at `address`.
    pub fn find(&self, address: u64, name: &[u8]) -> Option<&'data [u8]> {
        let tag = str::from_utf8(name.strip_prefix(b"bpf_prog_")?.get(..16)?).ok()?;
        self.0.get(&(address, u64::from_str_radix(tag, 16).ok()?)).copied()
    }

    fn parse(feature: &'data [u8], order: ByteOrder) -> Self {
        let (mut code, mut rest) = (Self::default(), feature.get(4..));
        while let Some(programs) = rest {
            rest = code.add_first(programs, order);
        }
        code
    }

    /// Gives what follows the first program, unless that is damaged.
    fn add_first(&mut self, programs: &'data [u8], order: ByteOrder) -> Option<&'data [u8]> {
        let word = |bytes, at| number(bytes, at, 4, order).map(|word| word as usize);
        let long = |bytes, at| number(bytes, at, 8, order);
        let (info, rest) = programs.get(16..)?.split_at_checked(word(programs, 0)?)?;
        let (arrays, rest) = rest.split_at_checked(word(programs, 4)?)?;
        let present = long(programs, 8)?;
        if present & HAS_CODE_ADDRESSES_AND_LENGTHS != HAS_CODE_ADDRESSES_AND_LENGTHS {
            return Some(rest);
        }
        let array = |pointer| arrays.get(usize::try_from(long(info, pointer)?).ok()?..);
        let mut code = array(CODE)?;
        for index in 0..word(info, FUNCTION_COUNT)? {
            let function = code.split_off(..word(array(LENGTHS)?, 4 * index)?)?;
            let (tags, at) = if present & HAS_TAGS != 0 { (array(TAGS)?, 8 * index) } else { (info, TAG) };
            self.0.insert(
                (long(array(ADDRESSES)?, 8 * index)?, number(tags, at, 8, ByteOrder::Big)?),
                function,
            );
        }
        Some(rest)
    }
}

fn number(bytes: &[u8], at: usize, size: usize, order: ByteOrder) -> Option<u64> {
    let (bytes, append) = (bytes.get(at..)?.get(..size)?.iter(), |value, &byte| value << 8 | u64::from(byte));
    Some(if order == ByteOrder::Big { bytes.fold(0, append) } else { bytes.rfold(0, append) })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The places are those that `offsetof` gives for the struct in `linux/bpf.h`.
    #[test]
    fn each_function_of_a_program_gets_its_code() {
        let mut info = [0; 232];
        for (at, value) in [(24, 0), (104, 2), (112, 8), (120, 24), (184, 32)] {
            info[at] = value;
        }
        let code = [0x90, 0x90, 0xc3, 0xf3, 0xc3, 0, 0, 0];
        let arrays = [
            code,
            0x1000u64.to_le_bytes(),
            0x2000u64.to_le_bytes(),
            [3, 0, 0, 0, 2, 0, 0, 0],
            [0xab; 8],
            [1, 2, 3, 4, 5, 6, 7, 8],
        ];
        let sizes = [1u32, 232, 48, 0x1ff, 0].map(u32::to_le_bytes);
        let feature = [sizes.as_flattened(), &info, arrays.as_flattened()].concat();

        let found = BpfCode::parse(&feature, ByteOrder::Little);
        assert_eq!(found.find(0x1000, b"bpf_prog_abababababababab_main"), Some(&code[..3]));
        assert_eq!(found.find(0x2000, b"bpf_prog_0102030405060708_F"), Some(&code[3..5]));
        assert_eq!(found.find(0x1000, b"bpf_prog_0102030405060708_later"), None);
        assert!(
            (0..feature.len()).all(|end| BpfCode::parse(&feature[..end], ByteOrder::Little).0.is_empty())
        );
    }
}
