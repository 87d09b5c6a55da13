//! Messages for workloads that are not managed, or whose delivery proceeds normally.

use super::{Message, MessageBuilder, message::round_up_to_second};
use crate::{
    api::id::{SourceId, WorkloadId},
    planner::StallCause,
    time::Time,
};

impl MessageBuilder<'_> {
    pub(super) fn describe_not_followed(&self) -> Message {
        Message::new(format!(
            "{} is opted out or has not opted in, so it is not restarted",
            self.workload
        ))
    }

    pub(super) fn describe_run_to_completion(&self) -> Message {
        Message::new(format!(
            "{} runs to completion, so it is not restarted; its next Pod reads the current values",
            self.workload
        ))
    }

    pub(super) fn describe_soak(&self) -> Message {
        Message::new(format!(
            "{} is available, and is watched for the soak time",
            self.workload
        ))
    }

    pub(super) fn describe_unverified(&self) -> Message {
        let revision = self.get_latest_revision(self.source);
        Message::new(format!(
            "{} has Pods that may be stale: nothing shows which values of {} they read",
            self.workload, self.source
        ))
        .with_command(
            "to restart them",
            self.kubectl.format_approval(self.source, revision),
        )
    }

    pub(super) fn describe_kubelet_wait(&self, deadline: Time) -> Message {
        Message::new(format!(
            "{} gets its files from the kubelet's timer by {}",
            self.workload,
            round_up_to_second(deadline)
        ))
    }

    pub(super) fn describe_file_refresh(&self, deadline: Time) -> Message {
        Message::new(format!(
            "Refresh requested for {}; its files arrive by {} at the latest",
            self.workload,
            round_up_to_second(deadline)
        ))
    }

    pub(super) fn describe_starting_container(&self) -> Message {
        Message::new(format!(
            "{} has a container that is starting, and may have read the old values",
            self.workload
        ))
    }

    pub(super) fn describe_turn_wait(&self, previous_workload: &WorkloadId) -> Message {
        Message::new(format!(
            "{} waits for its turn, after {previous_workload}",
            self.workload
        ))
    }

    pub(super) fn describe_canary_wait(&self, canary: &WorkloadId) -> Message {
        Message::new(format!(
            "{} waits until the canary {canary} has stayed healthy",
            self.workload
        ))
    }

    pub(super) fn describe_slot_wait(&self) -> Message {
        Message::new(format!(
            "{} waits for a slot: --max-concurrent allows {} restarts at once",
            self.workload, self.settings.max_concurrent
        ))
    }

    pub(super) fn describe_settling(&self, source: &SourceId) -> Message {
        Message::new(format!(
            "{} waits for {source} to settle: {}",
            self.workload,
            self.describe_change()
        ))
    }

    pub(super) fn describe_rollout_in_flight(&self) -> Message {
        Message::new(format!(
            "{} restarts again once its current rollout ends: {}",
            self.workload,
            self.describe_change()
        ))
    }

    pub(super) fn describe_restart(&self, stall_cause: Option<&StallCause>) -> Message {
        let restart = format!("Restarting {}: {}", self.workload, self.describe_change());
        match stall_cause {
            Some(cause) => self.describe_stall(cause).with_sentence(restart),
            None => Message::new(restart),
        }
    }
}
