//! `features.wefde`.
//!
//! A cell's *position* is its index in the trace. A cell's *step* is its position less that of the
//! previous cell of its direction, or for the first such cell its position.

use std::fmt::Arguments;

use anyhow::Result;
use itertools::Itertools;
use pipe_data::{Cell, Direction, Features, NANOS_PER_SECOND, Shape, TraceNeed, Traces};
use pipe_engine::{Input, Job, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::statistics::{
    GapStatistics, Moments, count_outgoing, max_or_zero, quartiles, select_quantile,
};

/// The number of each direction's first cells whose positions and steps are features.
const FIRST_CELLS: usize = 300;

/// The last bin of the histogram of steps, which also takes all longer steps.
const LAST_BIN: usize = 300;

/// The longest pattern of directions that is counted.
const LONGEST_NGRAM: usize = 6;

/// Outgoing cells are counted in each of the first `GROUPS` whole groups of `GROUP_CELLS` cells.
const GROUPS: usize = 200;
const GROUP_CELLS: usize = 30;

/// The number of cells at each end of a trace whose directions are counted.
const END_CELLS: usize = 30;

/// The number of seconds whose cells are counted.
const SECONDS: usize = 100;

/// The number of equal parts over which the counts by group, and those by second, are summed.
const PARTS: usize = 20;

/// The number of points at which each direction's running count is sampled.
const CURVE_POINTS: usize = 50;

/// Computes the 3,043 features of WeFDE (Li, Guo and Hopper, 2018), as reWeFDE has them. Each
/// column's name starts with its category, by which `metrics.wefde` groups its results. Sizes are
/// not read, and a statistic of a direction with no cells is 0.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Wefde {
    /// The traces to describe.
    traces: Input<Traces>,
}

impl Stage for Wefde {
    const KIND: &str = "features.wefde";
    type Output = Features;

    fn run(&self, job: &Job) -> Result<()> {
        let traces = self.traces.open()?.require(&[TraceNeed::Times, TraceNeed::WHOLE])?;
        let shape = Shape::Columns { columns: names() };
        Features::write(job, &traces.samples, shape, |row| values(&traces.cells(row)))
    }
}

fn values(cells: &[Cell]) -> Vec<f32> {
    describe(cells, None).values
}

fn names() -> Vec<String> {
    let any_trace = [Cell::real(0, Direction::Out)];
    describe(&any_trace, Some(Vec::new())).names.expect("names were asked for")
}

/// A row of features while it is built. One piece of code gives each value and its name, so the two
/// cannot fall out of step.
struct RowBuilder {
    values: Vec<f32>,
    /// The values' names, if they are wanted.
    names: Option<Vec<String>>,
    /// The category of the values that are added next.
    category: &'static str,
}

impl RowBuilder {
    fn add(&mut self, name: Arguments, value: f64) {
        self.values.push(value as f32);
        if let Some(names) = &mut self.names {
            names.push(format!("{}.{name}", self.category));
        }
    }

    /// Adds `count` values, which are numbered from 0: those of `series`, and then zeros.
    fn add_series(&mut self, name: Arguments, series: &[f64], count: usize) {
        for index in 0..count {
            self.add(format_args!("{name}_{index}"), series.get(index).copied().unwrap_or(0.0));
        }
    }

    /// Adds the sums over equal parts of `series`, and then its total.
    fn add_sums(&mut self, series: &[f64]) {
        let parts = series.chunks(series.len() / PARTS);
        let sums: Vec<f64> = parts.map(|part| part.iter().sum()).collect();
        self.add_series(format_args!("part"), &sums, PARTS);
        self.add(format_args!("total"), sums.iter().sum());
    }
}

/// The cells of one direction, or all cells.
struct Flow {
    name: &'static str,
    positions: Vec<f64>,
    /// The cells' times, in seconds.
    times: Vec<f64>,
}

impl Flow {
    fn of(name: &'static str, cells: &[Cell], direction: Option<Direction>) -> Self {
        let mut flow = Self { name, positions: Vec::new(), times: Vec::new() };
        for (position, cell) in cells.iter().enumerate() {
            if direction.is_none_or(|direction| cell.direction == direction) {
                flow.positions.push(position as f64);
                flow.times.push(cell.seconds());
            }
        }
        flow
    }

    fn count(&self) -> f64 {
        self.positions.len() as f64
    }

    fn steps(&self) -> Vec<f64> {
        let previous = std::iter::once(&0.0).chain(&self.positions);
        self.positions.iter().zip(previous).map(|(position, earlier)| position - earlier).collect()
    }

    /// The number of the flow's cells at positions up to `position`, interpolated between cells.
    fn running_count(&self, position: f64) -> f64 {
        let passed = self.positions.partition_point(|&at| at <= position);
        let is_next = self.positions.get(passed) == Some(&position.ceil());
        passed as f64 + if is_next { position.fract() } else { 0.0 }
    }
}

fn describe(cells: &[Cell], names: Option<Vec<String>>) -> RowBuilder {
    let all = Flow::of("all", cells, None);
    let outgoing = Flow::of("out", cells, Some(Direction::Out));
    let incoming = Flow::of("in", cells, Some(Direction::In));
    let mut row = RowBuilder { values: Vec::with_capacity(3043), names, category: "" };
    add_counts(&mut row, [&all, &outgoing, &incoming]);
    add_times(&mut row, [&all, &outgoing, &incoming]);
    add_ngrams(&mut row, cells);
    add_transposition(&mut row, [&outgoing, &incoming]);
    add_intervals(&mut row, [&outgoing, &incoming]);
    add_distribution(&mut row, cells);
    add_bursts(&mut row, cells);
    add_ends(&mut row, cells);
    add_per_second(&mut row, cells);
    add_cumul(&mut row, &incoming, &outgoing);
    row
}

fn add_counts(row: &mut RowBuilder, flows: [&Flow; 3]) {
    let [all, outgoing, incoming] = flows;
    let percent = |flow: &Flow| flow.count() / all.count() * 100.0;
    let rounded = |value: f64, multiple: f64| (value / multiple).round_ties_even() * multiple;
    row.category = "counts";
    for flow in flows {
        row.add(format_args!("cells_{}", flow.name), flow.count());
    }
    for flow in [outgoing, incoming] {
        row.add(format_args!("percent_{}", flow.name), percent(flow));
    }
    for flow in flows {
        row.add(format_args!("rounded_cells_{}", flow.name), rounded(flow.count(), 15.0));
    }
    for flow in [outgoing, incoming] {
        row.add(format_args!("rounded_percent_{}", flow.name), rounded(percent(flow), 5.0));
    }
    for flow in flows {
        row.add(format_args!("bytes_{}", flow.name), flow.count() * 512.0);
    }
}

fn add_times(row: &mut RowBuilder, flows: [&Flow; 3]) {
    row.category = "time";
    for Flow { name, times, .. } in flows {
        let gaps = GapStatistics::of(times);
        row.add(format_args!("gap_max_{name}"), gaps.max);
        row.add(format_args!("gap_mean_{name}"), gaps.moments.mean);
        row.add(format_args!("gap_deviation_{name}"), gaps.moments.deviation);
        row.add(format_args!("gap_p75_{name}"), gaps.upper_quartile);
    }
    for Flow { name, times, .. } in flows {
        for (percent, time) in [25, 50, 75, 100].into_iter().zip(quartiles(times)) {
            row.add(format_args!("p{percent}_{name}"), time);
        }
    }
}

/// Counts each pattern of two to six directions. A pattern is named by its bits, with 1 for an
/// outgoing cell and the earliest cell first.
fn add_ngrams(row: &mut RowBuilder, cells: &[Cell]) {
    row.category = "ngrams";
    for length in 2..=LONGEST_NGRAM {
        let mut counts = vec![0u32; 1 << length];
        let mut pattern = 0;
        for (position, cell) in cells.iter().enumerate() {
            let bit = usize::from(cell.direction == Direction::Out);
            pattern = (2 * pattern + bit) & (counts.len() - 1);
            counts[pattern] += u32::from(position + 1 >= length);
        }
        for (pattern, count) in counts.into_iter().enumerate() {
            row.add(format_args!("{pattern:0length$b}"), count.into());
        }
    }
}

fn add_transposition(row: &mut RowBuilder, directions: [&Flow; 2]) {
    row.category = "transposition";
    for Flow { name, positions, .. } in directions {
        let first = &positions[..positions.len().min(FIRST_CELLS)];
        row.add_series(format_args!("{name}"), first, FIRST_CELLS);
        let Moments { mean, deviation } = Moments::of(first);
        row.add(format_args!("deviation_{name}"), deviation);
        row.add(format_args!("mean_{name}"), mean);
    }
}

/// Adds the first steps, the histogram of all steps, and that histogram with some bins merged.
fn add_intervals(row: &mut RowBuilder, directions: [&Flow; 2]) {
    row.category = "interval-1";
    let mut histograms = Vec::new();
    for flow in directions {
        let steps = flow.steps();
        row.add_series(format_args!("{}", flow.name), &steps, FIRST_CELLS);
        let mut histogram = [0.0; LAST_BIN + 1];
        for step in steps {
            // The trace's first cell has a step of 0. Its bin of -1 is the last one in Python.
            let bin = (step as usize).checked_sub(1).unwrap_or(LAST_BIN);
            histogram[bin.min(LAST_BIN)] += 1.0;
        }
        histograms.push((flow.name, histogram));
    }

    row.category = "interval-2";
    for (name, histogram) in &histograms {
        row.add_series(format_args!("{name}"), histogram, LAST_BIN + 1);
    }

    row.category = "interval-3";
    for (name, histogram) in &histograms {
        row.add_series(format_args!("{name}"), histogram, 3);
        for (first, last) in [(3, 5), (6, 8), (9, 13)] {
            row.add(format_args!("{name}_{first}_to_{last}"), histogram[first..=last].iter().sum());
        }
        for (bin, &count) in histogram.iter().enumerate().skip(14) {
            row.add(format_args!("{name}_{bin}"), count);
        }
    }
}

fn add_distribution(row: &mut RowBuilder, cells: &[Cell]) {
    let mut counts = [0.0; GROUPS];
    for (count, group) in counts.iter_mut().zip(cells.as_chunks::<GROUP_CELLS>().0) {
        *count = count_outgoing(group) as f64;
    }
    let Moments { mean, deviation } = Moments::of(&counts);
    row.category = "distribution";
    row.add_series(format_args!("group"), &counts, GROUPS);
    row.add(format_args!("deviation"), deviation);
    row.add(format_args!("mean"), mean);
    row.add(format_args!("median"), select_quantile(&mut counts.clone(), 0.5));
    row.add(format_args!("max"), max_or_zero(&counts));
    row.add_sums(&counts);
}

/// A burst counts outgoing cells until two incoming cells in a row close it.
fn add_bursts(row: &mut RowBuilder, cells: &[Cell]) {
    let mut bursts = Vec::new();
    let mut open_burst = 0.0;
    for run in cells.chunk_by(|a, b| a.direction == b.direction) {
        if run[0].direction == Direction::Out {
            open_burst += run.len() as f64;
        } else if run.len() >= 2 && open_burst > 0.0 {
            bursts.push(std::mem::take(&mut open_burst));
        }
    }
    row.category = "bursts";
    row.add(format_args!("max"), max_or_zero(&bursts));
    row.add(format_args!("mean"), Moments::of(&bursts).mean);
    row.add(format_args!("count"), bursts.len() as f64);
    for size in [5.0, 10.0, 15.0] {
        let larger = bursts.iter().filter(|&&burst| burst > size);
        row.add(format_args!("over_{size}"), larger.count() as f64);
    }
    row.add_series(format_args!("size"), &bursts, 5);
}

fn add_ends(row: &mut RowBuilder, cells: &[Cell]) {
    row.category = "first-20";
    let shifted = |cell: &Cell| 1500.0 + f64::from(cell.direction as i8);
    row.add_series(format_args!("cell"), &cells.iter().take(20).map(shifted).collect_vec(), 20);

    let length = cells.len().min(END_CELLS);
    let (first, last) = (&cells[..length], &cells[cells.len() - length..]);
    for (category, end) in [("first-30", first), ("last-30", last)] {
        row.category = category;
        let outgoing = count_outgoing(end);
        row.add(format_args!("out"), outgoing as f64);
        row.add(format_args!("in"), (length - outgoing) as f64);
    }
}

fn add_per_second(row: &mut RowBuilder, cells: &[Cell]) {
    let mut counts = [0.0; SECONDS];
    for cell in cells {
        if let Some(count) = counts.get_mut((cell.time_ns / NANOS_PER_SECOND) as usize) {
            *count += 1.0;
        }
    }
    let Moments { mean, deviation } = Moments::of(&counts);
    row.category = "per-second";
    row.add_series(format_args!("second"), &counts, SECONDS);
    row.add(format_args!("mean"), mean);
    row.add(format_args!("deviation"), deviation);
    row.add(format_args!("min"), counts.into_iter().fold(f64::INFINITY, f64::min));
    row.add(format_args!("max"), max_or_zero(&counts));
    row.add(format_args!("median"), select_quantile(&mut counts.clone(), 0.5));
    row.add_sums(&counts);
}

/// Samples each direction's running count. The CUMUL attack samples their difference instead.
fn add_cumul(row: &mut RowBuilder, incoming: &Flow, outgoing: &Flow) {
    row.category = "cumul";
    row.add(format_args!("cells_in"), incoming.count());
    row.add(format_args!("cells_out"), outgoing.count());
    // Every cell has a size of 1, so the sums of sizes repeat the counts.
    row.add(format_args!("size_out"), outgoing.count());
    row.add(format_args!("size_in"), incoming.count());
    let last_position = incoming.count() + outgoing.count() - 1.0;
    for flow in [incoming, outgoing] {
        for point in 0..CURVE_POINTS {
            let position = point as f64 * last_position / (CURVE_POINTS - 1) as f64;
            row.add(format_args!("{}_{point}", flow.name), flow.running_count(position));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prop_assert, proptest};

    use super::*;
    use crate::notation::{TRACE_A, any_trace, read, seeded};

    /// The expected values are from reWeFDE's extractor.
    #[test]
    fn trace_a_has_the_reference_extractors_sum_in_each_category() {
        let expected = [
            ("counts", 13, 10475.0),
            ("time", 24, 28.134080),
            ("ngrams", 124, 35.0),
            ("transposition", 604, 58.926316),
            ("interval-1", 600, 16.0),
            ("interval-2", 602, 10.0),
            ("interval-3", 586, 10.0),
            ("distribution", 225, 0.0),
            ("bursts", 11, 8.0),
            ("first-20", 20, 14996.0),
            ("first-30", 2, 10.0),
            ("last-30", 2, 10.0),
            ("per-second", 126, 35.674456),
            ("cumul", 104, 295.0),
        ];
        let (names, values) = (names(), values(&read(TRACE_A)));
        assert!(names.iter().all_unique());
        let mut start = 0;
        for (category, count, sum) in expected {
            let columns = start..start + count;
            assert!(names[columns.clone()].iter().all(|name| name.starts_with(category)));
            let ours: f64 = values[columns].iter().map(|&value| f64::from(value)).sum();
            assert!((ours - sum).abs() < 1e-4, "{category} sums to {ours}, not {sum}");
            start += count;
        }
        assert_eq!((start, names.len()), (3043, 3043));
        assert_eq!((&values[37..41], values[1665]), (&[4.0, 2.0, 3.0, 0.0][..], 1.0));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_trace_has_3043_numbers(cells in any_trace()) {
            let features = values(&cells);
            prop_assert!(features.len() == 3043 && features.iter().all(|value| value.is_finite()));
        }
    }
}
