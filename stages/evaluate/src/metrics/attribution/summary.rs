//! Sums up the exposures of all users as metrics and tables.
//!
//! - An *exposure* is how an attack's answers came out for one user: see [`UserCounts`].
//! - A *category* is a habit by which users were drawn for study, such as how much they search.
//! - A *band* is a range of that habit, with a name such as "20 to 50" or "500 or more".
//! - `p_naive` is the chance that any tested query is the user's, and `p_class` the chance that one
//!   which the attack attributes to the user is. The names are Peddinti and Saxena's.
//!
//! Every interval here is over users rather than queries, since one user's queries are much alike.

use indexmap::IndexMap;
use itertools::Itertools;
use pipe_data::{Cohort, Metric, Metrics, Share, Subject, Uncertainty};
use serde_json::{Value, json};

use super::exposure::{Exposure, UserCounts, UserRate};
use crate::metrics::tallies::Ratio;

/// The columns in which a table has [`UserCounts`]: true positives, all positives, false positives
/// and all negatives. The negatives are other users' queries and decoys.
const COUNT_COLUMNS: [&str; 4] = ["found", "queries", "mistaken", "other_queries"];

/// The users who were drawn for one band of one category, such as those who search little. Users
/// who were not drawn by a habit are in one band, which has no category and no name.
struct Band<'a> {
    category: &'a Option<String>,
    name: &'a Option<String>,
    users: Vec<&'a Exposure>,
}

/// Puts the rates over `users` before any other `metrics`, and adds the tables `users` and `bands`.
pub fn add(users: &[Exposure], metrics: &mut Metrics) {
    let bands = group_into_bands(users);
    let tpr = |user: &Exposure| user.counts.rate(UserRate::Tpr);
    let users = users.iter().sorted_by(|a, b| tpr(b).total_cmp(&tpr(a))).collect_vec();

    let mean_metric = |name, label, rate| {
        let metric = Metric::new(name, label, mean(&users, rate));
        metric.with_uncertainty(uncertainty_of_mean(&users, rate)).headline()
    };
    let pooled_metric = |name, label, rate| {
        let Ratio { hits, total } = UserCounts::pooled(&users).ratio(rate);
        Metric::rate(name, label, hits, total).with_uncertainty(uncertainty_of_pool(&users, rate))
    };
    let rates = [
        mean_metric("mean_tpr", "Mean TPR", UserRate::Tpr),
        mean_metric("mean_fpr", "Mean FPR", UserRate::Fpr),
        mean_metric("p_naive", "p_naive", UserRate::PNaive),
        mean_metric("p_class", "p_class", UserRate::PClass),
        mean_metric("mean_f1", "Mean F1", UserRate::F1),
        pooled_metric("pooled_tpr", "Pooled TPR", UserRate::Tpr),
        pooled_metric("pooled_fpr", "Pooled FPR", UserRate::Fpr),
        band_tpr(&bands),
        Metric::count("users", "Users", users.len()),
    ];
    metrics.metrics.splice(..0, rates);
    add_user_table(&users, metrics);
    add_band_table(&bands, metrics);
}

/// The bands by category, and within a category from the lowest up.
fn group_into_bands(users: &[Exposure]) -> Vec<Band<'_>> {
    let mut users_by_band = IndexMap::<_, Vec<_>>::new();
    for user in users {
        let Cohort { category, band, .. } = &user.subject.cohort;
        users_by_band.entry((category, band)).or_default().push(user);
    }
    let bands =
        users_by_band.into_iter().map(|((category, name), users)| Band { category, name, users });
    let order = |a: &Band, b: &Band| {
        a.category.cmp(b.category).then(a.lower_end().total_cmp(&b.lower_end()))
    };
    bands.sorted_by(order).collect()
}

impl Band<'_> {
    /// The first word of the band's name as a number, such as 20 for "20 to 50", or else 0.
    fn lower_end(&self) -> f64 {
        let first_word = self.name.as_ref().and_then(|name| name.split(' ').next());
        first_word.and_then(|word| word.parse().ok()).unwrap_or(0.0)
    }
}

/// The value of `rate` for each of the `users` for whom it is defined.
fn defined_values(users: &[&Exposure], rate: UserRate) -> Vec<f64> {
    users.iter().map(|user| user.counts.rate(rate)).filter(|value| value.is_finite()).collect()
}

fn mean(users: &[&Exposure], rate: UserRate) -> f64 {
    let values = defined_values(users, rate);
    values.iter().sum::<f64>() / values.len() as f64
}

/// The uncertainty of a rate's mean over users.
fn uncertainty_of_mean(users: &[&Exposure], rate: UserRate) -> Uncertainty {
    let shares = defined_values(users, rate).into_iter().map(equally_weighted);
    // The interval is never narrower than if all the queries were independent.
    let query_count = UserCounts::pooled(users).ratio(rate).total;
    Uncertainty::over_groups(shares, query_count)
}

/// One user's `value` as a share of weight 1, so that pooling such shares takes their mean.
fn equally_weighted(value: f64) -> Share {
    Share { hits: value, total: 1.0 }
}

/// The uncertainty of a rate of the users' summed counts.
fn uncertainty_of_pool(users: &[&Exposure], rate: UserRate) -> Uncertainty {
    let shares = users.iter().map(|user| user.counts.ratio(rate).share());
    Uncertainty::over_groups(shares, UserCounts::pooled(users).ratio(rate).total)
}

/// The mean of the bands' pooled TPRs, in which each band is weighted by its number of users. This
/// is the figure to compare with Peddinti and Saxena's.
///
/// For the uncertainty, it is linearised into a mean over users (the delta method). Each user's
/// term is the band's rate, plus how far the user's queries move that rate.
fn band_tpr(bands: &[Band]) -> Metric {
    let mut user_terms = Vec::new();
    let mut weighted_sum = 0.0;
    let mut total_queries = 0;
    for Band { users, .. } in bands {
        let pooled = UserCounts::pooled(users);
        let rate = pooled.rate(UserRate::Tpr);
        let mean_queries = pooled.queries as f64 / users.len() as f64;
        for Exposure { counts, .. } in users {
            // This many more of the user's queries were found than the band's rate predicts.
            let surplus = counts.found as f64 - rate * counts.queries as f64;
            user_terms.push(equally_weighted(rate + surplus / mean_queries));
        }
        weighted_sum += rate * users.len() as f64;
        total_queries += pooled.queries;
    }
    Metric::new("band_tpr", "TPR pooled by band", weighted_sum / user_terms.len() as f64)
        .with_uncertainty(Uncertainty::over_groups(user_terms, total_queries))
}

/// The values of [`COUNT_COLUMNS`].
fn count_fields(counts: UserCounts) -> [Value; 4] {
    [counts.found, counts.queries, counts.mistaken, counts.other_queries].map(Value::from)
}

/// Adds a row for each user. `period_s` is the mean time between the user's timed decoys, and
/// `choice` is the position in the stage's `predictions` of the attack that did best on the user.
fn add_user_table(users: &[&Exposure], metrics: &mut Metrics) {
    let mut columns = vec!["user", "category", "band"];
    columns.extend(UserRate::TABULATED.map(UserRate::column));
    columns.extend(COUNT_COLUMNS);
    columns.extend(["period_s", "choice"]);
    let rows = users.iter().map(|Exposure { subject, counts, learner, .. }| {
        let Subject { user, cohort, .. } = subject;
        let mut row = vec![json!(user), json!(cohort.category), json!(cohort.band)];
        row.extend(UserRate::TABULATED.map(|rate| json!(counts.rate(rate))));
        row.extend(count_fields(*counts));
        row.extend([json!(cohort.period_s), json!(learner)]);
        row
    });
    metrics.add_rows("users", &columns, rows);
}

fn add_band_table(bands: &[Band], metrics: &mut Metrics) {
    let mut columns = vec!["category", "band", "users"];
    columns.extend(["mean_tpr", "mean_fpr", "p_naive", "p_class", "pooled_tpr", "pooled_fpr"]);
    columns.extend(COUNT_COLUMNS);
    columns.extend(["mean_tpr_low", "mean_tpr_high", "pooled_tpr_low", "pooled_tpr_high"]);
    let rows = bands.iter().map(|Band { category, name, users }| {
        let pooled = UserCounts::pooled(users);
        let mut row = vec![json!(category), json!(name), json!(users.len())];
        row.extend(UserRate::TABULATED.map(|rate| json!(mean(users, rate))));
        row.extend([json!(pooled.rate(UserRate::Tpr)), json!(pooled.rate(UserRate::Fpr))]);
        row.extend(count_fields(pooled));
        row.extend(interval_fields(uncertainty_of_mean(users, UserRate::Tpr)));
        row.extend(interval_fields(uncertainty_of_pool(users, UserRate::Tpr)));
        row
    });
    metrics.add_rows("bands", &columns, rows);
}

/// The low and the high end of an interval, or two nulls if there is none.
fn interval_fields(uncertainty: Uncertainty) -> [Value; 2] {
    match uncertainty.interval {
        Some(ends) => ends.map(Value::from),
        None => [Value::Null, Value::Null],
    }
}
