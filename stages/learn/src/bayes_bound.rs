//! `metrics.bayes-bound`: estimates of the least error that any attack can have.

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use itertools::{Itertools, izip};
use linfa::dataset::Records;
use pipe_data::{Features, Metric, Metrics, Random, Sample, Samples, Traces};
use pipe_engine::{Input, Invalid, Job, Stage};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::dataset::{Dataset, Targets};
use crate::matrix::Matrix;
use crate::nearest::NeighbourIndex;
use crate::provenance::Provenance;
use crate::rows::Rows;
use crate::scaling::{Scale, Scaling};
use crate::tree::out_of_bag_errors;

/// The number of trees in the forest whose error is one of the estimates.
const TREES: usize = 200;

/// What no attack can do better than, among equally likely classes. Unmonitored pages are left out,
/// and so are all of a defense's copies but the first.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct BayesBound {
    /// The features from which to estimate Cherubin's `error_bound`. That is derived from the least
    /// of three errors: the nearest neighbour's on the columns as they are, the same on
    /// standardised columns, and a random forest's. It holds only for attacks on these features
    /// that have about as many samples.
    features: Option<Input<Features>>,
    /// The traces from which to compute `best_accuracy`, the accuracy of an attack that knows the
    /// commonest site of each distinct trace. That is informative only for a constant-rate defense,
    /// which makes many traces the same.
    traces: Option<Input<Traces>>,
    #[serde(flatten)]
    random: Random,
}

impl Stage for BayesBound {
    const KIND: &str = "metrics.bayes-bound";
    type Output = Metrics;

    fn resolve_defaults(&mut self) -> Result<(), Invalid> {
        let has_input = self.features.is_some() || self.traces.is_some();
        Invalid::unless(has_input, "features", "give `features` or `traces`")
    }

    fn run(&self, job: &Job) -> Result<()> {
        let mut metrics = Metrics::new(false);
        if let Some(features) = &self.features {
            let features = features.open()?;
            metrics.synthetic |= features.samples.synthetic;
            metrics.metrics.extend(self.error_metrics(features)?);
        }
        if let Some(traces) = &self.traces {
            let traces = traces.open()?;
            metrics.synthetic |= traces.samples.synthetic;
            let accuracy = Metric::new("best_accuracy", "Best accuracy", best_accuracy(&traces)?);
            metrics.metrics.push(accuracy.headline());
        }
        metrics.write(job)
    }
}

impl BayesBound {
    /// The bound, and the errors that it is derived from.
    fn error_metrics(&self, mut features: Features) -> Result<Vec<Metric>> {
        let Monitored { rows, targets, probabilities } = Monitored::among(&features.samples)?;
        ensure_no_site_is_one_group(&features.samples, &rows, &targets)?;
        if let Some(length) = features.length_for(rows.iter().copied()) {
            features.set_length(length)?;
        }
        let data = Dataset::new(Rows::all(Matrix::read(&features, &rows)?), targets);
        let scaling = Scaling::fit(Scale::Standard, &data.records).expect("the scale is not none");
        let scaled = Dataset::new(Rows::all(scaling.apply(&data.records)), data.targets.clone());
        let rngs = (0..TREES).map(|tree| self.random.rng::<Self>(&tree.to_string())).collect();

        let mean =
            |errors: Vec<f64>| izip!(&probabilities, errors).map(|(p, e)| p * e).sum::<f64>();
        let nearest = mean(nearest_neighbour_errors(&data));
        let nearest_scaled = mean(nearest_neighbour_errors(&scaled));
        let forest = mean(out_of_bag_errors(&data, rngs)?);
        let class_count = data.targets.class_count;
        let bound = error_bound(nearest.min(nearest_scaled).min(forest), class_count);
        Ok(vec![
            Metric::new("error_bound", "Error bound", bound).headline(),
            Metric::new("nearest_error", "Nearest neighbour's error", nearest),
            Metric::new(
                "nearest_error_scaled",
                "Nearest neighbour's error, standardised",
                nearest_scaled,
            ),
            Metric::new("forest_error", "Forest's error", forest),
            Metric::new("epsilon", "Bound over guessing", bound / guessing_error(class_count)),
        ])
    }
}

/// The samples of monitored sites, in their first copy.
pub struct Monitored {
    /// The samples' row numbers in their artifact.
    pub rows: Vec<usize>,
    pub targets: Targets,
    /// The probability of each sample, if all sites are equally likely.
    probabilities: Vec<f64>,
}

impl Monitored {
    pub fn among(samples: &Samples) -> Result<Self> {
        samples.ensure_one_label()?;
        let (mut sites, _) = samples.by_site();
        for visits in sites.values_mut() {
            visits.retain(|&row| samples.copy(row) == 0);
        }
        sites.retain(|_, visits| !visits.is_empty());
        ensure!(sites.len() > 1, "it needs at least two classes");
        let mut rows = Vec::new();
        let mut labels = Vec::new();
        let mut probabilities = Vec::new();
        for (class, visits) in sites.values().enumerate() {
            for &row in visits {
                rows.push(row);
                labels.push(class);
                probabilities.push(1.0 / (sites.len() * visits.len()) as f64);
            }
        }
        let provenance =
            Provenance::of_each(samples).map(|all| rows.iter().map(|&row| all[row]).collect());
        let targets = Targets { labels, class_count: sites.len(), provenance };
        Ok(Self { rows, targets, probabilities })
    }
}

/// Fails if the several rows of some site are all related. Held out together, every one of them
/// would count as an error however well an attack does, and so make the defense look safer.
fn ensure_no_site_is_one_group(samples: &Samples, rows: &[usize], targets: &Targets) -> Result<()> {
    for groups in targets.groups_by_class() {
        if let [only_group] = &groups[..] {
            let site = samples[rows[only_group[0]]].class.as_deref().unwrap_or_default();
            ensure!(
                only_group.len() == 1,
                "the traces of site {site} are all of one subpage or one page load, so none can be \
                 held out to estimate an error"
            );
        }
    }
    Ok(())
}

/// The error of the nearest neighbour for each row, with the row and its relatives left out. Where
/// several rows are equally near, it is the share of them that are of another class.
fn nearest_neighbour_errors(data: &Dataset) -> Vec<f64> {
    let (index, indexed_rows) = NeighbourIndex::new(data);
    let groups = data.targets.groups();
    let mut group_of_row = vec![&[][..]; data.nsamples()];
    for group in &groups {
        group.iter().for_each(|&row| group_of_row[row] = group);
    }
    let error_of = |row: usize| {
        let left_out =
            group_of_row[row].iter().map(|&relative| indexed_rows[relative]).collect_vec();
        1.0 - index.class_shares(data.records.get(row), 1, &left_out)[data.targets.labels[row]]
    };
    (0..data.nsamples()).into_par_iter().map(error_of).collect()
}

/// The accuracy of predicting, for each distinct trace, the site that is likeliest to produce it.
fn best_accuracy(traces: &Traces) -> Result<f64> {
    let Monitored { rows, targets, probabilities } = Monitored::among(&traces.samples)?;
    // A signature covers all that any features can read of a trace: a hash of its cells, and the
    // totals that were recorded beside them.
    let signature_of = |&row: &usize| {
        let totals = traces.facts(row).totals.map(|totals| totals.map(f32::to_bits));
        (Sample::of_trace("", None, &traces.cells(row)).id, totals)
    };
    let signatures: Vec<_> = rows.par_iter().map(signature_of).collect();
    let mut joint_probabilities = IndexMap::<_, IndexMap<usize, f64>>::new();
    for (signature, class, probability) in izip!(signatures, targets.labels, probabilities) {
        *joint_probabilities.entry(signature).or_default().entry(class).or_default() += probability;
    }
    let of_likeliest_class =
        |by_class: &IndexMap<_, f64>| by_class.values().copied().fold(0.0, f64::max);
    let terms = joint_probabilities.values().map(of_likeliest_class);
    Ok(terms.sorted_by(f64::total_cmp).sum::<f64>().min(1.0))
}

/// The error of guessing among equally likely classes.
pub fn guessing_error(class_count: usize) -> f64 {
    (class_count - 1) as f64 / class_count as f64
}

/// A lower bound on the error of the best classifier, given the `error` of the nearest neighbour.
///
/// Cover and Hart show that with endless samples, the nearest neighbour errs at most about twice as
/// often as the best classifier. With few samples it errs far more, which would make the bound too
/// high. So callers pass the least error of several estimators.
pub fn error_bound(error: f64, class_count: usize) -> f64 {
    let guessing = guessing_error(class_count);
    guessing * (1.0 - (1.0 - error.min(guessing) / guessing).sqrt())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bound_is_about_half_a_small_error_and_at_most_guessing() {
        assert!((error_bound(0.1, 100) - 0.05133).abs() < 1e-5);
        assert_eq!(error_bound(1.0, 4), 0.75);
    }
}
