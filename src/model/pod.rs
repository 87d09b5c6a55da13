//! The reduced form of a Pod.

use std::{
    num::{NonZeroI64, NonZeroU32},
    sync::Arc,
};

use uuid::Uuid;

use super::template::{DownwardField, Template};
use crate::{api::id::WorkloadId, digest::Digest, intern::Name, time::Time};

/// Pods take most of the memory in a large cluster, so the fields that few Pods have are boxed.
#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub uid: Uuid,
    /// Its direct controller, or the Pod itself if it has none.
    pub controller: Arc<WorkloadId>,
    pub template: Arc<Template>,
    pub node: Option<Name>,
    pub created_at: Time,
    pub start_times: ContainerStartTimes,
    /// Identifies the StatefulSet's, DaemonSet's or Rollout's template that it was created from.
    pub template_hash: Option<TemplateHash>,
    pub phase: PodPhase,
    pub is_terminating: bool,
    pub sync_annotations: Option<Box<SyncAnnotations>>,
    pub diagnostics: Option<Box<PodDiagnostics>>,
}

/// A fingerprint of the name that a controller gives to one revision of its Pod template.
pub type TemplateHash = NonZeroU32;

/// The annotations that the operator writes on a Pod that mounts a followed source.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SyncAnnotations {
    pub latency: Option<Name>,
    pub deadline: Option<Time>,
}

/// When each container's current or last instance started, in the template's order. A Pod with one
/// container needs no allocation, which saves 32 of the about 130 bytes of its entry.
#[derive(Clone, Debug, PartialEq)]
pub enum ContainerStartTimes {
    One(Option<NonZeroI64>),
    Many(Box<[Option<NonZeroI64>]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PodPhase {
    /// Evicted by its kubelet. It is kept only to explain why its workload's rollout stalls.
    Evicted,
    Pending,
    Running,
    Ready,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodDiagnostics {
    pub restart_count: u32,
    pub failure: Option<PodFailure>,
    pub drifts: Vec<DownwardDrift>,
}

/// No message from a container or its runtime is kept, since it may quote a value.
#[derive(Clone, Debug, PartialEq)]
pub enum PodFailure {
    Unschedulable {
        message: Name,
    },
    Waiting {
        container: Name,
        reason: Name,
    },
    Crashed {
        container: Name,
        exit_code: i32,
        reason: Name,
        at: Time,
    },
    Evicted {
        message: Name,
    },
}

/// A Downward API variable whose field changed while its container was running.
#[derive(Clone, Debug, PartialEq)]
pub struct DownwardDrift {
    pub container_index: usize,
    pub variable: Name,
    pub field: DownwardField,
    pub value_at_start: Digest,
}

impl FromIterator<Option<Time>> for ContainerStartTimes {
    fn from_iter<I: IntoIterator<Item = Option<Time>>>(start_times: I) -> Self {
        let milliseconds: Vec<_> = start_times
            .into_iter()
            .map(|time| NonZeroI64::new(time?.as_millis()))
            .collect();
        match milliseconds[..] {
            [only] => Self::One(only),
            _ => Self::Many(milliseconds.into()),
        }
    }
}

impl ContainerStartTimes {
    fn as_slice(&self) -> &[Option<NonZeroI64>] {
        match self {
            Self::One(only) => std::slice::from_ref(only),
            Self::Many(all) => all,
        }
    }

    pub fn get(&self, container_index: usize) -> Option<Time> {
        self.as_slice()[container_index].map(|milliseconds| Time::from_millis(milliseconds.get()))
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Option<Time>> {
        (0..self.as_slice().len()).map(|index| self.get(index))
    }
}

impl Pod {
    /// Whether it is neither evicted nor terminating.
    pub fn is_active(&self) -> bool {
        !self.is_evicted() && !self.is_terminating
    }

    pub fn is_evicted(&self) -> bool {
        self.phase == PodPhase::Evicted
    }

    pub fn is_ready(&self) -> bool {
        self.phase == PodPhase::Ready && !self.is_terminating
    }

    /// The node on which it takes up resources and keeps sources cached.
    pub fn get_occupied_node(&self) -> Option<&Name> {
        if self.is_evicted() {
            None
        } else {
            self.node.as_ref()
        }
    }

    pub fn get_restart_token(&self) -> Option<&Name> {
        self.template.restart_annotations.token.as_ref()
    }

    pub fn get_sync_latency(&self) -> Option<&Name> {
        self.sync_annotations.as_ref()?.latency.as_ref()
    }

    pub fn get_sync_deadline(&self) -> Option<Time> {
        self.sync_annotations.as_ref()?.deadline
    }

    pub fn set_sync_annotations(&mut self, annotations: SyncAnnotations) {
        self.sync_annotations = if annotations == SyncAnnotations::default() {
            None
        } else {
            Some(Box::new(annotations))
        };
    }

    pub fn get_restart_count(&self) -> u32 {
        self.diagnostics
            .as_ref()
            .map_or(0, |diagnostics| diagnostics.restart_count)
    }

    pub fn get_failure(&self) -> Option<&PodFailure> {
        self.diagnostics.as_ref()?.failure.as_ref()
    }

    pub fn list_drifts(&self) -> &[DownwardDrift] {
        self.diagnostics
            .as_ref()
            .map_or(&[], |diagnostics| &diagnostics.drifts)
    }

    /// Identifies, in a revision's `preceding_instances`, the container instances of this Pod that
    /// started at `start_time`, or with `None` the Pod itself.
    pub fn compute_instance_digest(&self, start_time: Option<Time>) -> Digest {
        let milliseconds = start_time.unwrap_or_default().as_millis();
        Digest::from_parts([&self.uid.as_bytes()[..], &milliseconds.to_le_bytes()])
    }

    /// Adds what only a comparison with the `previous` version of this Pod shows.
    pub fn merge_previous(&mut self, previous: &Self) {
        // A watch event can be older than the operator's last write to the Pod.
        if previous.get_sync_deadline() > self.get_sync_deadline() {
            self.sync_annotations.get_or_insert_default().deadline = previous.get_sync_deadline();
        }
        self.is_terminating |= previous.is_terminating;

        let drifts = self.find_drifts(previous);
        if !drifts.is_empty() {
            self.diagnostics.get_or_insert_default().drifts = drifts;
        }
    }

    fn find_drifts(&self, previous: &Self) -> Vec<DownwardDrift> {
        let mut drifts = Vec::new();
        let containers = self
            .template
            .containers
            .iter()
            .zip(&previous.template.containers);
        for (container_index, (container, previous_container)) in containers.enumerate() {
            let start_time = self.start_times.get(container_index);
            let is_same_instance =
                start_time.is_some() && start_time == previous.start_times.get(container_index);
            if container.is_init || !is_same_instance {
                continue;
            }
            let previous_variables = previous_container.list_downward_variables();
            for (variable, previous_variable) in
                container.list_downward_variables().zip(previous_variables)
            {
                let value_at_start = previous
                    .find_drift(container_index, variable.name)
                    .map_or(previous_variable.value, |drift| drift.value_at_start);
                if value_at_start != variable.value {
                    drifts.push(DownwardDrift {
                        container_index,
                        variable: variable.name.clone(),
                        field: variable.field,
                        value_at_start,
                    });
                }
            }
        }
        drifts
    }

    fn find_drift(&self, container_index: usize, variable: &Name) -> Option<&DownwardDrift> {
        let mut drifts = self.list_drifts().iter();
        drifts.find(|drift| drift.container_index == container_index && drift.variable == *variable)
    }
}
