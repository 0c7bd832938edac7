//! What the header says about the machine and its files.

use crate::bytes::{Cursor, until_nul};
use crate::record::frame::{HEADER_SIZE, RecordHeader};
use crate::{Damage, Feature, Misc};

/// The longest build id that a recording can hold.
pub(crate) const BUILD_ID_CAPACITY: usize = 20;

/// The header features that have a typed form. What a recording lacks is `None` or empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Features {
    /// The build ids of files. MMAP2 records may carry more.
    pub build_ids: Vec<FileBuildId>,
    /// The machine's name.
    pub hostname: Option<String>,
    /// The kernel's release.
    pub os_release: Option<String>,
    /// The version of the perf that recorded.
    pub perf_version: Option<String>,
    /// The architecture, as `uname -m` prints it.
    pub arch: Option<String>,
    /// The number of CPUs.
    pub cpu_count: Option<CpuCount>,
    /// The CPU's name.
    pub cpu_description: Option<String>,
    /// The CPU's model, such as `GenuineIntel,6,158,13`.
    pub cpuid: Option<String>,
    /// The command that recorded.
    pub cmdline: Vec<String>,
    /// The machine's sources of events.
    pub pmus: Vec<Pmu>,
    /// The times of the first and last sample, in nanoseconds.
    pub sample_time: Option<(u64, u64)>,
}

/// How many CPUs a machine has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuCount {
    /// The CPUs that are present.
    pub available: u32,
    /// The CPUs that are switched on.
    pub online: u32,
}

/// A source of events, such as `intel_pt`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pmu {
    /// The [`Attr::kind`](crate::Attr::kind) of its events.
    pub kind: u32,
    /// Its name.
    pub name: String,
}

/// The build id of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileBuildId {
    /// The file's path, or a name such as `[vdso]`.
    pub path: Vec<u8>,
    /// At most 20 bytes. Old recordings give no length, and pad a shorter id to 20 with zeros.
    pub build_id: Vec<u8>,
    /// Whether it is a kernel's or a user's file: only the CPU mode is set.
    pub misc: Misc,
    /// The machine: -1 for the host, or the process that runs a guest.
    pub machine_pid: i32,
}

impl FileBuildId {
    pub(crate) fn parse(misc: Misc, mut fields: Cursor<'_>) -> Result<Self, Damage> {
        let machine_pid = fields.i32()?;
        Self::parse_after_pid(machine_pid, misc, fields)
    }

    fn parse_after_pid(machine_pid: i32, misc: Misc, mut fields: Cursor<'_>) -> Result<Self, Damage> {
        let id = fields.bytes(24)?;
        let len =
            if misc.has(Misc::BUILD_ID_SIZE) { id[BUILD_ID_CAPACITY].into() } else { BUILD_ID_CAPACITY };
        let build_id = id[..BUILD_ID_CAPACITY].get(..len).ok_or(Damage::BadSize(len as u64))?.to_vec();
        Ok(Self {
            path: until_nul(fields.rest).to_vec(),
            build_id,
            misc: misc.cpu_mode().into(),
            machine_pid,
        })
    }
}

impl Features {
    /// Takes in one section, if it is of a feature that has a typed form.
    pub(crate) fn parse(&mut self, feature: Feature, mut fields: Cursor<'_>) -> Result<(), Damage> {
        match feature {
            Feature::BUILD_ID => {
                // Before perf knew guests, an entry had no pid. The kernel's name then comes 4 bytes early.
                let has_pids = !fields
                    .rest
                    .get(HEADER_SIZE + 24..)
                    .is_some_and(|name| name.starts_with(b"[kernel.kallsyms]"));
                while !fields.rest.is_empty() {
                    let header = RecordHeader::parse(&mut fields)?;
                    let mut body = Cursor::new(fields.bytes(header.body_size()?)?, fields.order);
                    let machine_pid = if has_pids { body.i32()? } else { -1 };
                    self.build_ids.push(FileBuildId::parse_after_pid(machine_pid, header.misc(), body)?);
                }
            }
            Feature::HOSTNAME => self.hostname = Some(fields.string()?),
            Feature::OSRELEASE => self.os_release = Some(fields.string()?),
            Feature::VERSION => self.perf_version = Some(fields.string()?),
            Feature::ARCH => self.arch = Some(fields.string()?),
            Feature::NRCPUS => {
                self.cpu_count = Some(CpuCount { available: fields.u32()?, online: fields.u32()? })
            }
            Feature::CPUDESC => self.cpu_description = Some(fields.string()?),
            Feature::CPUID => self.cpuid = Some(fields.string()?),
            Feature::CMDLINE => self.cmdline = fields.list(Cursor::string)?,
            Feature::PMU_MAPPINGS => {
                self.pmus = fields.list(|pmu| Ok(Pmu { kind: pmu.u32()?, name: pmu.string()? }))?
            }
            Feature::SAMPLE_TIME => self.sample_time = Some((fields.u64()?, fields.u64()?)),
            _ => {}
        }
        Ok(())
    }
}
