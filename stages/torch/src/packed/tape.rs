//! A pass through a trunk's steps, and back.

use std::rc::Rc;

use itertools::{Itertools, izip};
use rayon::prelude::*;
use tch::{Device, Kind, Tensor};

use super::conv::{Kernel, Moments};
use super::lanes::{Block, LANES, Lanes};
use super::pointwise::{self, Term};
use super::product::Instructions;
use super::sheet::{Extent, Sheet, blocks};
use super::stem::Input;
use crate::layers::{Conv, Norm};
use crate::pass::{Gradients, Mode, Pass};
use crate::shim::floats;
use crate::trunk::{End, Source, Step, Trunk};

/// A convolution's output, and its batch norm as it stood for this batch.
struct Normed<B> {
    y: Sheet<B>,
    weight: Tensor,
    means: Vec<Lanes>,
    factors: Vec<Lanes>,
    offsets: Vec<Lanes>,
    /// One over each channel's deviation.
    sharpness: Vec<f64>,
}

/// What one step made.
struct Made<B> {
    convs: Vec<Normed<B>>,
    /// After a pool in training, a row goes on with the taps that were chosen.
    activated: Sheet<B>,
    /// The step's output where that is another sheet, and the rate and seed of its dropout.
    dropped: Option<(Sheet<B>, f64, u32)>,
}

impl<B> Made<B> {
    fn output(&self) -> &Sheet<B> {
        self.dropped.as_ref().map_or(&self.activated, |dropped| &dropped.0)
    }
}

struct Tape<I: Instructions> {
    instructions: I,
    input: Input,
    made: Vec<Made<I::Block>>,
}

pub fn apply<I: Instructions>(
    instructions: I,
    trunk: &Trunk,
    pass: &Pass,
    batch: &Tensor,
) -> Tensor {
    let input =
        Input::new(floats(batch), batch.size()[1] as usize, trunk.steps[0].convs[0].1.window);
    let mut tape = Tape { instructions, input, made: Vec::new() };
    for step in &trunk.steps {
        tape.made.push(tape.forward(step, pass));
    }
    let output = tape.end(trunk).to_kind(pass.kind);
    if !pass.is_training() {
        return output;
    }
    let convs = trunk.steps.iter().flat_map(|step| &step.convs);
    let parameters = convs.flat_map(|(_, conv)| [conv.weight, conv.norm.scale, conv.norm.shift]);
    let own = trunk.clone();
    pass.defer(output, parameters.collect(), move |gradient| tape.backward(&own, gradient))
}

fn kernel<'a>(conv: &Conv, weight: &'a Tensor) -> Kernel<'a> {
    let [inputs, outputs] = conv.channels.map(|own| own as usize);
    Kernel { values: floats(weight), inputs, outputs, window: conv.window }
}

/// Each channel's mean and variance, as the mode has them.
fn statistics(
    norm: &Norm,
    pass: &Pass,
    moments: &Moments,
    count: f64,
    channels: usize,
) -> [Vec<f64>; 2] {
    let mut stored = norm.statistics(pass);
    if pass.mode == Mode::Test {
        return stored.map(|own| floats(&own).iter().map(|&value| value.into()).collect());
    }
    let means = moments[0][..channels].iter().map(|sum| sum / count).collect_vec();
    let variances = izip!(&moments[1], &means)
        .map(|(sum, mean)| (sum / count - mean * mean).max(0.0))
        .collect_vec();
    if let Mode::Measure { weight } = pass.mode {
        let own =
            [Tensor::from_slice(&means), Tensor::from_slice(&variances) * (count / (count - 1.0))];
        izip!(&mut stored, own)
            .for_each(|(stored, own)| _ = stored.lerp_(&own.to_kind(Kind::Float), weight));
    }
    [means, variances]
}

impl<I: Instructions> Tape<I> {
    fn convolve(&self, &(source, ref conv): &(Source, Conv), pass: &Pass) -> Normed<I::Block> {
        let weight = pass.exact(conv.weight);
        let kernel = kernel(conv, &weight);
        let (y, moments) = match source {
            Source::Input => kernel.forward_input(self.instructions, &self.input),
            Source::Step(step) => kernel.forward(self.instructions, self.made[step].output()),
        };
        let count = (y.extent.traces() * y.extent.length) as f64;
        let [means, variances] = statistics(&conv.norm, pass, &moments, count, kernel.outputs);
        let sharpness =
            variances.iter().map(|own| (own + conv.norm.epsilon).sqrt().recip()).collect_vec();
        let [scales, shifts] = [conv.norm.scale, conv.norm.shift].map(|id| pass.exact(id));
        let (scales, shifts) = (floats(&scales), floats(&shifts));
        let factor = |channel: usize| f64::from(scales[channel]) * sharpness[channel];
        let lanes = |value: &dyn Fn(usize) -> f64| {
            Lanes::channels(y.blocks, kernel.outputs, |own| value(own) as f32)
        };
        let (factors, offsets) =
            (lanes(&factor), lanes(&|own| f64::from(shifts[own]) - means[own] * factor(own)));
        Normed { means: lanes(&|own| means[own]), factors, offsets, y, weight, sharpness }
    }

    fn forward(&self, step: &Step, pass: &Pass) -> Made<I::Block> {
        let mut convs = step.convs.iter().map(|conv| self.convolve(conv, pass)).collect_vec();
        let blocks = convs[0].y.blocks;
        let (ones, zeros) = (vec![Lanes::from(1.0); blocks], vec![Lanes::ZERO; blocks]);
        let normed = convs.iter().map(|own| Term {
            sheet: &own.y,
            factors: &own.factors,
            offsets: &own.offsets,
        });
        let shortcut = step.shortcut.map(|own| Term {
            sheet: self.made[own].output(),
            factors: &ones,
            offsets: &zeros,
        });
        let terms = normed.chain(shortcut).collect_vec();
        let activated = match step.pool {
            Some(window) => pointwise::pool(
                self.instructions,
                &terms[0],
                window,
                step.activation,
                pass.is_training(),
            ),
            None => pointwise::activate(self.instructions, &terms, step.activation),
        };
        let dropped =
            (pass.mode == Mode::Train { dropout: true } && step.dropout > 0.0).then(|| {
                let seed = Tensor::randint(1 << 32, [1], (Kind::Int64, Device::Cpu))
                    .int64_value(&[0]) as u32;
                (
                    pointwise::dropout(self.instructions, (&activated, blocks), step.dropout, seed),
                    step.dropout,
                    seed,
                )
            });
        // Their memory is still in the cache for the next step.
        convs.retain(|_| pass.is_training());
        Made { convs, activated, dropped }
    }

    fn end(&self, trunk: &Trunk) -> Tensor {
        let (last, channels) = (self.made[self.made.len() - 1].output(), trunk.channels());
        let (length, pooled) = (last.extent.length, trunk.end.pooled(last.extent.length));
        let instructions = self.instructions;
        let mut values = vec![0.0; last.extent.traces() * length / pooled * channels];
        values.par_chunks_mut(channels).enumerate().for_each(|(number, out)| {
            let mut sums = vec![Lanes::ZERO; channels.div_ceil(LANES)];
            instructions.enter(
                #[inline(always)]
                || {
                    for place in number * pooled..(number + 1) * pooled {
                        for (sum, own) in
                            izip!(&mut sums, last.at((place / length, place % length)))
                        {
                            *sum += own.get();
                        }
                    }
                },
            );
            izip!(out, bytemuck::cast_slice::<_, f32>(&sums))
                .for_each(|(out, sum)| *out = sum / pooled as f32);
        });
        Tensor::from_slice(&values).view([last.extent.traces() as i64, -1])
    }

    /// The gradient of the last step's output.
    fn spread(&self, end: End, channels: usize, gradient: &Tensor) -> Sheet<I::Block> {
        let extent = &self.made[self.made.len() - 1].output().extent;
        let (length, pooled, blocks) =
            (extent.length, end.pooled(extent.length), blocks::<I>(channels));
        let shares = gradient.to_kind(Kind::Float).contiguous() / pooled as f64;
        let rows = floats(&shares)
            .chunks(channels)
            .flat_map(|row| Lanes::channels(blocks, channels, |own| row[own]));
        let rows = rows.map(Block::put).collect_vec();
        let mut sheet = Sheet::new(Extent::full(length, extent.traces()), blocks);
        sheet.fill(self.instructions, 0, |places, out, _| {
            for (&(trace, position), out) in izip!(places, out.chunks_exact_mut(blocks)) {
                out.copy_from_slice(
                    &rows[(trace * length + position) / pooled * blocks..][..blocks],
                );
            }
        });
        sheet
    }

    fn backward(mut self, trunk: &Trunk, gradient: &Tensor) -> Gradients {
        // For each step, the parts of its output's gradient: one from each reader.
        let (mut parts, mut gradients) = (vec![Vec::new(); self.made.len()], Gradients::new());
        parts[self.made.len() - 1].push(Rc::new(self.spread(
            trunk.end,
            trunk.channels(),
            gradient,
        )));
        while let Some((made, own)) = self.made.pop().zip(parts.pop()) {
            let step = &trunk.steps[self.made.len()];
            let (after, sums) = self.before_activation(step, &made, own);
            for ((source, conv), mut normed, products) in izip!(&step.convs, made.convs, &sums[1..])
            {
                let norms = self.before_norm(&mut normed, &after, [&sums[0], products]);
                let (kernel, dy) = (kernel(conv, &normed.weight), &normed.y);
                let weights = match *source {
                    Source::Input => kernel.input_gradient(self.instructions, &self.input, dy),
                    Source::Step(source) => {
                        let (x, instructions) = (self.made[source].output(), self.instructions);
                        // The second has small parts, which fill the gaps that the first leaves.
                        let (weights, dx) = rayon::join(
                            || kernel.gradient(instructions, x, dy),
                            || kernel.backward(instructions, dy, x.extent.length),
                        );
                        parts[source].push(Rc::new(dx));
                        weights
                    }
                };
                gradients.extend(
                    izip!([conv.norm.scale, conv.norm.shift], norms)
                        .chain([(conv.weight, weights)]),
                );
            }
            step.shortcut.into_iter().for_each(|source| parts[source].push(after.clone()));
        }
        gradients
    }

    /// The gradient of the sum of a step's terms, with its sums for their batch norms.
    fn before_activation(
        &self,
        step: &Step,
        made: &Made<I::Block>,
        mut parts: Vec<Rc<Sheet<I::Block>>>,
    ) -> (Rc<Sheet<I::Block>>, Vec<Vec<f64>>) {
        if let Some((_, rate, seed)) = made.dropped {
            let drop = |part: &Rc<Sheet<_>>| {
                pointwise::dropout(self.instructions, (part, part.blocks), rate, seed).into()
            };
            parts = parts.iter().map(drop).collect();
        }
        let normed = made.convs.iter().map(|own| (&own.y, &own.means[..])).collect_vec();
        let (parts, summed) = (
            parts.iter().map(|own| &**own).collect_vec(),
            if step.pool.is_some() { &[] } else { &normed[..] },
        );
        let (mut gradient, mut sums) = pointwise::deactivate(
            self.instructions,
            (&made.activated, step.activation),
            &parts,
            summed,
        );
        if let Some(window) = step.pool {
            (gradient, sums) = pointwise::unpool(
                self.instructions,
                (&made.activated, window),
                &gradient,
                normed[0],
            );
        }
        (gradient.into(), sums)
    }

    /// Turns a convolution's output into its gradient. Returns those of the norm's scale and shift.
    fn before_norm(
        &self,
        normed: &mut Normed<I::Block>,
        after: &Sheet<I::Block>,
        [sums, products]: [&[f64]; 2],
    ) -> [Vec<f32>; 2] {
        let Normed { y, means, factors, sharpness, .. } = normed;
        let (count, channels) = ((y.extent.traces() * y.extent.length) as f64, sharpness.len());
        let mean = |total: &dyn Fn(usize) -> f64| {
            let means = Lanes::channels(y.blocks, channels, |own| (total(own) / count) as f32);
            izip!(means, &*factors).map(|(mean, &factor)| mean * factor).collect_vec()
        };
        let slopes = mean(&|own| products[own] * sharpness[own].powi(2));
        let intercepts = izip!(mean(&|own| sums[own]), &slopes, &*means)
            .map(|(own, &slope, &mean)| own - slope * mean)
            .collect_vec();
        pointwise::denormalise(self.instructions, y, after, [factors, &slopes, &intercepts]);
        let scales =
            izip!(products, &*sharpness).map(|(product, sharpness)| (product * sharpness) as f32);
        [scales.collect(), sums[..channels].iter().map(|&sum| sum as f32).collect()]
    }
}
