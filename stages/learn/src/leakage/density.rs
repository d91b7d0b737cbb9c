//! The information that one feature gives about the site, from a kernel density for each site.
//!
//! The leakage is the sites' entropy, less the mean entropy of their posterior at a value that is
//! drawn from the densities. WeFDE takes that mean over 5,000 random draws, which costs a kernel
//! for every pair of a draw and a visit. A feature has only one dimension, so the same mean is
//! taken here as an integral, by the trapezoidal rule. That needs far fewer points, and has no
//! noise.
//!
//! The kernels of one feature may differ in width by a factor of millions, so no even grid would
//! do. Each kernel asks for nodes over its own range, at the multiples of a power of two that is
//! small beside its width. Kernels of similar widths then ask for the very same nodes, and the
//! union of all is fine only where some kernel is narrow.

use std::f64::consts::LN_2;
use std::ops::Range;

use itertools::{Itertools, izip};
use pipe_data::quantile;

use crate::softmax::exp;

/// The width of the kernel of a discrete value, and of a site whose visits all have one value.
const DISCRETE_WIDTH: f64 = 0.001;

/// A normal distribution's deviation over its interquartile range.
const DEVIATION_PER_IQR: f64 = 0.7413;

/// A kernel is taken to be zero beyond so many widths from its centre.
const REACH: f64 = 5.0;

/// The least number of nodes in one width of a kernel. There are fewer than twice as many.
const NODES_PER_WIDTH: f64 = 3.0;

/// No kernel is narrower than this share of its centre, so that its nodes are distinct in 64 bits.
/// That is far less than the distance between two values of 32 bits.
const LEAST_RELATIVE_WIDTH: f64 = 1e-12;

/// The Gaussian kernel of all of a site's visits that have one value.
struct Kernel {
    centre: f64,
    /// The standard deviation, which is also called the bandwidth.
    width: f64,
    /// The share of the site's visits that have the value.
    weight: f64,
}

impl Kernel {
    /// The values at which the kernel is not zero.
    fn support(&self) -> Range<f64> {
        self.centre - REACH * self.width..self.centre + REACH * self.width
    }
}

/// One site's density of one feature.
pub struct Density {
    /// The kernels, in rising order of their centres.
    kernels: Vec<Kernel>,
}

impl Density {
    /// Fits a density to the values of a site's visits. A value that occurs at least
    /// `discrete_threshold` times is discrete, and the others share one bandwidth.
    pub fn fit(mut values: Vec<f64>, discrete_threshold: Option<usize>) -> Self {
        values.sort_unstable_by(f64::total_cmp);
        let is_discrete = |run: &[f64]| discrete_threshold.is_some_and(|least| run.len() >= least);
        let runs = values.chunk_by(|a, b| a == b).collect_vec();
        let mut continuous = Vec::with_capacity(values.len());
        for run in runs.iter().filter(|run| !is_discrete(run)) {
            continuous.extend_from_slice(run);
        }
        let bandwidth = rule_of_thumb(&continuous);
        let kernel_of = |run: &[f64]| {
            let width = if is_discrete(run) { DISCRETE_WIDTH } else { bandwidth };
            Kernel {
                centre: run[0],
                width: width.max(run[0].abs() * LEAST_RELATIVE_WIDTH),
                weight: run.len() as f64 / values.len() as f64,
            }
        };
        Self { kernels: runs.into_iter().map(kernel_of).collect() }
    }
}

/// WeFDE's bandwidth for `sorted` values.
fn rule_of_thumb(sorted: &[f64]) -> f64 {
    if sorted.first() == sorted.last() {
        return DISCRETE_WIDTH;
    }
    let count = sorted.len() as f64;
    let mean = sorted.iter().sum::<f64>() / count;
    let deviation = (sorted.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt();
    let quartile = |share| quantile(sorted, share).expect("there are values");
    let robust = DEVIATION_PER_IQR * (quartile(0.75) - quartile(0.25));
    let spread = if robust > 0.0 { deviation.min(robust) } else { deviation };
    spread * libm::pow(count, -0.2)
}

/// The mutual information in bits between a feature and the site, given each site's density.
pub fn leakage(sites: &[Density]) -> f64 {
    let nodes = choose_nodes(sites);
    // At each node, the sums over the sites of the density f, and of f ln f.
    let mut sums = vec![0.0; nodes.len()];
    let mut log_sums = vec![0.0; nodes.len()];
    let mut densities = vec![0.0; nodes.len()];
    for site in sites {
        let reached = add_density(site, &nodes, &mut densities);
        for node in reached {
            let density = std::mem::take(&mut densities[node]);
            if density > 0.0 {
                sums[node] += density;
                log_sums[node] += density * libm::log(density);
            }
        }
    }

    let (mut mass, mut weighted_entropy) = (0.0, 0.0);
    for node in (1..nodes.len() - 1).filter(|&node| sums[node] > 0.0) {
        let node_mass = sums[node] * (nodes[node + 1] - nodes[node - 1]);
        let posterior_entropy = libm::log(sums[node]) - log_sums[node] / sums[node];
        mass += node_mass;
        weighted_entropy += node_mass * posterior_entropy;
    }
    let bits = (libm::log(sites.len() as f64) - weighted_entropy / mass) / LN_2;
    // The digits that are dropped are only rounding, by which a constant would leak ±1e-15 bits.
    (bits.max(0.0) * 1e9).round() / 1e9
}

/// The points at which the integral is evaluated, in rising order.
///
/// Each kernel has a node beyond each end of its support. The wide gap that may follow a narrow
/// kernel's nodes thus lies between two nodes at which that kernel is zero.
fn choose_nodes(sites: &[Density]) -> Vec<f64> {
    /// The nodes from `first` to `last` times 2 to the power of `exponent`.
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    struct Stretch {
        exponent: i32,
        first: i64,
        last: i64,
    }
    let stretch_of = |kernel: &Kernel| {
        let exponent = libm::ilogb(kernel.width / NODES_PER_WIDTH);
        let in_steps = |value: f64| libm::scalbn(value, -exponent) as i64;
        let support = kernel.support();
        // The cast rounds towards zero, by less than one step.
        Stretch { exponent, first: in_steps(support.start) - 1, last: in_steps(support.end) + 1 }
    };
    let join = |a: Stretch, b: Stretch| {
        if a.exponent == b.exponent && (a.first..=a.last).contains(&b.first) {
            Ok(Stretch { last: a.last.max(b.last), ..a })
        } else {
            Err((a, b))
        }
    };
    // Joining each site's own stretches first leaves few to be sorted.
    let of_sites = sites.iter().flat_map(|site| site.kernels.iter().map(stretch_of).coalesce(join));
    let mut nodes = Vec::new();
    for Stretch { exponent, first, last } in of_sites.sorted_unstable().coalesce(join) {
        let step = libm::scalbn(1.0, exponent);
        nodes.extend((first..=last).map(|multiple| multiple as f64 * step));
    }
    nodes.sort_by(f64::total_cmp);
    nodes.dedup();
    nodes
}

/// Adds a site's density at each of the `nodes` to `densities`, and returns a range of nodes
/// outside which it is zero. The factor of 1/√(2π), which all sites share, is left out.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512dq", "x86_64+avx2"))]
fn add_density(site: &Density, nodes: &[f64], densities: &mut [f64]) -> Range<usize> {
    let (mut first_reached, mut end_reached) = (nodes.len(), 0);
    for kernel in &site.kernels {
        let support = kernel.support();
        let first = nodes.partition_point(|&node| node <= support.start);
        let end = nodes.partition_point(|&node| node < support.end);
        let (height, inverse_width) = (kernel.weight / kernel.width, kernel.width.recip());
        for (density, node) in izip!(&mut densities[first..end], &nodes[first..end]) {
            let distance = (node - kernel.centre) * inverse_width;
            *density += height * exp(-0.5 * distance * distance);
        }
        first_reached = first_reached.min(first);
        end_reached = end_reached.max(end);
    }
    first_reached..end_reached
}

#[cfg(test)]
mod tests {
    use pipe_data::{Rng, normal};
    use proptest::{prop_assert, proptest};
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::test_data::fixed_cases;

    fn leakage_of(sites: &[&[f64]], discrete_threshold: Option<usize>) -> f64 {
        let fit = |values: &&[f64]| Density::fit(values.to_vec(), discrete_threshold);
        leakage(&sites.iter().map(fit).collect_vec())
    }

    /// WeFDE's own estimate, from `draws` random points of each site.
    fn leakage_by_drawing(sites: &[Vec<f64>], draws: usize, rng: &mut Rng) -> f64 {
        let sorted = |values: &Vec<f64>| values.iter().copied().sorted_by(f64::total_cmp);
        let widths = Vec::from_iter(sites.iter().map(|s| rule_of_thumb(&sorted(s).collect_vec())));
        let mut entropy = 0.0;
        for (values, &width) in izip!(sites, &widths) {
            for _ in 0..draws {
                let centre = *values.choose(rng).unwrap();
                let point = normal(rng, centre, width);
                let densities = Vec::from_iter(izip!(sites, &widths).map(|(values, width)| {
                    let kernel = |value: &f64| (-0.5 * ((point - value) / width).powi(2)).exp();
                    values.iter().map(kernel).sum::<f64>() / width / values.len() as f64
                }));
                let total: f64 = densities.iter().sum();
                let posterior = densities.iter().map(|density| density / total);
                entropy -= posterior.filter(|&p| p > 0.0).map(|p| p * p.log2()).sum::<f64>();
            }
        }
        (sites.len() as f64).log2() - entropy / (draws * sites.len()) as f64
    }

    /// The expected value is reWeFDE's.
    #[test]
    fn the_bandwidth_is_the_rule_of_thumb() {
        let bandwidth = rule_of_thumb(&[1.0, 2.0, 4.0, 7.0, 11.0, 16.0, 22.0, 40.0]);
        assert!((bandwidth - 6.847058).abs() < 1e-6, "{bandwidth}");
    }

    #[test]
    fn a_feature_leaks_what_it_tells_apart_at_any_magnitude() {
        assert_eq!(leakage_of(&[&[7.0, 7.0], &[7.0], &[7.0; 5]], None), 0.0);
        assert_eq!(
            leakage_of(&[&[1.0, 2.0], &[1.0, 2.0], &[90.0, 91.0], &[90.0, 91.0]], None),
            1.0
        );
        assert_eq!(leakage_of(&[&[3e38], &[-3e38], &[0.0, 1e-40], &[3.000001e38]], None), 2.0);
    }

    #[test]
    fn discrete_values_are_not_blurred_into_their_neighbours() {
        let sites: [&[f64]; 2] = [&[0.0, 0.0, 20.0, 20.0], &[1.0, 1.0, 21.0, 21.0]];
        assert!(leakage_of(&sites, Some(3)) < 0.01);
        assert_eq!(leakage_of(&sites, Some(2)), 1.0);
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 24, ..fixed_cases() })]

        /// Sites are constant, mostly zero, counts or continuous, on scales far apart.
        #[test]
        fn the_integral_is_what_random_draws_tend_to(seed: u64) {
            let rng = &mut Rng::seed_from_u64(seed);
            let sites = Vec::from_iter((0..5).map(|_| {
                let (kind, scale) = (rng.random_range(0..4), 10f64.powi(rng.random_range(-2..3)));
                Vec::from_iter((0..rng.random_range(4..12)).map(|_| match kind {
                    0 => 0.0,
                    1 => f64::from(rng.random_bool(0.2)) * scale,
                    2 => normal(rng, 1.0, 2.0).round(),
                    _ => normal(rng, scale, scale),
                }))
            }));
            let integral = leakage_of(&sites.iter().map(Vec::as_slice).collect_vec(), None);
            let drawn = leakage_by_drawing(&sites, 8000, rng);
            prop_assert!((integral - drawn).abs() < 0.01, "{integral} against {drawn}");
        }
    }
}
