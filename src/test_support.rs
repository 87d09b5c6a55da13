//! Helpers for the unit tests.

use proptest::test_runner::{Config, RngSeed};

/// Generates the same cases on every run, unless `PROPTEST_RNG_SEED` is set.
pub fn build_proptest_config(case_count: u32) -> Config {
    let mut config = Config {
        cases: case_count,
        failure_persistence: None,
        ..Config::default()
    };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    config
}
