//! The text of one function.

use rperf::flow::{Address, FileOffset, MapId, Transfer};
use rperf::machine::{Machine, Symbol};

use super::{Count, Options};
use crate::script::instruction::{Code, Isa};
use crate::script::source;
use crate::text::{Text, counted, printable};

const LONGEST_INSTRUCTION: usize = 15;
/// Of code that never ran, no more than this is listed in a row: a symbol without a size can reach far.
const MOST_IDLE_BYTES: u64 = 4096;

pub struct Listing<'a> {
    pub machine: &'a Machine,
    pub options: &'a Options,
    pub isa: Isa,
    pub event: &'a str,
    pub is_exact: bool,
    /// That of the function, and of its event.
    pub weight: u64,
    pub total: u64,
}

impl Listing<'_> {
    fn address(&self, map: MapId, offset: FileOffset) -> Address {
        self.machine.map(map).start.plus(offset.since(self.machine.map(map).offset))
    }

    /// `counts` are in the order of the code, and not empty.
    pub fn write(&self, text: &mut Text, counts: &[(FileOffset, Count)]) {
        let (machine, (first, Count { map, .. })) = (self.machine, counts[0]);
        let (image, symbol) =
            (machine.image(machine.map(map).image), machine.symbol(map, self.address(map, first)));
        let file = if self.options.shows_folders { image.name().into() } else { image.short_name() };
        let (times, share) = (
            counts.iter().map(|(_, count)| count.times).sum(),
            100.0 * self.weight as f64 / self.total.max(1) as f64,
        );
        let (columns, noun) =
            if self.is_exact { ("Count        Taken", "instruction") } else { ("Samples", "sample") };
        let (name, event) =
            (symbol.map_or("[unknown]", |symbol| symbol.name), printable(self.event.as_bytes()));
        let width = if self.is_exact { 25 } else { 12 };
        let title = format!(
            " Percent {columns:>width$} | {name} in {file}: {}, {share:.2}% of '{event}'",
            counted(times, noun)
        );
        writeln!(text, "{title}\n{}", "-".repeat(title.chars().count().min(120)));

        // Without a symbol, only what ran is known to be code.
        let offset = |address| machine.map(map).file_offset(address);
        let (mut next, end) =
            symbol.map_or((first, first), |symbol| (offset(symbol.start), offset(symbol.end)));
        let mut last_line = None;
        for index in 0..=counts.len() {
            let ran = counts.get(index);
            let idle_end = ran.map_or(end, |&(at, _)| at.min(end));
            let listed_end = idle_end.min(next.plus(MOST_IDLE_BYTES));
            // What would overlap an instruction that ran is data or padding.
            while let Some(length) = self.instruction(text, &mut last_line, map, next, listed_end, None) {
                next = next.plus(length);
            }
            if next < ran.map_or(end, |&(at, _)| at) {
                writeln!(text, "{:1$} :   ...", "", width + 9);
            }
            if let Some(&(at, count)) = ran {
                next = at.plus(
                    self.instruction(text, &mut last_line, count.map, at, FileOffset(u64::MAX), Some(count))
                        .unwrap_or(1),
                );
            }
        }
        text.put("\n");
    }

    /// Writes the instruction at `offset` and tells its length, unless it has no count and is none that ends by `end`.
    fn instruction(
        &self,
        text: &mut Text,
        last_line: &mut Option<String>,
        map: MapId,
        offset: FileOffset,
        end: FileOffset,
        count: Option<Count>,
    ) -> Option<u64> {
        let (machine, address) = (self.machine, self.address(map, offset));
        let code = Code::in_map(machine, map, self.isa, address, LONGEST_INSTRUCTION);
        let found = code
            .and_then(|code| code.instructions().next())
            .filter(|found| offset.plus(found.length.into()) <= end);
        if found.is_none() && count.is_none() {
            return None;
        }
        let margin = if self.is_exact { 34 } else { 21 };
        if let Some(line) = (!self.options.hides_source).then(|| machine.source_line(map, address)).flatten()
            && let name = source::line(&line, self.options.shows_folders)
            && last_line.replace(name.clone()).as_ref() != Some(&name)
        {
            writeln!(
                text,
                "{:margin$} : {}",
                "",
                format!("{name}  {}", machine.source_text(&line).unwrap_or_default()).trim_end()
            );
        }
        let Count { times, weight, taken, .. } =
            count.unwrap_or(Count { map, times: 0, weight: 0, taken: 0 });
        let start = text.len();
        write!(text, "{:8.2} {times:12}", 100.0 * weight as f64 / self.weight.max(1) as f64);
        if self.is_exact && (taken > 0 || found.is_some_and(|found| found.transfer == Transfer::Conditional))
        {
            text.unsigned(taken, 13);
        }
        // These are the addresses of objdump.
        let linked = Address(machine.elf_address(map, address).0);
        text.pad_from(start, margin).put(" :   ").hex(linked.0).put(": ");
        let (Some(mut code), Some(found)) = (code, found) else {
            text.put("(no code)\n");
            return None;
        };
        code.bytes = &code.bytes[..found.length.into()];
        if self.options.shows_bytes {
            let start = text.len();
            text.hex_bytes(code.bytes).put(" ").pad_from(start, 24);
        }
        code.disassemble(text, linked, |target| {
            let at = address.plus(target.since(linked));
            let symbol = machine.symbol(map, at).filter(|_| machine.map(map).contains(at))?;
            Some(Symbol { start: linked.plus(symbol.start.since(address)), ..symbol })
        });
        let length = text.trim_ascii_end().len();
        text.truncate(length);
        text.put("\n");
        Some(found.length.into())
    }
}
