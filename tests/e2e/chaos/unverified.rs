//! The three situations in which `Unverified` is a correct verdict. In any other, the operator had
//! the evidence.

use std::time::Duration;

use jiff::Timestamp;

use super::sources::{KeyWrite, Sources};
use super::workloads::UsageKind;
use crate::support::*;

/// Kubernetes truncates times to whole seconds.
const TRUNCATION: Duration = Duration::from_secs(1);
/// A container reads its env vars up to this long before its reported start.
const READ_MARGIN: Duration = Duration::from_secs(AMBIGUITY_WINDOW_SECONDS as u64 + 1);

#[derive(Clone, Copy, Debug)]
pub struct Interval {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Interval {
    fn contains(self, time: Timestamp) -> bool {
        self.start <= time && time <= self.end
    }

    fn overlaps(self, other: Self) -> bool {
        self.start <= other.end && other.start <= self.end
    }

    /// The interval in which a container may have read a key. A file may be as old as its Pod.
    pub fn build_for_read(
        pod_created: Timestamp,
        container_started: Timestamp,
        usage_kind: UsageKind,
    ) -> Self {
        let start = if usage_kind.is_file() {
            pod_created
        } else {
            pod_created.max(container_started - READ_MARGIN)
        };
        Self {
            start: start - TRUNCATION,
            end: container_started + TRUNCATION,
        }
    }
}

/// What is known about one source, and about the interruptions of the operator's watch on it.
pub struct SourceEvidence<'a> {
    pub source: &'static str,
    pub sources: &'a Sources<'a>,
    /// Every stored status, oldest first.
    pub statuses: Vec<Status>,
    /// When an operator process exited. The next one replays what was not stored by then.
    pub exit_times: &'a [Timestamp],
    /// When a watch on the source's kind was answered with 410.
    pub expiry_times: Vec<Timestamp>,
}

impl SourceEvidence<'_> {
    /// Returns why a container that read `key` within `read_interval` may be `Unverified`, or
    /// `None` if it may not.
    pub fn find_justification(&self, key: &str, read_interval: Interval) -> Option<&'static str> {
        if self.has_reverted_value(key, read_interval) {
            return Some("a reverted value");
        }
        for write in self.sources.list_writes(self.source) {
            let outage = self.get_unrecorded_interval(write);
            if !outage.overlaps(read_interval) {
                continue;
            }
            if self.expiry_times.iter().any(|time| outage.contains(*time)) {
                return Some("a rejected replay");
            }
            if write.key == key
                && !write.has_timestamp
                && self.exit_times.iter().any(|time| outage.contains(*time))
            {
                return Some("a replayed write without a timestamp");
            }
        }
        None
    }

    /// Whether the container may have read either of two values, one of which was restored after
    /// the other.
    fn has_reverted_value(&self, key: &str, read_interval: Interval) -> bool {
        let writes = self.sources.get_writes(key);
        let is_readable = |index: usize| {
            let end = writes
                .get(index + 1)
                .map_or(Timestamp::MAX, |next| next.time);
            read_interval.overlaps(Interval {
                start: writes[index].time,
                end,
            })
        };
        for flip_index in (1..writes.len()).filter(|index| is_readable(*index)) {
            for original_index in 0..flip_index {
                for revert_index in flip_index + 1..writes.len() {
                    let is_revert = writes[revert_index].value == writes[original_index].value;
                    if is_revert && (is_readable(original_index) || is_readable(revert_index)) {
                        return true;
                    }
                }
            }
        }
        false
    }

    /// Returns the interval from the last status stored without `write` to the first one with it.
    /// It contains any outage during which the operator missed `write`.
    fn get_unrecorded_interval(&self, write: &KeyWrite) -> Interval {
        let mut start = Timestamp::UNIX_EPOCH;
        for status in &self.statuses {
            let stored_time = parse_timestamp(&status["ledger"]["asOf"]);
            if self.sources.get_observed_version(self.source, status) >= write.version {
                return Interval {
                    start,
                    end: stored_time + TRUNCATION,
                };
            }
            start = stored_time;
        }
        Interval {
            start,
            end: Timestamp::MAX,
        }
    }
}
