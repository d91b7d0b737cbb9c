//! Drawing a trade-off as SVG: with one cost at the width of a paper's column, and with more at the
//! width of its page.
//!
//! All lengths are in the pixels of a [`Paper`]. From top to bottom, the figure has
//! its legend, its panels side by side, and the stamp.

use std::f64::consts::TAU;

use anyhow::Result;
use itertools::Itertools;
use plotters::prelude::*;

use super::model::{Curve, Setting, TradeOff};
use crate::chart::{Area, Canvas, Paper, Pen, Pixel, Room, Scale};

/// The height of a panel, with its bottom axis.
const PANEL_HEIGHT: i32 = 480;

/// The width of the left axis, which only the first panel has.
const LEFT_AXIS_WIDTH: i32 = 98;
const BOTTOM_AXIS_HEIGHT: i32 = 60;

/// The room to the right of each panel, for the last label of its bottom axis.
const PANEL_GAP: i32 = 28;

const LINE_HEIGHT: i32 = 32;
const MARGIN: i32 = 12;
const LEGEND_SAMPLE_WIDTH: i32 = 44;

const MAX_NAME_WIDTH: i32 = 300;

const MARKER_RADIUS: i32 = 7;
const STAR_RADIUS: f64 = 14.0;
const FAINT_RADIUS: i32 = 5;
const FAINT_OPACITY: f64 = 0.35;

const GRID_COLOUR: RGBColor = RGBColor(232, 232, 232);
const GREY: RGBColor = RGBColor(90, 90, 90);

/// Draws `figure` as an SVG document. `stamp` is a warning, such as "Synthetic data", that must
/// stay with the figure wherever it is pasted.
///
/// The settings of a single defense are named by their values if all of those find room. Otherwise
/// settings have the names under which the report's tables list them.
pub fn draw_trade_off(figure: &TradeOff, paper: &Paper, stamp: Option<&str>) -> Result<String> {
    let searched = figure.curves.iter().filter(|curve| !curve.is_baseline);
    if searched.exactly_one().is_ok_and(|curve| !curve.fields.is_empty()) {
        let drawing = Drawing { figure, paper, shows_values: true }.draw(stamp)?;
        if drawing.has_all_names {
            return Ok(drawing.svg);
        }
    }
    Ok(Drawing { figure, paper, shows_values: false }.draw(stamp)?.svg)
}

struct Drawing<'a> {
    figure: &'a TradeOff,
    paper: &'a Paper,
    /// Whether the drawn settings are named by their values.
    shows_values: bool,
}

struct Drawn {
    svg: String,
    has_all_names: bool,
}

/// One entry of the legend, with its left end in its row.
struct LegendEntry<'a> {
    curve: &'a Curve,
    pen: Pen,
    text: String,
    left: i32,
    row: i32,
}

impl Drawing<'_> {
    fn width(&self) -> i32 {
        if self.figure.costs.len() > 1 { self.paper.page_width } else { self.paper.column_width }
    }

    /// Returns each curve with its pen. A baseline is grey, and takes no colour from the others.
    fn curves(&self) -> impl Iterator<Item = (&Curve, Pen)> {
        let mut coloured = 0..;
        self.figure.curves.iter().map(move |curve| {
            let series_index = if curve.is_baseline { 0 } else { coloured.next().unwrap_or(0) };
            (curve, Pen { series_index, is_dashed: false })
        })
    }

    fn draw(&self, stamp: Option<&str>) -> Result<Drawn> {
        let legend = self.lay_out_legend();
        let panels_top = MARGIN + legend.last().map_or(0, |entry| (entry.row + 1) * LINE_HEIGHT);
        let stamp_top = panels_top + PANEL_HEIGHT;
        let bottom = stamp_top + if stamp.is_some() { LINE_HEIGHT } else { 0 };

        let mut svg = String::new();
        let size = (self.width() as u32, bottom as u32 + 6);
        let canvas = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        canvas.fill(&WHITE)?;
        draw_legend(&legend, self.paper, &canvas)?;
        let mut has_all_names = true;
        for panel in 0..self.figure.costs.len() {
            has_all_names &= self.draw_panel(panel, &canvas, panels_top)?;
        }
        if let Some(stamp) = stamp {
            let position = (MARGIN, stamp_top + LINE_HEIGHT / 2);
            canvas.draw_text(stamp, &self.paper.left_aligned().color(&GREY), position)?;
        }
        canvas.present()?;
        drop(canvas);
        Ok(Drawn { svg, has_all_names })
    }

    /// Sets the legend's entries in rows, like the words of a paragraph.
    fn lay_out_legend(&self) -> Vec<LegendEntry<'_>> {
        let start = if self.figure.costs.len() > 1 { LEFT_AXIS_WIDTH } else { MARGIN };
        let mut entries = Vec::new();
        let (mut left, mut row) = (start, 0);
        for (curve, pen) in self.curves() {
            let fields = if self.shows_values { curve.fields.as_str() } else { "" };
            let text = [curve.label.as_str(), fields]
                .into_iter()
                .filter(|part| !part.is_empty())
                .join(": ");
            if text.is_empty() {
                continue;
            }
            let text =
                self.paper.fit_text(&text, self.width() - start - LEGEND_SAMPLE_WIDTH - 2 * MARGIN);
            let width = LEGEND_SAMPLE_WIDTH + MARGIN + self.paper.text_width(&text);
            if left > start && left + width > self.width() {
                (left, row) = (start, row + 1);
            }
            entries.push(LegendEntry { curve, pen, text, left, row });
            left += width + 3 * MARGIN;
        }
        entries
    }

    /// Draws the panel of one cost. Returns whether every name has found room.
    fn draw_panel(&self, panel: usize, canvas: &Canvas, top: i32) -> Result<bool> {
        let Self { figure, paper, .. } = *self;
        let mut ys = Vec::new();
        for setting in figure.settings() {
            // An interval over a few seeds may reach well beyond what a rate can be.
            let ends = setting.whisker().into_iter().flatten();
            ys.extend(ends.map(|end| end.clamp(0.0, setting.y.max(1.0))).chain([setting.y]));
        }
        let xs = figure.settings().map(|setting| setting.costs[panel]).collect();
        let x_axis = &figure.costs[panel];

        let panel_width = (self.width() - LEFT_AXIS_WIDTH) / figure.costs.len() as i32;
        let left = LEFT_AXIS_WIDTH + panel as i32 * panel_width;
        let right = left + panel_width - PANEL_GAP;
        let bounds = Area { left, top, right, bottom: top + PANEL_HEIGHT - BOTTOM_AXIS_HEIGHT };
        let axis_width = if panel == 0 { LEFT_AXIS_WIDTH - 4 } else { 0 };
        let (_, canvas_height) = canvas.dim_in_pixel();
        let mut plot = ChartBuilder::on(canvas)
            .margin_top(top)
            .margin_left(left - axis_width)
            .margin_right(self.width() - right)
            .margin_bottom(canvas_height as i32 - top - PANEL_HEIGHT)
            .x_label_area_size(BOTTOM_AXIS_HEIGHT)
            .y_label_area_size(axis_width)
            .build_cartesian_2d(Scale::numeric(x_axis, xs), Scale::numeric(&figure.y, ys))?;
        plot.configure_mesh()
            .x_desc(paper.fit_text(&x_axis.label, right - left))
            .y_desc(paper.fit_text(&figure.y.label, bounds.bottom - top))
            .label_style(paper.font())
            .axis_desc_style(paper.font())
            .bold_line_style(GRID_COLOUR)
            .draw()?;
        canvas.draw(&Rectangle::new([(left - 1, top), (right, bounds.bottom)], BLACK))?;

        let pixel_at = |setting: &Setting, y: f64| plot.backend_coord(&(setting.costs[panel], y));
        let mut painter = Painter { canvas, panel, bounds, room: Room::new(bounds), pixel_at };
        for (curve, pen) in self.curves() {
            painter.draw_background(curve, pen)?;
        }
        // The stars are large, and would hide any marker under them.
        let searched = self.curves().filter(|(curve, _)| !curve.is_baseline).collect_vec();
        for &(curve, pen) in &searched {
            painter.draw_stars(curve, pen)?;
        }
        for &(curve, pen) in &searched {
            painter.draw_markers(curve, pen)?;
        }
        self.draw_names(&mut painter)
    }

    /// Names the fixed settings, then those on the lines, and then the rest of those that have
    /// markers. Returns whether all have found room.
    fn draw_names(&self, painter: &mut Painter<impl Fn(&Setting, f64) -> Pixel>) -> Result<bool> {
        let mut named = Vec::new();
        for (curve, pen) in self.curves().filter(|(curve, _)| !curve.is_baseline) {
            let settings = curve.settings.iter();
            let settings = settings.filter(|setting| setting.is_named());
            named.extend(settings.map(|setting| (setting, pen)));
        }
        named.sort_by_key(|(setting, _)| (!setting.is_fixed, !setting.is_on_line[painter.panel]));
        let mut has_all_names = true;
        for (setting, pen) in named {
            let is_by_values = self.shows_values && !setting.is_fixed;
            let name = if is_by_values { &setting.values } else { &setting.name };
            let marker = painter.pixel_of(setting);
            has_all_names &= self.paper.text_width(name) <= MAX_NAME_WIDTH
                && painter.room.draw_name(name, marker, pen, painter.canvas, self.paper)?;
        }
        Ok(has_all_names)
    }
}

/// Draws into one panel, and keeps track of the room that is left.
struct Painter<'a, 'backend, F> {
    canvas: &'a Canvas<'backend>,
    panel: usize,
    bounds: Area,
    room: Room,
    /// Says where a setting's cost and some y fall.
    pixel_at: F,
}

impl<F: Fn(&Setting, f64) -> Pixel> Painter<'_, '_, F> {
    fn pixel_of(&self, setting: &Setting) -> Pixel {
        (self.pixel_at)(setting, setting.y)
    }

    /// Draws a curve's line, its whiskers and its faint settings, over which all markers will go.
    fn draw_background(&mut self, curve: &Curve, pen: Pen) -> Result<()> {
        if curve.is_baseline {
            let (_, y) = self.pixel_of(&curve.settings[0]);
            let (from, to) = ((self.bounds.left, y), (self.bounds.right, y));
            self.room.add_line(from, to);
            return draw_baseline(self.canvas, from, to);
        }
        let colour = pen.style().color;
        let mut line = Vec::new();
        for setting in &curve.settings {
            let pixel = self.pixel_of(setting);
            if setting.is_on_line[self.panel] {
                line.push(pixel);
            } else if !setting.is_named() {
                self.canvas.draw(&Circle::new(
                    pixel,
                    FAINT_RADIUS,
                    colour.mix(FAINT_OPACITY).filled(),
                ))?;
                self.room.add_line(pixel, pixel);
                continue;
            }
            if let Some(ends) = setting.whisker() {
                let [low, high] = ends.map(|end| (self.pixel_at)(setting, end));
                self.canvas
                    .draw(&PathElement::new([low, high], colour.mix(0.7).stroke_width(1)))?;
                self.room.add_line(low, high);
            }
        }
        line.sort_unstable();
        for (&from, &to) in line.iter().tuple_windows() {
            self.room.add_line(from, to);
        }
        Ok(self.canvas.draw(&PathElement::new(line, colour.stroke_width(3)))?)
    }

    fn draw_stars(&mut self, curve: &Curve, pen: Pen) -> Result<()> {
        for setting in curve.settings.iter().filter(|setting| setting.is_fixed) {
            let pixel = self.pixel_of(setting);
            draw_star(self.canvas, pixel, pen)?;
            self.room.add_marker(pixel, MARKER_RADIUS + 1);
        }
        Ok(())
    }

    fn draw_markers(&mut self, curve: &Curve, pen: Pen) -> Result<()> {
        let drawn_settings = curve.settings.iter().filter(|setting| !setting.is_fixed);
        for setting in drawn_settings.filter(|setting| setting.is_named()) {
            let pixel = self.pixel_of(setting);
            pen.draw_marker(self.canvas, pixel)?;
            self.room.add_marker(pixel, MARKER_RADIUS);
        }
        Ok(())
    }
}

fn draw_legend(entries: &[LegendEntry], paper: &Paper, canvas: &Canvas) -> Result<()> {
    for LegendEntry { curve, pen, text, left, row } in entries {
        let y = MARGIN / 2 + row * LINE_HEIGHT + LINE_HEIGHT / 2;
        let (from, to) = ((*left, y), (left + LEGEND_SAMPLE_WIDTH, y));
        if curve.is_baseline {
            draw_baseline(canvas, from, to)?;
        } else {
            canvas.draw(&PathElement::new([from, to], pen.style().stroke_width(3)))?;
            pen.draw_marker(canvas, (left + LEGEND_SAMPLE_WIDTH / 2, y))?;
        }
        canvas.draw_text(text, &paper.left_aligned(), (to.0 + MARGIN, y))?;
    }
    Ok(())
}

fn draw_baseline(canvas: &Canvas, from: Pixel, to: Pixel) -> Result<()> {
    let line = plotters::element::DashedPathElement::new([from, to], 8, 6, GREY.stroke_width(2));
    Ok(canvas.draw(&line)?)
}

/// Draws a hollow star of five points.
fn draw_star(canvas: &Canvas, (x, y): Pixel, pen: Pen) -> Result<()> {
    let corner_at = |index: u32| {
        let radius = if index.is_multiple_of(2) { STAR_RADIUS } else { 0.45 * STAR_RADIUS };
        let (sin, cos) = (f64::from(index) / 10.0 * TAU).sin_cos();
        (x + (radius * sin).round() as i32, y - (radius * cos).round() as i32)
    };
    // The outline goes on to the second corner again, so that the first is joined like the others.
    let outline = (0..12).map(corner_at).collect_vec();
    canvas.draw(&Polygon::new(outline.clone(), WHITE))?;
    Ok(canvas.draw(&PathElement::new(outline, pen.style()))?)
}
