//! Many binary SVMs that share their support vectors, and are evaluated together.
//!
//! All-vs-all on 1,000 users has half a million SVMs, whose dense weights would not fit in memory.
//! So each support vector is stored once, and each SVM keeps only its coefficients.

use anyhow::Result;
use itertools::{Itertools, izip};
use linfa::dataset::Records;
use pipe_data::{Metric, grouped};
use rayon::prelude::*;

use super::binary::BinarySvm;
use super::kernel::Kernel;
use crate::matrix::{Matrix, RowView};
use crate::rows::Rows;
use crate::solver::unconverged_metric;
use crate::tensors::{Stored, Tensors};

/// The most SVMs in a [`LinearBlock`]. Their decision values fit in a core's first-level cache.
const MAX_BLOCK_SIZE: usize = 4096;

/// Where the SVMs are evaluated by their support vectors, this many rows share one pass over them.
const LANES: usize = 16;

/// The binary SVMs of one multiclass model.
pub struct SvmSet {
    kernel: Kernel,
    /// Every row that is a support vector of any of the SVMs.
    support: Matrix,
    /// The SVMs, whose support ids refer to `support`.
    svms: Vec<BinarySvm>,
}

impl SvmSet {
    /// Takes SVMs whose support ids refer to `matrix`, and copies those rows out of it.
    pub fn new(kernel: Kernel, matrix: &Matrix, mut svms: Vec<BinarySvm>) -> Self {
        let mut support = Matrix::new(matrix.width(), matrix.is_sparse());
        let mut new_ids = vec![None; matrix.len()];
        for id in svms.iter_mut().flat_map(|svm| &mut svm.support_ids) {
            *id = *new_ids[*id as usize].get_or_insert_with(|| {
                support.push_row(matrix.row(*id));
                support.len() as u32 - 1
            });
        }
        Self { kernel, support, svms }
    }

    /// The metric that says how many of the SVMs did not converge.
    pub fn unconverged_metric(&self) -> Metric {
        let stopped = self.svms.iter().filter(|svm| !svm.converged).count();
        unconverged_metric(stopped, self.svms.len())
    }

    /// Calls `decide` for each row with the decision values of all the SVMs, and collects its
    /// results. The values of all rows are never in memory at once.
    pub fn map_decision_values<T: Send>(
        &self,
        rows: &Rows,
        decide: impl Fn(&[f32]) -> T + Sync,
    ) -> Vec<T> {
        if self.kernel == Kernel::Linear && !self.has_few_support_vectors() {
            let blocks = self.linear_blocks(rows);
            let decide_row = |values: &mut Vec<f32>, position| {
                values.clear();
                for block in &blocks {
                    block.append_decision_values(rows.get(position), values);
                }
                decide(values)
            };
            return (0..rows.nsamples()).into_par_iter().map_init(Vec::new, decide_row).collect();
        }
        let decide_chunk = |values: &mut Vec<f32>, ids: &[u32]| {
            values.resize(LANES * self.svms.len(), 0.0);
            write_decision_values(&self.svms, &self.kernel_values(&rows.matrix, ids), values);
            let of_lane = |lane: usize| &values[lane * self.svms.len()..][..self.svms.len()];
            (0..ids.len()).map(|lane| decide(of_lane(lane))).collect_vec()
        };
        // A thread takes a long run of chunks, because its buffer for the values can be large.
        let chunks = rows.ids.par_chunks(LANES);
        let run_length = chunks.len() / rayon::current_num_threads();
        chunks.with_min_len(run_length).map_init(Vec::new, decide_chunk).flatten_iter().collect()
    }

    /// Whether linear SVMs have fewer coefficients than weights, as those of all-vs-all do when
    /// each class has a few dense rows.
    fn has_few_support_vectors(&self) -> bool {
        let coefficients: usize = self.svms.iter().map(|svm| svm.coefficients.len()).sum();
        let width = self.support.width();
        !self.support.is_sparse()
            && self.support.len() * width + coefficients < self.svms.len() * width
    }

    /// Each support vector's kernel with up to [`LANES`] rows of `matrix`, one in each lane.
    fn kernel_values(&self, matrix: &Matrix, ids: &[u32]) -> Vec<[f32; LANES]> {
        let mut kernel_values = vec![[0.0; LANES]; self.support.len()];
        for (support_vector, lanes) in self.support.rows().zip(&mut kernel_values) {
            lanes[..ids.len()].copy_from_slice(&self.kernel.column(support_vector, matrix, ids));
        }
        kernel_values
    }

    /// The weight of each column in the SVM at this position. The kernel must be linear.
    pub fn weights(&self, position: usize) -> Vec<f64> {
        let mut weights = vec![0.0; self.support.width()];
        for (id, coefficient) in self.svms[position].support() {
            for (column, value) in self.support.row(id).entries() {
                weights[column] += coefficient * f64::from(value);
            }
        }
        weights
    }

    /// Works out the weights of all the SVMs, but only for the columns in which `rows` have values.
    fn linear_blocks(&self, rows: &Rows) -> Vec<LinearBlock> {
        let mut is_needed = vec![false; rows.nfeatures()];
        rows.iter().flat_map(RowView::entries).for_each(|(column, _)| is_needed[column] = true);
        let mut support = Matrix::new(is_needed.len(), true);
        for row in self.support.rows() {
            support.push_entries(row.entries().filter(|&(column, _)| is_needed[column]));
        }
        let block_size = self.svms.len().div_ceil(2 * rayon::current_num_threads());
        let blocks = self.svms.par_chunks(block_size.clamp(64, MAX_BLOCK_SIZE));
        blocks.map(|svms| LinearBlock::new(svms, &support)).collect()
    }
}

/// Fills `values` with all the SVMs' decision values for the first lane, then for the second, and so
/// on. A few SVMs are evaluated before any is written, so that each write fills a cache line.
#[multiversion::multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn write_decision_values(svms: &[BinarySvm], kernel_values: &[[f32; LANES]], values: &mut [f32]) {
    const TILE_SIZE: usize = 64;
    let mut tile = [[0.0; LANES]; TILE_SIZE];
    for (start, tile_svms) in (0..).step_by(TILE_SIZE).zip(svms.chunks(TILE_SIZE)) {
        for (svm, lanes) in izip!(tile_svms, &mut tile) {
            let mut sums = [svm.bias; LANES];
            for (&id, &coefficient) in izip!(&svm.support_ids, &svm.coefficients) {
                for (sum, &kernel_value) in izip!(&mut sums, &kernel_values[id as usize]) {
                    *sum += coefficient * f64::from(kernel_value);
                }
            }
            for (value, sum) in izip!(lanes, sums) {
                *value = sum as f32;
            }
        }
        for lane in 0..LANES {
            let of_lane = &mut values[lane * svms.len() + start..][..tile_svms.len()];
            for (value, lanes) in izip!(of_lane, &tile) {
                *value = lanes[lane];
            }
        }
    }
}

/// The nonzero weights of some linear SVMs, sorted by column. A sparse row then reads only the
/// weights of its own columns.
struct LinearBlock {
    /// Where each column starts in `weights`, and then where the last one ends.
    column_starts: Vec<u32>,
    weights: Vec<SvmWeight>,
    /// The bias of each SVM.
    biases: Vec<f32>,
}

/// One SVM's weight for some column.
#[derive(Clone, Copy, Default)]
struct SvmWeight {
    /// The SVM's position in its block.
    svm: u32,
    weight: f32,
}

impl LinearBlock {
    fn new(svms: &[BinarySvm], support: &Matrix) -> Self {
        // `sums` is all zeros again after each SVM, since the columns that it touched are cleared.
        let mut sums = vec![0.0; support.width()];
        let mut touched = Vec::new();
        let mut by_svm = Vec::new();
        for (position, svm) in (0..).zip(svms) {
            for (id, coefficient) in svm.support() {
                for (column, value) in support.row(id).entries() {
                    sums[column] += coefficient * f64::from(value);
                    touched.push(column);
                }
            }
            for column in touched.drain(..) {
                let weight = std::mem::take(&mut sums[column]);
                if weight != 0.0 {
                    by_svm
                        .push((column as u32, SvmWeight { svm: position, weight: weight as f32 }));
                }
            }
        }
        let by_svm = by_svm.iter().map(|&(column, weight)| (column as usize, weight));
        let (weights, column_starts) = grouped(support.width(), by_svm);
        Self { column_starts, weights, biases: svms.iter().map(|svm| svm.bias as f32).collect() }
    }

    /// Appends each SVM's decision value for `row` to `values`.
    fn append_decision_values(&self, row: RowView, values: &mut Vec<f32>) {
        let first = values.len();
        values.extend(&self.biases);
        let values = &mut values[first..];
        for (column, value) in row.entries() {
            let span = self.column_starts[column] as usize..self.column_starts[column + 1] as usize;
            for &SvmWeight { svm, weight } in &self.weights[span] {
                values[svm as usize] += weight * value;
            }
        }
    }
}

impl Stored for SvmSet {
    fn store(&self, tensors: &mut Tensors) {
        if let Some(gamma) = self.kernel.gamma() {
            tensors.put("gamma", &[gamma]);
        }
        self.support.store(tensors);
        for svm in &self.svms {
            tensors.put_list("machines.rows", &svm.support_ids);
            tensors.put_list("machines.coefficients", &svm.coefficients);
        }
        tensors.put("machines.biases", &self.svms.iter().map(|svm| svm.bias).collect_vec());
    }

    fn restore(tensors: &Tensors) -> Result<Self> {
        let mut svms = Vec::new();
        for (support_ids, coefficients, bias) in izip!(
            tensors.lists("machines.rows"),
            tensors.lists("machines.coefficients"),
            tensors.get("machines.biases")
        ) {
            svms.push(BinarySvm { support_ids, coefficients, bias, converged: true });
        }
        let kernel = tensors.scalar("gamma").map_or(Kernel::Linear, |gamma| Kernel::Rbf { gamma });
        Ok(Self { kernel, support: Matrix::restore(tensors)?, svms })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_data::clouds;

    #[test]
    fn linear_svms_give_the_same_values_by_their_weights_and_by_their_support_vectors() {
        let rows = clouds(1, 21, 3, false).records;
        let svm = |number: u32| {
            let support = [(number % 21, 0.5), (number % 5, -0.25)];
            BinarySvm::new(support.into_iter(), f64::from(number) / 100.0, true)
        };
        let set_of =
            |count| SvmSet::new(Kernel::Linear, &rows.matrix, (0..count).map(svm).collect());
        let (few, many) = (set_of(10), set_of(1000));
        assert!(many.has_few_support_vectors() && !few.has_few_support_vectors());

        for set in [few, many] {
            let by_row = set.map_decision_values(&rows, <[f32]>::to_vec);
            assert_eq!(by_row.len(), 21);
            for (row, values) in izip!(rows.iter(), by_row) {
                for (position, svm) in set.svms.iter().enumerate() {
                    let weights = set.weights(position);
                    let terms =
                        row.entries().map(|(column, value)| weights[column] * f64::from(value));
                    let expected = terms.sum::<f64>() + svm.bias;
                    assert!((f64::from(values[position]) - expected).abs() < 1e-4);
                }
            }
        }
    }
}
