//! Robust Fingerprinting: two blocks over an image of two rows, and then four over a sequence.

use anyhow::{Result, ensure};
use pipe_neural::{Rf, Training};
use tch::Tensor;

use super::{Network, Trainable};
use crate::inputs::Edge;
use crate::layers::{Conv, Style};
use crate::parameters::{Init, Layout};
use crate::pass::Pass;
use crate::train::{Pace, Recipe, Rule};
use crate::trunk::{End, Source, Step, Trunk};
use crate::window::{Padding, Window};

const OVER_IMAGE: Window = Window { height: 3, ..Window::of(6, Padding::Each(1)) };
const OVER_SEQUENCE: Window = Window::of(3, Padding::Each(1));

/// The fewest slots that the pools leave anything of.
const FEWEST_SLOTS: i64 = 54;

pub struct Model {
    image: Trunk,
    sequence: Trunk,
}

impl Network for Model {
    fn forward(&self, pass: &Pass, inputs: &[Tensor]) -> Tensor {
        let (traces, pairs) = (inputs[0].size()[0], self.image.channels() as i64 / 2);
        let rows = self.image.apply(pass, &inputs[0].view([traces, 2, -1])).view([traces, 2, -1]);
        // The last pool is over both rows too.
        let x = pass.dropout(&rows.max_dim(1, false).0, 0.1);
        // The authors' reshape lays each pair of channels end to end.
        let x = x.view([traces, -1, pairs, 2]).permute([0, 3, 1, 2]).reshape([traces, -1, pairs]);
        self.sequence.apply(pass, &x)
    }

    fn activations_per_cell(&self) -> f64 {
        self.image.activations_per_cell()
    }
}

/// The authors draw the image's weights by their outputs, and leave the others to PyTorch.
fn conv(layout: &mut Layout, name: &str, [inputs, outputs]: [i64; 2], window: Window) -> Conv {
    let init = match window.height {
        1 => Init::PyTorch,
        _ => Init::Normal { deviation: (2.0 / (18 * outputs) as f64).sqrt() },
    };
    Conv::new(layout, name, [inputs, outputs], window, Style { init, bias: true, epsilon: 1e-5 })
}

impl Trainable for Rf {
    type Network = Model;

    fn training(&self) -> &Training {
        &self.training
    }

    fn recipe(&self) -> Recipe {
        let pace = Pace::Falling(0.2f64.powf(1.0 / 30.0));
        Recipe { weight_decay: self.weight_decay, ..Recipe::of(Rule::Adam, pace) }
    }

    fn edges(&self) -> Vec<Edge<'_>> {
        vec![Edge::Counts("features", &self.features)]
    }

    fn build(&self, layout: &mut Layout, widths: &[i64], classes: i64) -> Result<Model> {
        ensure!(
            widths[0] % 2 == 0 && widths[0] / 2 >= FEWEST_SLOTS,
            "`features` must be two rows of at least {FEWEST_SLOTS} slots, as from features.tam"
        );
        // Each convolution's outputs, and the pool and dropout after it.
        let mut trunk = |name, source, mut inputs, window, end, steps: &[(i64, i64, f64)]| {
            let mut trunk = Trunk::new(end);
            for (position, &(outputs, pool, dropout)) in steps.iter().enumerate() {
                let conv = conv(layout, &format!("{name}.{position}"), [inputs, outputs], window);
                let step = Step::of(if position == 0 { source } else { trunk.last() }, conv);
                let window = Window { stride: pool, ..Window::of(pool, Padding::Each(0)) };
                trunk.steps.push(Step { pool: (pool > 1).then_some(window), dropout, ..step });
                inputs = outputs;
            }
            trunk
        };
        let w = self.width as i64;
        let image = [(w, 1, 0.0), (w, 3, 0.1), (2 * w, 1, 0.0), (2 * w, 2, 0.0)];
        let sequence = [
            (4 * w, 1, 0.0),
            (4 * w, 3, 0.3),
            (8 * w, 1, 0.0),
            (8 * w, 3, 0.3),
            (16 * w, 1, 0.0),
            (classes, 1, 0.0),
        ];
        Ok(Model {
            image: trunk("image", Source::Input, 1, OVER_IMAGE, End::Flatten, &image),
            sequence: trunk(
                "sequence",
                Source::Activations,
                w,
                OVER_SEQUENCE,
                End::Mean,
                &sequence,
            ),
        })
    }
}
