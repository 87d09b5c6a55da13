//! What a plan changes, as owned values: the plan borrows the state to which they are applied.

use std::sync::Arc;

use super::{
    command::{Operation, RestartCommand},
    warnings::{self, Warning},
};
use crate::{
    api::id::{SourceId, WorkloadId},
    index::ReconcileTarget,
    intern::intern_name,
    ledger::Attempt,
    model::object::ObjectKey,
    planner::{Decision, Plan, PlanContext},
    state::AttemptEntry,
};

#[derive(Default)]
pub struct PlannedChanges {
    pub attempt_updates: Vec<AttemptUpdate>,
    pub operations: Vec<Operation>,
    pub warnings: Vec<Warning>,
    /// Followed sources that have no ConfigRollout entry yet.
    pub new_sources: Vec<SourceId>,
    pub unfollowed_sources: Vec<SourceId>,
}

/// What a plan changes about the attempts of one workload.
pub struct AttemptUpdate {
    pub workload: Arc<WorkloadId>,
    pub attempts: AttemptEntry,
    /// The current attempt was in progress before the controller had a record of it.
    pub is_adopted: bool,
    pub completed_attempt: Option<Attempt>,
    /// A write had failed, and nothing is left to retry.
    pub is_retry_obsolete: bool,
}

impl PlannedChanges {
    pub fn new(context: &PlanContext, target: &ReconcileTarget, plan: &Plan) -> Self {
        let mut changes = Self {
            warnings: warnings::list_warnings(context, target, plan),
            unfollowed_sources: plan.component.unfollowed.iter().copied().cloned().collect(),
            ..Self::default()
        };
        for decision in plan.list_in_restart_order() {
            changes
                .attempt_updates
                .extend(AttemptUpdate::from_decision(context, decision));
            changes.add_operations(context, decision);
        }
        for id in plan.component.followed.keys() {
            if context.namespace.get_config_rollout(id).is_none() {
                changes.new_sources.push((*id).clone());
            }
        }
        changes
    }

    /// Whether applying them changes what a status would say or store.
    pub fn affects_status(&self) -> bool {
        !self.attempt_updates.is_empty() || !self.new_sources.is_empty()
    }

    fn add_operations(&mut self, context: &PlanContext, decision: &Decision) {
        if let Some(restart) = &decision.restart {
            self.operations.push(Operation::Restart(RestartCommand {
                workload: decision.view.id.clone(),
                action: restart.action.clone(),
                reason: decision.view.describe_restart_reason(),
            }));
        }
        for write in &decision.refresh.writes {
            self.operations.push(Operation::AnnotatePod {
                name: write.name.clone(),
                uid: write.pod.uid,
                annotation: write.annotation,
                latency: intern_name(&context.sync_range),
            });
        }
    }
}

impl AttemptUpdate {
    /// `None` if the decision changes nothing.
    fn from_decision(context: &PlanContext, decision: &Decision) -> Option<Self> {
        let Decision { view, progress, .. } = decision;
        let pending_attempt = decision.get_pending_attempt();
        let previous = context.attempts.get(view.id);
        let has_changed =
            previous.current != progress.attempt || previous.pending.as_ref() != pending_attempt;
        let is_retry_obsolete = pending_attempt.is_none()
            && decision.hold.is_none()
            && context
                .get_retry_state(&ObjectKey::Workload((**view.id).clone()))
                .is_some();
        if !has_changed && !is_retry_obsolete {
            return None;
        }
        Some(Self {
            workload: view.id.clone(),
            attempts: AttemptEntry {
                current: progress.attempt.clone(),
                pending: pending_attempt.cloned(),
            },
            is_adopted: progress.is_adopted,
            // Someone else's rollout that is complete as soon as it is adopted leaves no record.
            completed_attempt: if has_changed {
                progress.completed_attempt.clone()
            } else {
                None
            },
            is_retry_obsolete,
        })
    }
}
