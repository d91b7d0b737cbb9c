//! The font and the widths with which figures are drawn to match a paper.
//!
//! Figures are laid out in pixels, and their text always has the same size in those. The size that
//! it must have in print decides how many pixels make an inch.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use plotters::style::text_anchor::{HPos, Pos, VPos};
use plotters::style::{FontDesc, IntoFont, TextStyle};
use svg2pdf::usvg::{self, fontdb::Database};
use ttf_parser::Face;

use crate::style::{BuiltInFont, Style};

/// The size of text as `plotters` takes it.
const PLOTTERS_FONT_SIZE: f64 = 26.0;

/// The em of that text in pixels. `plotters` divides by this constant when it writes an SVG.
const EM_PIXELS: f64 = PLOTTERS_FONT_SIZE / 1.24;

const POINTS_PER_INCH: f64 = 72.0;

/// No label has room for more characters, and measuring a long one again and again is slow.
const MAX_CHARACTERS: usize = 200;

const SERIF: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/serif.otf"));

/// A PDF embeds its font. A browser that lacks the font shows an SVG in one of these, which are
/// about as wide.
const SERIF_FALLBACKS: &str = "Times New Roman, Liberation Serif, Times, serif";
const SANS_FALLBACKS: &str = "Verdana, sans-serif";

/// All that the figures of one report are drawn with.
pub struct Paper {
    font_data: Vec<u8>,
    /// The font's family and its fallbacks, as an SVG lists them.
    families: String,
    /// The font for the PDF converter, with DejaVu Sans for the characters that it lacks.
    database: Arc<Database>,
    pixels_per_inch: f64,
    /// The width of a column of the paper, in pixels.
    pub column_width: i32,
    /// The width of all its columns together.
    pub page_width: i32,
}

impl Paper {
    /// Prepares the font of `style`, or the one in `font_file` if the user gave one.
    pub fn new(style: &Style, font_file: Option<Vec<u8>>) -> Result<Self> {
        let (built_in, fallbacks) = match style.font {
            BuiltInFont::Serif => (SERIF, SERIF_FALLBACKS),
            BuiltInFont::Sans => (dejavu::sans::regular(), SANS_FALLBACKS),
        };
        let font_data = font_file.unwrap_or_else(|| built_in.to_vec());
        let mut database = Database::new();
        database.load_font_data(font_data.clone());
        let family = database.faces().next().and_then(|face| face.families.first().cloned());
        let (family, _language) = family
            .filter(|_| Face::parse(&font_data, 0).is_ok())
            .context("it is not a TrueType or OpenType font")?;
        database.load_font_source(usvg::fontdb::Source::Binary(Arc::new(dejavu::sans::regular())));

        // The name comes from the user's file, and goes into an attribute.
        let family = family.replace(['\'', '"', '<', '>', '&', '\\'], "");
        let pixels_per_inch = POINTS_PER_INCH * EM_PIXELS / style.font_size_pt;
        let pixels = |inches: f64| (inches * pixels_per_inch).round() as i32;
        Ok(Self {
            font_data,
            families: format!("'{family}', {fallbacks}"),
            database: database.into(),
            pixels_per_inch,
            column_width: pixels(style.column_width_in),
            page_width: pixels(style.page_width_in),
        })
    }

    /// Returns the font if it is the built-in serif one, whose licence lets a page embed it.
    pub fn built_in_serif(&self) -> Option<&'static [u8]> {
        (self.font_data == SERIF).then_some(SERIF)
    }

    /// Converts a length in print to pixels.
    pub fn pixels(&self, inches: f64) -> i32 {
        (inches * self.pixels_per_inch).round() as i32
    }

    pub fn font(&self) -> FontDesc<'_> {
        (self.families.as_str(), PLOTTERS_FONT_SIZE).into_font()
    }

    /// The font for text that starts at its position, and is centred on it vertically.
    pub fn left_aligned(&self) -> TextStyle<'_> {
        TextStyle::from(self.font()).pos(Pos::new(HPos::Left, VPos::Center))
    }

    /// Returns the width of `text` in pixels. A character that the font lacks counts as an em.
    pub fn text_width(&self, text: &str) -> i32 {
        let face = Face::parse(&self.font_data, 0).expect("the font has been parsed before");
        let em = face.units_per_em();
        let advance = |c| face.glyph_index(c).and_then(|glyph| face.glyph_hor_advance(glyph));
        let units: f64 = text.chars().map(|c| f64::from(advance(c).unwrap_or(em))).sum();
        (EM_PIXELS * units / f64::from(em)).ceil() as i32
    }

    /// Shortens `text` with an ellipsis until it is at most `max_width` pixels wide. Characters
    /// that XML cannot hold become spaces.
    pub fn fit_text(&self, text: &str, max_width: i32) -> String {
        let is_unwritable = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
        let characters = text.chars().take(MAX_CHARACTERS);
        let mut fitted: String =
            characters.map(|c| if is_unwritable(c) { ' ' } else { c }).collect();
        if self.text_width(&fitted) > max_width {
            let room = max_width - self.text_width("…");
            while !fitted.is_empty() && self.text_width(&fitted) > room {
                fitted.pop();
            }
            fitted.push('…');
        }
        fitted
    }

    /// Converts a figure's SVG to a PDF of its size in print, with the font embedded.
    pub fn svg_to_pdf(&self, svg: &str) -> Result<Vec<u8>> {
        let options = usvg::Options { fontdb: self.database.clone(), ..Default::default() };
        let tree = usvg::Tree::from_str(svg, &options)?;
        let page = svg2pdf::PageOptions { dpi: self.pixels_per_inch as f32 };
        svg2pdf::to_pdf(&tree, Default::default(), page).map_err(|error| anyhow!("{error}"))
    }
}
