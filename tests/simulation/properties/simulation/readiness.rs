//! Waits for the Ready conditions, and compares them with the model.

use std::time::Duration;

use configrollout::time::Time;

use super::Simulation;
use crate::properties::model::SOURCES;

/// How long an unimpaired operator may take to report what it has observed.
const MAX_STATUS_DELAY: Duration = Duration::from_secs(2);
const POLL_INTERVAL_MILLIS: u64 = 3000;
const MAX_POLL_COUNT: usize = 200;

impl Simulation {
    /// Runs until both sources are Ready, and returns false on a timeout. Approves unverified Pods,
    /// for which the oracle checks that they cannot be verified.
    pub fn run_until_ready(&mut self) -> bool {
        for _ in 0..MAX_POLL_COUNT {
            self.advance_millis(POLL_INTERVAL_MILLIS);
            if !self.is_status_up_to_date() {
                continue;
            }
            for source in 0..SOURCES.len() {
                self.approve_unverified_pods(source);
            }
            if self.are_all_sources_ready() {
                return true;
            }
        }
        false
    }

    /// Ready must imply that no container is stale. A container can bind a stale file, or have its
    /// start reported, after the last write. Such a container counts only once the status is up to
    /// date.
    pub(super) fn check_ready_condition(&mut self) {
        if !self.are_all_sources_ready() {
            return;
        }
        for name in self.model.list_stale_deployments() {
            let last_write_time = self.get_last_write_time();
            let has_known_stale_pod = self.model.get_deployment(name).pods.iter().any(|pod| {
                pod.is_stale(&self.model.sources)
                    && pod.started_at.is_some_and(|started_at| {
                        started_at.max(pod.report_due_at) < last_write_time
                    })
            });
            if self.is_status_up_to_date() || has_known_stale_pod {
                let violation = format!("Ready at {} while {name} is stale", self.cluster.now);
                self.oracle.violations.push(violation);
            }
        }
    }

    fn approve_unverified_pods(&mut self, source: usize) {
        if self.get_ready_condition(source)["reason"] != "Unverified" {
            return;
        }
        let now = self.cluster.now;
        let id = SOURCES[source].get_config_rollout_id();
        let mut config_rollout = self.cluster.find_object(&id).unwrap().clone();
        let workloads = config_rollout["status"]["workloads"].as_array().unwrap();
        for workload in workloads {
            if workload["state"] != "Unverified" {
                continue;
            }
            let deployment = self
                .model
                .get_deployment(workload["name"].as_str().unwrap());
            // The status may still count a Pod that a rollout has just replaced.
            let has_new_pod = deployment.pods.iter().any(|pod| {
                pod.started_at
                    .is_none_or(|started_at| now < started_at + MAX_STATUS_DELAY)
            });
            if has_new_pod {
                return;
            }
            self.oracle.check_unverified(deployment, now);
        }

        self.oracle.approval_count += 1;
        let revision = config_rollout["status"]["revision"].clone();
        if config_rollout["spec"]["approvedRevision"] != revision {
            config_rollout["spec"]["approvedRevision"] = revision;
            self.cluster.put_object(&id, config_rollout);
        }
    }

    /// Whether the operator has had time to observe and report every container start and deletion.
    fn is_status_up_to_date(&self) -> bool {
        let deployments = self.model.deployments.iter();
        let pods = deployments.flat_map(|deployment| &deployment.pods);
        let last_report_time = pods.map(|pod| pod.report_due_at).max().unwrap_or_default();
        let last_event_time = self
            .last_impaired_at
            .max(last_report_time)
            .max(self.get_last_write_time());
        self.cluster.now >= last_event_time + MAX_STATUS_DELAY
    }

    fn are_all_sources_ready(&self) -> bool {
        (0..SOURCES.len()).all(|source| self.is_source_ready(source))
    }

    /// Whether the current version of `source` is Ready. Only `sourceResourceVersion` tells a
    /// reader that, so a deleted source counts only if the status is up to date.
    fn is_source_ready(&self, source: usize) -> bool {
        let status = self.get_status(source);
        let is_ready = status["conditions"][0]["status"] == "True";
        let reported_version = &status["sourceResourceVersion"];
        match self.cluster.find_object(&SOURCES[source].get_id()) {
            Some(object) => is_ready && *reported_version == object["metadata"]["resourceVersion"],
            None => {
                self.is_status_up_to_date()
                    && (status.is_null() || (is_ready && reported_version.is_null()))
            }
        }
    }

    fn get_last_write_time(&self) -> Time {
        let last_write = self.source_writes.last();
        last_write.map_or(Time::default(), |write| write.written_at)
    }
}
