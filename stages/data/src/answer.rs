//! What a model makes of one row.

use std::borrow::Cow;

/// How many classes an answer ranks at most.
pub const RANKED: usize = 10;

/// How many classes keep their probabilities in a compact answer.
const RATED: usize = 32;

/// The default abstains.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer<'a> {
    /// Positions of classes, the likeliest first.
    pub ranking: Cow<'a, [u32]>,
    /// One for each class, or none from a model that only decides.
    pub probabilities: Cow<'a, [f32]>,
    /// In a compact answer, the only classes that those are of.
    pub rated: Cow<'a, [u32]>,
}

impl Answer<'_> {
    /// A decision for one class, with no second guess.
    pub fn only(class: usize) -> Self {
        Self { ranking: vec![class as u32].into(), ..Self::default() }
    }

    /// Ranks the classes by a score for each, such as its votes. The first class wins a tie.
    pub fn by_scores<T: PartialOrd + Copy>(scores: &[T]) -> Self {
        let mut best = Vec::<(T, u32)>::with_capacity(RANKED);
        for (class, &score) in (0..).zip(scores) {
            if best.len() < RANKED {
                best.push((score, class));
            } else if best[RANKED - 1].0 >= score {
                continue;
            }
            let mut place = best.len() - 1;
            while place > 0 && best[place - 1].0 < score {
                best[place] = best[place - 1];
                place -= 1;
            }
            best[place] = (score, class);
        }
        Self { ranking: best.iter().map(|own| own.1).collect(), ..Self::default() }
    }

    /// Ranks the classes by their probabilities, and keeps those.
    pub fn by_probabilities(probabilities: Vec<f32>) -> Self {
        let ranked = Self::by_scores(&probabilities);
        Self { probabilities: probabilities.into(), ..ranked }
    }

    /// Keeps the probabilities of only the likeliest classes, and of the last: the unmonitored.
    pub fn compact(self) -> Self {
        let Self { ranking, probabilities: all, rated } = self;
        if !rated.is_empty() || all.len() <= 2 * RATED {
            return Self { ranking, probabilities: all, rated };
        }
        let mut rated = Vec::from_iter(0..all.len() as u32 - 1);
        let of = |&class: &u32| all[class as usize];
        rated.select_nth_unstable_by(RATED, |a, b| of(b).total_cmp(&of(a)).then(a.cmp(b)));
        let mut rated = [&rated[..RATED], &[all.len() as u32 - 1]].concat();
        rated.sort_unstable();
        Self { ranking, probabilities: rated.iter().map(of).collect(), rated: rated.into() }
    }

    /// The position of the class that is answered.
    pub fn class(&self) -> Option<usize> {
        self.ranking.first().map(|&class| class as usize)
    }

    /// Adds so many times each [`Self::probability`] to the class's sum.
    pub fn add_to(&self, sums: &mut [f64], times: f64) {
        let terms = self.probabilities.iter().map(|&own| f64::from(own) * times);
        match (self.probabilities.is_empty(), self.rated.is_empty()) {
            (true, _) => self.class().into_iter().for_each(|class| sums[class] += times),
            (_, true) => sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term),
            _ => {
                self.rated.iter().zip(terms).for_each(|(&class, term)| sums[class as usize] += term)
            }
        }
    }

    /// A model that only decides is sure of its answer.
    pub fn probability(&self, class: usize) -> f32 {
        let place = match self.rated.is_empty() {
            true => Some(class),
            false => self.rated.iter().position(|&own| own as usize == class),
        };
        let own = place.and_then(|place| self.probabilities.get(place));
        own.copied().unwrap_or((self.class() == Some(class)).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ranking_has_the_best_ten_and_gives_a_tie_to_the_first() {
        let scores = [1, 5, 0, 5, 2, 2, 9, 1, 1, 1, 1, 3];
        assert_eq!(*Answer::by_scores(&scores).ranking, [6, 1, 3, 11, 4, 5, 0, 7, 8, 9]);
    }

    #[test]
    fn a_compact_answer_keeps_its_ranking_the_likeliest_and_the_last() {
        let whole = Answer::by_probabilities((0..900).map(|n| (n * 7 % 899 + 1) as f32).collect());
        let compact = whole.clone().compact();
        assert_eq!((&compact.ranking, compact.probabilities.len()), (&whole.ranking, 33));
        for class in 0..900 {
            let own = whole.probability(class);
            let kept = if own > 867.0 || class == 899 { own } else { 0.0 };
            assert_eq!(compact.probability(class), kept);
        }
    }
}
