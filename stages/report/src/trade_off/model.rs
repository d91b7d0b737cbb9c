//! A finished figure of one or more frontiers.

use serde::{Deserialize, Serialize};

use crate::chart::{ChartAxis, whisker};

/// A figure with a panel for each cost. The panels share their y axis, and show the same settings.
#[derive(Clone, Serialize, Deserialize)]
pub struct TradeOff {
    /// The name that goes into the names of the figure's files.
    pub name: String,
    pub title: String,
    /// Sentences that follow the title in the caption.
    pub notes: Vec<String>,
    /// The x axis of each panel.
    pub costs: Vec<ChartAxis>,
    pub y: ChartAxis,
    pub curves: Vec<Curve>,
}

/// The settings of one defense.
#[derive(Clone, Serialize, Deserialize)]
pub struct Curve {
    pub label: String,
    /// The names of the fields in its settings' `values`, joined as those are.
    pub fields: String,
    /// Whether the curve is one point that costs nothing. It is then drawn as a level line.
    pub is_baseline: bool,
    pub settings: Vec<Setting>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Setting {
    /// The setting's name in the report's tables, which is mostly its number in a search.
    pub name: String,
    /// The values of its fields, joined by slashes.
    pub values: String,
    /// Whether the setting is from a search's `also`.
    pub is_fixed: bool,
    /// The setting's x in each panel.
    pub costs: Vec<f64>,
    /// For each panel, whether no other setting of the curve beats this one if only that panel's
    /// cost counts. This is always decided on the validation rows.
    pub is_on_line: Vec<bool>,
    pub y: f64,
    /// The low and the high end of the 95% interval of y.
    pub interval: Option<[f64; 2]>,
    /// The standard deviation of y over the seeds, if the whisker shows that and not the interval.
    pub deviation: Option<f64>,
    /// The attack that achieves y, if there were several.
    pub attack: String,
}

impl Setting {
    /// The low and the high end of the setting's whisker.
    pub fn whisker(&self) -> Option<[f64; 2]> {
        whisker(self.y, self.deviation, self.interval)
    }

    /// Whether the setting has a marker and a name, which it then has in every panel.
    pub fn is_named(&self) -> bool {
        self.is_fixed || self.is_on_line.contains(&true)
    }
}

impl TradeOff {
    /// Returns the figure with only one of its panels, which is as wide as a column.
    pub fn only_panel(&self, panel: usize) -> Self {
        let mut figure = Self { costs: vec![self.costs[panel].clone()], ..self.clone() };
        for setting in figure.curves.iter_mut().flat_map(|curve| &mut curve.settings) {
            setting.costs = vec![setting.costs[panel]];
            setting.is_on_line = vec![setting.is_on_line[panel]];
        }
        figure
    }

    /// Returns the settings of all curves.
    pub fn settings(&self) -> impl Iterator<Item = &Setting> {
        self.curves.iter().flat_map(|curve| &curve.settings)
    }
}
