//! Explains lost trace.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rperf::Recording;
use rperf::flow::{Fault, Loss, Totals};
use rperf::machine::{Image, ImageId, Machine, Missing};

use crate::text::{counted, grouped};

/// A [`Fault`] as a user sees it: one for each file, however often it was mapped. In the order of the report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "`words` tells each")]
pub enum Cause {
    MissingFile(ImageId),
    NoInstruction(ImageId),
    UnknownTarget(ImageId),
    KernelCode(ImageId),
    GeneratedKernelCode,
    GuestCode,
    AnonymousMemory,
    Other(Fault),
}

impl Cause {
    /// The cause of a fault in a trace of this machine.
    pub fn of(machine: &Machine, fault: Fault) -> Self {
        match fault {
            Fault::Unreadable(map) if machine.image(machine.map(map).image).is_kernel() => {
                Self::UnknownTarget(machine.map(map).image)
            }
            Fault::Unreadable(map) => Self::NoInstruction(machine.map(map).image),
            Fault::MissingImage(map) => {
                let id = machine.map(map).image;
                let image = machine.image(id);
                match image.location() {
                    _ if image.is_guest() => Self::GuestCode,
                    Err(Missing::Kernel) => Self::GeneratedKernelCode,
                    Err(Missing::Anonymous) => Self::AnonymousMemory,
                    _ if image.is_kernel() => Self::KernelCode(id),
                    _ => Self::MissingFile(id),
                }
            }
            _ => Self::Other(fault),
        }
    }

    /// The file that it is about, if any.
    pub fn image(self, machine: &Machine) -> Option<&Image> {
        let (Self::MissingFile(image)
        | Self::NoInstruction(image)
        | Self::UnknownTarget(image)
        | Self::KernelCode(image)) = self
        else {
            return None;
        };
        Some(machine.image(image))
    }

    /// Its name for programs, what happened, and what to do.
    pub fn words(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::MissingFile(_) => (
                "missing_binary",
                "missing binary",
                "Supply it with --symfs DIR (the recorded machine's files) or --buildid-dir DIR (its ~/.debug).",
            ),
            Self::UnknownTarget(_) => (
                "unknown_kernel_target",
                "a branch to an unknown place, or no instruction, in",
                "A module's calls need the kernel's symbols: supply --kallsyms FILE, or record with --kcore.",
            ),
            Self::NoInstruction(_) => (
                "no_instruction",
                "no instruction at a traced address in",
                "The file is cut short, or is not the one that ran. Supply that one with --symfs DIR or --image.",
            ),
            Self::KernelCode(_) => (
                "kernel_code",
                "missing kernel code of",
                "Record with `perf record --kcore`, or supply the kernel with --vmlinux FILE and its modules with --symfs DIR.",
            ),
            Self::GeneratedKernelCode => (
                "generated_kernel_code",
                "code that the kernel made at run time",
                "It is a BPF program or a trampoline. Record with `perf record --kcore`, once it has been loaded.",
            ),
            Self::GuestCode => (
                "guest_code",
                "missing guest code",
                "Supply a guest's kernel with --guestvmlinux or --guestkallsyms, or use --guest-code if its hypervisor maps the code.",
            ),
            Self::AnonymousMemory => (
                "anonymous_memory",
                "code in anonymous memory",
                "It was made at run time. Have the JIT compiler write a jitdump, or supply a copy with --image FILE@ADDRESS.",
            ),
            Self::Other(Fault::Unmapped) => (
                "unmapped_address",
                "unmapped addresses",
                "Nothing is known to be mapped there. Supply the code with --image FILE@ADDRESS.",
            ),
            Self::Other(Fault::Mismatch) => (
                "mismatch",
                "the trace does not match the code",
                "A binary is not the one that ran, the code changed itself, or Intel BTS met a signal. `rperf-decode info` lists the files used.",
            ),
            Self::Other(Fault::BadPacket) => (
                "bad_packet",
                "bad packets",
                "The trace is damaged there. `rperf-decode dump` shows its bytes.",
            ),
            Self::Other(Fault::Overflow) => (
                "overflow",
                "overflow in the CPU's trace unit",
                "It dropped an unknown amount. Record fewer timing packets, or less code (perf record --filter).",
            ),
            Self::Other(Fault::LostData) => (
                "dropped_data",
                "the kernel dropped trace data",
                "Its buffer was full. Record with a larger one, such as `perf record -m,64M`.",
            ),
            Self::Other(Fault::LostRecords) => (
                "dropped_records",
                "the kernel dropped records",
                "Mappings, threads or samples may be missing. Record with a larger buffer, such as `perf record -m 16M`.",
            ),
            Self::Other(Fault::EndlessLoop) => (
                "endless_loop",
                "an endless loop",
                "The code there never leaves, yet the trace goes on. The binary may not be the one that ran.",
            ),
            Self::Other(Fault::OmittedPath) => (
                "omitted_path",
                "instructions whose path the trace leaves out",
                "The trace unit wrote Q elements. Record with TRCCONFIGR.QE off.",
            ),
            Self::Other(Fault::UnknownElement) => (
                "unknown_element",
                "trace elements of an unknown type",
                "They come from a newer OpenCSD and were passed over.",
            ),
            Self::Other(fault) => {
                ("other", fault.as_perf().1, "`rperf-decode script --itrace=e` lists the places.")
            }
        }
    }

    /// What happened, with the name of the file if it is about one.
    pub fn title(self, machine: &Machine) -> String {
        let Some(image) = self.image(machine) else { return self.words().1.to_owned() };
        match image.location() {
            Err(Missing::NotFound(places)) if places.iter().any(|place| place.problem.is_other_build()) => {
                format!("wrong binary for {}", image.name())
            }
            _ => format!("{} {}", self.words().1, image.name()),
        }
    }
}

/// The losses of a pass, added up for each cause.
pub fn by_cause(machine: &Machine, totals: &Totals) -> BTreeMap<Cause, Loss> {
    let mut causes = BTreeMap::new();
    for (&fault, loss) in &totals.losses {
        let sum = causes.entry(Cause::of(machine, fault)).or_insert(Loss { gaps: 0, bytes: 0, ..*loss });
        sum.gaps += loss.gaps;
        sum.bytes = sum.bytes.saturating_add(loss.bytes);
    }
    causes
}

/// Such as "2 gaps, 120 bytes (1.5% of the trace)".
pub fn cost(recording: &Recording, cause: Cause, loss: &Loss) -> String {
    let (gaps, bytes) = (counted(loss.gaps, "gap"), counted(loss.bytes, "byte"));
    let whole = recording.trace().map_or(0, |trace| trace.bytes());
    match 100.0 * loss.bytes as f64 / whole as f64 {
        _ if loss.bytes == 0 => gaps,
        // These bytes never were part of the trace.
        _ if cause == Cause::Other(Fault::LostData) => format!("{gaps}, {bytes}"),
        ..0.1 => format!("{gaps}, {bytes} (under 0.1% of the trace)"),
        share => format!("{gaps}, {bytes} ({share:.1}% of the trace)"),
    }
}

/// More missing binaries than this share one warning.
const MOST_EXPLAINED: usize = 3;
const MOST_LISTED: usize = 10;

/// One warning in place of those for many missing binaries. Each comes with a weight, and with words for that.
pub(crate) fn table(machine: &Machine, lack: &str, mut rows: Vec<(ImageId, u64, String)>) -> Option<String> {
    let count = Some(rows.len()).filter(|&count| count > MOST_EXPLAINED)?;
    rows.sort_by_key(|&(image, weight, _)| (Reverse(weight), image));
    rows.truncate(MOST_LISTED);
    let width = rows.iter().map(|&(image, ..)| machine.image(image).name().chars().count()).max()?;
    let row = |(image, _, cost): &(ImageId, u64, String)| {
        format!("  {:width$}  {cost}\n", machine.image(*image).name())
    };
    Some(format!(
        "{lack} in {} missing or wrong binaries, most of all in these\n{}  \
         `rperf-decode info` lists all, with the places that were searched. Supply them with --symfs DIR or --buildid-dir DIR.",
        grouped(count as u64),
        rows.iter().map(row).collect::<String>()
    ))
}

/// One warning for each cause, but one for many missing binaries.
pub fn warnings(recording: &Recording, totals: &Totals) -> Vec<String> {
    let (machine, mut warnings) = (recording.machine(), Vec::new());
    let mut causes = by_cause(machine, totals);
    let missing = causes.iter().filter_map(|(&cause, loss)| match cause {
        Cause::MissingFile(image) => {
            Some((image, loss.bytes.saturating_add(loss.gaps), cost(recording, cause, loss)))
        }
        _ => None,
    });
    if let Some(table) = table(machine, "trace was lost", missing.collect()) {
        warnings.push(table);
        causes.retain(|cause, _| !matches!(cause, Cause::MissingFile(_)));
    }
    for (cause, loss) in causes {
        let mut lines = vec![format!("{}: {}", cause.title(machine), cost(recording, cause, &loss))];
        lines.extend(cause.image(machine).map(search));
        let (offset, address) = (loss.first_offset, loss.first_address);
        let address = if address.is_none() { String::new() } else { format!(", address {address:#x}") };
        lines.push(match cause {
            // Records are dropped from another buffer than the trace's.
            Cause::Other(Fault::LostRecords) => "`rperf-decode script --show-lost-events` lists them".into(),
            _ => format!("first at trace offset {offset:#x}{address}"),
        });
        lines.push(cause.words().2.to_owned());
        warnings.push(lines.join("\n  "));
    }
    warnings
}

/// A warning if trace was decoded with kernel code that lacks the kernel's own patches.
pub fn unpatched_kernel(machine: &Machine, totals: &Totals) -> Option<String> {
    let files = machine.unpatched_kernel_files().filter(|_| totals.instructions > 0)?;
    Some(format!(
        "kernel code was read as it was linked, from {files}\n  \
         The kernel rewrites branches in it when it loads it, so some decoded kernel branches did not run.\n  \
         Record with `perf record --kcore`."
    ))
}

/// Lines that tell which build was looked for, and where.
pub(crate) fn search(image: &Image) -> String {
    let places = if let Err(Missing::NotFound(places)) = image.location() { &places[..] } else { &[] };
    places.iter().fold(build_id(image), |lines, place| format!("{lines}\n  searched {place}"))
}

/// Such as "build id 12ab".
pub fn build_id(image: &Image) -> String {
    image.build_id().map_or("no build id was recorded".to_owned(), |id| format!("build id {id}"))
}
