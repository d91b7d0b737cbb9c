//! A network for tests that mixes trunks with LibTorch's own layers in every order. One trunk reads
//! two sequences, self-attention joins their positions, and a second trunk reads the result.

use tch::Tensor;

use crate::attention::{join_heads, split_heads};
use crate::layers::{Conv, LayerOptions, Linear, LinearInit};
use crate::network::Network;
use crate::parameters::{ParameterGroup, WeightLayout};
use crate::pass::ForwardPass;
use crate::trunk::{Branch, Pool, Readout, Source, Step, Trunk};
use crate::window::{Padding, Window};

const CHANNELS: i64 = 8;
const HEADS: i64 = 2;

pub struct TwinNetwork {
    shared: Trunk,
    /// Gives attention's queries, keys and values.
    projection: Linear,
    joined: Trunk,
    logits: Linear,
}

impl TwinNetwork {
    pub fn new(layout: &mut WeightLayout, classes: i64) -> Self {
        let mut conv = |name, in_channels, kernel| {
            let window = Window::new(kernel, Padding::Same);
            Conv::new(layout, name, in_channels, CHANNELS, window, LayerOptions::KERAS)
        };
        let mut shared = Trunk::on_features(Readout::Positions);
        let pool = Some(Pool::Max(Window { stride: 2, ..Window::new(3, Padding::Same) }));
        shared.push(Step { pool, ..Step::new(shared.end(), conv("first", 1, 5)) });
        // This convolution is used twice within the trunk, too.
        let repeated = conv("repeated", CHANNELS, 3);
        shared.push(Step::new(shared.end(), repeated));
        shared.push(Step::new(shared.end(), repeated));

        // Two branches read this trunk's input, so its gradient has two terms.
        let mut step = Step::new(Source::Activations, conv("wide", CHANNELS, 3));
        let conv = conv("narrow", CHANNELS, 1);
        step.branches.push(Branch { source: Source::Activations, conv });
        let mut joined = Trunk::on_activations(Readout::Mean);
        joined.push(step);

        let group = ParameterGroup::MixedPrecision;
        let projection =
            Linear::new(layout, "projection", CHANNELS, 3 * CHANNELS, group, LinearInit::Keras);
        Self {
            shared,
            projection,
            joined,
            logits: Linear::logits(layout, CHANNELS, classes, LinearInit::Keras),
        }
    }
}

impl Network for TwinNetwork {
    fn forward(&self, pass: &ForwardPass, inputs: &[Tensor]) -> Tensor {
        let halves = [self.shared.apply(pass, &inputs[0]), self.shared.apply(pass, &inputs[1])];
        let x = Tensor::cat(&halves, 1);

        let parts = self.projection.apply(pass, &x).chunk(3, 2);
        let [queries, keys, values] = [0, 1, 2].map(|n| split_heads(&parts[n], HEADS));
        let (mask, dropout, is_causal, scale, is_grouped) =
            (None::<Tensor>, 0.0, false, None, false);
        let attended = Tensor::scaled_dot_product_attention(
            &queries, &keys, &values, mask, dropout, is_causal, scale, is_grouped,
        );
        let x = x + join_heads(&attended);
        self.logits.apply(pass, &self.joined.apply(pass, &x))
    }
}
