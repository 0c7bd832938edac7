//! The table `samples`, the details of Intel PT's events, and context switches.

use std::collections::hash_map::Entry;

use rperf::flow::{Address, BranchFlags, Context, DirectMapped, Notice, SpaceId};
use rperf::machine::{Moment, When};
use rperf::perf_data::{Body, PerfData, RecordType, SampleType, Switch};
use rperf::profile::{Owner, Window};
use rperf::{Callchains, Filter, Item, Pebs, Recorded, Sample, SampleKind, Spe, Stacks, SyntheticEvents};
use rperf_text::{counted, printable};
use rusqlite::{Result, params};
use rustc_hash::FxHashMap;

use super::Contents;
use super::branches::AllBranches;
use super::inserter::Inserter;
use super::names::{HOST, Location, Names, ROOT_PATH};
use crate::{Error, Outcome};

const COLUMNS: &str = "evsel_id machine_id thread_id comm_id dso_id symbol_id sym_offset ip time cpu to_dso_id to_symbol_id
    to_sym_offset to_ip period weight transaction_ data_src branch_type in_tx call_path_id insn_count cyc_count flags";
/// Where the four columns stand that a database of branches lacks.
const VALUES: std::ops::Range<usize> = 14..18;
const MOST_FRAMES: usize = 127;

#[derive(Default)]
struct Row {
    event: usize,
    context: Context,
    time: u64,
    cpu: i32,
    from: (Location, Address),
    to: (Location, Address),
    values: [u64; 4],
    flags: BranchFlags,
    call_path: u64,
    counts: [u64; 2],
}

struct Writer<'n, 'a> {
    names: &'n mut Names<'a>,
    contents: Contents,
    filter: &'n Filter,
    /// That of the last thread and CPU.
    window: Option<(Context, i32, Window)>,
    rows: Inserter<'a>,
    /// By table.
    details: FxHashMap<&'static str, Inserter<'a>>,
    last_id: u64,
    known: DirectMapped<Option<(SpaceId, Address, Location)>, { 1 << 14 }>,
}

/// Also returns the branch samples, if there will be calls.
pub fn write(
    names: &mut Names<'_>,
    pass: &rperf::Options,
    contents: Contents,
    outcome: &mut Outcome,
) -> Result<AllBranches, Error> {
    let (recording, database, mut pass) = (names.recording, names.database, pass.clone());
    let columns = COLUMNS
        .split_whitespace()
        .enumerate()
        .filter(|(index, _)| !(contents.branches_only && VALUES.contains(index)));
    let columns: Vec<_> = columns.map(|(_, name)| format!("{name} bigint")).collect();
    database
        .execute_batch(&format!("CREATE TABLE samples (id integer PRIMARY KEY, {})", columns.join(", ")))?;
    let mut rows = Inserter::new(database, "samples", 1 + columns.len())?;
    rows.insert(&vec![0; 1 + columns.len()])?;

    let (recorded, synthetic) = (
        recording.perf_data().map(PerfData::events).unwrap_or_default(),
        SyntheticEvents::new(recording, &pass.itrace),
    );
    for (id, event) in (1i64..).zip(recorded.iter().chain(synthetic.events())) {
        database.execute(
            "INSERT INTO selected_events VALUES (?, ?)",
            params![id, &*printable(event.name.as_bytes())],
        )?;
    }
    (pass.ipc, pass.records) =
        (true, |kind| matches!(kind, RecordType::SAMPLE | RecordType::SWITCH | RecordType::SWITCH_CPU_WIDE));
    pass.progress = contents.calls && recording.trace().is_some_and(|trace| trace.has_flow());
    let (filter, (window, details, last_id, known)) = (&pass.filter, Default::default());
    let mut writer = Writer { names, contents, filter, window, rows, details, last_id, known };
    let (mut callchains, mut switches, mut damaged) =
        (Callchains::new(recording), Inserter::new(database, "context_switches", 9)?, 0);
    let (mut last_switch, mut branches, mut owner) = (0, AllBranches::default(), Owner::Stream(None));
    outcome.totals = recording.try_for_each(&pass, |item| {
        match item {
            Item::Sample(&Sample { kind: SampleKind::Progress { stream, instructions }, context, .. }, _) => {
                owner = recording.owner(context, stream as usize);
                branches.entry(owner).or_default().instructions += u64::from(instructions);
            }
            Item::Sample(sample, stacks) => {
                if let Some(event) = synthetic.index_of(sample.kind, recorded.len())
                    && writer.keeps(sample.context, sample.cpu, sample.time)
                {
                    let period = sample.period().unwrap_or_else(|| recorded[event].attr.fixed_period());
                    writer.traced(event, period, sample, stacks)?;
                    if let Some(own) = branches.get_mut(&owner).filter(|_| sample.kind == SampleKind::Branch)
                    {
                        own.push(writer.last_id, sample.flags, stacks.ipc.map_or(0, |ipc| ipc.cycles));
                    }
                }
            }
            Item::Record(Recorded { context, id, .. })
                if !writer.keeps(context, id.cpu.unwrap_or(-1), id.time.unwrap_or(0)) => {}
            Item::Record(record) => match record.record.parse() {
                Ok(Body::Sample(sample)) => {
                    let (context, Recorded { id, .. }) = (record.context, record);
                    let mut locate = |(mode, address), at| {
                        writer.names.locate(
                            recording.machine().find_map(context.thread, mode, address, When::Exactly(at)),
                            address,
                        )
                    };
                    let (ip, at) = (Address(sample.ip), callchains.moment(&record, &sample));
                    let from = (locate((record.mode(), ip), Moment(context.moment))?, ip);
                    let frames = Callchains::frames(if contents.has_paths() {
                        callchains.of(&record, &sample, MOST_FRAMES)
                    } else {
                        &[]
                    });
                    let frames = frames.map(|frame| locate(frame, at)).collect::<Result<Vec<_>>>()?;
                    let (call_path, time, cpu) =
                        (writer.path(&frames)?, id.time.unwrap_or(0), id.cpu.unwrap_or(-1));
                    for (event, period) in recording.periods(&record, &sample) {
                        let has_parts = recorded[event].attr.sample_type.contains(SampleType::WEIGHT_STRUCT);
                        let weight = if has_parts { sample.weight & 0xffff_ffff } else { sample.weight };
                        let (to, values) = (
                            ([0; 3], Address(sample.addr)),
                            [period, weight, sample.transaction, sample.data_source],
                        );
                        writer.insert(Row {
                            event,
                            context,
                            time,
                            cpu,
                            from,
                            to,
                            values,
                            call_path,
                            ..Row::default()
                        })?;
                    }
                }
                Ok(Body::Switch(switch)) => {
                    last_switch += 1;
                    switches.insert(&writer.switch(last_switch, &record, switch)?)?;
                }
                Ok(_) => {}
                Err(_) => damaged += 1,
            },
        }
        Ok::<_, Error>(())
    })?;
    [&mut writer.rows, &mut switches]
        .into_iter()
        .chain(writer.details.values_mut())
        .try_for_each(Inserter::flush)?;
    outcome.damage = (damaged > 0).then(|| format!("{} could not be read", counted(damaged, "record")));
    Ok(branches)
}

impl Writer<'_, '_> {
    #[inline]
    fn keeps(&mut self, context: Context, cpu: i32, time: u64) -> bool {
        self.window.take_if(|last| (last.0, last.1) != (context, cpu));
        let new = || (context, cpu, Window::of(self.names.recording, self.filter, cpu, context));
        self.window.get_or_insert_with(new).2.contains(time)
    }

    #[inline]
    fn locate(&mut self, context: Context, address: Address) -> Result<Location> {
        let slot = self.known.slot_mut(address.0 ^ u64::from(context.space.0) << 40);
        if let Some((.., location)) = slot.filter(|known| (known.0, known.1) == (context.space, address)) {
            return Ok(location);
        }
        let machine = self.names.recording.machine();
        let mode = machine.mode(context.space, address);
        let map = machine.find_map(context.thread, mode, address, When::Estimated(Moment(context.moment)));
        Ok(slot.insert((context.space, address, self.names.locate(map, address)?)).2)
    }

    /// That of a callchain, whose frames come innermost first.
    fn path(&mut self, frames: &[Location]) -> Result<u64> {
        let root = if frames.is_empty() { 0 } else { ROOT_PATH };
        frames.iter().rev().try_fold(root, |parent, &[_, symbol, _]| self.names.path(parent, symbol))
    }

    fn traced(&mut self, event: usize, period: u64, sample: &Sample, stacks: Stacks<'_>) -> Result<()> {
        let Sample { kind, context, time, cpu, ip, addr, flags, .. } = *sample;
        let frames = Callchains::frames(if self.contents.has_paths() { stacks.callchain } else { &[] });
        let frames = frames.map(|(_, address)| self.locate(context, address)).collect::<Result<Vec<_>>>()?;
        let target = if kind == SampleKind::Branch { self.locate(context, addr)? } else { [0; 3] };
        let values = match kind {
            SampleKind::Pebs { .. } => {
                [period, Pebs(stacks.data).latencies().0, Pebs(stacks.data).transaction(), 0]
            }
            _ => [period, Spe(stacks.data).latency(), 0, Spe(stacks.data).data_source()],
        };
        let (from, to, call_path) = ((self.locate(context, ip)?, ip), (target, addr), self.path(&frames)?);
        let counts = stacks.ipc.map_or([0; 2], |ipc| [ipc.instructions, ipc.cycles]);
        self.insert(Row { event, context, time, cpu, from, to, values, flags, call_path, counts })?;
        let Some((table, details)) = details(kind) else { return Ok(()) };
        let rows = match self.details.entry(table) {
            Entry::Occupied(rows) => rows.into_mut(),
            Entry::Vacant(new) => new.insert(Inserter::new(self.names.database, table, 1 + details.len())?),
        };
        rows.insert(&[&[self.last_id], &*details].concat())
    }

    #[inline]
    fn insert(&mut self, row: Row) -> Result<()> {
        let Row {
            from: ([dso, symbol, offset], ip),
            to: ([to_dso, to_symbol, to_offset], to_ip),
            counts: [instructions, cycles],
            ..
        } = row;
        let ([thread, comm], flags) =
            (self.names.who(row.context, row.time)?, row.flags - BranchFlags::PREDICTION);
        let (event, cpu) = (row.event as u64 + 1, i64::from(row.cpu).cast_unsigned());
        self.last_id += 1;
        let start = [
            self.last_id,
            event,
            HOST,
            thread,
            comm,
            dso,
            symbol,
            offset,
            ip.0,
            row.time,
            cpu,
            to_dso,
            to_symbol,
            to_offset,
            to_ip.0,
        ];
        let (kind, in_transaction) = (
            (flags - BranchFlags::STATE - BranchFlags::NOT_TAKEN).bits().into(),
            flags.contains(BranchFlags::IN_TX).into(),
        );
        let end = [kind, in_transaction, row.call_path, instructions, cycles, flags.bits().into()];
        let values = if self.contents.branches_only { &[][..] } else { &row.values };
        [&start, values, &end].into_iter().try_for_each(|part| self.rows.insert(part))
    }

    fn switch(&mut self, id: u64, recorded: &Recorded<'_>, switch: Switch) -> Result<[u64; 9]> {
        let (context, time, cpu) =
            (recorded.context, recorded.id.time.unwrap_or(0), i64::from(recorded.id.cpu.unwrap_or(-1)));
        let thread = switch
            .other
            .and_then(|(_, tid)| self.names.recording.machine().thread(tid, Moment(context.moment)));
        let (own, other) =
            (self.names.who(context, time)?, self.names.who(Context { thread, ..context }, time)?);
        let ([out, out_comm], [into, into_comm]) = if switch.is_out { (own, other) } else { (other, own) };
        let flags = u64::from(switch.is_out) | u64::from(switch.is_out && switch.is_preempted) << 1;
        Ok([id, HOST, time, cpu.cast_unsigned(), out, out_comm, into, into_comm, flags])
    }
}

/// The table that has more of such a sample, and its row there.
fn details(kind: SampleKind) -> Option<(&'static str, Vec<u64>)> {
    Some(match kind {
        SampleKind::Cbr { ratio, nominal_ratio, kilohertz } => {
            let percent = ((1000 * u64::from(ratio)).checked_div(nominal_ratio.into()).unwrap_or(0) + 5) / 10;
            ("cbr", vec![ratio.into(), (u64::from(kilohertz) + 500) / 1000, percent])
        }
        SampleKind::Notice(Notice::Write { payload, has_ip }) => ("ptwrite", vec![payload, has_ip.into()]),
        SampleKind::Notice(Notice::Mwait(hints)) => ("mwait", vec![hints & 0xff, hints >> 32 & 3]),
        SampleKind::Notice(Notice::PowerEntry(state)) => {
            ("pwre", [state >> 12, state >> 8 & 15, state >> 7 & 1].map(u64::from).into())
        }
        SampleKind::Notice(Notice::ExecutionStop { has_ip }) => ("exstop", vec![has_ip.into()]),
        SampleKind::Notice(Notice::PowerExit(state)) => {
            ("pwrx", vec![state & 15, state >> 4 & 15, state >> 8 & 15])
        }
        _ => return None,
    })
}
