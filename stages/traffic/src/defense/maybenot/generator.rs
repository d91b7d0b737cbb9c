//! Draws and tests random machines with `maybenot-gen`, by the configurations in the artifact of
//! Pulls et al. (2026).

use std::ops::RangeInclusive;

use anyhow::{Result, bail};
use maybenot_gen::constraints::ConstraintsConfig;
use maybenot_gen::dealer::{Dealer, DealerFixed, Limits, Setup};
use maybenot_gen::defense::Defense;
use maybenot_gen::environment::{Environment, EnvironmentConfig, NetworkConfig, Traces};
use maybenot_gen::random_machine::RandomMachineConfig;
use rand_xoshiro::rand_core::RngCore;

use super::simulator::MaybenotRng;

/// The number of candidates after which the search for one defense gives up.
const MAX_CANDIDATES: usize = 2_000_000;

/// The number of candidates that are tried in one simulated network. The paper has 711 for blocking
/// and 50 for padding, at which setting up the networks would take much of the time.
const CANDIDATES_PER_NETWORK: usize = 711;

/// The factor by which the bounds are widened for screening a candidate on one trace.
const SCREENING_SLACK: f64 = 3.0;

/// One of the paper's two configurations. A *load* is one end's dummies over its real cells.
pub struct Generator {
    machine: RandomMachineConfig,
    /// The number of traces that a candidate is tested on.
    trace_count: RangeInclusive<usize>,
    /// The bounds on the overheads of a derived pair of machines.
    pub derived_bounds: ConstraintsConfig,
    /// The bounds on the overheads of a combination.
    pub combined_bounds: ConstraintsConfig,
}

impl Generator {
    pub fn padding() -> Self {
        let bounds = bounds(0.6..=2.6, 0.36..=2.4);
        Self {
            machine: random_machine(672e3..=950e3),
            trace_count: 15..=16,
            derived_bounds: bounds.clone(),
            combined_bounds: bounds,
        }
    }

    pub fn blocking() -> Self {
        let with_delay = |bounds| ConstraintsConfig {
            delay: Some(0.5..=5.0),
            include_after_last_normal: Some(true),
            ..bounds
        };
        Self {
            machine: RandomMachineConfig {
                allow_blocking_client: Some(true),
                allow_blocking_server: Some(true),
                ..random_machine(290e3..=966e3)
            },
            trace_count: 9..=11,
            derived_bounds: with_delay(bounds(1.5..=7.5, 0.9..=7.4)),
            combined_bounds: with_delay(bounds(3.0..=4.0, 1.0..=2.0)),
        }
    }

    /// A random machine for each end.
    pub fn draw_pair(&self, rng: &mut MaybenotRng) -> Defense {
        let [client, server] =
            [true, false].map(|is_client| self.machine.get_random_machine(is_client, rng));
        Defense::new(vec![client], vec![server])
    }

    /// Draws candidates until one is within `bounds`.
    ///
    /// The crate's own search simulates nearly every candidate on all its traces, although most
    /// hardly pad at all. Here a candidate is first screened on one trace, with wide bounds. One
    /// that passes must still pass the crate's whole test.
    pub fn find(
        &self,
        bounds: &ConstraintsConfig,
        draw: impl Fn(&mut MaybenotRng) -> Result<Defense>,
        rng: &mut MaybenotRng,
    ) -> Result<Defense> {
        let widened = |range: &Option<RangeInclusive<f64>>| {
            range
                .as_ref()
                .map(|range| range.start() / SCREENING_SLACK..=range.end() * SCREENING_SLACK)
        };
        let screening_bounds = ConstraintsConfig {
            client_load: widened(&bounds.client_load),
            server_load: widened(&bounds.server_load),
            delay: widened(&bounds.delay),
            ..bounds.clone()
        };
        for _ in 0..MAX_CANDIDATES / CANDIDATES_PER_NETWORK {
            let environment = Environment::new(&self.environments(), bounds, rng)?;
            let mut one_trace = environment.clone();
            one_trace.traces.truncate(1);
            for _ in 0..CANDIDATES_PER_NETWORK {
                let candidate = draw(rng)?;
                let (client, server) = (&candidate.client, &candidate.server);
                // The crate counts up from this seed, which must not overflow.
                let seed = rng.next_u32().into();
                if screening_bounds.check(client, server, &one_trace, seed).is_ok()
                    && bounds.check(client, server, &environment, seed).is_ok()
                {
                    return Ok(candidate);
                }
            }
        }
        bail!("none of about {MAX_CANDIDATES} random defenses has the wanted overheads")
    }

    /// The traces and networks in which candidates are tested.
    fn environments(&self) -> EnvironmentConfig {
        EnvironmentConfig {
            traces: vec![Traces::DeepFingerprinting, Traces::GongSurakav],
            num_traces: self.trace_count.clone(),
            sim_steps: 5000..=5000,
            integration: None,
            // This was the default when the paper was written.
            implied_framework_limits: Some(true),
            network: NetworkConfig { rtt_in_ms: 50..=500, packets_per_sec: Some(10_000..=20_000) },
        }
    }

    /// Draws the limits with which `defense` runs on one trace, and multiplies them by `scale`.
    pub fn deal(&self, defense: Defense, scale: f64, rng: &mut MaybenotRng) -> Result<Setup> {
        let blocks = self.machine.allow_blocking_client == Some(true);
        let limits = |dummies| {
            Some(Limits {
                padding_budget: Some(dummies),
                padding_frac: Some(0.95..=0.95),
                blocking_budget: blocks.then_some(100_000.0..=200_000.0),
                blocking_frac: blocks.then_some(0.5..=0.5),
            })
        };
        let (client, server) = (limits(1000.0..=2000.0), limits(1000.0..=3000.0));
        let is_reused = false;
        DealerFixed::new(vec![defense], client, server, is_reused, rng)?.draw(scale, rng)
    }
}

/// Bounds on the two loads, for a defense that delays nothing.
fn bounds(client_load: RangeInclusive<f64>, server_load: RangeInclusive<f64>) -> ConstraintsConfig {
    ConstraintsConfig {
        client_load: Some(client_load),
        server_load: Some(server_load),
        delay: Some(0.0..=0.0),
        client_min_normal_packets: Some(30),
        server_min_normal_packets: Some(100),
        include_after_last_normal: Some(false),
    }
}

/// Machines that only pad, and whose timeouts are of about this many microseconds at most.
fn random_machine(duration_us: RangeInclusive<f64>) -> RandomMachineConfig {
    RandomMachineConfig {
        num_states: 3..=4,
        allow_blocking_client: Some(false),
        allow_blocking_server: Some(false),
        allow_expressive: Some(false),
        allow_fixed_budget: Some(true),
        allow_frac_limits: Some(false),
        duration_point: Some(duration_us),
        count_point: None,
        min_action_timeout: None,
        circpad_compatible: None,
    }
}

#[cfg(test)]
mod tests {
    use maybenot::action::Action;

    use super::*;
    use crate::defense::maybenot::simulator::maybenot_rng;
    use crate::notation::rng;

    /// Deriving a blocking defense within the paper's bounds takes too long for a test, so this one
    /// need only delay.
    #[test]
    fn a_blocking_defense_blocks_and_is_dealt_scaled_limits() {
        let generator = Generator::blocking();
        let only_delay = ConstraintsConfig {
            client_load: Some(0.0..=100.0),
            server_load: None,
            delay: Some(0.01..=100.0),
            ..generator.derived_bounds.clone()
        };
        let mut rng = maybenot_rng(&mut rng(1));
        let defense = generator.find(&only_delay, |rng| Ok(generator.draw_pair(rng)), &mut rng);
        let Setup { client, server } = generator.deal(defense.unwrap(), 0.5, &mut rng).unwrap();
        let mut states = client.machines[0].states.iter().chain(&server.machines[0].states);
        assert!(states.any(|state| matches!(state.action, Some(Action::BlockOutgoing { .. }))));
        assert_eq!((client.max_padding_frac, server.max_blocking_frac), (0.475, 0.25));
        assert!((500..=1000).contains(&client.machines[0].allowed_padding_packets));
    }
}
