//! `defense.palette`.
//!
//! Palette is fitted before it defends, in three steps:
//!
//! 1. [`matrix`] counts each training trace's cells in slots of time. The *super-matrix* of some
//!    traces has the greatest count that any of them has in each slot.
//! 2. [`cluster`] groups sites with similar super-matrices into *anonymity sets*.
//! 3. [`shrink`] lowers each set's super-matrix, so that following it costs less padding.
//!
//! [`regulate`] then sends each trace by the shrunk super-matrix of its site's set.

mod cluster;
mod matrix;
mod regulate;
mod shrink;

use std::time::Instant;

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use itertools::Itertools;
use pipe_data::{Name, Random, Split, Traces, first_few};
use pipe_engine::{Input, Job, Stage};
use rand::RngExt;
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;
use serde_json::json;

use self::cluster::AnonymitySet;
use self::matrix::{Slots, SuperMatrix, TraceMatrix};
use self::regulate::{Pattern, Regulator};
use super::copies::{Copies, NEEDS};

/// Palette (Shen et al., 2024) groups similar sites into anonymity sets, and sends every visit to a
/// set's sites by one pattern. It learns the sets and patterns from the split's training rows. The
/// client knows which site it visits, so every trace gets its own site's set. An unmonitored page
/// gets that of a random site.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Palette {
    /// The traces to defend.
    traces: Input<Traces>,
    /// The split that the attacks use. Palette learns only from training rows that no problem of
    /// the split validates or tests on.
    split: Input<Split>,
    /// The traces that `split` was made on, if Palette is to learn from other traces than it
    /// defends, such as an earlier crawl.
    fit_on: Option<Input<Traces>>,
    /// The published setting that gives the next four parameters their defaults.
    #[serde_inline_default(PalettePreset::Simulated)]
    preset: PalettePreset,
    /// The paper's alpha: each trace sends in random slots that together hold this share of its
    /// set's activity. More means more padding and less delay.
    #[schemars(range(min = 0, max = 1))]
    slot_share: f64,
    /// The paper's B: once no cell waits, padding goes on until a slot whose number is a multiple
    /// of this.
    #[schemars(range(min = 1, max = 10_000))]
    tail_multiple: usize,
    /// The paper's U: each trace draws a number of slots below this. Cells are sent early when more
    /// of them wait than the pattern has in that many slots. Less means less delay, and more leaks.
    #[schemars(range(min = 1, max = 10_000))]
    lookahead_slots: usize,
    /// Whether a chosen slot's cells are spread over the unchosen slots after it, as in the paper
    /// and the authors' transport. Their simulator sends them at once.
    spread: bool,
    /// The paper's k: the least number of sites in an anonymity set.
    #[serde_inline_default(30)]
    #[schemars(range(min = 1))]
    set_size: usize,
    /// The length of a slot. The pattern covers the first 80 seconds.
    #[serde_inline_default(80.0)]
    #[schemars(range(min = 10, max = 10_000))]
    slot_ms: f64,
    /// The steps of Adam that shrink each set's pattern. More means less padding and more delay.
    /// The default is what the authors' 100 epochs come to on their data.
    #[serde_inline_default(9400)]
    #[schemars(range(max = 1_000_000))]
    shrink_steps: usize,
    #[serde(flatten)]
    copies: Copies,
    #[serde(flatten)]
    random: Random,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum PalettePreset {
    /// This is the setting of the paper's simulations.
    #[schemars(extend("x-sets" = {
        "slot_share": 0.16, "tail_multiple": 20, "lookahead_slots": 45, "spread": false,
    }))]
    Simulated,
    /// This is the setting of the authors' deployment on Tor.
    #[schemars(extend("x-sets" = {
        "slot_share": 0.25, "tail_multiple": 1, "lookahead_slots": 15, "spread": true,
    }))]
    Deployed,
}

impl Stage for Palette {
    const KIND: &str = "defense.palette";
    type Output = Traces;

    fn run(&self, job: &Job) -> Result<()> {
        let regulator = Regulator {
            slots: Slots::of_length(self.slot_ms),
            slot_share: self.slot_share,
            tail_multiple: self.tail_multiple,
            lookahead_slots: self.lookahead_slots,
            spreads: self.spread,
        };
        let start = Instant::now();
        let fitted = self.fit(regulator.slots, job)?;
        job.stat("fit_seconds", start.elapsed().as_secs_f64());
        fitted.report_unknown_sites(&self.traces.open()?, job)?;
        self.copies.simulate_and_shift(&self.traces, job, |sample, cells| {
            let mut rng = self.random.rng::<Self>(&sample.id);
            let known_set = sample.class.as_ref().and_then(|site| fitted.set_of_site.get(site));
            let set = match known_set {
                Some(&set) => set,
                None => fitted.set_of_site[rng.random_range(0..fitted.set_of_site.len())],
            };
            regulator.defend(&cells, &fitted.patterns[set], &mut rng)
        })
    }
}

/// What Palette has learnt.
struct Fitted {
    /// The pattern of each anonymity set.
    patterns: Vec<Pattern>,
    /// For each site that had training rows, its set's position in `patterns`.
    set_of_site: IndexMap<Name, usize>,
}

impl Palette {
    fn fit(&self, slots: Slots, job: &Job) -> Result<Fitted> {
        let (input_name, input) = match &self.fit_on {
            Some(other_traces) => ("fit_on", other_traces),
            None => ("traces", &self.traces),
        };
        let traces = input.open()?.require(NEEDS)?;
        traces.samples.ensure_one_label()?;
        let mut split = self.split.open()?;
        split.apply_to(&traces.samples, input_name)?;
        let (site_names, rows_by_site): (Vec<_>, Vec<_>) =
            training_rows(&split)?.into_iter().unzip();

        let matrices_of = |rows: &Vec<usize>| {
            rows.iter().map(|&row| TraceMatrix::of(traces.observed(row), slots)).collect_vec()
        };
        let matrices_by_site: Vec<_> = rows_by_site.par_iter().map(matrices_of).collect();
        let site_matrices =
            matrices_by_site.iter().map(|matrices| SuperMatrix::of(matrices, slots)).collect_vec();
        let first_site = self.random.rng::<Self>("first site").random_range(0..site_names.len());
        let sets = cluster::anonymity_sets(&site_matrices, self.set_size, first_site);
        self.report_sets(&sets, &site_names, job);

        let pattern_of = |(position, set): (usize, &AnonymitySet)| {
            let members = set.sites.iter().flat_map(|&site| &matrices_by_site[site]).collect_vec();
            let mut rng = self.random.rng::<Self>(&format!("set {position}"));
            let shrunk = shrink::shrink(&set.matrix, &members, self.shrink_steps, &mut rng);
            Pattern::new(&shrunk, &members)
        };
        let patterns = sets.par_iter().enumerate().map(pattern_of).collect();
        let mut set_of_site = IndexMap::new();
        for (position, set) in sets.iter().enumerate() {
            set_of_site.extend(set.sites.iter().map(|&site| (site_names[site].into(), position)));
        }
        Ok(Fitted { patterns, set_of_site })
    }

    /// Lists the sets in the node's statistics, and warns if they are smaller than was asked for.
    fn report_sets(&self, sets: &[AnonymitySet], site_names: &[&str], job: &Job) {
        let describe = |set: &AnonymitySet| {
            let sites = set.sites.iter().map(|&site| site_names[site]).collect_vec();
            json!({ "sites": sites, "super_matrix_cells": set.matrix.total() })
        };
        job.stat("anonymity_sets", sets.iter().map(describe).collect_vec());
        if site_names.len() < self.set_size {
            job.warn(format!(
                "Palette's one anonymity set has only {} sites, since the data has no more; \
                 `set_size` is {}",
                site_names.len(),
                self.set_size
            ));
        }
    }
}

impl Fitted {
    /// Warns of monitored sites among the `traces` to defend that are in no anonymity set.
    fn report_unknown_sites(&self, traces: &Traces, job: &Job) -> Result<()> {
        traces.samples.ensure_one_label()?;
        let sites = traces.samples.classes(|_row| true).into_iter().flatten();
        let unknown = sites.filter(|site| !self.set_of_site.contains_key(site));
        let unknown = unknown.map(String::from).collect_vec();
        if !unknown.is_empty() {
            job.warn(format!(
                "Palette defends sites without training rows like unmonitored pages: {}",
                first_few(&unknown, 5, ", ")
            ));
        }
        Ok(())
    }
}

/// The rows of each monitored site that Palette may learn from.
///
/// One output serves all problems of a split. So a row that any problem validates or tests on is
/// left out, even if another trains on it. Defending each fold's test rows by that fold's own fit
/// would be no cure: an attack would train on other anonymity sets than it is tested on, and the
/// defense would look safer than it is.
fn training_rows(split: &Split) -> Result<IndexMap<&str, Vec<usize>>> {
    let samples = &split.samples;
    let mut is_trained_on = vec![false; samples.len()];
    let mut is_held_out = vec![false; samples.len()];
    for problem in &split.problems {
        for &row in &problem.train {
            is_trained_on[row as usize] = samples.copy(row as usize) == 0;
        }
        for row in problem.rows_to_predict() {
            is_held_out[row as usize] = true;
        }
    }

    let (mut rows_by_site, _unmonitored) = samples.by_site();
    for (site, rows) in &mut rows_by_site {
        rows.retain(|&row| is_trained_on[row]);
        let had_training_rows = !rows.is_empty();
        rows.retain(|&row| !is_held_out[row]);
        ensure!(
            !rows.is_empty() || !had_training_rows,
            "Palette has nothing to learn site {site} from, since each of its training rows is \
             held out in another of the split's {} problems; use `split.holdout`, and sweep `seed`",
            split.problems.len()
        );
    }
    rows_by_site.retain(|_site, rows| !rows.is_empty());
    ensure!(!rows_by_site.is_empty(), "`split` has no training rows of a monitored site");
    Ok(rows_by_site)
}
