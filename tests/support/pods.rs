//! Pods, and the environment variables and files in their running containers.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::api::split_id;
use super::builder::READINESS_GATE;
use super::cluster::get_state_directory;
use super::{
    ManifestBuilder, TestContext, get_items, get_text, parse_timestamp, wait_for,
    wait_for_with_timeout, wait_until,
};

/// Relative to the node's root directory.
const CONTAINERD_TASK_DIRECTORY: &str = "run/containerd/io.containerd.runtime.v2.task/k8s.io";

pub struct Pod {
    pub object: Value,
}

impl Pod {
    pub fn new(object: Value) -> Self {
        Self { object }
    }

    pub fn get_name(&self) -> &str {
        get_text(&self.object["metadata"]["name"])
    }

    pub fn get_id(&self) -> String {
        format!("pod/{}", self.get_name())
    }

    /// Returns the value of the annotation `configrollout.io/KEY`.
    pub fn get_annotation(&self, key: &str) -> Option<&str> {
        self.object["metadata"]["annotations"][format!("configrollout.io/{key}")].as_str()
    }

    /// Returns the status of the regular, init or sidecar container `name`, or null.
    pub fn get_container_status(&self, name: &str) -> &Value {
        let pod_status = &self.object["status"];
        get_items(&pod_status["containerStatuses"])
            .iter()
            .chain(get_items(&pod_status["initContainerStatuses"]))
            .find(|status| status["name"] == name)
            .unwrap_or(&Value::Null)
    }

    fn is_container_ready(&self, name: &str) -> bool {
        self.get_container_status(name)["ready"] == true
    }

    fn get_restart_count(&self, container: &str) -> Option<u64> {
        self.get_container_status(container)["restartCount"].as_u64()
    }

    /// Returns the time at which the running container `app` started.
    #[track_caller]
    pub fn get_start_time(&self) -> Timestamp {
        parse_timestamp(&self.get_container_status("app")["state"]["running"]["startedAt"])
    }

    /// Returns the `/proc` directory of the first process in `container`. Reading it gives the same
    /// data as `kubectl exec`, at about a thousandth of the cost.
    #[track_caller]
    fn get_process_directory(&self, container: &str) -> PathBuf {
        let node_root = get_state_directory().join("process/root");
        let container_id = get_text(&self.get_container_status(container)["containerID"])
            .trim_start_matches("containerd://");
        let pid_path = format!("{CONTAINERD_TASK_DIRECTORY}/{container_id}/init.pid");
        let Ok(pid) = fs::read_to_string(node_root.join(pid_path)) else {
            panic!("{container} in {} is not running", self.get_name());
        };
        node_root.join("proc").join(pid)
    }

    #[track_caller]
    pub fn read_env(&self, container: &str) -> BTreeMap<String, String> {
        let path = self.get_process_directory(container).join("environ");
        // The file is briefly empty while the process calls exec.
        let content = wait_for(&format!("the environment of {container}"), || {
            let content = fs::read_to_string(&path).unwrap();
            (!content.is_empty()).then_some(content)
        });
        content
            .split('\0')
            .filter_map(|assignment| assignment.split_once('='))
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    #[track_caller]
    pub fn read_file(&self, container: &str, path: &str) -> Option<String> {
        let process_directory = self.get_process_directory(container);
        let bytes = fs::read(process_directory.join(format!("root{path}"))).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Waits until the content of the file at `path` in the container `app` is `expected`.
    #[track_caller]
    pub fn wait_for_file(&self, path: &str, expected: &str, timeout: Duration) {
        let description = format!("{path} in {} to contain {expected:?}", self.get_name());
        wait_for_with_timeout(timeout, &description, || {
            self.read_file("app", path)
                .filter(|content| content == expected)
        });
    }
}

fn is_pod_of(pod: &Value, workload: &str) -> bool {
    let (_, name) = split_id(workload);
    pod["metadata"]["labels"]["app"] == name
}

pub(super) fn is_terminating(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}

fn is_ready(pod: &Value) -> bool {
    get_items(&pod["status"]["conditions"])
        .iter()
        .any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

fn get_uid(pod: &Value) -> String {
    get_text(&pod["metadata"]["uid"]).to_owned()
}

impl TestContext {
    /// Creates `workloads`, and waits until all their Pods are ready.
    #[track_caller]
    pub fn deploy(&self, workloads: impl IntoIterator<Item = Value>) {
        let created_workloads: Vec<_> = workloads
            .into_iter()
            .map(|workload| self.create(workload))
            .collect();
        for workload in created_workloads {
            let replica_count = workload["spec"]["replicas"].as_u64().unwrap_or(1);
            self.wait_for_pods(&workload.get_id(), replica_count);
        }
    }

    /// Waits until `workload` has exactly `count` Pods, and all are ready.
    #[track_caller]
    pub fn wait_for_pods(&self, workload: &str, count: u64) {
        wait_until(&format!("{count} ready Pods of {workload}"), || {
            let recording = self.recorder.lock();
            let pods: Vec<_> = recording
                .iter_kind("pod")
                .filter_map(|(_, history)| history.get_current())
                .filter(|pod| is_pod_of(pod, workload))
                .collect();
            pods.len() as u64 == count
                && pods.iter().all(|pod| !is_terminating(pod) && is_ready(pod))
        });
    }

    /// Lists the Pods of `workload` that are not terminating, sorted by name.
    pub fn list_pods(&self, workload: &str) -> Vec<Pod> {
        let (_, name) = split_id(workload);
        self.list("pod", &format!("labelSelector=app={name}"))
            .into_iter()
            .filter(|pod| !is_terminating(pod))
            .map(Pod::new)
            .collect()
    }

    /// Reads `variable` in the container `app`. It must be equal in all Pods of `workload`.
    #[track_caller]
    pub fn read_env(&self, workload: &str, variable: &str) -> Option<String> {
        self.read_from_all_pods(workload, |pod| pod.read_env("app").remove(variable))
    }

    /// Reads the file at `path` in the container `app`. It must be equal in all Pods of `workload`.
    #[track_caller]
    pub fn read_file(&self, workload: &str, path: &str) -> Option<String> {
        self.read_from_all_pods(workload, |pod| pod.read_file("app", path))
    }

    /// Asserts that `read_value` returns the same value for all Pods of `workload`, and returns it.
    #[track_caller]
    pub fn read_from_all_pods(
        &self,
        workload: &str,
        read_value: impl Fn(&Pod) -> Option<String>,
    ) -> Option<String> {
        let mut values: BTreeSet<_> = self.list_pods(workload).iter().map(read_value).collect();
        assert_eq!(
            values.len(),
            1,
            "expected one value in the Pods of {workload}, found {values:?}"
        );
        values.pop_first().unwrap()
    }

    /// Waits until a workload with a [readiness gate](ManifestBuilder::with_readiness_gate) has
    /// exactly `count` Pods, and the container `app` is ready in each.
    #[track_caller]
    pub fn wait_for_gated_pods(&self, workload: &str, count: usize) -> Vec<Pod> {
        wait_for(&format!("{count} running Pods of {workload}"), || {
            let pods = self.list_pods(workload);
            let are_all_running = pods.iter().all(|pod| pod.is_container_ready("app"));
            (pods.len() == count && are_all_running).then_some(pods)
        })
    }

    /// Calls [`Self::wait_for_gated_pods`], and sets the readiness gate of each Pod to `True`.
    #[track_caller]
    pub fn open_gates(&self, workload: &str, count: usize) {
        let patch = json!({"status": {"conditions": [{"type": READINESS_GATE, "status": "True"}]}});
        for pod in self.wait_for_gated_pods(workload, count) {
            self.run_shell(&format!(
                "kubectl patch {} --subresource status --patch '{patch}'",
                pod.get_id()
            ));
        }
    }

    /// Terminates the process of `container`, and waits until the kubelet has restarted it in the
    /// same Pod.
    #[track_caller]
    pub fn restart_container(&self, pod: &Pod, container: &str) {
        let previous_restart_count = pod.get_restart_count(container);
        // `kill` exits with code 137 if the container terminates before `kill` returns.
        self.run_shell(&format!(
            "kubectl exec {} -c {container} -- kill 1 || test $? = 137",
            pod.get_name()
        ));
        wait_until(&format!("{container} to restart"), || {
            let current_pod = Pod::new(self.get(&pod.get_id()));
            current_pod.get_restart_count(container) > previous_restart_count
                && current_pod.is_container_ready(container)
        });
    }

    /// Asserts that `workload` had exactly one rollout, and that `variable` is now `expected`.
    #[track_caller]
    pub fn assert_restarted_once(&self, workload: &str, variable: &str, expected: &str) {
        assert_eq!(
            self.read_env(workload, variable).as_deref(),
            Some(expected),
            "{variable} in {workload}"
        );
        assert_eq!(self.count_rollouts(workload), 1, "rollouts of {workload}");
    }

    /// Asserts that the Pod template of `workload` never changed, and that no Pod was replaced.
    #[track_caller]
    pub fn assert_not_restarted(&self, workload: &str) {
        let (kind, _) = split_id(workload);
        if matches!(kind, "deployment" | "statefulset" | "daemonset") {
            assert_eq!(
                self.count_rollouts(workload),
                0,
                "the template of {workload} changed"
            );
        }
        let live_uids: BTreeSet<_> = self
            .list_pods(workload)
            .iter()
            .map(|pod| get_uid(&pod.object))
            .collect();
        let recorded_uids: BTreeSet<_> = self
            .recorder
            .lock()
            .iter_kind("pod")
            .flat_map(|(_, history)| &history.versions)
            .filter(|pod| is_pod_of(pod, workload))
            .map(get_uid)
            .collect();
        assert!(!live_uids.is_empty(), "{workload} has no Pods");
        assert_eq!(live_uids, recorded_uids, "Pods of {workload} were replaced");
    }
}
