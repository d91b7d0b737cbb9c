//! How one series looks. Each has a marker of its own, so that a figure can be read without colour.

use std::f64::consts::TAU;

use anyhow::Result;
use itertools::Itertools;
use plotters::coord::Shift;
use plotters::element::DashedPathElement;
use plotters::prelude::*;

use super::model::{EASY_SERIES, MAX_SERIES};

/// Okabe and Ito's palette, which colour-blind readers can tell apart, with grey in place of its
/// faint yellow.
const COLOURS: [u32; EASY_SERIES] =
    [0x0072b2, 0xd55e00, 0x009e73, 0x000000, 0xcc79a7, 0xe69f00, 0x56b4e9, 0x777777];

/// A regular polygon or a star that marks a point.
#[derive(Clone, Copy)]
struct Marker {
    corners: u32,
    /// The angle of the first corner, as a fraction of a full turn.
    rotation: f64,
    radius: f64,
    /// Whether every other corner is drawn in towards the middle.
    is_star: bool,
}

impl Marker {
    const fn polygon(corners: u32, rotation: f64, radius: f64) -> Self {
        Self { corners, rotation, radius, is_star: false }
    }

    const fn star(points: u32, rotation: f64) -> Self {
        Self { corners: 2 * points, rotation, radius: 10.0, is_star: true }
    }
}

/// The shapes come in sets of four. Four series have a set filled, and the next four hollow.
const SHAPES_IN_A_SET: usize = 4;

/// The first set is a disc, a square, a triangle and a diamond.
const MARKERS: [Marker; MAX_SERIES / 2] = [
    Marker::polygon(12, 0.0, 6.0),
    Marker::polygon(4, 0.125, 8.0),
    Marker::polygon(3, 0.75, 8.0),
    Marker::polygon(4, 0.0, 8.0),
    Marker::polygon(3, 0.25, 8.0),
    Marker::polygon(5, 0.75, 8.0),
    Marker::polygon(3, 0.0, 8.0),
    Marker::polygon(3, 0.5, 8.0),
    Marker::star(4, 0.0),
    Marker::star(4, 0.125),
    Marker::star(3, 0.75),
    Marker::star(6, 0.75),
];

/// The share of a star's radius at which its inner corners lie.
const STAR_INNER_SHARE: f64 = 0.4;

const STROKE_WIDTH: u32 = 2;
const DASH_LENGTH: i32 = 8;
const DASH_GAP: i32 = 6;

/// The whole figure, addressed in pixels from its top left corner.
pub type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// An x and a y on a [`Canvas`], as `plotters` takes them.
pub type Pixel = (i32, i32);

/// Draws the markers and lines of one series.
#[derive(Clone, Copy)]
pub struct Pen {
    /// The position of the series in its chart, which chooses the colour and the marker.
    pub series_index: usize,
    pub is_dashed: bool,
}

impl Pen {
    pub fn style(self) -> ShapeStyle {
        let [_, red, green, blue] = COLOURS[self.series_index % EASY_SERIES].to_be_bytes();
        RGBColor(red, green, blue).stroke_width(STROKE_WIDTH)
    }

    pub fn draw_marker(self, canvas: &Canvas, (x, y): Pixel) -> Result<()> {
        let (set, in_set) = (self.series_index / EASY_SERIES, self.series_index % EASY_SERIES);
        let shape = set * SHAPES_IN_A_SET + in_set % SHAPES_IN_A_SET;
        let Marker { corners, rotation, radius, is_star } = MARKERS[shape];
        let corner_at = |index: u32| {
            let radius = if is_star && index % 2 == 1 { STAR_INNER_SHARE * radius } else { radius };
            let (sin, cos) = ((f64::from(index) / f64::from(corners) + rotation) * TAU).sin_cos();
            (x + (radius * cos).round() as i32, y + (radius * sin).round() as i32)
        };
        // The outline goes on to the second corner again, so that the first is joined like others.
        let outline = (0..corners + 2).map(corner_at).collect_vec();
        // A hollow marker has no fill, so that it hides no marker of another series.
        if in_set < SHAPES_IN_A_SET {
            canvas.draw(&Polygon::new(outline.clone(), self.style()))?;
        }
        canvas.draw(&PathElement::new(outline, self.style()))?;
        Ok(())
    }

    pub fn draw_line(self, canvas: &Canvas, pixels: Vec<Pixel>) -> Result<()> {
        if self.is_dashed {
            canvas.draw(&DashedPathElement::new(pixels, DASH_LENGTH, DASH_GAP, self.style()))?;
        } else {
            canvas.draw(&PathElement::new(pixels, self.style()))?;
        }
        Ok(())
    }
}
