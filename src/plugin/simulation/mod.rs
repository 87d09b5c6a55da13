//! Predicts the effects of writes by running the operator's [`Controller`] on a simulated clock.
//!
//! The controller starts from the listed state, and receives the proposed writes as watch events.
//! The simulation then proceeds in rounds:
//!
//! 1. The controller runs until it is idle. Its restart commands succeed, and get the next number.
//! 2. Its plans show what holds the other workloads.
//! 3. The rollouts complete, by the watch events of a healthy cluster (`rollout`), and then soak.
//!
//! Pace, canaries, slots and soak times are thus the controller's. No request is sent.

mod outcome;
mod rollout;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

pub use self::outcome::{Effect, Outcome};
use self::{outcome::OutcomeRecorder, rollout::PendingRollout};
use super::cluster_state::{ClusterState, Inspector};
use crate::{
    api::id::WorkloadId,
    controller::{Command, CommandOutput, Controller, Operation, RestartCommand, StatusWrites},
    index::{ReconcileTarget, WorkloadEntry},
    intern::Name,
    ledger::{AttemptPhase, DeliveryMethod, EventOrigin},
    model::{
        object::{IndexedObject, NamespacedObject, ObjectKey},
        watch::WatchEvent,
    },
    planner::{Decision, Plan, Reason, RestartAction, WorkloadState, plan_component},
    policy::RestartMethod,
    state::AttemptEntry,
    time::{SECOND, Time},
};

/// The controller counts as idle if it has no work within this time, which exceeds its debounce.
const IDLE_THRESHOLD: Duration = Duration::from_secs(3);
/// No restart depends on a status, and each status would cost a full plan.
const STATUS_WRITES: StatusWrites = StatusWrites::Deferred;
/// Further restarts of a workload are left unanswered, so that the simulation always ends.
const MAX_ROLLOUTS_PER_WORKLOAD: u32 = 3;

#[derive(Default)]
pub struct ProposedWrites {
    /// Sources and workloads.
    pub objects: Vec<IndexedObject>,
    /// The workloads among `objects` whose controller starts a rollout for the write.
    pub workload_changes: BTreeMap<WorkloadId, WorkloadChange>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WorkloadChange {
    Created,
    TemplateChanged,
}

pub struct Simulation {
    controller: Controller,
    namespace: Name,
    now: Time,
    /// How many rollouts of each workload the simulation has completed.
    rollout_counts: HashMap<Arc<WorkloadId>, u32>,
}

/// The restarts that run concurrently.
struct Round {
    /// The [`Outcome::order`] of its restarts.
    order: usize,
    rollouts: BTreeMap<Arc<WorkloadId>, PendingRollout>,
}

/// What the plans of one round show, beyond the controller's commands.
#[derive(Default)]
struct PlanSummary {
    /// The rollouts of the workloads that restart one by one, after one of this round's.
    queued_rollouts: Vec<PendingRollout>,
    /// The next time at which a settle time or a backoff may end.
    retry_at: Option<Time>,
    has_slot_queue: bool,
}

impl Simulation {
    pub fn new(cluster: ClusterState, namespace: Name) -> Self {
        Self {
            now: cluster.now,
            controller: cluster.into_controller(),
            namespace,
            rollout_counts: HashMap::new(),
        }
    }

    pub fn to_inspector(&self) -> Inspector<'_> {
        Inspector {
            index: self.controller.get_index(),
            controller_state: self.controller.get_state(),
            settings: self.controller.get_settings(),
            now: self.now,
        }
    }

    /// Returns one outcome for each workload that `writes` affect, sorted by effect and order.
    pub fn predict_outcomes(&mut self, writes: ProposedWrites) -> Vec<Outcome> {
        let mut recorder = OutcomeRecorder::new(self.namespace.clone(), &writes);
        for object in writes.objects {
            self.send_watch_event(object);
        }
        let mut deploy_rollouts = Vec::new();
        self.to_inspector()
            .visit_workloads(&self.namespace, |workload| {
                recorder.record_immediate_effects(workload);
                let replaced_pods = recorder.record_deploy(workload);
                if !replaced_pods.is_empty() {
                    let id = workload.decision.view.id;
                    deploy_rollouts.push(PendingRollout::new(id, replaced_pods));
                }
            });
        // The operator neither orders nor halts a rollout that it did not start, so these go first.
        self.now = self.now + SECOND;
        for rollout in &deploy_rollouts {
            self.complete_rollout(rollout);
        }
        self.run_rounds(&mut recorder);
        recorder.into_outcomes()
    }

    fn run_rounds(&mut self, recorder: &mut OutcomeRecorder) {
        let max_concurrent = self.controller.get_settings().max_concurrent;
        let mut has_slot_queue = false;
        loop {
            let round = self.start_round(recorder);
            // While the slots limit the rounds, a full plan for each would show nothing new.
            let mut summary = PlanSummary::default();
            if !has_slot_queue || round.rollouts.len() != max_concurrent {
                summary = self.inspect_plans(recorder, &round);
                has_slot_queue = summary.has_slot_queue;
            }

            let existing_rollouts = self.list_existing_rollouts(&round);
            if round.rollouts.is_empty() && existing_rollouts.is_empty() {
                let Some(retry_at) = summary.retry_at else {
                    return;
                };
                self.now = retry_at;
                continue;
            }
            self.now = self.now + SECOND;
            let rollouts = round.rollouts.values().chain(&existing_rollouts);
            for rollout in rollouts.chain(&summary.queued_rollouts) {
                self.complete_rollout(rollout);
            }
            self.run_until_idle();
            for id in round.rollouts.keys() {
                self.wait_for_soak(id);
            }
            for rollout in &existing_rollouts {
                if recorder.has_outcome(&rollout.workload) {
                    self.wait_for_soak(&rollout.workload);
                }
            }
        }
    }

    /// Accepts the controller's restarts until it has no more, and records them.
    fn start_round(&mut self, recorder: &mut OutcomeRecorder) -> Round {
        let mut round = Round {
            order: recorder.get_last_order() + 1,
            rollouts: BTreeMap::new(),
        };
        loop {
            self.run_until_idle();
            let commands = self.controller.take_commands();
            if commands.is_empty() {
                return round;
            }
            // The other commands, such as Events and Pod annotations, affect no restart.
            for command in commands {
                if let Operation::Restart(restart) = &command.operation
                    && let Some(rollout) = self.record_restart(restart, recorder, round.order)
                {
                    self.accept_restart(command, &rollout);
                    round.rollouts.insert(rollout.workload.clone(), rollout);
                }
            }
        }
    }

    /// Records `restart` as number `order`, and returns the rollout that it starts.
    fn record_restart(
        &self,
        restart: &RestartCommand,
        recorder: &mut OutcomeRecorder,
        order: usize,
    ) -> Option<PendingRollout> {
        let workload = &restart.workload;
        if self.rollout_counts.get(workload) >= Some(&MAX_ROLLOUTS_PER_WORKLOAD) {
            return None;
        }
        let inspector = self.to_inspector();
        let attempt = self.get_attempts(workload).pending.as_ref()?;
        let sources = attempt.revisions.iter().map(|revision| &revision.source);
        if let Some(outcome) = recorder.record_restart(workload, sources, order) {
            outcome.add_attempt(attempt, inspector.get_namespace(&self.namespace)?);
        }
        let method = match attempt.method {
            DeliveryMethod::Evict => RestartMethod::Evict,
            _ => RestartMethod::Rollout,
        };
        inspector.inspect_pods(&self.namespace, workload, |view| PendingRollout {
            action: Some(restart.action.clone()),
            ..PendingRollout::for_restart(view, method)
        })
    }

    fn accept_restart(&mut self, command: Command, rollout: &PendingRollout) {
        let workload = self
            .get_workload(&rollout.workload)
            .and_then(|entry| entry.workload.as_ref());
        let output = match (workload, &rollout.action) {
            (Some(workload), Some(RestartAction::PatchWorkload { .. })) => {
                CommandOutput::Generation(workload.generation + 1)
            }
            _ => CommandOutput::None,
        };
        self.controller
            .handle_command_result(command, Ok(output), self.now);
    }

    fn run_until_idle(&mut self) {
        let deadline = self.now + IDLE_THRESHOLD;
        while let Some(due_at) = self.controller.get_next_due_time(STATUS_WRITES)
            && due_at <= deadline
        {
            self.now = self.now.max(due_at);
            self.controller.process_next(self.now, STATUS_WRITES);
        }
    }

    /// Runs the controller for as long as the workload `id` is soaking.
    fn wait_for_soak(&mut self, id: &WorkloadId) {
        while let Some(attempt) = self.get_attempts(id).get_latest()
            && matches!(attempt.phase, AttemptPhase::Soaking(_))
            && let Some(due_at) = self.controller.get_next_due_time(STATUS_WRITES)
        {
            self.now = self.now.max(due_at);
            self.run_until_idle();
        }
    }

    /// Records what holds each affected workload that does not restart in `round`.
    fn inspect_plans(&self, recorder: &mut OutcomeRecorder, round: &Round) -> PlanSummary {
        let mut summary = PlanSummary::default();
        let Some(context) = self.to_inspector().build_plan_context(&self.namespace) else {
            return summary;
        };
        let mut planned_targets = HashSet::new();
        for target in recorder.list_written_targets() {
            if planned_targets.contains(&target) {
                continue;
            }
            // With no slots, the plan adds no restart to those that the controller has begun.
            let plan = plan_component(&context, &target, 0);
            let followed = plan.component.followed.keys();
            planned_targets.extend(followed.map(|id| ReconcileTarget::Source((*id).clone())));
            for decision in &plan.decisions {
                planned_targets.insert(ReconcileTarget::Workload(decision.view.id.clone()));
                summary.has_slot_queue |= decision.is_waiting_for_slot();
                if round.rollouts.contains_key(decision.view.id) {
                    continue;
                }
                let reason = recorder.record_wait(decision, context.settings);
                if reason.is_some_and(|reason| is_delayed(decision, reason)) {
                    summary.retry_at = [summary.retry_at, plan.requeue.at]
                        .into_iter()
                        .flatten()
                        .min();
                }
            }
            let queued_rollouts = record_turn_queue(&plan, recorder, round);
            summary.queued_rollouts.extend(queued_rollouts);
        }
        summary
    }

    /// Lists the rollouts that the simulation did not start and has yet to complete. Otherwise they
    /// would exceed their progress deadlines on the simulated clock.
    fn list_existing_rollouts(&self, round: &Round) -> Vec<PendingRollout> {
        let inspector = self.to_inspector();
        let attempts = inspector
            .controller_state
            .attempts
            .get_namespace(&self.namespace);
        let mut rollouts = Vec::new();
        for id in attempts.list_workloads() {
            let AttemptEntry { current, pending } = attempts.get(id);
            let is_in_progress = current
                .as_ref()
                .is_some_and(|attempt| !attempt.phase.is_blocked_or_failed());
            let is_simulated =
                round.rollouts.contains_key(id) || self.rollout_counts.contains_key(id);
            if is_in_progress && pending.is_none() && !is_simulated {
                let build_rollout = PendingRollout::for_remaining_pods;
                rollouts.extend(inspector.inspect_pods(&self.namespace, id, build_rollout));
            }
        }
        rollouts
    }

    fn complete_rollout(&mut self, rollout: &PendingRollout) {
        let id = &rollout.workload;
        *self.rollout_counts.entry(id.clone()).or_default() += 1;
        let Some(entry) = self.get_workload(id) else {
            return;
        };
        let attempt = self.get_attempts(id).get_latest();
        let pod_count = attempt.map_or(0, |attempt| attempt.pod_count);
        for event in rollout.build_events(entry, pod_count, self.now) {
            self.send_watch_event(event);
        }
    }

    fn send_watch_event(&mut self, object: IndexedObject) {
        let key = match &object {
            IndexedObject::Source(id, ..) => ObjectKey::Source(id.clone()),
            IndexedObject::Workload(id, _) => ObjectKey::Workload(id.clone()),
            IndexedObject::Pod(name, _) => ObjectKey::Pod(name.clone()),
            _ => return,
        };
        let mut specs = self.controller.get_watch_specs().iter();
        let Some(watch_id) = specs.position(|spec| spec.resource.matches_key(&key)) else {
            return;
        };
        let namespace = self.namespace.clone();
        let event = WatchEvent::Apply {
            object: NamespacedObject { namespace, object },
            origin: EventOrigin::Watch,
        };
        self.controller
            .handle_watch_event(watch_id, event, self.now);
    }

    fn get_workload(&self, id: &WorkloadId) -> Option<&WorkloadEntry> {
        let index = self.controller.get_index().get_namespace(&self.namespace)?;
        index.get_workload(id)
    }

    fn get_attempts(&self, id: &WorkloadId) -> &AttemptEntry {
        let attempts = &self.controller.get_state().attempts;
        attempts.get_namespace(&self.namespace).get(id)
    }
}

/// Whether only time holds the workload of `decision`, whose most severe state has `reason`.
fn is_delayed(decision: &Decision, reason: Reason) -> bool {
    matches!(reason, Reason::Settling | Reason::Backoff)
        || matches!(decision.hold, Some(WorkloadState::Settling { .. }))
}

/// If `round` restarts one workload of `plan`, records the workloads that wait for their turn
/// behind it, and returns their rollouts.
///
/// Such a queue keeps its order. Running the controller for each of its workloads would take time
/// quadratic in its length.
fn record_turn_queue(
    plan: &Plan,
    recorder: &mut OutcomeRecorder,
    round: &Round,
) -> Vec<PendingRollout> {
    let workloads = plan.component.workloads.keys().copied();
    let restarting: Vec<_> = workloads
        .filter(|id| round.rollouts.contains_key(*id))
        .collect();
    let [head] = restarting[..] else {
        return Vec::new();
    };
    let mut queue = plan.list_in_restart_order();
    queue.retain(|decision| matches!(decision.hold, Some(WorkloadState::WaitingForTurn { .. })));

    let mut next_order = round.order;
    if recorder.get_order(head) == Some(round.order) {
        next_order += 1;
    }
    let mut rollouts = Vec::new();
    for Decision { view, .. } in queue {
        let sources = view
            .list_pending_usages()
            .map(|usage| usage.get_source_id());
        if recorder
            .record_restart(view.id, sources, next_order)
            .is_some()
        {
            next_order += 1;
        }
        rollouts.push(PendingRollout::for_restart(view, view.get_restart_method()));
    }
    rollouts
}
