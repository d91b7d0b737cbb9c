//! `predict`.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use pipe_data::{Features, ModelCard, Predictions, Problem, Samples, Split};
use pipe_engine::{Artifact, Input, Invalid, Job, Needs, Recipe, Stage, Threads, Traits};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Applies a trained model to other data, such as defended traces or a later crawl. It skips the
/// samples that the model trained on, and tests on all others that it did not validate on.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Predict {
    /// A `net.*` or `learn.*` stage.
    model: Input<Predictions>,
    /// The other data's features, made with the same parameters as the model's own.
    features: Vec<Input<Features>>,
    /// Its metadata, for a model that read some.
    metadata: Option<Input<Features>>,
}

impl Stage for Predict {
    const KIND: &str = "predict";
    type Output = Predictions;

    fn settle(&mut self) -> Result<(), Invalid> {
        Invalid::unless(!self.features.is_empty(), "features", "`features` needs an edge")
    }

    /// The model's kind is not known until it exists, and may be a network.
    fn traits(&self) -> Traits {
        let needs = Needs { threads: Threads::All, gpus: 1, ..Needs::default() };
        Traits { needs, ..Traits::of::<Self>() }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let model = self.model.folder();
        let card = ModelCard::open(model)?;
        let samples = self.features[0].open()?.samples;
        let mut inputs = Vec::new();
        for (key, given) in
            [("features", &self.features[..]), ("metadata", self.metadata.as_slice())]
        {
            let own = card.inputs.get(key).map_or(&[][..], Vec::as_slice);
            let (expected, found) = (own.len(), given.len());
            ensure!(expected == found, "`{key}`: the model read {expected}, and is given {found}");
            for (own, given) in own.iter().zip(given) {
                let given = given.open()?;
                given.samples.ensure_same(&samples, [key, "features"])?;
                ensure_alike(key, own, &given.recipe)?;
            }
            inputs.push((key, given.iter().map(Input::folder).collect()));
        }

        let folder = tempfile::tempdir_in(job.out())?;
        unseen(&Split::open(model)?, samples, job)?.write(folder.path())?;
        inputs.push(("split", vec![folder.path()]));
        job.reuse(model, &card.recipe, &inputs)
    }
}

fn ensure_alike(key: &str, own: &Recipe, given: &Recipe) -> Result<()> {
    ensure!(own.kind == given.kind, "`{key}` is {}, but the model read {}", given.kind, own.kind);
    for (name, value) in &given.params {
        match own.params.get(name) {
            Some(own) if own != value => {
                bail!("`{key}` was made with {name} = {value}, but the model's own with {own}")
            }
            _ => {}
        }
    }
    Ok(())
}

/// For each of the models' problems, the `samples` that its model did not train on.
fn unseen(seen: &Split, mut samples: Samples, job: &Job) -> Result<Split> {
    // By the content's hash alone, so that a trace which was only renamed is still known.
    let rows =
        samples.iter().enumerate().map(|(row, sample)| ((sample.content(), &sample.class), row));
    let rows: HashMap<_, Vec<_>> = rows.into_group_map();
    let problems = seen.problems.iter().map(|problem| {
        let mut free = vec![true; samples.len()];
        let mut take = |own: &[u32], by_name: bool| {
            let mut taken = Vec::new();
            for sample in own.iter().map(|&row| &seen.samples[row as usize]) {
                for &row in rows.get(&(sample.content(), &sample.class)).into_iter().flatten() {
                    if (!by_name || samples[row].id == sample.id) && std::mem::take(&mut free[row])
                    {
                        taken.push(row as u32);
                    }
                }
            }
            taken
        };
        let test = take(&problem.test, true);
        let validation = take(&problem.validation, true);
        take(&problem.train, false);
        take(&problem.validation, false);
        let others = (0..samples.len() as u32).filter(|&row| free[row as usize]);
        Problem { train: Vec::new(), validation, test: others.chain(test).sorted().collect() }
    });
    let problems = problems.collect_vec();
    ensure!(problems.iter().all(|p| !p.test.is_empty()), "the model has seen all these samples");
    job.stat("test", problems[0].test.len());

    let known = seen.classes();
    let strange = samples.iter().filter(|s| s.class.is_some() && !known.contains(&s.class)).count();
    // With no class in common it labels the samples, as when queries are found sensitive.
    if 0 < strange && strange < samples.len() {
        job.warn(format!(
            "{strange} samples are of classes that the model never saw, so its answers for them are wrong"
        ));
    }
    samples.synthetic |= seen.samples.synthetic;
    Ok(Split::new(samples, problems))
}
