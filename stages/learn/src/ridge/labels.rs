//! The classes of the training rows, which are what the regression is fitted to.

use std::ops::Range;

use itertools::Itertools;
use ndarray::{Array1, Array2};
use pipe_data::TrainingTask;

/// The classes of each training row, by the row's position among them.
///
/// The regression knows only the classes that have training rows, and numbers those from 0. Any
/// other would score 0 in every row, and so take a share of the probability.
pub struct Labels {
    /// Each row's classes. Unless `are_sets`, it has exactly one.
    pub of_row: Vec<Vec<usize>>,
    pub are_sets: bool,
    /// The number of rows that have each class.
    pub class_sizes: Vec<usize>,
    /// The task's number for each class, in rising order.
    pub task_classes: Vec<u32>,
}

impl Labels {
    /// The labels of these `rows` of a task.
    pub fn of(task: &TrainingTask, rows: &[u32]) -> Self {
        let labels_of = |&row: &u32| match &task.label_sets {
            Some(sets) => sets[row as usize].iter().copied().unique().collect(),
            None => vec![task.labels[row as usize]],
        };
        Self::new(rows.iter().map(labels_of).collect(), task.label_sets.is_some())
    }

    /// Takes each row's classes, by the task's numbers for them.
    pub fn new(mut of_row: Vec<Vec<usize>>, are_sets: bool) -> Self {
        let present = of_row.iter().flatten().map(|&class| class as u32);
        let task_classes = present.sorted_unstable().dedup().collect_vec();
        let mut class_sizes = vec![0; task_classes.len()];
        for class in of_row.iter_mut().flatten() {
            *class = task_classes.partition_point(|&other| (other as usize) < *class);
            class_sizes[*class] += 1;
        }
        Self { of_row, are_sets, class_sizes, task_classes }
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
