//! Deep Fingerprinting: four blocks of two convolutions and a pool, then two dense layers.

use anyhow::{Result, ensure};
use pipe_neural::{Df, FirstWeights, Training};
use tch::Tensor;

use super::{Network, Trainable};
use crate::inputs::Edge;
use crate::layers::{Conv, Dense, Logits, Style};
use crate::parameters::{Group, Init, Layout};
use crate::pass::Pass;
use crate::train::{Pace, Recipe, Rule};
use crate::trunk::{Activation, End, Step, Trunk};
use crate::window::{Padding, Window};

const CONV: Window = Window::of(8, Padding::Same);

/// The shortest sequence that four unpadded pools leave anything of.
const SHORTEST_UNPADDED: i64 = 596;

pub struct Model {
    trunk: Trunk,
    dense: [Dense; 2],
    logits: Logits,
}

impl Network for Model {
    fn forward(&self, pass: &Pass, inputs: &[Tensor]) -> Tensor {
        let x = self.trunk.apply(pass, &inputs[0]);
        let x = self.dense.iter().fold(x, |x, dense| dense.apply(pass, &x));
        self.logits.apply(pass, &x)
    }

    fn activations_per_cell(&self) -> f64 {
        self.trunk.activations_per_cell()
    }
}

impl Trainable for Df {
    type Network = Model;

    fn training(&self) -> &Training {
        &self.training
    }

    fn recipe(&self) -> Recipe {
        Recipe {
            augmentation: Some(self.augmentation),
            ..Recipe::of(Rule::Adamax, Pace::Falling(1.0))
        }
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
        let (mut trunk, mut inputs) = (Trunk::new(End::Flatten), 1);
        for (block, outputs) in [1, 2, 4, 8].map(|times| times * width).into_iter().enumerate() {
            let activation = if block == 0 { Activation::Elu } else { Activation::Relu };
            let mut step = |trunk: &Trunk, part: &str, inputs| {
                let conv = Conv::new(
                    layout,
                    &format!("blocks.{block}.{part}"),
                    [inputs, outputs],
                    CONV,
                    Style::KERAS,
                );
                Step { activation, ..Step::of(trunk.last(), conv) }
            };
            trunk.steps.push(step(&trunk, "first", inputs));
            trunk.steps.push(Step {
                pool: Some(pool),
                dropout: self.block_dropout,
                ..step(&trunk, "second", outputs)
            });
            (inputs, length) = (outputs, pool.outputs(length));
        }
        let units = 16 * width;
        let model = Model {
            trunk,
            dense: [
                Dense::new(layout, "dense.0", [inputs * length, units], 0.7, Group::Cast),
                Dense::new(layout, "dense.1", [units, units], 0.5, Group::Cast),
            ],
            logits: Logits::new(layout, units, classes),
        };
        if self.first_weights == FirstWeights::Pytorch {
            layout.draw_by(Init::PyTorch);
        }
        Ok(model)
    }
}
