//! Dense layers alone.

use anyhow::Result;
use pipe_neural::{Mlp, Training};
use tch::Tensor;

use super::{Network, Trainable};
use crate::inputs::Edge;
use crate::layers::{Dense, Logits};
use crate::parameters::{Group, Layout};
use crate::pass::Pass;
use crate::train::{Pace, Recipe, Rule};

pub struct Model {
    dense: Vec<Dense>,
    logits: Logits,
}

impl Network for Model {
    fn forward(&self, pass: &Pass, inputs: &[Tensor]) -> Tensor {
        let x = self.dense.iter().fold(inputs[0].shallow_clone(), |x, dense| dense.apply(pass, &x));
        self.logits.apply(pass, &x)
    }
}

impl Trainable for Mlp {
    type Network = Model;

    fn training(&self) -> &Training {
        &self.training
    }

    fn recipe(&self) -> Recipe {
        Recipe::of(Rule::Adam, Pace::plateau(self.plateau))
    }

    fn edges(&self) -> Vec<Edge<'_>> {
        vec![Edge::Columns("features", &self.features)]
    }

    fn build(&self, layout: &mut Layout, widths: &[i64], classes: i64) -> Result<Model> {
        let (mut dense, mut inputs) = (Vec::new(), widths[0]);
        for (position, &units) in self.hidden.iter().enumerate() {
            let group = if position == 0 { Group::Exact } else { Group::Cast };
            let name = format!("dense.{position}");
            dense.push(Dense::new(layout, &name, [inputs, units as i64], self.dropout, group));
            inputs = units as i64;
        }
        Ok(Model { dense, logits: Logits::new(layout, inputs, classes) })
    }
}
