//! How long each step of an attempt may take.

use std::time::Duration;

use crate::{
    ledger::{Attempt, AttemptPhase, ProgressMark},
    planner::{
        context::PlanContext, diagnosis::STALL_TIMEOUT, requeue::Requeue, view::WorkloadView,
    },
    policy::DEFAULT_SOAK,
    time::Time,
};

/// The longest soak time of the sources that `attempt` delivers.
pub fn get_soak_time(view: &WorkloadView, attempt: &Attempt) -> Duration {
    attempt
        .revisions
        .iter()
        .filter_map(|delivered| view.find_usage(&delivered.source))
        .map(|usage| usage.get_source().policy.soak.unwrap_or(DEFAULT_SOAK))
        .max()
        .unwrap_or_default()
}

/// How long a rollout may make no progress before it has failed.
pub fn get_progress_deadline(context: &PlanContext, view: &WorkloadView) -> Duration {
    view.get_rollout()
        .and_then(|rollout| rollout.progress_deadline)
        .unwrap_or(context.settings.progress_deadline)
}

/// When a missing Pod counts as not created. Replacing a Pod a second time is no progress, but its
/// controller still gets the full time to create it.
pub fn get_creation_deadline(
    context: &PlanContext,
    view: &WorkloadView,
    attempt: &Attempt,
) -> Time {
    let started_at = attempt
        .progress
        .updated_at
        .max(view.entry.last_transition_at);
    started_at + STALL_TIMEOUT.min(get_progress_deadline(context, view))
}

/// Only the metadata of a bare ReplicaSet is watched, so its replica count is inferred: after a
/// change of its spec, it is the number of Pods once that is stable. A shortfall that was reported
/// as a failure before the change stays one.
pub fn update_replica_set_size(
    context: &PlanContext,
    view: &WorkloadView,
    attempt: &mut Attempt,
    requeue: &mut Requeue,
) {
    let Some(generation) = view.replica_set_generation else {
        return;
    };
    // Ledger format 1 has generation 0 for a ReplicaSet, and a recreated one starts again at 1.
    if attempt.generation == 0 || attempt.generation > generation {
        attempt.generation = generation;
    }
    let pod_count = view.count_active_pods();
    let is_stable = view
        .pods
        .iter()
        .all(|pod| pod.pod.is_ready() || pod.pod.is_evicted());
    if attempt.generation == generation || pod_count == attempt.pod_count || !is_stable {
        return;
    }
    if pod_count < attempt.pod_count
        && requeue.schedule_if_future(get_creation_deadline(context, view, attempt))
    {
        return;
    }
    attempt.generation = generation;
    let has_failed = matches!(attempt.phase, AttemptPhase::Failed { .. });
    if pod_count > attempt.pod_count || !has_failed {
        attempt.pod_count = pod_count;
        attempt.progress = ProgressMark::new(context.now);
    }
}
