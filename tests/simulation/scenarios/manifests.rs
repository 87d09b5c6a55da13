//! Manifests and merge patches for scenarios.

use configrollout::api::names::PREFIX;
use serde_json::{Value, json};

use crate::fake_cluster::merge;

/// A patch that sets `configrollout.io/` annotations.
pub fn build_policy_patch(annotations: &[(&str, &str)]) -> Value {
    let annotations: Value = annotations
        .iter()
        .map(|(key, value)| (format!("{PREFIX}{key}"), *value))
        .collect();
    json!({"metadata": {"annotations": annotations}})
}

/// A patch of a workload's `spec.template.spec`.
pub fn build_pod_spec_patch(spec: Value) -> Value {
    json!({"spec": {"template": {"spec": spec}}})
}

/// A workload with an `envFrom` for each ConfigMap in `sources`, with its name as the prefix.
pub fn build_workload(kind: &str, sources: &[&str]) -> Value {
    build_workload_with_requests(kind, sources, json!({}))
}

pub fn build_workload_with_requests(kind: &str, sources: &[&str], requests: Value) -> Value {
    let env_from: Value = sources
        .iter()
        .map(|name| json!({"prefix": name, "configMapRef": {"name": name}}))
        .collect();
    let container =
        json!({"name": "app", "envFrom": env_from, "resources": {"requests": requests}});
    build_single_container_workload(kind, container)
}

/// A workload that reads the ConfigMap `app` and is nominated as its canary.
pub fn build_canary(kind: &str) -> Value {
    merge(
        build_workload(kind, &["app"]),
        build_policy_patch(&[("canary", "true")]),
    )
}

/// A Deployment that reads only `key` of the ConfigMap `app`, into the environment variable
/// `variable`.
pub fn build_key_consumer(variable: &str, key: &str) -> Value {
    let value_from = json!({"configMapKeyRef": {"name": "app", "key": key}});
    let container = json!({"name": "app", "env": [{"name": variable, "valueFrom": value_from}]});
    build_single_container_workload("Deployment", container)
}

/// A patch that makes a Pod unready, with `container_state` as the state of its container.
pub fn build_unready_patch(phase: &str, container_state: Value) -> Value {
    let container_status = json!({"name": "app", "state": container_state});
    json!({"status": {"phase": phase, "conditions": [], "containerStatuses": [container_status]}})
}

/// A patch that makes a Pod pending, with `message` from the scheduler.
pub fn build_unschedulable_patch(message: &str) -> Value {
    let condition = json!({"type": "PodScheduled", "status": "False", "message": message});
    merge(
        build_unready_patch("Pending", json!({})),
        json!({"status": {"conditions": [condition]}}),
    )
}

/// A patch that gives a Node a `NoSchedule` taint.
pub fn build_taint_patch(key: &str) -> Value {
    json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}})
}

fn build_single_container_workload(kind: &str, container: Value) -> Value {
    merge(
        json!({"kind": kind}),
        build_pod_spec_patch(json!({"containers": [container]})),
    )
}
