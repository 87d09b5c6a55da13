//! Reproducible random numbers for generated tests.

use std::env;

/// SplitMix64, so that a seed generates the same test with any version of the dependencies.
pub struct Random {
    state: u64,
}

impl Random {
    /// Reads the seed from the environment variable `SEED`. The default is 1.
    pub fn from_env() -> Self {
        let seed = env::var("SEED").map_or(1, |seed| {
            seed.parse().expect("SEED must be an unsigned integer")
        });
        println!("SEED={seed}");
        Self { state: seed }
    }

    /// Returns a number in `0..limit`.
    pub fn generate_below(&mut self, limit: usize) -> usize {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ (self.state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % limit as u64) as usize
    }

    /// Returns true with a probability of `percent` percent.
    pub fn generate_bool(&mut self, percent: usize) -> bool {
        self.generate_below(100) < percent
    }

    pub fn choose<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.generate_below(choices.len())]
    }
}
