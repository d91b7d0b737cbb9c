//! Training rows column by column, each value replaced by its rank, so that trees sort small integers.

use itertools::Itertools;
use linfa::dataset::Records;
use rayon::prelude::*;

use crate::rows::Rows;

/// A column with fewer nonzero values than one in this many lists them.
const LISTED: usize = 8;

pub struct Ranked {
    pub rows: Rows,
    pub columns: Vec<Column>,
}

pub struct Column {
    /// The distinct values in rising order. Zero is always among them.
    pub values: Vec<f32>,
    /// The rank of zero.
    pub zero: u32,
    /// Of each row, or of each listed one.
    pub ranks: Vec<u32>,
    /// The positions of the nonzero rows, if they are few.
    pub listed: Option<Vec<u32>>,
}

impl Ranked {
    pub fn new(rows: &Rows) -> Self {
        let mut columns = vec![Vec::new(); rows.nfeatures()];
        for (position, row) in rows.iter().enumerate() {
            row.entries()
                .for_each(|(column, value)| columns[column].push((position as u32, value)));
        }
        let columns = columns.into_par_iter().map(|entries| Column::new(&entries, rows.nsamples()));
        Self { rows: rows.clone(), columns: columns.collect() }
    }
}

impl Records for Ranked {
    type Elem = f32;

    fn nsamples(&self) -> usize {
        self.rows.nsamples()
    }

    fn nfeatures(&self) -> usize {
        self.columns.len()
    }
}

impl Column {
    fn new(entries: &[(u32, f32)], rows: usize) -> Self {
        let values = entries.iter().map(|&(_, value)| value).chain([0.0]);
        let values = values.sorted_unstable_by(f32::total_cmp).dedup().collect_vec();
        let rank = |value: f32| values.partition_point(|&other| other < value) as u32;
        let zero = rank(0.0);
        if entries.len() * LISTED < rows {
            let (listed, ranks) = entries.iter().map(|&(row, value)| (row, rank(value))).unzip();
            return Self { values, zero, ranks, listed: Some(listed) };
        }
        let mut ranks = vec![zero; rows];
        entries.iter().for_each(|&(row, value)| ranks[row as usize] = rank(value));
        Self { values, zero, ranks, listed: None }
    }

    #[inline]
    pub fn rank(&self, row: u32) -> u32 {
        let place = self.listed.as_ref().map_or(Ok(row as usize), |rows| rows.binary_search(&row));
        place.map_or(self.zero, |place| self.ranks[place])
    }

    /// A threshold that the lower rank does not exceed and the higher does.
    pub fn between(&self, [lower, higher]: [u32; 2]) -> f32 {
        let (lower, higher) = (self.values[lower as usize], self.values[higher as usize]);
        Some(lower.midpoint(higher)).filter(|&middle| middle < higher).unwrap_or(lower)
    }
}
