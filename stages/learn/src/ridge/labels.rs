//! The classes of the training rows, which are what the regression is fitted to.

use std::ops::Range;

use itertools::Itertools;
use ndarray::{Array1, Array2};
use pipe_data::TrainingTask;

/// The classes of each training row, by the row's position among them.
pub struct Labels {
    /// Each row's classes. Unless `are_sets`, it has exactly one.
    pub of_row: Vec<Vec<usize>>,
    pub are_sets: bool,
    /// The number of rows that have each class.
    pub class_sizes: Vec<usize>,
}

impl Labels {
    /// The labels of these `rows` of a task.
    pub fn of(task: &TrainingTask, rows: &[u32]) -> Self {
        let labels_of = |&row: &u32| match &task.label_sets {
            Some(sets) => sets[row as usize].iter().copied().unique().collect(),
            None => vec![task.labels[row as usize]],
        };
        Self::new(
            rows.iter().map(labels_of).collect(),
            task.classes.len(),
            task.label_sets.is_some(),
        )
    }

    pub fn new(of_row: Vec<Vec<usize>>, class_count: usize, are_sets: bool) -> Self {
        let mut class_sizes = vec![0; class_count];
        for &class in of_row.iter().flatten() {
            class_sizes[class] += 1;
        }
        Self { of_row, are_sets, class_sizes }
    }

    /// The share of the rows that have each class.
    pub fn shares(&self) -> Array1<f32> {
        self.class_sizes.iter().map(|&size| size as f32 / self.of_row.len() as f32).collect()
    }

    /// For each row at these `positions`, a 1 for each of its classes and a 0 for the others, less
    /// the classes' shares.
    pub fn centred(&self, positions: Range<usize>) -> Array2<f32> {
        let mut targets = Array2::zeros((positions.len(), self.class_sizes.len())) - self.shares();
        for (row, classes) in self.of_row[positions].iter().enumerate() {
            for &class in classes {
                targets[(row, class)] += 1.0;
            }
        }
        targets
    }
}
