//! Ledger format 1, which release 0.1.0 wrote.
//!
//! This file is frozen. Postcard stores no names, so the order and the types of the fields and
//! variants here are the format. The fields mean what those of the live types do.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::intern::Name;

pub type Digest = [u8; 8];
/// Milliseconds since 1970.
pub type Time = i64;

#[derive(Deserialize)]
pub struct Ledger {
    pub id: Digest,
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
}

#[derive(Deserialize)]
pub struct SourceVersion {
    pub uid: [u8; 16],
    pub resource_version: u64,
    pub created_at: Time,
    pub is_immutable: bool,
    pub data_written_at: Time,
    pub content: Option<Vec<ContentEntry>>,
}

#[derive(Serialize, Deserialize)]
pub struct ContentEntry {
    pub key: String,
    pub value: ValueDigest,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ValueDigest {
    pub digest: Digest,
    pub is_binary: bool,
}

#[derive(Deserialize)]
pub struct Revision {
    pub number: u32,
    pub written_at: Time,
    pub observed_at: Time,
    pub digest: Option<Digest>,
    /// `None` if it was too large.
    pub reverse_diff: Option<Vec<KeyChange>>,
    pub preceding_instances: Option<Vec<Digest>>,
    pub manager: Option<Name>,
    pub restart_count: u32,
    pub restarted_workloads: Vec<WorkloadId>,
}

#[derive(Serialize, Deserialize)]
pub struct KeyChange {
    pub key: Name,
    pub previous_value: Option<ValueDigest>,
}

#[derive(Serialize, Deserialize)]
pub struct WatchGap {
    pub from: Time,
    pub until: Time,
    pub source_created_at: Time,
    pub writes: Vec<DataWrite>,
}

#[derive(Serialize, Deserialize)]
pub struct DataWrite {
    pub manager: Name,
    pub written_at: Option<Time>,
    pub keys: Option<Box<[Name]>>,
    pub proves_change: bool,
}

#[derive(Serialize, Deserialize)]
pub struct NodeCacheEntry {
    pub node: Digest,
    pub revision: u32,
}

#[derive(Serialize, Deserialize)]
pub struct RestartRound {
    pub revision: u32,
    pub started_at: Time,
    pub is_remediation: bool,
    pub has_canary_passed: bool,
}

#[derive(Serialize, Deserialize)]
pub enum ResetReason {
    Deleted,
    Corrupt,
    KeyRotated,
}

#[derive(Serialize, Deserialize)]
pub struct Attempt {
    pub workload: WorkloadId,
    pub method: DeliveryMethod,
    pub target_digest: Digest,
    pub token: Option<Name>,
    pub started_at: Time,
    pub generation: i64,
    pub revisions: Vec<DeliveredRevision>,
    pub was_healthy: bool,
    pub pod_count: u32,
    pub progress_score: u32,
    pub progress_updated_at: Time,
    pub soak: Option<Soak>,
    pub failed_at: Option<Time>,
    pub is_blocked_or_failed: bool,
    pub has_opened_breaker: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Soak {
    pub started_at: Time,
    pub restart_count: u32,
}

#[derive(Serialize, Deserialize)]
pub enum DeliveryMethod {
    Patch,
    Undo,
    RestartAt,
    Evict,
    External,
}

#[derive(Serialize, Deserialize)]
pub struct DeliveredRevision {
    pub source_kind: SourceKind,
    pub source_name: Name,
    pub revision: u32,
    pub description: Name,
    pub canary_keys: Vec<Name>,
    pub is_failure_cause: bool,
}

#[derive(Serialize, Deserialize)]
pub enum SourceKind {
    ConfigMap,
    Secret,
}

#[derive(Serialize, Deserialize)]
pub struct WorkloadId {
    pub kind: Name,
    pub name: Name,
}
