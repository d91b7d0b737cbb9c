//! `defense.maybenot` and `defense.ephemeral`, which run state machines in Maybenot's simulator.

pub mod ephemeral;
mod generator;
mod machines;
mod simulator;
#[cfg(test)]
mod tests;

use anyhow::Result;
use maybenot_gen::dealer::Setup;
use pipe_data::{Cell, Random, Rng, Traces};
use pipe_engine::{Input, Invalid, Job, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::machines::Blueprints;
use self::simulator::Simulator;
use super::copies::Copies;

/// The one-way delay for serialised machines, unless the manifest gives another.
const SERIALISED_DELAY_MS: f64 = 10.0;

/// Runs Maybenot's machines in its own simulator. The simulator knows no dependencies between
/// cells, so its authors warn that blocking is not simulated faithfully.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Maybenot {
    /// The traces to defend. Their own dummies are dropped, and each may have a million cells.
    traces: Input<Traces>,
    /// One of Maybenot's ports of a published defense, with the setting and the network of Pulls et
    /// al. (2026).
    #[schemars(extend("x-added" = [null]))]
    preset: Option<MaybenotPreset>,
    /// The client's machines. Each is a name with its parameters, such as `front 6000 5 12 1`, or
    /// the string that Maybenot serialises a machine to. Named machines are built anew for each
    /// trace.
    #[serde(default)]
    client: Vec<String>,
    /// The server's machines, in the same form.
    #[serde(default)]
    server: Vec<String>,
    #[serde(flatten)]
    simulator: Simulator,
    #[serde(flatten)]
    copies: Copies,
    #[serde(flatten)]
    random: Random,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum MaybenotPreset {
    /// Interspace (Pulls, 2020) draws its machines' transitions for each trace. The port uses other
    /// distributions than the original.
    #[schemars(extend("x-sets" = {
        "client": ["interspace_client"], "server": ["interspace_server"], "cells_per_s": 40_000,
    }))]
    Interspace,
    /// Break-Pad breaks bursts up with padding from the other end.
    #[schemars(extend("x-sets" = {
        "client": ["break_pad_client"], "server": ["break_pad_server"], "cells_per_s": 40_000,
    }))]
    BreakPad,
    /// The port of FRONT reads its window in microseconds. So this setting, unlike `defense.front`,
    /// sends each end's dummies in one burst.
    #[schemars(extend("x-sets" = {
        "client": ["front 6000 5 12 1"], "server": ["front 6000 5 12 1"], "cells_per_s": 40_000,
    }))]
    Front,
    /// This approximates `defense.regulator`.
    #[schemars(extend("x-sets" = {
        "client": ["regulator_client 4.5 0.5"],
        "server": ["regulator_server 1200 0.98 2.5 5600 10"],
        "cells_per_s": 40_000,
    }))]
    Regulator,
    /// This approximates `defense.tamaraw`. An end that sends only one real cell never stops, so
    /// the tail has a limit.
    #[schemars(extend("x-sets" = {
        "client": ["tamaraw 0.01 2000000"],
        "server": ["tamaraw 0.005 2000000"],
        "cells_per_s": 40_000, "max_tail_s": 10,
    }))]
    Tamaraw,
}

/// The machines of both ends.
struct Ends {
    client: Blueprints,
    server: Blueprints,
}

impl Stage for Maybenot {
    const KIND: &str = "defense.maybenot";
    type Output = Traces;

    fn resolve_defaults(&mut self) -> Result<(), Invalid> {
        let mut has_named_machines = false;
        for (key, texts) in [("client", &self.client), ("server", &self.server)] {
            match Blueprints::parse(texts) {
                Ok(blueprints) => has_named_machines |= blueprints.has_named(),
                Err(error) => return Invalid::unless(false, key, &format!("{error:#}")),
            }
        }
        self.simulator.resolve_delay((!has_named_machines).then_some(SERIALISED_DELAY_MS))
    }

    fn run(&self, job: &Job) -> Result<()> {
        let ends = self.ends()?;
        self.copies.simulate_and_shift(&self.traces, job, |sample, cells| {
            self.defend(&cells, &ends, &mut self.random.rng::<Self>(&sample.id))
        })
    }
}

impl Maybenot {
    fn ends(&self) -> Result<Ends> {
        Ok(Ends {
            client: Blueprints::parse(&self.client)?,
            server: Blueprints::parse(&self.server)?,
        })
    }

    fn defend(&self, cells: &[Cell], ends: &Ends, rng: &mut Rng) -> Result<Vec<Cell>> {
        self.simulator.defend(cells, rng, |rng| {
            Ok(Setup { client: ends.client.build(rng), server: ends.server.build(rng) })
        })
    }
}
