//! `metrics.deep-se`.

use anyhow::{Result, anyhow, ensure};
use itertools::Itertools;
use pipe_data::{EMBEDDINGS, Metric, Metrics, Predictions};
use pipe_engine::{Input, Invalid, Job, Stage, StageProperties};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use super::bits_bound::LowerBounds;
use super::neighbours::{Embedded, Estimates, TooFewReferences, estimate};
use super::site_entropy;
use super::test_rows::{TestRow, TestSet, mean_of};
use crate::bayes_bound::error_bound;

/// Estimates the bits that whole traces leak, and the least error of any attack, as DeepSE-WF does
/// (Veicht, Renggli and Barradas, 2023). It compares test rows with their nearest neighbours in a
/// network's last hidden layer, so it sees only what that network has learnt. Where the network's
/// own predictions show more to leak than the neighbours do, they count instead. Unmonitored pages
/// are left out.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct DeepSe {
    /// The `net.*` stages, or `predict` stages that apply them. Of several, the highest leakage and
    /// the lowest error count. The authors have one network on directions and one on times.
    predictions: Vec<Input<Predictions>>,
    /// The k of the estimate in bits. Every test row needs as many references of its own site.
    #[serde_inline_default(5)]
    #[schemars(range(min = 1))]
    neighbours: usize,
    /// The rows among which a test row's neighbours are sought.
    #[serde_inline_default(References::Others)]
    references: References,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum References {
    /// All test rows of other page loads.
    Others,
    /// The other half of the test rows, as in the paper. That needs about twice as many rows.
    Half,
}

/// What one embedding shows, or the mean of that over several.
struct EmbeddingResults {
    neighbour_bits: f64,
    neighbour_error: f64,
    /// The bound from the nearest neighbour's error alone.
    neighbour_error_bound: f64,
    /// The bound from the lower of that error and the network's own.
    error_bound: f64,
}

impl Stage for DeepSe {
    const KIND: &str = "metrics.deep-se";
    type Output = Metrics;

    fn resolve_defaults(&mut self) -> Result<(), Invalid> {
        Invalid::unless(!self.predictions.is_empty(), "predictions", "`predictions` needs an edge")
    }

    fn properties(&self) -> StageProperties {
        StageProperties { request: Some(EMBEDDINGS), ..StageProperties::of::<Self>() }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let networks: Vec<_> = self.predictions.iter().map(Input::open).try_collect()?;
        ensure!(
            networks.iter().map(|network| &network.info.classes).all_equal(),
            "the networks of `predictions` were not trained on the same sites"
        );
        let (mut proven_bits, mut entropy) = (0.0f64, 0.0f64);
        let mut by_network = Vec::new();
        for network in &networks {
            let sets = TestSet::of_each_model(network)?;
            let mut results = Vec::new();
            for set in &sets {
                results.extend(self.measure(set)?);
            }
            by_network.push(results);
            proven_bits = proven_bits.max(LowerBounds::mean_over(&sets).highest());
            entropy = entropy.max(mean_of(&sets, TestSet::entropy));
        }
        let means = |value: fn(&EmbeddingResults) -> f64| {
            by_network.iter().map(move |results| mean_of(results, value))
        };
        let lowest = |value| means(value).fold(f64::INFINITY, f64::min);
        let neighbour_bits = means(|results| results.neighbour_bits).fold(0.0, f64::max);
        // With few references the estimator can exceed the entropy, which no leakage does.
        let bits = neighbour_bits.max(proven_bits).min(entropy);

        let mut metrics = Metrics::new(networks.iter().any(|network| network.samples.synthetic));
        metrics.metrics = vec![
            Metric::bits("deep_se_bits", "DeepSE-WF leakage", bits).headline(),
            Metric::new("deep_se_error_bound", "DeepSE-WF error bound", lowest(|r| r.error_bound))
                .headline(),
            Metric::bits("neighbour_bits", "Leakage by neighbours", neighbour_bits),
            Metric::new("neighbour_error", "Neighbour's error", lowest(|r| r.neighbour_error)),
            Metric::new(
                "neighbour_error_bound",
                "Error bound by neighbours",
                lowest(|results| results.neighbour_error_bound),
            ),
            site_entropy(entropy),
        ];
        metrics.write(job)
    }
}

impl DeepSe {
    /// Measures one model's embedding: once, or with each half of the rows as the queries.
    fn measure(&self, set: &TestSet) -> Result<Vec<EmbeddingResults>> {
        ensure!(
            set.rows.iter().all(|row| !row.prediction.embedding.is_empty()),
            "the network stored no hidden layer; if older code made it, use `--force`"
        );
        let embedded = |is_wanted: fn(&TestRow) -> bool| {
            let rows = set.rows.iter().filter(|row| is_wanted(row));
            Vec::from_iter(rows.map(|row| Embedded {
                values: &row.prediction.embedding,
                site: row.site,
                group: row.group,
            }))
        };
        match self.references {
            References::Others => {
                let all = embedded(|_| true);
                Ok(vec![self.compare(set, &all, &all)?])
            }
            References::Half => {
                let first = embedded(|row| !row.is_in_second_half);
                let second = embedded(|row| row.is_in_second_half);
                Ok(vec![self.compare(set, &first, &second)?, self.compare(set, &second, &first)?])
            }
        }
    }

    fn compare(
        &self,
        set: &TestSet,
        queries: &[Embedded],
        references: &[Embedded],
    ) -> Result<EmbeddingResults> {
        let explain = |TooFewReferences { site, references }| {
            anyhow!(
                "a test row of site {} has {references} references of that site, and `neighbours` \
                 is {}; give the split more test rows, or lower `neighbours`",
                set.sites[site].name,
                self.neighbours
            )
        };
        let Estimates { error, bits } =
            estimate(queries, references, self.neighbours).map_err(explain)?;
        Ok(EmbeddingResults {
            neighbour_bits: bits.max(0.0),
            neighbour_error: error,
            neighbour_error_bound: error_bound(error, set.sites.len()),
            error_bound: error_bound(error.min(set.error()), set.sites.len()),
        })
    }
}
