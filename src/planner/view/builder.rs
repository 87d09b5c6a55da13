//! Builds a [`WorkloadView`].

use std::sync::{Arc, LazyLock};

use super::{PodView, SourceUsage, WorkloadView, token::TokenMatcher, usage::PodVerdict};
use crate::{
    api::id::{SourceId, WorkloadId},
    digest::Digest,
    index::{Source, WorkloadEntry},
    intern::Name,
    ledger::{Attempt, RACE_WINDOW},
    model::{object::ObjectKey, pod::Pod, workload::UpdateStrategy},
    planner::{
        component::Component,
        context::PlanContext,
        requeue::Requeue,
        selection::{self, OptIn},
    },
    policy::{Policy, VolumePolicy},
    staleness::{ContainerFinding, Evidence, Finding, FollowedSource},
    state::RetrySchedule,
    time::SECOND,
};

static EMPTY_POLICY: LazyLock<Arc<Policy>> = LazyLock::new(Policy::empty);

impl<'a> WorkloadView<'a> {
    /// Evaluates the workload `id` against the sources that `component` follows.
    pub fn new(
        context: &PlanContext<'a>,
        component: &Component<'a>,
        id: &'a Arc<WorkloadId>,
        entry: &'a WorkloadEntry,
        requeue: &mut Requeue,
    ) -> Self {
        let namespace = context.namespace;
        let attempts = context.attempts.get(id);
        let workload_template = namespace
            .get_workload_template(entry)
            .map(|template| &**template);
        let replica_set_generation = namespace
            .get_intermediate_owner(id)
            .and_then(|owner| owner.generation);
        let mut view = Self {
            namespace: context.namespace_name,
            id,
            entry,
            policy: entry.get_policy().unwrap_or(&EMPTY_POLICY),
            template: workload_template.or_else(|| entry.get_newest_pod_template()),
            current_attempt: attempts.current.as_ref(),
            pending_attempt: find_pending_attempt(context, id, requeue),
            usages: Vec::new(),
            pods: Vec::new(),
            missing_references: Vec::new(),
            target_digest: Digest::default(),
            replica_set_generation: replica_set_generation
                .map(|generation| generation.get().into()),
            is_referenced: namespace.is_referenced(id),
        };
        for source_id in entry.list_sources() {
            if let Some(source) = component.followed.get(source_id) {
                let usage = view.build_usage(context, source_id, source);
                view.usages.push(usage);
            }
        }
        if !view.usages.is_empty() && view.get_desired_replicas() != Some(0) {
            view.missing_references = view.find_missing_references(&context.evaluator);
        }

        let sources: Vec<_> = view.usages.iter().map(|usage| usage.followed).collect();
        let mut token_matcher = TokenMatcher::new(&sources);
        view.target_digest = token_matcher.get_latest_target();
        if let Some(attempt) = attempts.get_latest()
            && view.supersedes_attempt(attempt)
            && !view.has_change_since(context, attempt)
        {
            view.target_digest = attempt.target_digest;
        }

        for (name, pod) in entry.list_pods() {
            let mut findings = Vec::new();
            if !pod.is_evicted() {
                findings =
                    context
                        .evaluator
                        .evaluate_pod(pod, &sources, token_matcher.match_pod(pod));
            }
            view.add_pod(context, name, pod, findings, requeue);
        }
        view
    }

    fn build_usage(
        &self,
        context: &PlanContext<'a>,
        id: &'a SourceId,
        source: &'a Source,
    ) -> SourceUsage<'a> {
        let opt_in = selection::find_opt_in(context, self.entry, id, source);
        let mut volumes = self.policy.volumes.or(source.policy.volumes);
        if volumes.is_none() && opt_in == Some(OptIn::Reloader) {
            // Reloader restarts volume consumers too, and its users rely on that.
            volumes = Some(VolumePolicy::Restart);
        }
        let uses_all_keys = self.entry.lists_source(id)
            && self
                .template
                .is_none_or(|template| !template.uses_source(id));
        let mut usage = SourceUsage::new(FollowedSource {
            id,
            source,
            volumes,
            uses_all_keys,
        });
        usage.is_managed = opt_in.is_some() && !self.runs_to_completion();
        usage
    }

    fn add_pod(
        &mut self,
        context: &PlanContext<'a>,
        name: &'a Name,
        pod: &'a Pod,
        findings: Vec<ContainerFinding<'a>>,
        requeue: &mut Requeue,
    ) {
        let mut is_stale = false;
        for usage_index in 0..self.usages.len() {
            let followed = self.usages[usage_index].followed;
            if pod.is_evicted()
                || !(followed.uses_all_keys || pod.template.uses_source(followed.id))
            {
                continue;
            }
            let mut verdict = PodVerdict::Current;
            for ContainerFinding { finding, .. } in &findings {
                if finding.source == followed.id {
                    let finding_verdict =
                        self.classify_finding(context, &followed, finding, requeue);
                    self.usages[usage_index].add_finding(finding, finding_verdict);
                    verdict = verdict.max(finding_verdict);
                }
            }
            let usage = &mut self.usages[usage_index];
            usage.count_pod(pod, verdict);
            is_stale |= usage.is_managed && verdict == PodVerdict::Stale;
        }
        let mut pod_view = PodView {
            name,
            pod,
            findings,
            is_stale,
            is_outdated: false,
            will_be_replaced: false,
        };
        pod_view.is_outdated = self.is_outdated(context, &pod_view, requeue);
        pod_view.will_be_replaced =
            self.is_deleted() || (pod_view.is_outdated && self.rollout_replaces_pod(name));
        self.pods.push(pod_view);
    }

    fn classify_finding(
        &self,
        context: &PlanContext<'a>,
        followed: &FollowedSource,
        finding: &Finding,
        requeue: &mut Requeue,
    ) -> PodVerdict {
        match finding.evidence {
            Evidence::Starting => {
                let written_at = followed.source.ledger.get_latest().written_at;
                requeue.schedule_if_future(written_at + RACE_WINDOW + SECOND);
                PodVerdict::Current
            }
            Evidence::Unverified if !self.is_unverified_finding_approved(context, finding) => {
                PodVerdict::Unverified
            }
            _ => PodVerdict::Stale,
        }
    }

    fn is_outdated(
        &self,
        context: &PlanContext,
        pod_view: &PodView,
        requeue: &mut Requeue,
    ) -> bool {
        let Some(rollout) = self.get_rollout() else {
            return false;
        };
        let pod = pod_view.pod;
        if let UpdateStrategy::RestartAt(restart_at) = rollout.strategy {
            let is_covered = restart_at.is_some_and(|restart_at| {
                pod.created_at < restart_at
                    && (pod.is_terminating || self.is_restart_awaited(context, restart_at, requeue))
            });
            // An update that is in progress replaces a stale Pod too.
            return is_covered
                || (pod_view.is_stale
                    && are_known_and_different(pod.template_hash, rollout.template_hash));
        }
        let is_in_progress = rollout.updated_replicas < rollout.total_replicas;
        // A webhook may strip the token from Pods, so it counts only until the controller's status
        // says that all Pods are updated.
        let has_old_token =
            !self.has_current_token(pod_view) && (is_in_progress || !self.is_observed());
        has_old_token
            || (is_in_progress && rollout.updated_replicas == 0)
            || are_known_and_different(
                context.namespace.get_template_hash(pod),
                rollout.template_hash,
            )
    }
}

/// A pending attempt whose write has failed is dropped once the retry is due, and planned anew.
fn find_pending_attempt<'a>(
    context: &PlanContext<'a>,
    id: &WorkloadId,
    requeue: &mut Requeue,
) -> Option<&'a Attempt> {
    let attempt = context.attempts.get(id).pending.as_ref()?;
    if let Some(retry) = context.get_retry_state(&ObjectKey::Workload(id.clone()))
        && let RetrySchedule::NotBefore(retry_at) = retry.schedule
        && requeue.check_expired(retry_at)
    {
        return None;
    }
    Some(attempt)
}

fn are_known_and_different<T: PartialEq>(left: Option<T>, right: Option<T>) -> bool {
    left.is_some() && right.is_some() && left != right
}
