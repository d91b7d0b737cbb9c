//! Var-CNN: a ResNet-18 of dilated causal convolutions, joined with metadata.

use anyhow::{Result, ensure};
use pipe_neural::var_cnn::{Convolutions, VarCnn};
use tch::Tensor;

use crate::inputs::{Dimensions, InputSpec};
use crate::layers::{Conv, DenseBlock, LayerOptions, Linear, LinearInit};
use crate::network::{Architecture, Network};
use crate::optimizer::OptimizerKind;
use crate::parameters::{Init, ParameterGroup, WeightLayout};
use crate::pass::ForwardPass;
use crate::plan::{LrSchedule, PaperPlan};
use crate::trunk::{Branch, Pool, Readout, Source, Step, Trunk};
use crate::window::{Padding, Window};

const STEM_WINDOW: Window = Window { stride: 2, ..Window::new(7, Padding::Each(3)) };
const POOL_WINDOW: Window = Window { stride: 2, ..Window::new(3, Padding::Same) };
const CONV_OPTIONS: LayerOptions =
    LayerOptions { init: Init::HeNormal, has_bias: false, epsilon: 1e-5 };
const METADATA_UNITS: i64 = 32;

struct VarCnnNetwork {
    /// The number of inputs that are sequences. The metadata comes after them.
    sequences: usize,
    /// A ResNet for each sequence, or one that they share.
    resnets: Vec<Trunk>,
    metadata: Option<DenseBlock>,
    /// The layer that joins the inputs, where there are several.
    hidden: Option<DenseBlock>,
    logits: Linear,
}

impl Network for VarCnnNetwork {
    fn forward(&self, pass: &ForwardPass, inputs: &[Tensor]) -> Tensor {
        let sequences = &inputs[..self.sequences];
        let mut parts = Vec::new();
        if let [shared] = &self.resnets[..] {
            // As one batch, so that training normalises with the statistics that testing will have.
            let all = shared.apply(pass, &Tensor::cat(sequences, 0));
            parts.extend(all.chunk(self.sequences as i64, 0));
        } else {
            parts.extend(self.resnets.iter().zip(sequences).map(|(net, x)| net.apply(pass, x)));
        }
        if let Some(metadata) = &self.metadata {
            parts.push(metadata.apply(pass, &inputs[self.sequences]));
        }
        let mut x = Tensor::cat(&parts, 1);
        if let Some(hidden) = &self.hidden {
            x = hidden.apply(pass, &x);
        }
        self.logits.apply(pass, &x)
    }

    fn activations_per_cell(&self) -> f64 {
        self.resnets[0].activations_per_cell()
    }
}

/// Builds a ResNet-18: a stem, and then four stages of two residual blocks each. Each stage after
/// the first doubles the channels and halves the length.
fn resnet(layout: &mut WeightLayout, name: &str, params: &VarCnn) -> Trunk {
    let width = params.width as i64;
    let options = LayerOptions { init: Init::GlorotUniform, ..CONV_OPTIONS };
    let stem = Conv::new(layout, &format!("{name}.stem"), 1, width, STEM_WINDOW, options);
    let mut trunk = Trunk::on_features(Readout::Mean);
    trunk.push(Step { pool: Some(Pool::Max(POOL_WINDOW)), ..Step::new(Source::Features, stem) });

    for block in 0..8 {
        let (stage, starts_stage) = (block / 2, block % 2 == 0);
        let (in_channels, out_channels) = (trunk.out_channels(), width << stage);
        let block_input = trunk.steps().len() - 1;
        let mut conv = |part: &str, in_channels, kernel, dilation| {
            let stride = out_channels / in_channels;
            let window = match params.convolutions {
                Convolutions::DilatedCausal => {
                    Window { stride, dilation, ..Window::new(kernel, Padding::Causal) }
                }
                Convolutions::Plain => Window { stride, ..Window::new(kernel, Padding::Same) },
            };
            let name = format!("{name}.blocks.{block}.{part}");
            Conv::new(layout, &name, in_channels, out_channels, window, CONV_OPTIONS)
        };
        // The four convolutions of a stage have the dilations 1, 2, 4 and 8.
        let dilation = if starts_stage { 1 } else { 4 };
        trunk.push(Step::new(trunk.end(), conv("first", in_channels, 3, dilation)));
        let mut sum = Step::new(trunk.end(), conv("second", out_channels, 3, 2 * dilation));
        if starts_stage {
            let projection = conv("projection", in_channels, 1, 1);
            sum.branches.push(Branch { source: Source::Step(block_input), conv: projection });
        } else {
            sum.shortcut = Some(block_input);
        }
        trunk.push(sum);
    }
    trunk
}

impl Architecture for VarCnn {
    fn inputs(&self) -> Vec<InputSpec<'_>> {
        let sequences = self.features.iter().map(|edge| InputSpec::sequence("features", edge));
        let metadata = self.metadata.iter().map(|edge| InputSpec::columns("metadata", edge));
        sequences.chain(metadata).collect()
    }

    fn build(
        &self,
        layout: &mut WeightLayout,
        inputs: &[Dimensions],
        classes: i64,
    ) -> Result<Box<dyn Network>> {
        let (width, sequences) = (self.width as i64, self.features.len());
        let have_one_length = inputs[..sequences].iter().all(|sequence| *sequence == inputs[0]);
        ensure!(
            !self.share_weights || have_one_length,
            "`share_weights` needs sequences of one length"
        );
        let resnet_count = if self.share_weights { 1 } else { sequences };
        let resnets = (0..resnet_count).map(|n| resnet(layout, &format!("trunks.{n}"), self));
        let resnets = resnets.collect();

        let mut units = 8 * width * sequences as i64;
        let (mut metadata, mut hidden) = (None, None);
        if let Some(columns) = inputs.get(sequences).map(Dimensions::values) {
            let group = ParameterGroup::FullPrecision;
            metadata =
                Some(DenseBlock::new(layout, "metadata", columns, METADATA_UNITS, 0.0, group));
            units += METADATA_UNITS;
        }
        if inputs.len() > 1 {
            let group = ParameterGroup::MixedPrecision;
            hidden =
                Some(DenseBlock::new(layout, "hidden", units, 16 * width, self.dropout, group));
            units = 16 * width;
        }
        let logits = Linear::logits(layout, units, classes, LinearInit::Keras);
        Ok(Box::new(VarCnnNetwork { sequences, resnets, metadata, hidden, logits }))
    }

    fn paper_plan(&self) -> PaperPlan {
        PaperPlan {
            augmentation: Some(self.augmentation),
            ..PaperPlan::new(OptimizerKind::Adam, LrSchedule::OnPlateau(self.plateau))
        }
    }
}
