//! The range and ticks of a chart's axis, in the form that the `plotters` crate takes.
//!
//! `plotters` has a different type for each kind of axis. One type for linear, logarithmic and
//! categorical axes lets a single function draw every chart.

use std::ops::Range;

use itertools::Itertools;
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};
use plotters::coord::types::RangedCoordf64;

use super::model::ChartAxis;

const MAX_TICKS: usize = 6;

/// A linear axis extends beyond its values by this share of their range.
const LINEAR_MARGIN: f64 = 0.04;

/// A logarithmic axis extends beyond its values by this factor.
const LOG_MARGIN: f64 = 1.5;

/// The factor below the smallest positive value at which a logarithmic axis draws zero.
const LOG_MARGIN_FOR_ZERO: f64 = 4.0;

/// One axis of a chart.
#[derive(Clone)]
pub struct Scale {
    /// The values at the left and right end of the axis, or at its bottom and top.
    range: Range<f64>,
    is_log: bool,
    pub ticks: Vec<Tick>,
}

#[derive(Clone)]
pub struct Tick {
    value: f64,
    pub label: String,
}

impl Scale {
    /// Returns a scale with the axis's own range, or else with room for all of `values`.
    pub fn numeric(axis: &ChartAxis, mut values: Vec<f64>) -> Self {
        if let Some([low, high]) = axis.range {
            return Self::of_range(axis, low, high);
        }
        let needs_zero_tick = axis.is_log && values.iter().any(|&value| value <= 0.0);
        if needs_zero_tick {
            values.retain(|&value| value > 0.0);
        }
        let (low, high) = values.iter().copied().minmax().into_option().unwrap_or((0.01, 1.0));
        let (mut range, mut tick_values) = if axis.is_log {
            log_range_and_ticks(low, high)
        } else {
            linear_range_and_ticks(low, high, axis.is_percent)
        };
        // Counts, such as epochs, get no ticks between whole numbers.
        if !axis.is_percent && values.iter().all(|value| value.fract() == 0.0) {
            tick_values.retain(|value| value.fract() == 0.0);
        }

        let mut ticks = Vec::new();
        if needs_zero_tick {
            range.start = low / LOG_MARGIN_FOR_ZERO;
            ticks.push(Tick { value: range.start, label: tick_label(0.0, axis.is_percent) });
        }
        for value in tick_values {
            ticks.push(Tick { value, label: tick_label(value, axis.is_percent) });
        }
        Self { range, is_log: axis.is_log, ticks }
    }

    fn of_range(axis: &ChartAxis, low: f64, high: f64) -> Self {
        let mut values = if axis.is_log {
            log_range_and_ticks(low, high).1
        } else {
            // Rounding must not cost the ticks at the very ends.
            let slack = 1e-9 * (high - low);
            RangedCoordf64::from(low - slack..high + slack).key_points(MAX_TICKS)
        };
        values.retain(|&value| !axis.is_log || (low..=high).contains(&value));
        let tick = |value| Tick { value, label: tick_label(value, axis.is_percent) };
        Self {
            range: low..high,
            is_log: axis.is_log,
            ticks: values.into_iter().map(tick).collect(),
        }
    }

    /// Returns a vertical scale with the categories `names` at 0, 1, 2 and so on, from the top.
    pub fn categorical(names: Vec<String>) -> Self {
        let range = Range { start: names.len() as f64 - 0.5, end: -0.5 };
        let ticks = (0..).zip(names).map(|(index, label)| Tick { value: f64::from(index), label });
        Self { range, is_log: false, ticks: ticks.collect() }
    }
}

/// A linear axis includes zero, so that no difference looks larger than it is.
fn linear_range_and_ticks(low: f64, high: f64, is_percent: bool) -> (Range<f64>, Vec<f64>) {
    let low = low.min(0.0);
    // An axis of rates that come near 100% goes all the way there.
    let is_high_rate = is_percent && (0.6..1.0).contains(&high);
    let high = if high <= 0.0 || is_high_rate { 1.0 } else { high };
    let margin = LINEAR_MARGIN * (high - low);
    let ticks = RangedCoordf64::from(low..high + margin).key_points(MAX_TICKS);
    (low - margin..high + margin, ticks)
}

/// A logarithmic axis has ticks at the powers of ten, and between them if it spans few.
fn log_range_and_ticks(low: f64, high: f64) -> (Range<f64>, Vec<f64>) {
    let (start, end) = (low / LOG_MARGIN, high * LOG_MARGIN);
    let multiples: &[f64] = match high / low {
        ..15.0 => &[1.0, 2.0, 5.0],
        ..150.0 => &[1.0, 3.0],
        _ => &[1.0],
    };
    let mut ticks = Vec::new();
    for power in start.log10().floor() as i32..=end.log10().ceil() as i32 {
        ticks.extend(multiples.iter().map(|multiple| multiple * 10f64.powi(power)));
    }
    ticks.retain(|tick| (start..=end).contains(tick));
    let step = ticks.len().div_ceil(MAX_TICKS).max(1);
    (start..end, ticks.into_iter().step_by(step).collect())
}

fn tick_label(value: f64, is_percent: bool) -> String {
    let (value, suffix) = if is_percent { (100.0 * value, "%") } else { (value, "") };
    // Rounding to 32 bits keeps 0.07 from showing as 7.000000000000001%. Adding 0 turns -0 into 0.
    let shown = value as f32 + 0.0;
    if shown == 0.0 || (1e-3..1e6).contains(&shown.abs()) {
        format!("{shown}{suffix}")
    } else {
        format!("{shown:e}{suffix}")
    }
}

impl Ranged for Scale {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    /// Returns the pixel of `value`. A value beyond the range is drawn at its edge.
    fn map(&self, value: &f64, (start_pixel, end_pixel): (i32, i32)) -> i32 {
        let transform =
            |value: f64| if self.is_log { value.max(f64::MIN_POSITIVE).ln() } else { value };
        let (start, end) = (transform(self.range.start), transform(self.range.end));
        let fraction = ((transform(*value) - start) / (end - start)).clamp(0.0, 1.0);
        start_pixel + (fraction * f64::from(end_pixel - start_pixel)).round() as i32
    }

    /// Returns the ticks. `plotters` also asks for the lines of a finer grid, and gets none.
    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        if hint.weight().allow_light_points() {
            return Vec::new();
        }
        self.ticks.iter().map(|tick| tick.value).collect()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for Scale {
    fn format_ext(&self, value: &f64) -> String {
        let tick = self.ticks.iter().find(|tick| tick.value == *value);
        tick.map(|tick| tick.label.clone()).unwrap_or_default()
    }
}
