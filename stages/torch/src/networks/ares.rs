//! ARES, in its version of 2025. Four residual blocks of convolutions shorten the slots to a few
//! dozen positions, and four transformer blocks relate those to each other.

use anyhow::{Result, ensure};
use pipe_neural::ares::Ares;
use tch::Tensor;

use crate::attention::{LayerNorm, join_heads, split_heads};
use crate::inputs::{Dimensions, InputSpec};
use crate::layers::{Conv, LayerOptions, Linear, LinearInit};
use crate::network::{Architecture, Network};
use crate::optimizer::OptimizerKind;
use crate::parameters::{Init, ParameterGroup, ParameterId, WeightLayout};
use crate::pass::ForwardPass;
use crate::plan::{KeptEpoch, LrSchedule, PaperPlan};
use crate::trunk::{Pool, Readout, Step, Trunk};
use crate::window::{Padding, Window};

const CONV_WINDOW: Window = Window::new(7, Padding::Same);
const SHORTCUT_WINDOW: Window = Window::new(1, Padding::Same);
const POOL_WINDOW: Window = Window { stride: 4, ..Window::new(8, Padding::Each(0)) };
const HEADS: i64 = 8;

/// How many of its highest scores each query keeps.
const KEPT_SCORES: i64 = 20;

/// The rate of every dropout, and of drop-path.
const DROPOUT: f64 = 0.1;

/// The fewest slots that the pools leave anything of.
const FEWEST_SLOTS: i64 = 596;

struct AresNetwork {
    trunk: Trunk,
    /// A learned vector for each position, which is added to the trunk's output.
    positions: ParameterId,
    blocks: Vec<TransformerBlock>,
    logits: Linear,
}

impl Network for AresNetwork {
    fn forward(&self, pass: &ForwardPass, inputs: &[Tensor]) -> Tensor {
        // The sum that runs through the blocks keeps 32 bits.
        let mut x = self.trunk.apply(pass, &inputs[0]) + pass.parameter(self.positions);
        for block in &self.blocks {
            x = add_with_drop_path(pass, &x, &block.attend(pass, &x));
            x = add_with_drop_path(pass, &x, &block.feed_forward(pass, &x));
        }
        self.logits.apply(pass, &x.mean_dim(1, false, x.kind()))
    }

    fn activations_per_cell(&self) -> f64 {
        self.trunk.activations_per_cell()
    }
}

/// Adds a residual `branch` to `x`. In training, the whole branch is dropped for some traces.
fn add_with_drop_path(pass: &ForwardPass, x: &Tensor, branch: &Tensor) -> Tensor {
    let for_each_trace = branch.new_ones([x.size()[0], 1, 1], (x.kind(), x.device()));
    x + branch * pass.dropout(&for_each_trace, DROPOUT)
}

struct TransformerBlock {
    attention_norm: LayerNorm,
    /// Gives the queries, the keys and the values, one after the other.
    projection: Linear,
    attention_output: Linear,
    feed_forward_norm: LayerNorm,
    expand: Linear,
    contract: Linear,
}

impl TransformerBlock {
    fn new(layout: &mut WeightLayout, name: &str, channels: i64) -> Self {
        let attention_norm = LayerNorm::new(layout, &format!("{name}.attention_norm"), channels);
        let feed_forward_norm =
            LayerNorm::new(layout, &format!("{name}.feed_forward_norm"), channels);
        let mut linear = |part: &str, inputs, outputs, init| {
            let (name, group) = (format!("{name}.{part}"), ParameterGroup::MixedPrecision);
            Linear::new(layout, &name, inputs, outputs, group, init)
        };
        let small = LinearInit::Normal { deviation: 0.02 };
        Self {
            attention_norm,
            projection: linear("projection", channels, 3 * channels, small),
            attention_output: linear("attention_output", channels, channels, small),
            feed_forward_norm,
            expand: linear("expand", channels, 4 * channels, LinearInit::PyTorch),
            contract: linear("contract", 4 * channels, channels, LinearInit::PyTorch),
        }
    }

    /// Self-attention in which each query sees only the keys with its highest scores.
    fn attend(&self, pass: &ForwardPass, x: &Tensor) -> Tensor {
        let projected = self.projection.apply(pass, &self.attention_norm.apply(pass, x));
        let parts = split_heads(&projected, 3 * HEADS).chunk(3, 1);
        let (queries, keys, values) = (&parts[0], &parts[1], &parts[2]);
        let head_channels = queries.size()[3] as f64;
        let mut scores = queries.matmul(&keys.transpose(2, 3)) / head_channels.sqrt();

        let hidden_count = x.size()[1] - KEPT_SCORES;
        if hidden_count > 0 {
            let (finds_largest, is_sorted) = (false, false);
            let (_, lowest) = scores.detach().topk(hidden_count, 3, finds_largest, is_sorted);
            scores = scores.scatter_value(3, &lowest, f64::NEG_INFINITY);
        }
        let weights = pass.dropout(&scores.softmax(3, scores.kind()), DROPOUT);
        let attended = join_heads(&weights.matmul(values));
        pass.dropout(&self.attention_output.apply(pass, &attended), DROPOUT)
    }

    fn feed_forward(&self, pass: &ForwardPass, x: &Tensor) -> Tensor {
        let hidden = self.expand.apply(pass, &self.feed_forward_norm.apply(pass, x)).gelu("none");
        pass.dropout(&self.contract.apply(pass, &pass.dropout(&hidden, DROPOUT)), DROPOUT)
    }
}

/// Appends a residual block and its pool. The block's two convolutions each have a ReLU, and their
/// sum with the projected input has another.
fn push_residual_block(
    trunk: &mut Trunk,
    layout: &mut WeightLayout,
    name: &str,
    in_channels: i64,
    out_channels: i64,
) {
    let input = trunk.end();
    let mut conv = |part: &str, in_channels| {
        let name = format!("{name}.{part}");
        Conv::new(layout, &name, in_channels, out_channels, CONV_WINDOW, LayerOptions::PYTORCH)
    };
    trunk.push(Step::new(input, conv("first", in_channels)));
    let second = trunk.push(Step::new(trunk.end(), conv("second", out_channels)));
    let (name, init) = (format!("{name}.projection"), Init::Normal { deviation: 0.01 });
    let projection =
        Conv::with_bias(layout, &name, in_channels, out_channels, SHORTCUT_WINDOW, init);
    let sum = trunk.push(Step { shortcut: Some(second), ..Step::new(input, projection) });
    trunk.push(Step { dropout: DROPOUT, ..Step::pooling(sum, Pool::Max(POOL_WINDOW)) });
}

impl Architecture for Ares {
    fn inputs(&self) -> Vec<InputSpec<'_>> {
        vec![InputSpec::channels("features", &self.features)]
    }

    fn build(
        &self,
        layout: &mut WeightLayout,
        inputs: &[Dimensions],
        classes: i64,
    ) -> Result<Box<dyn Network>> {
        let (mut channels, mut length) = (inputs[0].channels(), inputs[0].length());
        ensure!(
            channels > 1 && length >= FEWEST_SLOTS,
            "`features` must be several channels of at least {FEWEST_SLOTS} slots, as from \
             features.ares"
        );
        let mut trunk = Trunk::on_features(Readout::Positions);
        for block in 0..4 {
            let out_channels = (self.width as i64) << block;
            push_residual_block(
                &mut trunk,
                layout,
                &format!("blocks.{block}"),
                channels,
                out_channels,
            );
            channels = out_channels;
            length = POOL_WINDOW.output_length(length);
        }
        let (init, group) = (Init::Normal { deviation: 1.0 }, ParameterGroup::FullPrecision);
        let positions = layout.add_parameter("positions".into(), &[length, channels], init, group);
        let block =
            |index| TransformerBlock::new(layout, &format!("transformer.{index}"), channels);
        let blocks = (0..4).map(block).collect();
        let logits = Linear::logits(layout, channels, classes, LinearInit::PyTorch);
        Ok(Box::new(AresNetwork { trunk, positions, blocks, logits }))
    }

    fn paper_plan(&self) -> PaperPlan {
        let optimizer = OptimizerKind::AdamW { weight_decay: self.weight_decay };
        let schedule = LrSchedule::Steps { factor: 0.74, epochs_per_step: 30 };
        PaperPlan { kept_epoch: KeptEpoch::BestScore, ..PaperPlan::new(optimizer, schedule) }
    }
}
