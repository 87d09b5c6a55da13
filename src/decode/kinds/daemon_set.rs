//! Decodes DaemonSets.

use serde_json::value::RawValue;

use super::{RawWorkload, build_workload, hash_revision, strategy::Strategy};
use crate::{
    api::kind::WorkloadKind,
    decode::{VersionedObject, parse_json, partial_struct::partial_struct},
    model::workload::{RolloutState, UpdateStrategy},
};

const TEMPLATE_GENERATION_ANNOTATION: &str = "deprecated.daemonset.template.generation";

partial_struct! {
    struct Spec<'a> {
        update_strategy: Strategy,
        template: Option<&'a RawValue>,
    }

    struct Status {
        observed_generation: i64,
        desired_number_scheduled: u32,
        current_number_scheduled: u32,
        updated_number_scheduled: u32,
        number_available: u32,
    }
}

pub fn decode_workload(kind: &WorkloadKind, json: &[u8]) -> serde_json::Result<VersionedObject> {
    let RawWorkload::<Spec, Status> {
        metadata,
        spec,
        status,
    } = parse_json(json)?;
    // After a rollback, Pods of an older generation can be up to date, so the generation counts
    // only while the controller reports outdated Pods.
    let template_generation = if status.updated_number_scheduled < status.current_number_scheduled {
        metadata.annotations.get(TEMPLATE_GENERATION_ANNOTATION)
    } else {
        None
    };
    let rollout = RolloutState {
        strategy: get_update_strategy(&spec.update_strategy),
        observed_generation: status.observed_generation,
        desired_replicas: status.desired_number_scheduled,
        total_replicas: status.current_number_scheduled,
        updated_replicas: status.updated_number_scheduled,
        available_replicas: status.number_available,
        template_hash: template_generation.map(hash_revision),
        ..RolloutState::default()
    };
    build_workload(kind, &metadata, spec.template, rollout)
}

fn get_update_strategy(strategy: &Strategy) -> UpdateStrategy {
    if strategy.r#type == "OnDelete" {
        UpdateStrategy::OnDelete
    } else if strategy.rolling_update.max_surge.is_positive() {
        UpdateStrategy::Surge
    } else {
        UpdateStrategy::Rolling
    }
}
