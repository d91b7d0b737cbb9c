//! Computes a [`Trunk`], with the packed convolutions where there are any and else with LibTorch's.

use tch::Tensor;

use crate::layers::as_channels_last;
use crate::pass::ForwardPass;
use crate::trunk::{Branch, Pool, Readout, Source, Trunk};

impl Trunk {
    /// Applies the trunk to its input (see [`Source`]), and returns what its [`Readout`] says.
    ///
    /// Any layers may come before and after it, and a pass may apply it any number of times.
    pub fn apply(&self, pass: &ForwardPass, input: &Tensor) -> Tensor {
        #[cfg(target_arch = "x86_64")]
        if let Some(kernels) = pass.kernels {
            // Folding the padding gives no gradient for the features. They need one only if layers
            // with parameters have made them.
            let needs_gradient_of_features = self.reads_features() && input.requires_grad();
            if !needs_gradient_of_features {
                return crate::packed::apply(kernels, self, pass, input);
            }
        }
        self.apply_with_libtorch(pass, input)
    }

    fn apply_with_libtorch(&self, pass: &ForwardPass, input: &Tensor) -> Tensor {
        let mut outputs: Vec<Tensor> = Vec::new();
        for step in self.steps() {
            let convolve = |Branch { source, conv }: &Branch| match *source {
                Source::Features => conv.apply_to_features(pass, input),
                Source::Activations => {
                    conv.apply(pass, &as_channels_last(&input.to_kind(pass.kind)))
                }
                Source::Step(earlier) => conv.apply(pass, &outputs[earlier]),
            };
            let shortcut = step.shortcut.map(|earlier| outputs[earlier].shallow_clone());
            let terms = step.branches.iter().map(convolve).chain(shortcut);
            let sum = terms.reduce(|mut sum, term| {
                sum += term;
                sum
            });
            let sum = sum.expect("a step has a term");
            let x = match step.pool {
                Some(Pool::Max(window)) => window.max_pool(&sum),
                Some(Pool::Average(window)) => window.average_pool(&sum),
                None => sum,
            };
            outputs.push(pass.dropout(&step.activation.apply(x), step.dropout));
        }
        // As `[batch, height, length, channels]`, which is how it lies in memory.
        let last = outputs[outputs.len() - 1].permute([0, 2, 3, 1]);
        match self.readout {
            Readout::Mean => last.mean_dim([1, 2].as_slice(), false, pass.stored_kind()),
            Readout::Positions => last.flatten(1, 2),
        }
    }
}
