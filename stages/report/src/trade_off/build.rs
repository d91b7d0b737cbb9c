//! From a frontier and its tests to figures.

use itertools::Itertools;
use pipe_data::{Metric, Unit};

use super::model::{Curve, Setting, TradeOff};
use crate::chart::{ChartAxis, MAX_SERIES};
use crate::frontier::{FrontierView, Verdict, find_beaters};
use crate::table::field_text;

/// The most costs that fit side by side.
const MAX_PANELS: usize = 3;

/// Which results a figure has along y.
#[derive(Clone, Copy, PartialEq)]
enum Rows {
    /// The kept points on the test rows.
    Test,
    /// All the points on the rows that they were chosen on.
    Validation,
}

/// Returns the figure of the kept points on the test rows, if they were tested, and then that of
/// all points as they were judged. A frontier without a cost has neither.
pub fn trade_offs(view: &FrontierView) -> Vec<TradeOff> {
    let figures = [Rows::Test, Rows::Validation].map(|rows| build(view, rows));
    figures.into_iter().flatten().collect()
}

fn build(view: &FrontierView, rows: Rows) -> Option<TradeOff> {
    let costs = &view.costs[..view.costs.len().min(MAX_PANELS)];
    let axis_of = |metric: &Metric| ChartAxis {
        label: metric.label.clone(),
        is_log: false,
        is_percent: metric.unit == Unit::Fraction,
    };
    let mut y = axis_of(view.any_metric(&view.success.metric));
    let (name, title) = match rows {
        Rows::Test => {
            y.label = view.any_test()?.results.label().to_owned();
            if view.names_attacks() {
                y.label += " of the strongest attack";
            }
            ("frontier", "The settings that were kept, on the test rows")
        }
        Rows::Validation => ("search", "All the settings, as they were judged"),
    };

    let groups = view.groups().into_iter();
    let curves = groups.map(|(labels, members)| curve(view, rows, costs, &labels, &members));
    let mut curves = curves.filter(|curve| !curve.settings.is_empty()).collect_vec();
    let mut notes = reading_notes(view, rows, &curves);
    if curves.len() > MAX_SERIES {
        notes.push(format!("The first {MAX_SERIES} of {} frontiers are drawn.", curves.len()));
        curves.truncate(MAX_SERIES);
    }
    (!costs.is_empty() && !curves.is_empty()).then(|| TradeOff {
        name: view.file_name(name),
        title: view.caption(title),
        notes,
        costs: costs.iter().map(|cost| axis_of(view.any_metric(cost))).collect(),
        y,
        curves,
    })
}

/// Makes the curve of the candidates at the positions `members`. One that lacks a value is left
/// out.
fn curve(
    view: &FrontierView,
    rows: Rows,
    costs: &[&str],
    labels: &[&str],
    members: &[usize],
) -> Curve {
    let candidates = &view.frontier.candidates;
    let lines = costs.iter().map(|cost| unbeaten_in(view, cost, members)).collect_vec();
    let setting = |&position: &usize| {
        let candidate = &candidates[position];
        let (y, interval, attack) = match rows {
            Rows::Test => {
                let test = view.test(position)?;
                (test.results.estimate().mean?, test.results.interval(), test.attack.clone())
            }
            Rows::Validation => (
                candidate.value(&view.success.metric)?,
                None,
                candidate.strongest.values().join(" "),
            ),
        };
        Some(Setting {
            name: view.name_of(candidate),
            values: candidate
                .settings
                .values()
                .flatten()
                .map(|(_, value)| field_text(value))
                .join("/"),
            is_fixed: candidate.is_fixed,
            costs: costs.iter().map(|cost| candidate.value(cost)).collect::<Option<_>>()?,
            is_on_line: lines.iter().map(|line| line.contains(&position)).collect(),
            y,
            interval,
            attack,
        })
    };
    let fields =
        candidates[members[0]].settings.values().flatten().map(|(field, _)| field).join("/");
    Curve {
        label: labels.join(", "),
        fields,
        is_baseline: view.is_baseline(members),
        settings: members.iter().filter_map(setting).collect(),
    }
}

/// Returns those of the `members` on the frontier that stay unbeaten if only this `cost` counts.
fn unbeaten_in(view: &FrontierView, cost: &str, members: &[usize]) -> Vec<usize> {
    let candidates = &view.frontier.candidates;
    let mut unbeaten = members.to_vec();
    unbeaten.retain(|&position| candidates[position].verdict == Verdict::Unbeaten);
    let losses_of = |&position: &usize| {
        let candidate = &candidates[position];
        vec![candidate.value(cost).unwrap_or(f64::INFINITY), view.success.loss(candidate)]
    };
    let beaters = find_beaters(&unbeaten.iter().map(losses_of).collect_vec());
    unbeaten
        .into_iter()
        .zip(beaters)
        .filter(|(_, beater)| beater.is_none())
        .map(|(position, _)| position)
        .collect()
}

fn reading_notes(view: &FrontierView, rows: Rows, curves: &[Curve]) -> Vec<String> {
    let settings = curves.iter().flat_map(|curve| &curve.settings).collect_vec();
    let mut notes = Vec::new();
    if settings.iter().any(|setting| !setting.attack.is_empty()) {
        notes.push("Each point shows its strongest attack.");
    }
    notes.push(if view.costs.len() > 1 {
        "A line joins the settings that the validation rows showed best for that panel's cost."
    } else {
        "A line joins the settings that the validation rows showed best for their cost."
    });
    if settings.iter().any(|setting| !setting.is_named()) {
        notes.push("Settings on no line are faint.");
    }
    if settings.iter().any(|setting| setting.is_fixed) {
        notes.push("Stars are settings that were given, and not drawn.");
    }
    if rows == Rows::Test && settings.iter().any(|setting| setting.interval.is_some()) {
        let has_seeds = view.any_test().is_some_and(|test| test.results.measurements.len() > 1);
        notes.push(if has_seeds {
            "Whiskers are 95% intervals over seeds, which share their test rows, or over those \
             rows where nothing is random."
        } else {
            "Whiskers are 95% intervals over the test samples, or for queries the users."
        });
    }
    notes.into_iter().map(str::to_owned).collect()
}
