//! Traces, alone or divided by a split.

use std::path::Path;

use anyhow::{Result, ensure};
use itertools::Itertools;
use pipe_data::{Cell, Direction, Lineage, NANOS_PER_SECOND, Part, Split, TraceNeed, Traces};
use rayon::prelude::*;
use serde_json::json;

use crate::classes::NumberedClasses;
use crate::npz::Npz;
use crate::output::write_file;
use crate::trace_paths::TracePaths;

/// An array holds direction times time, and is filled up with zeros. A cell at time 0 gets this
/// time instead, so that it keeps its direction and is not taken for filling.
const ALMOST_ZERO_SECONDS: f64 = 1e-12;

#[derive(Clone, Copy, PartialEq)]
pub enum TraceLayout {
    Wang,
    Maybenot,
    /// Rows are cut to `length` cells. Without a length they have room for the longest trace.
    Wflib {
        length: Option<usize>,
    },
}

/// A trace to write, and the part of a split that it is written under.
#[derive(Clone, Copy)]
struct Placed {
    row: usize,
    part: Option<Part>,
}

/// Writes the traces, or those that `split` uses. A split may divide the rows several times, as
/// folds do; each such division (a "problem") then gets a folder.
///
/// Where a defense was simulated several times for each trace, only its first run (copy 0) is
/// written. The others would load again as traces of their own, and could then cross a split.
pub fn export(
    traces: Traces,
    split: Option<Split>,
    layout: TraceLayout,
    folder: &Path,
) -> Result<()> {
    let classes = NumberedClasses::of(&traces.samples);
    let is_array = matches!(layout, TraceLayout::Wflib { .. });
    ensure!(
        is_array || !classes.are_sets,
        "the traces have sets of labels, which only `--format wflib` holds"
    );
    // Text needs times, and `require` fails for traces that have none.
    let traces = if is_array { traces } else { traces.require(&[TraceNeed::Times])? };
    let exporter = Exporter {
        traces: &traces,
        paths: TracePaths::new(&traces, layout == TraceLayout::Maybenot),
        classes,
        layout,
    };
    let is_first_copy = |row: &usize| traces.samples.copy(*row) == 0;
    let Some(mut split) = split else {
        let rows = (0..traces.samples.len()).filter(is_first_copy);
        let placed = rows.map(|row| Placed { row, part: traces.facts(row).part }).collect_vec();
        return exporter.write(&placed, folder, "traces");
    };
    // This renumbers the split's rows as rows of these traces, which may be derived from its own.
    split.apply_to(&traces.samples, "traces")?;
    for (position, problem) in split.problems.iter().enumerate() {
        let folder = match split.problems.len() {
            1 => folder.to_owned(),
            _ => folder.join(format!("fold-{position}")),
        };
        fs_err::create_dir_all(&folder)?;
        for (part, array_name) in
            [(Part::Train, "train"), (Part::Validation, "valid"), (Part::Test, "test")]
        {
            let rows = problem.rows(part).iter().map(|&row| row as usize).filter(is_first_copy);
            let placed = rows.sorted().map(|row| Placed { row, part: Some(part) }).collect_vec();
            if !placed.is_empty() {
                exporter.write(&placed, &folder, array_name)?;
            }
        }
    }
    Ok(())
}

struct Exporter<'a> {
    traces: &'a Traces,
    paths: TracePaths<'a>,
    classes: NumberedClasses,
    layout: TraceLayout,
}

impl Exporter<'_> {
    /// Writes some traces into `folder`: as files of text, or as the `.npz` called `array_name`.
    fn write(&self, placed: &[Placed], folder: &Path, array_name: &str) -> Result<()> {
        if let TraceLayout::Wflib { length } = self.layout {
            return self.write_array(placed, length, &folder.join(format!("{array_name}.npz")));
        }
        placed.par_iter().try_for_each(|&Placed { row, part }| {
            let path = folder.join(self.paths.of(row, part));
            fs_err::create_dir_all(path.parent().unwrap_or(folder))?;
            let has_sizes = self.traces.has_sizes(row);
            let mut text = Vec::new();
            for cell in self.traces.cells(row) {
                match self.layout {
                    TraceLayout::Wang => push_wang_line(&mut text, cell),
                    _ => push_maybenot_line(&mut text, cell, has_sizes),
                }
            }
            write_file(&path, |file| Ok(file.write_all(&text)?))
        })
    }

    fn write_array(&self, placed: &[Placed], length: Option<usize>, path: &Path) -> Result<()> {
        let traces = self.traces;
        let longest = (0..traces.samples.len()).map(|row| traces.length(row)).fold(0, usize::max);
        // The loader takes a row without a zero at its end for a trace that was cut.
        let width = length.unwrap_or(longest + 1);
        let signed_times = placed.iter().map(|&Placed { row, .. }| {
            let is_untimed = traces.facts(row).untimed;
            let magnitude = |cell: &Cell| {
                if is_untimed { 1.0 } else { cell.seconds().max(ALMOST_ZERO_SECONDS) }
            };
            let signed = |cell: &Cell| f64::from(cell.direction as i8) * magnitude(cell);
            let mut values = traces.cells(row).iter().map(signed).collect_vec();
            values.resize(width, 0.0);
            values
        });
        let names = placed.iter().map(|&trace| self.name_in_array(trace)).collect_vec();

        let mut npz = Npz::create(path)?;
        npz.numbers("X", &[placed.len(), width], signed_times)?;
        self.classes.add_arrays(&mut npz, &placed.iter().map(|trace| trace.row).collect_vec())?;
        npz.texts("pipe_names", &[placed.len()], &names)?;
        npz.finish()
    }

    /// The text from which the loader restores a trace's name and class: the path that it would
    /// have in a folder. No path spells a set of labels, so those are JSON. A merged trace keeps
    /// its sources there, or a later split could put two merges of one load on different sides.
    fn name_in_array(&self, Placed { row, part }: Placed) -> String {
        if !self.classes.are_sets {
            return self.paths.of(row, part);
        }
        let samples = &self.traces.samples;
        let Lineage { sources, labels, .. } = samples.lineage(row);
        let (name, part) = (samples[row].name(), part.map(Part::name));
        json!({ "name": name, "labels": labels, "sources": sources, "part": part }).to_string()
    }
}

/// Writes the seconds and the signed size, which is 1 for traces without sizes. A dummy is not
/// marked, since an attack that reads these files would see the mark.
fn push_wang_line(text: &mut Vec<u8>, cell: Cell) {
    let mut digits = itoa::Buffer::new();
    text.extend(digits.format(cell.time_ns / NANOS_PER_SECOND).as_bytes());
    // A leading 1 keeps the zeros at the start of the fraction, and then becomes its point.
    let point = text.len();
    text.extend(digits.format(NANOS_PER_SECOND + cell.time_ns % NANOS_PER_SECOND).as_bytes());
    text[point] = b'.';
    text.push(b'\t');
    text.extend(digits.format(cell.direction as i64 * i64::from(cell.size)).as_bytes());
    text.push(b'\n');
}

fn push_maybenot_line(text: &mut Vec<u8>, cell: Cell, has_sizes: bool) {
    let mut digits = itoa::Buffer::new();
    text.extend(digits.format(cell.time_ns).as_bytes());
    text.extend(if cell.direction == Direction::Out { b",s" } else { b",r" });
    if cell.dummy {
        text.push(b'p');
    }
    if has_sizes {
        text.push(b',');
        text.extend(digits.format(cell.size).as_bytes());
    }
    text.push(b'\n');
}
