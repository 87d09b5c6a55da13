//! Decodes CronJobs.

use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::{RawWorkload, build_workload};
use crate::{
    api::kind::WorkloadKind,
    decode::{VersionedObject, meta::ObjectMeta, parse_json, partial_struct::partial_struct},
    model::{
        object::IndexedObject,
        workload::{RolloutState, UpdateStrategy},
    },
    policy::AnnotationTarget,
};

partial_struct! {
    struct Spec<'a> {
        job_template: JobTemplateSpec<'a>,
    }

    struct JobTemplateSpec<'a> {
        metadata: ObjectMeta<'a>,
        spec: JobSpec<'a>,
    }

    struct JobSpec<'a> {
        template: Option<&'a RawValue>,
    }
}

pub fn decode_workload(kind: &WorkloadKind, json: &[u8]) -> serde_json::Result<VersionedObject> {
    let RawWorkload::<Spec, IgnoredAny> { metadata, spec, .. } = parse_json(json)?;
    let job = spec.job_template;
    let rollout = RolloutState {
        strategy: UpdateStrategy::Batch,
        ..RolloutState::default()
    };
    let mut decoded = build_workload(kind, &metadata, job.spec.template, rollout)?;
    if let IndexedObject::Workload(_, workload) = &mut decoded.object.object
        && let Some(template) = &workload.template
    {
        // The annotations of `jobTemplate` are copied to each Job, so they are part of the policy.
        let job_policy = job.metadata.parse_policy(AnnotationTarget::Workload);
        workload.policy = metadata
            .parse_policy(AnnotationTarget::Workload)
            .merge_over(&job_policy)
            .merge_over(&template.policy);
    }
    Ok(decoded)
}
