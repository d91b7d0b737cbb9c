//! One page load, as an observer next to the client sees it.

use arrow_array::types::Float32Type;
use arrow_array::{BooleanArray, Int8Array, Int64Array, StringArray, UInt32Array};
use arrow_buffer::BooleanBufferBuilder;

use crate::table_writer::Column;
use crate::{Cell, Class, Direction, Lineage, Name, Part, Sample, SampleLayout};

/// One page load.
#[derive(Clone, Debug, PartialEq)]
pub struct Trace {
    /// The trace's id and class.
    pub sample: Sample,
    /// The cells in order of time. There is at least one.
    pub cells: Vec<Cell>,
    /// What else is known of the trace.
    pub facts: Facts,
}

/// What is known of a trace beside its cells. The default is a whole, timed trace as it was loaded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    /// Whether the data has no times, so that every cell has the time 0.
    pub untimed: bool,
    /// Whether the load may have gone on beyond the trace's last cell.
    pub cut: bool,
    /// Var-CNN's metadata of the whole load, if that was stored beside a cut trace. No defense
    /// keeps it.
    pub totals: Option<[f32; 7]>,
    /// How long a defense held the first cell back. This counts towards overhead, and no attack
    /// sees it.
    pub delay_ns: i64,
    /// The subpage that was visited. All visits to one subpage must be on one side of a split.
    pub page: Option<Name>,
    /// The trace's side in a published split.
    pub part: Option<Part>,
    /// The loaded traces that this one was made from.
    pub lineage: Lineage,
}

impl Trace {
    /// Shifts the times so that the first cell has the time 0, since an attacker's clock starts
    /// there. A user waits from the start of the load, so the shift is added to the trace's delay.
    pub fn start_clock_at_first_cell(&mut self) {
        let start_ns = Cell::shift_to_zero(&mut self.cells);
        self.facts.delay_ns = self.facts.delay_ns.saturating_add(start_ns);
    }
}

impl Sample {
    /// Gives a trace its id, when it is first loaded or simulated.
    pub fn of_trace(name: &str, class: Class, cells: &[Cell]) -> Self {
        let time_and_direction =
            |cell: &Cell| cell.time_ns << 1 | i64::from(cell.direction == Direction::Out);
        let mut words: Vec<_> =
            cells.iter().map(|cell| time_and_direction(cell).to_le_bytes()).collect();
        if has_sizes(cells) {
            // Sizes are negated, so that none can be taken for a further cell.
            words.extend(cells.iter().map(|cell| (-i64::from(cell.size)).to_le_bytes()));
        }
        Self::new(name, class, words.as_flattened())
    }
}

fn has_sizes(cells: &[Cell]) -> bool {
    cells.iter().any(|cell| cell.size != 1)
}

/// The columns in which `traces` are stored.
pub(crate) fn columns(traces: &[Trace], layout: SampleLayout) -> Vec<Column> {
    let mut columns = Sample::columns(traces.iter().map(|trace| &trace.sample));
    columns.extend(cell_columns(traces));

    let facts = || traces.iter().map(|trace| &trace.facts);
    let cuts = BooleanArray::from(Vec::from_iter(facts().map(|facts| facts.cut)));
    let totals = facts().map(|facts| facts.totals.as_slice().as_flattened());
    let pages = StringArray::from_iter(facts().map(|facts| facts.page.as_deref()));
    let parts = StringArray::from_iter(facts().map(|facts| facts.part.map(Part::name)));
    let delays = Int64Array::from_iter_values(facts().map(|facts| facts.delay_ns));
    columns.extend([
        Column::required("cut", cuts),
        Column::slices::<Float32Type>("totals", totals),
        Column::nullable("page", pages),
        Column::nullable("part", parts),
        Column::required("delay_ns", delays),
    ]);

    let lineages = traces.iter().map(|trace| (&trace.sample, &trace.facts.lineage));
    columns.extend(layout.lineage_columns(lineages));
    columns
}

/// The four columns that have a list of cells in each row. A trace without times, or without
/// sizes, has an empty list of those.
fn cell_columns(traces: &[Trace]) -> [Column; 4] {
    let lengths = || traces.iter().map(|trace| trace.cells.len());
    let total = lengths().sum();
    let mut times = Vec::with_capacity(total);
    let mut signs = Vec::with_capacity(total);
    let mut dummies = BooleanBufferBuilder::new(total);
    let mut sizes = Vec::new();
    let (mut time_counts, mut size_counts) = (Vec::new(), Vec::new());
    for Trace { cells, facts, .. } in traces {
        let timed_cells = if facts.untimed { &[] } else { &cells[..] };
        times.extend(timed_cells.iter().map(|cell| cell.time_ns));
        time_counts.push(timed_cells.len());

        let sized_cells = if has_sizes(cells) { &cells[..] } else { &[] };
        sizes.extend(sized_cells.iter().map(|cell| cell.size));
        size_counts.push(sized_cells.len());

        signs.extend(cells.iter().map(|cell| cell.direction as i8));
        // The marks are packed 64 at a time, with the first cell in the lowest bit.
        for chunk in cells.chunks(64) {
            let bits = chunk.iter().rev().fold(0, |bits, cell| bits << 1 | u64::from(cell.dummy));
            dummies.append_word(bits, chunk.len());
        }
    }
    [
        Column::lists("time_ns", time_counts, Int64Array::from(times)),
        Column::lists("direction", lengths(), Int8Array::from(signs)),
        Column::lists("dummy", lengths(), BooleanArray::new(dummies.finish(), None)),
        Column::lists("size", size_counts, UInt32Array::from(sizes)),
    ]
}
