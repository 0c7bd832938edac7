//! The command line of `script`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgAction, ArgMatches, Args};
use rperf::Itrace;

use super::fields::{Fields, Selection};
use super::filter::FilterOptions;
use crate::failure::Failure;
use crate::input::{self, BARE};

const AFTER_HELP: &str = "\
Fields:
  comm pid tid cpu time period event trace flags ip addr sym symoff
  dso dsoff synth callindent insn insnlen disasm srcline srccode ipc
  brstack brstacksym brstackoff brstackinsn brstackinsnlen

Letters of --itrace:
  b, c, r   branches, calls, returns
  i         instructions, with a period: i1000i (instructions), i100t (ticks), i10us, i1ms, i500ns
  y         cycles, with a period
  e         errors
  p         PSB, CBR and power events
  x, w      transactions, PTWRITE
  o, I      PEBS, interrupts
  g, l      callchains and branch stacks on those samples, with a size: g32, l16
  G, L      the same on the recording's own samples
  q, qq     walk no code; read PSBs alone
  A         approximate ipc
  Z         ignore time
  s1000     skip 1000 samples

Examples:
  rperf-decode script --call-ret-trace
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
    pub call_trace: bool,
    /// Show calls and returns, indented by depth
    #[arg(long)]
    call_ret_trace: bool,
    /// Show every instruction, as bytes or as assembly
    #[arg(long, value_name = "FORM", num_args = 0..=1, require_equals = true, default_missing_value = "raw")]
    #[arg(value_parser = ["raw", "disasm"], action = ArgAction::Set)]
    insn_trace: Option<String>,
    /// The fields to print, or changes such as +addr,-dso; TYPE is hw, sw, trace, raw, break or synth
    #[arg(short = 'F', long, value_name = "[TYPE:]LIST", allow_hyphen_values = true)]
    fields: Vec<String>,
    /// Print one JSON object on a line for each sample
    #[arg(long, conflicts_with_all = ["show_mmap_events", "show_task_events", "show_switch_events", "show_lost_events", "old_flags"])]
    pub json: bool,
    /// Let this shared object see the samples and choose among them, as perf-dlfilter(1) describes
    #[arg(long, value_name = "FILE")]
    pub dlfilter: Option<PathBuf>,
    /// An argument for that filter; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, requires = "dlfilter")]
    pub dlarg: Vec<OsString>,
    /// Print times in nanoseconds
    #[arg(long)]
    ns: bool,
    /// Spell flags as older perfs do, in the words that magic-trace parses
    #[arg(long)]
    pub old_flags: bool,
    /// Print at most this many frames of a callchain [default: 127]
    #[arg(long, value_name = "N")]
    pub max_stack: Option<usize>,
    /// Print no recorded callchains
    #[arg(short = 'G', long)]
    pub hide_call_graph: bool,
    /// Print the records of mappings
    #[arg(long)]
    pub show_mmap_events: bool,
    /// Print the records of forks, names and exits
    #[arg(long)]
    pub show_task_events: bool,
    /// Print the records of context switches
    #[arg(long)]
    pub show_switch_events: bool,
    /// Print the records that count lost records
    #[arg(long)]
    pub show_lost_events: bool,
    /// Show inlined functions in callchains, which is the default
    #[arg(long, overrides_with = "no_inline")]
    inline: bool,
    /// Leave inlined functions out of callchains
    #[arg(long)]
    pub no_inline: bool,
    /// Show the folders of source files in the field srcline
    #[arg(long)]
    pub full_source_path: bool,
    /// Hide a trace end and start from branch stacks and callchains if the thread went on where it stopped
    #[arg(long)]
    pub join_gaps: bool,
    /// As always: read the recording, whoever owns it
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    pub filter: FilterOptions,
}

impl Options {
    pub fn shows_nanoseconds(&self) -> bool {
        self.ns || self.call_trace || self.call_ret_trace || self.insn_trace.is_some()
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
    pub fn selection(&self, matches: &ArgMatches) -> Result<Selection, Failure> {
        let shorthands = self.shorthands().map(|(id, list, _)| (id, list));
        let mut selection = if self.json { Selection::for_json() } else { Selection::default() };
        for list in in_order(matches, "fields", &self.fields, shorthands) {
            selection.apply(list).map_err(|cause| Failure::Usage(format!("-F {list}: {cause}")))?;
        }
        if self.json && selection.has_any(Fields::BRSTACKINSN | Fields::BRSTACKINSNLEN) {
            return Err(Failure::Usage(
                "--json has no form for the fields brstackinsn and brstackinsnlen".to_owned(),
            ));
        }
        Ok(selection)
    }

    pub fn itrace(&self, matches: &ArgMatches) -> Result<Itrace, Failure> {
        let shorthands = self.shorthands().map(|(id, _, letters)| (id, letters));
        let parts = in_order(matches, "itrace", &self.itrace, shorthands);
        let itrace = input::itrace(if parts.is_empty() { &[BARE] } else { &parts }, Itrace::SCRIPT_DEFAULT)?;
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
