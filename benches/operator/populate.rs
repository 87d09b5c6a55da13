//! Writes objects to the real API server. The cluster has no controllers and no kubelet, so the
//! benchmark also writes what they would write.

use std::time::Instant;

use futures::{StreamExt, stream};
use http::{Method, Request};
use jiff::Timestamp;

use crate::cluster_spec::{ClusterSpec, KINDS};
use crate::manifests::{build_manifest, build_status_patch};
use crate::support::api::{JSON_CONTENT_TYPE, build_collection_path};
use crate::support::cluster::{CLIENT, RUNTIME};
use crate::support::{Value, json, sleep_until_seconds_after};
use crate::template::{ObjectTemplate, TemplateValues};

/// High enough to saturate the API server.
const CONCURRENT_REQUEST_COUNT: usize = 16;

/// Returns the response body without parsing it. A PATCH is a JSON merge patch.
pub async fn send_request(method: Method, path: &str, body: String) -> String {
    let content_type = if method == Method::PATCH {
        "application/merge-patch+json"
    } else {
        JSON_CONTENT_TYPE
    };
    let request = Request::builder()
        .method(method)
        .uri(path)
        .header("content-type", content_type)
        .body(body.into())
        .unwrap();
    let response = CLIENT.request_text(request).await;
    response.unwrap_or_else(|error| panic!("{path}: {error}"))
}

/// Runs `task` for each index in `0..count`.
pub fn run_concurrently(count: usize, task: impl AsyncFn(usize)) {
    let indices = stream::iter(0..count);
    RUNTIME.block_on(indices.for_each_concurrent(CONCURRENT_REQUEST_COUNT, |index| task(index)));
}

/// Creates the objects of one kind.
pub struct ObjectFactory {
    kind: &'static str,
    name: ObjectTemplate,
    manifest: ObjectTemplate,
    status_patch: Option<ObjectTemplate>,
}

impl ObjectFactory {
    pub fn new(spec: &ClusterSpec, kind: &'static str) -> Self {
        let manifest = build_manifest(spec, kind);
        let status_patch = build_status_patch(spec, kind, "zqw");
        Self {
            kind,
            name: ObjectTemplate::new(&manifest["metadata"]["name"]),
            manifest: ObjectTemplate::new(&manifest),
            status_patch: status_patch.as_ref().map(ObjectTemplate::new),
        }
    }

    pub fn build_object_path(&self, values: &TemplateValues) -> String {
        let collection_path = build_collection_path(self.kind, Some(&values.get_namespace()));
        let quoted_name = self.name.render(values);
        format!("{collection_path}/{}", quoted_name.trim_matches('"'))
    }

    pub async fn create_object(&self, values: &TemplateValues) {
        let path = build_collection_path(self.kind, Some(&values.get_namespace()));
        send_request(Method::POST, &path, self.manifest.render(values)).await;
        self.patch_status(values).await;
    }

    /// Does nothing for a kind that has no status patch.
    pub async fn patch_status(&self, values: &TemplateValues) {
        if let Some(template) = &self.status_patch {
            let patch = template.render(&TemplateValues {
                updated_at: Timestamp::now(),
                ..values.clone()
            });
            let path = format!("{}/status", self.build_object_path(values));
            send_request(Method::PATCH, &path, patch).await;
        }
    }
}

pub fn populate_cluster(spec: &ClusterSpec) {
    for kind in KINDS {
        // Nodes are cluster-scoped, so later specs use the nodes of the first one.
        if kind == "node" && spec.first_namespace_index != 0 {
            continue;
        }
        if kind == "pod" {
            // The timestamps must prove that the Pods started after their sources were written.
            sleep_until_seconds_after(1, Timestamp::now());
        }
        let factory = ObjectFactory::new(spec, kind);
        run_concurrently(spec.count_objects(kind), async |index| {
            factory.create_object(&spec.build_values(kind, index)).await;
        });
    }
}

/// Changes the key `K0` of the ConfigMap at `index`, and sets the keys in `data`. Returns the time
/// at which the request started.
pub fn update_config_map(spec: &ClusterSpec, index: usize, mut data: Value) -> Instant {
    let values = spec.build_values("configmap", index);
    let path = format!(
        "{}/settings-{}-{}",
        build_collection_path("configmap", Some(&values.get_namespace())),
        values.source_owner_index,
        values.index_in_app
    );
    data["K0"] = json!("changed");
    let patch = json!({"data": data}).to_string();
    let start = Instant::now();
    RUNTIME.block_on(send_request(Method::PATCH, &path, patch));
    start
}
