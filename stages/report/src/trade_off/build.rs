//! From a frontier and its tests to figures.

use itertools::Itertools;
use pipe_data::{Metric, Unit};

use super::model::{Curve, Setting, TradeOff};
use crate::chart::{ChartAxis, MAX_SERIES};
use crate::frontier::{FrontierView, Verdict, find_beaters};
use crate::glossary::caption_definitions;
use crate::style::Style;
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
pub fn trade_offs(view: &FrontierView, style: &Style) -> Vec<TradeOff> {
    let figures = [Rows::Test, Rows::Validation].map(|rows| build(view, rows, style));
    figures.into_iter().flatten().flatten().collect()
}

/// Returns one figure, or several if it cannot hold all the frontiers or all the costs.
fn build(view: &FrontierView, rows: Rows, style: &Style) -> Option<Vec<TradeOff>> {
    let names = &style.names;
    let axis_of = |metric: &Metric| ChartAxis {
        label: names.metric(&metric.name, &metric.label),
        is_percent: metric.unit == Unit::Fraction,
        ..ChartAxis::default()
    };
    let mut y = axis_of(view.any_metric(&view.success.metric));
    let (name, title) = match rows {
        Rows::Test => {
            y.label = view.any_test()?.results.first().heading(names);
            if view.names_attacks() {
                y.label += " of the strongest attack";
            }
            ("frontier", "What the best settings cost, and how well attacks do on the test set")
        }
        Rows::Validation => ("search", "All settings of the search, on the validation set"),
    };

    let mut figures = Vec::new();
    for costs in view.costs.chunks(MAX_PANELS) {
        let groups = view.groups().into_iter();
        let curves =
            groups.map(|(labels, members)| curve(view, rows, costs, &labels, &members, style));
        let curves = curves.filter(|curve| !curve.settings.is_empty()).collect_vec();
        let cost_axes = costs.iter().map(|cost| axis_of(view.any_metric(cost))).collect_vec();
        let headings = costs.iter().zip(&cost_axes).map(|(&cost, axis)| (cost, axis.label.clone()));
        let definitions = caption_definitions(headings);
        for curves in curves.chunks(MAX_SERIES) {
            figures.push(TradeOff {
                name: view.file_name(name),
                title: view.caption(title),
                notes: [reading_notes(view, rows, curves, style), definitions.clone()].concat(),
                costs: cost_axes.clone(),
                y: y.clone(),
                curves: curves.to_vec(),
            });
        }
    }
    Some(figures)
}

/// Makes the curve of the candidates at the positions `members`. One that lacks a value is left
/// out.
fn curve(
    view: &FrontierView,
    rows: Rows,
    costs: &[&str],
    labels: &[&str],
    members: &[usize],
    style: &Style,
) -> Curve {
    let names = &style.names;
    let candidates = &view.frontier.candidates;
    let lines = costs.iter().map(|cost| unbeaten_in(view, cost, members)).collect_vec();
    let setting = |&position: &usize| {
        let candidate = &candidates[position];
        let test = if rows == Rows::Test { Some(view.test(position)?) } else { None };
        let (y, attack) = match test {
            Some(test) => (test.results.estimate().mean?, test.attack_name(names)),
            None => (
                candidate.value(&view.success.metric)?,
                candidate.strongest.iter().map(|(axis, label)| names.label(axis, label)).join(" "),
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
            interval: test.and_then(|test| test.results.interval()),
            deviation: test.and_then(|test| test.results.whisker_deviation(style.spread)),
            attack,
        })
    };
    let fields =
        candidates[members[0]].settings.values().flatten().map(|(field, _)| field).join("/");
    Curve {
        label: (view.frontier.per.iter().zip(labels))
            .map(|(axis, label)| names.label(axis, label))
            .join(", "),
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

fn reading_notes(view: &FrontierView, rows: Rows, curves: &[Curve], style: &Style) -> Vec<String> {
    let settings = curves.iter().flat_map(|curve| &curve.settings).collect_vec();
    let mut notes = Vec::new();
    if !view.success.is_maximized {
        notes.push("Lower and further left is better for the defender.");
    }
    if settings.iter().any(|setting| !setting.attack.is_empty()) {
        notes.push("Each point shows its strongest attack.");
    }
    notes.push(if view.costs.len() > 1 {
        "A line joins the settings that were best for that panel's cost on the validation set. A \
         marker off its line is on the line of another panel."
    } else {
        "A line joins the settings that were best for their cost on the validation set."
    });
    if settings.iter().any(|setting| !setting.is_named()) {
        notes.push("Faint dots are settings that are on no panel's line.");
    }
    notes.push("Where there is room, a marker has the number, name or values of its setting.");
    if settings.iter().any(|setting| setting.is_fixed) {
        notes.push("Stars are fixed settings, such as the published ones.");
    }
    let mut notes = notes.into_iter().map(str::to_owned).collect_vec();
    if rows == Rows::Test {
        notes.splice(..0, view.attacks_note(&style.names));
    }
    if rows == Rows::Test && settings.iter().any(|setting| setting.interval.is_some()) {
        let tests = (0..view.frontier.candidates.len()).filter_map(|position| view.test(position));
        let seed_counts = tests.map(|test| test.results.measurements.len()).collect_vec();
        if seed_counts.iter().any(|&count| count > 1) {
            notes.push(style.spread.whiskers_note());
            if seed_counts.contains(&1) {
                let note = "Where nothing is random, they are 95% intervals over the test set.";
                notes.push(note.to_owned());
            }
        } else {
            notes.extend(view.any_test().map(|test| test.results.sample_kind().whiskers_note()));
        }
    }
    notes
}
