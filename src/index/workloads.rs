//! Updates of workloads, and the policies that they inherit.

use std::sync::Arc;

use super::{AffectedObjects, EventContext, NamespaceIndex, ReconcileTarget};
use crate::{
    api::{
        id::{SourceId, WorkloadId},
        kind::KindRole,
    },
    model::{object::ObjectKey, workload::Workload},
    policy::Policy,
};

impl NamespaceIndex {
    /// `workload` is `None` if it was deleted.
    pub(super) fn set_workload(
        &mut self,
        id: &Arc<WorkloadId>,
        mut workload: Option<Workload>,
        context: &EventContext,
        affected: &mut AffectedObjects,
    ) {
        let entry = self.workloads.entry(id.clone()).or_default();
        let mut previous = entry.workload.take();
        match (&mut previous, &mut workload) {
            (Some(previous), Some(workload)) if previous.uid == workload.uid => {
                workload.merge_previous(previous, context.now);
                // A new resourceVersion alone is no reason to reconcile.
                previous.resource_version = workload.resource_version;
                if previous.generation != workload.generation
                    || previous.rollout.desired_replicas != workload.rollout.desired_replicas
                {
                    entry.last_transition_at = context.now;
                }
            }
            (Some(_), _) => {
                entry.injection = None;
                affected.removed_object = Some(ObjectKey::Workload((**id).clone()));
            }
            (None, _) => {}
        }
        let has_changed = previous != workload;
        let template = workload
            .as_ref()
            .and_then(|workload| workload.template.clone());
        entry.workload = workload;

        if has_changed {
            if let Some(template) = template {
                self.add_source_refs(id, &template.sources, affected);
            }
            let previous_ref = previous
                .as_ref()
                .and_then(|previous| previous.rollout.workload_ref.as_ref());
            self.remove_source_refs(id, list_template_sources(previous.as_ref()), affected);
            self.update_referrers(id, previous_ref);
            self.update_merged_policies(id, context, affected);
            self.update_injection(id);
            self.update_retained_sources(id, context.attempts, affected);
        }
        self.remove_workload_if_empty(id);
    }

    /// Moves the workload `id` from the referrers of `previous_ref` to those of its `workloadRef`.
    fn update_referrers(&mut self, id: &Arc<WorkloadId>, previous_ref: Option<&WorkloadId>) {
        if let Some(previous_ref) = previous_ref
            && let Some(referrers) = self.referrers.get_mut(previous_ref)
        {
            referrers.retain(|referrer| referrer != id);
            if referrers.is_empty() {
                self.referrers.remove(previous_ref);
            }
        }
        if let Some(workload) = self.get_workload_spec(id)
            && let Some(referenced_id) = workload.rollout.workload_ref.clone()
        {
            self.referrers
                .entry(referenced_id)
                .or_default()
                .push(id.clone());
        }
    }

    /// Updates the policies of the workload `changed_id` and of those that refer to it.
    fn update_merged_policies(
        &mut self,
        changed_id: &Arc<WorkloadId>,
        context: &EventContext,
        affected: &mut AffectedObjects,
    ) {
        let mut ids = self.referrers.get(changed_id).cloned().unwrap_or_default();
        ids.push(changed_id.clone());
        for id in ids {
            let policy = self.merge_over_referenced_policy(&id);
            if let Some(entry) = self.workloads.get_mut(&id) {
                entry.merged_policy = policy;
            }
            if context.settings.reloader_annotations {
                self.resolve_listed_sources(&id, affected);
            }
            affected.add_workload(&id);
        }
    }

    fn merge_over_referenced_policy(&self, id: &WorkloadId) -> Option<Arc<Policy>> {
        let workload = self.get_workload_spec(id)?;
        let referenced = self.get_workload_spec(workload.rollout.workload_ref.as_ref()?)?;
        Some(workload.policy.merge_over(&referenced.policy))
    }

    fn get_workload_spec(&self, id: &WorkloadId) -> Option<&Workload> {
        self.get_workload(id)?.workload.as_ref()
    }

    /// Updates the policy of each Job and ReplicaSet in `affected` that is a top-level owner. Its
    /// own annotations count as a workload's do.
    pub(super) fn update_standalone_policies(
        &mut self,
        context: &EventContext,
        affected: &mut AffectedObjects,
    ) {
        for target_index in 0..affected.targets.len() {
            if let ReconcileTarget::Workload(id) = &affected.targets[target_index]
                && id.has_role(KindRole::IntermediateOwner)
            {
                self.update_standalone_policy(&id.clone(), context, affected);
            }
        }
    }

    fn update_standalone_policy(
        &mut self,
        id: &Arc<WorkloadId>,
        context: &EventContext,
        affected: &mut AffectedObjects,
    ) {
        let Some(entry) = self.workloads.get_mut(id) else {
            return;
        };
        let mut policy = None;
        if let Some(intermediate) = self.intermediate_owners.get(id)
            && let Some(metadata) = &intermediate.metadata
            && let Some(template) = entry.get_newest_pod_template()
        {
            policy = Some(metadata.policy.merge_over(&template.policy));
        }
        if entry.merged_policy == policy {
            return;
        }
        entry.merged_policy = policy;
        if context.settings.reloader_annotations {
            self.resolve_listed_sources(id, affected);
        }
        self.remove_workload_if_empty(id);
    }
}

fn list_template_sources(workload: Option<&Workload>) -> &[SourceId] {
    match workload.and_then(|workload| workload.template.as_ref()) {
        Some(template) => &template.sources,
        None => &[],
    }
}
