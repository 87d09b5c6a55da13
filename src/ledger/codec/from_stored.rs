//! Converts the types of the current format to the live ones.

use uuid::Uuid;

use super::{PersistedState, v2 as stored};
use crate::{
    api::id::{SourceId, SourceKind, WorkloadId},
    digest::Digest,
    ledger::{
        Attempt, AttemptPhase, Content, DataWrite, DeliveredRevision, DeliveryMethod, KeyChange,
        Ledger, NodeCacheEntry, ProgressMark, PrunedVersions, ResetReason, RestartRound, Revision,
        Soak, SourceVersion, SupersededId, ValueDigest, WatchGap, WorkloadAttempt,
    },
    time::Time,
};

fn convert_all<Stored, Live: From<Stored>>(items: Vec<Stored>) -> Vec<Live> {
    items.into_iter().map(Live::from).collect()
}

fn convert_resource_version(version: u64) -> Option<u64> {
    (version != stored::NO_RESOURCE_VERSION).then_some(version)
}

impl From<stored::Ledger> for PersistedState {
    fn from(stored: stored::Ledger) -> Self {
        let ledger = Ledger {
            id: Digest(stored.id),
            superseded_ids: convert_all(stored.superseded_ids),
            current: stored.current.map(Into::into),
            revisions: convert_all(stored.revisions),
            gaps: convert_all(stored.gaps),
            node_caches: convert_all(stored.node_caches),
            burst_started_at: Time::from_millis(stored.burst_started_at),
            verified_keys: stored.verified_keys,
            rounds: convert_all(stored.rounds),
            reset_reason: stored.reset_reason.map(|reason| match reason {
                stored::ResetReason::Deleted => ResetReason::Deleted,
                stored::ResetReason::Corrupt => ResetReason::Corrupt,
                stored::ResetReason::KeyRotated => ResetReason::KeyRotated,
            }),
        };
        Self {
            ledger,
            annotations: stored.annotations,
            attempts: convert_all(stored.attempts),
            digest_key_id: stored.digest_key_id.map(Digest),
            named_values: convert_all(stored.named_values),
        }
    }
}

impl From<stored::SupersededId> for SupersededId {
    fn from(stored: stored::SupersededId) -> Self {
        Self {
            id: Digest(stored.id),
            revision: stored.revision,
            resource_version: convert_resource_version(stored.resource_version),
        }
    }
}

impl From<stored::SourceVersion> for SourceVersion {
    fn from(stored: stored::SourceVersion) -> Self {
        Self {
            uid: Uuid::from_bytes(stored.uid),
            resource_version: stored.resource_version,
            created_at: Time::from_millis(stored.created_at),
            is_immutable: stored.is_immutable,
            content: stored.content.as_deref().map(convert_content),
            data_written_at: Time::from_millis(stored.data_written_at),
            modified_at: Time::from_millis(stored.modified_at),
            writes: Default::default(),
        }
    }
}

fn convert_content(entries: &[stored::ContentEntry]) -> Content {
    Content::new(
        entries
            .iter()
            .map(|entry| (entry.key.as_str(), entry.value.into()))
            .collect(),
    )
}

impl From<stored::ValueDigest> for ValueDigest {
    fn from(stored: stored::ValueDigest) -> Self {
        Self {
            digest: Digest(stored.digest),
            is_binary: stored.is_binary,
        }
    }
}

impl From<stored::Revision> for Revision {
    fn from(stored: stored::Revision) -> Self {
        Self {
            number: stored.number,
            resource_version: convert_resource_version(stored.resource_version),
            earliest_written_at: Time::from_millis(stored.earliest_written_at),
            written_at: Time::from_millis(stored.written_at),
            observed_at: Time::from_millis(stored.observed_at),
            digest: stored.digest.map(Digest),
            reverse_diff: convert_all(stored.reverse_diff).into(),
            is_partial: stored.is_partial,
            pruned: match stored.pruned {
                stored::PrunedVersions::None => PrunedVersions::None,
                stored::PrunedVersions::ListedKeys => PrunedVersions::ListedKeys,
                stored::PrunedVersions::AnyKeys => PrunedVersions::AnyKeys,
            },
            preceding_instances: stored
                .preceding_instances
                .map(|digests| digests.into_iter().map(Digest).collect()),
            manager: stored.manager,
            restart_count: stored.restart_count,
            restarted_workloads: convert_all(stored.restarted_workloads),
        }
    }
}

impl From<stored::KeyChange> for KeyChange {
    fn from(stored: stored::KeyChange) -> Self {
        Self {
            key: stored.key,
            previous_value: stored.previous_value.map(Into::into),
        }
    }
}

impl From<stored::WatchGap> for WatchGap {
    fn from(stored: stored::WatchGap) -> Self {
        Self {
            from: Time::from_millis(stored.from),
            until: Time::from_millis(stored.until),
            source_created_at: Time::from_millis(stored.source_created_at),
            writes: convert_all(stored.writes).into(),
        }
    }
}

impl From<stored::DataWrite> for DataWrite {
    fn from(stored: stored::DataWrite) -> Self {
        Self {
            manager: stored.manager,
            written_at: stored.written_at.map(Time::from_millis),
            keys: stored.keys,
            proves_change: stored.proves_change,
        }
    }
}

impl From<stored::NodeCacheEntry> for NodeCacheEntry {
    fn from(stored: stored::NodeCacheEntry) -> Self {
        Self {
            node: Digest(stored.node),
            revision: stored.revision,
        }
    }
}

impl From<stored::RestartRound> for RestartRound {
    fn from(stored: stored::RestartRound) -> Self {
        Self {
            revision: stored.revision,
            started_at: Time::from_millis(stored.started_at),
            is_remediation: stored.is_remediation,
            has_canary_passed: stored.has_canary_passed,
        }
    }
}

impl From<stored::Attempt> for WorkloadAttempt {
    fn from(stored: stored::Attempt) -> Self {
        let attempt = Attempt {
            phase: get_phase(&stored),
            method: match stored.method {
                stored::DeliveryMethod::Patch => DeliveryMethod::Patch,
                stored::DeliveryMethod::Undo => DeliveryMethod::Undo,
                stored::DeliveryMethod::RestartAt => DeliveryMethod::RestartAt,
                stored::DeliveryMethod::Evict => DeliveryMethod::Evict,
                stored::DeliveryMethod::External => DeliveryMethod::External,
            },
            target_digest: Digest(stored.target_digest),
            token: stored.token,
            started_at: Time::from_millis(stored.started_at),
            generation: stored.generation,
            revisions: convert_all(stored.revisions),
            was_healthy: stored.was_healthy,
            pod_count: stored.pod_count,
            progress: ProgressMark {
                score: stored.progress_score,
                updated_at: Time::from_millis(stored.progress_updated_at),
            },
            failed_at: stored.failed_at.map(Time::from_millis),
            has_opened_breaker: stored.has_opened_breaker,
        };
        Self {
            workload: stored.workload.into(),
            attempt,
        }
    }
}

fn get_phase(stored: &stored::Attempt) -> AttemptPhase {
    let soak = stored.soak.as_ref().map(|soak| Soak {
        started_at: Time::from_millis(soak.started_at),
        restart_count: soak.restart_count,
    });
    if !stored.is_blocked_or_failed {
        soak.map_or(AttemptPhase::Delivering, AttemptPhase::Soaking)
    } else if stored.failed_at.is_some() {
        AttemptPhase::Failed { soak }
    } else {
        AttemptPhase::Blocked
    }
}

impl From<stored::DeliveredRevision> for DeliveredRevision {
    fn from(stored: stored::DeliveredRevision) -> Self {
        let source_kind = match stored.source_kind {
            stored::SourceKind::ConfigMap => SourceKind::ConfigMap,
            stored::SourceKind::Secret => SourceKind::Secret,
        };
        Self {
            source: SourceId::new(source_kind, stored.source_name),
            revision: stored.revision,
            description: stored.description,
            canary_keys: stored.canary_keys,
            is_failure_cause: stored.is_failure_cause,
        }
    }
}

impl From<stored::WorkloadId> for WorkloadId {
    fn from(stored: stored::WorkloadId) -> Self {
        Self {
            kind: stored.kind,
            name: stored.name,
        }
    }
}
