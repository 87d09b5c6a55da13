//! The only writes that the operator makes, as values.

use std::sync::Arc;

use uuid::Uuid;

use crate::{
    api::{
        crd::{Spec, Status},
        id::WorkloadId,
    },
    intern::Name,
    model::{config_rollout::ConfigRolloutEntry, object::ObjectKey},
    planner::{PodAnnotation, RestartAction},
    time::Time,
};

#[derive(Debug)]
pub struct Command {
    pub namespace: Name,
    pub operation: Operation,
}

/// Each `uid` is a precondition, so that no write reaches a recreated object of the same name.
#[derive(Debug)]
pub enum Operation {
    Restart(RestartCommand),
    AnnotatePod {
        name: Name,
        uid: Uuid,
        annotation: PodAnnotation,
        /// The value of the latency annotation.
        latency: Name,
    },
    CreateConfigRollout {
        name: Name,
        spec: Spec,
    },
    UpdateStatus {
        name: Name,
        uid: Uuid,
        status: Box<Status>,
        /// They are created once the status is written.
        events: Vec<Event>,
    },
    DeleteConfigRollout {
        name: Name,
        uid: Uuid,
    },
    CreateEvent(Event),
}

#[derive(Debug)]
pub struct RestartCommand {
    pub workload: Arc<WorkloadId>,
    pub action: RestartAction,
    /// The sources and keys that changed, for the Event and the log.
    pub reason: String,
}

#[derive(Debug)]
pub struct Event {
    pub regarding: ObjectKey,
    pub uid: Uuid,
    pub event_type: EventType,
    pub reason: &'static str,
    pub note: String,
    pub time: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum EventType {
    Normal,
    Warning,
}

/// What the controller uses of the response to a successful write.
#[derive(Debug)]
pub enum CommandOutput {
    None,
    /// The `metadata.generation` of a patched workload.
    Generation(i64),
    ConfigRollout(Box<ConfigRolloutEntry>),
}

impl Operation {
    /// The object that has at most one write in flight, and one backoff. An eviction counts as a
    /// write to the Pod's workload. Events are independent, and are not retried.
    pub(super) fn get_object_key(&self) -> Option<ObjectKey> {
        match self {
            Self::Restart(restart) => Some(ObjectKey::Workload((*restart.workload).clone())),
            Self::AnnotatePod { name, .. } => Some(ObjectKey::Pod(name.clone())),
            Self::CreateConfigRollout { name, .. }
            | Self::UpdateStatus { name, .. }
            | Self::DeleteConfigRollout { name, .. } => {
                Some(ObjectKey::ConfigRollout(name.clone()))
            }
            Self::CreateEvent(_) => None,
        }
    }
}
