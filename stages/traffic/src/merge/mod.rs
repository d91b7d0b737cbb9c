//! `traffic.merge`.
//!
//! A *tab* is one page load within a merged trace. A *side* is the training, the validation or the
//! test rows of a split.

mod schedule;

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use pipe_data::{
    Cell, Facts, Lineage, MAX_CELLS, NANOS_PER_SECOND, Name, Part, Problem, RANKED_CLASSES, Random,
    Rng, Sample, SampleLayout, Samples, Split, Trace, TraceNeed, Traces,
};
use pipe_engine::{Input, Invalid, Job, Stage};
use rand::RngExt;
use rand::seq::IndexedRandom;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use crate::interleave::merge_by_time;
use crate::part::only_problem;
use schedule::{Load, Schedule};

/// How often the loads of one merged trace are drawn before the stage gives up.
const MAX_DRAWS: usize = 100_000;

/// Simulates several browser tabs by merging page loads, as TMWF does (Jin et al., 2023). The loads
/// of a merged trace all come from one side of `split`, and the trace is marked with that side, for
/// `split.given`. Its labels are the set of their sites. The tabs share no bandwidth.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Merge {
    /// The traces of single page loads. Monitored and unmonitored ones are drawn alike.
    traces: Input<Traces>,
    /// A split of those traces with one problem, such as `split.holdout` makes.
    split: Input<Split>,
    /// The number of page loads in each merged trace. A site may be among them twice.
    #[serde_inline_default(2)]
    #[schemars(range(min = 2, max = RANKED_CLASSES))]
    tabs: usize,
    /// How many merged traces each side gets for each of its monitored traces.
    #[serde_inline_default(1)]
    #[schemars(range(min = 1, max = 1000))]
    per_trace: usize,
    /// What decides when the next tab opens.
    #[serde_inline_default(Mode::Time)]
    mode: Mode,
    /// For the modes `time` and `cells`, the shares of a load that the next may overlap. One is
    /// drawn for each merged trace. By default 0.1, 0.2, 0.3, 0.4 and 0.5.
    #[schemars(inner(range(min = 0, max = 0.9)))]
    overlaps: Option<Vec<f64>>,
    /// For the mode `delay`, the least time between the openings of two tabs. By default 2.
    #[schemars(range(min = 0, max = 3600))]
    min_delay_s: Option<f64>,
    /// For the mode `delay`, the greatest time between the openings of two tabs. By default 6.
    #[schemars(range(min = 0, max = 3600))]
    max_delay_s: Option<f64>,
    /// Whether the third and later tabs open as in TMWF's code. There an overlap in `time` is a
    /// share of all the time since the first tab opened, and a `delay` is the sum of two draws.
    /// Otherwise they open by the same rule as the second.
    #[serde_inline_default(true)]
    compound: bool,
    #[serde(flatten)]
    random: Random,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Mode {
    /// The next tab overlaps the last share of a load's time. The loads are drawn again unless each
    /// has a tenth of its time to itself.
    Time,
    /// The next tab overlaps the last share of a load's cells. The loads are drawn again unless
    /// each has a tenth of its cells to itself.
    Cells,
    /// The next tab opens a random delay after the one before, whether that is still loading or
    /// not.
    Delay,
}

/// What was drawn for one merged trace.
struct Draw {
    side: Part,
    /// The row of each tab's load, in the order in which the tabs open.
    rows: Vec<usize>,
    schedule: Schedule,
}

impl Stage for Merge {
    const KIND: &str = "traffic.merge";
    type Output = Traces;

    fn resolve_defaults(&mut self) -> Result<(), Invalid> {
        if self.mode == Mode::Delay {
            let message = "`overlaps` is not for `mode = \"delay\"`";
            Invalid::unless(self.overlaps.is_none(), "overlaps", message)?;
            let are_in_order =
                *self.min_delay_s.get_or_insert(2.0) <= *self.max_delay_s.get_or_insert(6.0);
            let message = "`min_delay_s` is above `max_delay_s`";
            return Invalid::unless(are_in_order, "min_delay_s", message);
        }
        let message = "a delay needs `mode = \"delay\"`";
        Invalid::unless(self.min_delay_s.is_none(), "min_delay_s", message)?;
        Invalid::unless(self.max_delay_s.is_none(), "max_delay_s", message)?;
        let overlaps = self.overlaps.get_or_insert(vec![0.1, 0.2, 0.3, 0.4, 0.5]);
        Invalid::unless(!overlaps.is_empty(), "overlaps", "`overlaps` needs at least one share")
    }

    fn run(&self, job: &Job) -> Result<()> {
        let traces = self.traces.open()?.require(&[TraceNeed::Times, TraceNeed::WHOLE])?;
        let copies = CopyIndex::new(&traces.samples)?;
        let mut split = self.split.open()?;
        split.apply_to(&traces.samples, "traces")?;
        let problem = only_problem(&split)?;
        let mut draws = Vec::new();
        for side in Part::ALL {
            let of_side = self.draw_side(&traces, problem, side)?;
            job.stat(side.name(), of_side.len());
            draws.extend(of_side);
        }

        let layout =
            SampleLayout { is_derived: true, has_label_sets: true, ..split.samples.layout() };
        Traces::write_with_layout(job, layout, draws.len() * copies.count, |position| {
            let copy = (position / draws.len()) as u32;
            merged_trace(&traces, &draws[position % draws.len()], &copies, copy)
        })
    }
}

impl Merge {
    /// Draws the merged traces of one side. No two have the same loads in the same order, since
    /// other stages take rows with equal sources for parts of one page load.
    fn draw_side(&self, traces: &Traces, problem: &Problem, side: Part) -> Result<Vec<Draw>> {
        let samples = &traces.samples;
        let rows = problem.rows(side).iter().map(|&row| row as usize);
        let pool = rows.filter(|&row| samples.copy(row) == 0).sorted().collect_vec();
        let monitored = pool.iter().filter(|&&row| samples[row].class.is_some()).count();
        ensure!(
            monitored == 0 || pool.len() >= self.tabs,
            "`tabs` is {}, and the split's `{}` side has only {} traces",
            self.tabs,
            side.name(),
            pool.len()
        );
        ensure!(
            monitored > 0 || side == Part::Validation,
            "the split's `{}` side has no monitored trace",
            side.name()
        );

        let mut draws = Vec::new();
        let mut taken = HashSet::new();
        for number in 0..monitored * self.per_trace {
            let rng = &mut self.random.rng::<Self>(&format!("{} {number}", side.name()));
            let mut candidates = (0..MAX_DRAWS).map(|_| Draw {
                side,
                rows: draw_distinct(&pool, self.tabs, rng),
                schedule: self.draw_schedule(rng),
            });
            let is_usable = |draw: &Draw| {
                let loads = draw.rows.iter().map(|&row| Load::of(traces, row)).collect_vec();
                draw.schedule.accepts(&loads) && taken.insert(draw.rows.clone())
            };
            draws.push(candidates.find(is_usable).with_context(|| {
                format!(
                    "the {} traces on the split's `{}` side give only {number} different merges \
                     that `mode` accepts; lower `per_trace`, `tabs` or `overlaps`, or give that \
                     side more traces",
                    pool.len(),
                    side.name()
                )
            })?);
        }
        Ok(draws)
    }

    fn draw_schedule(&self, rng: &mut Rng) -> Schedule {
        let overlap = self.overlaps.as_ref().and_then(|overlaps| overlaps.choose(rng)).copied();
        match (self.mode, overlap) {
            (Mode::Time, Some(overlap)) => Schedule::Time { overlap, compound: self.compound },
            (Mode::Cells, Some(overlap)) => Schedule::Cells { overlap },
            _ => Schedule::Delays((1..self.tabs).map(|tab| self.draw_delay_ns(tab, rng)).collect()),
        }
    }

    /// Draws the time from the opening of the tab before `tab` to its own. Tabs count from 0.
    fn draw_delay_ns(&self, tab: usize, rng: &mut Rng) -> i64 {
        let range_s = self.min_delay_s.unwrap_or_default()..=self.max_delay_s.unwrap_or_default();
        let terms = if self.compound && tab > 1 { 2 } else { 1 };
        let delay_s: f64 = (0..terms).map(|_| rng.random_range(range_s.clone())).sum();
        (delay_s * NANOS_PER_SECOND as f64).round() as i64
    }
}

/// Draws `count` different rows of `pool`, which must have so many.
fn draw_distinct(pool: &[usize], count: usize, rng: &mut Rng) -> Vec<usize> {
    let mut rows = Vec::with_capacity(count);
    while rows.len() < count {
        let row = pool[rng.random_range(0..pool.len())];
        if !rows.contains(&row) {
            rows.push(row);
        }
    }
    rows
}

/// Finds the copies that a defense has made of each page load. Copy n of a merged trace is made
/// from copy n of each of its loads.
struct CopyIndex {
    /// The number of copies of every load.
    count: usize,
    /// The row of each copy, by the first row of its load and the copy's number.
    rows: HashMap<(usize, u32), usize>,
    first_rows: Vec<usize>,
}

impl CopyIndex {
    /// Fails unless each row of `samples` is the whole of one page load.
    fn new(samples: &Samples) -> Result<Self> {
        ensure!(
            !samples.has_label_sets() && !(0..samples.len()).any(|row| samples.is_merged(row)),
            "`traces` are merged already; merge single page loads, with more `tabs`"
        );
        let first_rows = samples.first_rows_by_source();
        let mut rows = HashMap::new();
        let mut count = 1;
        for (row, &first_row) in first_rows.iter().enumerate() {
            let copy = samples.copy(row);
            count = count.max(copy as usize + 1);
            ensure!(
                rows.insert((first_row, copy), row).is_none(),
                "{} is a sub-trace; merge the traces first, and split the merged ones",
                samples.at(row).id
            );
        }
        Ok(Self { count, rows, first_rows })
    }

    /// The row of this `copy` of the load in `row`, if the load has so many.
    fn row_of_copy(&self, row: usize, copy: u32) -> Option<usize> {
        self.rows.get(&(self.first_rows[row], copy)).copied()
    }
}

/// Makes one copy of a merged trace, or nothing if one of its loads has no such copy.
fn merged_trace(
    traces: &Traces,
    draw: &Draw,
    copies: &CopyIndex,
    copy: u32,
) -> Result<Option<Trace>> {
    let rows: Option<Vec<_>> = draw.rows.iter().map(|&row| copies.row_of_copy(row, copy)).collect();
    let Some(rows) = rows else { return Ok(None) };
    let samples = &traces.samples;
    let name = draw.rows.iter().map(|&row| samples[row].name()).join("+");
    let loads = rows.iter().map(|&row| Load::of(traces, row)).collect_vec();
    ensure!(
        rows.iter().map(|&row| traces.length(row)).sum::<usize>() <= MAX_CELLS,
        "the merged trace {name} would be longer than {MAX_CELLS} cells"
    );

    // An attacker's clock starts at the first cell. How long a defense held that cell back stays
    // known, as the merged trace's delay.
    let openings_ns = draw.schedule.openings_ns(&loads);
    let first_cells_ns =
        loads.iter().zip(openings_ns).map(|(load, opening_ns)| opening_ns + load.delay_ns);
    let first_cells_ns = first_cells_ns.collect_vec();
    let delay_ns = first_cells_ns.iter().copied().min().unwrap_or(0);
    let mut cells = Vec::new();
    for (&row, first_cell_ns) in rows.iter().zip(first_cells_ns) {
        add_tab(&mut cells, traces.cells(row), first_cell_ns - delay_ns);
    }

    let sources = rows.iter().flat_map(|&row| samples.sources(row)).map(Name::from).collect_vec();
    let labels = rows.iter().map(|&row| samples[row].class.clone()).unique().collect();
    // The id does not depend on the cells, so it is the same under any defense of the loads.
    let mut sample = Sample::new(name, None, sources.iter().join(" ").as_bytes());
    let mut lineage = Lineage { sources, copy: 0, labels: Some(labels) };
    lineage.make_copy(&mut sample, copy);
    let facts = Facts { delay_ns, part: Some(draw.side), lineage, ..Facts::default() };
    Ok(Some(Trace { sample, cells, facts }))
}

/// Merges the cells of `tab`, shifted by `shift_ns`, into those of the earlier tabs, which come
/// first among cells of equal time.
fn add_tab(merged: &mut Vec<Cell>, mut tab: Vec<Cell>, shift_ns: i64) {
    for cell in &mut tab {
        cell.time_ns += shift_ns;
    }
    let Some(last) = merged.last() else {
        *merged = tab;
        return;
    };
    // Only the cells in the overlap need to be compared.
    let overlap_start = merged.partition_point(|cell| cell.time_ns <= tab[0].time_ns);
    let overlap_end = tab.partition_point(|cell| cell.time_ns < last.time_ns);
    let overlap = merge_by_time(&merged[overlap_start..], &tab[..overlap_end]);
    merged.truncate(overlap_start);
    merged.reserve_exact(overlap.len() + tab.len() - overlap_end);
    merged.extend(&overlap);
    merged.extend(&tab[overlap_end..]);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::notation::{any_trace, read, seeded, write};

    #[test]
    fn the_earlier_tab_wins_a_tie() {
        let mut merged = read("0+ 1000+ 2000+ 3000+ 4000+");
        add_tab(&mut merged, read("0- 500- 1500- 3000- 6000- 10000-"), 3 * NANOS_PER_SECOND);
        let expected = "0+ 1000+ 2000+ 3000+ 3000- 3500- 4000+ 4500- 6000- 9000- 13000-";
        assert_eq!(write(&merged), expected);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn adding_tabs_is_a_stable_sort(
            tabs in prop::collection::vec((any_trace(), 0..3i64), 1..5),
        ) {
            let (mut merged, mut expected) = (Vec::new(), Vec::new());
            for (cells, shift_s) in tabs {
                let shift_ns = shift_s * NANOS_PER_SECOND;
                let shifted = |cell: &Cell| Cell { time_ns: cell.time_ns + shift_ns, ..*cell };
                expected.extend(cells.iter().map(shifted));
                add_tab(&mut merged, cells, shift_ns);
            }
            expected.sort_by_key(|cell| cell.time_ns);
            prop_assert_eq!(merged, expected);
        }
    }
}
