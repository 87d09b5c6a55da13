//! Finds the next time at which several windows are all open.

use std::{cell::RefCell, collections::HashMap, hash::BuildHasher, time::Duration};

use super::{DAY, Window};
use crate::time::{SECOND, Time};

/// Windows that do not overlap in this many iterations of the search count as never overlapping.
const MAX_SEARCH_ITERATIONS: usize = 2000;
/// Windows that do not overlap within five years count as never overlapping.
const SEARCH_HORIZON: Duration = Duration::from_hours(5 * 366 * 24);
/// How long after a change of the UTC offset local times may still repeat.
const MAX_REPEATED_TIME: Duration = Duration::from_hours(2);
pub(super) const MAX_CACHE_ENTRIES: usize = 7000;

thread_local! {
    /// Keyed by a hash of the windows' contents, since every write to an object reparses them.
    pub(super) static SEARCH_CACHE: RefCell<HashMap<u64, SearchResult>> = RefCell::default();
}

/// The result of [`find_next_opening`] for every `now` from `valid_from` to `valid_until`.
#[derive(Clone, Copy)]
pub(super) struct SearchResult {
    opens_at: Option<Time>,
    valid_from: Time,
    valid_until: Time,
}

/// The earliest time at or after `now` at which all `windows` are open. `None` if there is none.
pub fn find_next_opening(windows: &[&Window], now: Time) -> Option<Time> {
    if windows.is_empty() {
        return Some(now);
    }
    SEARCH_CACHE.with_borrow_mut(|cache| {
        let contents = windows.iter().map(|window| {
            (
                window.schedule.as_str(),
                window.duration,
                window.zone.iana_name(),
            )
        });
        let key = cache.hasher().hash_one(contents.collect::<Vec<_>>());
        if let Some(cached) = cache.get(&key)
            && (cached.valid_from..=cached.valid_until).contains(&now)
        {
            return cached.opens_at;
        }
        let result = search_overlap(windows, now);
        if result.valid_until > now {
            if cache.len() >= MAX_CACHE_ENTRIES {
                // The iteration order is random, so this evicts a random half.
                cache
                    .extract_if(|_, _| true)
                    .take(MAX_CACHE_ENTRIES / 2)
                    .for_each(drop);
            }
            cache.insert(key, result);
        }
        result.opens_at
    })
}

fn search_overlap(windows: &[&Window], now: Time) -> SearchResult {
    let horizon = now + SEARCH_HORIZON;
    let search = if are_disjoint_by_time_of_day(windows, now, horizon) {
        Search::NoneBefore(horizon)
    } else {
        find_overlap(windows, now, horizon)
    };
    match search {
        Search::Found(time) => SearchResult {
            opens_at: Some(time),
            valid_from: now,
            valid_until: time,
        },
        // The horizon moves with `now`, so this result expires.
        Search::NoneBefore(end) => SearchResult {
            opens_at: None,
            valid_from: now,
            valid_until: end.min(now + DAY),
        },
    }
}

/// A fast check for windows that depend on the date. If they are disjoint by their times of day
/// alone, they are disjoint on any dates, and that search is periodic.
fn are_disjoint_by_time_of_day(windows: &[&Window], now: Time, horizon: Time) -> bool {
    if windows.len() <= 1 || windows.iter().all(|window| window.period.is_some()) {
        return false;
    }
    let daily_windows: Vec<_> = windows.iter().map(|window| window.to_daily()).collect();
    let search = find_overlap(&daily_windows.iter().collect::<Vec<_>>(), now, horizon);
    matches!(search, Search::NoneBefore(end) if end >= horizon)
}

enum Search {
    Found(Time),
    NoneBefore(Time),
}

/// Advances a candidate time to each window's next opening in turn, until all are open at it.
///
/// While no UTC offset changes, periodic windows repeat. So after one period without an overlap,
/// the search skips to the next change of an offset, or ends if there is none.
fn find_overlap(windows: &[&Window], now: Time, horizon: Time) -> Search {
    // Each period divides the longer ones.
    let period = windows.iter().try_fold(Duration::ZERO, |longest, window| {
        Some(longest.max(window.period?))
    });
    let mut interval = PeriodicInterval::find(windows, now, now);
    let mut candidate = now;
    for _ in 0..MAX_SEARCH_ITERATIONS {
        let Some(latest) = windows
            .iter()
            .try_fold(candidate, |time, window| window.find_open_time(time))
        else {
            return Search::NoneBefore(horizon);
        };
        if latest == candidate {
            return Search::Found(candidate);
        }
        if candidate > horizon {
            break;
        }
        candidate = latest;
        let Some(period) = period else { continue };
        if interval.end.is_some_and(|end| candidate >= end) {
            interval = PeriodicInterval::find(windows, now, candidate);
        }
        if candidate >= interval.start + period {
            let Some(end) = interval.end else {
                return Search::NoneBefore(horizon);
            };
            candidate = end;
        }
    }
    Search::NoneBefore(candidate)
}

/// A time interval in which no change of a UTC offset affects any of the windows.
struct PeriodicInterval {
    start: Time,
    /// `None` if no offset changes again.
    end: Option<Time>,
}

impl PeriodicInterval {
    /// Returns the interval between the offset changes around `time`, starting no earlier than
    /// `search_start`.
    fn find(windows: &[&Window], search_start: Time, time: Time) -> Self {
        let mut interval = Self {
            start: search_start,
            end: None,
        };
        for window in windows {
            // `preceding` excludes its argument, and offsets change at whole seconds.
            if let Some(previous) = window
                .zone
                .preceding((time.truncate_to_second() + SECOND).to_timestamp())
                .next()
            {
                let unaffected_from =
                    Time::from(previous.timestamp()) + MAX_REPEATED_TIME + window.duration;
                interval.start = interval.start.max(unaffected_from);
            }
            if let Some(next) = window.zone.following(time.to_timestamp()).next() {
                let next = Time::from(next.timestamp());
                interval.end = Some(interval.end.map_or(next, |end| end.min(next)));
            }
        }
        interval
    }
}
