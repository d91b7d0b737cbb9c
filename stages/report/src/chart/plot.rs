//! A plot that the manifest describes, in `[[stages.report.plots]]`.

use anyhow::Result;
use itertools::{Itertools, chain};
use pipe_engine::Invalid;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::model::ChartStyle;
use crate::frame::{Frame, ViewOptions};
use crate::node::{NodeResults, Sweeps};

/// The keys of one entry of a report's `plots`.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Plot {
    /// What goes along x: an axis, a swept field, a group or a metric. Several names are joined
    /// into one category for each combination of their labels.
    pub x: Vec<String>,
    /// The metrics that go along y.
    pub y: Vec<String>,
    /// The axes or groups whose labels each get a series. Any other axis that is needed to tell the
    /// results apart is added to them.
    #[serde(default)]
    pub series: Vec<String>,
    /// The axes or groups whose labels each get a figure. If there would be more than 8 series, the
    /// first names in `series` are moved here.
    #[serde(default)]
    pub panels: Vec<String>,
    /// How the points are drawn. The default is "curve" if x is a numeric column of a detail table,
    /// "points" if x is a metric, and otherwise "lines".
    pub style: Option<ChartStyle>,
    /// Whether the x axis is logarithmic.
    #[serde(default)]
    pub log_x: bool,
    /// Whether the y axis is logarithmic.
    #[serde(default)]
    pub log_y: bool,
    /// The label of the x axis. By default it names what `x` shows.
    pub x_label: Option<String>,
    /// The label of the y axis. By default it names the metric, if `y` has only one.
    pub y_label: Option<String>,
    /// The two ends of the x axis, such as `[0, 1.5]` for 0 to 150%. By default a linear axis goes
    /// from zero to the highest value. A point outside the range is drawn at its edge.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub x_range: Option<Vec<f64>>,
    /// The two ends of the y axis.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub y_range: Option<Vec<f64>>,
    /// Whether to write beside each point what tells it from the others of its series, such as its
    /// setting. This applies where x is a metric.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub point_labels: Option<bool>,
    /// The figure's width. By default it is the report's `column_width_in`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 2.5, max = 20))]
    pub width_in: Option<f64>,
    /// The height of the plot, without its axis and legend. By default it is 1.8 inches at the
    /// default size of text, or with names down the side as much as they need.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0.75, max = 20))]
    pub height_in: Option<f64>,
    #[serde(flatten)]
    pub view: ViewOptions,
    /// The text between the parts of a category's name, if it is not a comma. Only the standard
    /// plots set it.
    #[serde(skip)]
    pub x_separator: Option<&'static str>,
}

impl Plot {
    /// Fails unless each range that is given has two ends that its axis can show.
    pub fn check_ranges(&self) -> Result<(), Invalid> {
        let ranges =
            [("x_range", &self.x_range, self.log_x), ("y_range", &self.y_range, self.log_y)];
        for (key, range, is_log) in ranges {
            let Some(range) = range else { continue };
            let rises = matches!(range[..], [low, high] if low < high && (high - low).is_finite());
            Invalid::unless(rises, "plots", &format!("`{key}` must be a low end and a high end"))?;
            let message = format!("`{key}` must start above 0 on a logarithmic axis");
            Invalid::unless(!is_log || range[0] > 0.0, "plots", &message)?;
        }
        Ok(())
    }

    /// Gathers the fields that the plot names from the results of `nodes`.
    pub fn frame<'a>(&'a self, nodes: &[&'a NodeResults], sweeps: &'a Sweeps) -> Result<Frame<'a>> {
        let names = chain!(&self.x, &self.y, &self.series, &self.panels).map(String::as_str);
        Frame::new(nodes, sweeps, &self.view, &names.collect_vec())
    }
}
