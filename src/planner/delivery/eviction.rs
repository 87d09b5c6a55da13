//! Chooses the next Pod to evict: one at a time, and a ready one only while all others are ready.

use crate::{
    ledger::{Attempt, DeliveryMethod},
    planner::{
        context::PlanContext,
        diagnosis, node_checks,
        progress::{self, Progress},
        requeue::Requeue,
        state::{StallCause, WorkloadState},
        view::{PodView, WorkloadView},
    },
};

pub enum EvictionChoice<'v, 'a> {
    Evict(&'v PodView<'a>),
    Held(WorkloadState),
    /// The attempt's own state says what the next eviction waits for.
    WaitForAttempt,
}

pub fn choose_pod<'v, 'a>(
    context: &PlanContext<'a>,
    view: &'v WorkloadView<'a>,
    progress: &Progress,
    requeue: &mut Requeue,
) -> EvictionChoice<'v, 'a> {
    let attempt = progress
        .attempt
        .as_ref()
        .filter(|attempt| attempt.method == DeliveryMethod::Evict);
    let wait_for_pods = |cause| match attempt {
        Some(_) => EvictionChoice::WaitForAttempt,
        None => EvictionChoice::Held(WorkloadState::WaitingForPods { cause }),
    };
    if let Some(pod) = view.find_terminating_pod() {
        return wait_for_pods(StallCause::Terminating {
            pod: pod.name.clone(),
        });
    }

    let desired_count = view
        .get_desired_replicas()
        .or(attempt.map(|attempt| attempt.pod_count))
        .unwrap_or(0);
    let has_enough_pods = view.count_active_pods() >= desired_count;
    let unready_current_pod = view
        .list_active_pods()
        .find(|pod| !pod.is_stale && !pod.pod.is_ready());

    // Evicting an unready Pod costs nothing, and the change may be its fix. It waits for the last
    // replacement, unless that has failed in a workload that was unhealthy anyway.
    let may_evict_unready_pod = match attempt {
        None => true,
        Some(attempt) if progress.is_stalled() => !attempt.was_healthy,
        Some(_) => has_enough_pods && unready_current_pod.is_none(),
    };
    let unready_stale_pod = view.list_pods_needing_restart().find(|pod| {
        !pod.pod.is_ready() && node_checks::check_replacement(context, pod, requeue).is_none()
    });
    if may_evict_unready_pod && let Some(pod) = unready_stale_pod {
        return EvictionChoice::Evict(pod);
    }

    if let Some(pod) = unready_current_pod {
        let cause = diagnosis::diagnose_pod(context, pod, requeue);
        return wait_for_pods(cause.unwrap_or(StallCause::NotStarted {
            pod: pod.name.clone(),
        }));
    }
    if !has_enough_pods {
        return wait_for_pods(StallCause::NotCreated {
            refusal: view.get_replica_failure(),
        });
    }
    let is_available = view
        .get_rollout()
        .is_none_or(|rollout| rollout.available_replicas >= desired_count);
    if !is_available
        || attempt.is_some_and(|attempt| {
            progress.is_stalled() || is_first_replacement_soaking(view, attempt, requeue)
        })
    {
        return EvictionChoice::WaitForAttempt;
    }
    choose_replaceable_pod(context, view, requeue)
}

/// The first stale Pod whose node would accept its replacement. One that is only between two
/// crashes goes first.
fn choose_replaceable_pod<'v, 'a>(
    context: &PlanContext<'a>,
    view: &'v WorkloadView<'a>,
    requeue: &mut Requeue,
) -> EvictionChoice<'v, 'a> {
    let mut first_hold = None;
    let mut first_healthy_pod = None;
    for pod in view.list_pods_needing_restart() {
        let hold = node_checks::check_replacement(context, pod, requeue)
            .or_else(|| node_checks::check_node_pressure(context, view, [pod], requeue));
        if let Some(hold) = hold {
            first_hold.get_or_insert(hold);
        } else if diagnosis::has_recovered(context, view, pod, requeue) {
            first_healthy_pod.get_or_insert(pod);
        } else {
            return EvictionChoice::Evict(pod);
        }
    }
    match first_healthy_pod {
        Some(pod) => EvictionChoice::Evict(pod),
        None => first_hold.map_or(EvictionChoice::WaitForAttempt, EvictionChoice::Held),
    }
}

/// A Pod without a probe is ready in the instant before it crashes. So a canary's first replacement
/// soaks before a second Pod is evicted.
fn is_first_replacement_soaking(
    view: &WorkloadView,
    attempt: &Attempt,
    requeue: &mut Requeue,
) -> bool {
    attempt.is_canary()
        && view.list_active_pods().filter(|pod| !pod.is_stale).count() == 1
        && requeue.schedule_if_future(
            attempt.progress.updated_at + progress::get_soak_time(view, attempt),
        )
}
