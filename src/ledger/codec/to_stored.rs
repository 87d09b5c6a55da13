//! Converts the live types to those of the current format.

use super::{PersistedState, v2 as stored};
use crate::{
    api::id::{SourceKind, WorkloadId},
    ledger::{
        Content, DataWrite, DeliveredRevision, DeliveryMethod, KeyChange, NodeCacheEntry,
        PrunedVersions, ResetReason, RestartRound, Revision, SourceVersion, SupersededId,
        ValueDigest, WatchGap, WorkloadAttempt,
    },
    time::Time,
};

fn convert_all<'a, Live, Stored: From<&'a Live>>(items: &'a [Live]) -> Vec<Stored> {
    items.iter().map(Stored::from).collect()
}

impl From<&PersistedState> for stored::Ledger {
    fn from(state: &PersistedState) -> Self {
        let ledger = &state.ledger;
        Self {
            id: ledger.id.0,
            superseded_ids: convert_all(&ledger.superseded_ids),
            digest_key_id: state.digest_key_id.map(|id| id.0),
            annotations: state.annotations.clone(),
            current: ledger.current.as_ref().map(Into::into),
            revisions: convert_all(&ledger.revisions),
            gaps: convert_all(&ledger.gaps),
            node_caches: convert_all(&ledger.node_caches),
            burst_started_at: ledger.burst_started_at.as_millis(),
            verified_keys: ledger.verified_keys.clone(),
            rounds: convert_all(&ledger.rounds),
            reset_reason: ledger.reset_reason.map(|reason| match reason {
                ResetReason::Deleted => stored::ResetReason::Deleted,
                ResetReason::Corrupt => stored::ResetReason::Corrupt,
                ResetReason::KeyRotated => stored::ResetReason::KeyRotated,
            }),
            attempts: convert_all(&state.attempts),
            named_values: convert_all(&state.named_values),
        }
    }
}

impl From<&SupersededId> for stored::SupersededId {
    fn from(superseded: &SupersededId) -> Self {
        Self {
            id: superseded.id.0,
            revision: superseded.revision,
            resource_version: superseded
                .resource_version
                .unwrap_or(stored::NO_RESOURCE_VERSION),
        }
    }
}

impl From<&SourceVersion> for stored::SourceVersion {
    fn from(version: &SourceVersion) -> Self {
        Self {
            uid: version.uid.into_bytes(),
            resource_version: version.resource_version,
            created_at: version.created_at.as_millis(),
            is_immutable: version.is_immutable,
            data_written_at: version.data_written_at.as_millis(),
            modified_at: version.modified_at.as_millis(),
            content: version.content.as_ref().map(convert_content),
        }
    }
}

fn convert_content(content: &Content) -> Vec<stored::ContentEntry> {
    content
        .iter()
        .map(|(key, value)| stored::ContentEntry {
            key: key.into(),
            value: value.into(),
        })
        .collect()
}

impl From<ValueDigest> for stored::ValueDigest {
    fn from(value: ValueDigest) -> Self {
        Self {
            digest: value.digest.0,
            is_binary: value.is_binary,
        }
    }
}

impl From<&Revision> for stored::Revision {
    fn from(revision: &Revision) -> Self {
        let instances = revision.preceding_instances.as_ref();
        Self {
            number: revision.number,
            resource_version: revision
                .resource_version
                .unwrap_or(stored::NO_RESOURCE_VERSION),
            earliest_written_at: revision.earliest_written_at.as_millis(),
            written_at: revision.written_at.as_millis(),
            observed_at: revision.observed_at.as_millis(),
            digest: revision.digest.map(|digest| digest.0),
            reverse_diff: convert_all(&revision.reverse_diff),
            is_partial: revision.is_partial,
            pruned: match revision.pruned {
                PrunedVersions::None => stored::PrunedVersions::None,
                PrunedVersions::ListedKeys => stored::PrunedVersions::ListedKeys,
                PrunedVersions::AnyKeys => stored::PrunedVersions::AnyKeys,
            },
            preceding_instances: instances
                .map(|digests| digests.iter().map(|digest| digest.0).collect()),
            manager: revision.manager.clone(),
            restart_count: revision.restart_count,
            restarted_workloads: convert_all(&revision.restarted_workloads),
        }
    }
}

impl From<&KeyChange> for stored::KeyChange {
    fn from(change: &KeyChange) -> Self {
        Self {
            key: change.key.clone(),
            previous_value: change.previous_value.map(Into::into),
        }
    }
}

impl From<&WatchGap> for stored::WatchGap {
    fn from(gap: &WatchGap) -> Self {
        Self {
            from: gap.from.as_millis(),
            until: gap.until.as_millis(),
            source_created_at: gap.source_created_at.as_millis(),
            writes: convert_all(&gap.writes),
        }
    }
}

impl From<&DataWrite> for stored::DataWrite {
    fn from(write: &DataWrite) -> Self {
        Self {
            manager: write.manager.clone(),
            written_at: write.written_at.map(Time::as_millis),
            keys: write.keys.clone(),
            proves_change: write.proves_change,
        }
    }
}

impl From<&NodeCacheEntry> for stored::NodeCacheEntry {
    fn from(entry: &NodeCacheEntry) -> Self {
        Self {
            node: entry.node.0,
            revision: entry.revision,
        }
    }
}

impl From<&RestartRound> for stored::RestartRound {
    fn from(round: &RestartRound) -> Self {
        Self {
            revision: round.revision,
            started_at: round.started_at.as_millis(),
            is_remediation: round.is_remediation,
            has_canary_passed: round.has_canary_passed,
        }
    }
}

impl From<&WorkloadAttempt> for stored::Attempt {
    fn from(WorkloadAttempt { workload, attempt }: &WorkloadAttempt) -> Self {
        Self {
            workload: workload.into(),
            method: match attempt.method {
                DeliveryMethod::Patch => stored::DeliveryMethod::Patch,
                DeliveryMethod::Undo => stored::DeliveryMethod::Undo,
                DeliveryMethod::RestartAt => stored::DeliveryMethod::RestartAt,
                DeliveryMethod::Evict => stored::DeliveryMethod::Evict,
                DeliveryMethod::External => stored::DeliveryMethod::External,
            },
            target_digest: attempt.target_digest.0,
            token: attempt.token.clone(),
            started_at: attempt.started_at.as_millis(),
            generation: attempt.generation,
            revisions: convert_all(&attempt.revisions),
            was_healthy: attempt.was_healthy,
            pod_count: attempt.pod_count,
            progress_score: attempt.progress.score,
            progress_updated_at: attempt.progress.updated_at.as_millis(),
            soak: attempt.phase.get_soak().map(|soak| stored::Soak {
                started_at: soak.started_at.as_millis(),
                restart_count: soak.restart_count,
            }),
            failed_at: attempt.failed_at.map(Time::as_millis),
            is_blocked_or_failed: attempt.phase.is_blocked_or_failed(),
            has_opened_breaker: attempt.has_opened_breaker,
        }
    }
}

impl From<&DeliveredRevision> for stored::DeliveredRevision {
    fn from(delivered: &DeliveredRevision) -> Self {
        Self {
            source_kind: match delivered.source.kind {
                SourceKind::ConfigMap => stored::SourceKind::ConfigMap,
                SourceKind::Secret => stored::SourceKind::Secret,
            },
            source_name: delivered.source.name.clone(),
            revision: delivered.revision,
            description: delivered.description.clone(),
            canary_keys: delivered.canary_keys.clone(),
            is_failure_cause: delivered.is_failure_cause,
        }
    }
}

impl From<&WorkloadId> for stored::WorkloadId {
    fn from(id: &WorkloadId) -> Self {
        Self {
            kind: id.kind.clone(),
            name: id.name.clone(),
        }
    }
}
