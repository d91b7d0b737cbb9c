//! `split.holdout`.

use anyhow::{Result, ensure};
use pipe_data::{Random, Split, Traces};
use pipe_engine::{Input, Invalid, Job, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use super::{problem, share};

/// One split into training, validation and test rows. A size that the data cannot supply is an
/// error.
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
    /// How many unmonitored pages to train and validate on. By default all that `test` leaves.
    unmonitored_train: Option<usize>,
    /// How many unmonitored pages to test on. By default the fraction `test`.
    unmonitored_test: Option<usize>,
    /// Whether to draw the test rows at random. Otherwise they are each class's highest numbers.
    #[serde_inline_default(true)]
    shuffle: bool,
    #[serde(flatten)]
    random: Random,
}

impl Stage for Holdout {
    const KIND: &str = "split.holdout";
    type Output = Split;

    fn settle(&mut self) -> Result<(), Invalid> {
        let proper = 0.0 < self.test && self.test < 1.0;
        Invalid::unless(proper, "test", "`test` must be above 0 and below 1")?;
        Invalid::unless(self.validation < 1.0, "validation", "`validation` must be below 1")
    }

    fn run(&self, job: &Job) -> Result<()> {
        let samples = self.data.open()?.samples;
        let shuffle = |rows: &mut [usize]| {
            if self.shuffle {
                self.random.shuffle::<Self, _>(rows, |&row| samples[row].id.clone());
            }
        };
        let (mut pool, mut test) = (Vec::new(), Vec::new());
        let (sites, mut pages) = samples.by_site();
        for (site, mut rows) in sites {
            shuffle(&mut rows);
            let (had, used) = (rows.len(), self.per_site.unwrap_or(rows.len()));
            ensure!(used <= had, "`per_site` is {used}, but site {site} has only {had}");
            let tested = share(used, self.test);
            ensure!(
                tested > 0,
                "`test` is {}, which is none of site {site}'s {used} traces",
                self.test
            );
            pool.extend(&rows[..used - tested]);
            test.extend(&rows[used - tested..used]);
        }

        shuffle(&mut pages);
        let had = pages.len();
        let tested = self.unmonitored_test.unwrap_or(share(had, self.test));
        let trained = self.unmonitored_train.unwrap_or(had.saturating_sub(tested));
        ensure!(
            trained + tested <= had,
            "{trained} unmonitored pages are to train and {tested} to test, but the data has only {had}"
        );
        // From opposite ends, so that more training pages leave the test pages as they were.
        pool.extend(&pages[..trained]);
        test.extend(&pages[had - tested..]);

        let problem = problem::<Self>(&samples, pool, test, self.validation, &self.random)?;
        job.stat("train", problem.train.len());
        job.stat("validation", problem.validation.len());
        job.stat("test", problem.test.len());
        let problems = vec![problem];
        Split { samples, problems }.write(job)
    }
}
