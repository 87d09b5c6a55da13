//! Records the result of each write, and schedules the retry of one that failed.

use std::{sync::Arc, time::Duration};

use uuid::Uuid;

use super::{
    Controller,
    command::{Command, CommandOutput, Operation, RestartCommand},
    delay_queue::ReconcileRequest,
};
use crate::{
    api::{crd::Status, error::ApiError, id::WorkloadId},
    digest::compute_fingerprint,
    index::{EventContext, NamespaceIndex},
    intern::Name,
    ledger::EventOrigin,
    model::{
        object::{IndexedObject, ObjectKey},
        pod::SyncAnnotations,
        workload::UpdateStrategy,
    },
    planner::{PodAnnotation, RestartAction, WorkloadPatch},
    state::{RetrySchedule, RetryState, WorkloadRef, WriteRefusal},
    status::{RestartOutcome, Transition},
    time::Time,
};

const INITIAL_RETRY_DELAY: Duration = Duration::from_millis(200);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);
/// The time for the watch to show a write that may have succeeded, before that is retried.
const CONFIRMATION_DELAY: Duration = Duration::from_secs(2);
const PDB_RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// After this many consecutive transient errors, the status reports them.
const FAILURE_REPORT_THRESHOLD: u32 = 5;
const MIN_STATUS_INTERVAL: Duration = Duration::from_secs(1);
const MAX_STATUS_INTERVAL: Duration = Duration::from_secs(4);
/// About how many full plans one status costs.
const PLANS_PER_STATUS: u32 = 4;

impl Controller {
    pub fn handle_command_result(
        &mut self,
        command: Command,
        result: Result<CommandOutput, ApiError>,
        now: Time,
    ) {
        let Command {
            namespace,
            operation,
        } = command;
        let Some(key) = operation.get_object_key() else {
            if let Err(error) = result {
                self.events.log_write_error(&namespace, &error);
            }
            return;
        };
        self.writes.mark_finished(&namespace, key.clone());
        if let Operation::Restart(restart) = &operation {
            self.writes
                .unconfirmed_restarts
                .remove(&WorkloadRef::new(&namespace, &restart.workload));
        }
        match result {
            Ok(output) => {
                self.state.retries.remove(&namespace, &key);
                self.handle_write_success(&namespace, operation, output, now);
            }
            Err(error) => {
                self.schedule_retry(&namespace, &key, &error, now);
                if let Operation::Restart(restart) = operation {
                    self.await_confirmation(&namespace, restart, &error, now);
                }
            }
        }
        self.enqueue_written_object(&namespace, key, now);
    }

    /// Reconciles the workload or source to which the object `key` belongs.
    pub(super) fn enqueue_written_object(&mut self, namespace: &Name, key: ObjectKey, now: Time) {
        let index = self.index.get_namespace(namespace);
        let request = match key {
            ObjectKey::Workload(id) => {
                Some(ReconcileRequest::for_workload(namespace, &Arc::new(id)))
            }
            ObjectKey::Pod(name) => index
                .and_then(|index| index.get_pod_owner(&name))
                .map(|id| ReconcileRequest::for_workload(namespace, id)),
            ObjectKey::ConfigRollout(name) => index
                .and_then(|index| index.get_config_rollout_by_name(&name))
                .map(|entry| ReconcileRequest::for_source(namespace, &entry.source)),
            _ => None,
        };
        if let Some(request) = request {
            self.scheduler.enqueue_debounced(&self.index, request, now);
        }
    }

    fn handle_write_success(
        &mut self,
        namespace: &Name,
        operation: Operation,
        output: CommandOutput,
        now: Time,
    ) {
        let Some(index) = self.index.get_namespace_mut(namespace) else {
            return;
        };
        match operation {
            Operation::Restart(restart) => {
                if let RestartAction::EvictPod { name, uid } = &restart.action {
                    index.assume_pod_evicted(name, *uid);
                }
                let generation = match output {
                    CommandOutput::Generation(generation) => Some(generation),
                    _ => None,
                };
                self.record_restart(namespace, &restart, generation, now);
            }
            Operation::AnnotatePod {
                name,
                uid,
                annotation,
                latency,
            } => {
                tracing::debug!(%namespace, pod = %name, "{annotation:?}");
                record_pod_annotation(index, &name, uid, annotation, latency);
            }
            Operation::CreateConfigRollout { name, .. } => {
                let recreated_source = index
                    .get_config_rollout_by_name(&name)
                    .filter(|entry| entry.status.is_some())
                    .map(|entry| entry.source.clone());
                self.index_config_rollout(namespace, &name, output, now);
                if let Some(source) = recreated_source {
                    self.emit_restored_event(namespace, &source, now);
                }
            }
            Operation::UpdateStatus {
                name,
                status,
                events,
                ..
            } => {
                self.index_config_rollout(namespace, &name, output, now);
                self.record_status_write(namespace, &name, &status, now);
                for event in events {
                    self.writes
                        .enqueue(namespace, Operation::CreateEvent(event));
                }
            }
            Operation::DeleteConfigRollout { name, uid } => {
                tracing::info!(%namespace, configrollout = %name, "no longer followed");
                if let Some(entry) = index.get_config_rollout_mut(&name)
                    && entry.uid.is_none_or(|indexed_uid| indexed_uid == uid)
                {
                    entry.uid = None;
                    entry.status = None;
                }
            }
            Operation::CreateEvent(_) => {}
        }
    }

    /// Indexes the ConfigRollout in the response to a write, ahead of its watch event.
    fn index_config_rollout(
        &mut self,
        namespace: &Name,
        name: &Name,
        output: CommandOutput,
        now: Time,
    ) {
        let CommandOutput::ConfigRollout(entry) = output else {
            return;
        };
        let context = EventContext {
            now,
            origin: EventOrigin::Watch,
            is_restored: true,
            is_synced: true,
            is_catching_up: false,
            settings: &self.settings,
            attempts: self.state.attempts.get_namespace(namespace),
        };
        self.index.apply(
            namespace,
            IndexedObject::ConfigRollout(name.clone(), entry),
            &context,
        );
    }

    fn record_status_write(&mut self, namespace: &Name, name: &Name, status: &Status, now: Time) {
        let index = self.index.get_namespace(namespace);
        let Some(entry) = index.and_then(|index| index.get_config_rollout_by_name(name)) else {
            return;
        };
        let request = ReconcileRequest::for_source(namespace, &entry.source);
        let interval = PLANS_PER_STATUS
            * self
                .scheduler
                .components
                .get_debounce_delay(&self.index, &request);
        let index = self.index.get_namespace_mut(namespace);
        let Some(entry) = index.and_then(|index| index.get_config_rollout_mut(name)) else {
            return;
        };
        entry.next_write_at = now + interval.clamp(MIN_STATUS_INTERVAL, MAX_STATUS_INTERVAL);
        // An outdated CRD drops fields from the response, which must not cause endless writes.
        if let Some(observed) = &mut entry.status {
            observed.fingerprint = Some(compute_fingerprint(status));
        }
    }

    /// Makes the pending attempt the current one. `generation` is the workload's after a patch.
    fn record_restart(
        &mut self,
        namespace: &Name,
        restart: &RestartCommand,
        generation: Option<i64>,
        now: Time,
    ) {
        let id = &restart.workload;
        let attempts = self.state.attempts.get_namespace(namespace).get(id);
        let Some(mut attempt) = attempts.pending.clone() else {
            return;
        };
        attempt.generation = generation.unwrap_or(attempt.generation);
        let is_continuation = attempts
            .current
            .as_ref()
            .is_some_and(|current| current.started_at == attempt.started_at);
        if !is_continuation && let Some(index) = self.index.get_namespace_mut(namespace) {
            index.record_attempt_start(id, &attempt);
            let outcome = if restart.action.is_undo() {
                RestartOutcome::Undone
            } else {
                RestartOutcome::Started
            };
            self.transitions
                .extend(Transition::from_attempt(outcome, &attempt));
        }
        self.emit_restart_events(namespace, restart, &attempt, now);
        self.state.attempts.update(namespace, id, |entry| {
            entry.current = Some(attempt);
            entry.pending = None;
        });
    }

    fn await_confirmation(
        &mut self,
        namespace: &Name,
        restart: RestartCommand,
        error: &ApiError,
        now: Time,
    ) {
        // A Pod can end without the eviction, but nobody else writes the restart token.
        if restart.action.is_eviction() && !error.may_have_succeeded() {
            return;
        }
        let id = restart.workload.clone();
        self.writes
            .unconfirmed_restarts
            .insert(WorkloadRef::new(namespace, &id), restart);
        self.confirm_restart_from_watch(namespace, &id, now);
    }

    /// Records a restart once the index shows its effect, although its write returned an error.
    pub(super) fn confirm_restart_from_watch(
        &mut self,
        namespace: &Name,
        id: &Arc<WorkloadId>,
        now: Time,
    ) {
        if self.writes.unconfirmed_restarts.is_empty() {
            return;
        }
        let workload = WorkloadRef::new(namespace, id);
        let Some(restart) = self.writes.unconfirmed_restarts.remove(&workload) else {
            return;
        };
        let key = ObjectKey::Workload((**id).clone());
        let is_pending = self
            .state
            .attempts
            .get_namespace(namespace)
            .get(id)
            .pending
            .is_some();
        let Some(index) = self.index.get_namespace(namespace) else {
            return;
        };
        if !is_pending || self.writes.is_in_flight(namespace, key.clone()) {
            return;
        }
        if !is_restart_visible(index, &restart) {
            self.writes.unconfirmed_restarts.insert(workload, restart);
            return;
        }
        let mut generation = None;
        if !restart.action.is_eviction() {
            generation = index
                .get_workload(id)
                .and_then(|entry| Some(entry.workload.as_ref()?.generation));
        }
        self.state.retries.remove(namespace, &key);
        self.record_restart(namespace, &restart, generation, now);
    }

    fn schedule_retry(&mut self, namespace: &Name, key: &ObjectKey, error: &ApiError, now: Time) {
        let Some(index) = self.index.get_namespace_mut(namespace) else {
            return;
        };
        if matches!(key, ObjectKey::Pod(name) if index.get_pod(name).is_none()) {
            return;
        }
        let previous = self.state.retries.get(namespace, key);
        let failure_count = previous.map_or(0, |retry| retry.failure_count) + 1;
        let refusal = classify_refusal(key, error, failure_count);
        if refusal.is_some() && previous.is_none_or(|retry| retry.refusal != refusal) {
            let hint = match error.get_status_code() {
                Some(403) => "; check the operator's RBAC permissions",
                _ => "",
            };
            tracing::warn!(%namespace, object = %key, "a write was refused: {error}{hint}");
        }

        let retry_at = now + get_retry_delay(error, failure_count);
        match key {
            ObjectKey::ConfigRollout(name) => {
                if let Some(entry) = index.get_config_rollout_mut(name) {
                    entry.next_write_at = retry_at;
                }
            }
            // A workload whose write is refused gives up its slot, and its role as the canary.
            ObjectKey::Workload(id) if refusal.is_some() && !error.may_have_succeeded() => {
                self.state
                    .attempts
                    .update(namespace, &Arc::new(id.clone()), |entry| {
                        entry.pending = None
                    });
            }
            _ => {}
        }
        let retry = RetryState {
            schedule: RetrySchedule::NotBefore(retry_at),
            failure_count,
            refusal,
        };
        self.state.retries.insert(namespace, key.clone(), retry);
    }
}

fn record_pod_annotation(
    index: &mut NamespaceIndex,
    name: &Name,
    uid: Uuid,
    annotation: PodAnnotation,
    latency: Name,
) {
    let annotations = match annotation {
        PodAnnotation::Latency => SyncAnnotations {
            latency: Some(latency),
            deadline: index.get_pod(name).and_then(|pod| pod.get_sync_deadline()),
        },
        PodAnnotation::TriggerSync(deadline) => SyncAnnotations {
            latency: Some(latency),
            deadline: Some(deadline),
        },
        PodAnnotation::Remove => SyncAnnotations::default(),
    };
    index.assume_pod_annotated(name, uid, annotations);
}

fn is_restart_visible(index: &NamespaceIndex, restart: &RestartCommand) -> bool {
    let patch = match &restart.action {
        RestartAction::EvictPod { name, uid } => {
            return index
                .get_pod(name)
                .is_none_or(|pod| pod.uid != *uid || pod.is_terminating);
        }
        RestartAction::PatchWorkload { patch, .. } => patch,
    };
    let entry = index.get_workload(&restart.workload);
    let Some(workload) = entry.and_then(|entry| entry.workload.as_ref()) else {
        return false;
    };
    match patch {
        WorkloadPatch::RestartAt(time) => {
            workload.rollout.strategy == UpdateStrategy::RestartAt(Some(*time))
        }
        WorkloadPatch::Restart(annotations) | WorkloadPatch::Undo(annotations) => workload
            .template
            .as_ref()
            .is_some_and(|template| template.restart_annotations == *annotations),
    }
}

/// `None` for an error that a retry is likely to resolve.
fn classify_refusal(key: &ObjectKey, error: &ApiError, failure_count: u32) -> Option<WriteRefusal> {
    if error.is_disruption_budget() {
        return Some(WriteRefusal::DisruptionBudget(error.message.clone()));
    }
    // The object has changed or is gone, which the watch is about to show.
    let is_outdated_write = match error.get_status_code() {
        Some(404 | 409) => true,
        // A failed precondition on the UID.
        Some(422) => !matches!(key, ObjectKey::Workload(_)),
        _ => false,
    };
    if (is_outdated_write || error.is_transient()) && failure_count < FAILURE_REPORT_THRESHOLD {
        return None;
    }
    Some(WriteRefusal::Other(error.message.clone()))
}

/// An exponential backoff. It has no jitter, so that the controller stays deterministic.
fn get_retry_delay(error: &ApiError, failure_count: u32) -> Duration {
    if error.is_disruption_budget() {
        return PDB_RETRY_INTERVAL;
    }
    let backoff = INITIAL_RETRY_DELAY.saturating_mul(2_u32.saturating_pow(failure_count - 1));
    let delay = backoff
        .min(MAX_RETRY_DELAY)
        .max(error.retry_after.unwrap_or_default());
    if error.may_have_succeeded() {
        delay.max(CONFIRMATION_DELAY)
    } else {
        delay
    }
}
