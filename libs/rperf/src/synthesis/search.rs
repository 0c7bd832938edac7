//! Searches in long lists that are not in the core's cache, so that each look costs.

use rperf_flow::Timestamp;

/// Like `partition_point`, but quick if the point is near the start.
#[inline]
pub(super) fn gallop<T>(items: &[T], is_before: impl Fn(&T) -> bool) -> usize {
    let mut end = 1;
    while items.get(end - 1).is_some_and(&is_before) {
        end *= 2;
    }
    end / 2 + items[end / 2..end.min(items.len())].partition_point(is_before)
}

/// How many of `ticks` come before the step with this index. They are as a rule spread evenly over the steps.
#[inline]
pub(super) fn ticks_up_to(ticks: &[Timestamp], step: usize) -> usize {
    let is_before = |tick: &Timestamp| tick.steps as usize <= step;
    let [first, _, _, near, .., last] = ticks else { return gallop(ticks, is_before) };
    if !is_before(near) {
        return gallop(ticks, is_before);
    } else if is_before(last) {
        return ticks.len();
    }
    let (passed, all) = (step as u64 - u64::from(first.steps), u64::from(last.steps - first.steps));
    let mut start = (ticks.len() as u64 * passed / all) as usize;
    let mut stride = 4;
    while !is_before(&ticks[start]) {
        (start, stride) = (start.saturating_sub(stride), 2 * stride);
    }
    start + gallop(&ticks[start..], is_before)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_found_however_they_are_spread() {
        let spreads: [fn(u32) -> u32; 4] = [|n| n + 2, |n| n / 7, |n| n * n, |n| 200 - 200 / (n + 1)];
        for (spread, count) in
            spreads.into_iter().flat_map(|spread| [0, 1, 5, 40].map(|count| (spread, count)))
        {
            let ticks: Vec<_> = (0..count).map(|n| Timestamp { steps: spread(n), clock: 0 }).collect();
            for step in 0..1600 {
                assert_eq!(
                    ticks_up_to(&ticks, step),
                    ticks.partition_point(|tick| tick.steps as usize <= step)
                );
            }
        }
    }
}
