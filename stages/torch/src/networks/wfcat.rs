//! WFCAT. A gate mixes four convolutions over the counts of gaps, three plain convolutions follow,
//! and then six inception layers. The last has a channel for each class, whose mean is the logit.

use anyhow::{Result, ensure};
use pipe_neural::wfcat::Wfcat;
use tch::Tensor;

use crate::inputs::{Dimensions, InputSpec};
use crate::kernel::{GatedKernels, Kernel, MERGED_SIZE, PARALLEL_SIZES};
use crate::layers::{Activation, BatchNorm, Conv, LayerOptions, Norm};
use crate::network::{Architecture, Network};
use crate::optimizer::OptimizerKind;
use crate::parameters::{Init, ParameterGroup, ParameterId, WeightLayout};
use crate::pass::ForwardPass;
use crate::plan::{LrSchedule, PaperPlan};
use crate::trunk::{Pool, Readout, Step, Trunk};
use crate::window::{Padding, Window};

const PLAIN_WINDOW: Window = Window::new(6, Padding::Each(1));
const INCEPTION_WINDOW: Window = Window::new(MERGED_SIZE, Padding::Same);
const POOL: Pool = Pool::Average(Window { stride: 3, ..Window::new(3, Padding::Each(0)) });
const DROPOUT: f64 = 0.1;

/// The gate has one hidden unit for so many channels.
const GATE_REDUCTION: i64 = 16;

/// The fewest slots that the pools leave anything of.
const FEWEST_SLOTS: i64 = 102;

struct WfcatNetwork {
    trunk: Trunk,
}

impl Network for WfcatNetwork {
    fn forward(&self, pass: &ForwardPass, inputs: &[Tensor]) -> Tensor {
        self.trunk.apply(pass, &inputs[0])
    }

    fn activations_per_cell(&self) -> f64 {
        self.trunk.activations_per_cell()
    }
}

/// The authors initialise each convolution by its fan-out.
fn init_by_fan_out(taps: i64, out_channels: i64) -> Init {
    Init::Normal { deviation: (2.0 / (taps * out_channels) as f64).sqrt() }
}

/// Adds the parallel kernels of one layer. `height` is the number of rows that the authors' kernels
/// have, which counts in their fan-out.
fn parallel_kernels(
    layout: &mut WeightLayout,
    name: &str,
    in_channels: i64,
    out_channels: i64,
    height: i64,
) -> [ParameterId; 4] {
    PARALLEL_SIZES.map(|size| {
        let (name, shape) =
            (format!("{name}.kernels.{}", size / 2), [out_channels, size, in_channels]);
        let init = init_by_fan_out(height * size, out_channels);
        // The kernels are merged in 32 bits, and only the result is cast.
        layout.add_parameter(name, &shape, init, ParameterGroup::FullPrecision)
    })
}

/// The first layer. The authors see its input as an image with a row for each direction.
fn gated_layer(layout: &mut WeightLayout, in_channels: i64, out_channels: i64) -> Conv {
    let weights = parallel_kernels(layout, "gated", in_channels, out_channels, 2);
    let mut add = |part: &str, shape: [i64; 2], init| {
        layout.add_parameter(format!("gated.{part}"), &shape, init, ParameterGroup::FullPrecision)
    };
    let (count, hidden) = (weights.len() as i64, (out_channels / GATE_REDUCTION).max(1));
    let small = Init::Normal { deviation: 0.01 };
    let kernel = Kernel::Gated(GatedKernels {
        weights,
        bias: add("bias", [count, out_channels], Init::Constant(0.0)),
        squeeze: add("squeeze.weight", [hidden, out_channels], small),
        excite: add("excite.weight", [count * out_channels, hidden], small),
    });
    let options = LayerOptions { has_bias: false, ..LayerOptions::PYTORCH };
    let norm = Norm::Batch(BatchNorm::new(layout, "gated", out_channels, options));
    Conv { kernel, in_channels, out_channels, window: INCEPTION_WINDOW, norm }
}

fn inception_layer(
    layout: &mut WeightLayout,
    name: &str,
    in_channels: i64,
    out_channels: i64,
) -> Conv {
    let weights = parallel_kernels(layout, name, in_channels, out_channels, 1);
    let norm = BatchNorm::after_mean_of(layout, name, weights.len() as i64, out_channels);
    let (kernel, norm) = (Kernel::Mean(weights), Norm::Batch(norm));
    Conv { kernel, in_channels, out_channels, window: INCEPTION_WINDOW, norm }
}

/// Appends a convolution with its GELU, and if `is_pooled` an average pool with its dropout.
fn push_layer(trunk: &mut Trunk, conv: Conv, is_pooled: bool) {
    let layer = trunk.push(Step { activation: Activation::Gelu, ..Step::new(trunk.end(), conv) });
    if is_pooled {
        trunk.push(Step { dropout: DROPOUT, ..Step::pooling(layer, POOL) });
    }
}

fn build_trunk(
    params: &Wfcat,
    layout: &mut WeightLayout,
    input: &Dimensions,
    classes: i64,
) -> Result<Trunk> {
    ensure!(
        input.channels() > 1 && input.length() >= FEWEST_SLOTS,
        "`features` must be several channels of at least {FEWEST_SLOTS} slots, as from \
         features.wfcat"
    );
    let width = params.width as i64;
    let mut trunk = Trunk::on_features(Readout::Mean);
    push_layer(&mut trunk, gated_layer(layout, input.channels(), width), false);

    // Each layer's channels, and whether a pool follows it.
    let plain_layers = [(width, true), (2 * width, false), (2 * width, true)];
    for (index, (channels, is_pooled)) in plain_layers.into_iter().enumerate() {
        let init = init_by_fan_out(PLAIN_WINDOW.kernel, channels);
        let (name, options) =
            (format!("plain.{index}"), LayerOptions { init, ..LayerOptions::PYTORCH });
        let conv = Conv::new(layout, &name, trunk.out_channels(), channels, PLAIN_WINDOW, options);
        push_layer(&mut trunk, conv, is_pooled);
    }
    let inception_layers = [
        (4 * width, false),
        (4 * width, true),
        (8 * width, false),
        (8 * width, true),
        (16 * width, false),
        (classes, false),
    ];
    for (index, (channels, is_pooled)) in inception_layers.into_iter().enumerate() {
        let name = format!("inception.{index}");
        let conv = inception_layer(layout, &name, trunk.out_channels(), channels);
        push_layer(&mut trunk, conv, is_pooled);
    }
    Ok(trunk)
}

impl Architecture for Wfcat {
    fn inputs(&self) -> Vec<InputSpec<'_>> {
        vec![InputSpec::channels("features", &self.features)]
    }

    fn build(
        &self,
        layout: &mut WeightLayout,
        inputs: &[Dimensions],
        classes: i64,
    ) -> Result<Box<dyn Network>> {
        Ok(Box::new(WfcatNetwork { trunk: build_trunk(self, layout, &inputs[0], classes)? }))
    }

    fn build_for_label_sets(
        &self,
        layout: &mut WeightLayout,
        inputs: &[Dimensions],
        classes: i64,
    ) -> Result<Box<dyn Network>> {
        let mut trunk = build_trunk(self, layout, &inputs[0], classes)?;
        trunk.fit_logits_to_label_sets(layout);
        Ok(Box::new(WfcatNetwork { trunk }))
    }

    fn paper_plan(&self) -> PaperPlan {
        // The rate falls to a fifth over the training, however many epochs that has.
        let epochs = self.training.epochs.unwrap_or(1) as f64;
        let schedule = LrSchedule::Exponential { factor_per_epoch: 0.2f64.powf(1.0 / epochs) };
        PaperPlan {
            weight_decay: self.weight_decay,
            ..PaperPlan::new(OptimizerKind::Adam, schedule)
        }
    }
}
