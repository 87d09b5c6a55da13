//! The reduced form of a workload, which is the same for every kind.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use uuid::Uuid;

use super::{pod::TemplateHash, template::Template};
use crate::{api::id::WorkloadId, intern::Name, policy::Policy, time::Time};

#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub uid: Uuid,
    pub resource_version: u64,
    pub generation: i64,
    pub policy: Arc<Policy>,
    pub template: Option<Arc<Template>>,
    /// A fingerprint of the whole template, including the fields that are not decoded.
    pub template_fingerprint: u64,
    /// The last generation in which someone else was seen to change the template.
    pub external_edit_generation: i64,
    pub is_deleting: bool,
    pub rollout: RolloutState,
}

/// How a workload replaces its Pods, and its controller's status.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RolloutState {
    pub strategy: UpdateStrategy,
    pub is_paused: bool,
    pub progress_deadline: Option<Duration>,
    /// The workload whose Pod template it uses, as with Argo's `workloadRef`.
    pub workload_ref: Option<WorkloadId>,
    pub observed_generation: i64,
    pub desired_replicas: u32,
    pub total_replicas: u32,
    pub updated_replicas: u32,
    pub available_replicas: u32,
    pub template_hash: Option<TemplateHash>,
    /// Why its controller cannot create Pods.
    pub replica_failure: Option<Name>,
    /// When Argo was first seen to have completed or cancelled the restart for the current
    /// `restartAt`. The epoch if that was so in the initial list.
    pub restart_ended_at: Option<Time>,
    /// Why only its metadata could be decoded. The other fields then have their default values.
    pub decode_error: Option<Name>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum UpdateStrategy {
    /// No Pod is deleted before its replacement is available.
    Surge,
    /// Some Pods are deleted before their replacements are available.
    #[default]
    Rolling,
    /// All Pods are deleted first.
    Recreate,
    /// One Pod at a time, from the highest ordinal down to `partition`.
    Ordered {
        partition: u32,
    },
    OnDelete,
    /// Its controller evicts the Pods that were created before this time.
    RestartAt(Option<Time>),
    /// Its Pods run to completion.
    Batch,
}

/// A ReplicaSet or a Job.
#[derive(Clone, Debug, PartialEq)]
pub struct IntermediateOwner {
    pub owner: Option<Arc<WorkloadId>>,
    pub template_hash: Option<TemplateHash>,
    pub is_deleting: bool,
    /// The `metadata.generation` of a ReplicaSet without an owner. A change may be a scaling.
    pub generation: Option<NonZeroU32>,
    /// `None` if it has an owner, or none of the operator's annotations.
    pub metadata: Option<Box<OwnerMetadata>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OwnerMetadata {
    pub uid: Uuid,
    pub policy: Arc<Policy>,
}

impl Workload {
    pub fn get_restart_token(&self) -> Option<&Name> {
        self.template.as_ref()?.restart_annotations.token.as_ref()
    }

    /// Adds what only a comparison with the `previous` version of this workload shows.
    pub fn merge_previous(&mut self, previous: &Self, now: Time) {
        let is_external_edit = self.template_fingerprint != previous.template_fingerprint
            && self.template.is_some() == previous.template.is_some()
            && self.get_restart_token() == previous.get_restart_token();
        self.external_edit_generation = if is_external_edit {
            self.generation
        } else {
            previous.external_edit_generation
        };
        if let Some(ended_at) = &mut self.rollout.restart_ended_at {
            let is_same_restart = self.rollout.strategy == previous.rollout.strategy;
            *ended_at = match previous.rollout.restart_ended_at {
                Some(previous_end) if is_same_restart => previous_end,
                _ => now,
            };
        }
    }
}
