//! The order in which the workloads of a source restart: canaries, turns and halts.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    context::PlanContext,
    diagnosis,
    state::WorkloadState,
    view::{SourceUsage, WorkloadView},
};
use crate::{
    api::id::{SourceId, WorkloadId},
    intern::Name,
    ledger::{Attempt, DeliveryMethod, UNKNOWN_KEY},
    model::workload::UpdateStrategy,
    policy::Pace,
    staleness::OTHER_KEYS,
};

/// The attempts in a component, by the sources that they deliver.
#[derive(Default)]
pub struct ActiveAttempts<'a> {
    sources: HashMap<SourceId, SourceAttempts<'a>>,
}

#[derive(Default)]
struct SourceAttempts<'a> {
    /// Workloads that have failed because of this source.
    failed: Vec<&'a Arc<WorkloadId>>,
    /// Workloads that had failed, and are getting a fix or recovering.
    recovering: Vec<&'a Arc<WorkloadId>>,
    in_progress: Vec<&'a Arc<WorkloadId>>,
    canaries: Vec<Canary<'a>>,
}

struct Canary<'a> {
    workload: &'a Arc<WorkloadId>,
    keys: BTreeSet<Name>,
    /// It runs an earlier revision, so it holds only the workloads that need one of `keys`.
    is_superseded: bool,
}

/// Whether a failure of a workload would be evidence against the config.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PriorHealth {
    Healthy,
    Unhealthy,
}

/// Sorts first the workload whose failure costs least, and whose success verifies most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RestartRank {
    pub health: PriorHealth,
    is_annotated_canary: Reverse<bool>,
    risk: RestartRisk,
    changed_key_count: Reverse<usize>,
    pod_count: usize,
}

/// What a failed restart takes down, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum RestartRisk {
    NoPod,
    InterchangeablePods,
    SomePods,
    StatefulPod,
    AllPods,
}

impl<'a> ActiveAttempts<'a> {
    /// `state` is the result of the attempt's last transition. It is `None` for a new attempt.
    pub fn add(
        &mut self,
        id: &'a Arc<WorkloadId>,
        attempt: &Attempt,
        state: Option<&WorkloadState>,
    ) {
        if attempt.method == DeliveryMethod::External {
            return;
        }
        let is_stalled = state.is_some_and(|state| state.get_reason().is_stalled());
        for delivered in &attempt.revisions {
            let source = self.sources.entry(delivered.source.clone()).or_default();
            if attempt.is_halting() && delivered.is_failure_cause {
                if is_stalled {
                    source.failed.push(id);
                } else {
                    source.recovering.push(id);
                }
            }
            if attempt.phase.is_blocked_or_failed() {
                continue;
            }
            source.in_progress.push(id);
            if !delivered.canary_keys.is_empty() {
                source.canaries.push(Canary {
                    workload: id,
                    keys: delivered.canary_keys.iter().cloned().collect(),
                    is_superseded: false,
                });
            }
        }
    }

    /// A soaking canary that is stale again is not the next revision's canary by default: the
    /// [`RestartRank`] decides that anew. Call this right after [`Self::add`] for `attempt`.
    pub fn supersede_canary(&mut self, view: &WorkloadView, attempt: &Attempt) {
        if attempt.phase.get_soak().is_none() || attempt.failed_at.is_some() {
            return;
        }
        for usage in view.list_pending_usages() {
            if let Some(delivered) = attempt.find_revision(usage.get_source_id())
                && let Some(source) = self.sources.get_mut(usage.get_source_id())
                && let Some(canary) = source.canaries.last_mut()
                && canary.workload == view.id
            {
                canary.keys.retain(|key| {
                    !usage
                        .get_ledger()
                        .has_key_changed_since(delivered.revision, key)
                });
                canary.is_superseded = true;
            }
        }
    }

    /// Holds the delivery of `source` to `workload` if another workload has failed with it.
    pub fn check_halt(&self, workload: &WorkloadId, source: &SourceId) -> Option<WorkloadState> {
        let attempts = self.sources.get(source)?;
        if let Some(failed_workload) = find_other(&attempts.failed, workload) {
            return Some(WorkloadState::Halted {
                source: source.clone(),
                failed_workload,
            });
        }
        let canary = find_other(&attempts.recovering, workload)?;
        Some(WorkloadState::WaitingForCanary { canary })
    }

    /// Holds a restart that must wait for another workload, by the `pace` of one of its sources.
    pub fn check_pace(
        &self,
        context: &PlanContext<'a>,
        view: &WorkloadView<'a>,
        health: PriorHealth,
    ) -> Option<WorkloadState> {
        view.list_pending_usages().find_map(|usage| {
            let attempts = self.sources.get(usage.get_source_id())?;
            match usage.get_source().policy.pace {
                Pace::AllAtOnce => None,
                Pace::OneByOne => attempts.check_turn(view),
                Pace::Canary => attempts.check_canary(context, view, usage, health),
            }
        })
    }
}

impl<'a> SourceAttempts<'a> {
    fn check_turn(&self, view: &WorkloadView) -> Option<WorkloadState> {
        let after = find_other(&self.in_progress, view.id)?;
        Some(WorkloadState::WaitingForTurn { after })
    }

    fn check_canary(
        &self,
        context: &PlanContext<'a>,
        view: &WorkloadView<'a>,
        usage: &SourceUsage<'a>,
        health: PriorHealth,
    ) -> Option<WorkloadState> {
        let unverified_keys = list_unverified_keys(context, view, usage);
        unverified_keys.clone().next()?;
        // Once a first canary has passed, canaries for the keys that it did not use run in
        // parallel.
        let waits_for_any_canary =
            health == PriorHealth::Unhealthy || !has_canary_passed(context, view, usage);
        let canary = self.canaries.iter().find(|canary| {
            canary.workload != view.id
                && ((waits_for_any_canary && !canary.is_superseded)
                    || unverified_keys.clone().any(|key| canary.keys.contains(key)))
        });
        if let Some(canary) = canary {
            return Some(WorkloadState::WaitingForCanary {
                canary: canary.workload.clone(),
            });
        }
        // With no healthy workload to be the canary, those that have a ready Pod to lose take
        // turns.
        if health == PriorHealth::Unhealthy && view.list_active_pods().any(|pod| pod.pod.is_ready())
        {
            return self.check_turn(view);
        }
        None
    }
}

fn find_other(workloads: &[&Arc<WorkloadId>], own_id: &WorkloadId) -> Option<Arc<WorkloadId>> {
    workloads
        .iter()
        .copied()
        .find(|id| ***id != *own_id)
        .cloned()
}

/// Whether any canary has soaked since the last change that the workload reads.
fn has_canary_passed<'a>(
    context: &PlanContext<'a>,
    view: &WorkloadView<'a>,
    usage: &SourceUsage<'a>,
) -> bool {
    view.list_current_rounds(context, usage)
        .iter()
        .any(|round| round.has_canary_passed)
}

/// The changed keys that no canary has run yet.
pub fn list_unverified_keys<'u, 'a>(
    context: &PlanContext<'a>,
    view: &WorkloadView<'a>,
    usage: &'u SourceUsage<'a>,
) -> impl Iterator<Item = &'a str> + Clone + use<'u, 'a> {
    let has_passed = has_canary_passed(context, view, usage);
    let verified_keys = &usage.get_ledger().verified_keys;
    // An unverified Pod that a person has approved may name no key.
    let keys = if usage.changed_keys.is_empty() {
        &[UNKNOWN_KEY]
    } else {
        &*usage.changed_keys
    };
    keys.iter().copied().filter(move |key| {
        // The two placeholders never occur in a diff, so they stay verified for one revision only.
        let has_lapsed = matches!(*key, UNKNOWN_KEY | OTHER_KEYS) && !has_passed;
        has_lapsed || !verified_keys.contains(*key)
    })
}

impl RestartRank {
    /// `attempt` is the workload's attempt in progress, which keeps the health from before it.
    pub fn new(context: &PlanContext, view: &WorkloadView, attempt: Option<&Attempt>) -> Self {
        let was_healthy = attempt.is_some_and(|attempt| attempt.was_healthy)
            || diagnosis::is_healthy(view, context.now);
        Self {
            health: if was_healthy {
                PriorHealth::Healthy
            } else {
                PriorHealth::Unhealthy
            },
            is_annotated_canary: Reverse(view.policy.canary),
            risk: assess_risk(view),
            changed_key_count: Reverse(
                view.list_pending_usages()
                    .map(|usage| usage.changed_keys.len())
                    .sum(),
            ),
            pod_count: view.pods.len(),
        }
    }
}

fn assess_risk(view: &WorkloadView) -> RestartRisk {
    if view.uses_eviction() {
        return RestartRisk::SomePods;
    }
    let has_interchangeable_pods = view
        .id
        .find_kind()
        .is_some_and(|kind| kind.has_interchangeable_pods);
    match view.get_strategy() {
        Some(UpdateStrategy::Surge) => RestartRisk::NoPod,
        Some(UpdateStrategy::Rolling) if has_interchangeable_pods => {
            RestartRisk::InterchangeablePods
        }
        Some(UpdateStrategy::Ordered { .. }) => RestartRisk::StatefulPod,
        Some(UpdateStrategy::Recreate) => RestartRisk::AllPods,
        _ => RestartRisk::SomePods,
    }
}
