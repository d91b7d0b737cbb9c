//! Each figure in files of its own, ready for a manuscript.

use std::sync::Arc;

use anyhow::Result;
use minijinja::context;
use pipe_data::spreadsheet_text;

use super::files::Files;
use super::markup::{caption, render, slug};
use crate::chart::{Chart, Paper, Section, draw_svg};
use crate::trade_off::{TradeOff, draw_trade_off};

/// A figure of a run, with the paper of the report that it is from.
pub struct Figure {
    pub drawing: Drawing,
    pub paper: Arc<Paper>,
}

/// What a figure shows.
pub enum Drawing {
    Chart(Chart),
    TradeOff(TradeOff),
}

impl Figure {
    /// The name of the figure's files, without their endings.
    pub fn name(&self) -> &str {
        match &self.drawing {
            Drawing::Chart(chart) => &chart.name,
            Drawing::TradeOff(trade_off) => &trade_off.name,
        }
    }

    /// The title, and the sentences that follow it in the caption.
    pub fn title_and_notes(&self) -> (&str, &[String]) {
        match &self.drawing {
            Drawing::Chart(Chart { title, notes, .. })
            | Drawing::TradeOff(TradeOff { title, notes, .. }) => (title, notes),
        }
    }

    /// The part of the page that shows the figure, unless the page opens with it.
    pub fn section(&self) -> Section {
        match &self.drawing {
            Drawing::Chart(chart) => chart.section,
            Drawing::TradeOff(_) => Section::Results,
        }
    }

    /// Whether the figure is wider than a column of the paper.
    pub fn is_wide(&self) -> bool {
        match &self.drawing {
            Drawing::Chart(chart) => (chart.width_in)
                .is_some_and(|inches| self.paper.pixels(inches) > self.paper.column_width),
            Drawing::TradeOff(trade_off) => trade_off.costs.len() > 1,
        }
    }

    /// Draws each panel of a figure that has several on its own, for a narrow screen.
    pub fn separate_panels(&self, stamp: Option<&str>) -> Result<Vec<String>> {
        match &self.drawing {
            Drawing::TradeOff(trade_off) if self.is_wide() => (0..trade_off.costs.len())
                .map(|panel| draw_trade_off(&trade_off.only_panel(panel), &self.paper, stamp))
                .collect(),
            _ => Ok(Vec::new()),
        }
    }

    /// Returns the figure as PDF and SVG, a LaTeX float with its caption, and a CSV file of its
    /// points.
    pub fn files(&self, stamp: Option<&str>, experiment: &str) -> Result<Files> {
        let (svg, csv, has_given_width) = match &self.drawing {
            Drawing::Chart(chart) => {
                (draw_svg(chart, &self.paper, stamp)?, points_csv(chart)?, chart.width_in.is_some())
            }
            Drawing::TradeOff(trade_off) => {
                (draw_trade_off(trade_off, &self.paper, stamp)?, settings_csv(trade_off)?, false)
            }
        };
        let (name, (title, notes)) = (self.name(), self.title_and_notes());
        let variables = context! {
            name,
            has_given_width,
            experiment => slug(experiment),
            caption => caption(title, notes),
            is_wide => self.is_wide(),
        };
        Ok(Files::from([
            (format!("{name}.pdf"), self.paper.svg_to_pdf(&svg)?),
            (format!("{name}.svg"), svg.into()),
            (format!("{name}.tex"), render(include_str!("figure.tex"), &variables)?),
            (format!("{name}.csv"), csv),
        ]))
    }
}

/// Lists each setting once for each panel.
fn settings_csv(figure: &TradeOff) -> Result<Vec<u8>> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(["panel", "series", "point", "attack", "on_line", "x", "y", "low", "high"])?;
    for (panel, cost) in figure.costs.iter().enumerate() {
        for curve in &figure.curves {
            for setting in &curve.settings {
                let names = [&cost.label, &curve.label, &setting.name, &setting.attack];
                let names = names.map(|name| spreadsheet_text(name));
                let (low, high) = setting.interval.map(|[low, high]| (low, high)).unzip();
                let (x, is_on_line) = (setting.costs[panel], setting.is_on_line[panel]);
                csv.serialize((names, is_on_line, x, setting.y, low, high))?;
            }
        }
    }
    Ok(csv.into_inner()?)
}

fn points_csv(chart: &Chart) -> Result<Vec<u8>> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(["series", "point", "x", "y", "low", "high"])?;
    for series in &chart.series {
        let series_label = spreadsheet_text(&series.label);
        for point in &series.points {
            let x = match chart.categories.get(point.x as usize) {
                Some(category) => spreadsheet_text(category),
                None => point.x.to_string(),
            };
            let (low, high) = point.interval.map(|[low, high]| (low, high)).unzip();
            csv.serialize((&series_label, spreadsheet_text(&point.label), x, point.y, low, high))?;
        }
    }
    Ok(csv.into_inner()?)
}
