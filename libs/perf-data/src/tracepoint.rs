//! Where a tracepoint's fields lie in the raw data of its samples.

use crate::{Attr, ByteOrder, Feature, PerfData};

/// An integer field of a tracepoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TracepointField {
    offset: usize,
    size: usize,
    order: ByteOrder,
}

impl TracepointField {
    /// Its value in a sample's raw data, without its sign extended.
    pub fn read(&self, raw: &[u8]) -> Option<u64> {
        let bytes = raw.get(self.offset..)?.get(..self.size)?.iter();
        let append = |value: u64, &byte: &u8| value << 8 | u64::from(byte);
        Some(if self.order == ByteOrder::Big { bytes.fold(0, append) } else { bytes.rev().fold(0, append) })
    }
}

impl PerfData {
    /// Looks a field up in the format description of the tracepoint event with this index.
    pub fn tracepoint_field(&self, event: usize, name: &str) -> Option<TracepointField> {
        let attr =
            self.events().get(event).map(|event| &event.attr).filter(|attr| attr.kind == Attr::TRACEPOINT)?;
        let descriptions = String::from_utf8_lossy(self.raw_feature(Feature::TRACING_DATA)?);
        let (offset, size) = find_field(&descriptions, attr.config, name)?;
        Some(TracepointField { offset, size, order: self.byte_order() })
    }
}

/// The descriptions are the kernel's `format` files, with binary counts and sizes between them.
fn find_field(descriptions: &str, id: u64, name: &str) -> Option<(usize, usize)> {
    let (_, format) = descriptions.split_once(&format!("\nID: {id}\nformat:\n"))?;
    let (fields, _) = format.split_once("\nprint fmt:")?;
    let (_, rest) = fields.split_once(&format!(" {name};"))?;
    let number = |key| rest.split_once(key)?.1.split_once(';')?.0.parse().ok();
    number("offset:").zip(number("size:").filter(|size| (1..=8).contains(size)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_found_in_the_description_with_its_id() {
        let description = |id, offset| {
            format!(
                "name: x\nID: {id}\nformat:\n\tfield:pid_t next_pid;\toffset:{offset};\tsize:4;\tsigned:1;\n\nprint fmt: \"\"\n"
            )
        };
        let both = description(31, 8) + &description(3, 56);
        assert_eq!(find_field(&both, 3, "next_pid"), Some((56, 4)));
        assert_eq!((find_field(&both, 3, "pid"), find_field(&both, 4, "next_pid")), (None, None));
    }
}
