//! `learn.naive-bayes`.

use std::f64::consts::{SQRT_2, TAU};

use anyhow::Result;
use itertools::{Itertools, izip};
use linfa::Error;
use linfa::dataset::Records;
use linfa::traits::Fit;
use pipe_data::{Answer, Predictions};
use pipe_engine::{Invalid, Job, Stage};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::arrays::{Arrays, Stored};
use crate::learner::{Learner, Learning, Lesson};
use crate::logistic::softmax;
use crate::rows::{Answers, Classes, Labelled, Rows, predicts};
use crate::tree::Ranked;
use crate::zero_r::Priors;

/// WEKA's least chance of a bin.
const LEAST: f64 = 1e-75;

/// WEKA's naive Bayes: each column is a normal distribution over bins, even where it is a word's 0
/// or 1. A word in under 3% of a class's rows is then almost no evidence.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NaiveBayes {
    #[serde(flatten)]
    learning: Learning,
}

impl Stage for NaiveBayes {
    const KIND: &str = "learn.naive-bayes";
    type Output = Predictions;

    fn settle(&mut self) -> Result<(), Invalid> {
        self.learning.settle();
        Ok(())
    }

    fn run(&self, job: &Job) -> Result<()> {
        crate::run::run(self, job)
    }
}

impl Learner for NaiveBayes {
    type Model = Model;

    fn learning(&self) -> &Learning {
        &self.learning
    }

    fn fit(&self, data: &Labelled, _: &mut Lesson) -> Result<Model> {
        Ok(Params.fit(data)?)
    }
}

struct Params;

pub struct Model {
    priors: Priors,
    /// Each column's bin.
    widths: Vec<f64>,
    /// For each column and then each class: the mean and the deviation.
    normals: Vec<[f64; 2]>,
}

impl Fit<Rows, Classes, Error> for Params {
    type Object = Model;

    fn fit(&self, data: &Labelled) -> Result<Model, Error> {
        let widths =
            Ranked::new(&data.records.distinct().0).columns.into_iter().map(|column| match &column
                .taken()[..]
            {
                all @ [least, .., greatest] => {
                    (f64::from(*greatest) - f64::from(*least)) / (all.len() - 1) as f64
                }
                _ => 0.01,
            });
        let (widths, classes) = (widths.collect_vec(), data.targets.count);
        let mut normals = vec![[0.0; 2]; widths.len() * classes];
        for (row, class) in izip!(data.records.iter(), &data.targets.labels) {
            for (column, value) in row.entries() {
                let ([sum, squares], value) =
                    (&mut normals[column * classes + class], binned(value, widths[column]));
                (*sum, *squares) = (*sum + value, *squares + value * value);
            }
        }
        let sizes =
            data.targets.members().iter().map(|rows| rows.len().max(1) as f64).collect_vec();
        for (normals, width) in izip!(normals.chunks_mut(classes), &widths) {
            for (normal, size) in izip!(normals, &sizes) {
                let [mean, square] = normal.map(|sum| sum / size);
                *normal = [mean, (square - mean * mean).abs().sqrt().max(width / 6.0)];
            }
        }
        Ok(Model { priors: Priors::of(data), widths, normals })
    }
}

fn binned(value: f32, width: f64) -> f64 {
    (f64::from(value) / width).round_ties_even() * width
}

/// The chance of the bin that holds `value`.
fn likelihood(value: f32, width: f64, [mean, deviation]: [f64; 2]) -> f64 {
    let below =
        |edge: f64| libm::erfc((mean - binned(value, width) - edge) / deviation / SQRT_2) / 2.0;
    (below(width / 2.0) - below(-width / 2.0)).max(LEAST)
}

/// One class's distribution in one column, in units of its deviation.
struct Standard {
    normal: [f64; 2],
    sharpness: f64,
    /// The logarithm of the chance of a narrow bin at the mean.
    peak: f64,
}

impl Standard {
    fn new(width: f64, normal: [f64; 2]) -> Self {
        Self { normal, sharpness: normal[1].recip(), peak: (width / normal[1] / TAU.sqrt()).ln() }
    }

    /// The logarithm of [`likelihood`], by a series where the bin is narrow. Far above the mean WEKA's
    /// two terms both round to 1, and far below it they are under its least.
    #[inline]
    fn log_likelihood(&self, [value, bin]: [f64; 2], width: f64) -> f64 {
        let (z, h) = ((bin - self.normal[0]) * self.sharpness, width * self.sharpness);
        if z - h / 2.0 > 8.5 || z + h / 2.0 < -19.0 {
            LEAST.ln()
        } else if z < 6.0 && h * (z.abs() + 2.0) < 1.0 {
            let (z2, h2) = (z * z, h * h);
            let curved = h2 * ((z2 - 1.0) / 24.0 - h2 * (z2 * z2 + 4.0 * z2 - 2.0) / 2880.0);
            (self.peak - z2 / 2.0 + curved).max(LEAST.ln())
        } else {
            likelihood(value as f32, width, self.normal).ln()
        }
    }
}

impl Model {
    /// Every column counts, so each row starts from the score of a row of zeros.
    fn answers(&self, rows: &Rows) -> Answers {
        let classes = self.priors.0.len();
        let standards = self
            .normals
            .iter()
            .enumerate()
            .map(|(n, &own)| Standard::new(self.widths[n / classes], own));
        let standards = standards.collect_vec();
        let logs = |column: usize, value: f32| {
            let width = self.widths[column];
            let value = [value.into(), binned(value, width)];
            standards[column * classes..][..classes]
                .iter()
                .map(move |own| own.log_likelihood(value, width))
        };
        let zeros = (0..rows.nfeatures()).flat_map(|column| logs(column, 0.0)).collect_vec();
        let mut blank = self.priors.0.iter().map(|prior| prior.ln()).collect_vec();
        zeros
            .chunks(classes)
            .for_each(|own| izip!(&mut blank, own).for_each(|(sum, log)| *sum += log));
        let answer = |position| {
            let mut scores = blank.clone();
            for (column, value) in rows.get(position).entries() {
                izip!(&mut scores, logs(column, value), &zeros[column * classes..])
                    .for_each(|(sum, own, zero)| *sum += own - zero);
            }
            softmax(&mut scores);
            Answer::by_probabilities(scores.iter().map(|&p| p as f32).collect())
        };
        (0..rows.nsamples()).into_par_iter().map(answer).collect()
    }
}

predicts!(Model);

impl Stored for Model {
    fn store(&self, arrays: &mut Arrays) {
        self.priors.store(arrays);
        arrays.put("widths", &self.widths);
        arrays.put("normals", self.normals.as_flattened());
    }

    fn restore(arrays: &Arrays) -> Result<Self> {
        let normals = arrays.get("normals").as_chunks().0.to_vec();
        Ok(Self { priors: Priors::restore(arrays)?, widths: arrays.get("widths"), normals })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortcuts_give_the_same_logarithm() {
        for (width, step) in itertools::iproduct!([0.001, 0.05, 0.2, 0.45, 2.0], -300..150) {
            let (value, normal) = (step as f32 / 10.0, [0.3, 1.1]);
            let ours = Standard::new(width, normal)
                .log_likelihood([value.into(), binned(value, width)], width);
            assert!(
                (ours - likelihood(value, width, normal).ln()).abs() < 2e-5,
                "{value} in {width}"
            );
        }
    }

    #[test]
    fn a_words_likelihoods_follow_from_its_share() {
        for (share, expected) in [
            (0.0f64, [0.997300, 0.00134990]),
            (0.01, [0.997252, 0.00164106]),
            (0.1, [0.886039, 0.0912097]),
            (0.5, [0.477250, 0.477250]),
        ] {
            let normal = [share, (share * (1.0 - share)).sqrt().max(1.0 / 6.0)];
            assert!(
                izip!([0.0, 1.0], expected)
                    .all(|(x, p)| (likelihood(x, 1.0, normal) / p - 1.0).abs() < 1e-5)
            );
        }
    }
}
