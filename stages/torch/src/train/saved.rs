//! A model's file: its weights and the standardisation of its inputs, as named safetensors.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tch::Tensor;

use super::backend::Backend;
use crate::inputs::{InputRows, Standardisation};

/// The name in the file of the `mean` or the `deviation` of an input.
fn standardisation_name(input: &InputRows, part: &str) -> String {
    format!("scale.{}.{part}", input.key)
}

/// Writes `weights` and the backend's present standardisation to a file.
pub fn save<B: Backend>(backend: &B, weights: &B::Weights, path: &Path) -> Result<()> {
    let mut tensors = Vec::new();
    for (name, view) in backend.named(weights) {
        tensors.push((name.to_owned(), view.contiguous()));
    }
    for input in backend.inputs() {
        if let Some(Standardisation { mean, deviation }) = &input.standardisation {
            tensors.push((standardisation_name(input, "mean"), mean.shallow_clone()));
            tensors.push((standardisation_name(input, "deviation"), deviation.shallow_clone()));
        }
    }
    Ok(Tensor::write_safetensors(&tensors, path)?)
}

/// Gives `backend` the standardisation in a file, and returns the file's weights.
pub fn restore<B: Backend>(backend: &mut B, path: &Path) -> Result<B::Weights> {
    let saved = SavedModel::read(path)?;
    saved.restore_standardisation(backend.inputs_mut())?;
    let weights = backend.blank_weights()?;
    for (name, view) in backend.named(&weights) {
        overwrite(name, view, saved.tensor(name)?)?;
    }
    Ok(weights)
}

/// Copies a saved tensor into the `view` of the weight that is called `name`.
pub fn overwrite(name: &str, mut view: Tensor, saved: &Tensor) -> Result<()> {
    let (needed, found) = (view.size(), saved.size());
    ensure!(needed == found, "the model's {name} is {found:?}, and this network's is {needed:?}");
    Ok(view.f_copy_(saved)?)
}

/// The tensors of a model's file.
pub struct SavedModel(HashMap<String, Tensor>);

impl SavedModel {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self(Tensor::read_safetensors(path)?.into_iter().collect()))
    }

    pub fn tensor(&self, name: &str) -> Result<&Tensor> {
        self.0.get(name).with_context(|| format!("the model lacks {name}"))
    }

    /// Has `inputs` standardised as the saved model's were.
    pub fn restore_standardisation(&self, inputs: &mut [InputRows]) -> Result<()> {
        for input in inputs.iter_mut().filter(|input| input.is_standardised()) {
            let device = input.device;
            let mean = self.tensor(&standardisation_name(input, "mean"))?.to(device);
            let deviation = self.tensor(&standardisation_name(input, "deviation"))?.to(device);
            input.standardisation = Some(Standardisation { mean, deviation });
        }
        Ok(())
    }
}
