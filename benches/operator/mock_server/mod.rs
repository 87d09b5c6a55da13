//! A mock API server, for clusters that would take too long to create. It serves one captured
//! object of each kind under many names, stores ConfigRollouts, and rolls out patched Deployments.

mod capture;
mod handlers;

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use axum::Router;
use axum::serve::ListenerExt;
use jiff::Timestamp;
use tokio::net::TcpListener;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::sleep;

use crate::cluster_spec::{ClusterSpec, KINDS};
use crate::process::TIMEOUT;
use crate::support::cluster::{RUNTIME, get_state_directory};
use crate::support::{json, wait_for_with_timeout};
use crate::template::{ObjectTemplate, TemplateValues};

const CONFIG_ROLLOUT_KIND: &str = "configrollout";

/// Buffers the events of one kind for its single watch.
struct EventQueue {
    sender: UnboundedSender<String>,
    receiver: Arc<tokio::sync::Mutex<UnboundedReceiver<String>>>,
}

impl EventQueue {
    fn new() -> Self {
        let (sender, receiver) = unbounded_channel();
        Self {
            sender,
            receiver: Arc::new(receiver.into()),
        }
    }
}

#[derive(Clone)]
struct StoredConfigRollout {
    /// The position in creation order, which is also the UID.
    index: usize,
    spec_json: String,
}

#[derive(Default)]
struct State {
    resource_version: usize,
    /// Keyed by `namespace/name`.
    config_rollouts: HashMap<String, StoredConfigRollout>,
    /// The indices of the ConfigRollouts that have been Ready at each revision.
    ready_by_revision: HashMap<u64, HashSet<usize>>,
    restarted_apps: HashSet<usize>,
}

pub struct MockApiServer {
    pub kubeconfig_path: PathBuf,
    spec: ClusterSpec,
    templates: HashMap<&'static str, ObjectTemplate>,
    queues: HashMap<&'static str, EventQueue>,
    started_at: Timestamp,
    state: Mutex<State>,
}

impl MockApiServer {
    pub fn start(spec: ClusterSpec) -> Arc<Self> {
        let mut queues = HashMap::from(KINDS.map(|kind| (kind, EventQueue::new())));
        queues.insert(CONFIG_ROLLOUT_KIND, EventQueue::new());
        let templates = RUNTIME.block_on(capture::capture_templates(&spec));
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let server = Arc::new(Self {
            kubeconfig_path: write_kubeconfig(&listener),
            spec,
            templates,
            queues,
            started_at: Timestamp::now(),
            state: Mutex::default(),
        });
        let handler_server = server.clone();
        let router = Router::new().fallback(async move |method, uri, body: String| {
            handler_server.handle_request(method, &uri, &body)
        });
        let listener = listener.tap_io(|socket| socket.set_nodelay(true).unwrap());
        RUNTIME.spawn(axum::serve(listener, router).into_future());
        server
    }

    /// Waits until `count` ConfigRollouts have been Ready at `revision`.
    pub fn wait_for_ready(&self, count: usize, revision: u64) {
        let description = format!("{count} Ready ConfigRollouts at revision {revision}");
        wait_for_with_timeout(TIMEOUT, &description, || {
            let ready_count = self.lock_state().ready_by_revision.get(&revision)?.len();
            (ready_count >= count).then_some(())
        });
    }

    /// Changes the key `K0` of the ConfigMap at `index`.
    pub fn update_config_map(&self, index: usize) {
        let values = TemplateValues {
            generation: 2,
            updated_at: Timestamp::now(),
            ..self.build_initial_values("configmap", index)
        };
        self.publish_object("MODIFIED", "configmap", values);
    }

    pub fn count_restarts(&self) -> usize {
        self.lock_state().restarted_apps.len()
    }

    fn lock_state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn allocate_resource_version(&self) -> usize {
        let mut state = self.lock_state();
        state.resource_version += 1;
        state.resource_version
    }

    /// Pods are 30 minutes old and other objects 60 minutes, so that no Pod is stale initially.
    fn build_initial_values(&self, kind: &str, index: usize) -> TemplateValues {
        let age_minutes = if kind == "pod" { 30 } else { 60 };
        let created_at = self.started_at - Duration::from_mins(age_minutes);
        TemplateValues {
            created_at,
            updated_at: created_at,
            ..self.spec.build_values(kind, index)
        }
    }

    fn publish_object(&self, event_type: &str, kind: &str, mut values: TemplateValues) {
        values.resource_version = self.allocate_resource_version();
        self.publish_json(event_type, kind, &self.templates[kind].render(&values));
    }

    fn publish_json(&self, event_type: &str, kind: &str, object_json: &str) {
        let event = format!("{{\"type\":\"{event_type}\",\"object\":{object_json}}}\n");
        self.queues[kind].sender.send(event).unwrap();
    }

    /// Replaces the Pods of a Deployment, at up to 2,000 Pods per second.
    async fn roll_out_deployment(self: Arc<Self>, app_index: usize, restart_token: String) {
        let build_new_values = |kind, index| TemplateValues {
            generation: 2,
            restart_token: restart_token.clone(),
            ..self.build_initial_values(kind, index)
        };
        let progressing_deployment = TemplateValues {
            updated_replicas: 0,
            ..build_new_values("deployment", app_index)
        };
        self.publish_object("MODIFIED", "deployment", progressing_deployment);
        self.publish_object(
            "ADDED",
            "replicaset",
            build_new_values("replicaset", app_index),
        );
        for replica_index in 0..self.spec.replica_count {
            if replica_index % 20 == 0 {
                sleep(Duration::from_millis(10)).await;
            }
            let pod_index = app_index * self.spec.replica_count + replica_index;
            let now = Timestamp::now();
            let new_pod = TemplateValues {
                created_at: now,
                updated_at: now,
                ..build_new_values("pod", pod_index)
            };
            self.publish_object("ADDED", "pod", new_pod);
            self.publish_object(
                "DELETED",
                "pod",
                self.build_initial_values("pod", pod_index),
            );
        }
        let complete_deployment = build_new_values("deployment", app_index);
        self.publish_object("MODIFIED", "deployment", complete_deployment);
    }
}

fn write_kubeconfig(listener: &TcpListener) -> PathBuf {
    let url = format!("http://{}", listener.local_addr().unwrap());
    let config = json!({
        "current-context": "mock",
        "contexts": [{"name": "mock", "context": {"cluster": "mock"}}],
        "clusters": [{"name": "mock", "cluster": {"server": url}}],
    });
    let path = get_state_directory().join("mock-kubeconfig.json");
    fs::write(&path, config.to_string()).unwrap();
    path
}
