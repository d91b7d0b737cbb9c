//! Var-CNN: a ResNet-18 of dilated causal convolutions, joined with metadata.

use anyhow::{Result, ensure};
use itertools::iproduct;
use pipe_neural::{Convolutions, Training, VarCnn};
use tch::Tensor;

use super::{Network, Trainable};
use crate::inputs::Edge;
use crate::layers::{Conv, Dense, Logits, Style};
use crate::parameters::{Group, Init, Layout};
use crate::pass::Pass;
use crate::train::{Pace, Recipe, Rule};
use crate::trunk::{End, Source, Step, Trunk};
use crate::window::{Padding, Window};

const STEM: Window = Window { stride: 2, ..Window::of(7, Padding::Each(3)) };
const POOL: Window = Window { stride: 2, ..Window::of(3, Padding::Same) };
const STYLE: Style = Style { init: Init::HeNormal, bias: false, epsilon: 1e-5 };
const METADATA_UNITS: i64 = 32;

/// A stage's first block has dilations 1 and 2, and projects. Its second has 4 and 8.
fn add_block(
    trunk: &mut Trunk,
    layout: &mut Layout,
    name: &str,
    outputs: i64,
    dilation: i64,
    convolutions: Convolutions,
) {
    let (before, inputs) = (trunk.steps.len() - 1, trunk.channels() as i64);
    let mut conv = |part: &str, inputs, kernel, dilation| {
        let stride = outputs / inputs;
        let window = match convolutions {
            Convolutions::DilatedCausal => {
                Window { stride, dilation, ..Window::of(kernel, Padding::Causal) }
            }
            Convolutions::Plain => Window { stride, ..Window::of(kernel, Padding::Same) },
        };
        Conv::new(layout, &format!("{name}.{part}"), [inputs, outputs], window, STYLE)
    };
    trunk.steps.push(Step::of(trunk.last(), conv("first", inputs, 3, dilation)));
    let mut sum = Step::of(trunk.last(), conv("second", outputs, 3, 2 * dilation));
    match dilation {
        1 => sum.convs.push((Source::Step(before), conv("projection", inputs, 1, 1))),
        _ => sum.shortcut = Some(before),
    }
    trunk.steps.push(sum);
}

fn resnet(layout: &mut Layout, name: &str, stage: &VarCnn) -> Trunk {
    let (mut trunk, width) = (Trunk::new(End::Mean), stage.width as i64);
    let style = Style { init: Init::GlorotUniform, ..STYLE };
    let stem = Conv::new(layout, &format!("{name}.stem"), [1, width], STEM, style);
    trunk.steps.push(Step { pool: Some(POOL), ..Step::of(Source::Input, stem) });
    for (block, (times, dilation)) in iproduct!([1, 2, 4, 8], [1, 4]).enumerate() {
        let name = format!("{name}.blocks.{block}");
        add_block(&mut trunk, layout, &name, times * width, dilation, stage.convolutions);
    }
    trunk
}

pub struct Model {
    sequences: usize,
    /// One for each sequence, or one for all.
    trunks: Vec<Trunk>,
    metadata: Option<Dense>,
    /// Joins the inputs, where there are several.
    hidden: Option<Dense>,
    logits: Logits,
}

impl Network for Model {
    fn forward(&self, pass: &Pass, inputs: &[Tensor]) -> Tensor {
        let (sequences, metadata) = inputs.split_at(self.sequences);
        let mut parts = match &self.trunks[..] {
            // As one batch, so that training normalises with the statistics that testing will have.
            [shared] => {
                shared.apply(pass, &Tensor::cat(sequences, 0)).chunk(self.sequences as i64, 0)
            }
            own => own.iter().zip(sequences).map(|(trunk, x)| trunk.apply(pass, x)).collect(),
        };
        parts.extend(self.metadata.iter().zip(metadata).map(|(dense, x)| dense.apply(pass, x)));
        let x = self.hidden.iter().fold(Tensor::cat(&parts, 1), |x, dense| dense.apply(pass, &x));
        self.logits.apply(pass, &x)
    }

    fn activations_per_cell(&self) -> f64 {
        self.trunks[0].activations_per_cell()
    }
}

impl Trainable for VarCnn {
    type Network = Model;

    fn training(&self) -> &Training {
        &self.training
    }

    fn recipe(&self) -> Recipe {
        Recipe {
            augmentation: Some(self.augmentation),
            ..Recipe::of(Rule::Adam, Pace::plateau(self.plateau))
        }
    }

    fn edges(&self) -> Vec<Edge<'_>> {
        let sequences = self.features.iter().map(|input| Edge::Sequence("features", input));
        sequences
            .chain(self.metadata.iter().map(|input| Edge::Columns("metadata", input)))
            .collect()
    }

    fn build(&self, layout: &mut Layout, widths: &[i64], classes: i64) -> Result<Model> {
        let (width, sequences) = (self.width as i64, self.features.len());
        ensure!(
            !self.share_weights || widths[..sequences].iter().all(|&length| length == widths[0]),
            "`share_weights` needs sequences of one length"
        );
        let trunks = 0..if self.share_weights { 1 } else { sequences };
        let trunks = trunks.map(|n| resnet(layout, &format!("trunks.{n}"), self)).collect();
        let mut units = 8 * width * sequences as i64;
        let metadata = widths.get(sequences).map(|&columns| {
            units += METADATA_UNITS;
            Dense::new(layout, "metadata", [columns, METADATA_UNITS], 0.0, Group::Exact)
        });
        let hidden = (widths.len() > 1).then(|| {
            let joined = std::mem::replace(&mut units, 16 * width);
            Dense::new(layout, "hidden", [joined, units], self.dropout, Group::Cast)
        });
        let logits = Logits::new(layout, units, classes);
        Ok(Model { sequences, trunks, metadata, hidden, logits })
    }
}
