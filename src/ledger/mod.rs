//! The history of one source, as digests. Staleness depends on it, and Kubernetes does not record
//! it.
//!
//! Only the current content is stored in full. Each [`Revision`] has a reverse diff, which leads to
//! the content of the previous one. `recording` adds revisions, `dating` sets their times,
//! `pruning` merges those that are no longer needed, and [`codec`] defines the stored format.

mod attempt;
pub mod codec;
mod content;
mod dating;
mod gap;
mod observation;
mod pruning;
mod recording;
mod revision;
#[cfg(test)]
mod tests;
mod version;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

pub use self::{
    attempt::{
        Attempt, AttemptPhase, DeliveredRevision, DeliveryMethod, FLAP_WINDOW, ProgressMark, Soak,
        UNKNOWN_KEY, WorkloadAttempt,
    },
    content::{Content, KeyChange, KeyState, ValueDigest},
    gap::WatchGap,
    observation::{EventOrigin, ObservationContext},
    pruning::{ReadInterval, Retention},
    revision::{PrunedVersions, Revision},
    version::{DataWrite, SourceVersion},
};
use crate::{digest::Digest, intern::Name, time::Time};

/// A container in an older Pod that starts this soon after a change may have read the old value.
pub const RACE_WINDOW: Duration = Duration::from_secs(5);
/// A higher revision number indicates corruption, and would soon overflow.
pub const MAX_REVISION: u32 = u32::MAX / 2;
/// If a change is observed later than this after its write, the order in which it and a Pod were
/// observed does not show the order in which they happened.
pub const MAX_WATCH_LAG: Duration = Duration::from_secs(2);
/// The size limit for the diffs of all revisions. A revision that exceeds it gets a partial diff.
const MAX_DIFF_BYTES: usize = 96 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ledger {
    /// Distinguishes this history from any other of the same source: that of an earlier ledger, or
    /// one that was not stored before a crash. Their revisions may have the same numbers and
    /// values, and must not get the same restart tokens. A write in a watch gap changes it too,
    /// since a Pod with the last token may have read a value that was then reverted.
    pub id: Digest,
    /// The earlier values of `id` that belong to a retained revision, oldest first.
    pub superseded_ids: Vec<SupersededId>,
    /// `None` while the source does not exist.
    pub current: Option<SourceVersion>,
    /// Oldest first, and never empty. The first one also covers all earlier time.
    pub revisions: Vec<Revision>,
    pub gaps: Vec<WatchGap>,
    /// Sorted by node.
    pub node_caches: Vec<NodeCacheEntry>,
    /// When the current burst of edits began.
    pub burst_started_at: Time,
    /// The keys with whose current value a canary has stayed healthy.
    pub verified_keys: BTreeSet<Name>,
    /// The recent rounds of restarts, oldest first.
    pub rounds: Vec<RestartRound>,
    /// Why the previous ledger could not be used.
    pub reset_reason: Option<ResetReason>,
}

/// An earlier [`Ledger::id`]. It identifies the restart tokens computed while it was current.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SupersededId {
    pub id: Digest,
    /// The number of the latest revision at that time.
    pub revision: u32,
    /// The source's version that superseded it. For a deletion, the last version before it.
    /// `None` if the source did not exist before or after.
    pub resource_version: Option<u64>,
}

/// A node whose kubelet still serves an immutable version of the source that has been deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeCacheEntry {
    /// The digest of the node's name, so that 5,000 entries fit in the stored ledger.
    pub node: Digest,
    /// The number of the revision that the kubelet serves.
    pub revision: u32,
}

/// The restarts for one revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RestartRound {
    pub revision: u32,
    pub started_at: Time,
    /// The round fixes a failed rollout.
    pub is_remediation: bool,
    pub has_canary_passed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResetReason {
    Deleted,
    Corrupt,
    KeyRotated,
}

impl Ledger {
    /// The ledger of a source that does not exist yet.
    pub fn for_missing_source(now: Time) -> Self {
        Self {
            id: Digest::from_bytes(now.as_millis().to_le_bytes()),
            superseded_ids: Vec::new(),
            current: None,
            revisions: vec![Revision::new(0, Time::default(), None)],
            gaps: Vec::new(),
            node_caches: Vec::new(),
            burst_started_at: Time::default(),
            verified_keys: BTreeSet::new(),
            rounds: Vec::new(),
            reset_reason: None,
        }
    }

    /// The ledger of a source that existed before the operator began to watch it.
    pub fn from_initial_list(version: SourceVersion, now: Time) -> Self {
        let mut revision = Revision::new(1, version.data_written_at, version.compute_digest());
        revision.manager = version.writes.last().map(|write| write.manager.clone());
        Self {
            revisions: vec![revision],
            gaps: vec![WatchGap::from_initial_version(&version, now)],
            current: Some(version),
            ..Self::for_missing_source(now)
        }
    }

    /// Adapts a new ledger to a ConfigRollout that had one before. Its revision numbers continue
    /// after `highest_revision`, so that no earlier approval matches one.
    pub fn reset_after_loss(&mut self, highest_revision: u32, reason: Option<ResetReason>) {
        for revision in &mut self.revisions {
            revision.number = revision.number.saturating_add(highest_revision);
        }
        self.superseded_ids.clear();
        self.reset_reason = reason;
        if reason.is_none() {
            return;
        }
        // The lost ledger might have shown that these writes changed nothing.
        for gap in &mut self.gaps {
            for write in Arc::make_mut(&mut gap.writes) {
                write.proves_change = false;
            }
        }
    }

    pub fn get_latest(&self) -> &Revision {
        &self.revisions[self.get_latest_index()]
    }

    pub fn get_latest_index(&self) -> usize {
        self.revisions.len() - 1
    }

    /// `None` if the source does not exist, or if its keys are unknown.
    pub fn get_content(&self) -> Option<&Content> {
        self.current.as_ref()?.content.as_ref()
    }

    /// The state of `key` in the revision at `index`.
    pub fn get_key_state(&self, index: usize, key: &str) -> KeyState {
        let digest = self.revisions[index].digest;
        if digest.is_none() {
            return KeyState::Absent;
        }
        if digest != self.get_latest().digest {
            for revision in &self.revisions[index + 1..] {
                if let Some(change) = revision.find_change(key) {
                    return change.previous_value.into();
                }
                if revision.is_partial {
                    return KeyState::Unknown;
                }
                if revision.digest.is_none() {
                    return KeyState::Absent;
                }
            }
        }
        match self.get_content() {
            Some(content) => content.get(key).into(),
            None => KeyState::Unknown,
        }
    }

    /// The index of the revision that the kubelet of `node` serves instead of the latest one.
    pub fn find_cached_index(&self, node: Option<&Name>) -> Option<usize> {
        if self.node_caches.is_empty() {
            return None;
        }
        let node_digest = Digest::from_bytes(node?.as_str());
        let entry_index = self
            .node_caches
            .binary_search_by_key(&node_digest, |entry| entry.node)
            .ok()?;
        Some(self.find_revision_index(self.node_caches[entry_index].revision))
    }

    pub fn remove_node_cache(&mut self, node: &str) {
        let node_digest = Digest::from_bytes(node);
        self.node_caches.retain(|entry| entry.node != node_digest);
    }

    /// The index of revision `number`, or of the nearest earlier one if it has been pruned.
    pub fn find_revision_index(&self, number: u32) -> usize {
        self.revisions
            .partition_point(|revision| revision.number <= number)
            .saturating_sub(1)
    }

    /// The round of restarts for the latest revision, if it has begun.
    pub fn get_latest_round(&self) -> Option<&RestartRound> {
        self.rounds
            .last()
            .filter(|round| round.revision == self.get_latest().number)
    }

    /// The revision that the source's `resource_version` created, if its write time is exact.
    pub fn find_dated_revision(&self, resource_version: u64) -> Option<&Revision> {
        self.revisions[1..].iter().find(|revision| {
            revision.digest.is_some()
                && revision.resource_version == Some(resource_version)
                && revision.is_dated()
        })
    }

    /// The resourceVersion from which a watch would deliver every version that is not recorded.
    pub fn get_last_version(&self) -> Option<u64> {
        let resource_version = match &self.current {
            Some(current) => current.resource_version,
            None => self.get_latest().resource_version?,
        };
        // The API server starts a watch from version 0 at an arbitrary version.
        (resource_version > 0).then_some(resource_version)
    }

    /// Whether a revision after revision `number` may have changed `key`.
    pub fn has_key_changed_since(&self, number: u32, key: &str) -> bool {
        self.revisions
            .iter()
            .any(|revision| revision.number > number && revision.may_change_key(key))
    }

    /// Whether the ledger has a later version than `observed`. Another replica may have recorded
    /// more than this replica's watch has delivered.
    pub fn is_ahead_of(&self, observed: Option<&SourceVersion>) -> bool {
        let (Some(current), Some(observed)) = (&self.current, observed) else {
            return false;
        };
        current.uid == observed.uid
            && current.resource_version > observed.resource_version
            && current.content.is_some()
    }

    fn has_never_existed(&self) -> bool {
        self.revisions
            .iter()
            .all(|revision| revision.digest.is_none() && revision.pruned == PrunedVersions::None)
    }

    fn count_diff_bytes(&self) -> usize {
        self.revisions
            .iter()
            .map(|revision| content::estimate_diff_bytes(&revision.reverse_diff))
            .sum()
    }
}
