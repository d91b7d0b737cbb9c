//! Sparse rows as coordinate descent wants them.

use indexmap::IndexMap;
use itertools::izip;
use rustc_hash::FxBuildHasher;

use crate::rows::Rows;

/// How much the bias and a crowded column count in a step, where a word counts 1.
pub const BIAS_COUPLING: f64 = 0.1;
pub const CROWDED_COUPLING: f64 = 0.02;

/// Distinct rows over the columns that they share. The bias is column 0, and the crowded follow.
pub struct Packed {
    /// For each of the problem's rows, its place among the distinct ones.
    pub places: Vec<u32>,
    pub ids: Vec<u32>,
    starts: Vec<u32>,
    /// The loose columns are scaled by the root of their coupling, and the crowded are centred.
    entries: Vec<(u32, f32)>,
    /// The squared norm of a row's columns that no other has. Those need no weights.
    pub private: Vec<f64>,
    /// The mean of each loose column.
    pub means: Vec<f64>,
    pub width: usize,
}

impl Packed {
    pub fn new(rows: &Rows) -> Self {
        let matrix = &rows.matrix;
        let (Rows { ids, .. }, places) = rows.distinct();

        // For each column, its rows and sum, and then its new number.
        let mut columns = IndexMap::<_, (usize, f64, u32), FxBuildHasher>::default();
        for (column, value) in ids.iter().flat_map(|&id| matrix.row(id).entries()) {
            let (count, sum, _) = columns.entry(column).or_default();
            (*count, *sum) = (*count + 1, *sum + f64::from(value));
        }
        let is_crowded = |count: usize| count > 1 && 10 * count > 9 * ids.len();
        let (mut crowded, mut means) = (Vec::new(), vec![0.0]);
        for (&column, (_, sum, _)) in columns.iter().filter(|(_, own)| is_crowded(own.0)) {
            crowded.push(column as u32);
            means.push(sum / ids.len() as f64);
        }
        let mut width = means.len();
        for (_, _, number) in columns.values_mut().filter(|own| own.0 > 1 && !is_crowded(own.0)) {
            *number = width as u32;
            width += 1;
        }

        let (mut starts, mut entries, mut private) = (vec![0], Vec::new(), Vec::new());
        for row in ids.iter().map(|&id| matrix.row(id)) {
            entries.push((0, BIAS_COUPLING.sqrt() as f32));
            for (number, &column, mean) in izip!(1.., &crowded, &means[1..]) {
                entries.push((
                    number,
                    ((f64::from(row.get(column)) - mean) * CROWDED_COUPLING.sqrt()) as f32,
                ));
            }
            let mut own = 0.0;
            for (column, value) in row.entries() {
                match columns[&column] {
                    (1, ..) => own += f64::from(value).powi(2),
                    (_, _, 0) => {}
                    (_, _, number) => entries.push((number, value)),
                }
            }
            private.push(own);
            starts.push(entries.len() as u32);
        }
        Self { places, ids, starts, entries, private, means, width }
    }

    #[inline]
    pub fn row(&self, place: usize) -> &[(u32, f32)] {
        &self.entries[self.starts[place] as usize..self.starts[place + 1] as usize]
    }
}
