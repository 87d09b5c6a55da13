//! The state machine of an attempt.
//!
//! ```text
//!   (held) --write--> Delivering --all Pods available--> Soaking --soak time--> (complete)
//!                      |   ^   \                            |
//!      paused, no node |   |    `--crash, deadline-------.  | crash
//!                      v   |                             v  v
//!                     Blocked                           Failed --recovery or fix--> Delivering
//! ```
//!
//! Each plan takes one step: it observes the rollout, classifies the observation as a
//! [`WorkloadState`], and derives the next [`AttemptPhase`] from that.

mod adoption;
mod deadlines;
mod observation;

use std::time::Duration;

pub use self::deadlines::get_soak_time;
use self::observation::RolloutObservation;
use super::{
    context::PlanContext,
    diagnosis::STALL_TIMEOUT,
    requeue::Requeue,
    state::{StallCause, WorkloadState},
    view::WorkloadView,
};
use crate::ledger::{Attempt, AttemptPhase, DeliveryMethod, ProgressMark, Soak};

/// How long a workload that was unhealthy before may occupy a slot without progress.
const UNHEALTHY_STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// The result of one step of a workload's attempt.
#[derive(Default)]
pub struct Progress {
    /// The attempt after this step. `None` if there was none, or it has ended.
    pub attempt: Option<Attempt>,
    pub state: Option<WorkloadState>,
    /// The attempt was in progress before the controller had a record of it.
    pub is_adopted: bool,
    /// The attempt, if this step has completed it.
    pub completed_attempt: Option<Attempt>,
    /// The replacement for the last eviction is ready, so the attempt waits for the next eviction.
    pub(super) is_between_evictions: bool,
}

impl Progress {
    pub(super) fn is_stalled(&self) -> bool {
        self.state
            .as_ref()
            .is_some_and(|state| state.get_reason().is_stalled())
    }

    /// Evictions proceed only while the operator makes them, so a `hold` on the next one blocks the
    /// attempt and frees its slot.
    pub(super) fn apply_hold(&mut self, hold: &WorkloadState) {
        if let Some(attempt) = &mut self.attempt
            && self.is_between_evictions
            && hold.get_reason().is_blocking()
        {
            attempt.phase = attempt.get_stopped_phase();
        }
    }
}

/// Takes one step of the workload's attempt.
pub fn advance_attempt<'a>(
    context: &PlanContext<'a>,
    view: &WorkloadView<'a>,
    requeue: &mut Requeue,
) -> Progress {
    if view.pending_attempt.is_some() {
        return Progress {
            attempt: view.current_attempt.cloned(),
            state: Some(WorkloadState::RESTARTING),
            ..Progress::default()
        };
    }
    let adopted_attempt = adoption::find_unrecorded_attempt(context, view);
    let is_adopted = adopted_attempt.is_some();
    let Some(mut attempt) = adopted_attempt.or_else(|| view.current_attempt.cloned()) else {
        return Progress {
            state: check_stale_terminating_pod(view),
            ..Progress::default()
        };
    };
    attempt.revisions.retain(|delivered| {
        view.find_usage(&delivered.source)
            .is_some_and(|usage| usage.is_managed)
    });
    if attempt.revisions.is_empty() || view.is_deleted() || view.is_orphaned(context) {
        return Progress::default();
    }
    if view.get_desired_replicas() == Some(0) {
        return advance_without_pods(context, view, attempt);
    }
    deadlines::update_replica_set_size(context, view, &mut attempt, requeue);

    let mut progress = match check_interruption(context, view, &mut attempt) {
        Some(state) => Progress {
            attempt: Some(attempt),
            state: Some(state),
            ..Progress::default()
        },
        None => advance_rollout(context, view, attempt, requeue),
    };
    progress.is_adopted = is_adopted;
    progress
}

/// An attempt is complete once the new Pods have soaked. An old Pod may terminate later than that.
fn check_stale_terminating_pod(view: &WorkloadView) -> Option<WorkloadState> {
    let pod = view
        .pods
        .iter()
        .find(|pod| pod.is_stale && pod.pod.is_terminating)?;
    Some(WorkloadState::Restarting {
        stall_cause: Some(StallCause::Terminating {
            pod: pod.name.clone(),
        }),
    })
}

/// A workload without Pods verifies nothing and holds nobody, so its attempt ends. But a halt
/// stays: scaling a failed workload to zero must not send the same values to the next one.
fn advance_without_pods<'a>(
    context: &PlanContext<'a>,
    view: &WorkloadView<'a>,
    attempt: Attempt,
) -> Progress {
    if !attempt.is_halting() || !attempt.phase.is_blocked_or_failed() {
        return Progress::default();
    }
    for delivered in &attempt.revisions {
        if delivered.is_failure_cause
            && let Some(usage) = view.find_usage(&delivered.source)
            && view.find_last_change(context, usage).number > delivered.revision
        {
            return Progress::default();
        }
    }
    let state = WorkloadState::RolloutFailed {
        cause: StallCause::ScaledToZero,
        has_timed_out: false,
        is_halting: true,
    };
    Progress {
        attempt: Some(attempt),
        state: Some(state),
        ..Progress::default()
    }
}

/// The state of an attempt whose Pods say nothing about it, because its write is not in effect.
fn check_interruption(
    context: &PlanContext,
    view: &WorkloadView,
    attempt: &mut Attempt,
) -> Option<WorkloadState> {
    if view.get_generation() < attempt.generation {
        // The watch has yet to deliver the write.
        return Some(WorkloadState::RESTARTING);
    }
    let state = if let Some(error) = view.get_decode_error() {
        WorkloadState::WorkloadUnreadable { error }
    } else if view.is_restart_cancelled(attempt) {
        WorkloadState::RESTARTING
    } else {
        restart_after_external_edit(context, view, attempt);
        check_reverted_or_paused(view, attempt)?
    };
    attempt.phase = attempt.get_stopped_phase();
    Some(state)
}

/// Someone else's new template begins a new rollout, with its own deadline.
fn restart_after_external_edit(context: &PlanContext, view: &WorkloadView, attempt: &mut Attempt) {
    if let Some(workload) = &view.entry.workload
        && workload.external_edit_generation > attempt.generation
    {
        attempt.generation = workload.external_edit_generation;
        attempt.progress = ProgressMark::new(context.now);
    }
}

fn check_reverted_or_paused(view: &WorkloadView, attempt: &Attempt) -> Option<WorkloadState> {
    if view.is_write_reverted(attempt) {
        return Some(WorkloadState::PatchReverted);
    }
    let ignores_pause = matches!(
        attempt.method,
        DeliveryMethod::Evict | DeliveryMethod::RestartAt
    );
    let is_paused = !ignores_pause
        && view.get_rollout().is_some_and(|rollout| rollout.is_paused)
        && view.list_active_pods().any(|pod| pod.is_outdated);
    is_paused.then_some(WorkloadState::Paused)
}

fn advance_rollout<'a>(
    context: &PlanContext<'a>,
    view: &WorkloadView<'a>,
    mut attempt: Attempt,
    requeue: &mut Requeue,
) -> Progress {
    let score = observation::compute_progress_score(view, &attempt);
    if score > attempt.progress.score {
        attempt.progress = ProgressMark {
            score,
            updated_at: context.now,
        };
    }
    let observation = RolloutObservation::new(context, view, &attempt, requeue);
    // Time spent paused, held or without a node does not count towards the deadline.
    if attempt.phase == AttemptPhase::Blocked
        && attempt.was_healthy
        && !observation.has_infrastructure_fault()
        && !observation.is_between_evictions
    {
        attempt.progress.updated_at = context.now;
    }

    let soak = continue_soak(context, &attempt, &observation);
    if let Some(soak) = soak
        && (attempt.method == DeliveryMethod::External
            || requeue.check_expired(soak.started_at + get_soak_time(view, &attempt)))
    {
        let has_pods = view.count_active_pods() > 0;
        return Progress {
            completed_attempt: has_pods.then_some(attempt),
            ..Progress::default()
        };
    }

    let mut state = classify_rollout(context, view, &attempt, &observation, requeue);
    attempt.phase = get_next_phase(&attempt, &state, &observation, soak, requeue);
    if let WorkloadState::RolloutFailed { cause, .. } = &state {
        attempt.failed_at.get_or_insert(context.now);
        // The Pod that failed has yet to run the values that came since, so they have not failed.
        if view.supersedes_attempt(&attempt)
            && view
                .list_pods_needing_restart()
                .any(|pod| Some(pod.name) == cause.get_pod())
        {
            state = WorkloadState::RESTARTING;
        }
    }
    Progress {
        attempt: Some(attempt),
        state: Some(state),
        is_between_evictions: observation.is_between_evictions,
        ..Progress::default()
    }
}

/// The soak of a rollout whose Pods are all available. A container restart begins it again.
fn continue_soak(
    context: &PlanContext,
    attempt: &Attempt,
    observation: &RolloutObservation,
) -> Option<Soak> {
    if !observation.is_rolled_out {
        return None;
    }
    let restart_count = observation.restart_count;
    let started_at = match attempt.phase.get_soak() {
        Some(soak) if restart_count <= soak.restart_count => soak.started_at,
        _ => context.now,
    };
    Some(Soak {
        started_at,
        restart_count,
    })
}

fn classify_rollout(
    context: &PlanContext,
    view: &WorkloadView,
    attempt: &Attempt,
    observation: &RolloutObservation,
    requeue: &mut Requeue,
) -> WorkloadState {
    let is_halting = attempt.was_healthy;
    let last_progress_at = attempt.progress.updated_at;
    match observation.find_stall_cause(context, view, attempt, requeue) {
        Some(cause) if cause.is_failure() => WorkloadState::RolloutFailed {
            cause,
            has_timed_out: false,
            is_halting,
        },
        _ if observation.is_rolled_out => WorkloadState::Soaking,
        Some(cause) if cause.is_infrastructure_fault() => WorkloadState::NotScheduled { cause },
        _ if observation.is_between_evictions => WorkloadState::RESTARTING,
        cause
            if requeue.check_expired(
                last_progress_at + deadlines::get_progress_deadline(context, view),
            ) =>
        {
            WorkloadState::RolloutFailed {
                cause: cause.unwrap_or(StallCause::ControllerStalled),
                has_timed_out: true,
                is_halting,
            }
        }
        Some(cause)
            if matches!(cause, StallCause::Waiting { .. })
                || requeue.check_expired(last_progress_at + STALL_TIMEOUT) =>
        {
            WorkloadState::Restarting {
                stall_cause: Some(cause),
            }
        }
        _ => WorkloadState::RESTARTING,
    }
}

fn get_next_phase(
    attempt: &Attempt,
    state: &WorkloadState,
    observation: &RolloutObservation,
    soak: Option<Soak>,
    requeue: &mut Requeue,
) -> AttemptPhase {
    let last_progress_at = attempt.progress.updated_at;
    let is_stopped = match (state, soak) {
        (WorkloadState::RolloutFailed { .. }, _) => return AttemptPhase::Failed { soak },
        (_, Some(soak)) => return AttemptPhase::Soaking(soak),
        (WorkloadState::NotScheduled { .. }, _) => {
            requeue.check_expired(last_progress_at + STALL_TIMEOUT)
        }
        // The next eviction, or its hold, changes the phase.
        _ if observation.is_between_evictions => attempt.phase.is_blocked_or_failed(),
        _ => {
            !attempt.was_healthy
                && requeue.check_expired(last_progress_at + UNHEALTHY_STALL_TIMEOUT)
        }
    };
    if is_stopped {
        attempt.get_stopped_phase()
    } else {
        AttemptPhase::Delivering
    }
}
