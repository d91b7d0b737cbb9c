//! `features.kfp`.

use anyhow::Result;
use itertools::{Itertools, chain, iproduct};
use pipe_data::{Cell, Direction, Features, NANOS_PER_SECOND, Shape, TraceNeed, Traces};
use pipe_engine::{Input, Job, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::statistics::{
    GapStatistics, Moments, count_outgoing, max_or_zero, quartiles, select_quantile,
};

/// The three flows that many statistics are taken of, as the features' names spell them.
const FLOWS: [&str; 3] = ["in", "out", "all"];

/// The "concentration" series has the number of outgoing cells in each group of this many cells.
const CONCENTRATION_GROUP: usize = 20;

/// The numbers of equal parts over which the concentration, and the cells in each second, are
/// summed.
const CONCENTRATION_PARTS: usize = 70;
const PER_SECOND_PARTS: usize = 20;

/// The number of cells at each end of a trace whose directions are counted.
const END_CELLS: usize = 30;

/// The last features are this many raw values: the concentration, the cells in each second, and
/// then zeros. The authors' code appends those series whole, and cuts the row at 175.
const RAW_SERIES_VALUES: usize = 32;

/// Computes the 175 features of k-fingerprinting (Hayes and Danezis, 2016), as its authors' code
/// has them. A statistic of a direction with no cells is 0.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Kfp {
    /// The traces to describe.
    traces: Input<Traces>,
}

impl Stage for Kfp {
    const KIND: &str = "features.kfp";
    type Output = Features;

    fn run(&self, job: &Job) -> Result<()> {
        let traces = self.traces.open()?.require(&[TraceNeed::Times, TraceNeed::WHOLE])?;
        let shape = Shape::Columns { columns: names() };
        Features::write(job, &traces.samples, shape, |row| kfp(&traces.cells(row)))
    }
}

/// The names of the features, in the order in which [`kfp`] gives them.
fn names() -> Vec<String> {
    let gaps = iproduct!(["max", "mean", "deviation", "p75"], FLOWS);
    let gaps = gaps.map(|(statistic, flow)| format!("gap_{statistic}_{flow}"));
    let times = iproduct!(FLOWS, [25, 50, 75, 100]);
    let times = times.map(|(flow, percent)| format!("time_p{percent}_{flow}"));
    let words = |words: &'static str| words.split_whitespace().map(String::from);
    let numbered = |name: &'static str, count| (0..count).map(move |n| format!("{name}_{n}"));
    chain!(
        gaps,
        times,
        words(
            "cells_in cells_out cells_all first_30_in first_30_out last_30_in last_30_out \
             concentration_deviation concentration_mean per_second_mean per_second_deviation \
             index_mean_out index_mean_in index_deviation_out index_deviation_in \
             concentration_median per_second_median per_second_min per_second_max \
             concentration_max share_in share_out"
        ),
        numbered("concentration_fold", CONCENTRATION_PARTS + 1),
        numbered("per_second_fold", PER_SECOND_PARTS + 1),
        words("concentration_fold_sum per_second_fold_sum gap_sum time_sum cells_sum"),
        numbered("series", RAW_SERIES_VALUES),
    )
    .collect()
}

fn kfp(cells: &[Cell]) -> Vec<f32> {
    let times = cells.iter().map(Cell::seconds).collect_vec();
    let incoming = Flow::of(cells, &times, Direction::In);
    let outgoing = Flow::of(cells, &times, Direction::Out);
    let times_by_flow = [&incoming.times, &outgoing.times, &times];

    let gaps_by_flow = times_by_flow.map(|times| GapStatistics::of(times));
    let gap_features = [
        gaps_by_flow.map(|gaps| gaps.max),
        gaps_by_flow.map(|gaps| gaps.moments.mean),
        gaps_by_flow.map(|gaps| gaps.moments.deviation),
        gaps_by_flow.map(|gaps| gaps.upper_quartile),
    ];
    let time_quartiles = times_by_flow.map(|times| quartiles(times));
    let cell_counts = times_by_flow.map(|times| times.len() as f64);

    let groups = cells.chunks(CONCENTRATION_GROUP);
    let concentration = groups.map(|group| count_outgoing(group) as f64).collect_vec();
    let per_second = cells_per_second(cells);
    let concentration_moments = Moments::of(&concentration);
    let per_second_moments = Moments::of(&per_second);
    let concentration_parts = sum_in_parts(&concentration, CONCENTRATION_PARTS);
    let per_second_parts = sum_in_parts(&per_second, PER_SECOND_PARTS);

    let mut features = Vec::<f64>::with_capacity(175);
    features.extend(gap_features.as_flattened());
    features.extend(time_quartiles.as_flattened());
    features.extend(cell_counts);
    let end_length = cells.len().min(END_CELLS);
    for end in [&cells[..end_length], &cells[cells.len() - end_length..]] {
        let outgoing_count = count_outgoing(end);
        features.extend([(end_length - outgoing_count) as f64, outgoing_count as f64]);
    }
    features.extend([
        concentration_moments.deviation,
        concentration_moments.mean,
        per_second_moments.mean,
        per_second_moments.deviation,
        outgoing.index_moments.mean,
        incoming.index_moments.mean,
        outgoing.index_moments.deviation,
        incoming.index_moments.deviation,
        select_quantile(&mut concentration.clone(), 0.5),
        select_quantile(&mut per_second.clone(), 0.5),
        per_second.iter().copied().fold(f64::INFINITY, f64::min),
        max_or_zero(&per_second),
        max_or_zero(&concentration),
        incoming.times.len() as f64 / cells.len() as f64,
        outgoing.times.len() as f64 / cells.len() as f64,
    ]);
    features.extend(&concentration_parts);
    features.extend(&per_second_parts);
    for summed in [
        &concentration_parts[..],
        &per_second_parts,
        gap_features.as_flattened(),
        time_quartiles.as_flattened(),
        &cell_counts,
    ] {
        features.push(summed.iter().sum());
    }
    let raw_series = chain!(concentration, per_second, std::iter::repeat(0.0));
    features.extend(raw_series.take(RAW_SERIES_VALUES));
    features.iter().map(|&value| value as f32).collect()
}

/// The cells of one direction.
struct Flow {
    /// Their times, in seconds.
    times: Vec<f64>,
    /// The moments of their indices among all cells of the trace.
    index_moments: Moments,
}

impl Flow {
    fn of(cells: &[Cell], times: &[f64], direction: Direction) -> Self {
        let indices = cells.iter().positions(|cell| cell.direction == direction).collect_vec();
        Self {
            times: indices.iter().map(|&index| times[index]).collect(),
            index_moments: Moments::of(&indices.iter().map(|&index| index as f64).collect_vec()),
        }
    }
}

/// The number of cells in each second of the trace: in [0, 1], in (1, 2] and so on.
fn cells_per_second(cells: &[Cell]) -> Vec<f64> {
    // Division rounds towards zero, so the time 0 falls in the first second.
    let second = |cell: &Cell| ((cell.time_ns - 1) / NANOS_PER_SECOND) as usize;
    let mut counts = vec![0.0; cells.last().map_or(0, second) + 1];
    for run in cells.chunk_by(|a, b| second(a) == second(b)) {
        counts[second(&run[0])] = run.len() as f64;
    }
    counts
}

/// The sums of `series` over equal `parts`, and then one more sum.
///
/// The authors' code steps through the series by a floating-point stride. For about half of all
/// lengths, rounding leaves a last value for one part too many. Their features depend on that, so
/// the strides are added up here just as they are there.
fn sum_in_parts(series: &[f64], parts: usize) -> Vec<f64> {
    let length = series.len() as f64;
    let mut sums = vec![0.0; parts + 1];
    let mut start = 0.0;
    for sum in &mut sums {
        let end = start + length / parts as f64;
        *sum += series[start.min(length) as usize..end.min(length) as usize].iter().sum::<f64>();
        start = end;
    }
    sums
}

#[cfg(test)]
mod tests {
    use proptest::{prop_assert, proptest};

    use super::*;
    use crate::notation::{TRACE_A, any_trace, read, seeded};

    #[test]
    fn trace_a_has_the_reference_extractors_features() {
        let mut expected = [0.0; 175];
        for (start, values) in [
            (0, "1.2 1.7 1.2 0.566667 1.1 0.388889 0.395460 0.6 0.358064 0.8375 1.4 0.4"),
            (12, "0.575 1.0 1.85 3.5 0.25 0.5 1.35 2.2 0.3125 0.95 2.0 3.5 7 3 10 7 3 7 3"),
            (31, "0 3 2.5 2.061553 3.333333 5 2.867442 2.725541 3 1.5 1 6 3 0.7 0.3"),
            (116, "3 0 0 0 0 6 0 0 0 0 0 1 0 0 0 2 0 0 0 0 1"),
            (138, "3 10 10.146580 17.9875 20 3 6 1 2 1"),
        ] {
            for (slot, value) in expected[start..].iter_mut().zip(values.split(' ')) {
                *slot = value.parse().unwrap();
            }
        }
        for ((ours, theirs), name) in kfp(&read(TRACE_A)).iter().zip_eq(expected).zip_eq(names()) {
            assert!((ours - theirs as f32).abs() < 2e-6, "{name} is {ours}, not {theirs}");
        }
    }

    #[test]
    fn rounding_leaves_a_last_part_as_often_as_in_the_reference() {
        let parts = |length: usize| {
            let steps = std::iter::successors(Some(0.0), |at| Some(at + length as f64 / 70.0));
            steps.take_while(|&at| at < length as f64).count()
        };
        assert_eq!((1..=1000).filter(|&length| parts(length) == 71).count(), 486);
        for length in 1..=1000 {
            let sums = sum_in_parts(&vec![1.0; length], 70);
            assert_eq!((sums.iter().sum(), sums[70] > 0.0), (length as f64, parts(length) == 71));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_trace_has_175_numbers(cells in any_trace()) {
            let features = kfp(&cells);
            prop_assert!(features.len() == 175 && features.iter().all(|value| value.is_finite()));
        }
    }
}
