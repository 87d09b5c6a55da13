//! Writes the status of each ConfigRollout in a component, at a limited rate.

use super::{
    Controller,
    command::Operation,
    delay_queue::ReconcileRequest,
    planned_changes::PlannedChanges,
    scheduler::{Scheduler, get_next_status_time},
};
use crate::{
    api::{crd::Spec, id::SourceId},
    digest::compute_fingerprint,
    index::ReconcileTarget,
    intern::Name,
    model::{config_rollout::ConfigRolloutEntry, object::ObjectKey},
    planner::{self, PlanContext},
    status::{self, StatusReport, Transition},
    time::{SECOND, Time},
};

/// The most statuses that one reconcile holds in memory, or a quarter of its sources if that is
/// more.
const MAX_STATUSES_PER_RECONCILE: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StatusTiming {
    RateLimited,
    /// Before a shutdown.
    Immediate,
}

#[derive(PartialEq, Eq)]
enum StatusOutcome {
    Done,
    /// The plan changed the attempts or the ledgers, so no status was built from it.
    StateChanged,
}

struct StatusUpdate {
    source: SourceId,
    report: StatusReport,
}

impl StatusTiming {
    fn is_due(self, due_at: Time, now: Time) -> bool {
        self == Self::Immediate || due_at <= now
    }
}

impl Controller {
    pub(super) fn reconcile_status(
        &mut self,
        request: &ReconcileRequest,
        timing: StatusTiming,
        now: Time,
    ) {
        // A status stores the ledger as the plan leaves it, so a plan that changes it is made
        // again.
        if self.try_write_statuses(request, timing, now) == StatusOutcome::StateChanged {
            self.try_write_statuses(request, timing, now);
        }
        let due_at = self.scheduler.status_queue.get_due_time(request);
        if !due_at.is_some_and(|due_at| timing.is_due(due_at, now)) {
            return;
        }
        self.scheduler.status_queue.remove(request);
        if timing == StatusTiming::RateLimited
            && self.sync.is_active(&request.namespace)
            && let ReconcileTarget::Source(source) = &request.target
            && self
                .get_config_rollout(&request.namespace, source)
                .is_some()
        {
            self.scheduler
                .status_queue
                .schedule(request.clone(), now + SECOND);
        }
    }

    /// This leaves the component's requests in the reconcile queue, since those schedule the
    /// statuses that are not due yet.
    fn try_write_statuses(
        &mut self,
        request: &ReconcileRequest,
        timing: StatusTiming,
        now: Time,
    ) -> StatusOutcome {
        let namespace = &request.namespace;
        if !self.sync.is_active(namespace) {
            return StatusOutcome::Done;
        }
        let free_slot_count = self.count_available_slots(namespace);
        let Some(context) =
            PlanContext::new(&self.index, &self.state, namespace, &self.settings, now)
        else {
            self.scheduler.slot_queue.remove(request);
            self.update_breaker_and_slots(now);
            return StatusOutcome::Done;
        };
        let plan = planner::plan_component(&context, &request.target, free_slot_count);
        let changes = PlannedChanges::new(&context, &request.target, &plan);
        self.scheduler.record_full_plan(request, &plan);

        let mut outcome = StatusOutcome::Done;
        let mut updates = Vec::new();
        if changes.affects_status() {
            self.scheduler.schedule_statuses(namespace, &context, &plan);
            outcome = StatusOutcome::StateChanged;
        } else {
            let max_update_count =
                MAX_STATUSES_PER_RECONCILE.max(plan.component.followed.len() / 4);
            for (id, source) in &plan.component.followed {
                if updates.len() == max_update_count
                    || !take_due_status(&mut self.scheduler, namespace, id, &context, timing)
                {
                    continue;
                }
                let report = status::build_report(&context, &plan, id, source, self.digest_key_id);
                self.transitions
                    .push(Transition::from_report(namespace, id, &report, now));
                if !is_status_stored(&context, id, &report) {
                    updates.push(StatusUpdate {
                        source: (*id).clone(),
                        report,
                    });
                }
            }
        }
        drop(plan);
        drop(context);
        self.apply_changes(namespace, changes, now);
        for update in updates {
            self.enqueue_status_write(namespace, update, now);
        }
        outcome
    }

    pub(super) fn get_config_rollout(
        &self,
        namespace: &str,
        source: &SourceId,
    ) -> Option<&ConfigRolloutEntry> {
        self.index
            .get_namespace(namespace)?
            .get_config_rollout(source)
    }

    /// Creates the ConfigRollout first, if it does not exist. Its response schedules the status.
    fn enqueue_status_write(&mut self, namespace: &Name, update: StatusUpdate, now: Time) {
        let StatusUpdate { source, report } = update;
        let Some(entry) = self.get_config_rollout(namespace, &source) else {
            return;
        };
        let name = source.get_config_rollout_name();
        if self
            .writes
            .is_in_flight(namespace, ObjectKey::ConfigRollout(name.clone()))
        {
            return;
        }
        let operation = match entry.uid {
            Some(uid) => Operation::UpdateStatus {
                name,
                uid,
                events: self.build_status_events(namespace, &source, &report, now),
                status: Box::new(report.status),
            },
            None => Operation::CreateConfigRollout {
                name,
                spec: Spec {
                    source,
                    suspend: entry.is_suspended,
                    approved_revision: entry.approved_revision,
                },
            },
        };
        self.writes.enqueue(namespace, operation);
    }
}

/// Removes the status of `source` from the queue if it may be written now, and returns whether so.
fn take_due_status(
    scheduler: &mut Scheduler,
    namespace: &Name,
    source: &SourceId,
    context: &PlanContext,
    timing: StatusTiming,
) -> bool {
    let request = ReconcileRequest::for_source(namespace, source);
    let due_at = scheduler.status_queue.get_due_time(&request);
    if !due_at.is_some_and(|due_at| timing.is_due(due_at, context.now)) {
        return false;
    }
    let next_write_at = get_next_status_time(context, source);
    if !timing.is_due(next_write_at, context.now) {
        // It was scheduled while the previous write was still in flight.
        scheduler.status_queue.reschedule(request, next_write_at);
        return false;
    }
    scheduler.status_queue.remove(&request);
    true
}

fn is_status_stored(context: &PlanContext, source: &SourceId, report: &StatusReport) -> bool {
    let Some(entry) = context.namespace.get_config_rollout(source) else {
        return false;
    };
    entry.uid.is_some()
        && entry
            .status
            .as_ref()
            .is_some_and(|stored| stored.fingerprint == Some(compute_fingerprint(&report.status)))
}
