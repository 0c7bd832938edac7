//! `symbols`: the symbols of an ELF file or of a copy of `/proc/kallsyms`, and whether two such agree.

use std::collections::HashMap;
use std::fmt::LowerHex;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use clap::Args;
use rperf_flow::{Address, ElfAddress};
use rperf_machine::{ListedSymbol, Problem, SymbolFile};
use rperf_text::{Text, counted, grouped, printable_path};

use crate::failure::{Failure, warn};
use crate::output;

/// KASLR moves a kernel by whole pages.
const PAGE: u64 = 4096;

const EXAMPLES: &str = "\
Examples:
  rperf-decode symbols ./app                                      its functions and objects
  rperf-decode symbols vmlinux --check-kallsyms /proc/kallsyms    whether that is the running kernel";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
#[group(skip)]
pub struct Options {
    /// An ELF file, or a copy of /proc/kallsyms; - is standard input
    file: PathBuf,
    /// List only the symbols of this copy of /proc/kallsyms that FILE has at another address
    #[arg(long, value_name = "KALLSYMS")]
    check_kallsyms: Option<PathBuf>,
    /// Show names as the linker has them
    #[arg(long)]
    no_demangle: bool,
}

pub fn run(options: &Options) -> Result<(), Failure> {
    let (path, demangles) = (&options.file, !options.no_demangle);
    match (read(path)?, &options.check_kallsyms) {
        (SymbolFile::Elf(symbols), None) => output::print(&list(&symbols, demangles)),
        (SymbolFile::Kallsyms { symbols, .. }, None) => output::print(&list(&symbols, demangles)),
        (SymbolFile::Elf(linked), Some(list)) => match read(list)? {
            SymbolFile::Kallsyms { symbols: running, .. } => check(&linked, &running, list),
            SymbolFile::Elf(_) => Err(failure(list, "is an ELF file, not a copy of /proc/kallsyms")),
        },
        (SymbolFile::Kallsyms { .. }, Some(_)) => Err(failure(path, Problem::NotElf)),
    }
}

fn read(path: &Path) -> Result<SymbolFile, Failure> {
    let file =
        if path == "-" { io::stdin().as_fd().try_clone_to_owned().map(File::from) } else { File::open(path) };
    let file = file.map_err(|cause| failure(path, Problem::from(cause)))?;
    let symbols = SymbolFile::read(&file).map_err(|cause| failure(path, cause))?;
    if let SymbolFile::Kallsyms { bad_lines, .. } = &symbols
        && let Some(first) = bad_lines.first()
    {
        warn(format_args!(
            "{}: skipped {} without an address, a kind and a name; the first is line {first}",
            printable_path(path),
            counted(bad_lines.len() as u64, "line")
        ));
    }
    Ok(symbols)
}

fn failure(path: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::Failed(format!("{}: {cause}", printable_path(path)))
}

fn list<A: LowerHex>(symbols: &[ListedSymbol<A>], demangles: bool) -> Text {
    let mut text = Text::default();
    for symbol in symbols {
        let name = if demangles { &symbol.demangled() } else { &symbol.name };
        write!(text, "{:016x} {:8x} {} {name}", symbol.start, symbol.size, symbol.kind);
        if !symbol.module.is_empty() {
            write!(text, "\t{}", symbol.module);
        }
        if let Some(entry) = &symbol.local_entry {
            write!(text, "\tlocal entry {entry:016x}");
        }
        text.put("\n");
    }
    text
}

/// How far KASLR moved the kernel; or else why the distance between the two files is none of its doing.
fn slide(linked: &[ListedSymbol<ElfAddress>], running: &[&ListedSymbol<Address>]) -> Result<u64, String> {
    let anchor = ["_text", "_stext"].into_iter().find_map(|name| {
        let linked = linked.iter().find(|symbol| *symbol.name == *name)?;
        Some((linked, running.iter().find(|symbol| *symbol.name == *name)?.start))
    });
    let Some((ListedSymbol { name, start, offset, .. }, running)) = anchor else { return Ok(0) };
    match running.0.wrapping_sub(start.0) {
        0 => Ok(0),
        _ if offset.is_some_and(|offset| offset.0 == running.0) => {
            Err(format!("kallsyms has the file offset of {name} in place of its address."))
        }
        slide if slide.is_multiple_of(PAGE) => Ok(slide),
        _ => Err(format!("KASLR cannot have moved {name} there, as it moves a kernel by whole pages.")),
    }
}

fn check(
    linked: &[ListedSymbol<ElfAddress>],
    running: &[ListedSymbol<Address>],
    list: &Path,
) -> Result<(), Failure> {
    // Static functions of several files may have one name.
    let mut places = HashMap::<&str, Vec<ElfAddress>>::new();
    for symbol in linked {
        places.entry(&symbol.name).or_default().push(symbol.start);
    }
    let own: Vec<_> = running.iter().filter(|symbol| symbol.module.is_empty()).collect();
    let moved = slide(linked, &own);
    let slide = *moved.as_ref().unwrap_or(&0);

    let (mut text, mut compared, mut differing) = (Text::default(), 0, 0);
    for (symbol, places) in own.iter().filter_map(|symbol| Some((symbol, places.get(&*symbol.name)?))) {
        // Per-CPU variables are absolute on x86, and do not move with the kernel.
        let slide = if matches!(symbol.kind, 'A' | 'a') { 0 } else { slide };
        let shifted = places.iter().map(|place| Address(place.0).plus(slide));
        let nearest = shifted.min_by_key(|place| place.0.abs_diff(symbol.start.0));
        compared += 1;
        if let Some(expected) = nearest.filter(|&place| place != symbol.start) {
            differing += 1;
            writeln!(text, "{}: {expected:016x} in vmlinux, {:016x} in kallsyms", symbol.name, symbol.start);
        }
    }
    if compared == 0 {
        return Err(failure(list, "has no symbol in common with the ELF file"));
    }
    let (agreeing, absent) = (grouped(compared - differing), grouped(own.len() as u64 - compared));
    writeln!(text, "{agreeing} agree, {} disagree, {absent} only in kallsyms", grouped(differing));
    if let Err(cause) = moved {
        writeln!(text, "{cause}");
    } else if slide != 0 {
        let (sign, distance) =
            (if slide.cast_signed() < 0 { "-" } else { "" }, slide.cast_signed().unsigned_abs());
        writeln!(
            text,
            "The addresses of vmlinux were moved by {sign}{distance:#x}, as the kernel was at boot."
        );
    }
    output::print(&text)?;
    match differing {
        0 => Ok(()),
        _ => Err(failure(
            list,
            format_args!("disagrees with the ELF file on {}", counted(differing, "symbol")),
        )),
    }
}
