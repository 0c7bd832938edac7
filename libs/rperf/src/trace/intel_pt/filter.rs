//! The address filters that a trace was recorded with.

use std::ops::Range;

use rperf_flow::{Address, Code, Context};

use crate::index::MachineCode;

/// One of `filter`, `start`, `stop` or `tracestop`, as `perf record` has resolved it.
#[derive(Debug, PartialEq, Eq)]
struct Rule {
    /// Whether tracing is on inside it, rather than stopped there.
    includes: bool,
    /// File offsets or, without a file, kernel addresses.
    range: Range<u64>,
    file: Option<String>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Filter(Vec<Rule>);

impl Filter {
    /// Reads rules such as `filter 0x1000/0x80@/bin/ls, tracestop 0xffffffff81000000/0x10`.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let number = |text: &str| match text.trim().strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok(),
            None => text.trim().parse().ok(),
        };
        let rule = |text: &str| {
            let (action, place) = text.trim().split_once(' ')?;
            let (range, file) = place
                .split_once('@')
                .map_or((place, None), |(range, file)| (range, Some(file.trim().to_owned())));
            let (start, size) = range.split_once('/').unwrap_or((range, "0"));
            let start = number(start)?;
            Some(Rule {
                includes: matches!(action, "filter" | "start"),
                range: start..start.checked_add(number(size)?)?,
                file,
            })
        };
        text.split(',').filter(|text| !text.trim().is_empty()).map(rule).collect::<Option<_>>().map(Self)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether tracing stops when the flow goes to `address`.
    pub(super) fn excludes(&self, code: &MachineCode, context: Context, address: Address) -> bool {
        let machine = &code.machine;
        let (file, place) = match code.find(context, address).map(|map| machine.map(map)) {
            _ if address >= machine.kernel_start() => (None, address.0),
            Some(map) => (Some(machine.image(map.image).name()), map.file_offset(address).0),
            None => (Some(""), 0),
        };
        let is_in = |includes| {
            self.0.iter().any(|rule| {
                rule.includes == includes && rule.file.as_deref() == file && rule.range.contains(&place)
            })
        };
        is_in(false) || (self.0.iter().any(|rule| rule.includes) && !is_in(true))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_are_read_as_perf_record_writes_them() {
        let rules = vec![
            Rule { includes: true, range: 0x1000..0x1080, file: Some("/bin/ls".into()) },
            Rule { includes: false, range: 0xff00..0xff10, file: None },
        ];
        assert_eq!(Filter::parse("filter 0x1000/0x80@/bin/ls,tracestop 0xff00/0x10"), Some(Filter(rules)));
        assert_eq!(Filter::parse("filter main"), None);
    }
}
