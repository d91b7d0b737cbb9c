//! The parameters that all learners have.

use pipe_data::{Features, FitParams};
use pipe_engine::Input;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::scaling::Scale;
use crate::vocabulary::Weighting;

/// The parameters that every `learn.*` stage has beside those of its learner.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CommonParams {
    /// The features of each sample. Those of any shape are read as flat columns.
    pub features: Input<Features>,
    #[serde(flatten)]
    pub fitting: FitParams,
    /// Whether to predict the validation rows, as `target_fpr`, `fit_weights` and a metric of
    /// those rows require. Otherwise the model trains on them too.
    #[serde(default)]
    pub validate: bool,
    /// A named set of defaults. A parameter that is given wins over its preset.
    pub preset: Option<Preset>,
    /// How each column is scaled, by its values in the training rows. The default is `auto` for
    /// an SVM, logistic regression and nearest neighbours, `min-max` for clustering, and otherwise
    /// `none`.
    pub scale: Option<Scale>,
    /// For word features, how many of each class's commonest words to keep, along with any that
    /// tie with them. By default all the words of the training rows are kept.
    #[schemars(range(min = 1))]
    pub words_per_class: Option<usize>,
    /// For word features, the value that a word's column holds.
    #[serde(default)]
    pub weighting: Weighting,
    /// For word features, how often the model trains on a query that a user repeats. Every repeat
    /// is tested in any case.
    #[serde(default)]
    #[schemars(extend("x-added" = ["all"]))]
    pub repeats: Repeats,
    /// Which class wins among classes of equal score. The default is `random`, or `first` with
    /// the preset `weka`.
    #[schemars(extend("x-added" = [null, "first"]))]
    ties: Option<Ties>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Repeats {
    /// The model trains on every row.
    #[default]
    All,
    /// The model trains on a user's query once for each day on which it was sent. A query that is
    /// logged again for each page of results then weighs no more than another.
    Daily,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Ties {
    /// A seeded draw for each sample decides. Among an SVM's equal votes, the margins decide first.
    Random,
    /// The first class wins, as in WEKA and LIBSVM. The rates then depend on how the classes are
    /// numbered.
    First,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Preset {
    /// The behaviour of WEKA 3.6, which Peddinti and Saxena used.
    // Each learner adds its `Learner::weka_defaults` to these.
    #[schemars(extend("x-sets" = { "words_per_class": 1000 }))]
    Weka,
    /// A strong attack for telling users by their queries. It is meant for `features.words` with
    /// the preset of the same name.
    #[schemars(extend("x-sets" = {
        "kernel": "linear", "multiclass": "ova", "weighting": "tf-idf", "cost": [0.5],
        "loss": "squared-hinge", "class_weights": "equal", "repeats": "daily",
    }))]
    Strong,
}

impl CommonParams {
    /// Whether to follow WEKA in those details of an algorithm that no parameter sets.
    pub fn is_weka(&self) -> bool {
        self.preset == Some(Preset::Weka)
    }

    /// Whether a tie between classes goes to the first, instead of being drawn.
    pub fn first_class_wins_ties(&self) -> bool {
        // A stored model's parameters may lack `ties`, and `predict` resolves no preset again.
        self.ties.map_or(self.is_weka(), |ties| ties == Ties::First)
    }
}
