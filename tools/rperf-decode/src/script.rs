//! The command line of `script`.

use std::ffi::OsString;
use std::io::{BufWriter, IsTerminal, stdout};
use std::path::PathBuf;

use clap::{ArgAction, ArgMatches, Args};
use rperf::Itrace;
use rperf_perf_data::RecordType;
use rperf_text::script::{self, Script, Selection, Style, Times};
use rperf_text::{Outcome, printable_path};

use crate::demangling::Demangling;
use crate::destination::{self, Destination};
use crate::failure::{Failure, tell};
use crate::filter::{self, Filter};
use crate::header::Header;
use crate::input::{self, BARE, Input};
use crate::{output, progress, raw_dump, sqlite};

/// The width of file names under `--call-trace`.
const FILE_COLUMN: usize = 50;

const AFTER_HELP: &str = "\
Fields:
  comm pid tid cpu time period event trace flags ip addr sym symoff
  dso dsoff synth callindent insn insnlen disasm srcline srccode ipc
  brstack brstacksym brstackoff brstackinsn brstackinsnlen brstackdisasm
  misc tod iregs uregs weight ins_lat retire_lat data_src cgroup phys_addr
  data_page_size code_page_size

Letters of --itrace:
  b, c, r   branches, calls, returns
  i         instructions, with a period: i1000i (instructions), i100t (ticks), i10us, i1ms, i500ns
  y         cycles, with a period
  e         errors
  p         PSB, CBR and power events
  x, w      transactions, PTWRITE
  o, I      PEBS, interrupts
  f m t a M Arm SPE: level 1 cache, last level cache, TLB, remote and all memory samples
  g, l      callchains and branch stacks on those samples, with a size: g32, l16
  G, L      the same on the recording's own samples
  q, qq     walk no code; read PSBs alone
  A         approximate ipc
  Z         ignore time
  s1000     skip 1000 samples

Examples:
  rperf-decode script --call-ret-trace
  rperf-decode script --call-trace --graph-function parse --reltime
  rperf-decode script --insn-trace=disasm --time 12.5,12.501
  rperf-decode script --ns --itrace=be -F tid,time,flags,ip,addr,sym,symoff
  rperf-decode script --itrace=i100usg | inferno-collapse-perf
  rperf-decode script --itrace=i1000il -F ip,brstack --show-mmap-events
  rperf-decode script --itrace=c --json | jq -r 'select(.flags == \"call\").addr_sym'
  rperf-decode script --itrace=b --dlfilter ./filter.so --dlarg main";

#[derive(Args, Debug)]
#[command(after_help = AFTER_HELP)]
#[group(skip)]
pub struct Options {
    /// The samples to make from the trace [default: calls, errors, PSB and CBR events]
    #[arg(long, value_name = "LETTERS", num_args = 0..=1, require_equals = true, default_missing_value = BARE)]
    itrace: Vec<String>,
    /// Do not decode the trace
    #[arg(long)]
    pub no_itrace: bool,
    /// Show calls, indented by depth
    #[arg(long)]
    call_trace: bool,
    /// Show calls and returns, indented by depth
    #[arg(long)]
    call_ret_trace: bool,
    /// Show every instruction, as bytes or as assembly
    #[arg(long, value_name = "FORM", num_args = 0..=1, require_equals = true, default_missing_value = "raw")]
    #[arg(value_parser = ["raw", "disasm"], action = ArgAction::Set)]
    insn_trace: Option<String>,
    /// Show instructions as assembly, not as bytes; no xed is needed
    #[arg(long)]
    xed: bool,
    /// The fields to print, or changes such as +addr,-dso; TYPE is hw, sw, trace, raw, break or synth
    #[arg(short = 'F', long, value_name = "[TYPE:]LIST", allow_hyphen_values = true)]
    fields: Vec<String>,
    /// Print one JSON object on a line for each sample
    #[arg(long, conflicts_with_all = ["show_mmap_events", "show_task_events", "show_switch_events", "show_lost_events", "show_namespace_events", "show_cgroup_events", "show_bpf_events", "show_text_poke_events", "show_round_events", "reltime", "deltatime", "header", "header_only", "show_info", "old_flags"])]
    json: bool,
    /// Let this shared object see the samples and choose among them, as perf-dlfilter(1) describes
    #[arg(long, value_name = "FILE")]
    dlfilter: Option<PathBuf>,
    /// An argument for that filter; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, requires = "dlfilter")]
    dlarg: Vec<OsString>,
    /// export-to-sqlite.py: write its database, as `export --format sqlite` does. No other script is run
    #[arg(short, long, value_name = "NAME")]
    #[arg(conflicts_with_all = ["dsos", "symbols", "json", "dlfilter", "graph_function", "switch_on", "switch_off", "per_event_dump"])]
    script: Option<PathBuf>,
    /// Its arguments: the database, and any of the words branches, calls and callchains
    #[arg(value_name = "ARGUMENT", requires = "script")]
    script_arguments: Vec<OsString>,
    /// List the filters that a bare name finds; -v says more of each
    #[arg(long)]
    list_dlfilters: bool,
    /// Only these functions and what they call
    #[arg(long, value_name = "LIST")]
    graph_function: Vec<String>,
    /// Print samples only after one of this event
    #[arg(long, value_name = "EVENT")]
    switch_on: Option<String>,
    /// Print none after one of this event
    #[arg(long, value_name = "EVENT")]
    switch_off: Option<String>,
    /// Print the samples that switch, too
    #[arg(long)]
    show_on_off_events: bool,
    /// Write each event's samples to a file of its own, named INPUT.EVENT.dump
    #[arg(long, conflicts_with = "dlfilter")]
    per_event_dump: bool,
    /// Print the bytes and fields of each record, and the trace's packets, in place of the samples
    #[arg(short = 'D', long)]
    dump_raw_trace: bool,
    /// The same, in the order of the file
    #[arg(long)]
    dump_unsorted_raw_trace: bool,
    /// Name the binaries and symbol lists that were read, on standard error
    #[arg(short, long, action = ArgAction::Count)]
    verbose: u8,
    /// Count times from the first line
    #[arg(long, conflicts_with = "deltatime")]
    reltime: bool,
    /// Count times from the line before
    #[arg(long)]
    deltatime: bool,
    /// Print names and CPUs in narrow columns
    #[arg(short = 'L', long = "Latency")]
    latency: bool,
    /// Print times in nanoseconds
    #[arg(long)]
    ns: bool,
    /// Spell flags as older perfs do, in the words that magic-trace parses
    #[arg(long)]
    pub old_flags: bool,
    /// Print at most this many frames of a callchain [default: 127]
    #[arg(long, value_name = "N")]
    max_stack: Option<usize>,
    /// End each callchain at the first of these functions
    #[arg(long, value_name = "LIST")]
    stop_bt: Vec<String>,
    /// List at most this many blocks of code in the field brstackinsn
    #[arg(long, value_name = "N")]
    max_blocks: Option<usize>,
    /// Name a kernel and its modules by the paths of their files
    #[arg(long)]
    show_kernel_path: bool,
    /// Print no recorded callchains
    #[arg(short = 'G', long)]
    hide_call_graph: bool,
    /// Print the records of mappings
    #[arg(long)]
    show_mmap_events: bool,
    /// Print the records of forks, names and exits
    #[arg(long)]
    show_task_events: bool,
    /// Print the records of context switches
    #[arg(long)]
    show_switch_events: bool,
    /// Print the records that count lost records
    #[arg(long)]
    show_lost_events: bool,
    /// Print the records of namespaces
    #[arg(long)]
    show_namespace_events: bool,
    /// Print the records of control groups
    #[arg(long)]
    show_cgroup_events: bool,
    /// Print the records of BPF programs and their symbols
    #[arg(long)]
    show_bpf_events: bool,
    /// Print the records of changes to the kernel's code
    #[arg(long)]
    show_text_poke_events: bool,
    /// Print the records that end a round of reading the buffers
    #[arg(long)]
    show_round_events: bool,
    /// Show inlined functions in callchains, which is the default
    #[arg(long, overrides_with = "no_inline")]
    inline: bool,
    /// Leave inlined functions out of callchains
    #[arg(long)]
    no_inline: bool,
    /// Show the folders of source files in the field srcline
    #[arg(long)]
    full_source_path: bool,
    /// Hide a trace end and start from branch stacks if the thread went on where it stopped, which is the default
    #[arg(long, overrides_with = "no_join_gaps")]
    join_gaps: bool,
    /// Keep every trace end and start in branch stacks, as perf does
    #[arg(long)]
    no_join_gaps: bool,
    #[command(flatten)]
    pub demangling: Demangling,
    #[command(flatten)]
    pub header: Header,
    #[command(flatten)]
    filter: Filter,
}

/// Refuses the options that no recording can make right.
pub fn check(options: &Options, matches: &ArgMatches) -> Result<(), Failure> {
    options.script.as_ref().map(|script| sqlite::of_script(script, &options.script_arguments)).transpose()?;
    options.selection(matches).and(options.itrace(matches, Itrace::SCRIPT_DEFAULT)).map(drop)
}

pub fn run(input: &Input, options: &Options, matches: &ArgMatches) -> Result<(), Failure> {
    if options.list_dlfilters {
        return output::print(&script::list_dlfilters(options.verbose > 0));
    }
    if let Some(script) = &options.script {
        let (database, contents) = sqlite::of_script(script, &options.script_arguments)?;
        if database.exists() {
            return Err(Failure::Failed(format!(
                "{} is already there, and this script replaces no file",
                printable_path(database)
            )));
        }
        let itrace = options.itrace(matches, Itrace::SCRIPT_DEFAULT)?;
        return sqlite::run(input, itrace, &options.filter.window, contents, database);
    }
    if options.dump_raw_trace || options.dump_unsorted_raw_trace {
        return if input.yields_to_perf {
            Err(Failure::LeftToPerf("perf's dump has more fields".to_owned()))
        } else {
            raw_dump::run(input, !options.dump_unsorted_raw_trace, !options.no_itrace)
        };
    }
    let (wanted, itrace) = (options.wanted(matches)?, options.itrace(matches, Itrace::SCRIPT_DEFAULT)?);
    let recording = input.open_for(&itrace)?;
    let itrace = options.itrace(matches, input::default_letters(&recording, Itrace::SCRIPT_DEFAULT))?;
    let mut pass = input.options(itrace);
    pass.join_gaps = !options.no_join_gaps;
    let script = Script::new(&recording, pass, &wanted)?;
    script.omissions().into_iter().try_for_each(|omission| input.omit(omission))?;
    if input.yields_to_perf && script.has_tracepoints() {
        return Err(Failure::LeftToPerf("perf's plugins word some tracepoints otherwise".to_owned()));
    }
    if options.header.print(&recording)?.is_break() {
        return input.finish(&recording, Outcome::default());
    }
    let outcome = progress::watch(&recording, stdout().is_terminal(), || match &options.dlfilter {
        Some(file) => Ok(script.print_filtered(file, &options.dlarg)?),
        None if options.per_event_dump => write_each(script, input),
        None => Ok(script.write(output::open().map_err(output::failure)?)?),
    })?;
    input
        .files
        .paths()
        .into_iter()
        .filter(|_| options.verbose > 0)
        .for_each(|path| tell(format_args!("read {}", printable_path(&path))));
    input.finish(&recording, outcome)
}

fn write_each(script: Script<'_>, input: &Input) -> Result<Outcome, Failure> {
    let mut paths = Vec::<PathBuf>::new();
    for (index, event) in script.events().enumerate() {
        // Two events can have one name, and no name may lead to another folder.
        let named = |suffix: &str| {
            input.path().with_added_extension(format!("{}{suffix}.dump", event.replace('/', "_")))
        };
        paths.push(
            Some(named(""))
                .filter(|path| !paths.contains(path))
                .unwrap_or_else(|| named(&format!(".{index}"))),
        );
    }
    let open = |path: &PathBuf| {
        Destination::open(path, &input.files).map_err(|cause| destination::failure(path, cause))
    };
    let files = paths.iter().map(open).collect::<Result<Vec<_>, _>>()?;
    let outs = files.iter().map(BufWriter::new).collect();
    let (outcome, counts) =
        script.write_each(outs, output::open().map_err(output::failure)?).map_err(|error| match error {
            rperf_text::Error::Output(cause) => {
                destination::failure(&input.path().with_added_extension("*.dump"), cause)
            }
            other => other.into(),
        })?;
    for ((path, file), samples) in paths.iter().zip(files).zip(counts) {
        let megabytes = file.file().metadata()?.len() as f64 / f64::from(1 << 20);
        file.publish(&input.files).map_err(|cause| destination::failure(path, cause))?;
        output::print(
            format!(
                "[ perf script: Wrote {megabytes:.3} MB {} ({samples} samples) ]\n",
                printable_path(path)
            )
            .as_bytes(),
        )?;
    }
    Ok(outcome)
}

impl Options {
    fn wanted(&self, matches: &ArgMatches) -> Result<script::Options, Failure> {
        let records: [(_, &[_]); _] = [
            (self.show_mmap_events, &[RecordType::MMAP, RecordType::MMAP2]),
            (self.show_task_events, &[RecordType::COMM, RecordType::FORK, RecordType::EXIT]),
            (self.show_switch_events, &[RecordType::SWITCH, RecordType::SWITCH_CPU_WIDE]),
            (self.show_lost_events, &[RecordType::LOST]),
            (self.show_namespace_events, &[RecordType::NAMESPACES]),
            (self.show_cgroup_events, &[RecordType::CGROUP]),
            (self.show_bpf_events, &[RecordType::KSYMBOL, RecordType::BPF_EVENT]),
            (self.show_text_poke_events, &[RecordType::KSYMBOL, RecordType::TEXT_POKE]),
            (self.show_round_events, &[RecordType::FINISHED_ROUND]),
        ];
        Ok(script::Options {
            fields: self.selection(matches)?,
            filter: self.filter.options()?,
            records: records
                .iter()
                .filter(|(is_shown, _)| *is_shown)
                .flat_map(|(_, kinds)| *kinds)
                .copied()
                .collect(),
            graph_functions: filter::names(&self.graph_function)?,
            switch_on: self.switch_on.clone(),
            switch_off: self.switch_off.clone(),
            shows_switches: self.show_on_off_events,
            times: match (self.reltime, self.deltatime) {
                (true, _) => Times::SinceFirst,
                (_, true) => Times::SincePrevious,
                _ => Times::Absolute,
            },
            latency_format: self.latency,
            stop_at: filter::names(&self.stop_bt)?,
            max_blocks: self.max_blocks.filter(|&blocks| blocks > 0),
            hides_errors: self.no_itrace,
            json: self.json,
            shows_nanoseconds: self.ns || self.shorthands().next().is_some(),
            old_flags: self.old_flags,
            max_stack: self.max_stack,
            hides_callchains: self.hide_call_graph,
            style: Style {
                file_width: self.call_trace.then_some(FILE_COLUMN),
                hides_inlined: self.no_inline,
                shows_folders: self.full_source_path,
                shows_kernel_path: self.show_kernel_path,
            },
        })
    }

    /// The options that stand for a field list and `--itrace` letters.
    fn shorthands(&self) -> impl Iterator<Item = (&'static str, &'static str, &'static str)> {
        let form = self.insn_trace.as_deref();
        let all = [
            (self.call_trace, ("call_trace", "-ip,-addr,-event,-period,+callindent", "cewp")),
            (self.call_ret_trace, ("call_ret_trace", "-ip,-addr,-event,-period,+callindent,+flags", "crewp")),
            (form == Some("raw"), ("insn_trace", "+insn,-event,-period", "i0nse")),
            (form == Some("disasm"), ("insn_trace", "+disasm,-event,-period", "i0nse")),
        ];
        all.into_iter().filter_map(|(is_given, shorthand)| is_given.then_some(shorthand))
    }

    /// `matches` tells the order of the options, as a later list changes or replaces an earlier one.
    fn selection(&self, matches: &ArgMatches) -> Result<Selection, Failure> {
        let shorthands = self.shorthands().map(|(id, list, _)| (id, list));
        let mut selection = if self.json { Selection::for_json() } else { Selection::default() };
        for list in in_order(matches, "fields", &self.fields, shorthands) {
            selection.apply(list).map_err(|cause| Failure::Usage(format!("-F {list}: {cause}")))?;
        }
        if self.xed {
            selection.disassemble();
        }
        Ok(selection)
    }

    fn itrace(&self, matches: &ArgMatches, default: &str) -> Result<Itrace, Failure> {
        let shorthands = self.shorthands().map(|(id, _, letters)| (id, letters));
        let parts = in_order(matches, "itrace", &self.itrace, shorthands);
        let itrace = input::itrace(if parts.is_empty() { &[BARE] } else { &parts }, default)?;
        Ok(if self.no_itrace { Itrace::default() } else { itrace })
    }
}

/// The values of the option `id` and those that shorthands stand for, as they come on the command line.
fn in_order<'a>(
    matches: &ArgMatches,
    id: &str,
    values: &'a [String],
    shorthands: impl Iterator<Item = (&'a str, &'a str)>,
) -> Vec<&'a str> {
    let given = matches.indices_of(id).into_iter().flatten().map(Some).zip(values.iter().map(String::as_str));
    let mut all: Vec<_> = given.chain(shorthands.map(|(id, value)| (matches.index_of(id), value))).collect();
    all.sort();
    all.into_iter().map(|(_, value)| value).collect()
}
