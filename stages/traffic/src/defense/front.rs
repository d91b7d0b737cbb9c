//! `defense.front`.

use anyhow::Result;
use pipe_data::{Cell, Direction, NANOS_PER_SECOND, Random, Rng, Traces};
use pipe_engine::{Input, Invalid, Job, Stage};
use rand::RngExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use super::copies::Copies;
use super::rayleigh::sorted_rayleigh_ns;
use crate::interleave::merge_by_time;

/// FRONT (Gong and Wang, 2020) adds a random number of dummies to the start of each trace, and
/// delays nothing.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Front {
    /// The traces to defend.
    traces: Input<Traces>,
    /// The published setting that gives the two budgets their defaults.
    #[serde_inline_default(FrontPreset::Ft1)]
    preset: FrontPreset,
    /// The paper's N_c: the client draws a number of dummies below this.
    #[schemars(range(min = 2, max = 1_000_000))]
    client_budget: usize,
    /// The paper's N_s: the server draws a number of dummies below this.
    #[schemars(range(min = 2, max = 1_000_000))]
    server_budget: usize,
    /// The paper's W_min: the least scale of the Rayleigh distribution of the dummies' times.
    #[serde_inline_default(1.0)]
    #[schemars(range(min = 0, max = 3600))]
    min_window_s: f64,
    /// The paper's W_max: the greatest scale of the Rayleigh distribution of the dummies' times.
    #[serde_inline_default(14.0)]
    #[schemars(range(min = 0, max = 3600))]
    max_window_s: f64,
    #[serde(flatten)]
    copies: Copies,
    #[serde(flatten)]
    random: Random,
}

#[derive(Serialize, Deserialize, JsonSchema)]
enum FrontPreset {
    /// FT-1 is the paper's lighter setting.
    #[serde(rename = "ft-1")]
    #[schemars(extend("x-sets" = { "client_budget": 1700, "server_budget": 1700 }))]
    Ft1,
    /// FT-2 is the paper's heavier setting.
    #[serde(rename = "ft-2")]
    #[schemars(extend("x-sets" = { "client_budget": 2500, "server_budget": 2500 }))]
    Ft2,
    /// This is the setting of the WFDefProxy deployment.
    #[serde(rename = "wfdefproxy")]
    #[schemars(extend("x-sets" = { "client_budget": 5000, "server_budget": 5000 }))]
    WfDefProxy,
}

impl Stage for Front {
    const KIND: &str = "defense.front";
    type Output = Traces;

    fn resolve_defaults(&mut self) -> Result<(), Invalid> {
        let are_in_order = self.min_window_s <= self.max_window_s;
        Invalid::unless(are_in_order, "min_window_s", "`min_window_s` is above `max_window_s`")
    }

    fn run(&self, job: &Job) -> Result<()> {
        self.copies.simulate(&self.traces, job, |sample, cells| {
            Ok(self.defend(&cells, &mut self.random.rng::<Self>(&sample.id)))
        })
    }
}

impl Front {
    pub(super) fn defend(&self, cells: &[Cell], rng: &mut Rng) -> Vec<Cell> {
        let end_ns = cells[cells.len() - 1].time_ns;
        let mut dummies = self.draw_dummies(Direction::Out, self.client_budget, 0, end_ns, rng);
        // The server starts with its first cell. If it sends none, it has not learnt of the visit.
        if let Some(first) = cells.iter().find(|cell| cell.direction == Direction::In) {
            let incoming =
                self.draw_dummies(Direction::In, self.server_budget, first.time_ns, end_ns, rng);
            dummies = merge_by_time(&dummies, &incoming);
        }
        merge_by_time(cells, &dummies)
    }

    /// The dummies of one side in order of time. Those that would come after `end_ns` are not sent.
    fn draw_dummies(
        &self,
        direction: Direction,
        budget: usize,
        start_ns: i64,
        end_ns: i64,
        rng: &mut Rng,
    ) -> Vec<Cell> {
        let window_s = rng.random_range(self.min_window_s..=self.max_window_s);
        let window_ns = window_s * NANOS_PER_SECOND as f64;
        let count = rng.random_range(1..budget);
        let mut dummies = Vec::new();
        for offset_ns in sorted_rayleigh_ns(count, window_ns, rng) {
            let time_ns = start_ns + offset_ns;
            if time_ns > end_ns {
                break;
            }
            dummies.push(Cell::dummy(time_ns, direction));
        }
        dummies
    }
}
