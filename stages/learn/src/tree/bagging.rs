//! Many trees, each on its own draw of the rows.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use linfa::Error;
use linfa::dataset::Records;
use linfa::traits::Fit;
use ndarray::Array1;
use pipe_data::Rng;
use rand::RngExt;
use rayon::prelude::*;

use super::grow::{Grown, Params, Sample};
use super::model::Tree;
use super::ranked::Ranked;
use crate::rows::{Classes, Labelled, Rows};

pub struct Bagging<'a> {
    /// One for each tree.
    pub params: Vec<Params>,
    /// Whether each draws as many rows as there are, with replacement. Otherwise it has them all.
    pub bootstrap: bool,
    pub progress: &'a (dyn Fn(f64) + Sync),
}

pub struct Bagged {
    pub trees: Vec<Tree>,
    /// Each column's share of the impurity that a tree removes, averaged over the trees.
    pub importances: Vec<f64>,
}

impl Fit<Rows, Classes, Error> for Bagging<'_> {
    type Object = Bagged;

    fn fit(&self, data: &Labelled) -> Result<Bagged, Error> {
        let (ranked, done) = (Ranked::new(&data.records), AtomicUsize::new(0));
        let grow = |params: &Params| {
            let (mut params, mut sample) = (params.clone(), Sample::new(&ranked, &data.targets));
            if self.bootstrap {
                sample = sample.with_weights(draw(data.nsamples(), &mut params.rng));
            }
            let Grown { tree, gains } = params.fit(&sample)?;
            (self.progress)((done.fetch_add(1, Relaxed) + 1) as f64 / self.params.len() as f64);
            let total: f64 = gains.iter().sum();
            let shares = tree.columns.iter().zip(gains).filter(|(_, gain)| *gain > 0.0);
            let shares =
                Vec::from_iter(shares.map(|(&column, gain)| (column, (gain / total) as f32)));
            Ok((tree, shares))
        };
        let grown: Vec<_> =
            self.params.par_iter().with_max_len(1).map(grow).collect::<Result<_, Error>>()?;
        let mut importances = vec![0.0; data.nfeatures()];
        for &(column, share) in grown.iter().flat_map(|(_, shares)| shares) {
            importances[column as usize] += f64::from(share) / grown.len() as f64;
        }
        Ok(Bagged { trees: grown.into_iter().map(|(tree, _)| tree).collect(), importances })
    }
}

fn draw(rows: usize, rng: &mut Rng) -> Array1<f32> {
    let mut weights = Array1::zeros(rows);
    (0..rows).for_each(|_| weights[rng.random_range(0..rows)] += 1.0);
    weights
}
