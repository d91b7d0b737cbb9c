//! `start_from`, which begins a training from the weights of another node's model, its *parent*.
//!
//! A model that starts from a parent knows all that the parent has seen. So the parent must not
//! have trained or validated on any of this node's test rows, and what it has seen goes into this
//! node's model card, where `predict` and any later `start_from` find it.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexSet;
use itertools::Itertools;
use pipe_data::{
    Class, ModelCard, Name, Predictions, Pretraining, Problem, Samples, Split, TrainingTask,
};
use pipe_engine::{Artifact, Input, Recipe};
use pipe_neural::NetworkStage;
use tch::Tensor;

use super::backend::WeightShapes;
use super::saved::{SavedModel, overwrite};

/// The models that a node's problems start from.
pub struct Parent {
    folder: PathBuf,
    /// For each of this node's problems, the position of the parent's problem that it starts from.
    positions: Vec<usize>,
    classes: IndexSet<Class>,
}

impl Parent {
    /// Checks that the node of this `recipe` may start from the models at `edge`, and tells `task`
    /// that it does. The task checks the features when it opens them, which must come afterwards.
    pub fn open<N: NetworkStage>(
        edge: &Input<Predictions>,
        recipe: &Recipe,
        task: &mut TrainingTask,
    ) -> Result<Self> {
        let card = ModelCard::open(edge.folder())?;
        ensure_same_architecture(&card.recipe, recipe, N::ARCHITECTURE)?;
        let split = Split::open(edge.folder())?;
        let positions = pair_problems(&split, &task.split)?;

        let mut pretraining = Vec::new();
        for (problem, &position) in task.split.problems.iter().zip(&positions) {
            // The parent has seen its own rows, and all that its own parents had.
            let mut seen = card.pretraining.get(position).cloned().unwrap_or_default();
            let of_parent = &split.problems[position];
            seen.trained.extend(contents(&split.samples, &of_parent.train));
            seen.validated.extend(contents(&split.samples, &of_parent.validation));
            ensure_unseen(&seen, &task.split.samples, problem)?;
            pretraining.push(seen);
        }
        task.start_from(&card, pretraining);
        task.split.samples.synthetic |= split.samples.synthetic;
        Ok(Self { folder: edge.folder().to_owned(), positions, classes: split.classes() })
    }

    /// The saved model that this node's problem at `position` starts from.
    pub fn model(&self, position: usize) -> Result<SavedModel> {
        SavedModel::read(&ModelCard::model_file(&self.folder, self.positions[position]))
    }

    /// Where the parent has each of `classes`, if it has these very classes in any order.
    pub fn positions_of(&self, classes: &IndexSet<Class>) -> Option<Vec<i64>> {
        if classes.len() != self.classes.len() {
            return None;
        }
        classes.iter().map(|class| Some(self.classes.get_index_of(class)? as i64)).collect()
    }
}

/// Fails unless two stages are of one kind, and agree in the parameters that are named in `keys`.
fn ensure_same_architecture(parent: &Recipe, child: &Recipe, keys: &[&str]) -> Result<()> {
    ensure!(
        parent.kind == child.kind,
        "its model is a {}, and this stage is a {}",
        parent.kind,
        child.kind
    );
    for &key in keys {
        // A parameter that the parent's release lacked cannot be compared.
        if let (Some(theirs), Some(ours)) = (parent.params.get(key), child.params.get(key)) {
            ensure!(
                theirs == ours,
                "its model has {key} = {theirs}, and this stage {key} = {ours}"
            );
        }
    }
    Ok(())
}

/// For each problem of `child`, the position of the problem of `parent` that it starts from. A
/// parent's only model serves every problem. Several are paired in order, as fold with fold.
fn pair_problems(parent: &Split, child: &Split) -> Result<Vec<usize>> {
    let (models, problems) = (parent.problems.len(), child.problems.len());
    if models == 1 {
        return Ok(vec![0; problems]);
    }
    ensure!(
        models == problems,
        "it has {models} models, and must have a single one or as many as `split` has problems, \
         which is {problems}"
    );
    let users = |split: &Split| {
        split.subjects.iter().map(|subject| (subject.problem, subject.user.clone())).collect_vec()
    };
    ensure!(users(parent) == users(child), "its models are of other users than `split` has");
    Ok((0..problems).collect())
}

/// The content hashes of the sources of `rows`. A defense or a new name keeps those.
fn contents(samples: &Samples, rows: &[u32]) -> BTreeSet<Name> {
    rows.iter().flat_map(|&row| samples.source_contents(row as usize)).map(Name::from).collect()
}

/// Fails if starting from a model that has `seen` these samples would inflate the problem's scores.
///
/// A data set may hold one trace twice, and a split may put the two on different sides. The split
/// warns of that itself, and a parent that saw the same adds nothing, so those rows pass.
fn ensure_unseen(seen: &Pretraining, samples: &Samples, problem: &Problem) -> Result<()> {
    let trained_here = contents(samples, &problem.train);
    let validated_here = contents(samples, &problem.validation);
    let only_parent_trained =
        |hash: &str| seen.trained.contains(hash) && !trained_here.contains(hash);
    let only_parent_validated = |hash: &str| {
        seen.validated.contains(hash)
            && !trained_here.contains(hash)
            && !validated_here.contains(hash)
    };
    let ensure_none = |rows: &[u32], part: &str, verb: &str, is_known: &dyn Fn(&str) -> bool| {
        let rows = rows.iter().map(|&row| row as usize);
        let known = rows.filter(|&row| samples.source_contents(row).any(is_known)).collect_vec();
        let Some(&example) = known.first() else { return Ok(()) };
        bail!(
            "its model has {verb} on {} of the {part} rows, such as {}; give both stages the same \
             `split`, or data with no sample in common",
            known.len(),
            samples[example].name()
        )
    };
    ensure_none(&problem.test, "test", "trained", &only_parent_trained)?;
    ensure_none(&problem.test, "test", "validated", &only_parent_validated)?;
    // Thresholds and an ensemble's weights are chosen on the validation rows, as if they were new.
    ensure_none(&problem.validation, "validation", "trained", &only_parent_trained)
}

/// Copies a parent's weights into a network's.
pub struct Transfer {
    /// The last layer's tensors by name, each with the dimension that runs over the classes.
    last_layer: HashMap<String, i64>,
    /// Where the parent has each class. Without them, the last layer keeps its initial weights.
    class_positions: Option<Tensor>,
}

impl Transfer {
    /// A transfer into a network with so many classes. `shapes_for` builds it for any number.
    ///
    /// The last layer is whatever changes its shape with the number of classes. Building the
    /// network a second time with one class more shows that, so no network has to declare it.
    pub fn new(
        shapes_for: impl Fn(i64) -> Result<WeightShapes>,
        classes: i64,
        class_positions: Option<Vec<i64>>,
    ) -> Result<Self> {
        let with_one_more = shapes_for(classes + 1)?;
        let mut last_layer = HashMap::new();
        for (name, shape) in shapes_for(classes)? {
            let other = with_one_more.get(&name).context("the layers depend on the classes")?;
            if let Some(dimension) = shape.iter().zip(other).position(|(a, b)| a != b) {
                last_layer.insert(name, dimension as i64);
            }
        }
        let class_positions = class_positions.map(|positions| Tensor::from_slice(&positions));
        Ok(Self { last_layer, class_positions })
    }

    pub fn has_new_last_layer(&self) -> bool {
        self.class_positions.is_none()
    }

    /// Overwrites the initial `weights`, which are views by name, with those of `parent`.
    pub fn apply(&self, parent: &SavedModel, weights: Vec<(&str, Tensor)>) -> Result<()> {
        for (name, view) in weights {
            let saved = parent.tensor(name)?;
            match (self.last_layer.get(name), &self.class_positions) {
                (None, _) => overwrite(name, view, saved)?,
                (Some(&dimension), Some(positions)) => {
                    overwrite(name, view, &saved.f_index_select(dimension, positions)?)?;
                }
                (Some(_), None) => {}
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use pipe_data::Rng;
    use pipe_neural::rf::Rf;
    use rand::SeedableRng;
    use serde_json::json;

    use tch::Device;

    use super::*;
    use crate::inputs::Dimensions;
    use crate::network::Architecture;
    use crate::parameters::{WeightLayout, Weights};
    use crate::train::built_in::weight_shapes;

    /// RF's last layer is a convolution with a batch norm, whose statistics go by class too.
    #[test]
    fn the_last_layer_follows_its_classes_or_is_new() {
        let stage: Rf =
            serde_json::from_value(json!({ "features": "", "split": "", "width": 2 })).unwrap();
        let (inputs, mut layout) = ([Dimensions(vec![2, 60])], WeightLayout::default());
        stage.build(&mut layout, &inputs, 3).unwrap();
        let initial = || layout.init(&mut Rng::seed_from_u64(0), Device::Cpu);
        let Weights { parameters, statistics } = initial();
        let of_parent =
            Weights { parameters: parameters.rand_like(), statistics: statistics.rand_like() };
        let file = tempfile::NamedTempFile::new().unwrap();
        let named = layout.named(&of_parent).into_iter();
        let named = named.map(|(name, view)| (name, view.contiguous())).collect_vec();
        Tensor::write_safetensors(&named, file.path()).unwrap();
        let parent = SavedModel::read(file.path()).unwrap();

        for class_positions in [Some(vec![2, 0, 1]), None] {
            let shapes_for = |classes| weight_shapes(&stage, &inputs, classes);
            let transfer = Transfer::new(shapes_for, 3, class_positions).unwrap();
            let weights = initial();
            transfer.apply(&parent, layout.named(&weights)).unwrap();
            for ((name, ours), (_, fresh)) in
                layout.named(&weights).into_iter().zip(layout.named(&initial()))
            {
                let saved = parent.tensor(name).unwrap();
                let expected = match name.starts_with("sequence.5.") {
                    false => saved.shallow_clone(),
                    true if transfer.has_new_last_layer() => fresh,
                    true => saved.roll(1, 0),
                };
                assert!(ours.equal(&expected), "{name}");
            }
        }
    }
}
