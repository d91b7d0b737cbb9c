//! Seeded random numbers that are the same on any machine and with any number of threads.

use std::f64::consts::TAU;

use pipe_engine::Stage;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The one generator that stages use.
pub type Rng = rand_chacha::ChaCha8Rng;

/// The parameters of every stage that draws random numbers.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Random {
    /// Seeds the random draws. By default the variable `seed`, which is 1 unless set.
    #[serde(default)]
    #[schemars(extend("default" = "${seed}"))]
    pub seed: u64,
    /// Any name, to give a stage other draws than another of its kind with the same seed.
    pub stream: Option<String>,
}

impl Random {
    /// The generator of a stage of kind `S` for one `subject`, such as a sample's id.
    pub fn rng<S: Stage>(&self, subject: &str) -> Rng {
        let mut bytes = Vec::with_capacity(128);
        bytes.extend(self.seed.to_le_bytes());
        for part in [S::KIND, self.stream.as_deref().unwrap_or(""), subject] {
            bytes.extend((part.len() as u64).to_le_bytes());
            bytes.extend(part.as_bytes());
        }
        Rng::from_seed(blake3::hash(&bytes).into())
    }

    /// A draw for the `subject` of each number below `count`. Sorting by those shuffles, and no
    /// item's rank depends on the others.
    pub fn ranks<S: Stage>(
        &self,
        count: usize,
        subject: impl Fn(usize) -> String + Sync,
    ) -> Vec<u64> {
        let numbers = (0..count).into_par_iter().with_min_len(512);
        numbers.map(|number| self.rng::<S>(&subject(number)).random()).collect()
    }

    /// Sorts `items` by such draws.
    pub fn shuffle<S: Stage, T: Clone + Sync>(
        &self,
        items: &mut [T],
        subject: impl Fn(&T) -> String + Sync,
    ) {
        let ranks = self.ranks::<S>(items.len(), |place| subject(&items[place]));
        let mut ranked = Vec::from_iter(ranks.into_iter().zip(items.iter().cloned()));
        ranked.sort_by_key(|&(rank, _)| rank);
        items.iter_mut().zip(ranked).for_each(|(item, (_, own))| *item = own);
    }
}

/// A draw from a normal distribution.
///
/// `rand_distr` would use the system's logarithm, whose last bit differs between machines.
pub fn normal(rng: &mut Rng, mean: f64, deviation: f64) -> f64 {
    let radius = libm::sqrt(-2.0 * libm::log(1.0 - rng.random::<f64>()));
    mean + deviation * radius * libm::cos(TAU * rng.random::<f64>())
}
