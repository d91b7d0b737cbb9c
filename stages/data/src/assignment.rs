//! What every model's stage does around its learning: it reads a split and features, answers each
//! problem, and leaves what `predict` needs to apply its models again.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use indexmap::{IndexMap, IndexSet};
use pipe_engine::{Artifact, Input, Job, Recipe};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Answer, Class, Features, Metrics, Prediction, Predictions, Problem, Role, Split,
    from_versioned_json, to_versioned_json,
};

const CARD: &str = "model.json";

/// The parameters of every stage that fits a model.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Fitting {
    /// The rows to train, validate and test on.
    pub split: Input<Split>,
    /// Whether a split of several problems keeps its models, for `predict`. One problem always does.
    #[serde(default)]
    pub keep_models: bool,
}

/// How the models in a folder of predictions were made. The split that they saw is beside them.
#[derive(Serialize, Deserialize)]
pub struct ModelCard {
    /// Their own stage.
    pub recipe: Recipe,
    /// The features that they read, by the key that brought them.
    pub inputs: IndexMap<String, Vec<Recipe>>,
}

impl ModelCard {
    /// Fails where the stage fitted no model, or kept none.
    pub fn open(folder: &Path) -> Result<Self> {
        ensure!(
            folder.join(CARD).exists(),
            "`model` holds none: name a `net.*` or `learn.*` stage (an ensemble's members one by \
             one), with `keep_models = true` if its split has several problems"
        );
        from_versioned_json(&fs_err::read_to_string(folder.join(CARD))?)
    }
}

/// Where one problem's model comes from.
pub enum Origin {
    /// From this file.
    Stored(PathBuf),
    /// From training, and then it goes into this file if it is kept.
    Fitted(Option<PathBuf>),
}

/// The problems that one node has to answer.
pub struct Assignment<'a> {
    /// A stage that trains on validation rows moves them first.
    pub split: Split,
    /// What the models choose among.
    pub classes: IndexSet<Class>,
    /// Each row's position among those. It means nothing for a row that no model learns from.
    pub labels: Vec<usize>,
    job: &'a Job<'a>,
    keep: bool,
    card: ModelCard,
}

impl<'a> Assignment<'a> {
    /// Opens the split.
    pub fn new(fitting: &Fitting, job: &'a Job) -> Result<Self> {
        let split = fitting.split.open()?;
        let classes = match job.reused() {
            Some(model) => Split::open(model)?.classes(),
            None => split.classes(),
        };
        let labels = split.samples.iter().map(|s| classes.get_index_of(&s.class).unwrap_or(0));
        Ok(Self {
            labels: labels.collect(),
            classes,
            job,
            keep: job.reused().is_none() && (fitting.keep_models || split.problems.len() == 1),
            card: ModelCard { recipe: job.recipe().clone(), inputs: IndexMap::new() },
            split,
        })
    }

    /// Opens the features that the parameter `key` brings.
    pub fn features(&mut self, key: &str, input: &Input<Features>) -> Result<Features> {
        let features = input.open()?;
        features.samples.ensure_same(&self.split.samples, [key, "split"])?;
        self.card.inputs.entry(key.to_owned()).or_default().push(features.recipe.clone());
        Ok(features)
    }

    /// Writes the job's output and returns its findings. `solve` answers a problem's validation rows and then its test rows,
    /// and may add to the findings.
    pub fn answer(
        &self,
        mut solve: impl FnMut(usize, &Problem, Origin, &mut Metrics) -> Result<Vec<Answer<'static>>>,
    ) -> Result<Metrics> {
        let Self { split, job, .. } = self;
        let mut findings = Metrics::new(split.samples.synthetic);
        let predictions = split.problems.iter().enumerate().flat_map(|(position, problem)| {
            let file = |folder: &Path| folder.join(format!("model-{position}.safetensors"));
            let origin = match job.reused() {
                Some(model) => Origin::Stored(file(model)),
                None => Origin::Fitted(self.keep.then(|| file(job.out()))),
            };
            let mut found = Metrics::new(findings.synthetic);
            let answers = match solve(position, problem, origin, &mut found) {
                Ok(answers) => answers,
                Err(error) => return vec![Err(error)],
            };
            findings.absorb(found, ("problem", position));
            let validation = problem.validation.iter().map(|&row| (row, Role::Validation));
            let rows = validation.chain(problem.test.iter().map(|&row| (row, Role::Test)));
            let predictions = rows.zip(answers).map(|((row, role), answer)| {
                let sample = &split.samples[row as usize];
                Ok(Prediction { sample, problem: position as u32, role, answer })
            });
            predictions.collect()
        });
        Predictions::write(job, split.samples.synthetic, self.classes.clone(), predictions)?;
        findings.write(job)?;
        if self.keep {
            split.write(job.out())?;
            fs_err::write(job.out().join(CARD), to_versioned_json(&self.card)?)?;
        }
        Ok(findings)
    }
}
