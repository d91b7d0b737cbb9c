//! `metrics.wefde`.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use itertools::Itertools;
use pipe_data::{Features, Metric, Metrics, Random, Shape, StoredRow};
use pipe_engine::{Input, Job, Stage};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::density::{Density, leakage};
use super::site_entropy;
use crate::bayes_bound::Monitored;

/// Estimates how many bits each feature alone leaks about the site, as WeFDE does (Li, Guo and
/// Hopper, 2018). Each estimate stands beside the one for shuffled sites, which is what chance
/// gives. Features together leak more than any one does, so a low value shows no defense to be
/// safe. The sites are equally likely. Unmonitored pages are left out, and so are all of a
/// defense's copies but the first.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Wefde {
    /// The features to measure, such as those of `features.wefde`. A feature's category is its
    /// channel, or the part of its name before a full stop.
    features: Input<Features>,
    /// A value that occurs this often among one site's visits is discrete, and is not smoothed into
    /// its neighbours. WeFDE's authors set 1 for Tamaraw. By default no value is, as in reWeFDE.
    #[schemars(range(min = 1))]
    discrete_threshold: Option<usize>,
    /// Seeds the shuffle.
    #[serde(flatten)]
    random: Random,
}

/// What one feature leaks.
struct FeatureLeakage {
    name: String,
    category: String,
    bits: f64,
    /// The estimate once the visits have been dealt out to the sites at random.
    shuffled_bits: f64,
}

impl Stage for Wefde {
    const KIND: &str = "metrics.wefde";
    type Output = Metrics;

    fn run(&self, job: &Job) -> Result<()> {
        let features = self.features.open()?;
        let Features { samples, shape, .. } = &features;
        let are_words = matches!(shape, Shape::Words { .. });
        ensure!(!are_words, "it measures the features of traces, and `features` are words");
        let Monitored { rows, targets, .. } = Monitored::among(samples)?;
        for &row in &rows {
            let are_finite = features.row(row).iter().all(|value| value.is_finite());
            ensure!(are_finite, "a feature of {} is not a number", samples[row].id);
        }
        let mut shuffled_rows = rows.clone();
        self.random.shuffle::<Self, _>(&mut shuffled_rows, |&row| samples[row].id.to_string());
        let by_site = |rows: &[usize]| {
            let mut sites = Vec::from_iter((0..targets.class_count).map(|_| Vec::new()));
            for (&row, &site) in rows.iter().zip(&targets.labels) {
                sites[site].push(features.stored_row(row));
            }
            sites
        };
        let (sites, shuffled_sites) = (by_site(&rows), by_site(&shuffled_rows));

        let started = AtomicUsize::new(0);
        let measure = |column: usize| {
            job.progress(started.fetch_add(1, Ordering::Relaxed), shape.width());
            let name = shape.name(column).expect("only words are hidden");
            FeatureLeakage {
                category: category_of(shape, column, &name),
                name,
                bits: self.leakage_of(column, &sites),
                shuffled_bits: self.leakage_of(column, &shuffled_sites),
            }
        };
        let leakages: Vec<_> = (0..shape.width()).into_par_iter().map(measure).collect();

        let mut metrics = Metrics::new(samples.synthetic);
        add_results(&mut metrics, &leakages);
        metrics.metrics.push(site_entropy(libm::log2(sites.len() as f64)));
        job.stat("best_feature", Summary::of(&leakages.iter().collect_vec()).best.name.as_str());
        metrics.write(job)
    }
}

impl Wefde {
    /// The bits that one column leaks, given the rows of features of each site's visits.
    fn leakage_of(&self, column: usize, sites: &[Vec<StoredRow>]) -> f64 {
        // A sequence is stored without the zeros that pad it.
        let value_of = |visit: &StoredRow| match visit {
            StoredRow::Floats(values) => values.get(column).map_or(0.0, |&value| value.into()),
            StoredRow::Bytes(values) => values[column].into(),
        };
        let fit = |visits: &Vec<StoredRow>| {
            Density::fit(visits.iter().map(value_of).collect(), self.discrete_threshold)
        };
        leakage(&sites.iter().map(fit).collect_vec())
    }
}

fn category_of(shape: &Shape, column: usize, name: &str) -> String {
    match shape {
        Shape::Channels { channels, length } => channels[column / length].clone(),
        _ => name.split_once('.').map_or("features", |(category, _)| category).to_owned(),
    }
}

/// What some features leak, such as those of one category.
struct Summary<'a> {
    /// The feature that exceeds its shuffled value by the most.
    ///
    /// A feature that is nearly always 0 can show over a bit by chance. If the highest value chose,
    /// that feature's equal shuffled value would say that nothing leaks, and hide those that do.
    best: &'a FeatureLeakage,
    highest: &'a FeatureLeakage,
    mean_bits: f64,
    mean_shuffled_bits: f64,
}

impl<'a> Summary<'a> {
    fn of(features: &[&'a FeatureLeakage]) -> Self {
        let first_with_most = |measure: fn(&FeatureLeakage) -> f64| {
            let found = features.iter().min_by(|a, b| measure(b).total_cmp(&measure(a)));
            *found.expect("there is a feature")
        };
        let mean = |measure: fn(&FeatureLeakage) -> f64| {
            features.iter().map(|feature| measure(feature)).sum::<f64>() / features.len() as f64
        };
        Self {
            best: first_with_most(|feature| feature.bits - feature.shuffled_bits),
            highest: first_with_most(|feature| feature.bits),
            mean_bits: mean(|feature| feature.bits),
            mean_shuffled_bits: mean(|feature| feature.shuffled_bits),
        }
    }
}

/// Adds the summary of all features, and the tables by feature and by category.
fn add_results(metrics: &mut Metrics, leakages: &[FeatureLeakage]) {
    let Summary { best, highest, mean_bits, mean_shuffled_bits } =
        Summary::of(&leakages.iter().collect_vec());
    metrics.metrics.extend([
        Metric::bits("best_feature_bits", "Best feature", best.bits).headline(),
        Metric::bits("best_feature_shuffled", "Best feature, shuffled", best.shuffled_bits)
            .headline(),
        Metric::bits("highest_feature_bits", "Highest feature", highest.bits),
        Metric::bits(
            "highest_feature_shuffled",
            "Highest feature, shuffled",
            highest.shuffled_bits,
        ),
        Metric::bits("mean_feature_bits", "Mean feature", mean_bits),
        Metric::bits("mean_feature_shuffled", "Mean feature, shuffled", mean_shuffled_bits),
    ]);

    let mut by_category = IndexMap::<&str, Vec<_>>::new();
    let mut rows = Vec::new();
    for (number, feature) in (1..).zip(leakages) {
        let FeatureLeakage { name, category, bits, shuffled_bits } = feature;
        rows.push(vec![
            json!(category),
            json!(name),
            json!(number),
            json!(bits),
            json!(shuffled_bits),
        ]);
        by_category.entry(category).or_default().push(feature);
    }
    metrics.add_rows("leakage", &["category", "feature", "number", "bits", "shuffled_bits"], rows);

    let columns = [
        "category",
        "best_feature",
        "features",
        "best_bits",
        "best_shuffled_bits",
        "mean_bits",
        "mean_shuffled_bits",
    ];
    let rows = by_category.iter().map(|(category, features)| {
        let summary = Summary::of(features);
        vec![
            json!(category),
            json!(summary.best.name),
            json!(features.len()),
            json!(summary.best.bits),
            json!(summary.best.shuffled_bits),
            json!(summary.mean_bits),
            json!(summary.mean_shuffled_bits),
        ]
    });
    metrics.add_rows("leakage_by_category", &columns, rows);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_feature_that_chance_inflates_does_not_hide_one_that_leaks() {
        let feature = |name: &str, bits, shuffled_bits| FeatureLeakage {
            name: name.to_owned(),
            category: String::new(),
            bits,
            shuffled_bits,
        };
        let (sparse, leaking) = (feature("sparse", 1.5, 1.5), feature("leaking", 1.0, 0.1));
        let Summary { best, highest, .. } = Summary::of(&[&sparse, &leaking]);
        assert_eq!((best.name.as_str(), highest.name.as_str()), ("leaking", "sparse"));
    }
}
