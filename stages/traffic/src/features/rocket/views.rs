//! The views of a trace: a few channels over its time, its cells or its progress.
//!
//! A cell's *gap* is the time since the cell before it, and 0 for the first. A cell *follows* if
//! its gap is under 0.1 ms and it is not the first. It is *lone* if neither it nor the next cell
//! follows. Most real cells arrive together with others, while a dummy that is sent at a random
//! time is lone. That is why several views tell cells apart by their gaps.

use std::ops::Range;

use pipe_data::NANOS_PER_SECOND;

/// A cell follows the one before it if its gap is less than this.
const FOLLOWING_NS: i64 = 100_000;

/// The gaps at which the second to the last class of gaps start.
const GAP_CLASS_STARTS_NS: [i64; 4] = [10_000, 1_000_000, 10_000_000, 50_000_000];

/// The channels of a view by time: an outgoing and an incoming one for each class of gaps.
const TIME_CHANNELS: &[Scale] = &[Scale::Log; 2 * (GAP_CLASS_STARTS_NS.len() + 1)];

/// A sum of gaps is measured in twentieths of a second.
const GAP_UNITS_PER_NS: f32 = 20.0 / NANOS_PER_SECOND as f32;

/// What an observer sees of one trace.
#[derive(Clone, Copy)]
pub struct Cells<'a> {
    /// Each cell's time. It is empty if the data has no times.
    pub times_ns: &'a [i64],
    /// 1 for each outgoing cell, and -1 for each incoming one.
    pub signs: &'a [i8],
}

/// One cell, with its gap.
#[derive(Clone, Copy)]
struct TimedCell {
    time_ns: i64,
    gap_ns: i64,
    is_outgoing: bool,
    follows: bool,
}

impl Cells<'_> {
    fn timed(&self) -> impl Iterator<Item = TimedCell> + Clone {
        (0..self.times_ns.len()).map(|index| {
            let time_ns = self.times_ns[index];
            let gap_ns = time_ns - self.times_ns[index.saturating_sub(1)];
            let follows = index > 0 && gap_ns < FOLLOWING_NS;
            TimedCell { time_ns, gap_ns, is_outgoing: self.signs[index] > 0, follows }
        })
    }

    /// A little more than the last cell's time, so that this cell falls in the last slot.
    fn duration_ns(&self) -> f64 {
        self.times_ns[self.times_ns.len() - 1] as f64 + 1000.0
    }
}

/// How a channel's sums become the values that the kernels read.
#[derive(Clone, Copy)]
pub enum Scale {
    /// The value is the sum.
    Linear,
    /// The value is the square root of the sum, up to the greatest value that a view can hold,
    /// which stands for 433 or more.
    Root,
    /// The value is ln(1 + the sum).
    Log,
}

/// One way to see a trace as channels of a fixed length.
pub struct View {
    /// The start of the names of the view's features. It also seeds the view's kernels.
    pub name: &'static str,
    pub channels: &'static [Scale],
    /// Where each segment starts, and then where the last one ends.
    borders: &'static [usize],
    add_cells: fn(Cells, &mut Sums),
}

impl View {
    /// The number of positions in each channel.
    pub fn length(&self) -> usize {
        self.borders[self.borders.len() - 1]
    }

    /// The positions of each segment. Every kernel gives one feature for each.
    pub fn segments(&self) -> impl ExactSizeIterator<Item = Range<usize>> + Clone + use<> {
        self.borders.windows(2).map(|ends| ends[0]..ends[1])
    }

    /// Replaces `values` with the sums of one trace, one whole channel after the other. Returns
    /// the position from which on all of them are zero.
    pub fn sum(&self, cells: Cells, values: &mut Vec<f32>) -> usize {
        let length = self.length();
        values.clear();
        values.resize(self.channels.len() * length, 0.0);
        let mut sums = Sums { values, length, occupied: 0 };
        (self.add_cells)(cells, &mut sums);
        sums.occupied
    }
}

/// The views of a trace that has times. Those that drop late cells need no rule for long traces,
/// since `coarse`, `fine` and `progress` always cover the whole trace.
pub const TIMED_VIEWS: &[View] = &[
    View {
        name: "time",
        channels: TIME_CHANNELS,
        borders: &[0, 32, 96, 512],
        add_cells: |cells, sums| by_time(cells, 0.12 * NANOS_PER_SECOND as f64, sums),
    },
    View {
        name: "coarse",
        channels: TIME_CHANNELS,
        borders: &[0, 32, 64, 128, 256],
        add_cells: by_share_of_time,
    },
    View {
        name: "fine",
        channels: TIME_CHANNELS,
        borders: &[0, 256, 512, 1024],
        add_cells: by_share_of_time,
    },
    View {
        name: "cells",
        channels: &[Scale::Linear, Scale::Log],
        borders: CELL_BORDERS,
        add_cells: |cells, sums| by_cell(cells.timed(), CELLS_PER_POSITION, sums),
    },
    View {
        name: "bursts",
        channels: &[Scale::Linear, Scale::Log],
        borders: &[0, 32, 128, 1024],
        add_cells: without_lone_cells,
    },
    View {
        name: "progress",
        channels: &[Scale::Log; 4],
        borders: &[0, 64, 128, 192, 256],
        add_cells: by_progress,
    },
    View {
        name: "volume",
        channels: &[Scale::Root; 2],
        borders: &[0, 8, 20, 40, 72, 128, 256],
        add_cells: by_direction,
    },
];

/// The only view of a trace without times, which is the first channel of the view `cells`.
pub const DIRECTIONS_VIEW: View = View {
    name: "directions",
    channels: &[Scale::Linear],
    borders: CELL_BORDERS,
    add_cells: |cells, sums| {
        for (position, signs) in cells.signs.chunks(CELLS_PER_POSITION).enumerate() {
            sums.add(0, position, signs.iter().filter(|&&sign| sign > 0).count() as f32);
        }
    },
};

const CELL_BORDERS: &[usize] = &[0, 64, 192, 1024];
const CELLS_PER_POSITION: usize = 5;

/// The sums of one view of one trace, while its cells are added.
struct Sums<'a> {
    values: &'a mut [f32],
    length: usize,
    /// One more than the last position that was added to.
    occupied: usize,
}

impl Sums<'_> {
    /// Adds `amount` to one sum. What lies past the view's end is dropped.
    #[inline]
    fn add(&mut self, channel: usize, position: usize, amount: f32) {
        if position < self.length {
            self.values[channel * self.length + position] += amount;
            self.occupied = self.occupied.max(position + 1);
        }
    }
}

/// Counts the cells in each slot of time, by their class of gap and their direction.
fn by_time(cells: Cells, slot_ns: f64, sums: &mut Sums) {
    for cell in cells.timed() {
        let gap_class = GAP_CLASS_STARTS_NS.iter().filter(|&&start| cell.gap_ns >= start).count();
        let slot = (cell.time_ns as f64 / slot_ns) as u32;
        sums.add(2 * gap_class + usize::from(!cell.is_outgoing), slot as usize, 1.0);
    }
}

/// As [`by_time`], in slots that divide the trace's duration evenly.
fn by_share_of_time(cells: Cells, sums: &mut Sums) {
    by_time(cells, cells.duration_ns() / sums.length as f64, sums);
}

/// Counts the outgoing and the incoming cells in each quarter of a second.
///
/// A defense such as RegulaTor sets every gap itself, and leaves only the rate of sending to tell
/// pages apart. Classes of gaps scatter that rate over channels, and a logarithm flattens it.
fn by_direction(cells: Cells, sums: &mut Sums) {
    const SLOT_NS: i64 = NANOS_PER_SECOND / 4;
    for cell in cells.timed() {
        sums.add(usize::from(!cell.is_outgoing), (cell.time_ns / SLOT_NS) as usize, 1.0);
    }
}

/// For each `step` cells in turn, counts the outgoing ones and sums the gaps.
fn by_cell(cells: impl Iterator<Item = TimedCell>, step: usize, sums: &mut Sums) {
    let mut previous_ns = 0;
    for (index, cell) in cells.take(step * sums.length).enumerate() {
        sums.add(0, index / step, f32::from(cell.is_outgoing));
        sums.add(1, index / step, (cell.time_ns - previous_ns) as f32 * GAP_UNITS_PER_NS);
        previous_ns = cell.time_ns;
    }
}

/// As [`by_cell`], for each four of the cells that are not lone. Gaps lie between those cells.
fn without_lone_cells(cells: Cells, sums: &mut Sums) {
    let next_follows = cells.timed().skip(1).map(|next| next.follows).chain([false]);
    let kept = cells.timed().zip(next_follows).filter(|(cell, next)| cell.follows || *next);
    by_cell(kept.map(|(cell, _)| cell), 4, sums);
}

/// Divides a trace into equal shares of its *progress*, which a cell that follows advances 1,001
/// times as far as any other. Lone dummies therefore hardly move the real cells.
///
/// The channels are the outgoing cells that do not follow, those that do, the incoming cells that
/// do not follow, and the sum of the gaps.
fn by_progress(cells: Cells, sums: &mut Sums) {
    let advance = |cell: TimedCell| if cell.follows { 1001 } else { 1 };
    let total: i64 = cells.timed().map(advance).sum();
    let mut progress = 0;
    for cell in cells.timed() {
        progress += advance(cell);
        let position = (progress as f64 / total as f64 * sums.length as f64) as u32;
        let position = (position as usize).min(sums.length - 1);
        if cell.is_outgoing {
            sums.add(usize::from(cell.follows), position, 1.0);
        } else if !cell.follows {
            sums.add(2, position, 1.0);
        }
        sums.add(3, position, cell.gap_ns as f32 * GAP_UNITS_PER_NS);
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::notation::observed;

    /// The second and the fifth cell follow, so only the third and the last are lone.
    const TRACE: &str = "0+ 0+ 130- 135- 135+ 1000-";

    /// The sums that are not zero, each as `CHANNEL@POSITION=SUM`.
    fn sums(view: &View) -> String {
        let (times_ns, signs) = observed(TRACE);
        let mut sums = Vec::new();
        view.sum(Cells { times_ns: &times_ns, signs: &signs }, &mut sums);
        let nonzero = sums.iter().enumerate().filter(|&(_, &sum)| sum != 0.0);
        let length = view.length();
        nonzero.map(|(at, sum)| format!("{}@{}={sum:.1}", at / length, at % length)).join(" ")
    }

    #[test]
    fn each_view_holds_what_its_description_says() {
        let expected = [
            "0@0=2.0 0@1=1.0 5@1=1.0 9@1=1.0 9@8=1.0",
            "0@0=2.0 0@34=1.0 5@34=1.0 9@33=1.0 9@255=1.0",
            "0@0=2.0 0@138=1.0 5@138=1.0 9@133=1.0 9@1023=1.0",
            "0@0=3.0 1@0=2.7 1@1=17.3",
            "0@0=3.0 1@0=2.7",
            "0@0=1.0 1@127=1.0 1@255=1.0 2@128=2.0 2@255=1.0 3@128=2.7 3@255=17.3",
            "0@0=3.0 1@0=2.0 1@4=1.0",
        ];
        assert_eq!(TIMED_VIEWS.iter().map(sums).collect_vec(), expected);
        assert_eq!(sums(&DIRECTIONS_VIEW), "0@0=3.0");
    }
}
