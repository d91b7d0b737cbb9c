//! `metrics.overhead`.

use anyhow::{Result, bail, ensure};
use indexmap::IndexMap;
use itertools::Itertools;
use pipe_data::{Cell, Metric, Metrics, Traces, quantile};
use pipe_engine::{Input, Job, Stage, StageProperties};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::delay::{Delays, streams};

/// The number of steps in which the example trace is drawn.
const PLOT_STEPS: usize = 100;

/// Measures what a defense costs in time and in cells, or in bytes if the traces have sizes. The
/// headline values are ratios of totals, and time runs to the last real cell, as in Gong's
/// simulators. It also measures the delay of each real cell, which the time overhead hides. Only
/// the first copy of a trace counts, with all its sub-traces together. The detail `trace` follows
/// one trace of median length.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Overhead {
    /// The traces before the defense.
    original: Input<Traces>,
    /// The same traces after the defense.
    defended: Input<Traces>,
}

impl Stage for Overhead {
    const KIND: &str = "metrics.overhead";
    type Output = Metrics;

    fn properties(&self) -> StageProperties {
        StageProperties { may_guide_choice: true, ..StageProperties::of::<Self>() }
    }

    fn run(&self, job: &Job) -> Result<()> {
        let (original, defended) = (self.original.open()?, self.defended.open()?);
        let loads = pair_rows(&original, &defended)?;
        let measure = |rows: &Change<Vec<usize>>| Change {
            before: Cost::of_load(&original, &rows.before),
            after: Cost::of_load(&defended, &rows.after),
        };
        let costs: Vec<_> = loads.par_iter().map(measure).collect();
        ensure!(
            costs.iter().all(|cost| !cost.before.has_dummies || cost.after.has_dummies),
            "`original` has dummies and `defended` has none; are the two swapped?"
        );
        ensure!(
            costs.iter().any(|cost| cost.before.has_sizes)
                == costs.iter().any(|cost| cost.after.has_sizes),
            "only one of `original` and `defended` has sizes, so bytes would be set against cells"
        );
        let mut metrics =
            Metrics { metrics: overheads(&costs), ..Metrics::new(original.samples.synthetic) };
        metrics.metrics.extend(delays(&original, &defended, &loads).metrics());

        let by_length = (0..costs.len()).sorted_by_key(|&load| costs[load].before.data());
        if let Some(&median) = by_length.as_slice().get(costs.len() / 2) {
            let before = cells_of_load(&original, &loads[median].before);
            let after = cells_of_load(&defended, &loads[median].after);
            if before != after {
                let rows = plot_rows("original", &before).chain(plot_rows("defended", &after));
                metrics.add_rows("trace", &["trace", "seconds", "cells"], rows);
            }
        }
        metrics.write(job)
    }
}

/// Something about one page load, before the defense and after it.
struct Change<T> {
    before: T,
    after: T,
}

/// For each page load, its rows among the original and the defended traces. A load has one row,
/// unless a defense has split it into sub-traces. Further copies are left out.
fn pair_rows(original: &Traces, defended: &Traces) -> Result<Vec<Change<Vec<usize>>>> {
    if !original.samples.is_derived() && !defended.samples.is_derived() {
        original.samples.ensure_same(&defended.samples, ["original", "defended"])?;
        let rows = 0..original.samples.len();
        return Ok(rows.map(|row| Change { before: vec![row], after: vec![row] }).collect());
    }
    const MISMATCH: &str = "`original` and `defended` hold different samples";
    let mut defended_loads = rows_by_load(defended);
    let mut pairs = Vec::new();
    for (sources, before) in rows_by_load(original) {
        let Some(after) = defended_loads.swap_remove(&sources) else {
            bail!("{MISMATCH}: only `original` has {}", original.samples.at(before[0]).id);
        };
        pairs.push(Change { before, after });
    }
    if let Some(rows) = defended_loads.values().next() {
        bail!("{MISMATCH}: only `defended` has {}", defended.samples.at(rows[0]).id);
    }
    Ok(pairs)
}

/// The rows of copy 0, by their sources.
fn rows_by_load(traces: &Traces) -> IndexMap<Vec<&str>, Vec<usize>> {
    let samples = &traces.samples;
    let mut loads = IndexMap::<_, Vec<_>>::new();
    for row in (0..samples.len()).filter(|&row| samples.copy(row) == 0) {
        loads.entry(samples.sources(row).collect()).or_default().push(row);
    }
    loads
}

/// The delays of the real cells of all `loads`.
fn delays(original: &Traces, defended: &Traces, loads: &[Change<Vec<usize>>]) -> Delays {
    let add_load = |mut delays: Delays, rows: &Change<Vec<usize>>| {
        delays.add_load(streams(original, &rows.before), streams(defended, &rows.after));
        delays
    };
    // Each task has a histogram of its own, which must be worth merging.
    let loads = loads.par_iter().with_min_len(256);
    loads.fold(Delays::new, add_load).reduce(Delays::new, Delays::merged)
}

/// The cells of all the `rows` of one load, on the clock of the row that starts first.
fn cells_of_load(traces: &Traces, rows: &[usize]) -> Vec<Cell> {
    let start_ns = rows.iter().map(|&row| traces.delay_ns(row)).min().unwrap_or(0);
    let mut cells = Vec::new();
    for &row in rows {
        let offset_ns = traces.delay_ns(row) - start_ns;
        let shifted = |cell: Cell| Cell { time_ns: cell.time_ns.saturating_add(offset_ns), ..cell };
        cells.extend(traces.cells(row).into_iter().map(shifted));
    }
    cells.sort_by_key(|cell| cell.time_ns);
    cells
}

/// The rows of the detail `trace`, which show how the `cells` of the trace `name` add up over time.
fn plot_rows(name: &str, cells: &[Cell]) -> impl Iterator<Item = Vec<Value>> {
    let indices = (0..=PLOT_STEPS).map(|step| step * (cells.len() - 1) / PLOT_STEPS).dedup();
    indices.map(move |index| vec![json!(name), json!(cells[index].seconds()), json!(index + 1)])
}

/// What one page load takes. Amounts are bytes if its traces have sizes, and otherwise cells.
#[derive(Clone, Copy, Default)]
struct Cost {
    outgoing: i64,
    incoming: i64,
    /// The time from the start of the load to its last real cell.
    last_real_ns: i64,
    /// The time from the start of the load to its last cell of any kind.
    last_ns: i64,
    /// Whether a defense added any cell.
    has_dummies: bool,
    /// Whether the amounts are bytes.
    has_sizes: bool,
}

impl Cost {
    fn of_load(traces: &Traces, rows: &[usize]) -> Self {
        let mut cost = Self::default();
        for &row in rows {
            cost.add_trace(traces, row);
        }
        cost
    }

    fn add_trace(&mut self, traces: &Traces, row: usize) {
        let (times, signs) = traces.observed(row);
        let sizes = traces.sizes(row);
        if sizes.is_empty() {
            let outgoing = traces.outgoing(row) as i64;
            self.outgoing += outgoing;
            self.incoming += signs.len() as i64 - outgoing;
        }
        for (&sign, &size) in signs.iter().zip(sizes) {
            let amount = if sign > 0 { &mut self.outgoing } else { &mut self.incoming };
            *amount += i64::from(size);
        }

        // A trace without times takes none.
        let time_of = |cell: Option<usize>| match cell.and_then(|cell| times.get(cell)) {
            Some(time_ns) => time_ns.saturating_add(traces.delay_ns(row)),
            None => 0,
        };
        let dummies = traces.dummies(row);
        let last_real_cell = (0..signs.len()).rfind(|&cell| !dummies.value(cell));
        self.last_real_ns = self.last_real_ns.max(time_of(last_real_cell));
        self.last_ns = self.last_ns.max(time_of(signs.len().checked_sub(1)));
        self.has_dummies |= dummies.count_set_bits() > 0;
        self.has_sizes |= !sizes.is_empty();
    }

    fn data(&self) -> i64 {
        self.outgoing + self.incoming
    }
}

fn overheads(costs: &[Change<Cost>]) -> Vec<Metric> {
    let changes_in = |quantity: fn(&Cost) -> i64| {
        let change = |cost: &Change<Cost>| Change {
            before: quantity(&cost.before),
            after: quantity(&cost.after),
        };
        costs.iter().map(change).collect_vec()
    };
    let data = changes_in(Cost::data);
    let outgoing = changes_in(|cost| cost.outgoing);
    let incoming = changes_in(|cost| cost.incoming);
    let mut time_to_last_cell = changes_in(|cost| cost.last_ns);
    let mut time = changes_in(|cost| cost.last_real_ns);
    // A defense that drops or reorders cells gets no credit for ending a load early.
    for (to_last_real, to_last) in time.iter_mut().zip(&mut time_to_last_cell) {
        to_last_real.after = to_last_real.after.max(to_last_real.before);
        to_last.after = to_last.after.max(to_last_real.after);
    }
    vec![
        Metric::new("data_overhead", "Data overhead", total_growth(&data)).headline(),
        Metric::new("time_overhead", "Time overhead", total_growth(&time)).headline(),
        Metric::new("data_overhead_out", "Data overhead, outgoing", total_growth(&outgoing)),
        Metric::new("data_overhead_in", "Data overhead, incoming", total_growth(&incoming)),
        Metric::new(
            "time_overhead_all",
            "Time overhead, to the last dummy",
            total_growth(&time_to_last_cell),
        ),
        Metric::new("data_overhead_median", "Data overhead, median trace", median_growth(&data)),
        Metric::new("time_overhead_median", "Time overhead, median trace", median_growth(&time)),
    ]
}

/// By what fraction a quantity has grown.
fn growth(before: i128, after: i128) -> f64 {
    (after - before) as f64 / before as f64
}

/// The growth of the sum over all loads.
fn total_growth(changes: &[Change<i64>]) -> f64 {
    let before = changes.iter().map(|change| i128::from(change.before)).sum();
    let after = changes.iter().map(|change| i128::from(change.after)).sum();
    growth(before, after)
}

/// The median of the growths of the loads for which a growth is defined.
fn median_growth(changes: &[Change<i64>]) -> f64 {
    let growths = changes.iter().map(|change| growth(change.before.into(), change.after.into()));
    let sorted = growths.filter(|growth| growth.is_finite()).sorted_by(f64::total_cmp);
    quantile(sorted.as_slice(), 0.5).unwrap_or(f64::NAN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn totals_weigh_long_traces_and_medians_do_not() {
        let none = Cost::default();
        let short = Cost { outgoing: 1, incoming: 1, last_real_ns: 10, last_ns: 10, ..none };
        let padded = Cost { outgoing: 2, incoming: 2, last_real_ns: 20, last_ns: 30, ..none };
        let long = Cost { outgoing: 0, incoming: 6, last_real_ns: 30, last_ns: 30, ..none };
        let costs = [Change { before: short, after: padded }, Change { before: long, after: long }];
        let values = overheads(&costs).iter().map(|metric| metric.value.unwrap()).collect_vec();
        assert_eq!(values, [0.25, 0.25, 1.0, 1.0 / 7.0, 0.5, 0.5, 0.5]);
    }
}
