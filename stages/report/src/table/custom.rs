//! A table that the manifest describes, in `[[stages.report.tables]]`.
//!
//! - The *manifest* is the experiment's TOML file, and a *node* is one computation of it.
//! - An *axis* is something that the experiment varies, such as `defense`. Its values are *labels*.
//! - A *detail table* breaks one node's result down, such as by site. Its text columns label rows
//!   as axes do, and the manifest calls them *groups*. A column's `group` is its upper heading.
//! - A [`Frame`] is a data frame of results. It *joins* the nodes of different stages on the axes
//!   that they share, so one [`Record`] may have an attack's accuracy and a defense's overhead.
//! - A *published* value is one that the manifest quotes from a paper. It has no node.
//!
//! The table is a pivot of a frame. The names in `rows` go down. Of the names in `columns`, the
//! axes go across as upper headings, and the metrics stand under each of those. A cell holds one
//! measured value for each seed, and more is an error, so nothing else is averaged by accident.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use indexmap::{IndexMap, IndexSet};
use itertools::{Itertools, chain};
use pipe_data::THRESHOLD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::best::BestValues;
use super::cells::CellWriter;
use super::model::{Cell, ColumnHeading, ResultRow, ResultTable};
use crate::frame::{Frame, Record, ViewOptions};
use crate::measurement::{Measurement, Replicates};
use crate::names::Names;
use crate::node::{NodeResults, Sweeps, axis_of, is_name};
use crate::style::Style;

/// The keys of one entry of a report's `tables`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CustomTable {
    /// The axes or groups that go down the table. Any other axis that is needed to tell the results
    /// apart is added to them.
    #[serde(default)]
    rows: Vec<String>,
    /// The metrics to show, and the axes that go across the table.
    columns: Vec<String>,
    /// Whether the table ends in a row that pools the rates and adds the counts of all rows,
    /// including those that `top` leaves out.
    #[serde(default)]
    total: bool,
    /// Whether rates show their counts, as in 4.3% (1/23).
    #[serde(default)]
    counts: bool,
    /// One of the names in `rows`, by which to group the rows. `top` then applies to each group.
    #[serde(skip_serializing_if = "Option::is_none")]
    per: Option<String>,
    #[serde(flatten)]
    view: ViewOptions,
}

/// The part that each name plays in a table.
struct TableLayout<'a> {
    down: Vec<&'a str>,
    across: Vec<&'a str>,
    metrics: Vec<&'a str>,
}

/// A table whose cells are still numbers.
#[derive(Default)]
struct Pivot<'a> {
    /// The columns in the order in which records first needed them.
    columns: IndexSet<PivotColumn>,
    /// The rows, by their labels on [`TableLayout::down`].
    rows: IndexMap<Vec<String>, Cells<'a>>,
    /// The display names of each row's labels.
    shown_labels: HashMap<Vec<String>, Vec<String>>,
}

#[derive(PartialEq, Eq, Hash)]
struct PivotColumn {
    heading: ColumnHeading,
    /// The position of the column's metric in [`TableLayout::metrics`].
    metric_index: usize,
}

/// The cells of one row, by their index in [`Pivot::columns`].
type Cells<'a> = BTreeMap<usize, Replicates<'a>>;

impl CustomTable {
    /// Makes the table from the results of `nodes`, or says why its names do not fit them.
    /// `sweeps` has the values of dotted names, such as `scale.per_site`.
    pub fn build(
        &self,
        all_nodes: &[NodeResults],
        sweeps: &Sweeps,
        style: &Style,
    ) -> Result<ResultTable> {
        let nodes = all_nodes.iter().collect_vec();
        let mut names = chain(&self.rows, &self.columns).map(String::as_str).collect_vec();
        let mut frame = Frame::new(&nodes, sweeps, &self.view, &names)?;
        // Rates mean little without the confidence threshold at which they were taken. Nodes
        // report it as a metric, so adding its name gives it a column.
        if !frame.is_detail && !names.contains(&THRESHOLD) && has_unlabelled_threshold(&frame) {
            names.push(THRESHOLD);
            frame = Frame::new(&nodes, sweeps, &self.view, &names)?;
        }

        let (row_names, column_names) = names.split_at(self.rows.len());
        let (metrics, across): (Vec<&str>, Vec<&str>) =
            column_names.iter().partition(|name| frame.is_metric(name));
        ensure!(!metrics.is_empty(), "`columns` names no metric that was measured");
        if let Some(axis) = &self.view.highest {
            frame.keep_highest(axis, metrics[0]);
        }
        let mut down = row_names.to_vec();
        down.extend(frame.axes_to_add(&[row_names, &across].concat()));
        // With one value of the first metric in a row, the row can name the label that won.
        let highest = self.view.highest.as_deref();
        down.extend(highest.filter(|axis| across.is_empty() && !row_names.contains(axis)));
        let layout = TableLayout { down, across, metrics };

        let mut pivot = Pivot::new(&frame, &layout, &style.names)?;
        // The total is taken before `top` drops any row.
        let total = self.total.then(|| pivot.total(frame.is_detail));
        if let Some(sort) = &self.view.sort {
            let metric_index = layout.metrics.iter().position(|metric| metric == sort);
            pivot
                .sort_rows(metric_index.context("`sort` must be one of the metrics in `columns`")?);
        }
        self.keep_top_rows(&mut pivot)?;

        let mut shown = pivot.rows.values().flat_map(Cells::values).collect_vec();
        // The rows of a detail table come from one node, and do not compete with one another.
        let has_bold = style.bold && !frame.is_detail;
        let across = layout.across.first().copied();
        let best = BestValues::among(&shown, across, all_nodes, style)
            .filter(|best| has_bold && Some(best.axis()) != highest);
        let first_heading = (shown.iter().find(|cell| cell.first().name == layout.metrics[0]))
            .map(|cell| cell.first().heading(&style.names));
        shown.extend(total.iter().flat_map(Cells::values));
        let mut writer = CellWriter::new(shown, style);
        (writer.best, writer.shows_counts) = (best, self.counts);
        let mut table = self.format(&pivot, total.as_ref(), &layout, &writer, &style.names);
        if let (Some(axis), Some(metric)) = (highest, first_heading) {
            let axis = style.names.field(axis);
            let note = format!("All values are those of the {axis} with the highest {metric}.");
            table.notation.notes.insert(0, note);
        }
        Ok(table)
    }

    /// Keeps the first `top` rows, or with `per` the first `top` for each of its labels.
    fn keep_top_rows(&self, pivot: &mut Pivot) -> Result<()> {
        let top = self.view.top.unwrap_or(usize::MAX);
        let Some(per) = &self.per else {
            pivot.rows.truncate(top);
            return Ok(());
        };
        let per_index = self.rows.iter().position(|name| name == per);
        let per_index = per_index.context("`per` must be one of `rows`")?;
        // The sort is stable, so each group keeps the order that `sort` gave it.
        pivot.rows.sort_by(|a, _, b, _| a[per_index].cmp(&b[per_index]));
        let mut rows_seen = HashMap::<String, usize>::new();
        pivot.rows.retain(|labels, _| {
            let count = rows_seen.entry(labels[per_index].clone()).or_default();
            *count += 1;
            *count <= top
        });
        Ok(())
    }

    /// Puts the columns in order, and turns each cell into text.
    fn format<'a>(
        &self,
        pivot: &Pivot<'a>,
        total: Option<&Cells<'a>>,
        layout: &TableLayout,
        writer: &CellWriter<'a>,
        names: &Names,
    ) -> ResultTable {
        let column_order = pivot.column_order();
        let format_cells = |cells: &Cells<'a>| {
            let in_order = column_order.iter().map(|column| cells.get(column));
            in_order
                .map(|cell| cell.map(|cell| writer.write(cell)).unwrap_or_default())
                .collect_vec()
        };
        let mut rows = Vec::new();
        for (labels, cells) in &pivot.rows {
            let labels = pivot.shown_labels[labels].clone();
            rows.push(ResultRow { labels, cells: format_cells(cells) });
        }
        if let Some(cells) = total {
            let mut labels = vec!["Total".to_owned()];
            labels.resize(layout.down.len(), String::new());
            let cells = format_cells(cells).into_iter().map(|cell| Cell { is_best: false, ..cell });
            rows.push(ResultRow { labels, cells: cells.collect() });
        }
        let default_name = layout.metrics.iter().filter(|&&name| name != THRESHOLD).join("-");
        let headings = column_order.iter().map(|&column| pivot.columns[column].heading.clone());
        ResultTable {
            name: self.view.name.clone().unwrap_or(default_name),
            title: self.view.title.clone().unwrap_or_default(),
            axes: layout.down.iter().map(|name| names.heading(name)).collect(),
            across: layout.across.iter().map(|name| names.heading(name)).join(", "),
            notation: writer.notation(),
            is_appendix: false,
            columns: headings.collect(),
            rows,
        }
    }
}

impl<'a> Pivot<'a> {
    /// Puts each measurement of `frame` into its cell.
    fn new(frame: &Frame<'a>, layout: &TableLayout, names: &Names) -> Result<Self> {
        let mut pivot = Self::default();
        for record in &frame.records {
            let labels = layout.down.iter().map(|name| record.text(name).unwrap_or_default());
            let labels = labels.map(String::from).collect_vec();
            pivot.shown_labels.entry(labels.clone()).or_insert_with(|| {
                let shown = layout.down.iter().map(|name| record.display_text(name, names));
                shown.map(Option::unwrap_or_default).collect()
            });
            let cells = pivot.rows.entry(labels).or_default();
            for (metric_index, metric) in layout.metrics.iter().enumerate() {
                let Some(&measurement) = record.measurements.get(metric) else { continue };
                let heading = heading(&measurement, record, &layout.across, frame.is_detail, names);
                let (column, _) = pivot.columns.insert_full(PivotColumn { heading, metric_index });
                let cell = cells.entry(column).or_default();
                // The join repeats a node's metric for each label of an axis that the node lacks,
                // such as an overhead for each attack. It counts only once in a cell. The rows of a
                // detail table are not joined, and many of them rightly come from one node.
                if !frame.is_detail && has_same_node(cell, &measurement) {
                    continue;
                }
                ensure!(
                    !cell.has_seed(measurement.seed()),
                    "a cell has several values of `{metric}`; add to `rows`"
                );
                cell.measurements.push(measurement);
            }
        }
        Ok(pivot)
    }

    /// Pools each column over all rows, seed by seed: a rate from the sums of its counts, and a
    /// count or a duration by adding. Anything else has no total, and its cell stays empty. Values
    /// from a paper are left out.
    fn total(&self, is_detail: bool) -> Cells<'a> {
        let mut counted_nodes = HashSet::new();
        let mut pooled = IndexMap::<_, Measurement>::new();
        for (&column, replicates) in self.rows.values().flatten() {
            for &measurement in &replicates.measurements {
                // The join repeats a node's value in each row of an axis that the node lacks.
                let node = measurement.node.map(std::ptr::from_ref);
                let is_repeat = !is_detail && !counted_nodes.insert((column, node));
                if !measurement.is_published() && !is_repeat {
                    pooled
                        .entry((column, measurement.seed()))
                        .and_modify(|total| *total = total.pooled_with(measurement))
                        .or_insert(measurement);
                }
            }
        }
        let mut cells = Cells::new();
        for ((column, _seed), total) in pooled {
            if total.value.is_some() {
                cells.entry(column).or_default().measurements.push(total);
            }
        }
        cells
    }

    /// Sorts the rows by the mean of one metric, highest first. If the metric has several columns,
    /// each row goes by the first in [`Self::columns`] that it has a cell in.
    fn sort_rows(&mut self, metric_index: usize) {
        let sort_value = |cells: &Cells| {
            let mut cells = cells.iter();
            let cell =
                cells.find(|&(&column, _)| self.columns[column].metric_index == metric_index);
            cell.and_then(|(_, replicates)| replicates.estimate().mean).unwrap_or(f64::MIN)
        };
        self.rows.sort_by(|_, a, _, b| sort_value(b).total_cmp(&sort_value(a)));
    }

    /// Returns the columns' indices from left to right: group by group, with the columns that have
    /// no group last. Within a group they follow the manifest's order of metrics, and a column from
    /// a paper follows the measured one.
    fn column_order(&self) -> Vec<usize> {
        let groups: IndexSet<_> = self.columns.iter().map(|column| &column.heading.group).collect();
        let sort_key = |&index: &usize| {
            let PivotColumn { heading, metric_index } = &self.columns[index];
            // Only a value from a paper comes from no stage.
            let is_published = heading.stage_index.is_none();
            let group_index = groups.get_index_of(&heading.group);
            (heading.group.is_empty(), group_index, *metric_index, is_published)
        };
        (0..self.columns.len()).sorted_by_key(sort_key).collect()
    }
}

/// Whether some of a frame's rates were taken at a threshold that none of its labels states. A
/// label does state it if the experiment sweeps the threshold.
fn has_unlabelled_threshold(frame: &Frame) -> bool {
    frame.records.iter().flat_map(Record::nodes).any(NodeResults::has_unlabelled_threshold)
}

/// Whether `cell` already has a value from the node of `measurement`. All of a cell's values are
/// from one stage, so labels are enough to identify a node.
fn has_same_node(cell: &Replicates, measurement: &Measurement) -> bool {
    let labels = measurement.node.map(|node| &node.labels);
    cell.measurements.iter().any(|other| other.node.map(|node| &node.labels) == labels)
}

/// Returns the heading of the column that `measurement` belongs in.
fn heading(
    measurement: &Measurement,
    record: &Record,
    across: &[&str],
    is_detail: bool,
    names: &Names,
) -> ColumnHeading {
    let mut group_parts = Vec::new();
    for &name in across {
        // A joined record has the axes of all its nodes, but a metric stands only under those of
        // the node that measured it. An overhead stands under no attack. In a detail table, the
        // name may be a group, which labels the row although the node lacks it.
        let node_lacks_axis =
            measurement.node.is_some_and(|node| !node.labels.contains_key(axis_of(name)));
        if node_lacks_axis && !is_detail {
            continue;
        }
        match record.display_text(name, names) {
            Some(label) if is_name(&label) => group_parts.push(label),
            Some(number) => group_parts.push(format!("{} = {number}", names.heading(name))),
            None => {}
        }
    }
    let suffix = if measurement.is_published() { " (published)" } else { "" };
    ColumnHeading {
        stage_index: measurement.stage_index(),
        group: group_parts.join(", "),
        label: format!("{}{suffix}", measurement.heading(names)),
    }
}
