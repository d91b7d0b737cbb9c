//! The test rows on which a model's leakage is measured.

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use pipe_data::{Prediction, Predictions};

/// One model's prediction for a visit that it never saw.
pub struct TestRow<'a> {
    /// The position of the true site among [`TestSet::sites`].
    pub site: usize,
    /// Rows share this number if they were made from one page load, as its sub-traces are.
    pub group: u32,
    /// Whether the row is in the second of two halves, which take each site's groups in turn.
    pub is_in_second_half: bool,
    pub prediction: Prediction<'a>,
}

/// A site that has test rows.
pub struct Site<'a> {
    pub name: &'a str,
    /// The site's position among the model's classes.
    pub class: usize,
    /// The number of the site's test rows.
    pub rows: usize,
}

/// The test rows of one model, without those of unmonitored pages.
pub struct TestSet<'a> {
    pub sites: Vec<Site<'a>>,
    /// The rows, site by site.
    pub rows: Vec<TestRow<'a>>,
}

impl<'a> TestSet<'a> {
    /// The test rows of each problem of the split. Only one model's rows can be compared, since
    /// each has an embedding of its own, and may have other classes.
    pub fn of_each_model(predictions: &'a Predictions) -> Result<Vec<Self>> {
        predictions.samples.ensure_one_label()?;
        let groups = predictions.samples.groups();
        let mut by_problem = IndexMap::<u32, IndexMap<_, Vec<_>>>::new();
        for row in predictions.scored().filter(|row| row.sample.class.is_some()) {
            let by_class = by_problem.entry(row.problem).or_default();
            by_class.entry(&row.sample.class).or_default().push(row);
        }
        ensure!(!by_problem.is_empty(), "no test sample is of a site that the model trained on");

        let mut sets = Vec::new();
        for (problem, by_class) in by_problem {
            let mut set = Self { sites: Vec::new(), rows: Vec::new() };
            for (class, rows) in by_class {
                // The decoys of a joined query are scored even if the model has no such class.
                let Some(position) = predictions.info.classes.get_index_of(class) else { continue };
                let site = set.sites.len();
                let name = class.as_deref().unwrap_or_default();
                set.sites.push(Site { name, class: position, rows: rows.len() });
                let mut groups_of_site = indexmap::IndexSet::new();
                for row in rows {
                    let group = groups[row.row as usize];
                    let (turn, _) = groups_of_site.insert_full(group);
                    let is_in_second_half = turn % 2 == 1;
                    set.rows.push(TestRow {
                        site,
                        group,
                        is_in_second_half,
                        prediction: row.prediction,
                    });
                }
            }
            ensure!(
                set.sites.len() > 1,
                "it needs test samples of at least two classes, and problem {problem} of the split \
                 has {}",
                set.sites.len()
            );
            sets.push(set);
        }
        Ok(sets)
    }

    /// The entropy of the sites in bits, if they are equally likely.
    pub fn entropy(&self) -> f64 {
        libm::log2(self.sites.len() as f64)
    }

    /// The probability of a row, if the sites are equally likely.
    pub fn weight(&self, row: &TestRow) -> f64 {
        1.0 / (self.sites.len() * self.sites[row.site].rows) as f64
    }

    /// How often the model's own decision is wrong, if the sites are equally likely.
    pub fn error(&self) -> f64 {
        let is_wrong = |row: &&TestRow| row.prediction.class() != Some(self.sites[row.site].class);
        self.rows.iter().filter(is_wrong).fold(0.0, |sum, row| sum + self.weight(row))
    }
}

/// The mean of a `value` of each of the models' `results`.
pub fn mean_of<T>(results: &[T], value: impl Fn(&T) -> f64) -> f64 {
    results.iter().map(value).sum::<f64>() / results.len() as f64
}
