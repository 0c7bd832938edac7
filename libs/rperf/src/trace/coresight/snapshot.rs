//! A folder in Arm's debug and trace snapshot format: .ini files that name buffers, devices and memory dumps.

use std::fs::File;
use std::io;
use std::path::Path;

use rperf_cs_etm::{Core, Etm3Registers, Etm4Registers, Protocol, TraceUnit};
use rperf_files::MappedFile;
use rperf_files::ini::{Ini, Section};
use rperf_flow::{Address, FileOffset, Totals};
use rperf_machine::{ImageSearch, Overlay, Placement};

use super::apart;
use super::layout::{Block, Layouts, Writer};
use crate::error::Error;
use crate::index::Timebase;
use crate::input::{Input, Origin, Source};
use crate::trace::{Opened, Trace};

const INDEX: &str = "snapshot.ini";
/// Far more than any chip has.
const MOST_DEVICES: usize = 4096;

/// A core or a trace source.
struct Device {
    file: String,
    ini: Ini,
}

impl Device {
    fn get(&self, key: &str) -> &str {
        self.ini.section("device").value(key).unwrap_or_default()
    }
}

struct Snapshot<'a> {
    folder: &'a Path,
    search: &'a ImageSearch,
    devices: Vec<Device>,
    metadata: Ini,
    warnings: Vec<String>,
}

/// Fails for anything but a regular file, as opening a pipe or a device could wait for ever.
fn open(search: &ImageSearch, path: &Path) -> io::Result<File> {
    search.open_file(path).map_err(io::Error::other)
}

pub(crate) fn is_snapshot(source: &Source) -> bool {
    source.search.open_file(&source.path.join(INDEX)).is_ok()
}

pub(in crate::trace) fn snapshot(source: &Source) -> Result<Opened, Error> {
    let unusable = |problem| Error::Unusable { path: source.path.clone(), problem };
    let mut snapshot = Snapshot::read(&source.path, &source.search)?;
    let (mut files, mut blocks, mut settings) = (Vec::new(), Vec::new(), Vec::new());
    let buffers = snapshot.buffers().map_err(unusable)?;
    snapshot.warn_of_unpaired(&buffers.iter().map(|(name, ..)| name.as_str()).collect::<Vec<_>>());
    for (name, file, is_formatted) in buffers {
        let writers = snapshot.writers(&name, &mut settings).map_err(unusable)?;
        if !writers.is_empty() {
            let path = source.path.join(file);
            let mapped = open(&source.search, &path).and_then(|file| MappedFile::new(&file));
            files.push(mapped.map_err(|cause| Error::Read { path, cause })?);
            blocks.push((Block::alone(is_formatted), writers));
        }
    }
    let (input, mut layouts) = (Input::Files(files), Layouts::default());
    for (index, (block, writers)) in blocks.iter().enumerate() {
        let (origin, bytes) = (Origin::File(index), input.bytes(Origin::File(index)));
        let writer = |id: Option<u8>| {
            writers.iter().find(|(own, _)| id.is_none_or(|id| id == *own)).map(|&(_, writer)| writer)
        };
        layouts.add(origin, bytes, 0..bytes.len(), *block, &|part| input.release(part), writer);
    }
    let images = snapshot.dumps();
    let mut warnings = snapshot.warnings;
    warnings.extend(layouts.stray_warning());
    let has_timestamps =
        blocks.iter().flat_map(|(_, writers)| writers).all(|(_, writer)| writer.unit.has_timestamps());
    let clock = apart(
        "a snapshot does not say how fast its timestamps count, so they only order CPUs",
        has_timestamps,
    );
    let trace = Trace { settings, ..super::trace(layouts, clock, source).map_err(unusable)? };
    Ok(Opened {
        input,
        trace: Some(trace),
        timebase: Timebase::FileOrder,
        scan: Default::default(),
        images,
        warnings,
        dropped: Totals::default(),
    })
}

impl<'a> Snapshot<'a> {
    fn read(folder: &'a Path, search: &'a ImageSearch) -> Result<Self, Error> {
        let read = |name| {
            open(search, &folder.join(name))
                .and_then(Ini::read)
                .map_err(|cause| Error::Read { path: folder.join(name), cause })
        };
        let unusable = |problem| Error::Unusable { path: folder.join(INDEX), problem };
        let index = read(INDEX)?;
        let metadata = index.section("trace").value("metadata").filter(|file| !file.is_empty());
        let metadata = read(
            metadata.ok_or_else(|| unusable("[trace] has no metadata entry, so there is no trace".into()))?,
        )?;
        let (mut devices, mut warnings, listed) =
            (Vec::new(), Vec::new(), index.section("device_list").pairs());
        if listed.clone().count() > MOST_DEVICES {
            return Err(unusable(format!("[device_list] has more than {MOST_DEVICES} entries")));
        }
        for (_, file) in listed {
            match open(search, &folder.join(file)).and_then(Ini::read) {
                Ok(ini) => devices.push(Device { file: file.into(), ini }),
                Err(cause) => warnings.push(format!("the device file {file} is left out: {cause}")),
            }
        }
        let nameless = devices.iter().filter(|device| device.get("name").is_empty());
        warnings.extend(
            nameless.map(|device| format!("the device file {} has no name in [device]", device.file)),
        );
        Ok(Self { folder, search, devices, metadata, warnings })
    }

    fn cores(&self) -> impl Iterator<Item = &Device> {
        self.devices.iter().filter(|device| device.get("class").eq_ignore_ascii_case("core"))
    }

    /// The name and file of each buffer, and whether it has formatter frames.
    fn buffers(&self) -> Result<Vec<(String, String, bool)>, String> {
        let listed = self
            .metadata
            .section("trace_buffers")
            .value("buffers")
            .ok_or("its [trace_buffers] lists no buffers")?;
        let buffer = |section: &str| {
            let get = |key| {
                self.metadata
                    .section(section)
                    .value(key)
                    .ok_or(format!("the buffer [{section}] has no {key}"))
            };
            let is_formatted = match get("format").unwrap_or("coresight").to_ascii_lowercase().as_str() {
                "coresight" => true,
                "source_data" => false,
                other => {
                    return Err(format!(
                        "the buffer [{section}] has the format {other}; only coresight and source_data are read"
                    ));
                }
            };
            let file = Some(get("file")?).filter(|file| !file.is_empty());
            let file = file.ok_or(format!("the buffer [{section}] has no file"))?;
            Ok((get("name")?.to_owned(), file.to_owned(), is_formatted))
        };
        listed.split(',').map(str::trim).filter(|section| !section.is_empty()).map(buffer).collect()
    }

    /// Trace is decoded only where `[source_buffers]` pairs a source with one of `buffers`.
    fn warn_of_unpaired(&mut self, buffers: &[&str]) {
        let sources = self.metadata.section("source_buffers").pairs();
        for (source, sinks) in sources.clone() {
            let is_unknown = |sink: &&str| !buffers.iter().any(|buffer| buffer.eq_ignore_ascii_case(sink));
            self.warnings.extend(sinks.split(',').map(str::trim).find(is_unknown).map(|sink| {
                format!("no buffer has the name {sink:?}, so what the trace source {source} wrote to it is not decoded")
            }));
        }
        let unused = buffers.iter().filter(|buffer| !sources.clone().any(|(_, sinks)| names(sinks, buffer)));
        self.warnings.extend(unused.map(|buffer| {
            format!("[source_buffers] has no source for the buffer {buffer:?}, so it is not decoded")
        }));
    }

    /// The sources that write instruction trace to a buffer, with their trace ids. `settings` gets a line for each.
    fn writers(
        &mut self,
        buffer: &str,
        settings: &mut Vec<(&'static str, String)>,
    ) -> Result<Vec<(u8, Writer)>, String> {
        let (mut writers, mut warnings) = (Vec::new(), Vec::new());
        let sources = self.metadata.section("source_buffers").pairs();
        for (name, _) in sources.filter(|(_, sinks)| names(sinks, buffer)) {
            let Some(source) =
                self.devices.iter().find(|device| device.get("name").eq_ignore_ascii_case(name))
            else {
                warnings
                    .push(format!("the trace source {name} has no device file, so its trace is not decoded"));
                continue;
            };
            let mut pairs = self.metadata.section("core_trace_sources").pairs();
            let core_name =
                pairs.find(|(_, traced)| traced.eq_ignore_ascii_case(name)).map_or("", |(core, _)| core);
            let core =
                self.cores().zip(0..).find(|(core, _)| core.get("name").eq_ignore_ascii_case(core_name));
            let found = read_unit(source, core.map(|(core, _)| core.get("type")));
            match found.map_err(|problem| format!("{}: {problem}", source.file))? {
                Some((trace_id, unit)) => {
                    let cpu = core.map_or(-1, |(_, number)| number);
                    settings.push((
                        "trace unit",
                        format!(
                            "{name} in {buffer}, CPU {cpu} ({core_name}), trace id {trace_id:#x}: {unit}"
                        ),
                    ));
                    writers.push((trace_id, Writer { cpu, unit }));
                }
                None => warnings.push(format!(
                    "the trace source {name} is an {}, which traces no instructions, so it is not decoded",
                    source.get("type")
                )),
            }
        }
        self.warnings.extend(warnings);
        Ok(writers)
    }

    /// The memory of all cores, as they share it. Where two dumps overlap, the first wins.
    fn dumps(&mut self) -> Vec<Overlay> {
        let (mut dumps, mut warnings) = (Vec::new(), Vec::new());
        for section in self
            .devices
            .iter()
            .flat_map(|device| &device.ini.sections)
            .filter(|section| section.name.starts_with("dump"))
        {
            let file = section.value("file").unwrap_or_default();
            match read_dump(section, self.search, &self.folder.join(file))
                .map_err(|cause| format!("the memory dump {file} is left out: {cause}"))
            {
                Ok(dump) if !dumps.contains(&dump) => dumps.push(dump),
                Err(warning) if !warnings.contains(&warning) => warnings.push(warning),
                _ => {}
            }
        }
        self.warnings.extend(warnings);
        dumps.reverse();
        dumps
    }
}

/// Whether a list with commas has this name.
fn names(list: &str, name: &str) -> bool {
    list.split(',').any(|listed| listed.trim().eq_ignore_ascii_case(name))
}

fn read_dump(section: &Section, search: &ImageSearch, path: &Path) -> Result<Overlay, String> {
    let address: u64 = section.number("address")?.ok_or("it has no address")?;
    let (offset, length) =
        (section.number("offset")?.unwrap_or(0), section.number("length")?.filter(|&length| length > 0));
    let file_size =
        open(search, path).and_then(|file| file.metadata()).map_err(|cause| cause.to_string())?.len();
    let size = file_size.saturating_sub(offset).min(length.unwrap_or(u64::MAX)).min(u64::MAX - address);
    if size == 0 {
        return Err(format!("it has {file_size} bytes, and none to load"));
    }
    let placement = Placement { address: Address(address), offset: FileOffset(offset), size: Some(size) };
    Ok(Overlay { path: path.into(), placement: Some(placement) })
}

/// A source's trace id and unit, or `None` if it is not one that traces instructions.
fn read_unit(source: &Device, core_type: Option<&str>) -> Result<Option<(u8, TraceUnit)>, String> {
    let registers = source.ini.section("regs");
    let or = |name, default: Option<u32>| {
        let value = registers.number::<u64>(name)?.map(|value| value as u32);
        value.or(default).ok_or_else(|| format!("[regs] lacks {name}"))
    };
    let needed = |name| or(name, None);
    let etm3 = || {
        Ok::<_, String>(Etm3Registers {
            cr: needed("ETMCR")?,
            idr: needed("ETMIDR")?,
            ccer: needed("ETMCCER")?,
        })
    };
    let etm4 = |usual: Etm4Registers| {
        Ok::<_, String>(Etm4Registers {
            configr: needed("TRCCONFIGR")?,
            idr0: needed("TRCIDR0")?,
            idr1: or("TRCIDR1", Some(usual.idr1))?,
            idr2: needed("TRCIDR2")?,
            idr8: or("TRCIDR8", Some(usual.idr8))?,
            devarch: or("TRCDEVARCH", Some(usual.devarch))?,
        })
    };
    let kind = source.get("type").to_ascii_uppercase();
    let (protocol, id) = match kind.split('.').next().unwrap_or_default() {
        "ETM3" => (Protocol::Etm3(etm3()?), "ETMTRACEIDR"),
        "PTM1" | "PFT1" => (Protocol::Ptm(etm3()?), "ETMTRACEIDR"),
        "ETM4" => (Protocol::Etm4(etm4(Etm4Registers::ETM4)?), "TRCTRACEIDR"),
        "ETE" => (Protocol::Ete(etm4(Etm4Registers::ETE)?), "TRCTRACEIDR"),
        "STM" | "ITM" => return Ok(None),
        _ => return Err(format!("its type, {kind}, is no known trace source")),
    };
    let core = core(core_type.unwrap_or_default(), protocol);
    Ok(Some((needed(id)? as u8 & 0x7f, TraceUnit { protocol, core })))
}

/// From a name such as `Cortex-A53`, `Cortex-M7` or `ARMv8.1-M`. Outside the M profile, the protocol tells enough.
fn core(name: &str, protocol: Protocol) -> Core {
    let name = name.to_ascii_uppercase();
    let is_old_protocol = matches!(protocol, Protocol::Etm3(_) | Protocol::Ptm(_));
    match name.strip_prefix("CORTEX-M") {
        Some("0" | "0+" | "1" | "3" | "4" | "7") => Core::V7M,
        Some(_) => Core::V8M,
        None if name.ends_with("-M") && name.starts_with("ARMV8") => Core::V8M,
        None if name.ends_with("-M") => Core::V7M,
        None if is_old_protocol => Core::V7,
        None => Core::V8,
    }
}
