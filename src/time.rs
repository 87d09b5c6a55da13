//! Timestamps and durations.

use std::{
    fmt,
    ops::{Add, Sub},
    str::FromStr,
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

pub const SECOND: Duration = Duration::from_secs(1);

/// Milliseconds since the Unix epoch, on the API server's clock.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Time(i64);

impl Time {
    pub const fn from_millis(millis: i64) -> Self {
        Self(millis)
    }

    pub fn as_millis(self) -> i64 {
        self.0
    }

    /// Rounds down to the precision with which Kubernetes stores timestamps.
    pub fn truncate_to_second(self) -> Self {
        Self(self.0 - self.0.rem_euclid(1000))
    }

    /// Zero if `earlier` is after `self`.
    pub fn duration_since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }

    pub fn to_timestamp(self) -> Timestamp {
        Timestamp::from_millisecond(self.0).unwrap_or(Timestamp::MAX)
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Self {
        Self(timestamp.as_millisecond())
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add_unsigned(duration.as_millis() as u64))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub_unsigned(duration.as_millis() as u64))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_timestamp().fmt(f)
    }
}

impl FromStr for Time {
    type Err = jiff::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.trim().parse::<Timestamp>().map(Self::from)
    }
}

pub const DURATION_SYNTAX: &str = "a duration such as 500ms, 30s, 5m or 1h30m, up to 720h";

/// Parses `30s`, `1H 30m` or `2 minutes`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let mut text = text.trim().to_lowercase();
    if text.parse::<f64>().is_ok() {
        text.push('s');
    }
    text.parse::<SignedDuration>()
        .ok()
        .filter(|duration| *duration <= SignedDuration::from_hours(720))
        .and_then(|duration| duration.try_into().ok())
        .ok_or_else(|| format!("use {DURATION_SYNTAX}"))
}

/// Formats `duration` in a syntax that [`parse_duration`] accepts.
pub fn format_duration(duration: Duration) -> String {
    format!(
        "{:#}",
        SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX)
    )
    .replace(' ', "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_parsed_leniently_and_survive_a_round_trip() {
        for (text, expected_millis) in [
            ("2s", Some(2000)),
            (" 1H 30m\r\n", Some(5_400_000)),
            ("2 minutes", Some(120_000)),
            ("1.5s", Some(1500)),
            ("0", Some(0)),
            ("45", Some(45_000)),
            ("-1s", None),
            ("721h", None),
            ("soon", None),
            ("", None),
        ] {
            let duration = parse_duration(text).ok();
            assert_eq!(
                duration,
                expected_millis.map(Duration::from_millis),
                "{text:?}"
            );
            assert_eq!(
                duration.and_then(|parsed| parse_duration(&format_duration(parsed)).ok()),
                duration
            );
        }
    }
}
