//! The best threshold on one column, for the rows of one node.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ranked::Column;

/// Below this many entries, comparing beats counting.
const COUNTING_SORT: usize = 48;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Criterion {
    /// Gini impurity.
    Gini,
    /// Information gain.
    Entropy,
}

/// A row of a node. Its weight is how often the bootstrap drew it.
#[derive(Clone, Copy, Default)]
pub struct Member {
    pub row: u32,
    pub class: u32,
    pub weight: u32,
}

/// A member by its rank in the column at hand.
#[derive(Clone, Copy, Default)]
struct Entry {
    rank: u32,
    class: u32,
    weight: u32,
}

#[derive(Clone, Copy)]
pub struct Split {
    /// The impurity that it removes, times the node's weight.
    pub gain: f64,
    /// The ranks on either side.
    pub ranks: [u32; 2],
}

/// Both criteria are sums of a term for each class's weight, which one row changes in one place.
pub struct Splitter {
    criterion: Criterion,
    min_leaf: u32,
    /// For entropy, n ln n of every weight there can be.
    terms: Vec<f64>,
    /// The node's weight in each class, the classes that have any, and the sums over those.
    pub totals: Vec<u32>,
    pub present: Vec<u32>,
    pub weight: u32,
    sum: f64,
    /// By row, the last node that held it and its place there.
    homes: Vec<(u32, u32)>,
    node: u32,
    passed: Vec<u32>,
    entries: Vec<Entry>,
    spare: Vec<Entry>,
}

impl Splitter {
    pub fn new(criterion: Criterion, min_leaf: u32, [rows, classes, weight]: [usize; 3]) -> Self {
        let terms = (0..=weight).take_while(|_| criterion == Criterion::Entropy);
        Self {
            criterion,
            min_leaf,
            terms: terms.map(|n| n as f64 * libm::log(n.max(1) as f64)).collect(),
            totals: vec![0; classes],
            present: Vec::new(),
            weight: 0,
            sum: 0.0,
            homes: vec![(0, 0); rows],
            node: 0,
            passed: vec![0; classes],
            entries: vec![Entry::default(); rows],
            spare: vec![Entry::default(); rows],
        }
    }

    /// Turns to the node with these members.
    pub fn enter(&mut self, members: &[Member]) {
        self.present.drain(..).for_each(|class| self.totals[class as usize] = 0);
        (self.node, self.weight) = (self.node + 1, 0);
        for (place, member) in members.iter().enumerate() {
            self.homes[member.row as usize] = (self.node, place as u32);
            if self.totals[member.class as usize] == 0 {
                self.present.push(member.class);
            }
            self.totals[member.class as usize] += member.weight;
            self.weight += member.weight;
        }
        let term = |weight: u32| match self.criterion {
            Criterion::Gini => f64::from(weight).powi(2),
            Criterion::Entropy => self.terms[weight as usize],
        };
        self.sum = self.present.iter().map(|&class| term(self.totals[class as usize])).sum();
    }

    /// None if the column cannot part the node's members.
    pub fn split(&mut self, column: &Column, members: &[Member]) -> Option<Split> {
        let count = self.gather(column, members);
        self.sort(count, column.values.len());
        let has_zeros = count < members.len();
        let (entries, terms) = (std::mem::take(&mut self.entries), std::mem::take(&mut self.terms));
        let sorted = (&entries[..count], has_zeros.then_some(column.zero));
        let split = match self.criterion {
            Criterion::Gini => {
                self.scan(sorted, |n| f64::from(n) * f64::from(n), |sum, n| sum / f64::from(n))
            }
            Criterion::Entropy => {
                self.scan(sorted, |n| terms[n as usize], |sum, n| sum - terms[n as usize])
            }
        };
        (self.entries, self.terms) = (entries, terms);
        split
    }

    /// Takes down the members, less the zeros of a listed column, and returns how many they are.
    fn gather(&mut self, column: &Column, members: &[Member]) -> usize {
        let entry =
            |rank: u32, &Member { class, weight, .. }: &Member| Entry { rank, class, weight };
        let Some(rows) = &column.listed else {
            // With the zeros: leaving them out would make each cache miss wait for the one before.
            for (own, member) in self.entries.iter_mut().zip(members) {
                *own = entry(column.ranks[member.row as usize], member);
            }
            return members.len();
        };
        let mut count = 0;
        let mut note = |rank: u32, member: &Member| {
            self.entries[count] = entry(rank, member);
            count += usize::from(rank != column.zero);
        };
        if rows.len() < 8 * members.len() {
            for (&row, &rank) in rows.iter().zip(&column.ranks) {
                let (node, place) = self.homes[row as usize];
                if node == self.node {
                    note(rank, &members[place as usize]);
                }
            }
        } else {
            members.iter().for_each(|member| note(column.rank(member.row), member));
        }
        count
    }

    fn sort(&mut self, count: usize, ranks: usize) {
        if count < COUNTING_SORT {
            return self.entries[..count].sort_unstable_by_key(|entry| entry.rank);
        }
        let bits = ranks.next_power_of_two().ilog2();
        let digit = bits.div_ceil(bits.div_ceil(8).max(1)).max(1);
        for shift in (0..bits).step_by(digit as usize) {
            let bucket =
                |entry: &Entry| usize::from((entry.rank >> shift & ((1 << digit) - 1)) as u8);
            let mut places = [0u32; 256];
            self.entries[..count].iter().for_each(|entry| places[bucket(entry)] += 1);
            places[..1 << digit]
                .iter_mut()
                .fold(0, |start, place| start + std::mem::replace(place, start));
            for entry in &self.entries[..count] {
                let place = &mut places[bucket(entry)];
                self.spare[*place as usize] = *entry;
                *place += 1;
            }
            std::mem::swap(&mut self.entries, &mut self.spare);
        }
    }

    /// Passes the entries from each end towards the zeros, which are never visited.
    fn scan(
        &mut self,
        (entries, zero): (&[Entry], Option<u32>),
        term: impl Fn(u32) -> f64 + Copy,
        purity: impl Fn(f64, u32) -> f64 + Copy,
    ) -> Option<Split> {
        let (below, above) = entries.split_at(
            zero.map_or(entries.len(), |zero| entries.partition_point(|e| e.rank < zero)),
        );
        let mut best = Split { gain: f64::NEG_INFINITY, ranks: [0; 2] };
        self.pass(below.iter(), zero, &mut best, term, purity);
        self.pass(above.iter().rev(), zero, &mut best, term, purity);
        best.ranks.sort_unstable();
        best.gain -= purity(self.sum, self.weight);
        best.gain.is_finite().then_some(best)
    }

    /// Keeps in `best` the split whose two sides are purest.
    #[inline]
    fn pass<'a>(
        &mut self,
        entries: impl Iterator<Item = &'a Entry>,
        zero: Option<u32>,
        best: &mut Split,
        term: impl Fn(u32) -> f64,
        purity: impl Fn(f64, u32) -> f64,
    ) {
        let (mut behind, mut ahead, mut weight) = (0.0, self.sum, 0);
        let mut entries = entries.peekable();
        while let Some(entry) = entries.next() {
            let (total, passed) =
                (self.totals[entry.class as usize], &mut self.passed[entry.class as usize]);
            behind += term(*passed + entry.weight) - term(*passed);
            ahead += term(total - *passed - entry.weight) - term(total - *passed);
            *passed += entry.weight;
            weight += entry.weight;
            let Some(next) = entries.peek().map(|next| next.rank).or(zero) else { break };
            let gain = purity(behind, weight) + purity(ahead, self.weight - weight);
            if gain > best.gain
                && next != entry.rank
                && weight.min(self.weight - weight) >= self.min_leaf
            {
                *best = Split { gain, ranks: [entry.rank, next] };
            }
        }
        if weight > 0 {
            self.present.iter().for_each(|&class| self.passed[class as usize] = 0);
        }
    }
}
