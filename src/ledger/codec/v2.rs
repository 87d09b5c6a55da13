//! Ledger format 2, and the migration from format 1. It reuses the parts that did not change.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::v1;
pub use super::v1::{
    Attempt, ContentEntry, DataWrite, DeliveredRevision, DeliveryMethod, Digest, KeyChange,
    NodeCacheEntry, ResetReason, RestartRound, Soak, SourceKind, Time, ValueDigest, WatchGap,
    WorkloadId,
};
use crate::intern::Name;

/// The stored form of a resourceVersion that is unknown.
pub const NO_RESOURCE_VERSION: u64 = 0;

#[derive(Serialize, Deserialize)]
pub struct Ledger {
    pub id: Digest,
    pub superseded_ids: Vec<SupersededId>,
    pub digest_key_id: Option<Digest>,
    pub annotations: BTreeMap<String, String>,
    pub current: Option<SourceVersion>,
    pub revisions: Vec<Revision>,
    pub gaps: Vec<WatchGap>,
    pub node_caches: Vec<NodeCacheEntry>,
    pub burst_started_at: Time,
    pub verified_keys: BTreeSet<Name>,
    pub rounds: Vec<RestartRound>,
    pub reset_reason: Option<ResetReason>,
    pub attempts: Vec<Attempt>,
    pub named_values: Vec<KeyChange>,
}

#[derive(Serialize, Deserialize)]
pub struct SupersededId {
    pub id: Digest,
    pub revision: u32,
    pub resource_version: u64,
}

#[derive(Serialize, Deserialize)]
pub struct SourceVersion {
    pub uid: [u8; 16],
    pub resource_version: u64,
    pub created_at: Time,
    pub is_immutable: bool,
    pub data_written_at: Time,
    pub modified_at: Time,
    pub content: Option<Vec<ContentEntry>>,
}

#[derive(Serialize, Deserialize)]
pub struct Revision {
    pub number: u32,
    pub resource_version: u64,
    pub earliest_written_at: Time,
    pub written_at: Time,
    pub observed_at: Time,
    pub digest: Option<Digest>,
    pub reverse_diff: Vec<KeyChange>,
    pub is_partial: bool,
    pub pruned: PrunedVersions,
    pub preceding_instances: Option<Vec<Digest>>,
    pub manager: Option<Name>,
    pub restart_count: u32,
    pub restarted_workloads: Vec<WorkloadId>,
}

#[derive(Serialize, Deserialize)]
pub enum PrunedVersions {
    None,
    ListedKeys,
    AnyKeys,
}

impl Ledger {
    /// Migrates a `ledger` that was written at `stored_at`. Its revisions keep their dates, so that
    /// an upgrade changes no verdict.
    pub fn from_v1(ledger: v1::Ledger, stored_at: Time) -> Self {
        let current = ledger.current.map(|current| SourceVersion {
            uid: current.uid,
            resource_version: current.resource_version,
            created_at: current.created_at,
            is_immutable: current.is_immutable,
            data_written_at: current.data_written_at,
            // An upper bound, so that an earlier write of metadata cannot date the next version.
            modified_at: current.data_written_at.max(stored_at),
            content: current.content,
        });
        Self {
            id: ledger.id,
            superseded_ids: Vec::new(),
            digest_key_id: ledger.digest_key_id,
            annotations: ledger.annotations,
            current,
            revisions: ledger
                .revisions
                .into_iter()
                .map(Revision::from_v1)
                .collect(),
            gaps: ledger.gaps,
            node_caches: ledger.node_caches,
            burst_started_at: ledger.burst_started_at,
            verified_keys: ledger.verified_keys,
            rounds: ledger.rounds,
            reset_reason: ledger.reset_reason,
            attempts: ledger.attempts,
            named_values: Vec::new(),
        }
    }
}

impl Revision {
    fn from_v1(revision: v1::Revision) -> Self {
        Self {
            number: revision.number,
            resource_version: NO_RESOURCE_VERSION,
            earliest_written_at: revision.written_at,
            written_at: revision.written_at,
            observed_at: revision.observed_at,
            digest: revision.digest,
            is_partial: revision.reverse_diff.is_none(),
            reverse_diff: revision.reverse_diff.unwrap_or_default(),
            pruned: PrunedVersions::None,
            preceding_instances: revision.preceding_instances,
            manager: revision.manager,
            restart_count: revision.restart_count,
            restarted_workloads: revision.restarted_workloads,
        }
    }
}
