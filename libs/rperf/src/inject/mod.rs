//! Writes a recording anew, with samples in place of its trace, as `perf inject` does.
//!
//! ```
//! use std::io::Cursor;
//!
//! use rperf::inject::{BuildIds, Injection, Mode};
//! use rperf::perf_data::PerfData;
//! use rperf::{Options, Recording, Source};
//!
//! let mut source = Source::new("demo/perf.data");
//! source.search.symfs = Some("demo/root".into());
//! let recording = Recording::open(&source)?;
//! let options = Options::new("i10il".parse()?);
//! let injection = Injection { options, mode: Mode::Strip, build_ids: BuildIds::Recorded };
//! let mut file = Cursor::new(Vec::new());
//! injection.write_file(&recording, &mut file)?;
//!
//! let injected = PerfData::from_bytes("injected", file.into_inner())?;
//! assert_eq!(injected.events().last().unwrap().name, "instructions:u");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod bare;
mod build_ids;
mod copy;
mod events;
mod header;
mod transcribe;

use std::io::{BufWriter, Seek, Write};

use rperf_flow::Totals;
use rperf_perf_data::{Format, WriteError, Writer};

use self::build_ids::BuildIdTable;
pub use self::build_ids::{BuildIds, list_build_ids};
use self::events::Events;
use self::transcribe::Transcriber;
use crate::error::Error;
use crate::recording::Recording;
use crate::request::Options;
use crate::synthesis::Plan;

/// Smaller writes are gathered up to this size. A batch of samples is larger, and is not copied again.
const BUFFER_SIZE: usize = 128 << 10;

/// What becomes of the trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// It is copied, with all other records.
    Copy,
    /// The samples of [`Options::itrace`] take its place.
    Decode,
    /// The same, and context switches are left out. So are the recording's own samples, unless `G` or `L` is set.
    Strip,
}

/// How to write a recording anew. The output has the byte order of the input, and does not depend on the jobs.
#[derive(Clone, Debug)]
pub struct Injection {
    /// The samples to make, and how to run. `records` is not heeded.
    pub options: Options,
    /// What becomes of the trace.
    pub mode: Mode,
    /// The build ids to list.
    pub build_ids: BuildIds,
}

/// Why an injection has failed. What it has written is then of no use.
#[derive(Debug, thiserror::Error)]
pub enum InjectError {
    /// The recording cannot give what is asked for.
    #[error(transparent)]
    Input(#[from] Error),
    /// The output failed, or its format cannot hold a record.
    #[error(transparent)]
    Output(#[from] WriteError),
}

impl Injection {
    /// Writes the file format to `out`, which must be empty and needs no buffer.
    /// Returns the totals of the trace, which are empty if it was not decoded.
    ///
    /// # Errors
    /// See [`InjectError`].
    pub fn write_file(&self, recording: &Recording, out: impl Write + Seek) -> Result<Totals, InjectError> {
        let events = self.events(recording)?;
        let header = header::build(self, recording, &events, Format::File);
        self.write(recording, &events, Writer::file(BufWriter::with_capacity(BUFFER_SIZE, out), &header)?)
    }

    /// Like [`Self::write_file`], in the pipe format.
    ///
    /// # Errors
    /// See [`InjectError`].
    pub fn write_pipe(&self, recording: &Recording, out: impl Write) -> Result<Totals, InjectError> {
        let events = self.events(recording)?;
        let header = header::build(self, recording, &events, Format::Pipe);
        self.write(recording, &events, Writer::pipe(BufWriter::with_capacity(BUFFER_SIZE, out), &header)?)
    }

    /// Whatever is to be refused is refused here, before a byte is written.
    fn events(&self, recording: &Recording) -> Result<Events, Error> {
        if self.mode != Mode::Copy {
            Plan::new(recording, &self.options)?;
            return Ok(Events::decoded(recording, self.options.itrace));
        }
        let problem = "a trace without a perf.data cannot be copied; decode it with --itrace";
        recording.perf_data().map(Events::unchanged).ok_or_else(|| recording.unusable(problem.to_owned()))
    }

    fn write<W: Write>(
        &self,
        recording: &Recording,
        events: &Events,
        mut writer: Writer<W>,
    ) -> Result<Totals, InjectError> {
        let mut table = BuildIdTable::start(self, recording, &mut writer)?;
        let totals = match recording.perf_data() {
            Some(data) if self.mode == Mode::Copy => {
                if table.needs_hits() {
                    table.add(&build_ids::recorded_hits(recording, &self.options, true)?, &mut writer)?;
                }
                copy::all_records(data, &mut writer)?;
                Totals::default()
            }
            data => {
                if data.is_none() {
                    bare::describe(recording, &mut writer)?;
                }
                let transcriber =
                    Transcriber::new(self, recording, events, writer.encoder(), table.needs_hits());
                let records =
                    if self.mode == Mode::Strip { transcribe::outlasts_strip } else { transcribe::is_copied };
                let options = Options { records, ..self.options.clone() };
                recording.render(&options, &transcriber, |part| {
                    let part = part?;
                    table.add(&part.hits, &mut writer)?;
                    writer.write_encoded(&part.records)?;
                    transcriber.reuse(part);
                    Ok::<_, InjectError>(())
                })?
            }
        };
        writer.finish()?;
        Ok(totals)
    }
}
