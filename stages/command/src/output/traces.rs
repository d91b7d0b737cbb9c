//! Checks and stores the traces that a user's defense or loader wrote.
//!
//! - A *cell* is a Tor cell or a packet. A *dummy* is one that a defense added, and any other is
//!   *real*.
//! - A written trace's *parents* are the inputs' traces that it was made from. A newly loaded trace
//!   has none, a defended one has one, and a *merged* one, as of several browser tabs, has several.
//! - A trace's [`Facts`] are what is known of it beside its cells.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use arrow_array::types::Int64Type;
use itertools::Itertools;
use pipe_data::{
    AllowedChanges, Cell, Direction, Facts, MAX_CELLS, RealCells, Sample, Trace, Traces,
};
use pipe_engine::Job;

use super::arrow_file::{ArrowFile, ArrowRow};
use super::identity::{Identifier, Identity, with_label_sets};

/// Stores the traces in `file` as the job's output. A trace must keep the real cells of its
/// parents, and send none earlier, except as `allowed`.
pub fn store(file: &ArrowFile, allowed: AllowedChanges, job: &Job) -> Result<()> {
    let mut identifier = Identifier::new(file, job)?;
    let inputs = job.inputs_of::<Traces>()?;
    let originals = Originals::new(&inputs);
    let layout = identifier.layout();
    // Only a loader may leave out the column `dummy`.
    let must_mark_dummies = identifier.has_input_samples();

    let traces = file.read_rows(|id, row| {
        let WrittenCells { mut cells, untimed } = WrittenCells::read(row, must_mark_dummies)?;
        let parents = originals.parents_of(id, row);
        let mut facts = match &parents[..] {
            [] => Facts::default(),
            [candidates] => defended_facts(candidates, &cells, untimed, allowed)?,
            several => {
                let has_one_class = row.text("class").flatten().is_some();
                merged_facts(several, &cells, untimed, has_one_class, allowed)?
            }
        };
        // An attacker's clock starts at the first cell, so the times are shifted. A user waits from
        // the start of the load, so the shift is added to the delay of the trace's parent.
        let start_ns = Cell::shift_to_zero(&mut cells);
        if !parents.is_empty() {
            facts.delay_ns = facts.delay_ns.saturating_add(start_ns);
        }
        let Identity { sample, lineage, page } =
            identifier.identify(id, row, |class| Sample::of_trace(id, class, &cells))?;
        // The `totals` describe the whole undefended load, and would leak it past a defense.
        Ok(Trace { sample, cells, facts: Facts { untimed, totals: None, page, lineage, ..facts } })
    })?;
    let mut traces = traces.peekable();
    let layout = with_label_sets(layout, &mut traces, |trace| &trace.facts.lineage);
    Traces::write_in_order(job, layout, traces)?;
    // This check needs every row. If it fails, so does the job, and what was written is dropped.
    identifier.finish()
}

/// A trace among the program's inputs.
struct Original<'a> {
    traces: &'a Traces,
    row: usize,
}

/// The traces of all the program's inputs, by id. An id has several if, say, the program reads both
/// the loaded and the defended traces.
struct Originals<'a>(HashMap<&'a str, Vec<Original<'a>>>);

impl<'a> Originals<'a> {
    fn new(inputs: &'a [Traces]) -> Self {
        let mut by_id = HashMap::<_, Vec<_>>::new();
        for traces in inputs {
            for (row, sample) in traces.samples.iter().enumerate() {
                by_id.entry(sample.id.as_str()).or_default().push(Original { traces, row });
            }
        }
        Self(by_id)
    }

    /// The originals of the row's own id, or else those of each id in its `sources`. Empty unless
    /// every such id is that of an input's trace.
    fn parents_of(&self, id: &str, row: &ArrowRow) -> Vec<&[Original<'a>]> {
        let with_id = |id: &str| self.0.get(id).map(Vec::as_slice);
        if let Some(originals) = with_id(id) {
            return vec![originals];
        }
        let sources = row.texts("sources").unwrap_or_default();
        let parents: Option<_> = sources.iter().flatten().map(|id| with_id(id)).collect();
        parents.unwrap_or_default()
    }
}

/// Checks the defended `cells` against each of `candidates`, which are the inputs' traces with the
/// parent's id. Returns the facts of the first that passes, and fails if none does.
///
/// A sub-trace has only some of the real cells, so it passes only if dropping cells is `allowed`.
fn defended_facts(
    candidates: &[Original],
    cells: &[Cell],
    untimed: bool,
    allowed: AllowedChanges,
) -> Result<Facts> {
    let check = |&Original { traces, row }: &Original| {
        let facts = traces.facts(row);
        ensure!(facts.untimed || !untimed, "the input has times, and its `time_ns` is empty");
        RealCells::of(&traces.cells(row)).check(cells, allowed)?;
        Ok(facts)
    };
    candidates.iter().map(check).reduce(Result::or).expect("the id is that of some input")
}

/// Checks merged `cells` against their `parents`, and returns the merged trace's facts. If the
/// program has several versions of the parents among its inputs, the cells must fit one version.
///
/// Nothing says when each tab opened, so no cell may be earlier than if all had opened at once. A
/// row that `has_one_class` may instead keep the real cells of just one parent, as when a defense
/// loads a decoy page and marks its cells as dummies.
fn merged_facts(
    parents: &[&[Original]],
    cells: &[Cell],
    untimed: bool,
    has_one_class: bool,
    allowed: AllowedChanges,
) -> Result<Facts> {
    let check_version = |version: usize| {
        let mut all_cells = Vec::new();
        let mut all_facts = Vec::new();
        for candidates in parents {
            let Original { traces, row } = candidates[version.min(candidates.len() - 1)];
            all_cells.extend(traces.cells(row));
            all_facts.push(traces.facts(row));
        }
        let lacks_times = untimed && !all_facts.iter().any(|facts| facts.untimed);
        ensure!(!lacks_times, "its `sources` have times, and its `time_ns` is empty");
        all_cells.sort_by_key(|cell| cell.time_ns);
        let keeps_one_parent =
            || parents.iter().any(|parent| defended_facts(parent, cells, untimed, allowed).is_ok());
        if let Err(error) = RealCells::of(&all_cells).check(cells, allowed)
            && !(has_one_class && keeps_one_parent())
        {
            return Err(error.context("beside its `sources` together"));
        }
        Ok(combined_facts(&all_facts))
    };
    let versions = parents.iter().map(|candidates| candidates.len()).max().unwrap_or(0);
    (0..versions).map(check_version).reduce(Result::or).expect("the ids are those of inputs")
}

/// The facts of a trace that was merged from traces with these facts. It counts as cut short if any
/// of them was, and has the longest of their delays, so that no overhead is too low. If they are
/// all in one part of a published split, so is the merged trace, and otherwise it is in none.
fn combined_facts(parents: &[Facts]) -> Facts {
    Facts {
        cut: parents.iter().any(|facts| facts.cut),
        delay_ns: parents.iter().map(|facts| facts.delay_ns).max().unwrap_or(0),
        part: parents.iter().map(|facts| facts.part).all_equal_value().ok().flatten(),
        ..Facts::default()
    }
}

/// The cells in one row of the program's file.
struct WrittenCells {
    cells: Vec<Cell>,
    /// Whether the row has no times, so that every cell has the time 0.
    untimed: bool,
}

impl WrittenCells {
    fn read(row: &ArrowRow, must_mark_dummies: bool) -> Result<Self> {
        let signs = row.list::<Int64Type>("direction")?;
        ensure!((1..=MAX_CELLS).contains(&signs.len()), "a trace has 1 to {MAX_CELLS} cells");
        ensure!(signs.iter().all(|sign| matches!(sign, 1 | -1)), "`direction` must be 1 or -1");
        // The column must exist, but a row's list may be empty: no times, no dummies or no sizes.
        let required_list = |name: &str| {
            let list = row.list::<Int64Type>(name)?;
            let fits = list.is_empty() || list.len() == signs.len();
            ensure!(fits, "`{name}` and `direction` differ in length");
            Ok(list)
        };
        let optional_list =
            |name: &str| if row.has_column(name) { required_list(name) } else { Ok(Vec::new()) };

        let times = required_list("time_ns")?;
        // Without the marks, a defense's overheads would be wrong.
        let dummies =
            if must_mark_dummies { required_list("dummy")? } else { optional_list("dummy")? };
        let sizes = optional_list("size")?;
        let start = times.first().copied().unwrap_or(0);
        ensure!(times.is_sorted() && start >= 0, "`time_ns` must be at least 0, and in order");
        ensure!(sizes.iter().all(|size| (1..1 << 32).contains(size)), "`size` must be at least 1");

        let cells = signs.iter().enumerate().map(|(index, &sign)| Cell {
            time_ns: times.get(index).copied().unwrap_or(0),
            size: sizes.get(index).map_or(1, |&size| size as u32),
            direction: if sign > 0 { Direction::Out } else { Direction::In },
            dummy: dummies.get(index).is_some_and(|&mark| mark != 0),
        });
        Ok(Self { cells: cells.collect(), untimed: times.is_empty() })
    }
}
