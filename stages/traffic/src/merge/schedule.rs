//! When each tab of a merged trace opens. All times here count from the opening of the first tab.

use pipe_data::Traces;

/// The least share of each later load that no other tab may overlap. This is TMWF's value.
const MIN_CLEAN_SHARE: f64 = 0.1;

/// The times of one page load.
pub struct Load<'a> {
    /// The time of each cell since the first.
    times_ns: &'a [i64],
    /// How long after the opening of its tab the first cell is sent. Only a defense makes it wait.
    pub delay_ns: i64,
}

impl<'a> Load<'a> {
    pub fn of(traces: &'a Traces, row: usize) -> Self {
        Self { times_ns: traces.observed(row).0, delay_ns: traces.delay_ns(row) }
    }

    /// The time of a cell, if the load's tab opens at `opening_ns`.
    fn time_ns(&self, cell: usize, opening_ns: i64) -> i64 {
        opening_ns + self.delay_ns + self.times_ns[cell]
    }

    /// The time of the last cell, if the load's tab opens at `opening_ns`.
    fn end_ns(&self, opening_ns: i64) -> i64 {
        self.time_ns(self.times_ns.len() - 1, opening_ns)
    }

    /// The number of cells that come before the last share `overlap` of them.
    fn cells_before(&self, overlap: f64) -> usize {
        (self.times_ns.len() as f64 * (1.0 - overlap)) as usize
    }
}

/// The rule by which the tabs of one merged trace open, with its random values drawn.
pub enum Schedule {
    /// The next tab overlaps this share of a load's time, or with `compound` of all the time so
    /// far.
    Time { overlap: f64, compound: bool },
    /// The next tab overlaps this share of a load's cells.
    Cells { overlap: f64 },
    /// The nanoseconds from the opening of each tab to that of the next.
    Delays(Vec<i64>),
}

impl Schedule {
    /// The time at which the tab of each of `loads` opens.
    pub fn openings_ns(&self, loads: &[Load]) -> Vec<i64> {
        let mut openings_ns = vec![0];
        for (tab, load) in loads[..loads.len() - 1].iter().enumerate() {
            openings_ns.push(self.next_opening_ns(tab, load, openings_ns[tab]));
        }
        openings_ns
    }

    /// When the tab after `tab` opens, given the `load` in `tab` and when that opened.
    fn next_opening_ns(&self, tab: usize, load: &Load, opening_ns: i64) -> i64 {
        match *self {
            Self::Time { overlap, compound } => {
                let origin_ns = if compound { 0 } else { opening_ns };
                let span_ns = load.end_ns(opening_ns) - origin_ns;
                origin_ns + (span_ns as f64 * (1.0 - overlap)).round() as i64
            }
            Self::Cells { overlap } => {
                let cell = load.cells_before(overlap).min(load.times_ns.len() - 1);
                load.time_ns(cell, opening_ns)
            }
            Self::Delays(ref delays_ns) => opening_ns + delays_ns[tab],
        }
    }

    /// Whether each load after the first has a long enough *clean* stretch. That runs from the
    /// load's first cell after the end of the load before, to where a further tab would open.
    pub fn accepts(&self, loads: &[Load]) -> bool {
        let openings_ns = self.openings_ns(loads);
        (1..loads.len()).all(|tab| {
            let (load, opening_ns) = (&loads[tab], openings_ns[tab]);
            let previous_end_ns = loads[tab - 1].end_ns(openings_ns[tab - 1]);
            let start_ns = load.time_ns(0, opening_ns);
            let overlapped =
                load.times_ns.partition_point(|time| start_ns + time < previous_end_ns);
            let cells = load.times_ns.len();
            let (clean, whole) = match *self {
                Self::Delays(_) => return true,
                _ if overlapped == cells => return false,
                Self::Time { .. } => {
                    let clean_start_ns = load.time_ns(overlapped, opening_ns);
                    let clean_end_ns = self.next_opening_ns(tab, load, opening_ns);
                    (clean_end_ns - clean_start_ns, load.end_ns(opening_ns) - start_ns)
                }
                Self::Cells { overlap } => {
                    (load.cells_before(overlap) as i64 - overlapped as i64, cells as i64)
                }
            };
            clean > 0 && clean as f64 / whole as f64 >= MIN_CLEAN_SHARE
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: Load = Load { times_ns: &[0, 100, 200, 300, 400], delay_ns: 0 };
    const B: Load = Load { times_ns: &[0, 50, 150, 300, 600, 1000], delay_ns: 0 };

    fn by_time(overlap: f64) -> Schedule {
        Schedule::Time { overlap, compound: true }
    }

    #[test]
    fn a_load_that_the_one_before_would_hide_is_rejected() {
        assert_eq!(by_time(0.25).openings_ns(&[A, B]), [0, 300]);
        assert!(by_time(0.25).accepts(&[A, B]));
        assert!(!by_time(0.5).accepts(&[B, A]));
        // A opens at 750 and outlasts B, but a third tab would open before B has ended.
        assert!(!by_time(0.25).accepts(&[B, A]));
        assert!(Schedule::Delays(vec![1]).accepts(&[B, A]));
    }

    #[test]
    fn overlaps_grow_from_the_third_tab_on_only_if_they_compound() {
        assert_eq!(by_time(0.25).openings_ns(&[A, B, A]), [0, 300, 975]);
        let even = Schedule::Time { overlap: 0.25, compound: false };
        assert_eq!(even.openings_ns(&[A, B, A]), [0, 300, 1050]);
    }

    #[test]
    fn by_cells_the_next_tab_opens_at_a_cell_of_the_load_before() {
        let schedule = Schedule::Cells { overlap: 0.25 };
        assert_eq!(schedule.openings_ns(&[A, B, A]), [0, 300, 900]);
        assert!(schedule.accepts(&[A, B]) && !schedule.accepts(&[B, A]));
    }

    #[test]
    fn a_load_that_a_defense_held_back_ends_later() {
        let held_back = Load { delay_ns: 400, ..A };
        assert_eq!(by_time(0.25).openings_ns(&[held_back, B]), [0, 600]);
    }
}
