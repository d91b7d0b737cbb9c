//! `traffic.cut`.

use anyhow::Result;
use pipe_data::{NANOS_PER_SECOND, Random, Trace, TraceNeed, Traces};
use pipe_engine::{Input, Invalid, Job, Stage};
use rand::RngExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::defense::copies::Copies;

/// Keeps the start of each trace, for an attack that must decide while the page is still loading.
/// Later stages take what is left for the whole trace, so a defense must come before this stage.
/// Each of the further `copies` is cut at a random earlier time, which lets a model train on
/// prefixes of every length.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Cut {
    /// The traces to cut.
    traces: Input<Traces>,
    /// The percentage of each trace's duration to keep, as in the Holmes paper. Dummies count
    /// towards the duration. A cell at the very time of the cut is kept.
    #[schemars(range(min = 0, max = 100))]
    percent: Option<f64>,
    /// The time to keep of each trace, in place of `percent`. Unlike that, an observer can know it.
    #[schemars(range(min = 0, max = 1_000_000))]
    seconds: Option<f64>,
    #[serde(flatten)]
    copies: Copies,
    #[serde(flatten)]
    random: Random,
}

impl Stage for Cut {
    const KIND: &str = "traffic.cut";
    type Output = Traces;

    fn resolve_defaults(&mut self) -> Result<(), Invalid> {
        let has_one_limit = self.percent.is_some() != self.seconds.is_some();
        Invalid::unless(has_one_limit, "percent", "give either `percent` or `seconds`")
    }

    fn run(&self, job: &Job) -> Result<()> {
        let mut needs = vec![TraceNeed::Times];
        if self.percent.is_some() {
            // The duration of a trace that a data set has cut short is unknown.
            needs.push(TraceNeed::WHOLE);
        }
        let traces = self.traces.open()?.require(&needs)?;
        let given_rows = traces.samples.len();
        let rows = self.copies.rows(traces)?;
        Traces::write_with_layout(job, rows.layout(), rows.len(), |row| {
            let mut trace = rows.undefended(row);
            let mut limit_ns = self.limit_ns(duration_ns(&trace));
            let is_further_copy = row >= given_rows;
            if is_further_copy {
                let latest_ns = limit_ns.min(duration_ns(&trace));
                limit_ns = self.random.rng::<Self>(&trace.sample.id).random_range(0..=latest_ns);
            }
            keep_until(&mut trace, limit_ns);
            Ok(trace)
        })
    }
}

impl Cut {
    /// The time of the last cell that may be kept of a trace that lasts so long.
    fn limit_ns(&self, duration_ns: i64) -> i64 {
        let limit_ns = match self.percent {
            Some(percent) => duration_ns as f64 * percent / 100.0,
            None => self.seconds.unwrap_or_default() * NANOS_PER_SECOND as f64,
        };
        limit_ns.round() as i64
    }
}

fn duration_ns(trace: &Trace) -> i64 {
    trace.cells.last().map_or(0, |cell| cell.time_ns)
}

/// Drops the cells after `limit_ns`. The first cell always stays.
fn keep_until(trace: &mut Trace, limit_ns: i64) {
    let kept = trace.cells.partition_point(|cell| cell.time_ns <= limit_ns).max(1);
    // If a data set cut the trace later than this, nothing is missing of what the observer sees.
    trace.facts.cut &= kept == trace.cells.len();
    // The stored totals describe the whole load, and would give away what is still to come.
    trace.facts.totals = None;
    trace.cells.truncate(kept);
}

#[cfg(test)]
mod tests {
    use pipe_data::{Cell, Direction, Facts, Sample};
    use serde_json::{Value, json};

    use super::*;

    /// A trace of 0.25 s that a data set has cut short, after the stage with this limit.
    fn cut(mut limit: Value) -> Trace {
        limit["traces"] = json!("");
        let stage: Cut = serde_json::from_value(limit).unwrap();
        let times_us = [0, 500, 500, 11_000, 29_000, 29_200, 45_000, 249_000];
        let cells = times_us.map(|time_us| Cell::real(time_us * 1000, Direction::In)).to_vec();
        let facts = Facts { cut: true, totals: Some([9.0; 7]), ..Facts::default() };
        let mut trace = Trace { sample: Sample::of_trace("b", None, &cells), cells, facts };
        keep_until(&mut trace, stage.limit_ns(249_000_000));
        trace
    }

    #[test]
    fn a_percentage_is_of_the_time_and_not_of_the_cells() {
        let kept = [0, 10, 20, 100].map(|percent| cut(json!({ "percent": percent })).cells.len());
        assert_eq!(kept, [1, 4, 7, 8]);
    }

    #[test]
    fn a_cut_trace_gives_away_nothing_of_its_rest() {
        let early = cut(json!({ "seconds": 0.029 }));
        assert_eq!((early.cells.len(), early.facts), (5, Facts::default()));
        assert!(cut(json!({ "seconds": 1 })).facts.cut);
    }
}
