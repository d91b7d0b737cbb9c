//! The trait that every classical learner implements, and what a learner is given to fit a model.

use anyhow::Result;
use linfa::traits::PredictInplace;
use pipe_data::{Metrics, Random, Rng, Solution};
use pipe_engine::Invalid;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::dataset::Dataset;
use crate::params::CommonParams;
use crate::rows::{RowPredictions, Rows};
use crate::scaling::Scale;
use crate::tensors::{Stored, Tensors};

/// A way to fit a classifier. The implementing struct holds the learner's parameters, and its doc
/// comment describes the stage to users.
///
/// [`LearnerStage`](crate::stage::LearnerStage) makes a stage of it. That adds the
/// [`CommonParams`], reads and scales the features, fits one model for each problem of the split,
/// and stores the models and their predictions. Only `KIND`, `Model` and `fit` are required.
pub trait Learner: Serialize + DeserializeOwned + JsonSchema + Sync + 'static {
    /// The name that manifests use, such as `learn.svm`.
    const KIND: &'static str;

    /// What fitting gives.
    type Model: Model<Self>;

    /// The default of the parameter `scale`. A learner in which one column of large values would
    /// drown out all the others needs one.
    const DEFAULT_SCALE: Scale = Scale::None;

    /// Whether the learner fits on the test rows, and uses their classes only afterwards.
    const UNSUPERVISED: bool = false;

    /// Whether the learner takes only word features. Its rows then end with one more column, which
    /// counts the row's words that are not in the vocabulary.
    const COUNTS_UNKNOWN_WORDS: bool = false;

    /// The parameters that `preset = "weka"` sets for this learner, as a JSON object.
    fn weka_defaults() -> Value {
        json!({})
    }

    /// Checks the parameters against each other, and fills in defaults that depend on others.
    fn resolve_defaults(&mut self, _common: &CommonParams) -> Result<(), Invalid> {
        Ok(())
    }

    /// Fits a model to the training rows of one problem.
    fn fit(&self, data: &Dataset, context: &mut FitContext) -> Result<Self::Model>;

    /// Whether the model gives scores that are to be calibrated into probabilities.
    fn calibrates(&self) -> bool {
        false
    }

    /// Fits a second model, for calibration, on part of the rows. A learner that searches a grid
    /// reuses the setting that it chose for the `_first` model.
    fn refit(
        &self,
        _first: &Self::Model,
        data: &Dataset,
        context: &mut FitContext,
    ) -> Result<Self::Model> {
        self.fit(data, context)
    }

    /// Solves all the problems at once, if the learner has a way that is quicker than fitting each.
    /// The predictions must be those that a model of each problem would make.
    fn solve_together(
        &self,
        _problems: &OverlappingProblems,
        _progress: Progress,
    ) -> Option<Result<Vec<Solution>>> {
        None
    }
}

/// What is done with a model of the learner `L` once it is fitted. Any type that has linfa's
/// `PredictInplace` and is [`Stored`] has this. A model that lives in another process implements it
/// itself, since there each step can fail.
pub trait Model<L>: Sized {
    /// Returns the prediction for each row.
    fn predict_rows(&self, rows: &Rows) -> Result<RowPredictions>;

    /// Adds the model to the tensors of its file.
    fn save(&self, tensors: &mut Tensors) -> Result<()>;

    /// Reads what [`Self::save`] wrote.
    fn load(learner: &L, tensors: &Tensors) -> Result<Self>;
}

impl<L, M: PredictInplace<Rows, RowPredictions> + Stored> Model<L> for M {
    fn predict_rows(&self, rows: &Rows) -> Result<RowPredictions> {
        Ok(rows.predict_with(self))
    }

    fn save(&self, tensors: &mut Tensors) -> Result<()> {
        self.store(tensors);
        Ok(())
    }

    fn load(_: &L, tensors: &Tensors) -> Result<Self> {
        Self::restore(tensors)
    }
}

/// A function to call with the fraction of some work that has just been done. The fractions of all
/// the calls add up to 1.
pub type Progress<'a> = &'a (dyn Fn(f64) + Sync);

/// Makes the generator of a stage's kind from its seed and a subject. See [`Random::rng`].
pub type MakeRng = fn(&Random, &str) -> Rng;

/// What a learner may use and report while it fits the model of one problem.
pub struct FitContext<'a> {
    /// The parameters that all learners have.
    pub common: &'a CommonParams,
    /// The problem's position in its split.
    pub problem: usize,
    /// Gives the name of a column for results, or `None` for a word that must stay private.
    pub column_name: &'a dyn Fn(usize) -> Option<String>,
    /// The users of interest in this problem, each with the class of their queries.
    pub users: Vec<(&'a str, usize)>,
    /// The class of unmonitored pages, if there is one.
    pub unmonitored_class: Option<usize>,
    /// The class of a user's real queries, if the other class is decoys.
    pub real_class: Option<usize>,
    /// Takes the metrics and tables that describe the model, such as its columns' importances.
    pub findings: &'a mut Metrics,
    /// Moves the progress bar.
    pub progress: Progress<'a>,
    /// Serves [`Self::rng`].
    pub make_rng: MakeRng,
}

impl FitContext<'_> {
    /// The generator for this problem. It depends on the seed, the stage's kind and the problem.
    pub fn rng(&self, random: &Random) -> Rng {
        (self.make_rng)(random, &self.problem.to_string())
    }

    /// Like [`Self::rng`], but with independent draws for each `purpose`, such as a tree's number.
    pub fn rng_for(&self, random: &Random, purpose: impl std::fmt::Display) -> Rng {
        (self.make_rng)(random, &format!("{} {purpose}", self.problem))
    }
}

/// Problems that differ only in which classes they have: a class has the same training rows in
/// every problem that has it. `split.mix` makes such problems.
pub struct OverlappingProblems<'a> {
    /// The parameters that all learners have.
    pub common: &'a CommonParams,
    /// The training rows of all the classes.
    pub data: Dataset,
    /// The problems, in the order of the split.
    pub problems: Vec<Subproblem>,
    /// Whether there are so many predictions that each may score only the classes that it ranks.
    pub is_compact: bool,
}

/// One of some [`OverlappingProblems`].
pub struct Subproblem {
    /// The classes that the problem has training rows of, in rising order.
    pub classes: Vec<usize>,
    /// The problem's validation rows and then its test rows.
    pub rows_to_predict: Rows,
}
