//! Writing a table's values as text, and the sentences that explain that text.

use itertools::Itertools;
use pipe_data::Unit;

use super::best::BestValues;
use super::model::{Cell, Notation};
use crate::format::format_value;
use crate::glossary::caption_definitions;
use crate::measurement::{Counts, FEW_SAMPLES, Measurement, Replicates};
use crate::style::Style;

/// The text of a value that is undefined.
const UNDEFINED: &str = "n/a";

/// Writes the cells of one table. What a cell must say depends on the others: the caption gives the
/// number of seeds once, and only a cell that has another number states its own.
pub struct CellWriter<'a> {
    style: &'a Style,
    cells: Vec<&'a Replicates<'a>>,
    /// The most seeds at which any cell is defined.
    seed_count: usize,
    /// Whether the rates of a single run show their counts.
    pub shows_counts: bool,
    /// The values to set in bold.
    pub best: Option<BestValues<'a>>,
}

impl<'a> CellWriter<'a> {
    /// Prepares to write these `cells`, which are all that the table has.
    pub fn new(cells: Vec<&'a Replicates<'a>>, style: &'a Style) -> Self {
        let seed_count = cells.iter().map(|cell| cell.estimate().n).max().unwrap_or(0);
        Self { style, cells, seed_count, shows_counts: false, best: None }
    }

    /// Writes one cell, such as `85.0 ± 1.2%` over several seeds, or `4.3% (1/23)†` for one run.
    pub fn write(&self, values: &Replicates<'a>) -> Cell {
        let is_best = self.best.as_ref().is_some_and(|best| best.includes(values));
        Cell { text: self.text(values), is_best, interval: values.estimate().interval() }
    }

    fn text(&self, values: &Replicates) -> String {
        let first = values.first();
        let write = |mean, spread| format_value(mean, spread, first.unit, self.style.digits);
        // A setting was chosen and not measured, so it has no mean and no uncertainty.
        if first.unit == Unit::Setting {
            return first.value.map(|value| write(value, None)).unwrap_or_default();
        }
        let estimate = values.estimate();
        let Some(mean) = estimate.mean else { return UNDEFINED.to_owned() };

        let mut text = write(mean, estimate.spread(self.style.spread));
        if self.has_fewer_seeds(values) {
            text += &format!(" (n = {})", estimate.n);
        } else if let Some(Counts { hits, total }) = self.shown_counts(values) {
            text += &format!(" ({hits}/{total})");
        } else if let Some(low) = shown_lower_end(values) {
            text += &format!(" (from {})", write(low, None));
        }
        text + &values.footnote_marks()
    }

    fn has_fewer_seeds(&self, values: &Replicates) -> bool {
        values.first().seed().is_some() && (1..self.seed_count).contains(&values.estimate().n)
    }

    fn shown_counts(&self, values: &Replicates) -> Option<Counts> {
        values.first().counts.filter(|_| self.shows_counts && values.measurements.len() == 1)
    }

    /// Returns the sentences that explain all that [`Self::write`] puts into these cells.
    pub fn notation(&self) -> Notation {
        let measured = self.cells.iter().filter(|cell| cell.first().unit != Unit::Setting);
        let any = |test: &dyn Fn(&Replicates) -> bool| measured.clone().any(|cell| test(cell));
        let mut notes = Vec::new();
        if self.seed_count > 1 {
            let (spread, seeds) = (self.style.spread.description(), self.seed_count);
            notes.push(format!("Values are the mean ± {spread} over {seeds} seeds."));
            if any(&|cell| cell.first().seed().is_none() && !cell.first().is_published()) {
                notes.push("A value without ± was measured once.".to_owned());
            }
        }
        let explanations = [
            (
                any(&|cell| self.has_fewer_seeds(cell)),
                "A value with n is defined at only that many seeds.",
            ),
            (
                any(&|cell| self.shown_counts(cell).is_some()),
                "Brackets give the two counts of a rate.",
            ),
            (
                any(&|cell| shown_lower_end(cell).is_some()),
                "After 100%, brackets give the lower end of its 95% interval.",
            ),
            (
                any(&|cell| cell.estimate().mean.is_none()),
                "A value is n/a if it is undefined, as a rate over no samples is.",
            ),
        ];
        let needed = explanations.into_iter().filter(|(is_needed, _)| *is_needed);
        notes.extend(needed.map(|(_, sentence)| sentence.to_owned()));

        let metrics = self.cells.iter().map(|cell| cell.first()).unique_by(|first| first.name);
        let headings = metrics.map(|first| (first.name, first.heading(&self.style.names)));
        let bold = self.best.as_ref().map(|best| best.note(self.style));
        let marked = self.cells.iter().find(|cell| cell.footnote_marks().contains(FEW_SAMPLES));
        let few_of = marked.map(|cell| cell.sample_kind()).unwrap_or_default();
        Notation { notes, bold, definitions: caption_definitions(headings), few_of }
    }
}

/// Returns the lower end of the interval of a single run's 100%, which would look certain where it
/// has no counts by which a reader could judge it.
fn shown_lower_end(values: &Replicates) -> Option<f64> {
    let [Measurement { value: Some(1.0), counts: None, .. }] = values.measurements[..] else {
        return None;
    };
    values.interval().map(|[low, _]| low)
}

/// Writes one measurement with its counts, outside any table.
pub fn single_value_text(measurement: Measurement, style: &Style) -> String {
    let values = Replicates { measurements: vec![measurement] };
    CellWriter { shows_counts: true, ..CellWriter::new(vec![&values], style) }.text(&values)
}
