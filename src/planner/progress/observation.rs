//! The facts about a rollout in progress, from its Pods and its controller's status.

use super::deadlines;
use crate::{
    ledger::{Attempt, DeliveryMethod},
    model::pod::{Pod, PodPhase},
    planner::{
        context::PlanContext,
        diagnosis,
        requeue::Requeue,
        state::StallCause,
        view::{PodView, WorkloadView},
    },
    time::SECOND,
};

pub struct RolloutObservation {
    /// No old Pod is left, and the desired number of new ones is available.
    pub is_rolled_out: bool,
    /// Old Pods are left to evict, and all other Pods are ready.
    pub is_between_evictions: bool,
    /// The sum over the active Pods.
    pub restart_count: u32,
    has_enough_pods: bool,
    are_all_pods_ready: bool,
    /// The most severe fault of a new Pod.
    pod_fault: Option<StallCause>,
}

impl RolloutObservation {
    pub fn new<'a>(
        context: &PlanContext<'a>,
        view: &WorkloadView<'a>,
        attempt: &Attempt,
        requeue: &mut Requeue,
    ) -> Self {
        let is_eviction = attempt.method == DeliveryMethod::Evict;
        let has_old_pods = view
            .list_active_pods()
            .any(|pod| pod.will_be_replaced || (is_eviction && !is_new_pod(pod, attempt)));
        let are_all_pods_ready = view.list_active_pods().all(|pod| pod.pod.is_ready());
        let desired_count = view.get_desired_replicas().unwrap_or(attempt.pod_count);
        let mut has_enough_pods = view.count_active_pods() >= desired_count;
        if !has_enough_pods && !has_old_pods && view.get_rollout().is_none() {
            // An unwatched owner may have scaled down.
            let deadline = deadlines::get_progress_deadline(context, view);
            has_enough_pods = requeue.check_expired(attempt.progress.updated_at + deadline);
        }
        let is_available = view.is_observed()
            && view
                .get_rollout()
                .is_none_or(|rollout| rollout.available_replicas >= desired_count);
        let is_stable = are_all_pods_ready && has_enough_pods;
        let mut observation = Self {
            is_rolled_out: is_stable && !has_old_pods && is_available,
            is_between_evictions: is_eviction
                && is_stable
                && has_old_pods
                && view.find_terminating_pod().is_none(),
            restart_count: view
                .list_active_pods()
                .map(|pod| pod.pod.get_restart_count())
                .sum(),
            has_enough_pods,
            are_all_pods_ready,
            pod_fault: None,
        };
        observation.pod_fault = observation.find_pod_fault(context, view, attempt, requeue);
        observation
    }

    pub fn has_infrastructure_fault(&self) -> bool {
        self.pod_fault
            .as_ref()
            .is_some_and(StallCause::is_infrastructure_fault)
    }

    fn find_pod_fault<'a>(
        &self,
        context: &PlanContext<'a>,
        view: &WorkloadView<'a>,
        attempt: &Attempt,
        requeue: &mut Requeue,
    ) -> Option<StallCause> {
        let new_pods = view
            .pods
            .iter()
            .filter(|pod| is_new_pod(pod, attempt) && !pod.pod.is_terminating);
        // A Pod that its node has evicted stays. It is a cause only until its successor has a node.
        let has_scheduled_successor = new_pods
            .clone()
            .any(|pod| is_active_and_unready(pod.pod) && pod.pod.node.is_some());
        let is_stable = self.are_all_pods_ready && self.has_enough_pods;
        let mut faults = Vec::new();
        for pod in new_pods {
            let Some(cause) = diagnosis::diagnose_pod(context, pod, requeue) else {
                continue;
            };
            // A Pod that an undo keeps may have crashed long before the attempt.
            let predates_attempt =
                pod.pod.created_at + SECOND < attempt.started_at.truncate_to_second();
            if predates_attempt && !is_active_and_unready(pod.pod) {
                continue;
            }
            let is_relevant = match cause {
                StallCause::Crashed { .. } => {
                    !diagnosis::has_recovered(context, view, pod, requeue)
                }
                StallCause::Evicted {
                    is_over_own_limit, ..
                } => is_over_own_limit || !(is_stable || has_scheduled_successor),
                _ => !self.is_rolled_out,
            };
            if is_relevant {
                faults.push(cause);
            }
        }
        faults.into_iter().max_by_key(StallCause::get_severity)
    }

    /// The most severe reason why the rollout does not finish.
    pub fn find_stall_cause(
        &self,
        context: &PlanContext,
        view: &WorkloadView,
        attempt: &Attempt,
        requeue: &mut Requeue,
    ) -> Option<StallCause> {
        if self.is_rolled_out {
            return self.pod_fault.clone();
        }
        let mut causes = Vec::from_iter(self.pod_fault.clone());
        let terminating_pod = view.find_terminating_pod();
        let refusal = if view.is_observed() {
            view.get_replica_failure()
        } else {
            None
        };
        let is_pod_overdue = !self.has_enough_pods
            && self.are_all_pods_ready
            && causes.is_empty()
            && terminating_pod.is_none()
            && requeue.check_expired(deadlines::get_creation_deadline(context, view, attempt));
        if refusal.is_some() || is_pod_overdue {
            causes.push(StallCause::NotCreated { refusal });
        }
        if let Some(pod) = terminating_pod {
            causes.push(StallCause::Terminating {
                pod: pod.name.clone(),
            });
        }
        causes.into_iter().max_by_key(StallCause::get_severity)
    }
}

/// The sum of the steps that the new Pods have taken, and of the old Pods that are gone. An old Pod
/// may take minutes to terminate, and only then is the next one created.
pub fn compute_progress_score(view: &WorkloadView, attempt: &Attempt) -> u32 {
    let mut score = 0;
    let mut old_pod_count = 0;
    for pod in &view.pods {
        if !is_new_pod(pod, attempt) {
            old_pod_count += u32::from(!pod.pod.is_evicted());
        } else if pod.pod.is_active() {
            score += count_startup_steps(pod.pod);
        }
    }
    score + attempt.pod_count.saturating_sub(old_pod_count)
}

/// The steps are: created, scheduled, running, ready.
fn count_startup_steps(pod: &Pod) -> u32 {
    let phase_steps = match pod.phase {
        PodPhase::Evicted => 0,
        PodPhase::Pending => 1,
        PodPhase::Running => 2,
        PodPhase::Ready => 3,
    };
    phase_steps + u32::from(pod.node.is_some())
}

/// Whether `attempt` has created `pod`, or does not need to replace it.
fn is_new_pod(pod: &PodView, attempt: &Attempt) -> bool {
    if attempt.method == DeliveryMethod::Evict {
        !pod.is_stale || pod.pod.created_at >= attempt.started_at.truncate_to_second()
    } else {
        !pod.is_outdated
    }
}

fn is_active_and_unready(pod: &Pod) -> bool {
    pod.is_active() && !pod.is_ready()
}
