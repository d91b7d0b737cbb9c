//! Var-CNN: a ResNet-18 of dilated causal convolutions, joined with metadata.

use anyhow::Result;
use pipe_neural::{Training, VarCnn};
use tch::Tensor;

use super::{Network, Trainable};
use crate::inputs::Edge;
use crate::layers::{Conv, Dense, Logits, Padding, Pass, Style, Window};
use crate::parameters::{Group, Init, Layout};
use crate::train::{Recipe, Rule};

const STEM: Window = Window { kernel: 7, stride: 2, dilation: 1, padding: Padding::Each(3) };
const POOL: Window = Window { kernel: 3, stride: 2, dilation: 1, padding: Padding::Same };
const STYLE: Style = Style { init: Init::HeNormal, bias: false, epsilon: 1e-5 };
const METADATA_UNITS: i64 = 32;

struct Block {
    first: Conv,
    second: Conv,
    projection: Option<Conv>,
}

impl Block {
    /// A stage's first block has dilations 1 and 2, and projects. Its second has 4 and 8.
    fn new(layout: &mut Layout, name: &str, [inputs, outputs]: [i64; 2], dilation: i64) -> Self {
        let stride = outputs / inputs;
        let mut conv = |part: &str, inputs, kernel, stride, dilation| {
            let window = Window { kernel, stride, dilation, padding: Padding::Causal };
            Conv::new(layout, &format!("{name}.{part}"), [inputs, outputs], window, STYLE)
        };
        Self {
            first: conv("first", inputs, 3, stride, dilation),
            second: conv("second", outputs, 3, 1, 2 * dilation),
            projection: (dilation == 1).then(|| conv("projection", inputs, 1, stride, 1)),
        }
    }

    fn apply(&self, pass: &Pass, x: Tensor) -> Tensor {
        let mut y = self.second.apply(pass, &self.first.apply(pass, &x).relu_());
        y += self.projection.as_ref().map_or(x.shallow_clone(), |p| p.apply(pass, &x));
        y.relu_()
    }
}

struct Trunk {
    stem: Conv,
    blocks: Vec<Block>,
}

impl Trunk {
    fn new(layout: &mut Layout, name: &str, width: i64) -> Self {
        let style = Style { init: Init::GlorotUniform, ..STYLE };
        let stem = Conv::new(layout, &format!("{name}.stem"), [1, width], STEM, style);
        let (mut blocks, mut inputs) = (Vec::new(), width);
        for outputs in [1, 2, 4, 8].map(|times| times * width) {
            for dilation in [1, 4] {
                let name = format!("{name}.blocks.{}", blocks.len());
                blocks.push(Block::new(layout, &name, [inputs, outputs], dilation));
                inputs = outputs;
            }
        }
        Self { stem, blocks }
    }

    fn apply(&self, pass: &Pass, sequence: &Tensor) -> Tensor {
        // ReLU commutes with the maximum, and after it has half as much to do.
        let x = POOL.max_pool(&self.stem.apply_to_input(pass, sequence)).relu_();
        let x = self.blocks.iter().fold(x, |x, block| block.apply(pass, x));
        x.permute([0, 2, 3, 1]).mean_dim([1, 2].as_slice(), false, None)
    }
}

pub struct Model {
    trunk: Trunk,
    /// The metadata's own layer, and the one that joins it with the trunk.
    head: Option<(Dense, Dense)>,
    logits: Logits,
}

impl Network for Model {
    fn forward(&self, pass: &Pass, inputs: &[Tensor]) -> Tensor {
        let mut x = self.trunk.apply(pass, &inputs[0]);
        if let Some((metadata, hidden)) = &self.head {
            x = hidden.apply(pass, &Tensor::cat(&[x, metadata.apply(pass, &inputs[1])], 1));
        }
        self.logits.apply(pass, &x)
    }
}

impl Trainable for VarCnn {
    type Network = Model;

    fn training(&self) -> &Training {
        &self.training
    }

    fn recipe(&self) -> Recipe {
        Recipe { rule: Rule::Adam, patience: Some(5), reshuffle: false }
    }

    fn edges(&self) -> Vec<Edge<'_>> {
        let metadata = self.metadata.iter().map(|input| Edge::Columns("metadata", input));
        [Edge::Sequence("features", &self.features)].into_iter().chain(metadata).collect()
    }

    fn build(&self, layout: &mut Layout, widths: &[i64], classes: i64) -> Result<Model> {
        let width = self.width as i64;
        let trunk = Trunk::new(layout, "trunk", width);
        let head = widths.get(1).map(|&columns| {
            let joined = [8 * width + METADATA_UNITS, 16 * width];
            (
                Dense::new(layout, "metadata", [columns, METADATA_UNITS], 0.0, Group::Exact),
                Dense::new(layout, "hidden", joined, self.dropout, Group::Cast),
            )
        });
        let logits = Logits::new(layout, if head.is_some() { 16 } else { 8 } * width, classes);
        Ok(Model { trunk, head, logits })
    }
}
