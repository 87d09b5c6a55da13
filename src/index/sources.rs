//! Updates of sources: recording each version in the ledger, and telling that what to retain.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
    time::Duration,
};

use super::{AffectedObjects, EventContext, NamespaceIndex, Source};
use crate::{
    api::id::{SourceId, WorkloadId},
    digest::Digest,
    intern::Name,
    ledger::{
        Attempt, DeliveryMethod, EventOrigin, Ledger, MAX_WATCH_LAG, ObservationContext,
        RACE_WINDOW, ReadInterval, Retention, Revision, SourceVersion,
    },
    model::pod::Pod,
    policy::Policy,
    state::NamespaceAttempts,
    time::Time,
};

/// How long a kubelet may take to report that a container has started.
const MAX_STATUS_DELAY: Duration = Duration::from_secs(30);

impl NamespaceIndex {
    pub(super) fn apply_source(
        &mut self,
        id: &SourceId,
        version: SourceVersion,
        policy: Arc<Policy>,
        context: &EventContext,
        affected: &mut AffectedObjects,
    ) {
        let is_new = self.get_source(id).is_none_or(Source::is_deleted);
        if let Some(source) = self.sources.get_mut(id) {
            source.policy = policy;
            self.record_indexed_version(id, Some(version), context);
        } else if context.origin == EventOrigin::InitialList {
            let ledger = Ledger::from_initial_list(version, context.now);
            self.insert_source(id.clone(), Source { policy, ledger });
        } else {
            let ledger = Ledger::for_missing_source(context.now);
            self.insert_source(id.clone(), Source { policy, ledger });
            self.record_indexed_version(id, Some(version), context);
        }
        if is_new {
            self.add_to_matching_workloads(id, affected);
        }
    }

    pub fn insert_source(&mut self, id: SourceId, source: Source) {
        self.sources.insert(id, Box::new(source));
    }

    pub(super) fn remove_source(&mut self, id: &SourceId) -> Option<Source> {
        self.sources.remove(id).map(|source| *source)
    }

    pub(super) fn delete_source(&mut self, id: &SourceId, context: &EventContext) {
        self.record_indexed_version(id, None, context);
        self.remove_source_if_unused(id);
    }

    /// A deleted source stays while anything refers to it, so that a new one is compared with it.
    pub(super) fn remove_source_if_unused(&mut self, id: &SourceId) {
        if self.get_source(id).is_some_and(Source::is_deleted)
            && self.get_config_rollout(id).is_none()
            && !self.consumers.contains_key(id)
        {
            self.sources.remove(id);
        }
    }

    fn record_indexed_version(
        &mut self,
        id: &SourceId,
        version: Option<SourceVersion>,
        context: &EventContext,
    ) {
        let Some((id, mut source)) = self.sources.remove_entry(id) else {
            return;
        };
        self.record_version(&id, &mut source, version, None, context);
        self.sources.insert(id, source);
    }

    /// Adds a `version`, or with `None` a deletion, to the ledger of a `source` that is not in the
    /// index at the moment.
    pub(super) fn record_version(
        &self,
        id: &SourceId,
        source: &mut Source,
        version: Option<SourceVersion>,
        standby_revision: Option<&Revision>,
        context: &EventContext,
    ) {
        let observation = ObservationContext {
            now: context.now,
            origin: context.origin,
            standby_revision,
            settle: source.get_settle_time(context.settings),
            list_instances_since: &|time| self.list_instances_since(id, time),
            list_nodes: &|| self.list_consuming_nodes(id).cloned().collect(),
            list_named_keys: &|| self.list_named_keys(id),
        };
        let revision_count = source.ledger.revisions.len();
        let gap_count = source.ledger.gaps.len();
        source.ledger.record_version(version, &observation);
        let has_grown = source.ledger.revisions.len() != revision_count
            || source.ledger.gaps.len() != gap_count;
        if has_grown && context.is_synced {
            self.prune_ledger(id, source, context);
        }
    }

    /// The sorted digests of the consuming Pods and container instances from `time` onwards.
    fn list_instances_since(&self, id: &SourceId, time: Time) -> Vec<Digest> {
        let mut digests = BTreeSet::new();
        for pod in self.list_consuming_pods(id) {
            if pod.get_occupied_node().is_none() {
                continue;
            }
            if pod.created_at >= time {
                digests.insert(pod.compute_instance_digest(None));
            }
            for start_time in pod.start_times.iter() {
                if start_time >= Some(time) {
                    digests.insert(pod.compute_instance_digest(start_time));
                }
            }
        }
        digests.into_iter().collect()
    }

    /// The node of each consuming Pod.
    pub(super) fn list_consuming_nodes(&self, id: &SourceId) -> impl Iterator<Item = &Name> {
        self.list_consuming_pods(id)
            .filter_map(Pod::get_occupied_node)
    }

    pub(super) fn prune_ledger(&self, id: &SourceId, source: &mut Source, context: &EventContext) {
        let max_read_lag = context.settings.get_max_sync_latency() + RACE_WINDOW;
        let mut read_intervals = BTreeSet::new();
        for pod in self.list_consuming_pods(id) {
            read_intervals.insert(ReadInterval {
                from: pod.created_at,
                until: pod.created_at,
            });
            for start_time in pod.start_times.iter().flatten() {
                read_intervals.insert(ReadInterval {
                    from: (start_time - max_read_lag).max(pod.created_at),
                    until: start_time.max(pod.created_at),
                });
            }
        }
        let mut referenced_revisions = BTreeSet::new();
        if let Some(config_rollout) = self.get_config_rollout(id) {
            referenced_revisions.extend(config_rollout.approved_revision);
            referenced_revisions.extend(config_rollout.forced_revision);
        }
        for attempt in self.list_consumer_attempts(id, context.attempts) {
            if let Some(delivered) = attempt.find_revision(id) {
                referenced_revisions.insert(delivered.revision);
            }
        }
        let retention_time = source
            .get_settle_time(context.settings)
            .max(max_read_lag + MAX_STATUS_DELAY);
        source.ledger.prune_revisions(&Retention {
            read_intervals: read_intervals.into_iter().collect(),
            recent_since: context.now - retention_time,
            referenced_revisions,
            list_named_keys: &|| self.list_named_keys(id),
            ignored_keys: &source.policy.ignore_keys,
        });
    }

    fn list_consumer_attempts<'a>(
        &'a self,
        id: &'a SourceId,
        attempts: &'a NamespaceAttempts,
    ) -> impl Iterator<Item = &'a Attempt> {
        self.list_consumers(id)
            .flat_map(|(workload_id, _)| attempts.get(workload_id).iter())
    }

    /// The keys of a source that its consumers' templates and Pods refer to by name.
    pub(super) fn list_named_keys(&self, id: &SourceId) -> BTreeSet<Name> {
        let mut keys = BTreeSet::new();
        let mut visited_containers = HashSet::new();
        for (_, entry) in self.list_consumers(id) {
            let workload_template = entry
                .workload
                .as_ref()
                .and_then(|workload| workload.template.as_ref());
            let pod_templates = entry.pods.values().map(|pod| &pod.template);
            for template in pod_templates.chain(workload_template) {
                for container in &template.containers {
                    if visited_containers.insert(container.fingerprint) {
                        keys.extend(container.list_named_keys(id).cloned());
                    }
                }
            }
        }
        keys
    }

    /// A `pod` whose event is late may have existed before a change in the second of its creation,
    /// although the change was observed first. This adds it to that revision's preceding instances.
    pub(super) fn mark_late_pod_as_earlier(&mut self, pod: &Pod, context: &EventContext) {
        let max_lag = if context.is_catching_up {
            Duration::ZERO
        } else {
            MAX_WATCH_LAG
        };
        if context.now <= pod.created_at + max_lag {
            return;
        }
        let is_same_second = |revision: &Revision| {
            revision.written_at == pod.created_at && revision.preceding_instances.is_some()
        };
        for id in &pod.template.sources {
            if !self
                .get_source(id)
                .is_some_and(|source| source.ledger.revisions.iter().any(is_same_second))
            {
                continue;
            }
            let delivered_revision = self.find_delivered_revision(pod, id, context.attempts);
            let digest = pod.compute_instance_digest(None);
            let Some(source) = self.sources.get_mut(id) else {
                continue;
            };
            for revision in &mut source.ledger.revisions {
                if is_same_second(revision)
                    && Some(revision.number) > delivered_revision
                    && let Some(instances) = &mut revision.preceding_instances
                {
                    instances.insert(instances.partition_point(|other| *other < digest), digest);
                }
            }
        }
    }

    /// The revision for which the operator's patch created `pod`, and which therefore precedes it.
    fn find_delivered_revision(
        &self,
        pod: &Pod,
        id: &SourceId,
        attempts: &NamespaceAttempts,
    ) -> Option<u32> {
        let attempt = self.list_consumer_attempts(id, attempts).find(|attempt| {
            attempt.method == DeliveryMethod::Patch
                && attempt.token.as_ref() == pod.get_restart_token()
        })?;
        Some(attempt.find_revision(id)?.revision)
    }

    /// A kubelet drops an immutable source from its cache once none of its Pods refers to it.
    pub(super) fn release_node_cache(&mut self, id: &SourceId, node: &Name) {
        let is_cached = self
            .get_source(id)
            .is_some_and(|source| source.ledger.find_cached_index(Some(node)).is_some());
        if is_cached
            && self.list_consuming_nodes(id).all(|other| other != node)
            && let Some(source) = self.sources.get_mut(id)
        {
            source.ledger.remove_node_cache(node);
        }
    }

    /// Records in the ledger of each of its sources that `attempt` has begun.
    pub fn record_attempt_start(&mut self, workload: &WorkloadId, attempt: &Attempt) {
        if attempt.method == DeliveryMethod::External {
            return;
        }
        for delivered in &attempt.revisions {
            if let Some(source) = self.sources.get_mut(&delivered.source) {
                source
                    .ledger
                    .record_attempt_start(workload, attempt, delivered);
            }
        }
    }

    /// Records that `attempt` has soaked, in the ledger of each source for which it was a canary.
    pub fn record_attempt_success(&mut self, attempt: &Attempt) {
        for delivered in &attempt.revisions {
            if !delivered.canary_keys.is_empty()
                && let Some(source) = self.sources.get_mut(&delivered.source)
            {
                source.ledger.record_canary_success(delivered);
            }
        }
    }
}
