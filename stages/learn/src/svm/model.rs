//! A fitted multiclass SVM, and how its binary SVMs choose a class.

use anyhow::{Result, bail};
use itertools::{Itertools, izip};
use pipe_data::Prediction;

use super::pairs::Tally;
use super::set::SvmSet;
use crate::rows::{RowPredictions, Rows, impl_predict_inplace, with_classes};
use crate::tensors::{Stored, Tensors};

/// Which binary SVMs a model has, and how they choose a class. The numbers are a stored format.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DecisionRule {
    /// All-vs-all. The most votes win, and among equal votes the first class.
    PairVotes = 0,
    /// One-vs-all. The greatest decision value wins.
    GreatestMargin = 1,
    /// One-vs-all. The first class with a positive decision value wins, or else the very first.
    FirstPositive = 2,
    /// One-vs-all. The first class with a positive decision value wins, or else none does.
    FirstPositiveOrAbstain = 3,
    /// All-vs-all. The most votes win, and among equal votes the greatest [`Tally::margins`].
    PairVotesThenMargin = 4,
}

impl DecisionRule {
    pub fn is_all_vs_all(self) -> bool {
        matches!(self, Self::PairVotes | Self::PairVotesThenMargin)
    }

    fn from_stored(number: usize) -> Result<Self> {
        Ok(match number {
            0 => Self::PairVotes,
            1 => Self::GreatestMargin,
            2 => Self::FirstPositive,
            3 => Self::FirstPositiveOrAbstain,
            4 => Self::PairVotesThenMargin,
            _ => bail!("unknown rule"),
        })
    }
}

/// A fitted multiclass SVM.
pub struct SvmModel {
    pub rule: DecisionRule,
    /// The classes that had training rows, in rising order. The binary SVMs know a class by its
    /// *index* in this list.
    pub classes: Vec<u32>,
    /// Whether `classes` has all the classes of the split, so that each index is its class.
    pub has_every_class: bool,
    pub set: SvmSet,
    /// The position of the model's cost and gamma in their grid. It is not stored.
    pub grid_position: usize,
}

/// The classes of one problem, as a part of those of an all-vs-all model.
struct ClassSubset {
    /// The problem's classes, in rising order.
    classes: Vec<u32>,
    /// The model's index of each of those.
    indices: Vec<usize>,
    /// The indices of the problem's classes that some other problem lacks.
    unshared_indices: Vec<usize>,
}

impl SvmModel {
    /// Each column's weight for this class, in a linear one-vs-all model. A class that had no
    /// training rows has no weights.
    pub fn weights_of_class(&self, class: usize) -> Vec<f64> {
        let index = self.classes.binary_search(&(class as u32));
        index.map(|index| self.set.weights(index)).unwrap_or_default()
    }

    fn predict(&self, rows: &Rows) -> RowPredictions {
        let all_are_rivals = vec![1; self.classes.len()];
        self.set.map_decision_values(rows, |values| {
            let first_positive = || values.iter().position(|&value| value > 0.0);
            let by_margin = || Prediction::by_scores(values.to_vec());
            let prediction = match self.rule {
                DecisionRule::PairVotes | DecisionRule::PairVotesThenMargin => {
                    self.by_votes(Tally::new(values, &all_are_rivals))
                }
                DecisionRule::GreatestMargin => by_margin(),
                DecisionRule::FirstPositive => by_margin().deciding(first_positive().or(Some(0))),
                DecisionRule::FirstPositiveOrAbstain => by_margin().deciding(first_positive()),
            };
            if self.has_every_class { prediction } else { with_classes(prediction, &self.classes) }
        })
    }

    /// Ranks the classes by their votes, and scores them by their margins.
    fn by_votes(&self, Tally { votes, margins }: Tally) -> Prediction<'static> {
        let ranked = match self.rule {
            DecisionRule::PairVotes => Prediction::ranked_by(votes),
            _ => Prediction::ranked_by(izip!(votes, margins.iter().copied())),
        };
        // If A beats B, B beats C and C beats A, the winner of the votes need not have the best
        // score. The prediction then says so, lest a tie of scores be drawn against the votes.
        let winners_margin = margins[ranked.ranking[0] as usize];
        let is_decided = margins.iter().any(|&margin| margin > winners_margin);
        Prediction { scores: margins.into(), is_decided, ..ranked }
    }

    /// For an all-vs-all model: what a model of only some classes would predict, for several sets
    /// of classes at once. Returns for each row a prediction for each of `class_sets`.
    ///
    /// Every set has the `shared` classes, so the votes against those are counted once. Each
    /// prediction passes through `shrink` as soon as it is made, to save memory.
    pub fn predict_for_class_sets(
        &self,
        rows: &Rows,
        shared: &[usize],
        class_sets: &[&[usize]],
        shrink: impl Fn(Prediction<'static>) -> Prediction<'static> + Sync,
    ) -> Vec<RowPredictions> {
        let is_shared = |class: usize| u32::from(shared.contains(&class));
        let is_shared = self.classes.iter().map(|&class| is_shared(class as usize)).collect_vec();
        let mut subsets = Vec::new();
        for class_set in class_sets {
            let classes = class_set.iter().map(|&class| class as u32).collect_vec();
            let index_of = |class| self.classes.partition_point(|other| other < class);
            let indices = classes.iter().map(index_of).collect_vec();
            let unshared_indices = indices.iter().copied().filter(|&i| is_shared[i] == 0).collect();
            subsets.push(ClassSubset { classes, indices, unshared_indices });
        }
        self.set.map_decision_values(rows, |values| {
            let against_shared = Tally::new(values, &is_shared);
            let predict_subset = |subset: &ClassSubset| {
                let mut tally = against_shared.clone();
                for &rival in &subset.unshared_indices {
                    tally.add_rival(values, rival);
                }
                let votes = subset.indices.iter().map(|&index| tally.votes[index]).collect();
                let margins = subset.indices.iter().map(|&index| tally.margins[index]).collect();
                shrink(with_classes(self.by_votes(Tally { votes, margins }), &subset.classes))
            };
            subsets.iter().map(predict_subset).collect()
        })
    }
}

impl_predict_inplace!(SvmModel);

impl Stored for SvmModel {
    fn store(&self, tensors: &mut Tensors) {
        tensors.put_index("rule", self.rule as usize);
        tensors.put("classes", &self.classes);
        tensors.put_flag("has_every_class", self.has_every_class);
        self.set.store(tensors);
    }

    fn restore(tensors: &Tensors) -> Result<Self> {
        Ok(Self {
            rule: DecisionRule::from_stored(tensors.index("rule")?)?,
            classes: tensors.get("classes"),
            has_every_class: tensors.flag("has_every_class"),
            set: SvmSet::restore(tensors)?,
            grid_position: 0,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::DecisionRule::*;
    use super::*;
    use crate::svm::binary::BinarySvm;
    use crate::svm::kernel::Kernel;
    use crate::test_data::rows;

    /// Which of the classes 2, 5 and 7 wins, if the binary SVMs give these decision values.
    fn winner(rule: DecisionRule, decision_values: [f64; 3]) -> Option<usize> {
        let rows = rows(&[vec![1.0]], false);
        let svms = decision_values.map(|bias| BinarySvm { bias, ..BinarySvm::default() });
        let set = SvmSet::new(Kernel::Linear, &rows.matrix, svms.into());
        let classes = vec![2, 5, 7];
        let model = SvmModel { rule, classes, has_every_class: false, set, grid_position: 0 };
        model.predict(&rows)[0].class()
    }

    #[test]
    fn the_one_vs_all_rules_differ_where_several_values_are_positive() {
        let values = [-1.0, 0.5, 2.0];
        assert_eq!(winner(GreatestMargin, values), Some(7));
        assert_eq!(winner(FirstPositive, values), Some(5));
        assert_eq!(winner(FirstPositiveOrAbstain, values), Some(5));
    }

    #[test]
    fn the_one_vs_all_rules_differ_where_no_value_is_positive() {
        let values = [-3.0, -0.5, -2.0];
        assert_eq!(winner(GreatestMargin, values), Some(5));
        assert_eq!(winner(FirstPositive, values), Some(2));
        assert_eq!(winner(FirstPositiveOrAbstain, values), None);
    }

    #[test]
    fn pairs_vote_as_in_libsvm() {
        assert_eq!(winner(PairVotes, [0.0, 1.0, 1.0]), Some(5));
        assert_eq!(winner(PairVotes, [-1.0, 1.0, -1.0]), Some(2));
    }

    #[test]
    fn among_equal_votes_the_class_that_lost_most_narrowly_wins() {
        assert_eq!(winner(PairVotesThenMargin, [-1.0, 1.0, -0.1]), Some(5));
        assert_eq!(winner(PairVotesThenMargin, [-1.0, 0.1, -1.0]), Some(7));
    }
}
