//! The table, the histograms and the explanations, for people.

use rperf::Format;
use rperf::profile::{Call, Latency};

use super::breakdown::{MOST_SLOW_CALLS, Split};
use super::explain::{ExplainedCall, Explanation, Kind, Part, SLOW_FACTOR};
use super::names::abridged;
use super::{Report, Row};
use crate::text::{Text, counted, grouped, seconds};

const BAR_WIDTH: u64 = 40;
const MOST_KINDS: usize = 12;
const MOST_CALLERS: usize = 6;

pub fn of(report: &Report<'_>) -> Text {
    let mut text = Text::default();
    writeln!(text, "{}\n", report.clock());
    report.table(&mut text);
    for (row, explanation) in report.rows.iter().zip(&report.explanations).filter(|it| it.0.latency.calls > 0)
    {
        writeln!(text, "\n{}", abridged(row.name.clone()));
        report.histogram(&mut text, &row.latency);
        report.kinds(&mut text, explanation);
        explanation.slowest.iter().zip(1..).for_each(|(call, place)| report.call(&mut text, call, place));
    }
    text
}

/// To three digits.
fn duration(nanoseconds: u64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let Some((size, unit)) = units.into_iter().find(|unit| nanoseconds as f64 >= unit.0 * 0.9995) else {
        return format!("{nanoseconds} ns");
    };
    let value = nanoseconds as f64 / size;
    format!("{value:.*} {unit}", usize::from(value < 99.95) + usize::from(value < 9.995))
}

/// A long one keeps its `first` names and its last two, which may be a gap and a wait in it.
fn path(names: &[String], first: usize) -> String {
    match names.len() > first + 3 {
        true => format!("{} > … > {}", names[..first].join(" > "), names[names.len() - 2..].join(" > ")),
        false => names.join(" > "),
    }
}

impl Report<'_> {
    fn amount(&self, value: u64) -> String {
        if self.trace.is_timed() { duration(value) } else { grouped(value) }
    }

    fn clock(&self) -> String {
        let (format, has_cycles) = (self.trace.format(), self.trace.capabilities().cycles);
        if !self.trace.is_timed() {
            let advice = match format {
                Format::IntelBts(_) => "",
                _ => " For times, record each CPU (no --per-thread), with timestamps.",
            };
            return format!("The trace has no times, so every figure counts instructions.{advice}");
        }
        let advice = match format {
            Format::IntelPt if !has_cycles => "; -e intel_pt/cyc/ records finer",
            Format::CoreSight => "; -e cs_etm/timestamp,cycacc/ records the finest",
            _ => "",
        };
        if self.resolution == 0 {
            return format!(
                "The trace does not tell the time while code runs, so only gaps take any{advice}."
            );
        }
        let resolution = duration(self.resolution);
        format!("The trace tells the time about every {resolution}. Shorter times are estimates{advice}.")
    }

    fn table(&self, text: &mut Text) {
        let line = |text: &mut Text, cells: [&str; 8], name: &str| {
            cells.iter().for_each(|cell| write!(text, "{cell:>9} "));
            writeln!(text, " {name}");
        };
        line(text, ["Calls", "Cut", "Total", "Own", "p50", "p99", "Max", "Excess"], "Function");
        let shown = self.options.top.unwrap_or(usize::MAX).min(self.rows.len());
        for &Row { ref name, ref latency, p50, p99, excess } in &self.rows[..shown] {
            let of_calls = |value| if latency.calls > 0 { self.amount(value) } else { "-".to_owned() };
            let ([calls, cut], [total, own], [p50, p99, max, excess]) = (
                [latency.calls, latency.cut_calls].map(grouped),
                [latency.total, latency.own].map(|value| self.amount(value)),
                [p50, p99, latency.max, excess].map(of_calls),
            );
            line(text, [&calls, &cut, &total, &own, &p50, &p99, &max, &excess], &abridged(name.clone()));
        }
        if shown < self.rows.len() {
            writeln!(text, "and {} more; --top 0 shows all", grouped((self.rows.len() - shown) as u64));
        }
    }

    /// A row for each power of two.
    fn histogram(&self, text: &mut Text, latency: &Latency) {
        let mut counts = [0; 65];
        for (value, count) in latency.durations.buckets() {
            counts[value.checked_ilog2().map_or(0, |power| power as usize + 1)] += count;
        }
        let (most, used) =
            (counts.into_iter().max().unwrap_or(1), || (0..counts.len()).filter(|&row| counts[row] > 0));
        let rows = counts.into_iter().enumerate().take(used().next_back().unwrap_or(0) + 1);
        for (row, count) in rows.skip(used().next().unwrap_or(0)) {
            let (from, bar) = (self.amount((1u128 << row >> 1) as u64), (count * BAR_WIDTH).div_ceil(most));
            let line = format!("  from {from:>9} {:>9} {}", grouped(count), "#".repeat(bar as usize));
            writeln!(text, "{}", line.trim_end());
        }
    }

    fn kinds(&self, text: &mut Text, Explanation { kinds, is_partial, .. }: &Explanation) {
        if kinds.is_empty() {
            return writeln!(text, "\nNo call takes more than {SLOW_FACTOR} times the median.");
        }
        let which = if *is_partial {
            format!("The {} slowest calls", grouped(MOST_SLOW_CALLS as u64))
        } else {
            "Calls".into()
        };
        writeln!(text, "\n{which} of more than {SLOW_FACTOR} times the median, by cause");
        writeln!(text, "{:>9} {:>9}  Cause", "Calls", "Max");
        for Kind { cause, calls, slowest } in kinds.iter().take(MOST_KINDS) {
            writeln!(
                text,
                "{:>9} {:>9}  {}",
                grouped(*calls),
                self.amount(slowest.duration()),
                path(cause, 1)
            );
        }
        if let Some(rest) = kinds.get(MOST_KINDS..).filter(|rest| !rest.is_empty()) {
            let (calls, max) =
                (grouped(rest.iter().map(|kind| kind.calls).sum()), rest[0].slowest.duration());
            writeln!(
                text,
                "{calls:>9} {:>9}  {}",
                self.amount(max),
                counted(rest.len() as u64, "other cause")
            );
        }
    }

    fn call(
        &self,
        text: &mut Text,
        ExplainedCall { call, callers, split, parts }: &ExplainedCall,
        place: usize,
    ) {
        let (Call { context, start, end, .. }, instructions) =
            (*call, counted(call.instructions(), "instruction"));
        let (comm, tid) = (self.recording.comm(context).unwrap_or(":-1"), self.recording.ids(context).1);
        if self.trace.is_timed() {
            let (time, at) = (duration(call.duration()), seconds(start.time));
            writeln!(text, "\n{place}. {time} and {instructions}, in {comm} {tid} at {at}");
            let Split { traced, kernel, off_cpu, not_traced } = *split;
            let [traced, kernel, off_cpu] = [traced, kernel, off_cpu].map(duration);
            write!(text, "   {traced} traced, {kernel} in the kernel, {off_cpu} off the CPU");
            if not_traced > 0 {
                write!(text, ", {} not traced", duration(not_traced));
            }
            text.put("\n");
        } else {
            writeln!(
                text,
                "\n{place}. {instructions}, in {comm} {tid} after {}",
                grouped(start.instructions)
            );
        }
        for (caller, index) in callers.iter().take(MOST_CALLERS).zip(0..) {
            let line = caller.line.as_ref().map(|line| format!(" ({line})")).unwrap_or_default();
            write!(
                text,
                "{} {}{line}",
                if index == 0 { "   called from" } else { " <" },
                abridged((&*caller.name).into())
            );
        }
        text.put(if callers.len() > MOST_CALLERS {
            " < …\n"
        } else if callers.is_empty() {
            ""
        } else {
            "\n"
        });
        writeln!(text, "   {:>9} {:>9}", "This call", "Typical");
        for &Part { depth, ref names, time, typical } in parts {
            let (time, typical, indent) = (self.amount(time), self.amount(typical), "  ".repeat(depth));
            writeln!(text, "   {time:>9} {typical:>9}  {indent}{}", path(names, 2));
        }
        let (command, [start, end]) = (&self.options.export_command, [start.time, end.time].map(seconds));
        writeln!(text, "   {command} --format perfetto --tid {tid} --time {start},{end} -o call.pftrace");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_has_three_digits() {
        let texts = ["0 ns", "999 ns", "1.00 µs", "8.62 µs", "10.0 µs", "100 µs", "1.00 ms", "1500 s"];
        assert_eq!([0, 999, 1000, 8617, 9996, 99_960, 999_600, 1_500_000_000_000].map(duration), texts);
    }
}
