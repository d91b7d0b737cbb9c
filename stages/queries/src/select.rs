//! `queries.select`.
//!
//! The *users of interest* are those whose privacy an experiment measures. The *others* are the
//! crowd that they are mixed with. A *band* is a range of some habit, such as users who send 20 to
//! 50 queries, from which a number of users of interest is drawn.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use pipe_data::{Cohort, Log, Queries, Random, Timestamp, User};
use pipe_engine::{Input, Invalid, Job, Shortage, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use crate::profile::{Measure, Profile, Sensitivity, profiles};

/// Chooses the users of interest, by id, by band or by number, and a pool of others to mix them
/// with. No user is chosen twice. Without `ids`, `bands` or `users`, everyone who is not among the
/// others is of interest.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Select {
    /// The log to choose users from.
    queries: Input<Queries>,
    /// Users of interest, given by their ids in the log or by their pseudonyms. No report or record
    /// shows this list.
    #[serde(default)]
    #[schemars(extend("x-private" = true))]
    ids: Vec<String>,
    /// Ranges of users' habits, from each of which some users of interest are drawn. The band with
    /// the fewest users in it draws first.
    #[serde(default)]
    bands: Vec<Band>,
    /// Whether each band's `min` and `max` are quantiles, from 0 to 1, among the users that can be
    /// drawn. Otherwise they are values of the band's measure.
    #[serde(default)]
    quantiles: bool,
    /// The number of users of interest to draw from the whole log, besides those of `ids` and
    /// `bands`.
    #[schemars(range(min = 1))]
    users: Option<usize>,
    /// The number of other users to draw, with whom `split.mix` mixes the users of interest.
    #[serde(default)]
    others: usize,
    /// A date such that only users with queries both before it and from it on are drawn. If those
    /// run out, any user may be drawn as one of the others.
    active_around: Option<Timestamp>,
    /// The most queries to keep of each user. They are drawn at random once the users are chosen,
    /// and the first and the last query are preferred.
    #[schemars(range(min = 1))]
    per_user: Option<usize>,
    /// Whether users are drawn at random. Otherwise those with the lowest ids are taken.
    #[serde_inline_default(true)]
    shuffle: bool,
    #[serde(flatten)]
    sensitivity: Sensitivity,
    #[serde(flatten)]
    random: Random,
}

/// The keys of one entry of `bands`.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Band {
    /// The measure of a user's habits that the band is a range of.
    of: Measure,
    /// The lowest value of the measure that belongs to the band.
    #[serde(default)]
    min: f64,
    /// The highest value of the measure that belongs to the band. By default there is no limit.
    max: Option<f64>,
    /// The date from which a user's queries count towards the measure. By default all count.
    #[serde(skip_serializing_if = "Option::is_none")]
    from: Option<Timestamp>,
    /// The number of users to draw from the band.
    #[schemars(range(min = 1))]
    users: usize,
    /// The name under which results group the band with others. The default is the measure's name.
    category: Option<String>,
}

struct ChosenUser {
    /// The user's position in the input log.
    position: usize,
    /// Only a user of interest has a cohort.
    cohort: Option<Cohort>,
}

impl ChosenUser {
    /// Returns a user of interest who was drawn from no band.
    fn of_interest(position: usize) -> Self {
        Self { position, cohort: Some(Cohort::default()) }
    }
}

impl Stage for Select {
    const KIND: &str = "queries.select";
    type Output = Queries;

    fn resolve_defaults(&mut self) -> Result<(), Invalid> {
        let limit = if self.quantiles { 1.0 } else { f64::MAX };
        let is_valid = |band: &Band| {
            let max = band.max.unwrap_or(limit);
            0.0 <= band.min && band.min <= max && max <= limit
        };
        let message = "a band needs 0 ≤ `min` ≤ `max`, and with `quantiles` both at most 1";
        Invalid::unless(self.bands.iter().all(is_valid), "bands", message)?;
        self.sensitivity.resolve_defaults()
    }

    fn run(&self, job: &Job) -> Result<()> {
        let queries = self.queries.open()?;
        let is_obfuscated = queries.log.obfuscated_from.is_some();
        ensure!(!is_obfuscated, "select the users before they are obfuscated");

        let mut users = Vec::new();
        let mut rows_by_user = Vec::new();
        for ChosenUser { position, cohort } in self.choose_users(&queries)? {
            users.push(User { cohort, ..queries.log.users[position].clone() });
            rows_by_user.push(self.rows_to_keep(&queries, position));
        }
        job.stat("users", users.len());
        job.stat("queries", rows_by_user.iter().map(Vec::len).sum::<usize>());

        let log = Log { users, web: queries.log.web.clone(), ..queries.log };
        let queries = &queries;
        let rows = (rows_by_user.iter().enumerate())
            .flat_map(|(user, rows)| rows.iter().map(move |&row| queries.copy(row, user)));
        Queries::write(job, &log, rows)
    }
}

impl Select {
    /// Chooses by `ids`, then by `bands`, then `users` and last the `others`. Returns them all in
    /// the order of the log.
    fn choose_users(&self, queries: &Queries) -> Result<Vec<ChosenUser>> {
        let users = &queries.log.users;
        let listed = self.find_listed_users(users)?;
        let mut unlisted = (0..users.len()).filter(|user| !listed.contains(user)).collect_vec();
        if self.shuffle {
            self.random.shuffle::<Self, _>(&mut unlisted, |&user| users[user].name.to_string());
        }
        // From here on, to draw users is to take them from the front of `candidates`.
        let (mut candidates, inactive): (Vec<_>, Vec<_>) =
            unlisted.into_iter().partition(|&user| self.is_active(queries, user));

        ensure!(
            self.active_around.is_none() || !candidates.is_empty() || !listed.is_empty(),
            "no user has queries both before and after the date in `active_around`; choose a date \
             within the log, whose first and last time `pipe inspect` shows"
        );

        let mut chosen = listed.into_iter().map(ChosenUser::of_interest).collect_vec();
        if !self.bands.is_empty() {
            chosen.extend(self.draw_from_bands(queries, &mut candidates)?);
        }

        let count = match self.users {
            Some(count) => count,
            None if self.ids.is_empty() && self.bands.is_empty() => {
                candidates.len().saturating_sub(self.others)
            }
            None => 0,
        };
        let left_for_others = candidates.len().saturating_sub(count) + inactive.len();
        let mut shortage = Shortage::default();
        shortage.limit("users", count, candidates.len(), "the log");
        shortage.limit("others", self.others, left_for_others, "the rest of the log");
        shortage.check()?;
        chosen.extend(candidates.drain(..count).map(ChosenUser::of_interest));
        ensure!(!chosen.is_empty(), "no user is left");

        let others = candidates.into_iter().chain(inactive).take(self.others);
        chosen.extend(others.map(|position| ChosenUser { position, cohort: None }));
        chosen.sort_by_key(|user| user.position);
        Ok(chosen)
    }

    /// Returns the positions of the users in `ids`. An error gives an item's number, because the id
    /// itself is personal data.
    fn find_listed_users(&self, users: &[User]) -> Result<Vec<usize>> {
        let mut positions = Vec::new();
        for (number, id) in (1..).zip(&self.ids) {
            let position = (users.iter().position(|user| user.source_id == id || user.name == id))
                .with_context(|| format!("item {number} of `ids` is not in the log"))?;
            ensure!(!positions.contains(&position), "item {number} of `ids` is there twice");
            positions.push(position);
        }
        Ok(positions)
    }

    /// Whether the user has queries on both sides of `active_around`, if that is given.
    fn is_active(&self, queries: &Queries, user: usize) -> bool {
        let Some(date) = self.active_around else { return true };
        let rows = &queries.rows[user];
        !rows.is_empty() && queries.time(rows.start) < date && date <= queries.time(rows.end - 1)
    }

    /// Removes each band's users from `candidates`, and returns them.
    fn draw_from_bands(
        &self,
        queries: &Queries,
        candidates: &mut Vec<usize>,
    ) -> Result<Vec<ChosenUser>> {
        let sensitive = self.sensitivity.judge(queries)?;
        let mut profiles_by_start = BTreeMap::new();
        for band in &self.bands {
            ensure!(
                sensitive.is_some() || band.of != Measure::Sensitivity,
                "a band of sensitivity needs `keywords` or `predictions`; give one, or other `bands`"
            );
            profiles_by_start
                .entry(band.from)
                .or_insert_with(|| profiles(queries, sensitive.as_deref(), band.from));
        }

        let mut ranges = Vec::new();
        for band in &self.bands {
            let profiles = &profiles_by_start[&band.from];
            let mut range = BandRange { band, profiles, min: band.min, max: band.max };
            if self.quantiles {
                range.resolve_quantiles(candidates);
            }
            ranges.push(range);
        }
        // Bands overlap. Those with few users draw first, so that a wide band does not use them up.
        ranges.sort_by_cached_key(|range| {
            candidates.iter().filter(|&&user| range.contains(user)).count()
        });

        let mut chosen = Vec::new();
        for range in ranges {
            let (name, measure, wanted) = (range.name(), range.band.of.name(), range.band.users);
            let members = candidates.extract_if(.., |user| range.contains(*user));
            let drawn = members.take(wanted).collect_vec();
            ensure!(
                drawn.len() == wanted,
                "the band {name} of {measure} has only {} of its {wanted} users; a log unlike \
                 AOL's needs other `bands`, perhaps with `quantiles = true`",
                drawn.len()
            );
            let category = range.band.category.clone().unwrap_or(measure.to_owned());
            let cohort = Cohort { category: Some(category), band: Some(name), period_s: None };
            for position in drawn {
                chosen.push(ChosenUser { position, cohort: Some(cohort.clone()) });
            }
        }
        Ok(chosen)
    }

    /// Returns the rows of `user` that `per_user` keeps, in order.
    fn rows_to_keep(&self, queries: &Queries, user: usize) -> Vec<usize> {
        let all_rows = &queries.rows[user];
        let mut rows = all_rows.clone().collect_vec();
        if let Some(limit) = self.per_user
            && limit < rows.len()
        {
            let id_of = |&row: &usize| queries.samples.at(row).id.to_string();
            self.random.shuffle::<Self, _>(&mut rows, id_of);
            // The first and the last query move to the front, so that an active user stays active.
            let is_first_or_last = |row: usize| row == all_rows.start || row + 1 == all_rows.end;
            rows.sort_by_key(|&row| !is_first_or_last(row));
            rows.truncate(limit);
            rows.sort_unstable();
        }
        rows
    }
}

/// A band as it applies to one log. Both of its ends belong to it.
struct BandRange<'a> {
    band: &'a Band,
    /// The habits of each user of the log, from the band's `from` on.
    profiles: &'a [Profile],
    min: f64,
    max: Option<f64>,
}

impl BandRange<'_> {
    /// Returns the band's measure of `user`. It is NaN if it is unknown, and then in no band.
    fn value_of(&self, user: usize) -> f64 {
        self.profiles[user].value(self.band.of)
    }

    fn contains(&self, user: usize) -> bool {
        (self.min..=self.max.unwrap_or(f64::MAX)).contains(&self.value_of(user))
    }

    /// Reads the ends as quantiles among `candidates`, and replaces them by the values there.
    fn resolve_quantiles(&mut self, candidates: &[usize]) {
        let values = candidates.iter().map(|&user| self.value_of(user));
        let sorted = values.filter(|value| !value.is_nan()).sorted_by(f64::total_cmp).collect_vec();
        if !sorted.is_empty() {
            self.min = nearest_quantile(&sorted, self.min);
            self.max = self.max.map(|max| nearest_quantile(&sorted, max));
        }
    }

    /// Returns the band's label in results, such as "20 to 50".
    fn name(&self) -> String {
        let rounded = |value: f64| {
            if value < 100.0 { (value * 100.0).round() / 100.0 } else { value.round() }
        };
        match self.max {
            Some(max) => format!("{} to {}", rounded(self.min), rounded(max)),
            None => format!("{} or more", rounded(self.min)),
        }
    }
}

/// Returns the item of `sorted` that is nearest to `quantile`, without interpolating.
fn nearest_quantile(sorted: &[f64], quantile: f64) -> f64 {
    sorted[(quantile * (sorted.len() - 1) as f64).round() as usize]
}
