//! The state of a restart by `spec.restartAt`, which Argo Rollouts can cancel.

use std::time::Duration;

use super::WorkloadView;
use crate::{
    ledger::{Attempt, DeliveryMethod, RACE_WINDOW},
    model::workload::UpdateStrategy,
    planner::{context::PlanContext, requeue::Requeue},
    time::{SECOND, Time},
};

/// Argo ends a restart right after its last eviction, and the two watches may deliver those events
/// in either order.
const RESTART_END_GRACE_PERIOD: Duration = Duration::from_secs(5);

impl WorkloadView<'_> {
    /// Whether Argo has ended the restart of `attempt` and left a stale Pod that it covered.
    pub(in crate::planner) fn is_restart_cancelled(&self, attempt: &Attempt) -> bool {
        let Some(rollout) = self.get_rollout() else {
            return false;
        };
        let UpdateStrategy::RestartAt(Some(restart_at)) = rollout.strategy else {
            return false;
        };
        attempt.method == DeliveryMethod::RestartAt
            && rollout.restart_ended_at.is_some()
            && self
                .list_pods_needing_restart()
                .any(|pod| pod.pod.created_at < restart_at)
    }

    /// Whether to wait for Argo to evict the Pods that were created before `restart_at`.
    ///
    /// Once Argo has ended that restart, the wait lasts only until a new one may be requested. That
    /// delay doubles each time, so cancellations cause no loop.
    pub(super) fn is_restart_awaited(
        &self,
        context: &PlanContext,
        restart_at: Time,
        requeue: &mut Requeue,
    ) -> bool {
        // A restart that someone has scheduled for later is not awaited.
        if restart_at > context.now + RACE_WINDOW {
            return false;
        }
        let Some(ended_at) = self
            .get_rollout()
            .and_then(|rollout| rollout.restart_ended_at)
        else {
            return true;
        };
        let mut backoff = SECOND;
        if let Some(attempt) = self.current_attempt
            && attempt.method == DeliveryMethod::RestartAt
            && !self.supersedes_attempt(attempt)
        {
            backoff = backoff.max(restart_at.duration_since(attempt.started_at));
        }
        requeue.schedule_if_future((ended_at + RESTART_END_GRACE_PERIOD).max(restart_at + backoff))
    }
}
