//! Adds hits to the tables. The rows of a site are looked up once for each group.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::graph::{Link, Stacks};
use super::hits::{Group, Hits};
use super::location::Location;
use super::sites::{Site, Sites};
use super::table::{Rules, Table, Tables, Weight};

pub struct Tally<'a, 'r> {
    rules: Rules<'r>,
    sites: &'a Sites<'r>,
    groups: FxHashMap<Group<'r>, u32>,
    /// By the number of a group and a site: the row of a sample there, and the links of a frame there.
    own: FxHashMap<(u32, Site), Option<usize>>,
    as_frame: FxHashMap<(u32, Site), Range<u32>>,
    known_links: Vec<Link>,
    /// Those of the hit at hand.
    links: Vec<Link>,
}

impl<'a, 'r> Tally<'a, 'r> {
    pub fn new(rules: Rules<'r>, sites: &'a Sites<'r>) -> Self {
        let (groups, own, as_frame, known_links, links) = Default::default();
        Self { rules, sites, groups, own, as_frame, known_links, links }
    }

    /// `indices` has the table of each event.
    pub fn add(&mut self, tables: &mut Tables, indices: &[usize], hits: &Hits<'r>) {
        let number = |group: &Group<'r>| {
            let next = self.groups.len() as u32;
            *self.groups.entry(group.clone()).or_insert(next)
        };
        let numbers: Vec<_> = hits.groups.iter().map(number).collect();
        for (index, sites, weight) in hits.iter() {
            let group = &hits.groups[index];
            self.add_hit(&mut tables.0[indices[group.event]], (numbers[index], group), sites, weight);
        }
    }

    fn add_hit(
        &mut self,
        table: &mut Table,
        (number, Group { comm, origin, .. }): (u32, &Group<'_>),
        mut chain: impl Iterator<Item = Site>,
        weight: Weight,
    ) {
        let Self { rules, sites, known_links, links, .. } = self;
        let (rules, Some(first)) = (*rules, chain.next()) else { return };
        let look_up = || table.row(rules, comm, *origin, &Location::at(rules, sites.frame(first), false));
        let own = *self.own.entry((number, first)).or_insert_with(look_up);
        links.clear();
        for site in chain {
            let known = self.as_frame.entry((number, site)).or_insert_with(|| {
                let start = known_links.len() as u32;
                for location in Location::of_frame(rules, sites.frame(site), table) {
                    let row = table.row(rules, comm, *origin, &location);
                    known_links.push(Stacks::link(table.stacks.as_mut(), rules.binaries, row, &location));
                }
                start..known_links.len() as u32
            });
            links.extend(known.clone().map(|index| known_links[index as usize]));
        }
        table.add_stack(links.iter().filter_map(|link| link.row()).chain(own), weight.events);
        table.add_own(own, weight);
        if let Some(stacks) = &mut table.stacks {
            let most = if table.is_exact { rules.options.max_stack } else { usize::MAX };
            stacks.add(own, links.iter().copied().take(most), weight);
        }
    }
}
