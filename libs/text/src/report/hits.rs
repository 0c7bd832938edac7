//! The samples of one batch, with the equal ones added up.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::sites::Site;
use super::table::{Origin, Weight};

/// What decides the rows of a sample, beside its code.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Group<'r> {
    pub event: usize,
    pub comm: Cow<'r, str>,
    /// Only as far as it is needed, so that fewer rows are looked up.
    pub origin: Origin,
}

#[derive(Default)]
pub struct Hits<'r> {
    pub groups: Vec<Group<'r>>,
    group_numbers: FxHashMap<Group<'r>, u32>,
    latest_group: u32,
    /// By their sites and then the index of their group: an index into `weights`.
    numbers: FxHashMap<Box<[u32]>, usize>,
    /// In the order in which they first came.
    weights: Vec<Weight>,
    key: Vec<u32>,
}

impl<'r> Hits<'r> {
    /// `sites` are where a sample fell, and then its callchain. Returns a number for [`Self::repeat`].
    #[inline]
    pub fn add(&mut self, group: &Group<'r>, sites: &[Site], period: u64) -> usize {
        if self.groups.get(self.latest_group as usize) != Some(group) {
            self.latest_group = *self.group_numbers.entry(group.clone()).or_insert_with(|| {
                self.groups.push(group.clone());
                self.groups.len() as u32 - 1
            });
        }
        self.key.clear();
        self.key.extend(sites.iter().map(|site| site.0));
        self.key.push(self.latest_group);
        let number = self.numbers.get(&self.key[..]).copied().unwrap_or_else(|| {
            self.numbers.insert(self.key[..].into(), self.weights.len());
            self.weights.push(Weight::default());
            self.weights.len() - 1
        });
        self.repeat(number, period);
        number
    }

    /// Adds a sample with the group and the sites of an earlier one.
    #[inline]
    pub fn repeat(&mut self, number: usize, period: u64) {
        self.weights[number].add(Weight { samples: 1, events: period });
    }

    /// Each with the index of its group, in the order in which they first came.
    pub fn iter(&self) -> impl Iterator<Item = (usize, impl Iterator<Item = Site>, Weight)> {
        let mut all = vec![None; self.weights.len()];
        for (key, &number) in &self.numbers {
            all[number] =
                key.split_last().map(|(&group, sites)| (group as usize, sites, self.weights[number]));
        }
        all.into_iter()
            .flatten()
            .map(|(group, sites, weight)| (group, sites.iter().copied().map(Site), weight))
    }
}
