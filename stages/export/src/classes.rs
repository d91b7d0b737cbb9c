//! Classes as other tools take them: by number, with the unmonitored pages last.

use anyhow::Result;
use itertools::Itertools;
use pipe_data::{Class, Samples};

use crate::npz::Npz;

pub struct NumberedClasses {
    pub names: Vec<String>,
    /// For each row, the positions among `names` of its labels, in rising order. Unless the samples
    /// have sets of labels, there is exactly one.
    pub labels: Vec<Vec<usize>>,
    pub are_sets: bool,
}

impl NumberedClasses {
    pub fn of(samples: &Samples) -> Self {
        let mut classes = samples.classes(|_| true);
        let are_sets = samples.has_label_sets();
        if are_sets {
            // Merged traces meet their sites in no order. Where the sites are numbered from 0, this
            // gives each the column of its number.
            let number = |class: &Class| class.as_ref().and_then(|site| site.parse::<u64>().ok());
            classes.sort_by_cached_key(|class| (class.is_none(), number(class), class.clone()));
        }
        let labels_of = |row| {
            let labels = samples.label_set(row);
            labels.iter().filter_map(|label| classes.get_index_of(label)).sorted().collect()
        };
        Self {
            names: classes.iter().map(|class| class_name(class).to_owned()).collect(),
            labels: (0..samples.len()).map(labels_of).collect(),
            are_sets,
        }
    }

    /// Adds the arrays `y` and `classes` for these `rows`. `y` has each row's class, or for sets of
    /// labels a 0 or 1 for each class, as in WFlib.
    pub fn add_arrays(&self, npz: &mut Npz, rows: &[usize]) -> Result<()> {
        if self.are_sets {
            let marks = |&row: &usize| {
                let has = |class| u8::from(self.labels[row].contains(&class));
                (0..self.names.len()).map(has).collect()
            };
            npz.numbers("y", &[rows.len(), self.names.len()], rows.iter().map(marks))?;
        } else {
            let labels = rows.iter().map(|&row| self.labels[row][0] as i64).collect();
            npz.numbers("y", &[rows.len()], [labels])?;
        }
        npz.texts("classes", &[self.names.len()], &self.names)
    }
}

pub fn class_name(class: &Class) -> &str {
    class.as_deref().unwrap_or("unmonitored")
}
