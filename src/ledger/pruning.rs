//! Limits the size of a ledger, by merging each revision that is not needed into the next.
//!
//! A merged revision records the interval that it covers. A container that is later found to have
//! started in that interval gets weaker evidence, but never a wrong result.

use std::collections::BTreeSet;

use super::{Ledger, MAX_DIFF_BYTES, content::KeyChange, revision::PrunedVersions};
use crate::{intern::Name, time::Time};

/// How many of the latest revisions are retained for `kubectl configrollout history`.
pub(super) const MIN_RETAINED_REVISIONS: usize = 10;
/// Replaces [`MIN_RETAINED_REVISIONS`] while the diffs exceed [`LARGE_DIFF_BYTES`].
const MIN_RETAINED_LARGE_REVISIONS: usize = 2;
/// Above this many revisions, recent ones are merged too.
pub(super) const MAX_RETAINED_REVISIONS: usize = 64;
/// Above this total size of the diffs, recent revisions are merged too, so that the next diff fits.
const LARGE_DIFF_BYTES: usize = MAX_DIFF_BYTES / 4;

/// An interval in which a container may have read the source. Both bounds are inclusive.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReadInterval {
    pub from: Time,
    pub until: Time,
}

/// What a ledger must retain.
pub struct Retention<'a> {
    /// The read intervals of the known containers.
    pub read_intervals: Vec<ReadInterval>,
    /// A container that its kubelet has not reported may have read any revision since this time.
    pub recent_since: Time,
    /// The numbers of the revisions that an approval or an attempt refers to.
    pub referenced_revisions: BTreeSet<u32>,
    /// The keys that consumers refer to by name.
    pub list_named_keys: &'a dyn Fn() -> BTreeSet<Name>,
    pub ignored_keys: &'a BTreeSet<Name>,
}

impl Retention<'_> {
    fn is_read_between(&self, from: Time, until: Time) -> bool {
        self.read_intervals
            .iter()
            .any(|interval| interval.from <= until && interval.until >= from)
    }
}

impl Ledger {
    pub fn prune_revisions(&mut self, retention: &Retention) {
        self.gaps.retain(|gap| {
            let is_recent = !gap.is_initial() && gap.until >= retention.recent_since;
            is_recent || retention.is_read_between(gap.from, gap.until)
        });

        let has_large_diffs = self.count_diff_bytes() > LARGE_DIFF_BYTES;
        let retained_count = if has_large_diffs {
            MIN_RETAINED_LARGE_REVISIONS
        } else {
            MIN_RETAINED_REVISIONS
        };
        if self.revisions.len() <= retained_count {
            return;
        }
        let last_changes = self.list_last_changes(retention);
        let mut index = 0;
        while index + retained_count < self.revisions.len() {
            let is_old = self.revisions[index + 1].observed_at < retention.recent_since;
            if (is_old || has_large_diffs) && !self.is_needed(index, retention, &last_changes) {
                self.merge_into_next(index);
                self.remove_reverted_keys(index);
            } else {
                index += 1;
            }
        }
        // The merge that covers the shortest interval is the least likely to affect a container
        // that is reported late.
        while self.revisions.len() > MAX_RETAINED_REVISIONS {
            let mergeable_indices = (1..self.revisions.len() - retained_count).filter(|index| {
                !last_changes.contains(&self.revisions[index + 1].number)
                    && !self.is_needed(*index, retention, &last_changes)
            });
            let get_merged_duration = |index: &usize| {
                self.revisions[index + 1]
                    .written_at
                    .duration_since(self.revisions[*index].earliest_written_at)
            };
            let Some(index) = mergeable_indices.min_by_key(get_merged_duration) else {
                return;
            };
            self.merge_into_next(index);
        }
    }

    fn is_needed(&self, index: usize, retention: &Retention, last_changes: &BTreeSet<u32>) -> bool {
        let revision = &self.revisions[index];
        let current_from = if index == 0 {
            Time::default()
        } else {
            revision.earliest_written_at
        };
        retention.is_read_between(current_from, self.revisions[index + 1].written_at)
            || retention.referenced_revisions.contains(&revision.number)
            || last_changes.contains(&revision.number)
            || self
                .node_caches
                .iter()
                .any(|entry| entry.revision == revision.number)
    }

    fn merge_into_next(&mut self, index: usize) {
        let previous = self.revisions.remove(index);
        self.superseded_ids
            .retain(|superseded| superseded.revision != previous.number);
        if index == 0 {
            self.revisions[0].discard_earlier_history();
        } else {
            self.revisions[index].merge_previous(previous);
        }
    }

    /// The numbers of the revisions that last changed what a consumer reads: each named key, and
    /// any key that is not ignored. Settle times, approvals and file refreshes count from these.
    fn list_last_changes(&self, retention: &Retention) -> BTreeSet<u32> {
        let named_keys = (retention.list_named_keys)();
        let mut numbers = BTreeSet::new();
        let mut visited_keys = BTreeSet::new();
        for revision in self.revisions.iter().rev() {
            for change in &revision.reverse_diff {
                if retention.ignored_keys.contains(&change.key) {
                    continue;
                }
                let is_last_named_change =
                    named_keys.contains(&change.key) && visited_keys.insert(&change.key);
                if is_last_named_change || numbers.is_empty() {
                    numbers.insert(revision.number);
                }
            }
            if revision.is_partial && numbers.is_empty() {
                numbers.insert(revision.number);
            }
        }
        numbers
    }

    /// Removes from the diff of the merged revision at `index` the keys that it changed and then
    /// reverted.
    fn remove_reverted_keys(&mut self, index: usize) {
        let revision = &self.revisions[index];
        if revision.is_partial {
            return;
        }
        let changes: Box<[KeyChange]> = revision
            .reverse_diff
            .iter()
            .filter(|change| self.get_key_state(index, &change.key) != change.previous_value.into())
            .cloned()
            .collect();
        if changes.len() < revision.reverse_diff.len() {
            self.revisions[index].reverse_diff = changes;
            self.revisions[index].pruned = PrunedVersions::AnyKeys;
        }
    }
}
