//! Why a Pod is not ready, and whether a workload is healthy.

use std::time::Duration;

use super::{
    context::PlanContext,
    node_checks,
    requeue::Requeue,
    state::StallCause,
    view::{PodView, WorkloadView},
};
use crate::{
    intern::Name,
    model::pod::{Pod, PodFailure, PodPhase},
    time::Time,
};

/// How long a rollout may make no progress before the status names a cause, and before a Pod that
/// is not scheduled lets another workload go first.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(15);
/// A container that crashed within this time may only be between two crashes.
const CRASH_LOOP_WINDOW: Duration = Duration::from_secs(60);
/// From the kubelet's eviction messages for the limits of a Pod, a container and an emptyDir.
const OWN_LIMIT_MESSAGES: [&str; 3] = [
    "exceeds the total limit",
    "exceeded its local ephemeral storage limit",
    "exceeds the limit",
];
/// SIGKILL and SIGTERM, with which a container ends when its kubelet evicts it.
const SIGNAL_EXIT_CODES: [i32; 2] = [137, 143];

/// `None` if nothing is wrong with the Pod, or it is too early to say.
pub fn diagnose_pod<'a>(
    context: &PlanContext<'a>,
    pod_view: &PodView<'a>,
    requeue: &mut Requeue,
) -> Option<StallCause> {
    let pod = pod_view.name.clone();
    let cause = match pod_view.pod.get_failure().cloned() {
        Some(PodFailure::Unschedulable { message }) => {
            return Some(diagnose_scheduling(context, pod_view, message, requeue));
        }
        Some(PodFailure::Evicted { message }) => {
            let is_over_own_limit = OWN_LIMIT_MESSAGES.iter().any(|text| message.contains(text));
            return Some(StallCause::Evicted {
                pod,
                message,
                is_over_own_limit,
            });
        }
        Some(PodFailure::Crashed {
            container,
            exit_code,
            reason,
            ..
        }) => {
            let may_be_eviction = SIGNAL_EXIT_CODES.contains(&exit_code)
                && pod_view.pod.get_restart_count() == 0
                && reason != "OOMKilled";
            let crash = StallCause::Crashed {
                pod,
                container,
                exit_code,
                reason,
            };
            if !may_be_eviction {
                return Some(crash);
            }
            crash
        }
        Some(PodFailure::Waiting { container, reason }) => StallCause::Waiting {
            pod,
            container,
            reason,
        },
        None => match pod_view.pod.phase {
            PodPhase::Pending if pod_view.pod.node.is_none() => {
                // Every Pod is unscheduled at first, so a scheduler gets time to respond.
                if requeue.schedule_if_future(pod_view.pod.created_at + STALL_TIMEOUT) {
                    return None;
                }
                return Some(diagnose_scheduling(context, pod_view, Name::new(), requeue));
            }
            PodPhase::Pending => StallCause::NotStarted { pod },
            PodPhase::Running => StallCause::ReadinessFailed { pod },
            PodPhase::Ready | PodPhase::Evicted => return None,
        },
    };
    Some(node_checks::diagnose_node_pressure(context, pod_view, requeue).unwrap_or(cause))
}

fn diagnose_scheduling<'a>(
    context: &PlanContext<'a>,
    pod: &PodView<'a>,
    message: Name,
    requeue: &mut Requeue,
) -> StallCause {
    let template = &pod.pod.template;
    StallCause::Unschedulable {
        pod: pod.name.clone(),
        message,
        requests: template.requests,
        max_free: node_checks::get_free_capacity(context, template, requeue).max_free,
    }
}

/// Whether a Pod that has crashed is ready again, and has either stayed so for `CRASH_LOOP_WINDOW`
/// or restarted with config that changed after the crash.
pub fn has_recovered<'a>(
    context: &PlanContext<'a>,
    view: &WorkloadView<'a>,
    pod: &PodView,
    requeue: &mut Requeue,
) -> bool {
    let Some(crashed_at) = get_crash_time(pod.pod) else {
        return true;
    };
    if !pod.pod.is_ready() {
        return false;
    }
    let has_restarted = pod
        .pod
        .start_times
        .iter()
        .any(|start_time| start_time > Some(crashed_at));
    let has_new_config = !pod.is_stale
        && view.usages.iter().any(|usage| {
            usage.get_ledger().get_latest().written_at > crashed_at
                && view.find_last_change(context, usage).written_at > crashed_at
        });
    (has_restarted && has_new_config) || requeue.check_expired(crashed_at + CRASH_LOOP_WINDOW)
}

/// Whether the workload has all its Pods, and they are ready and not in a crash loop.
pub fn is_healthy(view: &WorkloadView, now: Time) -> bool {
    view.count_active_pods() >= view.get_desired_replicas().unwrap_or(0)
        && view
            .list_active_pods()
            .all(|pod| pod.pod.is_ready() && !is_crash_looping(pod.pod, now))
}

fn is_crash_looping(pod: &Pod, now: Time) -> bool {
    pod.get_restart_count() > 1
        && get_crash_time(pod).is_some_and(|crashed_at| now < crashed_at + CRASH_LOOP_WINDOW)
}

fn get_crash_time(pod: &Pod) -> Option<Time> {
    match pod.get_failure()? {
        PodFailure::Crashed { at, .. } => Some(*at),
        _ => None,
    }
}
