//! An attempt: the delivery of changes to one workload, from the first write until it has soaked.

use std::time::Duration;

use super::{Ledger, RestartRound};
use crate::{
    api::id::{SourceId, WorkloadId},
    digest::Digest,
    intern::Name,
    time::Time,
};

/// How long a round of restarts counts towards its source's backoff.
pub const FLAP_WINDOW: Duration = Duration::from_mins(5);
/// The canary key of a delivery whose changed keys are not known. No source has such a key.
pub const UNKNOWN_KEY: &str = "";
/// How many of the workloads that a revision restarted it lists by name.
const MAX_LISTED_WORKLOADS: usize = 5;

#[derive(Clone, Debug, PartialEq)]
pub struct Attempt {
    pub phase: AttemptPhase,
    pub method: DeliveryMethod,
    /// The digest of the revisions that it delivers.
    pub target_digest: Digest,
    /// The restart token of the Pod template after the write.
    pub token: Option<Name>,
    pub started_at: Time,
    /// The workload's `metadata.generation` after the write.
    pub generation: i64,
    pub revisions: Vec<DeliveredRevision>,
    /// The workload was healthy before, so a failure is evidence against the config.
    pub was_healthy: bool,
    /// How many Pods the workload had before.
    pub pod_count: u32,
    pub progress: ProgressMark,
    /// When it, or the attempt that it remediates, first failed. This stays until it is complete.
    pub failed_at: Option<Time>,
    /// Its failure is one of those that opened the circuit breaker.
    pub has_opened_breaker: bool,
}

/// The state of an attempt. `planner::progress` has the transitions. A held delivery has no attempt
/// yet, and a complete one has none any more.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AttemptPhase {
    /// Pods are being replaced. Only this phase occupies a slot.
    Delivering,
    /// It waits for something other than its own Pods, such as a node or a person.
    Blocked,
    /// Every Pod is replaced and available, and is watched for the soak time.
    Soaking(Soak),
    /// It has failed and is not recovering. `soak` is set while the Pods are available between
    /// two crashes.
    Failed { soak: Option<Soak> },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Soak {
    pub started_at: Time,
    /// The sum of the Pods' container restarts. An increase starts the soak again.
    pub restart_count: u32,
}

/// The high-water mark of a rollout, from which its deadlines count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ProgressMark {
    /// It grows as new Pods are scheduled, start and become ready, and as old Pods terminate.
    pub score: u32,
    pub updated_at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryMethod {
    /// A new restart token in the Pod template.
    Patch,
    /// The previous restart annotations in the Pod template.
    Undo,
    /// Argo's `spec.restartAt`.
    RestartAt,
    Evict,
    /// A rollout that someone else started, and that replaces the stale Pods anyway.
    External,
}

/// The change of one source that an attempt delivers.
#[derive(Clone, Debug, PartialEq)]
pub struct DeliveredRevision {
    pub source: SourceId,
    pub revision: u32,
    /// For example `DB_HOST changed`. Messages use it once no stale Pod is left.
    pub description: Name,
    /// The keys for which the attempt is the canary.
    pub canary_keys: Vec<Name>,
    /// False if the workload had failed before this change, so the failure does not halt `source`.
    pub is_failure_cause: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WorkloadAttempt {
    pub workload: WorkloadId,
    pub attempt: Attempt,
}

impl AttemptPhase {
    pub fn is_blocked_or_failed(self) -> bool {
        matches!(self, Self::Blocked | Self::Failed { .. })
    }

    /// `Some` while every Pod is replaced and available.
    pub fn get_soak(self) -> Option<Soak> {
        match self {
            Self::Soaking(soak) => Some(soak),
            Self::Failed { soak } => soak,
            Self::Delivering | Self::Blocked => None,
        }
    }
}

impl ProgressMark {
    pub fn new(started_at: Time) -> Self {
        Self {
            score: 0,
            updated_at: started_at,
        }
    }
}

impl Attempt {
    pub fn find_revision(&self, source: &SourceId) -> Option<&DeliveredRevision> {
        self.revisions
            .iter()
            .find(|delivered| delivered.source == *source)
    }

    /// When it began to halt the other workloads of its sources.
    pub fn get_halt_time(&self) -> Option<Time> {
        if self.was_healthy {
            self.failed_at
        } else {
            None
        }
    }

    pub fn is_halting(&self) -> bool {
        self.get_halt_time().is_some()
    }

    pub fn is_canary(&self) -> bool {
        self.revisions
            .iter()
            .any(|delivered| !delivered.canary_keys.is_empty())
    }

    pub fn occupies_slot(&self) -> bool {
        self.phase == AttemptPhase::Delivering && self.method != DeliveryMethod::External
    }

    /// The phase of this attempt while it cannot proceed.
    pub fn get_stopped_phase(&self) -> AttemptPhase {
        match self.failed_at {
            Some(_) => AttemptPhase::Failed { soak: None },
            None => AttemptPhase::Blocked,
        }
    }
}

impl Ledger {
    /// Records that `attempt` has begun to deliver a revision of this ledger to `workload`.
    pub fn record_attempt_start(
        &mut self,
        workload: &WorkloadId,
        attempt: &Attempt,
        delivered: &DeliveredRevision,
    ) {
        let is_new_round = self
            .rounds
            .last()
            .is_none_or(|round| round.revision < delivered.revision);
        if is_new_round {
            self.rounds
                .retain(|round| attempt.started_at < round.started_at + FLAP_WINDOW);
            self.rounds.push(RestartRound {
                revision: delivered.revision,
                started_at: attempt.started_at,
                is_remediation: attempt.method == DeliveryMethod::Undo
                    || (attempt.is_halting() && delivered.is_failure_cause),
                has_canary_passed: false,
            });
        }
        let mut revisions = self.revisions.iter_mut();
        if let Some(revision) = revisions.find(|revision| revision.number == delivered.revision)
            && !revision.restarted_workloads.contains(workload)
        {
            revision.restart_count += 1;
            if revision.restarted_workloads.len() < MAX_LISTED_WORKLOADS {
                revision.restarted_workloads.push(workload.clone());
            }
        }
    }

    /// Records that a canary has soaked. That verifies its keys, unless they have changed again.
    pub fn record_canary_success(&mut self, delivered: &DeliveredRevision) {
        for key in &delivered.canary_keys {
            if !self.has_key_changed_since(delivered.revision, key) {
                self.verified_keys.insert(key.clone());
            }
        }
        for round in &mut self.rounds {
            if round.revision == delivered.revision {
                round.has_canary_passed = true;
            }
        }
    }
}
