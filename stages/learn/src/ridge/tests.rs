//! Holds the solver to plain formulas in 64 bits, and its held-out scores to real refits.

use itertools::Itertools;
use linfa_linalg::cholesky::SolveCInplace;
use ndarray::{Array2, Axis};
use pipe_data::{Rng, normal};
use pipe_simd::portable::PortableInt16;
use pipe_simd::product::{InstructionSet, MAX_WHOLE_NUMBER};
use proptest::prelude::*;
use rand::SeedableRng;

use super::cholesky::Cholesky;
use super::design::{Design, DesignMatrix, Options};
use super::gram::{Vectors, gram, gram_with};
use super::held_out::{HeldOutScores, HeldOutSet};
use super::labels::Labels;
use super::probabilities::Probabilities;
use super::solve::Solved;
use super::source::Source;
use super::statistics;
use super::triangle::Triangle;
use crate::matrix::Matrix;
use crate::test_data::fixed_cases;

const PENALTY: f64 = 0.01;
const OPTIONS: Options = Options { fisher_power: 0.75, max_columns: None, shares_unit: true };

/// Training rows of three classes, with their design.
struct Example {
    source: Source<'static>,
    rows: Vec<u32>,
    labels: Labels,
    design: Design,
}

impl Example {
    fn new(values: &Array2<f32>, options: &Options) -> Self {
        let mut matrix = Matrix::new(values.ncols(), false);
        for row in values.rows() {
            matrix.push_entries(row.iter().copied().enumerate());
        }
        let source = Source::Memory { matrix, vocabulary: None };
        let rows = (0..values.nrows() as u32).collect_vec();
        let labels = Labels::new((0..rows.len()).map(|row| vec![row % 3]).collect(), false);
        let design = Design::fit(&statistics::of_columns(&source, &rows, &labels), options);
        Self { source, rows, labels, design }
    }

    /// Normal clouds, in which each column tells one class a little.
    fn drawn(height: usize, width: usize) -> Self {
        let rng = &mut Rng::seed_from_u64((height * width) as u64);
        let draw = |(row, column)| normal(rng, if row % 3 == column % 3 { 6.0 } else { 5.0 }, 1.0);
        Self::new(&Array2::from_shape_fn((height, width), draw).mapv(|x| x as f32), &OPTIONS)
    }

    fn matrix(&self) -> DesignMatrix<'_> {
        self.design.rows(&self.source, &self.rows)
    }

    fn values(&self) -> Array2<f64> {
        self.matrix().block(0..self.rows.len(), 0..self.design.width()).mapv(f64::from)
    }

    /// The scores of all rows under a model that is fitted to the `training` ones.
    fn expected_scores(&self, training: &[usize]) -> Array2<f64> {
        let all = self.values();
        let penalty = PENALTY * all.iter().map(|x| x * x).sum::<f64>() / all.nrows() as f64;
        let all = &all - all.select(Axis(0), training).mean_axis(Axis(0)).unwrap();
        let values = all.select(Axis(0), training);
        let is_class = |(row, class): (usize, usize)| f64::from(training[row] % 3 == class);
        let targets = Array2::from_shape_fn((training.len(), 3), is_class);
        let mut system = values.t().dot(&values) + penalty * Array2::eye(all.ncols());
        let weights = system.solvec_into(values.t().dot(&targets)).unwrap();
        all.dot(&weights) + targets.mean_axis(Axis(0)).unwrap()
    }
}

fn assert_close<'a>(
    ours: impl IntoIterator<Item = &'a f32>,
    expected: impl IntoIterator<Item = &'a f64>,
) {
    for (&ours, expected) in ours.into_iter().zip_eq(expected) {
        assert!((f64::from(ours) - expected).abs() < 2e-3, "{ours} against {expected}");
    }
}

/// The entries on and below the diagonal, each with its row and column.
fn entries(triangle: &Triangle) -> Vec<((usize, usize), f32)> {
    let mut entries = Vec::new();
    for (number, strip) in triangle.strips.iter().enumerate() {
        let start = number * triangle.strip_width;
        for ((row, column), &entry) in
            strip.indexed_iter().filter(|((row, column), _)| row >= column)
        {
            entries.push(((start + row, start + column), entry));
        }
    }
    entries
}

#[test]
fn every_instruction_set_gives_the_same_gram_matrix() {
    // The sizes leave part of a word, a panel, a square and a slice over.
    for (height, width, vectors) in [
        (291, 1027, Vectors::Rows),
        (4099, 35, Vectors::Columns),
        (513, 259, Vectors::Columns),
        (3, 1, Vectors::Rows),
    ] {
        let example = Example::drawn(height, width);
        let values = example.values();
        let expected = match vectors {
            Vectors::Rows => values.dot(&values.t()),
            Vectors::Columns => values.t().dot(&values),
        };
        let portable = entries(&gram_with(PortableInt16, example.matrix(), vectors, &drop));
        assert_eq!(portable.len(), expected.nrows() * (expected.nrows() + 1) / 2);
        for &((row, column), entry) in &portable {
            let size = (expected[(row, row)] * expected[(column, column)]).sqrt();
            assert!((f64::from(entry) - expected[(row, column)]).abs() <= 3e-7 * size);
        }
        assert!(entries(&gram(example.matrix(), vectors, &drop)) == portable);
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = pipe_simd::x86::Avx2Int16::detect() {
            assert!(entries(&gram_with(avx2, example.matrix(), vectors, &drop)) == portable);
        }
    }
}

#[test]
fn the_largest_values_overflow_no_sum() {
    let values = Array2::from_shape_fn((2, 1500), |(row, _)| row as f32);
    let example = Example::new(&values, &OPTIONS);
    let largest = f64::from(MAX_WHOLE_NUMBER);
    assert!(example.values().iter().all(|value| value.abs() == largest));
    let trace = gram(example.matrix(), Vectors::Rows, &drop).trace();
    assert!((trace / (3000.0 * largest * largest) - 1.0).abs() < 1e-6);
}

#[test]
fn a_factor_solves_systems_of_several_strips_and_refuses_an_indefinite_one() {
    let size = 300;
    let matrix = Array2::from_shape_fn((size, size), |(i, j)| 0.9f32.powi(i.abs_diff(j) as i32));
    let expected = Array2::from_shape_fn((size, 260), |(i, j)| ((i * j) % 7) as f32);
    let mut values = matrix.dot(&expected);
    Cholesky::of(Triangle::of(matrix.view(), 128)).unwrap().solve(&mut values);
    assert_close(&values, &expected.mapv(f64::from));

    let mut indefinite = Triangle::of(matrix.view(), 128);
    indefinite.add_to_diagonal(-0.1);
    assert!(Cholesky::of(indefinite).is_none());
}

proptest! {
    #![proptest_config(fixed_cases())]

    /// About half of the cases take the primal form, and half the dual.
    #[test]
    fn scores_are_those_of_a_fit_with_or_without_the_rows(height in 20..90usize, width in 1..110usize) {
        let example = Example::drawn(height, width);
        let solved = Solved::new(example.matrix(), &example.labels, PENALTY, &drop).unwrap();
        let all = (0..height).collect_vec();
        assert_close(&solved.linear.scores(example.matrix()), &example.expected_scores(&all));

        let sets = [
            HeldOutSet { positions: vec![7], scored: vec![7] },
            HeldOutSet { positions: vec![2, 5, 9, 19], scored: vec![5] },
        ];
        for (set, held_out) in sets.iter().zip_eq(solved.held_out_scores(&sets)) {
            let training = all.iter().copied().filter(|row| !set.positions.contains(row));
            let expected = example.expected_scores(&training.collect_vec());
            assert_close(&held_out.scores, expected.row(set.scored[0]));
        }
    }
}

#[test]
fn columns_are_weighted_and_chosen_by_their_fisher_scores() {
    // The classes are 0, 1, 2, 0, 1, 2. In the second column their means are 1, 1 and 4, so the
    // variance is 2 between them and 1 within. In the third those are 2/9 and 1.
    let columns = [[7., 7., 7., 7., 7., 7.], [0., 0., 3., 2., 2., 5.], [0., 0., 1., 2., 2., 3.]];
    let values = Array2::from_shape_fn((6, 3), |(row, column)| columns[column][row]);
    let all = Example::new(&values, &OPTIONS).values();
    let deviations = [3f64.sqrt(), (11f64 / 9.0).sqrt()];
    let floor = 0.1 * (deviations[0] + deviations[1]) / 3.0;
    let second = 3.0 * 2f64.powf(0.75) / (deviations[0] + floor);
    let third = 5.0 / 3.0 * (2f64 / 9.0).powf(0.75) / (deviations[1] + floor);
    assert_eq!(all.row(5).to_vec(), [0.0, 2047.0, (2047.0 * third / second).round()]);

    let best = Example::new(&values, &Options { max_columns: Some(1), ..OPTIONS }).values();
    assert_eq!(best, all.select(Axis(1), &[1]));
}

#[test]
fn rows_that_are_all_alike_get_the_shares_of_the_classes() {
    for width in [2, 50] {
        let example = Example::new(&Array2::ones((4, width)), &OPTIONS);
        let solved = Solved::new(example.matrix(), &example.labels, PENALTY, &drop).unwrap();
        assert_close(solved.linear.scores(example.matrix()).row(0), &[0.5, 0.25, 0.25]);
    }
}

#[test]
fn a_class_without_training_rows_gets_no_column() {
    let labels = Labels::new(vec![vec![7], vec![2], vec![7]], false);
    assert_eq!((labels.of_row.concat(), labels.task_classes), (vec![1, 0, 1], vec![2, 7]));
    assert_eq!(labels.class_sizes, [1, 2]);
}

#[test]
fn the_probability_of_a_label_in_a_set_is_how_often_its_score_was_right() {
    // Of ten rows, nine have the two classes that they score high, and one has the other two.
    let sets = (0..1000).map(|row| if row % 10 == 0 { vec![2, 3] } else { vec![0, 1] });
    let labels = Labels::new(sets.collect(), true);
    let scores = vec![0.6, 0.6, 0.2, 0.2];
    let held_out = (0..1000).map(|position| HeldOutScores { position, scores: scores.clone() });
    let prediction = Probabilities::fit(&held_out.collect_vec(), &labels).predict(scores);
    assert_close(&*prediction.probabilities, &[0.9, 0.9, 0.1, 0.1]);
}
