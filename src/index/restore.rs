//! Storing a namespace's ledgers, and continuing the stored ones after a restart or a failover.

use std::{collections::BTreeSet, sync::Arc};

use super::{AffectedObjects, EventContext, NamespaceIndex, Source};
use crate::{
    api::id::{SourceId, SourceKind},
    digest::Digest,
    intern::Name,
    ledger::{
        Attempt, AttemptPhase, EventOrigin, ResetReason, SourceVersion, WorkloadAttempt,
        codec::{DecodeError, EncodedLedger, PersistedState},
    },
    model::config_rollout::{ConfigRolloutEntry, ReplayState},
    settings::Settings,
    state::{AttemptStore, NamespaceAttempts},
    time::{SECOND, Time},
};

/// The versions of a source that its stored ledger lacks.
#[derive(Clone, Debug, PartialEq)]
pub struct ReplayRange {
    pub source: SourceId,
    /// The stored ledger has every version up to this resourceVersion.
    pub after_version: u64,
    /// The source's current resourceVersion. `None` if it is deleted.
    pub last_version: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct RestoreContext<'a> {
    pub now: Time,
    /// The previous leader had stored every change up to this time, by its Lease.
    pub checkpoint_time: Time,
    /// Identifies the key of Secrets' digests.
    pub digest_key_id: Option<Digest>,
    pub settings: &'a Settings,
}

impl<'a> RestoreContext<'a> {
    /// It is not synced, so nothing is pruned before the attempts that refer to it are restored.
    fn to_event_context(
        self,
        origin: EventOrigin,
        attempts: &'a NamespaceAttempts,
    ) -> EventContext<'a> {
        EventContext {
            now: self.now,
            origin,
            is_restored: false,
            is_synced: false,
            is_catching_up: false,
            settings: self.settings,
            attempts,
        }
    }
}

impl NamespaceIndex {
    /// Encodes everything that is stored for the source `id`.
    pub fn encode_ledger(
        &self,
        id: &SourceId,
        attempts: &NamespaceAttempts,
        digest_key_id: Option<Digest>,
        now: Time,
    ) -> Option<EncodedLedger> {
        let source = self.get_source(id)?;
        let mut stored_attempts = Vec::new();
        for (workload_id, _) in self.list_consumers(id) {
            if let Some(attempt) = &attempts.get(workload_id).current
                && let Some(delivered) = attempt.find_revision(id)
            {
                stored_attempts.push(WorkloadAttempt {
                    workload: (**workload_id).clone(),
                    attempt: Attempt {
                        revisions: vec![delivered.clone()],
                        ..attempt.clone()
                    },
                });
            }
        }
        stored_attempts
            .sort_by_key(|stored| (!stored.attempt.is_halting(), !stored.attempt.is_canary()));
        let state = PersistedState {
            ledger: source.ledger.clone(),
            annotations: source.policy.annotations.clone(),
            attempts: stored_attempts,
            digest_key_id: if id.kind == SourceKind::Secret {
                digest_key_id
            } else {
                None
            },
            named_values: Vec::new(),
        };
        Some(state.encode(now, || self.list_named_keys(id)))
    }

    /// Whether the stored ledger ends exactly at `resource_version`. `None` is a deletion.
    pub fn is_stored_version(&self, id: &SourceId, resource_version: Option<u64>) -> bool {
        let Some(entry) = self.get_config_rollout(id) else {
            return false;
        };
        entry.replay_state != ReplayState::Failed
            && entry.decode_ledger().is_some_and(|stored| {
                stored
                    .ledger
                    .current
                    .map(|current| current.resource_version)
                    == resource_version
            })
    }

    /// The source's resourceVersion. `None` if it is deleted.
    pub fn get_source_version(&self, id: &SourceId) -> Option<u64> {
        Some(
            self.get_source(id)?
                .ledger
                .current
                .as_ref()?
                .resource_version,
        )
    }

    /// What a watch would have to replay for the stored ledgers to reach the indexed sources.
    /// `get_checkpoint_version` returns the resourceVersion up to which the previous leader had
    /// stored the changes of one kind of source.
    pub fn list_replay_ranges(
        &self,
        settings: &Settings,
        get_checkpoint_version: impl Fn(SourceKind) -> Option<u64>,
    ) -> Vec<ReplayRange> {
        let mut ranges = Vec::new();
        for (name, entry) in &self.config_rollouts {
            if is_restorable(name, entry, settings) {
                ranges.extend(
                    self.find_replay_range(entry, get_checkpoint_version(entry.source.kind)),
                );
            }
        }
        ranges
    }

    fn find_replay_range(
        &self,
        entry: &ConfigRolloutEntry,
        checkpoint_version: Option<u64>,
    ) -> Option<ReplayRange> {
        let ledger = entry.decode_ledger()?.ledger;
        let last_version = self.get_source_version(&entry.source);
        let is_still_deleted = last_version.is_none() && ledger.current.is_none();
        match entry.replay_state {
            ReplayState::Failed => return None,
            ReplayState::Replayed if is_still_deleted => return None,
            ReplayState::Replayed | ReplayState::NotTried => {}
        }
        let is_before_last = |version: u64| last_version.is_none_or(|last| version < last);
        let mut after_version = ledger.get_last_version();
        if !after_version.is_none_or(is_before_last) {
            return None;
        }
        // The API server keeps only recent versions, so a later start is more likely to succeed.
        if checkpoint_version.is_some_and(is_before_last) && !is_from_backup(entry) {
            after_version = after_version.max(checkpoint_version);
        }
        Some(ReplayRange {
            source: entry.source.clone(),
            after_version: after_version?,
            last_version,
        })
    }

    pub fn mark_replay_failed(&mut self, id: &SourceId) {
        if let Some(entry) = self.config_rollouts.get_mut(&id.get_config_rollout_name()) {
            entry.replay_state = ReplayState::Failed;
        }
    }

    /// Adds all `versions` of a [`ReplayRange`] to the stored ledger, which is then complete as of
    /// `context.now`. `None` is a deletion.
    pub fn replay_versions(
        &mut self,
        id: &SourceId,
        versions: Vec<Option<SourceVersion>>,
        context: &RestoreContext,
    ) {
        let Some(entry) = self.get_config_rollout(id) else {
            return;
        };
        let Some(mut stored) = entry.decode_ledger() else {
            return;
        };
        let origin = EventOrigin::Replay {
            since: get_recorded_until(entry, context),
        };
        let no_attempts = NamespaceAttempts::default();
        let event_context = context.to_event_context(origin, &no_attempts);
        let mut source = Source {
            policy: stored.parse_policy(),
            ledger: stored.ledger,
        };
        let stored_revision_count = source.ledger.revisions.len();
        for version in versions {
            let mut standby_revision = None;
            if let Some(version) = &version
                && let Some(standby_source) = self.get_source(id)
            {
                standby_revision = standby_source
                    .ledger
                    .find_dated_revision(version.resource_version);
            }
            self.record_version(id, &mut source, version, standby_revision, &event_context);
        }
        source
            .ledger
            .complete_partial_diff(stored_revision_count, &stored.named_values);
        stored.ledger = source.ledger;
        let encoded = stored.encode(context.now, || self.list_named_keys(id));
        if let Some(entry) = self.config_rollouts.get_mut(&id.get_config_rollout_name()) {
            entry.ledger = Some(Box::new(encoded.packed));
            entry.replay_state = ReplayState::Replayed;
        }
    }

    /// Continues the stored ledgers with the indexed sources, and adds their attempts to
    /// `attempts`.
    pub fn restore_ledgers(
        &mut self,
        namespace: &Name,
        attempts: &mut AttemptStore,
        context: &RestoreContext,
    ) {
        for id in self.sources.keys().cloned().collect::<Vec<_>>() {
            self.prune_source(&id, attempts.get_namespace(namespace), context);
        }
        for name in self.config_rollouts.keys().cloned().collect::<Vec<_>>() {
            let Some(entry) = self.config_rollouts.get_mut(&name) else {
                continue;
            };
            if !is_restorable(&name, entry, context.settings) {
                continue;
            }
            let id = entry.source.clone();
            let reset_reason = match entry.ledger.as_deref().map(PersistedState::decode) {
                Some(Err(DecodeError::UnsupportedVersion(_))) => continue,
                Some(Err(DecodeError::Corrupt)) => Some(ResetReason::Corrupt),
                Some(Ok(stored))
                    if id.kind == SourceKind::Secret
                        && stored.digest_key_id != context.digest_key_id =>
                {
                    Some(ResetReason::KeyRotated)
                }
                Some(Ok(stored)) => {
                    self.restore_source(namespace, &name, stored, attempts, context);
                    continue;
                }
                None if entry.status.is_some() => Some(ResetReason::Deleted),
                None => None,
            };
            entry.ledger = None;
            if let Some(source) = self.sources.get_mut(&id) {
                source
                    .ledger
                    .reset_after_loss(entry.get_highest_revision(), reset_reason);
            }
        }
    }

    /// Replaces the indexed source of the ConfigRollout `name` with `stored`, continued up to the
    /// source's current version.
    fn restore_source(
        &mut self,
        namespace: &Name,
        name: &Name,
        stored: PersistedState,
        attempts: &mut AttemptStore,
        context: &RestoreContext,
    ) {
        let Some(entry) = self.config_rollouts.get_mut(name) else {
            return;
        };
        let id = entry.source.clone();
        let origin = EventOrigin::Relist {
            since: get_recorded_until(entry, context),
        };
        let is_replayed = entry.replay_state == ReplayState::Replayed;
        entry.ledger = None;

        let stored_ledger_id = stored.ledger.id;
        let (policy, version) = match self.remove_source(&id) {
            Some(listed) if !listed.is_deleted() => (listed.policy, listed.ledger.current),
            _ => (stored.parse_policy(), None),
        };
        let mut source = Source {
            policy,
            ledger: stored.ledger,
        };
        let is_still_deleted = is_replayed && version.is_none() && source.is_deleted();
        if !is_still_deleted && !source.ledger.is_ahead_of(version.as_ref()) {
            let stored_revision_count = source.ledger.revisions.len();
            let event_context = context.to_event_context(origin, attempts.get_namespace(namespace));
            self.record_version(&id, &mut source, version, None, &event_context);
            source
                .ledger
                .complete_partial_diff(stored_revision_count, &stored.named_values);
        }
        if !source.ledger.node_caches.is_empty() {
            let nodes: BTreeSet<_> = self
                .list_consuming_nodes(&id)
                .map(|node| Digest::from_bytes(node.as_str()))
                .collect();
            source
                .ledger
                .node_caches
                .retain(|cache| nodes.contains(&cache.node));
        }
        // Pruning a ledger that is otherwise as it was stored would cost a status write.
        let needs_pruning = is_replayed || source.ledger.id != stored_ledger_id;
        self.insert_source(id.clone(), source);
        for stored_attempt in stored.attempts {
            self.restore_attempt(namespace, stored_attempt, attempts);
        }
        if needs_pruning {
            self.prune_source(&id, attempts.get_namespace(namespace), context);
        }
    }

    fn restore_attempt(
        &mut self,
        namespace: &Name,
        stored: WorkloadAttempt,
        attempts: &mut AttemptStore,
    ) {
        let id = Arc::new(stored.workload);
        attempts.update(namespace, &id, |entry| {
            entry.current = Some(match entry.current.take() {
                Some(other) => merge_attempts(other, stored.attempt),
                None => stored.attempt,
            });
        });
        // An unwatched owner has no entry between two Pods.
        self.workloads.entry(id.clone()).or_default();
        self.update_retained_sources(
            &id,
            attempts.get_namespace(namespace),
            &mut AffectedObjects::default(),
        );
        if self.get_workload(&id).is_none() {
            attempts.remove(namespace, &id);
        }
    }

    fn prune_source(
        &mut self,
        id: &SourceId,
        attempts: &NamespaceAttempts,
        context: &RestoreContext,
    ) {
        let Some((id, mut source)) = self.sources.remove_entry(id) else {
            return;
        };
        self.prune_ledger(
            &id,
            &mut source,
            &context.to_event_context(EventOrigin::InitialList, attempts),
        );
        self.sources.insert(id, source);
    }
}

/// Each source stores its own part of an attempt, and one may have stored a later attempt.
fn merge_attempts(mut earlier: Attempt, mut later: Attempt) -> Attempt {
    if earlier.started_at > later.started_at {
        std::mem::swap(&mut earlier, &mut later);
    }
    later.revisions.append(&mut earlier.revisions);
    later.failed_at = later.failed_at.or(earlier.failed_at);
    if later.phase == AttemptPhase::Blocked {
        later.phase = later.get_stopped_phase();
    }
    later
}

/// Whether this operator continues the ledger of the ConfigRollout `name`.
fn is_restorable(name: &Name, entry: &ConfigRolloutEntry, settings: &Settings) -> bool {
    entry.source.get_config_rollout_name() == *name
        && settings.watches_source_kind(entry.source.kind)
}

fn get_stored_time(entry: &ConfigRolloutEntry) -> Time {
    let as_of = entry.ledger.as_ref().and_then(|packed| packed.as_of);
    as_of.map(Time::from).unwrap_or_default()
}

/// A ledger that is older than its ConfigRollout is from a backup, so the Lease's checkpoint does
/// not apply to it.
fn is_from_backup(entry: &ConfigRolloutEntry) -> bool {
    get_stored_time(entry) + SECOND < entry.created_at
}

/// The time up to which the stored ledger has every change.
fn get_recorded_until(entry: &ConfigRolloutEntry, context: &RestoreContext) -> Time {
    if is_from_backup(entry) {
        get_stored_time(entry)
    } else {
        get_stored_time(entry).max(context.checkpoint_time)
    }
}
