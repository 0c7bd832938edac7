//! Searches in long lists that are not in the core's cache, so that each look costs.

use rperf_flow::{Timestamp, gallop};

/// How many of `timestamps` come before the step with this index. They are as a rule spread evenly over the steps.
#[inline]
pub(super) fn timestamps_up_to(timestamps: &[Timestamp], step: usize) -> usize {
    let is_before = |timestamp: &Timestamp| timestamp.steps as usize <= step;
    let [first, _, _, near, .., last] = timestamps else { return gallop(timestamps, is_before) };
    if !is_before(near) {
        return gallop(timestamps, is_before);
    } else if is_before(last) {
        return timestamps.len();
    }
    let (passed, all) = (step as u64 - u64::from(first.steps), u64::from(last.steps - first.steps));
    let mut start = (timestamps.len() as u64 * passed / all) as usize;
    let mut stride = 4;
    while !is_before(&timestamps[start]) {
        (start, stride) = (start.saturating_sub(stride), 2 * stride);
    }
    start + gallop(&timestamps[start..], is_before)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_are_found_however_they_are_spread() {
        let spreads: [fn(u32) -> u32; 4] = [|n| n + 2, |n| n / 7, |n| n * n, |n| 200 - 200 / (n + 1)];
        for (spread, count) in
            spreads.into_iter().flat_map(|spread| [0, 1, 5, 40].map(|count| (spread, count)))
        {
            let timestamps: Vec<_> = (0..count).map(|n| Timestamp { steps: spread(n), clock: 0 }).collect();
            for step in 0..1600 {
                assert_eq!(
                    timestamps_up_to(&timestamps, step),
                    timestamps.partition_point(|timestamp| timestamp.steps as usize <= step)
                );
            }
        }
    }
}
