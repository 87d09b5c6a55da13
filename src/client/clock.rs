//! An estimate of the API server's clock, from the `Date` headers of its responses.

use std::sync::atomic::{AtomicI64, Ordering};

use http::{HeaderMap, header::DATE};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};

use crate::time::Time;

#[derive(Default)]
pub(super) struct ServerClock {
    /// The API server's time minus the local time.
    offset_milliseconds: AtomicI64,
}

impl ServerClock {
    pub fn now(&self) -> Time {
        let offset = self.offset_milliseconds.load(Ordering::Relaxed);
        Time::from_millis(Timestamp::now().as_millisecond() + offset)
    }

    /// Moves the offset by the least amount that agrees with the `Date` in `headers`, which belong
    /// to a request that was sent at the local time `sent_at`.
    pub fn update_offset(&self, headers: &HeaderMap, sent_at: Timestamp) {
        let Some(date) = parse_date_header(headers) else {
            return;
        };
        // `date` is truncated to a whole second, and was generated between `sent_at` and now.
        let min_offset = date.as_millisecond() - Timestamp::now().as_millisecond();
        let max_offset = date.as_millisecond() + 1000 - sent_at.as_millisecond();
        // `clamp` would panic if the local clock has been set back since `sent_at`.
        let offset = self.offset_milliseconds.load(Ordering::Relaxed);
        self.offset_milliseconds
            .store(offset.min(max_offset).max(min_offset), Ordering::Relaxed);
    }
}

fn parse_date_header(headers: &HeaderMap) -> Option<Timestamp> {
    let date = headers.get(DATE)?.to_str().ok()?;
    DateTimeParser::new().parse_timestamp(date).ok()
}
