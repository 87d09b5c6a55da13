//! Reads and writes of API objects. Each write uses the field manager of the equivalent kubectl
//! command. Requests are untyped, so that a test controls the exact path, query and body.

use http::Method;
use serde_json::{Value, json};

use super::cluster::{CLIENT, RUNTIME};
use super::wait::DEFAULT_TIMEOUT;
use super::{ManifestBuilder, TestContext, build_string_map, get_items, get_text, wait_for};

pub const JSON_CONTENT_TYPE: &str = "application/json";
const MERGE_PATCH_CONTENT_TYPE: &str = "application/merge-patch+json";

/// Returns the URL path of the lowercase `kind` in `namespace`, or in all namespaces for `None`.
/// `namespace` is ignored for a cluster-scoped kind.
pub fn build_collection_path(kind: &str, namespace: Option<&str>) -> String {
    let prefix = match kind {
        "configmap" | "secret" | "pod" | "serviceaccount" | "resourcequota" => "api/v1",
        "namespace" | "node" => "api/v1",
        "deployment" | "statefulset" | "daemonset" | "replicaset" => "apis/apps/v1",
        "job" | "cronjob" => "apis/batch/v1",
        "poddisruptionbudget" => "apis/policy/v1",
        "lease" => "apis/coordination.k8s.io/v1",
        "event" => "apis/events.k8s.io/v1",
        "role" | "rolebinding" => "apis/rbac.authorization.k8s.io/v1",
        "customresourcedefinition" => "apis/apiextensions.k8s.io/v1",
        "rollout" => "apis/argoproj.io/v1alpha1",
        "configrollout" => "apis/configrollout.io/v1alpha1",
        _ => panic!("unknown kind {kind:?}; add it to build_collection_path"),
    };
    let is_namespaced = !matches!(kind, "namespace" | "node" | "customresourcedefinition");
    match namespace {
        Some(namespace) if is_namespaced => format!("/{prefix}/namespaces/{namespace}/{kind}s"),
        _ => format!("/{prefix}/{kind}s"),
    }
}

/// A null `body` sends an empty request body.
pub fn try_send_request(
    method: Method,
    path: &str,
    content_type: &str,
    body: &Value,
) -> kube::Result<Value> {
    let body = if body.is_null() {
        Vec::new()
    } else {
        body.to_string().into_bytes()
    };
    let request = http::Request::builder()
        .method(method)
        .uri(path)
        .header("content-type", content_type)
        .body(body)
        .unwrap();
    let response = CLIENT.request(request);
    RUNTIME
        .block_on(async { tokio::time::timeout(DEFAULT_TIMEOUT, response).await })
        .unwrap_or_else(|elapsed| Err(kube::Error::Service(elapsed.into())))
}

#[track_caller]
pub fn send_request(method: Method, path: &str, content_type: &str, body: &Value) -> Value {
    try_send_request(method, path, content_type, body)
        .unwrap_or_else(|error| panic!("{path}: {error}"))
}

/// `query` is empty, or a URL query such as `labelSelector=app=api`.
pub(super) fn list_objects(kind: &str, namespace: Option<&str>, query: &str) -> Vec<Value> {
    let path = format!("{}?{query}", build_collection_path(kind, namespace));
    let list = send_request(Method::GET, &path, JSON_CONTENT_TYPE, &Value::Null);
    get_items(&list["items"]).to_vec()
}

/// Splits `kind/name` into the kind and the name.
#[track_caller]
pub fn split_id(id: &str) -> (&str, &str) {
    id.split_once('/')
        .unwrap_or_else(|| panic!("{id} is not kind/name"))
}

impl TestContext {
    fn build_object_path(&self, id: &str) -> String {
        let (kind, name) = split_id(id);
        let collection_path = build_collection_path(kind, Some(&self.namespace));
        format!("{collection_path}/{name}")
    }

    #[track_caller]
    pub fn find(&self, id: &str) -> Option<Value> {
        let path = self.build_object_path(id);
        match try_send_request(Method::GET, &path, JSON_CONTENT_TYPE, &Value::Null) {
            Ok(object) => Some(object),
            Err(kube::Error::Api(status)) if status.code == 404 => None,
            Err(error) => panic!("{id}: {error}"),
        }
    }

    #[track_caller]
    pub fn get(&self, id: &str) -> Value {
        self.find(id)
            .unwrap_or_else(|| panic!("{id} does not exist"))
    }

    /// `query` is empty, or a URL query such as `labelSelector=app=api`.
    pub fn list(&self, kind: &str, query: &str) -> Vec<Value> {
        list_objects(kind, Some(&self.namespace), query)
    }

    #[track_caller]
    pub fn create(&self, object: Value) -> Value {
        let kind = get_text(&object["kind"]).to_lowercase();
        let collection_path = build_collection_path(&kind, Some(&self.namespace));
        let path = format!("{collection_path}?fieldManager=kubectl-create&fieldValidation=Strict");
        send_request(Method::POST, &path, JSON_CONTENT_TYPE, &object)
    }

    /// Sends a JSON merge patch: arrays are replaced, and null removes a field. `id` may name a
    /// subresource, as in `pod/NAME/status`.
    #[track_caller]
    pub fn patch(&self, id: &str, patch: Value) -> Value {
        self.patch_as("kubectl-patch", id, patch)
    }

    #[track_caller]
    pub fn patch_as(&self, field_manager: &str, id: &str, patch: Value) -> Value {
        let object_path = self.build_object_path(id);
        let path = format!("{object_path}?fieldManager={field_manager}&fieldValidation=Strict");
        send_request(Method::PATCH, &path, MERGE_PATCH_CONTENT_TYPE, &patch)
    }

    /// Sets the keys in `data` on a ConfigMap or a Secret, and keeps its other keys.
    #[track_caller]
    pub fn set_data(&self, source: &str, data: &[(&str, &str)]) -> Value {
        let field = match split_id(source) {
            ("secret", _) => "stringData",
            _ => "data",
        };
        self.patch(source, json!({field: build_string_map(data)}))
    }

    /// Sets the annotation `configrollout.io/KEY`.
    #[track_caller]
    pub fn annotate(&self, id: &str, key: &str, value: &str) -> Value {
        let patch = json!({}).with_annotation(key, value);
        self.patch_as("kubectl-annotate", id, patch)
    }

    #[track_caller]
    pub fn delete(&self, id: &str) {
        let path = self.build_object_path(id);
        let options = json!({"propagationPolicy": "Background"});
        send_request(Method::DELETE, &path, JSON_CONTENT_TYPE, &options);
    }

    /// Lists the Events whose `regarding` is the object `id`.
    pub fn list_events(&self, id: &str) -> Vec<Value> {
        let (kind, name) = split_id(id);
        let mut events = self.list("event", &format!("fieldSelector=regarding.name={name}"));
        events.retain(|event| get_text(&event["regarding"]["kind"]).eq_ignore_ascii_case(kind));
        events
    }

    #[track_caller]
    pub fn wait_for_event(&self, id: &str, reason: &str) -> Value {
        wait_for(&format!("a {reason} Event on {id}"), || {
            self.list_events(id)
                .into_iter()
                .find(|event| event["reason"] == reason)
        })
    }
}
