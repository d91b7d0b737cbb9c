//! What every model's stage does around its learning: it reads a split and features, answers each
//! problem, and leaves what `predict` needs to apply its models again.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use indexmap::{IndexMap, IndexSet};
use itertools::Either;
use pipe_engine::{Artifact, Input, Job, Recipe};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Answer, Class, DECOY, Features, Metrics, Prediction, Predictions, Role, Split,
    from_versioned_json, to_versioned_json,
};

const CARD: &str = "model.json";

/// With more probabilities than this, which fill 128 MiB, a node's answers are compact.
const MOST_PROBABILITIES: usize = 1 << 25;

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

/// The answers for a problem's validation rows and then its test rows, and its model's findings.
pub type Solution = (Vec<Answer<'static>>, Metrics);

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
    is_compact: bool,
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
        let asked = split.problems.iter().map(|own| own.validation.len() + own.test.len());
        Ok(Self {
            labels: split.samples.labels(&classes),
            is_compact: asked.sum::<usize>() * classes.len() > MOST_PROBABILITIES,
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

    /// Where the model of the problem at this position comes from.
    pub fn origin(&self, position: usize) -> Origin {
        let file = |folder: &Path| folder.join(format!("model-{position}.safetensors"));
        match self.job.reused() {
            Some(model) => Origin::Stored(file(model)),
            None => Origin::Fitted(self.keep.then(|| file(self.job.out()))),
        }
    }

    /// An answer as it will be stored.
    pub fn stored(&self, answer: Answer<'static>) -> Answer<'static> {
        if self.is_compact { answer.compact() } else { answer }
    }

    /// The position of a class that has a name.
    pub fn class(&self, name: &str) -> Option<usize> {
        self.classes.get_index_of(&Some(name.into()))
    }

    /// Writes the job's output as the problems are solved, and returns all their findings.
    pub fn answer(&self, solutions: impl Iterator<Item = Result<Solution>>) -> Result<Metrics> {
        let Self { split, job, .. } = self;
        let mut findings = Metrics::new(split.samples.synthetic);
        let solved = split.problems.iter().zip(solutions).enumerate();
        let predictions = solved.flat_map(|(position, (problem, solution))| {
            let (mut answers, found) = match solution {
                Ok(solution) => solution,
                Err(error) => return Either::Left(std::iter::once(Err(error))),
            };
            findings.absorb(found, ("problem", position));
            if let Some((parts, decoy)) = split.parts.zip(self.class(DECOY)) {
                let tested = &mut answers[problem.validation.len()..];
                tested.chunks_mut(parts).for_each(|parts| choose_part(parts, decoy));
            }
            let validation = problem.validation.iter().map(|&row| (row, Role::Validation));
            let rows = validation.chain(problem.test.iter().map(|&row| (row, Role::Test)));
            Either::Right(rows.zip(answers).map(move |((row, role), answer)| {
                let sample = &split.samples[row as usize];
                Ok(Prediction {
                    sample,
                    problem: position as u32,
                    role,
                    answer: self.stored(answer),
                })
            }))
        });
        let about = (self.classes.clone(), split.subjects.clone());
        Predictions::write(job, split.samples.synthetic, about, predictions)?;
        findings.write(job)?;
        if self.keep {
            split.write(job.out())?;
            fs_err::write(job.out().join(CARD), to_versioned_json(&self.card)?)?;
        }
        Ok(findings)
    }
}

/// Of queries that were sent as one, just one is real: that which is likeliest to be anyone's. The
/// first wins a tie, since the obfuscator has shuffled them.
fn choose_part(parts: &mut [Answer], decoy: usize) {
    let claims = parts.iter().enumerate().filter_map(|(place, own)| {
        let class = own.ranking.iter().map(|&class| class as usize).find(|&own| own != decoy)?;
        Some((own.probability(class), place, class)).filter(|claim| claim.0 > 0.0)
    });
    let best = claims.min_by(|a, b| b.0.total_cmp(&a.0));
    parts.fill(Answer::only(decoy));
    if let Some((_, place, class)) = best {
        parts[place] = Answer::only(class);
    }
}
