//! Plans the workloads of one component together.

use super::{
    attempt_builder,
    component::{self, Component},
    context::PlanContext,
    decision::{Decision, PlannedRestart},
    delivery::{self, RestartAction, RestartProposal, VolumeRefresh},
    holds::{DeliveryKind, Hold},
    ordering::{ActiveAttempts, RestartRank},
    progress,
    requeue::Requeue,
    state::WorkloadState,
    view::WorkloadView,
};
use crate::{api::id::WorkloadId, index::ReconcileTarget, ledger::Attempt};

pub struct Plan<'a> {
    pub component: Component<'a>,
    /// Sorted by workload.
    pub decisions: Vec<Decision<'a>>,
    pub requeue: Requeue,
}

/// A restart that only the pace and the slots can still hold.
struct Candidate {
    decision_index: usize,
    kind: DeliveryKind,
    action: RestartAction,
    rank: RestartRank,
}

impl<'a> Plan<'a> {
    pub fn find_decision(&self, id: &WorkloadId) -> Option<&Decision<'a>> {
        let index = self
            .decisions
            .binary_search_by_key(&id, |decision| decision.view.id)
            .ok()?;
        Some(&self.decisions[index])
    }

    /// The decisions in the order in which their workloads restart.
    pub fn list_in_restart_order(&self) -> Vec<&Decision<'a>> {
        let mut decisions: Vec<_> = self.decisions.iter().collect();
        decisions.sort_by_key(|decision| decision.order);
        decisions
    }
}

/// Plans everything that is connected to `target`. At most `free_slot_count` restarts take a slot.
pub fn plan_component<'a>(
    context: &PlanContext<'a>,
    target: &ReconcileTarget,
    free_slot_count: usize,
) -> Plan<'a> {
    let mut requeue = Requeue::new(context.now);
    let component = component::find_component(context, target, &mut requeue);
    build_plan(context, component, free_slot_count, requeue)
}

/// Plans only the workloads `ids` and those that have an attempt.
///
/// Only an attempt can hold another workload, so omitting the rest of their components changes no
/// more than who gets the slots. Such a plan is not enough for a status.
pub fn plan_workloads<'a: 'i, 'i>(
    context: &PlanContext<'a>,
    ids: impl Iterator<Item = &'i WorkloadId>,
    free_slot_count: usize,
) -> Plan<'a> {
    let mut requeue = Requeue::new(context.now);
    let ids = ids.chain(context.attempts.list_workloads().map(|id| &**id));
    let component = component::collect_workloads(context, ids, &mut requeue);
    build_plan(context, component, free_slot_count, requeue)
}

fn build_plan<'a>(
    context: &PlanContext<'a>,
    component: Component<'a>,
    free_slot_count: usize,
    mut requeue: Requeue,
) -> Plan<'a> {
    let mut decisions = advance_attempts(context, &component, &mut requeue);
    let active_attempts = collect_active_attempts(&decisions);
    let candidates = propose_deliveries(context, &mut decisions, &active_attempts, &mut requeue);
    start_restarts(
        context,
        &mut decisions,
        candidates,
        active_attempts,
        free_slot_count,
    );
    Plan {
        component,
        decisions,
        requeue,
    }
}

fn advance_attempts<'a>(
    context: &PlanContext<'a>,
    component: &Component<'a>,
    requeue: &mut Requeue,
) -> Vec<Decision<'a>> {
    let mut decisions = Vec::with_capacity(component.workloads.len());
    for (id, entry) in &component.workloads {
        let view = WorkloadView::new(context, component, id, entry, requeue);
        decisions.push(Decision {
            progress: progress::advance_attempt(context, &view, requeue),
            hold: None,
            restart: None,
            refresh: VolumeRefresh::default(),
            order: 0,
            annotation_error: context.check_annotations(id, view.policy),
            view,
        });
    }
    decisions
}

fn collect_active_attempts<'a>(decisions: &[Decision<'a>]) -> ActiveAttempts<'a> {
    let mut active_attempts = ActiveAttempts::default();
    for Decision { view, progress, .. } in decisions {
        if let Some(attempt) = view.pending_attempt.or(progress.attempt.as_ref()) {
            active_attempts.add(view.id, attempt, progress.state.as_ref());
            active_attempts.supersede_canary(view, attempt);
        }
    }
    active_attempts
}

/// Sets each decision's hold and volume refresh, and returns the restarts that nothing holds yet.
fn propose_deliveries<'a>(
    context: &PlanContext<'a>,
    decisions: &mut [Decision<'a>],
    active_attempts: &ActiveAttempts<'a>,
    requeue: &mut Requeue,
) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    for (decision_index, decision) in decisions.iter_mut().enumerate() {
        let view = &decision.view;
        decision.refresh = delivery::plan_volume_refresh(context, view, active_attempts, requeue);
        match delivery::propose_restart(context, view, &decision.progress, active_attempts, requeue)
        {
            RestartProposal::None => {}
            RestartProposal::Held(hold) => {
                decision.progress.apply_hold(&hold);
                decision.hold = Some(hold);
            }
            RestartProposal::Ready {
                kind,
                action,
                retry_state,
            } => {
                decision.hold = retry_state;
                let rank = RestartRank::new(context, view, decision.progress.attempt.as_ref());
                candidates.push(Candidate {
                    decision_index,
                    kind,
                    action,
                    rank,
                });
            }
        }
    }
    candidates
}

/// Starts the `candidates` in order, as far as the pace and `free_slot_count` allow.
fn start_restarts<'a>(
    context: &PlanContext<'a>,
    decisions: &mut [Decision<'a>],
    mut candidates: Vec<Candidate>,
    mut active_attempts: ActiveAttempts<'a>,
    mut free_slot_count: usize,
) {
    // The repairs, which need no slot, go first.
    candidates.sort_by_key(|candidate| (candidate.kind.is_subject_to(Hold::Slot), candidate.rank));
    for (order, candidate) in candidates.into_iter().enumerate() {
        let decision = &mut decisions[candidate.decision_index];
        decision.order = order;
        if candidate.kind.is_subject_to(Hold::Pace)
            && let Some(hold) =
                active_attempts.check_pace(context, &decision.view, candidate.rank.health)
        {
            decision.hold = Some(hold);
            continue;
        }
        let has_slot = decision
            .progress
            .attempt
            .as_ref()
            .is_some_and(Attempt::occupies_slot);
        if candidate.kind.is_subject_to(Hold::Slot) && !has_slot {
            if free_slot_count == 0 {
                decision.hold = Some(WorkloadState::WaitingForSlot);
                continue;
            }
            free_slot_count -= 1;
        }
        let attempt = build_attempt(context, decision, &candidate);
        active_attempts.add(decision.view.id, &attempt, None);
        decision.restart = Some(PlannedRestart {
            action: candidate.action,
            attempt,
        });
    }
}

fn build_attempt<'a>(
    context: &PlanContext<'a>,
    decision: &Decision<'a>,
    candidate: &Candidate,
) -> Attempt {
    let mut attempt = match decision.progress.attempt.as_ref() {
        Some(previous) if candidate.kind.continues_attempt() => {
            attempt_builder::continue_attempt(previous, context.now)
        }
        previous => {
            let method = delivery::get_delivery_method(&decision.view, &candidate.action);
            attempt_builder::start_attempt(
                context,
                &decision.view,
                previous,
                method,
                candidate.rank.health,
            )
        }
    };
    if let Some(annotations) = candidate.action.get_annotations() {
        attempt.token.clone_from(&annotations.token);
    }
    attempt
}
