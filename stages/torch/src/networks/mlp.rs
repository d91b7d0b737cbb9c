//! A multi-layer perceptron, which has only dense layers.

use anyhow::Result;
use pipe_neural::mlp::Mlp;
use tch::Tensor;

use crate::inputs::{Dimensions, InputSpec};
use crate::layers::{DenseBlock, Linear, LinearInit};
use crate::network::{Architecture, Network};
use crate::optimizer::OptimizerKind;
use crate::parameters::{ParameterGroup, WeightLayout};
use crate::pass::ForwardPass;
use crate::plan::{LrSchedule, PaperPlan};

struct MlpNetwork {
    hidden: Vec<DenseBlock>,
    logits: Linear,
}

impl Network for MlpNetwork {
    fn forward(&self, pass: &ForwardPass, inputs: &[Tensor]) -> Tensor {
        let mut x = inputs[0].shallow_clone();
        for block in &self.hidden {
            x = block.apply(pass, &x);
        }
        self.logits.apply(pass, &x)
    }
}

impl Architecture for Mlp {
    fn inputs(&self) -> Vec<InputSpec<'_>> {
        vec![InputSpec::columns("features", &self.features)]
    }

    fn build(
        &self,
        layout: &mut WeightLayout,
        inputs: &[Dimensions],
        classes: i64,
    ) -> Result<Box<dyn Network>> {
        let (mut hidden, mut width) = (Vec::new(), inputs[0].values());
        for (index, &units) in self.hidden.iter().enumerate() {
            let group = match index {
                0 => ParameterGroup::FullPrecision,
                _ => ParameterGroup::MixedPrecision,
            };
            let name = format!("dense.{index}");
            hidden.push(DenseBlock::new(layout, &name, width, units as i64, self.dropout, group));
            width = units as i64;
        }
        Ok(Box::new(MlpNetwork {
            hidden,
            logits: Linear::logits(layout, width, classes, LinearInit::Keras),
        }))
    }

    fn paper_plan(&self) -> PaperPlan {
        PaperPlan::new(OptimizerKind::Adam, LrSchedule::OnPlateau(self.plateau))
    }
}
