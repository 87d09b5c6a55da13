//! The ways to deliver a change to a workload, and the writes that they make.

mod eviction;
mod repair;
mod restart;
mod volume_refresh;

use uuid::Uuid;

pub use self::{
    restart::{RestartProposal, get_delivery_method, propose_restart},
    volume_refresh::{PodAnnotation, VolumeRefresh, plan_volume_refresh},
};
use crate::{intern::Name, model::template::RestartAnnotations, time::Time};

/// A write that replaces Pods, with its precondition.
#[derive(Clone, Debug, PartialEq)]
pub enum RestartAction {
    PatchWorkload {
        patch: WorkloadPatch,
        /// The workload's version on which the decision was made.
        resource_version: u64,
    },
    EvictPod {
        name: Name,
        uid: Uuid,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum WorkloadPatch {
    /// Sets a new restart token in the Pod template.
    Restart(RestartAnnotations),
    /// Restores the previous annotations of the Pod template.
    Undo(RestartAnnotations),
    /// Sets Argo's `spec.restartAt`.
    RestartAt(Time),
}

impl RestartAction {
    /// The annotations that it writes to the Pod template.
    pub fn get_annotations(&self) -> Option<&RestartAnnotations> {
        match self {
            Self::PatchWorkload {
                patch: WorkloadPatch::Restart(annotations) | WorkloadPatch::Undo(annotations),
                ..
            } => Some(annotations),
            _ => None,
        }
    }

    pub fn is_undo(&self) -> bool {
        matches!(
            self,
            Self::PatchWorkload {
                patch: WorkloadPatch::Undo(_),
                ..
            }
        )
    }

    pub fn is_eviction(&self) -> bool {
        matches!(self, Self::EvictPod { .. })
    }
}
