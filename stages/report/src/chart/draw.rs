//! Drawing a chart as SVG, by default at the width of one column of a paper.
//!
//! All lengths are in the pixels of a [`Paper`]. From top to bottom, a figure has its plot, the
//! labels of the bottom axis, the legend and the stamp. A chart with categories is drawn on its
//! side: the categories go down the left, where their names have room, and the values go along the
//! bottom.

use anyhow::Result;
use itertools::Itertools;
use plotters::prelude::*;

use super::labels::{Area, Room};
use super::model::{Chart, ChartStyle, EASY_SERIES, Series};
use super::paper::Paper;
use super::pen::{Canvas, Pen, Pixel};
use super::scale::Scale;
use super::strips::draw_strips;

/// The usual height of a plot with a numeric x.
const PLOT_HEIGHT: i32 = 300;

/// The room that a marker needs around its middle.
const MARKER_RADIUS: i32 = 7;

/// The height that the bottom axis and the margins add to the plot.
const AXIS_HEIGHT: i32 = 80;

/// The height of a line of text.
const LINE_HEIGHT: i32 = 27;

/// The distance between the markers of two series within one category.
const SERIES_SPACING: i32 = 14;

const BAR_HALF_HEIGHT: i32 = 10;

/// The least distance between two markers on the first series' curve. Each later series adds
/// [`CURVE_MARKER_STAGGER`], so that curves which coincide do not hide each other's markers.
const CURVE_MARKER_GAP: i32 = 90;
const CURVE_MARKER_STAGGER: i32 = 10;

/// An entry of the legend has a sample of its line, and then its label.
const LEGEND_MARGIN: i32 = 12;
const LEGEND_SAMPLE_WIDTH: i32 = 44;
const LEGEND_LABEL_OFFSET: i32 = 54;

/// The width that an entry of the legend needs besides that of its label.
const LEGEND_ENTRY_PADDING: i32 = LEGEND_LABEL_OFFSET + 2 * LEGEND_MARGIN;

const GRID_COLOUR: RGBColor = RGBColor(225, 225, 225);
const STRIPE_COLOUR: RGBColor = RGBColor(243, 243, 243);
const STAMP_COLOUR: RGBColor = RGBColor(90, 90, 90);

/// Draws `chart` as an SVG document. `stamp` is a warning, such as "Synthetic data", that must stay
/// with the figure wherever it is pasted.
pub fn draw_svg(chart: &Chart, paper: &Paper, stamp: Option<&str>) -> Result<String> {
    let width = chart.width_in.map_or(paper.column_width, |inches| paper.pixels(inches));
    let legend = Legend::new(chart, paper, width);
    let legend_top = plot_height(chart, paper) + AXIS_HEIGHT;
    let stamp_top = legend_top + legend.height();
    let bottom = stamp_top + if stamp.is_some() { LINE_HEIGHT } else { 0 };

    let mut svg = String::new();
    let size = (width as u32, bottom as u32 + 8);
    let canvas = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    canvas.fill(&WHITE)?;
    draw_plot(chart, paper, &canvas, legend_top)?;
    legend.draw(chart, paper, &canvas, legend_top)?;
    if let Some(stamp) = stamp {
        let position = (LEGEND_MARGIN, stamp_top + LINE_HEIGHT / 2);
        canvas.draw_text(stamp, &paper.left_aligned().color(&STAMP_COLOUR), position)?;
    }
    canvas.present()?;
    drop(canvas);
    Ok(svg)
}

fn plot_height(chart: &Chart, paper: &Paper) -> i32 {
    if let Some(inches) = chart.height_in {
        return paper.pixels(inches);
    }
    if !chart.is_categorical() {
        return PLOT_HEIGHT;
    }
    let category_height = LINE_HEIGHT.max(SERIES_SPACING * chart.series.len() as i32 + 10);
    chart.categories.len() as i32 * category_height
}

/// Returns the pen of each series. Values from a paper have dashed lines.
fn pens(chart: &Chart) -> impl Iterator<Item = Pen> {
    let pen = |(series_index, series): (usize, &Series)| Pen {
        series_index,
        is_dashed: series.stage_index.is_none(),
    };
    chart.series.iter().enumerate().map(pen)
}

/// Whether a line joins the points of each series.
fn has_lines(chart: &Chart) -> bool {
    !chart.is_categorical() && chart.style != ChartStyle::Points
}

/// The series' labels, in a grid of as many columns as fit.
struct Legend {
    /// One label for each series, or none at all if no series has one.
    labels: Vec<String>,
    columns: usize,
    width: i32,
}

impl Legend {
    fn new(chart: &Chart, paper: &Paper, width: i32) -> Self {
        let mut labels = Vec::new();
        if chart.series.iter().any(|series| !series.label.is_empty()) {
            labels.extend(
                chart
                    .series
                    .iter()
                    .map(|series| paper.fit_text(&series.label, width - LEGEND_ENTRY_PADDING)),
            );
        }
        let widest_label = labels.iter().map(|label| paper.text_width(label)).max().unwrap_or(0);
        let columns_that_fit = (width / (widest_label + LEGEND_ENTRY_PADDING)) as usize;
        Self { columns: columns_that_fit.min(labels.len()).max(1), labels, width }
    }

    fn height(&self) -> i32 {
        LINE_HEIGHT * self.labels.len().div_ceil(self.columns) as i32
    }

    fn draw(&self, chart: &Chart, paper: &Paper, canvas: &Canvas, top: i32) -> Result<()> {
        let column_width = self.width / self.columns as i32;
        for (label, pen) in self.labels.iter().zip(pens(chart)) {
            let (row, column) = (pen.series_index / self.columns, pen.series_index % self.columns);
            let x = LEGEND_MARGIN + column as i32 * column_width;
            let y = top + LINE_HEIGHT / 2 + row as i32 * LINE_HEIGHT;
            if has_lines(chart) {
                pen.draw_line(canvas, vec![(x, y), (x + LEGEND_SAMPLE_WIDTH, y)])?;
            }
            pen.draw_marker(canvas, (x + LEGEND_SAMPLE_WIDTH / 2, y))?;
            canvas.draw_text(label, &paper.left_aligned(), (x + LEGEND_LABEL_OFFSET, y))?;
        }
        Ok(())
    }
}

/// The two axes as they appear on the page.
struct PageAxes<'a> {
    bottom: Scale,
    bottom_label: &'a str,
    left: Scale,
    left_label: &'a str,
}

impl<'a> PageAxes<'a> {
    fn new(chart: &'a Chart, paper: &Paper, width: i32) -> Self {
        let mut ys = chart.points().map(|point| point.y).collect_vec();
        if !chart.y.is_log {
            // The axis makes room for the whiskers, but only as far as a rate can go: an interval
            // over a few seeds may reach well below 0 or above 1.
            for point in chart.points() {
                let ends = point.whisker().into_iter().flatten();
                ys.extend(ends.map(|end| end.clamp(0.0, point.y.max(1.0))));
            }
        }
        let y_scale = Scale::numeric(&chart.y, ys);
        if chart.is_categorical() {
            let names = chart.categories.iter().map(|name| paper.fit_text(name, width / 2));
            let left = Scale::categorical(names.collect());
            Self { bottom: y_scale, bottom_label: &chart.y.label, left, left_label: "" }
        } else {
            let bottom = Scale::numeric(&chart.x, chart.points().map(|point| point.x).collect());
            Self { bottom, bottom_label: &chart.x.label, left: y_scale, left_label: &chart.y.label }
        }
    }

    /// Returns the width of the left axis, with its ticks' labels and its own.
    fn left_width(&self, paper: &Paper) -> i32 {
        let widest_tick = self.left.ticks.iter().map(|tick| paper.text_width(&tick.label)).max();
        widest_tick.unwrap_or(0) + if self.left_label.is_empty() { 16 } else { 42 }
    }
}

/// Draws the axes, the grid and the series in the top `height` pixels of `canvas`.
fn draw_plot(chart: &Chart, paper: &Paper, canvas: &Canvas, height: i32) -> Result<()> {
    let (width, canvas_height) = canvas.dim_in_pixel();
    let axes = PageAxes::new(chart, paper, width as i32);
    let left_width = axes.left_width(paper);
    let mut plot = ChartBuilder::on(canvas)
        .margin_top(14)
        .margin_left(4)
        .margin_right(30)
        .margin_bottom(canvas_height as i32 - height + 6)
        .x_label_area_size(60)
        .y_label_area_size(left_width)
        .build_cartesian_2d(axes.bottom, axes.left)?;

    // Every other category is shaded, to show which markers belong to it.
    if chart.series.len() > 1 {
        let span = plot.x_range();
        let stripes = (1..chart.categories.len()).step_by(2).map(|category| {
            let middle = category as f64;
            let corners = [(span.start, middle - 0.5), (span.end, middle + 0.5)];
            Rectangle::new(corners, STRIPE_COLOUR.filled())
        });
        plot.draw_series(stripes)?;
    }
    let mut grid = plot.configure_mesh();
    if chart.is_categorical() {
        grid.disable_y_mesh();
    }
    grid.x_desc(paper.fit_text(axes.bottom_label, width as i32 - left_width - 40))
        .y_desc(paper.fit_text(axes.left_label, plot_height(chart, paper) + 20))
        .label_style(paper.font())
        .axis_desc_style(paper.font())
        .bold_line_style(GRID_COLOUR)
        .draw()?;

    for (series, pen) in chart.series.iter().zip(pens(chart)) {
        if chart.style == ChartStyle::Strips {
            draw_strips(chart, series, pen, canvas, |x, y| plot.backend_coord(&(y, x)))?;
            continue;
        }
        // Within a category the series lie one above another, centred on its middle.
        let spread = SERIES_SPACING * (chart.series.len() as i32 - 1);
        let offset = SERIES_SPACING * pen.series_index as i32 - spread / 2;
        let pixel_of = |x: f64, y: f64| {
            if chart.is_categorical() {
                let (across, down) = plot.backend_coord(&(y, x));
                (across, down + offset)
            } else {
                plot.backend_coord(&(x, y))
            }
        };
        draw_series(chart, series, pen, canvas, pixel_of)?;
    }
    if chart.has_point_labels && !chart.is_categorical() {
        let (across, down) = plot.plotting_area().get_pixel_range();
        let bounds =
            Area { left: across.start, top: down.start, right: across.end, bottom: down.end };
        draw_point_labels(chart, paper, canvas, bounds, |x, y| plot.backend_coord(&(x, y)))?;
    }
    Ok(())
}

/// Writes each point's label beside it, where it finds room within `bounds`.
fn draw_point_labels(
    chart: &Chart,
    paper: &Paper,
    canvas: &Canvas,
    bounds: Area,
    pixel_of: impl Fn(f64, f64) -> Pixel,
) -> Result<()> {
    let mut room = Room::new(bounds);
    for series in &chart.series {
        for point in &series.points {
            room.add_marker(pixel_of(point.x, point.y), MARKER_RADIUS);
            if let Some([low, high]) = point.whisker() {
                room.add_line(pixel_of(point.x, low), pixel_of(point.x, high));
            }
        }
        if has_lines(chart) {
            for (from, to) in series.points.iter().tuple_windows() {
                room.add_line(pixel_of(from.x, from.y), pixel_of(to.x, to.y));
            }
        }
    }
    for (series, pen) in chart.series.iter().zip(pens(chart)) {
        for point in &series.points {
            room.draw_name(&point.label, pixel_of(point.x, point.y), pen, canvas, paper)?;
        }
    }
    Ok(())
}

/// Draws one series. `pixel_of` says where on the canvas a point's x and y fall.
fn draw_series(
    chart: &Chart,
    series: &Series,
    pen: Pen,
    canvas: &Canvas,
    pixel_of: impl Fn(f64, f64) -> Pixel,
) -> Result<()> {
    let has_bars = chart.is_categorical() && chart.series.len() == 1;
    for point in &series.points {
        if has_bars {
            let (left, _) = pixel_of(point.x, 0.0);
            let (right, middle) = pixel_of(point.x, point.y);
            let corners = [(left, middle - BAR_HALF_HEIGHT), (right, middle + BAR_HALF_HEIGHT)];
            canvas.draw(&Rectangle::new(corners, pen.style().color.mix(0.55).filled()))?;
        }
        if let Some([low, high]) = point.whisker() {
            let whisker = [pixel_of(point.x, low), pixel_of(point.x, high)];
            canvas.draw(&PathElement::new(whisker, pen.style().stroke_width(1)))?;
        }
    }
    if has_bars {
        return Ok(());
    }

    let pixels = series.points.iter().map(|point| pixel_of(point.x, point.y)).dedup().collect_vec();
    if has_lines(chart) {
        pen.draw_line(canvas, pixels.clone())?;
    }
    // A curve has only enough markers to tell it from the others.
    let min_gap = match chart.style {
        ChartStyle::Curve => {
            CURVE_MARKER_GAP + CURVE_MARKER_STAGGER * (pen.series_index % EASY_SERIES) as i32
        }
        _ => 0,
    };
    let mut last_marker: Option<Pixel> = None;
    for (x, y) in pixels {
        let gap = last_marker.map(|(last_x, last_y)| (x - last_x).abs() + (y - last_y).abs());
        if gap.is_none_or(|gap| gap >= min_gap) {
            pen.draw_marker(canvas, (x, y))?;
            last_marker = Some((x, y));
        }
    }
    Ok(())
}
