//! What a set of traces is like.

use itertools::Itertools;
use pipe_data::NANOS_PER_SECOND;
use pipe_data::{Survey, Traces};
use rayon::prelude::*;

use crate::select::outliers;

/// A page that gave fewer cells did not load. The public sets' authors draw the line here too.
const FEWEST_CELLS: usize = 50;

/// Describes them.
pub fn survey(traces: &Traces) -> Survey {
    let (mut survey, rows) = (Survey::of(&traces.samples), 0..traces.samples.len());
    let (sites, unmonitored) = traces.samples.by_site();
    let count = |holds: &dyn Fn(usize) -> bool| rows.clone().filter(|&row| holds(row)).count();
    let is_timed = !traces.facts(0).untimed;
    survey.fact("sites", sites.len());
    survey.fact("unmonitored", unmonitored.len());
    survey.fact("times", is_timed);
    survey.fact("published split", count(&|row| traces.facts(row).part.is_some()) > 0);
    survey.fact("subpages", count(&|row| traces.facts(row).page.is_some()) > 0);
    survey.fact("cut short", count(&|row| traces.facts(row).cut));
    let distinct = traces.samples.iter().map(|sample| sample.content()).unique().count();
    survey.fact("duplicates", rows.len() - distinct);
    survey.fact("under 50 cells", count(&|row| traces.length(row) < FEWEST_CELLS));
    let odd =
        sites.values().collect_vec().into_par_iter().map(|visits| outliers(traces, visits).len());
    survey.fact("outliers", odd.sum::<usize>());
    survey.spread("visits to a site", sites.values().map(|visits| visits.len() as f64));
    survey.spread("cells of a trace", rows.clone().map(|row| traces.length(row) as f64));
    let ends = rows.filter_map(|row| traces.observed(row).0.last());
    let seconds = ends.map(|&end| end as f64 / NANOS_PER_SECOND as f64);
    survey.spread("seconds of a trace", seconds);
    survey
}
