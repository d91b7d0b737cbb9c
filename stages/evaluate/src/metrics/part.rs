//! The parameter `part`, by which a metric measures the validation rows instead of the test rows.
//!
//! A stage that has it opens its predictions with [`MeasuredPart::open`], after which
//! [`Predictions::measured`] and [`Predictions::scored`] give the rows of that part. It writes its
//! results with [`MeasuredPart::write`].

use anyhow::{Result, ensure};
use pipe_data::{Metrics, Predictions, Role, THRESHOLD};
use pipe_engine::{Input, Job, Request, Stage, StageProperties};
use rustc_hash::FxHashSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Keeps a learner from training on the validation rows, which it otherwise does.
const VALIDATION: Request =
    Request { flag: "validate", need: "predictions for validation rows", refusal: None };

/// The parameter that every metric of predictions has.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct MeasuredPart {
    /// Which rows of the split to measure.
    #[serde(default)]
    #[schemars(extend("x-added" = ["test"]))]
    part: Part,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Part {
    /// The test rows, which give the results to report.
    #[default]
    Test,
    /// The validation rows, on which a search may choose. The name of each result then starts with
    /// `validation_`.
    Validation,
}

impl MeasuredPart {
    /// The role of the rows that are measured.
    pub fn role(self) -> Role {
        match self.part {
            Part::Test => Role::Test,
            Part::Validation => Role::Validation,
        }
    }

    /// The properties of the stage `S` when it measures this part.
    pub fn properties<S: Stage>(self) -> StageProperties {
        let is_validation = self.part == Part::Validation;
        StageProperties {
            may_guide_choice: is_validation,
            prerequisite: is_validation.then_some(VALIDATION),
            ..StageProperties::of::<S>()
        }
    }

    /// Opens the predictions of `input`, so that they measure this part.
    pub fn open(self, input: &Input<Predictions>, job: &Job) -> Result<Predictions> {
        let predictions = input.open()?.measuring(self.role());
        if self.part == Part::Validation {
            ensure!(
                predictions.measured().next().is_some(),
                "`predictions` has none for validation rows; the split needs a `validation` above \
                 0, and a `learn.*` stage `validate = true`"
            );
            if validates_on_test_samples(&predictions) {
                job.warn(
                    "one problem of the split validates on samples that another tests on, so a \
                     choice made on these results has seen test samples"
                        .into(),
                );
            }
        }
        Ok(predictions)
    }

    /// Writes `metrics` as the job's output. Results of validation rows are renamed, so that no
    /// table or figure can take them for those of test rows. What the models report about
    /// themselves, their `findings`, holds for either part and keeps its names.
    pub fn write(self, mut metrics: Metrics, findings: &Metrics, job: &Job) -> Result<()> {
        if self.part == Part::Test {
            return metrics.write(job);
        }
        let finding_names = findings.by_name();
        for metric in &mut metrics.metrics {
            if metric.name != THRESHOLD && !finding_names.contains_key(&metric.name) {
                metric.name = format!("validation_{}", metric.name);
                metric.label = format!("{} (validation)", metric.label);
            }
        }
        for (name, table) in std::mem::take(&mut metrics.details) {
            let is_finding = findings.details.contains_key(&name);
            let name = if is_finding { name } else { format!("validation_{name}") };
            metrics.details.insert(name, table);
        }
        metrics.write(job)
    }
}

/// Whether some loaded sample is behind both a validation row and a test row, as among folds.
fn validates_on_test_samples(predictions: &Predictions) -> bool {
    let sources_of =
        |role| predictions.of(role).flat_map(|row| predictions.samples.sources(row.row as usize));
    let validated: FxHashSet<&str> = sources_of(Role::Validation).collect();
    sources_of(Role::Test).any(|source| validated.contains(source))
}
