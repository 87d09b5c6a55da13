//! The objects that a chaos round acts on, and their actual state, which is determined
//! independently of the operator.

use std::collections::BTreeMap;
use std::fs;

use jiff::Timestamp;

use super::sources::{SOURCES, Sources, VAULT};
use super::workloads::{WORKLOADS, Workload, start_injector};
use super::{get_name, write_log};
use crate::injection::Webhook;
use crate::support::*;

pub struct ChaosFixture<'a> {
    pub context: &'a TestContext,
    pub proxy: &'a Proxy,
    pub sources: Sources<'a>,
    /// For each workload, the number of input changes and approvals. Each allows one rollout.
    pub allowed_rollouts: BTreeMap<&'static str, usize>,
    /// The last key that `edit_random_key` changed.
    pub last_edited_key: Option<&'static str>,
    _injector: Webhook,
}

impl<'a> ChaosFixture<'a> {
    pub fn deploy(context: &'a TestContext, proxy: &'a Proxy) -> Self {
        let injector = start_injector(context);
        let sources = Sources::create(context);
        context.deploy(WORKLOADS.map(|workload| workload.build_manifest(context)));
        let fixture = Self {
            context,
            proxy,
            sources,
            allowed_rollouts: BTreeMap::new(),
            last_edited_key: None,
            _injector: injector,
        };
        wait_until("the first statuses", || fixture.is_ready());
        fixture
    }

    /// Returns the values that `container` read when it started. `None` if it is not running, or
    /// has not recorded them yet.
    pub fn read_start_values(
        &self,
        pod: &Pod,
        container: &str,
    ) -> Option<BTreeMap<String, String>> {
        let status = pod.get_container_status(container);
        status["state"].get("running")?;
        let file_name = format!(
            "starts/{}-{container}-{}.log",
            get_text(&pod.object["metadata"]["uid"]),
            status["restartCount"]
        );
        let line = fs::read_to_string(self.context.work_directory.join(file_name)).ok()?;
        let line = line.strip_suffix('\n')?;
        Some(
            line.split(' ')
                .filter_map(|pair| pair.split_once('='))
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
        )
    }

    /// Allows one more rollout to each workload that must restart for a change of `key`.
    pub fn record_change(&mut self, key: &str) {
        for workload in WORKLOADS {
            if workload.list_restart_usages().any(|usage| usage.key == key) {
                *self.allowed_rollouts.entry(workload.id).or_default() += 1;
            }
        }
    }

    pub fn count_input_changes(&self) -> usize {
        self.allowed_rollouts.values().sum()
    }

    /// Returns the status of `source`, if it reflects the current resourceVersion of `source`.
    fn find_current_status(&self, source: &str) -> Option<Status> {
        let status = Status::new(self.context.find(&get_config_rollout_id(source))?);
        let object = self.context.find(source).unwrap_or_default();
        if status["sourceResourceVersion"] == object["metadata"]["resourceVersion"] {
            Some(status)
        } else {
            None
        }
    }

    /// Approves the revision of each `Unverified` source as a user would, after asserting that the
    /// verdict is justified. Returns the number of approvals.
    pub fn approve_unverified(&mut self, exit_times: &[Timestamp]) -> usize {
        let mut approval_count = 0;
        for source in SOURCES {
            let Some(status) = self.find_current_status(source) else {
                continue;
            };
            let is_approved = status.object["spec"]["approvedRevision"] == status["revision"];
            if status.get_reason() != "Unverified" || is_approved {
                continue;
            }
            self.assert_unverified_is_justified(exit_times);
            write_log(self.context, &format!("{source} approved"));
            self.context.patch(
                &get_config_rollout_id(source),
                json!({"spec": {"approvedRevision": status["revision"]}}),
            );
            for workload in WORKLOADS {
                if status.get_workload_state(workload.id) == "Unverified" {
                    *self.allowed_rollouts.entry(workload.id).or_default() += 1;
                }
            }
            approval_count += 1;
        }
        approval_count
    }

    /// Whether every source is Ready, and every workload has all its Pods running.
    pub fn is_ready(&self) -> bool {
        SOURCES.iter().all(|source| self.is_source_ready(source))
            && WORKLOADS
                .iter()
                .all(|workload| self.is_workload_running(workload.id))
    }

    fn is_source_ready(&self, source: &str) -> bool {
        match self.find_current_status(source) {
            Some(status) => status.is_condition_true("Ready"),
            // The operator may delete a deleted source's ConfigRollout while no Pod references it.
            None => {
                self.context.find(source).is_none()
                    && self.context.find(&get_config_rollout_id(source)).is_none()
            }
        }
    }

    fn is_workload_running(&self, id: &str) -> bool {
        let pods = self.context.list_pods(id);
        let replica_count = self.context.get(id)["spec"]["replicas"]
            .as_u64()
            .unwrap_or(1);
        let has_started = |pod: &Pod| {
            Workload::from_pod(pod).usages.iter().all(|usage| {
                self.read_start_values(pod, usage.kind.get_container())
                    .is_some()
            })
        };
        pods.len() as u64 == replica_count && pods.iter().all(has_started)
    }
}

fn get_config_rollout_id(source: &str) -> String {
    let prefix = if source == VAULT { "secret." } else { "" };
    format!("configrollout/{prefix}{}", get_name(source))
}
