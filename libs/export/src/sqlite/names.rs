//! The rows that others refer to: threads, programs, binaries, symbols and call paths. Each is added when first met.

use std::collections::hash_map::Entry;

use rperf::Recording;
use rperf::flow::{Address, Context, FileOffset, MapId, ThreadId};
use rperf::machine::{ImageId, Moment};
use rperf::profile::{Function, FunctionId};
use rusqlite::{Connection, Result, params};
use rustc_hash::{FxHashMap, FxHashSet};

use super::inserter::Inserter;

pub const HOST: u64 = 1;
pub const ROOT_PATH: u64 = 1;

/// The ids of a binary and a symbol, and an offset in that.
pub type Location = [u64; 3];

pub struct Names<'a> {
    pub recording: &'a Recording,
    pub database: &'a Connection,
    threads: FxHashMap<ThreadId, u64>,
    /// By a process's first thread, and how many programs that has started.
    comms: FxHashMap<(ThreadId, usize), u64>,
    comm_threads: FxHashSet<[u64; 2]>,
    latest: Option<(Context, [u64; 2])>,
    dsos: FxHashMap<ImageId, u64>,
    /// All of a binary that has no symbol shares one.
    symbols: FxHashMap<(ImageId, Option<FileOffset>), u64>,
    functions: FxHashMap<FunctionId, u64>,
    maps: FxHashMap<ImageId, Vec<MapId>>,
    paths: FxHashMap<(u64, u64), u64>,
    path_rows: Inserter<'a>,
}

/// The id for `key`. A new one is the next from `first` on, and goes to `add`.
fn id<K: Eq + std::hash::Hash>(
    ids: &mut FxHashMap<K, u64>,
    first: u64,
    key: K,
    add: impl FnOnce(i64) -> Result<usize>,
) -> Result<u64> {
    let next = first + ids.len() as u64;
    match ids.entry(key) {
        Entry::Occupied(known) => Ok(*known.get()),
        Entry::Vacant(new) => add(next.cast_signed()).map(|_| *new.insert(next)),
    }
}

impl<'a> Names<'a> {
    pub fn new(recording: &'a Recording, database: &'a Connection) -> Result<Self> {
        let (threads, comms, comm_threads, latest, dsos, symbols, functions, paths) = Default::default();
        let mut maps = FxHashMap::<_, Vec<_>>::default();
        (0..)
            .zip(recording.machine().maps())
            .for_each(|(id, map)| maps.entry(map.image).or_default().push(MapId(id)));
        let path_rows = Inserter::new(database, "call_paths", 4)?;
        Ok(Self {
            recording,
            database,
            threads,
            comms,
            comm_threads,
            latest,
            dsos,
            symbols,
            functions,
            maps,
            paths,
            path_rows,
        })
    }

    pub fn finish(mut self) -> Result<()> {
        self.path_rows.flush()
    }

    fn thread(&mut self, thread: ThreadId, process: Option<u64>) -> Result<u64> {
        let info = self.recording.machine().thread_info(thread);
        id(&mut self.threads, 1, thread, |id| {
            let row = params![id, HOST as i64, process.map_or(id, u64::cast_signed), info.pid(), info.tid()];
            self.database.execute("INSERT INTO threads VALUES (?, ?, ?, ?, ?)", row)
        })
    }

    /// The ids of a thread and of its comm, which in perf's tables is the program that its process runs.
    #[inline]
    pub fn who(&mut self, context: Context, time: u64) -> Result<[u64; 2]> {
        if let Some((_, ids)) = self.latest.filter(|&(latest, _)| latest == context) {
            return Ok(ids);
        }
        let (machine, at, Some(thread)) = (self.recording.machine(), Moment(context.moment), context.thread)
        else {
            return Ok([0; 2]);
        };
        let leader = machine.thread(machine.thread_info(thread).pid(), at).unwrap_or(thread);
        let process = self.thread(leader, None)?;
        let programs = machine.thread_info(leader).execs().partition_point(|&exec| exec <= at);
        let comm = id(&mut self.comms, 1, (leader, programs), |id| {
            let name = self.recording.comm(Context { thread: Some(leader), ..context });
            let row = params![id, name, process.cast_signed(), time.cast_signed(), programs > 0];
            self.database.execute("INSERT INTO comms VALUES (?, ?, ?, ?, ?)", row)
        })?;
        let ids = [self.thread(thread, Some(process))?, comm];
        if self.comm_threads.insert(ids) {
            self.database.execute(
                "INSERT INTO comm_threads (thread_id, comm_id) VALUES (?, ?)",
                ids.map(u64::cast_signed),
            )?;
        }
        self.latest = Some((context, ids));
        Ok(ids)
    }

    pub fn locate(&mut self, map: Option<MapId>, address: Address) -> Result<Location> {
        let (machine, Some(id)) = (self.recording.machine(), map) else { return Ok([0; 3]) };
        let (map, symbol) = (machine.map(id), machine.symbol(id, address));
        let dso = self.dso(map.image)?;
        let number = self::id(
            &mut self.symbols,
            1,
            (map.image, symbol.map(|symbol| map.file_offset(symbol.start))),
            |number| {
                let [start, end] = symbol.map_or([0; 2], |symbol| {
                    [symbol.start, symbol.end].map(|at| map.file_offset(at).0.cast_signed())
                });
                let (binding, name) = (
                    machine.symbol_binding(id, address).unwrap_or(0),
                    symbol.map_or("unknown", |symbol| symbol.name),
                );
                self.database.execute(
                    "INSERT INTO symbols VALUES (?, ?, ?, ?, ?, ?)",
                    params![number, dso.cast_signed(), start, end, binding, name],
                )
            },
        )?;
        Ok([dso, number, symbol.map_or(map.file_offset(address).0, |symbol| address.since(symbol.start))])
    }

    fn dso(&mut self, image: ImageId) -> Result<u64> {
        id(&mut self.dsos, 1, image, |id| {
            let image = self.recording.machine().image(image);
            let build_id = image.build_id().map(|id| id.to_string()).unwrap_or_default();
            self.database.execute(
                "INSERT INTO dsos VALUES (?, ?, ?, ?, ?)",
                params![id, HOST as i64, &*image.short_name(), image.name(), build_id],
            )
        })
    }

    /// The id of a function's symbol.
    #[inline]
    pub fn function(&mut self, function: FunctionId) -> Result<u64> {
        if let Some(&known) = self.functions.get(&function) {
            return Ok(known);
        }
        let (machine, Function { image, name, offset, .. }) =
            (self.recording.machine(), self.recording.function(function));
        let mut maps = image.and_then(|image| self.maps.get(&image)).into_iter().flatten();
        // A function without a name is at no address in particular.
        let found = maps.find_map(|&id| {
            let map = machine.map(id);
            let address = map.start.plus(offset.since(map.offset));
            (machine.symbol(id, address).map(|symbol| symbol.name) == name).then_some((id, address))
        });
        let symbol = match found {
            Some((map, address)) => self.locate(Some(map), address)?[1],
            None => 0,
        };
        self.functions.insert(function, symbol);
        Ok(symbol)
    }

    #[inline]
    pub fn path(&mut self, parent: u64, symbol: u64) -> Result<u64> {
        id(&mut self.paths, ROOT_PATH + 1, (parent, symbol), |id| {
            self.path_rows.insert(&[id.cast_unsigned(), parent, symbol, 0]).map(|()| 1)
        })
    }
}
