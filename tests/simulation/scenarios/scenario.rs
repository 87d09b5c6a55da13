//! Helpers with which a test acts as the user, the built-in controllers and the kubelets of a
//! [`FakeCluster`].
//!
//! An `id` is `name` in the namespace `default`, or `namespace/name`. It is unique across kinds,
//! except that a ConfigRollout has the `id` of its source. Every source has the keys `A` and `B`.

use std::{collections::BTreeMap, time::Duration};

use clap::Parser;
use configrollout::{
    api::{error::ApiError, names::CONTROL_CONFIG_MAP},
    settings::Settings,
    time::Time,
};
use serde_json::{Value, json};

use super::manifests::{build_canary, build_policy_patch, build_unready_patch, build_workload};
use crate::fake_cluster::{FakeCluster, ObjectId, Request, Write, merge};

pub const NO_RESTARTS: [&str; 0] = [];
const DEFAULT_NAMESPACE: &str = "default";
/// This many status updates in one advance of the clock indicate a write loop.
const STATUS_WRITE_LIMIT: usize = 30;

pub struct Scenario {
    pub status_write_count: usize,
    /// While this is `Some`, a disruption budget rejects every eviction, and the times of the
    /// rejections are appended to it.
    pub rejected_evictions: Option<Vec<Time>>,
    cluster: FakeCluster,
    settings: Settings,
    /// The objects that the test has created, by `id`.
    object_ids: BTreeMap<String, ObjectId>,
    /// The patched workloads and evicted Pods since the last [`Self::take_restarts`].
    restarts: Vec<String>,
}

#[track_caller]
pub fn assert_contains_all(message: &str, fragments: &[&str]) {
    for fragment in fragments {
        assert!(
            message.contains(fragment),
            "{fragment:?} is not in {message:?}"
        );
    }
}

/// The canary `db`, of `kind`, has been patched, and the Deployment `web` waits for it.
pub fn start_canary_rollout(kind: &str) -> Scenario {
    let mut scenario = Scenario::new(&[]);
    scenario.create_source("app", &[]);
    scenario.deploy_workload("db", build_canary(kind), &["node"]);
    scenario.deploy_consumers("app", &["web"]);
    scenario.edit_source("app", "A", "1");
    assert_eq!(scenario.take_restarts(), ["db"]);
    scenario
}

/// The operator and the clock.
impl Scenario {
    pub fn new(flags: &[&str]) -> Self {
        Self::with_start_time("2027-01-04T08:00:00Z", flags)
    }

    pub fn with_start_time(start_time: &str, flags: &[&str]) -> Self {
        let mut settings = Settings::parse_from(["configrollout"].iter().chain(flags));
        settings.own_namespace = DEFAULT_NAMESPACE.into();
        let mut scenario = Self {
            status_write_count: 0,
            rejected_evictions: None,
            cluster: FakeCluster::new(start_time.parse().unwrap()),
            settings,
            object_ids: BTreeMap::new(),
            restarts: Vec::new(),
        };
        scenario.restart_operator();
        scenario
    }

    pub fn restart_operator(&mut self) {
        self.cluster.start_controller(self.settings.clone(), None);
        self.cluster.elect_leader(self.cluster.now);
        self.cluster.send_initial_lists();
        // The lists end one at a time, and the controller may act between two of them.
        for watch_id in 0..self.cluster.count_watches() {
            self.cluster.mark_watch_synced(watch_id);
            while let Some(replay) = self.cluster.take_replay() {
                self.cluster.reject_replay(&replay);
            }
            self.advance_seconds(0);
        }
    }

    /// Makes the operator wait for one of its watches, until [`Self::resume_watch`].
    pub fn interrupt_watch(&mut self) {
        let last_watch_id = self.cluster.count_watches() - 1;
        self.cluster.mark_watch_interrupted(last_watch_id);
    }

    pub fn resume_watch(&mut self) {
        let last_watch_id = self.cluster.count_watches() - 1;
        self.cluster.mark_watch_synced(last_watch_id);
        self.advance_seconds(2);
    }

    pub fn get_time(&self) -> Time {
        self.cluster.now
    }

    /// The current time, with the precision of a Kubernetes timestamp.
    pub fn format_timestamp(&self) -> String {
        self.cluster.now.truncate_to_second().to_string()
    }

    pub fn advance_seconds(&mut self, seconds: u64) {
        self.advance_to(self.cluster.now + Duration::from_secs(seconds));
    }

    /// The controller runs only at the due times that it reports, so a missing requeue is visible.
    pub fn advance_to(&mut self, end_time: Time) {
        let initial_count = self.status_write_count;
        while self.cluster.advance_to_due_time(end_time) {
            for request in self.cluster.process_next().unwrap_or_default() {
                self.handle_request(request);
            }
        }
        self.cluster.now = end_time;
        let write_count = self.status_write_count - initial_count;
        assert!(
            write_count < STATUS_WRITE_LIMIT,
            "{write_count} status updates without a change in the cluster"
        );
    }

    fn handle_request(&mut self, request: Request) {
        if let Write::EvictPod { .. } = request.write
            && let Some(rejection_times) = &mut self.rejected_evictions
        {
            rejection_times.push(self.cluster.now);
            let error = ApiError::disruption_budget("no disruption allowed");
            self.cluster.send_response(request, Err(error));
            return;
        }
        let response = self.cluster.apply_write(&request.write).unwrap();
        match &request.write {
            Write::PatchWorkload { workload, .. } => self.record_restart(workload, workload),
            Write::EvictPod { workload, pod } => self.record_restart(workload, pod),
            Write::UpdateStatus { .. } => self.status_write_count += 1,
            Write::CreateConfigRollout { .. } | Write::CreateEvent => {}
            other => panic!("unexpected write: {other:?}"),
        }
        self.cluster.send_response(request, Ok(response));
    }

    fn record_restart(&mut self, workload: &ObjectId, written_object: &ObjectId) {
        self.update_workload_status(&format_id(workload));
        self.restarts.push(format_id(written_object));
    }
}

/// The user's actions.
impl Scenario {
    /// Applies a JSON merge patch. It creates a missing object, whose `kind` it must then have.
    pub fn apply_patch(&mut self, id: &str, patch: Value) {
        let object_id = self.object_ids.entry(id.into()).or_insert_with(|| {
            let (namespace, name) = split_id(id);
            ObjectId::from_kind(patch["kind"].as_str().unwrap(), namespace, name)
        });
        self.cluster.patch_object(object_id, &patch);
    }

    pub fn patch_config_rollout(&mut self, source: &str, patch: Value) {
        self.cluster
            .patch_object(&build_config_rollout_id(source), &patch);
    }

    pub fn delete_object(&mut self, id: &str) {
        let object_id = self.object_ids.remove(id).unwrap();
        self.cluster.delete_object(&object_id);
    }

    /// Creates a ConfigMap that is opted in and has these `configrollout.io/` annotations.
    pub fn create_source(&mut self, id: &str, annotations: &[(&str, &str)]) {
        let config_map = json!({"kind": "ConfigMap", "data": {"A": "0", "B": "0"}});
        let enabled = merge(config_map, build_policy_patch(&[("enabled", "true")]));
        self.apply_patch(id, merge(enabled, build_policy_patch(annotations)));
        self.advance_seconds(10);
    }

    /// Sets `key`, and advances the clock past the settle time.
    pub fn edit_source(&mut self, source: &str, key: &str, value: &str) {
        self.apply_patch(source, json!({"data": {key: value}}));
        self.advance_seconds(3);
    }

    /// Sets `key` in the control ConfigMap.
    pub fn set_control_key(&mut self, key: &str, value: &str) {
        let time = self.format_timestamp();
        let entry = json!({"manager": "kubectl", "time": time, "fieldsV1": {"f:data": {}}});
        let metadata = json!({"managedFields": [entry]});
        let patch = json!({"kind": "ConfigMap", "metadata": metadata, "data": {key: value}});
        self.apply_patch(CONTROL_CONFIG_MAP, patch);
        self.advance_seconds(2);
    }

    /// Annotates the ConfigRollout of `source` to force its current revision.
    pub fn force_revision(&mut self, source: &str) {
        let revision = self.get_status(source)["revision"].to_string();
        self.patch_config_rollout(source, build_policy_patch(&[("force-revision", &revision)]));
    }

    /// Creates a workload with a ready Pod on each of `nodes`.
    pub fn deploy_workload(&mut self, id: &str, manifest: Value, nodes: &[&str]) {
        let replicas = json!({"spec": {"replicas": nodes.len()}});
        self.apply_patch(id, merge(manifest, replicas));
        for node in nodes {
            self.add_pod(id, node, json!({}));
        }
        self.advance_seconds(10);
    }

    /// Creates Deployments of one Pod that read `source`.
    pub fn deploy_consumers(&mut self, source: &str, ids: &[&str]) {
        for id in ids {
            self.deploy_workload(id, build_workload("Deployment", &[source]), &["node"]);
        }
    }
}

/// The actions of built-in controllers and kubelets.
impl Scenario {
    /// Creates or updates a Node with 16Gi of memory. `pressure` is the type of a true condition.
    pub fn apply_node(&mut self, name: &str, cpu: &str, pressure: Option<&str>) {
        let conditions = match pressure {
            Some(condition_type) => json!([{"type": condition_type, "status": "True"}]),
            None => json!([]),
        };
        let allocatable = json!({"cpu": cpu, "memory": "16Gi", "pods": "110"});
        let status = json!({"allocatable": allocatable, "conditions": conditions});
        self.apply_patch(name, json!({"kind": "Node", "status": status}));
    }

    /// Adds a Pod of the current template of the workload `id`, and returns the Pod's `id`. The Pod
    /// is ready unless `patch` changes that. `node` is its `spec.nodeName`, empty if unscheduled.
    pub fn add_pod(&mut self, id: &str, node: &str, patch: Value) -> String {
        let workload = self.get_object(id);
        let kind = &workload["kind"];
        let api_version = if kind == "Rollout" {
            "argoproj.io/v1alpha1"
        } else {
            "apps/v1"
        };
        let (_, name) = split_id(id);
        let owner =
            json!({"apiVersion": api_version, "kind": kind, "name": name, "controller": true});

        let mut pod = merge(
            self.build_running_unready_patch(),
            workload["spec"]["template"].clone(),
        );
        pod["kind"] = json!("Pod");
        pod["metadata"]["ownerReferences"] = json!([owner]);
        pod["spec"]["nodeName"] = json!(node);
        pod["status"]["conditions"] = json!([{"type": "Ready", "status": "True"}]);
        if kind == "DaemonSet" {
            let term = json!({"matchFields": [{"key": "metadata.name", "values": [node]}]});
            pod["spec"]["affinity"]["nodeAffinity"] = json!({
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]},
            });
        }

        // The offset gives all suffixes four digits, so that names sort by age.
        let pod_id = format!("{id}-{}", 1000 + self.cluster.get_resource_version());
        self.apply_patch(&pod_id, merge(pod, patch));
        self.update_workload_status(id);
        pod_id
    }

    /// Adds a Pod whose container has exited with code 7.
    pub fn add_crashed_pod(&mut self, id: &str) -> String {
        let now = self.format_timestamp();
        let exit = json!({"exitCode": 7, "reason": "Error", "startedAt": now, "finishedAt": now});
        let patch = build_unready_patch("Running", json!({"terminated": exit}));
        let pod = self.add_pod(id, "node", patch);
        self.advance_seconds(2);
        pod
    }

    /// The state of a container that starts now.
    pub fn build_running_state(&self) -> Value {
        json!({"running": {"startedAt": self.format_timestamp()}})
    }

    /// A patch for a Pod whose container starts now and is not ready.
    pub fn build_running_unready_patch(&self) -> Value {
        build_unready_patch("Running", self.build_running_state())
    }

    /// Replaces `pod` of the workload `id` with a ready Pod on the same node.
    pub fn replace_pod(&mut self, id: &str, pod: &str) {
        let node = self.get_object(pod)["spec"]["nodeName"].clone();
        self.delete_object(pod);
        self.add_pod(id, node.as_str().unwrap(), json!({}));
        self.advance_seconds(2);
    }

    /// Deletes the Pods in excess of `spec.replicas`, and replaces the others.
    pub fn complete_rollout(&mut self, id: &str) {
        let pods = self.list_pods(id);
        let replicas = self.get_object(id)["spec"]["replicas"].as_u64().unwrap() as usize;
        for pod in &pods[replicas..] {
            self.delete_object(pod);
        }
        for pod in &pods[..replicas] {
            self.replace_pod(id, pod);
        }
    }

    /// Recomputes the status of the workload `id` from its Pods, as its controller would.
    pub fn update_workload_status(&mut self, id: &str) {
        let workload = self.get_object(id);
        let template_annotations = get_annotations(&workload["spec"]["template"]);
        let pods: Vec<_> = self
            .list_pods(id)
            .iter()
            .map(|pod| self.get_object(pod))
            .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null())
            .collect();
        let updated_count = pods
            .iter()
            .filter(|pod| get_annotations(pod) == template_annotations)
            .count();
        let ready_count = pods
            .iter()
            .filter(|pod| pod["status"]["conditions"][0]["type"] == "Ready")
            .count();
        let mut status = json!({
            "observedGeneration": workload["metadata"]["generation"],
            "replicas": pods.len(),
            "updatedReplicas": updated_count,
            "availableReplicas": ready_count,
            "currentNumberScheduled": pods.len(),
            "updatedNumberScheduled": updated_count,
            "numberAvailable": ready_count,
            "desiredNumberScheduled": workload["spec"]["replicas"],
        });
        if workload["kind"] == "Rollout" {
            status["observedGeneration"] = json!(status["observedGeneration"].to_string());
        }
        self.apply_patch(id, json!({"status": status}));
    }
}

/// Queries and assertions.
impl Scenario {
    pub fn get_object(&self, id: &str) -> &Value {
        self.cluster.find_object(&self.object_ids[id]).unwrap()
    }

    /// The Pods of the workload `id`, oldest first.
    pub fn list_pods(&self, id: &str) -> Vec<String> {
        self.object_ids
            .keys()
            .filter(|key| key.rsplit_once('-').is_some_and(|(owner, _)| owner == id))
            .cloned()
            .collect()
    }

    /// The workloads that were patched and the Pods that were evicted since the previous call.
    pub fn take_restarts(&mut self) -> Vec<String> {
        std::mem::take(&mut self.restarts)
    }

    /// The status of the ConfigRollout of `source`.
    pub fn get_status(&self, source: &str) -> &Value {
        let id = build_config_rollout_id(source);
        &self.cluster.find_object(&id).unwrap()["status"]
    }

    /// The reason of the Ready condition.
    pub fn get_reason(&self, source: &str) -> &str {
        self.get_ready_condition(source)["reason"].as_str().unwrap()
    }

    /// Asserts that the Ready condition has `expected_reason`, and `fragments` in its message.
    #[track_caller]
    pub fn assert_reason(&self, source: &str, expected_reason: &str, fragments: &[&str]) {
        let condition = self.get_ready_condition(source);
        let message = condition["message"].as_str().unwrap();
        assert_eq!(self.get_reason(source), expected_reason, "{message}");
        assert_contains_all(message, fragments);
    }

    /// The state of `workload` in the status of `source`.
    pub fn get_state(&self, source: &str, workload: &str) -> &str {
        let (_, name) = split_id(workload);
        let entries = self.get_status(source)["workloads"].as_array().unwrap();
        let entry = entries.iter().find(|entry| entry["name"] == name).unwrap();
        entry["state"].as_str().unwrap()
    }

    fn get_ready_condition(&self, source: &str) -> &Value {
        &self.get_status(source)["conditions"][0]
    }
}

/// Splits `id` into its namespace and name.
fn split_id(id: &str) -> (&str, &str) {
    id.split_once('/').unwrap_or((DEFAULT_NAMESPACE, id))
}

fn format_id(id: &ObjectId) -> String {
    if id.namespace == DEFAULT_NAMESPACE {
        id.name.clone()
    } else {
        format!("{}/{}", id.namespace, id.name)
    }
}

fn build_config_rollout_id(source: &str) -> ObjectId {
    let (namespace, name) = split_id(source);
    ObjectId::for_config_rollout(namespace, name)
}

fn get_annotations(object: &Value) -> serde_json::Map<String, Value> {
    let annotations = object["metadata"]["annotations"].as_object();
    annotations.cloned().unwrap_or_default()
}
