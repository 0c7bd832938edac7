//! Where exceptions land: the call-site tables in the language-specific data areas (LSDA) of one image.
//!
//! C, C++ and Rust share the layout that GCC's personality routines read. Only its first table matters here.

use std::iter;
use std::ops::Range;

use gimli::{DwEhPe, EndianSlice, Reader, RunTimeEndian, constants};
use rperf_flow::ElfAddress;

use super::EhTable;
use crate::elf::Elf;

/// A call site has four fields of at least one byte.
const SMALLEST_CALL_SITE: usize = 4;

/// The call sites that have a landing pad, by address.
#[derive(Debug)]
pub(crate) struct LandingPads(Vec<CallSite>);

#[derive(Debug, PartialEq, Eq)]
struct CallSite {
    code: Range<ElfAddress>,
    pad: Option<ElfAddress>,
}

impl LandingPads {
    pub fn read(file: &[u8], table: &EhTable) -> Option<Self> {
        let elf = Elf::parse(file)?;
        let endian = if elf.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
        let of_function = |(function, start)| {
            let bytes = EndianSlice::new(file.get(elf.file_offset(start)?.0 as usize..)?, endian);
            let end = start.plus(bytes.len() as u64);
            Lsda { bytes, end, address_size: elf.address_size() }.call_sites(function)
        };
        // In a damaged file, all functions may share one long table.
        let sites = table.lsdas().filter_map(of_function).flatten().take(file.len() / SMALLEST_CALL_SITE);
        let mut sites: Vec<_> = sites.filter(|site| site.pad.is_some()).collect();
        sites.sort_by_key(|site| site.code.start);
        Some(Self(sites))
    }

    /// The landing pad for an address within a call.
    pub fn find(&self, address: ElfAddress) -> Option<ElfAddress> {
        let site = self.0[..self.0.partition_point(|site| site.code.start <= address)].last()?;
        site.pad.filter(|_| address < site.code.end)
    }
}

/// The unread part of an LSDA.
struct Lsda<'file> {
    bytes: EndianSlice<'file, RunTimeEndian>,
    /// The address after the last of `bytes`.
    end: ElfAddress,
    address_size: u8,
}

impl Lsda<'_> {
    /// The call sites of `function`, which is all that one frame description covers.
    fn call_sites(mut self, function: Range<ElfAddress>) -> Option<impl Iterator<Item = CallSite>> {
        // Pads that lie in another part of a split function count from there.
        let pads_start = match self.encoding()? {
            constants::DW_EH_PE_omit => function.start,
            encoding => self.pointer(encoding)?,
        };
        if self.encoding()? != constants::DW_EH_PE_omit {
            let _types_offset = self.bytes.read_uleb128().ok()?;
        }
        let encoding = self.encoding()?;
        let length = usize::try_from(self.bytes.read_uleb128().ok()?).ok()?;
        let after_table = self.bytes.len().checked_sub(length)?;
        let mut lowest = function.start;
        Some(iter::from_fn(move || {
            if self.bytes.len() <= after_table {
                return None;
            }
            let start = function.start.plus(self.number(encoding)?);
            let (end, pad) = (start.plus(self.number(encoding)?), self.number(encoding)?);
            let _action = self.bytes.read_uleb128().ok()?;
            // LLVM lets the table of one part of a function run on over those of the next parts.
            let is_own = lowest <= start && start <= end && end <= function.end;
            lowest = end;
            is_own.then(|| CallSite { code: start..end, pad: (pad != 0).then(|| pads_start.plus(pad)) })
        }))
    }

    fn encoding(&mut self) -> Option<DwEhPe> {
        self.bytes.read_u8().ok().map(DwEhPe)
    }

    fn pointer(&mut self, encoding: DwEhPe) -> Option<ElfAddress> {
        let base = match encoding.application() {
            _ if encoding.is_indirect() => return None,
            constants::DW_EH_PE_absptr => 0,
            constants::DW_EH_PE_pcrel => self.end.0.wrapping_sub(self.bytes.len() as u64),
            _ => return None,
        };
        Some(ElfAddress(base).plus(self.number(encoding)?))
    }

    fn number(&mut self, encoding: DwEhPe) -> Option<u64> {
        let bytes = &mut self.bytes;
        let number = match encoding.format() {
            constants::DW_EH_PE_absptr => bytes.read_address(self.address_size),
            constants::DW_EH_PE_uleb128 => bytes.read_uleb128(),
            constants::DW_EH_PE_udata2 => bytes.read_u16().map(u64::from),
            constants::DW_EH_PE_udata4 => bytes.read_u32().map(u64::from),
            constants::DW_EH_PE_udata8 | constants::DW_EH_PE_sdata8 => bytes.read_u64(),
            constants::DW_EH_PE_sleb128 => bytes.read_sleb128().map(i64::cast_unsigned),
            constants::DW_EH_PE_sdata2 => bytes.read_i16().map(|number| number as u64),
            constants::DW_EH_PE_sdata4 => bytes.read_i32().map(|number| number as u64),
            _ => return None,
        };
        number.ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The start, end and pad of each call site, if `bytes` lie at 0x5000 and are for 0x1000..0x1100.
    fn sites(bytes: &[u8]) -> Vec<(u64, u64, Option<u64>)> {
        let end = ElfAddress(0x5000 + bytes.len() as u64);
        let lsda = Lsda { bytes: EndianSlice::new(bytes, RunTimeEndian::Little), end, address_size: 8 };
        let sites = lsda.call_sites(ElfAddress(0x1000)..ElfAddress(0x1100)).into_iter().flatten();
        sites.map(|site| (site.code.start.0, site.code.end.0, site.pad.map(|pad| pad.0))).collect()
    }

    #[test]
    fn pads_count_from_the_function_unless_the_header_names_a_start() {
        let plain = [0xff, 0x9b, 0x20, 0x01, 9, 4, 5, 0x80, 1, 1, 0x10, 5, 0, 0, 0x20, 5, 7, 0];
        assert_eq!(sites(&plain), [(0x1004, 0x1009, Some(0x1080)), (0x1010, 0x1015, None)]);

        // The start lies 0x3001 bytes before its own field.
        let relative = [0x1b, 0xff, 0xcf, 0xff, 0xff, 0xff, 0x02, 7, 4, 0, 5, 0, 1, 0, 0];
        assert_eq!(sites(&relative), [(0x1004, 0x1009, Some(0x2001))]);

        let absolute = [0x00, 0, 0x30, 0, 0, 0, 0, 0, 0, 0xff, 0x01, 4, 4, 5, 1, 0];
        assert_eq!(sites(&absolute), [(0x1004, 0x1009, Some(0x3001))]);
    }

    #[test]
    fn a_table_ends_where_it_leaves_its_function_or_its_order() {
        assert_eq!(sites(&[0xff, 0xff, 0x01, 8, 4, 5, 9, 0, 0, 5, 9, 0]).len(), 1);
        assert_eq!(sites(&[0xff, 0xff, 0x01, 5, 4, 0x80, 2, 9, 0]), []);
    }

    #[test]
    fn zeroed_and_cut_tables_have_no_sites() {
        assert_eq!(sites(&[0; 64]), []);
        assert_eq!(sites(&[0xff, 0xff, 0x01, 4, 4, 5]), []);
    }
}
