//! Maintenance windows: a cron expression, a duration and a time zone.

mod overlap;
#[cfg(test)]
mod tests;

use std::{fmt, sync::LazyLock, time::Duration};

use croner::{Cron, CronPattern, JobType, parser::CronParser};
use jiff::{
    Timestamp, Zoned,
    tz::{AmbiguousOffset, TimeZone},
};

pub use self::overlap::find_next_opening;
use super::reader::AnnotationReader;
use crate::{
    api::names::PREFIX,
    text::sanitize_and_truncate,
    time::{Time, format_duration, parse_duration},
};

const DAY: Duration = Duration::from_hours(24);
const DEFAULT_DURATION: Duration = Duration::from_hours(1);
/// The status repeats the expression, so its length is limited. An expression that lists every
/// minute, hour, day and month has about 350 bytes.
const MAX_CRON_LENGTH: usize = 512;

#[derive(Debug)]
pub struct Window {
    /// The local times at which the window opens.
    schedule: Cron,
    duration: Duration,
    zone: TimeZone,
    /// The interval at which the openings repeat in local time. `None` if they depend on the date.
    period: Option<Duration>,
}

impl Window {
    /// `None` if the `window` annotation is missing or invalid.
    pub(super) fn from_annotations(reader: &mut AnnotationReader) -> Option<Self> {
        let duration = reader.parse_value("window-duration", parse_positive_duration);
        let zone = reader.parse_value("window-time-zone", parse_time_zone);
        let schedule = reader.parse_value("window", parse_cron)?;
        Some(Self {
            period: get_period(&schedule.pattern),
            schedule,
            duration: duration.unwrap_or(DEFAULT_DURATION),
            zone: zone.unwrap_or(TimeZone::UTC),
        })
    }

    /// Returns a window that opens at the same times of day, on every date.
    fn to_daily(&self) -> Self {
        static EVERY_DATE: LazyLock<Cron> =
            LazyLock::new(|| "* * * * *".parse().expect("the expression is valid"));
        let pattern = &self.schedule.pattern;
        let mut schedule = EVERY_DATE.clone();
        schedule.pattern.seconds.clone_from(&pattern.seconds);
        schedule.pattern.minutes.clone_from(&pattern.minutes);
        schedule.pattern.hours.clone_from(&pattern.hours);
        Self {
            schedule,
            duration: self.duration,
            zone: self.zone.clone(),
            period: Some(DAY),
        }
    }

    /// The earliest time at or after `now` at which this window is open.
    fn find_open_time(&self, now: Time) -> Option<Time> {
        #[cfg(test)]
        tests::CRON_EVALUATION_COUNT.set(tests::CRON_EVALUATION_COUNT.get() + 1);
        let earliest = (now - self.duration)
            .truncate_to_second()
            .to_timestamp()
            .to_zoned(self.zone.clone());
        Some(now.max(self.find_opening_after(&earliest)?.into()))
    }

    fn find_opening_after(&self, start: &Zoned) -> Option<Timestamp> {
        // A skipped local time opens at the end of the gap. croner would find that by trying each
        // second of the gap.
        if self.schedule.determine_job_type() == JobType::FixedTime {
            let local_time = self
                .schedule
                .find_next_occurrence(&start.datetime(), false)
                .ok()?;
            let opening = self.zone.to_ambiguous_timestamp(local_time);
            match opening.offset() {
                AmbiguousOffset::Unambiguous { .. } => return opening.unambiguous().ok(),
                AmbiguousOffset::Gap { .. } => {
                    return Some(
                        self.zone
                            .following(opening.earlier().ok()?)
                            .next()?
                            .timestamp(),
                    );
                }
                AmbiguousOffset::Fold { .. } => {}
            }
        }
        Some(
            self.schedule
                .find_next_occurrence(start, false)
                .ok()?
                .timestamp(),
        )
    }
}

fn parse_positive_duration(text: &str) -> Result<Duration, String> {
    let duration = parse_duration(text)?;
    if duration.is_zero() {
        return Err("use a duration above 0".into());
    }
    Ok(duration)
}

fn parse_time_zone(text: &str) -> Result<TimeZone, String> {
    TimeZone::get(text.trim()).map_err(|_| "use an IANA name such as UTC or Europe/Berlin".into())
}

fn parse_cron(text: &str) -> Result<Cron, String> {
    let text = text.trim().trim_matches(['"', '\'']);
    let cause = if text.len() > MAX_CRON_LENGTH {
        format!("of up to {MAX_CRON_LENGTH} bytes")
    } else if text.contains("TZ=") {
        format!("and put the time zone in {PREFIX}window-time-zone")
    } else {
        // Like a CronJob, accept `@midnight`, and `0/6` for `0-23/6`.
        let text = if text.eq_ignore_ascii_case("@midnight") {
            "@daily"
        } else {
            text
        };
        match CronParser::builder()
            .sloppy_ranges(true)
            .build()
            .parse(text)
        {
            Ok(cron) => return Ok(cron),
            Err(error) => format!("({})", sanitize_and_truncate(&error.to_string(), 120)),
        }
    };
    Err(format!(
        "use a cron expression such as \"0 2 * * MON-FRI\" {cause}"
    ))
}

/// See [`Window::period`].
fn get_period(pattern: &CronPattern) -> Option<Duration> {
    let is_unrestricted = |field: &croner::CronComponent| {
        field.values().len() == usize::from(field.max - field.min) + 1
    };
    let matches_every_date = [&pattern.days, &pattern.months, &pattern.years]
        .into_iter()
        .all(is_unrestricted);
    if !matches_every_date || pattern.days_of_week.has_modifiers() {
        None
    } else if !pattern.is_dow_wildcard() {
        Some(DAY * 7)
    } else if !is_unrestricted(&pattern.hours) {
        Some(DAY)
    } else {
        Some(Duration::from_hours(1))
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let zone = self.zone.iana_name().unwrap_or("UTC");
        write!(
            f,
            "{} for {} ({zone})",
            self.schedule.as_str(),
            format_duration(self.duration)
        )
    }
}
