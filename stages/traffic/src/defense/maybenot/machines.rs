//! Reads the machines that a manifest names or spells out.

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use maybenot::Machine;
use maybenot_gen::dealer::Params;
use maybenot_machines::{StaticMachine, get_machine, get_static_machine_strings};
use pipe_engine::catch_damaged_input;
use rand_xoshiro::rand_core::SeedableRng;

use super::simulator::MaybenotRng;

/// What the machines of one end are built from.
pub struct Blueprints(Vec<Blueprint>);

enum Blueprint {
    Serialised(Machine),
    /// One of the machines in `maybenot-machines`. FRONT and Interspace have their randomness in
    /// how they are built, so building them once would give every trace the same budget and window.
    Named(StaticMachine),
}

impl Blueprints {
    pub fn parse(texts: &[String]) -> Result<Self> {
        let parse = |(number, text): (_, &String)| {
            Blueprint::parse(text.trim()).with_context(|| format!("machine {number}"))
        };
        Ok(Self((1..).zip(texts).map(parse).try_collect()?))
    }

    pub fn has_named(&self) -> bool {
        self.0.iter().any(|blueprint| matches!(blueprint, Blueprint::Named(_)))
    }

    /// Builds the machines for one trace. They have no limits but their own.
    pub fn build(&self, rng: &mut MaybenotRng) -> Params {
        let mut machines = Vec::new();
        for blueprint in &self.0 {
            match blueprint {
                Blueprint::Serialised(machine) => machines.push(machine.clone()),
                Blueprint::Named(named) => machines.extend(get_machine(&[*named], rng)),
            }
        }
        // To Maybenot, a limit of 0 is no limit.
        Params { machines, max_padding_frac: 0.0, max_blocking_frac: 0.0 }
    }
}

impl Blueprint {
    fn parse(text: &str) -> Result<Self> {
        // A serialised machine starts with the number of its version.
        if text.starts_with(|first: char| first.is_ascii_digit()) {
            return text.parse().map(Self::Serialised).map_err(|error| anyhow!("{error}"));
        }
        let usages = get_static_machine_strings();
        let name = text.split_whitespace().next();
        let usage = usages.iter().find(|usage| usage.split_whitespace().next() == name);
        let usage = usage.with_context(|| {
            format!("Maybenot has no machine `{text}`; it has `{}`", usages.join("`, `"))
        })?;
        let named = text.split_whitespace().join(" ").parse();
        let named = named.map_err(|_| anyhow!("`{text}` does not have the form `{usage}`"))?;
        check_parameters(named).with_context(|| format!("in `{usage}`"))?;
        // The crate unwraps what it builds, so a trial shows whatever the checks have missed.
        let trial =
            catch_damaged_input(|| Ok(get_machine(&[named], &mut MaybenotRng::seed_from_u64(0))));
        ensure!(trial.is_ok(), "Maybenot cannot build `{text}`");
        Ok(Self::Named(named))
    }
}

/// Refuses the parameters on which `maybenot-machines` would panic, or would never return.
fn check_parameters(named: StaticMachine) -> Result<()> {
    const MAX_STATES: f64 = 1000.0;
    const MAX_CELLS: f64 = 1e6;
    const HOUR_S: f64 = 3600.0;
    const HOUR_US: f64 = 3600e6;
    let within = |name: &str, value: f64, min: f64, max: f64| {
        ensure!((min..=max).contains(&value), "{name} must be from {min} to {max}, and is {value}");
        Ok(())
    };
    match named {
        StaticMachine::Front { padding_budget_max, window_min, window_max, num_states } => {
            within("padding_budget_max", padding_budget_max.into(), 2.0, MAX_CELLS)?;
            within("window_min, in microseconds,", window_min, 0.001, HOUR_US)?;
            within("window_max, in microseconds,", window_max, 0.001, HOUR_US)?;
            ensure!(window_min < window_max, "window_min must be below window_max");
            within("num_states", num_states as f64, 1.0, MAX_STATES)
        }
        StaticMachine::Tamaraw { p, stop_window } => {
            within("padding_rate, in seconds,", p, 1e-6, HOUR_S)?;
            within("stop_window, in microseconds,", stop_window, 1.0, HOUR_US)
        }
        StaticMachine::RegulatorClient { u, c } => {
            within("u", u, 1.0, MAX_CELLS)?;
            within("c", c, 0.0, HOUR_S)
        }
        StaticMachine::RegulatorServer { r, d, t, n, b } => {
            within("r", r, 2.0, MAX_CELLS)?;
            within("d", d, 0.001, 0.9999)?;
            within("t", t, 0.0, MAX_CELLS)?;
            within("n", n, 1.0, MAX_CELLS)?;
            within("b", b as f64, 1.0, MAX_STATES)
        }
        StaticMachine::ScramblerServer { interval, min_count, min_trail, max_trail } => {
            within("interval, in microseconds,", interval, 1.0, HOUR_US)?;
            within("min_count", min_count, 1.0, MAX_CELLS)?;
            within("min_trail", min_trail, 0.0, MAX_CELLS)?;
            within("max_trail", max_trail, min_trail, MAX_CELLS)
        }
        _ => Ok(()),
    }
}
