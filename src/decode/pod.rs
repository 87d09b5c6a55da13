//! Decodes Pods.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    VersionedObject,
    condition::{Condition, find_condition},
    cow_str::CowStr,
    kinds::find_pod_template_hash,
    meta::ObjectMeta,
    parse_json,
    partial_struct::partial_struct,
    template::{PodSpec, PodTemplateSpec},
};
use crate::{
    api::{
        id::WorkloadId,
        names::{SYNC_DEADLINE, SYNC_LATENCY},
    },
    intern::{Name, intern_name},
    model::{
        object::IndexedObject,
        pod::{ContainerStartTimes, Pod, PodDiagnostics, PodFailure, PodPhase, SyncAnnotations},
        template::Template,
    },
    text::sanitize_and_truncate,
    time::Time,
};

const MAX_MESSAGE_BYTES: usize = 300;
const MAX_REASON_BYTES: usize = 40;
/// The reasons of a waiting container that is starting normally.
const STARTUP_REASONS: [&str; 3] = ["", "ContainerCreating", "PodInitializing"];

partial_struct! {
    struct RawPod<'a> {
        metadata: ObjectMeta<'a>,
        spec: PodSpec<'a>,
        status: PodStatus<'a>,
    }

    struct PodStatus<'a> {
        phase: CowStr<'a>,
        reason: CowStr<'a>,
        message: CowStr<'a>,
        start_time: Option<Timestamp>,
        conditions: Vec<Condition<'a>>,
        init_container_statuses: Vec<ContainerStatus<'a>>,
        container_statuses: Vec<ContainerStatus<'a>>,
    }

    struct ContainerStatus<'a> {
        name: CowStr<'a>,
        restart_count: u32,
        state: ContainerState<'a>,
        last_state: ContainerState<'a>,
    }

    struct ContainerState<'a> {
        waiting: Option<StateDetails<'a>>,
        running: Option<StateDetails<'a>>,
        terminated: Option<StateDetails<'a>>,
    }

    struct StateDetails<'a> {
        reason: CowStr<'a>,
        exit_code: i32,
        started_at: Option<Timestamp>,
        finished_at: Option<Timestamp>,
    }
}

pub fn decode_pod(json: &[u8]) -> serde_json::Result<VersionedObject> {
    let RawPod {
        metadata,
        spec,
        status,
    } = parse_json(json)?;
    let raw_template = PodTemplateSpec { metadata, spec };
    let pod = status
        .get_phase()
        .map(|phase| Box::new(build_pod(&raw_template, &status, phase)));
    // No other object has this name, so interning it would save nothing.
    let name = Name::from(raw_template.metadata.name.as_str());
    let object = IndexedObject::Pod(name, pod);
    Ok(VersionedObject::new(&raw_template.metadata, object))
}

fn build_pod(raw_template: &PodTemplateSpec, status: &PodStatus, phase: PodPhase) -> Pod {
    let metadata = &raw_template.metadata;
    let template = raw_template.to_template();
    let created_at = metadata.get_creation_time();
    let controller = metadata
        .find_controller()
        .unwrap_or_else(|| WorkloadId::new("Pod", metadata.name.to_name()));
    let mut pod = Pod {
        uid: metadata.get_uid(),
        controller: Arc::new(controller),
        node: raw_template.spec.get_node_name().map(intern_name),
        created_at,
        start_times: status.list_start_times(&template, created_at),
        template_hash: find_pod_template_hash(metadata),
        phase,
        is_terminating: metadata.is_deleting(),
        sync_annotations: None,
        diagnostics: status.build_diagnostics(phase),
        template: Arc::new(template),
    };
    let deadline = metadata.annotations.get(SYNC_DEADLINE);
    pod.set_sync_annotations(SyncAnnotations {
        latency: metadata.annotations.get(SYNC_LATENCY).map(intern_name),
        deadline: deadline.and_then(|text| text.parse().ok()),
    });
    pod
}

impl PodStatus<'_> {
    /// Returns `None` for a Pod that has terminated, unless the kubelet evicted it.
    fn get_phase(&self) -> Option<PodPhase> {
        let is_ready = find_condition(&self.conditions, "Ready", "True").is_some();
        match self.phase.as_str() {
            "Failed" if self.find_eviction_message().is_some() => Some(PodPhase::Evicted),
            "Failed" | "Succeeded" => None,
            _ if is_ready => Some(PodPhase::Ready),
            "Running" => Some(PodPhase::Running),
            _ => Some(PodPhase::Pending),
        }
    }

    fn list_container_statuses(&self) -> impl Iterator<Item = &ContainerStatus<'_>> {
        self.init_container_statuses
            .iter()
            .chain(&self.container_statuses)
    }

    /// The start time of each container of `template`, corrected for the node's clock.
    fn list_start_times(&self, template: &Template, created_at: Time) -> ContainerStartTimes {
        // A kubelet cannot accept a Pod before its creation, so if `start_time` is earlier, the
        // node's clock is behind by at least the difference.
        let clock_lag = self
            .start_time
            .map(|start_time| created_at.duration_since(start_time.into()))
            .unwrap_or_default();
        let start_times = template.containers.iter().map(|container| {
            let mut statuses = self.list_container_statuses();
            let status = statuses.find(|status| *status.name == *container.name)?;
            Some(status.get_start_time()? + clock_lag)
        });
        start_times.collect()
    }

    /// Returns `None` for a Pod with neither restarts nor a failure.
    fn build_diagnostics(&self, phase: PodPhase) -> Option<Box<PodDiagnostics>> {
        let statuses = self.list_container_statuses();
        let diagnostics = PodDiagnostics {
            restart_count: statuses.map(|status| status.restart_count).sum(),
            failure: self.find_failure(phase),
            drifts: Vec::new(),
        };
        if diagnostics == PodDiagnostics::default() {
            return None;
        }
        Some(Box::new(diagnostics))
    }

    /// The kubelet's eviction message, which may be in the `DisruptionTarget` condition only.
    fn find_eviction_message(&self) -> Option<&str> {
        if self.reason.as_str() == "Evicted" {
            return Some(&self.message);
        }
        find_condition(&self.conditions, "DisruptionTarget", "True")
            .map(|condition| condition.message.as_str())
            .filter(|message| message.starts_with("The node was low on resource"))
    }

    fn find_failure(&self, phase: PodPhase) -> Option<PodFailure> {
        if phase == PodPhase::Evicted {
            let message = self.find_eviction_message()?.trim();
            return Some(PodFailure::Evicted {
                message: sanitize_and_truncate(message, MAX_MESSAGE_BYTES).into(),
            });
        }
        if let Some(condition) = find_condition(&self.conditions, "PodScheduled", "False") {
            let cause = condition.message.split(" preemption:").next();
            return Some(PodFailure::Unschedulable {
                message: sanitize_and_truncate(cause.unwrap_or_default(), MAX_MESSAGE_BYTES).into(),
            });
        }
        self.find_latest_crash().or_else(|| {
            self.list_container_statuses()
                .find_map(ContainerStatus::find_waiting_failure)
        })
    }

    fn find_latest_crash(&self) -> Option<PodFailure> {
        let (status, crash) = self
            .list_container_statuses()
            .filter_map(|status| Some((status, status.find_crash()?)))
            .max_by_key(|(_, crash)| crash.finished_at)?;
        Some(PodFailure::Crashed {
            container: status.name.to_name(),
            exit_code: crash.exit_code,
            reason: sanitize_and_truncate(&crash.reason, MAX_REASON_BYTES).into(),
            at: crash.finished_at.map(Time::from).unwrap_or_default(),
        })
    }
}

impl ContainerStatus<'_> {
    /// A container that is waiting to restart has the start time of its last instance, because the
    /// config change may be the fix for its failure.
    fn get_start_time(&self) -> Option<Time> {
        let instance = self
            .state
            .running
            .as_ref()
            .or(self.state.terminated.as_ref())
            .or(self.last_state.terminated.as_ref())?;
        match instance.started_at {
            // A container that failed to start reports the Unix epoch.
            Some(started_at) if started_at.as_second() > 0 => Some(started_at.into()),
            _ => instance.finished_at.map(Time::from),
        }
    }

    fn find_crash(&self) -> Option<&StateDetails<'_>> {
        match &self.state.terminated {
            Some(termination) if termination.exit_code != 0 => Some(termination),
            _ => self.last_state.terminated.as_ref(),
        }
    }

    fn find_waiting_failure(&self) -> Option<PodFailure> {
        let reason = self.state.waiting.as_ref()?.reason.as_str();
        if STARTUP_REASONS.contains(&reason) {
            return None;
        }
        Some(PodFailure::Waiting {
            container: self.name.to_name(),
            reason: sanitize_and_truncate(reason, MAX_REASON_BYTES).into(),
        })
    }
}
