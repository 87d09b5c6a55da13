//! Recognizes rollouts that have no recorded attempt: a patch of the operator that a crash kept
//! from being stored, and the rollouts of other people.

use crate::{
    ledger::{Attempt, DeliveredRevision, DeliveryMethod, UNKNOWN_KEY},
    model::workload::UpdateStrategy,
    planner::{
        attempt_builder,
        context::PlanContext,
        ordering::PriorHealth,
        view::{SourceUsage, WorkloadView},
    },
};

pub fn find_unrecorded_attempt<'a>(
    context: &PlanContext<'a>,
    view: &WorkloadView<'a>,
) -> Option<Attempt> {
    if view
        .current_attempt
        .is_some_and(|attempt| !view.supersedes_attempt(attempt))
    {
        return None;
    }
    let method = detect_method(context, view)?;
    let health = match method {
        DeliveryMethod::External => PriorHealth::Unhealthy,
        _ => PriorHealth::Healthy,
    };
    let mut attempt =
        attempt_builder::start_attempt(context, view, view.current_attempt, method, health);
    attempt.token = view.get_token().cloned();
    if attempt.revisions.is_empty() {
        // Its old Pods are gone, so the changed keys are unknown. It still has to soak as a canary.
        let usage = view
            .list_managed_usages()
            .max_by_key(|usage| view.find_last_change(context, usage).observed_at)?;
        let source = usage.get_source_id();
        attempt.revisions.push(DeliveredRevision {
            source: source.clone(),
            revision: usage.get_ledger().get_latest().number,
            description: format!("{source} changed").into(),
            canary_keys: vec![UNKNOWN_KEY.into()],
            is_failure_cause: true,
        });
    }
    Some(attempt)
}

/// The method of the write that started a rollout, if there is a rollout to adopt.
fn detect_method<'a>(context: &PlanContext<'a>, view: &WorkloadView<'a>) -> Option<DeliveryMethod> {
    let strategy = view.get_strategy()?;
    let is_replacing_stale_pods = view
        .pods
        .iter()
        .any(|pod| pod.is_stale && pod.will_be_replaced)
        && !is_only_terminating(view);
    let is_unknown_rollout = is_replacing_stale_pods && view.current_attempt.is_none();
    let has_no_round =
        |usage: &SourceUsage<'a>| view.list_current_rounds(context, usage).is_empty();

    if is_unknown_rollout
        && let UpdateStrategy::RestartAt(restart_at) = strategy
        && view
            .pods
            .iter()
            .all(|pod| !pod.is_stale || Some(pod.pod.created_at) < restart_at)
    {
        return Some(DeliveryMethod::RestartAt);
    }
    if view.is_patched()
        && (is_replacing_stale_pods || view.list_managed_usages().all(has_no_round))
    {
        return Some(DeliveryMethod::Patch);
    }
    if !is_unknown_rollout {
        return None;
    }
    // An irrelevant write may have changed the token that a patch would have now. But only the
    // operator puts a new token in a template.
    let has_new_token = view.get_token().is_some()
        && view
            .pods
            .iter()
            .any(|pod| pod.is_stale && !view.has_current_token(pod));
    if has_new_token && view.list_pending_usages().all(has_no_round) {
        Some(DeliveryMethod::Patch)
    } else {
        Some(DeliveryMethod::External)
    }
}

/// Whether a rollout is over, apart from old Pods that are still terminating. Adopting it would
/// repeat a completed attempt.
fn is_only_terminating(view: &WorkloadView) -> bool {
    let Some(rollout) = view.get_rollout() else {
        return false;
    };
    rollout.available_replicas >= rollout.desired_replicas
        && view.count_active_pods() >= rollout.desired_replicas
        && view
            .list_active_pods()
            .all(|pod| !pod.will_be_replaced && pod.pod.is_ready())
}
