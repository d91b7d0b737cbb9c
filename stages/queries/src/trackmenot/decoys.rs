//! Making one decoy from the list.

use itertools::Itertools;
use pipe_data::{Provenance, Rng};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::Version;
use super::list::Entry;

/// The original redraws without limit.
const REDRAWS: usize = 100;

pub struct Generator {
    pub version: Version,
    /// The chance that a decoy is sent in lower case.
    pub lowered: f64,
    /// The classic version has one.
    pub pools: Vec<Vec<Entry>>,
    /// Sub-queries that are still to be sent.
    pub pending: Vec<(String, Provenance)>,
}

impl Generator {
    pub fn next(&mut self, rng: &mut Rng) -> (String, Provenance) {
        let (text, provenance) = self.pending.pop().unwrap_or_else(|| self.fresh(rng));
        let text = if rng.random_bool(self.lowered) {
            text.trim().to_lowercase()
        } else {
            text.trim().to_owned()
        };
        (text, provenance)
    }

    fn pick(&self, rng: &mut Rng) -> &Entry {
        let mut picks = std::iter::repeat_with(|| self.pools.choose(rng)?.choose(rng));
        picks.find_map(|entry| entry).expect("the picks do not end")
    }

    fn fresh(&mut self, rng: &mut Rng) -> (String, Provenance) {
        let (text, provenance) = self.mutated(rng);
        let words = text.split(' ').collect_vec();
        if words.len() <= 3 {
            return (text, provenance);
        }
        for _ in 0..rng.random_range(1..=5) {
            let mut places =
                (0..words.len()).map(|_| rng.random_range(0..words.len())).collect_vec();
            // The original sorts the positions as text.
            match words.len() > 10 {
                true => places.sort_by_key(usize::to_string),
                false => places.sort_unstable(),
            }
            let part = places.into_iter().dedup().take(6).map(|place| words[place]).join(" ");
            if self.version == Version::Modern || self.pending.iter().all(|(own, _)| *own != part) {
                self.pending.push((part, provenance));
            }
        }
        self.pending.pop().expect("the first was pushed")
    }

    fn mutated(&self, rng: &mut Rng) -> (String, Provenance) {
        let entry = self.pick(rng);
        let longest =
            || entry.text.split(' ').rev().max_by_key(|word| word.len()).unwrap_or_default();
        let text = match (self.version == Version::Classic).then(|| rng.random_range(0..=20)) {
            Some(0 | 1) => longest().to_owned(),
            Some(2) => return self.negating(longest(), rng),
            Some(3) => format!("\"{}\"", entry.text),
            _ => entry.text.to_string(),
        };
        (text, entry.provenance)
    }

    fn negating(&self, word: &str, rng: &mut Rng) -> (String, Provenance) {
        let entry =
            (0..REDRAWS).map(|_| self.pick(rng)).find_or_last(|entry| !entry.text.contains(word));
        let entry = entry.expect("there was a draw");
        let quote = if rng.random_ratio(1, 11) { "\"" } else { "" };
        let mut text = format!("{quote}{}{quote} -{word}", entry.text);
        while text.split(' ').count() < 3 {
            text = format!("{text} {}", self.pick(rng).text);
        }
        (text, entry.provenance)
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    fn decoys(version: Version, entries: &[&str]) -> Vec<String> {
        let pool =
            entries.iter().map(|&text| Entry { text: text.into(), provenance: Provenance::Seed });
        let mut generator =
            Generator { version, lowered: 0.9, pools: vec![pool.collect()], pending: Vec::new() };
        let mut rng = Rng::seed_from_u64(1);
        (0..21_000).map(|_| generator.next(&mut rng).0).collect()
    }

    #[test]
    fn the_classic_mutations_have_their_chances() {
        let decoys = decoys(Version::Classic, &["Ab Cde", "Fgh Ijk"]);
        let share = |holds: fn(&str) -> bool| {
            decoys.iter().filter(|text| holds(text)).count() as f64 / 1000.0
        };
        assert!((share(|text| ["cde", "fgh"].contains(&&*text.to_lowercase())) - 2.0).abs() < 0.15);
        assert!((share(|text| text.contains(" -")) - 1.0).abs() < 0.1);
        assert!((share(|text| text.ends_with('"')) - 1.0).abs() < 0.1);
        assert!((share(|text| text.contains(char::is_uppercase)) - 2.1).abs() < 0.15);
    }

    #[test]
    fn a_long_entry_is_sent_as_parts_in_its_order() {
        let decoys = decoys(Version::Modern, &["a b c d e f g h"]);
        assert!(
            decoys.iter().all(|text| text.split(' ').count() <= 6 && text.split(' ').is_sorted())
        );
        assert!(decoys.iter().unique().count() > 200);
    }
}
