//! Finds what a snapshot repeats of the trace before it.

/// How many records at the start of `later`, which gives each by its index, repeat the end of `earlier`: the most
/// that can.
pub fn overlap<T: PartialEq>(earlier: impl Iterator<Item = T>, later: impl Fn(usize) -> Option<T>) -> usize {
    // Knuth, Morris and Pratt's search, as loops make comparing at each offset take quadratic time.
    let extend = |borders: &[usize], mut matched: usize, next: T| {
        let next = Some(next);
        while matched > 0 && later(matched) != next {
            matched = borders[matched - 1];
        }
        matched + usize::from(later(matched) == next)
    };
    let mut borders = vec![0];
    for next in (1..).map_while(&later) {
        borders.push(extend(&borders, borders[borders.len() - 1], next));
    }
    earlier.fold(0, |matched, next| extend(&borders, matched, next))
}
