//! Chooses the training rows whose leave-one-out scores calibrate the probabilities.
//!
//! A row is left out along with its *relatives*: the other copies and sub-traces of its trace, and
//! the other visits to its subpage. A model that kept those would seem far surer than it is on test
//! rows. The relatives of a merged row are those that share a page load with it. Its whole
//! [group](Samples::groups) would not do, since merges chain nearly all rows together.

use itertools::Itertools;
use pipe_data::Samples;
use rustc_hash::{FxHashMap, FxHashSet};

use super::labels::Labels;

/// No more rows than this are left out in all. That is plenty to fit one temperature.
pub const MAX_HELD_OUT_ROWS: usize = 2048;

/// No further set is left out once this many rows are scored.
const ENOUGH_SCORED_ROWS: usize = 512;

/// Training rows that are left out together, by their positions.
pub struct HeldOutSet {
    pub positions: Vec<usize>,
    /// Those of the rows that are like test rows: copy 0, and with no relative left in the model.
    pub scored: Vec<usize>,
}

/// The score of each class for the training row at `position`, from a model without that row.
pub struct HeldOutScores {
    pub position: usize,
    pub scores: Vec<f32>,
}

/// What relates one training row to another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Link<'a> {
    Group(u32),
    Source(&'a str),
}

/// Which training rows are related. Two are if they share a link.
pub struct Relatives<'a> {
    /// The links of the row at each position.
    links: Vec<Vec<Link<'a>>>,
    positions_by_link: FxHashMap<Link<'a>, Vec<usize>>,
    is_first_copy: Vec<bool>,
}

impl<'a> Relatives<'a> {
    /// Relates these training `rows` of `samples`.
    pub fn of(samples: &'a Samples, rows: &[u32]) -> Self {
        let rows = rows.iter().map(|&row| row as usize);
        let has_merges = rows.clone().any(|row| samples.is_merged(row));
        let groups = samples.groups();
        let links_of = |row| match has_merges {
            true => samples.sources(row).map(Link::Source).collect(),
            false => vec![Link::Group(groups[row])],
        };
        let links: Vec<Vec<Link>> = rows.clone().map(links_of).collect();
        let mut positions_by_link = FxHashMap::<_, Vec<_>>::default();
        for (position, links) in links.iter().enumerate() {
            for &link in links {
                positions_by_link.entry(link).or_default().push(position);
            }
        }
        let is_first_copy = rows.map(|row| samples.copy(row) == 0).collect();
        Self { links, positions_by_link, is_first_copy }
    }

    /// Chooses sets from all over the training rows. None has all the rows of a class that it
    /// scores, since a model knows the class of every test row.
    pub fn sets_to_hold_out(&self, labels: &Labels) -> Vec<HeldOutSet> {
        let mut sets = Vec::new();
        let mut tried = FxHashSet::default();
        let (mut held_out_rows, mut scored_rows) = (0, 0);
        for position in scattered(self.links.len()) {
            if !tried.insert(&self.links[position]) {
                continue;
            }
            let set = self.set_around(position);
            let fits = held_out_rows + set.positions.len() <= MAX_HELD_OUT_ROWS;
            if fits && set.leaves_its_classes(labels) {
                held_out_rows += set.positions.len();
                scored_rows += set.scored.len();
                sets.push(set);
            }
            if scored_rows >= ENOUGH_SCORED_ROWS {
                break;
            }
        }
        sets.sort_by_key(|set| set.positions[0]);
        sets
    }

    /// The row at this `position` with its relatives.
    fn set_around(&self, position: usize) -> HeldOutSet {
        let links = &self.links[position];
        let positions = links.iter().flat_map(|link| &self.positions_by_link[link]);
        let positions = positions.copied().sorted().dedup().collect_vec();
        let is_scored = |&other: &usize| self.is_first_copy[other] && self.links[other] == *links;
        HeldOutSet { scored: positions.iter().copied().filter(is_scored).collect(), positions }
    }
}

impl HeldOutSet {
    /// Whether each class of the scored rows has a training row outside the set.
    fn leaves_its_classes(&self, labels: &Labels) -> bool {
        let held_out = self.positions.iter().flat_map(|&row| &labels.of_row[row]).counts();
        let mut classes = self.scored.iter().flat_map(|&row| &labels.of_row[row]);
        classes.all(|class| held_out[class] < labels.class_sizes[*class])
    }
}

/// The numbers below `count`, in an order whose every start is spread evenly over them.
fn scattered(count: usize) -> impl Iterator<Item = usize> {
    // The multiples of the golden ratio have that property, modulo 1. This is 2⁶⁴ over that ratio.
    const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
    (0..count).sorted_by_key(|&number| (number as u64).wrapping_mul(GOLDEN))
}
