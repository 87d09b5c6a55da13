//! The manifests and statuses of a benchmark cluster's objects, with the `zq` placeholders that
//! [`crate::template`] defines.

use crate::cluster_spec::ClusterSpec;
use crate::support::{
    IMAGE, ManifestBuilder, Value, build_config_map, build_deployment, build_source_ref,
    build_volume, json,
};

const DEPLOYMENT_NAME: &str = "storefront-zqa";
const REPLICA_SET_NAME: &str = "storefront-zqa-5d8f7c9b6zqg";
pub const NODE_NAME: &str = "worker-zqh";
pub const NAMESPACE_NAME: &str = "team-zqn";

/// Returns the object of `kind` that a user or a controller would create.
pub fn build_manifest(spec: &ClusterSpec, kind: &str) -> Value {
    match kind {
        "node" => build_node(),
        "namespace" => json!({"kind": "Namespace", "metadata": {"name": NAMESPACE_NAME}}),
        "serviceaccount" => json!({"kind": "ServiceAccount", "metadata": {"name": "default"}}),
        "configmap" => build_source(spec),
        "deployment" => build_app(spec),
        "replicaset" => build_app(spec).with(json!({
            "kind": "ReplicaSet",
            "metadata": {
                "name": REPLICA_SET_NAME,
                "ownerReferences": [build_owner_reference("Deployment", DEPLOYMENT_NAME)],
            },
        })),
        "pod" => build_app(spec)["spec"]["template"].take().with(json!({
            "kind": "Pod",
            "metadata": {
                "name": format!("{REPLICA_SET_NAME}-xkzqi"),
                "ownerReferences": [build_owner_reference("ReplicaSet", REPLICA_SET_NAME)],
            },
            "spec": {"nodeName": NODE_NAME},
        })),
        _ => panic!("unknown kind {kind:?}"),
    }
}

fn build_owner_reference(kind: &str, name: &str) -> Value {
    json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "zqu", "controller": true})
}

fn build_node() -> Value {
    let labels = json!({
        "kubernetes.io/hostname": NODE_NAME,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "node.kubernetes.io/instance-type": "large",
        "topology.kubernetes.io/zone": "north",
    });
    json!({"kind": "Node", "metadata": {"name": NODE_NAME, "labels": labels}})
}

/// Only the value of `K0` depends on the generation.
fn build_source(spec: &ClusterSpec) -> Value {
    let first_value = format!("zqg{}", "x".repeat(spec.value_bytes - 1));
    let constant_data: Value = (1..spec.key_count)
        .map(|index| (format!("K{index}"), "x".repeat(spec.value_bytes)))
        .collect();
    build_config_map("settings-zqo-zqi", &[("K0", &first_value)])
        .with(json!({"data": constant_data}))
        .enabled_all_at_once()
        .with_annotation("soak", "0s")
}

fn build_app(spec: &ClusterSpec) -> Value {
    let source_refs: Value = (0..spec.source_count)
        .map(|index| build_source_ref(&format!("configmap/settings-zqo-{index}")))
        .collect();
    let container_fields = json!({
        "envFrom": source_refs,
        "env": [
            {"name": "PORT", "value": "8080"},
            {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        ],
        "ports": [{"name": "http", "containerPort": 8080}],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": "http"}},
        "resources": {
            "requests": {"cpu": "100m", "memory": "128Mi"},
            "limits": {"memory": "256Mi"},
        },
    });
    let pod_annotations = json!({"configrollout.io/restarted-for": "zqt"});
    let deployment = build_deployment(DEPLOYMENT_NAME)
        .with_replicas(spec.replica_count as u32)
        .with(build_revision_annotation())
        .with_app_container(container_fields)
        .with_pod_spec(json!({"automountServiceAccountToken": true}))
        .with_spec(json!({"template": {"metadata": {"annotations": pod_annotations}}}));
    add_repeated_references(spec, deployment)
}

fn add_repeated_references(spec: &ClusterSpec, mut deployment: Value) -> Value {
    const SOURCE: &str = "configmap/settings-zqo-0";
    for index in 0..spec.prefix_count {
        let source_ref = build_source_ref(SOURCE).with(json!({"prefix": format!("P{index}_")}));
        deployment = deployment.with_app_container(json!({"envFrom": [source_ref]}));
    }
    if spec.mount_count == 0 {
        return deployment;
    }
    for index in 0..spec.mount_count {
        let mount = json!({"name": "settings", "mountPath": format!("/settings-{index}")});
        deployment = deployment.with_app_container(json!({"volumeMounts": [mount]}));
    }
    let volume = build_volume(SOURCE).with(json!({"name": "settings"}));
    deployment
        .with_pod_spec(json!({"volumes": [volume]}))
        .with_annotation("volumes", "restart")
}

fn build_revision_annotation() -> Value {
    json!({"metadata": {"annotations": {"deployment.kubernetes.io/revision": "zqg"}}})
}

/// Returns the patch with which the kubelet or a controller would report that an object of `kind`
/// is healthy at `time`, or `None` if the benchmark writes no status for `kind`.
pub fn build_status_patch(spec: &ClusterSpec, kind: &str, time: &str) -> Option<Value> {
    match kind {
        "node" => Some(json!({"status": build_node_status(time)})),
        "deployment" => {
            let status = build_deployment_status(spec, time);
            Some(build_revision_annotation().with(json!({"status": status})))
        }
        "pod" => Some(json!({"status": build_pod_status(time)})),
        _ => None,
    }
}

fn build_condition(condition_type: &str, status: &str, time: &str) -> Value {
    json!({"type": condition_type, "status": status, "lastTransitionTime": time})
}

fn build_node_status(time: &str) -> Value {
    let capacity =
        json!({"cpu": "32", "memory": "128Gi", "ephemeral-storage": "200Gi", "pods": "110"});
    let images: Value = (0..30)
        .map(|index| {
            let name = format!("local.test/image@sha256:{index:064}");
            json!({"names": [name], "sizeBytes": 50_000_000})
        })
        .collect();
    json!({
        "capacity": capacity,
        "allocatable": capacity,
        "images": images,
        "conditions": [
            build_condition("MemoryPressure", "False", time),
            build_condition("DiskPressure", "False", time),
            build_condition("PIDPressure", "False", time),
            build_condition("Ready", "True", time),
        ],
    })
}

fn build_deployment_status(spec: &ClusterSpec, time: &str) -> Value {
    json!({
        "observedGeneration": "#zqg",
        "updatedReplicas": "#zqd",
        "replicas": spec.replica_count,
        "readyReplicas": spec.replica_count,
        "availableReplicas": spec.replica_count,
        "conditions": [
            build_condition("Available", "True", time),
            build_condition("Progressing", "True", time),
        ],
    })
}

fn build_pod_status(time: &str) -> Value {
    json!({
        "phase": "Running",
        "startTime": time,
        "hostIP": "10.0.0.1",
        "podIP": "10.244.0.2",
        "conditions": [
            build_condition("PodReadyToStartContainers", "True", time),
            build_condition("Initialized", "True", time),
            build_condition("Ready", "True", time),
            build_condition("ContainersReady", "True", time),
            build_condition("PodScheduled", "True", time),
        ],
        "containerStatuses": [{
            "name": "app",
            "ready": true,
            "started": true,
            "restartCount": 0,
            "image": IMAGE,
            "imageID": format!("local.test/busybox@sha256:{:064}", 1),
            "containerID": format!("containerd://{:064}", 1),
            "state": {"running": {"startedAt": time}},
        }],
    })
}
