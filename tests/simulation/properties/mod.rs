//! Properties of the controller over seeded histories of edits, container starts, operator restarts
//! and API server faults. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` select other histories.

mod assertions;
mod convergence;
mod corruption;
mod faults;
mod model;
mod oracle;
mod queue;
mod simulation;
mod steps;
mod strategies;

use proptest::{prelude::ProptestConfig, test_runner::RngSeed};

/// Uses a fixed seed and case count, unless `PROPTEST_RNG_SEED` is set.
pub fn build_proptest_config() -> ProptestConfig {
    let mut config = ProptestConfig {
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
        config.cases = 24;
    }
    config
}
