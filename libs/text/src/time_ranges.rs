//! The ranges of `--time`.

use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::text::NANOSECONDS_PER_SECOND;

/// The ranges of `--time`, which are parsed from its text.
#[derive(Clone, Debug, PartialEq)]
pub enum TimeRanges {
    /// In nanoseconds.
    Absolute(Vec<RangeInclusive<u64>>),
    /// In fractions of the time from the first sample to the last.
    Relative(Vec<(f64, f64)>),
}

impl TimeRanges {
    /// The ranges in nanoseconds, unless that needs the times of the first and last sample and there are none.
    pub fn resolve(&self, sample_times: Option<(u64, u64)>) -> Option<Vec<RangeInclusive<u64>>> {
        let fractions = match self {
            Self::Absolute(ranges) => return Some(ranges.clone()),
            Self::Relative(fractions) => fractions,
        };
        let (first, last) = sample_times.filter(|&(first, last)| last != 0 && first <= last)?;
        let at = |fraction: f64| (first as f64 + (fraction * (last - first) as f64).round()) as u64;
        let range = |&(start, end): &(f64, f64)| {
            let (start, end) = (at(start), at(end));
            // Neighbouring slices must not share a sample.
            start..=end - u64::from(end > start && end != last)
        };
        Some(fractions.iter().map(range).collect())
    }
}

impl FromStr for TimeRanges {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains('%') {
            let slice = |text: &str| {
                slice(text.trim())
                    .ok_or(format!("'{text}' is no part of the recording, as 10%/2 or 0%-25% are"))
            };
            return text.split(',').map(slice).collect::<Result<_, _>>().map(Self::Relative);
        }
        let words = text.replace(", ", ",");
        let ranges: Vec<_> = words.split_whitespace().map(range).collect::<Result<_, _>>()?;
        if ranges.is_empty() || ranges.windows(2).any(|pair| pair[0].end() >= pair[1].start()) {
            return Err("expected ranges in rising order that do not overlap".to_owned());
        }
        Ok(Self::Absolute(ranges))
    }
}

fn range(text: &str) -> Result<RangeInclusive<u64>, String> {
    let (start, end) = text.split_once(',').ok_or(format!("'{text}' lacks the comma of START,STOP"))?;
    let time = |text| nanoseconds(text).ok_or(format!("'{text}' is not seconds with at most 9 decimals"));
    match (time(start)?, time(end)?) {
        (start, 0) => Ok(start..=u64::MAX),
        (start, end) if start <= end => Ok(start..=end),
        _ => Err(format!("'{text}' stops before it starts")),
    }
}

fn nanoseconds(text: &str) -> Option<u64> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let seconds: u64 = format!("0{seconds}").parse().ok()?;
    let fraction: u64 = format!("0{fraction:0<9}").parse().ok().filter(|_| fraction.len() <= 9)?;
    seconds.checked_mul(NANOSECONDS_PER_SECOND)?.checked_add(fraction)
}

fn slice(text: &str) -> Option<(f64, f64)> {
    let fraction = |text: &str| Some(text.strip_suffix('%')?.parse::<f64>().ok()? / 100.0);
    let (start, end) = if let Some((start, end)) = text.split_once('-') {
        (fraction(start)?, fraction(end)?)
    } else {
        let (size, ordinal) = text.split_once('/').unwrap_or((text, "1"));
        let (size, ordinal) = (fraction(size)?, f64::from(ordinal.parse::<u32>().ok()?));
        (size * (ordinal - 1.0), size * ordinal)
    };
    (0.0 <= start && start <= end && end <= 1.0).then_some((start, end))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranges(text: &str) -> Vec<RangeInclusive<u64>> {
        text.parse::<TimeRanges>().unwrap().resolve(Some((1000, 2000))).unwrap()
    }

    #[test]
    fn either_end_may_be_open() {
        assert_eq!(ranges("1.5,2.000000001"), [1_500_000_000..=2_000_000_001]);
        assert_eq!(
            ranges(",.1  3, 4 5,"),
            [0..=100_000_000, 3_000_000_000..=4_000_000_000, 5_000_000_000..=u64::MAX]
        );
    }

    #[test]
    fn percentages_cut_the_sampled_time() {
        assert_eq!(ranges("10%"), [1000..=1099]);
        assert_eq!(ranges("10%/2,50%/2"), [1100..=1199, 1500..=2000]);
        assert_eq!(ranges("0%-10%,30%-40%"), [1000..=1099, 1300..=1399]);
        assert_eq!("10%".parse::<TimeRanges>().unwrap().resolve(Some((0, 0))), None);
    }

    #[test]
    fn nonsense_is_refused() {
        let times = ["", "1", "2,1", "1,3 2,4", "1,2,3", "a,", "0.0000000001,", "99999999999,"];
        for text in times.into_iter().chain(["50%/3", "10%/0", "20%-10%", "nan%", "10%-20"]) {
            assert!(text.parse::<TimeRanges>().is_err(), "{text}");
        }
    }
}
