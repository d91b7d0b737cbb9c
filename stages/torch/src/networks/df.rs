//! Deep Fingerprinting: four blocks of two convolutions and a pool, then two dense layers.

use anyhow::{Result, ensure};
use pipe_neural::df::{Df, InitialWeights};
use tch::Tensor;

use crate::inputs::{Dimensions, InputSpec};
use crate::layers::{Activation, Conv, DenseBlock, LayerOptions, Linear, LinearInit};
use crate::network::{Architecture, Network};
use crate::optimizer::OptimizerKind;
use crate::parameters::{Init, ParameterGroup, WeightLayout};
use crate::pass::ForwardPass;
use crate::plan::{LrSchedule, PaperPlan};
use crate::trunk::{Pool, Readout, Step, Trunk};
use crate::window::{Padding, Window};

const CONV_WINDOW: Window = Window::new(8, Padding::Same);

/// The shortest sequence that four unpadded pools leave anything of.
const SHORTEST_UNPADDED: i64 = 596;

struct DfNetwork {
    trunk: Trunk,
    dense: [DenseBlock; 2],
    logits: Linear,
}

impl Network for DfNetwork {
    fn forward(&self, pass: &ForwardPass, inputs: &[Tensor]) -> Tensor {
        // This flattens position by position, as Keras does.
        let mut x = self.trunk.apply(pass, &inputs[0]).flatten(1, -1);
        for block in &self.dense {
            x = block.apply(pass, &x);
        }
        self.logits.apply(pass, &x)
    }

    fn activations_per_cell(&self) -> f64 {
        self.trunk.activations_per_cell()
    }
}

impl Architecture for Df {
    fn inputs(&self) -> Vec<InputSpec<'_>> {
        vec![InputSpec::sequence("features", &self.features)]
    }

    fn build(
        &self,
        layout: &mut WeightLayout,
        inputs: &[Dimensions],
        classes: i64,
    ) -> Result<Box<dyn Network>> {
        let (width, mut length) = (self.width as i64, inputs[0].length());
        ensure!(
            self.pad_pools || length >= SHORTEST_UNPADDED,
            "unpadded pools need sequences of at least {SHORTEST_UNPADDED}, and these have {length}"
        );
        let pool_padding = if self.pad_pools { Padding::Same } else { Padding::Each(0) };
        let pool = Window { stride: 4, ..Window::new(8, pool_padding) };

        let mut trunk = Trunk::on_features(Readout::Positions);
        let mut channels = 1;
        for block in 0..4 {
            let out_channels = width << block;
            let activation = if block == 0 { Activation::Elu } else { Activation::Relu };
            let mut conv = |part: &str, in_channels| {
                let name = format!("blocks.{block}.{part}");
                Conv::new(
                    layout,
                    &name,
                    in_channels,
                    out_channels,
                    CONV_WINDOW,
                    LayerOptions::KERAS,
                )
            };
            trunk.push(Step { activation, ..Step::new(trunk.end(), conv("first", channels)) });
            trunk.push(Step {
                activation,
                pool: Some(Pool::Max(pool)),
                dropout: self.block_dropout,
                ..Step::new(trunk.end(), conv("second", out_channels))
            });
            channels = out_channels;
            length = pool.output_length(length);
        }

        let (units, group) = (16 * width, ParameterGroup::MixedPrecision);
        let dense = [
            DenseBlock::new(layout, "dense.0", channels * length, units, 0.7, group),
            DenseBlock::new(layout, "dense.1", units, units, 0.5, group),
        ];
        let logits = Linear::logits(layout, units, classes, LinearInit::Keras);
        if self.initial_weights == InitialWeights::Pytorch {
            layout.set_kernel_init(Init::PyTorch);
        }
        Ok(Box::new(DfNetwork { trunk, dense, logits }))
    }

    fn paper_plan(&self) -> PaperPlan {
        PaperPlan {
            augmentation: Some(self.augmentation),
            ..PaperPlan::new(OptimizerKind::Adamax, LrSchedule::Constant)
        }
    }
}
