//! Decodes the metadata of ReplicaSets and Jobs, which link Pods to their workloads.

use std::{num::NonZeroU32, sync::Arc};

use super::find_deployment_template_hash;
use crate::{
    api::{
        id::WorkloadId,
        kind::{KindRole, WorkloadKind},
    },
    decode::{
        VersionedObject,
        meta::{ObjectMeta, PartialObjectMetadata},
        parse_json,
    },
    model::{
        object::IndexedObject,
        workload::{IntermediateOwner, OwnerMetadata},
    },
    policy::AnnotationTarget,
};

pub fn decode_owner(kind: &WorkloadKind, json: &[u8]) -> serde_json::Result<VersionedObject> {
    let PartialObjectMetadata { metadata } = parse_json(json)?;
    let workload_id = find_owning_workload(kind, &metadata);
    let is_standalone = workload_id.is_none();
    let is_standalone_replica_set = is_standalone && !kind.runs_to_completion;
    let owner = IntermediateOwner {
        generation: if is_standalone_replica_set {
            NonZeroU32::new(metadata.generation as u32)
        } else {
            None
        },
        owner: workload_id.map(Arc::new),
        metadata: if is_standalone {
            build_owner_metadata(&metadata)
        } else {
            None
        },
        template_hash: find_deployment_template_hash(&metadata),
        is_deleting: metadata.is_deleting(),
    };
    let id = WorkloadId::new(kind.name, metadata.name.to_name());
    let object = IndexedObject::IntermediateOwner(id, owner);
    Ok(VersionedObject::new(&metadata, object))
}

/// A Job belongs only to a workload that also runs to completion. Any other controller may own
/// long-running Pods as well, whereas the Job's Pods run to completion regardless.
fn find_owning_workload(kind: &WorkloadKind, metadata: &ObjectMeta) -> Option<WorkloadId> {
    let controller = metadata.find_controller()?;
    if kind.runs_to_completion {
        let controller_kind = controller.find_kind()?;
        if !controller_kind.runs_to_completion || controller_kind.role != KindRole::Workload {
            return None;
        }
    }
    Some(controller)
}

/// Returns `None` if `metadata` has no policy annotations.
fn build_owner_metadata(metadata: &ObjectMeta) -> Option<Box<OwnerMetadata>> {
    let policy = metadata.parse_policy(AnnotationTarget::Workload);
    if policy.annotations.is_empty() {
        return None;
    }
    Some(Box::new(OwnerMetadata {
        uid: metadata.get_uid(),
        policy,
    }))
}
