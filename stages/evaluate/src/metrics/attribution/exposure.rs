//! How far an attack exposes one user.
//!
//! A *subject* is a user whose exposure one problem of a split measures, along with the class that
//! the user's queries have there.

use pipe_data::{Class, Cohort, Predictions, Subject};
use rustc_hash::FxHashMap;

use crate::metrics::tallies::Ratio;

/// A rate that can be taken of a user's counts.
#[derive(Clone, Copy)]
pub enum UserRate {
    /// The share of the user's queries that the attack finds.
    Tpr,
    /// The share of other queries that the attack takes for the user's.
    Fpr,
    /// The chance that any tested query is the user's.
    PNaive,
    /// The chance that a query which the attack attributes to the user is the user's.
    PClass,
    /// The harmonic mean of `Tpr` and `PClass`, which is 0 if the attack finds nothing.
    F1,
}

impl UserRate {
    /// The rates that the tables of users and of bands have, in their order there.
    pub const TABULATED: [Self; 4] = [Self::Tpr, Self::Fpr, Self::PNaive, Self::PClass];

    /// The rate's column in the table of users.
    pub fn column(self) -> &'static str {
        match self {
            Self::Tpr => "tpr",
            Self::Fpr => "fpr",
            Self::PNaive => "p_naive",
            Self::PClass => "p_class",
            Self::F1 => "f1",
        }
    }
}

/// How the test queries came out for one user. Peddinti and Saxena call these u', u, t' and t.
#[derive(Clone, Copy, Default)]
pub struct UserCounts {
    /// The user's queries that were attributed to the user.
    pub found: u64,
    /// All the user's queries.
    pub queries: u64,
    /// The other queries that were attributed to the user.
    pub mistaken: u64,
    /// All other queries: those of other users, and decoys.
    pub other_queries: u64,
}

impl UserCounts {
    pub fn ratio(self, rate: UserRate) -> Ratio {
        let Self { found, queries, mistaken, other_queries } = self;
        match rate {
            UserRate::Tpr => Ratio { hits: found, total: queries },
            UserRate::Fpr => Ratio { hits: mistaken, total: other_queries },
            UserRate::PNaive => Ratio { hits: queries, total: queries + other_queries },
            UserRate::PClass => Ratio { hits: found, total: found + mistaken },
            UserRate::F1 => Ratio { hits: 2 * found, total: queries + found + mistaken },
        }
    }

    /// The value of `rate`, which is NaN if it is undefined.
    pub fn rate(self, rate: UserRate) -> f64 {
        self.ratio(rate).value()
    }

    /// The sums of the counts of `users`.
    pub fn pooled(users: &[&Exposure]) -> Self {
        let mut sums = Self::default();
        for Exposure { counts, .. } in users {
            sums.found += counts.found;
            sums.queries += counts.queries;
            sums.mistaken += counts.mistaken;
            sums.other_queries += counts.other_queries;
        }
        sums
    }
}

/// What one learner finds of one user.
pub struct Exposure {
    pub subject: Subject,
    pub counts: UserCounts,
    /// The position of the learner among the stage's `predictions`.
    pub learner: usize,
    /// Whether the learner had any of the user's queries to train on.
    pub has_history: bool,
}

impl Exposure {
    /// The exposure of each subject of `predictions`. A split of traces has no subjects. Every
    /// monitored class then counts as a user, with its counts pooled over all problems.
    pub fn of_each_user(predictions: &Predictions, learner: usize) -> Vec<Self> {
        let info = &predictions.info;
        let pools_problems = info.subjects.is_empty();
        let mut counts_by_class = FxHashMap::<(u32, &Class), UserCounts>::default();
        let mut rows_by_problem = FxHashMap::<u32, u64>::default();
        for row in predictions.measured() {
            let problem = if pools_problems { 0 } else { row.problem };
            let truth = &row.sample.class;
            *rows_by_problem.entry(problem).or_default() += 1;
            let counts = counts_by_class.entry((problem, truth)).or_default();
            counts.queries += 1;
            match predictions.predicted_class(&row) {
                Some(predicted) if predicted == truth => counts.found += 1,
                Some(predicted) => {
                    counts_by_class.entry((problem, predicted)).or_default().mistaken += 1
                }
                None => {}
            }
        }

        let mut subjects = info.subjects.clone();
        if pools_problems {
            subjects.extend(info.classes.iter().flatten().map(|name| Subject {
                problem: 0,
                user: name.clone(),
                class: Some(name.clone()),
                cohort: Cohort::default(),
            }));
        }
        let exposure_of = |subject: Subject| {
            let key = (subject.problem, &subject.class);
            let mut counts = counts_by_class.get(&key).copied().unwrap_or_default();
            counts.other_queries =
                rows_by_problem.get(&subject.problem).unwrap_or(&0) - counts.queries;
            let has_history = info.is_answerable(subject.problem, &subject.class);
            Self { subject, counts, learner, has_history }
        };
        subjects.into_iter().map(exposure_of).collect()
    }

    /// Whether `other` is of the same user, and was measured on as many queries.
    pub fn is_on_same_rows_as(&self, other: &Self) -> bool {
        self.subject.user == other.subject.user
            && self.counts.queries == other.counts.queries
            && self.counts.other_queries == other.counts.other_queries
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The examples are in sections 4.1 and 6.1 of Peddinti and Saxena's paper.
    #[test]
    fn the_papers_examples_have_its_probabilities() {
        let rates = |counts: UserCounts| {
            UserRate::TABULATED.map(|rate| (counts.rate(rate) * 1000.0).round() / 1000.0)
        };
        let first = UserCounts { found: 50, queries: 100, mistaken: 100, other_queries: 100_000 };
        assert_eq!(rates(first), [0.5, 0.001, 0.001, 0.333]);
        let second = UserCounts { found: 45, queries: 192, mistaken: 16, other_queries: 46_062 };
        assert_eq!(rates(second), [0.234, 0.0, 0.004, 0.738]);
    }
}
