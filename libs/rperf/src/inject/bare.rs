//! The threads and mappings of a trace that came without a perf.data.

use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::path;

use rperf_machine::{Image, Moment};
use rperf_perf_data::{Body, Comm, FileIdentity, Misc, Mmap, MmapDetails, SampleId, WriteError, Writer};

use crate::recording::Recording;

/// The pid and tid of samples whose thread the trace does not tell. Readers keep no mappings for -1 or 0.
pub(super) const UNKNOWN_THREAD: i32 = 1;
const PROT_READ_EXEC: u32 = 5;
const MAP_PRIVATE: u32 = 2;

/// Writes a name for each thread, and maps every image into each process.
pub(super) fn describe<W: Write>(recording: &Recording, writer: &mut Writer<W>) -> Result<(), WriteError> {
    let machine = recording.machine();
    let known = machine.threads().iter().filter(|thread| thread.tid() > 0);
    let threads = known.map(|thread| (thread.pid(), thread.tid())).chain([(UNKNOWN_THREAD, UNKNOWN_THREAD)]);
    let mut processes = Vec::new();
    for (pid, tid) in threads {
        let name =
            machine.thread(tid, Moment::END).map_or("unknown", |thread| machine.comm(thread, Moment::END).0);
        let comm = Comm { pid, tid, name: name.as_bytes(), is_exec: false };
        writer.write(Misc::USER, &id(pid, tid), &Body::Comm(comm))?;
        processes.push(pid);
    }
    processes.sort_unstable();
    processes.dedup();
    for map in machine.maps() {
        let image = machine.image(map.image);
        if image.is_guest() {
            continue;
        }
        let path = path_of(image)?;
        let build_id = image.build_id();
        let file = match &build_id {
            Some(id) => FileIdentity::BuildId(id.as_bytes()),
            None => FileIdentity::Inode { major: 0, minor: 0, inode: 0, generation: 0 },
        };
        let mmap = Mmap {
            address: map.start.0,
            len: map.end.since(map.start),
            file_offset: map.offset.0,
            path: &path,
            details: Some(MmapDetails { file, protection: PROT_READ_EXEC, flags: MAP_PRIVATE }),
            ..Mmap::default()
        };
        let is_kernel = map.start >= machine.kernel_start();
        let (misc, owners) = if is_kernel { (Misc::KERNEL, &[-1][..]) } else { (Misc::USER, &processes[..]) };
        for &pid in owners {
            writer.write(misc, &id(pid, pid), &Body::Mmap(Mmap { pid, tid: pid, ..mmap }))?;
        }
    }
    Ok(())
}

/// A path that holds in any folder. A part of the kernel has a name instead.
pub(super) fn path_of(image: &Image) -> io::Result<Vec<u8>> {
    let path = if image.is_kernel() { image.path().into() } else { path::absolute(image.path())? };
    Ok(path.into_os_string().into_vec())
}

fn id(pid: i32, tid: i32) -> SampleId {
    SampleId { pid: Some(pid), tid: Some(tid), ..SampleId::default() }
}
