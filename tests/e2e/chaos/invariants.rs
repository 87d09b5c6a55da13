//! The invariants that must hold after a chaos round.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::fixture::ChaosFixture;
use super::sources::{ABSENT, IGNORED_KEY, SOURCES, get_source};
use super::unverified::{Interval, SourceEvidence};
use super::workloads::{EVICTED, Usage, UsageKind, WORKLOADS, Workload, get_file_path};
use super::{get_name, get_resource_version};
use crate::support::*;

/// The longest time that the kubelet's periodic sync takes to refresh a file.
const KUBELET_SYNC_LATENCY: Duration = Duration::from_secs(90);
/// A status may count a Pod for this long after its deletion, because the proxy delays requests.
const WATCH_LAG: Duration = Duration::from_secs(10);

impl ChaosFixture<'_> {
    /// Asserts that no status so far counts a Pod as `Unverified` without a justification, and
    /// returns the justifications by Pod UID. `exit_times` are the operator processes' exit times.
    pub fn assert_unverified_is_justified(
        &self,
        exit_times: &[Timestamp],
    ) -> BTreeMap<String, &'static str> {
        let mut justifications = BTreeMap::new();
        for source in SOURCES {
            let evidence = SourceEvidence {
                source,
                sources: &self.sources,
                statuses: self.context.list_statuses(source),
                exit_times,
                expiry_times: self
                    .proxy
                    .list_expiry_times(&format!("/{}s", api::split_id(source).0)),
            };
            for status in &evidence.statuses {
                for Workload { id, .. } in WORKLOADS {
                    let unverified_count = status.get_workload(id)["unverifiedPods"]
                        .as_u64()
                        .unwrap_or(0);
                    if unverified_count == 0 {
                        continue;
                    }
                    let justified = self.find_justified_pods(&evidence, id, status);
                    assert!(
                        justified.len() as u64 >= unverified_count,
                        "{id} has {unverified_count} Unverified Pods for {source} at {}, and only \
                         {justified:?} may be. Operator exits: {exit_times:?}. \
                         Expired watches: {:?}. Status: {status}",
                        status["ledger"]["asOf"],
                        evidence.expiry_times,
                    );
                    justifications.extend(justified);
                }
            }
        }
        justifications
    }

    /// Returns the justification, by UID, of each Pod of `workload` that `status` may count as
    /// `Unverified`.
    fn find_justified_pods(
        &self,
        evidence: &SourceEvidence,
        workload: &str,
        status: &Status,
    ) -> BTreeMap<String, &'static str> {
        let mut justified = BTreeMap::new();
        let stored_time = parse_timestamp(&status["ledger"]["asOf"]);
        for history in self.list_pod_histories() {
            let Some(pod) = find_pod_before(&history, get_resource_version(&status.object)) else {
                continue;
            };
            let metadata = &pod.object["metadata"];
            let deletion_time = &metadata["deletionTimestamp"];
            let is_deletion_observed = deletion_time.is_string()
                && parse_timestamp(deletion_time) + WATCH_LAG < stored_time;
            if is_deletion_observed || metadata["labels"]["app"] != get_name(workload) {
                continue;
            }
            for Usage { key, kind } in Workload::from_pod(&pod).list_restart_usages() {
                if get_source(key) != evidence.source {
                    continue;
                }
                for start_time in list_start_times(&pod, kind.get_container()) {
                    let read_interval = Interval::build_for_read(
                        parse_timestamp(&metadata["creationTimestamp"]),
                        start_time,
                        kind,
                    );
                    if let Some(justification) = evidence.find_justification(key, read_interval) {
                        justified.insert(get_text(&metadata["uid"]).to_owned(), justification);
                    }
                }
            }
        }
        justified
    }

    /// Returns the versions of each Pod. A StatefulSet reuses names, so they are grouped by UID.
    fn list_pod_histories(&self) -> Vec<Vec<Value>> {
        let mut histories = BTreeMap::<String, Vec<Value>>::new();
        for pod in self.context.list_histories("pod").into_iter().flatten() {
            histories
                .entry(get_text(&pod["metadata"]["uid"]).to_owned())
                .or_default()
                .push(pod);
        }
        histories.into_values().collect()
    }

    /// Asserts that every container has the current values, and returns the number of Pods.
    pub fn assert_containers_current(&self) -> usize {
        for workload in WORKLOADS {
            for usage in workload.usages {
                if usage.key == IGNORED_KEY {
                    continue;
                }
                for pod in self.context.list_pods(workload.id) {
                    self.assert_value_current(&pod, *usage);
                }
            }
        }
        WORKLOADS
            .iter()
            .map(|workload| self.context.list_pods(workload.id).len())
            .sum()
    }

    fn assert_value_current(&self, pod: &Pod, usage: Usage) {
        let key = usage.key;
        let expected = self.sources.get_value(key);
        let path = get_file_path(key);
        let actual = match usage.kind {
            UsageKind::Volume => {
                // The kubelet does not report a refresh, so Ready does not imply that it is done.
                pod.wait_for_file(&path, expected, KUBELET_SYNC_LATENCY + WATCH_LAG);
                return;
            }
            UsageKind::RestartVolume => {
                pod.wait_for_file(&path, expected, KUBELET_SYNC_LATENCY + WATCH_LAG);
                self.read_start_values(pod, "app").unwrap().remove(key)
            }
            UsageKind::SubPath => pod.read_file("app", &path),
            UsageKind::Env | UsageKind::OptionalEnv | UsageKind::InjectedEnv => {
                pod.read_env(usage.kind.get_container()).remove(key)
            }
        };
        assert_eq!(
            actual.as_deref().unwrap_or(ABSENT),
            expected,
            "{key} in {}",
            pod.get_id()
        );
    }

    /// Asserts that no workload exceeded `allowed_rollouts`, and returns the number of rollouts.
    pub fn assert_no_extra_rollouts(&self) -> usize {
        let pod_histories = self.context.list_histories("pod");
        let eviction_count = pod_histories
            .iter()
            .filter(|history| history[0]["metadata"]["labels"]["app"] == get_name(EVICTED))
            .count()
            - 1;
        let mut total_rollout_count = 0;
        for Workload { id, .. } in WORKLOADS {
            // An undo restores an earlier template and keeps its Pods. It cannot also deliver the
            // revert to a container that restarted meanwhile, so undos are counted separately.
            let templates: BTreeSet<_> = self
                .context
                .get_history(id)
                .iter()
                .map(|version| version["spec"]["template"].to_string())
                .collect();
            let undo_count = self.context.count_rollouts(id) + 1 - templates.len();
            let mut rollout_count = templates.len() - 1;
            if id == EVICTED {
                rollout_count += eviction_count;
            }
            assert!(
                undo_count <= rollout_count,
                "{id} had {undo_count} undos after {rollout_count} rollouts"
            );
            let allowed_count = self.allowed_rollouts.get(id).copied().unwrap_or(0);
            assert!(
                rollout_count <= allowed_count,
                "{id} had {rollout_count} rollouts for {allowed_count} changes"
            );
            total_rollout_count += rollout_count;
        }
        total_rollout_count
    }

    /// Compares each Ready status with the containers that were running when it was written, and
    /// returns the number of values compared.
    pub fn assert_no_false_ready(&self) -> usize {
        let histories = self.list_pod_histories();
        let mut compared_count = 0;
        for source in SOURCES {
            for status in self.context.list_statuses(source) {
                if !status.is_condition_true("Ready") {
                    continue;
                }
                for history in &histories {
                    compared_count += self.assert_pod_was_current(source, &status, history);
                }
            }
        }
        assert!(compared_count > 0);
        compared_count
    }

    /// Compares one Pod with a Ready `status` of `source`. Returns the number of values compared.
    fn assert_pod_was_current(&self, source: &str, status: &Status, history: &[Value]) -> usize {
        let observed_version = self.sources.get_observed_version(source, status);
        let status_version = get_resource_version(&status.object);
        let Some(pod) = find_pod_before(history, status_version) else {
            return 0;
        };
        if pod.object["metadata"]["deletionTimestamp"].is_string() {
            return 0;
        }
        let mut compared_count = 0;
        for &Usage { key, kind } in Workload::from_pod(&pod).usages {
            if get_source(key) != source || key == IGNORED_KEY {
                continue;
            }
            let observed_write = self.sources.get_write_at(key, observed_version);
            let value = if kind == UsageKind::Volume {
                // For a mounted file, Ready guarantees a refresh request, or that the kubelet's
                // periodic sync has run.
                let has_periodic_sync_run = observed_write.time + KUBELET_SYNC_LATENCY
                    <= parse_timestamp(&status["ledger"]["asOf"]);
                if has_periodic_sync_run {
                    continue;
                }
                find_last_sync_version(history, status_version)
                    .map(|sync_version| self.sources.get_write_at(key, sync_version).value.clone())
            } else {
                self.read_start_values(&pod, kind.get_container())
                    .and_then(|mut values| values.remove(key))
            };
            let Some(value) = value else { continue };
            // A container may have a newer value than the operator observed, but not an older one.
            let writes = self.sources.get_writes(key);
            let mut accepted_writes = writes
                .iter()
                .filter(|write| (observed_write.version..=status_version).contains(&write.version));
            assert!(
                accepted_writes.any(|write| write.value == value),
                "{} had {key}={value} under a Ready status at version {status_version}. \
                 Writes: {writes:?}. Status: {status}",
                pod.get_id()
            );
            compared_count += 1;
        }
        compared_count
    }
}

/// Returns the start times of the current and the previous run of `container`. The previous one
/// matters because the operator may not have observed the last restart yet.
fn list_start_times(pod: &Pod, container: &str) -> Vec<Timestamp> {
    let status = pod.get_container_status(container);
    [
        "/state/running",
        "/state/terminated",
        "/lastState/terminated",
    ]
    .iter()
    .filter_map(|pointer| status.pointer(pointer)?["startedAt"].as_str()?.parse().ok())
    .collect()
}

/// Returns the version of a Pod that was current just before `resource_version`.
fn find_pod_before(history: &[Value], resource_version: u64) -> Option<Pod> {
    history
        .iter()
        .rfind(|pod| get_resource_version(pod) < resource_version)
        .cloned()
        .map(Pod::new)
}

/// Returns the resourceVersion of a Pod's last refresh request or, without one, of its first
/// running state. Only versions before `end_version` count.
fn find_last_sync_version(history: &[Value], end_version: u64) -> Option<u64> {
    let mut sync_version = None;
    let mut last_deadline = None;
    for pod in history
        .iter()
        .filter(|pod| get_resource_version(pod) < end_version)
        .cloned()
        .map(Pod::new)
    {
        let deadline = pod.get_annotation("sync-deadline").map(String::from);
        let is_running = pod.get_container_status("app")["state"]["running"].is_object();
        if (sync_version.is_none() && is_running)
            || (sync_version.is_some() && deadline != last_deadline)
        {
            sync_version = Some(get_resource_version(&pod.object));
        }
        last_deadline = deadline;
    }
    sync_version
}
