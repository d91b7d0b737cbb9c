//! Robust Fingerprinting. Four 2-D convolutions read the matrix of counts as an image of two rows,
//! and six 1-D convolutions follow. The last has a channel for each class, whose mean is the logit.

use anyhow::{Result, ensure};
use pipe_neural::rf::Rf;
use tch::Tensor;

use crate::inputs::{Dimensions, InputSpec};
use crate::layers::{Conv, LayerOptions};
use crate::network::{Architecture, Network};
use crate::optimizer::OptimizerKind;
use crate::parameters::{Init, WeightLayout};
use crate::pass::ForwardPass;
use crate::plan::{LrSchedule, PaperPlan};
use crate::trunk::{Pool, Readout, Step, Trunk};
use crate::window::{Padding, Window};

const IMAGE_WINDOW: Window = Window { height: 3, ..Window::new(6, Padding::Each(1)) };
const SEQUENCE_WINDOW: Window = Window::new(3, Padding::Each(1));

/// The fewest slots that the pools leave anything of.
const FEWEST_SLOTS: i64 = 54;

struct RfNetwork {
    image: Trunk,
    sequence: Trunk,
}

impl Network for RfNetwork {
    fn forward(&self, pass: &ForwardPass, inputs: &[Tensor]) -> Tensor {
        let batch = inputs[0].size()[0];
        // The image's last pool is 2 by 2. The trunk has pooled along each row, and this pools the
        // two rows into one.
        let rows = self.image.apply(pass, &inputs[0]).reshape([batch, 2, -1]);
        let (pooled, _) = rows.max_dim(1, false);
        let x = pass.dropout(&pooled, 0.1);
        // The authors' reshape halves the channels, by laying each pair of them end to end.
        let pairs = self.image.out_channels() / 2;
        let x = x.view([batch, -1, pairs, 2]).permute([0, 3, 1, 2]).reshape([batch, -1, pairs]);
        self.sequence.apply(pass, &x)
    }

    fn activations_per_cell(&self) -> f64 {
        self.image.activations_per_cell()
    }
}

/// One convolution of RF, with the max-pool and the dropout after it.
struct Layer {
    out_channels: i64,
    /// The pool's size and stride, or 1 for no pool.
    pool: i64,
    dropout: f64,
}

/// Appends `layers` to a trunk whose input has `channels`.
fn add_layers(
    trunk: &mut Trunk,
    layout: &mut WeightLayout,
    name: &str,
    mut channels: i64,
    window: Window,
    layers: &[Layer],
) {
    for (index, &Layer { out_channels, pool, dropout }) in layers.iter().enumerate() {
        // The authors initialise the 2-D convolutions by their fan-out, and leave the others to
        // PyTorch.
        let fan_out = window.taps() as i64 * out_channels;
        let init = match window.is_over_image() {
            true => Init::Normal { deviation: (2.0 / fan_out as f64).sqrt() },
            false => Init::PyTorch,
        };
        let options = LayerOptions { init, has_bias: true, epsilon: 1e-5 };
        let name = format!("{name}.{index}");
        let conv = Conv::new(layout, &name, channels, out_channels, window, options);
        let pool_window = Window { stride: pool, ..Window::new(pool, Padding::Each(0)) };
        let pool = (pool > 1).then_some(Pool::Max(pool_window));
        trunk.push(Step { pool, dropout, ..Step::new(trunk.end(), conv) });
        channels = out_channels;
    }
}

fn build_network(
    params: &Rf,
    layout: &mut WeightLayout,
    input: &Dimensions,
    classes: i64,
) -> Result<RfNetwork> {
    ensure!(
        input.channels() == 2 && input.length() >= FEWEST_SLOTS,
        "`features` must be two channels of at least {FEWEST_SLOTS} slots, as from features.tam"
    );
    let width = params.width as i64;

    let mut image = Trunk::on_features(Readout::Positions);
    let layers = [
        Layer { out_channels: width, pool: 1, dropout: 0.0 },
        Layer { out_channels: width, pool: 3, dropout: 0.1 },
        Layer { out_channels: 2 * width, pool: 1, dropout: 0.0 },
        Layer { out_channels: 2 * width, pool: 2, dropout: 0.0 },
    ];
    add_layers(&mut image, layout, "image", 1, IMAGE_WINDOW, &layers);

    let mut sequence = Trunk::on_activations(Readout::Mean);
    let layers = [
        Layer { out_channels: 4 * width, pool: 1, dropout: 0.0 },
        Layer { out_channels: 4 * width, pool: 3, dropout: 0.3 },
        Layer { out_channels: 8 * width, pool: 1, dropout: 0.0 },
        Layer { out_channels: 8 * width, pool: 3, dropout: 0.3 },
        Layer { out_channels: 16 * width, pool: 1, dropout: 0.0 },
        Layer { out_channels: classes, pool: 1, dropout: 0.0 },
    ];
    add_layers(&mut sequence, layout, "sequence", width, SEQUENCE_WINDOW, &layers);
    Ok(RfNetwork { image, sequence })
}

impl Architecture for Rf {
    fn inputs(&self) -> Vec<InputSpec<'_>> {
        vec![InputSpec::channels("features", &self.features)]
    }

    fn build(
        &self,
        layout: &mut WeightLayout,
        inputs: &[Dimensions],
        classes: i64,
    ) -> Result<Box<dyn Network>> {
        Ok(Box::new(build_network(self, layout, &inputs[0], classes)?))
    }

    fn build_for_label_sets(
        &self,
        layout: &mut WeightLayout,
        inputs: &[Dimensions],
        classes: i64,
    ) -> Result<Box<dyn Network>> {
        let mut network = build_network(self, layout, &inputs[0], classes)?;
        network.sequence.fit_logits_to_label_sets(layout);
        Ok(Box::new(network))
    }

    fn paper_plan(&self) -> PaperPlan {
        // Over the paper's 30 epochs, the rate falls to a fifth.
        let schedule = LrSchedule::Exponential { factor_per_epoch: 0.2f64.powf(1.0 / 30.0) };
        PaperPlan {
            weight_decay: self.weight_decay,
            ..PaperPlan::new(OptimizerKind::Adam, schedule)
        }
    }
}
