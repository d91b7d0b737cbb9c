//! The random kernels of one view, and the features that they give.
//!
//! A kernel has nine taps, of which three are 2 and six are -1. Its output is therefore three times
//! the sum of three taps, less the sum of all nine. Four kernels make a *group*, which reads one
//! mix of channels at one dilation, so that the nine are summed once for all four.

use std::ops::Range;
use std::sync::LazyLock;

use itertools::Itertools;
use pipe_data::Rng;
use pipe_simd::lanes::vectorisation_barrier;
use rand::RngExt;

use super::batch::{BATCH_TRACES, Lanes, MAX_VALUE, ONE, ViewBatch};
use super::views::View;

const GROUPS: usize = 256;
const KERNELS_PER_GROUP: usize = 4;
pub const KERNELS_PER_VIEW: usize = GROUPS * KERNELS_PER_GROUP;

const TAPS: usize = 9;

/// The most channels that a group mixes.
const MAX_MIXED: usize = 4;

// Sums may wrap around on their way, but an output must fit in 16 bits. The weights add up to 0,
// and the positive ones to 6.
const _: () = assert!(6 * MAX_MIXED * MAX_VALUE as usize <= i16::MAX as usize);

/// The feature for each count: eight times its square root, rounded. That fits in a byte for a
/// segment of up to 1,020 positions.
static FEATURE_OF_COUNT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    (0..=1020).map(|count| (8.0 * f64::from(count).sqrt()).round() as u8).collect()
});

/// All the kernels of one view.
pub struct Kernels {
    groups: Vec<Group>,
}

struct Group {
    /// The channels whose sum the kernels read.
    mix: Vec<SignedChannel>,
    /// The number of positions from one tap to the next.
    dilation: usize,
    kernels: [Kernel; KERNELS_PER_GROUP],
}

struct SignedChannel {
    channel: usize,
    is_negated: bool,
}

#[derive(Clone, Copy)]
struct Kernel {
    /// The taps whose weight is 2.
    positive_taps: [usize; 3],
    /// An output counts if it lies further from 0 than this level, on the level's side.
    level: i16,
}

impl Kernels {
    pub fn draw(view: &View, rng: &mut Rng) -> Self {
        let all_triples = (0..TAPS).array_combinations::<3>().collect_vec();
        let all_channels = (0..view.channels.len()).collect_vec();
        let most_mixed = all_channels.len().min(MAX_MIXED);
        // At the greatest dilation, a kernel spans half of the view.
        let max_dilation = (view.length() / (2 * (TAPS - 1))) as f64;

        let mut groups = Vec::new();
        for number in 0..GROUPS {
            let mixed = libm::pow((most_mixed + 1) as f64, rng.random()) as usize;
            let mut mix = Vec::new();
            for channel in draw_distinct(&all_channels, mixed.min(most_mixed), rng) {
                mix.push(SignedChannel { channel, is_negated: rng.random() });
            }
            let triples = draw_distinct(&all_triples, KERNELS_PER_GROUP, rng);
            let kernels = std::array::from_fn(|kernel| {
                let level = (ONE * 0.5 * libm::pow(32.0, rng.random())) as i16;
                let level = if rng.random() { level } else { -level };
                Kernel { positive_taps: triples[kernel], level }
            });
            let dilation = libm::pow(max_dilation, number as f64 / GROUPS as f64) as usize;
            groups.push(Group { mix, dilation, kernels });
        }
        Self { groups }
    }

    /// The features of a batch, by kernel and then by segment. Each has a byte for every trace.
    pub fn apply(&self, view: &View, batch: &ViewBatch) -> Vec<[u8; BATCH_TRACES]> {
        let segments = view.segments().collect_vec();
        let feature_of_count = &FEATURE_OF_COUNT[..];
        let counts = count_passes(&self.groups, &segments, batch);
        let mut features = vec![[0; BATCH_TRACES]; counts.len()];
        for (features, counts) in features.iter_mut().zip(&counts) {
            for (feature, &count) in features.iter_mut().zip(&counts.0) {
                *feature = feature_of_count[count as usize];
            }
        }
        features
    }
}

/// Draws `count` different items.
fn draw_distinct<T: Copy>(items: &[T], count: usize, rng: &mut Rng) -> Vec<T> {
    let mut left = items.to_vec();
    (0..count).map(|_| left.swap_remove(rng.random_range(0..left.len()))).collect()
}

/// For each kernel and then each segment, counts the positions where the output passes its level.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
fn count_passes(groups: &[Group], segments: &[Range<usize>], batch: &ViewBatch) -> Vec<Lanes> {
    let length = batch.channel(0).len();
    let margin = length / 4;
    let mut padded = vec![Lanes::default(); length + 2 * margin];
    let mut counts = vec![Lanes::default(); KERNELS_PER_VIEW * segments.len()];
    let counts_by_group = counts.chunks_mut(KERNELS_PER_GROUP * segments.len());
    for (group, counts) in groups.iter().zip(counts_by_group) {
        group.mix_channels(batch, &mut padded[margin..][..batch.occupied]);
        let reach = TAPS / 2 * group.dilation;
        for (number, segment) in segments.iter().enumerate() {
            // Further on, all taps read zeros, and an output of 0 passes no level.
            let positions = segment.start..segment.end.min(batch.occupied + reach);
            let passes =
                group.count_passes(&padded[margin - reach + segment.start..], positions.len());
            for (kernel, passes) in passes.into_iter().enumerate() {
                counts[kernel * segments.len() + number] = passes;
            }
        }
    }
    counts
}

impl Group {
    /// Writes the signed sum of the group's channels into `mixed`.
    #[inline(always)]
    fn mix_channels(&self, batch: &ViewBatch, mixed: &mut [Lanes]) {
        for (number, SignedChannel { channel, is_negated }) in self.mix.iter().enumerate() {
            let values = batch.channel(*channel);
            match (number, is_negated) {
                (0, false) => update(mixed, values, |_, value| value),
                (0, true) => update(mixed, values, |_, value| value.wrapping_neg()),
                (_, false) => update(mixed, values, i16::wrapping_add),
                (_, true) => update(mixed, values, i16::wrapping_sub),
            }
        }
    }

    /// Counts each kernel's passes at so many `positions`. The first tap of the first position
    /// reads the start of `mixed`.
    #[inline(always)]
    fn count_passes(&self, mixed: &[Lanes], positions: usize) -> [Lanes; KERNELS_PER_GROUP] {
        // With plain loops the compiler sees that all these slices have one length, and so checks
        // no index below.
        let tap = |number: usize| &mixed[number * self.dilation..][..positions];
        let taps = [tap(0), tap(1), tap(2), tap(3), tap(4), tap(5), tap(6), tap(7), tap(8)];
        let mut positive_taps = [[tap(0); 3]; KERNELS_PER_GROUP];
        let mut bounds = [Lanes::default(); KERNELS_PER_GROUP];
        for kernel in 0..KERNELS_PER_GROUP {
            let Kernel { positive_taps: [first, second, third], level } = self.kernels[kernel];
            positive_taps[kernel] = [tap(first), tap(second), tap(third)];
            // Only outputs above a bound are counted. Those below a negative level are the rest.
            bounds[kernel] = Lanes([level - i16::from(level < 0); BATCH_TRACES]);
        }

        let mut counts = [Lanes::default(); KERNELS_PER_GROUP];
        for position in 0..positions {
            vectorisation_barrier();
            let mut total = Lanes::default();
            for tap in taps {
                total = total.plus(tap[position]);
            }
            for kernel in 0..KERNELS_PER_GROUP {
                let [first, second, third] = positive_taps[kernel];
                let sum = first[position].plus(second[position]).plus(third[position]);
                let output = sum.zip(total, |sum, total| sum.wrapping_mul(3).wrapping_sub(total));
                let is_above = output.zip(bounds[kernel], |output, bound| (output > bound).into());
                counts[kernel] = counts[kernel].plus(is_above);
            }
        }
        for (count, kernel) in counts.iter_mut().zip(self.kernels) {
            if kernel.level < 0 {
                *count = Lanes([positions as i16; BATCH_TRACES]).minus(*count);
            }
        }
        counts
    }
}

/// Replaces each of `sums` with what `combine` makes of it and of its value among `values`.
#[inline(always)]
fn update(sums: &mut [Lanes], values: &[Lanes], combine: impl Fn(i16, i16) -> i16) {
    for (sum, &value) in sums.iter_mut().zip(values) {
        vectorisation_barrier();
        *sum = sum.zip(value, &combine);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::views::{Cells, TIMED_VIEWS};
    use super::*;
    use crate::notation::{any_trace, rng, seeded};

    /// One feature of the trace in `lane`, by the definition of a convolution.
    fn by_definition(
        group: &Group,
        kernel: Kernel,
        segment: Range<usize>,
        batch: &ViewBatch,
        lane: usize,
    ) -> u8 {
        let mut count = 0.0;
        for position in segment {
            let mut output = 0.0;
            for (tap, mixed) in (0..TAPS).cartesian_product(&group.mix) {
                let at = (position + tap * group.dilation).checked_sub(4 * group.dilation);
                let value = at.and_then(|at| batch.channel(mixed.channel).get(at));
                let weight = if kernel.positive_taps.contains(&tap) { 2.0 } else { -1.0 };
                let sign = if mixed.is_negated { -1.0 } else { 1.0 };
                output += weight * sign * value.map_or(0.0, |value| f64::from(value.0[lane]));
            }
            count += f64::from(output / f64::from(kernel.level) > 1.0);
        }
        (8.0 * f64::sqrt(count)).round() as u8
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4, ..seeded() })]

        #[test]
        fn features_count_where_a_convolution_passes_its_level(
            traces in prop::collection::vec(any_trace(), 1..=BATCH_TRACES),
            seed: u64,
        ) {
            let split = |cell: &pipe_data::Cell| (cell.time_ns, cell.direction as i8);
            let observed: Vec<(Vec<_>, Vec<_>)> =
                traces.iter().map(|trace| trace.iter().map(split).unzip()).collect();
            let cells = observed.iter().map(|(times_ns, signs)| Cells { times_ns, signs });
            let cells = cells.collect_vec();
            let mut batch = ViewBatch::default();
            for view in TIMED_VIEWS {
                batch.fill(view, &cells);
                let kernels = Kernels::draw(view, &mut rng(seed));
                let mut features = kernels.apply(view, &batch).into_iter();
                for (number, group) in kernels.groups.iter().enumerate() {
                    let lane = number % cells.len();
                    for (kernel, segment) in itertools::iproduct!(group.kernels, view.segments()) {
                        let expected = by_definition(group, kernel, segment, &batch, lane);
                        prop_assert_eq!(features.next().unwrap()[lane], expected);
                    }
                }
            }
        }
    }
}
