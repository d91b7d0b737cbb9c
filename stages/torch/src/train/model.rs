//! A network together with its data: what training and testing both work on.

use std::path::Path;

use anyhow::Result;
use tch::{Kind, Tensor};

use crate::hardware::Hardware;
use crate::inputs::{Rows, Scale};
use crate::layers::{Mode, Pass};
use crate::networks::Network;
use crate::parameters::{Layout, Weights};

pub struct Model<'a, N> {
    pub network: N,
    pub layout: Layout,
    pub inputs: Vec<(&'a Rows, Scale)>,
    /// Each row's class.
    pub labels: &'a Tensor,
    pub hardware: Hardware,
}

impl<N: Network> Model<'_, N> {
    pub fn logits(&self, pass: &Pass, rows: &Tensor) -> Tensor {
        let inputs: Vec<_> =
            self.inputs.iter().map(|(all, scale)| all.batch(rows, scale)).collect();
        self.network.forward(pass, &inputs)
    }

    /// `[rows, classes]`, for at least one row.
    pub fn probabilities(&self, weights: &Weights, rows: &Tensor) -> Tensor {
        let pass = Pass::new(&self.layout, weights, self.hardware.kind, Mode::Test);
        // A CPU is fastest while the activations fit its cache, and a GPU when it has much to do.
        let batches = rows.split(if rows.device().is_cuda() { 512 } else { 16 }, 0);
        let logits: Vec<_> = batches.iter().map(|rows| self.logits(&pass, rows)).collect();
        Tensor::cat(&logits, 0).softmax(1, Kind::Float)
    }

    pub fn accuracy(&self, weights: &Weights, rows: &Tensor) -> f64 {
        let answers = self.probabilities(weights, rows).argmax(1, false);
        let right = answers.eq_tensor(&self.labels.index_select(0, rows));
        right.mean(Kind::Double).double_value(&[])
    }

    pub fn save(&self, weights: &Weights, path: &Path) -> Result<()> {
        let named = self.layout.named(weights).into_iter().map(|(name, t)| (name.to_owned(), t));
        let scales = self.inputs.iter().flat_map(|(rows, scale)| rows.named(scale));
        let all: Vec<_> = named.chain(scales).map(|(name, t)| (name, t.contiguous())).collect();
        Ok(Tensor::write_safetensors(&all, path)?)
    }
}
