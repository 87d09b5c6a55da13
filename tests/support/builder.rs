//! Chainable modifications of a JSON manifest.

use serde_json::{Value, json};

use super::{
    IDLE_SCRIPT, build_container, build_key_ref, build_source_ref, build_volume, get_text,
};

/// The Pod condition type that [`ManifestBuilder::with_readiness_gate`] adds.
pub(super) const READINESS_GATE: &str = "local.test/gate";

pub trait ManifestBuilder: Sized {
    /// Returns `kind/name`.
    fn get_id(&self) -> String;

    /// Merges `fields` into the object. Arrays are concatenated.
    fn with(self, fields: Value) -> Self;

    /// Merges `fields` into the spec of the Pod or the Pod template.
    fn with_pod_spec(self, fields: Value) -> Self;

    /// Merges `fields` into the container `app`.
    fn with_app_container(self, fields: Value) -> Self;

    fn with_spec(self, fields: Value) -> Self {
        self.with(json!({"spec": fields}))
    }

    /// Sets the annotation `configrollout.io/KEY`.
    fn with_annotation(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"annotations": {format!("configrollout.io/{key}"): value}}}))
    }

    /// Enables a source without a canary. For the default pace, use
    /// `with_annotation("enabled", "true")`.
    fn enabled_all_at_once(self) -> Self {
        self.with_annotation("enabled", "true")
            .with_annotation("pace", "all-at-once")
    }

    fn with_replicas(self, count: u32) -> Self {
        self.with_spec(json!({"replicas": count}))
    }

    /// The container `app` runs `script`, and then [`IDLE_SCRIPT`].
    fn with_script(self, script: &str) -> Self {
        let command = json!(["sh", "-c", format!("{script}; {IDLE_SCRIPT}")]);
        self.with_app_container(json!({"command": command}))
    }

    /// The container `app` exits with code 7 if the variable `A` starts with `bad`.
    fn crash_on_bad_value(self) -> Self {
        self.with_script("case $A in bad*) exit 7; esac")
    }

    /// The Pods are not ready until [`open_gates`](super::TestContext::open_gates) is called, so a
    /// test can pause a rollout.
    fn with_readiness_gate(self) -> Self {
        self.with_pod_spec(json!({"readinessGates": [{"conditionType": READINESS_GATE}]}))
    }

    /// Adds the init container `init`, which runs `script` and shares `/out` with `app`.
    fn with_init_container(self, script: &str, fields: Value) -> Self {
        let mount = json!({"name": "out", "mountPath": "/out"});
        let container = build_container("init")
            .with(json!({"command": ["sh", "-c", script], "volumeMounts": [mount]}))
            .with(fields);
        self.with_volume_mount(json!({"name": "out", "emptyDir": {}}))
            .with_pod_spec(json!({"initContainers": [container]}))
    }

    /// Adds a native sidecar container named `sidecar`.
    fn with_sidecar(self, fields: Value) -> Self {
        let container = build_container("sidecar")
            .with(json!({"restartPolicy": "Always"}))
            .with(fields);
        self.with_pod_spec(json!({"initContainers": [container]}))
    }

    /// Exposes `key` as the environment variable of the same name.
    fn with_env_key(self, source: &str, key: &str) -> Self {
        self.with_app_container(json!({"env": [build_key_ref(key, source, key)]}))
    }

    fn with_env_from(self, source: &str) -> Self {
        self.with_app_container(json!({"envFrom": [build_source_ref(source)]}))
    }

    /// Mounts all keys of `source` at `/NAME`.
    fn with_mount(self, source: &str) -> Self {
        self.with_volume_mount(build_volume(source))
    }

    /// Adds the `volumes` entry `volume`, and mounts it at `/NAME`.
    fn with_volume_mount(self, volume: Value) -> Self {
        let name = get_text(&volume["name"]);
        let mount = json!({"name": name, "mountPath": format!("/{name}")});
        self.with_app_container(json!({"volumeMounts": [mount]}))
            .with_pod_spec(json!({"volumes": [volume]}))
    }

    /// Mounts `key` with `subPath` at `/NAME/KEY`.
    fn with_key_mount(self, source: &str, key: &str) -> Self {
        self.with_sub_path_mount(build_volume(source), key)
    }

    /// Adds the `volumes` entry `volume`, and mounts its file `path` with `subPath` at
    /// `/NAME/PATH`.
    fn with_sub_path_mount(self, volume: Value, path: &str) -> Self {
        let name = get_text(&volume["name"]);
        let mount = json!({"name": name, "mountPath": format!("/{name}/{path}"), "subPath": path});
        self.with_app_container(json!({"volumeMounts": [mount]}))
            .with_pod_spec(json!({"volumes": [volume]}))
    }
}

impl ManifestBuilder for Value {
    fn get_id(&self) -> String {
        let kind = get_text(&self["kind"]).to_lowercase();
        format!("{kind}/{}", get_text(&self["metadata"]["name"]))
    }

    fn with(mut self, fields: Value) -> Self {
        merge_values(&mut self, fields);
        self
    }

    fn with_pod_spec(mut self, fields: Value) -> Self {
        merge_values(get_pod_spec_mut(&mut self), fields);
        self
    }

    fn with_app_container(mut self, fields: Value) -> Self {
        merge_values(&mut get_pod_spec_mut(&mut self)["containers"][0], fields);
        self
    }
}

/// Merges objects recursively, concatenates arrays and replaces other values. A JSON merge patch
/// would replace the arrays.
fn merge_values(target: &mut Value, addition: Value) {
    match (target, addition) {
        (Value::Object(target), Value::Object(addition)) => {
            for (key, value) in addition {
                merge_values(target.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(target), Value::Array(addition)) => target.extend(addition),
        (target, addition) => *target = addition,
    }
}

fn get_pod_spec_mut(object: &mut Value) -> &mut Value {
    let pointer = match get_text(&object["kind"]) {
        "Pod" => "/spec",
        "CronJob" => "/spec/jobTemplate/spec/template/spec",
        _ => "/spec/template/spec",
    };
    object.pointer_mut(pointer).unwrap()
}
