//! `defense.ephemeral`.
//!
//! The defenses are made in three steps, none of which sees an attack or the traces that are to be
//! defended:
//!
//! 1. A defense is *derived*: a random machine is drawn for each end, until the pair's overheads on
//!    a few traces that `maybenot-gen` holds are within bounds.
//! 2. The machines of derived defenses are *combined* into stacks.
//! 3. Each trace is *dealt* one combination, with random limits on padding and blocking.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use itertools::Itertools;
use maybenot_gen::combo::combine_machines;
use maybenot_gen::constraints::ConstraintsConfig;
use maybenot_gen::defense::Defense;
use pipe_data::{Random, Traces};
use pipe_engine::{Input, Invalid, Job, Stage};
use rand::seq::IndexedRandom;
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use super::generator::Generator;
use super::simulator::{MaybenotRng, Simulator, maybenot_rng};
use crate::defense::copies::Copies;

/// Ephemeral defenses (Pulls et al., 2026) give each trace random machines of its own, from
/// Maybenot's generator, and run them in its simulator. The paper's pool of machines takes hours to
/// derive, so the default pool is smaller, which helps the attacker.
#[serde_inline_default]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Ephemeral {
    /// The traces to defend. Their own dummies are dropped, and each may have a million cells.
    traces: Input<Traces>,
    /// Which of the paper's two kinds of machines to draw.
    #[serde_inline_default(EphemeralPreset::Padding)]
    preset: EphemeralPreset,
    /// The number of pairs of machines to derive. The paper has 1,000.
    #[serde_inline_default(30)]
    #[schemars(range(min = 1, max = 100_000))]
    derived: usize,
    /// If set, each trace draws one of this many combinations, whose overheads were tested like
    /// those of a derived pair. The paper has 100,000. Otherwise each trace combines its own
    /// machines, with no test.
    #[schemars(range(min = 1, max = 1_000_000))]
    tested_combinations: Option<usize>,
    /// The most machines that a combination has at each end.
    #[serde_inline_default(2)]
    #[schemars(range(min = 1, max = 10))]
    height: usize,
    /// The factor on every limit of padding and blocking. Less means less overhead.
    #[serde_inline_default(0.75)]
    #[schemars(range(min = 0.01, max = 1))]
    scale: f64,
    #[serde(flatten)]
    simulator: Simulator,
    #[serde(flatten)]
    copies: Copies,
    #[serde(flatten)]
    random: Random,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum EphemeralPreset {
    /// The machines only add dummies.
    #[schemars(extend("x-sets" = { "cells_per_s": 40_000, "max_tail_s": 0 }))]
    Padding,
    /// The machines also hold real cells back.
    #[schemars(extend("x-sets" = { "cells_per_s": 40_000, "max_tail_s": 0 }))]
    Blocking,
}

impl Stage for Ephemeral {
    const KIND: &str = "defense.ephemeral";
    type Output = Traces;

    fn resolve_defaults(&mut self) -> Result<(), Invalid> {
        self.simulator.resolve_delay(None)
    }

    fn run(&self, job: &Job) -> Result<()> {
        let generator = match self.preset {
            EphemeralPreset::Padding => Generator::padding(),
            EphemeralPreset::Blocking => Generator::blocking(),
        };
        let search = Search { generator: &generator, random: &self.random, job };
        let derived = search.find("derived", self.derived, &generator.derived_bounds, |rng| {
            Ok(generator.draw_pair(rng))
        })?;
        let clients = derived.iter().flat_map(|defense| defense.client.clone()).collect_vec();
        let servers = derived.iter().flat_map(|defense| defense.server.clone()).collect_vec();
        let combine = |rng: &mut MaybenotRng| {
            let untested = combine_machines(&clients, &servers, self.height, 1, None, None, rng)?;
            untested.context("Maybenot gave no combination")
        };
        let tested_count = self.tested_combinations.unwrap_or(0);
        let tested = search.find("combined", tested_count, &generator.combined_bounds, combine);
        let tested = tested.context("the machines do not combine; raise `derived`")?;

        self.copies.simulate_and_shift(&self.traces, job, |sample, cells| {
            let mut rng = self.random.rng::<Self>(&sample.id);
            let chosen = tested.choose(&mut rng).cloned();
            self.simulator.defend(&cells, &mut rng, |rng| {
                let defense = match chosen {
                    Some(defense) => defense,
                    None => combine(rng)?,
                };
                generator.deal(defense, self.scale, rng)
            })
        })
    }
}

/// Runs a generator's searches in parallel.
struct Search<'a> {
    generator: &'a Generator,
    random: &'a Random,
    job: &'a Job<'a>,
}

impl Search<'_> {
    /// Finds `count` defenses within `bounds` among those that `draw` gives. Each has its own
    /// random numbers, which depend on the name of the `step`.
    fn find(
        &self,
        step: &str,
        count: usize,
        bounds: &ConstraintsConfig,
        draw: impl Fn(&mut MaybenotRng) -> Result<Defense> + Sync,
    ) -> Result<Vec<Defense>> {
        let found_count = AtomicUsize::new(0);
        let find_one = |number: usize| {
            let mut rng =
                maybenot_rng(&mut self.random.rng::<Ephemeral>(&format!("{step} {number}")));
            let defense = self.generator.find(bounds, &draw, &mut rng)?;
            self.job.progress(found_count.fetch_add(1, Ordering::Relaxed) + 1, count);
            Ok(defense)
        };
        (0..count).into_par_iter().map(find_one).collect()
    }
}
