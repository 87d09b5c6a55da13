//! Manifest constructors. Each workload has one container, `app`, and its Pods have the label
//! `app=NAME`.

use serde_json::{Value, json};

use super::api::split_id;
use super::{ManifestBuilder, build_string_map};

/// The ID of the source that most tests use.
pub const APP: &str = "configmap/app";

pub const IMAGE: &str = "local.test/busybox:1";

/// Shell commands that keep a container running until it receives SIGTERM.
pub const IDLE_SCRIPT: &str = "trap 'exit 0' TERM; sleep 99999999 & wait";

pub fn build_config_map(name: &str, data: &[(&str, &str)]) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name},
        "data": build_string_map(data),
    })
}

pub fn build_secret(name: &str, data: &[(&str, &str)]) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name},
        "stringData": build_string_map(data),
    })
}

pub fn build_container(name: &str) -> Value {
    json!({"name": name, "image": IMAGE})
}

/// Returns a probe that fails if the variable `A` is `bad`.
pub fn build_value_probe() -> Value {
    json!({
        "exec": {"command": ["sh", "-c", "test \"$A\" != bad"]},
        "periodSeconds": 2,
        "timeoutSeconds": 30,
    })
}

/// Returns the fields of a container that exits with code 1 if the variable `A` is `bad`, and
/// becomes ready only otherwise.
pub fn build_crashing_container() -> Value {
    json!({
        "command": ["sh", "-c", format!("test \"$A\" != bad || exit 1; {IDLE_SCRIPT}")],
        "readinessProbe": build_value_probe(),
    })
}

fn build_pod_template(name: &str) -> Value {
    json!({
        "metadata": {"labels": {"app": name}},
        "spec": {
            "containers": [build_container("app")],
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
        },
    })
}

fn build_workload(kind: &str, name: &str) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": build_pod_template(name)},
    })
}

pub fn build_deployment(name: &str) -> Value {
    build_workload("Deployment", name)
}

pub fn build_stateful_set(name: &str) -> Value {
    build_workload("StatefulSet", name)
}

pub fn build_daemon_set(name: &str) -> Value {
    build_workload("DaemonSet", name)
}

pub fn build_replica_set(name: &str) -> Value {
    build_workload("ReplicaSet", name)
}

pub fn build_pod(name: &str) -> Value {
    build_pod_template(name)
        .with(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}}))
}

/// Returns a Job that never completes.
pub fn build_job(name: &str) -> Value {
    let job = json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {"template": build_pod_template(name)},
    });
    job.with_pod_spec(json!({"restartPolicy": "Never"}))
}

/// Returns a suspended CronJob.
pub fn build_cron_job(name: &str) -> Value {
    json!({
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "metadata": {"name": name},
        "spec": {
            "schedule": "0 0 1 1 *",
            "suspend": true,
            "jobTemplate": {"spec": build_job(name)["spec"]},
        },
    })
}

/// Returns an `env` entry that sets `variable` to the value of `key` in `source`.
pub fn build_key_ref(variable: &str, source: &str, key: &str) -> Value {
    let selector = match split_id(source) {
        ("secret", name) => json!({"secretKeyRef": {"name": name, "key": key}}),
        (_, name) => json!({"configMapKeyRef": {"name": name, "key": key}}),
    };
    json!({"name": variable, "valueFrom": selector})
}

/// Returns an `envFrom` entry.
pub fn build_source_ref(source: &str) -> Value {
    match split_id(source) {
        ("secret", name) => json!({"secretRef": {"name": name}}),
        (_, name) => json!({"configMapRef": {"name": name}}),
    }
}

/// Returns a `volumes` entry that has the name of `source`.
pub fn build_volume(source: &str) -> Value {
    match split_id(source) {
        ("secret", name) => json!({"name": name, "secret": {"secretName": name}}),
        (_, name) => json!({"name": name, "configMap": {"name": name}}),
    }
}

/// Returns a `volumes` entry that contains only `key`, at `path`.
pub fn build_item_volume(config_map: &str, key: &str, path: &str) -> Value {
    build_volume(config_map).with(json!({"configMap": {"items": [{"key": key, "path": path}]}}))
}

/// Returns a projected `volumes` entry that has the name of `source`.
pub fn build_projected_volume(source: &str) -> Value {
    let (kind, name) = split_id(source);
    let field = match kind {
        "secret" => "secret",
        _ => "configMap",
    };
    json!({"name": name, "projected": {"sources": [{field: {"name": name}}]}})
}

/// Sets `optional: true` on the reference in an `env`, `envFrom` or `volumes` entry.
pub fn make_optional(mut entry: Value) -> Value {
    let parent = if entry["valueFrom"].is_null() {
        &mut entry
    } else {
        &mut entry["valueFrom"]
    };
    let reference = parent
        .as_object_mut()
        .unwrap()
        .values_mut()
        .find(|field| field.is_object())
        .unwrap();
    reference["optional"] = json!(true);
    entry
}
