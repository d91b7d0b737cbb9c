//! Each column's mean, spread and Fisher score over the training rows, in one pass.

use itertools::{Itertools, izip};
use rayon::prelude::*;

use super::labels::Labels;
use super::source::Source;

/// How many columns one thread sums at a time. Their sums for every class stay in its cache.
const STRIP_COLUMNS: usize = 1024;

/// How many rows all threads work through together, so that the file is read once, in order.
const BLOCK_ROWS: usize = 2048;

/// The variance within the classes counts as at least this share of the whole. That bounds the
/// score of a column that happens to be constant within each class.
const MIN_WITHIN_SHARE: f64 = 0.05;

/// What the training rows hold in one column.
pub struct ColumnStatistics {
    pub mean: f64,
    /// The standard deviation. It is exactly 0 for a constant column.
    pub deviation: f64,
    /// The greatest distance of a value from the mean.
    pub reach: f64,
    /// The variance between the classes' means, over the variance within the classes.
    pub fisher_score: f64,
}

/// Describes each column over these `rows`.
pub fn of_columns(source: &Source, rows: &[u32], labels: &Labels) -> Vec<ColumnStatistics> {
    let columns = (0..source.width() as u32).collect_vec();
    let new_strip = |columns| Strip::new(columns, labels.class_sizes.len());
    let mut strips = columns.chunks(STRIP_COLUMNS).map(new_strip).collect_vec();
    for (rows, classes) in izip!(rows.chunks(BLOCK_ROWS), labels.of_row.chunks(BLOCK_ROWS)) {
        strips.par_iter_mut().for_each(|strip| add_rows(strip, source, rows, classes));
    }
    strips.par_iter().flat_map_iter(|strip| strip.finish(labels)).collect()
}

/// The running sums of some columns.
struct Strip<'a> {
    columns: &'a [u32],
    least: Vec<f32>,
    greatest: Vec<f32>,
    sums: Vec<f64>,
    square_sums: Vec<f64>,
    /// The sums over the rows of each class, one class after the other.
    class_sums: Vec<f64>,
}

#[multiversion::multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
fn add_rows(strip: &mut Strip, source: &Source, rows: &[u32], classes: &[Vec<usize>]) {
    let width = strip.columns.len();
    let mut values = vec![0.0; width];
    for (&row, classes) in izip!(rows, classes) {
        source.read(row, strip.columns, &mut values);
        for (&value, least, greatest) in izip!(&values, &mut strip.least, &mut strip.greatest) {
            *least = if value < *least { value } else { *least };
            *greatest = if value > *greatest { value } else { *greatest };
        }
        for (&value, sum, square_sum) in izip!(&values, &mut strip.sums, &mut strip.square_sums) {
            *sum += f64::from(value);
            *square_sum += f64::from(value) * f64::from(value);
        }
        for class in classes {
            for (&value, sum) in izip!(&values, &mut strip.class_sums[class * width..][..width]) {
                *sum += f64::from(value);
            }
        }
    }
}

impl<'a> Strip<'a> {
    fn new(columns: &'a [u32], class_count: usize) -> Self {
        let width = columns.len();
        Self {
            columns,
            least: vec![f32::INFINITY; width],
            greatest: vec![f32::NEG_INFINITY; width],
            sums: vec![0.0; width],
            square_sums: vec![0.0; width],
            class_sums: vec![0.0; class_count * width],
        }
    }

    fn finish(&self, labels: &Labels) -> Vec<ColumnStatistics> {
        let width = self.columns.len();
        let row_count = labels.of_row.len() as f64;
        let means = self.sums.iter().map(|sum| sum / row_count).collect_vec();

        // A row with several labels counts once for each.
        let label_count = labels.class_sizes.iter().sum::<usize>() as f64;
        let mut between = vec![0.0; width];
        for (&size, class_sums) in izip!(&labels.class_sizes, self.class_sums.chunks(width)) {
            let share = size as f64 / label_count;
            let inverse_size = (size as f64).recip();
            for (between, class_sum, mean) in izip!(&mut between, class_sums, &means) {
                *between += share * (class_sum * inverse_size - mean).powi(2);
            }
        }

        let describe = |index: usize| {
            let mean = means[index];
            let (least, greatest) = (f64::from(self.least[index]), f64::from(self.greatest[index]));
            if least == greatest {
                return ColumnStatistics { mean, deviation: 0.0, reach: 0.0, fisher_score: 0.0 };
            }
            let reach = f64::max(greatest - mean, mean - least);
            // The difference can cancel to nothing, but the furthest value alone gives this much.
            let least_variance = reach * reach / row_count;
            let variance = (self.square_sums[index] / row_count - mean * mean).max(least_variance);
            let within = f64::max(variance - between[index], MIN_WITHIN_SHARE * variance);
            let fisher_score = between[index] / within;
            ColumnStatistics { mean, deviation: variance.sqrt(), reach, fisher_score }
        };
        (0..width).map(describe).collect()
    }
}
