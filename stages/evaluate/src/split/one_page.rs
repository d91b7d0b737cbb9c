//! `split.one-page`.

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use itertools::Itertools;
use pipe_data::{Name, Part, Problem, Random, Samples, Split};
use pipe_engine::{Input, Job, Shortage, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::output::write_split;

/// Monitors each site alone. For each site of another split it makes a problem of that site's
/// traces against unmonitored pages, on the sides that they have there. Each problem tests on all
/// unmonitored test pages. `metrics.open-world` pools the problems, and lists each site's recall.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct OnePage {
    /// A split of traces that has unmonitored pages.
    split: Input<Split>,
    /// How many unmonitored pages each problem trains on. By default it has as many as it has
    /// traces of its site, so that guessing "unmonitored" gains nothing. It validates on no more
    /// pages than traces of its site, but on at least one.
    #[schemars(range(min = 1))]
    unmonitored_train: Option<usize>,
    #[serde(flatten)]
    random: Random,
}

impl Stage for OnePage {
    const KIND: &str = "split.one-page";
    type Output = Split;

    fn run(&self, job: &Job) -> Result<()> {
        let Split { samples, problems, subjects, .. } = self.split.open()?;
        samples.ensure_one_label()?;
        ensure!(subjects.is_empty(), "`split` is of a query log, and must be of traces");
        let first_rows = samples.first_rows_by_source();
        let mut one_page_problems = Vec::new();
        for problem in &problems {
            let [train, validation, test] =
                Part::ALL.map(|part| Side::new(&samples, &first_rows, problem.rows(part)));
            ensure!(
                !train.pages.is_empty() && !test.pages.is_empty(),
                "`split` must have unmonitored pages to train on and to test on"
            );
            let most_loads = train.sites.values().map(Vec::len).max();
            let asked = self.unmonitored_train.or(most_loads).unwrap_or(0);
            let mut shortage = Shortage::default();
            shortage.limit("unmonitored_train", asked, train.pages.len(), "the training part");
            shortage.check()?;

            for &site in test.sites.keys() {
                ensure!(train.loads_of(site) > 0, "site {site} has no trace to train on");
                let train_pages = self.unmonitored_train.unwrap_or(train.loads_of(site));
                one_page_problems.push(Problem {
                    train: self.rows(&train, site, train_pages, &samples),
                    validation: self.rows(
                        &validation,
                        site,
                        validation.loads_of(site).max(1),
                        &samples,
                    ),
                    test: self.rows(&test, site, test.pages.len(), &samples),
                });
            }
        }
        ensure!(!one_page_problems.is_empty(), "`split` tests no monitored site");
        write_split(job, Split::new(samples, one_page_problems))
    }
}

/// The rows that were made from one page load: its copies and sub-traces.
type Load = Vec<u32>;

/// The page loads in one part of a problem.
struct Side<'a> {
    sites: IndexMap<&'a Name, Vec<Load>>,
    /// The loads of unmonitored pages.
    pages: Vec<Load>,
}

impl<'a> Side<'a> {
    /// `first_rows` has, for each row of `samples`, the first row of its page load.
    fn new(samples: &'a Samples, first_rows: &[usize], rows: &[u32]) -> Self {
        let mut loads = IndexMap::<usize, Load>::new();
        for &row in rows {
            loads.entry(first_rows[row as usize]).or_default().push(row);
        }
        let mut side = Self { sites: IndexMap::new(), pages: Vec::new() };
        for (first_row, load) in loads {
            match &samples[first_row].class {
                Some(site) => side.sites.entry(site).or_default().push(load),
                None => side.pages.push(load),
            }
        }
        side
    }

    fn loads_of(&self, site: &Name) -> usize {
        self.sites.get(site).map_or(0, Vec::len)
    }
}

impl OnePage {
    /// The rows of `site` on one `side`, shuffled together with those of up to `page_count`
    /// unmonitored pages. Each site draws its own pages.
    fn rows(&self, side: &Side, site: &Name, page_count: usize, samples: &Samples) -> Vec<u32> {
        let shuffle = |loads: &mut [&Load], purpose: &str| {
            let id = |load: &Load| &samples[load[0] as usize].id;
            self.random.shuffle::<Self, _>(loads, |load| format!("{purpose} {site} {}", id(load)));
        };
        let mut loads = side.pages.iter().collect_vec();
        if page_count < loads.len() {
            shuffle(&mut loads, "draw");
            loads.truncate(page_count);
        }
        loads.extend(side.sites.get(site).into_iter().flatten());
        shuffle(&mut loads, "order");
        loads.into_iter().flatten().copied().collect()
    }
}
