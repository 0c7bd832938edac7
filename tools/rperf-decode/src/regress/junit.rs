//! The results in the XML format that CI systems read.

use rperf_regress::Verdict;
use rperf_text::Text;

use super::Report;

pub(super) fn xml(reports: &[Report]) -> Text {
    let element = |report: &Report| match report.outcome.verdict {
        Verdict::Passed | Verdict::Blessed => None,
        Verdict::Skipped(_) => Some("skipped"),
        Verdict::Differs(_) => Some("failure"),
        Verdict::Broken(_) => Some("error"),
    };
    let [failures, errors, skipped] = ["failure", "error", "skipped"]
        .map(|name| reports.iter().filter(|report| element(report) == Some(name)).count());
    let mut xml = Text::default();
    writeln!(xml, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>");
    write!(xml, "  <testsuite name=\"rperf-decode regress\" tests=\"{}\"", reports.len());
    writeln!(xml, " failures=\"{failures}\" errors=\"{errors}\" skipped=\"{skipped}\">");
    for report in reports {
        let (name, seconds) = (escape(&report.name), report.outcome.duration.as_secs_f64());
        write!(xml, "    <testcase classname=\"fixtures\" name=\"{name}\" time=\"{seconds:.3}\">");
        if let Some(element) = element(report) {
            let message = escape(report.details.first().map_or("", String::as_str));
            write!(
                xml,
                "<{element} message=\"{message}\">{}</{element}>",
                escape(&report.details.join("\n"))
            );
        }
        writeln!(xml, "</testcase>");
    }
    writeln!(xml, "  </testsuite>\n</testsuites>");
    xml
}

/// For text that has no control characters but line ends.
fn escape(text: &str) -> String {
    let replacements = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;")];
    let allowed = text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    replacements.iter().fold(allowed, |text, (special, entity)| text.replace(special, entity))
}
