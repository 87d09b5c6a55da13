//! One reconcile of the workloads that are connected to a target: plan, then apply the plan.

use std::time::Duration;

use super::{
    Controller,
    command::Operation,
    delay_queue::ReconcileRequest,
    planned_changes::{AttemptUpdate, PlannedChanges},
    slot_queue::SlotUsage,
};
use crate::{
    api::id::SourceId,
    index::AffectedObjects,
    intern::Name,
    ledger::Attempt,
    model::object::ObjectKey,
    planner::{self, PlanContext},
    state::circuit_breaker,
    status::{RestartOutcome, Transition},
    time::Time,
};

/// How long an operator may take from creating a ConfigRollout to writing its status.
const FIRST_STATUS_TIMEOUT: Duration = Duration::from_secs(5);

impl Controller {
    pub(super) fn reconcile_workloads(&mut self, request: &ReconcileRequest, now: Time) {
        let namespace = &request.namespace;
        if !self.sync.is_active(namespace) {
            return;
        }
        let free_slot_count = self.count_available_slots(namespace);
        let Some(context) =
            PlanContext::new(&self.index, &self.state, namespace, &self.settings, now)
        else {
            self.scheduler.slot_queue.remove(request);
            self.update_breaker_and_slots(now);
            return;
        };

        let scheduler = &mut self.scheduler;
        let plan;
        if let Some(ids) =
            scheduler
                .components
                .select_partial_plan(&self.index, request, free_slot_count)
        {
            plan = planner::plan_workloads(&context, ids.into_iter(), free_slot_count);
            scheduler.dequeue_workloads(namespace, &plan);
            // The status needs a full plan, which also does whatever this one has omitted.
            scheduler.schedule_debounced_statuses(&self.index, namespace, &context, &plan);
            scheduler.record_partial_plan(&self.index, request, &plan, free_slot_count);
        } else {
            plan = planner::plan_component(&context, &request.target, free_slot_count);
            scheduler.dequeue_workloads(namespace, &plan);
            scheduler.dequeue_sources(namespace, &plan);
            scheduler.schedule_statuses(namespace, &context, &plan);
            scheduler.record_full_plan(request, &plan);
        }
        let changes = PlannedChanges::new(&context, &request.target, &plan);
        drop(plan);
        drop(context);
        self.apply_changes(namespace, changes, now);
    }

    pub(super) fn count_available_slots(&self, namespace: &Name) -> usize {
        let usage = SlotUsage {
            attempts: &self.state.attempts,
            sync: &self.sync,
            max_concurrent: self.settings.max_concurrent,
        };
        self.scheduler
            .slot_queue
            .count_available_slots(namespace, &usage)
    }

    pub(super) fn apply_changes(&mut self, namespace: &Name, changes: PlannedChanges, now: Time) {
        for update in changes.attempt_updates {
            self.apply_attempt_update(namespace, update);
        }
        for operation in changes.operations {
            self.writes.enqueue(namespace, operation);
        }
        for warning in changes.warnings {
            self.emit_warning_once(namespace, warning, now);
        }
        if let Some(index) = self.index.get_namespace_mut(namespace) {
            for source in changes.new_sources {
                index.insert_config_rollout(source);
            }
        }
        for source in &changes.unfollowed_sources {
            self.unfollow_source(namespace, source, now);
        }
        self.update_breaker_and_slots(now);
    }

    fn apply_attempt_update(&mut self, namespace: &Name, update: AttemptUpdate) {
        let Some(index) = self.index.get_namespace_mut(namespace) else {
            return;
        };
        let id = &update.workload;
        let next = update.attempts;
        if update.is_adopted
            && let Some(attempt) = &next.current
        {
            index.record_attempt_start(id, attempt);
        }
        if let Some(attempt) = &update.completed_attempt {
            index.record_attempt_success(attempt);
            self.transitions
                .extend(Transition::from_attempt(RestartOutcome::Succeeded, attempt));
        }

        let previous = self.state.attempts.get_namespace(namespace).get(id);
        let key = ObjectKey::Workload((**id).clone());
        if update.is_retry_obsolete {
            self.state.retries.remove(namespace, &key);
        } else if next.pending.is_some() && next.pending != previous.pending {
            self.state.retries.mark_in_flight(namespace, &key);
        }
        let has_failed = |attempt: &Attempt| attempt.failed_at.is_some();
        if let Some(attempt) = &next.current
            && has_failed(attempt)
            && !previous.current.as_ref().is_some_and(has_failed)
        {
            self.transitions
                .extend(Transition::from_attempt(RestartOutcome::Failed, attempt));
        }

        let attempts = &mut self.state.attempts;
        attempts.update(namespace, id, |entry| *entry = next);
        index.handle_attempt_change(
            id,
            attempts.get_namespace(namespace),
            &mut AffectedObjects::default(),
        );
        if index.get_workload(id).is_none() {
            attempts.remove(namespace, id);
        }
    }

    /// Opens or closes the breaker, and wakes the namespace that gets the next slot.
    pub(super) fn update_breaker_and_slots(&mut self, now: Time) {
        let resumed_at = self.index.get_control_config().resumed_at;
        for workload in circuit_breaker::evaluate_failures(&mut self.state.attempts, resumed_at) {
            let request = ReconcileRequest::for_workload(&workload.namespace, &workload.id);
            self.scheduler.enqueue_debounced(&self.index, request, now);
        }
        let is_breaker_open = circuit_breaker::is_open(&self.state.attempts, resumed_at);
        if is_breaker_open != self.scheduler.was_breaker_open {
            if is_breaker_open {
                tracing::warn!(
                    "the breaker has opened: the rollouts of several sources have failed"
                );
            } else {
                tracing::warn!("the breaker has closed");
            }
            self.scheduler.was_breaker_open = is_breaker_open;
            self.scheduler.resync_all_namespaces(&self.index);
        }
        let usage = SlotUsage {
            attempts: &self.state.attempts,
            sync: &self.sync,
            max_concurrent: self.settings.max_concurrent,
        };
        self.scheduler
            .enqueue_next_in_slot_queue(&self.index, &usage, now);
    }

    /// Deletes the ConfigRollout of a `source` that is no longer followed, and then its entry.
    fn unfollow_source(&mut self, namespace: &Name, source: &SourceId, now: Time) {
        self.transitions.push(Transition::SourceUnfollowed {
            namespace: namespace.clone(),
            source: source.clone(),
        });
        let request = ReconcileRequest::for_source(namespace, source);
        self.scheduler.status_queue.remove(&request);
        let Some(index) = self.index.get_namespace(namespace) else {
            return;
        };
        let Some(entry) = index.get_config_rollout(source) else {
            return;
        };
        let Some(uid) = entry.uid else {
            self.remove_config_rollout_entry(namespace, source, now);
            return;
        };

        let is_followed_by_other_operator = entry.foreign_write.is_some();
        let precedes_its_source = entry.status.is_none() && index.get_source(source).is_none();
        if is_followed_by_other_operator
            || precedes_its_source
            || entry.get_unsupported_ledger_version().is_some()
        {
            return;
        }
        let mut delete_at = entry.next_write_at;
        if entry.status.is_none() {
            // Another operator may have just created it, which its first status will show.
            delete_at = delete_at.max(entry.created_at + FIRST_STATUS_TIMEOUT);
        }
        if now < delete_at {
            self.scheduler.reconcile_queue.schedule(request, delete_at);
        } else {
            let name = source.get_config_rollout_name();
            self.writes
                .enqueue(namespace, Operation::DeleteConfigRollout { name, uid });
        }
    }

    fn remove_config_rollout_entry(&mut self, namespace: &Name, source: &SourceId, now: Time) {
        let name = source.get_config_rollout_name();
        if let Some(index) = self.index.get_namespace_mut(namespace) {
            index.remove_config_rollout(source);
        }
        self.index.remove_namespace_if_empty(namespace);
        self.state
            .retries
            .remove(namespace, &ObjectKey::ConfigRollout(name.clone()));
        // Another source may have been waiting for the name.
        for other in SourceId::list_for_config_rollout(&name) {
            self.scheduler.enqueue_debounced(
                &self.index,
                ReconcileRequest::for_source(namespace, &other),
                now,
            );
        }
    }
}
