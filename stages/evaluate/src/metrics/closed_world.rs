//! `metrics.closed-world`.

use anyhow::{Result, ensure};
use pipe_data::{Metric, Metrics, Predictions, RANKED_CLASSES};
use pipe_engine::{Input, Job, Stage, StageProperties};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use super::confusion;
use super::part::MeasuredPart;
use super::tallies::{Ratio, Tallies, ensure_scorable};

/// Measures how often an attack names the right site, when every visit is to a monitored one.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ClosedWorld {
    /// The attack's predictions.
    predictions: Input<Predictions>,
    /// Each k for which to give `top_k_accuracy`: how often the right site is among the first k
    /// guesses. That is undefined for a model that makes fewer guesses.
    #[serde_inline_default(vec![2, 5])]
    #[schemars(inner(range(min = 2, max = RANKED_CLASSES)))]
    top: Vec<usize>,
    /// Whether to give `macro_precision`, `macro_recall` and `macro_f1` too: each site's precision,
    /// recall and F1 score, averaged over the tested sites.
    #[serde(default)]
    #[schemars(extend("x-added" = [false]))]
    macro_averages: bool,
    #[serde(flatten)]
    part: MeasuredPart,
}

/// How many test rows have their true class at each rank of the model's guesses.
#[derive(Default)]
struct RankCounts {
    at_rank: [u64; RANKED_CLASSES],
    /// All test rows, including those whose class is not ranked.
    total: u64,
}

impl Stage for ClosedWorld {
    const KIND: &str = "metrics.closed-world";
    type Output = Metrics;

    fn properties(&self) -> StageProperties {
        self.part.properties::<Self>()
    }

    fn run(&self, job: &Job) -> Result<()> {
        let predictions = self.part.open(&self.predictions, job)?;
        ensure_scorable(&predictions, job)?;
        let classes = &predictions.info.classes;
        let mut has_unmonitored = false;
        let mut max_guesses = 0;
        let tallies = Tallies::of(&predictions, |counts: &mut RankCounts, row| {
            let (truth, ranking) = (&row.sample.class, &row.prediction.ranking);
            if let Some(rank) = ranking.iter().position(|&class| classes[class as usize] == *truth)
            {
                counts.at_rank[rank] += 1;
            }
            counts.total += 1;
            has_unmonitored |= truth.is_none();
            max_guesses = max_guesses.max(ranking.len());
        });
        ensure!(
            !has_unmonitored,
            "the data has unmonitored pages; use metrics.open-world, or select `unmonitored = 0`"
        );

        let top_k_accuracy = |name: &str, label: &str, k: usize| {
            tallies.rate(name, label, |counts| Ratio {
                hits: counts.at_rank[..k].iter().sum(),
                total: counts.total,
            })
        };
        let mut accuracies = vec![top_k_accuracy("accuracy", "Accuracy", 1).headline()];
        for &k in &self.top {
            let (name, label) = (format!("top_{k}_accuracy"), format!("Top-{k} accuracy"));
            accuracies.push(if max_guesses < k.min(classes.len()) {
                Metric::new(&name, &label, f64::NAN)
            } else {
                top_k_accuracy(&name, &label, k)
            });
        }
        let mut metrics = predictions.findings.clone();
        let by_class = confusion::add_tables(&mut metrics, &predictions, |row| {
            predictions.predicted_class(row)
        });
        if self.macro_averages {
            accuracies.extend(confusion::macro_averages(&by_class));
        }
        metrics.metrics.splice(..0, accuracies);
        self.part.write(metrics, &predictions.findings, job)
    }
}
