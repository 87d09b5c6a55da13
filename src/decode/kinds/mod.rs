//! The decoders of the workload kinds, one file each, and what they share.
//!
//! To add a kind, write a file like `daemon_set.rs` and call it from [`decode_kind`]. See
//! [`crate::api::kind`] for the other steps.

mod argo_rollout;
mod cron_job;
mod daemon_set;
mod deployment;
mod fallback;
mod intermediate_owner;
mod stateful_set;
mod strategy;

use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;

pub use self::fallback::decode_leniently;
use super::{VersionedObject, meta::ObjectMeta, template::PodTemplateSpec};
use crate::{
    api::{
        id::WorkloadId,
        kind::{KindSchema, WorkloadKind},
    },
    digest::compute_fingerprint,
    model::{
        object::IndexedObject,
        pod::TemplateHash,
        template::Template,
        workload::{RolloutState, Workload},
    },
    policy::AnnotationTarget,
};

/// The labels that identify the template from which a Pod was created, in order of precedence. A
/// DaemonSet's Pods have the first two.
const POD_REVISION_LABELS: [&str; 3] = [
    "pod-template-generation",
    "controller-revision-hash",
    "rollouts-pod-template-hash",
];
/// The annotation that identifies the template of a Deployment and of its ReplicaSets.
const DEPLOYMENT_REVISION_ANNOTATION: &str = "deployment.kubernetes.io/revision";

#[derive(Deserialize)]
struct RawWorkload<'a, Spec, Status: Default> {
    #[serde(borrow)]
    metadata: ObjectMeta<'a>,
    spec: Spec,
    #[serde(default)]
    status: Status,
}

pub fn decode_kind(kind: &WorkloadKind, json: &[u8]) -> serde_json::Result<VersionedObject> {
    match kind.schema {
        KindSchema::Deployment => deployment::decode_workload(kind, json),
        KindSchema::StatefulSet => stateful_set::decode_workload(kind, json),
        KindSchema::DaemonSet => daemon_set::decode_workload(kind, json),
        KindSchema::CronJob => cron_job::decode_workload(kind, json),
        KindSchema::ArgoRollout => argo_rollout::decode_workload(kind, json),
        KindSchema::MetadataOnly => intermediate_owner::decode_owner(kind, json),
    }
}

pub fn find_pod_template_hash(metadata: &ObjectMeta) -> Option<TemplateHash> {
    POD_REVISION_LABELS
        .into_iter()
        .find_map(|label| metadata.labels.get(label))
        .map(hash_revision)
}

fn find_deployment_template_hash(metadata: &ObjectMeta) -> Option<TemplateHash> {
    let revision = metadata.annotations.get(DEPLOYMENT_REVISION_ANNOTATION)?;
    Some(hash_revision(revision))
}

fn hash_revision(revision: &str) -> TemplateHash {
    // Setting the lowest bit makes the hash non-zero.
    TemplateHash::MIN | compute_fingerprint(revision) as u32
}

fn build_workload(
    kind: &WorkloadKind,
    metadata: &ObjectMeta,
    template_json: Option<&RawValue>,
    rollout: RolloutState,
) -> serde_json::Result<VersionedObject> {
    let template_json = template_json.map(RawValue::get);
    let template = template_json.map(decode_template).transpose()?;
    let mut policy = metadata.parse_policy(AnnotationTarget::Workload);
    if let Some(template) = &template {
        policy = policy.merge_over(&template.policy);
    }
    let workload = Workload {
        uid: metadata.get_uid(),
        resource_version: metadata.get_resource_version(),
        generation: metadata.generation,
        policy,
        template,
        template_fingerprint: compute_fingerprint(&template_json),
        external_edit_generation: 0,
        is_deleting: metadata.is_deleting(),
        rollout,
    };
    let id = WorkloadId::new(kind.name, metadata.name.to_name());
    let object = IndexedObject::Workload(id, Box::new(workload));
    Ok(VersionedObject::new(metadata, object))
}

fn decode_template(json: &str) -> serde_json::Result<Arc<Template>> {
    let raw_template: PodTemplateSpec = serde_json::from_str(json)?;
    let mut template = raw_template.to_template();
    // Every scheduled Pod has a `nodeName`, so only that of a workload's template is a constraint.
    template.placement.is_node_bound |= raw_template.spec.get_node_name().is_some();
    Ok(Arc::new(template))
}
