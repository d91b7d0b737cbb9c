//! A chart at the width of a column. Each series has a mark of its own, so that colour is never needed.

use std::sync::{Arc, LazyLock};

use anyhow::{Result, anyhow};
use itertools::Itertools;
use plotters::coord::Shift;
use plotters::element::DashedPathElement;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use svg2pdf::usvg;

use super::plot::MOST_SERIES;
use super::scale::Scale;
use super::{Chart, Point, Series, Style};

/// In 200ths of an inch, so that a figure is 3.3 inches wide with text of 7.5 points.
const PER_INCH: f32 = 200.0;
const WIDTH: i32 = 660;
const TEXT: i32 = 26;
const LINE: i32 = 30;
const PLOT_HEIGHT: i32 = 340;

/// The PDF embeds the first. A browser that lacks it has the second, which is as wide.
const FONT: &str = "DejaVu Sans, Verdana, sans-serif";

/// Okabe and Ito's, which colour-blind readers can tell apart, with grey for their faint yellow.
const COLOURS: [u32; MOST_SERIES] =
    [0x0072b2, 0xd55e00, 0x009e73, 0x000000, 0xcc79a7, 0xe69f00, 0x56b4e9, 0x777777];

/// A mark's corners and the turn of the first. The later four are hollow.
const MARKS: [(u32, f64); 4] = [(12, 0.0), (4, 0.125), (3, 0.75), (4, 0.0)];

static FONTS: LazyLock<Arc<usvg::fontdb::Database>> = LazyLock::new(|| {
    let is_read =
        plotters::style::register_font(FONT, FontStyle::Normal, dejavu::sans::regular()).is_ok();
    assert!(is_read, "the font is part of the program");
    let mut fonts = usvg::fontdb::Database::new();
    fonts.load_font_data(dejavu::sans::regular().to_vec());
    fonts.into()
});

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Pixel = (i32, i32);

fn font() -> FontDesc<'static> {
    LazyLock::force(&FONTS);
    (FONT, TEXT).into_font()
}

fn width(text: &str) -> i32 {
    font().box_size(text).map_or(0, |(width, _)| width as i32)
}

/// XML has no way to spell a control character.
fn fitted(text: &str, room: i32) -> String {
    let mut kept = String::from_iter(
        text.chars()
            .take(200)
            .map(|c| if c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}') { ' ' } else { c }),
    );
    if width(&kept) > room {
        while width(&kept) > room - TEXT && kept.pop().is_some() {}
        kept.push('…');
    }
    kept
}

/// How one series looks.
#[derive(Clone, Copy)]
struct Pen {
    number: usize,
    is_dashed: bool,
}

impl Pen {
    fn style(self) -> ShapeStyle {
        let [_, red, green, blue] = COLOURS[self.number].to_be_bytes();
        RGBColor(red, green, blue).stroke_width(2)
    }

    fn mark(self, area: &Area, (x, y): Pixel) -> Result<()> {
        let (corners, turn) = MARKS[self.number % MARKS.len()];
        let radius = if corners > 4 { 6.0 } else { 8.0 };
        let corner = |n: u32| {
            let (sin, cos) =
                ((f64::from(n) / f64::from(corners) + turn) * std::f64::consts::TAU).sin_cos();
            (x + (radius * cos).round() as i32, y + (radius * sin).round() as i32)
        };
        let outline = (0..corners + 2).map(corner).collect_vec();
        area.draw(&Polygon::new(
            outline.clone(),
            if self.number < MARKS.len() { self.style() } else { WHITE.into() },
        ))?;
        Ok(area.draw(&PathElement::new(outline, self.style()))?)
    }

    fn line(self, area: &Area, pixels: Vec<Pixel>) -> Result<()> {
        Ok(match self.is_dashed {
            true => area.draw(&DashedPathElement::new(pixels, 8, 6, self.style())),
            false => area.draw(&PathElement::new(pixels, self.style())),
        }?)
    }
}

impl Chart {
    /// `stamp` is a warning that must stay with the figure wherever it is pasted.
    pub fn svg(&self, stamp: Option<&str>) -> Result<String> {
        let labels =
            self.series.iter().filter(|_| self.series.iter().any(|own| !own.label.is_empty()));
        let labels = labels.map(|series| fitted(&series.label, WIDTH - 80)).collect_vec();
        let across =
            WIDTH / labels.iter().map(|label| width(label) + 78).fold(1, i32::max).min(WIDTH);
        let legend = LINE * labels.len().div_ceil(across as usize) as i32
            + LINE * i32::from(stamp.is_some());
        let plot = match self.categories.len() as i32 {
            0 => PLOT_HEIGHT,
            count => count * LINE.max(14 * self.series.len() as i32 + 10),
        };
        let (mut svg, height) = (String::new(), plot + 90);
        {
            let size = (WIDTH as u32, (height + legend + 8) as u32);
            let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
            area.fill(&WHITE)?;
            self.plot(&area, height)?;
            let left = TextStyle::from(font()).pos(Pos::new(HPos::Left, VPos::Center));
            let step = WIDTH / across.min(labels.len().max(1) as i32);
            for (n, (label, pen)) in (0..).zip(labels.iter().zip(self.pens())) {
                let (x, y) = (12 + n % across * step, height + LINE / 2 + n / across * LINE);
                if self.categories.is_empty() && self.style != Style::Points {
                    pen.line(&area, vec![(x, y), (x + 44, y)])?;
                }
                pen.mark(&area, (x + 22, y))?;
                area.draw_text(label, &left, (x + 54, y))?;
            }
            if let Some(stamp) = stamp {
                area.draw_text(
                    stamp,
                    &left.color(&RGBColor(90, 90, 90)),
                    (12, height + legend - LINE / 2),
                )?;
            }
            area.present()?;
        }
        Ok(svg)
    }

    fn pens(&self) -> impl Iterator<Item = Pen> {
        self.series
            .iter()
            .enumerate()
            .map(|(number, own)| Pen { number, is_dashed: own.input.is_none() })
    }

    /// Names go down the side, where they have room.
    fn plot(&self, area: &Area, height: i32) -> Result<()> {
        let points = || self.series.iter().flat_map(|series| &series.points);
        // An interval over few seeds may reach far beyond what a rate can be.
        let ends = points().flat_map(|own| {
            own.interval.into_iter().flatten().map(|end| end.clamp(0.0, own.y.max(1.0)))
        });
        let values =
            Scale::of(&self.y, points().map(|own| own.y).chain(ends.filter(|_| !self.y.is_log)));
        let is_named = !self.categories.is_empty();
        let ([bottom, side], [below, beside]) = match is_named {
            true => (
                [
                    values,
                    Scale::of_names(
                        self.categories.iter().map(|name| fitted(name, WIDTH / 2 - 20)),
                    ),
                ],
                [&self.y.label, ""],
            ),
            false => (
                [Scale::of(&self.x, points().map(|own| own.x)), values],
                [&self.x.label, &*self.y.label],
            ),
        };
        let room = side.ticks.iter().map(|(_, text)| width(text)).fold(0, i32::max)
            + if beside.is_empty() { 16 } else { 50 };
        let mut chart = ChartBuilder::on(area)
            .margin_top(14)
            .margin_left(4)
            .margin_right(30)
            .margin_bottom(area.dim_in_pixel().1 as i32 - height + 6)
            .x_label_area_size(70)
            .y_label_area_size(room)
            .build_cartesian_2d(bottom, side)?;
        let (span, shaded) = (chart.x_range(), (1..self.categories.len()).step_by(2));
        let band = |row: f64| {
            Rectangle::new(
                [(span.start, row - 0.5), (span.end, row + 0.5)],
                RGBColor(243, 243, 243).filled(),
            )
        };
        chart.draw_series(shaded.filter(|_| self.series.len() > 1).map(|row| band(row as f64)))?;
        let mut mesh = chart.configure_mesh();
        if is_named {
            mesh.disable_y_mesh();
        }
        mesh.x_desc(fitted(below, WIDTH - room - 40)).y_desc(fitted(beside, PLOT_HEIGHT));
        mesh.label_style(font())
            .axis_desc_style(font())
            .bold_line_style(RGBColor(225, 225, 225))
            .draw()?;

        for (Series { points, .. }, pen) in self.series.iter().zip(self.pens()) {
            let shift = 14 * pen.number as i32 - 7 * (self.series.len() as i32 - 1);
            let pixel = |x: f64, y: f64| match is_named {
                true => (chart.backend_coord(&(y, x)).0, chart.backend_coord(&(y, x)).1 + shift),
                false => chart.backend_coord(&(x, y)),
            };
            let pixels = points.iter().map(|own| pixel(own.x, own.y)).collect_vec();
            let are_bars = is_named && self.series.len() == 1;
            for (&Point { x, interval, .. }, &(right, middle)) in points.iter().zip(&pixels) {
                if are_bars {
                    let corners = [(pixel(x, 0.0).0, middle - 10), (right, middle + 10)];
                    area.draw(&Rectangle::new(corners, pen.style().color.mix(0.55).filled()))?;
                }
                if let Some(ends) = interval {
                    area.draw(&PathElement::new(
                        ends.map(|end| pixel(x, end)),
                        pen.style().stroke_width(1),
                    ))?;
                }
            }
            if !is_named && self.style != Style::Points {
                pen.line(area, pixels.iter().copied().dedup().collect())?;
            }
            // Along a curve, only enough to tell it from the others.
            let (gap, mut last) = (if self.style == Style::Curve { 90 } else { 0 }, None);
            for &(x, y) in pixels.iter().dedup().filter(|_| !are_bars) {
                if last.is_none_or(|(a, b): Pixel| {
                    (x - a).abs() + (y - b).abs() >= gap + gap / 9 * pen.number as i32
                }) {
                    pen.mark(area, (x, y))?;
                    last = Some((x, y));
                }
            }
        }
        Ok(())
    }
}

/// The same drawing, with its font embedded.
pub fn pdf(svg: &str) -> Result<Vec<u8>> {
    let tree =
        usvg::Tree::from_str(svg, &usvg::Options { fontdb: FONTS.clone(), ..Default::default() })?;
    svg2pdf::to_pdf(&tree, Default::default(), svg2pdf::PageOptions { dpi: PER_INCH })
        .map_err(|error| anyhow!("{error}"))
}
