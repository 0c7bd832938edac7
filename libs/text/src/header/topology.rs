//! The features that list a machine's CPUs, caches and memory nodes.

use rperf::perf_data::{Cursor, Damage};

use super::Lines;

/// Each later part was added by a later perf: the ids of cores and sockets, and then the dies.
pub fn cpus(mut fields: Cursor<'_>, cpus: u32) -> Lines {
    let siblings =
        |fields: &mut Cursor<'_>, kind| fields.list(|it| Ok(format!("sibling {kind:7} : {}", it.string()?)));
    let (sockets, threads) = (siblings(&mut fields, "sockets")?, siblings(&mut fields, "threads")?);
    let ids: Result<Vec<_>, Damage> = (0..cpus).map(|_| Ok((fields.i32()?, fields.i32()?))).collect();
    let dies = siblings(&mut fields, "dies").unwrap_or_default();
    let each = ids.into_iter().flatten().enumerate().map(|(cpu, (core, socket))| {
        let die = fields.i32().ok().filter(|_| !dies.is_empty()).map(|die| format!("Die ID {die}, "));
        format!("CPU {cpu}: Core ID {core}, {}Socket ID {socket}", die.unwrap_or_default())
    });
    let each = each.collect();
    Ok([sockets, dies, threads, each].concat())
}

pub fn memory_nodes(mut fields: Cursor<'_>) -> Lines {
    let nodes = fields.list(|node| {
        let (id, total, free, cpus) = (node.u32()?, node.u64()?, node.u64()?, node.string()?);
        Ok([
            format!("node{id} meminfo  : total = {total} kB, free = {free} kB"),
            format!("node{id} cpu list : {cpus}"),
        ])
    })?;
    Ok(nodes.concat())
}

pub fn caches(mut fields: Cursor<'_>) -> Lines {
    let _version = fields.u32()?;
    let caches = fields.list(|cache| {
        let (level, _line_size, _sets, _ways) = (cache.u32()?, cache.u32()?, cache.u32()?, cache.u32()?);
        Ok(format!(" L{level} {:15} {:>8} [{}]", cache.string()?, cache.string()?, cache.string()?))
    })?;
    Ok([vec!["CPU cache info:".to_owned()], caches].concat())
}

pub fn kinds_of_core(mut fields: Cursor<'_>) -> Lines {
    let kinds = fields.list(|kind| Ok(format!("{} cpu list : {}", kind.string()?, kind.string()?)))?;
    Ok([vec!["hybrid cpu system:".to_owned()], kinds].concat())
}
