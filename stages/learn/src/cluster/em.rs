//! Expectation maximisation, with WEKA's starts and its choice of how many clusters there are.

use itertools::{Itertools, izip};
use linfa::dataset::Records;
use pipe_data::Rng;
use rand::seq::SliceRandom;
use rayon::prelude::*;

use super::centres::Points;
use super::mixture::{Mixture, Moments};
use crate::product;
use crate::softmax::softmax;

const ROUNDS: usize = 100;
const STARTS: usize = 10;
const FOLDS: usize = 10;

impl Points<'_> {
    /// Without a number of clusters, adds one for as long as held-out rows become likelier.
    pub fn em(&self, clusters: Option<usize>, most: usize, rng: &mut Rng) -> Mixture {
        let everything = self.moments(1, &vec![0; self.copies.len()]);
        let spreads = everything.normals().map(|[_, deviation]| deviation).collect_vec();
        let clusters = clusters.unwrap_or_else(|| self.clusters(most, &spreads, rng));
        self.maximise(clusters, &spreads, rng)
    }

    fn clusters(&self, most: usize, spreads: &[f64], rng: &mut Rng) -> usize {
        let mut all = self
            .copies
            .iter()
            .enumerate()
            .flat_map(|(row, &n)| vec![row; n as usize])
            .collect_vec();
        if all.len() < FOLDS {
            return 1;
        }
        all.shuffle(rng);
        let folds = (0..FOLDS).map(|fold| {
            let mut held = vec![0.0; self.copies.len()];
            all[fold..].iter().step_by(FOLDS).for_each(|&row| held[row] += 1.0);
            let rest = izip!(&self.copies, &held).map(|(all, held)| all - held).collect();
            [rest, held].map(|copies| Points { rows: self.rows, copies })
        });
        let folds = folds.collect_vec();
        let likelihood = |clusters| {
            let each = folds.par_iter().map(|[rest, held]| {
                held.expect(&rest.maximise(clusters, spreads, &mut rng.clone())).1
            });
            each.collect::<Vec<_>>().iter().sum::<f64>()
        };
        1 + (1..=most)
            .map(likelihood)
            .tuple_windows()
            .take_while(|(fewer, more)| more > fewer)
            .count()
    }

    fn maximise(&self, clusters: usize, spreads: &[f64], rng: &mut Rng) -> Mixture {
        // The squared distances to the centres are the rows' own squares, less this.
        let tightness = |own: &Moments| {
            izip!(own.sizes.iter().cycle(), &own.sums)
                .map(|(size, sum)| sum * sum / size.max(1.0))
                .sum::<f64>()
        };
        let firsts = (0..STARTS).map(|_| self.draw(clusters, rng)).collect_vec();
        let starts: Vec<_> = firsts.par_iter().map(|first| self.k_means(first)).collect();
        let best = starts
            .iter()
            .max_by(|a, b| tightness(a).total_cmp(&tightness(b)))
            .expect("there are starts");
        // Summed anew, since rows that came and went leave their rounding in a spread of zero.
        let best = self.moments(clusters, &best.centres().assign(self.rows));
        let (mut mixture, mut before) = (best.mixture(spreads), f64::MIN);
        for _ in 0..ROUNDS {
            let (moments, likelihood) = self.expect(&mixture);
            if likelihood - std::mem::replace(&mut before, likelihood) < 1e-6 {
                break;
            }
            mixture = moments.mixture(spreads);
        }
        mixture
    }

    /// Shares each row out among the clusters. Returns the mean log-likelihood too.
    fn expect(&self, mixture: &Mixture) -> (Moments, f64) {
        let (clusters, score) = (mixture.blanks.len(), mixture.scorer());
        let size = clusters * self.rows.nfeatures();
        let mut all = product::sum(self.rows, 2 * size + clusters + 1, |block, all| {
            let ((moments, rest), squared) = (all.split_at_mut(2 * size), block.squared());
            let mut shares = score(&block, Some(&squared));
            for (shares, copies) in
                izip!(shares.chunks_mut(clusters), &self.copies[block.span.clone()])
            {
                rest[clusters] += copies * softmax(shares);
                for (share, size) in izip!(shares, &mut *rest) {
                    *share *= copies;
                    *size += *share;
                }
            }
            block.multiply_back(&shares, &mut moments[..size]);
            squared.multiply_back(&shares, &mut moments[size..]);
        });
        let likelihood = all.pop().expect("it comes last") / self.copies.iter().sum::<f64>();
        let (sizes, squares) = (all.split_off(2 * size), all.split_off(size));
        (Moments { sizes, sums: all, squares }, likelihood)
    }
}
