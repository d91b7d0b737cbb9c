//! Fitting a table into a width without making its text smaller.
//!
//! The remedies, in order, are to break long headings and labels into two lines, to transpose the table, and
//! to cut it into sections that stand one below another. A line break is a newline in the text.

use itertools::{Itertools, chain};

use super::model::{ColumnHeading, ResultRow, ResultTable};
use crate::node::is_name;

/// A table with more rows than this is never transposed.
const MAX_ROWS_TO_TRANSPOSE: usize = 16;

/// A label or cell with more characters than this is broken into lines.
const MAX_LINE_CHARACTERS: usize = 44;

/// The lines that a section takes besides its rows.
const HEADING_LINES: usize = 4;

/// Measures a table in the units of the medium that shows it.
pub struct Ruler {
    /// Returns the width of one line of text.
    pub line_width: fn(&str) -> f64,
    /// The room between two columns.
    pub gap: f64,
    /// The factor by which bold text is wider.
    pub bold_factor: f64,
}

impl Ruler {
    fn text_width(&self, text: &str) -> f64 {
        text.lines().map(self.line_width).fold(0.0, f64::max)
    }

    /// Breaks `text` at the space that narrows it most, if it has one.
    fn in_two_lines(&self, text: &str) -> String {
        let break_at = |space: usize| format!("{}\n{}", &text[..space], &text[space + 1..]);
        let choices = text.match_indices(' ').map(|(space, _)| break_at(space));
        let narrowest = choices.min_by(|a, b| self.text_width(a).total_cmp(&self.text_width(b)));
        narrowest.unwrap_or(text.to_owned())
    }

    /// The width of the widest cell in a value column.
    fn cells_width(&self, table: &ResultTable, column: usize) -> f64 {
        let cells = table.rows.iter().map(|row| &row.cells[column]);
        let factor = |is_bold: bool| if is_bold { self.bold_factor } else { 1.0 };
        cells.map(|cell| factor(cell.is_best) * self.text_width(&cell.text)).fold(0.0, f64::max)
    }

    /// The width of a table in one piece.
    pub fn table_width(&self, table: &ResultTable) -> f64 {
        let mut width = -self.gap;
        for (index, heading) in table.axes.iter().enumerate() {
            let texts = chain([heading], table.rows.iter().map(|row| &row.labels[index]));
            width += self.gap + texts.map(|text| self.text_width(text)).fold(0.0, f64::max);
        }
        for group in table.column_groups() {
            let mut columns_width = 0.0;
            for &column in &group {
                let heading_width = self.text_width(&table.columns[column].label);
                columns_width += self.gap + heading_width.max(self.cells_width(table, column));
            }
            width += columns_width.max(self.gap + self.text_width(&table.columns[group[0]].group));
        }
        width
    }
}

impl ResultTable {
    /// Returns the table in one piece that is at most `max_width` wide, if it fits without being
    /// transposed.
    pub fn fitted_upright(&self, ruler: &Ruler, max_width: f64) -> Option<Self> {
        let table = self.with_long_texts_broken();
        let narrower = table.with_headings_broken(ruler);
        let narrowest = narrower.with_last_labels_broken(ruler);
        [table, narrower, narrowest].into_iter().find(|table| ruler.table_width(table) <= max_width)
    }

    /// Returns the table in as few sections of at most `max_width` as it can. Only a section of a
    /// single value column may be wider.
    pub fn arranged(&self, ruler: &Ruler, max_width: f64) -> Vec<Self> {
        let transposed = (self.rows.len() <= MAX_ROWS_TO_TRANSPOSE).then(|| self.transposed());
        let orientations = chain([self], &transposed).collect_vec();
        let fitted = orientations.iter().find_map(|table| table.fitted_upright(ruler, max_width));
        if let Some(whole) = fitted {
            return vec![whole];
        }
        let cost = |sections: &Vec<Self>| {
            let is_too_wide = sections.iter().any(|table| ruler.table_width(table) > max_width);
            let lines: usize = sections.iter().map(|table| table.rows.len() + HEADING_LINES).sum();
            (is_too_wide, lines)
        };
        let cut = orientations.into_iter().map(|table| {
            table.with_long_texts_broken().with_headings_broken(ruler).sections(ruler, max_width)
        });
        cut.min_by_key(cost).expect("there is an orientation")
    }

    /// Returns the indices of the columns under each upper heading.
    pub(crate) fn column_groups(&self) -> Vec<Vec<usize>> {
        let indices = (0..self.columns.len()).collect_vec();
        let groups = indices.chunk_by(|&a, &b| self.columns[a].group == self.columns[b].group);
        groups.map(<[usize]>::to_vec).collect()
    }

    /// Cuts the table between groups of columns, or within a group that is too wide alone.
    fn sections(&self, ruler: &Ruler, max_width: f64) -> Vec<Self> {
        let fits = |columns: &[usize]| ruler.table_width(&self.only(columns)) <= max_width;
        let mut pieces = Vec::new();
        for group in self.column_groups() {
            if fits(&group) {
                pieces.push(group);
            } else {
                pieces.extend(group.into_iter().map(|column| vec![column]));
            }
        }
        let mut sections = Vec::<Vec<usize>>::new();
        for piece in pieces {
            match sections.last_mut() {
                Some(section) if fits(&[&section[..], &piece].concat()) => section.extend(piece),
                _ => sections.push(piece),
            }
        }
        sections.iter().map(|columns| self.only(columns)).collect()
    }

    /// Returns the table with only these value columns.
    fn only(&self, columns: &[usize]) -> Self {
        let rows = self.rows.iter().map(|row| ResultRow {
            labels: row.labels.clone(),
            cells: columns.iter().map(|&column| row.cells[column].clone()).collect(),
        });
        Self {
            axes: self.axes.clone(),
            columns: columns.iter().map(|&column| self.columns[column].clone()).collect(),
            rows: rows.collect(),
            ..Self::default()
        }
    }

    /// Returns the table with a row for each column. A row's last label becomes the lower heading
    /// of its column, and its other labels the upper one.
    fn transposed(&self) -> Self {
        let heading_of = |row: &ResultRow| {
            let labels = self.axes.iter().zip(&row.labels).filter(|(_, label)| !label.is_empty());
            let with_axis = |(axis, label): (&String, &String)| {
                if is_name(label) { label.clone() } else { format!("{axis} {label}") }
            };
            let mut parts = labels.map(with_axis).collect_vec();
            let label = parts.pop().unwrap_or_default();
            ColumnHeading { stage_index: None, group: parts.join(", "), label }
        };
        let has_groups = self.columns.iter().any(|column| !column.group.is_empty());
        let labels = |group: &str, label: &str| {
            chain(has_groups.then_some(group), [label]).map(str::to_owned).collect()
        };
        let rows = self.columns.iter().enumerate().map(|(index, column)| ResultRow {
            labels: labels(&column.group, &column.label),
            cells: self.rows.iter().map(|row| row.cells[index].clone()).collect(),
        });
        Self {
            axes: labels(&self.across, ""),
            columns: self.rows.iter().map(heading_of).collect(),
            rows: rows.collect(),
            ..Self::default()
        }
    }

    /// Replaces the control characters of users' text, and breaks a long text into lines.
    fn with_long_texts_broken(&self) -> Self {
        let mut table = self.clone();
        let headings =
            table.columns.iter_mut().flat_map(|column| [&mut column.group, &mut column.label]);
        let row_texts = table.rows.iter_mut().flat_map(|row| {
            chain(&mut row.labels, row.cells.iter_mut().map(|cell| &mut cell.text))
        });
        for text in chain!(&mut table.axes, headings, row_texts) {
            *text = text.replace(char::is_control, " ");
            if text.chars().count() > MAX_LINE_CHARACTERS {
                *text = textwrap::fill(text, MAX_LINE_CHARACTERS);
            }
        }
        table
    }

    /// Breaks each lower heading that is wider than its cells.
    fn with_headings_broken(&self, ruler: &Ruler) -> Self {
        let mut table = self.clone();
        for (index, column) in table.columns.iter_mut().enumerate() {
            if ruler.text_width(&column.label) > ruler.cells_width(self, index) {
                column.label = ruler.in_two_lines(&column.label);
            }
        }
        table
    }

    /// Breaks each row's last label if it is wider than the widest of them is in two lines.
    fn with_last_labels_broken(&self, ruler: &Ruler) -> Self {
        let labels = self.rows.iter().filter_map(|row| row.labels.last());
        let broken_widths = labels.map(|label| ruler.text_width(&ruler.in_two_lines(label)));
        let least_width = broken_widths.fold(0.0, f64::max);
        let mut table = self.clone();
        for label in table.rows.iter_mut().filter_map(|row| row.labels.last_mut()) {
            if ruler.text_width(label) > least_width {
                *label = ruler.in_two_lines(label);
            }
        }
        table
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const RULER: Ruler = Ruler { line_width: |line| line.len() as f64, gap: 2.0, bold_factor: 1.0 };

    fn table(row_count: usize, group_count: usize, group_size: usize) -> ResultTable {
        let columns = (0..group_count).cartesian_product(0..group_size).map(|(group, metric)| {
            let (group, label) = (format!("attack{group}"), format!("some metric{metric}"));
            ColumnHeading { stage_index: None, group, label }
        });
        let rows = (0..row_count).map(|row| ResultRow {
            labels: vec![format!("defense{row}")],
            cells: (0..group_count * group_size).map(|at| format!("{row}/{at}").into()).collect(),
        });
        let axes = vec!["Defense".to_owned()];
        ResultTable { axes, columns: columns.collect(), rows: rows.collect(), ..Default::default() }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64,
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn every_section_fits_and_every_cell_stays_under_its_own_headings(
            row_count in 1..20usize,
            group_count in 1..12usize,
            group_size in 1..5usize,
            max_width in 40.0..160.0f64,
        ) {
            let placed_cells = |table: &ResultTable| {
                let mut placed = Vec::new();
                for row in &table.rows {
                    for (column, cell) in table.columns.iter().zip(&row.cells) {
                        let texts = chain(&row.labels, [&column.group, &column.label, &cell.text]);
                        let texts = texts.filter(|text| !text.is_empty());
                        placed.push(texts.map(|text| text.replace('\n', " ")).sorted().join("|"));
                    }
                }
                placed
            };
            let table = table(row_count, group_count, group_size);
            let sections = table.arranged(&RULER, max_width);
            prop_assert!(sections.iter().all(|section| RULER.table_width(section) <= max_width));
            let shown = sections.iter().flat_map(placed_cells).sorted().collect_vec();
            prop_assert_eq!(shown, placed_cells(&table).into_iter().sorted().collect_vec());
        }
    }
}
