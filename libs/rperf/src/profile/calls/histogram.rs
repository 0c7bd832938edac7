//! Counts durations in buckets of bounded relative width.

/// Each power of two has 64 buckets, so the middle of one is within 0.8% of all that it holds.
const BITS: u32 = 6;
/// A recording has thousands of functions with a few calls each. Up to so many, a list is smaller than the counts.
const MOST_LISTED: usize = 2048;

/// How many durations there are of each size, to within 1%. It takes 30 kB at most.
#[derive(Clone, Debug, Default)]
pub struct Histogram {
    /// By bucket.
    counts: Vec<u64>,
    /// The buckets of those that `counts` does not reach to.
    listed: Vec<u16>,
}

#[inline]
fn bucket(value: u64) -> usize {
    let shift = (value | 1 << BITS).ilog2() - BITS;
    ((u64::from(shift) << BITS) + (value >> shift)) as usize
}

fn middle(bucket: usize) -> u64 {
    let shift = (bucket >> BITS).saturating_sub(1);
    (((bucket - (shift << BITS)) as u64) << shift) + (1 << shift >> 1)
}

impl Histogram {
    #[inline]
    pub(super) fn add(&mut self, value: u64) {
        match self.counts.get_mut(bucket(value)) {
            Some(count) => *count += 1,
            None => self.list(bucket(value)),
        }
    }

    #[cold]
    fn list(&mut self, bucket: usize) {
        self.listed.push(bucket as u16);
        if self.listed.len() >= MOST_LISTED {
            std::mem::take(&mut self.listed).into_iter().for_each(|bucket| *self.count(bucket.into()) += 1);
        }
    }

    fn count(&mut self, bucket: usize) -> &mut u64 {
        self.counts.resize(self.counts.len().max(bucket + 1), 0);
        &mut self.counts[bucket]
    }

    pub(super) fn merge(&mut self, other: Self) {
        other.counts.into_iter().enumerate().rev().for_each(|(bucket, count)| *self.count(bucket) += count);
        other.listed.into_iter().for_each(|bucket| self.list(bucket.into()));
    }

    /// Durations in rising order, each with how many there are of about that size.
    pub fn buckets(&self) -> Vec<(u64, u64)> {
        let counted = self.counts.iter().copied().enumerate().filter(|&(_, count)| count > 0);
        let all = counted.chain(self.listed.iter().map(|&bucket| (bucket.into(), 1)));
        let mut all: Vec<_> = all.map(|(bucket, count)| (middle(bucket), count)).collect();
        all.sort_unstable();
        all
    }

    /// The least duration that so many percent do not exceed; zero if there is none.
    pub fn percentile(&self, percent: u64) -> u64 {
        let buckets = self.buckets();
        let (rank, mut seen) = ((buckets.iter().map(|it| it.1).sum::<u64>() * percent).div_ceil(100), 0);
        let reaches = |&(_, count): &(u64, u64)| {
            seen += count;
            seen >= rank
        };
        buckets.into_iter().find(reaches).map_or(0, |(value, _)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_within_one_percent_of_those_of_a_sorted_list() {
        for count in [1, 2, 7, 300, 20_000u64] {
            let value = |index: u64| index.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (index % 64);
            let (mut values, mut halves): (Vec<_>, [Histogram; 2]) =
                ((0..count).map(value).collect(), Default::default());
            values.iter().enumerate().for_each(|(index, &value)| halves[index % 2].add(value));
            let [mut all, other] = halves;
            all.merge(other);
            values.sort_unstable();
            for percent in 1..=100 {
                let exact = values[(count * percent).div_ceil(100) as usize - 1];
                assert!(all.percentile(percent).abs_diff(exact) <= exact / 100, "{percent}% of {count}");
            }
        }
    }
}
