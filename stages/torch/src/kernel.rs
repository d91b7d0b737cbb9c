//! Where a convolution's weights come from: one parameter, or several that act as one.
//!
//! A convolution is linear in its weights. So parallel convolutions whose outputs are added up, as
//! in an inception layer, equal a single one with the sum of their centred kernels. With kernels of
//! 1, 3, 5 and 7 positions that takes 7 products for each output, and not 16. The kernels stay
//! separate parameters, since Adam would take other steps on their sum.

use tch::Tensor;

use crate::parameters::ParameterId;
use crate::pass::ForwardPass;

/// The number of positions in each of the parallel kernels.
pub const PARALLEL_SIZES: [i64; 4] = [1, 3, 5, 7];

/// The size of the one kernel that equals the parallel ones.
pub const MERGED_SIZE: i64 = 7;

/// The parameters of a convolution's weights.
#[derive(Clone, Copy)]
pub enum Kernel {
    /// One parameter has the weights as they are used.
    Single(ParameterId),
    /// The mean of parallel convolutions, which have the [`PARALLEL_SIZES`].
    Mean([ParameterId; 4]),
    /// Parallel convolutions over a network's features, which a gate weighs for each trace.
    Gated(GatedKernels),
}

/// A convolution's weights for one batch, in the type that parameters are stored in.
pub struct KernelValues {
    /// `[outputs, kernel, inputs]`, or with the traces first where each has weights of its own.
    pub weight: Tensor,
    /// `[traces, outputs]`, where each trace has weights of its own. Unlike a bias that all traces
    /// share, a batch norm does not cancel it.
    pub trace_bias: Option<Tensor>,
}

impl Kernel {
    /// Computes the weights, with operations that autograd follows back to the parameters. Only
    /// gated kernels read `features`.
    pub fn values(&self, pass: &ForwardPass, features: &Tensor) -> KernelValues {
        let weight = match self {
            Self::Single(weight) => pass.stored_parameter(*weight).shallow_clone(),
            Self::Mean(weights) => {
                // Each kernel is two positions longer than the one before.
                let mut sum = pass.stored_parameter(weights[0]).shallow_clone();
                for &longer in &weights[1..] {
                    sum = sum.constant_pad_nd([0, 0, 1, 1]);
                    sum += pass.stored_parameter(longer);
                }
                sum /= weights.len() as f64;
                sum
            }
            Self::Gated(kernels) => return kernels.values(pass, features),
        };
        KernelValues { weight, trace_bias: None }
    }
}

/// Parallel convolutions with a squeeze-and-excitation gate. The gate reads the mean over time of
/// their summed outputs, and gives a factor for each channel of each convolution.
#[derive(Clone, Copy)]
pub struct GatedKernels {
    /// A kernel for each of the [`PARALLEL_SIZES`].
    pub weights: [ParameterId; 4],
    /// `[kernels, outputs]`.
    pub bias: ParameterId,
    /// The gate's first dense layer, which a GELU follows.
    pub squeeze: ParameterId,
    /// The gate's second dense layer, which a sigmoid follows.
    pub excite: ParameterId,
}

impl GatedKernels {
    /// The one kernel and bias that each trace of `[traces, inputs, length]` is convolved with.
    fn values(&self, pass: &ForwardPass, features: &Tensor) -> KernelValues {
        let mut centred = Vec::new();
        for (&weight, size) in self.weights.iter().zip(PARALLEL_SIZES) {
            let zeros = (MERGED_SIZE - size) / 2;
            centred.push(pass.stored_parameter(weight).constant_pad_nd([0, 0, zeros, zeros]));
        }
        // `[kernels, outputs, taps, inputs]`.
        let weights = Tensor::stack(&centred, 0);
        let (bias, kind) = (pass.stored_parameter(self.bias), weights.kind());

        // The mean of a convolution's output is its weights times the mean of what each tap reads.
        // So the gate needs none of the parallel outputs themselves.
        let summed_weight = weights.sum_dim_intlist(0, false, kind).flatten(1, 2);
        let summed_bias = bias.sum_dim_intlist(0, false, kind);
        let mean_output = mean_at_each_tap(features).linear(&summed_weight, Some(&summed_bias));
        let hidden = mean_output.matmul(&pass.stored_parameter(self.squeeze).tr()).gelu("none");
        let gate = hidden.matmul(&pass.stored_parameter(self.excite).tr()).sigmoid();
        let gate = gate.unflatten(1, bias.size());

        let weight = Tensor::einsum("bko,koti->boti", &[&gate, &weights], None::<i64>);
        let trace_bias = (gate * bias).sum_dim_intlist(1, false, kind);
        KernelValues { weight: weight.contiguous(), trace_bias: Some(trace_bias) }
    }
}

/// The mean of each channel of `[traces, inputs, length]` as each tap of the merged kernel reads
/// it, as `[traces, taps * inputs]`. A tap off the centre misses a few positions at one end.
fn mean_at_each_tap(features: &Tensor) -> Tensor {
    let (length, kind) = (features.size()[2], features.kind());
    let mut sums = vec![features.sum_dim_intlist(2, false, kind)];
    for missed in 0..MERGED_SIZE / 2 {
        // A tap further left misses one more of the last positions, and one further right one more
        // of the first.
        sums.insert(0, &sums[0] - features.select(2, length - 1 - missed));
        sums.push(&sums[sums.len() - 1] - features.select(2, missed));
    }
    Tensor::cat(&sums, 1) / length as f64
}
