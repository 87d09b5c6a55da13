//! Everything that the planner needs to know about one workload, gathered once for each plan.

mod builder;
mod history;
mod restart_at;
mod token;
mod usage;

use std::sync::Arc;

pub use self::usage::SourceUsage;
use super::context::PlanContext;
use crate::{
    api::{
        id::{SourceId, WorkloadId},
        kind::KindRole,
    },
    digest::Digest,
    index::WorkloadEntry,
    intern::Name,
    ledger::{Attempt, DeliveryMethod},
    model::{
        pod::Pod,
        template::Template,
        workload::{RolloutState, UpdateStrategy},
    },
    policy::{Policy, RestartMethod},
    staleness::{ContainerFinding, MissingReference, StalenessEvaluator},
    text::{format_truncated_list, sanitize_and_truncate},
};

const MAX_RESTART_REASON_BYTES: usize = 500;

pub struct WorkloadView<'a> {
    pub namespace: &'a str,
    pub id: &'a Arc<WorkloadId>,
    pub entry: &'a WorkloadEntry,
    pub policy: &'a Policy,
    /// The template from which its next Pod would be created.
    pub template: Option<&'a Template>,
    /// The attempt whose write the API server has accepted, as it was before this plan.
    pub current_attempt: Option<&'a Attempt>,
    /// The attempt of a write that is in flight, or whose result is unknown.
    pub pending_attempt: Option<&'a Attempt>,
    /// Sorted by source.
    pub usages: Vec<SourceUsage<'a>>,
    pub pods: Vec<PodView<'a>>,
    pub missing_references: Vec<MissingReference>,
    /// The digest of the latest revisions of its sources. It is the restart token, so a repeated
    /// write changes nothing. It stays that of an attempt until something that the workload reads
    /// changes.
    pub target_digest: Digest,
    /// The generation of a ReplicaSet without an owner.
    pub(super) replica_set_generation: Option<i64>,
    /// Another workload's `workloadRef` names it, so a patch would start that one's update too.
    is_referenced: bool,
}

pub struct PodView<'a> {
    pub name: &'a Name,
    pub pod: &'a Pod,
    pub findings: Vec<ContainerFinding<'a>>,
    /// It is stale for a source that may restart it.
    pub is_stale: bool,
    /// It is not of its workload's current template.
    pub is_outdated: bool,
    /// Its controller will replace it without a further write.
    pub will_be_replaced: bool,
}

impl<'a> WorkloadView<'a> {
    pub fn get_rollout(&self) -> Option<&'a RolloutState> {
        Some(&self.entry.workload.as_ref()?.rollout)
    }

    pub fn get_strategy(&self) -> Option<UpdateStrategy> {
        Some(self.get_rollout()?.strategy)
    }

    /// `None` if its spec is not watched.
    pub fn get_desired_replicas(&self) -> Option<u32> {
        Some(self.get_rollout()?.desired_replicas)
    }

    /// Why its controller cannot create Pods, if its status says so.
    pub(super) fn get_replica_failure(&self) -> Option<Name> {
        self.get_rollout()?.replica_failure.clone()
    }

    pub(super) fn get_decode_error(&self) -> Option<Name> {
        self.get_rollout()?.decode_error.clone()
    }

    pub(super) fn get_generation(&self) -> i64 {
        match &self.entry.workload {
            Some(workload) => workload.generation,
            None => self.replica_set_generation.unwrap_or(0),
        }
    }

    /// Whether its controller has seen its current spec.
    pub(super) fn is_observed(&self) -> bool {
        self.get_rollout()
            .is_none_or(|rollout| rollout.observed_generation >= self.get_generation())
    }

    /// The restart token in its Pod template.
    pub(super) fn get_token(&self) -> Option<&'a Name> {
        self.entry.workload.as_ref()?.get_restart_token()
    }

    pub(super) fn has_current_token(&self, pod: &PodView) -> bool {
        pod.pod.get_restart_token() == self.get_token()
    }

    /// Whether its template was last patched for `target_digest`.
    pub fn is_patched(&self) -> bool {
        self.get_token()
            .is_some_and(|token| *token == self.target_digest.to_string())
    }

    /// Whether something that the workload reads has changed since `attempt` began.
    pub(super) fn supersedes_attempt(&self, attempt: &Attempt) -> bool {
        attempt.target_digest != self.target_digest
    }

    /// Whether someone reverted the write of `attempt` before it had replaced the stale Pods.
    pub(super) fn is_write_reverted(&self, attempt: &Attempt) -> bool {
        let is_write_absent = match (attempt.method, self.get_strategy()) {
            (DeliveryMethod::Patch, _) => self.get_token() != attempt.token.as_ref(),
            (DeliveryMethod::RestartAt, Some(UpdateStrategy::RestartAt(restart_at))) => {
                restart_at < Some(attempt.started_at.truncate_to_second())
            }
            _ => false,
        };
        is_write_absent
            && !self.supersedes_attempt(attempt)
            && self.get_generation() >= attempt.generation
            && self.needs_restart()
    }

    pub fn runs_to_completion(&self) -> bool {
        self.id
            .find_kind()
            .is_some_and(|kind| kind.runs_to_completion)
    }

    pub fn is_deleted(&self) -> bool {
        match &self.entry.workload {
            Some(workload) => workload.is_deleting,
            None => self.id.has_role(KindRole::Workload),
        }
    }

    /// Whether it is a deleted ReplicaSet or Job, which recreates no Pod.
    pub(super) fn is_orphaned(&self, context: &PlanContext) -> bool {
        self.id.has_role(KindRole::IntermediateOwner)
            && context
                .namespace
                .get_intermediate_owner(self.id)
                .is_none_or(|owner| owner.is_deleting)
    }

    pub fn find_usage(&self, source: &SourceId) -> Option<&SourceUsage<'a>> {
        Some(&self.usages[self.find_usage_index(source)?])
    }

    pub(super) fn find_usage_index(&self, source: &SourceId) -> Option<usize> {
        self.usages
            .binary_search_by(|usage| usage.get_source_id().cmp(source))
            .ok()
    }

    pub(super) fn list_managed_usages(&self) -> impl Iterator<Item = &SourceUsage<'a>> {
        self.usages.iter().filter(|usage| usage.is_managed)
    }

    /// The sources with a change that a restart would deliver.
    pub fn list_pending_usages(&self) -> impl Iterator<Item = &SourceUsage<'a>> {
        self.list_managed_usages()
            .filter(|usage| usage.has_stale_pods())
    }

    /// The Pods that are neither terminating nor evicted.
    pub fn list_active_pods(&self) -> impl Iterator<Item = &PodView<'a>> + Clone {
        self.pods.iter().filter(|pod| pod.pod.is_active())
    }

    pub(super) fn count_active_pods(&self) -> u32 {
        self.list_active_pods().count() as u32
    }

    pub(super) fn find_terminating_pod(&self) -> Option<&PodView<'a>> {
        self.pods.iter().find(|pod| pod.pod.is_terminating)
    }

    /// The stale Pods that their controller will not replace by itself.
    pub(super) fn list_pods_needing_restart(&self) -> impl Iterator<Item = &PodView<'a>> {
        self.list_active_pods()
            .filter(|pod| pod.is_stale && !pod.will_be_replaced)
    }

    pub(super) fn needs_restart(&self) -> bool {
        self.list_pods_needing_restart().next().is_some()
    }

    /// The workload's annotation takes precedence. If its sources disagree, eviction does.
    pub fn get_restart_method(&self) -> RestartMethod {
        if let Some(method) = self.policy.restart_method {
            return method;
        }
        if self.is_referenced {
            return RestartMethod::Evict;
        }
        let source_methods = self
            .list_pending_usages()
            .filter_map(|usage| usage.get_source().policy.restart_method);
        source_methods.max().unwrap_or_default()
    }

    pub(super) fn uses_eviction(&self) -> bool {
        self.get_restart_method() == RestartMethod::Evict
    }

    /// Whether a new template makes its controller replace the Pod `pod_name`.
    pub fn rollout_replaces_pod(&self, pod_name: &str) -> bool {
        let Some(rollout) = self.get_rollout() else {
            return false;
        };
        match rollout.strategy {
            UpdateStrategy::Ordered { partition } => {
                parse_ordinal(pod_name).is_some_and(|ordinal| ordinal >= partition)
            }
            UpdateStrategy::OnDelete | UpdateStrategy::Batch => false,
            UpdateStrategy::RestartAt(_) => true,
            UpdateStrategy::Surge | UpdateStrategy::Rolling | UpdateStrategy::Recreate => {
                !rollout.is_paused
            }
        }
    }

    /// Whether a new template would replace any of the Pods that need a restart.
    pub(super) fn can_patch_restart(&self) -> bool {
        self.list_pods_needing_restart()
            .any(|pod| self.rollout_replaces_pod(pod.name))
    }

    /// The required sources and keys that its next Pod would lack, with injected containers.
    pub fn find_missing_references(&self, evaluator: &StalenessEvaluator) -> Vec<MissingReference> {
        let mut all_missing = match self.template {
            Some(template) => evaluator.find_missing_references(template),
            None => Vec::new(),
        };
        let Some(injection) = &self.entry.injection else {
            return all_missing;
        };
        for missing in evaluator.find_missing_references(&injection.pod_template) {
            // What the template of that time required counts only if the current one does too.
            let is_injected = !evaluator
                .find_missing_references(&injection.workload_template)
                .contains(&missing);
            if is_injected
                && all_missing
                    .iter()
                    .all(|other| other.source != missing.source)
            {
                all_missing.push(missing);
            }
        }
        all_missing
    }

    /// For example `ConfigMap/billing: DB_HOST changed`.
    pub fn describe_restart_reason(&self) -> String {
        let changes = self
            .list_pending_usages()
            .map(|usage| format!("{}: {}", usage.get_source_id(), usage.describe_change()));
        sanitize_and_truncate(&format_truncated_list(changes), MAX_RESTART_REASON_BYTES)
    }
}

/// The number at the end of the name of a StatefulSet's Pod.
fn parse_ordinal(pod_name: &str) -> Option<u32> {
    pod_name.rsplit('-').next()?.parse().ok()
}
