//! The changes that a chaos round makes to sources, workloads and Pods.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use http::Method;

use super::fixture::ChaosFixture;
use super::sources::*;
use super::workloads::{INJECTED, RECREATED, Usage, WORKLOADS, Workload};
use super::{get_name, write_log};
use crate::support::*;

/// Far more revisions than a ledger keeps unpruned.
const BURST_EDIT_COUNT: usize = 72;

pub enum EditKind {
    NewValue,
    Revert,
}

impl ChaosFixture<'_> {
    /// Writes a new value to a random key, or reverts the previous edit.
    pub fn edit_random_key(&mut self, method: WriteMethod, random: &mut Random) -> EditKind {
        let mut keys = Vec::new();
        for (key, source) in &KEYS[1..] {
            let is_method_supported =
                *source == VAULT || method != WriteMethod::ServerSideApplyStringData;
            if is_method_supported && ![OPTIONAL_KEY, EXTRA_KEY].contains(key) {
                keys.push(*key);
            }
        }
        // Reverts make a value appear and disappear within one fault.
        let (key, edit_kind) = match self.last_edited_key {
            Some(key) if keys.contains(&key) && random.generate_bool(35) => {
                let writes = self.sources.get_writes(key);
                let previous_value = writes[writes.len() - 2].value.clone();
                self.sources.write_value(key, &previous_value, method);
                (key, EditKind::Revert)
            }
            _ => {
                let key = random.choose(&keys);
                self.sources.write_new_value(key, method);
                (key, EditKind::NewValue)
            }
        };
        self.last_edited_key = Some(key);
        self.record_change(key);
        edit_kind
    }

    /// Changes a key, has a new Pod read it, and then reverts it or changes another key of its
    /// source. The last version of the source does not show which value that Pod read.
    pub fn edit_around_pod_start(&mut self, random: &mut Random) {
        const START_TIMEOUT: Duration = Duration::from_secs(4);
        let id = random.choose(&[
            "deployment/api",
            "deployment/web",
            "daemonset/agent",
            INJECTED,
            RECREATED,
        ]);
        let usages: Vec<_> = Workload::from_id(id)
            .list_restart_usages()
            .filter(|usage| usage.key != EXTRA_KEY)
            .collect();
        let Usage { key, kind } = random.choose(&usages);
        let previous_value = self.sources.get_value(key).to_owned();
        self.sources.write_new_value(key, WriteMethod::Patch);
        self.record_change(key);
        self.last_edited_key = None;

        self.delete_pods(id);
        let has_started = |pod: &Pod| self.read_start_values(pod, kind.get_container()).is_some();
        let deadline = Instant::now() + START_TIMEOUT;
        wait_until("a new Pod", || {
            self.context.list_pods(id).iter().any(has_started) || Instant::now() > deadline
        });

        if random.generate_bool(50) {
            self.sources
                .write_value(key, &previous_value, WriteMethod::Patch);
            self.record_change(key);
        } else {
            self.sources
                .write_new_value(get_irrelevant_key(get_source(key)), WriteMethod::Patch);
        }
    }

    fn delete_pods(&self, workload: &str) {
        write_log(self.context, &format!("the Pods of {workload} are deleted"));
        let path = api::build_collection_path("pod", Some(&self.context.namespace));
        api::send_request(
            Method::DELETE,
            &format!("{path}?labelSelector=app={}", get_name(workload)),
            api::JSON_CONTENT_TYPE,
            &Value::Null,
        );
    }

    /// Adds `OPTIONAL_KEY`, or removes it with a patch, which advances no `managedFields`
    /// timestamp.
    pub fn toggle_optional_key(&mut self) {
        if self.sources.get_value(OPTIONAL_KEY) == ABSENT {
            self.sources
                .write_new_value(OPTIONAL_KEY, WriteMethod::Patch);
        } else {
            self.sources
                .write_value(OPTIONAL_KEY, ABSENT, WriteMethod::Patch);
        }
        self.record_change(OPTIONAL_KEY);
    }

    /// Writes one change to a used key among `BURST_EDIT_COUNT` irrelevant edits of its source.
    pub fn write_burst(&mut self, random: &mut Random) {
        let key = random.choose(&["A", "B", "C", "D", "E"]);
        let irrelevant_key = get_irrelevant_key(get_source(key));
        let change_index = random.generate_below(BURST_EDIT_COUNT);
        for index in 0..BURST_EDIT_COUNT {
            if index == change_index {
                self.sources.write_new_value(key, WriteMethod::Patch);
            }
            self.sources
                .write_new_value(irrelevant_key, WriteMethod::Patch);
        }
        self.record_change(key);
    }

    /// Writes `EXTRA`, and recreates it if it is deleted.
    pub fn write_extra_source(&mut self) {
        self.sources.write_new_value(EXTRA_KEY, WriteMethod::Patch);
        self.record_change(EXTRA_KEY);
    }

    /// Deletes `EXTRA` and expires the watches that would deliver the deletion, until the operator
    /// has listed ConfigMaps again.
    pub fn delete_source_unwatched(&mut self) {
        let deletion_version = Arc::new(AtomicU64::new(u64::MAX));
        let shared_version = deletion_version.clone();
        // Later replays are served again. Otherwise a rejected replay would justify most verdicts
        // in the rest of the round.
        let mut has_relisted = false;
        self.proxy.add_rule(move |request| {
            if !request.path.contains("/configmaps") {
                return None;
            }
            let watch_version = request.get_watch_version()?;
            has_relisted |= watch_version >= shared_version.load(Ordering::SeqCst);
            if has_relisted {
                None
            } else {
                Some(Fault::Expire)
            }
        });
        self.proxy.disconnect_watches();
        deletion_version.store(self.sources.delete_extra(), Ordering::SeqCst);
        self.record_change(EXTRA_KEY);
    }

    /// Briefly leaves a workload with no Pod, by deleting its Pods or scaling it to zero and back.
    pub fn remove_pods(&self, random: &mut Random) {
        let id = random.choose(&[
            INJECTED,
            INJECTED,
            "daemonset/agent",
            "deployment/api",
            "deployment/web",
            RECREATED,
        ]);
        let replica_count = self.context.get(id)["spec"]["replicas"].clone();
        if replica_count.is_null() || random.generate_bool(50) {
            self.delete_pods(id);
        } else {
            write_log(self.context, &format!("{id} is scaled to zero and back"));
            self.context.patch(id, json!({}).with_replicas(0));
            // Controllers take many seconds to resume after an API server restart, which the round
            // does not wait for.
            let deadline = Instant::now() + Duration::from_secs(2);
            wait_until("the scale-down", || {
                self.context.list_pods(id).is_empty() || Instant::now() > deadline
            });
            self.context
                .patch(id, json!({"spec": {"replicas": replica_count}}));
        }
    }

    /// Toggles the replica count of a random workload between 1 and 2.
    pub fn scale_workload(&self, random: &mut Random) {
        let id = random.choose(&[
            "deployment/api",
            "deployment/web",
            "statefulset/db",
            "deployment/bystander",
        ]);
        let replica_count = self.context.get(id)["spec"]["replicas"].as_u64().unwrap();
        self.context
            .patch(id, json!({"spec": {"replicas": 3 - replica_count}}));
    }

    /// Kills a random running container. Returns whether one was killed.
    pub fn kill_container(&self, random: &mut Random) -> bool {
        let workload = random.choose(&WORKLOADS);
        let pods = self.context.list_pods(workload.id);
        let container = random.choose(workload.usages).kind.get_container();
        let Some(pod) = pods
            .iter()
            .find(|pod| self.read_start_values(pod, container).is_some())
        else {
            return false;
        };
        let arguments = ["exec", pod.get_name(), "-c", container, "--", "kill", "1"];
        let output = self
            .context
            .build_command("kubectl")
            .args(arguments)
            .output()
            .unwrap();
        // The container may exit before `kill` does, which gives exit code 137.
        matches!(output.status.code(), Some(0 | 137))
    }
}

/// Returns a key of `source` for which no workload may restart.
fn get_irrelevant_key(source: &str) -> &'static str {
    match source {
        FRONT => IGNORED_KEY,
        BACK => "UNUSED",
        _ => "UNUSED_SECRET",
    }
}
