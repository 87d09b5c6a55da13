//! A model Pod with one container, and its kubelet.

use std::time::Duration;

use configrollout::time::Time;
use serde_json::{Value, json};

use super::{CRASH_VALUE, ConsumerKind, ObjectKey, Sources, source::Data};
use crate::fake_cluster::merge;

// A Pod's `number` selects one item of each.
const START_DELAYS_MILLIS: [u64; 3] = [1200, 300, 2100];
const SYNC_PERIODS_MILLIS: [u64; 3] = [61_000, 75_000, 89_000];

pub struct Pod {
    pub kind: ConsumerKind,
    pub created_at: Time,
    /// The container's real start time.
    pub started_at: Option<Time>,
    /// The status in the API server, which the kubelet does not update before `report_due_at`.
    pub reported_status: ContainerStatus,
    pub report_due_at: Time,
    /// Unique among all Pods of the model.
    pub(super) number: u64,
    pub(super) template_annotations: Value,
    /// The annotations that the operator has set on the Pod.
    pub(super) sync_annotations: Value,
    restart_count: u32,
    /// What the container read when it started.
    values: Data,
    /// The files in the Pod's volume, which the kubelet updates at `next_sync_at`.
    volume_files: Data,
    next_sync_at: Time,
}

#[derive(Clone, Copy, Default, Hash)]
pub struct ContainerStatus {
    pub started_at: Option<Time>,
    restart_count: u32,
    has_crashed: bool,
}

impl Pod {
    pub(super) fn new(
        kind: ConsumerKind,
        number: u64,
        template_annotations: Value,
        sources: &Sources,
        now: Time,
    ) -> Self {
        let mut pod = Self {
            kind,
            created_at: now,
            started_at: None,
            reported_status: ContainerStatus::default(),
            report_due_at: now,
            number,
            template_annotations,
            sync_annotations: json!({}),
            restart_count: 0,
            values: Data::new(),
            volume_files: Data::new(),
            next_sync_at: now,
        };
        pod.sync_volume(sources, now);
        pod
    }

    /// A container that has not started depends only on the files in its volume.
    pub fn is_stale(&self, sources: &Sources) -> bool {
        if self.started_at.is_some() && self.kind != ConsumerKind::Mounted {
            self.values != self.kind.read_values(sources)
        } else {
            self.kind.reads_files() && self.volume_files != self.kind.read_values(sources)
        }
    }

    pub(super) fn get_key(&self) -> ObjectKey {
        ObjectKey::Pod {
            kind: self.kind,
            number: self.number,
        }
    }

    pub(super) fn is_ready(&self) -> bool {
        self.reported_status.started_at.is_some() && !self.reported_status.has_crashed
    }

    pub(super) fn run_kubelet(&mut self, sources: &Sources, now: Time) {
        if now >= self.next_sync_at {
            self.sync_volume(sources, now);
        }
        let start_delay = self.select_duration(&START_DELAYS_MILLIS);
        if self.started_at.is_none() && now >= self.created_at + start_delay {
            self.start_container(sources, now);
        }
        if now >= self.report_due_at {
            let has_crash_value = self.values.values().any(|value| *value == CRASH_VALUE);
            self.reported_status = ContainerStatus {
                started_at: self.started_at,
                restart_count: self.restart_count,
                has_crashed: has_crash_value && self.kind != ConsumerKind::Mounted,
            };
        }
    }

    pub(super) fn restart_container(
        &mut self,
        sources: &Sources,
        now: Time,
        report_delay: Duration,
    ) {
        self.restart_count += 1;
        self.report_due_at = now + report_delay;
        self.start_container(sources, now);
    }

    /// Applies a merge patch. Any change of an annotation makes the kubelet sync the Pod.
    pub(super) fn patch_annotations(&mut self, patch: &Value, sources: &Sources, now: Time) {
        json_patch::merge(&mut self.sync_annotations, patch);
        self.sync_volume(sources, now);
    }

    pub(super) fn build_json(&self) -> Value {
        let ContainerStatus {
            started_at,
            restart_count,
            has_crashed,
        } = self.reported_status;
        let state = match started_at.map(|time| time.truncate_to_second().to_string()) {
            None => json!({}),
            Some(time) if has_crashed => {
                json!({"terminated": {"exitCode": 1, "startedAt": time, "finishedAt": time}})
            }
            Some(time) => json!({"running": {"startedAt": time}}),
        };
        let ready_status = if self.is_ready() { "True" } else { "False" };
        let status = json!({
            "phase": if started_at.is_some() { "Running" } else { "Pending" },
            "conditions": [{"type": "Ready", "status": ready_status}],
            "containerStatuses": [{"name": "app", "restartCount": restart_count, "state": state}],
        });
        let annotations = merge(
            self.template_annotations.clone(),
            self.sync_annotations.clone(),
        );
        let spec = self.kind.build_pod_spec();
        json!({"metadata": {"annotations": annotations}, "spec": spec, "status": status})
    }

    /// Files come from the volume, which lags. Environment variables come from the API server.
    fn start_container(&mut self, sources: &Sources, now: Time) {
        self.started_at = Some(now);
        self.values = if self.kind.reads_files() {
            self.volume_files.clone()
        } else {
            self.kind.read_values(sources)
        };
    }

    fn sync_volume(&mut self, sources: &Sources, now: Time) {
        self.volume_files = self.kind.read_values(sources);
        self.next_sync_at = now + self.select_duration(&SYNC_PERIODS_MILLIS);
    }

    fn select_duration(&self, options_millis: &[u64]) -> Duration {
        Duration::from_millis(options_millis[self.number as usize % options_millis.len()])
    }
}
