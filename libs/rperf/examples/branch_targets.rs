//! A histogram of the places that taken branches go to.
//!
//! ```sh
//! cargo run --release --example branch_targets -- fixtures/demo/perf.data fixtures/demo/root
//! ```

use std::cmp::Reverse;
use std::collections::HashMap;

use rperf::{Itrace, Options, Recording, Source};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let mut source = Source::new(arguments.next().unwrap_or("perf.data".into()));
    source.search.symfs = arguments.next().map(Into::into);
    let recording = Recording::open(&source)?;

    // An address means something only in its address space. Names are looked up once for each, at the end.
    let mut by_address = HashMap::new();
    for block in recording.blocks(&Options::new(Itrace::default())) {
        let block = block?;
        if let Some(branch) = block.taken.filter(|branch| branch.flags.is_ordinary()) {
            by_address.entry((block.context.space, branch.to)).or_insert((block.context, 0_u64)).1 += 1;
        }
    }
    let mut by_name = HashMap::<String, u64>::new();
    for ((_, address), (context, count)) in by_address {
        let name = match recording.symbol(context, address) {
            Some(symbol) => format!("{}+{:#x}", symbol.name, address.since(symbol.start)),
            None => format!("{:#x}", address.0),
        };
        *by_name.entry(name).or_default() += count;
    }
    let mut rows: Vec<_> = by_name.into_iter().map(|(name, count)| (Reverse(count), name)).collect();
    rows.sort();
    for (Reverse(count), name) in rows.iter().take(20) {
        println!("{count:>12} {:<40} {name}", "#".repeat((40 * count / rows[0].0.0) as usize));
    }
    Ok(())
}
