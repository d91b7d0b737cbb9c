//! Drawing a series of a [strip chart](super::model::ChartStyle::Strips), which may have thousands
//! of points in one category.

use anyhow::Result;
use itertools::Itertools;
use plotters::prelude::*;

use super::model::{Chart, Series};
use super::pen::{Canvas, Pen, Pixel};

/// The share of a category's height over which its points are spread.
const STRIP_HEIGHT: f64 = 0.76;

/// The radius of a dot in pixels, in a category of few points and in one of many.
const LARGE_DOT: i32 = 3;
const SMALL_DOT: i32 = 1;

/// The most points that count as few.
const FEW_POINTS: usize = 30;

/// Draws a dot for each point, or a line if the pen is dashed. `pixel_of` takes a position among
/// the categories, which need not be whole, and a value.
pub fn draw_strips(
    chart: &Chart,
    series: &Series,
    pen: Pen,
    canvas: &Canvas,
    pixel_of: impl Fn(f64, f64) -> Pixel,
) -> Result<()> {
    if pen.is_dashed {
        let pixels = series.points.iter().map(|point| pixel_of(point.x, point.y)).collect_vec();
        pen.draw_line(canvas, pixels.clone())?;
        return pixels.into_iter().take(1).try_for_each(|pixel| pen.draw_marker(canvas, pixel));
    }
    for strip in series.points.chunk_by(|a, b| a.x == b.x) {
        let radius = if strip.len() <= FEW_POINTS { LARGE_DOT } else { SMALL_DOT };
        let mut pixels = Vec::new();
        for (rank, point) in strip.iter().enumerate() {
            let from_middle = (rank as f64 + 0.5) / strip.len() as f64 - 0.5;
            pixels.push(pixel_of(point.x + STRIP_HEIGHT * from_middle, point.y));
        }
        for &pixel in pixels.iter().unique() {
            canvas.draw(&Circle::new(pixel, radius, pen.style().filled()))?;
        }
        pen.draw_marker(canvas, pixels[marked_rank(chart, strip[0].x)])?;
    }
    Ok(())
}

/// The rank within a category of the point that gets a marker in each series: that at which the
/// first series exceeds the second, its baseline, by the most. As a lone dot it is easily missed.
fn marked_rank(chart: &Chart, category: f64) -> usize {
    let pairs = chart.series[0].points.iter().zip(&chart.series[1].points);
    let in_category = pairs.filter(|(point, _)| point.x == category);
    let shortfalls = in_category.map(|(point, baseline)| baseline.y - point.y);
    shortfalls.position_min_by(f64::total_cmp).expect("a strip has a point")
}
