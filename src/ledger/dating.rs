//! Determines when a version of a source was written.
//!
//! `managedFields` can show that a write happened, but never that none did. So its latest timestamp
//! is used only if it has advanced since the directly preceding version. The time of any other
//! version is derived from when and how the operator observed it.

use super::{
    Ledger, MAX_WATCH_LAG,
    observation::{EventOrigin, ObservationContext},
    revision::Revision,
    version::SourceVersion,
};
use crate::time::{SECOND, Time};

/// The first and the last second in which a version may have been written.
pub(super) struct WriteTime {
    pub earliest: Time,
    pub latest: Time,
}

impl WriteTime {
    fn from_second(second: Time) -> Self {
        Self {
            earliest: second,
            latest: second,
        }
    }

    /// Sets the times of a new `revision`, and the Pods and containers known to precede it.
    pub fn apply_to(&self, revision: &mut Revision, context: &ObservationContext) {
        revision.earliest_written_at = self.earliest;
        revision.written_at = self.latest;
        if let Some(standby_revision) = context.standby_revision {
            revision.observed_at = standby_revision.observed_at;
            revision
                .preceding_instances
                .clone_from(&standby_revision.preceding_instances);
        } else if context.origin == EventOrigin::Watch {
            revision.observed_at = context.now;
            if context.now < self.latest + MAX_WATCH_LAG {
                revision.preceding_instances = Some((context.list_instances_since)(self.latest));
            }
        } else {
            // Restarts wait for `observed_at`, so their Pods are created after `written_at`.
            revision.observed_at = self.latest + SECOND;
        }
    }
}

impl Ledger {
    /// When `next` was written, or when the source was deleted if `next` is `None`.
    pub(super) fn estimate_write_time(
        &self,
        next: Option<&SourceVersion>,
        context: &ObservationContext,
    ) -> WriteTime {
        let previous = self.get_latest();
        if let Some(standby_revision) = context.standby_revision {
            let written_at = standby_revision
                .written_at
                .max(previous.earliest_written_at);
            return WriteTime::from_second(written_at);
        }
        let previous_modified_at = match &self.current {
            Some(current) => current.modified_at,
            None => previous.earliest_written_at,
        };
        if let Some(next) = next {
            if self.has_never_existed() && context.origin.is_list() {
                return WriteTime::from_second(next.created_at);
            }
            let is_new_object = self
                .current
                .as_ref()
                .is_none_or(|current| current.uid != next.uid);
            // An object that the plugin only simulates has no creation time.
            let (timestamp, lower_bound) = if is_new_object {
                (next.created_at, Time::default())
            } else {
                (next.modified_at, previous_modified_at)
            };
            if !context.origin.is_list() && timestamp > lower_bound {
                return WriteTime::from_second(timestamp);
            }
        }
        let latest = context.now.truncate_to_second().max(previous.written_at);
        if context.origin == EventOrigin::Watch {
            return WriteTime::from_second(latest);
        }
        let earliest = context
            .origin
            .get_lower_bound()
            .max(previous_modified_at)
            .max(previous.earliest_written_at);
        WriteTime {
            earliest: earliest.min(latest),
            latest,
        }
    }

    /// Corrects the revisions whose write time is after `limit`, the write time of a later version.
    pub(super) fn clamp_write_times(&mut self, limit: Time) {
        let first_late_index = self
            .revisions
            .partition_point(|revision| revision.written_at <= limit)
            .max(1);
        let lower_bound = self.revisions[first_late_index - 1].written_at.min(limit);
        for revision in &mut self.revisions[first_late_index..] {
            // Such a revision has the time of its arrival through a stalled watch, so its write
            // time is unknown.
            let has_arrived_late = revision.earliest_written_at >= limit + MAX_WATCH_LAG;
            revision.earliest_written_at = if has_arrived_late {
                lower_bound
            } else {
                revision.earliest_written_at.min(limit)
            };
            revision.written_at = limit;
            revision.observed_at = revision.observed_at.min(limit + SECOND);
            revision.preceding_instances = None;
        }
    }
}
