//! What a set of traces is like, for `pipe inspect`.

use indexmap::IndexMap;
use itertools::Itertools;
use pipe_data::{NANOS_PER_SECOND, Name, Samples, Survey, Traces, first_few};
use rayon::prelude::*;

use crate::select::outliers;

/// A page that gave fewer cells did not load. The public sets' authors draw the line here too.
const FEWEST_CELLS: usize = 50;

/// The number of sites whose names are shown.
const NAMED_SITES: usize = 10;

/// Describes the classes, lengths and oddities of `traces`.
pub fn survey(traces: &Traces) -> Survey {
    let mut survey = Survey::of(&traces.samples);
    let rows = 0..traces.samples.len();
    let count_where =
        |holds: &dyn Fn(usize) -> bool| rows.clone().filter(|&row| holds(row)).count();

    let outgoing: usize = rows.clone().into_par_iter().map(|row| traces.outgoing(row)).sum();
    let cells: usize = rows.clone().map(|row| traces.length(row)).sum();
    survey.fact("outgoing cells", outgoing);
    survey.fact("incoming cells", cells - outgoing);

    let (visits_by_site, unmonitored) = rows_by_label(&traces.samples);
    survey.fact("sites", visits_by_site.len());
    if !visits_by_site.is_empty() {
        let names = visits_by_site.keys().map(|site| site.to_string()).collect_vec();
        survey.fact("site names", first_few(&names, NAMED_SITES, ", "));
    }
    survey.fact("unmonitored", unmonitored.len());
    survey.fact("times", !traces.facts(0).untimed);
    survey.fact("published split", count_where(&|row| traces.facts(row).part.is_some()) > 0);
    survey.fact("subpages", count_where(&|row| traces.facts(row).page.is_some()) > 0);
    survey.fact("cut short", count_where(&|row| traces.facts(row).cut));
    let distinct = traces.samples.iter().map(|sample| sample.content()).unique().count();
    survey.fact("duplicates", rows.len() - distinct);
    survey.fact("under 50 cells", count_where(&|row| traces.length(row) < FEWEST_CELLS));
    let visits = visits_by_site.values().collect_vec();
    if traces.samples.has_label_sets() {
        let label_counts = rows.clone().map(|row| traces.samples.label_set(row).len() as f64);
        survey.spread("labels of a trace", label_counts);
    } else {
        let outlier_counts = visits.par_iter().map(|visits| outliers(traces, visits).len());
        survey.fact("outliers", outlier_counts.sum::<usize>());
    }

    survey.spread("visits to a site", visits.iter().map(|visits| visits.len() as f64));
    survey.spread("cells of a trace", rows.clone().map(|row| traces.length(row) as f64));
    let last_times_ns = rows.filter_map(|row| traces.observed(row).0.last());
    let seconds = last_times_ns.map(|&time_ns| time_ns as f64 / NANOS_PER_SECOND as f64);
    survey.spread("seconds of a trace", seconds);
    survey
}

/// The rows that have each monitored site among their labels, and then those that have an
/// unmonitored page.
fn rows_by_label(samples: &Samples) -> (IndexMap<Name, Vec<usize>>, Vec<usize>) {
    let mut sites = IndexMap::<_, Vec<_>>::new();
    let mut unmonitored = Vec::new();
    for row in 0..samples.len() {
        for label in samples.label_set(row) {
            match label {
                Some(site) => sites.entry(site).or_default().push(row),
                None => unmonitored.push(row),
            }
        }
    }
    (sites, unmonitored)
}
