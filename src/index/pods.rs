//! Updates of Pods, each of which is filed under its top-level owner.

use std::sync::Arc;

use uuid::Uuid;

use super::{AffectedObjects, EventContext, NamespaceIndex};
use crate::{
    api::id::WorkloadId,
    intern::Name,
    model::{
        object::ObjectKey,
        pod::{Pod, SyncAnnotations},
        workload::IntermediateOwner,
    },
    state::NamespaceAttempts,
};

impl NamespaceIndex {
    /// `pod` is `None` if the Pod was deleted or has finished.
    pub(super) fn set_pod(
        &mut self,
        name: Name,
        mut pod: Option<Box<Pod>>,
        context: &EventContext,
        affected: &mut AffectedObjects,
    ) {
        let previous = self.get_pod(&name);
        let mut is_same_pod = false;
        if let Some(pod) = &mut pod
            && let Some(previous) = previous
            && pod.uid == previous.uid
        {
            pod.merge_previous(previous);
            is_same_pod = true;
        }
        if previous == pod.as_deref() {
            return;
        }
        let has_previous_ended = !is_same_pod || pod.as_deref().is_some_and(Pod::is_evicted);
        let has_new_phase = previous.map(|pod| pod.phase) != pod.as_ref().map(|pod| pod.phase);
        let previous_node = previous.and_then(|pod| pod.node.clone());
        let previous_template = previous.map(|pod| pod.template.clone());
        let previous_owner = self.get_pod_owner(&name).cloned();

        if !is_same_pod && let Some(pod) = &pod {
            self.mark_late_pod_as_earlier(pod, context);
        }
        if (has_previous_ended || has_new_phase)
            && let Some(entry) = previous_owner
                .as_ref()
                .and_then(|id| self.workloads.get_mut(id))
        {
            entry.last_transition_at = context.now;
        }
        self.assign_pod(name.clone(), pod, context.attempts, affected);
        if !has_previous_ended {
            return;
        }

        if let Some(owner) = previous_owner
            && self.regex_workloads.contains(&owner)
            && self.workloads.contains_key(&owner)
        {
            self.resolve_listed_sources(&owner, affected);
            self.remove_workload_if_empty(&owner);
        }
        if let Some(node) = previous_node
            && let Some(template) = previous_template
        {
            affected.removed_object = Some(ObjectKey::Pod(name));
            for source in &template.sources {
                self.release_node_cache(source, &node);
            }
        }
    }

    /// Files `pod` under its owner, and removes its previous version from the owner that had that.
    fn assign_pod(
        &mut self,
        name: Name,
        pod: Option<Box<Pod>>,
        attempts: &NamespaceAttempts,
        affected: &mut AffectedObjects,
    ) {
        let previous_owner = self.owner_by_pod.remove(&name);
        let previous_pod = previous_owner
            .as_ref()
            .and_then(|id| self.workloads.get_mut(id)?.pods.remove(&name));
        if let Some(pod) = pod {
            self.insert_pod(name, pod, attempts, affected);
        }
        if let Some(owner) = previous_owner
            && let Some(pod) = previous_pod
        {
            self.release_pod(&owner, &pod, attempts, affected);
        }
    }

    fn insert_pod(
        &mut self,
        name: Name,
        pod: Box<Pod>,
        attempts: &NamespaceAttempts,
        affected: &mut AffectedObjects,
    ) {
        let intermediate = self.get_intermediate_owner(&pod.controller);
        let owner = intermediate
            .and_then(|intermediate| intermediate.owner.as_ref())
            .unwrap_or(&pod.controller)
            .clone();
        self.add_source_refs(&owner, &pod.template.sources, affected);
        let contradicts_injection = self.contradicts_injection(&owner, &pod);
        self.workloads
            .entry(owner.clone())
            .or_default()
            .pods
            .insert(name.clone(), pod);
        if contradicts_injection {
            self.update_injection(&owner);
        }
        if contradicts_injection || !attempts.get(&owner).is_empty() {
            self.update_retained_sources(&owner, attempts, affected);
        }
        self.release_last_pod_template(&owner, affected);
        self.owner_by_pod.insert(name, owner);
    }

    /// Releases the references of a `pod` that has been removed from the entry of `owner`.
    fn release_pod(
        &mut self,
        owner: &Arc<WorkloadId>,
        pod: &Pod,
        attempts: &NamespaceAttempts,
        affected: &mut AffectedObjects,
    ) {
        if let Some(attempt) = attempts.get(owner).get_latest() {
            self.update_retained_sources(owner, attempts, affected);
            // Nothing else shows the template of an unwatched owner that has no Pod.
            if attempt.phase.get_soak().is_none()
                && let Some(entry) = self.workloads.get_mut(owner)
                && entry.workload.is_none()
                && entry.pods.is_empty()
            {
                entry.last_pod_template = Some(pod.template.clone());
                affected.add_workload(owner);
                return;
            }
        }
        self.remove_source_refs(owner, &pod.template.sources, affected);
        self.remove_workload_if_empty(owner);
    }

    /// Updates a ReplicaSet or Job, and files its Pods under its new owner. `None` is a deletion.
    pub(super) fn set_intermediate_owner(
        &mut self,
        id: &Arc<WorkloadId>,
        intermediate: Option<IntermediateOwner>,
        context: &EventContext,
        affected: &mut AffectedObjects,
    ) {
        let previous = match intermediate.clone() {
            Some(intermediate) => self.intermediate_owners.insert(id.clone(), intermediate),
            None => self.intermediate_owners.remove(id),
        };
        if previous == intermediate {
            return;
        }
        let previous_owner = previous
            .and_then(|previous| previous.owner)
            .unwrap_or_else(|| id.clone());
        let Some(entry) = self.workloads.get(&previous_owner) else {
            return;
        };
        affected.add_workload(&previous_owner);
        // The Pods of a deleted ReplicaSet stay with its Deployment while they terminate.
        if intermediate.is_none() {
            return;
        }
        let pods: Vec<_> = entry
            .pods
            .iter()
            .filter(|(_, pod)| pod.controller == *id)
            .map(|(name, pod)| (name.clone(), pod.clone()))
            .collect();
        for (name, pod) in pods {
            self.assign_pod(name, Some(pod), context.attempts, affected);
        }
    }

    /// Records an accepted eviction ahead of its watch event, as kube-scheduler's cache does for a
    /// binding. Otherwise the next reconcile would repeat the write.
    pub fn assume_pod_evicted(&mut self, name: &str, uid: Uuid) {
        if let Some(pod) = self.get_pod_mut(name, uid) {
            pod.is_terminating = true;
        }
    }

    /// As [`Self::assume_pod_evicted`], for a write of the sync annotations.
    pub fn assume_pod_annotated(&mut self, name: &str, uid: Uuid, annotations: SyncAnnotations) {
        if let Some(pod) = self.get_pod_mut(name, uid) {
            pod.set_sync_annotations(annotations);
        }
    }

    fn get_pod_mut(&mut self, name: &str, uid: Uuid) -> Option<&mut Pod> {
        let entry = self.workloads.get_mut(self.owner_by_pod.get(name)?)?;
        Some(entry.pods.get_mut(name).filter(|pod| pod.uid == uid)?)
    }
}
