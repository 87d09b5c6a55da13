//! Applies watch events to the index, and enqueues what they affect.

use std::{collections::HashSet, sync::Arc};

use super::{
    Controller,
    delay_queue::ReconcileRequest,
    sync_state::{Scope, WatchId},
};
use crate::{
    index::{AffectedObjects, EventContext, Index, ReconcileTarget},
    intern::Name,
    ledger::EventOrigin,
    model::{
        object::{IndexedObject, NamespacedObject, ObjectKey},
        watch::{ResourceKind, WatchEvent, hash_object_key},
    },
    time::Time,
};

impl Controller {
    pub fn handle_watch_event(&mut self, watch_id: WatchId, event: WatchEvent, now: Time) {
        match event {
            WatchEvent::Apply {
                object: NamespacedObject { namespace, object },
                origin,
            } => {
                if let IndexedObject::Source(id, version, _) = &object {
                    self.takeover.buffer_version(
                        &self.index,
                        &namespace,
                        id,
                        Some(version),
                        origin,
                    );
                }
                self.update_index(watch_id, &namespace, origin, now, |index, context| {
                    index.apply(&namespace, object, context)
                });
            }
            WatchEvent::Delete {
                namespace,
                key,
                origin,
            } => {
                if let ObjectKey::Source(id) = &key {
                    self.takeover
                        .buffer_version(&self.index, &namespace, id, None, origin);
                }
                self.update_index(watch_id, &namespace, origin, now, |index, context| {
                    index.delete(&namespace, key, context)
                });
            }
            WatchEvent::Relisted { present, origin } => {
                for (namespace, key) in self.list_unlisted_objects(watch_id, &present) {
                    self.update_index(watch_id, &namespace, origin, now, |index, context| {
                        index.delete(&namespace, key, context)
                    });
                }
            }
            WatchEvent::Interrupted(error) => {
                let was_starting = self.sync.is_starting();
                self.sync.mark_interrupted(watch_id, error);
                if was_starting && !self.sync.is_starting() {
                    self.activate_namespaces(&Scope::Cluster, now);
                }
            }
            WatchEvent::Synced if self.sync.is_watch_synced(watch_id) => {}
            WatchEvent::Synced => {
                let scope = if self.sync.is_starting() {
                    Scope::Cluster
                } else {
                    self.sync.get_scope(watch_id)
                };
                self.sync.mark_synced(watch_id);
                self.activate_namespaces(&scope, now);
            }
        }
    }

    /// The indexed objects of a watch whose hashes are not in `present`, with their namespaces.
    fn list_unlisted_objects(
        &self,
        watch_id: WatchId,
        present: &HashSet<u64>,
    ) -> Vec<(Name, ObjectKey)> {
        let spec = &self.get_watch_specs()[watch_id];
        let control_key = spec
            .namespace
            .clone()
            .map(|namespace| (namespace, ObjectKey::ControlConfig));
        let mut unlisted = Vec::new();
        for (namespace, key) in self.index.list_keys().chain(control_key) {
            let is_watched = spec.resource.matches_key(&key)
                && spec
                    .namespace
                    .as_ref()
                    .is_none_or(|watched| *watched == namespace);
            if is_watched && !present.contains(&hash_object_key(&namespace, &key)) {
                unlisted.push((namespace, key));
            }
        }
        unlisted
    }

    fn update_index(
        &mut self,
        watch_id: WatchId,
        namespace: &Name,
        origin: EventOrigin,
        now: Time,
        update: impl FnOnce(&mut Index, &EventContext) -> AffectedObjects,
    ) {
        let context = EventContext {
            now,
            origin,
            is_restored: self.sync.is_restored(namespace),
            is_synced: self.sync.is_namespace_synced(namespace),
            is_catching_up: !self.sync.is_watch_synced(watch_id),
            settings: &self.settings,
            attempts: self.state.attempts.get_namespace(namespace),
        };
        let mut affected = update(&mut self.index, &context);
        self.release_removed_objects(namespace, &mut affected, now);
        for target in &affected.targets {
            if let ReconcileTarget::Workload(id) = target {
                self.confirm_restart_from_watch(namespace, id, now);
            }
        }
        self.enqueue_affected(watch_id, namespace, affected, now);
    }

    /// Drops the attempts and backoffs of objects that no longer exist. That frees their slots and
    /// ends their halts at once, since no reconcile need follow: the namespace may be inactive.
    fn release_removed_objects(
        &mut self,
        namespace: &Name,
        affected: &mut AffectedObjects,
        now: Time,
    ) {
        let mut ended_workloads = Vec::new();
        if let Some(key) = affected.removed_object.take() {
            self.state.retries.remove(namespace, &key);
            if let ObjectKey::Workload(id) = key {
                ended_workloads.push(Arc::new(id));
            }
        }
        let attempts = self.state.attempts.get_namespace(namespace);
        ended_workloads.retain(|id| !attempts.get(id).is_empty());
        let namespace_index = self.index.get_namespace(namespace);
        for target in &affected.targets {
            if let ReconcileTarget::Workload(id) = target
                && !attempts.get(id).is_empty()
                && namespace_index.is_none_or(|index| index.get_workload(id).is_none())
            {
                ended_workloads.push(id.clone());
            }
        }

        for id in &ended_workloads {
            self.state.attempts.remove(namespace, id);
            if let Some(index) = self.index.get_namespace_mut(namespace) {
                index.handle_attempt_change(
                    id,
                    self.state.attempts.get_namespace(namespace),
                    affected,
                );
            }
        }
        if !ended_workloads.is_empty() {
            self.index.remove_namespace_if_empty(namespace);
            self.update_breaker_and_slots(now);
        }
        if self.index.get_namespace(namespace).is_none() {
            self.state.retries.remove_namespace(namespace);
        }
    }

    fn enqueue_affected(
        &mut self,
        watch_id: WatchId,
        namespace: &Name,
        affected: AffectedObjects,
        now: Time,
    ) {
        let requests = affected
            .targets
            .into_iter()
            .map(|target| ReconcileRequest::new(namespace, target));
        match self.sync.get_watch_specs()[watch_id].resource {
            ResourceKind::ControlConfig if affected.is_cluster_wide => {
                self.scheduler.resync_all_namespaces(&self.index)
            }
            ResourceKind::Nodes if affected.is_cluster_wide => {
                self.scheduler.enqueue_node_dependent(now)
            }
            // A namespace is resynced when it becomes active.
            _ if !self.sync.is_active(namespace) => {}
            // No debounce lies between a change and its patch.
            ResourceKind::ConfigMaps | ResourceKind::Secrets(_) | ResourceKind::TokenSecrets => {
                for request in requests {
                    self.scheduler.reconcile_queue.schedule(request, now);
                }
            }
            _ => {
                for request in requests {
                    self.scheduler.enqueue_debounced(&self.index, request, now);
                }
            }
        }
    }
}
