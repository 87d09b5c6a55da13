//! Captures one object of each kind from the real API server as a template, so that the mock
//! server's objects have real defaults and `managedFields`.

use std::collections::HashMap;

use http::Method;
use jiff::Timestamp;

use crate::cluster_spec::{ClusterSpec, KINDS};
use crate::manifests::{NAMESPACE_NAME, NODE_NAME, build_manifest, build_status_patch};
use crate::populate::send_request;
use crate::support::api::build_collection_path;
use crate::support::{ManifestBuilder, Value, get_text, json};
use crate::template::ObjectTemplate;

/// Returns a template for each of [`KINDS`].
pub async fn capture_templates(spec: &ClusterSpec) -> HashMap<&'static str, ObjectTemplate> {
    let namespace = format!("recorded-{}", Timestamp::now().as_millisecond());
    let mut templates = HashMap::new();
    for kind in KINDS {
        let mut manifest = build_manifest(spec, kind);
        // Cluster-scoped objects need a name that is unique to this capture.
        if kind == "namespace" || kind == "node" {
            manifest["metadata"]["name"] = json!(namespace);
        }
        let collection_path = build_collection_path(kind, Some(&namespace));
        let mut response = send_request(Method::POST, &collection_path, manifest.to_string()).await;
        if let Some(patch) = build_status_patch(spec, kind, &Timestamp::now().to_string()) {
            let name = get_text(&manifest["metadata"]["name"]);
            let status_path = format!("{collection_path}/{name}/status");
            let patch = ObjectTemplate::new(&patch).render(&spec.build_values(kind, 0));
            response = send_request(Method::PATCH, &status_path, patch).await;
        }
        let mut object = insert_placeholders(kind, response.parse().unwrap(), &manifest);
        // The operator watches only the metadata of ReplicaSets.
        if kind == "replicaset" {
            object = json!({"metadata": object["metadata"]});
        }
        templates.insert(kind, ObjectTemplate::new(&object));
    }
    templates
}

/// Replaces the fields of the stored `object` that differ between objects or between versions.
fn insert_placeholders(kind: &str, mut object: Value, manifest: &Value) -> Value {
    replace_generated_strings(&mut object);
    let kind_fields = match kind {
        "node" => json!({"metadata": {"name": NODE_NAME}}),
        "deployment" => json!({
            "metadata": {
                "namespace": NAMESPACE_NAME,
                "generation": "#zqg",
                "annotations": manifest["metadata"]["annotations"],
            },
            "status": {"observedGeneration": "#zqg", "updatedReplicas": "#zqd"},
        }),
        _ => json!({"metadata": {"namespace": NAMESPACE_NAME}}),
    };
    let metadata = json!({"uid": "zqu", "resourceVersion": "zqv", "creationTimestamp": "zqc"});
    object.with(json!({"metadata": metadata})).with(kind_fields)
}

/// Replaces timestamps, and the name of the token volume, whose random suffix could contain `zq`.
fn replace_generated_strings(value: &mut Value) {
    match value {
        Value::String(text) if text.parse::<Timestamp>().is_ok() => *text = "zqw".into(),
        Value::String(text) if text.starts_with("kube-api-access-") => {
            *text = "kube-api-access-zqi".into();
        }
        Value::Array(items) => {
            for item in items {
                replace_generated_strings(item);
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                replace_generated_strings(field);
            }
        }
        _ => {}
    }
}
