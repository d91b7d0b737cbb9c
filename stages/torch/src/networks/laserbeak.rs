//! Laserbeak's three networks, which read several channels with a value for each cell.
//!
//! DF-multi is Deep Fingerprinting on those channels. The tuned network has five wider stages with
//! GELUs and shortcuts, and the third variant puts attention before each of its later stages.

mod transformer;

use anyhow::{Result, ensure};
use pipe_neural::laserbeak::{Laserbeak, Variant};
use tch::Tensor;

use crate::inputs::{Dimensions, InputSpec};
use crate::layers::{Activation, Conv, DenseBlock, LayerOptions, Linear, LinearInit};
use crate::network::{Architecture, Network};
use crate::optimizer::OptimizerKind;
use crate::parameters::{Init, ParameterGroup, WeightLayout};
use crate::pass::ForwardPass;
use crate::plan::{KeptEpoch, LrSchedule, PaperPlan};
use crate::trunk::{Pool, Readout, Step, Trunk};
use crate::window::{Padding, PaddingSizes, Window};
use transformer::TransformerBlock;

/// The dropout rate after each stage.
const STAGE_DROPOUT: f64 = 0.1;

const DF_CONV_WINDOW: Window = Window::new(8, Padding::Same);
const DF_POOL_WINDOW: Window = Window { stride: 4, ..Window::new(8, Padding::Each(4)) };

const TUNED_CONV_WINDOW: Window = Window::new(7, Padding::Same);
const TUNED_POOL_WINDOW: Window = Window { stride: 4, ..Window::new(7, Padding::Each(3)) };

/// The authors pad both sides with two zeros, and cut the result to the pool's length. One zero
/// less on the right gives that length.
const SHORTCUT_WINDOW: Window =
    Window { stride: 4, ..Window::new(4, Padding::Sizes(PaddingSizes { left: 2, right: 1 })) };

/// The channels that the tuned network's first pair of convolutions makes of each input channel.
const CHANNELS_PER_GROUP: i64 = 18;

/// The channels after each of the tuned network's stages. Each has 1.3 times as many as the last.
const TUNED_CHANNELS: [i64; 5] = [54, 70, 91, 118, 154];

/// Between the two convolutions of a pair there are so many times as many channels as after them.
const EXPANSION: i64 = 3;

struct LaserbeakNetwork {
    /// A trunk for each group of input channels. DF-multi has a single group, and all its
    /// convolutions are in that trunk.
    groups: Vec<Trunk>,
    /// What follows once the groups' outputs are joined.
    stages: Vec<Stage>,
    dense: [DenseBlock; 2],
    logits: Linear,
}

/// Any transformer blocks, and then convolutions.
struct Stage {
    blocks: Vec<TransformerBlock>,
    trunk: Trunk,
}

impl Network for LaserbeakNetwork {
    fn forward(&self, pass: &ForwardPass, inputs: &[Tensor]) -> Tensor {
        let mut outputs = Vec::new();
        for (trunk, channels) in
            self.groups.iter().zip(inputs[0].chunk(self.groups.len() as i64, 1))
        {
            outputs.push(trunk.apply(pass, &channels));
        }
        let mut x = Tensor::cat(&outputs, 2);
        for Stage { blocks, trunk } in &self.stages {
            for block in blocks {
                x = block.apply(pass, &x);
            }
            x = trunk.apply(pass, &x);
        }
        // This flattens channel by channel, as the authors do.
        x = x.transpose(1, 2).flatten(1, 2);
        for block in &self.dense {
            x = block.apply(pass, &x);
        }
        self.logits.apply(pass, &x)
    }

    fn activations_per_cell(&self) -> f64 {
        self.groups[0].activations_per_cell()
    }
}

/// The convolutions of one variant, and what its dense layers are like.
struct Body {
    groups: Vec<Trunk>,
    stages: Vec<Stage>,
    /// The number of values that the convolutions leave of a trace.
    outputs: i64,
    dense_units: i64,
    dense_activation: Activation,
}

fn df_multi(layout: &mut WeightLayout, input: &Dimensions) -> Body {
    let (mut channels, mut length) = (input.channels(), input.length());
    let mut trunk = Trunk::on_features(Readout::Positions);
    for (stage, out_channels) in [32, 64, 128, 256].into_iter().enumerate() {
        let activation = if stage == 0 { Activation::Elu } else { Activation::Relu };
        let mut conv = |part: &str, in_channels| {
            let name = format!("stages.{stage}.{part}");
            Conv::new(
                layout,
                &name,
                in_channels,
                out_channels,
                DF_CONV_WINDOW,
                LayerOptions::PYTORCH,
            )
        };
        trunk.push(Step { activation, ..Step::new(trunk.end(), conv("first", channels)) });
        trunk.push(Step {
            activation,
            pool: Some(Pool::Max(DF_POOL_WINDOW)),
            dropout: STAGE_DROPOUT,
            ..Step::new(trunk.end(), conv("second", out_channels))
        });
        channels = out_channels;
        length = DF_POOL_WINDOW.output_length(length);
    }
    Body {
        groups: vec![trunk],
        stages: Vec::new(),
        outputs: channels * length,
        dense_units: 512,
        dense_activation: Activation::Relu,
    }
}

/// Appends the tuned network's pair of convolutions and their pool. Returns the pool's step.
fn push_pair(
    trunk: &mut Trunk,
    layout: &mut WeightLayout,
    name: &str,
    in_channels: i64,
    out_channels: i64,
) -> usize {
    let mut push = |part: &str, inputs, outputs| {
        let name = format!("{name}.{part}");
        let conv =
            Conv::new(layout, &name, inputs, outputs, TUNED_CONV_WINDOW, LayerOptions::PYTORCH);
        trunk.push(Step { activation: Activation::Gelu, ..Step::new(trunk.end(), conv) })
    };
    push("first", in_channels, EXPANSION * out_channels);
    let second = push("second", EXPANSION * out_channels, out_channels);
    trunk.push(Step::pooling(second, Pool::Max(TUNED_POOL_WINDOW)))
}

/// The tuned network, with so many transformer blocks before each stage but the first.
fn tuned(layout: &mut WeightLayout, input: &Dimensions, blocks_per_stage: usize) -> Body {
    // The authors' first pair is of grouped convolutions, with a group for each input channel. No
    // group reads another, and batch norm keeps channels apart too, so each is a trunk of its own.
    let mut groups = Vec::new();
    for group in 0..input.channels() {
        let mut trunk = Trunk::on_features(Readout::Positions);
        push_pair(&mut trunk, layout, &format!("groups.{group}"), 1, CHANNELS_PER_GROUP);
        groups.push(trunk);
    }
    let ending = |source, conv| Step {
        activation: Activation::Identity,
        dropout: STAGE_DROPOUT,
        ..Step::new(source, conv)
    };
    let (joined, window) = (input.channels() * CHANNELS_PER_GROUP, Window::new(1, Padding::Same));
    let conv =
        Conv::with_bias(layout, "projection", joined, TUNED_CHANNELS[0], window, Init::PyTorch);
    let mut trunk = Trunk::on_activations(Readout::Positions);
    trunk.push(ending(trunk.end(), conv));
    let mut stages = vec![Stage { blocks: Vec::new(), trunk }];

    let mut length = TUNED_POOL_WINDOW.output_length(input.length());
    for (index, pair) in TUNED_CHANNELS.windows(2).enumerate() {
        let (name, inputs, outputs) = (format!("stages.{index}"), pair[0], pair[1]);
        let block =
            |block| TransformerBlock::new(layout, &format!("{name}.blocks.{block}"), inputs);
        let blocks: Vec<_> = (0..blocks_per_stage).map(block).collect();
        // Without attention between them, the stages are one trunk, and nothing is unpacked.
        if !blocks.is_empty() {
            stages.push(Stage { blocks, trunk: Trunk::on_activations(Readout::Positions) });
        }
        let trunk = &mut stages.last_mut().expect("the projection is a stage").trunk;
        let stage_input = trunk.end();
        let pooled = push_pair(trunk, layout, &name, inputs, outputs);
        let name = format!("{name}.shortcut");
        let conv = Conv::with_bias(layout, &name, inputs, outputs, SHORTCUT_WINDOW, Init::PyTorch);
        trunk.push(Step { shortcut: Some(pooled), ..ending(stage_input, conv) });
        length = TUNED_POOL_WINDOW.output_length(length);
    }
    Body {
        groups,
        stages,
        outputs: TUNED_CHANNELS[TUNED_CHANNELS.len() - 1] * length,
        dense_units: 1024,
        dense_activation: Activation::Gelu,
    }
}

impl Architecture for Laserbeak {
    fn inputs(&self) -> Vec<InputSpec<'_>> {
        vec![InputSpec::channels("features", &self.features)]
    }

    fn build(
        &self,
        layout: &mut WeightLayout,
        inputs: &[Dimensions],
        classes: i64,
    ) -> Result<Box<dyn Network>> {
        ensure!(
            inputs[0].channels() > 1,
            "`features` must be several channels, as from features.laserbeak"
        );
        let Body { groups, stages, outputs, dense_units, dense_activation } = match self.variant {
            Variant::DfMulti => df_multi(layout, &inputs[0]),
            Variant::Tuned => tuned(layout, &inputs[0], 0),
            Variant::Attention => tuned(layout, &inputs[0], 2),
        };
        let mut dense_block = |name, inputs, dropout| {
            let (group, options) = (ParameterGroup::MixedPrecision, LayerOptions::PYTORCH);
            let block = DenseBlock::with_options(layout, name, inputs, dense_units, group, options);
            DenseBlock { activation: dense_activation, dropout, ..block }
        };
        let dense =
            [dense_block("dense.0", outputs, 0.7), dense_block("dense.1", dense_units, 0.5)];
        let logits = Linear::logits(layout, dense_units, classes, LinearInit::PyTorch);
        Ok(Box::new(LaserbeakNetwork { groups, stages, dense, logits }))
    }

    fn paper_plan(&self) -> PaperPlan {
        let optimizer = OptimizerKind::AdamW { weight_decay: self.weight_decay };
        PaperPlan {
            label_smoothing: 0.1,
            kept_epoch: KeptEpoch::LowestLoss,
            ..PaperPlan::new(optimizer, LrSchedule::WarmUpAndCosine)
        }
    }
}
