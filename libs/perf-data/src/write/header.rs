//! What a recording says about itself, and its encoding.

use std::collections::BTreeMap;

use super::body::write_build_id;
use super::sink::Sink;
use crate::attr::{OLDEST_SIZE, WIDE_FLAGS, without_trailing_zeros};
use crate::{Attr, ByteOrder, Event, Feature, Features, FileBuildId, Misc, RecordType, WriteError};

/// The sizes that `perf_event_attr` has had.
const ATTR_SIZES: [usize; 11] = [OLDEST_SIZE, 72, 80, 96, 104, 112, 120, 128, 136, 144, 176];

/// What a [`Writer`](crate::Writer) writes besides records.
#[derive(Clone, Debug, Default)]
pub struct Header {
    /// The byte order of the output. Raw features and encoded records must already have it.
    pub byte_order: ByteOrder,
    /// The events. If there are several, each needs ids, and a sample type that puts the id at the same place.
    pub events: Vec<Event>,
    /// The size of each `perf_event_attr`. By default it is the oldest that holds them, which most tools can read.
    pub attr_size: Option<u16>,
    /// The features that have a typed form. Each one that is set replaces a raw one.
    pub features: Features,
    /// Features as bytes, such as those of [`PerfData::raw_features`](crate::PerfData::raw_features).
    /// EVENT_DESC, AUXTRACE, COMPRESSED and DIR_FORMAT describe the file that they came from, and are not copied.
    pub raw_features: BTreeMap<Feature, Vec<u8>>,
    /// Announces compressed records, which the caller makes and gives to
    /// [`write_encoded`](crate::Writer::write_encoded).
    pub compression: Option<Compression>,
}

/// The COMPRESSED feature: how a recording's records are compressed with zstd.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compression {
    /// zstd's level.
    pub level: u32,
    /// How many times smaller the records have become, rounded.
    pub ratio: u32,
    /// The most bytes that one compressed record expands to.
    pub buffer_size: u32,
}

impl Header {
    /// The events' attrs, all of one size.
    pub(super) fn encode_attrs(&self) -> Result<Attrs, WriteError> {
        let order = self.byte_order;
        let mut attrs: Vec<_> = self
            .events
            .iter()
            .map(|event| Sink::collect(order, |out| write_attr(out, &event.attr)))
            .collect();
        let used = attrs.iter().map(|attr| without_trailing_zeros(attr).len()).fold(OLDEST_SIZE, usize::max);
        let size = match self.attr_size {
            Some(size) if usize::from(size) < used || !size.is_multiple_of(8) => {
                return Err(WriteError::AttrSize(size));
            }
            Some(size) => size.into(),
            None => ATTR_SIZES.into_iter().find(|&size| size >= used).unwrap_or(used.next_multiple_of(8)),
        };
        for attr in &mut attrs {
            attr.resize(size, 0);
            attr[4..8].copy_from_slice(&order.arrange((size as u32).to_le_bytes()));
        }
        Ok(Attrs { size, encoded: attrs })
    }

    /// The section of each feature, except the index of AUXTRACE records.
    pub(super) fn encode_features(&self, attrs: &Attrs) -> Result<BTreeMap<Feature, Vec<u8>>, WriteError> {
        let (order, features) = (self.byte_order, &self.features);
        let mut sections = self.raw_features.clone();
        sections.retain(|&feature, _| {
            !matches!(feature, Feature::AUXTRACE | Feature::COMPRESSED | Feature::DIR_FORMAT)
        });
        if !features.build_ids.is_empty() {
            let mut table = Vec::new();
            features.build_ids.iter().try_for_each(|file| append_build_id(&mut table, order, file))?;
            sections.insert(Feature::BUILD_ID, table);
        }
        let mut add = |feature, fill: &dyn for<'s, 'o> Fn(&'s mut Sink<'o>) -> &'s mut Sink<'o>| {
            sections.insert(feature, Sink::collect(order, |out| _ = fill(out)));
        };
        for (feature, text) in [
            (Feature::HOSTNAME, &features.hostname),
            (Feature::OSRELEASE, &features.os_release),
            (Feature::VERSION, &features.perf_version),
            (Feature::ARCH, &features.arch),
            (Feature::CPUDESC, &features.cpu_description),
            (Feature::CPUID, &features.cpuid),
        ] {
            if let Some(text) = text {
                add(feature, &|out| out.string(text));
            }
        }
        if let Some(count) = features.cpu_count {
            add(Feature::NRCPUS, &|out| out.u32(count.available).u32(count.online));
        }
        if let words @ [_, ..] = &features.cmdline[..] {
            add(Feature::CMDLINE, &|out| {
                words.iter().fold(out.u32(words.len() as u32), |out, word| out.string(word))
            });
        }
        if let pmus @ [_, ..] = &features.pmus[..] {
            add(Feature::PMU_MAPPINGS, &|out| {
                pmus.iter().fold(out.u32(pmus.len() as u32), |out, pmu| out.u32(pmu.kind).string(&pmu.name))
            });
        }
        if let Some((first, last)) = features.sample_time {
            add(Feature::SAMPLE_TIME, &|out| out.u64(first).u64(last));
        }
        if let Some(Compression { level, ratio, buffer_size }) = self.compression {
            let (version, zstd) = (0, 1);
            add(Feature::COMPRESSED, &|out| {
                out.u32(version).u32(zstd).u32(level).u32(ratio).u32(buffer_size)
            });
        }
        add(Feature::EVENT_DESC, &|out| {
            out.u32(self.events.len() as u32).u32(attrs.size as u32);
            self.events.iter().zip(&attrs.encoded).fold(out, |out, (event, attr)| {
                out.bytes(attr).u32(event.ids.len() as u32).string(&event.name).words(event.ids[..].into())
            })
        });
        Ok(sections)
    }
}

/// An entry of a file's table of build ids is the same as a pipe's BUILD_ID record.
pub(super) fn append_build_id(
    out: &mut Vec<u8>,
    order: ByteOrder,
    file: &FileBuildId,
) -> Result<(), WriteError> {
    let misc = Misc(file.misc.0 | Misc::BUILD_ID_SIZE);
    Sink::new(out, order).record(RecordType::BUILD_ID, misc, |out| write_build_id(out, file))
}

pub(super) struct Attrs {
    pub size: usize,
    pub encoded: Vec<Vec<u8>>,
}

/// Writes every field, and 0 for the size.
impl Attr {
    /// The `perf_event_attr` as C code on this machine reads it. Its size is a multiple of 8.
    pub fn to_native_bytes(&self) -> Vec<u8> {
        let mut bytes = Sink::collect(ByteOrder::NATIVE, |out| write_attr(out, self));
        let size = bytes.len().next_multiple_of(8).max(ATTR_SIZES[ATTR_SIZES.len() - 1]);
        bytes.resize(size, 0);
        bytes[4..8].copy_from_slice(&(size as u32).to_ne_bytes());
        bytes
    }
}

fn write_attr(out: &mut Sink<'_>, attr: &Attr) {
    let flags = out.order.pack_bit_fields(attr.flags.bits(), WIDE_FLAGS);
    out.u32(attr.kind).u32(0).u64(attr.config).u64(attr.sample_period);
    out.u64(attr.sample_type.bits()).u64(attr.read_format.bits()).u64(flags);
    out.u32(attr.wakeup_events).u32(attr.bp_type).u64(attr.config1).u64(attr.config2);
    out.u64(attr.branch_sample_type.bits()).u64(attr.sample_regs_user).u32(attr.sample_stack_user);
    out.i32(attr.clockid)
        .u64(attr.sample_regs_intr)
        .u32(attr.aux_watermark)
        .u16(attr.sample_max_stack)
        .u16(0);
    out.u32(attr.aux_sample_size).u32(attr.aux_action).u64(attr.sig_data).u64(attr.config3).u64(attr.config4);
    out.bytes(&attr.newer_fields);
}
