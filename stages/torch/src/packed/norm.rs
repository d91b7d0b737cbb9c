//! Batch norm over a ragged batch.
//!
//! Going forward it makes no pass of its own. The convolution sums the moments, and the activation
//! or the pool applies a factor and an offset to each channel. Going backward, the two sums that it
//! needs are taken in the same way while the gradient of its output is written.

use itertools::{Itertools, izip};
use tch::{Kind, Tensor};

use super::batch::RaggedBatch;
use super::shape::{Place, RaggedShape};
use super::sums::{ConvOutput, Moments};
use crate::layers::{BatchNorm, Norm};
use crate::pass::{ForwardPass, Mode};
use crate::simd::lanes::{Block, Lanes};
use crate::simd::product::InstructionSet;

/// A batch that is read as `values * factors + offsets`, channel by channel.
pub struct Affine<'a, B> {
    pub values: &'a RaggedBatch<B>,
    pub factors: &'a [Lanes],
    pub offsets: &'a [Lanes],
}

/// A batch norm as it stood for one batch, with its input. A bias takes the same form, with means
/// of 0 and factors of 1.
pub struct AppliedNorm<B> {
    /// The convolution's output.
    input: RaggedBatch<B>,
    means: Vec<Lanes>,
    /// One over each channel's standard deviation.
    inv_std: Vec<f64>,
    /// `scale * inv_std`.
    factors: Vec<Lanes>,
    /// `shift - mean * factor`.
    offsets: Vec<Lanes>,
    /// Whether this is a batch norm, and not only a bias.
    is_batch_norm: bool,
}

/// The gradients of a batch norm's input and of its parameters.
pub struct NormGradients<B> {
    pub input: RaggedBatch<B>,
    /// In the order of [`Norm::trained_parameters`].
    pub parameters: Vec<Vec<f32>>,
}

/// The gradient of the output of some batch norms, with the sums over it that they need. Where
/// several norms' outputs are added, they all have this one gradient.
pub struct SummedGradient<B> {
    pub values: RaggedBatch<B>,
    /// Each channel's sum of the gradient.
    pub sums: Vec<f64>,
    /// For each norm, each channel's sum of the gradient times the norm's input less its mean.
    pub centred_products: Vec<Vec<f64>>,
}

impl<B: Block> AppliedNorm<B> {
    /// Finds the factors and offsets that normalise a convolution's output. If the pass measures
    /// statistics, this also updates the stored ones.
    pub fn new(norm: &Norm, pass: &ForwardPass, input: ConvOutput<B>) -> Self {
        match norm {
            Norm::Batch(norm) => Self::of_batch_norm(norm, pass, input),
            Norm::Bias(bias) => {
                Self::of_bias(&to_doubles(pass.stored_parameter(*bias)), input.values)
            }
        }
    }

    fn of_bias(biases: &[f64], input: RaggedBatch<B>) -> Self {
        let (blocks, channels) = (input.blocks, biases.len());
        Self {
            input,
            means: vec![Lanes::ZERO; blocks],
            inv_std: vec![1.0; channels],
            factors: Lanes::per_channel(blocks, channels, |_| 1.0),
            offsets: Lanes::per_channel(blocks, channels, |channel| biases[channel] as f32),
            is_batch_norm: false,
        }
    }

    fn of_batch_norm(norm: &BatchNorm, pass: &ForwardPass, input: ConvOutput<B>) -> Self {
        let ConvOutput { values: input, moments } = input;
        let scales = to_doubles(pass.stored_parameter(norm.scale));
        let shifts = to_doubles(pass.stored_parameter(norm.shift));
        let channels = scales.len();
        let count = input.shape.padded_positions() as f64;
        let Statistics { means, variances } = match pass.mode {
            Mode::Test => Statistics::stored(norm, pass),
            Mode::Train { .. } => Statistics::of_batch(&moments, count, channels),
            Mode::MeasureStatistics => {
                let statistics = Statistics::of_batch(&moments, count, channels);
                statistics.average_into_stored(norm, pass, count);
                statistics
            }
        };
        let inv_std = variances.iter().map(|variance| (variance + norm.epsilon).sqrt().recip());
        let inv_std = inv_std.collect_vec();
        let factor = |channel: usize| scales[channel] * inv_std[channel];
        let offset = |channel: usize| shifts[channel] - means[channel] * factor(channel);
        Self {
            means: Lanes::per_channel(input.blocks, channels, |channel| means[channel] as f32),
            factors: Lanes::per_channel(input.blocks, channels, |channel| factor(channel) as f32),
            offsets: Lanes::per_channel(input.blocks, channels, |channel| offset(channel) as f32),
            inv_std,
            input,
            is_batch_norm: true,
        }
    }

    /// The norm's output, which is never stored.
    pub fn output(&self) -> Affine<'_, B> {
        Affine { values: &self.input, factors: &self.factors, offsets: &self.offsets }
    }

    /// Batch norm's backward pass. This norm is number `index` among those of `gradient`.
    ///
    /// With x the input, g the output's gradient and means taken over the padded batch, the input's
    /// gradient at one position is
    ///
    /// ```text
    /// factor * (g - mean(g) - (x - mean(x)) * inv_std² * mean(g * (x - mean(x))))
    /// ```
    ///
    /// which is `factor * g - (slope * x + intercept)`. A blank row's g is already a sum over the
    /// positions that it stands for, while the second term counts once for each of them.
    pub fn backward<I: InstructionSet>(
        self,
        instructions: I,
        gradient: &SummedGradient<B>,
        index: usize,
    ) -> NormGradients<B> {
        let Self { mut input, means, inv_std, factors, is_batch_norm, .. } = self;
        let (sums, products) = (&gradient.sums, &gradient.centred_products[index]);
        let (shape, blocks, channels) = (input.shape.clone(), input.blocks, inv_std.len());
        let count = shape.padded_positions() as f64;

        let mean_gradients = Lanes::per_channel(blocks, channels, |c| (sums[c] / count) as f32);
        let regressions = Lanes::per_channel(blocks, channels, |channel| {
            (products[channel] * inv_std[channel].powi(2) / count) as f32
        });
        let (mut slopes, mut intercepts) = (Vec::new(), Vec::new());
        for block in 0..blocks {
            if !is_batch_norm {
                // A bias does not depend on the batch, so the gradient passes as it is.
                slopes.push(Lanes::ZERO);
                intercepts.push(Lanes::ZERO);
                continue;
            }
            let slope = regressions[block] * factors[block];
            slopes.push(slope);
            intercepts.push(mean_gradients[block] * factors[block] - slope * means[block]);
        }

        // The input is not needed again, so its gradient takes its place.
        let (factors, slopes, intercepts) = (&factors[..], &slopes[..], &intercepts[..]);
        input.fill(
            instructions,
            #[inline(always)]
            |places, rows| {
                let mut row_gradient = vec![Lanes::ZERO; blocks];
                for (&place, row) in izip!(places, rows.chunks_exact_mut(blocks)) {
                    gradient.values.add_gradient_at(&shape, place, &mut row_gradient);
                    let multiplicity = shape.multiplicity(place);
                    for (x, g, &factor, &slope, &intercept) in
                        izip!(row, &mut row_gradient, factors, slopes, intercepts)
                    {
                        let correction = (x.load() * slope + intercept) * multiplicity;
                        *x = Block::store(*g * factor - correction);
                        *g = Lanes::ZERO;
                    }
                }
            },
        );
        let mut parameters = Vec::new();
        if is_batch_norm {
            let of_scale = izip!(products, &inv_std).map(|(sum, inv_std)| (sum * inv_std) as f32);
            parameters.push(of_scale.collect());
        }
        parameters.push(sums[..channels].iter().map(|&sum| sum as f32).collect());
        NormGradients { input, parameters }
    }
}

impl<B: Block> SummedGradient<B> {
    /// Writes a gradient of this `shape`, and takes its sums for `norms` in the same pass.
    /// `add_row` adds the gradient at one place to a row of zeros.
    pub fn compute<I: InstructionSet>(
        instructions: I,
        shape: RaggedShape,
        blocks: usize,
        norms: &[AppliedNorm<B>],
        add_row: impl Fn(Place, &mut [Lanes]) + Sync,
    ) -> Self {
        let mut values = RaggedBatch::<B>::new(shape, blocks);
        let mut totals = values.fill_and_sum(
            instructions,
            1 + norms.len(),
            #[inline(always)]
            |places, rows, totals| {
                let mut row_gradient = vec![Lanes::ZERO; blocks];
                let (sums, products) = totals.split_at_mut(blocks);
                for (&place, row) in izip!(places, rows.chunks_exact_mut(blocks)) {
                    add_row(place, &mut row_gradient);
                    for (stored, sum, g) in izip!(&mut *row, &mut *sums, &mut row_gradient) {
                        *stored = Block::store(*g);
                        *g = Lanes::ZERO;
                        *sum += stored.load();
                    }
                    for (norm, products) in izip!(norms, products.chunks_exact_mut(blocks)) {
                        for (product, x, &mean, g) in
                            izip!(products, norm.input.at(place), &norm.means, &*row)
                        {
                            *product += (x.load() - mean) * g.load();
                        }
                    }
                }
            },
        );
        Self { values, sums: totals.remove(0), centred_products: totals }
    }
}

/// Each channel's mean and variance.
struct Statistics {
    means: Vec<f64>,
    variances: Vec<f64>,
}

impl Statistics {
    fn stored(norm: &BatchNorm, pass: &ForwardPass) -> Self {
        Self {
            means: to_doubles(&norm.stored_mean(pass)),
            variances: to_doubles(&norm.stored_variance(pass)),
        }
    }

    /// The statistics of a batch of `count` positions.
    fn of_batch(moments: &Moments, count: f64, channels: usize) -> Self {
        let means = moments.sums[..channels].iter().map(|sum| sum / count).collect_vec();
        let variances = izip!(&moments.sums_of_squares, &means)
            .map(|(sum_of_squares, mean)| (sum_of_squares / count - mean * mean).max(0.0))
            .collect();
        Self { means, variances }
    }

    /// Averages these statistics into the norm's stored ones. As in LibTorch, the variance that is
    /// stored is the unbiased one.
    fn average_into_stored(&self, norm: &BatchNorm, pass: &ForwardPass, count: f64) {
        let share = pass.share_of_next_batch(norm.mean);
        let means = Tensor::from_slice(&self.means);
        let variances = Tensor::from_slice(&self.variances) * (count / (count - 1.0));
        let _ = norm.stored_mean(pass).lerp_(&means.to_kind(Kind::Float), share);
        let _ = norm.stored_variance(pass).lerp_(&variances.to_kind(Kind::Float), share);
    }
}

fn to_doubles(per_channel: &Tensor) -> Vec<f64> {
    Vec::try_from(per_channel.detach()).expect("a batch norm has one value for each channel")
}
