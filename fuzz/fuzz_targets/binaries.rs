//! ELF files with their symbols, source lines and unwinding tables, kallsyms, kcore, modules, perf maps and jitdumps.

#![no_main]

use rperf::Recording;
use rperf::flow::{Address, FileOffset};
use rperf::machine::{CpuMode, MachineBuilder, Mapping, Moment, Overlay, SymbolFile};
use rperf_fuzz::staged::{self, Staged};

libfuzzer_sys::fuzz_target!(init: staged::seed("binaries", is_seed), |input: &[u8]| { staged::run(input, test); });

/// The other stages hold only more of the same plain ELF file.
fn is_seed(path: &str) -> bool {
    (path.starts_with("system-") || path.starts_with("compiled/")) && !path.ends_with("data")
}

fn test(staged: &Staged<'_>) {
    _ = std::fs::File::open(&staged.file).map(|file| SymbolFile::read(&file));
    let mut source = staged::source(&staged.folder);
    let name = staged.file.to_string_lossy();
    if name.contains("kcore.data") {
        source.path = staged.folder.join("kcore.data");
    } else if name.contains("/symbols") {
        source.search.kernel.kallsyms = Some(staged.file.clone());
    } else if name.ends_with("guest-vmlinux") {
        source.search.guest_kernel.vmlinux = Some(staged.file.clone());
    } else if name.contains("/compiled/") {
        return alone(staged, &source);
    }
    rperf_fuzz::decode(&source, staged.selector);
    _ = Recording::open(&source).map(|recording| rperf_fuzz::look_up(recording.machine()));
}

/// Maps the file without a build id, lays it over memory as `--image` does, and adds memory for JIT code.
fn alone(staged: &Staged<'_>, source: &rperf::Source) {
    let mut search = source.search.clone();
    search.symfs = Some(staged.folder.clone());
    let overlays = [Overlay { path: staged.file.clone(), placement: None }];
    let mut builder = MachineBuilder::with_overlays(search.clone(), &overlays)
        .unwrap_or_else(|_| MachineBuilder::new(search));
    for (start, path) in
        [(0x10_0000, staged.file.file_name().unwrap().as_encoded_bytes()), (0x20_0000, b"//anon")]
    {
        let (start, offset) = (Address(start), FileOffset(0));
        let mapping = Mapping { start, length: 0x4000, offset, path, build_id: None, executable: true };
        builder.map(Moment(1), 100, 100, CpuMode::User, &mapping);
    }
    rperf_fuzz::look_up(&builder.finish());
}
