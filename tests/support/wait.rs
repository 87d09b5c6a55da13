//! Polling for conditions.

use std::thread::sleep;
use std::time::{Duration, Instant};

use jiff::Timestamp;

/// A container that restarts within this many seconds of a write may have read the old data or the
/// new data.
pub const AMBIGUITY_WINDOW_SECONDS: i64 = 5;

/// Only a failing test reaches this timeout.
pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(90);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const ASSERTION_INTERVAL: Duration = Duration::from_millis(500);

/// Polls `probe` until it returns a value. `description` completes "waiting for ...".
#[track_caller]
pub fn wait_for<T>(description: &str, probe: impl FnMut() -> Option<T>) -> T {
    wait_for_with_timeout(DEFAULT_TIMEOUT, description, probe)
}

/// Polls `predicate` until it returns true.
#[track_caller]
pub fn wait_until(description: &str, mut predicate: impl FnMut() -> bool) {
    wait_for(description, || predicate().then_some(()));
}

#[track_caller]
pub fn wait_for_with_timeout<T>(
    timeout: Duration,
    description: &str,
    mut probe: impl FnMut() -> Option<T>,
) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(
            start.elapsed() < timeout,
            "timed out after {timeout:?} waiting for {description}"
        );
        sleep(POLL_INTERVAL);
    }
}

/// Repeats `assertions` for `seconds`. Use it only for properties that no event can confirm, such
/// as the absence of a restart loop.
pub fn assert_holds_for(seconds: u64, mut assertions: impl FnMut()) {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    while Instant::now() < deadline {
        sleep(ASSERTION_INTERVAL);
        assertions();
    }
}

/// Kubernetes timestamps have a resolution of one second, so a test separates two events with this
/// function if their order must be provable from the objects.
pub fn sleep_until_seconds_after(seconds: i64, start: Timestamp) {
    wait_until(&format!("{seconds}s after {start}"), || {
        Timestamp::now().as_second() >= start.as_second() + seconds
    });
}
