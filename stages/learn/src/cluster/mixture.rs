//! Clusters as normal distributions with diagonal covariance, and three ways to find them.

use itertools::{Itertools, izip};
use linfa::dataset::Records;
use pipe_data::Rng;
use rand::RngExt;
use rand::seq::SliceRandom;
use rayon::prelude::*;

use crate::logistic::softmax;
use crate::matrix::Row;
use crate::product::{BLOCK, Block};
use crate::rows::Rows;

const K_MEANS_ROUNDS: usize = 500;
const EM_ROUNDS: usize = 100;
const EM_STARTS: usize = 10;
const EM_FOLDS: usize = 10;
const LEAST_DEVIATION: f64 = 1e-6;

/// Distinct rows, each as often as it occurs.
pub struct Points<'a> {
    pub rows: &'a Rows,
    pub copies: Vec<f64>,
}

/// Means and precisions go column by column, and within that by cluster.
#[derive(Clone)]
pub struct Mixture {
    /// Each cluster's score for a row of zeros.
    pub blanks: Vec<f64>,
    pub means: Vec<f64>,
    /// One over the variance.
    pub precisions: Vec<f64>,
}

impl Mixture {
    /// With unit variances, so that the nearest centre scores best.
    fn of_centres(means: Vec<f64>, clusters: usize) -> Self {
        let blank = |cluster| {
            -means[cluster..].iter().step_by(clusters).map(|mean: &f64| mean * mean).sum::<f64>()
                / 2.0
        };
        Self {
            blanks: (0..clusters).map(blank).collect(),
            precisions: vec![1.0; means.len()],
            means,
        }
    }

    fn of_rows(rows: &Rows, positions: &[usize]) -> Self {
        let mut means = vec![0.0; rows.nfeatures() * positions.len()];
        for (cluster, &position) in positions.iter().enumerate() {
            rows.get(position).entries().for_each(|(column, value)| {
                means[column * positions.len() + cluster] = value.into()
            });
        }
        Self::of_centres(means, positions.len())
    }

    /// The row's log density in each cluster, times the cluster's share.
    fn score(&self, row: Row, scores: &mut [f64]) {
        scores.copy_from_slice(&self.blanks);
        for (column, value) in row.entries() {
            let (first, value) = (column * self.blanks.len(), f64::from(value));
            for (score, mean, precision) in
                izip!(&mut *scores, &self.means[first..], &self.precisions[first..])
            {
                *score += (mean - value / 2.0) * value * precision;
            }
        }
    }

    /// Each row's best cluster, the first on a tie, with its score.
    pub fn assign(&self, rows: &Rows) -> Vec<(usize, f64)> {
        let best = |scores: &[f64]| {
            let all = scores.iter().copied().enumerate();
            all.reduce(|best, next| if next.1 > best.1 { next } else { best }).unwrap_or_default()
        };
        let are_centres = self.precisions.iter().all(|&own| own == 1.0);
        let blocks = (0..rows.nsamples()).into_par_iter().step_by(BLOCK).flat_map_iter(|start| {
            let span = start..rows.nsamples().min(start + BLOCK);
            let mut scores = self.blanks.repeat(span.len());
            if are_centres {
                Block::new(rows, span.clone()).multiply(&self.means, &mut scores);
            }
            let each = izip!(span.map(|row| rows.get(row)), scores.chunks_mut(self.blanks.len()));
            let each = each.map(|(row, scores)| {
                if are_centres {
                    let (cluster, score) = best(scores);
                    return (cluster, score - f64::from(row.sum_with(row, |a, b| a * b)) / 2.0);
                }
                self.score(row, scores);
                best(scores)
            });
            each.collect_vec()
        });
        blocks.collect()
    }
}

/// Sums over the rows of each cluster, laid out as a [`Mixture`].
struct Moments {
    sizes: Vec<f64>,
    sums: Vec<f64>,
    squares: Vec<f64>,
}

impl Moments {
    fn new(clusters: usize, width: usize) -> Self {
        let zeros = vec![0.0; clusters * width];
        Self { sizes: vec![0.0; clusters], sums: zeros.clone(), squares: zeros }
    }

    fn add(&mut self, row: Row, cluster: usize, weight: f64) {
        self.sizes[cluster] += weight;
        for (column, value) in row.entries() {
            let (place, value) = (column * self.sizes.len() + cluster, f64::from(value));
            self.sums[place] += weight * value;
            self.squares[place] += weight * value * value;
        }
    }

    /// The mean and deviation for each column and each cluster that has rows, and those clusters' sizes.
    fn normals(&self) -> (Vec<[f64; 2]>, Vec<f64>) {
        let all = izip!(self.sizes.iter().cycle(), &self.sums, &self.squares)
            .filter(|(size, ..)| **size > 0.0);
        let normals = all.map(|(size, sum, squares)| {
            [sum / size, (squares / size - (sum / size).powi(2)).max(0.0).sqrt()]
        });
        (normals.collect(), self.sizes.iter().copied().filter(|&size| size > 0.0).collect())
    }

    /// A cluster with no spread in a column takes that of all rows, from `spreads`.
    fn mixture(&self, spreads: &[f64]) -> Mixture {
        let (normals, sizes) = self.normals();
        let total: f64 = sizes.iter().sum();
        let mut mixture = Mixture {
            blanks: sizes.iter().map(|size| (size / total).ln()).collect(),
            means: Vec::new(),
            precisions: Vec::new(),
        };
        for (normals, spread) in izip!(normals.chunks(sizes.len()), spreads) {
            for (&[mean, own], blank) in izip!(normals, &mut mixture.blanks) {
                let deviation =
                    if own > LEAST_DEVIATION { own } else { spread.max(LEAST_DEVIATION) };
                *blank -= deviation.ln() + (mean / deviation).powi(2) / 2.0;
                mixture.means.push(mean);
                mixture.precisions.push(deviation.powi(-2));
            }
        }
        mixture
    }
}

impl Points<'_> {
    /// Distinct rows, each as likely as it is common.
    fn draw(&self, count: usize, rng: &mut Rng) -> Vec<usize> {
        let waits = self.copies.iter().map(|copies| -libm::log(1.0 - rng.random::<f64>()) / copies);
        let waits = waits.enumerate().filter(|(_, wait)| wait.is_finite());
        waits
            .k_smallest_by(count, |a, b| a.1.total_cmp(&b.1))
            .map(|(position, _)| position)
            .collect()
    }

    fn moments(&self, clusters: usize, assigned: &[(usize, f64)]) -> Moments {
        let mut moments = Moments::new(clusters, self.rows.nfeatures());
        izip!(self.rows.iter(), assigned, &self.copies)
            .for_each(|(row, own, &copies)| moments.add(row, own.0, copies));
        moments
    }

    pub fn farthest_first(&self, clusters: usize, rng: &mut Rng) -> Mixture {
        let mut centres = self.draw(1, rng);
        while centres.len() < clusters.min(self.copies.len()) {
            let nearness = Mixture::of_rows(self.rows, &centres).assign(self.rows).into_iter();
            centres.extend(nearness.position_min_by(|a, b| a.1.total_cmp(&b.1)));
        }
        Mixture::of_rows(self.rows, &centres)
    }

    /// A cluster that becomes empty is dropped.
    pub fn k_means(&self, clusters: usize, rng: &mut Rng) -> Mixture {
        let mut mixture = Mixture::of_rows(self.rows, &self.draw(clusters, rng));
        let mut assigned = mixture.assign(self.rows);
        let mut moments = self.moments(mixture.blanks.len(), &assigned);
        for _ in 0..K_MEANS_ROUNDS {
            let (normals, sizes) = moments.normals();
            mixture =
                Mixture::of_centres(normals.iter().map(|[mean, _]| *mean).collect(), sizes.len());
            let before = std::mem::replace(&mut assigned, mixture.assign(self.rows));
            if sizes.len() < moments.sizes.len() {
                moments = self.moments(sizes.len(), &assigned);
                continue;
            }
            // After the first rounds few rows move.
            let moved =
                izip!(0.., before, &assigned).filter(|(_, old, new)| old.0 != new.0).collect_vec();
            if moved.is_empty() {
                break;
            }
            for (row, (old, _), &(new, _)) in moved {
                moments.add(self.rows.get(row), old, -self.copies[row]);
                moments.add(self.rows.get(row), new, self.copies[row]);
            }
        }
        mixture
    }

    /// Without a number of clusters, adds one for as long as held-out rows become likelier.
    pub fn em(&self, clusters: Option<usize>, most: usize, rng: &mut Rng) -> Mixture {
        let everything = self.moments(1, &vec![(0, 0.0); self.copies.len()]);
        let spreads = everything.normals().0.iter().map(|[_, deviation]| *deviation).collect_vec();
        let clusters = clusters.unwrap_or_else(|| self.clusters_for_em(most, &spreads, rng));
        self.maximise(clusters, &spreads, rng)
    }

    fn clusters_for_em(&self, most: usize, spreads: &[f64], rng: &mut Rng) -> usize {
        let mut all = self
            .copies
            .iter()
            .enumerate()
            .flat_map(|(row, &n)| vec![row; n as usize])
            .collect_vec();
        if all.len() < EM_FOLDS {
            return 1;
        }
        all.shuffle(rng);
        let folds = (0..EM_FOLDS).map(|fold| {
            let mut held = vec![0.0; self.copies.len()];
            all[fold..].iter().step_by(EM_FOLDS).for_each(|&row| held[row] += 1.0);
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
        let closeness = |assigned: &[(usize, f64)]| {
            izip!(assigned, &self.copies).map(|(own, n)| own.1 * n).sum::<f64>()
        };
        let starts = (0..EM_STARTS).map(|_| self.k_means(clusters, rng).assign(self.rows));
        let best =
            starts.max_by(|a, b| closeness(a).total_cmp(&closeness(b))).expect("there are starts");
        let (mut mixture, mut before) = (self.moments(clusters, &best).mixture(spreads), f64::MIN);
        for _ in 0..EM_ROUNDS {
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
        let mut moments = Moments::new(mixture.blanks.len(), self.rows.nfeatures());
        let (mut scores, mut likelihood) = (mixture.blanks.clone(), 0.0);
        for (row, copies) in
            izip!(self.rows.iter(), &self.copies).filter(|(_, copies)| **copies > 0.0)
        {
            mixture.score(row, &mut scores);
            likelihood += copies * softmax(&mut scores);
            let shares = scores.iter().enumerate().filter(|(_, share)| **share > 0.0);
            shares.for_each(|(cluster, share)| moments.add(row, cluster, copies * share));
        }
        (moments, likelihood / self.copies.iter().sum::<f64>())
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;
    use crate::blobs::rows;

    #[test]
    fn each_method_parts_two_distant_clouds() {
        let rng = &mut Rng::seed_from_u64(1);
        let point = |n: usize| {
            (0..3).map(|_| pipe_data::normal(rng, 10.0 * (n % 2) as f64, 1.0) as f32).collect()
        };
        let rows = rows(&Vec::from_iter((0..200).map(point)), false);
        let points = Points { rows: &rows, copies: vec![1.0; 200] };
        for mixture in
            [points.k_means(2, rng), points.farthest_first(2, rng), points.em(None, 20, rng)]
        {
            let clusters =
                mixture.assign(&rows).into_iter().map(|(cluster, _)| cluster).collect_vec();
            assert!(clusters[0] != clusters[1] && clusters.chunks(2).all_equal(), "{clusters:?}");
        }
    }
}
