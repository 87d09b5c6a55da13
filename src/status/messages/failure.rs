//! Messages for a failed rollout, and for the workloads that it stops.

use super::{Message, MessageBuilder, commands::Kubectl};
use crate::{
    api::{
        id::{SourceId, WorkloadId},
        names::FORCE_REVISION,
    },
    ledger::DeliveryMethod,
    planner::{StallCause, WorkloadState},
};

impl MessageBuilder<'_> {
    /// `state` is the `RolloutFailed` that contains `cause`.
    pub(super) fn describe_failure(&self, cause: &StallCause, state: &WorkloadState) -> Message {
        let outcome = match state {
            WorkloadState::RolloutFailed {
                has_timed_out: true,
                ..
            } => "missed its deadline",
            _ => "failed",
        };
        // The failure concerns the keys that the attempt delivered, whatever has changed since.
        let change = match self.find_delivered_revision() {
            Some(delivered) => delivered.description.to_string(),
            None => self.describe_change(),
        };
        self.describe_stall(cause)
            .with_sentence(format!("{} {outcome} after {change}", self.workload))
            .with_advice(self.get_failure_advice(cause, state))
    }

    fn get_failure_advice(&self, cause: &StallCause, state: &WorkloadState) -> &'static str {
        let attempt = self.decision.progress.attempt.as_ref();
        if attempt.is_some_and(|attempt| attempt.method == DeliveryMethod::External) {
            return "the operator did not begin this rollout, so it halts no other workload";
        }
        if !state.is_halting() {
            return "the workload was unhealthy before, so it halts no other workload";
        }
        let is_source_failure_cause = self
            .find_delivered_revision()
            .is_some_and(|delivered| delivered.is_failure_cause);
        if attempt.is_some() && !is_source_failure_cause {
            return "it failed on another source's change first, so fix or revert that one";
        }
        match cause {
            StallCause::NotCreated { .. } => {
                "the other workloads wait until the Pods are created, or the change is reverted"
            }
            StallCause::Terminating { .. } | StallCause::ControllerStalled => {
                "the other workloads wait until its rollout progresses"
            }
            _ => "fix or revert the change",
        }
    }

    pub(super) fn describe_halt(&self, source: &SourceId, failed_workload: &WorkloadId) -> Message {
        let command = self.kubectl.format_annotate(
            "ConfigRollout",
            &source.get_config_rollout_name(),
            &format!("{FORCE_REVISION}={}", self.get_latest_revision(source)),
        );
        Message::new(format!(
            "The rollout of {failed_workload} failed after a change of {source}, so {} is halted",
            self.workload
        ))
        .with_advice("fix or revert the change")
        .with_command(
            "only if the change is not the cause, force it on all workloads",
            command,
        )
    }

    pub(super) fn describe_open_breaker(&self) -> Message {
        Message::new(format!(
            "Rollouts of several sources failed within minutes, so the breaker is open and {} \
             waits",
            self.workload
        ))
        .with_advice("fix the ConfigRollouts that show RolloutFailed, in any namespace")
        .with_command(
            "only if other changes are safe to deliver, close the breaker",
            Kubectl::new(&self.settings.own_namespace).format_breaker_reset(),
        )
    }
}
