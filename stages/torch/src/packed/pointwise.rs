//! All that lies between two convolutions, in as few passes over memory as it allows.

use itertools::izip;

use super::lanes::{Block, LANES, Lanes};
use super::product::Instructions;
use super::sheet::{Extent, Place, Sheet};
use crate::trunk::Activation;
use crate::window::Window;

/// A sheet, with a factor and an offset for each channel: a batch norm, or a shortcut.
pub struct Term<'a, B> {
    pub sheet: &'a Sheet<B>,
    pub factors: &'a [Lanes],
    pub offsets: &'a [Lanes],
}

impl Activation {
    #[inline(always)]
    fn apply(self, x: Lanes) -> Lanes {
        // This way round, a NaN passes and is seen.
        Lanes::ZERO.if_over(x, if self == Self::Elu { x.exp_m1() } else { Lanes::ZERO }, x)
    }

    #[inline(always)]
    fn gradient(self, output: Lanes, gradient: Lanes) -> Lanes {
        let below = if self == Self::Elu { (output + 1.0) * gradient } else { Lanes::ZERO };
        output.if_over(Lanes::ZERO, gradient, below)
    }
}

/// The activation of the terms' sum.
pub fn activate<I: Instructions>(
    instructions: I,
    terms: &[Term<I::Block>],
    activation: Activation,
) -> Sheet<I::Block> {
    let (first, second) = (&terms[0], terms.get(1));
    let extent = first.sheet.extent.union(&second.unwrap_or(first).sheet.extent);
    let mut out = Sheet::new(extent, first.sheet.blocks);
    out.fill(
        instructions,
        0,
        #[inline(always)]
        |places, rows, _| {
            for (&place, row) in izip!(places, rows.chunks_exact_mut(first.sheet.blocks)) {
                let (own, other) =
                    (first.sheet.at(place), second.map(|term| (term, term.sheet.at(place))));
                for (block, (out, own)) in izip!(row, own).enumerate() {
                    let mut sum = own.get() * first.factors[block] + first.offsets[block];
                    if let Some((term, other)) = other {
                        sum += other[block].get() * term.factors[block] + term.offsets[block];
                    }
                    *out = Block::put(activation.apply(sum));
                }
            }
        },
    );
    out
}

/// The greatest of a term in each window, and the first tap that has it.
#[inline(always)]
fn greatest<B: Block>(term: &Term<B>, rows: &[(f32, &[B])], block: usize) -> (Lanes, Lanes) {
    let (mut best, mut taps) = (Lanes::from(f32::NEG_INFINITY), Lanes::ZERO);
    for &(tap, row) in rows {
        let own = row[block].get() * term.factors[block];
        (best, taps) = (own.if_over(best, own, best), own.if_over(best, tap.into(), taps));
    }
    (best + term.offsets[block], taps)
}

/// A row has the activations of those, and then the taps if they are wanted.
pub fn pool<I: Instructions>(
    instructions: I,
    term: &Term<I::Block>,
    window: Window,
    activation: Activation,
    keeps_taps: bool,
) -> Sheet<I::Block> {
    let (length, blocks) = (term.sheet.extent.length, term.sheet.blocks);
    let (taps, width) = (window.taps(length), blocks * (1 + usize::from(keeps_taps)));
    let mut out = Sheet::new(term.sheet.extent.after(window), width);
    out.fill(
        instructions,
        0,
        #[inline(always)]
        |places, rows, _| {
            let mut read = Vec::new();
            for (&place, row) in izip!(places, rows.chunks_exact_mut(width)) {
                read.clear();
                for tap in 0..taps.count {
                    let input = taps.input(place, tap);
                    if input.1 < length {
                        read.push((tap as f32, term.sheet.at(input)));
                    }
                }
                for block in 0..blocks {
                    let (best, taps) = greatest(term, &read, block);
                    row[block] = Block::put(activation.apply(best));
                    if keeps_taps {
                        row[blocks + block] = Block::put(taps);
                    }
                }
            }
        },
    );
    out
}

/// A convolution's output, and its mean.
pub type Centred<'a, B> = (&'a Sheet<B>, &'a [Lanes]);

/// Makes the gradient that `row` gives for each place. It also sums it, and its product with each of
/// `normed`, as their batch norms need.
fn gradient_with_sums<I: Instructions>(
    instructions: I,
    (extent, blocks): (Extent, usize),
    normed: &[Centred<I::Block>],
    row: impl Fn(Place, &mut [Lanes]) + Sync,
) -> (Sheet<I::Block>, Vec<Vec<f64>>) {
    let mut sheet = Sheet::<I::Block>::new(extent, blocks);
    let sums = sheet.fill(
        instructions,
        1 + normed.len(),
        #[inline(always)]
        |places, rows, sums| {
            let (mut gradient, (plain, products)) =
                (vec![Lanes::ZERO; blocks], sums.split_at_mut(blocks));
            for (&place, out) in izip!(places, rows.chunks_exact_mut(blocks)) {
                row(place, &mut gradient);
                for (out, sum, own) in izip!(&mut *out, &mut *plain, &mut gradient) {
                    (*out, *own) = (Block::put(*own), Lanes::ZERO);
                    *sum += out.get();
                }
                for ((y, means), sums) in izip!(normed, products.chunks_exact_mut(blocks)) {
                    for (sum, y, &mean, own) in izip!(sums, y.at(place), *means, &*out) {
                        *sum += (y.get() - mean) * own.get();
                    }
                }
            }
        },
    );
    (sheet, sums)
}

/// The gradient before an activation, from the parts of that after it.
pub fn deactivate<I: Instructions>(
    instructions: I,
    (out, activation): (&Sheet<I::Block>, Activation),
    parts: &[&Sheet<I::Block>],
    normed: &[Centred<I::Block>],
) -> (Sheet<I::Block>, Vec<Vec<f64>>) {
    gradient_with_sums(
        instructions,
        (out.extent.clone(), parts[0].blocks),
        normed,
        #[inline(always)]
        |place, gradient| {
            for part in parts {
                part.add_gradient(&out.extent, place, gradient);
            }
            for (own, out) in izip!(gradient, out.at(place)) {
                *own = activation.gradient(out.get(), *own);
            }
        },
    )
}

/// The gradient before a pool, from that after it.
pub fn unpool<I: Instructions>(
    instructions: I,
    (out, window): (&Sheet<I::Block>, Window),
    after: &Sheet<I::Block>,
    normed: Centred<I::Block>,
) -> (Sheet<I::Block>, Vec<Vec<f64>>) {
    let (length, blocks) = (normed.0.extent.length, after.blocks);
    let taps = window.taps(length);
    gradient_with_sums(
        instructions,
        (out.extent.before(window, length), blocks),
        &[normed],
        #[inline(always)]
        |place, gradient| {
            for tap in taps.reaching(place.1) {
                let row = out.own(taps.output(place, tap));
                for (sum, own, chosen) in
                    izip!(&mut *gradient, after.row(row), &out.row(row)[blocks..])
                {
                    let miss = chosen.get() - tap as f32;
                    *sum += (miss * miss).if_over(Lanes::ZERO, Lanes::ZERO, own.get());
                }
            }
        },
    )
}

/// The gradient before a batch norm, in the place of its input. It is `factors` times that after it,
/// less a line in the input for each position that a row stands for.
pub fn denormalise<I: Instructions>(
    instructions: I,
    y: &mut Sheet<I::Block>,
    after: &Sheet<I::Block>,
    [factors, slopes, intercepts]: [&[Lanes]; 3],
) {
    let (extent, blocks) = (y.extent.clone(), y.blocks);
    y.fill(
        instructions,
        0,
        #[inline(always)]
        |places, rows, _| {
            let mut gradient = vec![Lanes::ZERO; blocks];
            for (&place, row) in izip!(places, rows.chunks_exact_mut(blocks)) {
                after.add_gradient(&extent, place, &mut gradient);
                let weight = extent.weight(place);
                for (y, own, &factor, &slope, &intercept) in
                    izip!(row, &mut gradient, factors, slopes, intercepts)
                {
                    (*y, *own) = (
                        Block::put(*own * factor - (y.get() * slope + intercept) * weight),
                        Lanes::ZERO,
                    );
                }
            }
        },
    );
}

/// Drops the same values for the same `seed`, so it is its own gradient. Each trace has its own draws,
/// so the result has no folded position.
pub fn dropout<I: Instructions>(
    instructions: I,
    (x, blocks): (&Sheet<I::Block>, usize),
    rate: f64,
    seed: u32,
) -> Sheet<I::Block> {
    let (length, bound, factor) =
        (x.extent.length, (rate * f64::from(u32::MAX)) as u32, (1.0 / (1.0 - rate)) as f32);
    // MurmurHash3's last step.
    let mix = |bits: u32| {
        let bits = (bits ^ bits >> 16).wrapping_mul(0x85eb_ca6b);
        let bits = (bits ^ bits >> 13).wrapping_mul(0xc2b2_ae35);
        bits ^ bits >> 16
    };
    let mut out = Sheet::new(x.extent.unfolded(), blocks);
    out.fill(
        instructions,
        0,
        #[inline(always)]
        |places, rows, _| {
            for (&place, row) in izip!(places, rows.chunks_exact_mut(blocks)) {
                let key = mix(mix((place.0 * length + place.1) as u32) ^ seed);
                for (block, (out, own)) in izip!(row, x.at(place)).enumerate() {
                    let draw = |lane: usize| {
                        mix(key.wrapping_add(
                            ((block * LANES + lane) as u32).wrapping_mul(0x9e37_79b9),
                        ))
                    };
                    *out = Block::put(
                        own.get() * Lanes::of(|lane| if draw(lane) < bound { 0.0 } else { factor }),
                    );
                }
            }
        },
    );
    out
}
