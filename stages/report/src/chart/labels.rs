//! Finding room for a name beside each marker.
//!
//! Names are placed one after another. Each takes the first place around its marker that touches
//! nothing drawn so far, and one that finds none is left out.

use anyhow::Result;
use plotters::prelude::*;

use super::paper::Paper;
use super::pen::{Canvas, Pen, Pixel};

/// The height of a name, and the room on either side of it.
const NAME_HEIGHT: i32 = 18;
const NAME_PADDING: i32 = 2;

/// The directions from a marker in which its name is tried. Straight above or below is the
/// clearest. A frontier falls to the right, so there is also room above it to the right, and below
/// it to the left.
const DIRECTIONS: [Pixel; 8] =
    [(0, -1), (0, 1), (1, -1), (-1, 1), (1, 0), (-1, 0), (1, 1), (-1, -1)];

/// The distance from the middle of a marker to a name that stands beside it.
const NEAR: i32 = 14;

/// The distances at which a name is tried. Beyond [`NEAR`], a line leads to it.
const DISTANCES: [i32; 6] = [NEAR, 28, 42, 58, 76, 96];

/// Without a line that leads to it, a name must be this much nearer to its marker than to any
/// other.
const CLEAR_LEAD: f64 = 8.0;

/// A line is treated as a row of dots that are at most this far apart. The dots are three
/// pixels wide, so no other line can slip between them.
const DOT_SPACING: i32 = 3;

/// A rectangle of pixels, with its edges.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Area {
    pub left: i32,
    pub top: i32,
    pub right: i32,
    pub bottom: i32,
}

/// Where a name goes.
struct Place {
    area: Area,
    /// The ends of a line from the marker to the area, if the two are far apart.
    leader: Option<[Pixel; 2]>,
}

/// What one panel has drawn, and so where names may still go.
pub struct Room {
    bounds: Area,
    /// The middles of the markers.
    markers: Vec<Pixel>,
    /// The markers, the names, and the dots of the lines that lead to names.
    solids: Vec<Area>,
    /// The dots of the lines.
    lines: Vec<Area>,
}

impl Area {
    fn around((x, y): Pixel, radius: i32) -> Self {
        Self { left: x - radius, top: y - radius, right: x + radius, bottom: y + radius }
    }

    fn touches(self, other: Self) -> bool {
        self.left <= other.right
            && other.left <= self.right
            && self.top <= other.bottom
            && other.top <= self.bottom
    }

    /// The distance from the middle of the area to a pixel.
    fn distance_to(self, (x, y): Pixel) -> f64 {
        let (across, down) =
            (self.left.midpoint(self.right) - x, self.top.midpoint(self.bottom) - y);
        f64::from(across).hypot(f64::from(down))
    }

    fn holds(self, other: Self) -> bool {
        self.left <= other.left
            && other.right <= self.right
            && self.top <= other.top
            && other.bottom <= self.bottom
    }
}

impl Room {
    pub fn new(bounds: Area) -> Self {
        Self { bounds, markers: Vec::new(), solids: Vec::new(), lines: Vec::new() }
    }

    pub fn add_marker(&mut self, middle: Pixel, radius: i32) {
        self.markers.push(middle);
        self.solids.push(Area::around(middle, radius));
    }

    pub fn add_line(&mut self, from: Pixel, to: Pixel) {
        self.lines.extend(dots(from, to));
    }

    /// Writes `name` beside the `marker`, in the colour of `pen`. Returns whether there was room.
    pub fn draw_name(
        &mut self,
        name: &str,
        marker: Pixel,
        pen: Pen,
        canvas: &Canvas,
        paper: &Paper,
    ) -> Result<bool> {
        if name.is_empty() {
            return Ok(true);
        }
        let name = paper.fit_text(name, self.bounds.right - self.bounds.left);
        let width = paper.text_width(&name) + 2 * NAME_PADDING;
        let Some(Place { area, leader }) = self.take(marker, width, NAME_HEIGHT) else {
            return Ok(false);
        };
        let colour = pen.style().color;
        if let Some(leader) = leader {
            canvas.draw(&PathElement::new(leader, colour.mix(0.8).stroke_width(1)))?;
        }
        let position = (area.left + NAME_PADDING, area.top.midpoint(area.bottom));
        canvas.draw_text(&name, &paper.left_aligned().color(&colour), position)?;
        Ok(true)
    }

    /// Takes a place of this `width` and `height` near the marker at `(x, y)`, if there is one.
    fn take(&mut self, (x, y): Pixel, width: i32, height: i32) -> Option<Place> {
        for distance in DISTANCES {
            for (across, down) in DIRECTIONS {
                // On a diagonal, a corner faces the marker, and is as far from it as an edge is.
                let point_at = |distance: i32| {
                    let gap = if across != 0 && down != 0 { distance * 3 / 4 } else { distance };
                    (x + across * gap, y + down * gap)
                };
                let nearest = point_at(distance);
                let left = nearest.0 - width * (1 - across) / 2;
                let top = nearest.1 - height * (1 - down) / 2;
                let area = Area { left, top, right: left + width, bottom: top + height };
                let leader = (distance > NEAR).then(|| [point_at(NEAR), nearest]);
                if self.is_free(area, leader)
                    && (leader.is_some() || self.is_clearly_of(area, (x, y)))
                {
                    self.solids.push(area);
                    self.solids.extend(leader.into_iter().flat_map(|[from, to]| dots(from, to)));
                    return Some(Place { area, leader });
                }
            }
        }
        None
    }

    /// Whether nobody could take a name in `area` for that of another marker than `marker`.
    fn is_clearly_of(&self, area: Area, marker: Pixel) -> bool {
        let mut others = self.markers.iter().filter(|&&other| other != marker);
        others.all(|&other| area.distance_to(other) >= area.distance_to(marker) + CLEAR_LEAD)
    }

    /// Whether a name touches nothing. Its `leader` may cross the chart's lines. But a marker or
    /// name in its way would seem to be the one that it leads from, and two leaders that cross
    /// would seem to swap their names.
    fn is_free(&self, area: Area, leader: Option<[Pixel; 2]>) -> bool {
        let touches = |others: &[Area], area: Area| others.iter().any(|other| other.touches(area));
        let mut leader_dots = leader.into_iter().flat_map(|[from, to]| dots(from, to));
        self.bounds.holds(area)
            && !touches(&self.solids, area)
            && !touches(&self.lines, area)
            && !leader_dots.any(|dot| touches(&self.solids, dot))
    }
}

/// A line as a row of dots, with one at each end.
fn dots((from_x, from_y): Pixel, (to_x, to_y): Pixel) -> impl Iterator<Item = Area> {
    let (across, down) = (to_x - from_x, to_y - from_y);
    let steps = across.abs().max(down.abs()) / DOT_SPACING + 1;
    let dot = move |step| (from_x + across * step / steps, from_y + down * step / steps);
    (0..=steps).map(move |step| Area::around(dot(step), 1))
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn a_name_does_not_stand_over_the_next_marker() {
        let mut room = Room::new(Area { left: 0, top: 0, right: 300, bottom: 120 });
        room.add_marker((100, 60), 7);
        room.add_marker((125, 60), 7);
        room.add_line((100, 40), (100, 80));
        let place = room.take((100, 60), 30, 16).unwrap();
        assert!(place.leader.is_none() && place.area.right < 100, "{:?}", place.area);
    }

    #[test]
    fn two_leaders_never_cross() {
        let mut leader_count = 0;
        for (across, down) in (0..60).step_by(4).cartesian_product((16..60).step_by(4)) {
            let mut room = Room::new(Area { left: 0, top: 0, right: 400, bottom: 400 });
            let markers = [(200, 200), (200 + across, 200 + down)];
            markers.iter().for_each(|&marker| room.add_marker(marker, 7));
            let places = markers.iter().cycle().take(20).filter_map(|&at| room.take(at, 10, 10));
            let leaders = places.filter_map(|place| place.leader).collect_vec();
            leader_count += leaders.len();
            // Two segments cross if each has the other's ends on its two sides.
            let side = |[from, to]: [Pixel; 2], (x, y): Pixel| {
                ((to.0 - from.0) * (y - from.1) - (to.1 - from.1) * (x - from.0)).signum()
            };
            let separates = |line, [from, to]: [Pixel; 2]| side(line, from) * side(line, to) < 0;
            for (a, b) in leaders.into_iter().tuple_combinations() {
                assert!(!(separates(a, b) && separates(b, a)), "{a:?} crosses {b:?}");
            }
        }
        assert!(leader_count > 20, "{leader_count}");
    }

    #[test]
    fn names_around_one_marker_never_touch_and_stay_in_the_panel() {
        let bounds = Area { left: 0, top: 0, right: 300, bottom: 120 };
        // Wide names fit above, below and to the right, and then block every line to a further one.
        for (width, least) in [(30, 3), (10, 5)] {
            let mut room = Room::new(bounds);
            room.add_marker((40, 60), 8);
            let places = std::iter::from_fn(|| room.take((40, 60), width, 16)).collect_vec();
            assert!(places.len() >= least && places[0].leader.is_none());
            assert!(places.iter().all(|place| bounds.holds(place.area)));
            let areas = places.iter().map(|place| place.area).chain([Area::around((40, 60), 8)]);
            assert!(
                areas.collect_vec().into_iter().tuple_combinations().all(|(a, b)| !a.touches(b))
            );
        }
    }
}
