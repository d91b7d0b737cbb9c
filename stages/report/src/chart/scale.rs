//! An axis as plotters takes it: linear, logarithmic, or a list of names.

use std::ops::Range;

use itertools::{Itertools, chain};
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};
use plotters::coord::types::RangedCoordf64;

use super::Axis;

const MOST_TICKS: usize = 6;

#[derive(Clone)]
pub struct Scale {
    ends: [f64; 2],
    is_log: bool,
    pub ticks: Vec<(f64, String)>,
}

impl Scale {
    /// A linear one starts at zero, so that no difference looks larger than it is.
    pub fn of(axis: &Axis, values: impl Iterator<Item = f64>) -> Self {
        let mut values = values.collect_vec();
        let has_zero = values.extract_if(.., |value| axis.is_log && *value <= 0.0).count() > 0;
        let are_whole = !axis.is_percent && values.iter().all(|value| value.fract() == 0.0);
        let (low, high) = values.into_iter().minmax().into_option().unwrap_or((0.01, 1.0));
        let (ends, ticks): (_, Vec<_>) = if axis.is_log {
            let [first, last] = [(low / 1.5).log10().floor(), (high * 1.5).log10().ceil()]
                .map(|power| power as i32);
            let ends = [low / if has_zero { 4.0 } else { 1.5 }, high * 1.5];
            let steps: &[f64] = match high / low {
                ..15.0 => &[1.0, 2.0, 5.0],
                ..150.0 => &[1.0, 3.0],
                _ => &[1.0],
            };
            let ticks = (first..=last)
                .flat_map(|power| steps.iter().map(move |step| step * 10f64.powi(power)));
            let ticks = ticks.filter(|tick| (low / 1.5..=ends[1]).contains(tick)).collect_vec();
            (ends, ticks.iter().copied().step_by(ticks.len().div_ceil(MOST_TICKS).max(1)).collect())
        } else {
            let (low, high) = (low.min(0.0), if high > 0.0 { high } else { 1.0 });
            let high = if axis.is_percent && (0.6..1.0).contains(&high) { 1.0 } else { high };
            let margin = 0.04 * (high - low);
            (
                [low - margin, high + margin],
                RangedCoordf64::from(low..high + margin).key_points(MOST_TICKS),
            )
        };
        let text = |tick: f64| {
            // Through 32 bits, so that 0.07 is not 7.000000000000001%.
            let shown = if axis.is_percent { 100.0 * tick } else { tick } as f32 + 0.0;
            let is_long = shown != 0.0 && !(1e-3..1e6).contains(&shown.abs());
            (if is_long { format!("{shown:e}") } else { shown.to_string() })
                + if axis.is_percent { "%" } else { "" }
        };
        let ticks = ticks.into_iter().filter(|tick: &f64| !are_whole || tick.fract() == 0.0);
        let ticks =
            chain(has_zero.then(|| (ends[0], text(0.0))), ticks.map(|tick| (tick, text(tick))));
        Self { ends, is_log: axis.is_log, ticks: ticks.collect() }
    }

    /// The first is at the top.
    pub fn of_names(names: impl ExactSizeIterator<Item = String>) -> Self {
        let ends = [names.len() as f64 - 0.5, -0.5];
        Self { ends, is_log: false, ticks: (0..).map(f64::from).zip(names).collect() }
    }
}

impl Ranged for Scale {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (from, to): (i32, i32)) -> i32 {
        let stretch =
            |value: f64| if self.is_log { value.max(f64::MIN_POSITIVE).ln() } else { value };
        let [low, high] = self.ends.map(stretch);
        from + (((stretch(*value) - low) / (high - low)).clamp(0.0, 1.0) * f64::from(to - from))
            .round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        self.ticks
            .iter()
            .filter(|_| !hint.weight().allow_light_points())
            .map(|(tick, _)| *tick)
            .collect()
    }

    fn range(&self) -> Range<f64> {
        self.ends[0]..self.ends[1]
    }
}

impl ValueFormatter<f64> for Scale {
    fn format_ext(&self, value: &f64) -> String {
        self.ticks
            .iter()
            .find(|(tick, _)| tick == value)
            .map(|(_, text)| text.clone())
            .unwrap_or_default()
    }
}
