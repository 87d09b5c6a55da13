//! Kubernetes Events and log lines: one for each change of state, and none while nothing changes.

use std::collections::HashSet;

use uuid::Uuid;

use super::{
    Controller,
    command::{Event, EventType, Operation, RestartCommand},
    warnings::Warning,
};
use crate::{
    api::{error::ApiError, id::SourceId, kind, names::PREFIX},
    digest::compute_fingerprint,
    index::NamespaceIndex,
    intern::Name,
    ledger::{Attempt, DeliveryMethod},
    model::object::ObjectKey,
    planner::{Reason, RestartAction},
    status::{self, StatusReport},
    time::Time,
};

/// Beyond this many, the emitted warnings are forgotten, and so may be emitted again.
const MAX_EMITTED_WARNINGS: usize = 10_000;

/// Deduplicates warnings.
#[derive(Default)]
pub struct EventRecorder {
    /// Fingerprints.
    emitted_warnings: HashSet<u64>,
}

/// An Event, apart from the object that it is about.
struct EventContent<'a> {
    event_type: EventType,
    reason: &'static str,
    note: &'a str,
    time: Time,
}

impl EventRecorder {
    /// Returns whether the warning with this `fingerprint` is new.
    fn insert_warning(&mut self, fingerprint: u64) -> bool {
        if self.emitted_warnings.len() > MAX_EMITTED_WARNINGS {
            self.emitted_warnings.clear();
        }
        self.emitted_warnings.insert(fingerprint)
    }

    /// Logs each lasting `error` of an Event's creation once.
    pub fn log_write_error(&mut self, namespace: &str, error: &ApiError) {
        let status_code = error.get_status_code();
        if error.is_transient() || status_code == Some(404) {
            return;
        }
        if self.insert_warning(compute_fingerprint(&status_code)) {
            tracing::warn!(
                %namespace,
                "cannot write Events; check the operator's RBAC permissions: {error}"
            );
        }
    }
}

impl Controller {
    pub(super) fn emit_warning_once(&mut self, namespace: &Name, warning: Warning, now: Time) {
        let content = EventContent {
            event_type: EventType::Warning,
            reason: warning.reason,
            note: &warning.note,
            time: now,
        };
        let Some(event) = self.build_event(namespace, warning.object, &content) else {
            return;
        };
        if self
            .events
            .insert_warning(compute_fingerprint(&(event.uid, &event.note)))
        {
            tracing::warn!(%namespace, object = %event.regarding, "{}", event.note);
            self.writes
                .enqueue(namespace, Operation::CreateEvent(event));
        }
    }

    /// Reports a restart on its workload, its sources and their ConfigRollouts.
    pub(super) fn emit_restart_events(
        &mut self,
        namespace: &Name,
        restart: &RestartCommand,
        attempt: &Attempt,
        now: Time,
    ) {
        let RestartCommand {
            workload,
            action,
            reason: change,
        } = restart;
        let (reason, note) = match action {
            RestartAction::EvictPod { name, .. } => (
                "Evicted",
                format!("Evicted Pod/{name} of {workload}: {change}"),
            ),
            _ if !action.is_undo() => ("Restarted", format!("Restarted {workload}: {change}")),
            _ => {
                let cause = match attempt.method {
                    DeliveryMethod::Evict => "it was blocked, and its restart-method is now evict",
                    _ => "the change was reverted, so its old Pods stay",
                };
                (
                    "RolloutUndone",
                    format!("Undid the restart of {workload}: {cause}"),
                )
            }
        };
        tracing::info!(%namespace, "{note}");
        let content = EventContent {
            event_type: EventType::Normal,
            reason,
            note: &note,
            time: now,
        };
        self.emit_event(
            namespace,
            ObjectKey::Workload((**workload).clone()),
            &content,
        );
        for delivered in &attempt.revisions {
            let name = delivered.source.get_config_rollout_name();
            self.emit_event(namespace, ObjectKey::ConfigRollout(name), &content);
            self.emit_event(
                namespace,
                ObjectKey::Source(delivered.source.clone()),
                &content,
            );
        }
    }

    pub(super) fn emit_restored_event(&mut self, namespace: &Name, source: &SourceId, now: Time) {
        let name = source.get_config_rollout_name();
        let note = format!(
            "ConfigRollout/{name} was deleted and has been recreated. To remove it, set \
             {PREFIX}enabled=false on {source}"
        );
        let content = EventContent {
            event_type: EventType::Warning,
            reason: "Restored",
            note: &note,
            time: now,
        };
        self.emit_event(namespace, ObjectKey::ConfigRollout(name), &content);
    }

    /// If `report` changes the reason of a ConfigRollout, this logs that and returns its Events.
    pub(super) fn build_status_events(
        &mut self,
        namespace: &Name,
        source: &SourceId,
        report: &StatusReport,
        now: Time,
    ) -> Vec<Event> {
        let config_rollout = ObjectKey::ConfigRollout(source.get_config_rollout_name());
        let index = self.index.get_namespace(namespace);
        if let Some(reset_reason) =
            index.and_then(|index| index.get_source(source)?.ledger.reset_reason)
        {
            let warning = Warning {
                object: config_rollout.clone(),
                reason: "LedgerLost",
                note: status::describe_reset(reset_reason).into(),
            };
            self.emit_warning_once(namespace, warning, now);
        }

        let reason = report.reason;
        let previous_status = self
            .get_config_rollout(namespace, source)
            .and_then(|entry| entry.status.as_ref());
        if previous_status.is_some_and(|status| status.reason == reason.as_str()) {
            return Vec::new();
        }
        tracing::info!(%namespace, %source, reason = reason.as_str(), "{}", report.message);
        let mut content = EventContent {
            event_type: EventType::Normal,
            reason: reason.as_str(),
            note: &report.message,
            time: now,
        };
        let mut objects = Vec::new();
        if reason.is_warning() {
            content.event_type = EventType::Warning;
            objects.push(config_rollout);
            objects.push(ObjectKey::Source(source.clone()));
            objects.extend(
                report
                    .worst_workload
                    .as_deref()
                    .cloned()
                    .map(ObjectKey::Workload),
            );
        } else if reason.is_blocking() || (reason == Reason::Current && previous_status.is_some()) {
            objects.push(config_rollout);
        }
        objects
            .into_iter()
            .filter_map(|object| self.build_event(namespace, object, &content))
            .collect()
    }

    fn emit_event(&mut self, namespace: &Name, object: ObjectKey, content: &EventContent) {
        if let Some(event) = self.build_event(namespace, object, content) {
            self.writes
                .enqueue(namespace, Operation::CreateEvent(event));
        }
    }

    /// `None` if the UID of `object` is unknown.
    fn build_event(
        &self,
        namespace: &str,
        object: ObjectKey,
        content: &EventContent,
    ) -> Option<Event> {
        Some(Event {
            uid: find_uid(self.index.get_namespace(namespace)?, &object)?,
            regarding: object,
            event_type: content.event_type,
            reason: content.reason,
            note: content.note.to_owned(),
            time: content.time,
        })
    }
}

fn find_uid(index: &NamespaceIndex, object: &ObjectKey) -> Option<Uuid> {
    match object {
        ObjectKey::Source(id) => Some(index.get_source(id)?.ledger.current.as_ref()?.uid),
        ObjectKey::Workload(id) if id.has_kind(&kind::POD) => Some(index.get_pod(&id.name)?.uid),
        ObjectKey::Workload(id) => match index.get_intermediate_owner(id) {
            Some(owner) => Some(owner.metadata.as_ref()?.uid),
            None => Some(index.get_workload(id)?.workload.as_ref()?.uid),
        },
        ObjectKey::ConfigRollout(name) => index.get_config_rollout_by_name(name)?.uid,
        _ => None,
    }
}
