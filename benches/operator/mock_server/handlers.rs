//! The mock server's request handlers. They implement only the requests that the operator sends.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use futures::{StreamExt, stream};
use http::{Method, StatusCode, Uri};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::sleep;

use super::{CONFIG_ROLLOUT_KIND, MockApiServer, StoredConfigRollout};
use crate::support::{Value, get_text, json};

/// One operation of a JSON patch.
#[derive(Deserialize)]
struct PatchOperation<'a> {
    #[serde(borrow)]
    value: &'a RawValue,
}

/// The fields of a ConfigRollout's status that the mock server reads.
#[derive(Deserialize)]
struct StatusSummary {
    revision: u64,
    conditions: Vec<Value>,
}

impl StatusSummary {
    fn is_ready(&self) -> bool {
        self.conditions
            .iter()
            .any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
    }
}

impl MockApiServer {
    pub(super) fn handle_request(
        self: Arc<Self>,
        method: Method,
        uri: &Uri,
        body: &str,
    ) -> Result<Body, StatusCode> {
        let path = uri.path();
        if path.contains("argoproj.io") {
            return Err(StatusCode::NOT_FOUND);
        }
        // The namespace and the segments after it. Empty for a cluster-wide request.
        let namespaced_segments: Vec<_> = path
            .split('/')
            .skip_while(|segment| *segment != "namespaces")
            .skip(1)
            .collect();
        Ok(match (method, &namespaced_segments[..]) {
            (Method::GET, []) => {
                let kind = path.rsplit('/').next().unwrap().trim_end_matches('s');
                self.handle_read(Some(kind), uri)
            }
            // The only namespaced read is for the control ConfigMap, which does not exist.
            (Method::GET, _) => self.handle_read(None, uri),
            (Method::POST, [_, "events"]) => body.to_owned().into(),
            (Method::POST, [namespace, "configrollouts"]) => {
                self.create_config_rollout(namespace, body)
            }
            (Method::PATCH, [namespace, "configrollouts", name, "status"]) => {
                self.patch_status(namespace, name, body)
            }
            (Method::PATCH, [_, "deployments", name]) => self.patch_deployment(name, body),
            (method, _) => panic!("the mock API server does not implement {method} {path}"),
        })
    }

    /// Serves a list or a watch. A `kind` of `None` has no objects and no events.
    fn handle_read(self: Arc<Self>, kind: Option<&str>, uri: &Uri) -> Body {
        let parse_number =
            |name| find_parameter(uri, name).map(|value| value.parse::<usize>().unwrap());
        if find_parameter(uri, "watch").is_some() {
            let timeout_seconds = parse_number("timeoutSeconds").unwrap();
            self.watch_objects(kind, Duration::from_secs(timeout_seconds as u64))
        } else {
            let start_index = parse_number("continue").unwrap_or(0);
            self.list_objects(kind, start_index, parse_number("limit").unwrap())
        }
    }

    /// Streams one page. The continue token is the index of the next object.
    fn list_objects(self: Arc<Self>, kind: Option<&str>, start_index: usize, limit: usize) -> Body {
        let count = kind.map_or(0, |kind| self.spec.count_objects(kind));
        let end_index = count.min(start_index + limit);
        let continue_token = if end_index < count {
            end_index.to_string()
        } else {
            String::new()
        };
        let metadata = json!({
            "resourceVersion": self.lock_state().resource_version.to_string(),
            "continue": continue_token,
        });
        let prefix = format!(r#"{{"metadata":{metadata},"items":["#);
        let kind = kind.unwrap_or_default().to_owned();
        let items = stream::iter(start_index..end_index).map(move |index| {
            let values = self.build_initial_values(&kind, index);
            let separator = if index + 1 < end_index { "," } else { "" };
            self.templates[kind.as_str()].render(&values) + separator
        });
        let chunks = stream::iter([prefix])
            .chain(items)
            .chain(stream::iter(["]}".to_owned()]));
        Body::from_stream(chunks.map(Ok::<_, Infallible>))
    }

    fn watch_objects(&self, kind: Option<&str>, timeout: Duration) -> Body {
        let queue = kind.and_then(|kind| self.queues.get(kind));
        let receiver = queue.map(|queue| queue.receiver.clone());
        let events = stream::unfold(receiver, async |receiver| {
            let event = receiver.as_ref()?.lock().await.recv().await?;
            Some((Ok::<_, Infallible>(event), receiver))
        });
        Body::from_stream(events.chain(stream::pending()).take_until(sleep(timeout)))
    }

    fn create_config_rollout(&self, namespace: &str, body: &str) -> Body {
        let object: Value = serde_json::from_str(body).unwrap();
        let name = get_text(&object["metadata"]["name"]);
        let stored = StoredConfigRollout {
            index: self.lock_state().config_rollouts.len(),
            spec_json: object["spec"].to_string(),
        };
        self.lock_state()
            .config_rollouts
            .insert(format!("{namespace}/{name}"), stored.clone());
        self.publish_config_rollout("ADDED", namespace, name, &stored, "null")
    }

    /// The last operation of the JSON patch in `body` contains the whole status.
    fn patch_status(&self, namespace: &str, name: &str, body: &str) -> Body {
        let operations: Vec<PatchOperation> = serde_json::from_str(body).unwrap();
        let status_json = operations.last().unwrap().value.get();
        let status: StatusSummary = serde_json::from_str(status_json).unwrap();
        let stored = self.lock_state().config_rollouts[&format!("{namespace}/{name}")].clone();
        let response =
            self.publish_config_rollout("MODIFIED", namespace, name, &stored, status_json);
        if status.is_ready() {
            let mut state = self.lock_state();
            let ready_indices = state.ready_by_revision.entry(status.revision).or_default();
            ready_indices.insert(stored.index);
        }
        response
    }

    /// Publishes a new version of a ConfigRollout, and returns it as a response body.
    fn publish_config_rollout(
        &self,
        event_type: &str,
        namespace: &str,
        name: &str,
        stored: &StoredConfigRollout,
        status_json: &str,
    ) -> Body {
        let StoredConfigRollout { index, spec_json } = stored;
        let version = self.allocate_resource_version();
        let metadata = format!(
            "{{\"namespace\":\"{namespace}\",\"name\":\"{name}\",\"uid\":\"{index:032}\",\
             \"resourceVersion\":\"{version}\",\"generation\":1}}"
        );
        let object_json =
            format!(r#"{{"metadata":{metadata},"spec":{spec_json},"status":{status_json}}}"#);
        self.publish_json(event_type, CONFIG_ROLLOUT_KIND, &object_json);
        object_json.into()
    }

    fn patch_deployment(self: Arc<Self>, name: &str, body: &str) -> Body {
        let app_index = name.rsplit('-').next().unwrap().parse().unwrap();
        let patch: Value = body.parse().unwrap();
        let annotations = &patch["spec"]["template"]["metadata"]["annotations"];
        let restart_token = get_text(&annotations["configrollout.io/restarted-for"]);
        let is_first_restart = self.lock_state().restarted_apps.insert(app_index);
        assert!(is_first_restart, "{name} was restarted twice");
        tokio::spawn(self.roll_out_deployment(app_index, restart_token.into()));
        json!({"metadata": {"generation": 2}}).to_string().into()
    }
}

fn find_parameter<'a>(uri: &'a Uri, name: &str) -> Option<&'a str> {
    uri.query()?
        .split('&')
        .find_map(|parameter| parameter.strip_prefix(name)?.strip_prefix('='))
}
