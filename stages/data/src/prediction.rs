//! What a model predicts for one row.

use std::borrow::Cow;

use pipe_engine::Request;

/// The most classes that a prediction ranks.
pub const RANKED_CLASSES: usize = 10;

/// The number of classes that keep their probabilities in a [compact](Prediction::compact)
/// prediction.
pub const SCORED_CLASSES: usize = 32;

/// The request that a stage makes of the models that it reads when it needs their probabilities.
pub const PROBABILITIES: Request = Request {
    flag: "calibrate",
    need: "probabilities for its threshold or ensemble",
    refusal: None,
};

/// The request that a stage makes of the networks that it reads when it needs their embeddings.
pub const EMBEDDINGS: Request = Request {
    flag: "embeddings",
    need: "a network's last hidden layer",
    refusal: Some("is neither a `net.*` stage nor a `predict` that applies one"),
};

/// A model's decision for one row, and its score for each class. Classes are given by their
/// positions among the model's classes. The default abstains.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prediction<'a> {
    /// The class that the model decided on, and then its next guesses. Empty if the model abstains.
    pub ranking: Cow<'a, [u32]>,
    /// The probability of each class. Empty if the model has only scores, or only decides.
    pub probabilities: Cow<'a, [f32]>,
    /// The score of each class, if the model's scores are not probabilities, like an SVM's margins.
    pub scores: Cow<'a, [f32]>,
    /// In a compact prediction, the classes that `probabilities` and `scores` have values for, in
    /// rising order. Empty if they have values for all classes.
    pub scored_classes: Cow<'a, [u32]>,
    /// The values of a network's last hidden layer. Empty unless they were asked for.
    pub embedding: Cow<'a, [f32]>,
    /// Whether the model decided by a rule of its own, so that a class of equal score must not take
    /// the first place. This is not stored.
    pub is_decided: bool,
}

impl Prediction<'_> {
    /// A decision for one class, with no second guess.
    pub fn only(class: usize) -> Self {
        Self { ranking: vec![class as u32].into(), ..Self::default() }
    }

    /// Ranks the classes by a key for each, such as its votes, with the highest first. The first
    /// class wins a tie, until a [`TieBreaker`](crate::TieBreaker) draws another.
    pub fn ranked_by<T: PartialOrd + Copy>(keys: impl IntoIterator<Item = T>) -> Self {
        #[derive(Clone, Copy)]
        struct Entry<T> {
            key: T,
            class: u32,
        }
        // This is an insertion sort that keeps only the best few.
        let mut best = Vec::<Entry<T>>::with_capacity(RANKED_CLASSES);
        for (class, key) in (0..).zip(keys) {
            if best.len() < RANKED_CLASSES {
                best.push(Entry { key, class });
            } else if best[RANKED_CLASSES - 1].key >= key {
                continue;
            }
            let mut rank = best.len() - 1;
            while rank > 0 && best[rank - 1].key < key {
                best[rank] = best[rank - 1];
                rank -= 1;
            }
            best[rank] = Entry { key, class };
        }
        Self { ranking: best.iter().map(|entry| entry.class).collect(), ..Self::default() }
    }

    /// Ranks the classes by their probabilities, and keeps those.
    pub fn by_probabilities(probabilities: Vec<f32>) -> Self {
        let ranked = Self::ranked_by(probabilities.iter().copied());
        Self { probabilities: probabilities.into(), ..ranked }
    }

    /// Ranks the classes by scores that are not probabilities, and keeps those.
    pub fn by_scores(scores: Vec<f32>) -> Self {
        let ranked = Self::ranked_by(scores.iter().copied());
        Self { scores: scores.into(), ..ranked }
    }

    /// Puts the class that the model's own rule chose first, whatever its score. With `None`, the
    /// prediction abstains.
    pub fn deciding(mut self, class: Option<usize>) -> Self {
        let ranking = self.ranking.to_mut();
        match class {
            Some(class) => {
                ranking.retain(|&other| other as usize != class);
                ranking.insert(0, class as u32);
                ranking.truncate(RANKED_CLASSES);
            }
            None => ranking.clear(),
        }
        Self { is_decided: true, ..self }
    }

    /// If there are many classes, saves space by keeping the scores of only some: the ranked
    /// classes, the `count` best, and the last class, which in an open world is the unmonitored
    /// one.
    pub fn compact(self, count: usize) -> Self {
        let values = self.values();
        if values.len() <= 2 * SCORED_CLASSES {
            return self;
        }
        let last = values.len() - 1;
        let mut kept = vec![last];
        kept.extend(self.ranking.iter().filter_map(|&class| self.place(class as usize)));
        if count > self.ranking.len() {
            let mut indices = Vec::from_iter(0..last);
            indices.select_nth_unstable_by(count, |&a, &b| {
                values[b].total_cmp(&values[a]).then(a.cmp(&b))
            });
            kept.extend(&indices[..count]);
        }
        kept.sort_unstable();
        kept.dedup();
        let keep = |all: &[f32]| kept.iter().filter_map(|&index| all.get(index)).copied().collect();
        Self {
            probabilities: keep(&self.probabilities),
            scores: keep(&self.scores),
            scored_classes: kept.iter().map(|&index| self.class_at(index) as u32).collect(),
            ..self
        }
    }

    /// The class that the model decided on, unless it abstained.
    pub fn class(&self) -> Option<usize> {
        self.ranking.first().map(|&class| class as usize)
    }

    /// The model's own scores, which for most models are its probabilities.
    pub fn values(&self) -> &[f32] {
        if self.scores.is_empty() { &self.probabilities } else { &self.scores }
    }

    /// The class whose score and probability are at this index of their lists.
    pub fn class_at(&self, index: usize) -> usize {
        self.scored_classes.get(index).map_or(index, |&class| class as usize)
    }

    /// The index of a class in the lists of scores and probabilities, or `None` if a compact
    /// prediction has dropped it.
    pub fn place(&self, class: usize) -> Option<usize> {
        if self.scored_classes.is_empty() {
            return Some(class);
        }
        self.scored_classes.binary_search(&(class as u32)).ok()
    }

    /// The value of a class among [`Self::values`], if it has one.
    pub fn score(&self, class: usize) -> Option<f32> {
        self.values().get(self.place(class)?).copied()
    }

    /// The probability of a class. A prediction without probabilities gives 1 to the class that it
    /// decided on, and a compact one gives 0 to the classes that it has dropped.
    pub fn probability(&self, class: usize) -> f32 {
        if self.probabilities.is_empty() {
            return (self.class() == Some(class)).into();
        }
        self.place(class).and_then(|index| self.probabilities.get(index)).copied().unwrap_or(0.0)
    }

    /// Adds `weight` times the [probability](Self::probability) of each class to its entry in
    /// `sums`.
    pub fn add_to(&self, sums: &mut [f64], weight: f64) {
        let terms = self.probabilities.iter().map(|&probability| f64::from(probability) * weight);
        if self.probabilities.is_empty() {
            if let Some(class) = self.class() {
                sums[class] += weight;
            }
        } else if self.scored_classes.is_empty() {
            for (sum, term) in sums.iter_mut().zip(terms) {
                *sum += term;
            }
        } else {
            for (&class, term) in self.scored_classes.iter().zip(terms) {
                sums[class as usize] += term;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ranking_has_the_best_ten_and_gives_a_tie_to_the_first() {
        let votes = [1, 5, 0, 5, 2, 2, 9, 1, 1, 1, 1, 3];
        assert_eq!(*Prediction::ranked_by(votes).ranking, [6, 1, 3, 11, 4, 5, 0, 7, 8, 9]);
    }

    #[test]
    fn a_compact_prediction_keeps_its_ranking_the_likeliest_and_the_last() {
        let whole =
            Prediction::by_probabilities((0..900).map(|n| (n * 7 % 899 + 1) as f32).collect());
        let compact = whole.clone().compact(SCORED_CLASSES);
        assert_eq!((&compact.ranking, compact.probabilities.len()), (&whole.ranking, 33));
        for class in 0..900 {
            let probability = whole.probability(class);
            let kept = if probability > 867.0 || class == 899 { probability } else { 0.0 };
            assert_eq!(compact.probability(class), kept);
        }
    }

    #[test]
    fn a_compact_prediction_keeps_the_score_of_a_decision_that_scores_low() {
        let whole = Prediction::by_scores((0..100).map(|class| class as f32).collect());
        let compact = whole.deciding(Some(3)).compact(RANKED_CLASSES);
        assert_eq!([3, 4, 99].map(|class| compact.score(class)), [Some(3.0), None, Some(99.0)]);
    }
}
