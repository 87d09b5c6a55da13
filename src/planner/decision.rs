//! The planner's result for one workload.

use super::{
    delivery::{RestartAction, VolumeRefresh},
    progress::Progress,
    state::WorkloadState,
    view::WorkloadView,
};
use crate::{api::id::SourceId, ledger::Attempt, staleness::Evidence};

pub struct Decision<'a> {
    pub view: WorkloadView<'a>,
    pub progress: Progress,
    /// Why its stale Pods are not restarted, or why the last write for that failed.
    pub hold: Option<WorkloadState>,
    /// The write to make now.
    pub restart: Option<PlannedRestart>,
    pub refresh: VolumeRefresh<'a>,
    /// Its index in the order in which the workloads that only wait for the pace or a slot restart.
    pub order: usize,
    /// An invalid annotation on the workload, which is reported even if nothing is stale.
    pub(super) annotation_error: Option<WorkloadState>,
}

pub struct PlannedRestart {
    pub action: RestartAction,
    /// The attempt that `action` begins or continues.
    pub attempt: Attempt,
}

impl Decision<'_> {
    /// The attempt of the write that this plan makes, or of an earlier one that is unconfirmed.
    pub fn get_pending_attempt(&self) -> Option<&Attempt> {
        match &self.restart {
            Some(restart) => Some(&restart.attempt),
            None => self.view.pending_attempt,
        }
    }

    pub fn is_waiting_for_slot(&self) -> bool {
        self.hold == Some(WorkloadState::WaitingForSlot)
    }

    /// The most severe state of the workload, as far as `source` is concerned.
    pub fn get_state(&self, source: &SourceId) -> WorkloadState {
        let Some(usage_index) = self.view.find_usage_index(source) else {
            return WorkloadState::NotFollowed;
        };
        let usage = &self.view.usages[usage_index];
        if !usage.is_managed {
            return if self.view.runs_to_completion() {
                WorkloadState::RunsToCompletion
            } else {
                WorkloadState::NotFollowed
            };
        }
        let missing_reference = self
            .view
            .missing_references
            .iter()
            .find(|missing| missing.source == *source);
        let states = [
            if usage.has_stale_pods() {
                Some(self.get_stale_state())
            } else {
                self.get_attempt_state(source)
            },
            self.annotation_error.clone(),
            missing_reference.cloned().map(WorkloadState::from),
            self.refresh.states[usage_index].clone(),
            (usage.evidence == Some(Evidence::Starting)).then_some(WorkloadState::Starting),
            (usage.unverified_pod_count > 0).then_some(WorkloadState::Unverified),
        ];
        states
            .into_iter()
            .flatten()
            .fold(WorkloadState::Current, WorkloadState::max_severity)
    }

    /// The state of the restart of a workload that has stale Pods.
    fn get_stale_state(&self) -> WorkloadState {
        match (self.progress.state.clone(), self.hold.clone()) {
            (Some(state), Some(hold)) if state.get_reason().is_blocking() => {
                state.max_severity(hold)
            }
            (_, Some(hold)) => hold,
            (Some(state), None) => state.max_severity(WorkloadState::RESTARTING),
            (None, None) => WorkloadState::RESTARTING,
        }
    }

    /// The state of the attempt, if that delivers `source`.
    fn get_attempt_state(&self, source: &SourceId) -> Option<WorkloadState> {
        let attempt = self
            .view
            .pending_attempt
            .or(self.progress.attempt.as_ref())?;
        attempt.find_revision(source)?;
        self.progress.state.clone()
    }
}
