//! Estimates of how many bits traces leak about their site, if the sites are equally likely.
//!
//! `wefde` measures one feature at a time, with the densities of `density`. `deep_se` measures a
//! network's embedding, with the estimators of `neighbours`. `bits_bound` gives the least that any
//! model's predictions prove. The last two read their rows through `test_rows`.

pub mod bits_bound;
pub mod deep_se;
mod density;
mod neighbours;
mod test_rows;
pub mod wefde;

use pipe_data::Metric;

/// The most that can leak, which is the entropy of the sites.
fn site_entropy(bits: f64) -> Metric {
    Metric::bits("site_bits", "Entropy of the sites", bits)
}
