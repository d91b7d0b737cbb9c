//! `split.holdout`.

use anyhow::{Result, ensure};
use pipe_data::{Random, Split, Traces};
use pipe_engine::{Input, Invalid, Job, Shortage, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use super::fractions::{check_fractions, fraction_of, problem_from_pool, shuffle_pool, test_count};
use super::labelled::TracesOrQueries;
use super::units::Units;

/// Splits traces once into training, validation and test rows. A size that the data cannot supply
/// is an error. With one seed, the rows that a smaller size trains and validates on lie within
/// those of a larger size.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Holdout {
    /// The traces to split.
    data: Input<Traces>,
    /// The fraction of each class to test on, rounded down.
    #[serde_inline_default(0.1)]
    #[schemars(range(min = 0, max = 1))]
    test: f64,
    /// The fraction of the other rows to validate on, rounded up. They are drawn at random from
    /// all classes together.
    #[serde_inline_default(0.05)]
    #[schemars(range(min = 0, max = 1))]
    validation: f64,
    /// How many traces of each site to use, those for testing included. By default all.
    #[schemars(range(min = 2))]
    per_site: Option<usize>,
    /// Whether every `per_site` is tested on the same traces: the fraction `test` of all that a
    /// site has. Otherwise each is tested on that fraction of its own, as in the Var-CNN paper.
    #[serde(default)]
    shared_test: bool,
    /// In place of `per_site`, how many traces of each site to train and validate on: the N of
    /// N-shot learning. Every N is tested on the same traces, the fraction `test` of each site.
    #[schemars(range(min = 1), extend("x-added" = [null]))]
    shots: Option<usize>,
    /// How many unmonitored pages to train and validate on. By default all that `test` leaves.
    unmonitored_train: Option<usize>,
    /// How many unmonitored pages to test on. By default the fraction `test`.
    unmonitored_test: Option<usize>,
    /// Whether to draw the test rows at random. Otherwise each class's highest-numbered traces are
    /// tested.
    #[serde_inline_default(true)]
    shuffle: bool,
    #[serde(flatten)]
    random: Random,
}

impl Stage for Holdout {
    const KIND: &str = "split.holdout";
    type Output = Split;

    fn resolve_defaults(&mut self) -> Result<(), Invalid> {
        let has_one_size = self.shots.is_none() || self.per_site.is_none();
        Invalid::unless(has_one_size, "shots", "give either `per_site` or `shots`")?;
        check_fractions(self.test, self.validation)
    }

    fn run(&self, job: &Job) -> Result<()> {
        let units = Units::new(TracesOrQueries::Traces(self.data.open()?));
        let samples = units.samples();
        if self
            .per_site
            .or(self.shots)
            .or(self.unmonitored_train)
            .or(self.unmonitored_test)
            .is_some()
        {
            ensure!(
                !units.has_repeats(),
                "the traces have subpages, which are split whole; give sizes to `traffic.select` \
                 instead"
            );
            ensure!(
                !samples.has_label_sets(),
                "the traces have sets of labels, so they can only be split by fractions"
            );
        }
        let (sites, mut unmonitored) = units.leaders_by_site();
        let mut shortage = Shortage::default();
        let smallest_site = sites.iter().min_by_key(|(_, rows)| rows.len());
        if let Some((per_site, (site, rows))) = self.per_site.zip(smallest_site) {
            shortage.limit("per_site", per_site, rows.len(), &format!("site {site}"));
        }
        if let Some((shots, (site, rows))) = self.shots.zip(smallest_site) {
            let untested = rows.len() - fraction_of(rows.len(), self.test);
            shortage.limit("shots", shots, untested, &format!("the training part of site {site}"));
        }
        let unmonitored_sizes = self.unmonitored_sizes(unmonitored.len(), &mut shortage);
        shortage.check()?;

        let shuffle = |rows: &mut [usize]| {
            if self.shuffle {
                self.random.shuffle::<Self, _>(rows, |&row| samples[row].id.to_string());
            }
        };
        // Training and test rows come from opposite ends of each class, so that more training rows
        // leave the test rows as they were. The pool has the training and the validation rows.
        let (mut pool, mut test) = (Vec::new(), Vec::new());
        for (site, mut rows) in sites {
            shuffle(&mut rows);
            let used = self.per_site.unwrap_or(rows.len());
            pool.extend(&rows[..self.shots.unwrap_or(used - fraction_of(used, self.test))]);
            let test_end = if self.shared_test { rows.len() } else { used };
            let test_start = test_end - test_count(test_end, self.test, site)?;
            test.extend(&rows[test_start..test_end]);
        }
        shuffle(&mut unmonitored);
        pool.extend(&unmonitored[..unmonitored_sizes.pool]);
        test.extend(&unmonitored[unmonitored.len() - unmonitored_sizes.test..]);

        shuffle_pool::<Self>(&mut pool, samples, &self.random);
        let problem = problem_from_pool(pool, test, self.validation)?;
        units.write(job, vec![problem])
    }
}

/// How many unmonitored pages go to each side.
struct UnmonitoredSizes {
    /// The pages to train or validate on.
    pool: usize,
    test: usize,
}

impl Holdout {
    /// Divides the `available` unmonitored pages, and notes in `shortage` if they are too few.
    fn unmonitored_sizes(&self, available: usize, shortage: &mut Shortage) -> UnmonitoredSizes {
        let usual_test = fraction_of(available, self.test);
        let test = self.unmonitored_test.unwrap_or(usual_test);
        let pool = self.unmonitored_train.unwrap_or(available.saturating_sub(test));
        if pool.saturating_add(test) > available {
            // The sizes that are suggested instead keep to the fraction `test`.
            let max_test = test.min(usual_test);
            let owner =
                |part| format!("the {part} part of the data's {available} unmonitored pages");
            shortage.limit("unmonitored_train", pool, available - max_test, &owner("training"));
            shortage.limit("unmonitored_test", test, max_test, &owner("test"));
        }
        UnmonitoredSizes { pool, test }
    }
}
