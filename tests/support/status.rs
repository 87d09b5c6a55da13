//! The status of a source's ConfigRollout, and the invariants of every status that is written.

use std::fmt;
use std::ops::Deref;

use serde_json::{Value, json};

use super::api::split_id;
use super::{TestContext, get_items, get_text, wait_for};

/// A ConfigRollout, which dereferences to its `status` field.
#[derive(Clone)]
pub struct Status {
    pub object: Value,
}

impl Deref for Status {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.object["status"]
    }
}

/// Omits `ledger`, which is encoded.
impl fmt::Display for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut status = self.deref().clone();
        if let Some(fields) = status.as_object_mut() {
            fields.remove("ledger");
        }
        status.fmt(formatter)
    }
}

impl Status {
    pub fn new(object: Value) -> Self {
        Self { object }
    }

    /// Returns null if the condition is absent.
    pub fn get_condition(&self, condition_type: &str) -> &Value {
        get_items(&self["conditions"])
            .iter()
            .find(|condition| condition["type"] == condition_type)
            .unwrap_or(&Value::Null)
    }

    pub fn is_condition_true(&self, condition_type: &str) -> bool {
        self.get_condition(condition_type)["status"] == "True"
    }

    /// Returns the reason of the Ready condition.
    pub fn get_reason(&self) -> &str {
        get_text(&self.get_condition("Ready")["reason"])
    }

    /// Returns the message of the Ready condition.
    pub fn get_message(&self) -> &str {
        get_text(&self.get_condition("Ready")["message"])
    }

    /// Returns the entry for `id` in `status.workloads`, or null.
    pub fn get_workload(&self, id: &str) -> &Value {
        let (kind, name) = split_id(id);
        get_items(&self["workloads"])
            .iter()
            .find(|entry| {
                get_text(&entry["kind"]).eq_ignore_ascii_case(kind) && entry["name"] == name
            })
            .unwrap_or(&Value::Null)
    }

    pub fn get_workload_state(&self, workload: &str) -> &str {
        get_text(&self.get_workload(workload)["state"])
    }

    fn find_violated_invariant(&self) -> Option<&'static str> {
        let is_ready = self.is_condition_true("Ready");
        let get_count = |field: &str| self[field].as_u64().unwrap_or(0);
        let observed_generation = &self["observedGeneration"];
        if self.get_reason().is_empty() || self.get_message().is_empty() {
            return Some("Ready has a reason and a message");
        }
        if is_ready && get_count("stalePods") > 0 {
            return Some("Ready implies no stale Pods");
        }
        if is_ready && get_count("unverifiedPods") > 0 {
            return Some("Ready implies no unverified Pods");
        }
        if is_ready && (self.is_condition_true("Stalled") || self.is_condition_true("Reconciling"))
        {
            return Some("Ready excludes Stalled and Reconciling");
        }
        if get_count("stalePods") + get_count("unverifiedPods") > get_count("pods") {
            return Some("stalePods + unverifiedPods <= pods");
        }
        if !observed_generation.is_u64() {
            return Some("observedGeneration is set");
        }
        if get_items(&self["conditions"])
            .iter()
            .any(|condition| condition["observedGeneration"] != *observed_generation)
        {
            return Some("each condition has the observedGeneration of the status");
        }
        None
    }
}

fn get_config_rollout_id(source: &str) -> String {
    match split_id(source) {
        ("secret", name) => format!("configrollout/secret.{name}"),
        (_, name) => format!("configrollout/{name}"),
    }
}

/// Omits the CRD's default status, which a ConfigRollout has until the operator's first write.
fn list_written_statuses(versions: &[Value]) -> Vec<Status> {
    versions
        .iter()
        .cloned()
        .map(Status::new)
        .filter(|status| !status.is_null() && status["observedGeneration"] != -1)
        .collect()
}

impl TestContext {
    /// Waits for a status that satisfies `predicate`, and that reflects the current versions of
    /// `source` and of the ConfigRollout's spec.
    #[track_caller]
    pub fn wait_for_status(
        &self,
        source: &str,
        description: &str,
        predicate: impl Fn(&Status) -> bool,
    ) -> Status {
        let id = get_config_rollout_id(source);
        let source_version = self
            .find(source)
            .map(|object| object["metadata"]["resourceVersion"].clone());
        self.wait_for_sync(&id);
        wait_for(&format!("{source}: {description}"), || {
            let object = self
                .recorder
                .lock()
                .find_history(&id)?
                .get_current()?
                .clone();
            let status = Status::new(object);
            let is_source_observed = source_version
                .as_ref()
                .is_none_or(|version| status["sourceResourceVersion"] == *version);
            let is_spec_observed =
                status["observedGeneration"] == status.object["metadata"]["generation"];
            (is_source_observed && is_spec_observed && predicate(&status)).then_some(status)
        })
    }

    /// When this returns, all restarts for the last write to `source` are complete.
    #[track_caller]
    pub fn wait_for_ready(&self, source: &str) -> Status {
        self.wait_for_status(source, "Ready", |status| status.is_condition_true("Ready"))
    }

    /// Waits for Ready with `status.pods` equal to `pod_count`, which shows that the operator has
    /// observed newly deployed Pods.
    #[track_caller]
    pub fn wait_for_ready_pods(&self, source: &str, pod_count: u64) -> Status {
        self.wait_for_status(source, &format!("Ready with {pod_count} Pods"), |status| {
            status.is_condition_true("Ready") && status["pods"] == pod_count
        })
    }

    /// Waits until the Ready condition has `reason`.
    #[track_caller]
    pub fn wait_for_reason(&self, source: &str, reason: &str) -> Status {
        self.wait_for_status(source, reason, |status| status.get_reason() == reason)
    }

    /// A barrier: labels `source`, and waits for a status that reflects the label. The operator has
    /// then reconciled the source's workloads after every earlier write to a source of that kind,
    /// and it sends restarts before statuses. The label has its own field manager, so the
    /// `managedFields` timestamps of the data do not change.
    #[track_caller]
    pub fn wait_for_reconcile(&self, source: &str) -> Status {
        let version = &self.get(source)["metadata"]["resourceVersion"];
        let patch = json!({"metadata": {"labels": {"local.test/barrier": version}}});
        self.patch_as("test-barrier", source, patch);
        self.wait_for_status(source, "a status that reflects the barrier label", |_| true)
    }

    /// Lists every status that the operator has written for `source`, oldest first.
    #[track_caller]
    pub fn list_statuses(&self, source: &str) -> Vec<Status> {
        list_written_statuses(&self.get_history(&get_config_rollout_id(source)))
    }

    /// Describes the first invalid status of each ConfigRollout.
    pub(super) fn list_invariant_violations(&self) -> Vec<String> {
        let mut violations = Vec::new();
        for (id, history) in self.recorder.lock().iter_kind("configrollout") {
            for status in list_written_statuses(&history.versions) {
                if let Some(invariant) = status.find_violated_invariant() {
                    violations.push(format!("{id} violated {invariant:?}: {status}"));
                    break;
                }
            }
        }
        violations
    }

    pub(super) fn print_statuses(&self) {
        for (id, history) in self.recorder.lock().iter_kind("configrollout") {
            println!("--- {id}");
            let statuses = list_written_statuses(&history.versions);
            for status in &statuses {
                println!(
                    "revision {}, {} stale, {}: {}",
                    status["revision"],
                    status["stalePods"],
                    status.get_reason(),
                    status.get_message()
                );
            }
            if let Some(last_status) = statuses.last() {
                println!("{last_status}");
            }
        }
    }
}
