//! The typed form of a record.

use crate::{
    Aux, Auxtrace, AuxtraceError, Comm, FileBuildId, IdIndex, Ksymbol, Mmap, Sample, Switch, Task, TextPoke,
    Throttle, TimeConversion, Words,
};

/// A record's own fields. Paths and names are bytes as recorded: escape them before showing them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "a box would cost an allocation for each sample")]
pub enum Body<'a> {
    /// MMAP or MMAP2.
    Mmap(Mmap<'a>),
    /// COMM.
    Comm(Comm<'a>),
    /// FORK.
    Fork(Task),
    /// EXIT.
    Exit(Task),
    /// SWITCH or SWITCH_CPU_WIDE.
    Switch(Switch),
    /// SAMPLE.
    Sample(Sample<'a>),
    /// CALLCHAIN_DEFERRED: the user part of the call chains that end with this cookie.
    CallchainDeferred {
        /// Equals [`Sample::deferred_cookie`] of those samples.
        cookie: u64,
        /// Addresses and context markers, innermost first.
        callchain: Words<'a>,
    },
    /// LOST: a buffer was full.
    Lost {
        /// The id of the event.
        id: u64,
        /// How many records were dropped.
        count: u64,
    },
    /// LOST_SAMPLES.
    LostSamples {
        /// How many samples were dropped.
        count: u64,
    },
    /// THROTTLE.
    Throttle(Throttle),
    /// UNTHROTTLE.
    Unthrottle(Throttle),
    /// KSYMBOL.
    Ksymbol(Ksymbol<'a>),
    /// TEXT_POKE.
    TextPoke(TextPoke<'a>),
    /// ITRACE_START: tracing began.
    ItraceStart {
        /// The process that was running.
        pid: i32,
        /// The thread that was running.
        tid: i32,
    },
    /// AUX.
    Aux(Aux),
    /// AUX_OUTPUT_HW_ID.
    AuxOutputHwId {
        /// What stands for the record's event in the trace.
        hw_id: u64,
    },
    /// AUXTRACE_INFO: how the trace was configured.
    AuxtraceInfo {
        /// The trace format: 1 for Intel PT, 2 for Intel BTS, 3 for CoreSight.
        kind: u32,
        /// Settings that only this format can explain.
        words: Words<'a>,
    },
    /// AUXTRACE.
    Auxtrace(Auxtrace<'a>),
    /// AUXTRACE_ERROR.
    AuxtraceError(AuxtraceError<'a>),
    /// TIME_CONV.
    TimeConv(TimeConversion),
    /// ID_INDEX.
    IdIndex(IdIndex<'a>),
    /// BUILD_ID. Those of a pipe are in [`Features::build_ids`](crate::Features::build_ids) too.
    BuildId(FileBuildId),
    /// FINISHED_ROUND.
    FinishedRound,
    /// FINISHED_INIT.
    FinishedInit,
    /// A type without a typed form.
    Other,
}
