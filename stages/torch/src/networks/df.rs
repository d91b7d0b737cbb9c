//! Deep Fingerprinting: four blocks of two convolutions and a pool, then two dense layers.

use anyhow::{Result, ensure};
use pipe_neural::{Df, Training};
use tch::Tensor;

use super::{Network, Trainable};
use crate::inputs::Edge;
use crate::layers::{Conv, Dense, Logits, Padding, Pass, Style, Window};
use crate::parameters::{Group, Layout};
use crate::train::{Recipe, Rule};

const CONV: Window = Window { kernel: 8, stride: 1, dilation: 1, padding: Padding::Same };

/// The shortest sequence that four unpadded pools leave anything of.
const SHORTEST_UNPADDED: i64 = 596;

pub struct Model {
    blocks: Vec<[Conv; 2]>,
    pool: Window,
    block_dropout: f64,
    dense: [Dense; 2],
    logits: Logits,
}

impl Network for Model {
    fn forward(&self, pass: &Pass, inputs: &[Tensor]) -> Tensor {
        let mut x = inputs[0].shallow_clone();
        for (position, [first, second]) in self.blocks.iter().enumerate() {
            let (mut y, activate): (_, fn(&mut Tensor) -> Tensor) = match position {
                0 => (first.apply_to_input(pass, &x), Tensor::elu_),
                _ => (first.apply(pass, &x), Tensor::relu_),
            };
            // Both activations commute with the maximum, and after it have a quarter as much to do.
            let mut pooled = self.pool.max_pool(&second.apply(pass, &activate(&mut y)));
            x = pass.dropout(&activate(&mut pooled), self.block_dropout);
        }
        // Position by position, as Keras flattens.
        let x = x.permute([0, 2, 3, 1]).flatten(1, -1);
        let x = self.dense.iter().fold(x, |x, dense| dense.apply(pass, &x));
        self.logits.apply(pass, &x)
    }
}

impl Trainable for Df {
    type Network = Model;

    fn training(&self) -> &Training {
        &self.training
    }

    fn recipe(&self) -> Recipe {
        Recipe { rule: Rule::Adamax, plateau: None }
    }

    fn edges(&self) -> Vec<Edge<'_>> {
        vec![Edge::Sequence("features", &self.features)]
    }

    fn build(&self, layout: &mut Layout, widths: &[i64], classes: i64) -> Result<Model> {
        let (width, mut length) = (self.width as i64, widths[0]);
        ensure!(
            self.pad_pools || length >= SHORTEST_UNPADDED,
            "unpadded pools need sequences of at least {SHORTEST_UNPADDED}, and these have {length}"
        );
        let padding = if self.pad_pools { Padding::Same } else { Padding::Each(0) };
        let pool = Window { stride: 4, padding, ..CONV };
        let (mut blocks, mut inputs) = (Vec::new(), 1);
        for outputs in [1, 2, 4, 8].map(|times| times * width) {
            let block = [("first", inputs), ("second", outputs)].map(|(part, inputs)| {
                let name = format!("blocks.{}.{part}", blocks.len());
                Conv::new(layout, &name, [inputs, outputs], CONV, Style::KERAS)
            });
            blocks.push(block);
            (inputs, length) = (outputs, pool.outputs(length));
        }
        let units = 16 * width;
        Ok(Model {
            blocks,
            pool,
            block_dropout: self.block_dropout,
            dense: [
                Dense::new(layout, "dense.0", [inputs * length, units], 0.7, Group::Cast),
                Dense::new(layout, "dense.1", [units, units], 0.5, Group::Cast),
            ],
            logits: Logits::new(layout, units, classes),
        })
    }
}
