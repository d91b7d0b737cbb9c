//! `predict`: applies a stored model to other data.
//!
//! This stage knows nothing of any model. It makes a split of the new rows that has no training
//! rows, and has the engine run the model's own stage on that split with the stored model.

mod unseen;

use anyhow::{Result, ensure};
use pipe_data::{EMBEDDINGS, Features, ModelCard, Predictions, Split};
use pipe_engine::{
    Artifact, Input, Invalid, Job, Reply, ResourceNeeds, Stage, StageProperties, Threads,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Applies a trained model to other data, such as defended traces or a later crawl. It skips the
/// samples that the model trained on, and tests on all others that it did not validate on. Of an
/// obfuscated log, it tests what `split.decoys` would.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Predict {
    /// The `net.*` or `learn.*` stage whose model is applied.
    model: Input<Predictions>,
    /// The features of the other data, made with the same parameters as those the model trained on.
    features: Vec<Input<Features>>,
    /// The metadata of the other data, for a model that reads metadata.
    metadata: Option<Input<Features>>,
    /// Whether to store the values of a network's last hidden layer for each predicted row. A stage
    /// that needs them, such as `metrics.deep-se`, turns this on. The network is not trained again.
    #[serde(default)]
    #[schemars(extend("x-added" = [false]))]
    embeddings: bool,
}

impl Stage for Predict {
    const KIND: &str = "predict";
    type Output = Predictions;

    fn resolve_defaults(&mut self) -> Result<(), Invalid> {
        Invalid::unless(!self.features.is_empty(), "features", "`features` needs an edge")
    }

    fn properties(&self) -> StageProperties {
        // These are a network's needs. The engine lowers them for a model that needed less.
        let needs = ResourceNeeds { threads: Threads::All, gpus: 1, ..ResourceNeeds::default() };
        StageProperties {
            needs,
            applies_input: true,
            reply: Reply::PassedOn,
            ..StageProperties::of::<Self>()
        }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let model = self.model.folder();
        let mut card = ModelCard::open(model)?;
        if card.recipe.kind.starts_with("net.") {
            card.recipe.params.insert(EMBEDDINGS.flag.to_owned(), self.embeddings.into());
        } else {
            let (need, kind) = (EMBEDDINGS.need, &card.recipe.kind);
            ensure!(!self.embeddings, "`embeddings` are {need}, and `model` is a {kind}");
        }
        let Features { samples, obfuscation, .. } = self.features[0].open()?;
        let mut input_folders = Vec::new();
        for (key, edges) in
            [("features", &self.features[..]), ("metadata", self.metadata.as_slice())]
        {
            let mut recipes = Vec::new();
            for edge in edges {
                let features = edge.open()?;
                features.samples.ensure_same(&samples, [key, "features"])?;
                recipes.push(features.recipe);
            }
            card.ensure_made_alike(key, &recipes)?;
            input_folders.push((key, edges.iter().map(Input::folder).collect()));
        }

        let split = unseen::split(&Split::open(model)?, &card.pretraining, samples, obfuscation)?;
        job.stat("test", split.problems[0].test.len());
        let split_folder = tempfile::tempdir_in(job.out())?;
        split.write(split_folder.path())?;
        input_folders.push(("split", vec![split_folder.path()]));
        job.reuse(model, &card.recipe, &input_folders)
    }
}
