//! One entry of a source's history.

use std::{collections::BTreeMap, mem};

use super::content::KeyChange;
use crate::{api::id::WorkloadId, digest::Digest, intern::Name, time::Time};

/// A change of a source's content, including its creation and its deletion.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Revision {
    pub number: u32,
    /// The source's version that created this revision. For a watched deletion, the last version
    /// before it. `None` if unknown.
    pub resource_version: Option<u64>,
    /// The previous revision was current until at least this second. Equal to `written_at` if the
    /// write time is exact.
    pub earliest_written_at: Time,
    /// The revision was written in or before this second.
    pub written_at: Time,
    /// When the operator observed it, or just after `written_at` if that was much earlier.
    pub observed_at: Time,
    /// The digest of the whole content. `None` if the source did not exist.
    pub digest: Option<Digest>,
    /// The changed keys with their previous values, sorted by key.
    pub reverse_diff: Box<[KeyChange]>,
    /// The full diff was too large. `reverse_diff` lists some keys, changed or not, and the
    /// previous value of any other key is unknown.
    pub is_partial: bool,
    pub pruned: PrunedVersions,
    /// The digests of the Pods and container starts that were observed before this revision,
    /// although their timestamps are not earlier. Sorted. `None` if the revision was observed too
    /// late for that order to be reliable.
    pub preceding_instances: Option<Vec<Digest>>,
    /// The field manager that wrote it.
    pub manager: Option<Name>,
    /// How many workloads were restarted for it.
    pub restart_count: u32,
    /// The first few of those workloads.
    pub restarted_workloads: Vec<WorkloadId>,
}

/// What is known of the versions between a revision's `earliest_written_at` and `written_at`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PrunedVersions {
    /// No revision was merged into this one.
    None,
    /// They differed from this revision only in the keys of `reverse_diff`.
    ListedKeys,
    /// They may have differed in any key.
    AnyKeys,
}

impl Revision {
    pub(super) fn new(number: u32, written_at: Time, digest: Option<Digest>) -> Self {
        Self {
            number,
            resource_version: None,
            earliest_written_at: written_at,
            written_at,
            observed_at: written_at,
            digest,
            reverse_diff: Box::default(),
            is_partial: false,
            pruned: PrunedVersions::None,
            preceding_instances: None,
            manager: None,
            restart_count: 0,
            restarted_workloads: Vec::new(),
        }
    }

    /// Whether it replaced the previous revision in one known second.
    pub fn is_dated(&self) -> bool {
        self.earliest_written_at == self.written_at
    }

    /// The keys that it changed. `None` if the diff is partial.
    pub fn get_changes(&self) -> Option<&[KeyChange]> {
        (!self.is_partial).then_some(&self.reverse_diff)
    }

    pub fn find_change(&self, key: &str) -> Option<&KeyChange> {
        let index = self
            .reverse_diff
            .binary_search_by(|change| (*change.key).cmp(key))
            .ok()?;
        Some(&self.reverse_diff[index])
    }

    pub fn may_change_key(&self, key: &str) -> bool {
        self.is_partial || self.find_change(key).is_some()
    }

    /// Makes this the first revision, which also covers all earlier time, with unknown contents.
    pub(super) fn discard_earlier_history(&mut self) {
        self.earliest_written_at = Time::default();
        self.reverse_diff = Box::default();
        self.is_partial = false;
        self.pruned = PrunedVersions::AnyKeys;
    }

    /// Extends the diff and the write interval of this revision by those of `previous`.
    pub(super) fn merge_previous(&mut self, previous: Self) {
        let mut previous_values = BTreeMap::new();
        // After a partial diff, the earlier value of every key that it does not list is unknown.
        if !previous.is_partial {
            for change in mem::take(&mut self.reverse_diff) {
                previous_values.insert(change.key, change.previous_value);
            }
        }
        for change in previous.reverse_diff {
            previous_values.insert(change.key, change.previous_value);
        }
        self.reverse_diff = previous_values
            .into_iter()
            .map(|(key, previous_value)| KeyChange {
                key,
                previous_value,
            })
            .collect();
        self.is_partial |= previous.is_partial;
        self.earliest_written_at = previous.earliest_written_at;
        let pruned = if self.is_partial {
            PrunedVersions::AnyKeys
        } else {
            PrunedVersions::ListedKeys
        };
        self.pruned = pruned.max(self.pruned).max(previous.pruned);
    }
}
