//! Drawing a chart as SVG and PDF, at the width of one column of a paper.
//!
//! All lengths are in pixels, of which there are 200 to the inch. From top to bottom, a figure has
//! its plot, the labels of the bottom axis, the legend and the stamp. A chart with categories is
//! drawn on its side: the categories go down the left, where their names have room, and the values
//! go along the bottom.

use anyhow::{Result, anyhow};
use itertools::Itertools;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use svg2pdf::usvg;

use super::font::{FONT_DATABASE, fit_text, font, text_width};
use super::model::{Chart, ChartStyle, Series};
use super::pen::{Canvas, Pen, Pixel};
use super::scale::Scale;
use super::strips::draw_strips;

const PIXELS_PER_INCH: f32 = 200.0;

/// The width of a figure, which is 3.3 inches.
const WIDTH: i32 = 660;

/// The height of a plot with a numeric x.
const PLOT_HEIGHT: i32 = 340;

/// The height that the bottom axis and the margins add to the plot.
const AXIS_HEIGHT: i32 = 90;

/// The height of a line of text.
const LINE_HEIGHT: i32 = 30;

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
pub fn draw_svg(chart: &Chart, stamp: Option<&str>) -> Result<String> {
    let legend = Legend::new(chart);
    let legend_top = plot_height(chart) + AXIS_HEIGHT;
    let stamp_top = legend_top + legend.height();
    let bottom = stamp_top + if stamp.is_some() { LINE_HEIGHT } else { 0 };

    let mut svg = String::new();
    let size = (WIDTH as u32, bottom as u32 + 8);
    let canvas = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    canvas.fill(&WHITE)?;
    draw_plot(chart, &canvas, legend_top)?;
    legend.draw(chart, &canvas, legend_top)?;
    if let Some(stamp) = stamp {
        let position = (LEGEND_MARGIN, stamp_top + LINE_HEIGHT / 2);
        canvas.draw_text(stamp, &left_aligned().color(&STAMP_COLOUR), position)?;
    }
    canvas.present()?;
    drop(canvas);
    Ok(svg)
}

/// Converts the output of [`draw_svg`] to a PDF, with the font embedded.
pub fn svg_to_pdf(svg: &str) -> Result<Vec<u8>> {
    let options = usvg::Options { fontdb: FONT_DATABASE.clone(), ..Default::default() };
    let tree = usvg::Tree::from_str(svg, &options)?;
    let page = svg2pdf::PageOptions { dpi: PIXELS_PER_INCH };
    svg2pdf::to_pdf(&tree, Default::default(), page).map_err(|error| anyhow!("{error}"))
}

fn plot_height(chart: &Chart) -> i32 {
    if !chart.is_categorical() {
        return PLOT_HEIGHT;
    }
    let category_height = LINE_HEIGHT.max(SERIES_SPACING * chart.series.len() as i32 + 10);
    chart.categories.len() as i32 * category_height
}

fn left_aligned() -> TextStyle<'static> {
    TextStyle::from(font()).pos(Pos::new(HPos::Left, VPos::Center))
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
}

impl Legend {
    fn new(chart: &Chart) -> Self {
        let mut labels = Vec::new();
        if chart.series.iter().any(|series| !series.label.is_empty()) {
            labels.extend(chart.series.iter().map(|series| fit_text(&series.label, WIDTH - 80)));
        }
        let widest_label = labels.iter().map(|label| text_width(label)).max().unwrap_or(0);
        let columns_that_fit = (WIDTH / (widest_label + LEGEND_ENTRY_PADDING)) as usize;
        Self { columns: columns_that_fit.min(labels.len()).max(1), labels }
    }

    fn height(&self) -> i32 {
        LINE_HEIGHT * self.labels.len().div_ceil(self.columns) as i32
    }

    fn draw(&self, chart: &Chart, canvas: &Canvas, top: i32) -> Result<()> {
        let column_width = WIDTH / self.columns as i32;
        for (label, pen) in self.labels.iter().zip(pens(chart)) {
            let (row, column) = (pen.series_index / self.columns, pen.series_index % self.columns);
            let x = LEGEND_MARGIN + column as i32 * column_width;
            let y = top + LINE_HEIGHT / 2 + row as i32 * LINE_HEIGHT;
            if has_lines(chart) {
                pen.draw_line(canvas, vec![(x, y), (x + LEGEND_SAMPLE_WIDTH, y)])?;
            }
            pen.draw_marker(canvas, (x + LEGEND_SAMPLE_WIDTH / 2, y))?;
            canvas.draw_text(label, &left_aligned(), (x + LEGEND_LABEL_OFFSET, y))?;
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
    fn new(chart: &'a Chart) -> Self {
        let mut ys = chart.points().map(|point| point.y).collect_vec();
        if !chart.y.is_log {
            // The axis makes room for the whiskers, but only as far as a rate can go: an interval
            // over a few seeds may reach well below 0 or above 1.
            for point in chart.points() {
                let ends = point.interval.into_iter().flatten();
                ys.extend(ends.map(|end| end.clamp(0.0, point.y.max(1.0))));
            }
        }
        let y_scale = Scale::numeric(&chart.y, ys);
        if chart.is_categorical() {
            let names = chart.categories.iter().map(|name| fit_text(name, WIDTH / 2 - 20));
            let left = Scale::categorical(names.collect());
            Self { bottom: y_scale, bottom_label: &chart.y.label, left, left_label: "" }
        } else {
            let bottom = Scale::numeric(&chart.x, chart.points().map(|point| point.x).collect());
            Self { bottom, bottom_label: &chart.x.label, left: y_scale, left_label: &chart.y.label }
        }
    }

    /// Returns the width of the left axis, with its ticks' labels and its own.
    fn left_width(&self) -> i32 {
        let widest_tick = self.left.ticks.iter().map(|tick| text_width(&tick.label)).max();
        widest_tick.unwrap_or(0) + if self.left_label.is_empty() { 16 } else { 50 }
    }
}

/// Draws the axes, the grid and the series in the top `height` pixels of `canvas`.
fn draw_plot(chart: &Chart, canvas: &Canvas, height: i32) -> Result<()> {
    let axes = PageAxes::new(chart);
    let left_width = axes.left_width();
    let (_, canvas_height) = canvas.dim_in_pixel();
    let mut plot = ChartBuilder::on(canvas)
        .margin_top(14)
        .margin_left(4)
        .margin_right(30)
        .margin_bottom(canvas_height as i32 - height + 6)
        .x_label_area_size(70)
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
    grid.x_desc(fit_text(axes.bottom_label, WIDTH - left_width - 40))
        .y_desc(fit_text(axes.left_label, PLOT_HEIGHT))
        .label_style(font())
        .axis_desc_style(font())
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
        if let Some([low, high]) = point.interval {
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
        ChartStyle::Curve => CURVE_MARKER_GAP + CURVE_MARKER_STAGGER * pen.series_index as i32,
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
