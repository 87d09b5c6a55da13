//! The delays between retries of a failed request.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

const MIN_DELAY: Duration = Duration::from_millis(200);
/// Enough doublings of [`MIN_DELAY`] to exceed any maximum delay in use.
const MAX_DOUBLING_COUNT: u32 = 16;

/// An exponential backoff with jitter, from 200 ms up to `max_delay`.
pub struct Backoff {
    delays: ExponentialBackoff,
    max_delay: Duration,
}

impl Backoff {
    pub fn new(max_delay: Duration) -> Self {
        let builder = ExponentialBuilder::new()
            .with_min_delay(MIN_DELAY)
            // Jitter adds up to 100% after backon has applied this limit.
            .with_max_delay(max_delay / 2)
            .with_jitter()
            .without_max_times();
        Self {
            delays: builder.build(),
            max_delay,
        }
    }

    pub fn next_delay(&mut self) -> Duration {
        self.delays.next().unwrap_or(self.max_delay)
    }
}

/// The delay that a new [`Backoff`] returns for the last of `failure_count` consecutive failures.
pub(super) fn compute_retry_delay(failure_count: u32, max_delay: Duration) -> Duration {
    let index = failure_count.saturating_sub(1).min(MAX_DOUBLING_COUNT);
    let delay = Backoff::new(max_delay).delays.nth(index as usize);
    delay.unwrap_or(max_delay)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_from_the_minimum_and_never_exceed_the_maximum() {
        let max_delay = Duration::from_secs(10);
        let mut backoff = Backoff::new(max_delay);
        let delays: Vec<_> = (0..50).map(|_| backoff.next_delay()).collect();
        assert!((MIN_DELAY..=2 * MIN_DELAY).contains(&delays[0]));
        assert!(delays[49] >= max_delay / 2);
        assert!(delays.iter().all(|delay| *delay <= max_delay));
    }
}
